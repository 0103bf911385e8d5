"""Between our record sets and changes, and Cloudflare's records and batches.

A batch has no conditions, but it fails whole if it deletes a record that is gone, or creates one
that exists. So each batch deletes the zone's guard record by its id and creates it again, which
gives it a new id. Of the writers that read the same guard, only one can succeed.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import PROXIED
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name, read_name
from protodns.model.records import RecordSet, Zone, grouped
from protodns.model.values import ADDRESS_TYPES, group_of, quote_string, read_value, txt_strings
from protodns.providers.cloudflare.api import Entry
from protodns.providers.errors import Unsupported
from protodns.providers.zonerules import Swap

AUTOMATIC_TTL = 1
_MAX_TTL = 86_400
_MAX_SET_CHARACTERS = 8192
_IS_PROXIED = ((PROXIED, "true"),)
_SET = attrgetter("name", "type")
Batch = dict[str, list[dict[str, Any]]]
# Every release must use the same name and text, or their writers would not exclude each other.
_GUARD_LABEL = "_protodns-guard."
_GUARD_VALUE = '"protodns replaces this record with each write, to detect concurrent writers"'
_GUARD_TTL = 300
# No record has this id. Sending it changes nothing, and shows whether the token may write.
DOOMED: Batch = {"deletes": [{"id": "0" * 32}]}


class _Meta(Struct):
    # Another Cloudflare product, such as Workers or Email Routing, manages the record.
    read_only: bool | None = None


class Record(Entry):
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
    """Without the guard."""
    sets, shown = [], (record for record in records if not _is_guard(zone, record))
    for (name, kind), group in grouped(shown, _SET).items():
        found = RecordSet(
            name,
            kind,
            min(record.ttl for record in group),
            tuple(sorted({record.value for record in group})),
            routed=any(record.meta and record.meta.read_only for record in group),
            # One proxied record makes Cloudflare proxy them all.
            properties=_IS_PROXIED if any(record.proxied for record in group) else (),
        )
        sets.append(flattened(zone, found))
    return sets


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


def guard_name(zone: Zone) -> str:
    return _GUARD_LABEL + zone.name


def _is_guard(zone: Zone, record: Record) -> bool:
    return record.name == guard_name(zone) and record.value == _GUARD_VALUE


def guarded(zone: Zone, batch: Batch, at_guard: Sequence[Record]) -> Batch:
    old = [{"id": record.id} for record in at_guard if _is_guard(zone, record)]
    new = to_api(RecordSet(guard_name(zone), "TXT", _GUARD_TTL, ()), _GUARD_VALUE)
    return batch | {"deletes": old + batch["deletes"], "posts": [new, *batch["posts"]]}


def operations(swaps: Sequence[Swap], records: Sequence[Record], comment: str) -> Batch:
    """The least that turns these records into what the swaps want.

    Cloudflare's servers learn of each operation separately. So a value that stays is not touched,
    and one that is replaced is patched: the name never lacks an answer, and comments and tags stay.
    """
    stored = grouped(records, _SET)
    batch: Batch = {"deletes": [], "patches": [], "posts": []}
    notes = {"comment": comment} if comment else {}
    for swap in swaps:
        edited = {record.key for record in swap.replaced + swap.deleted}
        old = (record for record in swap.expected if record.key in edited)
        leaving = [r for record in old for r in stored[record.name, stored_type(record)]]
        added = [new for record in swap.written for new in _reuse(record, leaving, batch)]
        batch["deletes"] += [{"id": record.id} for record in leaving]
        batch["posts"] += [fields | notes | _inherited(fields, leaving) for fields in added]
    return batch


def _reuse(wanted: RecordSet, leaving: list[Record], batch: Batch) -> list[dict[str, Any]]:
    """Move records from `leaving` into the wanted set. Returns those that it still lacks."""
    spare = {r.value: r for r in leaving if (r.name, r.type) == (wanted.name, stored_type(wanted))}
    staying = {value: spare.pop(value) for value in wanted.values if value in spare}
    missing = []
    for value in wanted.values:
        record = staying.get(value) or (spare.popitem()[1] if spare else None)
        if record is None:
            missing.append(to_api(wanted, value))
            continue
        leaving.remove(record)
        has_settings = (record.ttl, bool(record.proxied)) == (wanted.ttl, is_proxied(wanted))
        if value not in staying or not has_settings:
            batch["patches"].append({"id": record.id} | to_api(wanted, value))
    return missing


def _inherited(fields: dict[str, Any], leaving: Sequence[Record]) -> dict[str, Any]:
    """The comment and tags of a record whose type changes, as from A to CNAME."""
    for record in leaving:
        notes = {"comment": record.comment, "tags": record.tags}
        is_alike = group_of(record.type) == group_of(fields["type"])
        if is_alike and record.name[:-1] == fields["name"] and any(notes.values()):
            return {key: value for key, value in notes.items() if value}
    return {}
