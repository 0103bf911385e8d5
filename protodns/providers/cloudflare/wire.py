"""Between record sets and Cloudflare's records, each of which is one value with an id."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import PROXIED
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.records import RecordSet, Zone
from protodns.model.txt import quote_string, txt_strings
from protodns.model.values import ADDRESS_TYPES
from protodns.providers.canonical import read_name, read_value
from protodns.providers.errors import Unsupported

AUTOMATIC_TTL = 1
_MAX_TTL = 86_400
_MAX_SET_CHARACTERS = 8192
_IS_PROXIED = ((PROXIED, "true"),)


class _Meta(Struct):
    # Another Cloudflare product, such as Workers or Email Routing, manages the record.
    read_only: bool | None = None


class Record(Struct):
    id: str
    name: str
    type: str
    ttl: int
    content: str | None = None
    priority: int | None = None
    data: dict[str, Any] | None = None
    proxied: bool | None = None
    comment: str | None = None
    tags: list[str] | None = None
    meta: _Meta | None = None

    def __post_init__(self) -> None:
        self.name = canonical_name(self.name)

    @property
    def value(self) -> str:
        text, data = self.content or "", self.data or {}
        with suppress(KeyError):
            if self.type == "MX":
                text = f"{self.priority or data.get('priority', 0)} {text}"
            elif self.type == "SRV":
                text = f"{data['priority']} {data['weight']} {data['port']} {data['target']}"
            elif self.type == "CAA":
                text = f"{data['flags']} {data['tag']} {quote_string(str(data['value']).encode())}"
        return read_value(self.type, text)


def canonical_name(text: str) -> str:
    if not text.isascii():
        with suppress(InvalidInput):
            return parse_name(text)
    return read_name(text)


def to_sets(zone: Zone, records: Iterable[Record]) -> list[RecordSet]:
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        groups.setdefault((record.name, record.type), []).append(record)
    return [_to_set(zone, group) for group in groups.values()]


def _to_set(zone: Zone, group: list[Record]) -> RecordSet:
    found = RecordSet(
        group[0].name,
        group[0].type,
        min(record.ttl for record in group),
        tuple(sorted({record.value for record in group})),
        routed=any(record.meta and record.meta.read_only for record in group),
        # One proxied record makes Cloudflare proxy them all.
        properties=_IS_PROXIED if any(record.proxied for record in group) else (),
    )
    return flattened(zone, found)


def flattened(zone: Zone, record: RecordSet) -> RecordSet:
    """A CNAME at the apex is served as addresses and may stand beside other types: an alias."""
    if record.type == "CNAME" and record.name == zone.name:
        return replace(record, type="A", alias=True)
    return record


def stored_type(record: RecordSet) -> str:
    return "CNAME" if record.alias else record.type


def is_proxied(record: RecordSet) -> bool:
    return record.type in ADDRESS_TYPES and _IS_PROXIED[0] in record.properties


def shape(zone: Zone, record: RecordSet, min_ttl: int) -> RecordSet:
    if record.type == "NS" and record.name.startswith("*."):
        raise Unsupported("a wildcard cannot be delegated; name the child zone")
    if sum(map(len, record.values)) > _MAX_SET_CHARACTERS:
        raise Unsupported(
            f"Cloudflare holds {_MAX_SET_CHARACTERS:,} characters of one type at a name; "
            "use fewer or shorter values"
        )
    if record.type == "CAA" and not all(_caa_value(value).isascii() for value in record.values):
        raise Unsupported("Cloudflare takes only ASCII in a CAA value; write names in Punycode")
    if is_proxied(record) and zone.view == "external":
        return flattened(zone, replace(record, ttl=AUTOMATIC_TTL, properties=_IS_PROXIED))
    ttl = record.ttl if record.ttl == AUTOMATIC_TTL else min(max(record.ttl, min_ttl), _MAX_TTL)
    return flattened(zone, replace(record, ttl=ttl, properties=()))


def to_api(record: RecordSet, value: str) -> dict[str, Any]:
    """The fields of the record that holds one of a set's values."""
    kind = stored_type(record)
    fields: dict[str, Any] = {"name": record.name[:-1], "type": kind, "ttl": record.ttl}
    if kind in ADDRESS_TYPES:
        fields["proxied"] = is_proxied(record)
    if kind == "MX":
        priority, host = value.split()
        return fields | {"priority": int(priority), "content": _host(host)}
    if kind == "SRV":
        *numbers, host = value.split()
        data = dict(zip(("priority", "weight", "port"), map(int, numbers), strict=True))
        return fields | {"data": {**data, "target": _host(host)}}
    if kind == "CAA":
        flags, tag, _ = value.split(None, 2)
        text = _caa_value(value).decode(errors="replace")
        return fields | {"data": {"flags": int(flags), "tag": tag, "value": text}}
    return fields | {"content": _host(value) if kind in ("CNAME", "NS", "PTR") else value}


def _host(name: str) -> str:
    return name.removesuffix(".") or "."


def _caa_value(value: str) -> bytes:
    return b"".join(txt_strings(value))
