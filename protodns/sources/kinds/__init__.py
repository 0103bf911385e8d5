"""The sources. Each maps one object to requests, and none knows of another."""

from collections.abc import Callable, Iterable
from typing import Any

from protodns.sources.annotations import Annotations
from protodns.sources.cluster import Cluster
from protodns.sources.hostspec import HostSpec, SourceProblem
from protodns.sources.kinds import dnsendpoint, gateway, ingress, istio, node, pod, service

# It yields a fault that concerns a part of the object, and raises one that concerns all the rest.
Reader = Callable[[Any, Annotations, Cluster], Iterable[HostSpec | SourceProblem]]

# By external-dns's rules.
READERS: dict[str, Reader] = {
    "Pod": pod.requests,
    "Service": service.requests,
    "Ingress": ingress.requests,
    "Node": node.requests,
    "DNSEndpoint": dnsendpoint.requests,
    "IstioGateway": istio.gateway_requests,
    "VirtualService": istio.virtual_service_requests,
    **{kind: gateway.reader(kind) for kind in gateway.PROTOCOLS},
}
# By dns-controller's.
KOPS_READERS: dict[str, Reader] = {
    "Pod": pod.kops_requests,
    "Service": service.kops_requests,
    "Ingress": ingress.kops_requests,
    "Node": node.kops_requests,
}
