"""What either release stored opens in the other with no write, and their agents cooperate."""

import json

import pytest

from tests.contract import backends
from tests.lab import holds_for
from tests.lab.plane import API, NEW, OLD, PEERS, Client, Plane, etcd_name, srv_set

SOURCES = ["pod", "service", "ingress", "dnsendpoint", "gateway", "istio"]
RELEASED_BACKENDS = ["clouddns", "coredns", "rfc2136", "route53", "webhook", "zonefile"]


@pytest.fixture(params=RELEASED_BACKENDS)
def backend(request, tmp_path):
    with backends.load(request.param)(tmp_path) as running:
        if request.param == "webhook":
            running.standin.needs_labels = False  # The release sends none.
        yield running


@pytest.mark.parametrize("external_dns", [{}, {"write": True, "legacy": True}], ids=["", "txt"])
def test_upgrade_and_rollback_write_nothing(released, current, backend, external_dns, tmp_path):
    def config(name, **sections):
        path = tmp_path / f"{name}.json"
        common = {"cluster": "c1.example.com", "providers": [backend.config()]}
        path.write_text(json.dumps(common | sections))
        return path

    controller = config(
        "controller",
        registry={"externalDns": external_dns},
        controller={"sources": SOURCES, "annotations": ["kops", "external-dns"]},
    )
    fixed = [{"name": "bastion.c1.example.com", "targets": ["lb.example.net"]}]
    agent = config("agent", bootstrap={"api": {"healthCheck": "none"}, "records": fixed})

    def publish(release, state):
        """The names that it wrote, and the zone afterwards."""
        log = ""
        if backend.capabilities.compare_and_swap:
            host = ["--member", "a/a,b", "--internal-ip", "10.99.0.11", "--state-dir", state]
            result = release.run("agent", "--once", "--config", agent, *host)
            assert result.returncode == 0, result.stderr
            log = result.stderr
        report = release.program("publish", controller)
        assert not report["failed"]
        return report["written"] + [line for line in log.splitlines() if " wrote " in line], report

    zones = []
    for first, second in ((released, current), (current, released)):
        state = tmp_path / f"state-{len(zones)}"
        written, report = publish(first, state)
        saved = {path.name: path.read_bytes() for path in state.glob("*")}
        assert "web.example.com." in written
        assert publish(second, state) == ([], report | {"written": []})
        assert {path.name: path.read_bytes() for path in state.glob("*")} == saved
        assert backend.answer("web.example.com.", "A") == ["192.0.2.1", "192.0.2.2"]
        zones.append((report["stored"], saved))
        assert second.run("cleanup", "--yes", "--config", controller).returncode == 0
        assert backend.answer("web.example.com.", "A") == []
    assert zones[0] == zones[1], "both releases must write the same bytes"


def test_old_and_new_agents_work_side_by_side(released, current, lab):
    plane = Plane(lab)

    def start(release, member, address):
        host = plane.host(member, address).serve()
        host.agent = release.daemon(lab, *host.arguments())
        return host

    start(released, "a", OLD["a"])
    old_b, old_c = start(current, "b", OLD["b"]), start(released, "c", OLD["c"])
    plane.expect(API, OLD.values())
    plane.expect(PEERS, srv_set("abc"), "SRV")
    with Client(plane.dns) as client:
        # Each release replaces a host of the other, which then stands down.
        start(released, "b", NEW["b"])
        start(current, "c", NEW["c"])
        plane.expect(API, [OLD["a"], NEW["b"], NEW["c"]])
        for host in (old_b, old_c):
            host.agent.wait_for_output("this host was replaced")
            plane.expect(etcd_name(host.member), [NEW[host.member]])
        drain = ["drain", "--config", plane.config, "--member", "a"]
        assert current.run(*drain, "--no-wait").returncode == 0
        plane.expect(API, [NEW["b"], NEW["c"]])
        assert released.run(*drain, "--undo").returncode == 0
        plane.expect(API, [OLD["a"], NEW["b"], NEW["c"]])
    assert all(client.history)
    serial = plane.dns.serial("example.com")
    holds_for(lambda: plane.dns.serial("example.com"), serial, seconds=4)
