"""Services of every type, and the endpoints behind them."""

import sys
from functools import partial

from msgspec import field
from msgspec.structs import replace

from protodns.model.errors import InvalidInput
from protodns.model.names import parse_label
from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.sources.annotations import ACCESS, ENDPOINTS_TYPE, SRV, TARGET, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import HostSpec, Member, SourceProblem, Specs, Targets
from protodns.sources.kinds.node import (
    Node,
    addresses_of_nodes,
    schedulable_addresses,
    valid_ips,
    worker_addresses,
)
from protodns.sources.kinds.pod import Pod
from protodns.sources.objects import (
    EMPTY,
    Address,
    BalancerStatus,
    KubeObject,
    Metadata,
    Part,
    Port,
    status_of,
)
from protodns.sources.rules import Rules

_SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class ServiceSpec(Part, frozen=True):
    type: str = "ClusterIP"
    cluster_ip: str = field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = field(default=(), name="clusterIPs")
    external_ips: tuple[str, ...] = field(default=(), name="externalIPs")
    external_name: str = ""
    external_traffic_policy: str = ""
    publish_not_ready_addresses: bool = False
    selector: dict[str, str] = field(default_factory=dict)
    ports: tuple[Port, ...] = ()


class Service(KubeObject, frozen=True):
    spec: ServiceSpec = ServiceSpec()
    status: BalancerStatus = BalancerStatus()

    @property
    def tags(self) -> dict[str, str]:
        return self.spec.selector

    def parent_names(self, name: str) -> list[str]:
        if name.startswith("_"):
            return [name.split(".", 2)[-1]]
        return [name.partition(".")[2]] if self.headless else []

    @property
    def headless(self) -> bool:
        spec = self.spec
        return spec.type == "ClusterIP" and "None" in (spec.cluster_ip, *spec.cluster_ips)


class EndpointConditions(Part, frozen=True):
    ready: bool = True  # The API says that an unknown state counts as ready.


class Named(Part, frozen=True):
    kind: str = ""
    name: str = ""


