"""The config's own scalar types. Each is parsed once, as the file is loaded."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from protodns.model.errors import InvalidInput
from protodns.model.names import parse_label, parse_name
from protodns.model.text import parse_duration, quoted
from protodns.model.values import parse_ip, parse_target
from protodns.model.zonespec import parse_pattern, parse_zone_spec


def scalar(name: str, parse: Callable[[str], object] = str) -> Meta:
    """The reference shows `name`. The code gets what `parse` gives, a plain `str` or `float`."""
    return Meta(extra={"scalar": name, "parse": parse})


def like(pattern: str, fix: str, spell: Callable[[str], str] = str) -> Callable[[str], str]:
    """A parser of text that must match the pattern, once `spell` has made it canonical."""

    def parse(text: str) -> str:
        if not re.fullmatch(pattern, value := spell(text.strip())):
            raise InvalidInput(f"{quoted(text)} is not valid; write {fix}")
        return value

    return parse


def parse_address(text: str) -> str:
    if address := parse_ip(text):
        return address
    raise InvalidInput(f"{quoted(text)} is not an IP address; write it like 10.0.0.11 or fd00::11")


def _parse_network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise InvalidInput(f"{quoted(text)} is not a network; write it like 10.0.0.0/8") from None


def _parse_rate(text: str) -> float:
    if text.strip().lower() == "none":
        return 0.0
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise InvalidInput(f"{quoted(text)} is not a rate; give requests a second, or none")


Domain = Annotated[str, scalar("domain", lambda text: parse_name(text, wildcard=False))]
RecordName = Annotated[str, scalar("name", parse_name)]
Label = Annotated[str, scalar("label", parse_label)]
Address = Annotated[str, scalar("address", parse_address)]
Target = Annotated[str, scalar("target", lambda text: parse_target(text)[1])]
ZonePattern = Annotated[str, scalar("zone", lambda text: str(parse_zone_spec(text)))]
Network = Annotated[str, scalar("network", _parse_network)]
# In Go's syntax. Unlike other text, it may have several lines.
TemplateText = Annotated[str, scalar("template")]
NamePattern = Annotated[str, scalar("pattern", parse_pattern)]
# The loader starts it at the config's directory.
FilePath = Annotated[str, scalar("path")]
Duration = Annotated[float, scalar("duration", parse_duration)]
# Requests a second. `none` in the file is 0 here.
Rate = Annotated[float, scalar("rate", _parse_rate)]
Port = Annotated[int, Meta(ge=1, le=65535)]
