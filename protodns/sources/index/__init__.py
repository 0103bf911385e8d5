"""The source index: stores the objects, and reads each again when what it read has changed."""
