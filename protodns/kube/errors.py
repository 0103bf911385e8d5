"""How a call to Kubernetes fails."""

from protodns.model.errors import ProtodnsError


class ClusterError(ProtodnsError):
    """`status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class MissingCrd(ClusterError):
    """The API server answers, but does not serve the kind."""
