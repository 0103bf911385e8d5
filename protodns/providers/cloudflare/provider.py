"""The Cloudflare provider. It reads in few requests, since requests are what Cloudflare limits."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from urllib.parse import quote

from msgspec import Struct

from protodns.model.clock import Clock
from protodns.model.desired import AliasMode
from protodns.model.names import is_within, lineage
from protodns.model.records import Change, RecordSet, Zone, grouped
from protodns.model.zonespec import ZoneSpec, parse_zone_spec
from protodns.providers.base import RecordsAt, SessionProvider, Usage
from protodns.providers.cloudflare import BATCH_SIZES, CloudflareSettings, api, limits_of, wire
from protodns.providers.cloudflare.api import Credentials, Query, Reply, Session
from protodns.providers.cloudflare.wire import Batch, Record
from protodns.providers.errors import Conflict, Denied, RefusedChange, Rejected, Throttled
from protodns.providers.limiter import URGENT_NAMES
from protodns.providers.zonerules import check_preconditions, index_sets, split_change

_PAGE_SIZE = 5000
# Names are read by listing the domain that they share, if it has at most this many records
# for each of them. So the cost of a read does not grow with the zone.
_RECORDS_PER_NAME = 200
_ZONES_PER_PAGE = 50
# How often a write starts again because another writer changed other names of the zone.
_ATTEMPTS = 8
_BACKOFF = (0.05, 1.0)
# The least TTL of each paid plan. Any other gets the Free plan's limits, which every zone accepts.
_PAID_PLANS, _FREE_MIN_TTL = {"pro": 60, "business": 60, "enterprise": 30}, 60


class _RatePlan(Struct):
    legacy_id: str | None = None


class _Zone(api.Entry):
    name: str
    type: str = "full"
    name_servers: tuple[str, ...] | None = None
    plan: _RatePlan | None = None


class _Usage(Struct):
    record_usage: int
    record_quota: int | None = None


class CloudflareProvider(SessionProvider[CloudflareSettings, Credentials, Session]):
    def __init__(self, settings: CloudflareSettings) -> None:
        super().__init__(settings, api.current_credentials, Session)
        self.capabilities = limits_of(paid=False, proxied=settings.proxied)
        self._plans: dict[Zone, str] = {}
        # The number of records in each domain that was last found to have many.
        self._crowded: dict[tuple[Zone, str], int] = {}
        self._writable: set[Zone] = set()

    def zones(self) -> list[Zone]:
        settings, plans = self._settings, {}
        specs = [parse_zone_spec(pattern) for pattern in settings.zones or ("*",)]
        for found in self._offered(specs):
            view = "internal" if found.type == "internal" else settings.view
            zone = Zone(self.name, found.id, wire.canonical_name(found.name), view)
            plans[zone] = (found.plan and found.plan.legacy_id) or ""
            # Zones behind another endpoint are not on Cloudflare's own servers.
            is_served = found.type == "full" and not settings.endpoint_url
            self._nameservers[zone.id] = (is_served and found.name_servers) or ()
        # Batch limits are the provider's, so the smallest plan among the zones in use sets them.
        in_use = {plan for zone, plan in plans.items() if any(s.matches(zone) for s in specs)}
        paid = bool(in_use) and in_use <= _PAID_PLANS.keys()
        self._plans = plans
        self.capabilities = limits_of(paid=paid, proxied=settings.proxied)
        return list(plans)

    def _offered(self, specs: list[ZoneSpec]) -> list[_Zone]:
        session = self.session()
        # Internal zones are listed only on request. Secondary ones get their records by transfer.
        query: Query = {"per_page": _ZONES_PER_PAGE, "type": "full,partial,internal"}
        try:
            return session.entries("/zones", query, Reply[list[_Zone]], urgent=True)[0]
        except Denied:
            if not all(spec.id.isalnum() for spec in specs):
                raise
        # A token that may not list zones may still read those that the config names by their ids.
        return [session.get(f"/zones/{s.id}", {}, Reply[_Zone], urgent=True).result for s in specs]

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        return wire.to_sets(zone, self._list(zone, {}, urgent=False)[0])

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        return wire.to_sets(zone, self._records_at(zone, set(names), len(names) <= URGENT_NAMES))

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        clock, refused, cause = Clock(), None, ""
        for attempt in range(1, _ATTEMPTS + 1):
            batch = self._checked_batch(zone, changes)
            if batch == refused:  # Nothing has changed since, so it lost no race.
                raise Rejected(f"{cause}; remove the record that is in the way")
            try:
                return self._post(zone, batch)
            except Conflict as error:
                refused, cause = batch, str(error)
            clock.sleep(clock.backoff(attempt, *_BACKOFF))
        raise Throttled(f"other protodns processes keep writing {zone.name}; it is tried again")

    def prepare(self, zone: Zone, changes: Sequence[Change]) -> Callable[[], None]:
        return partial(self._post, zone, self._checked_batch(zone, changes))

    def lock_name(self, zone: Zone) -> str:
        return wire.guard_name(zone)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        return wire.shape(zone, record, _PAID_PLANS.get(self._plans.get(zone, ""), _FREE_MIN_TTL))

    def aliases(
        self, zone: Zone, cname: RecordSet, mode: AliasMode, records_at: RecordsAt
    ) -> tuple[RecordSet, ...]:
        return (wire.flattened(zone, cname),) if cname.name == zone.name else ()

    def usage(self, zone: Zone) -> Usage:
        found = self.session().get(f"{_path(zone)}/usage", {}, Reply[_Usage], urgent=True).result
        size = BATCH_SIZES[self._plans.get(zone) in _PAID_PLANS]
        return Usage(found.record_usage, found.record_quota, size)

    def _records_at(self, zone: Zone, names: set[str], urgent: bool) -> list[Record]:
        if not names:
            return []
        domain = next(d for d in lineage(min(names)) if all(is_within(name, d) for name in names))
        if len(names) == 1:
            found, _ = self._list(zone, {"name.exact": domain[:-1]}, urgent)
            return [record for record in found if record.name in names]
        most = _RECORDS_PER_NAME * len(names)
        if self._crowded.get((zone, domain), 0) <= most:
            found, total = self._list(zone, {"name.endswith": domain[:-1]}, urgent, most)
            if total > _RECORDS_PER_NAME:
                self._crowded[zone, domain] = total
            if len(found) >= total:
                return [record for record in found if record.name in names]
        depth = len(domain.lstrip(".").split(".")) + 1
        subdomains = grouped(sorted(names), lambda name: tuple(name.split(".")[-depth:])).values()
        return [r for group in subdomains for r in self._records_at(zone, set(group), urgent)]

    def _list(
        self, zone: Zone, query: Query, urgent: bool, most: float = inf
    ) -> tuple[list[Record], int]:
        query = query | {"per_page": _PAGE_SIZE}
        return self.session().entries(_path(zone), query, Reply[list[Record]], urgent, most)

    def _checked_batch(self, zone: Zone, changes: Sequence[Change]) -> Batch:
        """Test the conditions. Returns a batch that fails if any writer of ours comes between."""
        swaps, urgent = [split_change(change) for change in changes], self._turn.urgent
        # The guard comes first, so that a write after it was read is sure to have replaced it.
        at_guard = self._records_at(zone, {wire.guard_name(zone)}, urgent)
        records = self._records_at(zone, {n for c in changes for n in c.touched_names()}, urgent)
        try:
            check_preconditions(swaps, index_sets(wire.to_sets(zone, records)))
        except Conflict:
            # `doctor` takes a conflict as proof that we may write, so the API must have said so.
            if zone not in self._writable:
                with suppress(RefusedChange):
                    self._post(zone, wire.DOOMED)
                self._writable.add(zone)
            raise
        batch = wire.operations(swaps, records, self._settings.comment)
        return wire.guarded(zone, batch, at_guard) if any(batch.values()) else batch

    def _post(self, zone: Zone, batch: Batch) -> None:
        if body := {kind: entries for kind, entries in batch.items() if entries}:
            self.session().post(f"{_path(zone)}/batch", body, urgent=self._turn.urgent)
            self._writable.add(zone)


def _path(zone: Zone) -> str:
    return f"/zones/{quote(zone.id, safe='')}/dns_records"
