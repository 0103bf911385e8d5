"""The least cloud permissions that a config needs."""

from collections.abc import Iterator

from msgspec import Struct

from protodns.model.zonespec import parse_zone_spec
from protodns.zones.catalog import ZoneCatalog


class Policy(Struct, frozen=True):
    provider: str
    type: str
    # What `aws iam create-policy --policy-document` or `gcloud iam roles create --file` takes.
    policy: dict[str, object]


def least_policies(zones: ZoneCatalog) -> Iterator[Policy]:
    for entry in zones.settings.providers:
        ids = {parse_zone_spec(text).id for text in entry.zones}
        if zones.is_whole(entry.name):
            ids = {zone.id for zone in zones.matcher.zones if zone.provider == entry.name}
        elif "" in ids:
            ids = set()  # Some ids are unknown, as they are before the first policy is granted.
        if policy := entry.least_permissions(ids):
            yield Policy(entry.name, entry.type, policy)
