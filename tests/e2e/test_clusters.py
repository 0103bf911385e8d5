"""Two clusters with one config, a cluster that is built again, and one that is restored."""

import shutil
import time

import pytest

from tests.e2e.controller_kit import HOSTNAME, ZONE, Monitored, balancer, expect, role
from tests.e2e.operator_kit import THREE_MEMBERS, Operator, marker
from tests.e2e.test_dns_controller import KOPS_ROLE
from tests.e2e.test_external_dns import CHART_RULES, answers
from tests.lab import eventually, holds_for
from tests.lab.etcd import Etcd
from tests.lab.kube import Kube
from tests.lab.objects import service
from tests.lab.plane import API, A
from tests.standins.route53 import Route53StandIn

OLD, NEW = "192.0.2.1", "192.0.2.2"
# The least time that a cluster has to answer.
INTERVAL = 5
QUICK = {"interval": f"{INTERVAL}s"}


@pytest.fixture(scope="module")
def second_server(module_lab):
    return module_lab.api_server("10.99.0.251", port=6443)


@pytest.fixture
def twin(second_server):
    """The client of a second cluster."""
    revision = second_server.revision()
    yield second_server.kube
    second_server.remove_objects_since(revision)


def addresses(bind):
    found = bind.records().items()
    return {name.partition(".")[0]: values for (name, kind), values in found if kind == "A"}


def reasons(document):
    return {problem["reason"] for problem in document["problems"]}


def test_a_twin_only_adds_names_and_takes_over_once_the_first_is_gone(lab, kube, twin):
    bind = lab.bind([ZONE])
    operator = Operator(lab, bind.provider(), twin, controller=QUICK)
    first_names = {f"n{n}": [OLD] for n in range(10)}
    kube.apply(*(balancer(label, OLD) for label in first_names))
    first = Monitored(lab, bind, kube.kubeconfig(), **QUICK)
    eventually(lambda: addresses(bind), first_names)

    # What a deposed leader of the same cluster writes late is simply cleaned up.
    for label in ("late1", "late2"):
        bind.set(f"_protodns.{label}.{ZONE}", "TXT", marker())
        bind.set(f"{label}.{ZONE}", "A", OLD)
    eventually(lambda: addresses(bind), first_names)
    assert "warning" not in first.process.output

    second = Monitored(lab, bind, twin.kubeconfig(), **QUICK).wait_ready()
    holds_for(lambda: addresses(bind), first_names, seconds=2)
    twin.apply(balancer("n0", NEW), balancer("own", NEW))
    both = first_names | {"own": [NEW]}
    eventually(lambda: addresses(bind), both)
    holds_for(lambda: addresses(bind), both, seconds=1.5 * INTERVAL)
    for controller in (first, second):
        controller.process.wait_for_output("another cluster")
    status = operator.json("status")
    assert (reasons(status), len(status["names"])) == ({"SharedOwnerId"}, 11)
    assert operator.json("explain", f"n0.{ZONE}")["cause"] == "SharedOwnerId"

    first.process.kill()
    eventually(lambda: addresses(bind), {"n0": [NEW], "own": [NEW]})
    assert reasons(operator.json("status")) == set()


def test_a_rebuilt_cluster_takes_over_by_repeated_passes_or_on_release(lab, kube, twin):
    bind = lab.bind([ZONE])
    kube.apply(balancer("web", OLD), balancer("old", OLD))
    twin.apply(balancer("web", NEW), balancer("new", NEW))
    before = Operator(lab, bind.provider(), kube, controller=QUICK)
    rebuilt = Operator(lab, bind.provider(), twin, controller={"interval": "1h"})
    before.sync()

    began = time.monotonic()
    rebuilt.sync()
    assert addresses(bind) == {"web": [OLD], "old": [OLD], "new": [NEW]}
    eventually(lambda: rebuilt.sync() or addresses(bind), {"web": [NEW], "new": [NEW]})
    assert time.monotonic() - began >= INTERVAL

    # The other way round the wait would take an hour.
    # Until the recorded cluster has been asked, there is no wait to end.
    assert "release it by name" in before.run("plan", status=2)
    assert "Found nothing" in before.run("release", "--yes")
    before.sync()
    assert addresses(bind) == {"web": [NEW], "old": [OLD], "new": [NEW]}
    assert "would make this cluster the recorded one" in before.run("plan", status=2)
    following = before.json("release")["afterTakeover"]
    assert {one["name"].partition(".")[0]: one["action"] for one in following} == {
        "web": "update",
        "new": "delete",
    }
    assert f"- new.{ZONE}" in before.run("release", "--yes")
    before.sync()
    assert addresses(bind) == {"web": [OLD], "old": [OLD]}

    rebuilt.sync()
    before.run("cleanup", "--yes")
    assert bind.records() == {}


def test_a_twins_controller_keeps_out_of_the_api_names(lab, kube, twin):
    bind = lab.bind([ZONE])
    first, second = (
        Operator(lab, bind.provider(), cluster, bootstrap=THREE_MEMBERS) for cluster in (kube, twin)
    )
    kube.apply(balancer("web", OLD))
    first.publish("a", A)
    first.sync()
    published = bind.dig(API)
    assert "10.99.0.250" in published

    second.sync()

    assert (bind.dig(API), bind.dig(f"web.{ZONE}")) == (published, [OLD])


