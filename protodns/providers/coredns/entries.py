"""How names and records are laid out as etcd's keys and values.

CoreDNS answers for a name with everything below its key. Of those entries it keeps the ones
that have no `group`, and the ones in the group of the shallowest. So each value is a child key
in its name's group, and each name puts a fence, an entry that gives no answer, directly under
each of its ancestors. The leaves start with "#", which no name holds and which sorts first.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.names import is_within, lineage
from protodns.model.records import RecordSet, grouped
from protodns.model.values import (
    IP_TYPES,
    ip_type,
    parse_ip,
    parse_txt,
    read_value,
    txt_from_strings,
    txt_from_text,
    txt_strings,
)
from protodns.providers.zonerules import is_external_dns_marker, is_marker

APEX = "apex.dns."  # CoreDNS looks for a zone's own addresses at this name within it
OWN_LEAF = "#"
_LABEL = re.compile(r"[a-z0-9_*-]{1,63}")
DEFAULT_TTL = 300
REVERSE_DOMAINS = (".in-addr.arpa.", ".ip6.arpa.")
_DEFAULT_PRIORITY = 10
# CoreDNS replaces priority 0 with its default, but sends only the low 16 bits of this.
_ZERO_PRIORITY = 1 << 16
# As a port, this hides an entry from SRV queries. As a priority, it keeps the entry out of the sum
# from which CoreDNS computes SRV weights.
_NO_SRV = -1
_MALFORMED = (msgspec.MsgspecError, ValueError, RecursionError)


class Span(Struct, frozen=True):
    """One key, or with an `end` a range of keys. With a `limit`, only its first keys."""

    key: bytes
    end: bytes = b""
    limit: int = 0


def below(key: bytes) -> Span:
    return Span(key + b"/", key + b"0")


def is_storable(name: str) -> bool:
    return all(_LABEL.fullmatch(label) for label in name[:-1].split("."))


def group_of(name: str) -> str:
    return name[:-1]


def name_at(parts: list[str]) -> str:
    return ".".join(reversed(parts)) + "."


class Layout:
    def __init__(self, prefix: str, zones: Collection[str]) -> None:
        root = "".join(f"/{part}" for part in prefix.split("/") if part)
        self._records = f"{root}/".encode()
        # Markers are outside the etcd plugin's path, so that CoreDNS never serves them.
        self._markers = f"{root}.protodns/".encode()
        self.zones = zones

    def key(self, name: str) -> bytes:
        return self._records + _path(name)

    def marker_key(self, name: str) -> bytes:
        return self._markers + _path(name)

    def is_marker_key(self, key: bytes) -> bool:
        return key.startswith(self._markers)

    def parts(self, key: bytes) -> list[str]:
        """The levels of a key, from the top-level domain down."""
        root = self._markers if self.is_marker_key(key) else self._records
        return key[len(root) :].decode(errors="replace").split("/")

    def spans(self, name: str) -> list[Span]:
        """The keys that can hold a name's records."""
        if is_marker(name):
            return [Span(self.marker_key(name))]
        return [Span(self.key(name)), below(self.key(name))]

    def home(self, name: str, record_type: str) -> str:
        """The name under whose key a set is stored."""
        return APEX + name if name in self.zones and record_type in IP_TYPES else name

    def zone_of(self, name: str) -> str:
        """Nested zones share their keys, and a name belongs to the innermost."""
        return next((domain for domain in lineage(name) if domain in self.zones), "")

    def ancestors(self, name: str) -> list[str]:
        """The names above this one that CoreDNS answers for, nearest first."""
        above = list(lineage(name))[1:]
        return [other for other in above if any(is_within(other, zone) for zone in self.zones)]

    def value_key(self, home: str, record_type: str, index: int) -> bytes:
        return self.key(home) + f"/#{record_type}-{index}".encode()

    def fences(self, home: str, *, copied: bool) -> dict[bytes, str]:
        """A name's fences, each with the ancestor whose group it carries, if any.

        With `copied`, the name also has an entry at its own key, where CoreDNS looks for a CNAME
        or TXT. That key is as shallow as the parent's values, and two groups at the shallowest
        level make CoreDNS ignore groups. Its search for that level ends at the first shallower
        entry without a group, so the parent gets a deep fence followed by such an entry.
        """
        tag = hashlib.sha256(home.encode()).hexdigest()[:16].encode()
        fences = {}
        for distance, ancestor in enumerate(self.ancestors(home)):
            if copied and distance == 0:
                fences[self.key(ancestor) + b"/#/" + tag] = ancestor
                fences[self.key(ancestor) + b"/#0-" + tag] = ""
            else:
                fences[self.key(ancestor) + b"/#FENCE-" + tag] = ancestor
        return fences

    def text_group_keys(self, name: str) -> tuple[bytes, bytes, bytes]:
        """What keeps MX and SRV targets out of a name's TXT answer: a text and two fences.

        From 1.9.2 on, a TXT query reads all below the name, and takes any host for a CNAME. The
        text is a copy in a group of its own. It sorts first, and only TXT queries see it, so only
        they take that group. Others take the name's from the first fence. The second has no group
        and is shallower, which ends the search.
        """
        key = self.key(name) + b"/#!"
        return key + b"/!/text", key + b"/!/x/#0-fence", key + b"/#0-fence"


