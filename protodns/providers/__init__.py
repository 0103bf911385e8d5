"""DNS back ends. Each one imports its SDK itself, so that only those in use are loaded."""
