"""Two clusters behind one name, each with an API server and a network of its own."""

import pytest
import yaml

from protodns.service.health import EVICT_AFTER
from protodns.service.probes import DEADLINE
from tests.e2e.controller_kit import EXTERNAL, ZONE, without_cluster_record
from tests.e2e.sharing_kit import (
    CHECK,
    DOMAIN,
    EAST,
    FAILOVER_AFTER,
    SHOP,
    WEST,
    Cluster,
    lines,
    marker_of,
)
from tests.lab import REPOSITORY, Site, black_hole, eventually, holds_for, program, run
from tests.lab.objects import service
from tests.lab.plane import Client

BOTH = [EAST, WEST]
PROMISED_SLACK = 15


class Pair:
    def __init__(self, lab, kube, sites):
        self.lab = lab
        self.west_server = lab.api_server("10.99.2.250", wait=False)
        self.bind = lab.bind([ZONE], address="10.99.0.53")
        lab.coredns([], forward={ZONE: self.bind.server}, port=53)  # `explain` asks the resolver
        provider = self.bind.provider()
        self.east = Cluster(lab, provider, kube, "east", EAST).serve()
        self.west = Cluster(lab, provider, self.west_server.kube, "west", WEST).serve()
        self.sites = dict(zip((self.east, self.west), sites, strict=True))

    def start(self, cluster):
        site = self.sites[cluster]
        site.run(lambda: cluster.start(site.address))

    def answer(self):
        return self.bind.dig(SHOP)

    def firing_alerts_are(self, *alerts):
        """Prometheus's own judgement of what east serves now, if that lasted for two minutes."""
        page = self.east.pages.page("/metrics").data.decode().splitlines()
        samples = (line.rpartition(" ") for line in page if line.startswith("protodns_"))
        query = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "2m",
            "exp_samples": [{"labels": f'{{alertname="{a}"}}', "value": 1} for a in alerts],
        }
        test = {
            "input_series": [{"series": s, "values": f"{v}x2"} for s, _, v in samples],
            "promql_expr_test": [query],
        }
        path, rules = self.lab.path("alerts", ".yaml"), REPOSITORY / "controller/alerts.yaml"
        path.write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
        result = run([program("promtool"), "test", "rules", path])
        assert result.returncode == 0, result.stdout + result.stderr
        return True


@pytest.fixture
def pair(lab, kube):
    with Site() as east, Site() as west:
        yield Pair(lab, kube, (east, west))


def test_a_name_outlives_a_cluster_and_is_never_empty(pair):
    pair.east.ask()
    pair.start(pair.east)
    eventually(pair.answer, [EAST])
    private = marker_of(pair.bind)
    with Client(pair.bind, SHOP) as client:
        a_second_cluster_joins(pair)
        a_partition_evicts_nobody(pair)
        a_cluster_dies_whole_and_returns(pair)
        with_every_target_dead_an_answer_stays(pair)
        a_dead_controller_alone_changes_nothing(pair)
        a_cluster_that_is_gone_is_removed(pair)
        pair.east.ask()
        eventually(lambda: marker_of(pair.bind), private)
    assert client.history[:4] == [[EAST], BOTH, [EAST], BOTH]
    assert client.history[-2:] == [BOTH, [EAST]]
    assert all(client.history)
    eventually(
        lambda: without_cluster_record(pair.bind),
        {(f"{SHOP}.", "A"), (f"_protodns.{SHOP}.", "TXT")},
    )


def a_second_cluster_joins(pair):
    pair.east.share()
    pair.west_server.wait_ready()
    pair.west.share()
    pair.start(pair.west)
    eventually(pair.answer, BOTH)
    eventually(lambda: pair.east.claims("west", "in"), 1)
    serial = pair.bind.serial()
    holds_for(pair.bind.serial, serial, seconds=FAILOVER_AFTER + 1, interval=0.2)
    pair.firing_alerts_are()
    assert set(pair.west.target.requests) == {("/healthz", None)}


def a_partition_evicts_nobody(pair):
    east, west, before = pair.east, pair.west, marker_of(pair.bind)
    with (
        black_hole(WEST, source=pair.sites[east].address),
        black_hole(EAST, source=pair.sites[west].address),
    ):
        east.await_event("shop", "HealthInDoubt", f"keeps {WEST} of west")
        west.await_event("shop", "HealthInDoubt", f"keeps {EAST} of east")
        holds_for(pair.answer, BOTH, seconds=FAILOVER_AFTER + 1, interval=0.2)
    for cluster in (east, west):
        eventually(lambda c=cluster: c.pages.metric("problems"), 0, interval=0.2)
    assert marker_of(pair.bind) == before


