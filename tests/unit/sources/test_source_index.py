import pytest

from protodns.config.settings import Settings
from protodns.model.desired import Candidate, ObjectRef, SourceResult
from protodns.sources.catalog import starting_kinds
from protodns.sources.declaration import MAX_REFERENCES
from protodns.sources.skip_reasons import skip_reason
from tests.unit.sources.kit import (
    CONTROL_PLANE,
    KOPS,
    OWN,
    World,
    decode,
    endpoint,
    ext,
    gateway,
    headless,
    ingress,
    make,
    node,
    pod,
    route,
    service,
    slice_of,
)

APP = ext(hostname="app.example.com")
KOPS_APP = {KOPS + "external": "app.example.com"}
DEFAULTS = {"sources": ["pod", "service"], "annotations": ["kops"]}


def refer(target):
    return {OWN + "target-ref": target}


def test_the_defaults_need_three_kinds_and_a_reference_adds_its_own():
    settings = Settings(cluster="c1.example.com.")
    assert starting_kinds(settings) == {"Pod", "Service", "Node"}
    world = World(pod("p", KOPS_APP | refer("Ingress/web/i")), unlisted=["Ingress"], **DEFAULTS)
    assert world.index.needed_kinds() - starting_kinds(settings) == {"Ingress"}
    assert world.reasons == [("SourceUnavailable", "app")]
    world.index.finish_listing("Ingress")
    world.put(ingress("i", ["unread.example.com"], "192.0.2.1"))
    assert (world.records, world.reasons) == ({"app": ["192.0.2.1"]}, [])


def test_a_failed_kind_is_never_empty():
    world = World(gateway("gw", "192.0.2.1"), route(["app.example.com"], {"name": "gw"}))
    world.index.begin_listing("Gateway")
    world.index.fail("Gateway", "the list timed out")
    (result,) = world.index.flush()
    assert [(p.reason, "timed out" in p.message) for p in result.problems] == [
        ("SourceUnavailable", True)
    ]
    world.index.begin_listing("Gateway")
    world.put(gateway("gw", "192.0.2.1"))
    world.index.finish_listing("Gateway")
    world.index.flush()
    assert (world.records, world.reasons) == ({"app": ["192.0.2.1"]}, [])


def test_a_relisting_drops_only_what_it_did_not_show_and_only_at_its_end():
    kept, gone = service("kept", APP, "192.0.2.1"), service("gone", APP, "192.0.2.2")
    world = World(kept, gone, service("other", APP, "192.0.2.3", namespace="db"))
    world.index.begin_listing("Service", "web")
    assert world.put(kept) == []
    world.index.finish_listing("Service", "web")
    assert world.index.flush() == [SourceResult(ObjectRef("Service", "web", "gone"))]


