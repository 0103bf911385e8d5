"""Removes what an owner has in the zones, on the proof of its markers alone."""

from collections.abc import Callable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.model.values import ADDRESS_TYPES
from protodns.operations.snapshot import ZoneSnapshot
from protodns.planner.diff import DesiredState, diff
from protodns.providers.errors import ProviderError
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import parse_external
from protodns.registry.marker import Marker
from protodns.registry.ownership import UNREADABLE
from protodns.runtime.client import ZoneClient
from protodns.runtime.oneshot import OneShotReconciler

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
            changes = self._changes(client, removal)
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
        zone = client.zone
        run = OneShotReconciler(client, lambda: self._changes(client), advance)
        run.run()
        removal.changes += [(zone, change) for change in run.written]
        if run.failure:
            message = f"the cleanup is unfinished: {run.failure.message}"
            removal.problems.append(replace(run.failure, message=message))
        if contested := [name for name, found in run.rejections.items() if not found.cause]:
            removal.problems.append(_interference(zone, contested, "keeps changing"))
        removal.problems += [
            Problem(str(zone), Reason.REJECTED, f"{name} was not removed: {found.cause}", name)
            for name, found in run.rejections.items()
            if found.cause
        ]
        return not run.failure and not run.rejections

    def _verify(self, client: ZoneClient, removal: Removal) -> None:
        try:
            client.read_zone()
        except ProviderError as error:
            message = f"cannot be read back: {error}"
            removal.problems.append(Problem(str(client.zone), Reason.PROVIDER_ERROR, message))
            return
        if back := [change.name for change in self._changes(client)]:
            removal.problems.append(_interference(client.zone, back, "has put back"))

    def _changes(self, client: ZoneClient, told: Removal | None = None) -> list[Change]:
        """The diff to an empty desired state. What is left alone goes to `told`."""
        notes, problems = (told.notes, told.problems) if told else ([], [])
        cache, zone, matcher = client.cache, client.zone, self._found.zones.matcher
        nothing = DesiredState(Marker(self._owner), disown=self._keep_records)
        changes = []
        # The names of our external-dns markers that cover some name.
        attributed: set[str] = set()
        for name in sorted(cache.marked_names()):
            current = cache.state(name)
            attributed.update(m.record.name for m in current.external if m.owner == self._owner)
            if current.unreadable:
                message = f"{name} {UNREADABLE.message}"
                notes.append(Problem(str(zone), UNREADABLE.reason, message, name))
            elif change := diff(current, nothing, client.facts).change:
                changes.append(change)
        if not self._keep_records:
            leftovers = list(self._leftover_markers(cache, changes))
            orphans = [change for change in leftovers if change.name not in attributed]
            # Without their markers, nothing could ever prove those records ours.
            if orphans and not attributed and (doubt := _other_layout(cache, orphans)):
                problems.append(Problem(str(zone), Reason.UNMARKED_RECORD, doubt))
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
            found = parse_external(record, frozenset()) if record not in removed else None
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


def _interference(zone: Zone, names: list[str], doing: str) -> Problem:
    shown = ", ".join(names[:_SHOWN_NAMES])
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    message = f"a running writer {doing} {shown}{more}; {_STOP_WRITERS}"
    return Problem(str(zone), Reason.INTERFERENCE, message)
