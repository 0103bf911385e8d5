"""The values of records in canonical form, the strings of TXT records included."""

import re
import socket
from collections.abc import Iterable
from typing import Protocol

from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.text import printable, quoted

MAX_STRING = 255

_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")  # a quote, a backslash, or no printable ASCII
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
_STRINGS = re.compile(rb'(?:"(?:[^"\\]|\\.)*"\s*)+', re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-9]{3}|.)", re.DOTALL)
# What a provider is taken to hold unless it declares otherwise.
COMMON_TYPES = frozenset({"A", "AAAA", "CNAME", "SRV", "TXT", "MX", "NS", "PTR", "CAA"})
RECORD_TYPES = COMMON_TYPES | {"DNAME"}
# Servers never answer with the records below these.
HIDING_TYPES = frozenset({"NS", "DNAME"})
IP_TYPES = frozenset({"A", "AAAA"})
# The types that answer "where is this name?". One of them can replace another.
ADDRESS_TYPES = IP_TYPES | {"CNAME"}
MAX_VALUE = 4000  # characters; Route 53's limit, the lowest among the providers
MAX_TTL = 2**31 - 1
# What kops writes to a name before any host exists.
PLACEHOLDER_V4 = "203.0.113.123"
PLACEHOLDER_V6 = "fd00:dead:add::"
PLACEHOLDERS = frozenset({PLACEHOLDER_V4, PLACEHOLDER_V6})
_NUMBERED = {"MX": "10 mail.example.com", "SRV": "0 50 443 app.example.com"}
_CAA = re.compile(r"([0-9]{1,3})\s+([A-Za-z0-9]{1,15})\s+(.*)", re.DOTALL)
_PRIVATE = re.compile(
    r"(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))"
    r"\.\d+\.\d+|f[cd][0-9a-f]{2}:[0-9a-f:]*"
)


def quote_string(data: bytes) -> str:
    return '"' + _NEEDS_ESCAPE.sub(_escape, data).decode("ascii") + '"'


def txt_from_strings(strings: Iterable[bytes]) -> str:
    """The value that holds these character strings, each split if it is too long for one."""
    pieces = [s[at : at + MAX_STRING] for s in strings for at in range(0, len(s) or 1, MAX_STRING)]
    return " ".join(map(quote_string, pieces))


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


def group_of(record_type: str) -> str:
    """Addresses of any type replace each other, so they are decided as one group."""
    return "address" if record_type in ADDRESS_TYPES else record_type


def parse_ip(text: str) -> str | None:
    """The canonical form of an IPv4 or IPv6 address, or None if `text` is neither."""
    address = text.strip()
    family = socket.AF_INET
    if ":" in address:
        family = socket.AF_INET6
        if address[0] == "[" and address[-1] == "]":
            address = address[1:-1]
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, address))
    except (OSError, ValueError):
        return None


def ip_type(address: str) -> str:
    return "AAAA" if ":" in address else "A"


def family_of(address: str) -> str:
    return "ipv6" if ":" in address else "ipv4"


def bracketed(host: str) -> str:
    """A host as it is written before `:port`."""
    return f"[{host}]" if ":" in host else host


def srv_endpoint(value: str) -> tuple[str, int]:
    """An SRV value's target and port. CoreDNS serves priorities and weights of its own."""
    _, _, port, target = value.split()
    return target, int(port)


def parse_target(text: str) -> tuple[str, str]:
    """The record type and value that point at an address or a host name."""
    if address := parse_ip(text):
        return ip_type(address), address
    return "CNAME", _parse_host(text)


def parse_value(record_type: str, text: str) -> str:
    """The canonical form of a value that a user gave."""
    if len(text) <= MAX_VALUE:
        value = _parse_value(record_type, text)
        if len(value) <= MAX_VALUE:
            return value
    raise InvalidInput(f"a {record_type} value is longer than {MAX_VALUE} characters; shorten it")


def read_value(record_type: str, text: str) -> str:
    """As an API gives it. One that protodns would refuse stays as it is."""
    try:
        return parse_value(record_type, text) if record_type in RECORD_TYPES else printable(text)
    except InvalidInput:
        return printable(text)


def read_values(record_type: str, texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({read_value(record_type, text) for text in texts}))


def _parse_value(record_type: str, text: str) -> str:
    if record_type in IP_TYPES:
        address = parse_ip(text)
        if address is None or ip_type(address) != record_type:
            like = "IPv4 address; write it like 192.0.2.1"
            if record_type == "AAAA":
                like = "IPv6 address; write it like 2001:db8::1"
            raise InvalidInput(f"{quoted(text)} is not an {like}")
        return address
    if record_type in ("CNAME", "DNAME", "NS", "PTR"):
        return _parse_host(text)
    if record_type in _NUMBERED:
        return _parse_numbered(record_type, text)
    if record_type == "TXT":
        return parse_txt(text)
    if record_type == "CAA":
        return _parse_caa(text)
    known = ", ".join(sorted(RECORD_TYPES))
    raise InvalidInput(f"{quoted(record_type)} is not a record type of protodns; use {known}")


def _parse_host(text: str) -> str:
    host = parse_name(text, wildcard=False)
    # No top-level domain is a number, so this is a mistyped or misplaced address.
    if host[:-1].rpartition(".")[2].isdigit():
        raise InvalidInput(
            f"{quoted(text)} is not a host name, nor an address that is allowed here; correct it"
        )
    return host


def _parse_numbered(record_type: str, text: str) -> str:
    example = _NUMBERED[record_type]
    *numbers, host = text.split() or [""]
    if len(numbers) != example.count(" ") or not all(
        re.fullmatch("[0-9]{1,5}", number) and int(number) < 2**16 for number in numbers
    ):
        raise InvalidInput(f"{quoted(text)} is not an {record_type} value; write it like {example}")
    target = "." if host == "." else _parse_host(host)  # "." says that there is no such service
    return " ".join([*(str(int(number)) for number in numbers), target])


def _parse_caa(text: str) -> str:
    match = _CAA.fullmatch(text.strip())
    if not match or int(match[1]) > 255:
        raise InvalidInput(
            f'{quoted(text)} is not a CAA value; write it like 0 issue "ca.example.net"'
        )
    body = b"".join(txt_strings(parse_txt(match[3])))
    return f"{int(match[1])} {match[2].lower()} {quote_string(body)}"


class _HasValues(Protocol):
    @property
    def values(self) -> tuple[str, ...]: ...


def plain_values(records: Iterable[_HasValues]) -> frozenset[str]:
    # With or without this label, an alias leads to the same load balancer.
    return frozenset(v.removeprefix("dualstack.") for record in records for v in record.values)


def is_private(value: str) -> bool:
    """Whether a canonical value is an address of RFC 1918, of carrier-grade NAT, or a ULA."""
    return _PRIVATE.fullmatch(value) is not None
