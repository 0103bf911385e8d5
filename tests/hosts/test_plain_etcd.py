"""One cluster's life, on hosts with no Python. Each test starts from three hosts that serve."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.hosts import kubeadm, manual
from tests.hosts.client import Client, serves
from tests.hosts.site import ADDRESSES, CONFIG
from tests.lab import eventually, holds_for
from tests.lab.plane import API, etcd_name

AGENT, GATE = "protodns-agent", "protodns-wait"
CLUSTER_CA = "/etc/kubernetes/pki/ca.crt"
NEW_B, IMPOSTOR = "10.98.0.22", "10.98.0.31"
SETTINGS, INSTALL, CERTIFY, START_ETCD, LIST_MEMBERS = manual.blocks("Plain etcd")
[RELOAD] = manual.blocks("Change the config")
GO_BACK, UNINSTALL = manual.blocks("Upgrade and go back")
KUBEADM = {
    "apiVersion": "kubeadm.k8s.io/v1beta4",
    "kind": "ClusterConfiguration",
    "controlPlaneEndpoint": f"{API}:6443",
    "etcd": {
        "external": {
            "endpoints": ["https://127.0.0.1:2379"],
            "caFile": "/etc/etcd/ca.crt",
            "certFile": "/etc/etcd/tls.crt",
            "keyFile": "/etc/etcd/tls.key",
        }
    },
}


class Cluster:
    def __init__(self, site):
        self.site, self.hosts = site, {}
        self._etcd_ca = site.lab.pki.ca_file

    def install(self, member, address):
        host = self.site.network.host(member, address).boot()
        if member in self.hosts:  # It has to probe the host that holds the slot.
            host.write(CLUSTER_CA, self.hosts["a"].path(CLUSTER_CA).read_text())
        host.write(CONFIG, self.site.localise(host, SETTINGS))
        for file in (self.site.bundle, self._etcd_ca, self._etcd_ca.with_suffix(".key")):
            shutil.copy(file, host.path("/root"))
        as_member(host, INSTALL + CERTIFY)
        return host

    def start_api_server(self, host):
        founder = self.hosts["a"]
        kubeadm.write_manifests(host, KUBEADM, founder=None if host is founder else founder)
        kubeadm.run_static_pod(host, "kube-apiserver")

    def await_whole(self):
        addresses = [host.address for host in self.hosts.values()]
        eventually(lambda: all(map(serves, addresses)), timeout=180, interval=0.5)
        self.site.expect(API, addresses)


def as_member(host, script):
    return host.sh(f"MEMBER={host.name}\n{script}")


def etcd_cluster(host, port):
    """The id and the members' names of the etcd cluster on that port."""
    command = f"{LIST_MEMBERS.strip()} --write-out json".replace(":2379", f":{port}")
    reply = json.loads(as_member(host, command))
    names = sorted(member.get("name", "") for member in reply["members"])
    return reply["header"]["cluster_id"], names


def assert_one_etcd_cluster(hosts, port, prefix):
    def agreed():
        views = [etcd_cluster(host, port) for host in hosts]
        assert views == [(views[0][0], [f"{prefix}-{m}" for m in "abc"])] * len(views)
        return True

    eventually(agreed, timeout=90, interval=1)


def unpack_release(host, version, launcher=""):
    """Another release in /root/protodns-bundle, with code at the start of its launcher."""
    host.sh("rm -r protodns-bundle && tar -xzmf protodns-*.tar.gz")
    host.write("/root/protodns-bundle/VERSION", f"{version}\n")
    file = host.path("/root/protodns-bundle/launcher.py")
    file.write_text(f"{launcher}\n{file.read_text()}")
    host.sh(
        "cd protodns-bundle; rm SHA256SUMS; "
        "find . -type f -exec sha256sum {} + >../sums; mv ../sums SHA256SUMS"
    )


def running_release(host):
    assert host.show(AGENT, "ActiveState") == "active"
    program = host.sh(f"readlink /proc/{host.show(AGENT, 'MainPID')}/exe")
    assert program.startswith(host.sh("realpath /opt/protodns/current"))
    return host.sh("cat /opt/protodns/current/VERSION")


def override(host, unit, text):
    host.write(f"/etc/systemd/system/{unit}.service.d/test.conf", f"[Service]\n{text}\n")
    host.sh("systemctl daemon-reload")


