"""The lab itself: other tests mean little unless it isolates, breaks and cleans up as it says."""

import errno
import os
import socket
import sys
from pathlib import Path

import pytest

from tests.lab import (
    CLUSTER,
    REPOSITORY,
    LabError,
    Process,
    black_hole,
    eventually,
    holds_for,
    program,
    run_outside,
)
from tests.lab.bind import zone_text
from tests.lab.network import accepts


def test_tests_run_in_a_network_of_their_own():
    outside = run_outside(["readlink", "/proc/self/ns/net"]).stdout.strip()
    assert outside.startswith("net:")
    assert outside != os.readlink("/proc/thread-self/ns/net")
    assert "	00000000	" not in default_routes()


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
