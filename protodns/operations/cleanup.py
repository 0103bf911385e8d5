"""Removes what an owner has in the zones. Only its markers say what that is."""

from collections.abc import Callable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.engine.client import ZoneClient
from protodns.engine.fixed import write_changes
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.model.values import ADDRESS_TYPES
from protodns.operations.sharing import Departure, is_group_record, sharing_of
from protodns.operations.snapshot import ZoneSnapshot, try_read_zone, unreadable_marker
from protodns.planner.diff import DesiredState, diff
from protodns.planner.objects.routing import combine
from protodns.planner.shared import parse_claims
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import parse_external
from protodns.registry.marker import CLUSTER_PREFIX, Marker

# How long to wait before reading back, to catch a running writer that restores its records.
_VERIFY_AFTER = 2.0
_SHOWN_NAMES = 5
_STOP_WRITERS = "stop this owner's agents and controller, and run it again"
_ORPHANS = (
    "some external-dns markers match no record; if external-dns ran with a TXT prefix or "
    "suffix, set it in registry.externalDns first, or their records stay behind"
)
_OTHER_LAYOUT = (
    "its external-dns markers match no record, but {marker} may be that of {name}, so they "
    "stay; set external-dns's TXT prefix or suffix in registry.externalDns, or delete them by hand"
)
_DENIED = (
    "these credentials may not read it, and the config does not need it; "
    "if others ever wrote there for this owner, run this again with them"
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
    def __init__(self, snapshot: ZoneSnapshot, *, keep_records: bool, claims_of: str = "") -> None:
        """With `claims_of`, only that owner's claims on the names of our group are removed."""
        settings = snapshot.zones.settings
        self._snapshot = snapshot
        self._owner = claims_of or settings.owner
        self._only_claims = bool(claims_of)
        group = sharing_of(settings).group if claims_of else ""
        self._departures = {
            client: Departure(client, self._owner, group=group, keep_records=keep_records)
            for client in snapshot.clients
        }
        self._keep_records = keep_records

    def preview(self) -> Removal:
        removal = Removal()
        removal.problems += [
            replace(p, message=_UNDELEGATED) if p.reason is Reason.UNDELEGATED_ZONE else p
            for p in self._snapshot.problems
        ]
        removal.notes += [
            Problem(str(zone), Reason.PROVIDER_ERROR, _DENIED) for zone in self._snapshot.denied
        ]
        for client in self._snapshot.clients:
            changes = self._changes(client, removal)
            removal.changes += [(client.zone, change) for change in changes]
        return removal

    def run(self, advance: Callable[[int], None]) -> Removal:
        """Remove it all, then look whether anything has come back."""
        removal = self.preview()
        removal.changes = []
        emptied = [
            client
            for client in self._snapshot.clients
            if self._clean_zone(client, removal, advance)
        ]
        touched = {zone for zone, _ in removal.changes}
        if touched:
            self._snapshot.zones.clock.sleep(_VERIFY_AFTER)
        for client in emptied:
            if client.zone in touched:
                self._verify(client, removal)
        return removal

    def _clean_zone(
        self, client: ZoneClient, removal: Removal, advance: Callable[[int], None]
    ) -> bool:
        """Returns whether all of it was removed."""
        zone = client.zone
        run = write_changes(
            client, lambda: self._changes(client), advance, self._departures[client].records
        )
        removal.changes += [(zone, change) for change in run.changes]
        if run.failure:
            message = f"the cleanup is unfinished: {run.failure.message}"
            removal.problems.append(replace(run.failure, message=message))
        causes = run.rejections
        if contested := [name for name, cause in causes.items() if not cause]:
            removal.problems.append(_interference(zone, contested, "keeps changing"))
        removal.problems += [
            Problem(str(zone), Reason.REJECTED, f"{name} was not removed: {cause}", name)
            for name, cause in causes.items()
            if cause
        ]
        return not run.failure and not run.rejections

    def _verify(self, client: ZoneClient, removal: Removal) -> None:
        if failure := try_read_zone(client):
            removal.problems.append(failure)
        elif back := [change.name for change in self._changes(client)]:
            removal.problems.append(_interference(client.zone, back, "has put back"))

    def _changes(self, client: ZoneClient, report: Removal | None = None) -> list[Change]:
        """The diff to an empty desired state. What is left alone is added to `report`."""
        notes, problems = (report.notes, report.problems) if report else ([], [])
        cache, zone, matcher = client.cache, client.zone, self._snapshot.zones.matcher
        nothing = DesiredState(Marker(self._owner), disown=self._keep_records)
        claims, changes = self._departures[client].changes(in_order=report is None), []
        problems += self._departures[client].problems
        # Our external-dns markers, by their own names, that belong to a record.
        attributed: set[str] = set()
        for name in sorted(cache.marked_names()):
            states = cache.states(name)
            if is_group_record(states[0]) or parse_claims(states[0].marker_set):
                continue
            external = (found for state in states for found in state.external)
            attributed.update(m.record.name for m in external if m.owner == self._owner)
            if any(state.unreadable for state in states) and not self._only_claims:
                notes.append(unreadable_marker(zone, name))
            diffs = {state.set_identifier: diff(state, nothing, client.facts) for state in states}
            each = {key: found.change for key, found in diffs.items() if found.change}
            if each and (change := combine(cache, name, each)):
                changes.append(change)
        # The record of its cluster goes with its claims, unless it still guards private names.
        is_last = all(change.name.startswith(CLUSTER_PREFIX) for change in changes)
        changes = claims if self._only_claims and not is_last else claims + changes
        if not (self._keep_records or self._only_claims):
            leftovers = list(self._leftover_markers(cache, changes))
            orphans = [change for change in leftovers if change.name not in attributed]
            # Orphans may belong to records under a TXT affix that is not configured. Keep them
            # then: they are the only proof that those records are ours.
            if orphans and not attributed and (warning := _other_layout(cache, orphans)):
                problems.append(Problem(str(zone), Reason.UNMARKED_RECORD, warning))
            else:
                changes += leftovers
                if orphans:
                    notes.append(Problem(str(zone), Reason.UNMARKED_RECORD, _ORPHANS))
        allowed = []
        for change in changes:
            if matcher.may_touch(zone, change.name):
                allowed.append(change)
            else:
                message = f"{change.name} is ours, but the domain filters forbid touching it"
                notes.append(Problem(str(zone), Reason.DOMAIN_NOT_ALLOWED, message, change.name))
        return allowed

    def _leftover_markers(self, cache: ZoneCache, changes: list[Change]) -> Iterator[Change]:
        """Removals of our external-dns markers that none of these changes removes."""
        removed = {record for change in changes for record in change.old}
        for record in cache.records():
            marker = parse_external(record, frozenset()) if record not in removed else None
            if marker and marker.owner == self._owner:
                yield Change(record.name, (record,), marker.remainder())


def _other_layout(cache: ZoneCache, orphans: list[Change]) -> str:
    """A warning if an orphan's name is that of an unowned address record plus an affix."""
    for name in sorted({r.name for r in cache.records() if r.type in ADDRESS_TYPES}):
        if name == cache.zone.name or any(s.marker_set or s.external for s in cache.states(name)):
            continue
        label, _, rest = name.partition(".")
        for orphan in orphans:
            head = orphan.name.removesuffix(f".{rest}")
            if head != orphan.name and label in head:
                return _OTHER_LAYOUT.format(marker=orphan.name, name=name)
    return ""


def _interference(zone: Zone, names: list[str], doing: str) -> Problem:
    names = [name for name in names if not name.startswith(CLUSTER_PREFIX)] or names
    shown = ", ".join(names[:_SHOWN_NAMES])
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    message = f"a running writer {doing} {shown}{more}; {_STOP_WRITERS}"
    return Problem(str(zone), Reason.INTERFERENCE, message)
