"""Traefik's IngressRoutes: the hosts in their rules, at the targets that an annotation gives."""

import re
from functools import partial

from protodns.config.controller import ControllerSettings
from protodns.sources.annotations import Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import HostSpec, Specs, Targets
from protodns.sources.objects import KubeObject, Part

_GROUP = "traefik.io"
_LEGACY_GROUP = "traefik.containo.us"
# Possessive, so that no rule can make it backtrack.
_MATCHER = re.compile(r"Host(?:SNI|Header)?\s*+\(((?:\s*+`[^`]*+`\s*+,?)++)\s*+\)")
_NO_TARGET = Targets(
    skip_reason="Traefik's objects have no address; give it a target or target-ref annotation"
)


class Rule(Part, frozen=True):
    match: str = ""


class IngressRouteSpec(Part, frozen=True):
    routes: tuple[Rule, ...] = ()


class IngressRoute(KubeObject, frozen=True):
    spec: IngressRouteSpec = IngressRouteSpec()

    @property
    def hosts(self) -> list[str]:
        listed = (
            host
            for rule in self.spec.routes
            for arguments in _MATCHER.findall(rule.match)
            for host in arguments.split("`")[1::2]
        )
        return [host for host in dict.fromkeys(listed) if host not in ("", "*")]

    def why_filtered(self, settings: ControllerSettings) -> str:
        return _why_off(_GROUP, settings)


class LegacyIngressRoute(IngressRoute, frozen=True):
    def why_filtered(self, settings: ControllerSettings) -> str:
        return _why_off(_LEGACY_GROUP, settings)


def _why_off(group: str, settings: ControllerSettings) -> str:
    return "" if group in settings.traefik_groups else f"controller.traefikGroups lacks {group}"


def _read(route: IngressRoute, annotations: Annotations, cluster: Cluster) -> Specs:
    for hosts, dialect, view in annotations.all_hosts(route.hosts):
        yield HostSpec(hosts, lambda: _NO_TARGET, dialect, view)


KINDS = [
    Kind(
        prefix + kind,
        f"{group}/v1alpha1",
        f"{kind.lower()}s",
        struct,
        kind=kind,
        code=f"{prefix}{kind}:".lower(),
        resource=kind.lower(),
        read=_read,
        templates=TemplateRules("traefik-proxy", pairs=True, own_targets=False),
        why_off=partial(_why_off, group),
    )
    for prefix, group, struct in (
        ("", _GROUP, IngressRoute),
        ("Legacy", _LEGACY_GROUP, LegacyIngressRoute),
    )
    for kind in ("IngressRoute", "IngressRouteTCP", "IngressRouteUDP")
]
