"""The controller that runs in the cluster."""
