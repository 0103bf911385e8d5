"""Gateway API routes: the host names that they share with the listeners they are attached to."""

from functools import partial

from msgspec import Struct, field

from protodns.model.text import printable
from protodns.sources.annotations import (
    CONTROLLER,
    GATEWAY_HOSTNAME_SOURCE,
    TARGET_REF,
    Annotations,
    Hosts,
    canonical,
)
from protodns.sources.declaration import Cluster, Kind, TemplateRules, label_of
from protodns.sources.hostspec import (
    Deliberate,
    Given,
    HostSpec,
    Reference,
    SourceProblem,
    Specs,
    Targets,
    no_address,
)
from protodns.sources.objects import Condition, KubeObject, Part, status_of
from protodns.sources.rules import LabelSelector, matches, why_unlisted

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


class ListenerNamespaces(AllowedNamespaces, frozen=True):
    origin: str = field(default="None", name="from")


class AllowedListeners(Part, frozen=True):
    namespaces: ListenerNamespaces = ListenerNamespaces()


class GatewaySpec(Part, frozen=True):
    listeners: tuple[Listener, ...] = ()
    allowed_listeners: AllowedListeners = AllowedListeners()


class GatewayAddress(Part, frozen=True):
    type: str = ""
    value: str = ""


class GatewayStatus(Part, frozen=True):
    addresses: tuple[GatewayAddress, ...] = ()


class Gateway(KubeObject, frozen=True):
    spec: GatewaySpec = GatewaySpec()
    status: GatewayStatus = GatewayStatus()

    @property
    def tcp_port(self) -> int:
        return next((one.port for one in self.spec.listeners if one.protocol != "UDP"), 0)


class ListenerSetSpec(Part, frozen=True):
    listeners: tuple[Listener, ...] = ()
    parent_ref: ParentRef = ParentRef()


class ListenerStatus(Part, frozen=True):
    name: str = ""
    conditions: tuple[Condition, ...] = ()


class ListenerSetStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()
    listeners: tuple[ListenerStatus, ...] = ()


class ListenerSet(KubeObject, frozen=True):
    spec: ListenerSetSpec = ListenerSetSpec()
    status: ListenerSetStatus = ListenerSetStatus()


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


class _Parent(Struct, frozen=True):
    label: str
    listeners: tuple[Listener, ...]
    # The annotations that its routes inherit.
    bequest: Given
    # Set while a ListenerSet's status says nothing either way.
    is_pending: bool = False


_PARENTS = ("Gateway", "ListenerSet")


def _read(kind: str, route: Route, annotations: Annotations, cluster: Cluster) -> Specs:
    if hostname_source := annotations.get(GATEWAY_HOSTNAME_SOURCE):
        yield Deliberate(f"its {GATEWAY_HOSTNAME_SOURCE.name} is {hostname_source}")
    if TARGET_REF.name in annotations.given:
        # Its traffic goes elsewhere, so what the listeners accept does not bind it.
        yield from annotations.specs(route.hosts, Targets, hostname_source)
        if annotations.all_hosts(route.hosts, hostname_source):
            return
    quirks = cluster.rules.quirks
    inherits = not (quirks.no_listener_name_with_hostname_source and hostname_source)
    own = route.hosts or ([_INHERITED] if inherits else [])
    declared = annotations.all_hosts(own, hostname_source)
    parents = [p for p in route.spec.parent_refs if p.group == _GROUP and p.kind in _PARENTS]
    if quirks.listeners_from_status:
        parents = list(dict.fromkeys(p for given in parents for p in _as_in_status(route, given)))
    if not parents:
        yield Deliberate("it has no Gateway among its parentRefs")
    for reference in parents if declared else ():
        try:
            yield from _attach(kind, route, reference, declared, annotations, cluster)
        except SourceProblem as problem:
            yield problem


