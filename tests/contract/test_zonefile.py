"""Zone files as people keep them, and what a write does to them."""

import fcntl
import os
import struct
import sys
from contextlib import suppress
from unittest.mock import patch

import dns.rdatatype
import dns.zone
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protodns.model.errors import InvalidInput
from protodns.model.records import Change
from protodns.model.values import txt_from_strings
from protodns.providers.errors import Conflict, Denied, Rejected, Unavailable, Unsupported
from protodns.providers.rdata import canonical_rdata
from protodns.providers.zonefile import ZoneFileProvider, ZoneFileSettings
from protodns.providers.zonefile.document import Document, next_serial, round_trips
from tests.contract.backends import ZONE
from tests.contract.protodns_contract.client import plain, rrset
from tests.lab import Process, run
from tests.lab.bind import Bind

WWW = "www.example.com."
NEW = rrset("new.example.com.", "A", "10.0.0.1")
HANDWRITTEN = """\
; Kept by the network team
$ORIGIN example.com.
$TTL 1h
@\tIN\tSOA\tns1 hostmaster (
\t\t41   ; serial
\t\t2h 30M 1w2d
\t\t300 )
\tIN NS ns1
\tMX 10 mail.example.net.
ns1 300 IN A 192.0.2.53

WWW IN 60 A 192.0.2.1 ; the old web server
    60 A 192.0.2.2
    AAAA 2001:DB8:0::1
    TXT "a;b (c)" bare "\\"\\200" ; text
    SSHFP 1 1 0123456789abcdef0123456789abcdef01234567
    CAA 0 issue "ca.example.net"
odd\\.label TYPE65280 \\# 2 abcd
$ORIGIN sub
@ CNAME host
_x._tcp ( 30
   SRV 0 5 80 @ )
*.host PTR Ns1.example.com."""
WITHOUT_DEFAULT_TTL = """\
@ 500 SOA ns.example.net. hostmaster 1 2 3 4 5
  NS ns.example.net.
a 30 A 10.0.0.1
b A 10.0.0.2
  TXT "b"
c 40 A 10.0.0.3
  AAAA fd00::3
"""


class Zone:
    """A zone file and its provider."""

    def __init__(self, directory, **settings):
        self.path = directory / "example.com.zone"
        self.settings = ZoneFileSettings(directory=str(directory), zones=(ZONE,), **settings)
        self.provider = ZoneFileProvider(self.settings)
        self.zone = self.provider.zones()[0]

    def read(self):
        return plain(r for r in self.provider.read_zone(self.zone) if r.type != "SOA")

    def swap(self, old=(), new=()):
        self.provider.apply(self.zone, [Change(WWW, tuple(old), tuple(new))])


@pytest.fixture
def zone(tmp_path):
    zone = Zone(tmp_path)
    zone.path.write_text(HANDWRITTEN)
    return zone


def by_dnspython(text):
    """What an independent parser finds, but for the SOA."""
    found = []
    for name, rdataset in dns.zone.from_text(text, ZONE, relativize=False).iterate_rdatasets():
        kind, values = dns.rdatatype.to_text(rdataset.rdtype), map(canonical_rdata, rdataset)
        found.append(rrset(name.to_text().lower(), kind, *values, ttl=rdataset.ttl))
    return plain(record for record in found if record.type != "SOA")


def serve_with_bind(lab, path):
    bind = Bind(lab.path("bind"))
    (bind.directory / "default-example.com.zone").write_bytes(path.read_bytes())
    return lab.start(bind)


def test_the_first_write_creates_a_file_that_bind_and_coredns_load(tmp_path, lab):
    zone = Zone(tmp_path / "not" / "yet")
    assert zone.read() == zone.provider.read_names(zone.zone, [WWW]) == []
    assert not (tmp_path / "not").exists()
    zone.swap(new=[NEW])
    assert zone.path.stat().st_mode & 0o777 == 0o644
    assert serve_with_bind(lab, zone.path).dig(NEW.name) == ["10.0.0.1"]
    assert lab.coredns(zone_directory=zone.path.parent).dig(NEW.name) == ["10.0.0.1"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n\n",
        "; Transfer failed.\n",
        "$ORIGIN example.com.\n$TTL 1h\n",
        HANDWRITTEN.partition("2h 30M")[0],
        HANDWRITTEN.partition("3\n\nWWW")[0],
    ],
    ids=["empty", "blanks", "comment", "directives", "cut in the SOA", "cut in an address"],
)
def test_what_a_failed_export_leaves_is_refused(zone, lab, text):
    zone.path.write_text(text)
    with pytest.raises(Denied, match="restore it"):
        zone.swap(new=[NEW])
    entry = {"type": "zonefile", "directory": str(zone.path.parent), "zones": [ZONE]}
    if not text:
        result = lab.run("status", "--config", lab.config(entry))
        assert result.returncode == 1
        assert "no SOA" in result.stdout + result.stderr
    assert zone.path.read_text() == text
    zone.path.unlink()
    zone.swap(new=[NEW])
    assert by_dnspython(zone.path.read_text()) == zone.read()


