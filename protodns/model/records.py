"""What a zone holds, and how it is changed."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from protodns.model.values import ip_type

View = Literal["internal", "external"]


class Zone(Struct, frozen=True, cache_hash=True):
    """A zone is identified by its provider and id. Several may share a name."""

    provider: str
    id: str
    name: str
    view: View

    def __str__(self) -> str:
        shown = self.name if self.id == self.name else f"{self.name}/{self.id}"
        return f"{shown} ({self.provider}, {self.view})"


class RecordSet(Struct, frozen=True, gc=False):
    """All values of one name and type: sorted, without repeats, in their one spelling."""

    name: str
    type: str
    ttl: int
    values: tuple[str, ...]
    # A Route 53 alias: type A or AAAA, TTL 0, and the target's name as the one value.
    alias: bool = False
    # It has a routing policy or the like, which protodns cannot reproduce and so never changes.
    routed: bool = False
    # What the provider needs to name this very set again, such as its own spelling or a revision.
    native: object = None

    def same_as(self, other: "RecordSet") -> bool:
        """Whether a client would get the same answer from both."""
        return (
            self.values == other.values
            and self.ttl == other.ttl
            and self.type == other.type
            and self.alias == other.alias
            and self.name == other.name
        )

    def __str__(self) -> str:
        kind = f"{self.type} alias" if self.alias else f"{self.ttl} {self.type}"
        return f"{kind} {' '.join(self.values)}"


class Change(Struct, frozen=True, gc=False):
    """A compare-and-swap of one managed name: its records together with its markers.

    It applies only if every set in `old` is in the zone as given, and every name and type that
    is only in `new` is absent. A set that is in both is a condition and stays as it is.
    """

    name: str
    old: tuple[RecordSet, ...]
    new: tuple[RecordSet, ...]

    def touched_names(self) -> set[str]:
        return {record.name for record in self.old + self.new}


def address_sets(name: str, ttl: int, addresses: Iterable[str]) -> tuple[RecordSet, ...]:
    """The A and AAAA sets that hold these addresses."""
    by_type: dict[str, list[str]] = {}
    for address in sorted(set(addresses)):
        by_type.setdefault(ip_type(address), []).append(address)
    return tuple(RecordSet(name, kind, ttl, tuple(by_type[kind])) for kind in sorted(by_type))
