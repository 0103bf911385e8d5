"""Gateway API routes: the host names that they share with the listeners they are attached to."""

from collections.abc import Callable, Iterator
from functools import partial

from protodns.model.problems import Reason
from protodns.sources.annotations import GATEWAY_HOSTNAME_SOURCE, TARGET_REF, Annotations, spelling
from protodns.sources.cluster import Cluster, label_of
from protodns.sources.custom import GATEWAY_GROUP, Gateway, Listener, ListenerSet, ParentRef, Route
from protodns.sources.hosts import Hosts, all_hosts, covers
from protodns.sources.hostspec import HostSpec, SourceProblem, Targets, silent
from protodns.sources.objects import Namespace, status_of
from protodns.sources.selectors import matches
from protodns.sources.targets.references import follow

# The protocols of the listeners that each kind can attach to.
PROTOCOLS = {
    "HTTPRoute": ("HTTP", "HTTPS"),
    "GRPCRoute": ("HTTP", "HTTPS"),
    "TLSRoute": ("TLS",),
    "TCPRoute": ("TCP", "TLS"),
    "UDPRoute": ("UDP",),
}
_PARENTS: dict[str, type[Gateway | ListenerSet]] = {"Gateway": Gateway, "ListenerSet": ListenerSet}
# A route with no host names of its own takes each listener's.
_INHERITED = ""


def reader(
    kind: str,
) -> Callable[[Route, Annotations, Cluster], Iterator[HostSpec | SourceProblem]]:
    return partial(_requests, kind)


def _requests(
    kind: str, route: Route, notes: Annotations, cluster: Cluster
) -> Iterator[HostSpec | SourceProblem]:
    if hostname_source := notes.get(GATEWAY_HOSTNAME_SOURCE):
        yield silent(f"its {GATEWAY_HOSTNAME_SOURCE.name} is {hostname_source}")
    if TARGET_REF.name in notes.given:
        # Its traffic goes elsewhere, so what the listeners accept does not bind it.
        named = all_hosts(notes, list(route.spec.hostnames), hostname_source)
        yield from (HostSpec(hosts, Targets, dialect, view) for hosts, dialect, view in named)
        if named:
            return
    declared = all_hosts(notes, list(route.spec.hostnames) or [_INHERITED], hostname_source)
    parents = [p for p in route.spec.parent_refs if p.group == GATEWAY_GROUP and p.kind in _PARENTS]
    if not parents:
        yield silent("it has no Gateway among its parentRefs")
    for reference in parents if declared else ():
        try:
            yield from _attach(kind, route, reference, declared, cluster)
        except SourceProblem as fault:
            yield fault


def _attach(
    kind: str, route: Route, reference: ParentRef, declared: Hosts, cluster: Cluster
) -> Iterator[HostSpec]:
    namespace = reference.namespace or route.metadata.namespace
    parent = cluster.get(_PARENTS[reference.kind], namespace, reference.name)
    label = label_of(parent)
    accepted = _acceptance(route, reference)
    if accepted == "false":
        yield silent(f"{label} has not accepted it; see its status")
        return
    targets = partial(follow, cluster, reference.kind, namespace, reference.name)
    if accepted != "true":
        targets = partial(_await_acceptance, label)
    listening = {
        spelling(listener.hostname)
        for listener in parent.spec.listeners
        if _is_chosen(listener, reference, kind)
        and _admits(listener, route.metadata.namespace, namespace, cluster)
    }
    yield silent(
        f"no listener of {label} has a matching hostname"
        if listening
        else f"no listener of {label} allows its section, port, protocol, kind and namespace"
    )
    for hosts, dialect, view in declared:
        shared = {_overlap(spelling(host), other) for host in hosts for other in listening}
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
        and listener.protocol in PROTOCOLS[kind]
        and (not kinds or any((k.group, k.kind) == (GATEWAY_GROUP, kind) for k in kinds))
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
    invalid = host and not host.endswith(".")  # It is passed on, to be reported.
    if not listening or invalid or covers(listening, host):
        return host
    return listening if host == _INHERITED or covers(host, listening) else ""
