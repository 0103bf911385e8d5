"""The controller alone, under many pods, a wide change and Route 53's quotas."""

import math
import random
import time
from statistics import median

from tests.bench import contenders
from tests.bench.cluster import Cluster
from tests.bench.figures import Figure, megabytes, seconds
from tests.bench.meters import peak_rss
from tests.bench.workloads import KOPS_INTERNAL, hostname, node_port
from tests.bench.zone import HostedZone
from tests.lab import CLUSTER, Process, eventually
from tests.lab.objects import node, pod
from tests.standins.route53 import REAL_QUOTAS

_API = f"api.internal.{CLUSTER}"
_BATCH_VALUES, _BATCH_CHARACTERS = 1000, 32_000
_CONTROL_PLANE_DEADLINE = 2.0


def pods(lab, options):
    """Few Services, so that their own peak cannot hide that of listing the pods."""
    cluster, count = Cluster(lab), options.services * 5
    cluster.grow_services(10)
    ours = contenders.protodns(options, lab.config(contenders.UNPACED))

    def peak():
        with HostedZone(lab) as zone:
            process = ours.start(lab, cluster, zone)
            zone.wait_right(cluster.wanted, process)
            size = peak_rss(process)
            process.stop()
        return size

    without = peak()
    cluster.add_pods(count)
    more = peak() - without
    label = f"Peak RSS that {count:,} pods without annotations add"
    return [Figure(label, megabytes(more), "< 30 MB", more < 30e6)]


def node_ports(lab, options):
    cluster, zone, count = Cluster(lab), HostedZone(lab), options.services // 10
    addresses = ["198.18.0.1", "198.18.0.2", "198.18.0.3"]

    def place_nodes():
        cluster.kube.apply(*(node(f"w{n}", (), ip, role="node") for n, ip in enumerate(addresses)))
        return {hostname(number): sorted(addresses) for number in range(count)}

    for number in range(count):
        cluster.kube.request("POST", "/api/v1/namespaces/default/services", node_port(number))
    wanted = place_nodes()
    process = contenders.protodns(options, lab.config(contenders.UNPACED)).start(lab, cluster, zone)
    zone.wait_right(wanted, process)
    before = zone.stats()["requests"]
    addresses[0] = "198.18.0.4"
    zone.wait_right(place_nodes(), process)
    batches = zone.stats()["requests"] - before

    # A compare-and-swap holds the old set and the new one, and the marker twice as its condition.
    sent = 2 * [*addresses, *zone.values(f"_protodns.{hostname(0)}", "TXT")]
    names_in_batch = min(_BATCH_VALUES // len(sent), _BATCH_CHARACTERS // sum(map(len, sent)))
    fewest = math.ceil(count / names_in_batch)
    label = f"Requests when one of 3 nodes changes its address under {count:,} NodePort names"
    return [Figure(label, str(batches), f"{fewest}, the fewest batches", batches <= fewest)]


def quotas(lab, options):
    """Control-plane hosts come while a cold start, paced as by default, uses up the quotas."""
    cluster, zone = Cluster(lab), HostedZone(lab)
    cluster.grow_services(options.services)
    bootstrap = {"etcd": [{"name": "main", "members": ["a"]}]}
    bootstrap["api"] = {"caFile": str(cluster.server.ca_file)}
    config = lab.config(contenders.DEFAULTS, bootstrap=bootstrap)

    def replace_member(address):
        lab.fake_api_server(address)
        command = contenders.protodns_command(options, "agent", "--once", "--config", config)
        command += ["--member", "a"]
        began = time.time()
        log = lab.path("agent", ".log")
        agent = lab.start(Process([*command, "--internal-ip", address], log, env=environment))
        took = zone.written_at(f"etcd-a.internal.{CLUSTER}", address) - began
        assert agent.wait(120) == 0, agent.tail()
        return took

    def add_api_server(address):
        lab.fake_api_server(address)
        name = f"host-{address.replace('.', '-')}"
        placement = {"node": name, "namespace": "kube-system", "host_network": True}
        began = time.time()
        cluster.kube.apply(
            node(name, address, role="control-plane"),
            pod(f"kube-apiserver-{name}", address, annotations={KOPS_INTERNAL: _API}, **placement),
        )
        return zone.written_at(_API, address) - began

    environment = zone.aws_environment
    replace_member("10.99.1.1")
    zone.throttle(**REAL_QUOTAS)
    contenders.protodns(options, config).start(lab, cluster, zone)
    eventually(lambda: hostname(0) in zone.addresses(), timeout=120, interval=0.5)
    chance, by_controller, by_agent = random.Random(0), [], []
    for turn in range(options.repeats):
        time.sleep(1 + 2 * chance.random())
        by_controller.append(add_api_server(f"10.99.2.{turn + 1}"))
        time.sleep(1 + 2 * chance.random())
        by_agent.append(replace_member(f"10.99.3.{turn + 1}"))
    busy = not zone.addresses().keys() >= cluster.wanted.keys()
    during = "during" if busy else "after (it ended too soon)"
    return [
        Figure(
            f"Under real quotas, {during} the cold start: {what}",
            f"median {seconds(median(times))}, worst {seconds(max(times))}",
            f"≤ {_CONTROL_PLANE_DEADLINE:g} s",
            max(times) <= _CONTROL_PLANE_DEADLINE if busy else None,
        )
        for what, times in (
            ("the controller adds an API server", by_controller),
            ("a new agent starts and takes a slot", by_agent),
        )
    ]