def test_a_server_that_reads_by_an_acl_keeps_its_access(zone):
    zone.path.write_text(HANDWRITTEN)
    # Tag, rights and id of the owner, the user 53, the group, the mask and the others.
    entries = (1, 6, -1), (2, 4, 53), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(zone.path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    zone.swap(new=[NEW])
    assert os.getxattr(zone.path, "system.posix_acl_access") == acl


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(zone, encoding, newline):
    zone.path.write_text(HANDWRITTEN, encoding=encoding, newline=newline)
    assert zone.read() == by_dnspython(HANDWRITTEN)
    zone.swap(new=[NEW])
    edited = HANDWRITTEN.replace("41 ", "42 ") + "\nnew.example.com.\t60\tIN\tA\t10.0.0.1\n"
    assert zone.path.read_bytes() == edited.replace("\n", newline).encode()


def test_a_replaced_set_keeps_its_place_and_its_comment(zone, lab):
    old = rrset(WWW, "A", "192.0.2.1", "192.0.2.2")
    zone.swap([old], [rrset(WWW, "A", "10.0.0.1")])
    zone.swap([rrset(WWW, "A", "10.0.0.1")], [rrset(WWW, "A", "10.0.0.2")])
    expected = f"\n\n; the old web server\n{WWW}\t60\tIN\tA\t10.0.0.2\n{WWW}    AAAA 2001"
    assert expected in zone.path.read_text()
    bind = serve_with_bind(lab, zone.path)
    assert (bind.dig(WWW), bind.dig(WWW, "AAAA")) == (["10.0.0.2"], ["2001:db8::1"])
    assert bind.serial() == 43


@given(st.sampled_from([HANDWRITTEN, WITHOUT_DEFAULT_TTL]), st.randoms(use_true_random=False))
def test_no_edit_changes_another_set(text, random):
    """Lines take their owner and TTL from those above them, which may change or go."""
    document = Document(ZONE, text)
    expected = {
        (r.name, r.type): r for r in document.all_sets() if (r.name, r.type) != (ZONE, "SOA")
    }
    editable = [key for key in expected if key != (ZONE, "NS")]
    for key in random.choices(editable, k=6):
        if key in expected and random.random() < 0.5:
            expected[key] = rrset(*key, *expected[key].values, ttl=random.randrange(99))
            document.put(expected[key])
        else:
            expected.pop(key, None)
            document.delete(*key)
        document.raise_serial()
        assert by_dnspython(document.render()) == plain(expected.values())
    assert plain(Document(ZONE, document.render()).all_sets()) == plain(document.all_sets())


@given(
    st.integers(0, len(HANDWRITTEN)), st.integers(0, 9), st.text('$@();"\\#. \n\tA09é²', max_size=4)
)
def test_a_damaged_file_raises_only_our_error(at, cut, junk):
    text = HANDWRITTEN[:at] + junk + HANDWRITTEN[at + cut :]
    with suppress(InvalidInput):
        assert Document(ZONE, text).render() == text.removesuffix("\n") + "\n"


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=3))
def test_any_txt_value_is_one_line_that_reads_back(strings):
    assert round_trips(rrset(WWW, "TXT", txt_from_strings(strings)))


