"""The `controller` section."""

import re
from collections.abc import Iterable
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from protodns.config.bootstrap import Family
from protodns.config.scalars import (
    Domain,
    Duration,
    Label,
    Network,
    Target,
    TemplateText,
    like,
    scalar,
)
from protodns.config.section import Section, refuse_repeats
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.model.values import MAX_TTL, RECORD_TYPES

# Each source is one module. They are listed and not imported, since the agent needs none of them.
SOURCE_NAMES = tuple(
    m.name
    for m in iter_modules([str(Path(__file__).parents[1] / "sources/kinds")])
    if m.name[0] != "_"
)
if TYPE_CHECKING:
    SourceName = str
    RecordType = str
else:
    SourceName = Literal[SOURCE_NAMES]
    RecordType = Literal[tuple(sorted(RECORD_TYPES))]
Ttl = Annotated[int, Meta(ge=0, le=MAX_TTL)]
TraefikGroup = Literal["traefik.io", "traefik.containo.us"]
Preset = Literal[
    "unstructured",
    "kong-tcpingress",
    "f5-virtualserver",
    "f5-transportserver",
    "skipper-routegroup",
]
_NAMESPACE = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_RESOURCE = r"[a-z][a-z0-9-]*\.v[0-9]+((alpha|beta)[0-9]+)?(\.[a-z0-9-]+)*"
_VERSION = r"[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9]+"
_Namespace = Annotated[str, scalar("text", like(_NAMESPACE, "one namespace's whole name"))]
_ApiVersion = Annotated[str, scalar("text", like(_VERSION, "it like externaldns.k8s.io/v1alpha1"))]
_EntryKind = Annotated[
    str, scalar("text", like("[A-Za-z][A-Za-z0-9]{0,62}", "it like DNSEndpoint"))
]
_Kind = Annotated[str, scalar("text", like("[A-Z][A-Za-z0-9-]*", "it as in manifests: RouteGroup"))]


class CustomResource(Section, frozen=True, kw_only=True):
    resource: str
    """As `plural.version.group`, such as `tcpingresses.v1beta1.configuration.konghq.com`."""
    kind: _Kind = ""
    """Its kind. Needed only where that is not the singular of the resource's name."""
    namespaced: bool = True
    """Set it to false if its objects have no namespace."""
    hosts: tuple[TemplateText, ...] = ()
    """Templates for the names that an object has in its spec."""
    targets: tuple[TemplateText, ...] = ()
    """Templates for an object's addresses. The `target` annotation overrides them."""
    preset: Preset | None = None
    """Read it as this source of external-dns does. It has defaults for `hosts` and `targets`."""

    @property
    def name(self) -> str:
        """As kubectl and RBAC name it, with no version."""
        plural, _, *group = self.resource.split(".")
        return ".".join([plural, *group])


