import pytest

from tests.unit.sources.kit import (
    OWN,
    World,
    acceptance,
    dns_endpoint,
    ext,
    gateway,
    ingress,
    istio_gateway,
    make,
    route,
    service,
    virtual_service,
)

GW = {"name": "gw"}
APP = ["app.example.com"]
GOOD = ("good.example.com", "A", ["192.0.2.1"])
MESH = service("in", None, "192.0.2.7", namespace="istio", selector={"istio": "in", "a": "b"})


@pytest.mark.parametrize(
    ("kind", "target", "value"),
    [
        ("A", "192.0.2.1", "192.0.2.1"),
        ("aaaa", "2001:DB8::0:1", "2001:db8::1"),
        ("CNAME", "Lb.example.net", "lb.example.net."),
        ("", "lb.example.net", "lb.example.net."),
        ("SRV", "0 0 2380 etcd-a.example.com", "0 0 2380 etcd-a.example.com."),
        ("MX", "10 mail.example.net.", "10 mail.example.net."),
        ("TXT", 'say "hi"', r'"say \"hi\""'),
        ("NS", "ns.example.net", "ns.example.net."),
        ("PTR", "a.example.net", "a.example.net."),
        ("CAA", '0 issue "ca.example.net"', '0 issue "ca.example.net"'),
    ],
)
def test_every_record_type(kind, target, value):
    (want,) = World(dns_endpoint(("x.example.com", kind, [target], {"recordTTL": 30}))).wants
    assert (want.type, want.ttl, want.values) == (kind.upper() or "CNAME", 30, (value,))


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (("_minecraft._tcp", "SRV", ["0 5 1 a.example.com"]), ("NoZone", "")),
        (("x.example.com", "A", ["192.0.2.1", "fd00::1"]), ("InvalidValue", "x")),
        (("x.example.com", "A", []), ("InvalidValue", "x")),
        (("x.example.com", "CNAME", ["a.net", "b.net"]), ("InvalidValue", "x")),
        (("x.example.com", "LOC", ["x"]), ("UnsupportedRecord", "x")),
        (("x.example.com", *GOOD[1:], {"setIdentifier": "a"}), ("InvalidValue", "x")),
        (
            ("x.example.com", *GOOD[1:], {"providerSpecific": [{"name": "aws/novelty"}]}),
            ("UnsupportedAnnotation", "x"),
        ),
        ((*GOOD, {"recordTTL": -1}), ("InvalidTTL", "")),
    ],
)
def test_a_bad_entry_spares_the_others(entry, problem):
    world = World(dns_endpoint(entry, GOOD))
    assert (world.records, world.reasons) == ({"good": ["192.0.2.1"]}, [problem])


def test_a_reference_fills_only_a_dns_endpoints_addresses():
    entries = ("mc.example.com", "CNAME", []), ("_m._tcp.example.com", "SRV", ["0 5 1 mc.a.net"])
    world = World(
        dns_endpoint(*entries, annotations={OWN + "target-ref": "Service/istio/in"}), MESH
    )
    assert world.records == {"mc": ["192.0.2.7"], "_m._tcp": ["0 5 1 mc.a.net."]}


@pytest.mark.parametrize(
    ("listener", "hosts", "names"),
    [
        ("", ["a.example.com"], ["a"]),
        ("*.example.com", ["a.b.example.com", "example.com", "a.example.net"], ["a.b"]),
        ("a.example.com", ["*.example.com"], ["a"]),
        ("*.b.example.com", ["*.example.com"], ["*.b"]),
        ("A.example.com", [], ["a"]),
        ("", [], []),
    ],
)
def test_route_and_listener_host_names_intersect(listener, hosts, names):
    world = World(gateway("gw", "192.0.2.1", listeners=[{"hostname": listener}]), route(hosts, GW))
    assert (world.records, world.problems) == ({name: ["192.0.2.1"] for name in names}, [])


