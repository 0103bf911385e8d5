"""Gateway API routes: the host names that they share with the listeners they are attached to."""

from functools import partial

from msgspec import field

from protodns.model.problems import Reason
from protodns.sources.annotations import (
    GATEWAY_HOSTNAME_SOURCE,
    TARGET_REF,
    Annotations,
    Hosts,
    canonical,
    covers,
)
from protodns.sources.declaration import Cluster, Kind, TemplateRules, label_of
from protodns.sources.hostspec import HostSpec, Reference, SourceProblem, Specs, Targets
from protodns.sources.objects import Condition, KubeObject, Part, status_of
from protodns.sources.selectors import LabelSelector, matches

_GROUP = "gateway.networking.k8s.io"
# The protocols of the listeners that each kind of route can attach to.
_PROTOCOLS = {
    "HTTPRoute": ("HTTP", "HTTPS"),
    "GRPCRoute": ("HTTP", "HTTPS"),
    "TLSRoute": ("TLS",),
    "TCPRoute": ("TCP", "TLS"),
    "UDPRoute": ("UDP",),
}
# A route with no host names of its own takes each listener's.
_INHERITED = ""


class AllowedNamespaces(Part, frozen=True):
    origin: str = field(default="Same", name="from")
    selector: LabelSelector | None = None


class RouteKind(Part, frozen=True):
    group: str = _GROUP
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
    group: str = _GROUP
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

    @property
    def hosts(self) -> list[str]:
        return list(self.spec.hostnames)


class Namespace(KubeObject, frozen=True):
    """Only its labels matter."""


_PARENTS: dict[str, type[Gateway | ListenerSet]] = {"Gateway": Gateway, "ListenerSet": ListenerSet}


def _read(kind: str, route: Route, annotations: Annotations, cluster: Cluster) -> Specs:
    if hostname_source := annotations.get(GATEWAY_HOSTNAME_SOURCE):
        yield f"its {GATEWAY_HOSTNAME_SOURCE.name} is {hostname_source}"
    if TARGET_REF.name in annotations.given:
        # Its traffic goes elsewhere, so what the listeners accept does not bind it.
        named = annotations.all_hosts(route.hosts, hostname_source)
        yield from (HostSpec(hosts, Targets, dialect, view) for hosts, dialect, view in named)
        if named:
            return
    declared = annotations.all_hosts(route.hosts or [_INHERITED], hostname_source)
    parents = [p for p in route.spec.parent_refs if p.group == _GROUP and p.kind in _PARENTS]
    if not parents:
        yield "it has no Gateway among its parentRefs"
    for reference in parents if declared else ():
        try:
            yield from _attach(kind, route, reference, declared, cluster)
        except SourceProblem as problem:
            yield problem


def _attach(
    kind: str, route: Route, reference: ParentRef, declared: Hosts, cluster: Cluster
) -> Specs:
    namespace = reference.namespace or route.metadata.namespace
    parent = cluster.get(_PARENTS[reference.kind], namespace, reference.name)
    label = label_of(parent)
    accepted = _acceptance(route, reference)
    if accepted == "false":
        yield f"{label} has not accepted it; see its status"
        return
    targets = partial(cluster.follow, reference.kind, namespace, reference.name)
    if accepted != "true":
        targets = partial(_await_acceptance, label)
    listening = {
        canonical(listener.hostname)
        for listener in parent.spec.listeners
        if _is_chosen(listener, reference, kind)
        and _admits(listener, route.metadata.namespace, namespace, cluster)
    }
    yield (
        f"no listener of {label} has a matching hostname"
        if listening
        else f"no listener of {label} allows its section, port, protocol, kind and namespace"
    )
    for hosts, dialect, view in declared:
        shared = {_overlap(canonical(host), other) for host in hosts for other in listening}
        yield HostSpec(sorted(shared - {""}), targets, dialect, view, label, takes_target=False)


