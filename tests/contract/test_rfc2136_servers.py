"""Where real Knot and PowerDNS differ from BIND: their refusals and their answers to ANY."""

import base64
from contextlib import closing

import pytest

from protodns.providers.errors import Denied, Rejected
from tests.contract.backends.knot import KnotBackend
from tests.contract.protodns_contract.client import plain, rrset
from tests.contract.relay import Relay
from tests.contract.rfc2136_support import WWW, connect, create
from tests.contract.test_pipeline import Cluster
from tests.contract.test_rfc2136 import calls
from tests.contract.test_rfc2136_reads import NAMES, TRICKY, stored
from tests.lab.powerdns import GRANTS

LOOPS = """
    ping CNAME pong
    pong CNAME ping
    self CNAME self
    *.circle CNAME x.circle
    referred CNAME x.cut
"""
LOOPING = [f"{label}.example.com." for label in ("ping", "self", "a.circle", "referred")]
ZONES = {"example.com": TRICKY + LOOPS, "child.example.com": "x A 10.0.0.5"}
MAY_TRANSFER = """
  - id: protodns-read
    key: default-key
    action: transfer
"""
# As docs/providers/rfc2136.md has it.
MAY_UPDATE = """
  - id: protodns-write
    key: default-key
    action: update
    update-owner: name
    update-owner-match: sub-or-equal
    update-owner-name: [c1.example.com.]
    update-type: [A, AAAA, CNAME, SRV, TXT]
"""


@pytest.fixture(scope="module", params=["knot", "powerdns"])
def server(request, module_lab):
    return getattr(module_lab, request.param)(ZONES)


def test_queries_show_what_is_stored_and_a_cname_loop_spoils_no_read(server):
    names = NAMES + LOOPING
    with closing(Relay(server)) as relay:
        provider, zone = connect(server.provider(server=relay.server))
        read = plain(provider.read_names(zone, names))
        assert "AXFR" not in relay.asked()
        assert read == stored(provider, zone, names)
    assert len(read) == 15
    provider, zone = connect(server.provider())
    hidden = ["*.circle.example.com.", "ns.away.example.com."]
    assert plain(provider.read_names(zone, hidden)) == stored(provider, zone, hidden)


def test_a_wrong_key_is_named(server, tmp_path):
    right, wrong = server.key_file.read_text(), base64.b64encode(b"x" * 32).decode()
    provider, zone = connect(server.provider(tsigKeyFile=str(tmp_path / "key")))
    for text, cause in [
        (right.replace(server.secret, wrong), "another secret"),
        (right.replace("default-key", "other"), "does not know the key other|no such key"),
    ]:
        (tmp_path / "key").write_text(text)
        for call in calls(provider, zone):
            with pytest.raises(Denied, match=cause):
                call()


@pytest.mark.parametrize("name", ["example.net", "no-zone.www.example.com"])
def test_a_missing_zone_is_named(server, name):
    for call in calls(*connect(server.provider(zones=[name]))):
        with pytest.raises(Denied, match="'zones'"):
            call()


def test_no_key_is_denied_with_the_cure(server):
    transfer, _, write = calls(*connect(server.provider(tsigKeyFile=None)))
    for call in (transfer, write):
        with pytest.raises(Denied, match=r"no tsigKeyFile.*acl"):
            call()


@pytest.mark.parametrize("kind", ["knot", "powerdns"])
def test_a_missing_right_is_named_and_the_other_is_enough(lab, kind):
    if kind == "knot":
        reader, writer = lab.knot(ZONES, acl=MAY_TRANSFER), lab.knot(ZONES, acl=MAY_UPDATE)
    else:
        reader = lab.powerdns(ZONES, grants=["TSIG-ALLOW-AXFR"])
        writer = lab.powerdns(ZONES, grants=GRANTS.keys() - {"TSIG-ALLOW-AXFR"})
    change = create("api.c1.example.com.")
    provider, zone = connect(reader.provider())
    assert plain(provider.read_names(zone, NAMES)) == stored(provider, zone, NAMES)
    with pytest.raises(Denied, match=r"an update of .*acl \(Knot\).*TSIG-ALLOW-DNSUPDATE"):
        provider.apply(zone, [change])

    provider, zone = connect(writer.provider())
    provider.apply(zone, [change])
    assert plain(provider.read_names(zone, change.touched_names())) == plain(change.new)
    with pytest.raises(Denied, match=r"a transfer of .*acl \(Knot\) or TSIG-ALLOW-AXFR"):
        provider.read_zone(zone)


def test_a_name_that_knots_acl_forbids_costs_only_itself(lab):
    with KnotBackend(lab.path("backend"), acl=MAY_TRANSFER + MAY_UPDATE) as backend:
        allowed = [f"n{index}.c1.example.com." for index in range(20)]
        records = [rrset(name, "A", "10.0.0.1") for name in (*allowed[:7], WWW, *allowed[7:])]
        (problem,) = Cluster(backend, "acl").run(*records).problems
        assert problem.name == WWW
        assert f"does not accept {WWW}" in problem.message
        assert "acl" in problem.message
        assert all(backend.answer(name, "A") == ["10.0.0.1"] for name in allowed)

        provider, zone = connect(backend.config())
        batch = [create("a.example.com."), create("b.c1.example.com."), create("c.example.com.")]
        with pytest.raises(Rejected) as raised:
            provider.apply(zone, batch)
        assert raised.value.names == {"a.example.com.", "c.example.com."}


def test_knot_reads_400_names_in_a_few_requests_each(lab):
    lines = [f"h{index} A 10.0.0.1" for index in range(300)]
    lines += [f"h{index} AAAA fd00::1" for index in range(0, 300, 3)]
    lines += ["h7 MX 1 mail.example.net.", "h7 TXT x"]
    knot = lab.knot({"example.com": lines})
    names = [f"h{index}.example.com." for index in range(400)]
    with closing(Relay(knot)) as relay:
        provider, zone = connect(knot.provider(server=relay.server, timeout=60))
        read = plain(provider.read_names(zone, names))
        assert len(relay.asked()) < 3.2 * len(names)
        assert "AXFR" not in relay.asked()
    assert read == stored(*connect(knot.provider()), set(names))
