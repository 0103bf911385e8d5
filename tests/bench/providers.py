"""Each command, and the controller's start, restart and change, on each provider at each size."""

import math
import sys
import time
from statistics import median

from tests.bench import contenders
from tests.bench.cluster import MOST_SERVICES, Cluster
from tests.bench.figures import megabytes, seconds, table
from tests.bench.meters import cpu_seconds, is_idle, peak_rss, run_metered
from tests.bench.workloads import balancer_address, hostname, serial
from tests.contract import backends
from tests.lab import Lab, Process, eventually

_ROOM = 1_000_000
# An Azure zone holds 10,000 sets, and each is a request. A webhook's listing is at most 32 MiB.
_MOST_NAMES = {"azure": 1_000, "webhook": 50_000}
_BOOTSTRAP = {"etcd": [{"name": "main", "members": ["a", "b", "c"]}]}
_START, _RESTART = "start on an empty zone", "restart"


def _make_room(name, backend):
    if name == "route53":
        backend.zone.quota = _ROOM
    elif name == "clouddns":
        backend.standin.zone_quota = _ROOM
    elif name == "cloudflare":
        backend.standin.add_zone("example.com", plan="enterprise", quota=_ROOM)


def _naming(names):
    """A Service has several names only where the lab has no room for one each."""
    more = range(1, math.ceil(names / MOST_SERVICES))
    return lambda n: ",".join([hostname(n), *(f"w{i}-{serial(n)}.example.com" for i in more)])


def _check(cluster, backend, expected):
    for number in range(0, cluster.services, max(1, cluster.services // 20)):
        found = backend.answer(f"{hostname(number)}.", "A")
        assert found == expected(number), f"{hostname(number)} has {found}"


def _protodns(lab, options, cluster, backend):
    config = lab.config(backend.config())
    hosts = lab.config(backend.config(), bootstrap=_BOOTSTRAP)

    def cost(*arguments, config=config, statuses=(0,)):
        command = contenders.protodns_command(options, *arguments, "--config", config)
        return run_metered(lab, command, cluster.pod_environment, statuses)[0]

    costs = {_START: cost("controller", "--once")}
    _check(cluster, backend, lambda n: cluster.wanted[cluster.naming(n)])
    costs[_RESTART] = cost("controller", "--once")
    costs["`check`"] = cost("check")
    costs["`plan`"] = cost("plan")
    costs["`status`"] = cost("status")
    costs["`explain`"] = cost("explain", hostname(0))
    costs["`release`"] = cost("release", "--yes")
    costs["`adopt`"] = cost("adopt", hostname(0), "--yes")
    # The lab's zones are not delegated, which is a finding.
    costs["`doctor`"] = cost("doctor", statuses=(0, 1))
    costs["change"] = _change(lab, options, cluster, backend, config)
    if backend.capabilities.write_level != "none":
        host = "--member", "a", "--internal-ip", "10.99.0.11"
        costs["`agent --once`"] = cost("agent", "--once", *host, config=hosts)
    costs["`cleanup`"] = cost("cleanup", "--yes", config=hosts)
    _check(cluster, backend, lambda n: [])
    return costs


def _change(lab, options, cluster, backend, config):
    """Its time ends when a client sees the address, so it includes the server's own delay."""
    command = contenders.protodns(options, config).command
    process = lab.start(Process(command, lab.path("change", ".log"), env=cluster.pod_environment))

    def move(number):
        _, address, asked_at = cluster.move_service(number)
        while backend.answer(f"{hostname(number)}.", "A") != [address]:
            assert time.time() < asked_at + 600, f"the change never landed:\n{process.tail()}"
            time.sleep(0.005)
        took = time.time() - asked_at
        eventually(lambda: is_idle(process, 1.1), timeout=600)
        return took

    move(0)  # The start is over once this has landed and the process rests.
    before = cpu_seconds(process)
    latencies = [move(number % cluster.services) for number in range(options.changes)]
    cost = median(latencies), peak_rss(process), (cpu_seconds(process) - before) / len(latencies)
    process.stop()
    return cost


def _external_dns(lab, options, cluster):
    bind = lab.bind(["example.com"])
    command = contenders.external_dns_on(options, bind)
    costs = {}
    for label in (_START, _RESTART):
        costs[label] = run_metered(lab, command, cluster.pod_environment)[0]
        assert bind.dig(hostname(0)) == [balancer_address(0)], "external-dns wrote nothing"
    bind.kill()
    return costs


def _at_size(lab, options, names):
    cluster = Cluster(lab, _naming(names))
    cluster.grow_services(names // math.ceil(names / MOST_SERVICES))
    if options.external_dns and "rfc2136" in options.providers:
        yield "rfc2136, by external-dns", _external_dns(lab, options, cluster)
    for name in options.providers:
        if names <= _MOST_NAMES.get(name, names):
            print(f"  {names:,} names on {name}", file=sys.stderr)
            directory = lab.path(name)
            directory.mkdir()
            with backends.load(name)(directory) as backend:
                _make_room(name, backend)
                yield name, _protodns(lab, options, cluster, backend)


def _cell(cost):
    return f"{seconds(cost[0])}, {seconds(cost[2])}, {megabytes(cost[1])}" if cost else ""


def providers(lab, options):
    rows = {}
    for names in options.names:
        with Lab(lab.path("size")) as own:
            for provider, costs in _at_size(own, options, names):
                for label, cost in costs.items():
                    # The table comes last, and an interrupted run should keep its figures.
                    print(f"    {provider}, {label}: {_cell(cost)}", file=sys.stderr)
                    rows.setdefault((provider, label), {})[names] = cost
    head = ["Provider", "Time, CPU and peak RSS of", *(f"{n:,} names" for n in options.names)]
    return table(
        head, [[*key, *map(_cell, map(row.get, options.names))] for key, row in rows.items()]
    )
