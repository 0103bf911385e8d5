"""What is found out about one name. This is the JSON of `protodns explain`."""

from msgspec import Struct, field

from protodns.model.problems import Problem
from protodns.model.records import Properties, View, Zone
from protodns.operations.differences import Difference, Values
from protodns.operations.sharing import ClaimStatus
from protodns.operations.status import AbsentClaim


class Target(Struct, frozen=True, omit_defaults=True):
    type: str
    ttl: int
    values: tuple[str, ...]
    view: View
    properties: Properties = ()
    set_identifier: str = field(default="", name="setIdentifier")


class SourceObject(Struct, frozen=True):
    """An object that mentions the name."""

    source: str
    targets: tuple[Target, ...] = ()
    # Why it gives no record for the name, unless one of its problems says so.
    silence: str = ""
    # A filter in the config excludes it.
    filtered: bool = False


class ZoneEntry(Struct, frozen=True, rename="camel"):
    """The name in one zone that can hold it."""

    zone: str
    zone_id: str
    provider: str
    view: View
    records: tuple[Values, ...]
    # Those of the records that are this owner's.
    owned: tuple[Values, ...]
    owners: tuple[str, ...]
    # `agent` or `controller`. Empty unless it is this owner's.
    held_by: str
    # The marker's `role`, which only control-plane names have.
    role: str
    retained: bool
    absent: list[AbsentClaim]
    shared: list[ClaimStatus] = field(default_factory=list)

    @property
    def place(self) -> Zone:
        return Zone(self.provider, self.zone_id, self.zone, self.view)


class Reply(Struct, frozen=True):
    server: str
    # False for this host's resolver.
    authoritative: bool
    type: str
    values: tuple[str, ...]
    # Whether it is what the zone holds.
    current: bool


class Explanation(Struct, rename="camel"):
    name: str
    owner: str
    cause: str = ""
    message: str = ""
    # Whether every kind of object that the config reads could be listed.
    cluster_read: bool = False
    zones_read: bool = False
    objects: list[SourceObject] = field(default_factory=list)
    zones: list[ZoneEntry] = field(default_factory=list)
    pending: list[Difference] = field(default_factory=list)
    held: list[Difference] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    answers: list[Reply] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
