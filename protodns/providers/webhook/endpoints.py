"""The protocol's endpoints as record sets, with their text and properties.

Some webhooks list TXT values without their quotes. external-dns's RFC 2136 provider is one. It also
lists each string of a value as a target of its own, and deletes a value only if it gets it back
whole and in quotes.

Only the properties that protodns set are compared, and removed with their annotation. A TXT note
beside the marker lists them, as hashes, so that a new process knows them too.
"""

import re
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from hashlib import sha256
from typing import Any, cast
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import PLAIN_PROPERTY
from protodns.model.errors import InvalidInput
from protodns.model.names import read_name
from protodns.model.records import RecordSet
from protodns.model.values import (
    IP_TYPES,
    MAX_STRING,
    parse_ip,
    read_values,
    txt_from_text,
    txt_strings,
    txt_text,
)
from protodns.providers.zonerules import Swap, is_any_marker, is_marker

_MARKERS = ("protodns=", "heritage=external-dns,")
# What lies between a zone file's outer quotes.
_INNER = re.compile(r'(?:[^"\\]|\\["\\]|\\[01][0-9]{2}|\\2[0-4][0-9]|\\25[0-5]|" ")*')
Key = tuple[str, str, str]  # a name, a type and a set identifier
_OWNER = re.compile(r' o=([^ "]+)')
UNKNOWN_OWNER = {"owner": "protodns"}
_LABEL = "_protodns-properties"
_TTL = 300


