"""How a provider call can fail. The type tells the engine what to do next."""

from collections.abc import Iterable

from protodns.model.errors import ProtodnsError
from protodns.model.text import printable

_MAX_EXCERPT = 600


class ProviderError(ProtodnsError):
    """The message names the cause and the fix, and holds no secret."""

    # Only where sets are written one by one: a refusal came after part of the batch was applied,
    # or after another writer's. The zone must be read again.
    partial = False
    # In a journal's transaction: the name of the set that was refused.
    stopped_at = ""


class Throttled(ProviderError):
    """Nothing was done, and the same request may be sent again later."""


class Unavailable(ProviderError):
    """No usable answer came. A write may or may not have been applied."""


class Denied(ProviderError):
    """Nothing was done, and nothing will be until credentials, a file or the zone is fixed."""


class RefusedChange(ProviderError):
    """Nothing of the batch was applied. `names` are the record names blamed, if any are known."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = frozenset(names)


class Conflict(RefusedChange):
    """The zone is not as a change expected."""


class Reserved(Conflict):
    """A transaction in the zone's journal may be about to create one of these names."""


class Rejected(RefusedChange):
    """The provider does not accept something in the batch."""


class ZoneFull(Rejected):
    """The zone's quota leaves no room for the record sets that the batch adds."""


class Unsupported(ProtodnsError):
    """The provider cannot hold or serve a record, so it is never sent."""


def excerpt(message: str) -> str:
    """A service's own words, as they may stand in an error."""
    return printable(message[:_MAX_EXCERPT]) + ("..." if len(message) > _MAX_EXCERPT else "")


def no_answer(service: str, error: BaseException, *, waited: float = 0) -> Unavailable:
    """`waited` is the timeout, if it has passed. The error's text could quote a secret."""
    if waited:
        return Unavailable(f"{service} did not answer within {waited:g} s; check the route to it")
    fix = "check the route to it, and endpointUrl if it is set"
    return Unavailable(f"no usable answer came from {service} ({type(error).__name__}); {fix}")
