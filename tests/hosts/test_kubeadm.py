"""nodeup/cloud-init.yaml under the real cloud-init."""

import re

import yaml

from tests.hosts import kubeadm, manual, trees
from tests.hosts.client import Client, serves
from tests.hosts.site import ADDRESSES, CONFIG, active_members
from tests.lab import eventually, holds_for
from tests.lab.plane import API, etcd_name

ETCDCTL = (
    "cd /etc/kubernetes/pki/etcd; etcdctl --cacert ca.crt --cert peer.crt --key peer.key "
    f"--endpoints https://{etcd_name('a')}:2379"
)


def boot(site, member):
    host = site.network.host(member, ADDRESSES[member], trees.NODE)
    [user_data] = site.snippet("cloud-init.yaml", member)
    [config] = [file for file in user_data["write_files"] if file["path"] == CONFIG]
    config["content"] = site.localise(host, config["content"])
    seed = "/var/lib/cloud/seed/nocloud"
    host.write(f"{seed}/user-data", f"#cloud-config\n{yaml.safe_dump(user_data)}")
    host.write(f"{seed}/meta-data", f"{{instance-id: {member}, local-hostname: {member}}}")
    # With any other source, cloud-init would look for a metadata service.
    only_the_seed = "datasource_list: [NoCloud]\nnetwork: {config: disabled}\n"
    host.write("/etc/cloud/cloud.cfg.d/99-test.cfg", only_the_seed)
    # The whole of kubeadm needs a kubelet, so the test runs its phases when the snippet calls it.
    host.write("/usr/local/bin/kubeadm", '#!/bin/sh\necho "$@" >/root/called\n', 0o755)
    return host.boot()


def await_kubeadm(host):
    eventually(host.path("/root/called").exists, timeout=180)
    kubeadm.add_kubelet(host)


def run_kubeadm(host, founder=None):
    config = yaml.safe_load(host.path("/etc/kubernetes/kubeadm.yaml").read_text())
    kubeadm.write_manifests(host, config, "etcd local", founder=founder)
    joining = []
    if founder:
        add = f"{ETCDCTL} member add {host.name} --peer-urls https://{host.address}:2380"
        added = eventually(lambda: founder.sh(add), timeout=60, interval=1)
        members = re.search('ETCD_INITIAL_CLUSTER="(.*)"', added)[1]
        joining = [f"--initial-cluster={members}", "--initial-cluster-state=existing"]
    kubeadm.run_static_pod(host, "etcd", *joining)
    kubeadm.run_static_pod(host, "kube-apiserver")
    eventually(lambda: serves(host.address), timeout=180, interval=0.5)


def test_init_then_two_joins_then_a_reboot_with_dns_down(site):
    with Client(site.dns, ADDRESSES.values()) as client:
        a = boot(site, "a")
        await_kubeadm(a)
        assert site.dns.dig(API) == [a.address]  # kubeadm init needs its endpoint to resolve.
        b, c = boot(site, "b"), boot(site, "c")
        run_kubeadm(a)

        serving = [a.address]
        for host in (c, b):
            await_kubeadm(host)
            site.expect(etcd_name(host.name), [host.address])
            assert host.run("test -e /etc/protodns/ca.crt").returncode
            holds_for(lambda: site.dns.dig(API), sorted(serving), seconds=5)
            run_kubeadm(host, founder=a)
            serving.append(host.address)
            site.expect(API, serving)
        [status] = manual.blocks("kubeadm")
        assert active_members(b, status) == ["a", "b", "c"]

        with b.without_dns():
            b.reboot()
            eventually(lambda: b.show("kubelet", "ActiveState"), "active", timeout=120, interval=1)
            assert b.show("protodns-wait", "InactiveExitTimestampMonotonic") == "0"
            eventually(lambda: serves(b.address), timeout=120, interval=0.5)
        site.expect(API, serving)
        client.verify()
