"""Removes what an owner has in the zones, on the proof of its markers alone."""

from collections.abc import Callable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import ADDRESS_TYPES, RECORD_TYPES
from protodns.operations.snapshot import ZoneSnapshot
from protodns.operations.status import owned_sets
from protodns.providers.errors import ProviderError
from protodns.registry.cache import NameState, ZoneCache
from protodns.registry.externaldns import ExternalMarker, parse_external
from protodns.registry.ownership import UNREADABLE
from protodns.runtime.client import ZoneClient

_MAX_ROUNDS = 5
# The time that a running writer gets to show itself.
_WATCH = 2.0
_SHOWN_NAMES = 5
_STOP_WRITERS = "stop this owner's agents and controller, and run it again"
_ORPHANS = (
    "some external-dns markers speak for no record; if external-dns ran with a TXT prefix or "
    "suffix, set it in registry.externalDns first, or their records stay behind"
)
_OTHER_LAYOUT = (
    "its external-dns markers speak for no record, but {marker} may be that of {name}, so they "
    "stay; set external-dns's TXT prefix or suffix in registry.externalDns, or delete them by hand"
)
_UNDELEGATED = (
    "it was not read, as the pinned zone above it does not delegate to it; "
    "name it in the provider's 'zones' to clean it too, or give --zone for the others"
)


class Removal(Struct):
    changes: list[tuple[Zone, Change]] = field(default_factory=list)
    # What is left alone on purpose.
    notes: list[Problem] = field(default_factory=list)
    # What should be gone and is not, or could not be looked at.
    problems: list[Problem] = field(default_factory=list)


