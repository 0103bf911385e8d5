"""Ingresses: their hosts, at the addresses in their status."""

from collections.abc import Iterator
from functools import partial

from protodns.sources.annotations import INGRESS_HOSTNAME_SOURCE, Annotations
from protodns.sources.cluster import Cluster
from protodns.sources.hosts import all_hosts, kops_hosts
from protodns.sources.hostspec import HostSpec, silent
from protodns.sources.objects import Ingress
from protodns.sources.rules import Rules
from protodns.sources.targets.services import balancer_addresses


def requests(ingress: Ingress, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    if not cluster.rules.settings.ingress_tls_hosts:
        yield silent("controller.ingressTlsHosts is off")
    if _as_kops(cluster.rules):
        return
    targets = partial(balancer_addresses, cluster, ingress.status)
    if hostname_source := notes.get(INGRESS_HOSTNAME_SOURCE):
        yield silent(f"its {INGRESS_HOSTNAME_SOURCE.name} is {hostname_source}")
    for hosts, dialect, view in all_hosts(
        notes, _spec_hosts(ingress, cluster.rules), hostname_source
    ):
        yield HostSpec(hosts, targets, dialect, view)


def kops_requests(ingress: Ingress, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    targets = partial(balancer_addresses, cluster, ingress.status)
    if _as_kops(cluster.rules):
        yield HostSpec(_spec_hosts(ingress, cluster.rules), targets, "kops")
    for hosts, dialect, view in kops_hosts(notes):
        yield HostSpec(hosts, targets, dialect, view)


def _as_kops(rules: Rules) -> bool:
    """Whether the hosts of the spec get dns-controller's treatment."""
    return rules.kops and not rules.external_dns


def _spec_hosts(ingress: Ingress, rules: Rules) -> list[str]:
    hosts = [rule.host for rule in ingress.spec.rules]
    if rules.settings.ingress_tls_hosts:
        hosts += [host for entry in ingress.spec.tls for host in entry.hosts]
    return [host for host in dict.fromkeys(hosts) if host]
