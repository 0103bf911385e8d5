"""Record sets in Resource Manager's JSON. The public and the private API differ in case."""

from typing import Any

from msgspec import Struct

from protodns.model.records import RecordSet, Zone
from protodns.model.txt import MAX_STRING, quote_string, txt_from_strings, txt_strings
from protodns.providers.canonical import read_name, read_values
from protodns.providers.errors import Unavailable
from protodns.providers.setwise import Stored

# The metadata key that tells a set that protodns wrote from one that came after its marker.
_STAMP = "protodns"
# Each type's property in a public and in a private zone, and its fields in a zone file's order.
_LAYOUT = {
    "A": ("ARecords", "aRecords", ("ipv4Address",)),
    "AAAA": ("AAAARecords", "aaaaRecords", ("ipv6Address",)),
    "CAA": ("caaRecords", "", ("flags", "tag", "value")),
    "CNAME": ("CNAMERecord", "cnameRecord", ("cname",)),
    "MX": ("MXRecords", "mxRecords", ("preference", "exchange")),
    "NS": ("NSRecords", "", ("nsdname",)),
    "PTR": ("PTRRecords", "ptrRecords", ("ptrdname",)),
    "SRV": ("SRVRecords", "srvRecords", ("priority", "weight", "port", "target")),
    "TXT": ("TXTRecords", "txtRecords", ("value",)),
}
_NUMBERS = frozenset({"flags", "preference", "priority", "weight", "port"})
_HOSTS = frozenset({"cname", "exchange", "nsdname", "ptrdname", "target"})


class Version(Struct, frozen=True):
    etag: str
    # A write replaces a set's metadata, so what others put there is sent back.
    metadata: dict[str, str]


def is_private(zone: Zone) -> bool:
    return zone.id.startswith("private:")


def relative_name(zone: Zone, name: str) -> str:
    return "@" if name == zone.name else name.removesuffix(f".{zone.name}")


def read_set(zone: Zone, entry: Any) -> Stored:
    try:
        name = zone.name if entry["name"] == "@" else read_name(f"{entry['name']}.{zone.name}")
        kind = entry["type"].rpartition("/")[2].upper()
        properties = {key.lower(): value for key, value in entry["properties"].items()}
        found = properties.get(_LAYOUT[kind][0].lower()) if kind in _LAYOUT else None
        items = [found] if found and isinstance(found, dict) else found or []
        values = _read_values(kind, items)
        is_alias = any(
            (properties.get(key) or {}).get("id")
            for key in ("targetresource", "trafficmanagementprofile")
        )
        metadata = dict(properties.get("metadata") or {})
        is_reservation = _STAMP in metadata and kind in _LAYOUT and not items
        is_others_empty = not (values or is_reservation)
        record = RecordSet(
            name,
            kind,
            int(properties.get("ttl") or 0),
            values,
            routed=is_alias or bool(properties.get("isautoregistered")) or is_others_empty,
            unstamped=_STAMP not in metadata,
        )
        # An auto-registered set may have no ETag. Any other is never written without one.
        etag = "" if record.routed else entry["etag"]
        if not (record.routed or etag.strip("* ")):
            raise ValueError(etag)
        return Stored(record, Version(etag, metadata))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Unavailable("a record set was not in Azure's format; check endpointUrl") from None


def set_body(zone: Zone, record: RecordSet, metadata: dict[str, str]) -> dict[str, Any]:
    public, private, _ = _LAYOUT[record.type]
    items = [_write_value(record.type, value) for value in record.values]
    metadata = {key: text for key, text in metadata.items() if key != _STAMP}
    properties: dict[str, Any] = {
        "ttl" if is_private(zone) else "TTL": record.ttl,
        "metadata": metadata if record.unstamped else metadata | {_STAMP: "1"},
    }
    if items:
        field = private if is_private(zone) else public
        properties[field] = items[0] if record.type == "CNAME" else items
    return {"properties": properties}


def whole_characters(value: str) -> str:
    """A TXT value whose strings each hold whole characters. Raises `UnicodeDecodeError`."""
    strings = txt_strings(value)
    if all(string.decode(errors="ignore").encode() == string for string in strings):
        return value
    rest, strings = b"".join(strings).decode(), []
    while rest:
        head = rest.encode()[:MAX_STRING].decode(errors="ignore")
        strings.append(head.encode())
        rest = rest[len(head) :]
    return txt_from_strings(strings)


def _read_values(kind: str, items: list[Any]) -> tuple[str, ...]:
    """None at all if one lacks a field. The set is then left alone, and its zone still works."""
    try:
        return read_values(kind, [_read_value(kind, item) for item in items])
    except (LookupError, TypeError, AttributeError):
        return ()


def _read_value(kind: str, item: dict[str, Any]) -> str:
    if kind == "TXT":
        return txt_from_strings(text.encode(errors="replace") for text in item["value"] or [""])
    if kind == "CAA":
        return f"{item['flags']} {item['tag']} {quote_string(item['value'].encode())}"
    fields = _LAYOUT[kind][2]
    return " ".join(read_name(item[f]) if f in _HOSTS else str(item[f]) for f in fields)


def _write_value(kind: str, value: str) -> dict[str, Any]:
    if kind == "TXT":
        return {"value": [string.decode() for string in txt_strings(value)]}
    fields = _LAYOUT[kind][2]
    item: dict[str, Any] = dict(zip(fields, value.split(" ", len(fields) - 1), strict=True))
    if kind == "CAA":
        item["value"] = b"".join(txt_strings(item["value"])).decode()
    for field in _NUMBERS.intersection(fields):
        item[field] = int(item[field])
    for field in _HOSTS.intersection(fields):
        item[field] = item[field].removesuffix(".") or "."
    return item
