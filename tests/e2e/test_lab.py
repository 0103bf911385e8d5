"""The lab itself: other tests mean little unless it isolates, breaks and cleans up as it says."""

import errno
import os
import socket
import sys
from pathlib import Path

import pytest
import urllib3

from tests.lab import (
    CLUSTER,
    REPOSITORY,
    LabError,
    Process,
    black_hole,
    dig,
    environment,
    eventually,
    holds_for,
    namespace,
    objects,
    program,
    run_outside,
)
from tests.lab.bind import zone_text
from tests.lab.kube import ApiError
from tests.lab.network import accepts


def test_tests_run_in_a_network_of_their_own():
    outside = run_outside(["readlink", "/proc/self/ns/net"]).stdout.strip()
    assert outside.startswith("net:")
    assert outside != os.readlink("/proc/thread-self/ns/net")
    assert "nameserver 127.0.0.1" in Path("/etc/resolv.conf").read_text()


def test_a_program_under_test_can_make_a_lab_inside_the_lab():
    assert namespace.refusal() is None


def test_no_credentials_or_proxies_of_the_developer_are_used(monkeypatch):
    theirs = {
        "AWS_PROFILE": "prod",
        "GOOGLE_APPLICATION_CREDENTIALS": "prod",
        "https_proxy": "prod",
    }
    monkeypatch.setattr(os, "environ", theirs | {"KUBECONFIG": "prod", "LANG": "C"})
    environment.scrub()
    assert "prod" not in os.environ.values()
    assert (os.environ["LANG"], os.environ["AWS_EC2_METADATA_DISABLED"]) == ("C", "true")


@pytest.mark.parametrize("address", ["10.99.0.11", "198.51.100.11", "fd00:99::11"])
def test_a_black_hole_times_out_and_heals(address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 443), family=family):
        assert accepts(address, 443)
        with black_hole(address), pytest.raises(TimeoutError):
            socket.create_connection((address, 443), timeout=0.2)
        assert accepts(address, 443)
    with socket.socket(family) as client:
        assert client.connect_ex((address, 443)) == errno.ECONNREFUSED


def test_servers_die_with_a_killed_test_process(lab):
    code = (
        "import time; from tests.lab import Process;"
        f"child = Process(['sleep', '600'], {str(lab.path('sleep'))!r}).start();"
        "child.pause(); print(child.pid, 'started', flush=True); time.sleep(600)"
    )
    parent = lab.start(Process([sys.executable, "-c", code], lab.path("parent"), cwd=REPOSITORY))
    parent.wait_for_output("started")
    status = Path(f"/proc/{parent.output.split()[0]}/status")

    def alive():
        try:
            return "zombie" not in status.read_text()
        except OSError:
            return False

    assert alive()
    parent.kill()
    eventually(alive, False)


def test_a_missing_server_is_an_error_that_names_the_cure():
    with pytest.raises(LabError, match=r"tests\.lab\.install"):
        program("nsd")


def test_polling_reports_what_it_last_saw():
    with pytest.raises(AssertionError, match="expected 2, got 1"):
        eventually(lambda: 1, 2, timeout=0.1)
    with pytest.raises(AssertionError, match="got False"):
        holds_for(iter([True, True, False]).__next__, seconds=30)


def test_bind_keeps_views_apart_and_updates_across_a_restart(lab):
    bind = lab.bind(
        {"example.com": "old A 10.0.0.1"}, views=("internal", "external"), address="10.99.0.53"
    )
    bind.set("new.example.com", "A", "10.0.0.2", view="internal")
    bind.restart()
    old = {("old.example.com.", "A"): ["10.0.0.1"]}
    assert bind.records(view="external") == old
    assert bind.records(view="internal") == old | {("new.example.com.", "A"): ["10.0.0.2"]}
    assert (bind.serial(view="internal"), bind.serial()) == (2, 1)


def test_coredns_is_the_resolver_and_finds_a_late_zone_file(lab):
    coredns = lab.coredns(port=53)
    (coredns.zone_directory / "example.com.zone").write_text(zone_text("www A 10.99.0.7"))
    eventually(lambda: coredns.dig("www.example.com"), ["10.99.0.7"])
    assert socket.gethostbyname("www.example.com") == "10.99.0.7"