class Endpoint(Part, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    hostname: str = ""
    node_name: str = ""
    target_ref: Named = Named()


class EndpointSlice(KubeObject, frozen=True):
    address_type: str = ""
    endpoints: tuple[Endpoint, ...] = ()
    ports: tuple[Port, ...] = ()


class Subset(Part, frozen=True):
    addresses: tuple[Address, ...] = ()


class Endpoints(KubeObject, frozen=True):
    subsets: tuple[Subset, ...] = ()


def _read(service: Service, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.hosts("external-dns"):
        yield HostSpec(
            hosts,
            partial(_addresses, cluster, service, annotations, view),
            dialect,
            view,
            ports=_srv_ports(service, annotations, cluster),
            per_pod=service.headless,
        )


def _read_kops(service: Service, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.hosts("kops"):
        targets = partial(_kops_addresses, cluster, service, view)
        yield HostSpec(
            hosts, targets, dialect, view, ports=_srv_ports(service, annotations, cluster)
        )


def _addresses(cluster: Cluster, service: Service, annotations: Annotations, view: View) -> Targets:
    kind = service.spec.type
    if kind in ("LoadBalancer", "ClusterIP") and not service.headless:
        if view == "internal":
            return _cluster_addresses(cluster, service)
        if kind == "ClusterIP" and not cluster.rules.settings.publish_internal_services:
            return Targets(
                skip_reason="it is a ClusterIP Service; use internal-hostname, or set "
                "controller.publishInternalServices"
            )
    return _targets(service, annotations, cluster)


def _kops_addresses(cluster: Cluster, service: Service, view: View) -> Targets:
    if service.spec.type == "LoadBalancer":
        return cluster.rules.balancer(service.status)
    if service.spec.type == "NodePort":
        return cluster.shared(worker_addresses, "private" if view == "internal" else "public")
    return Targets(skip_reason="kops annotations count only on LoadBalancer and NodePort Services")


def _srv_ports(service: Service, annotations: Annotations, cluster: Cluster) -> tuple[Port, ...]:
    """The named ports, each with the number that clients of the name must use."""
    wanted = annotations.get(SRV)
    if not (cluster.rules.settings.srv if wanted is None else wanted):
        return ()
    by_node = service.spec.type == "NodePort"
    return tuple(
        Port(port.name, port.protocol, port.node_port if by_node else port.port)
        for port in service.spec.ports
        if port.name
    )


def _cluster_addresses(cluster: Cluster, service: Service, owner: str = "it") -> Targets:
    if ips := [ip for ip in service.spec.cluster_ips or (service.spec.cluster_ip,) if ip]:
        return cluster.rules.found(ips)
    raise SourceProblem(
        Reason.NO_ADDRESS, f"{owner} has no cluster IP yet; the API server assigns one"
    )


def _targets(
    service: Service, annotations: Annotations, cluster: Cluster, owner: str = "it"
) -> Targets:
    """Where clients reach a Service, by external-dns's rules."""
    spec = service.spec
    if spec.external_ips and spec.type in ("LoadBalancer", "ExternalName"):
        return cluster.rules.found(spec.external_ips)
    match spec.type:
        case "LoadBalancer":
            return cluster.rules.balancer(service.status, owner)
        case "ExternalName":
            return cluster.rules.found([spec.external_name])
        case "NodePort" if spec.external_traffic_policy == "Local" and cluster.rules.external_dns:
            return _local_addresses(cluster, service, annotations.get(ACCESS))
        case "NodePort":
            return cluster.shared(schedulable_addresses, annotations.get(ACCESS))
        case "ClusterIP" if service.headless:
            return _endpoint_addresses(cluster, service, annotations.get(ENDPOINTS_TYPE))
        case "ClusterIP":
            return _cluster_addresses(cluster, service, owner)
    raise SourceProblem(
        Reason.INVALID_OBJECT,
        f"{owner} has an unknown type; write ClusterIP, NodePort, LoadBalancer or ExternalName",
    )


def _local_addresses(cluster: Cluster, service: Service, access: str | None) -> Targets:
    """The nodes of its ready pods, else of those that are terminating, else of unready ones."""
    namespace, selector = service.metadata.namespace, service.spec.selector
    tiers: dict[int, dict[str, Node]] = {}
    for pod in cluster.tagged(Pod, namespace, selector) if selector else ():
        node = cluster.find(Node, "", pod.spec.node_name)
        if pod.status.phase == "Running" and node and not node.spec.unschedulable:
            ready = status_of(pod.status.conditions, "Ready") == "true"
            tier = bool(pod.metadata.deletion_timestamp) if ready else 2
            tiers.setdefault(tier, {})[node.metadata.name] = node
    if not tiers:
        return Targets(
            skip_reason="its traffic policy is Local and no schedulable node runs its pods"
        )
    return addresses_of_nodes(cluster, list(tiers[min(tiers)].values()), access)


def _endpoint_addresses(cluster: Cluster, service: Service, kind: str | None) -> Targets:
    namespace, spec = service.metadata.namespace, service.spec
    members, everyone, ready = [], [], False
    own = {_SERVICE_NAME_LABEL: service.metadata.name}
    for part in cluster.tagged(EndpointSlice, namespace, own):
        for endpoint in part.endpoints if part.address_type != "FQDN" else ():
            backed = endpoint.target_ref.kind == "Pod"
            if not (endpoint.conditions.ready or spec.publish_not_ready_addresses):
                continue
            if spec.selector and not backed:
                continue
            ready, pod = True, None
            if backed and cluster.rules.external_dns:
                pod = cluster.find(Pod, namespace, endpoint.target_ref.name)
            targets = _endpoint_targets(cluster, endpoint, pod, kind)
            everyone += targets
            if sets := cluster.rules.found(targets).sets:
                members.append(Member(_hostname(endpoint, pod), sets, part.ports))
    if not ready:
        which = " whose targetRef is a Pod" if spec.selector else ""
        return Targets(skip_reason=f"it has no ready endpoints{which}")
    if not everyone:
        raise SourceProblem(
            Reason.NO_ADDRESS,
            f"no ready endpoint has a {kind or 'valid address'}; check its pods and their Nodes",
        )
    return replace(cluster.rules.found(everyone), members=tuple(members))


def _endpoint_targets(
    cluster: Cluster, endpoint: Endpoint, pod: Pod | None, kind: str | None
) -> list[str]:
    if pod is not None:
        try:
            if targets := cluster.annotations(pod).get(TARGET):
                return list(targets)
        except SourceProblem as problem:
            raise SourceProblem(
                problem.reason, f"its pod {pod.metadata.name}: {problem.message}"
            ) from None
    if kind == "HostIP":
        return valid_ips([pod.status.host_ip]) if pod else []
    if kind == "NodeExternalIP":
        node = cluster.find(Node, "", pod.spec.node_name if pod else endpoint.node_name)
        return node.ips("ExternalIP") if node else []
    # The API gives no meaning to an endpoint's further addresses.
    return valid_ips(endpoint.addresses[:1])


def _hostname(endpoint: Endpoint, pod: Pod | None) -> str:
    hostname = (pod.spec.hostname if pod else "") or endpoint.hostname
    try:
        return hostname and parse_label(hostname)
    except InvalidInput as error:
        raise SourceProblem(Reason.INVALID_NAME, f"a pod's hostname: {error}") from None


def _transform(service: Service, metadata: Metadata, rules: Rules) -> Service:
    spec = service.spec
    selects = spec.type == "NodePort" or service.headless or "istio" in rules.settings.sources
    spec = replace(
        spec,
        type=sys.intern(spec.type),
        cluster_ip="" if spec.cluster_ips else spec.cluster_ip,
        external_traffic_policy=sys.intern(spec.external_traffic_policy),
        selector=spec.selector if selects else EMPTY,
        ports=spec.ports if rules.settings.srv or SRV.name in metadata.annotations else (),
    )
    return Service(metadata, spec, service.status)


def _slice_labels(labels: dict[str, str], rules: Rules) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key == _SERVICE_NAME_LABEL}


_SLICES = ("discovery.k8s.io/v1", "endpointslices", EndpointSlice)
KINDS = [
    Kind(
        "Service",
        "v1",
        "services",
        Service,
        code="S",
        read=_read,
        read_kops=_read_kops,
        annotated_only=True,
        transform=_transform,
        targets=_targets,
        needs=("Node",),
        looks_up=("EndpointSlice",),
        looks_up_for_external_dns=("Pod",),
        templates=TemplateRules(pairs=True),
    ),
    Kind("EndpointSlice", *_SLICES, labels=_slice_labels),
    # The API servers' own addresses, for the handoff from the agents. Either kind will do.
    Kind(
        "ApiEndpointSlice",
        *_SLICES,
        kind="EndpointSlice",
        namespace="default",
        label_selector=f"{_SERVICE_NAME_LABEL}=kubernetes",
    ),
    Kind(
        "ApiEndpoints",
        "v1",
        "endpoints",
        Endpoints,
        kind="Endpoints",
        namespace="default",
        field_selector="metadata.name=kubernetes",
    ),
]
