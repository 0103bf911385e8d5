"""OpenShift's Routes: the host that a router has admitted, as a CNAME for that router."""

from functools import partial

from protodns.model.text import quoted
from protodns.sources.annotations import Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import Deliberate, HostSpec, Specs, Targets, no_address
from protodns.sources.objects import Condition, KubeObject, Part, status_of


class OpenShiftRouteSpec(Part, frozen=True):
    host: str = ""
    wildcard_policy: str = ""


class RouterStatus(Part, frozen=True):
    host: str = ""
    router_name: str = ""
    router_canonical_hostname: str = ""
    conditions: tuple[Condition, ...] = ()

    @property
    def admitted(self) -> str:
        return status_of(self.conditions, "Admitted")


class OpenShiftRouteStatus(Part, frozen=True):
    ingress: tuple[RouterStatus, ...] = ()


class OpenShiftRoute(KubeObject, frozen=True):
    spec: OpenShiftRouteSpec = OpenShiftRouteSpec()
    status: OpenShiftRouteStatus = OpenShiftRouteStatus()

    @property
    def hosts(self) -> list[str]:
        listed = [self.spec.host, *(router.host for router in self.status.ingress)]
        return [host for host in dict.fromkeys(listed) if host]


def _read(route: OpenShiftRoute, annotations: Annotations, cluster: Cluster) -> Specs:
    wanted = cluster.rules.settings.openshift_router_name
    routers = [router for router in route.status.ingress if wanted in ("", router.router_name)]
    router = next(
        (r for r in routers if r.admitted == "true" and r.router_canonical_hostname), None
    )
    if router:
        targets = partial(cluster.rules.found, [router.router_canonical_hostname])
        yield f"the router {quoted(router.router_name)} admitted it as {quoted(router.host)}"
    else:
        targets = partial(_unadmitted, route, routers)
        # Admission is what gives a Route its host, so no annotation may publish it sooner.
        hosts = _served(route, route.hosts, cluster)
        yield HostSpec(hosts, targets, "spec", takes_target=False, takes_reference=False)
    admitted = _served(route, [router.host], cluster) if router and router.host else []
    yield from annotations.specs(admitted, targets)


def _served(route: OpenShiftRoute, hosts: list[str], cluster: Cluster) -> list[str]:
    """With the policy `Subdomain`, a Route also serves all the siblings of its host."""
    if route.spec.wildcard_policy != "Subdomain" or cluster.rules.quirks.no_wildcard_policy:
        return hosts
    return [*hosts, *(f"*.{host.partition('.')[2]}" for host in hosts)]


def _unadmitted(route: OpenShiftRoute, routers: list[RouterStatus]) -> Targets:
    if route.status.ingress and not routers:
        why = "the router in controller.openshiftRouterName does not serve it"
        return Targets(skip_reason=Deliberate(why))
    if routers and all(router.admitted == "false" for router in routers):
        return Targets(skip_reason="its router has not admitted it; see its status")
    raise no_address(
        "its status shows no router that has admitted it and has a canonical host name; "
        "check the router"
    )


KINDS = [
    Kind(
        "OpenShiftRoute",
        "route.openshift.io/v1",
        "routes",
        OpenShiftRoute,
        kind="Route",
        code="route:",
        resource="route",
        read=_read,
        templates=TemplateRules("openshift-route"),
    )
]
