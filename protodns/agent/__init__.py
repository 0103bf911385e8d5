"""The agent that runs on each control-plane host."""
