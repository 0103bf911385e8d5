"""Nodes: by their own names or a pattern, and by annotation."""

from collections.abc import Iterator
from functools import partial

from protodns.model.records import View
from protodns.sources.annotations import ACCESS, Annotations
from protodns.sources.cluster import Cluster
from protodns.sources.hosts import all_hosts, kops_hosts
from protodns.sources.hostspec import HostSpec, silent
from protodns.sources.objects import Node
from protodns.sources.targets.nodes import addresses_of_nodes

_ACCESS: dict[View, str] = {"internal": "private", "external": "public"}


def requests(node: Node, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    if node.spec.unschedulable:
        yield silent("it is cordoned")
        return
    for hosts, dialect, view in all_hosts(notes, [cluster.rules.node_name(node.metadata.name)]):
        access = "private" if view == "internal" else notes.get(ACCESS)
        yield HostSpec(hosts, partial(addresses_of_nodes, cluster, [node], access), dialect, view)


def kops_requests(node: Node, notes: Annotations, cluster: Cluster) -> Iterator[HostSpec]:
    for hosts, dialect, view in kops_hosts(notes):
        targets = partial(addresses_of_nodes, cluster, [node], _ACCESS[view])
        yield HostSpec(hosts, targets, dialect, view)
