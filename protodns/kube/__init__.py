"""The Kubernetes API: credentials, discovery, list and watch, and leader election."""
