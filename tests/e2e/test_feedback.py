"""What a developer learns with kubectl alone, on a real API server."""

import copy
import time

import pytest

from protodns.config.loader import load_settings
from protodns.controller.feedback import Feedback
from protodns.controller.kube.client import Client
from protodns.controller.once import read_cluster, run_pass
from protodns.engine.pipeline import Pipeline
from protodns.model.clock import Clock
from tests.e2e.controller_kit import (
    DNS_ENDPOINT,
    DNS_ENDPOINT_CRD,
    HOSTNAME,
    ZONE,
    Monitored,
    balancer,
    dns_endpoint,
    expect,
)
from tests.e2e.operator_kit import marker
from tests.lab import eventually, holds_for, program, run
from tests.lab.objects import custom_resource_definition, service

ADDRESS = "192.0.2.1"
GATEWAY_API = "gateway.networking.k8s.io"
QUICK = {"minEventSyncInterval": "50ms", "annotations": ["kops", "external-dns"]}


@pytest.fixture
def bind(lab):
    return lab.bind([ZONE])


def described(kube, kind, name, namespace="default"):
    """The lines of Events that `kubectl describe` ends with."""
    command = [program("kubectl"), "--kubeconfig", kube.kubeconfig(), "describe", kind, name]
    return (
        run([*command, "-n", namespace]).stdout.partition("\nEvents:")[2].strip().splitlines()[2:]
    )


def reasons(kube, name):
    events = kube.list("Event", fieldSelector=f"involvedObject.name={name},source=protodns")
    events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [event["reason"] for event in events]


def named(name, address=ADDRESS, more=None, **spec):
    annotations = {HOSTNAME: f"{name}.{ZONE}", **(more or {})}
    return service(name, address, annotations=annotations, labels={"dns": "yes"}, **spec)


def gateway_object(kind, name, spec, status):
    metadata = {"name": name, "namespace": "default", "labels": {"dns": "yes"}}
    head = {"apiVersion": f"{GATEWAY_API}/v1", "kind": kind, "metadata": metadata}
    return head | {"spec": spec, "status": status}


def route(verdict):
    parent, conditions = {"name": "edge"}, [{"type": "Accepted", "status": verdict}]
    spec = {"hostnames": [f"route.{ZONE}"], "parentRefs": [parent]}
    status = {"parents": [{"parentRef": parent, "conditions": conditions}]}
    return gateway_object("HTTPRoute", "route", spec, status)


