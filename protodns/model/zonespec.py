"""Which zones and domains a provider may touch."""

from collections.abc import Iterable

from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.names import is_within, parse_name
from protodns.model.records import Zone
from protodns.model.text import quoted


class ZoneSpec(Struct, frozen=True):
    """kops' `--zone` syntax: `name`, `name/id`, `*/id`, or `*` for all. Empty parts match any."""

    name: str = ""
    id: str = ""

    @property
    def pins(self) -> bool:
        return bool(self.name or self.id)

    def matches(self, zone: Zone) -> bool:
        return self.name in ("", zone.name) and self.id in ("", zone.id)

    def __str__(self) -> str:
        return (self.name or "*") + (f"/{self.id}" if self.id else "")


def parse_zone_spec(text: str) -> ZoneSpec:
    name, slash, zone_id = (part.strip() for part in text.partition("/"))
    zone_id = zone_id.removeprefix("/").removeprefix("hostedzone/")
    if slash and not (name and zone_id.isascii() and zone_id.isprintable() and zone_id):
        raise InvalidInput(f"{quoted(text)} is not a zone; write NAME, NAME/ID, */ID or *")
    return ZoneSpec(
        "" if name == "*" else parse_name(name, wildcard=False),
        "" if zone_id == "*" else zone_id,
    )


def within_any(name: str, domains: Iterable[str]) -> bool:
    return any(is_within(name, domain) for domain in domains)
