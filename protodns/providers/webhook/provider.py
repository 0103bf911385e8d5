"""The provider for external-dns's webhooks, and how their zones are found."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from heapq import nsmallest

from msgspec.structs import replace

from protodns.model.names import MAX_NAME, lineage, parent
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.zonespec import parse_zone_spec
from protodns.providers.base import ConfiguredProvider
from protodns.providers.errors import ProviderError, RefusedChange, Rejected, Unsupported
from protodns.providers.webhook import WebhookSettings
from protodns.providers.webhook.endpoints import Key, Listing, note_name, visible_sets
from protodns.providers.webhook.protocol import DomainFilter, Failed, Webhook
from protodns.providers.webhook.writing import NO_IDENTIFIERS, Batch, IgnoresIdentifiers
from protodns.providers.zonerules import (
    Index,
    Swap,
    check_preconditions,
    check_servable,
    checked_swaps,
    index_sets,
    is_present,
    refusal,
)

_FILTERED = "the webhook's domain filter leaves it out; widen the filter or choose another name"
# So many changes of a failed batch are tried alone. One bad name cannot then pass for an outage.
_PROBES = 2
# With no other write to compare it with, a change is blamed after failing alone this often.
_STRIKES = 5
_MAX_REMEMBERED = 10_000
# A batch is at most this many times the last one, and its writes are sized well within `timeout`.
_GROWTH, _SHARE_OF_TIMEOUT = 2, 0.25


def listed_zones(records: Collection[RecordSet]) -> set[str]:
    """The apexes that NS sets show, and the root if any name lies outside them.

    An NS set with other records around it is a delegation, in a zone whose own NS are not listed.
    """
    cuts = {record.name for record in records if record.type in ("NS", "SOA")}
    outside = {record.name for record in records if cuts.isdisjoint(lineage(record.name))}
    # A top-level domain is nobody's zone here.
    populated = {domain for name in outside for domain in lineage(name) if domain.count(".") > 1}
    apexes = {
        name
        for name in cuts
        if cuts.isdisjoint(lineage(parent(name))) and populated.isdisjoint(lineage(name))
    }
    return apexes | {"."} if outside else apexes


class WebhookProvider(ConfiguredProvider[WebhookSettings]):
    capabilities = WebhookSettings.capabilities

    def __init__(self, settings: WebhookSettings) -> None:
        super().__init__(settings)
        if types := frozenset(settings.record_types):
            self.capabilities = replace(self.capabilities, record_types=types)
        self.webhook = Webhook(settings)
        self._filter = DomainFilter()
        self._zone_names: Collection[str] = ()
        self._listed = {"."}
        # For sets that the webhook adjusted, as by raising the TTL: its version and ours.
        self._adjusted: dict[Key, tuple[RecordSet, RecordSet]] = {}
        # The changes of failed batches, and how often each has failed alone. The webhook may have
        # applied some of them anyway.
        self._strikes: dict[Swap, int] = {}
        self._last_write_landed = False
        self._ignores_identifiers = False
        self._writing = threading.Lock()

    def zones(self) -> list[Zone]:
        self._filter = self.webhook.negotiate()
        specs = [parse_zone_spec(pattern) for pattern in self._settings.zones]
        ids = {spec.name: spec.id or spec.name for spec in specs if spec.name}
        if not specs or any(not spec.name for spec in specs):
            if not self._filter.domains:
                # Some webhooks list nothing when their service fails. The zones have not gone then.
                self._listed = listed_zones(self.webhook.records().values()) or self._listed
            ids = {name: name for name in self._filter.domains or sorted(self._listed)} | ids
        self._zone_names = set(ids)
        return [Zone(self.name, ids[name], name, self._settings.view) for name in ids]

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        self._limit_batches(0)  # So the pace of an earlier day never sizes a batch.
        return self._in_zone(zone, self.webhook.records())

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        return self._in_zone(zone, self.webhook.records(set(names)))

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        """After a failure, fully applied changes stay and partly applied ones are undone."""
        swaps = checked_swaps(zone, changes)
        for swap in swaps:
            for record in swap.written:
                if not self._filter.allows(record.name):
                    raise Rejected(refusal(record, _FILTERED), [swap.name])
        with self._writing:
            self._limit_batches(0)  # Only a batch that lands lets the next one grow.
            names = {name for c in changes for name in (c.name, *c.touched_names())}
            began = time.monotonic()
            before = self.webhook.records(names)
            allowed = min(time.monotonic() - began, self._settings.timeout * _SHARE_OF_TIMEOUT)
            index = index_sets(self._as_asked(before))
            pending = [swap for swap in swaps if not self._has_landed(swap, index)]
            check_preconditions(pending, index)
            batch = Batch(self.webhook, pending, before)
            try:
                self._write(batch)
            except Failed as error:
                raise self._judge(error, batch) from None
            except RefusedChange as error:
                self._remember(pending)
                self._last_write_landed |= isinstance(error, Rejected)
                raise
            self._last_write_landed |= batch.state is not before
            for swap in swaps:
                self._strikes.pop(swap, None)
            growth = min(_GROWTH, allowed / batch.longest_write) if batch.longest_write else 1
            self._limit_batches(int(growth * sum(self.cost(change)[0] for change in changes)))

    def cost(self, change: Change) -> tuple[int, ...]:
        records = change.old + change.new
        size = sum(len(value) for record in records for value in record.values)
        return len({record.key for record in records}), size

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        if not self._filter.allows(record.name):
            raise Unsupported(_FILTERED)
        if record.set_identifier and self._ignores_identifiers:
            raise Unsupported(NO_IDENTIFIERS)
        if record.properties and len(note_name(record.name)) > MAX_NAME:
            raise Unsupported("it leaves no room for the note of its properties; shorten it")
        # In the protocol a TTL of 0 means the provider's default.
        return record if record.ttl else replace(record, ttl=1)

    def close(self) -> None:
        self.webhook.close()

    def _limit_batches(self, sets: int) -> None:
        """Each write needs a fresh listing of everything, so equal batches would cost its square.

        A listing is as old as it took. A write that takes no longer at most doubles the time in
        which another writer goes unseen, so batches grow to that size, and thus with the zone.
        """
        least, size = WebhookSettings.capabilities.batch_limits
        self.capabilities = replace(self.capabilities, batch_limits=(max(least, sets), size))

    def _in_zone(self, zone: Zone, listing: Listing) -> list[RecordSet]:
        """There is one list for all zones, and a name belongs to the innermost."""
        zones = {zone.name, *self._zone_names}
        return [
            record
            for record in self._as_asked(listing)
            if next((name for name in lineage(record.name) if name in zones), "") == zone.name
        ]

    def _judge(self, error: Failed, batch: Batch) -> ProviderError:
        """`Rejected` blames names, or starts the search for them. `Failed` backs the zone off.

        The protocol defines status 500 as transient, yet webhooks answer every refusal with it too.
        So it counts against a name only when other writes land.
        """
        strikes, swaps, state = self._strikes, batch.asked, batch.state
        suspects = [swap for swap in swaps if swap.name in batch.suspects]
        fails_again = self._last_write_landed and all(swap in strikes for swap in suspects)
        rest_landed = len(suspects) < len(swaps) and state != batch.before
        # If many are left over, the service may have failed halfway.
        others_land = fails_again or (rest_landed and len(suspects) <= _PROBES)
        self._remember(swaps)
        self._last_write_landed = False
        # From the end, since a webhook that stops at its first refusal never got that far.
        for swap in nsmallest(_PROBES, reversed(suspects), key=strikes.__getitem__):
            if len(suspects) > 1 and strikes[swap] < _STRIKES:
                check_preconditions([swap], index_sets(self._as_asked(state)))
                alone = Batch(self.webhook, [swap], state)
                with suppress(Failed):
                    self._write(alone)
                    self._last_write_landed = True
                    return Rejected(str(error))
                state = alone.state
            strikes[swap] += _STRIKES if others_land else 1
        blamed = [swap.name for swap in suspects if strikes[swap] >= _STRIKES]
        return Rejected(str(error), blamed) if blamed else error

    def _remember(self, swaps: Sequence[Swap]) -> None:
        if len(self._strikes) > _MAX_REMEMBERED:
            self._strikes.clear()
        for swap in swaps:
            self._strikes.setdefault(swap, 0)

    def _write(self, batch: Batch) -> None:
        try:
            batch.write()
        except IgnoresIdentifiers:
            self._ignores_identifiers = True
            raise
        stored = visible_sets(batch.state)
        for swap in batch.asked:
            for record in swap.written + swap.deleted:
                self._adjusted.pop(record.key, None)
            for record in swap.written:
                if not stored[record.key].same_as(record):
                    self._adjusted[record.key] = stored[record.key], record

    def _has_landed(self, swap: Swap, index: Index) -> bool:
        """Whether a refused batch applied this change anyway.

        The reconciler resends such a batch in parts. This part must then succeed, not conflict.
        """
        if swap not in self._strikes or not (swap.written or swap.deleted):
            return False
        held = {found.key for r in swap.deleted for found in index.get(r.name, {}).values()}
        are_gone = held.isdisjoint(record.key for record in swap.deleted)
        return are_gone and all(is_present(record, index) for record in swap.written)

    def _as_asked(self, listing: Listing) -> list[RecordSet]:
        """Report adjusted sets as they were desired, or every plan would rewrite them."""
        records = []
        for key, record in visible_sets(listing).items():
            adjusted, asked = self._adjusted.get(key, (record, record))
            records.append(asked if adjusted.same_as(record) and not record.routed else record)
        return records
