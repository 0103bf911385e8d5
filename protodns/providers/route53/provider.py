"""The Route 53 provider: how it seeks to read a name, and which CNAMEs become aliases."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from protodns.model import routing
from protodns.model.clock import Clock
from protodns.model.desired import AliasMode
from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import MAX_VALUE
from protodns.providers.base import RecordsAt, SessionProvider, variable
from protodns.providers.errors import Denied, Rejected, Unavailable, Unsupported
from protodns.providers.limiter import URGENT_NAMES, Quota, all_pages, shared_limiter
from protodns.providers.route53 import Route53Settings, api, wire
from protodns.providers.route53.aliases import (
    CLOUDFRONT_ZONE,
    AliasTarget,
    alias_target,
    evaluates_by_default,
    is_elb,
    plain_host,
)
from protodns.providers.route53.api import MissingHealthChecks

_LARGEST_PAGE = 300
# Ask for a few more sets, since other names may lie between ours. That saves requests.
_SPARE_SETS = 8
# An update deletes and creates the set in one batch of 32,000 characters, with its marker.
_SET_CHARACTERS = 15_600
_CHANGE_QUOTA = Quota(rate=100, burst=1500, reserve=300)
_ZONES_PER_TAG_REQUEST = 10
_LOGIN_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
)
_DOTLESS_TYPES = frozenset({"CNAME", "MX", "NS", "PTR"})
# A batch is refused whole, and each object of a refused name is told. So a health check that
# Route 53 did not know is not sent again for this long.
_MISSING_CHECK_SECONDS = 60.0


class Route53Provider(SessionProvider[Route53Settings, object, Any]):
    def __init__(self, settings: Route53Settings) -> None:
        super().__init__(settings, api.credential_files, api.build_client)
        operations, *others = settings.capabilities.batch_limits
        self._batch_size = min(settings.batch_size, operations)
        self.capabilities = replace(settings.capabilities, batch_limits=(self._batch_size, *others))
        self._limiter = shared_limiter(_account(settings), settings.rate_limit, _CHANGE_QUOTA)
        # The ids from the last listing. A public zone can be in the internal view too.
        self._private_zones: Collection[str] = ()
        # By id: until when each counts as missing.
        self._missing_checks: dict[str, float] = {}

    @cached_property
    def partition(self) -> str:
        """Such as `aws`, `aws-us-gov` or `aws-cn`. It is found without a request."""
        # A new session would load botocore's 8 MB of endpoints again.
        return self._current.meta.partition if self._current else api.partition_of(self._settings)

    def zones(self) -> list[Zone]:
        # boto3 passes over a blank one, and goes on to the machine's own role.
        for name in () if self._settings.profile else _LOGIN_VARIABLES:
            if variable(name):
                break
        settings, zones, private_zones = self._settings, [], set()
        for fields in all_pages(self._page_of_zones, wire.Fields()):
            zone_id = wire.field(fields, "Id").rpartition("/")[2]
            is_private = fields.get("Config", {}).get("PrivateZone", False)
            if is_private:
                private_zones.add(zone_id)
            if settings.visibility in ("any", "private" if is_private else "public"):
                name = wire.read_name(wire.field(fields, "Name"))
                view = "internal" if is_private else settings.view
                zones.append(Zone(self.name, zone_id, name, view))
        self._private_zones = private_zones
        return self._with_wanted_tags(zones) if settings.zone_tags else zones

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        read_page = partial(self._read_page, zone, size=_LARGEST_PAGE, urgent=False)
        return list(all_pages(read_page, wire.Fields()))

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        """Start each page at the first unread name. Names that a page skips over do not exist."""
        inside = sorted((_sort_keys(name), name) for name in names if is_within(name, zone.name))
        unread = {name: keys for keys, name in inside}
        found: list[RecordSet] = []
        following = ""
        while unread:
            # A page may have ended among the sets of one name, and then its cursor stays.
            start = following if following in unread else next(iter(unread))
            if start != following:
                cursor = {"StartRecordName": wire.write_name(start)}
            size = min(2 * len(unread) + _SPARE_SETS, _LARGEST_PAGE)
            records, cursor = self._read_page(zone, cursor, size, urgent=len(names) <= URGENT_NAMES)
            found += (record for record in records if record.name in unread)
            following = wire.read_name(cursor["StartRecordName"]) if cursor else ""
            covered = {start, *(record.name for record in records)}
            for name in covered.union(_passed(unread, start, following)) - {following}:
                unread.pop(name, None)
        return found

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        if not (operations := _count_operations(changes)):
            return
        batch = wire.write_batch(zone, changes)
        parameters = {"HostedZoneId": zone.id, "ChangeBatch": {"Changes": batch}}
        try:
            with self._limiter.writing(operations):
                answer = self._call("change_resource_record_sets", parameters, changes)
                wire.field(answer, "ChangeInfo")  # A proxy's page is no success.
        except MissingHealthChecks as error:
            now = Clock().now()
            known = {check: end for check, end in self._missing_checks.items() if end > now}
            self._missing_checks = known | dict.fromkeys(error.checks, now + _MISSING_CHECK_SECONDS)
            raise Rejected(str(error), error.names) from None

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
        size = sum(map(len, record.values))
        has_long_value = size > MAX_VALUE and max(map(len, record.values)) > MAX_VALUE
        if has_long_value or size > _SET_CHARACTERS:
            raise Unsupported(
                f"Route 53 can change a set of at most {_SET_CHARACTERS:,} characters, "
                f"{MAX_VALUE:,} in one value; use fewer or shorter values"
            )
        if record.set_identifier and not routing.policy_of(record.properties):
            raise Unsupported("a set identifier needs a routing policy on Route 53; add one")
        if record.properties and not record.alias:
            record = replace(record, properties=routing.routing_only(record.properties))
        check = dict(record.properties).get(routing.HEALTH_CHECK) if record.properties else None
        if check in self._missing_checks and Clock().now() < self._missing_checks[check]:
            raise Unsupported(
                f"Route 53 has no health check {check}; "
                f"create it, or correct {routing.HEALTH_CHECK}"
            )
        if check and not (record.set_identifier or self._settings.simple_health_checks):
            raise Unsupported(
                "a health check has no effect without a routing policy; add set-identifier and "
                f"a policy, remove {routing.HEALTH_CHECK}, or set simpleHealthChecks"
            )
        if self._settings.omit_final_dot and record.type in _DOTLESS_TYPES:
            return wire.without_final_dots(record)
        return record

    def aliases(
        self, zone: Zone, cname: RecordSet, mode: AliasMode, records_at: RecordsAt
    ) -> tuple[RecordSet, ...]:
        host, stated = cname.values[0], dict(cname.properties)
        known = alias_target(zone, host)
        zone_id = stated.get(routing.TARGET_ZONE) or (known.zone_id if known else "")
        is_aws_host = known is not None and known.zone_id != zone.id
        goes_unasked = {"none": False, "elb": is_elb(host), "aws": is_aws_host, "any": True}
        is_wanted = mode != "elb" or goes_unasked[self._settings.alias_targets]
        if not (zone_id and is_wanted) or host == cname.name:
            return ()
        if zone_id != zone.id and not host.endswith(".cn.") and self.partition == "aws-cn":
            return ()
        published = {
            record.type: record
            for record in records_at(cname.name)
            if record.alias and record.set_identifier == cname.set_identifier
        }
        unmoved = {kind: r for kind, r in published.items() if r.values[0] == plain_host(host)}
        # AWS says that a private zone takes no such alias. If it took one, that stays.
        if zone_id == CLOUDFRONT_ZONE and zone.id in self._private_zones and not unmoved:
            return ()
        if mode in ("A", "AAAA"):
            types: Collection[str] = (mode,)
        else:
            types = self._alias_types(published)
            if zone_id == zone.id:
                types = self._types_in_zone(types, records_at(host))
        sets = []
        for kind in sorted(types):
            stored = wire.stored_alias(zone, unmoved[kind]) if kind in unmoved else None
            health = self._evaluates(stated.get(routing.EVALUATE_HEALTH), stored, zone_id)
            sets.append(wire.as_alias(zone, cname, kind, AliasTarget(host, zone_id, health)))
        return tuple(sets)

    def _alias_types(self, published: dict[str, RecordSet]) -> set[str]:
        """A published pair stays one: external-dns 0.14 makes it for a dual-stack Ingress."""
        four, six = published.get("A"), published.get("AAAA")
        is_pair = four and six and four.values == six.values
        return {"A", "AAAA"} if is_pair else set(self._settings.alias_types)

    def _types_in_zone(self, types: Collection[str], target: Collection[RecordSet]) -> set[str]:
        """Route 53 refuses an alias to a type that its target lacks, and most lack AAAA."""
        if self._settings.alias_targets == "elb":
            return {"A"}
        return {record.type for record in target if record.type in types} or {"A"}

    def _evaluates(self, stated: str | None, stored: AliasTarget | None, zone_id: str) -> bool:
        if stated:
            return stated == "true"
        if self._settings.evaluate_target_health is not None:
            return self._settings.evaluate_target_health
        return stored.evaluate_health if stored else evaluates_by_default(zone_id)

    def _page_of_zones(self, start: wire.Fields) -> tuple[list[wire.Fields], wire.Fields]:
        page = self._read("list_hosted_zones", start, urgent=not start)
        has_more = wire.field(page, "IsTruncated")
        following = {"Marker": wire.field(page, "NextMarker")} if has_more else {}
        return wire.field(page, "HostedZones"), following

    def _with_wanted_tags(self, zones: list[Zone]) -> list[Zone]:
        tagged = set()
        for start in range(0, len(zones), _ZONES_PER_TAG_REQUEST):
            ids = [zone.id for zone in zones[start : start + _ZONES_PER_TAG_REQUEST]]
            parameters = {"ResourceType": "hostedzone", "ResourceIds": ids}
            answer = self._read("list_tags_for_resources", parameters, urgent=not start)
            for found in wire.field(answer, "ResourceTagSets"):
                if all(_has_tag(found.get("Tags", ()), tag) for tag in self._settings.zone_tags):
                    tagged.add(wire.field(found, "ResourceId"))
        return [zone for zone in zones if zone.id in tagged]

    def _read_page(
        self, zone: Zone, start: wire.Fields, size: int, *, urgent: bool
    ) -> tuple[list[RecordSet], wire.Fields]:
        """Also gives the parameters at which the next page starts. The last page has none."""
        parameters = start | {"HostedZoneId": zone.id, "MaxItems": str(size)}
        page = self._read("list_resource_record_sets", parameters, urgent=urgent)
        sets = wire.field(page, "ResourceRecordSets")
        records = [wire.read_set(one, zone, self._settings.simple_health_checks) for one in sets]
        if not wire.field(page, "IsTruncated"):
            return records, {}
        name, kind = wire.field(page, "NextRecordName"), wire.field(page, "NextRecordType")
        following = {"StartRecordName": name, "StartRecordType": kind}
        if "NextRecordIdentifier" in page:
            following["StartRecordIdentifier"] = page["NextRecordIdentifier"]
        if following == start:
            raise Unavailable("Route 53 gave the same page twice; check for a caching proxy")
        return records, following

    def _read(self, method: str, parameters: wire.Fields, *, urgent: bool) -> Any:
        return self._limiter.read(partial(self._call, method, parameters), urgent=urgent)

    def _call(self, method: str, parameters: wire.Fields, changes: Sequence[Change] = ()) -> Any:
        try:
            return getattr(self.session(), method)(**parameters)
        except api.SDK_ERRORS as error:
            failure = api.explain(error, self._settings.timeout, changes)
            if isinstance(failure, Denied):
                self._credentials = None  # The next call looks for credentials afresh.
            raise failure from None


def _sort_keys(name: str) -> tuple[str, str]:
    """A name's position in the listing if `*` sorts as itself, and if it sorts as `\\052`.

    AWS does not say which holds, so a name is taken as absent only if both agree.
    """
    plain = ".".join(reversed(name[:-1].split("."))) + "."
    return plain, wire.write_name(plain)


def _passed(unread: Mapping[str, tuple[str, str]], start: str, following: str) -> Iterator[str]:
    """The sorted names that lie between a page's start and the next one's, if there is one."""
    first, last = _sort_keys(start), _sort_keys(following)
    for name, (plain, escaped) in unread.items():
        if following and plain >= last[0]:
            return
        if plain >= first[0] and escaped >= first[1] and (not following or escaped < last[1]):
            yield name


def _has_tag(tags: Collection[wire.Fields], wanted: str) -> bool:
    key, _, value = (part.strip() for part in wanted.partition("="))
    return any(wire.field(tag, "Key") == key and value in ("", tag.get("Value")) for tag in tags)


def _count_operations(changes: Sequence[Change]) -> int:
    return sum(len(change.old) + len(change.new) for change in changes)


def _account(settings: Route53Settings) -> tuple[str, ...]:
    """Identifies the account without a request: by the role's account, else by the profile."""
    endpoint = settings.endpoint_url or os.environ.get("AWS_ENDPOINT_URL", "")
    if settings.role_arn:
        return settings.type, endpoint, *settings.role_arn.split(":")[:5]
    return settings.type, endpoint, settings.profile or os.environ.get("AWS_PROFILE", "default")
