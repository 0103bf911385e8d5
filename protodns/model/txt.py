"""TXT values. The canonical form is a zone file's: quoted strings with decimal escapes."""

import re
from collections.abc import Iterable

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

MAX_STRING = 255

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_STRING = re.compile(rb'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_STRINGS = re.compile(rb'(?:"(?:[^"\\]|\\.)*"\s*)+', re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-9]{3}|.)", re.DOTALL)


def quote_string(data: bytes) -> str:
    return '"' + _NEEDS_ESCAPE.sub(_escape, data).decode("ascii") + '"'


def txt_from_strings(strings: Iterable[bytes]) -> str:
    """The value that holds these character strings, each split if it is too long for one."""
    return " ".join(
        quote_string(string[start : start + MAX_STRING])
        for string in strings
        for start in range(0, len(string) or 1, MAX_STRING)
    )


def txt_from_text(text: str) -> str:
    """The value that holds exactly `text`."""
    return txt_from_strings([_encode(text)])


def txt_strings(value: str) -> list[bytes]:
    """The character strings of a value in zone-file form."""
    return [_ESCAPE.sub(_unescape, body) for body in _STRING.findall(_encode(value))]


def txt_text(value: str) -> str:
    """The text of a value, with its strings joined."""
    if "\\" not in value:
        return value[1:-1].replace('" "', "")
    return b"".join(txt_strings(value)).decode(errors="replace")


def parse_txt(text: str) -> str:
    """A user's TXT value: well-formed quoted strings are read as such, all else as plain text."""
    if _STRINGS.fullmatch(_encode(text.strip())):
        return txt_from_strings(txt_strings(text))
    return txt_from_text(text)


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{quoted(text)} is not valid Unicode; retype it") from None


def _escape(match: re.Match[bytes]) -> bytes:
    char = match.group()
    return b"\\" + char if char in b'"\\' else b"\\%03d" % char[0]


def _unescape(match: re.Match[bytes]) -> bytes:
    escaped = match.group(1)
    if len(escaped) == 1:
        return escaped
    if int(escaped) > 255:
        raise InvalidInput(f"\\{escaped.decode()} is no byte; an escape goes up to \\255")
    return bytes([int(escaped)])