def _attach(
    kind: str,
    route: Route,
    reference: ParentRef,
    declared: Hosts,
    own: Annotations,
    cluster: Cluster,
) -> Specs:
    home = route.metadata.namespace
    namespace = reference.namespace or home
    parent = cluster.shared(_parent, reference.kind, namespace, reference.name)
    if isinstance(parent, str):
        yield parent
        return
    label = parent.label
    accepted = _acceptance(route, reference)
    if accepted == "false":
        yield f"{label} has not accepted it; see its status"
        return
    listening = {
        canonical(listener.hostname)
        for listener in parent.listeners
        if _is_chosen(listener, reference, kind)
        and _admits(listener.allowed_routes.namespaces, home, namespace, cluster)
    }
    is_accepted = accepted == "true" and not parent.is_pending

    def targets() -> Targets:
        if is_accepted:
            return cluster.follow(reference.kind, namespace, reference.name)
        cause = f"its status does not say that {label} accepted it"
        if accepted == "true":
            cause = f"the status of {label} does not say that it is accepted"
        raise no_address(f"{cause}; check the Gateway's controller")

    yield (
        f"no listener of {label} has a matching hostname"
        if listening
        else f"no listener of {label} allows its section, port, protocol, kind and namespace"
    )
    # Acceptance is what gives a route its names, so no `target` may publish them sooner.
    takes_target = is_accepted and not cluster.rules.quirks.no_route_inheritance
    given = own.inheriting(parent.bequest) if parent.bequest else None
    for hosts, dialect, view in declared:
        shared = {_overlap(canonical(host), other) for host in hosts for other in listening}
        yield HostSpec(sorted(shared - {""}), targets, dialect, view, takes_target, given=given)


def _parent(cluster: Cluster, kind: str, namespace: str, name: str) -> _Parent | str:
    """The listeners that routes can attach to, or why there are none."""
    if kind == "Gateway":
        gateway = _chosen_gateway(cluster, namespace, name)
        if isinstance(gateway, str):
            return gateway
        return _Parent(label_of(gateway), gateway.spec.listeners, _bequest(gateway, cluster))
    if not cluster.rules.settings.listener_sets:
        return "its parent is a ListenerSet, and controller.listenerSets is off"
    group = cluster.get(ListenerSet, namespace, name)
    shown, above = label_of(group), group.spec.parent_ref
    gateway = _chosen_gateway(cluster, above.namespace or namespace, above.name)
    if isinstance(gateway, str):
        return gateway
    if why := _why_left(group, cluster):
        return why
    allowed = gateway.spec.allowed_listeners.namespaces
    if not _admits(allowed, namespace, gateway.metadata.namespace, cluster):
        return f"the allowedListeners of {label_of(gateway)} exclude {shown}"
    if (accepted := status_of(group.status.conditions, "Accepted")) == "false":
        return f"{shown} is not accepted; see its status"
    verdicts = {one.name: status_of(one.conditions, "Accepted") for one in group.status.listeners}
    needs_verdict = accepted == "true" and cluster.rules.quirks.listeners_from_status
    listeners = tuple(
        listener
        for listener in group.spec.listeners
        if (verdict := verdicts.get(listener.name)) == "true"
        or (verdict != "false" and not needs_verdict)
    )
    bequest = _bequest(gateway, cluster) | _bequest(group, cluster)
    return _Parent(shown, listeners, bequest, accepted != "true")


def _bequest(parent: Gateway | ListenerSet, cluster: Cluster) -> Given:
    if cluster.rules.quirks.no_route_inheritance:
        return {}
    return cluster.rules.annotations(parent).bequest(label_of(parent))


def _chosen_gateway(cluster: Cluster, namespace: str, name: str) -> Gateway | str:
    """The Gateway, or the filter that excludes it."""
    rules, shown = cluster.rules, printable(f"Gateway/{namespace}/{name}")
    if rules.settings.gateway_name not in ("", name):
        return Deliberate(f"{shown} is not the one of controller.gatewayName")
    if rules.settings.gateway_namespace not in ("", namespace):
        return Deliberate(f"{shown} is not in controller.gatewayNamespace")
    gateway = cluster.get(Gateway, namespace, name)
    if rules.gateway_labels and not matches(rules.gateway_labels, gateway.metadata.labels):
        return Deliberate(f"the labels of {shown} do not match controller.gatewayLabelFilter")
    return _why_left(gateway, cluster) or gateway