def test_two_drop_ins_keep_their_own_sets_and_names_under_their_originals_rbac(lab, kube, twin):
    def once(command, cluster, rules, *flags):
        account = cluster.as_account(command, "kube-system", rules=rules)
        flags = [*flags, "--kubeconfig", account.kubeconfig()]
        if command == "dns-controller":
            return lab.daemon(*flags, command=command, env=aws.env())
        result = lab.run(*flags, "--once", command=command, env=aws.env())
        assert result.returncode == ("SharedOwnerId" in result.stdout)
        return result.stdout

    for cluster, colour, address in ((kube, "blue", OLD), (twin, "green", NEW)):
        weighted = {
            HOSTNAME: f"www.{ZONE}",
            "external-dns.kubernetes.io/set-identifier": colour,
            "external-dns.kubernetes.io/aws-weight": "1",
        }
        cluster.apply(service("www", address, annotations=weighted), balancer(colour, address))
    with Route53StandIn() as aws:
        zone = aws.add_zone(ZONE)
        flags = ["--provider=aws", "--source=service", "--policy=sync", "--txt-owner-id=both"]
        logs = [once("external-dns", c, CHART_RULES, *flags) for c in (kube, twin, kube, twin)]
        sets = {s.set_id: list(s.values) for s in zone.sets(f"www.{ZONE}") if s.type == "A"}
        assert sets == {"blue": [OLD], "green": [NEW]}
        assert ["SharedOwnerId" in log for log in logs] == [False, True, True, True]

        flags = [f"--zone={ZONE}", "--owner-id=kops"]
        once("dns-controller", kube, KOPS_ROLE, *flags)
        eventually(answers(aws, "blue"), [OLD])
        once("dns-controller", twin, KOPS_ROLE, *flags).wait_for_output("another cluster")
        eventually(answers(aws, "green"), [NEW])
        holds_for(answers(aws, "blue"), [OLD], seconds=1)


def test_an_install_in_one_namespace_is_known_by_its_service_account(lab, kube, twin):
    bind = lab.bind([ZONE])

    def install(cluster, address):
        account = cluster.as_account("protodns", "team")
        cluster.apply(
            *role("team", "services", account=("team", "protodns")),
            balancer("web", address, namespace="team"),
        )
        eventually(lambda: account.list("Service", "team"))
        only = {"namespaces": ["team"], "sources": ["service"], "events": False}
        only |= {"serviceTypes": ["LoadBalancer"]}
        return (Operator(lab, bind.provider(), who, controller=only) for who in (account, cluster))

    (first, admin), (second, _) = install(kube, OLD), install(twin, NEW)
    labels = [f"n{n}" for n in range(12)]
    kube.apply(*(balancer(label, OLD, namespace="team") for label in labels))
    first.sync()
    assert admin.run("plan") == "Up to date.\n"

    for label in labels:
        kube.delete("Service", label, "team")
    assert len(admin.json("plan", status=2)["held"]) == 12
    admin.run("release", "--yes")
    assert "SharedOwnerId" not in first.run("controller", "--once")
    assert "SharedOwnerId" in second.run("controller", "--once")
    assert addresses(bind) == {"web": [OLD]}


def test_doctor_warns_of_a_user_who_cannot_tell_which_cluster_it_is(lab, api_server, kube):
    operator = Operator(lab, lab.bind([ZONE]).provider())
    powerless = Kube(kube.url, kube.ca_file, api_server.token, lab.directory)
    shown = operator.run("doctor", "--kubeconfig", powerless.kubeconfig(), status=1)
    assert "cannot tell which cluster this is" in shown


def test_etcd_is_restored_under_a_running_api_server(lab, second_server, twin):
    bind, etcd = lab.bind([ZONE]), second_server.etcd
    everything = {f"n{n}": [OLD] for n in range(50)}
    services = [balancer(label, OLD) for label in everything]
    twin.apply(*services[:5])
    etcd.stop()
    snapshot = shutil.copytree(etcd.directory / "data", lab.path("snapshot"))
    etcd.start()
    eventually(lambda: twin.apply(*services[5:]))
    controller = Monitored(lab, bind, twin.kubeconfig()).wait_ready()
    eventually(lambda: addresses(bind), everything)
    revision = second_server.revision()

    etcd.stop()
    shutil.rmtree(etcd.directory / "data")
    shutil.copytree(snapshot, etcd.directory / "data")
    # As etcd's manual advises for Kubernetes: a higher revision, with all before it compacted.
    # That is done on another port, so the API server sees only the result.
    aside = lab.start(Etcd(etcd.directory))
    while int(aside.call("kv/put", key="AQ==")["header"]["revision"]) < revision + 100:
        pass
    aside.call("kv/compaction", revision=revision + 100, physical=True)
    aside.stop()
    etcd.start()

    eventually(lambda: controller.metric("held_names"), 45, timeout=60)
    assert addresses(bind) == everything
    twin.delete("Service", "n0")
    expect(bind, "n0", [])
