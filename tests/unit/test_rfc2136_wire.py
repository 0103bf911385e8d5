"""Our framing of DNS messages, judged by dnspython's."""

import dns.exception
import dns.message
import dns.name
import dns.opcode
import dns.rrset
import dns.tsig
import pytest
from dns.rdataclass import ANY, IN, NONE

from protodns.providers.rfc2136.wire import ANSWER, AUTHORITY, Reply, Request

NAMES = [dns.name.Name([b"a" + bytes([byte]), b"example", b""]) for byte in range(256)]
KEY = dns.tsig.Key("key", b"secret")


def answer(query):
    response = dns.message.make_response(query)
    for name in NAMES:
        response.answer.append(dns.rrset.from_text(name, 60, "IN", "TXT", '"a" "" "\\200"'))
    return response.to_wire(max_size=65_535)


def test_every_byte_of_a_name_is_written_and_read_as_dnspython_does():
    request = Request("example.", "SOA", dns.opcode.UPDATE)
    for name in NAMES:
        request.add(AUTHORITY, name.to_text(), "A", IN, "192.0.2.1", 60)
    sent = dns.message.from_wire(request.frame(7, KEY)[2:], keyring=KEY)
    assert [rrset.name for rrset in sent.update] == NAMES
    read = Reply(answer(dns.message.make_query("example.", "TXT"))).answer
    assert [record.name for record in read] == [name.to_text().lower() for name in NAMES]
    assert {record.values for record in read} == {('"a" "" "\\200"',)}


def test_a_cut_or_changed_reply_is_never_taken():
    request = Request("example.", "TXT")
    wire = answer(dns.message.from_wire(request.frame(7, KEY)[2:], keyring=KEY))
    Reply(wire).verify(KEY, request, None)
    for at in range(2, len(wire) - 100, 37):
        for damaged in (wire[:at], wire[:at] + bytes([wire[at] ^ 0xC1]) + wire[at + 1 :]):
            with pytest.raises((dns.exception.DNSException, ValueError)):
                Reply(damaged).verify(KEY, request, None)


def test_a_reply_may_repeat_the_sections_of_its_update():
    """RFC 2136, 3.8. Conditions and deletions have a type, but no data."""
    request = Request("example.", "SOA", dns.opcode.UPDATE)
    request.add(ANSWER, "www.example.", "CNAME", NONE)
    for kind in ("A", "TXT"):
        request.add(AUTHORITY, "www.example.", kind, ANY)
    request.add(AUTHORITY, "www.example.", "A", IN, "192.0.2.1", 60)
    update = dns.message.from_wire(request.frame(7, KEY)[2:], keyring=KEY)
    response = dns.message.make_response(update)
    response.sections = update.sections
    reply = Reply(response.to_wire())
    reply.verify(KEY, request, None)
    assert reply.answers(request)
    assert (reply.rcode.name, reply.is_signed) == ("NOERROR", True)
