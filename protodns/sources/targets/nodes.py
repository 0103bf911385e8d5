"""The addresses of nodes, and of the pods that share them."""

from collections.abc import Collection, Iterable

from protodns.model.problems import Reason
from protodns.model.values import family_of, parse_ip
from protodns.sources.cluster import Cluster, label_of
from protodns.sources.hostspec import SourceProblem, Targets
from protodns.sources.objects import Node, Pod, status_of

ROLE_PREFIX = "node-role.kubernetes.io/"
ROLE_LABEL = "kubernetes.io/role"
UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"

_ROLES = ("master", "control-plane", "node", "api-server")  # in kops' order of precedence
_WANTED = {"public": "an ExternalIP", "private": "an InternalIP", None: "an address"}


def role_of(node: Node) -> str:
    labels = node.metadata.labels
    for role in _ROLES:
        if ROLE_PREFIX + role in labels:
            return role
    return labels.get(ROLE_LABEL, "").lower() or "node"


def is_unreachable(node: Node) -> bool:
    return status_of(node.status.conditions, "Ready") == "unknown" or any(
        taint.key == UNREACHABLE_TAINT for taint in node.spec.taints
    )


def valid_ips(texts: Iterable[str]) -> list[str]:
    return [ip for text in texts if (ip := parse_ip(text))]


def internal_ips(node: Node) -> list[str]:
    return valid_ips(a.address for a in node.status.addresses if a.type == "InternalIP")


def external_ips(node: Node) -> list[str]:
    return valid_ips(a.address for a in node.status.addresses if a.type == "ExternalIP")


def of_families(ips: Iterable[str], families: Collection[str]) -> list[str]:
    return [ip for ip in ips if family_of(ip) in families]


def pod_ips(pod: Pod, node: Node | None) -> list[str]:
    """A single IP as it is. Of a host-network pod's several, those that its node confirms."""
    ips = valid_ips([entry.ip for entry in pod.status.pod_ips] or [pod.status.pod_ip])
    if len(ips) > 1 and pod.spec.host_network and node is not None:
        confirmed = internal_ips(node)
        return [ip for ip in ips if ip in confirmed]
    return ips


def addresses_of_nodes(cluster: Cluster, nodes: list[Node], access: str | None) -> Targets:
    """`public`: ExternalIPs. `private`: InternalIPs. By default the former if there are any."""
    ips = [ip for node in nodes for ip in external_ips(node)] if access != "private" else []
    if not ips and access != "public":
        families = cluster.rules.settings.internal_families
        ips = [ip for node in nodes for ip in of_families(internal_ips(node), families)]
    if not ips:
        who = f"{label_of(nodes[0])} does not have" if len(nodes) == 1 else "no eligible Node has"
        raise SourceProblem(
            Reason.NO_ADDRESS, f"{who} {_WANTED[access]} to publish; check the Nodes"
        )
    return cluster.rules.found(ips)


def worker_addresses(cluster: Cluster, access: str) -> Targets:
    nodes = [node for node in cluster.all(Node) if role_of(node) == "node"]
    return addresses_of_nodes(cluster, nodes, access)


def schedulable_addresses(cluster: Cluster, access: str | None) -> Targets:
    nodes = [node for node in cluster.all(Node) if not node.spec.unschedulable]
    return addresses_of_nodes(cluster, nodes, access)
