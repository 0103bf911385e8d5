import pytest

from tests.unit.sources.kit import CONTROL_PLANE, KOPS, World, ext, ingress, node, pod, service

INTERNAL = {KOPS + "internal": "in.example.com"}
EXTERNAL = {KOPS + "external": "out.example.com"}
BOTH = INTERNAL | EXTERNAL


def test_a_host_network_pod_gets_its_own_and_its_nodes_addresses():
    world = World(
        pod("p", BOTH, "10.0.0.11", on="a"), node("a", ["10.0.0.11", "fd00::11"], ["192.0.2.11"])
    )
    assert sorted((w.name, w.type, w.ttl, w.view, w.values) for w in world.wants) == [
        ("in.example.com.", "A", 60, "internal", ("10.0.0.11",)),
        ("out.example.com.", "A", 60, "external", ("192.0.2.11",)),
        ("out.example.com.", "AAAA", 60, "external", ("fd00::11",)),
    ]


def test_a_private_address_never_stands_in_for_a_missing_public_one():
    world = World(pod("p", BOTH, "10.0.0.11", on="a"), node("a", ["10.0.0.11"]))
    assert world.records == {"in": ["10.0.0.11"]}
    assert world.reasons == [("NoAddress", "out")]


@pytest.mark.parametrize("ips", [["10.0.0.11"], ["10.0.0.11", "fd00::99"]])
def test_only_the_pods_address_that_its_node_confirms_counts(ips):
    crowded = node("a", ["10.0.0.57", "10.0.0.11", "10.0.0.58"])
    assert World(pod("p", INTERNAL, *ips, on="a"), crowded).records == {"in": ["10.0.0.11"]}


def test_an_ipv6_cluster_waits_visibly_for_the_ipv6_address():
    world = World(pod("p", INTERNAL, "10.0.0.11", on="a"), internalFamilies=["ipv6"])
    assert (world.records, world.reasons) == ({}, [("NoAddress", "in")])
    both = ["10.0.0.11", "fd00::11"]
    world.put(pod("p", INTERNAL, *both, on="a"), node("a", both))
    assert (world.records, world.reasons) == ({"in": ["fd00::11"]}, [])


def test_finished_and_unreachable_pods_are_a_last_resort_but_unready_ones_are_not():
    world = World(
        node("lost", ["10.0.0.2"], ready="Unknown"),
        node("tainted", ["10.0.0.3"], taints=[{"key": "node.kubernetes.io/unreachable"}]),
        node("sick", ["10.0.0.4"], ready="False", unschedulable=True),
        pod("done", INTERNAL, "10.0.0.1", phase="Failed"),
        pod("lost", INTERNAL, "10.0.0.2", on="lost"),
        pod("tainted", INTERNAL, "10.0.0.3", on="tainted"),
        pod("sick", INTERNAL, "10.0.0.4", on="sick", ready=False),
    )
    doubted = {want.source.name: want.last_resort for want in world.wants}
    assert doubted == {"done": True, "lost": True, "tainted": True, "sick": False}


def test_other_pods_and_services_give_nothing():
    world = World(pod("p", BOTH, "10.1.0.1", host=False), service("s", BOTH, type="ClusterIP"))
    assert world.index.results() == []


def test_a_load_balancers_host_name_is_a_plain_cname():
    world = World(service("s", EXTERNAL | ext(ttl="5"), "x.us-east-1.elb.amazonaws.com"))
    assert [(w.type, w.ttl, w.alias, w.dialect) for w in world.wants] == [
        ("CNAME", 60, "never", "kops")
    ]


def test_a_node_port_may_carry_both_annotations_and_takes_only_workers():
    world = World(
        service("s", BOTH, type="NodePort"),
        node("cp", ["10.0.0.1"], ["192.0.2.1"], labels=CONTROL_PLANE),
        node("old", ["10.0.0.2"], labels={"kubernetes.io/role": "master"}),
        node("w1", ["10.0.0.3"], ["192.0.2.3"], labels={"node-role.kubernetes.io/node": ""}),
        node("w2", ["10.0.0.4"]),
    )
    assert world.records == {"in": ["10.0.0.3", "10.0.0.4"], "out": ["192.0.2.3"]}


def test_with_kops_alone_an_ingress_has_dns_controllers_ttl():
    document = ingress("i", ["a.example.com"], "192.0.2.1", tls=[{"hosts": ["b.example.com"]}])
    assert sorted(World(document, annotations=["kops"]).records) == ["a", "b"]
    world = World(document, annotations=["kops"], ingressTlsHosts=False)
    assert [(w.name, w.ttl) for w in world.wants] == [("a.example.com.", 60)]


def test_external_dns_comes_first_where_both_dialects_give_one_name():
    annotations = EXTERNAL | ext(hostname="out.example.com", target="192.0.2.9")
    assert World(service("s", annotations, "192.0.2.1")).records == {"out": ["192.0.2.9"]}


def test_another_controllers_object_keeps_its_kops_names():
    annotations = EXTERNAL | ext(hostname="x.example.com", controller="other")
    assert World(service("s", annotations, "192.0.2.1")).records == {"out": ["192.0.2.1"]}
