"""One zone's reads and writes, and the cache that they keep true."""

import logging
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct, field

from protodns.engine.context import Context
from protodns.engine.marker import MARKER_LABEL
from protodns.engine.registry import Registry, same_sets
from protodns.model.errors import ProtodnsError
from protodns.model.records import Change, RecordSet, Zone
from protodns.providers.errors import Conflict, RefusedChange, Throttled, Unavailable
from protodns.providers.retry import retrying

log = logging.getLogger(__name__)

# Halving finds a few bad changes among thousands well within this. More means that all are bad.
_MAX_BLIND_REFUSALS = 64
# Beyond this many names, one listing is cheaper than asking for each.
_MAX_NAMED_READ = 200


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
        self.registry = Registry(zone, context.settings.registry.external_dns)
        # Changes that got no answer. The zone may or may not hold them, now or a little later.
        self.unsure: list[Change] = []

    def read_zone(self) -> set[str]:
        """List the zone, and return the names at which it differed from the cache."""
        return self._context.zones.read(
            self.zone.provider,
            "read_zone",
            lambda: self.registry.load(self.provider.read_zone(self.zone)),
        )

    def read_names(self, names: Collection[str]) -> set[str]:
        """Read these names, and return those that differed from the cache."""
        if not names:
            return set()
        records = self._context.zones.read(
            self.zone.provider,
            "read_names",
            lambda: list(self.provider.read_names(self.zone, sorted(names))),
        )
        return self.registry.load_names(names, records)

    def reread(self, changes: Sequence[Change]) -> set[str]:
        """Read all that these changes depend on, and return the names that had moved."""
        names = {name for change in changes for name in _depends_on(change)}
        if self._whole and len(names) > _MAX_NAMED_READ:
            return self.read_zone()
        return self.read_names(names)

    def write(self, changes: Sequence[Change], *, urgent: bool) -> Written:
        """Write in as few batches as the limits allow. No change holds another one up."""
        result = Written()
        blind_refusals = 0
        for batch in self.batches(changes):
            stack = [batch]
            while stack:
                batch = stack.pop()
                try:
                    self.send(batch, urgent=urgent)
                except RefusedChange as error:
                    rest = self._sort_out(batch, error, result)
                    if len(rest) < len(batch):
                        stack += [rest] if rest else []
                    elif (blind_refusals := blind_refusals + 1) > _MAX_BLIND_REFUSALS:
                        result.rejected.update({change.name: str(error) for change in batch})
                    else:
                        stack += [rest[len(rest) // 2 :], rest[: len(rest) // 2]]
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
        real = [change for change in batch if change.old is not change.new]
        for change in real:
            self.registry.apply(change)
        if context.journal is not None:
            context.journal += [(self.zone, change) for change in real]
        if not context.options.dry_run:
            context.stats.count("changes_total", self.zone.provider, self.zone.id, by=len(real))
        if log.isEnabledFor(logging.INFO):
            self._log(real)

    def batches(self, changes: Sequence[Change]) -> Iterator[list[Change]]:
        limits = self.provider.capabilities.batch_limits
        batch: list[Change] = []
        left = list(limits)
        for change in changes:
            cost = self.provider.cost(change)
            left = [room - used for room, used in zip(left, cost, strict=True)]
            if batch and min(left) < 0:
                yield batch
                batch = []
                left = [room - used for room, used in zip(limits, cost, strict=True)]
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

    def _sort_out(self, batch: list[Change], error: RefusedChange, result: Written) -> list[Change]:
        """Put the changes that are to blame into `result`, and return the others."""
        blamed = [change for change in batch if not error.names.isdisjoint(_depends_on(change))]
        suspects = blamed or batch
        outdated = set()
        # A clash with a record that has just appeared may come as a plain refusal.
        if isinstance(error, Conflict) or blamed or len(batch) == 1:
            moved = self.reread(suspects)
            outdated = {c.name for c in batch if not moved.isdisjoint(_depends_on(c))}
            result.outdated |= outdated | moved
        refused = set()
        if (blamed or len(batch) == 1) and not outdated:
            refused = {change.name for change in suspects}
            result.rejected.update(dict.fromkeys(refused, str(error)))
        return [c for c in batch if c.name not in outdated and c.name not in refused]

    def _log(self, changes: Sequence[Change]) -> None:
        verb = "would write" if self._context.options.dry_run else "wrote"
        zone = str(self.zone)
        for change in changes:
            old, new = visible(change.name, change.old), visible(change.name, change.new)
            before, after = [str(record) for record in old], [str(record) for record in new]
            if same_sets(old, new):
                summary = "its marker only"
            else:
                summary = f"{', '.join(before) or 'nothing'} -> {', '.join(after) or 'nothing'}"
            fields = {"zone": zone, "name": change.name, "old": before, "new": after}
            log.info("%s %s in %s: %s", verb, change.name, zone, summary, extra={"fields": fields})


def visible(name: str, records: Sequence[RecordSet]) -> list[RecordSet]:
    """The sets of a change that clients ask for: all but the markers elsewhere."""
    return [r for r in records if r.name == name and not name.startswith(MARKER_LABEL)]


def _depends_on(change: Change) -> set[str]:
    return {change.name, *change.touched_names()}
