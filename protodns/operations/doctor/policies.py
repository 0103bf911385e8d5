"""The least cloud permissions that a config needs."""

from collections.abc import Iterator

from msgspec import Struct

from protodns.model.zonespec import parse_zone_spec
from protodns.operations.doctor.zones import needed_zones
from protodns.operations.snapshot import ZoneSnapshot


class Policy(Struct, frozen=True):
    provider: str
    type: str
    # What `aws iam create-policy --policy-document` or `gcloud iam roles create --file` takes.
    policy: dict[str, object]


def least_policies(snapshot: ZoneSnapshot) -> Iterator[Policy]:
    zones, needed = snapshot.zones, needed_zones(snapshot)
    for entry in zones.settings.providers:
        pins = [spec for spec in map(parse_zone_spec, entry.zones) if spec.pins]
        ids = {pin.id for pin in pins}
        if zones.is_whole(entry.name):
            # Where the config names no zone, objects may want any that the credentials reach.
            chosen = needed if pins else set(zones.matcher.zones).difference(snapshot.denied)
            ids = {zone.id for zone in chosen if zone.provider == entry.name}
        elif "" in ids:
            ids = set()  # Some ids are unknown, as they are before the first policy is granted.
        if policy := entry.least_permissions(ids):
            yield Policy(entry.name, entry.type, policy)
