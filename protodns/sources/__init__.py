"""From Kubernetes objects to the records that they ask for.

`resolver.Resolver` is the way in. Each module of `asking` is one source: a pure function from an
object to requests. `targets` holds what requests refer to, and `cluster` notes who read what.
"""
