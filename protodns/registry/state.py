"""The current state of one name in one zone, and which cluster of its owner's it belongs to."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import astuple, replace

from protodns.model.records import RecordSet
from protodns.model.values import RECORD_TYPES
from protodns.registry.externaldns import ExternalMarker
from protodns.registry.marker import (
    CLUSTER_PREFIX,
    CLUSTER_ROLE,
    Marker,
    namespace_hash,
    short_hash,
)

# Among a marker's types, where earlier releases pass over it: the name's namespace was given it,
# and keeps it whoever else has names around it.
GRANT = "GRANT"
# The hashes by which a cluster knows itself. The first is the one that it writes.
Identity = tuple[str, ...]
# Stands for the owner of a name that another cluster wrote under our id. No id can equal it.
OTHER_CLUSTER = "\0other cluster"


class NameState(Struct, frozen=True, gc=False):
    """A name as the owner of one set identifier sees it. Most names have only the empty one."""

    name: str
    # Its record sets, without an external-dns marker that is among them.
    records: tuple[RecordSet, ...] = ()
    # The TXT set of our own format, and its entry for this set identifier.
    marker_set: RecordSet | None = None
    marker: Marker | None = None
    external: tuple[ExternalMarker, ...] = ()
    # The marker's entries for other set identifiers. A write keeps them as they are.
    other_entries: tuple[Marker, ...] = ()
    set_identifier: str = ""
    is_apex: bool = False

    @property
    def unreadable(self) -> bool:
        return self.marker_set is not None and self.marker is None and not self.other_entries

    @property
    def is_marked(self) -> bool:
        """Whether a marker of our own format speaks for this set identifier."""
        return self.marker is not None or self.unreadable

    @property
    def marker_sets(self) -> tuple[RecordSet, ...]:
        return (self.marker_set,) if self.marker_set else ()

    @property
    def is_granted(self) -> bool:
        return self.marker is not None and GRANT in self.marker.types

    def incumbent(self, owners: Collection[str]) -> str:
        """The hash of the namespace that has the name."""
        if self.marker:
            return self.marker.incumbent
        named = (m.namespace for m in self.external if m.owner in owners and m.resource)
        return next(map(namespace_hash, named), "")

    def limited_to(self, types: Collection[str]) -> "NameState":
        """This state, with external-dns's markers for other types proving nothing."""
        external = (
            replace(found, types=covered)
            if (covered := found.types.intersection(types))
            else replace(found, is_ambiguous=True)
            for found in self.external
        )
        return replace(self, external=tuple(external))

    def owned_types(self, owners: Collection[str]) -> set[str]:
        """The types that belong to any of these owners. Our own marker overrules external-dns's."""
        if self.is_marked:
            types = self.marker.types if self.marker and self.marker.owner in owners else ()
            return set(types) - {GRANT}
        return self._proven_types(owners)

    def _proven_types(self, owners: Collection[str]) -> set[str]:
        """By external-dns's markers."""
        proofs = (m for m in self.external if m.owner in owners and not m.is_ambiguous)
        mine = {kind for found in proofs for kind in found.types}
        theirs = {k for found in self.external if found.owner not in owners for k in found.types}
        return mine - theirs

    def owned_sets(self, owners: Collection[str]) -> list[RecordSet]:
        """The sets that these owners manage. Whatever a marker says, never the zone's own."""
        if not self.records:
            return []
        types = self.owned_types(owners) & RECORD_TYPES
        if self.is_apex:
            types.discard("NS")
        owned = [record for record in self.records if record.type in types and not record.routed]
        # Where a marker is written ahead of its records, someone else's set can get in between.
        # But external-dns, when it takes a turn, removes the stamp from the sets that it updates.
        return [r for r in owned if not r.unstamped or r.type in self._proven_types(owners)]


class Cluster(Struct, frozen=True):
    """One of the clusters that use an owner id. The first in the record is the recorded one."""

    identity: str
    # The seconds that it has to answer.
    interval: int
    # When another cluster asked whether it lives, by that one's clock. It answers by removing this.
    asked_at: int = 0
    # How many delegations it has created.
    delegations: int = 0


def record_name(owner: str, domain: str, prefix: str = CLUSTER_PREFIX) -> str:
    """This name has no records, only a marker."""
    return f"{prefix}{short_hash(owner).encode().hex()}.{domain}"


def format_clusters(owner: str, clusters: Sequence[Cluster]) -> Marker:
    entries = (re.sub("(/0)+$", "", "/".join(map(str, astuple(one)))) for one in clusters)
    return Marker(owner, role=CLUSTER_ROLE, details=(("m", ",".join(entries)),))


def parse_clusters(current: NameState) -> list[Cluster] | None:
    """Empty if there is no record, and None if it cannot be read."""
    if current.marker_set is None:
        return []
    if current.marker is None or current.marker.role != CLUSTER_ROLE:
        return None
    try:
        entries = (entry.split("/") for entry in current.marker.detail("m").split(","))
        return [Cluster(identity, *map(int, numbers)) for identity, *numbers in entries]
    except (ValueError, TypeError):
        return None


class Standing:
    """Which of an owner's names one cluster may change in one zone.

    A name is the recorded cluster's, unless its marker names the cluster that added it.
    """

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.identity: Identity = ()
        # Another cluster is the recorded one.
        self.is_guest = False
        # What our new names say of their cluster. Nothing, once we are the recorded one.
        self.signature = ""
        # The clusters that did not answer, whose names are now ours.
        self.inherited: frozenset[str] = frozenset()
        # The names that were seen to be signed, and by whom.
        self.signed: dict[str, str] = {}

    def sign(self, current: NameState) -> str:
        """The cluster to name in our entry. A name that nobody has signed stays so."""
        is_unsigned = current.marker is None or not current.marker.cluster
        if self.signature and is_unsigned and current.owned_types((self.owner,)):
            return ""
        return self.signature

    def mask(self, state: NameState) -> NameState:
        """The state, with another cluster's markers as those of another owner."""
        marker = state.marker
        if marker and marker.cluster and marker.owner == self.owner:
            self.signed[state.name] = marker.cluster
            if marker.cluster in self.identity or marker.cluster in self.inherited:
                return state
        elif not self.is_guest or (marker and (marker.role or marker.owner != self.owner)):
            return state
        external = tuple(
            replace(found, owner=OTHER_CLUSTER) if found.owner == self.owner else found
            for found in state.external
        )
        marker = marker and replace(marker, owner=OTHER_CLUSTER)
        return replace(state, marker=marker, external=external)
