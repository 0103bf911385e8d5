"""The addresses of objects that names refer to."""
