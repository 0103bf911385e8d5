"""nodeup/cloud-init.yaml under the real cloud-init, kubeadm and kubelet; then the chart's pods."""

import json
import re
import shutil

import pytest
import yaml

from tests.hosts import manual, nodes, trees
from tests.hosts.client import Client, serves
from tests.hosts.site import ADDRESSES, CONFIG, active_members
from tests.lab import REPOSITORY, eventually, holds_for
from tests.lab.plane import API, etcd_name

KUBECTL = "kubectl -n kube-system"
_, MAKE_SECRET, HELM_UPGRADE = manual.blocks("The controller")


def boot(site, member, images=None, last_line=None):
    host = site.network.host(member, ADDRESSES[member], trees.NODE)
    [user_data] = site.snippet("cloud-init.yaml", member)
    files = {file["path"]: file for file in user_data["write_files"]}
    files[CONFIG]["content"] = site.localise(host, files[CONFIG]["content"])
    kubeadm = files["/etc/kubernetes/kubeadm.yaml"]
    kubeadm["content"] = nodes.localise(kubeadm["content"])
    if last_line:
        [script] = user_data["runcmd"]
        user_data["runcmd"] = ["\n".join([*script.splitlines()[:-1], last_line])]
    seed = "/var/lib/cloud/seed/nocloud"
    host.write(f"{seed}/user-data", f"#cloud-config\n{yaml.safe_dump(user_data)}")
    host.write(f"{seed}/meta-data", f"{{instance-id: {member}, local-hostname: {member}}}")
    # With any other source, cloud-init would look for a metadata service.
    only_the_seed = "datasource_list: [NoCloud]\nnetwork: {config: disabled}\n"
    host.write("/etc/cloud/cloud.cfg.d/99-test.cfg", only_the_seed)
    nodes.equip(host, images)
    return host.boot()


def await_kubeadm(host):
    eventually(host.path("/root/called").exists, timeout=300)


def run_kubeadm(host):
    """Lets the snippet's last line run, and gives what it printed."""
    host.write("/root/go", "")
    status = eventually(lambda: host.sh("cat status"), timeout=400, interval=1)
    output = host.path("/var/log/cloud-init-output.log").read_text()
    assert status == "0", output[-3000:]
    return output


def as_admin(host, script):
    return host.sh(f"export KUBECONFIG=/etc/kubernetes/admin.conf\n{script}", timeout=400)


def controller_pods(host):
    command = f"{KUBECTL} get pods -l app.kubernetes.io/name=protodns -o json"
    pods = json.loads(as_admin(host, command))["items"]
    return {pod["metadata"]["name"]: pod for pod in pods}


def expose(host, name, address):
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}})
    as_admin(
        host,
        f"kubectl create service loadbalancer {name} --tcp=80\n"
        f"kubectl annotate service {name} dns.alpha.kubernetes.io/external={name}.example.com\n"
        f"kubectl patch service {name} --subresource=status --patch '{status}'",
    )


@pytest.fixture(scope="module")
def client(module_site):
    with Client(module_site.dns, ADDRESSES.values()) as client:
        yield client


@pytest.fixture(scope="module")
def joined(module_site, client, built_image):
    site, servers = module_site, module_site.network.disk / "control-plane.tar"
    nodes.write_images(servers)
    hosts = {"a": (a := boot(site, "a"))}
    images = nodes.load_images(a, [servers, built_image / "image.tar"])
    await_kubeadm(a)
    assert site.dns.dig(API) == [a.address]  # kubeadm init needs its endpoint to resolve.
    printed = run_kubeadm(a).replace("\\\n", "")
    join = re.search(r"kubeadm join .*--control-plane .*", printed)[0]
    for host in [boot(site, member, images, last_line=join) for member in "cb"]:
        serving = sorted(other.address for other in hosts.values())
        hosts[host.name] = host
        await_kubeadm(host)
        site.expect(etcd_name(host.name), [host.address])
        assert host.run("test -e /etc/protodns/ca.crt").returncode
        holds_for(lambda: site.dns.dig(API), serving, seconds=5)
        run_kubeadm(host)
        site.expect(API, [*serving, host.address])
    return hosts


@pytest.fixture
def hosts(module_site, joined, client):
    module_site.expect(API, ADDRESSES.values())
    yield joined
    client.verify()


@pytest.fixture(scope="module")
def installed(joined):
    """Host a, from which the chart was installed, and what Helm printed."""
    host = joined["a"]
    shutil.copytree(REPOSITORY / "controller/chart", host.path("/root/controller/chart"))
    host.sh("cp /etc/protodns/config.yaml /etc/protodns/tsig.key .")
    return host, as_admin(host, MAKE_SECRET + HELM_UPGRADE)


def test_init_and_two_joins_make_three_active_members(hosts):
    [status] = manual.blocks("kubeadm")
    assert active_members(hosts["b"], status) == ["a", "b", "c"]


def test_a_reboot_with_dns_down_does_not_hold_the_kubelet_back(hosts):
    host = hosts["b"]
    with host.without_dns():
        host.reboot()
        eventually(lambda: host.show("kubelet", "ActiveState"), "active", timeout=120, interval=1)
        assert host.show("protodns-wait", "InactiveExitTimestampMonotonic") == "0"
        eventually(lambda: serves(host.address), timeout=240, interval=0.5)


def test_the_charts_pods_take_the_api_name_over_and_publish(hosts, installed, module_site):
    host, printed = installed
    expose(host, "web", "198.51.100.7")
    module_site.expect("web.example.com", ["198.51.100.7"])
    eventually(lambda: re.search(rf"^{API}\S* .* controller ", host.sh("protodns status"), re.M))

    pods = controller_pods(host).values()
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods} == {0}
    notes = re.findall(r"^  (kubectl .*)", printed, re.MULTILINE)
    assert len(notes) == 5
    assert "valid for the controller" in as_admin(host, "\n".join(notes))


def test_helm_refuses_a_bad_config_and_rolls_out_a_good_one(hosts, installed, module_site):
    host, _ = installed
    good, pods = host.path(CONFIG).read_text(), set(controller_pods(host))

    host.write("/root/config.yaml", f"{good}clustre: c1\n")
    with pytest.raises(AssertionError, match="pre-upgrade hooks failed"):
        as_admin(host, HELM_UPGRADE)
    assert "clustre" in as_admin(host, f"{KUBECTL} logs job/protodns-check")
    assert set(controller_pods(host)) == pods

    host.write("/root/config.yaml", f"{good}controller: {{sources: [service, node]}}\n")
    as_admin(host, HELM_UPGRADE)
    eventually(lambda: pods.isdisjoint(controller_pods(host)), timeout=60, interval=1)
    expose(host, "shop", "198.51.100.8")
    module_site.expect("shop.example.com", ["198.51.100.8"])


def test_the_standby_goes_on_when_the_leaders_host_dies(hosts, installed, module_site):
    def leader():
        metrics = "curl -fsS http://127.0.0.1:7953/metrics"
        return [h for h in hosts.values() if "\nprotodns_leader 1" in h.run(metrics).stdout]

    [lost] = eventually(leader)
    lost.power_off()

    left = [host for host in hosts.values() if host is not lost]
    module_site.expect(API, [host.address for host in left])
    eventually(lambda: as_admin(left[0], "kubectl get nodes"), timeout=120, interval=1)
    expose(left[0], "mail", "198.51.100.9")
    module_site.expect("mail.example.com", ["198.51.100.9"])