def a_cluster_dies_whole_and_returns(pair):
    east, west = pair.east, pair.west
    with black_hole(WEST):
        west.controller.kill()
        pair.west_server.pause()
        eventually(pair.answer, [EAST], timeout=FAILOVER_AFTER + PROMISED_SLACK)
        the_failover_is_told(pair)
    pair.west_server.resume()
    pair.start(west)
    eventually(pair.answer, BOTH, timeout=PROMISED_SLACK)
    eventually(lambda: east.pages.metric("problems"), 0, interval=0.2)


def the_failover_is_told(pair):
    east = pair.east
    east.await_event("shop", "Failover", f"{WEST} of west, which failed its check")
    eventually(lambda: (east.claims("east", "in"), east.claims("west", "evicted")), (1, 1))
    assert east.pages.metric("failovers_total") == 1
    assert east.pages.metric("failovers_total", 'owner="west"') == 1
    pair.firing_alerts_are("ProtodnsFailover")

    claims = east.json("status")["shared"]
    facts = ("owner", "state", "answers", "targets", "down", "changedBy", "check")
    assert [[claim[fact] for fact in facts] for claim in claims] == [
        ["east", "in", True, [EAST], [], "", CHECK],
        ["west", "evicted", False, [WEST], [WEST], "east", CHECK],
    ]
    shown = lines(east.run("status"))
    assert f"{SHOP}. external east 0 in - {EAST}" in shown
    assert f"{SHOP}. external west 0 evicted east {WEST} (down)" in shown
    explained = east.json("explain", SHOP)
    assert explained["zones"][0]["shared"] == claims
    assert explained["cause"] == "Served"
    claim = f"west: evicted; {WEST} (down) (priority 0, {CHECK}, changed by east)"
    assert claim in lines(east.run("explain", SHOP))


def with_every_target_dead_an_answer_stays(pair):
    clusters = pair.east, pair.west
    for cluster in clusters:
        cluster.target.status = 500
    for cluster in clusters:
        cluster.await_event("shop", "NoHealthyTarget", "keeps an answer")
    eventually(lambda: pair.east.claims("east", "out") + pair.east.claims("west", "out"), 2)
    eventually(lambda: pair.firing_alerts_are("ProtodnsSharedNameDown"), interval=0.5)
    for cluster in clusters:
        cluster.target.status = 200
    eventually(lambda: pair.east.claims("east", "in") + pair.east.claims("west", "in"), 2)
    assert pair.answer() == BOTH


def a_dead_controller_alone_changes_nothing(pair):
    pair.west.controller.kill()
    time_to_evict = EVICT_AFTER + DEADLINE + FAILOVER_AFTER
    holds_for(pair.bind.serial, pair.bind.serial(), seconds=time_to_evict, interval=0.2)


def a_cluster_that_is_gone_is_removed(pair):
    assert "Removed 1 claim of west" in pair.east.run("cleanup", "--claims-of", "west", "--yes")
    assert pair.answer() == [EAST]
    assert "west" not in str(pair.bind.records())
    eventually(lambda: pair.east.claims("west", "in"), 0)


def test_with_no_check_peers_evict_by_the_port_and_only_its_own_cluster_returns(lab, kube):
    bind, unprobed = lab.bind([ZONE]), f"www.{DOMAIN}"
    east, west = (
        Cluster(lab, bind.provider(), kube, *who) for who in (("east", EAST), ("west", WEST))
    )
    for cluster in (east, west):
        shared = {EXTERNAL: SHOP, "protodns.io/shared": "true"}
        ports = [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "web", "port": 443}]
        kube.apply(
            service(
                "shop", cluster.address, namespace=cluster.owner, annotations=shared, ports=ports
            )
        )
        cluster.share(unprobed, health_check="none")
        cluster.start()
    east.serve()
    # Nothing listens in west, but west is alive, and does not probe itself.
    east.await_event("shop", "HealthInDoubt", f"keeps {WEST} of west")
    assert bind.dig(SHOP) == BOTH

    west.controller.kill()
    eventually(lambda: bind.dig(SHOP), [EAST], timeout=FAILOVER_AFTER + PROMISED_SLACK)
    west.serve()  # A stranger has the address now.
    time_to_be_trusted = EVICT_AFTER + 2 * DEADLINE
    holds_for(lambda: bind.dig(SHOP), [EAST], seconds=time_to_be_trusted, interval=0.2)
    assert bind.dig(unprobed) == BOTH

    west.start()
    eventually(lambda: bind.dig(SHOP), BOTH)
