"""Between record sets and external-dns's endpoints."""

from collections.abc import Iterable

from msgspec.structs import replace

from protodns.model.records import RecordSet
from protodns.model.values import IP_TYPES, parse_ip
from protodns.providers.canonical import read_name, read_values
from protodns.providers.webhook.protocol import Endpoint

Key = tuple[str, str]  # a name and a type


def key_of(record: RecordSet) -> Key:
    return record.name, record.type


def read_sets(endpoints: Iterable[Endpoint]) -> dict[Key, RecordSet]:
    """Each set keeps its endpoint as `native`. Some providers list one endpoint for each value."""
    grouped: dict[Key, list[Endpoint]] = {}
    for endpoint in endpoints:
        key = read_name(endpoint.dns_name), endpoint.record_type.upper()
        grouped.setdefault(key, []).append(endpoint)
    return {key: _merge(*key, found) for key, found in grouped.items()}


def to_endpoint(record: RecordSet, before: RecordSet | None) -> Endpoint:
    """Keeps the record's provider-specific settings, such as proxying, when its values change."""
    values = list(record.values)
    if record.type in ("CNAME", "NS", "PTR", "MX"):
        values = [value if value.endswith(" .") else value[:-1] for value in values]
    kept = endpoint_of(before) or Endpoint()
    return Endpoint(
        record.name[:-1],
        values,
        record.type,
        record_ttl=record.ttl,
        provider_specific=kept.provider_specific,
    )


def endpoint_of(record: RecordSet | None) -> Endpoint | None:
    return record.native if record and isinstance(record.native, Endpoint) else None


def _merge(name: str, record_type: str, found: list[Endpoint]) -> RecordSet:
    targets = [target for endpoint in found for target in endpoint.targets or ()]
    is_alias = record_type in IP_TYPES and not all(map(parse_ip, targets))
    return RecordSet(
        name,
        record_type,
        min(endpoint.record_ttl or 0 for endpoint in found),
        read_values(record_type, targets),
        routed=is_alias or any(endpoint.set_identifier for endpoint in found),
        native=replace(found[0], targets=targets),
    )
