"""The few fields of each Kubernetes object that are read. Decoding skips all others."""

from msgspec import Struct, field

SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class Part(Struct, frozen=True, gc=False, rename="camel"):
    """A part of an object."""


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0


class KubeObject(Part, frozen=True):
    metadata: Metadata

    @property
    def tags(self) -> dict[str, str]:
        """The pairs by which other objects find this one."""
        return self.metadata.labels


class Undecodable(KubeObject, frozen=True):
    """Stands in for an object with a field of the wrong shape."""

    fault: str = ""


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""


def status_of(conditions: tuple[Condition, ...], wanted: str) -> str:
    """`true`, `false` or `unknown`; empty if there is no such condition."""
    for condition in conditions:
        if condition.type == wanted:
            return condition.status.lower()
    return ""


class Address(Part, frozen=True):
    ip: str = ""
    hostname: str = ""


class LoadBalancer(Part, frozen=True):
    ingress: tuple[Address, ...] = ()


class BalancerStatus(Part, frozen=True):
    load_balancer: LoadBalancer = LoadBalancer()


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


class Port(Part, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int = 0
    node_port: int = 0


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


class Namespace(KubeObject, frozen=True):
    """Only its labels matter."""


class IngressRule(Part, frozen=True):
    host: str = ""


class Hosts(Part, frozen=True):
    hosts: tuple[str, ...] = ()


class IngressSpec(Part, frozen=True):
    ingress_class_name: str = ""
    rules: tuple[IngressRule, ...] = ()
    tls: tuple[Hosts, ...] = ()


class Ingress(KubeObject, frozen=True):
    spec: IngressSpec = IngressSpec()
    status: BalancerStatus = BalancerStatus()