@pytest.fixture(scope="module")
def client(module_site):
    with Client(module_site.dns, [*ADDRESSES.values(), NEW_B, IMPOSTOR]) as client:
        yield client


@pytest.fixture(scope="module")
def booted(module_site, client):
    """a is alone at first, which is when etcd would found a cluster of one."""
    cluster = Cluster(module_site)
    cluster.hosts["a"] = a = cluster.install("a", ADDRESSES["a"])
    as_member(a, START_ETCD)
    cluster.start_api_server(a)

    def follow(member):
        cluster.hosts[member] = host = cluster.install(member, ADDRESSES[member])
        as_member(host, START_ETCD)
        cluster.start_api_server(host)

    with ThreadPoolExecutor() as pool:
        list(pool.map(follow, "bc"))
    return cluster


@pytest.fixture
def site(module_site):
    return module_site


@pytest.fixture
def cluster(site, booted, client):
    booted.await_whole()
    yield booted
    client.verify()


def test_first_boot_makes_one_etcd_cluster_of_each_name(cluster):
    hosts = cluster.hosts.values()
    assert_one_etcd_cluster(hosts, 2379, "etcd")
    assert_one_etcd_cluster(hosts, 2479, "etcd-events")
    for host in hosts:
        assert host.run("command -v python3").returncode
        assert host.show(GATE, "ActiveState") == "active"
        host.sh("curl -fsS http://127.0.0.1:7954/readyz")
        ready = f"curl -fsS --cacert {CLUSTER_CA} https://{API}:6443/readyz"
        assert eventually(lambda host=host, ready=ready: host.sh(ready)) == "ok"


def test_the_first_example_leaves_a_real_host_alone(cluster, site):
    host = cluster.hosts["a"]
    state = host.sh("cat /var/lib/protodns/*")
    assert "192.0.2.11" in host.sh(manual.blocks("The command")[1])
    assert "192.0.2.11" not in str(site.dns.records())
    assert host.sh("cat /var/lib/protodns/*") == state


def test_a_host_with_a_serving_members_name_waits(cluster, site):
    impostor = cluster.install("a", IMPOSTOR)
    eventually(lambda: "SlotInUse" in impostor.sh("curl -fsS http://127.0.0.1:7954/metrics"))
    holds_for(lambda: site.dns.dig(etcd_name("a")), [ADDRESSES["a"]], seconds=3)
    assert impostor.show(GATE, "ActiveState") == "activating"
    impostor.power_off()


def test_a_rebooted_host_starts_etcd_behind_the_gate(cluster):
    host = cluster.hosts["c"].reboot()
    cluster.await_whole()
    opened = int(host.show(GATE, "ActiveEnterTimestampMonotonic"))
    for unit in ("etcd", "etcd-events"):
        assert 0 < opened <= int(host.show(unit, "InactiveExitTimestampMonotonic"))


def test_a_replacement_with_the_members_data_rejoins(cluster, site):
    old = cluster.hosts["b"]
    old.power_off()
    cluster.hosts["b"] = new = cluster.install("b", NEW_B)
    site.expect(etcd_name("b"), [NEW_B])
    for data in ("/var/lib/etcd", "/var/lib/etcd-events"):
        shutil.copytree(old.path(data), new.path(data))
    as_member(new, START_ETCD)
    cluster.start_api_server(new)
    cluster.await_whole()
    assert_one_etcd_cluster(cluster.hosts.values(), 2379, "etcd")

    old.boot()
    eventually(lambda: "replaced" in old.sh(f"journalctl --boot --unit {AGENT}"), timeout=60)
    holds_for(lambda: site.dns.dig(etcd_name("b")), [NEW_B], seconds=3)
    old.power_off()


def test_dns_down_at_boot_delays_etcd_only_once(cluster):
    host = cluster.hosts["c"]
    command = host.sh(f"grep ^ExecStart= /etc/systemd/system/{GATE}.service")
    override(host, GATE, f"ExecStart=\n{command.replace('3m', '2s')}")
    with host.without_dns():
        host.reboot()
        eventually(lambda: host.show(GATE, "ActiveState"), "failed", timeout=120, interval=1)
        eventually(lambda: int(host.show("etcd", "InactiveExitTimestampMonotonic")))
        assert host.show(AGENT, "ActiveState") == "active"
        timed_out = host.show(GATE, "InvocationID")

        host.sh("systemctl restart etcd")

        assert host.show(GATE, "InvocationID") == timed_out
    cluster.await_whole()
    assert host.show(AGENT, "NRestarts") == "0"