@pytest.mark.parametrize(
    "record",
    [
        rrset(NEW.name, "TXT", '"x"\nevil 60 IN A 192.0.2.66'),
        rrset(NEW.name, "TXT", '"x" ('),
        rrset(NEW.name, "CNAME", "a.example.net. ; x"),
        rrset("$INCLUDE x.example.com.", "A", "10.0.0.1"),
        rrset("www.example.net.", "A", "10.0.0.1"),
        rrset(ZONE, "CNAME", WWW),
    ],
)
def test_a_record_that_would_spoil_the_file_is_rejected(zone, record):
    with pytest.raises(Rejected):
        zone.swap(new=[record])
    assert zone.path.read_text() == HANDWRITTEN


def test_an_underscore_that_would_stop_bind_is_unsupported_unless_allowed(tmp_path):
    record, strict = rrset("_a.example.com.", "A", "10.0.0.1"), Zone(tmp_path)
    with pytest.raises(Unsupported, match="checkNames"):
        strict.provider.shape(strict.zone, record)
    assert Zone(tmp_path, check_names=False).provider.shape(strict.zone, record) == record


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b"\nx A 10.0.0", "line 24: '10.0.0' is not an IPv4 address"),
        (b"\nx AA 10.0.0.1", "line 24: 'AA' is not a record type"),
        (b"\nx MX mail", "not a value of type MX"),
        (b'\nx CAA 0 issue a "b"', "not a value of type CAA"),
        (b"\nx 1h30 A 10.0.0.1", "'1h30' is not a time"),
        (b'\nx TXT "open', 'stray "'),
        (b"\nx TXT ( a\nb", "line 24: a parenthesis is never closed"),
        (b"\nx 60", "no type"),
        (b"\n$INCLUDE other.zone", r"line 24: \$INCLUDE other.zone: cannot find"),
        (b"\n$INCLUDE example.com.zone example.com.", "includes itself"),
        (b"\n$GENERATE 9-1 h$ A 10.0.0.$", r"write \$GENERATE like"),
        (b"\n$GENERATE 1-300 h$ A 10.0.0.$", "'10.0.0.256' is not an IPv4 address"),
        (b"\n$GENERATE 1-2 h${x} A 10.0.0.$", "not an offset"),
        (b"\n$GENERATE 1-9999999999 h$ A 10.0.0.1", "over 200,000 records"),
        (b"\nexample.com. SOA a b 1 2 3 4 5", "2 SOA records"),
        (bytes(100), "NUL"),
        (b"\n\x1b[32mx\x1b[0m A 10.0.0.1", "line 24: .* escape codes"),
    ],
)
def test_a_corrupt_file_names_the_cause_and_is_left_alone(zone, damage, cause):
    zone.read()
    zone.path.write_bytes(HANDWRITTEN.encode() + damage)
    for call in (zone.read, lambda: zone.swap(new=[NEW])):
        with pytest.raises(Denied, match=cause) as raised:
            call()
        assert str(zone.path) in str(raised.value)
    assert zone.path.read_bytes() == HANDWRITTEN.encode() + damage
    zone.path.write_text(HANDWRITTEN)
    assert zone.read() == by_dnspython(HANDWRITTEN)


def test_a_line_with_no_break_spaces_is_refused(zone):
    zone.path.write_text(HANDWRITTEN + "\nnew\u00a0A\u00a010.0.0.1\n")
    with pytest.raises(Denied, match=r"line [0-9]+: "):
        zone.read()


def test_quoted_service_parameters_are_read_and_kept(zone):
    text = HANDWRITTEN + '\nh HTTPS 1 . alpn="h2,h3" key65000="a b= " port=443\n'
    zone.path.write_text(text)
    assert zone.read() == by_dnspython(text)
    zone.swap(new=[NEW])
    assert zone.path.read_text().startswith(text.replace("41 ", "42 "))


@pytest.mark.parametrize("new", [[], [rrset("ns1.example.com.", "CNAME", "lb.example.net.")]])
def test_the_zones_name_server_keeps_an_address(zone, new):
    """BIND would not load the file again."""
    old = rrset("ns1.example.com.", "A", "192.0.2.53", ttl=300)
    with pytest.raises(Rejected, match="name server"):
        zone.swap([old], new)
    assert zone.path.read_text() == HANDWRITTEN
    zone.swap([old], [rrset(old.name, "AAAA", "fd00::53")])


def test_a_signed_file_is_not_edited(zone):
    signature = "RRSIG SOA 13 2 60 20300101000000 20200101000000 1 example.com. AAAA"
    zone.path.write_text(f"{HANDWRITTEN}\n{ZONE} {signature}\n")
    with pytest.raises(Denied, match="signed"):
        zone.swap(new=[NEW])


