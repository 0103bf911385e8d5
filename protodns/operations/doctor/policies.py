"""The least cloud permissions that a config needs."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from protodns.config.providers import CloudDnsSettings, Route53Settings
from protodns.model.zonespec import parse_zone_spec
from protodns.providers.errors import ProviderError
from protodns.zones.catalog import ZoneCatalog

_CLOUD_DNS_PERMISSIONS = (
    "dns.changes.create",
    "dns.managedZones.list",
    "dns.resourceRecordSets.create",
    "dns.resourceRecordSets.delete",
    "dns.resourceRecordSets.list",
    "dns.resourceRecordSets.update",
)


class Policy(Struct, frozen=True):
    provider: str
    type: str
    # What `aws iam create-policy --policy-document` or `gcloud iam roles create --file` takes.
    policy: dict[str, object]


def least_policies(zones: ZoneCatalog) -> Iterator[Policy]:
    for entry in zones.settings.providers:
        if isinstance(entry, Route53Settings):
            yield Policy(entry.name, entry.type, _route53_policy(entry, zones))
        elif isinstance(entry, CloudDnsSettings):
            role = {"title": "protodns", "includedPermissions": _CLOUD_DNS_PERMISSIONS}
            yield Policy(entry.name, entry.type, dict(role))


def _route53_policy(entry: Route53Settings, zones: ZoneCatalog) -> dict[str, object]:
    from protodns.providers.route53 import Route53Provider, least_policy

    ids = {parse_zone_spec(text).id for text in entry.zones}
    if zones.is_whole(entry.name):
        ids = {zone.id for zone in zones.matcher.zones if zone.provider == entry.name}
    elif "" in ids:
        ids = set()  # Some are unknown, as they are before the first policy is granted.
    provider, partition = zones.providers[entry.name], "aws"
    if isinstance(provider, Route53Provider):
        with suppress(ProviderError):
            partition = provider.partition
    return least_policy(ids, partition)