def _path(name: str) -> bytes:
    return "/".join(reversed(name[:-1].split("."))).encode()


class Item(Struct, frozen=True, gc=False):
    """A key as etcd holds it."""

    key: bytes
    value: bytes
    revision: int = 0
    lease: int = 0


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    host: str = ""
    port: int = 0
    priority: int = 0
    weight: int = 0
    text: str = ""
    mail: bool = False
    ttl: int = 0
    targetstrip: int = 0
    group: str = ""


class _Marker(Struct):
    ttl: int
    values: tuple[str, ...]


class Fact(Struct, frozen=True, gc=False):
    """One value of a record set, with the etcd key that stores it.

    A key that holds both a host and a text gives two of these.
    """

    name: str
    type: str
    ttl: int
    value: str
    item: Item

    def as_set(self) -> RecordSet:
        return RecordSet(self.name, self.type, self.ttl, (self.value,))


def read_entry(value: bytes) -> Entry | None:
    """None for a value that CoreDNS cannot read either."""
    try:
        # Go takes field names in any case, and null for any field.
        fields = msgspec.json.decode(value, type=dict[str, Any])
        return msgspec.convert({k.lower(): v for k, v in fields.items() if v is not None}, Entry)
    except _MALFORMED:
        return None


def without(value: bytes, field: str) -> bytes | None:
    """The entry without its `host` or its `text`, or None if it then has neither."""
    fields = msgspec.json.decode(value, type=dict[str, Any])
    kept = {key: item for key, item in fields.items() if key.lower() != field}
    if any(item for key, item in kept.items() if key.lower() in ("host", "text")):
        return msgspec.json.encode(kept)
    return None


def read_facts(items: Iterable[Item], layout: Layout) -> Iterator[Fact]:
    for item in items:
        parts = layout.parts(item.key)
        is_fence = parts[-1].startswith(("#FENCE-", "#0-")) or OWN_LEAF in parts
        if layout.is_marker_key(item.key):
            if is_storable(name := name_at(parts)):
                yield from _marker_facts(name, item)
        elif not is_fence and (entry := read_entry(item.value)):
            yield from _entry_facts(parts, entry, item, layout)


def collect_sets(facts: Iterable[Fact]) -> list[RecordSet]:
    return [
        RecordSet(
            name,
            record_type,
            min(fact.ttl for fact in found),
            tuple(sorted({fact.value for fact in found})),
            # The number of keys written by other tools, which a rewrite has to delete.
            native=sum(b"/#" not in fact.item.key for fact in found) or None,
        )
        for (name, record_type), found in grouped(facts, lambda f: (f.name, f.type)).items()
    ]


def write_marker(record: RecordSet) -> bytes:
    return msgspec.json.encode(_Marker(record.ttl, record.values))


def write_fence(ancestor: str, group: str) -> bytes:
    # CoreDNS takes a host below the queried name for a loop and drops it, so a fence never shows in
    # an answer.
    host = f"_protodns.{ancestor[:-1]}"
    return msgspec.json.encode(Entry(host, _NO_SRV, _NO_SRV, group=group))