@pytest.mark.parametrize(
    ("serial", "then"),
    [
        (1, 2),
        (2**32 - 1, 1),
        (2020010207, 2026031400),
        (2026031400, 2026031401),
        (2026031499, 2026031500),
        (1773446400, 1773446401),
    ],
)
def test_serials(serial, then):
    assert next_serial(serial, "20260314") == then


def test_mode_and_symbolic_link_are_kept(tmp_path):
    target = tmp_path / "db.example"
    target.write_text(HANDWRITTEN)
    target.chmod(0o640)
    (tmp_path / "zones").mkdir()
    zone = Zone(tmp_path / "zones")
    zone.path.symlink_to(target)
    zone.swap(new=[NEW])
    assert zone.path.is_symlink()
    assert NEW.name in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_full_disk_loses_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    assert run(["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", disk]).returncode == 0
    try:
        zone = Zone(disk)
        zone.path.write_text(HANDWRITTEN)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(2**20))
        with pytest.raises(Denied, match=r"No space left.*free some space"):
            zone.swap(new=[NEW])
        assert zone.path.read_text() == HANDWRITTEN
        assert zone.read() == by_dnspython(HANDWRITTEN)
        (disk / "filler").unlink()
        zone.swap(new=[NEW])
        assert sorted(os.listdir(disk)) == [".example.com.zone.lock", "example.com.zone"]
    finally:
        run(["umount", disk])


def test_a_lock_that_is_never_released_ends_the_write(zone, tmp_path):
    with open(tmp_path / ".example.com.zone.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(Unavailable, match="another writer"):
            Zone(tmp_path, timeout=0.05).swap(new=[NEW])
        assert zone.read() == by_dnspython(HANDWRITTEN)


def test_an_edit_that_keeps_size_and_time_is_seen(zone):
    zone.read()
    before = zone.path.stat()
    zone.path.write_text(HANDWRITTEN.replace("192.0.2.53", "192.0.2.54"))
    os.utime(zone.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ("ns1.example.com.", "A", 300, ("192.0.2.54",)) in zone.read()


def test_an_editors_save_during_a_write_is_not_overwritten(zone):
    saved = HANDWRITTEN + "\nlate A 192.0.2.9\n"
    with patch("os.fsync", lambda _: zone.path.write_text(saved)), pytest.raises(Conflict):
        zone.swap(new=[NEW])
    assert zone.path.read_text() == saved


WRITER = """
import itertools, sys
from protodns.providers.zonefile import ZoneFileSettings
from protodns.model.records import Change, RecordSet
from protodns.providers.zonefile import ZoneFileProvider

provider = ZoneFileProvider(ZoneFileSettings(directory=sys.argv[1], zones=("example.com.",)))
for number in itertools.count():
    name = f"{sys.argv[2]}-{number}.example.com."
    sets = RecordSet(name, "A", 60, ("10.0.0.1",)), RecordSet(name, "TXT", 60, ('"x"',))
    provider.apply(provider.zones()[0], [Change(name, (), sets)])
    print(name, flush=True)
"""


def test_processes_that_race_and_are_killed_lose_no_write(tmp_path, lab):
    zone = Zone(tmp_path / "zones")
    writers = [
        lab.start(Process([sys.executable, "-c", WRITER, zone.path.parent, name], lab.path(name)))
        for name in "abc"
    ]
    for writer in writers:
        writer.wait_for_output("-3.example.com.")
        writer.kill()
    zone.swap(new=[NEW])
    stored = {(name, kind) for name, kind, *_ in by_dnspython(zone.path.read_text())}
    acknowledged = {name for writer in writers for name in writer.output.split()}
    with_marker = {name for name, kind in stored if kind == "TXT"}
    assert (
        acknowledged <= with_marker == {name for name, kind in stored if kind == "A"} - {NEW.name}
    )


def test_the_records_of_a_usual_start_are_read_without_dnspythons_slow_parser(monkeypatch):
    monkeypatch.delattr("dns.rdata.from_text")
    name = "x.example.com."
    usual = {"A": "10.0.0.1", "AAAA": "2001:db8::1", "CNAME": "lb.example.net.", "TXT": '"x"'}
    assert round_trips(*(rrset(name, kind, value) for kind, value in usual.items()))
