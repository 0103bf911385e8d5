"""Ingresses: their hosts, at the addresses in their status."""

from collections.abc import Iterator
from functools import partial

from protodns.sources.annotations import INGRESS_HOSTNAME_SOURCE, Notes
from protodns.sources.asking.hosts import all_hosts, kops_hosts
from protodns.sources.cluster import Cluster
from protodns.sources.objects import Ingress
from protodns.sources.requests import Request, silent
from protodns.sources.rules import Rules
from protodns.sources.targets.services import balancer_addresses


def requests(ingress: Ingress, notes: Notes, cluster: Cluster) -> Iterator[Request]:
    tls_hosts = [host for entry in ingress.spec.tls for host in entry.hosts if host]
    if _as_kops(cluster.rules):
        if tls_hosts:
            yield silent("TLS hosts count only with 'external-dns' in controller.annotations")
        return
    targets = partial(balancer_addresses, cluster, ingress.status)
    if hostname_source := notes.get(INGRESS_HOSTNAME_SOURCE):
        yield silent(f"its {INGRESS_HOSTNAME_SOURCE.name} is {hostname_source}")
    for view, hosts in all_hosts(notes, _rule_hosts(ingress) + tls_hosts, hostname_source):
        yield Request(hosts, targets, "spec", view)


def kops_requests(ingress: Ingress, notes: Notes, cluster: Cluster) -> Iterator[Request]:
    targets = partial(balancer_addresses, cluster, ingress.status)
    if _as_kops(cluster.rules):
        yield Request(_rule_hosts(ingress), targets, "kops")
    for view, hosts in kops_hosts(notes):
        yield Request(hosts, targets, "kops", view)


def _as_kops(rules: Rules) -> bool:
    """Whether the hosts of the spec get dns-controller's treatment."""
    return rules.kops and not rules.external_dns


def _rule_hosts(ingress: Ingress) -> list[str]:
    return [rule.host for rule in ingress.spec.rules if rule.host]
