"""Services of every type, and the endpoints behind them."""

import sys
from collections.abc import Iterator
from functools import partial

from msgspec import field
from msgspec.structs import replace

from protodns.config.controller import ControllerSettings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_label
from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.sources.annotations import (
    ACCESS,
    ENDPOINTS_TYPE,
    KOPS_KEYS,
    LEGACY_KEYS,
    SRV,
    TARGET,
    Annotations,
    split_list,
)
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import HostSpec, Member, SourceProblem, Specs, Targets, no_address
from protodns.sources.kinds.node import (
    ACCESS_OF_VIEW,
    Node,
    addresses_of_all,
    addresses_of_nodes,
    is_schedulable,
    is_worker,
    valid_ips,
)
from protodns.sources.kinds.pod import Pod
from protodns.sources.objects import (
    EMPTY,
    BalancerStatus,
    KubeObject,
    Metadata,
    Part,
    Port,
    status_of,
)
from protodns.sources.rules import Rules

SERVICE_NAME_LABEL = "kubernetes.io/service-name"
_MOLECULE_LABEL = {"dns": "route53"}


class EndpointConditions(Part, frozen=True):
    ready: bool = True  # The API says that an unknown state counts as ready.


class Named(Part, frozen=True):
    api_version: str = ""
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


class SubsetAddress(Part, frozen=True):
    ip: str = ""
    target_ref: Named = Named()


class Subset(Part, frozen=True):
    addresses: tuple[SubsetAddress, ...] = ()
    not_ready_addresses: tuple[SubsetAddress, ...] = ()
    ports: tuple[Port, ...] = ()


class Endpoints(KubeObject, frozen=True):
    subsets: tuple[Subset, ...] = ()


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

    @property
    def tcp_port(self) -> int:
        port = next((port for port in self.spec.ports if port.protocol == "TCP"), Port())
        if self.headless:  # Its addresses are the pods', and only they know a named port's number.
            return 0 if isinstance(port.target_port, str) else port.target_port or port.port
        return port.node_port if self.spec.type == "NodePort" else port.port

    def parent_names(self, name: str) -> list[str]:
        if name.startswith("_"):
            return [name.split(".", 2)[-1]]
        return [name.partition(".")[2]] if self.headless else []

    def why_filtered(self, settings: ControllerSettings) -> str:
        if settings.service_types and self.spec.type not in settings.service_types:
            return "its type is not in controller.serviceTypes"
        return ""

    @property
    def headless(self) -> bool:
        spec = self.spec
        return spec.type == "ClusterIP" and "None" in (spec.cluster_ip, *spec.cluster_ips)


def _read(service: Service, annotations: Annotations, cluster: Cluster) -> Specs:
    rules, named = cluster.rules, annotations.hosts("external-dns")
    if not named and rules.settings.compatibility:
        yield from _read_legacy(service, annotations, cluster)
    for hosts, dialect, view in named:
        targets = partial(_addresses, cluster, service, annotations, view)
        ports = _srv_ports(service, annotations, rules) or _node_ports(service, annotations, rules)
        yield HostSpec(hosts, targets, dialect, view, ports=ports, per_pod=service.headless)


def _read_legacy(service: Service, annotations: Annotations, cluster: Cluster) -> Specs:
    """The names of `controller.compatibility`. They count only if it has no others."""
    mode, kind = cluster.rules.settings.compatibility, service.spec.type
    keys = [key for key in LEGACY_KEYS[mode] if key in annotations.given]
    is_kops = mode == "kops-dns-controller"
    if mode == "molecule" and not _MOLECULE_LABEL.items() <= service.metadata.labels.items():
        yield "it lacks the label dns=route53"
    elif kind != "LoadBalancer" and not (is_kops and kind == "NodePort"):
        yield f"the annotations of {mode} do not count on a {kind} Service"
    elif kind == "NodePort" and len(keys) > 1:
        yield "external-dns gives a NodePort Service with both kops annotations no name"
    else:
        for key in keys:
            view: View = "internal" if key == KOPS_KEYS[1] else "external"
            targets = partial(_kops_addresses, cluster, service, view)
            hosts = split_list(annotations.given[key][0][1].replace(" ", ""))
            yield HostSpec(hosts, targets, "external-dns", view, given=annotations.only(()))


