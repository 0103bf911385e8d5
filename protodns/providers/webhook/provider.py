"""The provider. The protocol has no preconditions and no transactions, so it reads and verifies."""

import threading
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from protodns.model.names import lineage
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.zonespec import parse_zone_spec
from protodns.providers.base import Provider
from protodns.providers.errors import RefusedChange, Rejected, Unsupported
from protodns.providers.preconditions import Index, check_preconditions, index_sets, is_present
from protodns.providers.webhook import WebhookSettings
from protodns.providers.webhook.endpoints import Key, key_of, read_sets
from protodns.providers.webhook.protocol import DomainFilter, Webhook
from protodns.providers.webhook.writing import write_batch
from protodns.providers.zonerules import Swap, check_servable, checked_swaps, refusal

_FILTERED = "the webhook's domain filter leaves it out; widen the filter or choose another name"


class WebhookProvider(Provider):
    capabilities = WebhookSettings.capabilities

    def __init__(self, settings: WebhookSettings) -> None:
        self.name = settings.name
        self._settings = settings
        self._webhook = Webhook(settings)
        self._filter = DomainFilter()
        self._zone_names: Collection[str] = ()
        # For sets that the webhook adjusted, as by raising the TTL: its version and the desired
        # one.
        self._adjusted: dict[Key, tuple[RecordSet, RecordSet]] = {}
        # The changes of refused batches, by name. The webhook may have applied some of them anyway.
        self._refused: dict[str, Swap] = {}
        self._writing = threading.Lock()

    def zones(self) -> list[Zone]:
        self._filter = self._webhook.negotiate()
        specs = [parse_zone_spec(pattern) for pattern in self._settings.zones]
        ids = {spec.name: spec.id or spec.name for spec in specs if spec.name}
        if not specs or any(not spec.name for spec in specs):
            ids = {name: name for name in self._filter.domains or ["."]} | ids
        self._zone_names = set(ids)
        return [Zone(self.name, ids[name], name, self._settings.view) for name in ids]

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        # There is one list for all zones, and a name belongs to the innermost.
        zones = {zone.name, *self._zone_names}
        return [
            record
            for record in self._as_asked(read_sets(self._webhook.records()))
            if next((name for name in lineage(record.name) if name in zones), "") == zone.name
        ]

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        wanted = set(names)
        return [record for record in self.read_zone(zone) if record.name in wanted]

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        """After a failure, fully applied changes stay and partly applied ones are undone."""
        swaps = checked_swaps(zone, changes)
        for swap in swaps:
            for record in swap.written:
                if not self._filter.allows(record.name):
                    raise Rejected(refusal(record, _FILTERED), [swap.name])
        with self._writing:
            before = read_sets(self._webhook.records())
            index = index_sets(self._as_asked(before))
            pending = [swap for swap in swaps if not self._has_landed(swap, index)]
            check_preconditions(pending, index)
            try:
                after = write_batch(self._webhook, pending, before)
            except RefusedChange:
                self._refused |= {swap.name: swap for swap in pending}
                raise
            for swap in swaps:
                self._refused.pop(swap.name, None)
            for swap in pending:
                for record in swap.written + swap.deleted:
                    self._adjusted.pop(key_of(record), None)
                for record in swap.written:
                    if not after[key_of(record)].same_as(record):
                        self._adjusted[key_of(record)] = after[key_of(record)], record

    def cost(self, change: Change) -> tuple[int, ...]:
        records = change.old + change.new
        size = sum(len(value) for record in records for value in record.values)
        return len({(record.name, record.type) for record in records}), size

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        if not self._filter.allows(record.name):
            raise Unsupported(_FILTERED)
        # In the protocol a TTL of 0 means the provider's default.
        return record if record.ttl else replace(record, ttl=1)

    def close(self) -> None:
        self._webhook.close()

    def _has_landed(self, swap: Swap, index: Index) -> bool:
        """Whether a refused batch applied this change anyway.

        The reconciler resends such a batch in parts. This part must then succeed, not conflict.
        """
        return (
            self._refused.get(swap.name) == swap
            and all(is_present(record, index) for record in swap.written)
            and not any(record.type in index.get(record.name, ()) for record in swap.deleted)
        )

    def _as_asked(self, stored: Mapping[Key, RecordSet]) -> list[RecordSet]:
        """Report adjusted sets as they were desired, or every plan would rewrite them."""
        records = []
        for key, record in stored.items():
            adjusted, asked = self._adjusted.get(key, (record, record))
            unchanged = adjusted.same_as(record) and not record.routed
            records.append(replace(asked if unchanged else record, native=None))
        return records
