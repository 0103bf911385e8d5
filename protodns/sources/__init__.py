"""Pure functions from Kubernetes objects to wanted records, and the resolver that joins them."""
