"""The config file: its schema, and how it and other files of users are read."""
