"""DNS messages, framed straight from and to canonical text.

dnspython's `Message` builds half a dozen objects for each record, which was two thirds of the time
that a large zone takes. So it is left the signatures, and the data of records other than addresses
and markers.
"""

import re
import socket
import struct
import time
from collections.abc import Iterable
from functools import cache
from typing import Any

import dns.exception
import dns.flags
import dns.message  # Older releases of dns.renderer sign through it, but do not import it.
import dns.name
import dns.opcode
import dns.rdata
import dns.rdatatype
import dns.renderer
import dns.tsig
from dns.rcode import Rcode
from dns.rdataclass import ANY, IN, NONE, RdataClass
from dns.rdatatype import RdataType

from protodns.model.names import MAX_LABEL, MAX_NAME
from protodns.model.records import RecordSet, Zone
from protodns.model.values import RECORD_TYPES, txt_from_strings, txt_strings
from protodns.providers.rdata import canonical_rdata, is_plain, to_name, to_rdata

MAX_MESSAGE = 65_535
# An update has its prerequisites in the answer section, and its changes in that of authority.
ANSWER, AUTHORITY = dns.renderer.ANSWER, dns.renderer.AUTHORITY
_HEADER = struct.Struct("!6H")
_FIELDS = struct.Struct("!HHIH")  # type, class, TTL and the length of the data
_POINTER, _POINTER_REACH = 0xC000, 0x4000
_FUDGE = 300
_NEEDS_ESCAPE = re.compile(rb'(["().;\\@$])|[^!-~]')
_type_number = cache(dns.rdatatype.from_text)
_type_text = cache(dns.rdatatype.to_text)


class Request:
    """A query or an update. Add its records in the order of their sections, and send it once."""

    def __init__(self, name: str, kind: str, opcode: dns.opcode.Opcode = dns.opcode.QUERY) -> None:
        self.question = name, kind
        self._renderer = dns.renderer.Renderer(0, dns.opcode.to_flags(opcode), MAX_MESSAGE)
        self._renderer.add_question(to_name(name), _type_number(kind))
        self._owners: dict[str, bytes] = {}
        self.opcode = opcode
        # The signature, which that of the reply covers.
        self.mac = b""

    def add(
        self, section: int, name: str, kind: str, rdclass: RdataClass, value: str = "", ttl: int = 0
    ) -> None:
        output = self._renderer.output
        owner = self._owners.get(name)
        if owner is None:
            owner, at = _write_name(name), output.tell()
            self._owners[name] = (_POINTER | at).to_bytes(2) if at < _POINTER_REACH else owner
        data = _write_data(kind, value) if value else b""
        if output.tell() + len(data) > MAX_MESSAGE:
            raise dns.exception.TooBig
        output.write(owner + _FIELDS.pack(_type_number(kind), rdclass, ttl, len(data)) + data)
        self._renderer.counts[section] += 1

    def frame(self, message_id: int, key: dns.tsig.Key | None) -> bytes:
        """As it is sent over TCP. Raises `dns.exception.TooBig`."""
        renderer = self._renderer
        renderer.id = message_id
        renderer.write_header()
        unsigned = renderer.output.tell()
        if key:
            renderer.add_tsig(key.name, key, _FUDGE, message_id, 0, b"", b"", key.algorithm)
        wire: bytes = renderer.get_wire()
        if len(wire) > MAX_MESSAGE:
            raise dns.exception.TooBig
        if key:
            self.mac = _signature_at(wire, unsigned)[1].mac
        return len(wire).to_bytes(2) + wire


def probe(
    zone: Zone, present: Iterable[RecordSet] = (), absent: Iterable[tuple[str, str]] = ()
) -> Request:
    """An update that has only prerequisites. `absent` has names, each with a type or ANY."""
    message = Request(zone.name, "SOA", dns.opcode.UPDATE)
    for record in present:
        for value in record.values:
            message.add(ANSWER, record.name, record.type, IN, value)
    for name, record_type in absent:
        message.add(ANSWER, name, record_type, NONE)
    return message


