"""The fields that are read of custom resources: DNSEndpoint, the Gateway API and Istio."""

from msgspec import field

from protodns.sources.objects import Condition, Hosts, KubeObject, Part

GATEWAY_GROUP = "gateway.networking.k8s.io"


class Property(Part, frozen=True):
    name: str = ""
    value: str = ""


class DnsEntry(Part, frozen=True):
    dns_name: str = ""
    record_type: str = ""
    targets: tuple[str, ...] = ()
    record_ttl: int | str = field(default=0, name="recordTTL")
    set_identifier: str = ""
    provider_specific: tuple[Property, ...] = ()


class DnsEndpointSpec(Part, frozen=True):
    endpoints: tuple[DnsEntry, ...] = ()


class DnsEndpointStatus(Part, frozen=True):
    observed_generation: int = 0


class DnsEndpoint(KubeObject, frozen=True):
    spec: DnsEndpointSpec = DnsEndpointSpec()
    status: DnsEndpointStatus = DnsEndpointStatus()


class Expression(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class AllowedNamespaces(Part, frozen=True):
    origin: str = field(default="Same", name="from")
    selector: LabelSelector | None = None


class RouteKind(Part, frozen=True):
    group: str = GATEWAY_GROUP
    kind: str = ""


class AllowedRoutes(Part, frozen=True):
    namespaces: AllowedNamespaces = AllowedNamespaces()
    kinds: tuple[RouteKind, ...] = ()


class Listener(Part, frozen=True):
    name: str = ""
    hostname: str = ""
    port: int = 0
    protocol: str = ""
    allowed_routes: AllowedRoutes = AllowedRoutes()


class ParentRef(Part, frozen=True):
    group: str = GATEWAY_GROUP
    kind: str = "Gateway"
    namespace: str = ""
    name: str = ""
    section_name: str = ""
    port: int = 0


class GatewaySpec(Part, frozen=True):
    listeners: tuple[Listener, ...] = ()


class GatewayAddress(Part, frozen=True):
    type: str = ""
    value: str = ""


class GatewayStatus(Part, frozen=True):
    addresses: tuple[GatewayAddress, ...] = ()


class Gateway(KubeObject, frozen=True):
    spec: GatewaySpec = GatewaySpec()
    status: GatewayStatus = GatewayStatus()


class ListenerSetSpec(GatewaySpec, frozen=True):
    parent_ref: ParentRef = ParentRef()


class ListenerSet(KubeObject, frozen=True):
    spec: ListenerSetSpec = ListenerSetSpec()


class RouteSpec(Part, frozen=True):
    parent_refs: tuple[ParentRef, ...] = ()
    hostnames: tuple[str, ...] = ()


class ParentStatus(Part, frozen=True):
    parent_ref: ParentRef = ParentRef()
    conditions: tuple[Condition, ...] = ()


class RouteStatus(Part, frozen=True):
    parents: tuple[ParentStatus, ...] = ()


class Route(KubeObject, frozen=True):
    spec: RouteSpec = RouteSpec()
    status: RouteStatus = RouteStatus()


class IstioGatewaySpec(Part, frozen=True):
    selector: dict[str, str] = field(default_factory=dict)
    servers: tuple[Hosts, ...] = ()


class IstioGateway(KubeObject, frozen=True):
    spec: IstioGatewaySpec = IstioGatewaySpec()


class VirtualServiceSpec(Part, frozen=True):
    hosts: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    export_to: tuple[str, ...] = ()


class VirtualService(KubeObject, frozen=True):
    spec: VirtualServiceSpec = VirtualServiceSpec()
