"""Reading names and values that an API returns in (nearly) a zone file's form."""

from collections.abc import Iterable

from protodns.model.errors import InvalidInput
from protodns.model.text import printable
from protodns.model.values import RECORD_TYPES, parse_value


def read_name(text: str) -> str:
    """Never fails, since other tools may store names that protodns would refuse."""
    name = printable(text.lower())
    if name.startswith("\\052."):
        name = "*" + name[4:]
    return name if name.endswith(".") else name + "."


def read_values(record_type: str, texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({read_value(record_type, text) for text in texts}))


def read_value(record_type: str, text: str) -> str:
    if record_type in RECORD_TYPES:
        try:
            return parse_value(record_type, text)
        except InvalidInput:
            pass
    return printable(text)
