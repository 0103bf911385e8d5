"""Queries and zone transfers show what a real BIND stores, or raise."""

import itertools
from contextlib import closing

import dns.message
import pytest

from protodns.model.records import Change
from protodns.providers.errors import Conflict, Denied, Unavailable
from tests.contract.protodns_contract.client import plain, rrset
from tests.contract.relay import Relay
from tests.contract.rfc2136_support import WWW, bind_with_access, connect, create
from tests.lab import eventually

TRICKY = """
    * A 10.0.0.1
    www A 10.0.0.1
    www AAAA fd00::1
    www TXT "x" "\\200"
    www MX 10 Mail.Example.NET.
    www CAA 0 issue "caf\\195\\169"
    *.apps CNAME www
    apps A 10.0.0.2
    real.apps CNAME www
    dangling CNAME nowhere.example.net.
    leaf.empty A 10.0.0.3
    away NS ns.away
    ns.away A 10.0.0.4
    cut NS ns.example.net.
    moved DNAME example.net.
    child NS ns.lab.test.
"""
LABELS = """
    * www absent *.absent apps *.apps real.apps x.apps y.x.apps dangling empty leaf.empty
    cut x.cut x.moved x.child
"""
NAMES = [f"{label}.example.com." for label in LABELS.split()]
MANY = "\n".join(f"h{index} A 10.1.{index // 250}.{index % 250}" for index in range(3000))


@pytest.fixture(scope="module")
def tricky(module_lab):
    return module_lab.bind({"example.com": TRICKY, "child.example.com": "x A 10.0.0.5"})


def stored(provider, zone, names):
    return plain(record for record in provider.read_zone(zone) if record.name in names)


def test_queries_see_through_wildcards_aliases_and_delegations(tricky):
    with closing(Relay(tricky)) as relay:
        provider, zone = connect(tricky.provider(server=relay.server))
        read = plain(provider.read_names(zone, NAMES))
        assert "AXFR" not in relay.asked()
        assert read == stored(provider, zone, NAMES)
    assert len(read) == 12
    assert tricky.serial() == 1


def test_a_name_that_queries_cannot_show_is_read_by_transfer(tricky):
    provider, zone = connect(tricky.provider())
    names = ["ns.away.example.com.", "away.example.com.", "child.example.com.", zone.name]
    assert plain(provider.read_names(zone, names)) == stored(provider, zone, names)
    assert len(stored(provider, zone, names)) == 5


def test_without_a_transfer_right_names_are_read_or_the_cause_is_given(lab):
    access = 'allow-update { key "default-key"; }; allow-transfer { none; };'
    provider, zone = connect(bind_with_access(lab, access, {"example.com": TRICKY}).provider())
    assert len(provider.read_names(zone, NAMES)) == 12
    with pytest.raises(Denied, match=r"ns\.away.*allow-transfer"):
        provider.read_names(zone, ["ns.away.example.com."])
    with pytest.raises(Denied, match=r"REFUSED.*allow-transfer"):
        provider.read_zone(zone)


def test_a_key_that_may_only_read_sees_through_wildcards(lab):
    access = 'allow-transfer { key "default-key"; };'
    provider, zone = connect(bind_with_access(lab, access, {"example.com": TRICKY}).provider())
    assert plain(provider.read_names(zone, NAMES)) == stored(provider, zone, NAMES)


def test_plain_names_cost_only_queries(lab):
    bind = lab.bind({"example.com": ["www A 10.0.0.1", "_owner.www TXT ours"]})
    with closing(Relay(bind)) as relay:
        provider, zone = connect(bind.provider(server=relay.server))
        assert len(provider.read_names(zone, [WWW, f"_owner.{WWW}", "absent.example.com."])) == 2
        assert relay.asked() == ["SOA", "ANY", "ANY", "ANY", "ANY", "CNAME"]


def test_a_server_with_minimal_any_is_asked_type_by_type(lab):
    def minimal(wire):
        reply = dns.message.from_wire(wire)
        if not reply.opcode() and reply.question[0].rdtype.name == "ANY":
            del reply.answer[1:]
        return reply.to_wire()

    access = "allow-update { any; }; allow-transfer { any; };"
    bind = bind_with_access(lab, access, {"example.com": TRICKY})
    with closing(Relay(bind, minimal)) as relay:
        provider, zone = connect(bind.provider(server=relay.server, tsigKeyFile=None))
        read = plain(provider.read_names(zone, NAMES))
    assert read == stored(*connect(bind.provider()), NAMES)


