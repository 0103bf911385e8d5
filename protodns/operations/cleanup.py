"""Removes what an owner has in the zones. Only its markers say what that is."""

from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.engine.client import ZoneClient
from protodns.engine.fixed import write_changes
from protodns.engine.shared.group import GroupRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.model.values import ADDRESS_TYPES
from protodns.operations.pending import Difference, difference
from protodns.operations.sharing import groups_of, is_group_record, shared_by, sharing_of
from protodns.operations.snapshot import (
    ZoneSnapshot,
    try_read_zone,
    unreadable_marker,
    unreadable_zone,
)
from protodns.planner.diff import DesiredState, diff
from protodns.planner.objects.siblings import combine
from protodns.planner.shared import parse_claims, write_claims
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
_STILL_SHARED = (
    "is shared with other clusters, whose controllers keep no address without a claim; "
    "remove ours by running this without --keep-records"
)


class Removal(Struct):
    """The JSON of `cleanup`."""

    owner: str
    written: bool = False
    changes: list[Difference] = field(default_factory=list)
    # What is left alone on purpose.
    notes: list[Problem] = field(default_factory=list)
    # What should be gone and is not, or could not be looked at.
    problems: list[Problem] = field(default_factory=list)


class Cleanup:
    def __init__(self, snapshot: ZoneSnapshot, *, keep_records: bool, claims_of: str = "") -> None:
        """With `claims_of`, only that owner's claims on the names of our group are removed."""
        self._snapshot = snapshot
        self._owner = owner = claims_of or snapshot.settings.owner
        self._only_claims = bool(claims_of)
        self._keep_records = keep_records
        only = sharing_of(snapshot.settings).group if claims_of else ""
        # In each zone, the records of the sharing groups that the owner leaves.
        self._groups = {
            client: [
                GroupRecord(client, group, owner)
                for group in sorted(groups_of(client, owner))
                if only in ("", group)
            ]
            for client in snapshot.clients
        }

    def preview(self) -> Removal:
        removal = Removal(self._owner)
        removal.problems += [
            replace(p, message=_UNDELEGATED) if p.reason is Reason.UNDELEGATED_ZONE else p
            for p in self._snapshot.problems
        ]
        removal.notes += [
            Problem(str(zone), Reason.PROVIDER_ERROR, _DENIED) for zone in self._snapshot.denied
        ]
        for client in self._snapshot.clients:
            changes = self._changes(client, removal)
            removal.changes += [difference(client.zone, change, self._owner) for change in changes]
        return removal

    def run(self, advance: Callable[[int], None]) -> Removal:
        """Remove it all, then look whether anything has come back."""
        removal = replace(self.preview(), written=True, changes=[])
        emptied = [one for one in self._snapshot.clients if self._clean(one, removal, advance)]
        if emptied:
            self._snapshot.zones.clock.sleep(_VERIFY_AFTER)
        for client in emptied:
            if error := try_read_zone(client):
                removal.problems.append(unreadable_zone(client.zone, error))
            elif back := [change.name for change in self._changes(client)]:
                removal.problems.append(_interference(client.zone, back, "has put back"))
        return removal

    def _clean(self, client: ZoneClient, removal: Removal, advance: Callable[[int], None]) -> bool:
        """Returns whether there was anything, and all of it was removed."""
        zone, groups = client.zone, self._groups[client]
        run = write_changes(client, lambda: self._changes(client), advance, groups)
        removal.changes += [difference(zone, change, self._owner) for change in run.changes]
        if run.failure:
            message = f"the cleanup is unfinished: {run.failure.message}"
            removal.problems.append(replace(run.failure, message=message))
        if contested := [name for name, cause in run.rejections.items() if not cause]:
            removal.problems.append(_interference(zone, contested, "keeps changing"))
        removal.problems += [
            Problem(str(zone), Reason.REJECTED, f"{name} was not removed: {cause}", name)
            for name, cause in run.rejections.items()
            if cause
        ]
        return bool(run.changes) and not (run.failure or run.rejections)

    def _changes(self, client: ZoneClient, preview: Removal | None = None) -> list[Change]:
        """The diff to an empty desired state. What is left alone is added to `preview`."""
        report, zone = preview or Removal(self._owner), client.zone
        changes = self._claims(client, report, in_order=preview is None)
        private = self._private_names(client, report)
        # The record of its cluster goes with its claims, unless it still guards private names.
        if not self._only_claims or all(c.name.startswith(CLUSTER_PREFIX) for c in private):
            changes += private
        if not (self._keep_records or self._only_claims):
            changes += self._leftover_markers(client.cache, changes, report)
        allowed = []
        for change in changes:
            if self._snapshot.zones.matcher.may_touch(zone, name := change.name):
                allowed.append(change)
            else:
                message = f"{name} is ours, but the domain filters forbid touching it"
                report.notes.append(Problem(str(zone), Reason.DOMAIN_NOT_ALLOWED, message, name))
        return allowed

    def _claims(self, client: ZoneClient, report: Removal, *, in_order: bool) -> list[Change]:
        """`in_order` leaves the groups' records for last, as each other change writes them too."""
        records, changes, staying = self._groups[client], [], []
        for current, ours, others in shared_by(client, self._owner):
            if all(ours.group != record.group for record in records):
                continue
            if not self._keep_records:
                changes.append(write_claims(current, others, client.facts).change)
            elif others:
                staying.append(current.name)
            else:
                changes.append(Change(current.name, current.marker_sets, ()))
        for name in staying:
            message = f"{name} {_STILL_SHARED}"
            report.problems.append(Problem(str(client.zone), Reason.CANNOT_SHARE, message, name))
        if not (staying or (in_order and any(changes))):
            changes += (record.change_to(record.without_us()) for record in records)
        return list(filter(None, changes))

    def _private_names(self, client: ZoneClient, report: Removal) -> list[Change]:
        cache, changes = client.cache, []
        nothing = DesiredState(Marker(self._owner), disown=self._keep_records)
        for name in sorted(cache.marked_names()):
            states = cache.states(name)
            if is_group_record(states[0]) or parse_claims(states[0].marker_set):
                continue
            if any(state.unreadable for state in states) and not self._only_claims:
                report.notes.append(unreadable_marker(client.zone, name))
            diffs = {state.set_identifier: diff(state, nothing, client.facts) for state in states}
            each = {key: found.change for key, found in diffs.items() if found.change}
            if each and (change := combine(cache, name, each)):
                changes.append(change)
        return changes

    def _leftover_markers(
        self, cache: ZoneCache, changes: list[Change], report: Removal
    ) -> list[Change]:
        """Removals of our external-dns markers that none of these changes removes."""
        removed = {record for change in changes for record in change.old}
        leftovers = [
            Change(record.name, (record,), marker.remainder())
            for record in cache.records()
            if record not in removed and (marker := parse_external(record, frozenset()))
            if marker.owner == self._owner
        ]
        if not leftovers:
            return []
        states = (s for name in cache.marked_names() for s in cache.states(name))
        attributed = {m.record.name for s in states for m in s.external if m.owner == self._owner}
        orphans = [change for change in leftovers if change.name not in attributed]
        # Orphans may belong to records under a TXT affix that is not configured. Keep them
        # then: they are the only proof that those records are ours.
        if orphans and not attributed and (warning := _other_layout(cache, orphans)):
            report.problems.append(Problem(str(cache.zone), Reason.UNMARKED_RECORD, warning))
            return []
        if orphans:
            report.notes.append(Problem(str(cache.zone), Reason.UNMARKED_RECORD, _ORPHANS))
        return leftovers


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
