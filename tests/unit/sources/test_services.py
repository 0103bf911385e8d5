import pytest

from tests.unit.sources.kit import (
    OWN,
    World,
    endpoint,
    ext,
    headless,
    node,
    pod,
    service,
    slice_of,
)

APP = ext(hostname="app.example.com")
BOTH = APP | ext(internal_hostname="in.example.com")
DB = ext(hostname="db.example.com")
SRV = {OWN + "srv": "true"}
NODES = (
    node("a", ["10.0.0.1"], ["192.0.2.1"]),
    node("b", ["10.0.0.2"], ["192.0.2.2"]),
    node("c", ["10.0.0.3"], ["192.0.2.3"]),
    node("cordoned", ["10.0.0.4"], ["192.0.2.4"], unschedulable=True),
)


@pytest.mark.parametrize(
    ("targets", "spec", "expected"),
    [
        (["192.0.2.1", "2001:db8::1"], {}, ["192.0.2.1", "2001:db8::1"]),
        (["192.0.2.1"], {"externalIPs": ["192.0.2.9"]}, ["192.0.2.9"]),
        (["lb.example.net", "192.0.2.1"], {}, ["192.0.2.1"]),
        (["b.example.net", "a.example.net"], {}, ["a.example.net."]),
        ([], {"type": "ExternalName", "externalName": "db.example.net"}, ["db.example.net."]),
        ([], {"type": "ExternalName", "externalName": "192.0.2.5"}, ["192.0.2.5"]),
    ],
)
def test_targets(targets, spec, expected):
    assert World(service("s", APP, *targets, **spec)).records == {"app": expected}


def test_a_pending_load_balancer_has_a_problem_and_still_an_internal_name():
    world = World(service("s", BOTH))
    assert (world.records, world.reasons) == ({"in": ["100.64.0.9"]}, [("NoAddress", "app")])


def test_a_cluster_ip_is_published_only_on_request():
    document = service("s", BOTH, type="ClusterIP", clusterIPs=["100.64.0.9", "fd00::9"])
    assert World(document).records == {"in": ["100.64.0.9", "fd00::9"]}
    assert sorted(World(document, publishInternalServices=True).records) == ["app", "in"]


@pytest.mark.parametrize(("access", "net"), [("", "192.0.2"), ("private", "10.0.0")])
def test_node_port(access, net):
    world = World(service("s", APP | ext(access=access), type="NodePort"), *NODES)
    assert world.records == {"app": [f"{net}.1", f"{net}.2", f"{net}.3"]}


def test_node_port_falls_back_to_internal_addresses_unless_it_is_public():
    world = World(service("s", APP, type="NodePort"), node("a", ["10.0.0.1"]))
    assert world.records == {"app": ["10.0.0.1"]}
    world.put(service("s", APP | ext(access="public"), type="NodePort"))
    assert (world.records, world.reasons) == ({}, [("NoAddress", "app")])


def test_the_local_policy_takes_the_best_tier_of_pods():
    labels = {"app": "x", "tier": "y"}
    pods = [
        pod("ready", on="a", labels=labels),
        pod("terminating", on="b", labels=labels),
        pod("unready", on="c", labels=labels, ready=False),
    ]
    pods[1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    world = World(
        service("s", APP, type="NodePort", externalTrafficPolicy="Local", selector=labels),
        pod("other", on="c", labels={"app": "x"}),
        pod("elsewhere", on="c", labels=labels, namespace="db"),
        pod("pending", on="c", labels=labels, phase="Pending"),
        *NODES,
        *pods,
    )
    for number, best in enumerate(pods, 1):
        assert world.records == {"app": [f"192.0.2.{number}"]}
        world.remove(best)
    assert world.index.results() == []


def members():
    return slice_of(
        "db",
        endpoint("db-0", "10.1.0.1", hostname="db-0"),
        endpoint("db-1", "10.1.0.2", hostname="db-1", ready=False),
        endpoint("db-2", "10.1.0.3"),
        {"addresses": ["10.9.9.9"]},
        ports=[{"name": "etcd-client-ssl", "port": 2379}],
    )


def test_headless_follows_readiness_and_names_its_pods():
    world = World(headless("db", DB), members(), pod("db-2", hostname="two"))
    assert world.records == {
        "db": ["10.1.0.1", "10.1.0.3"],
        "db-0.db": ["10.1.0.1"],
        "two.db": ["10.1.0.3"],
    }
    world.put(headless("db", DB, publishNotReadyAddresses=True))
    assert world.records["db-1.db"] == ["10.1.0.2"]
    assert world.records["db"] == ["10.1.0.1", "10.1.0.2", "10.1.0.3"]
    world.put(slice_of("db"))
    assert world.index.results() == []


def test_without_a_selector_endpoints_need_no_pod():
    assert "10.9.9.9" in World(headless("db", DB, selector={}), members()).records["db"]


def test_dual_stack_slices_are_joined():
    second = slice_of("db", endpoint("db-0", "fd00::1", hostname="db-0"), suffix="6")
    assert World(headless("db", DB), members(), second).records["db-0.db"] == [
        "10.1.0.1",
        "fd00::1",
    ]


@pytest.mark.parametrize(("kind", "ip"), [("HostIP", "10.0.0.1"), ("NodeExternalIP", "192.0.2.1")])
def test_two_headless_services_on_one_host_share_the_name_and_keep_their_pods(kind, ip):
    documents = list(NODES)
    for name in ("x", "y"):
        documents += [
            headless(name, DB | ext(endpoints_type=kind)),
            slice_of(name, *(endpoint(f"{name}{i}", f"10.1.0.{i}") for i in (1, 2))),
            *(pod(f"{name}{i}", on="a", host_ip="10.0.0.1", hostname=f"{name}{i}") for i in (1, 2)),
        ]
    world = World(*documents)
    assert {want.values for want in world.wants} == {(ip,)}
    assert sorted(world.records) == ["db", "x1.db", "x2.db", "y1.db", "y2.db"]


def test_a_pods_target_replaces_its_endpoint():
    world = World(headless("db", DB), members(), pod("db-0", ext(target="192.0.2.8")))
    assert world.records == {"db": ["10.1.0.3", "192.0.2.8"], "db-0.db": ["192.0.2.8"]}


def test_srv_of_a_headless_service_points_at_the_pods_own_ports():
    ports = [{"name": "etcd-client-ssl", "port": 443}, {"port": 80}]
    world = World(headless("db", DB | SRV, ports=ports), members())
    assert {name: values for name, values in world.records.items() if name[0] == "_"} == {
        "_etcd-client-ssl._tcp.db": ["0 50 2379 db-0.db.example.com.", "0 50 2379 db.example.com."]
    }


@pytest.mark.parametrize(("kind", "port"), [("LoadBalancer", 53), ("NodePort", 30053)])
def test_srv_for_all_unless_a_service_declines(kind, port):
    spec = {
        "type": kind,
        "ports": [{"name": "d", "protocol": "UDP", "port": 53, "nodePort": 30053}],
    }
    world = World(service("s", APP, "192.0.2.9", **spec), *NODES, srv=True)
    assert world.records["_d._udp.app"] == [f"0 50 {port} app.example.com."]
    world.put(service("s", APP | {OWN + "srv": "false"}, "192.0.2.9", **spec))
    assert list(world.records) == ["app"]


def test_a_lost_address_covers_the_srv_names_too():
    world = World(service("s", APP | SRV, ports=[{"name": "web", "port": 80}]))
    assert world.reasons == [("NoAddress", "_web._tcp.app"), ("NoAddress", "app")]
