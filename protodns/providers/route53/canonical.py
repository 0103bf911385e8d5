"""Names and values as Route 53 writes them. Its escapes are octal, and ours are decimal."""

import re

from protodns.model.errors import InvalidInput
from protodns.model.values import parse_value

_OCTAL = re.compile(r"\\(?:([0-3][0-7]{2})|.)", re.DOTALL)
_DECIMAL = re.compile(r"\\(?:([0-9]{3})|.)", re.DOTALL)
_PLAIN_NAME = re.compile(r"[a-z0-9_.-]*\.")
_ODD_IN_NAME = re.compile(r"\\[0-9]{3}|[^a-z0-9_.-]")
_PLAIN_TXT = re.compile(r'"[ !#-\[\]-~]{0,255}"')
_ENDS_IN_HOST = frozenset({"CNAME", "NS", "PTR", "MX", "SRV"})
_REWRITTEN = _ENDS_IN_HOST | {"AAAA", "TXT", "CAA"}


def read_name(text: str) -> str:
    if _PLAIN_NAME.fullmatch(text):
        return text
    name = _OCTAL.sub(_name_character, text).lower()
    return name if name.endswith(".") else name + "."


def write_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else _ODD_IN_NAME.sub(_name_escape, name)


def read_value(record_type: str, text: str) -> str:
    """The canonical form of a value. One that we could never have written is left as it is."""
    if record_type not in _REWRITTEN or (record_type == "TXT" and _PLAIN_TXT.fullmatch(text)):
        return text
    try:
        if record_type in _ENDS_IN_HOST:
            return parse_value(record_type, read_name(text.strip()))
        return parse_value(record_type, _OCTAL.sub(_to_decimal, text))
    except InvalidInput:
        return text


def write_value(value: str) -> str:
    return _DECIMAL.sub(_to_octal, value) if "\\" in value else value


def _to_decimal(match: re.Match[str]) -> str:
    return f"\\{int(match[1], 8):03}" if match[1] else match[0]


def _to_octal(match: re.Match[str]) -> str:
    return f"\\{int(match[1]):03o}" if match[1] else match[0]


def _name_character(match: re.Match[str]) -> str:
    char = chr(int(match[1], 8)) if match[1] else match[0][1]
    return char if "!" <= char <= "~" and char not in '."\\();@$' else f"\\{ord(char):03}"


def _name_escape(match: re.Match[str]) -> str:
    odd = match[0]
    return f"\\{int(odd[1:]) if len(odd) > 1 else ord(odd):03o}"
