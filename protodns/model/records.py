"""What a zone holds, and how it is changed."""

from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from protodns.model.values import ip_type

View = Literal["internal", "external"]
# A provider's own settings of a record set, such as a weight or proxying: sorted pairs.
Properties = tuple[tuple[str, str], ...]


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
    """The values under one `key`: sorted, without repeats, in canonical form."""

    name: str
    type: str
    ttl: int
    values: tuple[str, ...]
    # A Route 53 alias: type A or AAAA, TTL 0, and the target's name as the one value.
    alias: bool = False
    # It has a routing policy or another feature that protodns cannot reproduce.
    # Such a set is never changed.
    routed: bool = False
    # What the provider needs to address this exact set again, such as its stored text or an id.
    native: object = None
    # Tells apart the sets that share a name and a type under a routing policy.
    set_identifier: str = ""
    properties: Properties = ()
    # The provider stamps the sets that protodns writes, and this one has no stamp.
    unstamped: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        """A zone holds at most one set for each key."""
        return self.name, self.type, self.set_identifier

    def same_as(self, other: "RecordSet") -> bool:
        """Whether a client would get the same answer from both."""
        return (
            self.values == other.values
            and self.ttl == other.ttl
            and self.type == other.type
            and self.alias == other.alias
            and self.name == other.name
            and self.set_identifier == other.set_identifier
            and self.properties == other.properties
        )

    def __str__(self) -> str:
        kind = f"{self.type} alias" if self.alias else f"{self.ttl} {self.type}"
        text = f"{kind} {' '.join(self.values)}"
        if not (self.set_identifier or self.properties):
            return text
        named = [("set", self.set_identifier)] if self.set_identifier else []
        return f"{text} ({', '.join(f'{k}={v}' for k, v in [*named, *self.properties])})"


class Change(Struct, frozen=True, gc=False):
    """A compare-and-swap of one managed name: its records together with its markers.

    It applies only if every set in `old` is in the zone as given, and every key that is only in
    `new` is absent. A set that is in both must be there, and stays as it is.
    """

    name: str
    old: tuple[RecordSet, ...]
    new: tuple[RecordSet, ...]

    def touched_names(self) -> set[str]:
        return {record.name for record in self.old + self.new}


def shown_properties(properties: Properties, set_identifier: str = "") -> str:
    """What follows a value in a command's output."""
    named = f" (set-identifier={set_identifier})" if set_identifier else ""
    return named + "".join(f" ({key}={value})" for key, value in properties)


def same_sets(one: Collection[RecordSet], other: Collection[RecordSet]) -> bool:
    """Whether both give the same answers, in whatever order they list the sets."""
    return len(one) == len(other) and all(any(a.same_as(b) for b in other) for a in one)


def address_sets(name: str, ttl: int, addresses: Iterable[str]) -> tuple[RecordSet, ...]:
    """The A and AAAA sets that hold these addresses."""
    by_type: dict[str, list[str]] = {}
    for address in sorted(set(addresses)):
        by_type.setdefault(ip_type(address), []).append(address)
    return tuple(RecordSet(name, kind, ttl, tuple(by_type[kind])) for kind in sorted(by_type))
