"""The controller's pipeline: desired records go in, and the zones follow."""
