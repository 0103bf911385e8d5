"""The kinds of object that are read: where the API serves each, and which a config needs."""

from typing import Any

from protodns.config.settings import Settings
from protodns.sources import custom, objects
from protodns.sources.declaration import Kind
from protodns.sources.objects import KubeObject

# Each kind that can ask for a name, and the entry of `controller.sources` that switches it on.
SOURCE_OF_KIND = {
    "Pod": "pod",
    "Service": "service",
    "Ingress": "ingress",
    "Node": "node",
    "DNSEndpoint": "dnsendpoint",
    "HTTPRoute": "gateway",
    "GRPCRoute": "gateway",
    "TLSRoute": "gateway",
    "TCPRoute": "gateway",
    "UDPRoute": "gateway",
    "IstioGateway": "istio",
    "VirtualService": "istio",
}


def _kind(
    key: str, group: str, versions: str, plural: str, struct: type[KubeObject], **more: Any
) -> tuple[str, Kind]:
    kind = more.pop("kind", key)
    return key, Kind(key, kind, group, tuple(versions.split()), plural, struct, **more)


_GATEWAY = custom.GATEWAY_GROUP
_ISTIO = ("networking.istio.io", "v1 v1beta1 v1alpha3")
_SLICES = ("discovery.k8s.io", "v1", "endpointslices", objects.EndpointSlice)

KINDS = dict(
    [
        _kind("Pod", "", "v1", "pods", objects.Pod),
        _kind("Service", "", "v1", "services", objects.Service),
        _kind("Node", "", "v1", "nodes", objects.Node, namespaced=False),
        _kind("Namespace", "", "v1", "namespaces", objects.Namespace, namespaced=False),
        _kind("EndpointSlice", *_SLICES),
        _kind("Ingress", "networking.k8s.io", "v1", "ingresses", objects.Ingress),
        _kind("DNSEndpoint", "externaldns.k8s.io", "v1alpha1", "dnsendpoints", custom.DnsEndpoint),
        _kind("Gateway", _GATEWAY, "v1 v1beta1", "gateways", custom.Gateway),
        _kind("ListenerSet", _GATEWAY, "v1", "listenersets", custom.ListenerSet),
        _kind("HTTPRoute", _GATEWAY, "v1 v1beta1", "httproutes", custom.Route),
        _kind("GRPCRoute", _GATEWAY, "v1 v1alpha2", "grpcroutes", custom.Route),
        _kind("TLSRoute", _GATEWAY, "v1 v1alpha3 v1alpha2", "tlsroutes", custom.Route),
        _kind("TCPRoute", _GATEWAY, "v1 v1alpha2", "tcproutes", custom.Route),
        _kind("UDPRoute", _GATEWAY, "v1 v1alpha2", "udproutes", custom.Route),
        _kind("IstioGateway", *_ISTIO, "gateways", custom.IstioGateway, kind="Gateway"),
        _kind("VirtualService", *_ISTIO, "virtualservices", custom.VirtualService),
        # The API servers' own addresses, for the handoff. Either kind will do.
        _kind(
            "ApiEndpointSlice",
            *_SLICES,
            kind="EndpointSlice",
            namespace="default",
            label_selector=f"{objects.SERVICE_NAME_LABEL}=kubernetes",
        ),
        _kind(
            "ApiEndpoints",
            *("", "v1", "endpoints", objects.Endpoints),
            kind="Endpoints",
            namespace="default",
            field_selector="metadata.name=kubernetes",
        ),
    ]
)


def reads_external_dns(settings: Settings) -> bool:
    controller = settings.controller
    return "external-dns" in controller.annotations or bool(controller.annotation_prefixes)


def starting_kinds(settings: Settings) -> set[str]:
    """The kinds to watch from the start.

    Where EndpointSlices may not be read, `ApiEndpoints` can replace `ApiEndpointSlice`.
    """
    sources = settings.controller.sources
    kinds = {kind for kind, source in SOURCE_OF_KIND.items() if source in sources}
    if "pod" in sources or "service" in sources:
        kinds.add("Node")
    if "gateway" in sources:
        kinds.add("Gateway")
    if "istio" in sources:
        kinds.add("Service")
    if settings.bootstrap:
        kinds |= {"Pod", "Node", "ApiEndpointSlice"}
    return kinds


def namespaces_of(kind: str, settings: Settings) -> tuple[str, ...]:
    """The namespaces in which to list a kind. The empty one stands for the whole cluster."""
    chosen = settings.controller.namespaces
    if KINDS[kind].namespace or not KINDS[kind].namespaced or not chosen:
        return (KINDS[kind].namespace,)
    if kind == "Pod" and settings.bootstrap:
        chosen = (*chosen, "kube-system")
    return tuple(dict.fromkeys(chosen))