def _await_acceptance(label: str) -> Targets:
    raise SourceProblem(
        Reason.NO_ADDRESS,
        f"its status does not say that {label} accepted it; check the Gateway's controller",
    )


def _acceptance(route: Route, reference: ParentRef) -> str:
    own = route.metadata.namespace
    verdicts = {
        status_of(status.conditions, "Accepted")
        for status in route.status.parents
        if (given := status.parent_ref).name == reference.name
        and (given.group, given.kind) == (reference.group, reference.kind)
        and (given.namespace or own) == (reference.namespace or own)
        # The section and the port count only where both the spec and the status give them.
        and len({given.section_name, reference.section_name} - {""}) < 2
        and len({given.port, reference.port} - {0}) < 2
    }
    return next((verdict for verdict in ("true", "false") if verdict in verdicts), "unknown")


def _is_chosen(listener: Listener, reference: ParentRef, kind: str) -> bool:
    kinds = listener.allowed_routes.kinds
    return (
        reference.section_name in ("", listener.name)
        and reference.port in (0, listener.port)
        and listener.protocol in _PROTOCOLS[kind]
        and (not kinds or any((k.group, k.kind) == (_GROUP, kind) for k in kinds))
    )


def _admits(listener: Listener, namespace: str, own_namespace: str, cluster: Cluster) -> bool:
    allowed = listener.allowed_routes.namespaces
    if allowed.origin == "Selector" and allowed.selector is not None:
        found = cluster.find(Namespace, "", namespace)
        labels = found.metadata.labels if found else {}
        return matches(allowed.selector, {"kubernetes.io/metadata.name": namespace} | labels)
    return allowed.origin == "All" or (allowed.origin == "Same" and namespace == own_namespace)


def _overlap(host: str, listening: str) -> str:
    """The more specific of two host names, or nothing if they exclude each other."""
    invalid = host and not host.endswith(".")  # Kept, so that it is reported as invalid.
    if not listening or invalid or covers(listening, host):
        return host
    return listening if host == _INHERITED or covers(host, listening) else ""


def _addresses(gateway: Gateway, annotations: Annotations, cluster: Cluster, owner: str) -> Targets:
    # Any other type of address is an implementation's own, and no DNS target.
    usable = [a for a in gateway.status.addresses if a.type in ("", "IPAddress", "Hostname")]
    if targets := [address.value for address in usable if address.value]:
        return cluster.rules.found(targets)
    raise SourceProblem(
        Reason.NO_ADDRESS, f"{owner} has no address in its status; check its controller"
    )


def _gateway_of(listeners: ListenerSet, *_: object) -> Reference:
    return "Gateway", listeners.spec.parent_ref.namespace, listeners.spec.parent_ref.name


def _route(key: str, versions: str, code: str) -> Kind:
    return Kind(
        key,
        f"{_GROUP}/{versions}",
        f"{key.lower()}s",
        Route,
        code=code,
        read=partial(_read, key),
        needs=("Gateway",),
        looks_up=("ListenerSet", "Namespace"),
        templates=TemplateRules(f"gateway-{key.lower()}", has_names=lambda r: bool(r.hosts)),
    )


KINDS = [
    _route("HTTPRoute", "v1 v1beta1", "H"),
    _route("GRPCRoute", "v1 v1alpha2", "R"),
    _route("TLSRoute", "v1 v1alpha3 v1alpha2", "L"),
    _route("TCPRoute", "v1 v1alpha2", "T"),
    _route("UDPRoute", "v1 v1alpha2", "U"),
    Kind("Gateway", f"{_GROUP}/v1 v1beta1", "gateways", Gateway, targets=_addresses),
    Kind("ListenerSet", f"{_GROUP}/v1", "listenersets", ListenerSet, targets=_gateway_of),
    Kind("Namespace", "v1", "namespaces", Namespace, namespaced=False, labels=lambda ls, _: ls),
]
