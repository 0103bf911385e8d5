"""Contour's HTTPProxies: the virtual host, at the addresses in their status."""

from functools import partial

from protodns.sources.annotations import CLASS_ANNOTATION, CONTOUR_CLASS, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import LeftOut, Specs
from protodns.sources.objects import BalancerStatus, KubeObject, Part
from protodns.sources.rules import why_other_proxy


class VirtualHost(Part, frozen=True):
    fqdn: str = ""


class HttpProxySpec(Part, frozen=True):
    virtualhost: VirtualHost = VirtualHost()
    ingress_class_name: str = ""


class HttpProxy(KubeObject, frozen=True):
    spec: HttpProxySpec = HttpProxySpec()
    status: BalancerStatus = BalancerStatus()

    @property
    def hosts(self) -> list[str]:
        return [self.spec.virtualhost.fqdn] if self.spec.virtualhost.fqdn else []


def _read(proxy: HttpProxy, annotations: Annotations, cluster: Cluster) -> Specs:
    given = proxy.metadata.annotations
    name = given.get(CONTOUR_CLASS) or given.get(CLASS_ANNOTATION) or proxy.spec.ingress_class_name
    if why := why_other_proxy(name, cluster.rules.settings):
        yield LeftOut(why)
    yield from annotations.specs(proxy.hosts, partial(cluster.rules.balancer, proxy.status))


KINDS = [
    Kind(
        "HTTPProxy",
        "projectcontour.io/v1",
        "httpproxies",
        HttpProxy,
        code="httpproxy:",
        resource="HTTPProxy",
        read=_read,
        templates=TemplateRules("contour-httpproxy"),
    )
]
