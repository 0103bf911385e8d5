"""From desired state to transactions. Nothing here does I/O."""