class Endpoint(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    dns_name: str = ""
    targets: list[str] | None = None
    record_type: str = ""
    set_identifier: str | None = None
    record_ttl: int | None = msgspec.field(default=None, name="recordTTL")
    labels: dict[str, Any] | None = None
    provider_specific: list[dict[str, Any]] | None = None


def _requoted(targets: Iterable[str]) -> list[str]:
    """The values as they were written. A string of the full length goes on in the next."""
    values: list[str] = []
    goes_on = False
    for target in targets:
        value, strings = target, []
        with suppress(InvalidInput):
            if _INNER.fullmatch(target):
                value = f'"{target}"'
            elif not target[0] == target[-1] == '"':
                value = txt_from_text(target)
            strings = txt_strings(value)
        if goes_on:
            values[-1] += f" {value}"
        else:
            values.append(value)
        goes_on = [len(string) for string in strings] == [MAX_STRING]
    return values


def needs_quotes(record: RecordSet) -> bool:
    """Whether the set's values could not be told apart again in such a listing."""
    if record.type != "TXT":
        return False
    lengths = [[len(string) for string in txt_strings(value)] for value in record.values]
    return any(
        set(strings[:-1]) - {MAX_STRING} or (len(lengths) > 1 and strings[-1:] == [MAX_STRING])
        for strings in lengths
    )


def lost_final_dot(listed: RecordSet | None, sent: RecordSet | None) -> bool:
    """Older releases of external-dns trim it from any target, as if that were a host name."""
    if not (listed and sent and sent.type == "TXT" and listed.values != sent.values):
        return False
    return {re.sub(r'\."$', '"', value) for value in sent.values} == set(listed.values)


class Listing(dict[Key, RecordSet]):
    """Sets with all their properties. Each keeps, as `native`, the endpoint that deletes it."""

    def __init__(self, endpoints: Sequence[Endpoint], names: Set[str] | None = None) -> None:
        """Each batch lists the zone several times, and parses only the sets at its own `names`."""
        self.names = names
        wanted = names and {*names, *map(note_name, names)}
        grouped: dict[Key, list[Endpoint]] = {}
        for endpoint in endpoints:  # Some providers list one for each value.
            name = read_name(endpoint.dns_name)
            if wanted is None or name in wanted:
                key = name, endpoint.record_type.upper(), endpoint.set_identifier or ""
                grouped.setdefault(key, []).append(endpoint)
        texts = [t for e in endpoints if e.record_type.upper() == "TXT" for t in e.targets or ()]
        # Markers tell for sure, since they are always sent in quotes.
        telling = [text for text in texts if text.lstrip('"').startswith(_MARKERS)] or texts
        self.drops_quotes: bool = bool(texts) and not any(text.startswith('"') for text in telling)
        super().__init__((key, self._merge(key, found)) for key, found in grouped.items())

    def _merge(self, key: Key, found: list[Endpoint]) -> RecordSet:
        name, record_type, identifier = key
        read = _requoted if self.drops_quotes and record_type == "TXT" else list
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


def to_endpoint(record: RecordSet, listing: Listing, labels: dict[str, str]) -> Endpoint:
    """With the desired properties, and those of the listed set that are not ours."""
    values = list(record.values)
    if record.type in ("CNAME", "NS", "PTR", "MX"):
        values = [value if value.endswith(" .") else value[:-1] for value in values]
    stored = listing.get(record.key)
    properties = dict(set(stored.properties) - set(_ours(stored, listing))) if stored else {}
    properties |= {key.removeprefix(PLAIN_PROPERTY): text for key, text in record.properties}
    specific = [{"name": name, "value": text} for name, text in sorted(properties.items())]
    identifier = record.set_identifier or None
    return Endpoint(
        record.name[:-1], values, record.type, identifier, record.ttl, labels, specific or None
    )


def labels_of(swap: Swap) -> dict[Key, dict[str, str]]:
    """The labels of external-dns's registry, for each set that a change edits.

    Webhooks count on there being some: Designate's writes into the map.
    """
    marker = next((r.values for r in swap.written + swap.expected if is_marker(r.name)), ())
    owners = {owner for value in marker for owner in _OWNER.findall(value.replace('" "', ""))}
    owned = {"owner": unquote(owners.pop())} if len(owners) == 1 else UNKNOWN_OWNER
    return {
        record.key: {"ownedRecord": swap.name[:-1]} if is_any_marker(record) else owned
        for record in swap.written + swap.deleted
    }


def labelled(record: RecordSet | None, labels: dict[str, str]) -> Endpoint | None:
    """The endpoint of a set that was listed or adjusted. The webhook's own labels stay."""
    endpoint = cast(Endpoint, record.native) if record else None
    return endpoint and replace(endpoint, labels=labels | (endpoint.labels or {}))


def with_values(listed: RecordSet, values: Iterable[str]) -> RecordSet:
    endpoint = replace(cast(Endpoint, listed.native), targets=sorted(values))
    return replace(listed, values=tuple(sorted(values)), native=endpoint)


def note_name(name: str) -> str:
    return f"{_LABEL}-wildcard{name[1:]}" if name[0] == "*" else f"{_LABEL}.{name}"


def visible_sets(listing: Listing) -> dict[Key, RecordSet]:
    """Without the notes, and with only our properties."""
    visible = {}
    for key, record in listing.items():
        if not record.name.startswith((f"{_LABEL}.", f"{_LABEL}-wildcard.")):
            ours = ((k if "/" in k else PLAIN_PROPERTY + k, v) for k, v in _ours(record, listing))
            visible[key] = replace(record, native=None, properties=tuple(sorted(ours)))
    return visible


def with_note(swap: Swap, listing: Listing) -> Swap:
    """The swap, with the edit of its name's note if that needs one."""
    if not any(map(is_any_marker, swap.written + swap.expected)):
        return swap  # With no markers there is no TXT record at all.
    old = listing.get((note_name(swap.name), "TXT", ""))
    edited = {_hash(record.type, record.set_identifier) for record in swap.written + swap.deleted}
    entries = {entry for entry in _entries(old) if entry.partition(".")[0] not in edited}
    unmarks, marks = (any(is_marker(r.name) for r in sets) for sets in (swap.deleted, swap.written))
    if unmarks and not marks:
        entries = set()
    entries |= {_entry(r, key) for r in swap.written for key, _ in r.properties}
    if entries == _entries(old):
        return swap
    if old and not entries:
        return replace(swap, deleted=(*swap.deleted, old))
    new = RecordSet(note_name(swap.name), "TXT", _TTL, (txt_from_text(",".join(sorted(entries))),))
    if old:
        return replace(swap, replaced=(*swap.replaced, new))
    return replace(swap, created=(*swap.created, new))


def _ours(record: RecordSet, listing: Listing) -> list[tuple[str, str]]:
    note = listing.get((note_name(record.name), "TXT", "")) if record.properties else None
    entries = _entries(note)
    return [pair for pair in record.properties if entries and _entry(record, pair[0]) in entries]


def _entries(note: RecordSet | None) -> set[str]:
    values = note.values if note else ()
    return {entry for value in values for entry in txt_text(value).split(",")}


def _entry(record: RecordSet, name: str) -> str:
    return f"{_hash(record.type, record.set_identifier)}.{_hash(name.removeprefix(PLAIN_PROPERTY))}"


def _hash(*parts: str) -> str:
    return sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:6]
