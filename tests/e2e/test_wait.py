"""The gate before etcd, on real DNS servers."""

from pathlib import Path

import pytest

from protodns.agent import gate
from protodns.agent.gate import Gate
from protodns.cli.host_options import read_host_settings
from protodns.model.clock import Clock
from protodns.model.values import PLACEHOLDER_V4
from tests.lab import CLUSTER
from tests.lab.bind import zone_text

DOMAIN = f"internal.{CLUSTER}."
HERE = "10.99.0.11"
BOOTSTRAP = {"etcd": [{"members": ["a", "b"]}, {"name": "events", "members": ["b"]}]}
PEERS = f"_etcd-server-ssl._tcp.{DOMAIN}"
CLIENTS = f"_etcd-client-ssl._tcp.{DOMAIN}"


def srv(port, members="ab"):
    return [f"0 0 {port} etcd-{member}.{DOMAIN}" for member in members]


WHOLE = {
    (PEERS, "SRV"): srv(2380),
    (CLIENTS, "SRV"): srv(4001),
    (f"etcd-a.{DOMAIN}", "A"): [HERE],
    (f"etcd-b.{DOMAIN}", "A"): [PLACEHOLDER_V4],
}
WHOLE_LINES = [f"{name} {kind} {value}" for (name, kind), vs in WHOLE.items() for value in vs]


def publish(bind, records=WHOLE, **options):
    for (name, kind), values in records.items():
        bind.set(name, kind, *values, **options)


def wait(config, *more):
    return ["wait", "--config", config, "--member", "a", "--internal-ip", HERE, *more]


def gate_for(lab, *providers, clock=None):
    config = lab.config(*providers, bootstrap=BOOTSTRAP)
    return Gate(read_host_settings(config, member="a", internal_ips=(HERE,)), clock or Clock())


def test_the_resolver_is_asked_only_once_the_zone_is_right(lab):
    primary = lab.bind()
    resolver = lab.bind(port=53, options="querylog yes;")
    waiting = lab.daemon(*wait(lab.config(primary.provider(), bootstrap=BOOTSTRAP)))
    waiting.wait_for_output(f"authoritative server {primary.server}, {PEERS} has no SRV records")
    assert "query: _etcd" not in resolver.output
    publish(primary)
    waiting.wait_for_output("at the system's resolver")
    assert "query: _etcd" in resolver.output and waiting.running
    publish(resolver)
    assert waiting.wait() == 0


@pytest.fixture(scope="module")
def primary(module_lab):
    return module_lab.bind()


@pytest.mark.parametrize(
    ("name", "kind", "values", "reason"),
    [
        (PEERS, "SRV", srv(2380, "a"), f"lacks etcd-b.{DOMAIN} port 2380"),
        (PEERS, "SRV", srv(4001), f"lacks etcd-a.{DOMAIN} port 2380"),
        (PEERS, "SRV", srv(2380, "abc"), f"target etcd-c.{DOMAIN} has no address"),
        (CLIENTS, "SRV", [], f"{CLIENTS} has no SRV records"),
        (f"etcd-b.{DOMAIN}", "A", [], f"target etcd-b.{DOMAIN} has no address"),
        (f"etcd-a.{DOMAIN}", "A", [], f"gives no address, but this host is {HERE}"),
        (f"etcd-a.{DOMAIN}", "A", [PLACEHOLDER_V4], f"gives {PLACEHOLDER_V4}, but"),
        (f"etcd-a.{DOMAIN}", "A", [HERE, "10.99.0.21"], "10.99.0.21, but"),
    ],
)
def test_each_reason_is_named(lab, primary, name, kind, values, reason):
    publish(primary, WHOLE | {(name, kind): values})
    assert reason in gate_for(lab, primary.provider()).why_not_ready()


def test_a_timeout_gives_the_cause(lab):
    config = lab.config(lab.bind().provider(), bootstrap=BOOTSTRAP)
    result = lab.run(*wait(config, "--timeout", "0"))
    assert result.returncode == 1
    assert f"{PEERS} has no SRV records" in result.stderr.splitlines()[-1]
    assert "error: DNS is not ready after 0s" in result.stderr


def test_the_internal_view_is_the_one_that_counts(lab):
    bind = lab.bind(views=("internal", "external"))
    lab.bind({"example.com": WHOLE_LINES}, port=53)
    subject = gate_for(lab, bind.provider("external"), bind.provider("internal"))
    assert "has no SRV records" in subject.why_not_ready()
    publish(bind, view="internal")
    assert subject.why_not_ready() == ""


def test_a_zone_file_is_read_before_its_server_is_asked(lab):
    coredns = lab.coredns(["example.com"], port=53)
    subject = gate_for(lab, coredns.provider())
    assert subject.why_not_ready().startswith("in zone example.com.")
    coredns.kill()
    Path(coredns.zone_directory, "example.com.zone").write_text(zone_text(WHOLE_LINES))
    coredns.start()
    assert subject.why_not_ready() == ""


class SteppedClock(Clock):
    time = 0.0

    def now(self):
        return self.time


def test_an_unreadable_zone_does_not_keep_etcd_down_for_ever(lab):
    resolver = lab.bind(port=53)
    clock = SteppedClock()
    subject = gate_for(lab, resolver.provider(tsigKeyFile="lost.key"), clock=clock)
    assert "lost.key" in subject.why_not_ready()
    clock.time += gate.ZONE_OUTAGE_GRACE
    assert "at the system's resolver" in subject.why_not_ready()
    publish(resolver)
    assert subject.why_not_ready() == ""


def test_a_name_outside_every_zone(lab):
    subject = gate_for(lab, {"type": "zonefile", "zones": ["example.org"]})
    assert f"no zone covers etcd-a.{DOMAIN}" in subject.why_not_ready()


def test_with_no_etcd_there_is_nothing_to_wait_for(lab):
    config = lab.config({"type": "zonefile", "zones": ["example.com"]}, bootstrap={"etcd": []})
    assert lab.run(*wait(config)).returncode == 0
