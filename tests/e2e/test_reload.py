"""SIGHUP: a good config takes effect with no changed answer, and a bad one changes nothing."""

import signal

import pytest
import yaml

from tests.e2e.controller_kit import ZONE, balancer, expect
from tests.lab import eventually, free_port, holds_for
from tests.lab.listening import ListeningDaemon, Pages
from tests.lab.plane import API, NEW, PEERS, A, Client, Plane, etcd_name, srv_set
from tests.standins.route53 import Route53StandIn


def edit(config, **sections):
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | sections))


def reload(process, outcome="the config was reloaded"):
    before = process.output.count(outcome)
    process.send(signal.SIGHUP)
    eventually(lambda: process.output.count(outcome), before + 1)


def test_an_agent_keeps_its_slot_through_bad_and_good_configs(lab):
    plane = Plane(lab)
    host = plane.host("a").serve()
    agent = ListeningDaemon(lab, *host.arguments())
    plane.expect(API, [A])
    eventually(lambda: agent.page("/readyz").status, 200)
    good = plane.config.read_text()
    absent_key = [plane.dns.provider(tsigKeyFile="absent.key")]

    with Client(plane.dns) as client:
        for mistake, cause in (
            ({"typo": 1}, "unknown key 'typo'"),
            ({"providers": absent_key}, "absent.key"),
            ({"ownerId": "other"}, "a change to ownerId needs a restart"),
        ):
            edit(plane.config, **mistake)
            reload(agent.process, cause)
            assert (agent.metric("config_reload_failed"), agent.page("/readyz").status) == (1, 200)
            plane.config.write_text(good)

        plane.config.write_text(plane.configure("abcd", generation=1).read_text())
        reload(agent.process)
        plane.expect(PEERS, srv_set("abcd"), "SRV")

    assert client.history == [[A]]
    assert (agent.metric("config_reload_failed"), agent.metric("config_generation")) == (0, 1)
    assert "epoch 2" not in agent.process.output
    serial = plane.dns.serial()
    edit(plane.config, controller={"interval": "1h"})
    reload(agent.process)
    holds_for(plane.dns.serial, serial, seconds=1)


@pytest.mark.parametrize("flag", ["--reclaim", "--state-dir=/proc/none"])
def test_a_reload_does_not_give_a_replaced_host_its_slot_back(lab, flag):
    plane = Plane(lab)
    old = plane.host("a").start(flag).agent
    plane.expect(etcd_name("a"), [A])
    plane.host("a", NEW["a"]).publish()
    old.wait_for_output("was replaced")

    edit(plane.config, controller={"interval": "1h"})
    reload(old)

    eventually(lambda: old.output.count("was replaced") > 1)
    holds_for(lambda: plane.dns.dig(etcd_name("a")), [NEW["a"]], seconds=1)


def test_the_pages_move_unless_the_new_port_is_taken(lab):
    plane = Plane(lab)
    first, second = (f"127.0.0.1:{free_port()}" for _ in range(2))
    edit(plane.config, agent={"listen": first})
    agent = plane.host("a").start().agent
    agent.wait_for_output("is published")

    edit(plane.config, agent={"listen": plane.dns.server})
    reload(agent, "cannot listen")
    assert Pages(first).metric("config_reload_failed") == 1
    edit(plane.config, agent={"listen": second})
    reload(agent)
    assert Pages(second).page("/healthz").status == 200
    with pytest.raises(AssertionError, match="refused"):
        Pages(first).page("/healthz")


def test_a_controller_keeps_its_lease_through_bad_and_good_configs(lab, kube):
    bind = lab.bind([ZONE])
    kube.apply(balancer("web", "192.0.2.1"), balancer("shop", "192.0.2.2", namespace="shop"))
    section = {"leaseName": "ours", "namespaces": ["default"]}
    config = lab.config(bind.provider(), controller=section)
    daemon = ListeningDaemon(
        lab, "controller", "--config", config, "--kubeconfig", kube.kubeconfig()
    )
    expect(bind, "web", ["192.0.2.1"])
    lease = kube.get("Lease", "ours", "kube-system")["spec"]

    with Client(bind, f"web.{ZONE}") as client:
        for mistake, cause in (
            ({"labelFilter": "a b c"}, "labelFilter"),
            ({"leaseName": "other"}, "a change to the Lease needs a restart"),
        ):
            edit(config, controller=section | mistake)
            reload(daemon.process, cause)
        assert daemon.metric("config_reload_failed") == 1
        kube.apply(balancer("meanwhile", "192.0.2.3"))
        expect(bind, "meanwhile", ["192.0.2.3"])
        assert bind.dig(f"shop.{ZONE}") == []

        edit(config, controller={"leaseName": "ours"})
        reload(daemon.process)
        expect(bind, "shop", ["192.0.2.2"])
        kube.delete("Service", "meanwhile", "default")
        expect(bind, "meanwhile", [])

    assert client.history == [["192.0.2.1"]]
    now = kube.get("Lease", "ours", "kube-system")["spec"]
    assert now | {"renewTime": ""} == lease | {"renewTime": ""}
    assert (daemon.metric("leader"), daemon.metric("config_reload_failed")) == (1, 0)
    assert daemon.process.stop() == 0


def test_a_reload_that_would_delete_many_names_is_held(lab, kube):
    bind = lab.bind([ZONE])
    kube.apply(*(balancer(f"web{number}", "192.0.2.1") for number in range(12)))
    config = lab.config(bind.provider(), controller={"leaderElection": False})
    daemon = ListeningDaemon(
        lab, "controller", "--config", config, "--kubeconfig", kube.kubeconfig()
    )
    eventually(lambda: daemon.metric("owned_names"), 12)
    serial = bind.serial()

    edit(config, controller={"leaderElection": False, "labelFilter": "team=none"})
    reload(daemon.process)

    eventually(lambda: daemon.metric("held_names"), 12)
    assert bind.serial() == serial


def test_the_drop_in_reloads_its_config(lab, kube):
    kube.apply(balancer("web", "192.0.2.1"))
    with Route53StandIn() as aws:
        zone = aws.add_zone(ZONE)
        config = lab.config({"type": "route53"}, excludeDomains=[f"web.{ZONE}"])
        words = ("--config", config, "--kubeconfig", kube.kubeconfig(), "--update-interval=1")
        daemon = lab.daemon(*words, command="dns-controller", env=aws.env())
        eventually(lambda: aws.counts["ListHostedZones"])
        assert not zone.written_at

        edit(config, excludeDomains=[])
        reload(daemon)

        eventually(lambda: zone.written_at)
