"""Istio's Gateways and VirtualServices."""

from collections.abc import Callable, Iterator
from functools import partial

from protodns.sources.annotations import GATEWAY, INGRESS, TARGET, TARGET_REF, Annotations, spelling
from protodns.sources.cluster import Cluster, label_of
from protodns.sources.custom import IstioGateway, VirtualService
from protodns.sources.hosts import Hosts, all_hosts, covers
from protodns.sources.hostspec import HostSpec, SourceProblem, Targets, silent
from protodns.sources.targets.references import follow, ingress_status


def gateway_requests(
    gateway: IstioGateway, notes: Annotations, cluster: Cluster
) -> Iterator[HostSpec]:
    namespace = gateway.metadata.namespace
    targets = partial(follow, cluster, "IstioGateway", namespace, gateway.metadata.name)
    for hosts, dialect, view in all_hosts(
        notes, [host for _, host in _served(gateway) if host != "*"]
    ):
        yield HostSpec(hosts, _named_targets(notes, cluster, namespace) or targets, dialect, view)


def virtual_service_requests(
    service: VirtualService, notes: Annotations, cluster: Cluster
) -> Iterator[HostSpec | SourceProblem]:
    declared = all_hosts(notes, [host for host in service.spec.hosts if host not in ("", "*")])
    if not declared:
        return
    named = _named_targets(notes, cluster, service.metadata.namespace)
    if named or TARGET_REF.name in notes.given or notes.get(TARGET):
        yield from (
            HostSpec(hosts, named or Targets, dialect, view) for hosts, dialect, view in declared
        )
        return
    gateways = [gateway for gateway in service.spec.gateways if gateway not in ("", "mesh")]
    if not gateways:
        yield silent("it lists no gateway but the mesh")
    for gateway in gateways:
        try:
            yield from _bind(service, gateway, declared, cluster)
        except SourceProblem as fault:
            yield fault


def _named_targets(
    notes: Annotations, cluster: Cluster, namespace: str
) -> Callable[[], Targets] | None:
    if ingress := notes.get(INGRESS):
        return partial(ingress_status, cluster, ingress[0] or namespace, ingress[1])
    if gateway := notes.get(GATEWAY):
        return partial(follow, cluster, "Gateway", gateway[0] or namespace, gateway[1])
    return None


def _bind(
    service: VirtualService, reference: str, declared: Hosts, cluster: Cluster
) -> Iterator[HostSpec]:
    own = service.metadata.namespace
    namespace, _, name = reference.rpartition("/")
    namespace = own if namespace in ("", ".") else namespace
    exported = {own if entry == "." else entry for entry in service.spec.export_to}
    if exported and not exported & {"*", namespace}:
        yield silent("its exportTo leaves out its gateway's namespace")
        return
    gateway = cluster.get(IstioGateway, namespace, name)
    patterns = {
        spelling(host)
        for allowed, host in _served(gateway)
        if allowed in ("*", own) or (allowed == "." and own == namespace)
    }
    label = label_of(gateway)
    yield silent(f"no server of {label} has a matching host and namespace")
    targets = partial(follow, cluster, "IstioGateway", namespace, name)
    for hosts, dialect, view in declared:
        yield HostSpec(
            [host for host in hosts if _is_served(host, patterns)], targets, dialect, view, label
        )


def _is_served(host: str, patterns: set[str]) -> bool:
    name = spelling(host)
    invalid = not name.endswith(".")  # It is passed on, to be reported.
    return invalid or "*" in patterns or any(covers(pattern, name) for pattern in patterns)


def _served(gateway: IstioGateway) -> Iterator[tuple[str, str]]:
    """Each host of each server, with the namespace whose VirtualServices may use it."""
    for server in gateway.spec.servers:
        for entry in server.hosts:
            namespace, _, host = entry.strip().rpartition("/")
            if host:
                yield namespace or "*", host
