"""What the operator's commands find out and do. They run the engine's own code."""
