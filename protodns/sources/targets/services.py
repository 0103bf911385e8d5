"""The addresses of Services of every type."""

from protodns.model.errors import InvalidInput
from protodns.model.names import parse_label
from protodns.model.problems import Reason
from protodns.sources.annotations import ACCESS, ENDPOINTS_TYPE, TARGET, Annotations
from protodns.sources.cluster import Cluster
from protodns.sources.hostspec import Member, SourceProblem, Targets
from protodns.sources.objects import (
    SERVICE_NAME_LABEL,
    BalancerStatus,
    Endpoint,
    EndpointSlice,
    Node,
    Pod,
    Service,
    status_of,
)
from protodns.sources.targets.nodes import (
    addresses_of_nodes,
    external_ips,
    schedulable_addresses,
    valid_ips,
)


def balancer_targets(status: BalancerStatus) -> list[str]:
    return [
        target for entry in status.load_balancer.ingress if (target := entry.ip or entry.hostname)
    ]


def balancer_addresses(cluster: Cluster, status: BalancerStatus, owner: str = "it") -> Targets:
    if targets := balancer_targets(status):
        return cluster.rules.found(targets)
    raise SourceProblem(
        Reason.NO_ADDRESS,
        f"{owner} has no load balancer address in its status; check the controller that assigns it",
    )


def cluster_addresses(cluster: Cluster, service: Service, owner: str = "it") -> Targets:
    if ips := [ip for ip in service.spec.cluster_ips or (service.spec.cluster_ip,) if ip]:
        return cluster.rules.found(ips)
    raise SourceProblem(
        Reason.NO_ADDRESS, f"{owner} has no cluster IP yet; the API server assigns one"
    )


def service_addresses(
    cluster: Cluster, service: Service, notes: Annotations, owner: str = "it"
) -> Targets:
    """Where clients reach a Service, by external-dns's rules."""
    spec = service.spec
    if spec.external_ips and spec.type in ("LoadBalancer", "ExternalName"):
        return cluster.rules.found(spec.external_ips)
    match spec.type:
        case "LoadBalancer":
            return balancer_addresses(cluster, service.status, owner)
        case "ExternalName":
            return cluster.rules.found([spec.external_name])
        case "NodePort" if spec.external_traffic_policy == "Local" and cluster.rules.external_dns:
            return _local_addresses(cluster, service, notes.get(ACCESS))
        case "NodePort":
            return cluster.shared(schedulable_addresses, notes.get(ACCESS))
        case "ClusterIP" if service.headless:
            return _endpoint_addresses(cluster, service, notes.get(ENDPOINTS_TYPE))
        case "ClusterIP":
            return cluster_addresses(cluster, service, owner)
    raise SourceProblem(
        Reason.INVALID_OBJECT,
        f"{owner} has an unknown type; write ClusterIP, NodePort, LoadBalancer or ExternalName",
    )


def _local_addresses(cluster: Cluster, service: Service, access: str | None) -> Targets:
    """The nodes of the best pods there are: ready, else ready but terminating, else running."""
    namespace, selector = service.metadata.namespace, service.spec.selector
    tiers: dict[int, dict[str, Node]] = {}
    for pod in cluster.tagged(Pod, namespace, selector) if selector else ():
        node = cluster.find(Node, "", pod.spec.node_name)
        if pod.status.phase == "Running" and node and not node.spec.unschedulable:
            ready = status_of(pod.status.conditions, "Ready") == "true"
            tier = bool(pod.metadata.deletion_timestamp) if ready else 2
            tiers.setdefault(tier, {})[node.metadata.name] = node
    if not tiers:
        return Targets(silence="its traffic policy is Local and no schedulable node runs its pods")
    return addresses_of_nodes(cluster, list(tiers[min(tiers)].values()), access)


def _endpoint_addresses(cluster: Cluster, service: Service, kind: str | None) -> Targets:
    namespace, spec = service.metadata.namespace, service.spec
    members, everyone, ready = [], [], False
    own = {SERVICE_NAME_LABEL: service.metadata.name}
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
        return Targets(silence=f"it has no ready endpoints{which}")
    if not everyone:
        raise SourceProblem(
            Reason.NO_ADDRESS,
            f"no ready endpoint has a {kind or 'valid address'}; check its pods and their Nodes",
        )
    found = cluster.rules.found(everyone)
    return Targets(found.sets, tuple(members), silence=found.silence)


def _endpoint_targets(
    cluster: Cluster, endpoint: Endpoint, pod: Pod | None, kind: str | None
) -> list[str]:
    if pod is not None:
        try:
            if targets := cluster.notes(pod).get(TARGET):
                return list(targets)
        except SourceProblem as fault:
            raise SourceProblem(
                fault.reason, f"its pod {pod.metadata.name}: {fault.message}"
            ) from None
    if kind == "HostIP":
        return valid_ips([pod.status.host_ip]) if pod else []
    if kind == "NodeExternalIP":
        node = cluster.find(Node, "", pod.spec.node_name if pod else endpoint.node_name)
        return external_ips(node) if node else []
    # The API gives no meaning to an endpoint's further addresses.
    return valid_ips(endpoint.addresses[:1])


def _hostname(endpoint: Endpoint, pod: Pod | None) -> str:
    hostname = (pod.spec.hostname if pod else "") or endpoint.hostname
    try:
        return hostname and parse_label(hostname)
    except InvalidInput as error:
        raise SourceProblem(Reason.INVALID_NAME, f"a pod's hostname: {error}") from None
