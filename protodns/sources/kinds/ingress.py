"""Ingresses: their hosts, at the addresses in their status."""

from functools import partial

from protodns.config.controller import ControllerSettings
from protodns.sources.annotations import CLASS_ANNOTATION, INGRESS_HOSTNAME_SOURCE, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import Deliberate, HostSpec, Specs, Targets
from protodns.sources.objects import BalancerStatus, HostList, KubeObject, Part
from protodns.sources.rules import Rules, why_other_class


class IngressRule(Part, frozen=True):
    host: str = ""


class IngressSpec(Part, frozen=True):
    ingress_class_name: str = ""
    rules: tuple[IngressRule, ...] = ()
    tls: tuple[HostList, ...] = ()


class Ingress(KubeObject, frozen=True):
    spec: IngressSpec = IngressSpec()
    status: BalancerStatus = BalancerStatus()

    @property
    def hosts(self) -> list[str]:
        return [r.host for r in self.spec.rules] + [h for tls in self.spec.tls for h in tls.hosts]

    @property
    def tcp_port(self) -> int:
        return 443 if self.spec.tls else 80

    def why_filtered(self, settings: ControllerSettings) -> str:
        name = self.spec.ingress_class_name or self.metadata.annotations.get(CLASS_ANNOTATION, "")
        return why_other_class(name, settings)


def _read(ingress: Ingress, annotations: Annotations, cluster: Cluster) -> Specs:
    if not cluster.rules.settings.ingress_tls_hosts:
        yield Deliberate("controller.ingressTlsHosts is off")
    if not cluster.rules.settings.ingress_rule_hosts:
        yield Deliberate("controller.ingressRuleHosts is off")
    if _as_kops(cluster.rules):
        return
    targets = partial(cluster.rules.balancer, ingress.status)
    if hostname_source := annotations.get(INGRESS_HOSTNAME_SOURCE):
        yield Deliberate(f"its {INGRESS_HOSTNAME_SOURCE.name} is {hostname_source}")
    yield from annotations.specs(_spec_hosts(ingress, cluster.rules), targets, hostname_source)


def _read_kops(ingress: Ingress, annotations: Annotations, cluster: Cluster) -> Specs:
    targets = partial(cluster.rules.balancer, ingress.status)
    if _as_kops(cluster.rules):
        yield HostSpec(_spec_hosts(ingress, cluster.rules), targets, "kops")
    for hosts, dialect, view in annotations.hosts("kops"):
        yield HostSpec(hosts, targets, dialect, view)


def _read_templated(ingress: Ingress, annotations: Annotations, cluster: Cluster) -> Specs:
    return annotations.specs([], partial(cluster.rules.balancer, ingress.status))


def _as_kops(rules: Rules) -> bool:
    """Whether the spec's hosts are read as dns-controller does: TTL 60, and never an alias."""
    return rules.kops and not rules.external_dns


def _spec_hosts(ingress: Ingress, rules: Rules) -> list[str]:
    spec, settings = ingress.spec, rules.settings
    hosts = [rule.host for rule in spec.rules] if settings.ingress_rule_hosts else []
    hosts += [host for tls in spec.tls for host in tls.hosts] if settings.ingress_tls_hosts else []
    return [host for host in dict.fromkeys(hosts) if host]


def _targets(ingress: Ingress, annotations: Annotations, cluster: Cluster, owner: str) -> Targets:
    return cluster.rules.balancer(ingress.status, owner)


KINDS = [
    Kind(
        "Ingress",
        "networking.k8s.io/v1",
        "ingresses",
        Ingress,
        code="I",
        read=_read,
        read_kops=_read_kops,
        targets=_targets,
        templates=TemplateRules(read=_read_templated),
    )
]
