"""What a source makes of an object: names, and where their targets come from."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from msgspec import Struct

from protodns.model.desired import Dialect
from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.sources.objects import Port

# Record types, each with its sorted values.
Sets = tuple[tuple[str, tuple[str, ...]], ...]
# A kind, a namespace and a name. An empty namespace is that of the object that refers.
Reference = tuple[str, str, str]
# Annotations: per key, the full key and the value under each prefix that has it.
Given = dict[str, list[tuple[str, str]]]
# A host name's addresses, or why it has none.
Resolved = tuple[str, ...] | str


class Deliberate(str):
    """A skip reason that is no mistake: a setting or an annotation asks for it."""

    __slots__ = ()


class SourceProblem(Exception):
    """Becomes a problem on the object that is being read."""

    def __init__(self, reason: Reason, message: str, *, is_gone: bool = False) -> None:
        """`is_gone` says that the object that gave the addresses no longer exists."""
        super().__init__(message)
        self.is_loss = is_gone or reason is Reason.NO_ADDRESS
        self.reason = reason
        self.message = message

    def fresh(self) -> "SourceProblem":
        """A copy with no traceback, to keep or to raise again."""
        return SourceProblem(self.reason, self.message, is_gone=self.is_loss)

    def throw(self) -> NoReturn:
        """Serves as the `targets` of a spec whose names have this problem."""
        raise self.fresh()


no_address = partial(SourceProblem, Reason.NO_ADDRESS)
invalid_value = partial(SourceProblem, Reason.INVALID_VALUE)
broken_reference = partial(SourceProblem, Reason.BROKEN_REFERENCE)


class Member(Struct, frozen=True, gc=False):
    """A pod behind a headless Service."""

    # Empty if it has no name of its own.
    hostname: str
    sets: Sets
    ports: tuple[Port, ...]


class Targets(Struct, frozen=True, gc=False):
    """What a name points at."""

    sets: Sets = ()
    members: tuple[Member, ...] = ()
    last_resort: bool = False
    # Where several objects give the sets: those whose load balancer has no address.
    lacking: tuple[str, ...] = ()
    # Why there are no sets, although nothing is wrong.
    skip_reason: str = ""
    # The view that a Gateway on the way to them states, or why that cannot be read.
    view: str | SourceProblem = ""
    # The first TCP port of the object that has them.
    port: int = 0
    # What a load balancer's status gives, if any of that is a host name.
    balancer: tuple[str, ...] = ()
    # An object on the way to them has `protodns.io/resolve`.
    resolves: bool = False


class HostSpec(Struct, frozen=True):
    """Host names that share their targets."""

    # As the user wrote them.
    hosts: list[str]
    # Called only if no annotation gives the targets instead. It may raise `SourceProblem`.
    targets: Callable[[], Targets]
    dialect: Dialect
    view: View = "external"
    # Whether the `target` annotation replaces the targets.
    takes_target: bool = True
    # Whether `protodns.io/target-ref` does.
    takes_reference: bool = True
    # The ports to publish as SRV records.
    ports: tuple[Port, ...] = ()
    # Whether the pods behind it get names of their own.
    per_pod: bool = False
    # The annotations that count for these names, if not just the object's.
    given: Given | None = None


class LeftOut(Struct, frozen=True):
    """Names that are not published, but that 0.2.0 did publish. Where it has, they are held."""

    why: str
    # None for all of the object's.
    names: set[str] | None = None


# What a reader yields. A problem concerns a part of the object: one that it raises concerns all
# the rest. A string is a skip reason, shown when a name that the object mentions gets no record.
Specs = Iterator[HostSpec | SourceProblem | LeftOut | str]