def test_describe_gives_the_cause_of_a_missing_name_and_then_the_all_clear(lab, bind, kube):
    for kind in ("Gateway", "HTTPRoute"):
        kube.apply(custom_resource_definition(GATEWAY_API, kind, f"{kind.lower()}s", "v1"))
    listeners = {"listeners": [{"name": "web", "port": 80, "protocol": "HTTP"}]}
    kube.apply(gateway_object("Gateway", "edge", listeners, {"addresses": [{"value": ADDRESS}]}))
    for name in ("unmarked", "owned"):
        bind.set(f"{name}.{ZONE}", "A", "192.0.2.99")
    bind.set(f"_protodns.owned.{ZONE}", "TXT", marker("another"))
    # The deletion guard holds a listing's change of this many names to another object.
    inherited = [f"old{number}.{ZONE}" for number in range(11)]
    for name in inherited:
        bind.set(name, "A", "192.0.2.99")
        bind.set(f"_protodns.{name}", "TXT", marker(more=" s=SeAAAAAAAA"))
    kube.apply(heir := named("heir", more={HOSTNAME: ",".join(inherited)}))
    greedy = named("greedy", more={HOSTNAME: f"a.{ZONE},b.{ZONE}"}, namespace="other")
    kube.apply(named("first", more={HOSTNAME: f"taken.{ZONE}"}, namespace="other"))
    settings = {"sources": ["service", "gateway"], "routeKinds": ["HTTPRoute"], "interval": "2s"}
    settings["namespaceQuota"] = {"other": 2}
    Monitored(lab, bind, kube.kubeconfig(), labelFilter="dns", **settings, **QUICK).wait_ready()

    prefix = HOSTNAME.removesuffix("hostname")
    misspelt, filtered = named("misspelt"), named("filtered")
    misspelt["metadata"]["annotations"] = {f"{prefix}hostnmae": f"misspelt.{ZONE}"}
    filtered["metadata"]["labels"] = {}
    causes = [
        (named("inner", type="ClusterIP"), "NotPublished", "it is a ClusterIP Service"),
        (misspelt, "InvalidAnnotation", f"write {HOSTNAME}"),
        (route("False"), "NotPublished", "Gateway/default/edge has not accepted it"),
        (filtered, "Ignored", "controller.labelFilter"),
        (named("left", more={f"{prefix}controller": "x"}), "Ignored", "leaves it to 'x'"),
        (named("pending", ()), "NoAddress", "no load balancer address"),
        (named("invalid", more={HOSTNAME: f"a..{ZONE}"}), "InvalidName", f"a..{ZONE}"),
        (named("nowhere", more={HOSTNAME: "a.example.org"}), "NoZone", "none of the zones"),
        (named("odd", more={f"{prefix}odd": "1"}), "UnsupportedAnnotation", "/odd"),
        (named("ref", more={"protodns.io/target-ref": "Service/no"}), "BrokenReference", "/no"),
        (named("paused", more={"protodns.io/paused": "true"}), "Paused", "to resume"),
        (named("loop", more={f"{prefix}target": f"loop.{ZONE}"}), "CnameLoop", "leads back"),
        (named("api", more={HOSTNAME: f"api.internal.c1.{ZONE}"}), "ReservedName", "api.internal"),
        (named("second", more={HOSTNAME: f"taken.{ZONE}"}), "OtherNamespace", "taken"),
        (named("unmarked"), "UnmarkedRecord", "protodns adopt"),
        (named("owned"), "OtherOwner", "another"),
        (named("refused", more={HOSTNAME: f"an_odd.{ZONE}"}), "Rejected", "underscore"),
        (heir, "Held", "protodns release"),
        (greedy, "LimitExceeded", "namespaceQuota"),
    ]
    kube.apply(*(obj for obj, _, _ in causes))
    for obj, reason, words in causes:
        name = obj["metadata"]["name"]
        eventually(lambda name=name: reasons(kube, name)[-1:], [reason])
        lines = described(kube, obj["kind"], name, obj["metadata"]["namespace"])
        assert any(reason in line and words in line for line in lines)
        assert "Published" not in reasons(kube, name)

    for name, kind in (("unmarked", "A"), ("owned", "A"), ("_protodns.owned", "TXT")):
        bind.set(f"{name}.{ZONE}", kind)
    kube.apply(route("True"))
    for old in (obj["metadata"] for obj, _, _ in causes if obj["kind"] == "Service"):
        name, namespace = old["name"], old["namespace"]
        annotations = dict.fromkeys(old["annotations"]) | {HOSTNAME: f"{name}.{ZONE}"}
        kube.patch("Service", name, {"metadata": {"annotations": annotations}}, namespace)
        kube.apply(named(name, namespace=namespace))
    for name in (obj["metadata"]["name"] for obj, _, _ in causes):
        eventually(lambda name=name: reasons(kube, name)[-1], "Published")
        assert bind.dig(f"{name}.{ZONE}") == [ADDRESS]
    assert f"published owned.{ZONE}" in described(kube, "Service", "owned")[-1]


def test_a_problem_that_returns_and_an_outage_are_each_told(lab, bind, kube):
    Monitored(lab, bind, kube.kubeconfig(), **QUICK).wait_ready()
    told = []
    for address, reason in 2 * (((), "NoAddress"), (ADDRESS, "Published")):
        kube.apply(named("web", address))
        eventually(
            lambda: [r for r in reasons(kube, "web") if r != "KeptLastGood"],
            told := [*told, reason],
        )
    bind.stop()
    kube.apply(named("late"))
    eventually(lambda: reasons(kube, "late"), ["ProviderError"])
    bind.start()
    eventually(lambda: reasons(kube, "late"), ["ProviderError", "Published"])


