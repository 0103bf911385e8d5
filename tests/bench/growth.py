"""What a start and one change cost the controller, at two sizes of each thing that can grow."""

from tests.bench import contenders
from tests.bench.cluster import Cluster
from tests.bench.figures import growth_figures
from tests.bench.meters import Cost, cpu_seconds, peak_rss
from tests.bench.workloads import (
    balancer_address,
    headless,
    hostname,
    hostname_in_own_zone,
    ingress,
    node_port,
    own_zone,
    serial,
)
from tests.bench.zone import ZONE, HostedZone
from tests.lab.objects import node

# So many share the endpoints, as one record set holds at most 400 addresses.
_HEADLESS_SERVICES = 25
_OLD, _NEW = "192.0.2.1", "192.0.2.2"


def growth(lab, options):
    """All share one API server. Each reads only its own namespace, and Nodes come last."""
    bench = _Bench(lab, options)
    figures = []
    # Zones come before names, which go on from the same Services.
    for what, measure, share in (
        ("endpoints", bench.endpoints, 10),
        ("Ingresses behind one name", bench.ingresses, 20),
        ("zones", bench.zones, 100),
        ("names", bench.names, 10),
        ("nodes", bench.nodes, 20),
    ):
        few = max(1, options.services // share)
        label = f"Controller, {few:,} and {few * 10:,} {what}"
        figures += growth_figures(label, "CPU", measure(few), measure(few * 10))
    return figures


class _Bench:
    def __init__(self, lab, options):
        self._lab, self._options = lab, options
        self._cluster = Cluster(lab, hostname_in_own_zone)
        self._kube = self._cluster.kube
        self._nodes = 0

    def endpoints(self, count):
        namespace, wanted = f"endpoints-{count}", {}
        services = max(min(count, _HEADLESS_SERVICES), -(-count // 400))

        def place(number, first_address):
            members = {serial(n): balancer_address(n) for n in range(number, count, services)}
            members[serial(number)] = first_address
            self._kube.apply(*headless(number, namespace, members))
            wanted[hostname(number)] = sorted(members.values())
            wanted.update({f"{host}.{hostname(number)}": [ip] for host, ip in members.items()})

        for number in range(services):
            place(number, balancer_address(number))
        return self._cost(wanted, lambda: place(0, _NEW), namespace, annotations=["external-dns"])

    def ingresses(self, count):
        namespace, host = f"ingresses-{count}", f"shared.{ZONE}"
        self._cluster.add_ingresses(ingress(0, namespace, host, _OLD), count)
        wanted = {host: [_OLD]}

        def add_one():
            self._kube.apply(ingress(count, namespace, host, _NEW))
            wanted[host] = [_OLD, _NEW]

        return self._cost(wanted, add_one, namespace, sources=["ingress"])

    def zones(self, count):
        return self.names(count, map(own_zone, range(count)))

    def names(self, count, zones=()):
        cluster = self._cluster
        if count > cluster.services:
            cluster.grow_services(count)
        return self._cost(cluster.wanted, lambda: cluster.move_service(0), "default", zones)

    def nodes(self, count):
        """Each has a name. A NodePort name depends on all, and gets the one external address."""
        self._cluster.add_nodes(range(self._nodes, count))
        self._nodes = count
        wanted = {hostname(number): [balancer_address(number)] for number in range(count)}
        service = node_port(count)
        service["metadata"] |= {"namespace": f"nodes-{count}"}

        def place_edge(address):
            self._kube.apply(node(f"edge.{ZONE}", (), address, role="node"))
            wanted.update({name: [address] for name in (f"edge.{ZONE}", hostname(count))})

        self._kube.apply(service)
        place_edge(_OLD)
        reading = {"sources": ["node", "service"], "annotations": ["kops", "external-dns"]}
        return self._cost(wanted, lambda: place_edge(_NEW), f"nodes-{count}", **reading)

    def _cost(self, wanted, change, namespace, zones=(), **controller):
        """`change` brings `wanted` up to date."""
        config = self._lab.config(
            contenders.UNPACED, controller={"namespaces": [namespace], **controller}
        )
        with HostedZone(self._lab) as zone:
            zone.add_zones(zones)
            process = contenders.protodns(self._options, config).start(
                self._lab, self._cluster, zone
            )
            zone.wait_right(wanted, process, quiet=0.2)
            change()
            zone.wait_right(wanted, process, quiet=0.2)
            cost = Cost(cpu_seconds(process), peak_rss(process))
            process.stop()
        return cost