@pytest.mark.parametrize(
    ("key", "listener", "reference", "attached"),
    [
        ("HTTPRoute", {"protocol": "HTTPS"}, {"sectionName": "l", "port": 80}, True),
        ("GRPCRoute", {}, {}, True),
        ("TLSRoute", {"protocol": "TLS"}, {}, True),
        ("TCPRoute", {"protocol": "TLS"}, {}, True),
        ("UDPRoute", {"protocol": "UDP"}, {}, True),
        ("UDPRoute", {"protocol": "TCP"}, {}, False),
        ("HTTPRoute", {}, {"sectionName": "other"}, False),
        ("HTTPRoute", {}, {"port": 443}, False),
        ("HTTPRoute", {}, {"kind": "Service", "group": ""}, False),
        ("HTTPRoute", {"allowedRoutes": {"kinds": [{"kind": "GRPCRoute"}]}}, {}, False),
    ],
)
def test_attachment(key, listener, reference, attached):
    document = route([], GW | reference, key=key, annotations=ext(hostname="app.example.com"))
    world = World(gateway("gw", "192.0.2.1", listeners=[listener]), document)
    assert (bool(world.wants), world.problems) == (attached, [])


@pytest.mark.parametrize(
    ("allowed", "attached"),
    [
        ({}, False),
        ({"from": "All"}, True),
        ({"from": "Selector", "selector": {"matchLabels": {"dns": "yes"}}}, True),
        ({"from": "Selector", "selector": {"matchLabels": {"dns": "no"}}}, False),
    ],
)
def test_routes_of_other_namespaces(allowed, attached):
    listeners = [{"allowedRoutes": {"namespaces": allowed}}]
    world = World(
        gateway("gw", "192.0.2.1", listeners=listeners, namespace="infra"),
        route(APP, GW | {"namespace": "infra"}),
        make("Namespace", "web", labels={"dns": "yes"}),
    )
    assert bool(world.wants) == attached


@pytest.mark.parametrize(("accepted", "reasons"), [("False", []), ("", [("NoAddress", "app")])])
def test_a_route_must_be_accepted(accepted, reasons):
    world = World(gateway("gw", "192.0.2.1"), route(APP, GW, accepted=accepted))
    assert (world.records, world.reasons) == ({}, reasons)


@pytest.mark.parametrize(
    ("in_spec", "in_status", "accepted"), [("", "l", True), ("l", "", True), ("l", "old", False)]
)
def test_a_section_counts_where_spec_and_status_both_give_one(in_spec, in_status, accepted):
    document = route(APP, GW | {"sectionName": in_status})
    document["spec"]["parentRefs"] = [GW | {"sectionName": in_spec}]
    assert bool(World(gateway("gw", "192.0.2.1"), document).wants) == accepted


@pytest.mark.parametrize(("kind", "target"), [("A", "192.0.2.1"), ("CNAME", "a.example.net.")])
def test_a_cname_that_must_give_way_is_reported(kind, target):
    entries = ("x.example.com", "CNAME", ["b.example.net"]), ("x.example.com", kind, [target])
    world = World(dns_endpoint(*entries))
    assert (world.records, world.reasons) == ({"x": [target]}, [("TypeConflict", "x")])


def test_a_route_follows_its_gateways():
    second = gateway("two", "192.0.2.5", annotations=ext(target="192.0.2.2"))
    world = World(gateway("gw", "192.0.2.1"), second, route(APP, GW, {"name": "two"}))
    assert world.records == {"app": ["192.0.2.1", "192.0.2.2"]}
    world.put(gateway("gw"))
    assert (world.records, world.reasons) == ({"app": ["192.0.2.2"]}, [("NoAddress", "app")])
    world.remove(second)
    assert world.reasons == [("BrokenReference", ""), ("NoAddress", "app")]


