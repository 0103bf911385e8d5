"""Real etcd members find each other through the names that agents publish."""

from tests.lab import black_hole, eventually, holds_for
from tests.lab.plane import OLD, PLACEHOLDER, Plane, etcd_name


def test_members_started_seconds_apart_with_no_gate_form_one_cluster(lab):
    plane = Plane(lab, lab.bind(["example.com"], port=53))
    members = []
    with black_hole(PLACEHOLDER):
        for member, address in OLD.items():
            plane.host(member).start()
            members.append(lab.etcd_member(member, address))
            eventually(
                lambda m=member: restart_failed(members) and plane.dns.dig(etcd_name(m)), [address]
            )
            if member == "a":
                holds_for(lambda: restart_failed(members) and not members[0].ready(), seconds=3)
            elif member == "b":
                eventually(lambda: all_ready(members), timeout=90)
        eventually(lambda: all_ready(members), timeout=90)

    cluster_id, _ = members[0].members()
    urls = [f"https://{etcd_name(member)}:2380" for member in OLD]
    assert [etcd.members() for etcd in members] == [(cluster_id, urls)] * 3
    members[0].etcdctl("put", "greeting", "hello")
    assert members[2].etcdctl("get", "greeting", "--print-value-only") == "hello\n"


def restart_failed(members):
    """As systemd or the kubelet would: etcd exits if it starts before its own name resolves."""
    return [etcd.start(wait=False) for etcd in members]


def all_ready(members):
    return all(etcd.ready() for etcd in restart_failed(members))


def test_the_gate_opens_when_this_hosts_agent_has_published(lab):
    plane = Plane(lab, lab.bind(["example.com"], port=53))
    a, b = plane.host("a"), plane.host("b")
    gate_a, gate_b = (lab.daemon(*host.arguments("wait")) for host in (a, b))
    gate_a.wait_for_output("waiting")

    a.start()
    assert gate_a.wait() == 0
    gate_b.wait_for_output(PLACEHOLDER)
    assert gate_b.running
    b.start()
    assert gate_b.wait() == 0

    successor = plane.host("b", "10.99.0.22")
    gate = lab.daemon(*successor.arguments("wait"))
    gate.wait_for_output(b.address)
    successor.start()
    assert gate.wait() == 0