def test_heartbeats_and_label_churn_change_nothing_but_a_new_address_does():
    world = World(
        service("s", APP, type="NodePort"),
        service("bystander", APP, "192.0.2.9"),
        node("a", ["10.0.0.1"]),
    )
    beating = node("a", ["10.0.0.1"], labels={"churn": "1"}, annotations={"x": "y"})
    beating["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-01-01T00:00:00Z"
    assert world.put(beating, service("s", APP, type="NodePort", labels={"a": "b"})) == []
    (result,) = world.put(node("a", ["10.0.0.2"]))
    assert result.wants[0].values == ("10.0.0.2",)


def test_a_label_that_the_filter_reads_takes_effect():
    world = World(service("s", APP, "192.0.2.1", labels={"dns": "1"}), labelFilter="dns")
    assert world.put(service("s", APP, "192.0.2.1")) == [
        SourceResult(ObjectRef("Service", "web", "s"))
    ]


def test_without_endpoint_events_endpoint_changes_wait():
    first = slice_of("db", endpoint("p", "10.1.0.1"))
    world = World(headless("db", APP), first, pod("p", hostname="p"), endpointEvents=False)
    assert world.put(slice_of("db", endpoint("q", "10.1.0.2"))) == []
    assert world.remove(pod("p")) == []
    world.put(headless("db", APP | ext(ttl="5")))
    assert world.records == {"app": ["10.1.0.1"], "p.app": ["10.1.0.1"]}
    world.index.release_endpoints()
    world.index.flush()
    assert world.records == {"app": ["10.1.0.2"]}


def test_references_chain_and_a_circle_is_a_problem_until_it_is_broken():
    world = World(
        service("a", APP | refer("Ingress/web/b")),
        ingress("b", [], annotations=refer("service/a")),
        service("bystander", ext(hostname="ok.example.com"), "192.0.2.9"),
    )
    assert (list(world.records), world.reasons) == (["ok"], [("BrokenReference", "app")])
    assert "circle" in world.problems[0].message
    world.put(ingress("b", [], annotations=refer("Gateway/web/c")), gateway("c", "192.0.2.1"))
    assert (world.records["app"], world.reasons) == (["192.0.2.1"], [])


def test_no_filter_is_blamed_where_there_was_no_address():
    rules = World(targetNetworks=["10.0.0.0/8"]).index.rules
    assert rules.found([]).skip_reason == "it has no address"
    assert "targetNetworks" in rules.found(["192.0.2.1"]).skip_reason


def test_a_long_chain_is_refused():
    chain = [service(f"s{i}", refer(f"Service/s{i + 1}")) for i in range(MAX_REFERENCES)]
    world = World(service("head", APP | refer("Service/s0")), *chain)
    assert world.reasons == [("LimitExceeded", "app")]


def test_a_filtered_object_still_gives_its_address_but_an_unread_namespace_does_not():
    documents = (
        service("a", APP | refer("Service/db/lb"), labels={"dns": "1"}),
        service("lb", None, "192.0.2.1", namespace="db"),
    )
    assert World(*documents, labelFilter="dns").records == {"app": ["192.0.2.1"]}
    assert World(*documents, namespaces=["web"]).reasons == [("BrokenReference", "app")]


def test_an_object_that_does_not_decode_is_its_own_problem():
    world = World(service("bad", APP, ports="80"), service("good", APP, "192.0.2.1"))
    assert world.records == {"app": ["192.0.2.1"]}
    assert [(p.source, p.reason) for p in world.problems] == [("Service/web/bad", "InvalidObject")]


def api_pod(name, *ips, on, namespace="kube-system"):
    annotations = {KOPS + "internal": "api.internal.c1.example.com"}
    return pod(name, annotations, *ips, on=on, namespace=namespace)


def test_nominees_are_joined_per_host():
    served = [{"addresses": [ip]} for ip in ("10.0.0.11", "10.0.0.12", "10.0.0.15")]
    world = World(
        node("a", ["10.0.0.57", "10.0.0.11"], ["192.0.2.11"], labels=CONTROL_PLANE),
        node("b", ["10.0.0.58", "10.0.0.12"]),
        node("c", ["10.0.0.13", "10.0.0.59", "fd00::13"], ["192.0.2.13"], labels=CONTROL_PLANE),
        node("worker", ["10.0.0.99"]),
        api_pod("api-a", "10.0.0.11", on="a"),
        api_pod("stale", "10.0.0.3", on="c"),
        api_pod("impostor", "10.0.0.99", on="worker", namespace="web"),
        slice_of("kubernetes", *served, key="ApiEndpointSlice", namespace="default"),
        namespaces=["web"],
    )
    assert world.index.candidates() == [
        Candidate(("10.0.0.11",), ("192.0.2.11",), "a"),
        Candidate(("10.0.0.12",), (), "b"),
        Candidate(("10.0.0.13", "fd00::13"), ("192.0.2.13",), "c"),
        Candidate(("10.0.0.15",)),
        Candidate(("10.0.0.3",)),
    ]


def test_nominees_follow_endpoints_and_the_configured_families():
    world = World(top={"bootstrap": {"families": ["ipv6"]}})
    assert world.index.candidates() == []
    subsets = [{"addresses": [{"ip": "10.0.0.11"}, {"ip": "fd00::12"}]}]
    world.put(make("ApiEndpoints", "kubernetes", namespace="default", subsets=subsets))
    assert world.index.candidates() == [Candidate(("fd00::12",))]


@pytest.mark.parametrize(
    ("document", "config", "words"),
    [
        (service("s", APP), {"namespaces": ["db"]}, "controller.namespaces"),
        (service("s", APP), {"labelFilter": "dns"}, "labelFilter"),
        (service("s", APP), {"annotationFilter": "dns"}, "annotationFilter"),
        (service("s", APP), DEFAULTS, "add 'external-dns'"),
        (service("s", {"dns.example.io/hostname": "app.example.com"}), {}, "annotationPrefixes"),
        (service("s", APP | ext(controller="other")), {}, "'other'"),
        (service("s", KOPS_APP, type="ClusterIP"), {}, "LoadBalancer and NodePort"),
        (service("s", APP, "192.0.2.1"), {"targetNetworks": ["10.0.0.0/8"]}, "targetNetworks"),
        (headless("s", APP), {}, "no ready endpoints"),
        (pod("p", KOPS_APP, host=False), {}, "hostNetwork"),
        (ingress("i", ["app.example.com"]), DEFAULTS, "add 'ingress'"),
        (ingress("i", ["app.example.com"]), {"ingressClasses": ["x"]}, "ingressClasses"),
        (route(["app.example.com"], {"name": "gw"}, accepted="False"), {}, "not accepted"),
        (route(["app.example.com"], {"name": "gw", "port": 1}), {}, "no listener"),
    ],
)
def test_skip_reason(document, config, words):
    index = World(document, gateway("gw"), **config).index
    assert words in skip_reason(index, document["key"], decode(document), "app.example.com.")
    assert skip_reason(index, document["key"], decode(document), "other.example.com.") is None


def test_an_object_that_asks_is_not_silent_but_its_missing_srv_name_is():
    document = service("s", APP, "192.0.2.1")
    asked = World(document).index, "Service", decode(document)
    assert skip_reason(*asked, "app.example.com.") is None
    assert "protodns.io/srv" in skip_reason(*asked, "_web._tcp.app.example.com.")
