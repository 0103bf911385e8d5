"""Between dnspython's objects and canonical form. Importing this module imports dnspython."""

import re
from typing import Any

import dns.name
import dns.rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.CAA import CAA

from protodns.model.names import MAX_NAME
from protodns.model.values import parse_ip, quote_string, txt_from_strings, txt_strings

_PLAIN_NAME = re.compile(r"(?:[a-z0-9_*-]{1,63}\.)+")
_ENDS_IN_NAME = frozenset({"CNAME", "DNAME", "NS", "PTR", "MX", "SRV"})


def is_plain(name: str) -> bool:
    """Whether a name is canonical and has no escape. dnspython takes twenty times as long."""
    return len(name) <= MAX_NAME and _PLAIN_NAME.fullmatch(name) is not None


def canonical_rdata(rdata: Any) -> str:
    record_type = RdataType.to_text(rdata.rdtype)
    if record_type == "TXT":
        return txt_from_strings(rdata.strings)
    if record_type == "CAA":
        return f"{rdata.flags} {rdata.tag.decode()} {quote_string(rdata.value)}"
    text: str = rdata.to_text()
    if record_type == "AAAA":
        return parse_ip(text) or text
    return text.lower() if record_type in _ENDS_IN_NAME else text


def to_name(text: str, origin: str = ".") -> dns.name.Name:
    # As bytes, since a server takes other scripts byte by byte and not as international names.
    return dns.name.from_text(text.encode(), dns.name.root if origin == "." else to_name(origin))


def to_rdata(record_type: str, text: str, origin: str = ".") -> dns.rdata.Rdata:
    """From zone-file text."""
    if record_type == "CAA" and not text.startswith("\\#"):
        # dnspython would read an escape above \127 as a character and encode it again.
        flags, tag, value = text.split(None, 2)
        (body,) = txt_strings(value if value.startswith('"') else f'"{value}"')
        return CAA(IN, RdataType.CAA, int(flags), tag.encode(), body)
    return dns.rdata.from_text(IN, record_type, text, to_name(origin), relativize=False)