class Cleanup:
    def __init__(self, found: ZoneSnapshot, *, keep_records: bool) -> None:
        self._found = found
        self._owner = found.zones.settings.owner
        self._keep_records = keep_records

    def preview(self) -> Removal:
        removal = Removal()
        removal.problems += [
            replace(p, message=_UNDELEGATED) if p.reason is Reason.UNDELEGATED_ZONE else p
            for p in self._found.problems
        ]
        for client in self._found.clients:
            changes = self._changes(client.cache, removal)
            removal.changes += [(client.zone, change) for change in changes]
        return removal

    def run(self, advance: Callable[[int], None]) -> Removal:
        """Remove it all, then look whether anything has come back."""
        removal = self.preview()
        removal.changes = []
        emptied = [
            client for client in self._found.clients if self._empty(client, removal, advance)
        ]
        touched = {zone for zone, _ in removal.changes}
        if touched:
            self._found.zones.clock.sleep(_WATCH)
        for client in emptied:
            if client.zone in touched:
                self._verify(client, removal)
        return removal

    def _empty(self, client: ZoneClient, removal: Removal, advance: Callable[[int], None]) -> bool:
        """Returns whether all of it was removed."""
        zone, refused = client.zone, dict[str, str]()
        left = self._changes(client.cache)
        try:
            for _ in range(_MAX_ROUNDS):
                for batch in client.batches(left):
                    result = client.write(batch, urgent=False)
                    refused |= result.rejected
                    failed = result.outdated | result.rejected.keys()
                    done = [(zone, change) for change in batch if change.name not in failed]
                    removal.changes += done
                    advance(len(done))
                left = [c for c in self._changes(client.cache) if c.name not in refused]
                if not left:
                    break
            else:
                removal.problems.append(_interference(zone, left, "keeps changing"))
        except ProviderError as error:
            message = f"the cleanup is unfinished: {error}"
            removal.problems.append(Problem(str(zone), Reason.PROVIDER_ERROR, message))
        removal.problems += [
            Problem(str(zone), Reason.REJECTED, f"{name} was not removed: {words}", name)
            for name, words in refused.items()
        ]
        return not left and not refused

    def _verify(self, client: ZoneClient, removal: Removal) -> None:
        try:
            client.read_zone()
        except ProviderError as error:
            message = f"cannot be read back: {error}"
            removal.problems.append(Problem(str(client.zone), Reason.PROVIDER_ERROR, message))
            return
        if back := self._changes(client.cache):
            removal.problems.append(_interference(client.zone, back, "has put back"))

    def _changes(self, cache: ZoneCache, told: Removal | None = None) -> list[Change]:
        """What is left alone goes to `told`."""
        notes, problems = (told.notes, told.problems) if told else ([], [])
        zone, matcher = cache.zone, self._found.zones.matcher
        changes = []
        # The names of the external-dns markers that are accounted for.
        seen: set[str] = set()
        for name in sorted(cache.marked_names()):
            current = cache.state(name)
            external = [
                found
                for found in current.external
                if found.owner == self._owner and found.record.name not in seen
            ]
            seen.update(found.record.name for found in external)
            if current.unreadable:
                message = f"{name} {UNREADABLE.message}"
                notes.append(Problem(str(zone), UNREADABLE.reason, message, name))
            elif change := self._change(current, zone, external):
                changes.append(change)
        if not self._keep_records:
            orphans = list(self._orphans(cache, seen))
            # Without their markers, nothing could ever prove those records ours.
            if orphans and not seen and (doubt := _other_layout(cache, orphans)):
                problems.append(Problem(str(zone), Reason.UNMARKED_RECORD, doubt))
            elif orphans:
                changes += orphans
                notes.append(Problem(str(zone), Reason.UNMARKED_RECORD, _ORPHANS))
        allowed = []
        for change in changes:
            if matcher.may_touch(zone, change.name):
                allowed.append(change)
            else:
                message = f"{change.name} is ours, but the domain filters forbid touching it"
                notes.append(Problem(str(zone), Reason.DOMAIN_NOT_ALLOWED, message, change.name))
        return allowed

    def _change(
        self, current: NameState, zone: Zone, external: list[ExternalMarker]
    ) -> Change | None:
        ours = current.marker is not None and current.marker.owner == self._owner
        old = list(current.marker_sets) if ours else []
        new: list[RecordSet] = []
        if not self._keep_records:
            old += [r for r in owned_sets(current, self._owner) if _is_removable(r, zone)]
            for found in external:
                if found.record not in old:
                    old.append(found.record)
                    new += found.remainder()
        return Change(current.name, tuple(old), tuple(new)) if old else None

    def _orphans(self, cache: ZoneCache, seen: set[str]) -> Iterator[Change]:
        """Our external-dns markers that speak for no record."""
        for record in cache.records():
            found = parse_external(record, frozenset()) if record.name not in seen else None
            if found and found.owner == self._owner:
                yield Change(record.name, (record,), found.remainder())


def _other_layout(cache: ZoneCache, orphans: list[Change]) -> str:
    """Empty unless an orphan is named like an unowned address record with an affix."""
    for name in sorted({r.name for r in cache.records() if r.type in ADDRESS_TYPES}):
        current = cache.state(name)
        if name == cache.zone.name or current.marker_set or current.external:
            continue
        label, _, rest = name.partition(".")
        for orphan in orphans:
            head = orphan.name.removesuffix(f".{rest}")
            if head != orphan.name and label in head:
                return _OTHER_LAYOUT.format(marker=orphan.name, name=name)
    return ""


def _is_removable(record: RecordSet, zone: Zone) -> bool:
    """Whatever a marker says, the zone's own records are never ours."""
    return record.type in RECORD_TYPES and (record.name, record.type) != (zone.name, "NS")


def _interference(zone: Zone, changes: list[Change], doing: str) -> Problem:
    names = ", ".join(change.name for change in changes[:_SHOWN_NAMES])
    more = f" and {len(changes) - _SHOWN_NAMES} more" if len(changes) > _SHOWN_NAMES else ""
    message = f"a running writer {doing} {names}{more}; {_STOP_WRITERS}"
    return Problem(str(zone), Reason.INTERFERENCE, message)