@pytest.mark.parametrize("tls", [False, True])
def test_coredns_serves_what_is_in_etcd(lab, tls):
    etcd = lab.etcd(tls=tls)
    etcd.etcdctl("put", "/skydns/com/example/www", '{"host": "10.99.0.7"}')
    assert lab.coredns(etcd=etcd).dig("www.example.com") == ["10.99.0.7"]


def test_etcd_members_find_each_other_through_srv_records(lab):
    hosts = {"a": "10.99.0.11", "b": "10.99.0.12", "c": "10.99.0.13"}
    records = [f"etcd-{member}.internal A {address}" for member, address in hosts.items()]
    records += [f"_etcd-server-ssl._tcp.internal SRV 0 0 2380 etcd-{m}.internal" for m in hosts]
    lab.bind({CLUSTER: records}, port=53)
    members = [lab.etcd_member(member, address) for member, address in hosts.items()]
    seen = [member.wait_ready(60).members() for member in members]
    assert seen == [(seen[0][0], [member.peer_url for member in members])] * 3


def test_the_proxy_fails_in_each_way_and_recovers(lab):
    bind = lab.bind({"example.com": "www A 10.0.0.1"})
    proxy = lab.proxy(bind.address, bind.port)
    failures = {"Refused": proxy.refuse, "Timeout": proxy.hang, "EOF": lambda: proxy.cut_after(9)}
    for symptom, fail in failures.items():
        fail()
        with pytest.raises(AssertionError, match=symptom):
            dig("www.example.com", port=proxy.port, timeout=0.5 if symptom == "Timeout" else 10)
        proxy.forward()
        assert dig("www.example.com", port=proxy.port) == ["10.0.0.1"]


def test_the_fake_api_server_answers_as_it_is_told(lab):
    server = lab.fake_api_server("10.99.0.11")
    pool = urllib3.PoolManager(
        ca_certs=str(server.ca_file), server_hostname=f"api.internal.{CLUSTER}", retries=False
    )
    for status in (200, 401, 500):
        server.status = status
        assert pool.request("GET", f"{server.url}/readyz").status == status
    server.status = "hang"
    with pytest.raises(urllib3.exceptions.ReadTimeoutError):
        pool.request("GET", f"{server.url}/readyz", timeout=0.2)
    server.kill()
    assert not accepts("10.99.0.11", 443)


def test_real_endpoint_slices_follow_the_status_of_pods(lab, api_server, kube):
    lab.controller_manager(api_server)
    web = {"app": "web"}
    kube.apply(objects.node("n1", "10.99.0.21"), objects.service("web", selector=web))

    def endpoints():
        slices = kube.list("EndpointSlice", labelSelector="kubernetes.io/service-name=web")
        found = [endpoint for item in slices for endpoint in item["endpoints"] or ()]
        return [(endpoint["addresses"], endpoint["conditions"]["ready"]) for endpoint in found]

    for ip, ready in (("100.96.0.5", True), ("100.96.0.6", False)):
        kube.apply(objects.pod("web", ip, node="n1", labels=web, ready=ready))
        eventually(endpoints, [([ip], ready)])


def test_an_account_may_do_only_what_it_was_granted(kube):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    account = kube.as_account("reader", "team", rules=rules)
    eventually(lambda: account.list("Pod"), [])
    with pytest.raises(ApiError, match="403"):
        account.list("Service")


def test_the_shared_cluster_is_emptied_for_the_next_test(api_server, kube):
    widget = {"apiVersion": "lab.test/v1", "kind": "Widget", "metadata": {"name": "w"}}
    for _ in range(2):
        revision = api_server.revision()
        kube.apply(
            objects.custom_resource_definition("lab.test", "Widget", "widgets", "v1"),
            widget | {"status": {"size": 1}},
            objects.service("lb", "198.51.100.7", namespace="team", clusterIP="100.64.0.77"),
            objects.service("np", type="NodePort", ports=[{"port": 80, "nodePort": 30080}]),
        )
        assert kube.get("lab.test/v1/Widget", "w")["status"] == {"size": 1}
        api_server.remove_objects_since(revision)
        assert [item["metadata"]["name"] for item in kube.list("Service")] == ["kubernetes"]
        assert kube.get("Namespace", "team") is None
        assert kube.list("CustomResourceDefinition") == []