def test_rereads_fetch_only_the_differences(lab):
    bind = lab.bind({"example.com": MANY})
    with closing(Relay(bind)) as relay:
        provider, zone = connect(bind.provider(server=relay.server))
        assert len(provider.read_zone(zone)) == len(provider.read_zone(zone)) == 3002
        bind.set(WWW, "A", "10.0.0.1", "10.0.0.2")
        bind.set("h1.example.com", "A")
        bind.set("h2.example.com", "A", "10.1.0.2", ttl=5)
        bind.set(WWW, "A", "10.0.0.2", "10.0.0.3")
        fresh, _ = connect(bind.provider())
        assert plain(provider.read_zone(zone)) == plain(fresh.read_zone(zone))
        many = [f"h{index}.example.com." for index in range(1000)]
        assert len(provider.read_names(zone, many)) == 999
        assert relay.asked() == ["AXFR", "IXFR", "IXFR", "IXFR"]


def test_a_lost_race_costs_no_copy_of_the_zone(lab):
    bind = lab.bind()
    with closing(Relay(bind)) as relay:
        provider, zone = connect(bind.provider(server=relay.server))
        provider.read_zone(zone)
        bind.set(WWW, "A", "10.0.0.7")
        with pytest.raises(Conflict):
            provider.apply(zone, [create(WWW)])
        assert rrset(WWW, "A", "10.0.0.7") in provider.read_zone(zone)
        assert relay.asked().count("AXFR") == 1


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_zone_that_was_rebuilt_is_copied_again(lab, writes):
    """Its serial is lower, or the same after a conflict, or higher with other differences."""
    before, after = lab.bind(), lab.bind({"example.com": "www A 10.0.0.9"})
    with closing(Relay(before)) as relay:
        after.stop()
        after.key_file.write_text(before.key_file.read_text())
        after.keys, after.key = before.keys, before.key
        after.start()
        provider, zone = connect(before.provider(server=relay.server))
        provider.apply(zone, [create("old.example.com.")])
        provider.read_zone(zone)
        relay.target = (after.address, after.port)
        for number in range(writes):
            after.set(WWW, "A", f"10.0.1.{number}")
        if writes == 1:
            with pytest.raises(Conflict):
                provider.apply(zone, [create(WWW)])
        fresh, _ = connect(after.provider())
        assert plain(provider.read_zone(zone)) == plain(fresh.read_zone(zone))


def test_a_server_that_keeps_no_differences_sends_the_zone(lab):
    bind = lab.bind(options="provide-ixfr no;")
    provider, zone = connect(bind.provider())
    provider.read_zone(zone)
    bind.set(WWW, "A", "10.0.0.1")
    assert rrset(WWW, "A", "10.0.0.1") in provider.read_zone(zone)


def test_a_transfer_that_is_cut_off_raises(lab):
    bind = lab.bind({"example.com": MANY})
    count = itertools.count()
    with closing(Relay(bind, lambda wire: None if next(count) == 1 else wire)) as relay:
        provider, zone = connect(bind.provider(server=relay.server))
        with pytest.raises(Unavailable, match="before its answer was complete"):
            provider.read_zone(zone)
        assert len(provider.read_zone(zone)) == 3002


def test_a_signed_zone_reads_and_changes_like_any_other(lab):
    bind = lab.bind(zone_options="dnssec-policy default; inline-signing no;")
    eventually(lambda: bind.dig("example.com", "NSEC"))
    provider, zone = connect(bind.provider())
    provider.read_zone(zone)
    alias = rrset(WWW, "CNAME", "lb.example.net.")
    provider.apply(zone, [create(WWW)])
    provider.apply(zone, [Change(WWW, create(WWW).new, (alias,))])
    assert (
        plain(provider.read_names(zone, [WWW])) == stored(provider, zone, [WWW]) == plain([alias])
    )


# BIND takes these, and dnspython does not.
ODD = """
    www A 10.0.0.1
    www TLSA 3 1 1 01234567
    www TXT "after"
    svc SVCB 0 svc.example.net. alpn=h2
"""


def test_a_malformed_foreign_record_hides_no_other(lab):
    bind = lab.bind({"example.com": ODD})
    provider, zone = connect(bind.provider())
    listed = stored(provider, zone, [WWW])
    assert [record[1] for record in listed] == ["A", "TLSA", "TXT"]
    assert plain(provider.read_names(zone, [WWW])) == listed
    provider.apply(zone, [create("new.example.com.")])
    bind.set(WWW, "TLSA")
    fresh, _ = connect(bind.provider())
    assert plain(provider.read_zone(zone)) == plain(fresh.read_zone(zone))


def test_a_malformed_record_excuses_no_wrong_signature(lab):
    bind = lab.bind({"example.com": ODD})
    with closing(Relay(bind, lambda wire: wire.replace(b"after", b"other"))) as relay:
        provider, zone = connect(bind.provider(server=relay.server))
        with pytest.raises(Unavailable, match="signature of an answer"):
            provider.read_zone(zone)
        with pytest.raises(Unavailable, match="signature of an answer"):
            provider.read_names(zone, [WWW])
