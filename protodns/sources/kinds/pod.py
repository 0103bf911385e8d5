"""Pods: their own addresses under internal names, their node's under external ones."""

from collections.abc import Iterator
from functools import partial

from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.sources.annotations import Annotations
from protodns.sources.cluster import Cluster, label_of
from protodns.sources.hosts import annotated_hosts, kops_hosts
from protodns.sources.hostspec import HostSpec, SourceProblem, Targets
from protodns.sources.objects import Node, Pod
from protodns.sources.targets.nodes import (
    external_ips,
    internal_ips,
    is_unreachable,
    of_families,
    pod_ips,
)


def requests(pod: Pod, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    for hosts, dialect, view in annotated_hosts(notes):
        yield HostSpec(hosts, partial(_addresses, cluster, pod, view), dialect, view)


def kops_requests(pod: Pod, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    for hosts, dialect, view in kops_hosts(notes):
        yield HostSpec(hosts, partial(_host_addresses, cluster, pod, view), dialect, view)


def _host_addresses(cluster: Cluster, pod: Pod, view: View) -> Targets:
    if not pod.spec.host_network:
        return Targets(silence="kops annotations count only on pods with hostNetwork: true")
    return _addresses(cluster, pod, view)


def _addresses(cluster: Cluster, pod: Pod, view: View) -> Targets:
    finished = pod.status.phase in ("Succeeded", "Failed")
    if finished and not pod.spec.host_network:
        return Targets(silence="it has finished, so another pod may have its address")
    node = cluster.find(Node, "", pod.spec.node_name) if pod.spec.node_name else None
    ips = _internal(cluster, pod, node) if view == "internal" else _external(pod, node)
    found = cluster.rules.found(ips)
    doubtful = finished or (node is not None and is_unreachable(node))
    return Targets(found.sets, last_resort=doubtful, silence=found.silence)


def _internal(cluster: Cluster, pod: Pod, node: Node | None) -> list[str]:
    ips = pod_ips(pod, node)
    if not ips:
        cause = "its Node lists none of its IPs" if pod_ips(pod, None) else "it has no IP yet"
        raise SourceProblem(Reason.NO_ADDRESS, f"{cause}; check the pod's status")
    families = cluster.rules.settings.internal_families
    if pod.spec.host_network and not (ips := of_families(ips, families)):
        raise SourceProblem(
            Reason.NO_ADDRESS,
            f"it has no {' or '.join(families)} address yet; wait for one, or change "
            "controller.internalFamilies",
        )
    return ips


def _external(pod: Pod, node: Node | None) -> list[str]:
    if node is None:
        cause = "its Node does not exist" if pod.spec.node_name else "it is on no Node yet"
        raise SourceProblem(
            Reason.NO_ADDRESS, f"{cause}, so it has no external address; check the pod"
        )
    # IPv6 addresses are global, so clouds list them once, as internal.
    if ips := external_ips(node) + of_families(internal_ips(node), ("ipv6",)):
        return ips
    raise SourceProblem(
        Reason.NO_ADDRESS,
        f"{label_of(node)} has no ExternalIP, and a private address is never published in its "
        "place; give it one, or ask for an internal name",
    )
