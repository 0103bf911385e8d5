"""The names that annotations list, by view."""

from protodns.model.desired import Dialect
from protodns.model.records import View
from protodns.sources.annotations import (
    HOSTNAME,
    INTERNAL_HOSTNAME,
    KOPS_EXTERNAL,
    KOPS_INTERNAL,
    Annotations,
)

Hosts = list[tuple[list[str], Dialect, View]]

_KOPS: tuple[tuple[View, str], ...] = (("external", KOPS_EXTERNAL), ("internal", KOPS_INTERNAL))
_EXTERNAL_DNS: tuple[tuple[View, str], ...] = (
    ("external", HOSTNAME),
    ("internal", INTERNAL_HOSTNAME),
)


def kops_hosts(notes: Annotations) -> Hosts:
    return [(notes.hosts(key), "kops", view) for view, key in _KOPS if key in notes.given]


def annotated_hosts(notes: Annotations) -> Hosts:
    return [
        (notes.hosts(key), "external-dns", view)
        for view, key in _EXTERNAL_DNS
        if key in notes.given
    ]


def all_hosts(notes: Annotations, defined: list[str], hostname_source: str | None = None) -> Hosts:
    """Those of the spec and those of annotations, as far as a `*-hostname-source` allows."""
    hosts: Hosts = []
    if defined and hostname_source != "annotation-only":
        hosts.append((defined, "spec", "external"))
    if hostname_source != "defined-hosts-only":
        hosts += annotated_hosts(notes)
    return hosts


def covers(pattern: str, name: str) -> bool:
    """Whether a host pattern stands for a name. `*.` stands for one label or more."""
    return pattern == name or (pattern.startswith("*.") and name.endswith(pattern[1:]))
