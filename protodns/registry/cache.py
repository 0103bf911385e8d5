"""What a zone holds, and who owns each name in it."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.registry import ExternalDnsSettings
from protodns.model.names import is_within, parent
from protodns.model.records import Change, RecordSet, Zone
from protodns.registry import externaldns
from protodns.registry.externaldns import ExternalMarker
from protodns.registry.marker import (
    HASHED_PREFIX,
    MARKER_LABEL,
    PLAIN_PREFIX,
    Marker,
    hashed_location,
    parse_marker,
    plain_location,
)


class NameState(Struct, frozen=True, gc=False):
    """One name as the zone has it."""

    name: str
    # Its record sets, without an external-dns marker that stands among them.
    records: tuple[RecordSet, ...] = ()
    # The TXT set of our format, and what it says. A set without a `marker` is unreadable.
    marker_set: RecordSet | None = None
    marker: Marker | None = None
    external: tuple[ExternalMarker, ...] = ()

    @property
    def unreadable(self) -> bool:
        return self.marker_set is not None and self.marker is None

    @property
    def marker_sets(self) -> tuple[RecordSet, ...]:
        return (self.marker_set,) if self.marker_set else ()

    def owned_types(self, owners: Collection[str]) -> set[str]:
        """The types that belong to any of these owners. Our own format has the last word."""
        if self.marker_set is not None:
            return set(self.marker.types) if self.marker and self.marker.owner in owners else set()
        mine = {kind for found in self.external if found.owner in owners for kind in found.types}
        theirs = {k for found in self.external if found.owner not in owners for k in found.types}
        return mine - theirs


class ZoneCache:
    """The known record sets of one zone: all of them, or those of the names that were read."""

    def __init__(self, zone: Zone, layout: ExternalDnsSettings) -> None:
        self.zone = zone
        self._layout = layout
        self._sets: dict[str, tuple[RecordSet, ...]] = {}
        # Most zones have none of these, which spares a search for each name.
        self._has_hashed = self._has_external = self._has_cuts = self._has_dname = False

    def __len__(self) -> int:
        return sum(map(len, self._sets.values()))

    def at(self, name: str) -> tuple[RecordSet, ...]:
        return self._sets.get(name, ())

    def load(self, records: Iterable[RecordSet]) -> set[str]:
        """Take a whole listing, and return the names that differ. A failed one changes nothing."""
        known = self._sets
        fresh: dict[str, tuple[RecordSet, ...]] = {}
        for record in records:
            before = known.get(record.name, ())
            if record in before:  # Share it, so that a reread does not hold the zone twice.
                record = before[before.index(record)]
            else:
                self._note(record)
            fresh[record.name] = (*fresh.get(record.name, ()), record)
        self._sets = fresh
        if not known:
            return set(fresh)
        return {n for n in known.keys() | fresh.keys() if _differ(known.get(n), fresh.get(n))}

    def load_names(self, names: Collection[str], records: Iterable[RecordSet]) -> set[str]:
        """Take what was read at these names, and return those that differ."""
        fresh: dict[str, tuple[RecordSet, ...]] = {}
        for record in records:
            self._note(record)
            fresh[record.name] = (*fresh.get(record.name, ()), record)
        changed = {name for name in names if _differ(self._sets.pop(name, None), fresh.get(name))}
        self._sets.update(fresh)
        return changed

    def apply(self, change: Change) -> None:
        sets = self._sets
        for record in change.old:
            rest = tuple(r for r in sets.pop(record.name, ()) if r.type != record.type or r.routed)
            if rest:
                sets[record.name] = rest
        for record in change.new:
            self._note(record)
            sets[record.name] = (*sets.get(record.name, ()), record)

    def state(self, name: str) -> NameState:
        records = self._sets.get(name, ())
        marker_set = self._txt(PLAIN_PREFIX + name)
        marker = parse_marker(marker_set) if marker_set else None
        if self._has_hashed and (hashed := self._txt(hashed_location(name, self.zone.name))):
            marker = None if marker_set else parse_marker(hashed)
            marker_set = hashed
        if not self._has_external:
            return NameState(name, records, marker_set, marker)
        external = tuple(self._external_markers(name, records, marker))
        beside = [found.record for found in external if not found.remainder()]
        records = tuple(record for record in records if record not in beside)
        return NameState(name, records, marker_set, marker, external)

    def marker_names(self, name: str) -> list[str]:
        """Where a name's marker is, unless the name is delegated."""
        location = plain_location(name) or hashed_location(name, self.zone.name)
        return [location] if location else []

    def external_names(self, name: str, types: Collection[str]) -> list[str]:
        """Where external-dns would keep the markers for these types of a name."""
        if any(record.alias for record in self.at(name)):
            types = {*types, "CNAME"}
        return [
            location
            for location, owned in externaldns.locations(name, self._layout).items()
            if is_within(location, self.zone.name) and not owned.isdisjoint(types)
        ]

    def marked_names(self) -> set[str]:
        """Every name that some marker, of any owner and format, may speak for."""
        names = set()
        for name, records in self._sets.items():
            if name.startswith(PLAIN_PREFIX):
                names.add(name[len(PLAIN_PREFIX) :])
            elif name.startswith(HASHED_PREFIX):
                markers = (parse_marker(record) for record in records if record.type == "TXT")
                names.update(marker.name for marker in markers if marker and marker.name)
            elif self._has_external and any(
                not externaldns.may_be_marker(record) for record in records
            ):
                names.add(name)
        return {name for name in names if name and not name.startswith(MARKER_LABEL)}

    def records(self) -> Iterator[RecordSet]:
        return (record for records in self._sets.values() for record in records)

    def delegation(self, name: str) -> RecordSet | None:
        """The NS set, at or above a name, that hands it to other servers."""
        while self._has_cuts and name != self.zone.name and name != ".":
            for record in self._sets.get(name, ()):
                if record.type == "NS":
                    return record
            name = parent(name)
        return None

    def redirection(self, name: str) -> RecordSet | None:
        """The DNAME above a name. Servers answer with it, and never with the name's own records."""
        while self._has_dname and name != self.zone.name and name != ".":
            name = parent(name)
            for record in self._sets.get(name, ()):
                if record.type == "DNAME":
                    return record
        return None

    def _external_markers(
        self, name: str, records: tuple[RecordSet, ...], marker: Marker | None
    ) -> Iterator[ExternalMarker]:
        for location, types in externaldns.locations(name, self._layout).items():
            record = self._txt(location)
            if record is None or (types == {"NS"} and name == self.zone.name):
                continue
            if location != name and any(r.type == "A" for r in self.at(location)):
                continue  # It may be the untyped marker of `a-team`, not the typed one of `team`.
            found = externaldns.parse_external(record, types)
            aliases = frozenset(r.type for r in records if r.alias)
            if found and types == {"CNAME"} and aliases:
                found = replace(found, types=aliases, for_alias=True)
            # A TXT set that we wrote is a user's own, however much it looks like ciphertext.
            if found and not (location == name and marker and "TXT" in marker.types):
                yield found

    def _txt(self, name: str | None) -> RecordSet | None:
        for record in self._sets.get(name or "", ()):
            if record.type == "TXT":
                return record
        return None

    def _note(self, record: RecordSet) -> None:
        if record.type == "NS":
            self._has_cuts |= record.name != self.zone.name
        elif record.type == "DNAME":
            self._has_dname = True
        elif record.type != "TXT" or record.name.startswith(PLAIN_PREFIX):
            return
        elif record.name.startswith(HASHED_PREFIX):
            self._has_hashed = True
        elif not self._has_external:
            self._has_external = externaldns.may_be_marker(record)


def _differ(one: tuple[RecordSet, ...] | None, other: tuple[RecordSet, ...] | None) -> bool:
    return one != other and not same_sets(one or (), other or ())


def same_sets(one: Collection[RecordSet], other: Collection[RecordSet]) -> bool:
    return len(one) == len(other) and all(any(a.same_as(b) for b in other) for a in one)
