"""What is kept of each object. An update that changes none of it costs no further work."""

import sys
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from protodns.sources.annotations import SRV
from protodns.sources.objects import (
    SERVICE_NAME_LABEL,
    Condition,
    KubeObject,
    Metadata,
    Node,
    NodeSpec,
    NodeStatus,
    Pod,
    PodStatus,
    Service,
)
from protodns.sources.rules import Rules
from protodns.sources.targets.nodes import ROLE_LABEL, ROLE_PREFIX, UNREACHABLE_TAINT

_NONE: dict[str, str] = {}


def slim(kind: str, obj: KubeObject, rules: Rules, *, asks: bool) -> KubeObject | None:
    """The object without what nothing reads, or None if nothing can read it at all."""
    given = obj.metadata
    annotations = (
        given.annotations and rules.annotation_parser.relevant(given.annotations)
    ) or _NONE
    # Without annotations a pod matters only as the back end of a Service.
    if kind == "Pod" and not (asks or annotations or rules.external_dns):
        return None
    metadata = Metadata(
        given.name,
        sys.intern(given.namespace),
        _labels(kind, given.labels, rules) if given.labels else _NONE,
        annotations,
        sys.intern(given.creation_timestamp) if asks else "",
        given.deletion_timestamp if kind == "Pod" else "",
        given.uid if asks else "",
    )
    if isinstance(obj, Pod):
        status = obj.status
        if annotations:
            return Pod(metadata, obj.spec, replace(status, conditions=_ready(status.conditions)))
        status = PodStatus(status.phase, _ready(status.conditions), status.host_ip)
        return Pod(metadata, _shared(obj.spec), _shared(status))
    if isinstance(obj, Service):
        return _service(obj, metadata, rules)
    if isinstance(obj, Node):
        taints = tuple(taint for taint in obj.spec.taints if taint.key == UNREACHABLE_TAINT)
        addresses = tuple(entry for entry in obj.status.addresses if entry.type.endswith("IP"))
        spec = NodeSpec(obj.spec.unschedulable, taints)
        return Node(metadata, spec, NodeStatus(addresses, _ready(obj.status.conditions)))
    return replace(obj, metadata=metadata)


def _service(service: Service, metadata: Metadata, rules: Rules) -> Service:
    spec = service.spec
    selects = spec.type == "NodePort" or service.headless or "istio" in rules.settings.sources
    spec = replace(
        spec,
        type=sys.intern(spec.type),
        cluster_ip="" if spec.cluster_ips else spec.cluster_ip,
        external_traffic_policy=sys.intern(spec.external_traffic_policy),
        selector=spec.selector if selects else _NONE,
        ports=spec.ports if rules.settings.srv or SRV.name in metadata.annotations else (),
    )
    return Service(metadata, spec, service.status)


def _labels(kind: str, labels: dict[str, str], rules: Rules) -> dict[str, str]:
    if kind == "Namespace":
        return labels
    if kind == "Pod" and rules.external_dns:
        return _shared_labels(tuple(labels.items()))
    if kind == "Node":
        return {k: v for k, v in labels.items() if k.startswith(ROLE_PREFIX) or k == ROLE_LABEL}
    if kind == "EndpointSlice" and SERVICE_NAME_LABEL in labels:
        return {SERVICE_NAME_LABEL: labels[SERVICE_NAME_LABEL]}
    return _NONE


def _ready(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    return tuple([condition for condition in conditions if condition.type == "Ready"])


@lru_cache(maxsize=16_384)
def _shared(part: Any) -> Any:
    """One copy of a part that many pods have, such as those of one node."""
    return part


@lru_cache(maxsize=256)  # The pods of one workload are listed one after another.
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in pairs}