def write_entry(record: RecordSet, value: str, group: str, *, copy: bool = False) -> bytes:
    """A value's entry. `targetstrip` tells external-dns that the leaf is no part of the name."""
    fields: dict[str, Any]
    if is_external_dns_marker(record):
        fields = {"text": value, "targetstrip": 1}  # which external-dns stores with its quotes
    elif record.type == "TXT":
        fields = {"text": write_text(value)}
    elif record.type in ("SRV", "MX"):
        priority, *numbers, host = value.split()
        weight, port = map(int, numbers) if numbers else (0, _NO_SRV)
        fields = {"host": host[:-1] or ".", "priority": int(priority) or _ZERO_PRIORITY}
        fields |= {"port": port, "weight": weight, "mail": record.type == "MX"}
    else:
        fields = {"host": value.removesuffix("."), "port": _NO_SRV, "priority": _NO_SRV}
        fields["targetstrip"] = 0 if copy else 1
    return msgspec.json.encode(Entry(ttl=record.ttl, group=group, **fields))


def write_grouped_text(entry: Entry) -> bytes:
    """The copy of `Layout.text_group_keys`. Earlier releases read and remove it too."""
    # Beside `targetstrip`, a leading quote would read as external-dns's quoting.
    text = "\\" + entry.text if entry.text.startswith('"') else entry.text
    return msgspec.json.encode(
        Entry(text=text, ttl=entry.ttl, targetstrip=3, group=f"#TXT.{entry.group}")
    )


def write_text(value: str) -> str:
    """CoreDNS reads a backslash as a zone file would, and JSON cannot hold stray bytes."""
    data = b"".join(txt_strings(value))
    if b"\\" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return value[1:-1]


def _marker_facts(name: str, item: Item) -> Iterator[Fact]:
    try:
        marker = msgspec.json.decode(item.value, type=_Marker)
    except _MALFORMED:
        marker = _Marker(DEFAULT_TTL, ())
    # A damaged marker must not read as a missing one. It reads as a marker of an unknown version,
    # which makes every writer leave the name alone.
    for value in marker.values or ('"unreadable"',):
        yield Fact(name, "TXT", marker.ttl, value, item)


def _entry_facts(parts: list[str], entry: Entry, item: Item, layout: Layout) -> Iterator[Fact]:
    strip = max(entry.targetstrip, 0)
    in_service = len(parts) > 1 and parts[-2].startswith("_") and not parts[-1].startswith("_")
    if parts[-1].startswith(OWN_LEAF) or (entry.port > 0 and in_service):
        strip = 1
    elif (entry.port > 0 or entry.mail) and not parse_ip(entry.host):
        # In an SRV or MX entry, `targetstrip` applies to the target and not to the name.
        strip = 0
    name = name_at(parts[: len(parts) - strip])
    if strip >= len(parts) or not is_storable(name) or name.count(".") != len(parts) - strip:
        return
    ttl = entry.ttl if entry.ttl > 0 else DEFAULT_TTL
    if entry.text:
        yield Fact(name, "TXT", ttl, _read_text(entry), item)
    if entry.host:
        record_type, value = _read_host(name, entry)
        _, found, zone = name.partition(APEX)
        if found and zone in layout.zones and record_type in IP_TYPES:
            name = zone
        yield Fact(name, record_type, ttl, read_value(record_type, value), item)


def _read_host(name: str, entry: Entry) -> tuple[str, str]:
    if address := parse_ip(entry.host):
        return ip_type(address), address
    priority = (entry.priority or _DEFAULT_PRIORITY) % _ZERO_PRIORITY
    if entry.mail:
        return "MX", f"{priority} {entry.host}"
    if entry.port > 0:
        return "SRV", f"{priority} {entry.weight} {entry.port} {entry.host}"
    return "PTR" if name.endswith(REVERSE_DOMAINS) else "CNAME", entry.host


def _read_text(entry: Entry) -> str:
    try:
        if entry.targetstrip and entry.text.startswith('"'):
            return parse_txt(entry.text)
        escaped = re.sub(r'(\\.)|(["\\])', lambda m: m[1] or "\\" + m[2], entry.text, flags=re.S)
        return txt_from_strings(txt_strings(f'"{escaped}"'))
    except InvalidInput:
        return txt_from_text(entry.text)
