"""What a zone holds, and how it is changed: by changes, which land together as transactions."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from protodns.model.values import ip_type

T = TypeVar("T")
Key = TypeVar("Key")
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


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def address_sets(name: str, ttl: int, addresses: Iterable[str]) -> tuple[RecordSet, ...]:
    """The A and AAAA sets that hold these addresses."""
    by_type = grouped(sorted(set(addresses)), ip_type)
    return tuple(RecordSet(name, kind, ttl, tuple(by_type[kind])) for kind in sorted(by_type))


def precondition(name: str, records: tuple[RecordSet, ...]) -> Change:
    """Record sets of a managed name that must still be in the zone, and are not changed."""
    return Change(name, records, records)


class Transaction(Struct, frozen=True, gc=False):
    """It is written whole or not at all. Several may share one request to the provider."""

    changes: tuple[Change, ...]
    preconditions: tuple[Change, ...] = ()
    # Changes that tell other writers of the whole batch. They are not reported or retried alone.
    notices: tuple[Change, ...] = ()
    # It keeps a record of the protocol, which is no queued name, and is planned anew at each step.
    is_upkeep: bool = False

    @property
    def name(self) -> str:
        """The name by which it is retried and reported."""
        return self.changes[0].name

    @property
    def growth(self) -> int:
        """How many more record sets the zone holds afterwards."""
        return sum(len(change.new) - len(change.old) for change in self.changes)

    def expectations(self) -> tuple[Change, ...]:
        return self.changes + self.notices + self.preconditions

    def depends_on(self) -> set[str]:
        """The names at which another writer's change would make it fail."""
        return {name for c in self.expectations() for name in (c.name, *c.touched_names())}


def as_request(batch: Sequence[Transaction]) -> list[Change]:
    """A batch as `Provider.apply` takes it."""
    changes = [
        change for transaction in batch for change in transaction.changes + transaction.notices
    ]
    # A provider takes each set once. One that a change replaces is compared anyway.
    conditions = dict.fromkeys(p for transaction in batch for p in transaction.preconditions)
    compared = {record for change in changes for record in change.old} if conditions else set()
    return changes + [one for one in conditions if compared.isdisjoint(one.old)]


class Refused(Struct, frozen=True):
    """The parts of one name that the provider would not take."""

    # Where several namespaces ask for it: those whose records were refused.
    namespaces: frozenset[str] = frozenset()
    # Where it has set identifiers: the changes that were.
    changes: tuple[Change, ...] = ()


NOTHING_REFUSED = Refused()