def _why_left(parent: Gateway | ListenerSet, cluster: Cluster) -> str:
    """external-dns reads the `controller` annotation on a route's parent as well."""
    if cluster.rules.quirks.no_route_inheritance:
        shown = label_of(parent)
        other = cluster.rules.annotations(parent).get_referred(CONTROLLER, shown)
        if other not in (None, "dns-controller"):
            return Deliberate(f"the controller annotation of {shown} leaves it to another")
    return ""


def _as_in_status(route: Route, reference: ParentRef) -> list[ParentRef]:
    """external-dns takes the section and the port from the status, if that has the parent."""
    given = [status.parent_ref for status in route.status.parents]
    return [one for one in given if _same_parent(route, one, reference)] or [reference]


def _same_parent(route: Route, one: ParentRef, other: ParentRef) -> bool:
    own = route.metadata.namespace
    return len({(p.group, p.kind, p.namespace or own, p.name) for p in (one, other)}) == 1


def _acceptance(route: Route, reference: ParentRef) -> str:
    verdicts = {
        status_of(status.conditions, "Accepted")
        for status in route.status.parents
        if _same_parent(route, given := status.parent_ref, reference)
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


def _admits(
    allowed: AllowedNamespaces, namespace: str, own_namespace: str, cluster: Cluster
) -> bool:
    if allowed.origin == "Selector" and allowed.selector is not None:
        found = cluster.find(Namespace, "", namespace)
        labels = found.metadata.labels if found else {}
        return matches(allowed.selector, {"kubernetes.io/metadata.name": namespace} | labels)
    return allowed.origin == "All" or (allowed.origin == "Same" and namespace == own_namespace)


def _covers(pattern: str, name: str) -> bool:
    """Whether a host pattern stands for a name. `*.` stands for one label or more."""
    return pattern == name or (pattern.startswith("*.") and name.endswith(pattern[1:]))


def _overlap(host: str, listening: str) -> str:
    """The more specific of two host names, or nothing if they exclude each other."""
    invalid = host and not host.endswith(".")  # Kept, so that it is reported as invalid.
    if not listening or invalid or _covers(listening, host):
        return host
    return listening if host == _INHERITED or _covers(host, listening) else ""


def _addresses(gateway: Gateway, annotations: Annotations, cluster: Cluster, owner: str) -> Targets:
    # Any other type of address is an implementation's own, and no DNS target.
    usable = [a for a in gateway.status.addresses if a.type in ("", "IPAddress", "Hostname")]
    if targets := [address.value for address in usable if address.value]:
        return cluster.rules.balanced(targets)
    raise no_address(f"{owner} has no address in its status; check its controller")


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
        why_off=lambda settings: why_unlisted(key, settings.route_kinds, "routeKinds"),
        looks_up=("ListenerSet", "Namespace"),
        templates=TemplateRules(f"gateway-{key.lower()}", has_names=lambda r: bool(r.hosts)),
    )


KINDS = [
    _route("HTTPRoute", "v1 v1beta1", "H"),
    _route("GRPCRoute", "v1 v1alpha2", "R"),
    _route("TLSRoute", "v1 v1alpha3 v1alpha2", "L"),
    _route("TCPRoute", "v1 v1alpha2", "T"),
    _route("UDPRoute", "v1 v1alpha2", "U"),
    Kind(
        "Gateway",
        f"{_GROUP}/v1 v1beta1",
        "gateways",
        Gateway,
        labels=lambda labels, rules: labels if rules.gateway_labels else {},
        targets=_addresses,
    ),
    Kind("ListenerSet", f"{_GROUP}/v1", "listenersets", ListenerSet, targets=_gateway_of),
    Kind("Namespace", "v1", "namespaces", Namespace, namespaced=False, labels=lambda ls, _: ls),
]
