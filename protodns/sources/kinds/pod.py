"""Pods: their own addresses under internal names, their node's under external ones."""

import sys
from functools import lru_cache, partial
from typing import Any

from msgspec import field
from msgspec.structs import replace

from protodns.model.desired import Dialect
from protodns.model.records import View
from protodns.sources.annotations import TARGET, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules, label_of
from protodns.sources.hostspec import Deliberate, HostSpec, Specs, Targets, no_address
from protodns.sources.kinds.node import Node, of_families, valid_ips
from protodns.sources.objects import (
    EMPTY,
    Address,
    Condition,
    KubeObject,
    Metadata,
    Part,
    only_ready,
)
from protodns.sources.rules import Rules


class PodSpec(Part, frozen=True):
    node_name: str = ""
    host_network: bool = False
    hostname: str = ""


class PodStatus(Part, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    host_ip: str = field(default="", name="hostIP")
    pod_ip: str = field(default="", name="podIP")
    pod_ips: tuple[Address, ...] = field(default=(), name="podIPs")


class Pod(KubeObject, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def ips(self, node: Node | None) -> list[str]:
        """A host-network pod may list several IPs. Then only those count that its Node lists."""
        ips = valid_ips([entry.ip for entry in self.status.pod_ips] or [self.status.pod_ip])
        if len(ips) > 1 and self.spec.host_network and node is not None:
            return [ip for ip in ips if ip in node.ips("InternalIP")]
        return ips


def _read(pod: Pod, annotations: Annotations, cluster: Cluster) -> Specs:
    settings = cluster.rules.settings
    if settings.host_network_pods_only and not pod.spec.host_network:
        why = "it lacks hostNetwork: true, which controller.hostNetworkPodsOnly asks for"
        yield Deliberate(why)
        return
    for hosts, dialect, view in annotations.hosts("external-dns"):
        yield HostSpec(hosts, partial(_named, cluster, pod, view), dialect, view)
    if settings.compatibility == "kops-dns-controller":
        for hosts, _, view in annotations.hosts("kops"):
            targets = partial(_named, cluster, pod, view)
            names = [host.replace(" ", "") for host in hosts]
            yield HostSpec(names, targets, "external-dns", view, takes_target=False)
    if settings.pod_domain and (pod.ips(None) or TARGET.name in annotations.given):
        name = f"{pod.metadata.name}.{settings.pod_domain}"
        targets = partial(_named, cluster, pod, "internal")
        yield HostSpec([name], targets, "external-dns", "internal")


def _read_kops(pod: Pod, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.hosts("kops"):
        yield HostSpec(hosts, partial(_addresses, cluster, pod, dialect, view), dialect, view)


def _named(cluster: Cluster, pod: Pod, view: View) -> Targets:
    """external-dns gives an internal name only the pod's primary IP."""
    is_primary = view == "internal" and cluster.rules.quirks.primary_ip_only
    if is_primary and (ips := valid_ips([pod.status.pod_ip]) or pod.ips(None)):
        return cluster.rules.found(ips[:1])
    return _addresses(cluster, pod, "external-dns", view)


def _read_templated(pod: Pod, annotations: Annotations, cluster: Cluster) -> Specs:
    """A templated name gets the pod's own IPs."""
    if not pod.ips(None):
        yield Deliberate("it has no IP yet")
        return
    for hosts, dialect, view in annotations.hosts("spec"):
        targets = partial(_addresses, cluster, pod, dialect, "internal")
        yield HostSpec(hosts, targets, dialect, view, takes_target=False)


def _addresses(cluster: Cluster, pod: Pod, dialect: Dialect, view: View) -> Targets:
    if dialect == "kops" and not pod.spec.host_network:
        return Targets(skip_reason="kops annotations count only on pods with hostNetwork: true")
    if dialect != "kops" and cluster.rules.quirks.ignores_pod_health:
        if view == "internal":
            return cluster.rules.found(_internal(cluster, pod, None))
        return cluster.rules.found(_external(pod, cluster.find(Node, "", pod.spec.node_name)))
    finished = pod.status.phase in ("Succeeded", "Failed")
    if finished and not pod.spec.host_network:
        why = Deliberate("it has finished, so another pod may have its address")
        return Targets(skip_reason=why)
    node = cluster.find(Node, "", pod.spec.node_name) if pod.spec.node_name else None
    ips = _internal(cluster, pod, node) if view == "internal" else _external(pod, node)
    doubtful = finished or (node is not None and node.unreachable)
    return replace(cluster.rules.found(ips), last_resort=doubtful)


def _internal(cluster: Cluster, pod: Pod, node: Node | None) -> list[str]:
    ips = pod.ips(node)
    if not ips:
        cause = "its Node lists none of its IPs" if pod.ips(None) else "it has no IP yet"
        raise no_address(f"{cause}; check the pod's status")
    families = cluster.rules.settings.internal_families
    if pod.spec.host_network and not (ips := of_families(ips, families)):
        raise no_address(
            f"it has no {' or '.join(families)} address yet; wait for one, or change "
            "controller.internalFamilies"
        )
    return ips


def _external(pod: Pod, node: Node | None) -> list[str]:
    if node is None:
        cause = "its Node does not exist" if pod.spec.node_name else "it is on no Node yet"
        raise no_address(f"{cause}, so it has no external address; check the pod")
    if ips := node.external_ips(with_ipv6=True):
        return ips
    raise no_address(
        f"{label_of(node)} has no ExternalIP, and a private address is never published in its "
        "place; give it one, or ask for an internal name"
    )


def _labels(labels: dict[str, str], rules: Rules) -> dict[str, str]:
    return _shared_labels(tuple(labels.items())) if rules.external_dns else EMPTY


def _transform(pod: Pod, metadata: Metadata, rules: Rules) -> Pod | None:
    status = pod.status
    if rules.settings.pod_domain or metadata.annotations or metadata.templated:
        return Pod(metadata, pod.spec, replace(status, conditions=only_ready(status.conditions)))
    if not rules.external_dns:
        return None  # Only external-dns's rules look at the pods behind a Service.
    status = PodStatus(status.phase, only_ready(status.conditions), status.host_ip)
    return Pod(metadata, _shared(pod.spec), _shared(status))


@lru_cache(maxsize=16_384)
def _shared(part: Any) -> Any:
    """One copy of a part that many pods have, such as those of one node."""
    return part


@lru_cache(maxsize=256)  # The pods of one workload are listed one after another.
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in pairs}


KINDS = [
    Kind(
        "Pod",
        "v1",
        "pods",
        Pod,
        code="P",
        read=_read,
        read_kops=_read_kops,
        annotated_only=True,
        labels=_labels,
        transform=_transform,
        needs=("Node",),
        templates=TemplateRules(pairs=True, read=_read_templated),
    )
]
