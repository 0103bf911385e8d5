"""Istio's Gateways and VirtualServices."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import field
from msgspec.structs import replace

from protodns.model.names import lineage, parent
from protodns.sources.annotations import (
    GATEWAY,
    INGRESS,
    TARGET,
    TARGET_REF,
    Annotations,
    Hosts,
    canonical,
)
from protodns.sources.declaration import Cluster, Kind, TemplateRules, label_of
from protodns.sources.hostspec import (
    Deliberate,
    HostSpec,
    Reference,
    SourceProblem,
    Specs,
    Targets,
    broken_reference,
    no_address,
)
from protodns.sources.kinds.ingress import Ingress
from protodns.sources.kinds.service import Service
from protodns.sources.objects import HostList, KubeObject, Part
from protodns.sources.rules import in_status, why_unlisted


class IstioGatewaySpec(Part, frozen=True):
    selector: dict[str, str] = field(default_factory=dict)
    servers: tuple[HostList, ...] = ()


class IstioGateway(KubeObject, frozen=True):
    spec: IstioGatewaySpec = IstioGatewaySpec()

    @property
    def hosts(self) -> list[str]:
        return [host for _, host in self.served()]

    def served(self) -> Iterator[tuple[str, str]]:
        """Each host of each server, with the namespace whose VirtualServices may use it."""
        for server in self.spec.servers:
            for entry in server.hosts:
                namespace, _, host = entry.strip().rpartition("/")
                if host:
                    yield namespace or "*", host


class VirtualServiceSpec(Part, frozen=True):
    hosts: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    export_to: tuple[str, ...] = ()


class VirtualService(KubeObject, frozen=True):
    spec: VirtualServiceSpec = VirtualServiceSpec()

    @property
    def hosts(self) -> list[str]:
        return list(self.spec.hosts)


def _read_gateway(gateway: IstioGateway, annotations: Annotations, cluster: Cluster) -> Specs:
    namespace = gateway.metadata.namespace
    targets = partial(cluster.follow, "IstioGateway", namespace, gateway.metadata.name)
    for hosts, dialect, view in annotations.all_hosts([h for h in gateway.hosts if h != "*"]):
        named = _named_targets(annotations, cluster, namespace)
        yield HostSpec(hosts, named or targets, dialect, view)


def _read_virtual_service(
    service: VirtualService, annotations: Annotations, cluster: Cluster
) -> Specs:
    own = [host for host in service.spec.hosts if host not in ("", "*")]
    if cluster.rules.quirks.slashed_istio_names:
        own = [host.rpartition("/")[2] for host in own]
    declared = annotations.all_hosts(own)
    if not declared:
        return
    named = _named_targets(annotations, cluster, service.metadata.namespace)
    if named or TARGET_REF.name in annotations.given or annotations.get(TARGET):
        yield from annotations.specs(own, named or Targets)
        return
    gateways = [name for name in dict.fromkeys(service.spec.gateways) if name not in ("", "mesh")]
    if not gateways:
        yield Deliberate("it lists no gateway but the mesh")
    for gateway in gateways:
        try:
            yield from _bind(service, gateway, declared, cluster)
        except SourceProblem as problem:
            yield problem


def _named_targets(
    annotations: Annotations, cluster: Cluster, namespace: str
) -> Callable[[], Targets] | None:
    if ingress := annotations.get(INGRESS):
        return partial(_ingress_status, cluster, ingress[0] or namespace, ingress[1])
    if gateway := annotations.get(GATEWAY):
        return partial(cluster.follow, "Gateway", gateway[0] or namespace, gateway[1])
    return None


def _bind(service: VirtualService, reference: str, declared: Hosts, cluster: Cluster) -> Specs:
    own = service.metadata.namespace
    namespace, name = _gateway_named(reference, own, cluster)
    exported = {own if entry == "." else entry for entry in service.spec.export_to}
    if exported and not exported & {"*", namespace}:
        yield "its exportTo leaves out its gateway's namespace"
        return
    gateway = cluster.get(IstioGateway, namespace, name)
    patterns = {
        canonical(host)
        for allowed, host in gateway.served()
        if allowed in ("*", own) or (allowed == "." and own == namespace)
    }
    label = label_of(gateway)
    yield f"no server of {label} has a matching host and namespace"
    targets = partial(cluster.follow, "IstioGateway", namespace, name)
    for hosts, dialect, view in declared:
        served = [host for host in hosts if _is_served(host, patterns)]
        yield HostSpec(served, targets, dialect, view)


def _gateway_named(reference: str, own: str, cluster: Cluster) -> tuple[str, str]:
    """The namespace and name that an entry of `gateways` stands for."""
    namespace, slash, name = reference.rpartition("/")
    if cluster.rules.quirks.slashed_istio_names:
        return namespace or own, name
    if not slash and "." in name and cluster.find(IstioGateway, own, name) is None:
        # Istio's older form: `name.namespace.svc.cluster.local`, or any start of it.
        name, namespace = name.split(".")[:2]
    return own if namespace in ("", ".") else namespace, name


def _is_served(host: str, patterns: set[str]) -> bool:
    name = canonical(host)
    invalid = not name.endswith(".")  # Kept, so that it is reported as invalid.
    if invalid or "*" in patterns or name in patterns:
        return True
    return any(f"*.{domain}" in patterns for domain in lineage(parent(name)))


def _targets(
    gateway: IstioGateway, annotations: Annotations, cluster: Cluster, owner: str
) -> Targets | Reference:
    if ingress := annotations.get_referred(INGRESS, owner):
        return _ingress_status(cluster, ingress[0] or gateway.metadata.namespace, ingress[1])
    if other := annotations.get_referred(GATEWAY, owner):
        return "Gateway", *other
    selector = gateway.spec.selector
    services = cluster.tagged(Service, "", selector) if selector else []
    if cluster.rules.quirks.empty_selector_selects_all and not selector:
        services = cluster.all(Service)
    if not services:
        raise broken_reference(
            f"no Service has the selector of {owner}; correct it, or name the targets "
            f"with {TARGET_REF.name}",
            is_gone=True,
        )
    shares = {
        label_of(service): targets
        for service in services
        if (targets := service.spec.external_ips or in_status(service.status))
        or service.spec.type == "LoadBalancer"
    }
    if shares:
        every = [target for share in shares.values() for target in share]
        lacking = tuple(label for label, share in shares.items() if not share)
        port = min(service.tcp_port for service in services if label_of(service) in shares)
        return replace(cluster.rules.balanced(every), lacking=lacking, port=port)
    raise no_address(
        f"{label_of(services[0])}, which {owner} selects, has no load balancer address; "
        "check the controller that assigns it"
    )


def _ingress_status(cluster: Cluster, namespace: str, name: str) -> Targets:
    ingress = cluster.get(Ingress, namespace, name)
    return cluster.rules.balancer(ingress.status, label_of(ingress))


_API = "networking.istio.io/v1 v1beta1 v1alpha3"
_kind = partial(Kind, needs=("Service",), looks_up=("Ingress", "Gateway"))
KINDS = [
    _kind(
        "IstioGateway",
        _API,
        "gateways",
        IstioGateway,
        kind="Gateway",
        code="G",
        resource="gateway",
        read=_read_gateway,
        why_off=lambda settings: why_unlisted("Gateway", settings.istio_kinds, "istioKinds"),
        templates=TemplateRules("istio-gateway"),
        targets=_targets,
    ),
    _kind(
        "VirtualService",
        _API,
        "virtualservices",
        VirtualService,
        code="V",
        read=_read_virtual_service,
        why_off=lambda settings: why_unlisted("VirtualService", settings.istio_kinds, "istioKinds"),
        templates=TemplateRules("istio-virtualservice"),
    ),
]
