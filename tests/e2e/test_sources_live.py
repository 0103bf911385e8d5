"""Sources against a real API server and the real EndpointSlice controller."""

import time

import pytest

from tests.e2e.controller_kit import EXTERNAL, HOSTNAME, ZONE, Monitored, balancer, expect
from tests.lab import eventually, holds_for, program, run
from tests.lab.objects import (
    custom_resource_definition,
    load_balancer_status,
    node,
    pod,
    service,
)

GATEWAY = "gateway.networking.k8s.io/v1/Gateway"
BOTH_DIALECTS = {"annotations": ["kops", "external-dns"]}


@pytest.fixture
def bind(lab):
    return lab.bind([ZONE], port=53)


def headless(name, annotations=None, **spec):
    annotations = {HOSTNAME: f"{name}.{ZONE}", **(annotations or {})}
    spec = {"type": "ClusterIP", "clusterIP": "None", "selector": {"app": name}, **spec}
    return service(name, annotations=annotations, **spec)


def member(app, number, address=None, **spec):
    address = address or f"10.1.0.{number}"
    return pod(f"{app}-{number}", address, node="n1", labels={"app": app}, **spec)


def test_a_headless_service_follows_its_scale(lab, bind, api_server, kube):
    lab.controller_manager(api_server)
    kube.apply(node("n1", "10.0.0.5"), headless("db"))
    Monitored(lab, bind, kube.kubeconfig(), interval="10m", **BOTH_DIALECTS).wait_ready()

    def ready_endpoints():
        slices = kube.list("EndpointSlice", labelSelector="kubernetes.io/service-name=db")
        return sum(e["conditions"]["ready"] for s in slices for e in s["endpoints"] or ())

    size = 0
    for wanted in (1, 5, 2, 0):
        kube.apply(*(member("db", number + 1) for number in range(size, wanted)))
        for number in range(wanted, size):
            kube.delete("Pod", f"db-{number + 1}")
        size = wanted
        eventually(ready_endpoints, size)
        expect(bind, "db", [f"10.1.0.{number + 1}" for number in range(size)], timeout=2)


def test_etcdctl_finds_its_server_through_a_headless_service(lab, bind, api_server, kube):
    lab.controller_manager(api_server)
    ports = [{"name": "etcd-client-ssl", "port": 2379}]
    kube.apply(
        node("n1", "10.0.0.5"),
        headless("db", {"protodns.io/srv": "true"}, ports=ports),
        member("db", 1, "10.99.0.21", hostname="db-1", subdomain="db"),
    )
    Monitored(lab, bind, kube.kubeconfig(), **BOTH_DIALECTS)
    expect(bind, "_etcd-client-ssl._tcp.db", ["0 50 2379 db-1.db.example.com."], "SRV")
    expect(bind, "db-1.db", ["10.99.0.21"])

    etcd = lab.etcd(tls=True, address="10.99.0.21", port=2379, hostname="db-1.db.example.com")
    etcd.etcdctl("put", "greeting", "hello")
    found = run(
        [
            *(program("etcdctl"), "--discovery-srv=db.example.com", "--insecure-discovery"),
            *(f"--cacert={lab.pki.ca_file}", f"--cert={etcd.client.cert}"),
            *(f"--key={etcd.client.key}", "get", "greeting", "--print-value-only"),
        ]
    )
    assert found.stdout == "hello\n", found.stderr


def test_only_changes_of_records_cost_a_plan(lab, bind, kube):
    ports = service("ports", type="NodePort", annotations={EXTERNAL: "ports.example.com"})
    kube.apply(node("n1", "10.0.0.5", "192.0.2.5", role="node"), ports)
    controller = Monitored(lab, bind, kube.kubeconfig(), minEventSyncInterval="50ms").wait_ready()
    expect(bind, "ports", ["192.0.2.5"])
    eventually(lambda: controller.metric("changes_total"), 1)

    def work():
        return controller.metric("plans_total"), controller.metric("provider_calls_total")

    before = work()
    for beat in range(10):
        alive = {"type": "Ready", "status": "True"}
        alive["lastHeartbeatTime"] = f"2030-01-01T00:00:0{beat}Z"
        kube.patch_status("Node", "n1", {"conditions": [alive]})
        kube.patch("Node", "n1", {"metadata": {"labels": {"beat": str(beat)}}})
    holds_for(work, before, seconds=1)

    kube.apply(node("n1", "10.0.0.5", "192.0.2.6", role="node"))
    expect(bind, "ports", ["192.0.2.6"])
    assert work() > before


def test_a_burst_is_written_at_the_set_pace_to_its_end(lab, bind, kube):
    kube.apply(balancer("web", "192.0.2.200"))
    Monitored(lab, bind, kube.kubeconfig(), minEventSyncInterval="1s").wait_ready()
    expect(bind, "web", ["192.0.2.200"])
    serial, began = bind.serial(), time.monotonic()

    for number in range(1, 101):
        kube.patch_status("Service", "web", load_balancer_status(f"192.0.2.{number}"))
    expect(bind, "web", ["192.0.2.100"])

    assert bind.serial() - serial <= time.monotonic() - began + 1


def test_without_endpoint_events_endpoints_wait_for_the_interval(lab, bind, kube):
    def endpoints(address):
        labels = {"kubernetes.io/service-name": "db"}
        target = {"kind": "Pod", "namespace": "default", "name": "db-1"}
        return {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "db", "labels": labels},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [address], "targetRef": target}],
        }

    kube.apply(headless("db"), member("db", 1), endpoints("10.1.0.1"))
    options = {"endpointEvents": False, "minEventSyncInterval": "50ms", "interval": "5s"}
    Monitored(lab, bind, kube.kubeconfig(), **options, **BOTH_DIALECTS)
    expect(bind, "db", ["10.1.0.1"])

    kube.apply(endpoints("10.1.0.2"), balancer("web", "192.0.2.1"))
    expect(bind, "web", ["192.0.2.1"])
    assert bind.dig("db.example.com") == ["10.1.0.1"]
    expect(bind, "db", ["10.1.0.2"])


def test_an_istio_gateway_follows_a_gateway_and_survives_its_loss(lab, bind, kube):
    def status(address):
        return {"addresses": [{"type": "IPAddress", "value": address}]}

    kube.apply(
        custom_resource_definition("gateway.networking.k8s.io", "Gateway", "gateways", "v1"),
        # Not the preferred version, so that it has to be discovered.
        custom_resource_definition("networking.istio.io", "Gateway", "gateways", "v1beta1"),
        {
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "Gateway",
            "metadata": {"name": "central", "namespace": "edge"},
            "status": status("192.0.2.1"),
        },
        {
            "apiVersion": "networking.istio.io/v1beta1",
            "kind": "Gateway",
            "metadata": {"name": "shop", "annotations": {"dns.example.io/gateway": "edge/central"}},
            "spec": {"servers": [{"hosts": ["shop.example.com"]}]},
        },
    )
    options = {"sources": ["istio"], "annotationPrefixes": ["dns.example.io/"]}
    controller = Monitored(lab, bind, kube.kubeconfig(), **options)
    expect(bind, "shop", ["192.0.2.1"])

    kube.patch_status(GATEWAY, "central", status("192.0.2.2"), "edge")
    expect(bind, "shop", ["192.0.2.2"])

    kube.delete(GATEWAY, "central", "edge")
    eventually(lambda: 'reason="BrokenReference"} 1' in controller.page("/metrics").data.decode())
    holds_for(lambda: bind.dig("shop.example.com"), ["192.0.2.2"], seconds=1.5)