def test_the_watchdog_restarts_a_frozen_agent(cluster):
    host = cluster.hosts["a"]
    override(host, AGENT, "WatchdogSec=5")
    host.sh(f"systemctl restart {AGENT}")
    frozen = host.show(AGENT, "MainPID")
    holds_for(lambda: host.show(AGENT, "MainPID"), frozen, seconds=7, interval=1)

    host.sh(f"kill -STOP {frozen}")

    eventually(lambda: host.show(AGENT, "NRestarts"), "1", timeout=120, interval=0.5)
    assert "Watchdog timeout" in host.sh(f"journalctl --unit {AGENT}")
    host.sh(f"systemctl revert {AGENT} && systemctl restart {AGENT}")


def test_a_reload_applies_a_good_config_and_refuses_a_bad_one(cluster, site):
    host = cluster.hosts["a"]
    good, agent = host.path(CONFIG).read_text(), host.show(AGENT, "MainPID")

    host.write(CONFIG, f"{good}clustre: c1\n")
    assert host.run(RELOAD).returncode
    assert "clustre" in host.sh(f"journalctl --unit {AGENT}")

    more = "  generation: 1\n  records: [{name: jump.c1.example.com, targets: [10.98.0.9]}]\n"
    host.write(CONFIG, good.replace("bootstrap:\n", f"bootstrap:\n{more}"))
    host.sh(RELOAD)
    site.expect("jump.c1.example.com", ["10.98.0.9"], timeout=30)
    assert host.show(AGENT, "MainPID") == agent


def test_a_wrong_config_stops_an_upgrade_and_not_the_agent(cluster):
    host = cluster.hosts["b"]
    good, agent = host.path(CONFIG).read_text(), host.show(AGENT, "MainPID")
    release = running_release(host)
    unpack_release(host, "2.0")
    host.write(CONFIG, f"{good}clustre: c1\n")

    result = host.run("protodns-bundle/install.sh")

    host.write(CONFIG, good)
    assert result.returncode == 1
    assert "clustre" in result.stderr and "nothing was changed" in result.stderr
    assert (host.show(AGENT, "MainPID"), running_release(host)) == (agent, release)


def test_a_lost_member_stops_an_upgrade_and_a_reload(cluster):
    host = cluster.hosts["b"]
    agent = host.show(AGENT, "MainPID")
    unpack_release(host, "2.1")
    host.sh("mv /etc/protodns/agent.env .")

    upgrade, reload = host.run("protodns-bundle/install.sh"), host.run(RELOAD)

    host.sh("mv agent.env /etc/protodns")
    assert (upgrade.returncode, reload.returncode) == (1, 1)
    assert "member is unknown" in upgrade.stderr and "nothing was changed" in upgrade.stderr
    assert host.show(AGENT, "MainPID") == agent


def test_a_release_whose_agent_does_not_start_is_taken_back(cluster):
    host = cluster.hosts["b"]
    release = running_release(host)
    unpack_release(host, "3.0", "import sys\nif sys.argv[1] == 'agent': sys.exit('broken')")

    result = host.run("protodns-bundle/install.sh")

    assert result.returncode == 1
    assert "is in use again" in result.stderr
    assert running_release(host) == release


def test_an_upgrade_and_the_way_back_write_nothing(cluster, site):
    host = cluster.hosts["b"]
    release, serial = running_release(host), site.dns.serial()
    unpack_release(host, "4.0")

    host.sh("protodns-bundle/install.sh")
    assert running_release(host) == "4.0"
    host.sh(GO_BACK)
    assert running_release(host) == release

    assert len(host.sh("ls /opt/protodns/releases").split()) == 2
    assert site.dns.serial() == serial


def test_uninstalling_leaves_etcd_and_the_records(cluster, site):
    host = cluster.hosts["b"]
    etcd, records = host.show("etcd", "MainPID"), site.dns.records()

    host.sh(UNINSTALL)

    assert host.sh("find /opt /usr/local /etc/systemd -name 'protodns*'") == ""
    assert host.show(AGENT, "ActiveState") == "inactive"
    assert host.show("etcd", "MainPID") == etcd
    holds_for(site.dns.records, records, seconds=3, interval=0.5)
