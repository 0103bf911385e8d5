"""Which CNAMEs become aliases, and of which types."""

from collections.abc import Callable, Collection

from protodns.model.desired import AliasMode
from protodns.model.records import RecordSet, Zone
from protodns.model.routing import EVALUATE_HEALTH, TARGET_ZONE
from protodns.providers.base import RecordsAt
from protodns.providers.route53 import Route53Settings, wire
from protodns.providers.route53.alias_zones import CLOUDFRONT_ZONE
from protodns.providers.route53.aliases import (
    AliasTarget,
    alias_target,
    evaluates_by_default,
    is_aws_host,
    is_elb,
    plain_host,
)


class AliasRules:
    def __init__(self, settings: Route53Settings, partition: Callable[[], str]) -> None:
        self._settings = settings
        self._partition = partition
        # The ids from the last listing. A public zone can be in the internal view too.
        self.private_zones: Collection[str] = ()

    def sets(
        self, zone: Zone, cname: RecordSet, mode: AliasMode, records_at: RecordsAt
    ) -> tuple[RecordSet, ...]:
        host, stated = cname.values[0], dict(cname.properties)
        known = alias_target(zone, host)
        zone_id = stated.get(TARGET_ZONE) or (known.zone_id if known else "")
        if not zone_id or host == cname.name or (mode == "elb" and not self._is_default(host)):
            return ()
        if zone_id != zone.id and not host.endswith(".cn.") and self._partition() == "aws-cn":
            return ()
        published = {
            record.type: record
            for record in records_at(cname.name)
            if record.alias and record.set_identifier == cname.set_identifier
        }
        unmoved = {kind: r for kind, r in published.items() if r.values[0] == plain_host(host)}
        # AWS says that a private zone takes no such alias. If it took one, that stays.
        if zone_id == CLOUDFRONT_ZONE and zone.id in self.private_zones and not unmoved:
            return ()
        if mode in ("A", "AAAA"):
            types: Collection[str] = (mode,)
        else:
            types = self._types(published)
            if zone_id == zone.id:
                types = self._types_in_zone(types, records_at(host))
        sets = []
        for kind in sorted(types):
            stored = wire.stored_alias(zone, unmoved[kind]) if kind in unmoved else None
            health = self._evaluates(stated.get(EVALUATE_HEALTH), stored, zone_id)
            sets.append(wire.as_alias(zone, cname, kind, AliasTarget(host, zone_id, health)))
        return tuple(sets)

    def _is_default(self, host: str) -> bool:
        match self._settings.alias_targets:
            case "elb":
                return is_elb(host)
            case "aws":
                return is_aws_host(host)
        return self._settings.alias_targets == "any"

    def _types(self, published: dict[str, RecordSet]) -> set[str]:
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
