"""The ownership marker: where it stands and what it says. docs/markers.md is the format."""

import re
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote

from msgspec import Struct

from protodns.model.names import MAX_NAME, is_within, parent
from protodns.model.records import RecordSet
from protodns.model.txt import MAX_STRING, txt_from_text, txt_text

MARKER_LABEL = "_protodns"
MARKER_TTL = 300
PLAIN_PREFIX = MARKER_LABEL + "."
HASHED_PREFIX = MARKER_LABEL + "-"

_VERSION = "protodns=1"
_COMMON_KEYS = frozenset({"o", "n", "t", "s", "i", "r", "k"})
# What the control plane keeps in its markers; `bootstrap/` reads and writes the values.
_DETAIL_KEYS = frozenset({"c", "g", "h", "v", "m", "x", "e", "f", "d"})
_PRINTABLE = re.compile(r"[ !#-\[\]-~]*")


class Marker(Struct, frozen=True, gc=False):
    owner: str
    # The types at the name that the owner manages. All others are foreign.
    types: tuple[str, ...] = ()
    # Tokens of the objects that ask for the name.
    sources: tuple[str, ...] = ()
    # The hash of the namespace that has the name.
    incumbent: str = ""
    retain: bool = False
    # Empty unless the control plane keeps the name.
    role: str = ""
    details: tuple[tuple[str, str], ...] = ()
    # The managed name, in a marker whose own name is hashed.
    name: str = ""

    def detail(self, key: str) -> str:
        return next((value for known, value in self.details if known == key), "")


def plain_location(name: str) -> str | None:
    if name[0] == "*" or len(name) + len(PLAIN_PREFIX) > MAX_NAME:
        return None
    return PLAIN_PREFIX + name


def hashed_location(name: str, zone: str) -> str | None:
    """Beside the name, or as near as the length of a name allows."""
    label = f"{HASHED_PREFIX}{sha256(name.encode()).hexdigest()[:16]}."
    base = parent(name)
    while len(label) + len(base) > MAX_NAME:
        base = parent(base)
    return label + base if base != "." and is_within(base, zone) else None


def marker_record(name: str, zone: str, marker: Marker) -> RecordSet | None:
    """The TXT set for a name's marker, or None if the zone has no room for one."""
    # Below NS records the marker would lie in another zone.
    location = None if "NS" in marker.types else plain_location(name)
    text = f"{_VERSION} o={_escape(marker.owner)}"
    if location is None:
        location = hashed_location(name, zone)
        if location is None:
            return None
        text += f" n={name}"
    if marker.types:
        text += f" t={','.join(marker.types)}"
    if marker.sources:
        text += f" s={','.join(marker.sources)}"
    if marker.incumbent:
        text += f" i={marker.incumbent}"
    if marker.retain:
        text += " r=1"
    if marker.role:
        text += f" k={marker.role}"
        text += "".join(f" {key}={value}" for key, value in marker.details if value)
    value = f'"{text}"' if len(text) <= MAX_STRING else txt_from_text(text)
    return RecordSet(location, "TXT", MARKER_TTL, (value,))


def parse_marker(record: RecordSet) -> Marker | None:
    """None for anything but exactly one marker of this version: such a name is left alone."""
    if len(record.values) != 1 or record.routed:
        return None
    return _parse_value(record.values[0])


@lru_cache(maxsize=128)  # The control plane's markers are read again every few seconds.
def _parse_value(spelled: str) -> Marker | None:
    text = txt_text(spelled)
    version, *pairs = text.split(" ")
    if version != _VERSION or not _PRINTABLE.fullmatch(text):
        return None
    fields = {}
    details = []
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not value or key in fields:
            return None
        if key in _DETAIL_KEYS:
            details.append((key, value))
        elif key not in _COMMON_KEYS:
            return None
        fields[key] = value
    if "o" not in fields:
        return None
    return Marker(
        owner=unquote(fields["o"]),
        types=tuple(fields["t"].split(",")) if "t" in fields else (),
        sources=tuple(fields["s"].split(",")) if "s" in fields else (),
        incumbent=fields.get("i", ""),
        retain="r" in fields,
        role=fields.get("k", ""),
        details=tuple(details),
        name=fields.get("n", ""),
    )


@lru_cache(maxsize=16)
def _escape(owner: str) -> str:
    return quote(owner, safe="")