ServiceType = Literal["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]
RouteKind = Literal["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"]


class SharingSettings(Section, frozen=True, kw_only=True):
    group: Label
    """Only clusters of one group can share a name."""
    domains: tuple[Domain, ...]
    """The domains whose names may be shared."""
    failover_after: Duration = 30.0
    """How long a cluster whose targets fail has to show that it lives, before it is evicted."""


class ControllerSettings(Section, frozen=True, kw_only=True):
    sources: tuple[SourceName, ...] = ("pod", "service")
    """The kinds of object that may ask for names."""
    annotations: tuple[Literal["kops", "external-dns"], ...] = ("kops",)
    """The annotation dialects that are read."""
    annotation_prefixes: tuple[str, ...] = ()
    """Further prefixes for the external-dns annotations, such as `dns.example.io/`."""
    alias_annotation: Literal["full", "trueOnly"] = "full"
    """With `trueOnly`, any other value of the `alias` annotation is ignored, as in external-dns."""
    read_as: Literal["protodns", "external-dns", "external-dns-0.14"] = "protodns"
    """Whose rules turn an object into records. docs/external-dns-compatibility.md has them."""
    compatibility: Literal["", "kops-dns-controller", "mate", "molecule"] = ""
    """Also read that program's annotations, as external-dns does with `--compatibility`."""
    hostname_annotations: bool = True
    """If false, only pods are named by `hostname` and `internal-hostname`
    (`--ignore-hostname-annotation`)."""
    endpoint_events: bool = True
    """If false, endpoint changes wait for `interval`."""
    min_event_sync_interval: Duration = 1.0
    """After a write that empties a zone's queue, how long further changes are gathered."""
    interval: Duration = 600.0
    """How often each zone is read again and its drift repaired."""
    leader_election: bool = True
    """Write only while holding a Lease."""
    lease_namespace: str = ""
    """The Lease's namespace. Default: the pod's own, else `kube-system`."""
    lease_name: str = ""
    """The Lease's name. Default: derived from the owner id."""
    events: bool = True
    """Tell each object by Kubernetes Events that its names are published, or why they are not."""
    listen: str = ""
    """`[HOST]:PORT` for `/healthz`, `/readyz` and `/metrics`. Default: none."""
    policy: Literal["sync", "upsert-only", "create-only"] = "sync"
    """`upsert-only` never deletes a name. `create-only` never changes one either."""
    namespaces: tuple[str, ...] = ()
    """Read only these namespaces. Default: all."""
    label_filter: str = ""
    """A label selector that an object must match to ask for names."""
    annotation_filter: str = ""
    """A selector, in label syntax, that an object's annotations must match."""
    name_templates: tuple[TemplateText, ...] = ()
    """Go templates that name each object that has no name of its own."""
    target_templates: tuple[TemplateText, ...] = ()
    """Go templates for the targets of those names, for Traefik's objects and custom resources."""
    name_target_templates: tuple[TemplateText, ...] = ()
    """Go templates that give `name:target` pairs. They come before `nameTemplates`."""
    combine_templates: bool = False
    """Apply the templates also to objects that have names of their own."""
    custom_resources: tuple[CustomResource, ...] = ()
    """What the source `custom` reads."""
    traefik_groups: tuple[TraefikGroup, ...] = ("traefik.io",)
    """The API groups of Traefik's objects to read."""
    openshift_router_name: str = ""
    """Publish Routes only for this router. Default: the first that has admitted each."""
    ingress_classes: tuple[str, ...] = ()
    """Read only Ingresses, IngressRoutes and HTTPProxies of these classes. Default: all."""
    ingress_tls_hosts: bool = True
    """Publish an Ingress's TLS hosts as well as those of its rules."""
    ingress_rule_hosts: bool = True
    """Publish the hosts of an Ingress's rules (unless `--ignore-ingress-rules-spec`)."""
    service_types: tuple[ServiceType, ...] = ()
    """Only Services of these types ask for names (`--service-type-filter`). Default: all."""
    publish_host_ip: bool = False
    """A headless Service gives its pods' host IPs (`--publish-host-ip`)."""
    publish_not_ready_addresses: bool = False
    """A headless Service gives unready endpoints too (`--always-publish-not-ready-addresses`)."""
    resolve_load_balancers: bool = False
    """A Service gives the addresses of its load balancer's host name, as with `protodns.io/resolve`
    (`--resolve-service-load-balancer-hostname`)."""
    expose_internal_ipv6: bool = False
    """A Node's IPv6 InternalIPs count as external too (`--expose-internal-ipv6`)."""
    exclude_unschedulable: bool = True
    """Leave cordoned Nodes out (`--exclude-unschedulable`)."""
    host_network_pods_only: bool = False
    """Only host-network pods get annotated names and `podDomain`'s
    (`--ignore-non-host-network-pods`)."""
    pod_domain: Domain | None = None
    """Publish each pod's IP as `<pod>.<this domain>` (`--pod-source-domain`)."""
    route_kinds: tuple[RouteKind, ...] = ()
    """The routes that the source `gateway` reads (`--source=gateway-httproute`). Default: all."""
    gateway_name: str = ""
    """Only Gateways of this name give routes their targets (`--gateway-name`)."""
    gateway_namespace: _Namespace = ""
    """Read Gateways in this namespace alone, whatever `namespaces` says (`--gateway-namespace`)."""
    gateway_label_filter: str = ""
    """A label selector that a route's Gateway must match (`--gateway-label-filter`)."""
    listener_sets: bool = True
    """A route's parent may be a ListenerSet (`--gateway-listener-sets`)."""
    istio_kinds: tuple[Literal["Gateway", "VirtualService"], ...] = ()
    """The kinds that the source `istio` publishes (`--source=istio-gateway`). Default: both."""
    dns_endpoint_api_version: _ApiVersion = "externaldns.k8s.io/v1alpha1"
    """Where the source `dnsendpoint` finds its objects (`--crd-source-apiversion`)."""
    dns_endpoint_kind: _EntryKind = "DNSEndpoint"
    """The kind of those objects (`--crd-source-kind`). Its plural must be regular."""
    default_targets: tuple[Target, ...] = ()
    """The targets of a DNSEndpoint's entry that has none (`--default-targets`)."""
    force_default_targets: bool = False
    """`defaultTargets` replace the values of every record (`--force-default-targets`)."""
    nat64_networks: tuple[Network, ...] = ()
    """An IPv6 target in one of these /96 networks also gives its IPv4 one (`--nat64-networks`)."""
    create_ptr: bool = False
    """Publish a PTR record for each address of an A or AAAA record (`--create-ptr`)."""
    target_networks: tuple[Network, ...] = ()
    """Publish only addresses in these networks. Default: all."""
    exclude_target_networks: tuple[Network, ...] = ()
    """Never publish addresses in these networks."""
    namespace_domains: dict[str, tuple[Domain, ...]] = field(default_factory=dict)
    """Per namespace, the domains that it may claim. `*` stands for namespaces not listed."""
    namespace_quota: dict[str, Annotated[int, Meta(ge=0)]] = field(default_factory=dict)
    """Per namespace, how many names it may have. `*` stands for namespaces not listed."""
    sharing: SharingSettings | None = None
    """Lets objects with `protodns.io/shared` share their names with other clusters."""
    merge_namespaces: bool = False
    """Merge objects of different namespaces that ask for one name, as dns-controller does."""
    merge: Literal["all", "as-0.14", "as-0.19", "as-0.21"] = "all"
    """Which objects' values are joined at one name: those of all, or those that external-dns
    joins from that release on. docs/external-dns-compatibility.md has its rules."""
    record_types: tuple[RecordType, ...] = ()
    """Publish only records of these types, and leave external-dns's others alone. Default: all."""
    default_ttl: Ttl = 300
    """The TTL, in seconds, of a record that states none. kops annotations give 60."""
    keep_ttl: bool = False
    """A record that states no TTL keeps the published one until its values change."""
    min_ttl: Ttl = 0
    """A lower TTL is raised to this."""
    internal_families: tuple[Family, ...] = ("ipv4", "ipv6")
    """The families of the internal addresses of nodes and host-network pods to publish."""
    srv: bool = False
    """Publish SRV records for every Service, as `protodns.io/srv` does for one."""
    publish_internal_services: bool = False
    """Let `hostname` on a ClusterIP Service publish its cluster IP."""
    node_name_template: str = ""
    """A name for every Node, such as `{name}.nodes.example.com`. Default: the Node's own name."""

    @property
    def reads_external_dns(self) -> bool:
        return "external-dns" in self.annotations or bool(self.annotation_prefixes)


def check_controller(controller: ControllerSettings) -> None:
    if controller.interval < 1:
        raise InvalidInput("controller.interval is under a second; raise it")
    if messages := unmatchable_namespaces(controller.namespace_quota):
        raise InvalidInput(f"controller.namespaceQuota: {messages[0]}")
    if controller.sharing and not controller.sharing.domains:
        raise InvalidInput("controller.sharing.domains is empty; list those that may be shared")
    if controller.sharing and not 1 <= controller.sharing.failover_after <= 86400:
        raise InvalidInput("controller.sharing.failoverAfter: give between a second and a day")
    if not controller.internal_families:
        raise InvalidInput("controller.internalFamilies is empty; list ipv4, ipv6 or both")
    for setting, is_set in (
        ("readAs", controller.read_as != "protodns"),
        ("compatibility", controller.compatibility),
        ("podDomain", controller.pod_domain),
        ("publishHostIp", controller.publish_host_ip),
    ):
        if is_set and not controller.reads_external_dns:
            raise InvalidInput(
                f"controller.{setting} belongs to external-dns's annotations; "
                "add 'external-dns' to controller.annotations"
            )
    if controller.compatibility == "kops-dns-controller" and "kops" in controller.annotations:
        raise InvalidInput(
            "controller.compatibility and controller.annotations would both read the kops "
            "annotations, each by its own rules; keep one"
        )
    for network in controller.nat64_networks:
        if not network.endswith("/96"):
            raise InvalidInput(
                f"controller.nat64Networks: {network} is no /96; write it like 64:ff9b::/96"
            )
    _check_custom_resources(controller, "controller.customResources")


def _check_custom_resources(controller: ControllerSettings, where: str) -> None:
    for index, entry in enumerate(controller.custom_resources):
        if not re.fullmatch(_RESOURCE, entry.resource):
            raise InvalidInput(
                f"{where}[{index}].resource: {quoted(entry.resource)} is not plural.version.group; "
                "write it in lower case, like routegroups.v1.zalando.org or configmaps.v1"
            )
        if entry.name == "secrets":
            cause = "Secrets are never read, as DNS and logs would show them"
            raise InvalidInput(f"{where}[{index}].resource: {cause}; use a ConfigMap")
    refuse_repeats((entry.name for entry in controller.custom_resources), where)
    if controller.custom_resources and "custom" not in controller.sources:
        raise InvalidInput(f"{where} would not be read; add 'custom' to controller.sources")


def unmatchable_namespaces(keys: Iterable[str]) -> list[str]:
    """What is wrong with these keys of a setting that is given per namespace."""
    fix = "give one namespace's whole name, or '*' for all that are not listed"
    wrong = (key for key in keys if key != "*" and not re.fullmatch(_NAMESPACE, key))
    return [f"{quoted(key)} can match no namespace; {fix}" for key in wrong]


class Quirks(Struct, frozen=True):
    """What `readAs` means to the sources: each way in which external-dns reads otherwise."""

    # Fewer annotations count, and most values that it cannot read are passed over.
    lax_annotations: bool = False
    one_annotation_prefix: bool = False
    # Each name goes to every zone that covers it.
    no_views: bool = False
    # A load balancer's host name counts beside its address.
    balancer_host_names: bool = False
    # `targetNetworks` drops what is no address.
    only_addresses_in_networks: bool = False
    primary_ip_only: bool = False
    ignores_pod_health: bool = False
    node_port_srv: bool = False
    empty_selector_selects_all: bool = False
    # It picks the best pods first, even if all of them are on cordoned Nodes.
    pods_before_nodes: bool = False
    endpoints_need_pods: bool = False
    strict_dns_endpoints: bool = False
    # `observedGeneration` says what was read, whether or not it is published.
    observes_blocked_generations: bool = False
    gateways_in_all_namespaces: bool = False
    # A route has no `target`, and takes no annotation from its Gateway but `controller`.
    no_route_inheritance: bool = False
    no_listener_name_with_hostname_source: bool = False
    # The statuses say which listeners a route has, and which of a ListenerSet's count.
    listeners_from_status: bool = False
    # A VirtualService's hosts and gateways are `name` or `namespace/name`, and nothing else.
    slashed_istio_names: bool = False
    classes_only_for_ingresses: bool = False
    targets_only_for_templated_names: bool = False
    no_wildcard_policy: bool = False

    # Only release 0.14 has these.
    unfiltered_pods: bool = False
    no_endpoint_slices: bool = False
    no_final_dots: bool = False
    ignores_policy_without_identifier: bool = False


_FIELDS = Quirks.__struct_fields__
_OLD = _FIELDS[_FIELDS.index("unfiltered_pods") :]
_ALL = Quirks(**dict.fromkeys(_FIELDS, True))
QUIRKS = {
    "protodns": Quirks(),
    "external-dns": replace(_ALL, **dict.fromkeys(_OLD, False)),
    "external-dns-0.14": _ALL,
}
