"""What Cloudflare accepts as a record, and how it stores one. The fields are the SDK's types'."""

import ipaddress
import re
from functools import cache

import dns.exception
import dns.name
import dns.rdata

_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_PRIVATE = [ipaddress.ip_network(n) for n in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]
_DATA = {"SRV": ("priority", "weight", "port", "target"), "CAA": ("flags", "tag", "value")}
_SHARED = {"name", "type", "ttl", "comment", "proxied", "settings", "tags"}
FIELDS = {
    **{kind: _SHARED | {"content", "private_routing"} for kind in ("A", "AAAA")},
    **{kind: _SHARED | {"content"} for kind in ("CNAME", "NS", "PTR", "TXT")},
    **{kind: _SHARED | {"data"} for kind in _DATA},
    "MX": _SHARED | {"content", "priority"},
}


class ApiError(Exception):
    def __init__(self, status, code, message, cause=None):
        self.status = status
        error = {"code": code, "message": message} | ({"error_chain": [cause]} if cause else {})
        self.body = {"success": False, "errors": [error], "messages": [], "result": None}


def invalid(code, message):
    return ApiError(400, 1004, "DNS Validation Error", {"code": code, "message": message})


def validated(fields, zone_name, min_ttl):
    """The record as it is stored."""
    kind, name = fields["type"], fields["name"]
    assert set(fields) <= FIELDS[kind], fields
    assert _NAME.fullmatch(name) and f".{name}".endswith(f".{zone_name}"), name
    record = {"proxied": False, "comment": None, "tags": [], "settings": {}} | fields
    if record["ttl"] != 1 and not min_ttl <= record["ttl"] <= 86400:
        raise invalid(9021, f"TTL must be between {min_ttl} and 86400 seconds, or 1 for Automatic.")
    if kind in _DATA:
        assert set(record["data"]) == set(_DATA[kind]), fields
    try:
        text = zone_file_text(record)
    except dns.exception.DNSException:
        raise invalid(9005, f"Content for {kind} record is invalid.") from None
    if kind in _DATA:
        record["content"] = text.split(None, 1)[1].rstrip(".") if kind == "SRV" else text
    record["proxiable"] = kind in ("A", "AAAA", "CNAME")
    if record["proxied"]:
        if not record["proxiable"]:
            raise invalid(9004, "This record type cannot be proxied.")
        if kind == "A" and any(ipaddress.ip_address(text) in network for network in _PRIVATE):
            raise invalid(9003, f"Target {text} is not allowed for a proxied record.")
        record["ttl"] = 1
    return record


def zone_file_text(record):
    kind, text, data = record["type"], record.get("content"), record.get("data")
    if kind == "SRV":
        text = " ".join(str(data[part]) for part in _DATA[kind])
    elif kind == "CAA":
        text = f'{data["flags"]} {data["tag"]} "{data["value"]}"'
    elif kind == "MX":
        text = f"{record['priority']} {text}"
    elif kind == "TXT" and not text.startswith('"'):
        text = f'"{text}"'
    return _parsed(kind, text)


@cache
def _parsed(kind, text):
    return dns.rdata.from_text("IN", kind, text, dns.name.root, relativize=False).to_text()
