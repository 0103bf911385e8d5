"""The Route 53 provider."""

import os
from collections.abc import Collection, Sequence
from functools import cached_property
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import MAX_VALUE
from protodns.providers.base import Provider
from protodns.providers.errors import Throttled, Unavailable, Unsupported
from protodns.providers.limiter import URGENT_NAMES, Quota, shared_limiter
from protodns.providers.retry import retrying
from protodns.providers.route53 import Route53Settings, wire
from protodns.providers.route53.aliases import alias_target, is_elb
from protodns.providers.route53.api import Api
from protodns.providers.route53.canonical import write_name
from protodns.providers.route53.seek import LARGEST_PAGE, seek

# An update deletes and creates the set in one batch of 32,000 characters, with its marker.
_SET_CHARACTERS = 15_600
_CHANGE_QUOTA = Quota(rate=100, burst=1500, reserve=300)


class Route53Provider(Provider):
    def __init__(self, settings: Route53Settings) -> None:
        self.name = settings.name or settings.type
        operations, *others = settings.capabilities.batch_limits
        self._batch_size = min(settings.batch_size, operations)
        self.capabilities = replace(settings.capabilities, batch_limits=(self._batch_size, *others))
        self._settings = settings
        self._api = Api(settings)
        self._limiter = shared_limiter(_account(settings), settings.rate_limit, _CHANGE_QUOTA)

    @cached_property
    def partition(self) -> str:
        """Such as `aws`, `aws-us-gov` or `aws-cn`. It is found without a request."""
        return self._api.partition()

    def zones(self) -> list[Zone]:
        listed, marker = wire.read_zones(self._read("ListHostedZones", {}, urgent=True))
        while marker:
            answer = self._read("ListHostedZones", {"Marker": marker}, urgent=False)
            page, following = wire.read_zones(answer)
            if following == marker:
                raise _stuck()
            listed, marker = listed + page, following
        return [
            Zone(self.name, zone.id, zone.name, "internal" if zone.private else self._settings.view)
            for zone in listed
            if self._settings.visibility in ("any", "private" if zone.private else "public")
        ]

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        records, cursor = self._read_page(zone, None, LARGEST_PAGE, urgent=False)
        while cursor:
            page, cursor = self._read_page(zone, cursor, LARGEST_PAGE, urgent=False)
            records += page
        return records

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        urgent = len(names) <= URGENT_NAMES
        return seek(
            [name for name in names if is_within(name, zone.name)],
            lambda cursor, size: self._read_page(zone, cursor, size, urgent=urgent),
        )

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        if operations := _count_operations(changes):
            body = wire.write_batch(zone, changes)
            with self._limiter.writing(operations):
                self._api.write(zone.id, body, changes)

    def cost(self, change: Change) -> tuple[int, ...]:
        records = change.old + change.new
        values = characters = 0
        for record in records:
            values += len(record.values)
            for value in wire.stored_values(record) if record.native else record.values:
                characters += len(value)
        # A change cannot be split, so one that is larger than batchSize fills a batch.
        return min(len(records), self._batch_size), values, characters

    def spare_quota(self) -> int | None:
        return self._limiter.spare_changes()

    def wait_turn(self, changes: Sequence[Change], *, urgent: bool) -> None:
        self._limiter.wait_turn(_count_operations(changes), urgent=urgent)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        if record.type in ("CNAME", "NS") and record.name == zone.name:
            raise Unsupported(
                f"Route 53 takes no {record.type} record of ours at the apex of {zone.name}; "
                "use addresses, an alias or a name below it"
            )
        if record.type == "NS" and record.name.startswith("*."):
            raise Unsupported("Route 53 has no wildcard NS records; delegate each name")
        characters = sum(map(len, record.values))
        if characters > MAX_VALUE and (
            characters > _SET_CHARACTERS or max(map(len, record.values)) > MAX_VALUE
        ):
            raise Unsupported(
                f"Route 53 can change a set of at most {_SET_CHARACTERS:,} characters, "
                f"{MAX_VALUE:,} in one value; use fewer or shorter values"
            )
        return record

    def alias_for(self, zone: Zone, cname: RecordSet, *, elb_only: bool) -> tuple[RecordSet, ...]:
        host = cname.values[0]
        target = alias_target(zone, host)
        if target is None or host == cname.name or (elb_only and not is_elb(host)):
            return ()
        if target.zone_id == zone.id:
            # Route 53 refuses an alias to a type that its target lacks, and most lack AAAA.
            return (wire.alias_set(zone, cname.name, "A", target),)
        if not host.endswith(".cn.") and self.partition == "aws-cn":
            return ()
        return tuple(wire.alias_set(zone, cname.name, kind, target) for kind in ("A", "AAAA"))

    def close(self) -> None:
        self._api.close()

    def _read_page(
        self, zone: Zone, start: wire.Cursor | None, size: int, *, urgent: bool
    ) -> tuple[list[RecordSet], wire.Cursor | None]:
        parameters = {"HostedZoneId": zone.id, "MaxItems": str(size)}
        if start:
            parameters["StartRecordName"] = write_name(start.name)
            if start.type:
                parameters["StartRecordType"] = start.type
            if start.identifier:
                parameters["StartRecordIdentifier"] = start.identifier
        answer = self._read("ListResourceRecordSets", parameters, urgent=urgent)
        records, following = wire.read_page(answer, zone)
        if following and following == start:
            raise _stuck()
        return records, following

    def _read(self, operation: str, parameters: dict[str, str], *, urgent: bool) -> Element:
        def attempt() -> Element:
            with self._limiter.reading(urgent=urgent):
                return self._api.read(operation, parameters)

        return retrying(attempt, (Throttled,), Clock())


def _count_operations(changes: Sequence[Change]) -> int:
    return sum(len(change.old) + len(change.new) for change in changes)


def _account(settings: Route53Settings) -> tuple[str, ...]:
    """Identifies the account without a request: by the role's account, else by the profile."""
    endpoint = settings.endpoint_url or os.environ.get("AWS_ENDPOINT_URL", "")
    if settings.role_arn:
        return settings.type, endpoint, *settings.role_arn.split(":")[:5]
    return settings.type, endpoint, settings.profile or os.environ.get("AWS_PROFILE", "default")


def _stuck() -> Unavailable:
    return Unavailable("Route 53 gave the same page twice; check for a caching proxy")
