"""Where an alias points."""

from collections.abc import Mapping

from msgspec import Struct

from protodns.model.names import is_within, lineage, parent
from protodns.model.records import Zone
from protodns.providers.route53.alias_zones import CLOUDFRONT_ZONE, ELB_ZONES, SERVICE_ZONES


class AliasTarget(Struct, frozen=True, gc=False):
    host: str
    zone_id: str
    evaluate_health: bool


def alias_target(zone: Zone, host: str) -> AliasTarget | None:
    """How protodns writes an alias to this host, if the host can have one."""
    if zone_id := _zone_id(host, SERVICE_ZONES):
        return AliasTarget(host, zone_id, evaluates_by_default(zone_id))
    if is_within(host, zone.name):
        return AliasTarget(host, zone.id, evaluate_health=True)
    return None


def evaluates_by_default(zone_id: str) -> bool:
    """AWS says that the health of a CloudFront distribution cannot be evaluated."""
    return zone_id != CLOUDFRONT_ZONE


def is_aws_host(host: str) -> bool:
    return _zone_id(host, SERVICE_ZONES) is not None


def is_elb(host: str) -> bool:
    return _zone_id(host, ELB_ZONES) is not None


def plain_host(host: str) -> str:
    """A load balancer has one name here, with or without the console's `dualstack.` prefix."""
    plain = host.removeprefix("dualstack.")
    return plain if plain != host and is_elb(plain) else host


def _zone_id(host: str, zones: Mapping[str, str]) -> str | None:
    return next((zones[domain] for domain in lineage(parent(host)) if domain in zones), None)
