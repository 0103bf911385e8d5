"""The controller alone, with very many zones, and with one very large object."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import urllib3

from tests.bench import contenders
from tests.bench.cluster import Cluster
from tests.bench.figures import Figure, megabytes, seconds
from tests.bench.meters import cpu_seconds, is_idle, page_status, peak_rss, threads
from tests.bench.workloads import (
    KOPS_EXTERNAL,
    hostname_in_own_zone,
    own_zone,
    tenant,
    tenant_names,
)
from tests.bench.zone import HostedZone
from tests.lab import eventually, free_port

_MOST_THREADS, _MOST_BYTES = 32, 120e6
_ZONE_CPU, _LOSS_CPU = 0.1, 1.0
_PROBE_GAP = 0.5
_AFTERMATH = 1.2  # longer than the least time between two passes
_EMPTY_ZONE = 2  # its NS and SOA sets


class _Watched:
    """A controller on empty zones in a stand-in of its own, probed as a kubelet would."""

    def __init__(self, lab, options, cluster, provider, name, /, **sections):
        self.zone = HostedZone(lab)
        self.zone.add_zones(map(own_zone, range(cluster.services)))
        if provider is contenders.DEFAULTS:
            self.zone.act_real()
        self._listen = f"127.0.0.1:{free_port()}"
        controller = {"listen": self._listen, "leaseName": name}
        config = lab.config(provider, controller=controller, **sections)
        self.process = contenders.protodns(options, config).start(lab, cluster, self.zone)
        eventually(lambda: page_status(self._listen, "/healthz"), timeout=60)
        self.threads = self.probes = self.failures = 0

    def watch(self, over):
        while True:
            self.threads = max(self.threads, threads(self.process))
            self.probes += 1
            self.failures += page_status(self._listen, "/healthz") != 200
            if over.wait(_PROBE_GAP):
                return

    def stall(self):
        """`/healthz` fails once this passes five minutes, which a short watch cannot see."""
        page = urllib3.request("GET", f"http://{self._listen}/metrics", timeout=60).data.decode()
        return float(page.partition("\nprotodns_stalled_seconds ")[2].split()[0])

    def figures(self, label):
        size = peak_rss(self.process)
        health = f"{self.failures} of {self.probes}"
        return [
            Figure(
                f"{label}: most threads, peak RSS",
                f"{self.threads:,}, {megabytes(size)}",
                f"≤ {_MOST_THREADS}, ≤ 120 MB",
                self.threads <= _MOST_THREADS and size <= _MOST_BYTES,
            ),
            Figure(f"{label}: failed probes of `/healthz`", health, "0", not self.failures),
        ]


def zones(lab, options):
    """Under real quotas the start takes many minutes, so one without them shows how it ends."""
    cluster, count = Cluster(lab, hostname_in_own_zone), max(2, options.services // 5)
    cluster.grow_services(count)
    paced = _Watched(lab, options, cluster, contenders.DEFAULTS, "paced")
    began, over = time.monotonic(), Event()
    with ThreadPoolExecutor() as pool:
        try:
            watches = [pool.submit(paced.watch, over)]
            # Zones are listed again every few seconds only while the control plane has none.
            zoneless = {
                "bootstrap": {"etcd": [{"name": "main", "members": ["a"]}]},
                "cluster": "c1.example.net",
            }
            unpaced = _Watched(lab, options, cluster, contenders.UNPACED, "unpaced", **zoneless)
            watches.append(pool.submit(unpaced.watch, over))
            unpaced.zone.wait_right(cluster.wanted, unpaced.process, quiet=0.3)
            plain, grown = _listing_costs(cluster, unpaced, began + options.watch)
        finally:
            over.set()
    for watch in watches:
        watch.result()
    lasted, written = time.monotonic() - began, paced.zone.addresses()
    assert all(cluster.wanted.get(name) == written[name] for name in written), "a record is wrong"
    requests = paced.zone.stats()["requests"]
    more = max(0.0, grown - plain)
    return [
        *paced.figures(f"{count:,} zones, the first {lasted:.0f} s under real quotas"),
        Figure("Requests and names written in that time", f"{requests:,} and {len(written):,}"),
        Figure("The longest stall that it reports by then", seconds(paced.stall())),
        *unpaced.figures(f"{count:,} zones, a whole start without quotas"),
        Figure(
            "CPU for one more zone",
            f"{seconds(more)}, beside {seconds(plain)} for any listing of the zones",
            f"< {_ZONE_CPU:g} s",
            more < _ZONE_CPU,
        ),
    ]


def _listing_costs(cluster, watched, until):
    """The least CPU that a listing and its aftermath took: with no new zone, and with one."""
    zone, process, plain, grown = watched.zone, watched.process, [], []

    def listings():
        return zone.stats()["counts"]["ListHostedZones"]

    def next_listing(new_zones, deadline):
        eventually(lambda: is_idle(process), timeout=300)
        seen, before = listings(), cpu_seconds(process)
        zone.add_zones(new_zones)
        while time.monotonic() < deadline:
            time.sleep(0.1)
            now = cpu_seconds(process)
            if listings() > seen:
                eventually(lambda: is_idle(process, _AFTERMATH), timeout=300)
                return [cpu_seconds(process) - before]
            before = now
        assert plain and grown, "the zones were not listed again"
        return []

    while not grown or time.monotonic() < until:
        plain += next_listing([], until if grown else time.monotonic() + 120)
        deadline = until if grown else time.monotonic() + 120
        if cost := next_listing([own_zone(cluster.services)], deadline):
            grown += cost
            # A name that lands in the new zone shows that it was taken up.
            cluster.grow_services(cluster.services + 1)
            zone.wait_right(cluster.wanted, process, quiet=0)
            *_, newest = zone.stats()["sets"].values()
            assert newest > _EMPTY_ZONE, "the new zone was not used"
    return min(plain), min(grown)


def lost_address(lab, options):
    """The records stay for five minutes, so no request is made and no quota matters."""
    cluster, zone = Cluster(lab), HostedZone(lab)
    cluster.grow_services(1)
    names = tenant_names(min(options.services, 12_000))
    cluster.kube.apply(tenant(names, "192.0.2.1", [KOPS_EXTERNAL]))
    cluster.wanted |= {name: ["192.0.2.1"] for name in names}
    process = contenders.protodns(options, lab.config(contenders.UNPACED)).start(lab, cluster, zone)
    zone.wait_right(cluster.wanted, process, quiet=0.3)
    eventually(lambda: is_idle(process), timeout=120)

    def is_over():
        events = cluster.kube.list("Event", "tenant", limit=1)
        reported = any(event["reason"] in ("NoAddress", "KeptLastGood") for event in events)
        return reported and is_idle(process, 1)

    before, deadline = cpu_seconds(process), time.monotonic() + options.patience
    cluster.kube.patch_status("Service", "tenant", {"loadBalancer": {"ingress": None}}, "tenant")
    while not (over := is_over()) and time.monotonic() < deadline:
        time.sleep(0.1)
    used = cpu_seconds(process) - before
    assert zone.addresses() == cluster.wanted, "records did not outlast their address"
    return [
        Figure(
            f"CPU when one Service with {len(names):,} names loses its address",
            seconds(used) + ("" if over else f" in the first {options.patience} s"),
            f"< {_LOSS_CPU:g} s",
            over and used < _LOSS_CPU,
        )
    ]