class Reply:
    """Each record is a set of one value. Bad bytes raise `DNSException` or `ValueError`."""

    def __init__(self, wire: bytes) -> None:
        self._wire = wire
        self._at = _HEADER.size
        self._suffixes: dict[int, str] = {}
        self._signed_at = 0
        self._signing: object = None
        try:
            self.id, self._flags, questions, *counts = _HEADER.unpack_from(wire)
            self.questions = [self._question() for _ in range(questions)]
            self.answer = [self._record() for _ in range(counts[0])]
            self.authority = [self._record() for _ in range(counts[1])]
            for _ in range(counts[2]):
                start = self._at
                self._signed_at = start if self._record().type == "TSIG" else 0
        except (struct.error, IndexError, RecursionError):
            raise dns.exception.FormError from None
        if self._at != len(wire) or self._flags & dns.flags.TC or not self._flags & dns.flags.QR:
            raise dns.exception.FormError
        self.rcode = Rcode.make(self._flags & 0xF)
        self.is_authoritative = bool(self._flags & dns.flags.AA)
        self.is_signed = bool(self._signed_at)

    def answers(self, request: Request) -> bool:
        """A server may leave out the question in a refusal, and in its reply to an update."""
        may_omit = self.rcode != Rcode.NOERROR or request.opcode == dns.opcode.UPDATE
        is_asked = self.questions == [request.question] if self.questions else may_omit
        return is_asked and dns.opcode.from_flags(self._flags) == request.opcode

    def verify(self, key: dns.tsig.Key, request: Request, previous: "Reply | None") -> None:
        """In a transfer, a signature also covers the unsigned messages since the last one."""
        signing: Any = previous._signing if previous else None
        if self.is_signed:
            owner, tsig = _signature_at(self._wire, self._signed_at)
            now, start = int(time.time()), self._signed_at
            signing = dns.tsig.validate(
                self._wire, key, owner, tsig, now, request.mac, start, signing, multi=True
            )
        elif signing:
            signing.update(self._wire)
        self._signing = signing

    def _name(self) -> str:
        name, self._at = self._name_at(self._at)
        return name or "."

    def _name_at(self, start: int) -> tuple[str, int]:
        """The name, which is empty for the root, and where it ends."""
        wire, at, labels, suffix = self._wire, start, b"", ""
        while 0 < (length := wire[at]) <= MAX_LABEL:
            labels += _NEEDS_ESCAPE.sub(_escape, wire[at + 1 : (at := at + 1 + length)]) + b"."
        if length:
            target = int.from_bytes(wire[at : at + 2]) - _POINTER
            if not 0 <= target < start:
                raise dns.exception.FormError
            if target not in self._suffixes:
                self._suffixes[target] = self._name_at(target)[0]
            suffix, at = self._suffixes[target], at + 1
        name = self._suffixes[start] = labels.decode().lower() + suffix
        if len(name) > 4 * MAX_NAME:  # An escape takes four characters.
            raise dns.name.NameTooLong
        return name, at + 1

    def _question(self) -> tuple[str, str]:
        name = self._name()
        number, _ = struct.unpack_from("!HH", self._wire, self._at)
        self._at += 4
        return name, _type_text(number)

    def _record(self) -> RecordSet:
        name = self._name()
        number, rdclass, ttl, length = _FIELDS.unpack_from(self._wire, self._at)
        start = self._at + _FIELDS.size
        self._at, kind = start + length, _type_text(number)
        # A reply may repeat an update's conditions and deletions, which have no data.
        value = "" if rdclass in (ANY, NONE) else _read_data(kind, self._wire, start, length)
        # RFC 2181 reads a TTL with its highest bit set as 0.
        return RecordSet(name, kind, ttl * (ttl < 2**31), (value,))


def _escape(match: re.Match[bytes]) -> bytes:
    return b"\\" + (match[1] or b"%03d" % match[0][0])


def _write_name(name: str) -> bytes:
    if not is_plain(name):
        return to_name(name).to_wire() or b""
    return b"".join([len(label).to_bytes() + label for label in name.encode().split(b".")])


def _write_data(record_type: str, value: str) -> bytes:
    if record_type == "A":
        return socket.inet_pton(socket.AF_INET, value)
    if record_type == "TXT":
        return b"".join([bytes([len(string)]) + string for string in txt_strings(value)])
    return to_rdata(record_type, value).to_wire() or b""


def _read_data(record_type: str, wire: bytes, start: int, length: int) -> str:
    """The value in a message. An invalid one of a type that we never write is kept as bytes."""
    data = wire[start : start + length]
    if record_type == "A":
        return socket.inet_ntop(socket.AF_INET, data)
    if record_type == "TXT":
        strings, at = [], 0
        while at < len(data):
            strings.append(data[at + 1 : (at := at + 1 + data[at])])
        if at != length or not strings:
            raise dns.exception.FormError
        return txt_from_strings(strings)
    try:
        return canonical_rdata(dns.rdata.from_wire(IN, record_type, wire, start, length))
    except dns.exception.DNSException:
        if record_type in RECORD_TYPES or record_type == "SOA":
            raise
        return dns.rdata.GenericRdata(IN, RdataType.from_text(record_type), data).to_text()


def _signature_at(wire: bytes, start: int) -> tuple[dns.name.Name, Any]:
    """The owner and the data of the TSIG record, which is the message's last."""
    owner, length = dns.name.from_wire(wire, start)
    start += length + _FIELDS.size
    return owner, dns.rdata.from_wire(ANY, RdataType.TSIG, wire, start, len(wire) - start)
