"""One zone's reads and writes, the cache and the log that they keep, and the run they belong to."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import sub
from typing import Protocol

from msgspec import Struct

from protodns.model.errors import ProtodnsError
from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Transaction, Zone, as_request, same_sets
from protodns.model.values import HIDING_TYPES, RECORD_TYPES
from protodns.planner.diff import ZoneFacts
from protodns.providers.errors import Conflict, Throttled
from protodns.providers.limiter import counted, retrying
from protodns.registry.cache import SetsByName, ZoneCache
from protodns.registry.marker import (
    CLUSTER_PREFIX,
    GROUP_PREFIX,
    MARKER_LABEL,
    hashed_location,
    shared_entries,
)
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.memory import MemoryMarkers, without_markers
from protodns.registry.state import Standing, record_name
from protodns.registry.zones import ZoneCatalog
from protodns.service.telemetry import ProblemBoard

log = logging.getLogger(__name__)
# A listing is cheaper than asking by name, beyond this many names plus this share of the zone.
_MIN_NAMED_READ = 8
_NAMED_READ_SHARE = 0.01
# Half a second of Route 53's quota. Smaller batches would use up its quota of requests instead.
_LEAST_PACED_BATCH = 50
_MOST_LOGGED_OBJECTS = 10
# A write that got no answer, ours or a predecessor's, can still land this many seconds later.
LATE_WRITE = 60.0


class Options(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    # The run ends as soon as it has nothing to do, and waits for no event.
    once: bool = False
    # Write the changes that would otherwise be held for an operator.
    release_held: bool = False
    # The least seconds between two listings of a provider's zones, beyond `interval`.
    zones_cache: float = 0.0
    # The names that an operator has said to take, whoever has them.
    adopting: frozenset[str] = frozenset()
    # Asked just before each request that writes.
    may_write: Callable[[], bool] = lambda: True


class Context:
    def __init__(self, zones: ZoneCatalog, options: Options | None = None) -> None:
        self.zones = zones
        self.options = options or Options()
        self.settings = zones.settings
        self.clock = zones.clock
        self.stats = zones.stats
        self.board = ProblemBoard()
        # Every change that was written, in a run that reports them. A daemon only logs them.
        self.change_log: list[tuple[Zone, Change]] | None = None
        # Which cluster the objects are in. A script has no identity.
        self.identity: tuple[str, ...] = ()
        # Whether the cluster has been listed. Until then no object's name is written.
        self.has_objects = False
        # A control-plane name lies in no zone. Zones are then listed often, as one may be coming.
        self.lacks_zone = False
        self.stopped = False
        # Replaced whenever any worker is given work.
        self.generation = object()

    def may_write(self) -> bool:
        return not self.stopped and self.options.may_write()


class Cause(Struct, frozen=True, gc=False):
    """Why a name is written, for the log."""

    why: str
    objects: Sequence[str]


def _log_entry(
    verb: str, zone: str, change: Change, cause: Cause | None
) -> tuple[str, dict[str, object]]:
    name = change.name
    old = sorted(map(str, visible(name, change.old))) if change.old else []
    new = sorted(map(str, visible(name, change.new)))
    message = f"{verb} {name} in {zone}: {_summary(change, old, new)}"
    fields: dict[str, object] = {"zone": zone, "name": name, "old": old, "new": new}
    if cause is None:
        return message, fields
    shown, more = cause.objects[:_MOST_LOGGED_OBJECTS], len(cause.objects) - _MOST_LOGGED_OBJECTS
    objects = ", ".join(shown) + (f" and {more} more" if more > 0 else "")
    message += f" ({cause.why}: {objects})" if objects else f" ({cause.why})"
    return message, fields | {"cause": cause.why, "objects": shown}


def _summary(change: Change, old: list[str], new: list[str]) -> str:
    if old != new:
        return f"{', '.join(old) or 'nothing'} -> {', '.join(new) or 'nothing'}"
    if not change.new:
        return "removed its marker"
    if not new:
        return "the list of members" if change.name.startswith("_roster.") else "its marker"
    if any(record.name.startswith(MARKER_LABEL) for record in change.old):
        return f"a new marker for {', '.join(new)}"
    return f"adopted {', '.join(new)}"


def visible(name: str, records: Sequence[RecordSet]) -> list[RecordSet]:
    """The sets of a change that clients ask for: all but the markers elsewhere."""
    return [r for r in records if r.name == name and not name.startswith(MARKER_LABEL)]


class NotLeading(ProtodnsError):
    """The right to write has ended."""


class Listing(Struct, frozen=True):
    sets: SetsByName
    # The cache knows these names better than the listing does.
    newer: set[str]


class Announcer(Protocol):
    """Adds notices to the batches that other writers must hear of."""

    def largest_notice(self) -> Change: ...
    def announce(self, batch: list[Transaction]) -> list[Transaction]: ...


class ZoneClient:
    """Used by one thread at a time. A read of names returns those that differed from the cache."""

    def __init__(
        self,
        context: Context,
        zone: Zone,
        *,
        whole: bool = False,
        standing: Standing | None = None,
        cause_of: Callable[[Change], Cause | None] = lambda _: None,
    ) -> None:
        """With `whole`, batches are transactions even where the provider writes set by set.

        Without it, only those that write the record of a group that shares names are.
        """
        self.context = context
        self.zone = zone
        self.provider = context.zones.provider(zone)
        self.has_journal = self.provider.capabilities.write_level == "set"
        self._whole = whole
        self.cache = ZoneCache(zone, context.settings.registry.external_dns, standing)
        settings = context.settings
        self._memory = None if settings.registry.markers else MemoryMarkers(settings.owner)
        self.facts = ZoneFacts(self.cache, self.provider)
        self._cause_of = cause_of
        # Set when a listing differs from the cache. Whoever acts on that clears it.
        self.drifted = False
        # While a listing is under way: the names that have been read or written since it began.
        self._newer: set[str] | None = None

    def settle(self) -> None:
        """Finish a transaction whose writer has stopped, so that the next read sees all of it."""
        context = self.context
        if self.has_journal and not context.options.dry_run and context.may_write():
            context.zones.read(
                self.zone.provider, "settle", lambda: self.provider.settle(self.zone, context.clock)
            )

    def list_zone(self) -> Listing:
        """Unlike the other methods, this may run in another thread, and replaces no cached set."""
        self._newer = newer = set[str]()
        self.cache.untaken = sets = self._collect()
        return Listing(sets, newer)

    def take(self, listing: Listing) -> None:
        """Put a listing in the cache, unless a later one has begun."""
        self.cache.untaken = {}
        if listing.newer is self._newer:
            self._newer = None
            self._replace(listing.sets, listing.newer)

    def read_zone(self) -> None:
        self.take(self.list_zone())

    def read_names(self, names: Collection[str]) -> set[str]:
        """Read the record sets at exactly these names."""
        return self.take_names(names, self.fetch(names)) if names else set()

    def fetch(self, names: Collection[str], *, by_listing: bool = False) -> list[RecordSet]:
        """Like `list_zone`, this may run in another thread."""

        def read() -> list[RecordSet]:
            if by_listing:
                return [r for r in self.provider.read_zone(self.zone) if r.name in names]
            return list(self.provider.read_names(self.zone, sorted(names)))

        call = "read_zone" if by_listing else "read_names"
        return list(self._seen(self.context.zones.read(self.zone.provider, call, read), names))

    def take_names(self, names: Collection[str], records: Iterable[RecordSet]) -> set[str]:
        self._note_newer(names)
        return self.cache.load_names(names, records)

    def read_states(self, names: Collection[str], *, writes_external: bool = False) -> set[str]:
        """Read all that the diff needs for these names, without listing the zone.

        That is their records, their markers, and the names above them, which may delegate them.
        `writes_external` says that the change may create external-dns's markers too.
        """
        cache = self.cache
        first = {n for name in names for n in (name, *cache.marker_names(name))}
        first.update(above for name in names for above in cache.ancestors(name))
        changed = self.read_names(first)
        return changed | self.read_names(self._other_markers(names, writes_external) - first)

    def reread(self, batch: Iterable[Transaction], *, may_list: bool = True) -> set[str]:
        """Read all that these transactions depend on."""
        batch = list(batch)
        names = {name for transaction in batch for name in transaction.depends_on()}
        if may_list and self._is_listing_cheaper(names):
            self._newer = None  # A listing that is under way is older than this one.
            return self._replace(self._collect())
        changed = self.read_names(names)
        # A record that has just appeared may have an owner whose marker we have not seen.
        appeared = changed.intersection(c.name for t in batch for c in t.changes)
        unmarked = [name for name in appeared if not all(s.marker for s in self.cache.states(name))]
        writes_external = self.cache.layout.write
        return changed | self.read_names(self._other_markers(unmarked, writes_external) - names)

    def send(self, batch: Sequence[Transaction], *, urgent: bool) -> None:
        """Write a batch in one request, and on success put it in the cache."""
        request = without_markers(as_request(batch)) if self._memory else as_request(batch)
        if request and not self.context.options.dry_run:
            self._confirm_absences(request)
            retrying(lambda: self._attempt(request, urgent), (Throttled,), self.context.clock)
        for transaction in batch:
            for change in transaction.changes + transaction.notices:
                self.cache.apply(change)
                if self._memory:
                    self._memory.apply(change)
                if self._newer is not None:
                    self._note_newer(change.touched_names())

    def report(self, batch: Sequence[Transaction]) -> None:
        """Log and count a batch that is known to have landed."""
        context, zone = self.context, self.zone
        # The record of the cluster is nobody's name.
        changes = [c for t in batch for c in t.changes if not c.name.startswith(CLUSTER_PREFIX)]
        changes = without_markers(changes) if self._memory else changes
        if context.change_log is not None:
            context.change_log += [(zone, change) for change in changes]
        if not context.options.dry_run:
            context.stats.count("changes_total", zone.provider, zone.id, by=len(changes))
        if changes and log.isEnabledFor(logging.INFO):
            # One log record for a whole batch, since one for each name would slow a cold start.
            verb, place = "would write" if context.options.dry_run else "wrote", str(zone)
            entries = [_log_entry(verb, place, c, self._cause_of(c)) for c in changes]
            log.info("\n".join(message for message, _ in entries), extra={"entries": entries})

    def has_landed(self, transaction: Transaction) -> bool:
        return all(same_sets(self._cached(change), change.new) for change in transaction.changes)

    def is_current(self, transaction: Transaction) -> bool:
        """Whether the cache holds what a transaction expects."""
        return all(same_sets(self._cached(c), c.old) for c in transaction.expectations())

    def fill_batch(
        self,
        changes: Iterable[Change],
        announcers: Sequence[Announcer] = (),
        *,
        paced: bool = False,
    ) -> tuple[list[Transaction], Change | None]:
        """As many changes as fit the provider's limits, and the first one that did not.

        A `paced` batch also fits what its rate quota allows about now, so that it waits briefly.
        """
        left = self.provider.capabilities.batch_limits
        if paced and (spare := self.provider.spare_quota()) is not None:
            left = (min(left[0], max(spare, _LEAST_PACED_BATCH)), *left[1:])
        for announcer in announcers:
            left = tuple(map(sub, left, self.provider.cost(announcer.largest_notice())))
        batch: list[Transaction] = []
        too_many = None
        for change in changes:
            left = tuple(map(sub, left, self.provider.cost(change)))
            if batch and min(left) < 0:
                too_many = change
                break
            batch.append(Transaction((change,)))
        for announcer in announcers:
            batch = announcer.announce(batch)
        return batch, too_many

    def _other_markers(self, names: Iterable[str], writes_external: bool) -> set[str]:
        """Where else these names may have markers, given the records that were read at them."""
        cache, places = self.cache, set[str]()
        for name in names:
            types = {record.type for record in cache.at(name)}
            if types & HIDING_TYPES and (hashed := hashed_location(name, self.zone.name)):
                places.add(hashed)
            state = cache.state(name)
            if state.marker and state.marker.role:
                # These names are polled, so only markers that are known to exist are read again.
                places.update(found.record.name for found in state.external)
            else:
                places.update(
                    cache.external_names(name, RECORD_TYPES if writes_external else types)
                )
        return places

    def _is_listing_cheaper(self, names: Collection[str]) -> bool:
        most = _MIN_NAMED_READ + _NAMED_READ_SHARE * len(self.cache)
        return self.cache.is_whole and len(names) > most

    def _replace(self, sets: SetsByName, keep: Iterable[str] = ()) -> set[str]:
        changed = self.cache.replace(sets, keep)
        self.drifted |= bool(changed)
        return changed

    def _collect(self) -> SetsByName:
        return self.context.zones.read(
            self.zone.provider,
            "read_zone",
            lambda: self.cache.collect(self._seen(self.provider.read_zone(self.zone))),
        )

    def _seen(
        self, stored: Iterable[RecordSet], names: Collection[str] | None = None
    ) -> Iterable[RecordSet]:
        return self._memory.laid_over(stored, names) if self._memory else stored

    def _note_newer(self, names: Iterable[str]) -> None:
        if (newer := self._newer) is not None:
            newer.update(names)

    def _confirm_absences(self, request: Sequence[Change]) -> None:
        """No condition covers a set that a change does not name, so look for the likely ones.

        A read is no snapshot, and can show a peer's marker without the set that came with it. And
        a delegation's marker has another place, so it and a twin's new name would both be written.
        """
        cache = self.cache
        suspects = [
            (change.name, entry.types)
            for change in request
            for marker in change.old
            for entry in (shared_entries(marker) if marker.type == "TXT" else ())
        ]
        is_guest = cache.standing and cache.standing.is_guest
        new = [c for c in request if not c.old and (is_guest or c.new[0].type in HIDING_TYPES)]
        suspects += ((change.name, tuple(RECORD_TYPES)) for change in new)
        missing = {(name, kind) for name, types in suspects for kind in types}
        missing -= {(name, record.type) for name, _ in suspects for record in cache.at(name)}
        if not (unread := {name for name, _ in missing}):
            return
        self.settle()
        found = self.fetch(unread, by_listing=self._is_listing_cheaper(unread))
        if names := sorted({r.name for r in found if (r.name, r.type) in missing}):
            raise Conflict(f"{names[0]} is not as it was read; it will be read again", names)

    def _attempt(self, request: Sequence[Change], urgent: bool) -> None:
        self.provider.wait_turn(request, urgent=urgent)
        if not self.context.may_write():
            raise NotLeading("this process may no longer write")
        whole = self._whole or any(change.name.startswith(GROUP_PREFIX) for change in request)
        clock = self.context.clock
        write = partial(self.provider.write, self.zone, request, clock, whole=whole, urgent=urgent)
        counted(self.context.stats, self.zone.provider, "apply", write)

    def _cached(self, change: Change) -> list[RecordSet]:
        """What the cache holds under the keys that a change concerns."""
        keys = {record.key for record in change.old + change.new}
        return [r for key in keys for r in self.cache.at(key[0]) if r.key == key and not r.routed]


def cluster_record_names(client: ZoneClient, matcher: ZoneMatcher) -> list[str]:
    """Where the record of the cluster may be, in order of preference.

    It lies within the domain filters, so that installs with separate domains have separate records.
    The cluster's own domain serves where the credentials may write nothing else.
    """
    settings, zone = client.context.settings, client.zone
    if not settings.registry.markers:
        return []
    own = [settings.cluster] if is_within(settings.cluster, zone.name) else []
    names = (record_name(settings.owner, one) for one in (*matcher.domains_in(zone)[:1], *own))
    return [name for name in dict.fromkeys(names) if matcher.may_touch(zone, name)]
