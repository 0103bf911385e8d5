"""Nodes: named after themselves, by a template, or by annotation."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from protodns.model.records import View
from protodns.model.values import family_of, parse_ip
from protodns.sources.annotations import ACCESS, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules, label_of
from protodns.sources.hostspec import Deliberate, HostSpec, Specs, Targets, no_address
from protodns.sources.objects import Condition, KubeObject, Metadata, Part, only_ready, status_of
from protodns.sources.rules import Rules

_ROLE_PREFIX = "node-role.kubernetes.io/"
_ROLE_LABEL = "kubernetes.io/role"
_ROLES = ("master", "control-plane", "node", "api-server")  # in kops' order of precedence
_UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"
ACCESS_OF_VIEW: dict[View, str] = {"internal": "private", "external": "public"}
_WANTED = {"public": "an ExternalIP", "private": "an InternalIP", None: "an address"}


class Taint(Part, frozen=True):
    key: str = ""


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeAddress(Part, frozen=True):
    type: str = ""
    address: str = ""


class NodeStatus(Part, frozen=True):
    addresses: tuple[NodeAddress, ...] = ()
    conditions: tuple[Condition, ...] = ()


class Node(KubeObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def hosts(self) -> list[str]:
        return [self.metadata.name]

    @property
    def role(self) -> str:
        labels = self.metadata.labels
        for role in _ROLES:
            if _ROLE_PREFIX + role in labels:
                return role
        return labels.get(_ROLE_LABEL, "").lower() or "node"

    @property
    def unreachable(self) -> bool:
        tainted = Taint(_UNREACHABLE_TAINT) in self.spec.taints
        return tainted or status_of(self.status.conditions, "Ready") == "unknown"

    def ips(self, address_type: str) -> list[str]:
        return valid_ips(a.address for a in self.status.addresses if a.type == address_type)

    def external_ips(self, *, with_ipv6: bool) -> list[str]:
        """IPv6 addresses are global, so clouds list them once, as internal."""
        more = of_families(self.ips("InternalIP"), ("ipv6",)) if with_ipv6 else []
        return self.ips("ExternalIP") + more


def valid_ips(texts: Iterable[str]) -> list[str]:
    return [ip for text in texts if (ip := parse_ip(text))]


def of_families(ips: Iterable[str], families: Collection[str]) -> list[str]:
    return [ip for ip in ips if family_of(ip) in families]


def addresses_of_nodes(cluster: Cluster, nodes: list[Node], access: str | None) -> Targets:
    """`public`: ExternalIPs. `private`: InternalIPs. By default the former if there are any."""
    ips = [ip for node in nodes for ip in node.ips("ExternalIP")] if access != "private" else []
    if cluster.rules.settings.expose_internal_ipv6 and (ips or access == "public"):
        ips = [ip for node in nodes for ip in node.external_ips(with_ipv6=True)]
    if not ips and access != "public":
        families = cluster.rules.settings.internal_families
        ips = [ip for node in nodes for ip in of_families(node.ips("InternalIP"), families)]
    if not ips:
        who = f"{label_of(nodes[0])} does not have" if len(nodes) == 1 else "no eligible Node has"
        raise no_address(f"{who} {_WANTED[access]} to publish; check the Nodes")
    return cluster.rules.found(ips)


def addresses_of_all(
    cluster: Cluster, counts: Callable[[Node, Rules], bool], access: str | None
) -> Targets:
    nodes = [node for node in cluster.all(Node) if counts(node, cluster.rules)]
    return addresses_of_nodes(cluster, nodes, access)


def is_worker(node: Node, rules: Rules) -> bool:
    """Unlike dns-controller, external-dns takes a Node for a worker only by its label."""
    by_label = rules.settings.compatibility == "kops-dns-controller"
    return f"{_ROLE_PREFIX}node" in node.metadata.labels if by_label else node.role == "node"


def is_schedulable(node: Node, rules: Rules) -> bool:
    return not (node.spec.unschedulable and rules.settings.exclude_unschedulable)


def _read(node: Node, annotations: Annotations, cluster: Cluster) -> Specs:
    if not is_schedulable(node, cluster.rules):
        yield Deliberate("it is cordoned")
        return
    for hosts, dialect, view in annotations.all_hosts(_own_names(node, cluster.rules)):
        access = "private" if view == "internal" else annotations.get(ACCESS)
        yield HostSpec(hosts, partial(addresses_of_nodes, cluster, [node], access), dialect, view)


def _own_names(node: Node, rules: Rules) -> list[str]:
    """Templates take the place of a Node's own name, even those that give it nothing."""
    settings = rules.settings
    templated = any(settings.name_templates) or any(settings.name_target_templates)
    if templated and not (settings.combine_templates or settings.node_name_template):
        return []
    return [rules.node_name(node.metadata.name)]


def _read_kops(node: Node, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.hosts("kops"):
        targets = partial(addresses_of_nodes, cluster, [node], ACCESS_OF_VIEW[view])
        yield HostSpec(hosts, targets, dialect, view)


def _role_labels(labels: dict[str, str], rules: Rules) -> dict[str, str]:
    return {k: v for k, v in labels.items() if k.startswith(_ROLE_PREFIX) or k == _ROLE_LABEL}


def _transform(node: Node, metadata: Metadata, rules: Rules) -> Node:
    taints = tuple(taint for taint in node.spec.taints if taint.key == _UNREACHABLE_TAINT)
    addresses = tuple(entry for entry in node.status.addresses if entry.type.endswith("IP"))
    status = NodeStatus(addresses, only_ready(node.status.conditions))
    return Node(metadata, NodeSpec(node.spec.unschedulable, taints), status)


KINDS = [
    Kind(
        "Node",
        "v1",
        "nodes",
        Node,
        namespaced=False,
        code="N",
        read=_read,
        read_kops=_read_kops,
        labels=_role_labels,
        transform=_transform,
        templates=TemplateRules(pairs=True, has_names=lambda _: False),
    )
]
