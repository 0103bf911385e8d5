"""What a running process can tell about itself: its metrics and its problems."""
