"""Parsing replies. Servers hold records that dnspython refuses, such as a short TLSA."""

from typing import Any

import dns.exception
import dns.message
import dns.name
import dns.opcode
import dns.rdata
import dns.rrset
import dns.wire
from dns.message import Message
from dns.rdatatype import RdataType

from protodns.model.values import RECORD_TYPES

_NEEDED_TYPES = RECORD_TYPES | {"SOA"}


def parse_reply(wire: bytes, **options: Any) -> Message:
    """As `dns.message.from_wire`, but keeps an invalid record of a type that we never write."""
    reply = dns.message.from_wire(wire, continue_on_error=True, **options)
    errors = reply.errors
    if errors and reply.opcode() == dns.opcode.QUERY:
        # Drop the errors of the records kept as bytes. They come first, so a TSIG error, which is
        # at the end of the message, is still raised.
        errors = errors[_read_answer_again(reply, wire) :]
    if errors:
        raise errors[0].exception
    return reply


def _read_answer_again(reply: Message, wire: bytes) -> int:
    """Returns how many records were kept as bytes."""
    parser = dns.wire.Parser(wire)
    _, _, questions, answers, _, _ = parser.get_struct("!6H")
    for _ in range(questions):
        _read_name(parser)
        parser.get_struct("!HH")
    sets: list[dns.rrset.RRset] = []
    opaque = 0
    for _ in range(answers):
        name = _read_name(parser)
        rdtype, rdclass, ttl, length = parser.get_struct("!HHIH")
        start, data = parser.current, parser.get_bytes(length)
        try:
            rdata = dns.rdata.from_wire(rdclass, rdtype, wire, start, length)
        except dns.exception.DNSException:
            if RdataType.to_text(rdtype) in _NEEDED_TYPES:
                raise
            rdata = dns.rdata.GenericRdata(rdclass, rdtype, data)
            opaque += 1
        key = name, rdata.rdclass, rdata.rdtype, rdata.covers()
        if reply.xfr or not sets or not sets[-1].full_match(*key):
            sets.append(dns.rrset.RRset(*key))
        sets[-1].add(rdata, ttl)
    reply.answer = sets
    return opaque


def _read_name(parser: dns.wire.Parser) -> dns.name.Name:
    """Whether the parser's own method follows pointers depends on dnspython's release."""
    name, length = dns.name.from_wire(parser.wire, parser.current)
    parser.seek(parser.current + length)
    return name
