"""Services of every type."""

from collections.abc import Iterator
from functools import partial

from protodns.model.records import View
from protodns.sources.annotations import SRV, Annotations
from protodns.sources.cluster import Cluster
from protodns.sources.hosts import annotated_hosts, kops_hosts
from protodns.sources.hostspec import HostSpec, Targets
from protodns.sources.objects import Port, Service
from protodns.sources.targets.nodes import worker_addresses
from protodns.sources.targets.services import (
    balancer_addresses,
    cluster_addresses,
    service_addresses,
)


def requests(service: Service, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    for hosts, dialect, view in annotated_hosts(notes):
        yield HostSpec(
            hosts,
            partial(_addresses, cluster, service, notes, view),
            dialect,
            view,
            ports=_srv_ports(service, notes, cluster),
            per_pod=service.headless,
        )


def kops_requests(service: Service, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    for hosts, dialect, view in kops_hosts(notes):
        targets = partial(_kops_addresses, cluster, service, view)
        yield HostSpec(hosts, targets, dialect, view, ports=_srv_ports(service, notes, cluster))


def _addresses(cluster: Cluster, service: Service, notes: Annotations, view: View) -> Targets:
    kind = service.spec.type
    if kind in ("LoadBalancer", "ClusterIP") and not service.headless:
        if view == "internal":
            return cluster_addresses(cluster, service)
        if kind == "ClusterIP" and not cluster.rules.settings.publish_internal_services:
            return Targets(
                silence="it is a ClusterIP Service; use internal-hostname, or set "
                "controller.publishInternalServices"
            )
    return service_addresses(cluster, service, notes)


def _kops_addresses(cluster: Cluster, service: Service, view: View) -> Targets:
    if service.spec.type == "LoadBalancer":
        return balancer_addresses(cluster, service.status)
    if service.spec.type == "NodePort":
        return cluster.shared(worker_addresses, "private" if view == "internal" else "public")
    return Targets(silence="kops annotations count only on LoadBalancer and NodePort Services")


def _srv_ports(service: Service, notes: Annotations, cluster: Cluster) -> tuple[Port, ...]:
    """The named ports, each with the number that clients of the name must use."""
    wanted = notes.get(SRV)
    if not (cluster.rules.settings.srv if wanted is None else wanted):
        return ()
    by_node = service.spec.type == "NodePort"
    return tuple(
        Port(port.name, port.protocol, port.node_port if by_node else port.port)
        for port in service.spec.ports
        if port.name
    )
