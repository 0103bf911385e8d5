"""Between record sets and external-dns's endpoints."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from protodns.model.records import Properties, RecordSet
from protodns.model.values import IP_TYPES, parse_ip
from protodns.providers.canonical import read_name, read_values
from protodns.providers.markers import is_external_dns_marker, is_marker
from protodns.providers.webhook.protocol import Endpoint
from protodns.providers.webhook.text import drops_quotes, requoted
from protodns.providers.zonerules import Swap

Key = tuple[str, str, str]  # a name, a type and a set identifier

_OWNER = re.compile(r' o=([^ "]+)')
UNKNOWN_OWNER = {"owner": "protodns"}


class Listing(dict[Key, RecordSet]):
    """Sets with all their properties. Each keeps, as `native`, the endpoint that deletes it."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        """Some providers list one endpoint for each value."""
        grouped: dict[Key, list[Endpoint]] = {}
        for endpoint in endpoints:
            name, record_type = read_name(endpoint.dns_name), endpoint.record_type.upper()
            key = name, record_type, endpoint.set_identifier or ""
            grouped.setdefault(key, []).append(endpoint)
        texts = (found for key, found in grouped.items() if key[1] == "TXT")
        self.drops_quotes: bool = drops_quotes(
            [target for found in texts for endpoint in found for target in endpoint.targets or ()]
        )
        super().__init__((key, self._merge(key, found)) for key, found in grouped.items())

    def _merge(self, key: Key, found: list[Endpoint]) -> RecordSet:
        name, record_type, identifier = key
        read = requoted if self.drops_quotes and record_type == "TXT" else list
        targets = [target for endpoint in found for target in read(endpoint.targets or ())]
        listed = (extra for extra in found[0].provider_specific or () if extra.get("name"))
        properties = {str(extra["name"]): str(extra.get("value") or "") for extra in listed}
        return RecordSet(
            name,
            record_type,
            min(endpoint.record_ttl or 0 for endpoint in found),
            read_values(record_type, targets),
            routed=record_type in IP_TYPES and not all(map(parse_ip, targets)),  # an alias
            native=replace(found[0], targets=targets),
            set_identifier=identifier,
            properties=tuple(sorted(properties.items())),
        )


def to_endpoint(record: RecordSet, properties: Properties, labels: dict[str, str]) -> Endpoint:
    values = list(record.values)
    if record.type in ("CNAME", "NS", "PTR", "MX"):
        values = [value if value.endswith(" .") else value[:-1] for value in values]
    return Endpoint(
        record.name[:-1],
        values,
        record.type,
        record.set_identifier or None,
        record.ttl,
        labels,
        [{"name": name, "value": value} for name, value in properties] or None,
    )


def labels_of(swap: Swap) -> dict[Key, dict[str, str]]:
    """The labels of external-dns's registry, for each set that a change edits.

    Webhooks count on there being some: Designate's writes into the map.
    """
    markers = (record for record in swap.written + swap.expected if is_marker(record.name))
    owners = _owners(next((record.values for record in markers), ()))
    owned = {"owner": unquote(owners.pop())} if len(owners) == 1 else UNKNOWN_OWNER
    return {
        record.key: {"ownedRecord": swap.name[:-1]} if marks(record) else owned
        for record in swap.written + swap.deleted
    }


def labelled(record: RecordSet | None, labels: dict[str, str]) -> Endpoint | None:
    """The endpoint of a set that was listed or adjusted. The webhook's own labels stay."""
    if record is None:
        return None
    assert isinstance(record.native, Endpoint)
    return replace(record.native, labels=labels | (record.native.labels or {}))


def with_values(listed: RecordSet, values: Iterable[str]) -> RecordSet:
    assert isinstance(listed.native, Endpoint)
    targets = sorted(values)
    return replace(listed, values=tuple(targets), native=replace(listed.native, targets=targets))


def marks(record: RecordSet) -> bool:
    return is_marker(record.name) or is_external_dns_marker(record)


def _owners(values: Iterable[str]) -> set[str]:
    return {owner for value in values for owner in _OWNER.findall(value.replace('" "', ""))}
