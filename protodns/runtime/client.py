"""One zone's reads and writes, and the cache that they keep true."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import sub

from msgspec import Struct, field

from protodns.model.errors import ProtodnsError
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import RECORD_TYPES
from protodns.providers.errors import Conflict, RefusedChange, Throttled, Unavailable
from protodns.providers.retry import retrying
from protodns.registry.cache import ZoneCache, same_sets
from protodns.registry.marker import MARKER_LABEL
from protodns.runtime.context import Context

log = logging.getLogger(__name__)

# Halving gets to a good change well within this many refusals in a row, if there is one.
_MAX_BLIND_REFUSALS = 24
# More refused changes than this at once are no lost race, and not worth reading again.
_MAX_SUSPECTS = 16
# One listing is cheaper than asking for each name, beyond this many and this share of the zone.
_MIN_NAMED_READ = 8
_NAMED_READ_SHARE = 0.01


class NotLeading(ProtodnsError):
    """The right to write has ended."""


class Written(Struct):
    # Managed names whose records had moved. They have been read again, and need a new plan.
    outdated: set[str] = field(default_factory=set)
    # Managed names that the provider refused, each with its words.
    rejected: dict[str, str] = field(default_factory=dict)


class ZoneClient:
    """Used by one thread. With `whole` false it never lists the zone."""

    def __init__(self, context: Context, zone: Zone, *, whole: bool) -> None:
        self._context = context
        self._whole = whole
        self.zone = zone
        self.provider = context.zones.provider(zone)
        self.cache = ZoneCache(zone, context.settings.registry.external_dns)
        # Changes that got no answer. The zone may or may not hold them, now or a little later.
        self.unsure: list[Change] = []
        # A listing has differed from the cache since whoever uses this last cleared it.
        self.drifted = False
        # Called after each request that writes.
        self.on_progress: Callable[[], None] = lambda: None

    def read_zone(self) -> set[str]:
        """List the zone, and return the names at which it differed from the cache."""
        moved = self._context.zones.read(
            self.zone.provider,
            "read_zone",
            lambda: self.cache.load(self.provider.read_zone(self.zone)),
        )
        self.drifted |= bool(moved)
        return moved

    def read_names(self, names: Collection[str]) -> set[str]:
        """Read these names, and return those that differed from the cache."""
        if not names:
            return set()
        records = self._context.zones.read(
            self.zone.provider,
            "read_names",
            lambda: list(self.provider.read_names(self.zone, sorted(names))),
        )
        return self.cache.load_names(names, records)

    def read_external_markers(self, names: Collection[str]) -> set[str]:
        """Read where external-dns would claim the records that these names were read to hold."""
        cache = self.cache
        writes_them = self._context.settings.registry.external_dns.write
        places = set()
        for name in names:
            types = RECORD_TYPES if writes_them else {record.type for record in cache.at(name)}
            places.update(cache.external_names(name, types))
        return self.read_names(places.difference(names))

    def reread(self, changes: Sequence[Change]) -> set[str]:
        """Read all that these changes depend on, and return the names that had moved."""
        names = {name for change in changes for name in _depends_on(change)}
        if self._whole and len(names) > _MIN_NAMED_READ + _NAMED_READ_SHARE * len(self.cache):
            return self.read_zone()
        moved = self.read_names(names)
        # A record that has just appeared must not be taken for one without an owner.
        appeared = {c.name for c in changes if c.name in moved}
        unmarked = [name for name in appeared if not self.cache.state(name).marker]
        return moved | self.read_external_markers(unmarked)

    def write(self, batch: list[Change], *, urgent: bool) -> Written:
        """Write one of `batches`. No change holds another one up."""
        result = Written()
        blamed = self._write_around_refusals(batch, urgent, result) if batch else []
        # A clash with a record that has just appeared may come as a plain refusal.
        if 0 < len(blamed) <= _MAX_SUSPECTS:
            self._note_outdated(blamed, blamed, result)
        for name in result.outdated:
            result.rejected.pop(name, None)
        return result

    def send(self, batch: Sequence[Change], *, urgent: bool) -> None:
        """Apply changes in one transaction, and on success put them in the cache."""
        context = self._context
        if not context.options.dry_run:
            try:
                retrying(lambda: self._attempt(batch, urgent), (Throttled,), context.clock)
            except Unavailable:
                self.unsure += batch
                raise
            finally:
                self.on_progress()
        real = [change for change in batch if change.old is not change.new]
        for change in real:
            self.cache.apply(change)
        self._report(real)

    def resolve_unsure(self) -> list[Change]:
        """Read what became of the changes that got no answer, report those that landed."""
        changes = self.unsure
        self.reread(changes)
        self.unsure = []
        self._report(list(filter(self.has_landed, changes)))
        return changes

    def has_landed(self, change: Change) -> bool:
        return same_sets(self._cached(change), change.new)

    def batches(self, changes: Sequence[Change]) -> Iterator[list[Change]]:
        """As few batches as the provider's limits allow."""
        left = limits = self.provider.capabilities.batch_limits
        batch: list[Change] = []
        for change in changes:
            cost = self.provider.cost(change)
            left = tuple(map(sub, left, cost))
            if batch and min(left) < 0:
                yield batch
                batch, left = [], tuple(map(sub, limits, cost))
            batch.append(change)
        if batch:
            yield batch

    def _attempt(self, batch: Sequence[Change], urgent: bool) -> None:
        self.provider.wait_turn(batch, urgent=urgent)
        if not self._context.may_write():
            raise NotLeading("this process may no longer write")
        self._context.zones.counted(
            self.zone.provider, "apply", lambda: self.provider.apply(self.zone, batch)
        )

    def _write_around_refusals(
        self, batch: list[Change], urgent: bool, result: Written
    ) -> list[Change]:
        """Write all of a batch that the provider takes, and return what it rejected unread."""
        stack, unread, blind_refusals = [batch], [], 0
        while stack:
            batch = stack.pop()
            try:
                self.send(batch, urgent=urgent)
                blind_refusals = 0
                continue
            except RefusedChange as caught:
                error = caught
            blamed = [c for c in batch if not error.names.isdisjoint(_depends_on(c))]
            if isinstance(error, Conflict) and self._note_outdated(blamed or batch, batch, result):
                blamed = [change for change in batch if change.name in result.outdated]
            elif blamed or len(batch) == 1 or blind_refusals >= _MAX_BLIND_REFUSALS:
                blind_refusals += not blamed
                blamed = blamed or batch
                result.rejected.update({change.name: str(error) for change in blamed})
                unread += [] if isinstance(error, Conflict) else blamed
            else:
                blind_refusals += 1
                stack += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
                continue
            dropped = {change.name for change in blamed}
            if rest := [change for change in batch if change.name not in dropped]:
                stack.append(rest)
        return unread

    def _note_outdated(self, suspects: list[Change], batch: list[Change], result: Written) -> bool:
        """Read the suspects again. Returns whether any change of the batch needs a new plan."""
        moved = self.reread(suspects)
        # An earlier read may have made the cache newer than the plan, too.
        outdated = {
            c.name for c in batch if moved & _depends_on(c) or not same_sets(self._cached(c), c.old)
        }
        result.outdated |= outdated
        return bool(outdated)

    def _cached(self, change: Change) -> list[RecordSet]:
        """What the cache holds of the sets that a change concerns."""
        keys = {(record.name, record.type) for record in change.old + change.new}
        at = self.cache.at
        return [r for name, kind in keys for r in at(name) if r.type == kind and not r.routed]

    def _report(self, changes: Sequence[Change]) -> None:
        context, zone = self._context, str(self.zone)
        if context.journal is not None:
            context.journal += [(self.zone, change) for change in changes]
        if not context.options.dry_run:
            context.stats.count("changes_total", self.zone.provider, self.zone.id, by=len(changes))
        if changes and log.isEnabledFor(logging.INFO):
            verb = "would write" if context.options.dry_run else "wrote"
            entries = [_log_entry(verb, zone, change) for change in changes]
            log.info("\n".join(message for message, _ in entries), extra={"entries": entries})


def _log_entry(verb: str, zone: str, change: Change) -> tuple[str, dict[str, object]]:
    name = change.name
    old = sorted(map(str, visible(name, change.old))) if change.old else []
    new = sorted(map(str, visible(name, change.new)))
    message = f"{verb} {name} in {zone}: {_summary(change, old, new)}"
    return message, {"zone": zone, "name": name, "old": old, "new": new}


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


def _depends_on(change: Change) -> set[str]:
    return {change.name, *change.touched_names()}
