"""Following a reference to a Service, an Ingress or a Gateway, through any that it makes."""

from msgspec.structs import replace

from protodns.model.problems import Reason
from protodns.sources.annotations import GATEWAY, INGRESS, TARGET, TARGET_REF, Annotations, Key, T
from protodns.sources.cluster import Cluster, label_of
from protodns.sources.custom import Gateway, IstioGateway, ListenerSet
from protodns.sources.hostspec import SourceProblem, Targets
from protodns.sources.objects import Ingress, KubeObject, Service
from protodns.sources.targets.services import (
    balancer_addresses,
    balancer_targets,
    service_addresses,
)

MAX_REFERENCES = 8  # in a row

_STRUCTS: dict[str, type[KubeObject]] = {
    struct.__name__: struct for struct in (Service, Ingress, Gateway, ListenerSet, IstioGateway)
}


def follow(cluster: Cluster, kind: str, namespace: str, name: str) -> Targets:
    """The targets that the object's own names would get."""
    return cluster.shared(_follow, kind, namespace, name)


def _follow(cluster: Cluster, kind: str, namespace: str, name: str) -> Targets:
    trail: list[str] = []
    while len(trail) < MAX_REFERENCES:
        obj = cluster.get(_STRUCTS[kind], namespace, name)
        if (label := label_of(obj)) in trail:
            raise SourceProblem(
                Reason.BROKEN_REFERENCE,
                f"its references run in a circle ({' -> '.join([*trail, label])}); break it",
            )
        trail.append(label)
        notes = cluster.notes(obj)
        reference = _read(notes, TARGET_REF, label)
        if reference is None and (targets := _read(notes, TARGET, label)):
            return cluster.rules.found(targets)
        if reference is None and (reference := _delegation(obj, notes, label)) is None:
            found = _own_addresses(cluster, obj, notes, label)
            why = found.silence and f"{label}: {found.silence}"
            return Targets(found.sets, parts=found.parts, silence=why)
        kind, namespace, name = reference[0], reference[1] or namespace, reference[2]
    raise SourceProblem(
        Reason.LIMIT_EXCEEDED,
        f"its references pass through over {MAX_REFERENCES} objects; refer to the last directly",
    )


def _read(notes: Annotations, key: Key[T], label: str) -> T | None:
    try:
        return notes.get(key)
    except SourceProblem as fault:
        raise SourceProblem(
            Reason.BROKEN_REFERENCE, f"it refers to {label}: {fault.message}"
        ) from None


def _delegation(obj: KubeObject, notes: Annotations, label: str) -> tuple[str, str, str] | None:
    """The Gateway whose addresses this object shares."""
    if isinstance(obj, ListenerSet):
        return "Gateway", obj.spec.parent_ref.namespace, obj.spec.parent_ref.name
    if isinstance(obj, IstioGateway) and not _read(notes, INGRESS, label):
        gateway = _read(notes, GATEWAY, label)
        return gateway and ("Gateway", *gateway)
    return None


def _own_addresses(cluster: Cluster, obj: KubeObject, notes: Annotations, label: str) -> Targets:
    if isinstance(obj, Service):
        return service_addresses(cluster, obj, notes, label)
    if isinstance(obj, Ingress):
        return balancer_addresses(cluster, obj.status, label)
    if isinstance(obj, IstioGateway):
        if ingress := notes.get(INGRESS):
            return ingress_status(cluster, ingress[0] or obj.metadata.namespace, ingress[1])
        return _selected_addresses(cluster, obj, label)
    assert isinstance(obj, Gateway)
    # Any other type of address is an implementation's own, and no DNS target.
    usable = [a for a in obj.status.addresses if a.type in ("", "IPAddress", "Hostname")]
    if targets := [address.value for address in usable if address.value]:
        return cluster.rules.found(targets)
    raise SourceProblem(
        Reason.NO_ADDRESS, f"{label} has no address in its status; check its controller"
    )


def ingress_status(cluster: Cluster, namespace: str, name: str) -> Targets:
    ingress = cluster.get(Ingress, namespace, name)
    return balancer_addresses(cluster, ingress.status, label_of(ingress))


def _selected_addresses(cluster: Cluster, gateway: IstioGateway, label: str) -> Targets:
    selector = gateway.spec.selector
    services = cluster.tagged(Service, "", selector) if selector else []
    if not services:
        raise SourceProblem(
            Reason.BROKEN_REFERENCE,
            f"no Service has the selector of {label}; correct it, or name the targets "
            f"with {TARGET_REF.name}",
        )
    shares = {
        label_of(service): targets
        for service in services
        if (targets := service.spec.external_ips or balancer_targets(service.status))
        or service.spec.type == "LoadBalancer"
    }
    if shares:
        every = [target for share in shares.values() for target in share]
        found = cluster.rules.found
        parts = [
            (owner, sets)
            for owner, share in shares.items()
            if (sets := found(share).sets) or not share
        ]
        return replace(found(every), parts=tuple(parts))
    raise SourceProblem(
        Reason.NO_ADDRESS,
        f"{label_of(services[0])}, which {label} selects, has no load balancer address; "
        "check the controller that assigns it",
    )
