"""Small network clients whose every call has a deadline."""
