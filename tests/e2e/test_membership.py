"""Changing the declared members, host by host."""

from tests.lab import holds_for
from tests.lab.plane import (
    API,
    OLD,
    PEERS,
    PLACEHOLDER,
    A,
    B,
    C,
    Client,
    Plane,
    etcd_name,
    srv_set,
)

D, E = "10.99.0.14", "10.99.0.15"


def roll_out(hosts, config):
    for host in hosts:
        host.start(config=config).agent.wait_for_output(f"member {host.member} is published")


def test_growing_from_three_to_five_and_shrinking_again(lab):
    plane = Plane(lab)
    hosts = plane.boot()
    before = set(plane.dns.records())
    five = plane.configure(members="abcde", generation=1)
    three = plane.configure(members="abc", generation=2)
    added = [plane.host("d", D).serve(), plane.host("e", E).serve()]

    with Client(plane.dns, PEERS, "SRV") as peers, Client(plane.dns) as api:
        roll_out(added[:1], five)
        assert plane.dns.dig(etcd_name("e")) == [PLACEHOLDER]
        holds_for(plane.dns.serial, plane.dns.serial(), seconds=2)
        roll_out([*hosts, added[1]], five)
        assert [plane.dns.dig(etcd_name(m)) for m in "abcde"] == [[A], [B], [C], [D], [E]]

        roll_out(hosts[:1], three)
        for host in added:
            host.agent.wait_for_output("does not declare this member")
        plane.expect(API, OLD.values())
        roll_out(hosts[1:], three)
        assert added[0].once(config=five).returncode == 1
        holds_for(plane.dns.serial, plane.dns.serial(), seconds=2)

    assert peers.history == [srv_set("abc"), srv_set("abcde"), srv_set("abc")]
    assert api.history == [[A, B, C], [A, B, C, D], [A, B, C, D, E], [A, B, C]]
    assert set(plane.dns.records()) == before


def test_another_list_at_the_same_generation_is_reported_and_changes_nothing(lab):
    plane = Plane(lab)
    plane.host("a").publish()
    result = plane.host("b").once(config=plane.configure(members="abcde"))
    assert "generation" in result.stderr
    assert plane.dns.dig(PEERS, "SRV") == srv_set("abc")
    assert plane.dns.dig(etcd_name("b")) == [B]


def test_the_agent_reports_where_real_etcd_differs_from_the_srv_set(lab):
    etcd = lab.etcd(name="etcd-a")
    plane = Plane(lab, etcd=[{"members": ["a", "b", "c"], "endpoints": [etcd.url]}])
    plane.host("a").start().agent.wait_for_output(etcd.peer_url.removeprefix("http://"))
    assert plane.dns.dig(PEERS, "SRV") == srv_set("abc")
