"""A file that BIND loads is read as BIND reads it, and a write changes nothing else in it."""

import pytest

from protodns.model.values import RECORD_TYPES
from protodns.providers.errors import Conflict, Denied, Rejected
from tests.contract.backends import ZONE
from tests.contract.protodns_contract.client import rrset
from tests.contract.test_zonefile import NEW, Zone
from tests.lab import program, run

SOA = "@ 500 SOA ns.example.net. hostmaster 1 2 3 4 5\n"
HEAD = f"{SOA}  NS ns.example.net.\n"
INCLUDED = {
    "hosts.inc": 'h 30 A 10.0.1.1\n  TXT "h"\n$ORIGIN deep\n$INCLUDE "more records.inc"\n',
    "more records.inc": "m A 10.0.1.2\r\n",
    "indented.inc": '  TXT "of the line above"\n$TTL 77\n',
    "soa.inc": HEAD,
}
FILES = {
    "odd values": """
t TLSA 3 1 1 00112233445566778899AABBCCDDEEFF
h HTTPS 1 . alpn="h2" ech="AAAA"
s SVCB 0 svc.example.net. alpn=h2
c CAA 0 issue ca.example.net
c CAA 0 Iodef "mailto:a@example.net"
n NAPTR 1 1 u E2U+sip "!^.*$!sip:a@example.net!" .
l LOC 52 N 4 E 0
""",
    "rare types": """
a ATMA +61200000000
e EID 12 89 AB
s SINK 1 0 0
t TALINK a b
m MINFO a b
k KEY 512 3 13 AAAA
w WKS 10.0.0.1 tcp 25
r RESINFO qnamemin
d DOA 0 1 2 "" aHR0cHM6Ly93d3cu
""",
    "odd spellings": """
$DATE 20990101000000
a CLASS1 TYPE1 10.0.0.1
b in a \\# 4 0A000002
"q" A 10.0.0.3
c TYPE5 b
d 1W TXT a\\ b "" ;
e ( 5 IN
  MX 010 a )
f TXT "caf\udce9" ; caf\udce9
caf\udce9 TXT x
caf\u00e9 CNAME caf\u00e9.\\\u00e9
g CAA 0 issue caf\u00e9
outside.example.net. A 10.0.0.9
""",
    "a saved transfer": f"a A 10.0.0.1\n{SOA}",
    "includes": """
before 40 A 10.0.0.1
$INCLUDE hosts.inc ; with the origin
  AAAA fd00::1
$include hosts.inc sub
after A 10.0.0.2
$INCLUDE indented.inc
last A 10.0.0.3
""",
    "generated": """
before 40 A 10.0.0.1
$GENERATE 1-3 h$ A 10.0.0.$
  TXT "before"
$GENERATE 8-20/6 p${-3,3}-${0,2,x}-${0,0,o} 30 IN CNAME t${1,4,X}.example.net.
$GENERATE 254-257 ${0,3,n}.r PTR n${0,7,N}.x
$GENERATE 1-2 m$ MX "$ mail$"
$GENERATE 1-2 t$ TXT "\\"a $\\" b$$ \\$"
after A 10.0.0.2
""",
}


@pytest.fixture
def zone(tmp_path):
    for name, text in INCLUDED.items():
        (tmp_path / name).write_text(text)
    return Zone(tmp_path)


def save(zone, text):
    zone.path.write_bytes(text.encode(errors="surrogateescape"))


def by_bind(zone):
    """Each record but the SOA, as name, type, TTL and value."""
    command = [program("named-checkzone"), "-D", "-i", "none", ZONE, zone.path]
    result = run(command, cwd=zone.path.parent)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split(None, 4) for line in result.stdout.splitlines()]
    records = [row for row in rows if row[2:3] == ["IN"] and row[3] != "SOA"]
    return {(name.lower(), kind, int(ttl), value) for name, ttl, _, kind, value in records}


def comparable(records):
    """Only the types that we write have one spelling."""
    return {
        (name, kind, ttl, value.lower() if kind in RECORD_TYPES else "")
        for name, kind, ttl, value in records
    }


@pytest.mark.parametrize("kind", FILES)
def test_it_is_read_as_bind_reads_it_and_kept(zone, kind):
    save(zone, HEAD + FILES[kind])
    content, loaded = zone.path.read_bytes(), by_bind(zone)
    read = [(*record[:3], value) for record in zone.read() for value in record[3]]
    assert comparable(read) == comparable(loaded)

    zone.swap(new=[NEW])
    assert by_bind(zone) == loaded | {(NEW.name, "A", 60, "10.0.0.1")}
    zone.swap(old=[NEW])
    assert zone.path.read_bytes() == content.replace(b"hostmaster 1", b"hostmaster 3")


@pytest.mark.parametrize("kind", ["includes", "generated"])
def test_each_set_is_deleted_alone_or_refused(zone, kind):
    save(zone, HEAD + FILES[kind])
    expected, deleted = by_bind(zone), set()
    for record in zone.provider.read_zone(zone.zone):
        if record.name != ZONE:
            try:
                zone.swap(old=[record])
            except Rejected as error:
                assert "$INCLUDE" in str(error) or "$GENERATE" in str(error)
            else:
                deleted.add((record.name, record.type))
    assert by_bind(zone) == {record for record in expected if record[:2] not in deleted}
    labels = {f"{name.removesuffix(ZONE)}{kind}" for name, kind in deleted}
    # The others stand in a directive's records, or give those a name or a TTL.
    free = {
        "includes": {"before.A", "before.AAAA", "last.A"},
        "generated": {"before.TXT", "after.A"},
    }
    assert labels == free[kind]


def test_an_included_file_is_read_again_when_it_changes(zone, tmp_path):
    save(zone, f"{HEAD}$INCLUDE {tmp_path / 'hosts.inc'}\n")
    zone.swap(new=[rrset(f"h.{ZONE}", "AAAA", "fd00::1")])
    (tmp_path / "more records.inc").write_text(f"{NEW.name} CNAME h\n")
    with pytest.raises(Conflict):
        zone.swap(new=[NEW])
    (tmp_path / "more records.inc").write_text("m A 10.0.1\n")
    with pytest.raises(Denied, match=r"line 4: \$INCLUDE more records\.inc: line 1: '10\.0\.1'"):
        zone.read()


def test_a_serial_that_cannot_be_raised_stops_writes_only(zone):
    save(zone, "$INCLUDE soa.inc\n")
    assert zone.read() == [(ZONE, "NS", 500, ("ns.example.net.",))]
    with pytest.raises(Denied, match="move the SOA"):
        zone.swap(new=[NEW])
    assert zone.path.read_text() == "$INCLUDE soa.inc\n"