def _read_kops(service: Service, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.hosts("kops"):
        targets = partial(_kops_addresses, cluster, service, view)
        ports = _srv_ports(service, annotations, cluster.rules)
        yield HostSpec(hosts, targets, dialect, view, ports=ports)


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
        return cluster.shared(addresses_of_all, is_worker, ACCESS_OF_VIEW[view])
    return Targets(skip_reason="kops annotations count only on LoadBalancer and NodePort Services")


def _srv_ports(service: Service, annotations: Annotations, rules: Rules) -> tuple[Port, ...]:
    """The named ports, each with the number that clients of the name must use."""
    wanted = annotations.get(SRV)
    if not (rules.settings.srv if wanted is None else wanted):
        return ()
    by_node = service.spec.type == "NodePort"
    return tuple(
        Port(port.name, port.protocol, port.node_port if by_node else port.port)
        for port in service.spec.ports
        if port.name
    )


def _node_ports(service: Service, annotations: Annotations, rules: Rules) -> tuple[Port, ...]:
    """external-dns's SRV records: all node ports of one protocol, under the Service's name."""
    if not rules.quirks.node_port_srv or service.spec.type != "NodePort":
        return ()
    if annotations.get(TARGET) is not None or annotations.get(SRV) is False:
        return ()
    name = service.metadata.name
    return tuple(Port(name, p.protocol, p.node_port) for p in service.spec.ports if p.node_port)


def _cluster_addresses(cluster: Cluster, service: Service, owner: str = "it") -> Targets:
    if ips := [ip for ip in service.spec.cluster_ips or (service.spec.cluster_ip,) if ip]:
        return cluster.rules.found(ips[:1] if cluster.rules.quirks.primary_ip_only else ips)
    raise no_address(f"{owner} has no cluster IP yet; the API server assigns one")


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
            return cluster.shared(addresses_of_all, is_schedulable, annotations.get(ACCESS))
        case "ClusterIP" if service.headless:
            return _headless_addresses(cluster, service, annotations)
        case "ClusterIP":
            return _cluster_addresses(cluster, service, owner)
    raise SourceProblem(
        Reason.INVALID_OBJECT,
        f"{owner} has an unknown type; write ClusterIP, NodePort, LoadBalancer or ExternalName",
    )


def _headless_addresses(cluster: Cluster, service: Service, annotations: Annotations) -> Targets:
    rules, spec = cluster.rules, service.spec
    kind = annotations.get(ENDPOINTS_TYPE) or ("HostIP" if rules.settings.publish_host_ip else None)
    with_unready = spec.publish_not_ready_addresses or rules.settings.publish_not_ready_addresses
    needs_pod = bool(spec.selector) or rules.quirks.endpoints_need_pods
    members, everyone, ready = [], [], False
    for endpoint, ports in _endpoints(cluster, service.metadata):
        backed, pod = endpoint.target_ref.kind == "Pod", None
        if not (endpoint.conditions.ready or with_unready) or (needs_pod and not backed):
            continue
        if backed and rules.external_dns:
            pod = cluster.find(Pod, service.metadata.namespace, endpoint.target_ref.name)
        hostname = (pod.spec.hostname if pod else "") or endpoint.hostname
        if rules.quirks.endpoints_need_pods:
            if pod is None or endpoint.target_ref.api_version:
                continue
            if not spec.selector.items() <= pod.metadata.labels.items():
                continue
            hostname = pod.spec.hostname
        ready = True
        targets = _reached_at(cluster, endpoint, pod, kind)
        everyone += targets
        if sets := rules.found(targets).sets:
            members.append(Member(_label(hostname), sets, ports))
    if not ready:
        which = " whose targetRef is a Pod" if needs_pod else ""
        return Targets(skip_reason=f"it has no ready endpoints{which}")
    if not everyone:
        raise no_address(
            f"no ready endpoint has a {kind or 'valid address'}; check its pods and their Nodes"
        )
    return replace(rules.found(everyone), members=tuple(members))


def _endpoints(cluster: Cluster, service: Metadata) -> Iterator[tuple[Endpoint, tuple[Port, ...]]]:
    if not cluster.rules.quirks.no_endpoint_slices:
        own = {SERVICE_NAME_LABEL: service.name}
        for part in cluster.tagged(EndpointSlice, service.namespace, own):
            if part.address_type != "FQDN":
                yield from ((endpoint, part.ports) for endpoint in part.endpoints)
        return
    # That release's RBAC has no EndpointSlices, and Endpoints hold only the primary family.
    whole = cluster.find(Endpoints, service.namespace, service.name)
    for subset in whole.subsets if whole else ():
        for entries, ready in ((subset.addresses, True), (subset.not_ready_addresses, False)):
            state = EndpointConditions(ready)
            for entry in entries:
                yield Endpoint((entry.ip,), state, target_ref=entry.target_ref), subset.ports


def _reached_at(
    cluster: Cluster, endpoint: Endpoint, pod: Pod | None, kind: str | None
) -> list[str]:
    if pod is not None:
        try:
            if targets := cluster.rules.annotations(pod).get(TARGET):
                return list(targets)
        except SourceProblem as problem:
            message = f"its pod {pod.metadata.name}: {problem.message}"
            raise SourceProblem(problem.reason, message) from None
    if kind == "HostIP":
        return valid_ips([pod.status.host_ip]) if pod else []
    if kind == "NodeExternalIP":
        node = cluster.find(Node, "", pod.spec.node_name if pod else endpoint.node_name)
        with_ipv6 = cluster.rules.settings.expose_internal_ipv6
        return node.external_ips(with_ipv6=with_ipv6) if node else []
    # The API gives no meaning to an endpoint's further addresses.
    return valid_ips(endpoint.addresses[:1])


def _label(hostname: str) -> str:
    try:
        return hostname and parse_label(hostname)
    except InvalidInput as error:
        raise SourceProblem(Reason.INVALID_NAME, f"a pod's hostname: {error}") from None


def _local_addresses(cluster: Cluster, service: Service, access: str | None) -> Targets:
    """The nodes of its ready pods, else of those that are terminating, else of unready ones."""
    namespace, selector = service.metadata.namespace, service.spec.selector
    rules = cluster.rules
    pods = cluster.tagged(Pod, namespace, selector) if selector else []
    if rules.quirks.empty_selector_selects_all and not selector:
        pods = cluster.all(Pod, namespace)
    tiers: dict[int, dict[str, Node]] = {}
    for pod in pods:
        node = cluster.find(Node, "", pod.spec.node_name)
        counts = node and (rules.quirks.pods_before_nodes or is_schedulable(node, rules))
        if pod.status.phase == "Running" and node and counts:
            ready = status_of(pod.status.conditions, "Ready") == "true"
            tier = bool(pod.metadata.deletion_timestamp) if ready else 2
            tiers.setdefault(tier, {})[node.metadata.name] = node
    best = tiers[min(tiers)].values() if tiers else ()
    if not (nodes := [node for node in best if is_schedulable(node, rules)]):
        return Targets(
            skip_reason="its traffic policy is Local and no schedulable node runs its pods"
        )
    return addresses_of_nodes(cluster, nodes, access)


def _transform(service: Service, metadata: Metadata, rules: Rules) -> Service:
    spec = service.spec
    selects = spec.type == "NodePort" or service.headless or "istio" in rules.settings.sources
    uses_ports = rules.settings.srv or rules.settings.sharing or SRV.name in metadata.annotations
    uses_ports = uses_ports or (rules.quirks.node_port_srv and spec.type == "NodePort")
    spec = replace(
        spec,
        type=sys.intern(spec.type),
        cluster_ip="" if spec.cluster_ips else spec.cluster_ip,
        external_traffic_policy=sys.intern(spec.external_traffic_policy),
        selector=spec.selector if selects else EMPTY,
        ports=spec.ports if uses_ports else (),
    )
    return Service(metadata, spec, service.status)


def _labels(labels: dict[str, str], rules: Rules) -> dict[str, str]:
    is_read = rules.settings.compatibility == "molecule"
    return _MOLECULE_LABEL if is_read and _MOLECULE_LABEL.items() <= labels.items() else EMPTY


def _slice_labels(labels: dict[str, str], rules: Rules) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key == SERVICE_NAME_LABEL}


_SLICES = Kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices", EndpointSlice)
_ENDPOINTS = Kind("Endpoints", "v1", "endpoints", Endpoints)
_OF_THE_API = f"{SERVICE_NAME_LABEL}=kubernetes"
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
        labels=_labels,
        transform=_transform,
        targets=_targets,
        needs=("Node",),
        looks_up=("EndpointSlice",),
        looks_up_for_external_dns=("Pod", "Endpoints"),
        templates=TemplateRules(pairs=True),
    ),
    replace(_SLICES, labels=_slice_labels),
    _ENDPOINTS,
    # The API servers' own addresses, for the handoff from the agents. Either kind will do.
    replace(_SLICES, key="ApiEndpointSlice", namespace="default", label_selector=_OF_THE_API),
    replace(
        _ENDPOINTS,
        key="ApiEndpoints",
        namespace="default",
        field_selector="metadata.name=kubernetes",
    ),
]