def test_a_listener_set_has_its_gateways_addresses():
    spec = {"parentRef": GW, "listeners": [{"protocol": "HTTP", "hostname": "set.example.com"}]}
    world = World(
        gateway("gw", "192.0.2.1", allowedListeners={"namespaces": {"from": "Same"}}),
        make("ListenerSet", "more", spec=spec, status=acceptance("True")),
        route([], {"kind": "ListenerSet", "name": "more"}),
    )
    assert world.records == {"set": ["192.0.2.1"]}

    world.put(make("ListenerSet", "more", spec=spec, status=acceptance("False")))
    assert (world.records, world.problems) == ({}, [])
    world.put(make("ListenerSet", "more", spec=spec))
    assert (world.records, world.reasons) == ({}, [("NoAddress", "set")])
    world.put(make("ListenerSet", "more", spec=spec, status=acceptance("True")))
    assert world.records == {"set": ["192.0.2.1"]}
    world.put(gateway("gw", "192.0.2.1"))  # By default a Gateway allows no ListenerSet.
    assert (world.records, world.problems) == ({}, [])


@pytest.mark.parametrize(
    "listed", ["ig.mesh.svc.cluster.local", "ig.mesh.svc", "ig.mesh", "mesh/ig"]
)
def test_a_virtual_service_may_name_its_gateway_as_a_host(listed):
    world = World(
        istio_gateway(["*"], ext(target="192.0.2.1"), namespace="mesh"),
        virtual_service(["a.example.com"], [listed]),
    )
    assert (world.records, world.problems) == ({"a": ["192.0.2.1"]}, [])


def test_a_gateway_with_a_dot_in_its_name_comes_before_that_reading():
    dotted = istio_gateway(["*"], ext(target="192.0.2.2"))
    dotted["metadata"]["name"] = "ig.mesh"
    world = World(
        istio_gateway(["*"], ext(target="192.0.2.1"), namespace="mesh"),
        dotted,
        virtual_service(["a.example.com"], ["ig.mesh"]),
    )
    assert world.records == {"a": ["192.0.2.2"]}
    world.remove(dotted)
    assert world.records == {"a": ["192.0.2.1"]}


@pytest.mark.parametrize(
    ("annotations", "target"),
    [
        ({}, "192.0.2.7"),
        (ext(target="192.0.2.9", ingress="i"), "192.0.2.9"),
        (ext(ingress="i"), "192.0.2.3"),
        ({"dns.example.io/gateway": "infra/gw"}, "192.0.2.1"),
        ({OWN + "target-ref": "Ingress/web/i"}, "192.0.2.3"),
    ],
)
def test_istio_targets(annotations, target):
    world = World(
        MESH,
        ingress("i", [], "192.0.2.3"),
        gateway("gw", "192.0.2.1", namespace="infra"),
        istio_gateway(["*", "web/a.example.com"], annotations),
        virtual_service(["b.example.com", "*"], ["mesh", "ig"]),
        annotationPrefixes=["dns.example.io/"],
    )
    assert (world.records, world.problems) == ({"a": [target], "b": [target]}, [])


def test_every_name_follows_the_central_gateway_and_is_held_when_it_dangles():
    world = World(
        gateway("gw", "192.0.2.1"),
        istio_gateway(["*.example.com"], ext(gateway="gw")),
        virtual_service(APP, ["ig"]),
    )
    world.put(gateway("gw", "lb.example.net"))
    assert world.records == {"*": ["lb.example.net."], "app": ["lb.example.net."]}
    world.remove(gateway("gw"))
    assert world.reasons == [("BrokenReference", "*"), ("BrokenReference", "app")]


@pytest.mark.parametrize(
    ("served", "spec", "bound"),
    [
        ("*/*.example.com", {}, True),
        ("web/app.example.com", {"exportTo": ["istio"]}, True),
        ("./app.example.com", {}, False),
        ("db/*", {}, False),
        ("other.example.com", {}, False),
        ("*", {"exportTo": ["."]}, False),
    ],
)
def test_virtual_service_binding(served, spec, bound):
    documents = istio_gateway([served], namespace="istio"), MESH
    world = World(*documents, virtual_service(APP, ["istio/ig"], **spec))
    assert any(want.source.kind == "VirtualService" for want in world.wants) == bound