@pytest.mark.parametrize("has_conditions", [False, True])
def test_the_status_tells_published_from_blocked(lab, bind, kube, has_conditions):
    definition = copy.deepcopy(DNS_ENDPOINT_CRD)
    if not has_conditions:  # As external-dns ships it.
        status = {"type": "object", "properties": {"observedGeneration": {"type": "integer"}}}
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {
            "status": status
        }
    bind.set(f"game.{ZONE}", "A", "192.0.2.99")
    kube.apply(definition, dns_endpoint("game", ADDRESS))
    Monitored(lab, bind, kube.kubeconfig(), sources=["dnsendpoint"], interval="1s", **QUICK)

    def is_now(observed, *ready):
        def status():
            found = kube.get(DNS_ENDPOINT, "game").get("status", {})
            conditions = [(c["status"], c["reason"]) for c in found.get("conditions", ())]
            return found.get("observedGeneration"), conditions

        eventually(status, (observed, [ready] * has_conditions))

    is_now(0, "False", "UnmarkedRecord")
    bind.set(f"game.{ZONE}", "A")
    is_now(1, "True", "Published")
    kube.apply(dns_endpoint("game", "no address"))
    eventually(lambda: "InvalidValue" in reasons(kube, "game"))
    is_now(1, "False", "InvalidValue")
    kube.apply(dns_endpoint("game", "192.0.2.2"))
    is_now(3, "True", "Published")
    assert bind.dig(f"game.{ZONE}") == ["192.0.2.2"]


class Later(Clock):
    ahead = 0

    def wall(self):
        return time.time() + self.ahead


def test_a_restart_repeats_no_good_news_and_a_warning_outlasts_its_event(lab, bind, kube):
    kube.apply(*(balancer(f"n{number}", ADDRESS) for number in range(60)), balancer("bad", ()))
    settings = load_settings(lab.config(bind.provider()))
    client, clock = Client(kube.kubeconfig()), Later()
    run_pass(read_cluster(client, settings), Pipeline(settings))

    pipeline = Pipeline(settings)
    cluster = read_cluster(client, settings)
    assert run_pass(cluster, pipeline).changes == []
    feedback = Feedback(client, cluster, pipeline, clock)
    for _ in range(2):
        for _ in range(3):
            feedback.report(lambda: True)
        (event,) = kube.list("Event", fieldSelector="source=protodns")
        assert event["reason"] == "NoAddress"
        kube.delete("Event", event["metadata"]["name"])  # As the API server does after an hour.
        clock.ahead += 1800

    def all_reasons():
        return [event["reason"] for event in kube.list("Event", fieldSelector="source=protodns")]

    Monitored(lab, bind, kube.kubeconfig()).wait_ready()
    eventually(all_reasons, ["NoAddress"])
    holds_for(all_reasons, ["NoAddress"], seconds=2.5)


def test_a_load_balancers_addresses_are_followed_and_a_hanging_one_delays_nothing(lab, bind, kube):
    cloud = lab.bind(["lb.test"], address="10.99.0.53")
    silent = lab.bind(["silent.test"], address="10.99.0.54")
    lab.coredns([], forward={"lb.test": cloud.server, "silent.test": silent.server}, port=53)
    silent.pause()
    cloud.set("a.lb.test", "A", ADDRESS, ttl=1)
    cloud.set("a.lb.test", "AAAA", "2001:db8::1", ttl=1)
    resolve = {"protodns.io/resolve": "true"}
    kube.apply(named("web", "a.lb.test", resolve), named("hung", "a.silent.test", resolve))
    Monitored(lab, bind, kube.kubeconfig(), **QUICK)
    expect(bind, "web", ["2001:db8::1"], "AAAA")
    cloud.set("a.lb.test", "A", "192.0.2.2", ttl=1)
    expect(bind, "web", ["192.0.2.2"])
    cloud.stop()
    eventually(lambda: "NoAddress" in reasons(kube, "web"))
    holds_for(lambda: bind.dig(f"web.{ZONE}"), ["192.0.2.2"], seconds=1)
    assert bind.dig(f"hung.{ZONE}") == bind.dig(f"hung.{ZONE}", "CNAME") == []


def test_a_first_start_does_not_queue_an_event_for_every_object(lab, bind, kube):
    def published():
        return len(kube.list("Event", fieldSelector="reason=Published"))

    kube.apply(*(named(f"web{number}") for number in range(60)))
    Monitored(lab, bind, kube.kubeconfig(), **QUICK).wait_ready()
    eventually(published, 50)
    kube.apply(named("late"))
    eventually(lambda: reasons(kube, "late"), ["Published"])
    assert published() == 51
