"""The zone cache: what a zone is known to hold, and the state of each name in it."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from protodns.config.settings import ExternalDnsSettings
from protodns.model.names import NameTree, is_within, lineage, parent
from protodns.model.records import Change, RecordSet, Zone, same_sets
from protodns.model.values import ADDRESS_TYPES, HIDING_TYPES
from protodns.registry import externaldns
from protodns.registry.externaldns import ExternalMarker
from protodns.registry.marker import (
    HASHED_PREFIX,
    MARKER_LABEL,
    PLAIN_PREFIX,
    Marker,
    hashed_location,
    parse_entries,
    plain_location,
)
from protodns.registry.state import NameState, Standing

SetsByName = dict[str, tuple[RecordSet, ...]]

_HANGING = re.compile(r"(?:.*\.)?(?:_[^.]*|\*)\.(.+)")


def hangs_from(name: str) -> str:
    """What follows the last underscore label or wildcard. For any other name, that name."""
    found = _HANGING.fullmatch(name) if "_" in name or name[0] == "*" else None
    return found[1] if found else name


class ZoneCache:
    """The known record sets of one zone: all of them, or those of the names that were read."""

    def __init__(
        self, zone: Zone, layout: ExternalDnsSettings, standing: Standing | None = None
    ) -> None:
        """With a `standing`, another cluster's names look like another owner's."""
        self.zone = zone
        self.standing = standing
        self.layout = layout
        self._sets: SetsByName = {}
        self._tree: NameTree | None = None
        self._hanging: dict[str, set[str]] = {}
        # By name: the sets of writes that got no answer, and may still land. Replaced whole.
        self.in_doubt: dict[str, list[RecordSet]] = {}
        # A listing that waits for this zone's thread, which a slow request can keep busy.
        self.untaken: SetsByName = {}
        # Whether the zone has been listed.
        self.is_whole = False
        # Rises with every read, and with every write that could affect the plans of other names.
        self.version = 0
        # Whether the zone has any such record. Most have none, which saves a search for each name.
        self.has_identifiers = False
        self._has_hashed = self._has_external = self.has_delegations = self._has_dname = False

    def __len__(self) -> int:
        return sum(map(len, self._sets.values()))

    def at(self, name: str) -> tuple[RecordSet, ...]:
        return self._sets.get(name, ())

    def collect(self, records: Iterable[RecordSet]) -> SetsByName:
        """A listing, by name. Another thread may call this while the cache is in use."""
        listing: SetsByName = {}
        for record in records:
            known = self._sets.get(record.name, ())
            if record in known:  # Reuse the object, or a reread would double the memory.
                record = known[known.index(record)]
            else:
                self._note(record)
            listing[record.name] = (*listing.get(record.name, ()), record)
        return listing

    def replace(self, listing: SetsByName, keep: Iterable[str] = ()) -> set[str]:
        """Take a listing, except at the names to `keep`. Returns the names that differ."""
        known = self._sets
        for name in keep:
            listing.pop(name, None)
            if name in known:
                listing[name] = known[name]
        self._sets, self._tree, self.is_whole = listing, None, True
        self.version += 1
        if not known:
            return set(listing)
        return {n for n in known.keys() | listing.keys() if _differ(known.get(n), listing.get(n))}

    def load_names(self, names: Collection[str], records: Iterable[RecordSet]) -> set[str]:
        """Take what was read at these names, and return those that differ."""
        fresh = self.collect(records)
        changed = {name for name in names if _differ(self._sets.pop(name, None), fresh.get(name))}
        self._sets.update(fresh)
        self.version += 1
        self._tree = None
        return changed

    def apply(self, change: Change) -> None:
        sets, self._tree = self._sets, None
        self.version += bool(change.old)
        for record in change.old:
            rest = tuple(r for r in sets.pop(record.name, ()) if r.key != record.key or r.routed)
            if rest:
                sets[record.name] = rest
        for record in change.new:
            self._note(record)
            if record.type not in ADDRESS_TYPES and not record.name.startswith(MARKER_LABEL):
                self.version += 1
            sets[record.name] = (*sets.get(record.name, ()), record)

    def state(self, name: str, set_identifier: str = "") -> NameState:
        records = self._sets.get(name, ())
        if set_identifier or self.has_identifiers:
            records = _scoped(records, set_identifier)
        marker_set, entries = self._entries(name)
        marker, others = _entry_for(entries, set_identifier) if entries else (None, ())
        external: tuple[ExternalMarker, ...] = ()
        if self._has_external:
            external = tuple(self._external_markers(name, set_identifier, records, marker))
            beside = [m.record for m in external if not (m.is_ambiguous or m.remainder())]
            records = tuple(record for record in records if record not in beside)
        is_apex = name == self.zone.name
        state = NameState(
            name, records, marker_set, marker, external, others, set_identifier, is_apex
        )
        return self.standing.mask(state) if self.standing and (marker or external) else state

    def identifiers(self, name: str) -> list[str]:
        """Those of a name's sets and of its marker's entries, after the empty one."""
        found = {"", *(entry.set_identifier for entry in self._entries(name)[1])}
        return sorted(found.union(record.set_identifier for record in self.at(name)))

    def states(self, name: str) -> list[NameState]:
        return [self.state(name, identifier) for identifier in self.identifiers(name)]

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
            for location, owned in externaldns.locations(name, self.layout).items()
            if is_within(location, self.zone.name) and not owned.isdisjoint(types)
        ]

    def marked_names(self) -> set[str]:
        """Every name that some marker, of any owner and format, may cover."""
        names = set()
        for name, records in self._sets.items():
            if name.startswith(PLAIN_PREFIX):
                names.add(name[len(PLAIN_PREFIX) :])
            elif name.startswith(HASHED_PREFIX):
                found = (parse_entries(record) for record in records if record.type == "TXT")
                names.update(entries[0].name for entries in found if entries)
            elif self._has_external and any(
                not externaldns.may_be_marker(record) for record in records
            ):
                names.add(name)
        return {name for name in names if name and not name.startswith(MARKER_LABEL)}

    def at_or_below(self, name: str) -> list[str]:
        self._tree = self._tree or NameTree(self._sets)
        return self._tree.at_or_below(name)

    def hanging(self, name: str) -> set[str]:
        """The underscore names and the wildcard that hang from a name, or once did."""
        return set(self._hanging.get(name, ()))

    def ancestors(self, name: str) -> Iterator[str]:
        """The names between this one and the apex, where NS or DNAME records would hide it."""
        apex = self.zone.name
        return (one for one in lineage(parent(name)) if one != apex and is_within(one, apex))

    def records(self) -> Iterator[RecordSet]:
        """Another thread may call this."""
        return (record for records in list(self._sets.values()) for record in records)

    def delegation(self, name: str) -> RecordSet | None:
        """The NS set, at or above a name, that hands it to other servers."""
        if not self.has_delegations or name == self.zone.name:
            return None
        return self._first("NS", (name, *self.ancestors(name)))

    def redirection(self, name: str) -> RecordSet | None:
        """The DNAME above a name. Servers answer with it, and never with the name's own records."""
        return self._first("DNAME", lineage(parent(name))) if self._has_dname else None

    def _first(self, record_type: str, names: Iterable[str]) -> RecordSet | None:
        return next((r for name in names for r in self.at(name) if r.type == record_type), None)

    def _entries(self, name: str) -> tuple[RecordSet | None, tuple[Marker, ...]]:
        marker_set = self._txt(PLAIN_PREFIX + name)
        if self._has_hashed and (hashed := self._txt(hashed_location(name, self.zone.name))):
            # With a marker in both places neither can be trusted, unless the plain one is hidden.
            is_contested = marker_set and HIDING_TYPES.isdisjoint(r.type for r in self.at(name))
            return hashed, () if is_contested else parse_entries(hashed)
        return marker_set, parse_entries(marker_set) if marker_set else ()

    def _external_markers(
        self, name: str, identifier: str, records: tuple[RecordSet, ...], marker: Marker | None
    ) -> Iterator[ExternalMarker]:
        if self.has_identifiers:
            records = tuple(record for record in records if record.set_identifier == identifier)
        for location, types in externaldns.locations(name, self.layout).items():
            record = self._txt(location, identifier)
            if record is None or (types == {"NS"} and name == self.zone.name):
                continue
            found = externaldns.parse_external(record, types)
            # A TXT set that we wrote is a user's own, however much it looks like ciphertext.
            if not found or self._is_marked_txt(location, marker if location == name else None):
                continue
            is_ambiguous = location != name and self._may_mark_its_own_name(found)
            if is_ambiguous and not any(r.type in types or r.alias for r in records):
                continue
            if is_ambiguous or not externaldns.has_affixes(location, name, self.layout):
                found = replace(found, is_ambiguous=True)
            if types == {"CNAME"} and (aliases := frozenset(r.type for r in records if r.alias)):
                found = replace(found, types=aliases, for_alias=True)
            yield found

    def _may_mark_its_own_name(self, found: ExternalMarker) -> bool:
        """The typed marker of `team` is also where the untyped one of `a-team` would be."""
        location = found.record.name
        if not any(record.type == "A" for record in self.at(location)):
            return False
        # An untyped marker says the same as its typed twin.
        twin = self._txt(externaldns.location(location, "A", self.layout))
        return not (self.layout.only and twin and twin.values != found.record.values)

    def _is_marked_txt(self, name: str, marker: Marker | None) -> bool:
        record = None if marker else self._txt(PLAIN_PREFIX + name)
        entries = parse_entries(record) if record else [marker] if marker else []
        return any("TXT" in entry.types for entry in entries)

    def _txt(self, name: str | None, identifier: str | None = None) -> RecordSet | None:
        for record in self._sets.get(name or "", ()):
            if record.type == "TXT" and identifier in (None, record.set_identifier):
                return record
        return None

    def _note(self, record: RecordSet) -> None:
        name = record.name
        if not name.startswith(MARKER_LABEL) and (base := hangs_from(name)) != name:
            self._hanging.setdefault(base, set()).add(name)
        if record.set_identifier:
            self.has_identifiers = True
        if record.type == "NS":
            self.has_delegations |= record.name != self.zone.name
        elif record.type == "DNAME":
            self._has_dname = True
        elif record.type != "TXT" or record.name.startswith(PLAIN_PREFIX):
            return
        elif record.name.startswith(HASHED_PREFIX):
            self._has_hashed = True
        elif not self._has_external:
            self._has_external = externaldns.may_be_marker(record)


def _scoped(records: tuple[RecordSet, ...], set_identifier: str) -> tuple[RecordSet, ...]:
    """The sets that matter to the owner of one set identifier.

    Sets with different identifiers can share a name and a type. A simple set cannot stand beside
    one that has an identifier, so each counts as untouchable to the other.
    """
    return tuple(
        record if record.set_identifier == set_identifier else replace(record, routed=True)
        for record in records
        if record.set_identifier in ("", set_identifier) or not set_identifier
    )


def _entry_for(
    entries: tuple[Marker, ...], set_identifier: str
) -> tuple[Marker | None, tuple[Marker, ...]]:
    """The entry for a set identifier, and the others. Neither, if several owners share it."""
    if len(entries) == 1 and entries[0].set_identifier == set_identifier:
        return entries[0], ()
    others = tuple(entry for entry in entries if entry.set_identifier != set_identifier)
    if len(entries) - len(others) > 1:
        return None, ()
    return next((entry for entry in entries if entry not in others), None), others


def _differ(one: tuple[RecordSet, ...] | None, other: tuple[RecordSet, ...] | None) -> bool:
    return one != other and not same_sets(one or (), other or ())
