"""Traefik's IngressRoutes: the hosts in their rules, at the targets that an annotation gives."""

import re
from collections.abc import Iterator
from functools import partial

from protodns.config.controller import QUIRKS, ControllerSettings
from protodns.sources.annotations import CLASS_ANNOTATION, Annotations, canonical
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import HostSpec, LeftOut, Specs, Targets
from protodns.sources.objects import KubeObject, Part
from protodns.sources.rules import why_other_proxy

_GROUP = "traefik.io"
_LEGACY_GROUP = "traefik.containo.us"
# Possessive, so that no rule can make it backtrack.
_TOKEN = re.compile(r"""`[^`]*+`?|"(?:[^"\\]|\\.)*+"?|\w++|[!()&|]""")
_HOST_MATCHERS = ("host", "hostheader", "hostsni")
_NO_TARGET = Targets(
    skip_reason="Traefik's objects have no address; give it a target or target-ref annotation"
)


class Rule(Part, frozen=True):
    match: str = ""


class IngressRouteSpec(Part, frozen=True):
    routes: tuple[Rule, ...] = ()
    ingress_class_name: str = ""


class IngressRoute(KubeObject, frozen=True):
    spec: IngressRouteSpec = IngressRouteSpec()

    @property
    def hosts(self) -> list[str]:
        return self.matched(negated=False)

    def matched(self, *, negated: bool) -> list[str]:
        found = (pair for rule in self.spec.routes for pair in _hosts_in(rule.match))
        listed = (host for host, is_negated in found if is_negated == negated)
        return [host for host in dict.fromkeys(listed) if host not in ("", "*")]


def _hosts_in(rule: str) -> Iterator[tuple[str, bool]]:
    """The arguments of the host matchers, and whether a `!` negates each."""
    # For each open parenthesis: the word before it, whether it is negated, and its strings.
    scopes: list[tuple[str, bool, list[str]]] = [("", False, [])]
    word, is_negated = "", False
    for token in _TOKEN.findall(rule):
        if token == "!":
            is_negated = not is_negated
        elif token == "(":
            scopes.append((word, is_negated != scopes[-1][1], []))
            word, is_negated = "", False
        elif token == ")" and len(scopes) > 1:
            matcher, is_excluded, arguments = scopes.pop()
            yield from ((host, is_excluded) for host in arguments if matcher in _HOST_MATCHERS)
        elif token[0] in '`"':
            scopes[-1][2].append(token[1:-1])
        else:
            word = token.lower()


def _lends_targets(settings: ControllerSettings) -> bool:
    quirks = QUIRKS[settings.read_as]
    return bool(settings.target_templates) and not quirks.targets_only_for_templated_names


def _why_off(group: str, settings: ControllerSettings) -> str:
    return "" if group in settings.traefik_groups else f"controller.traefikGroups lacks {group}"


def _read(route: IngressRoute, annotations: Annotations, cluster: Cluster) -> Specs:
    name = route.spec.ingress_class_name or route.metadata.annotations.get(CLASS_ANNOTATION, "")
    if why := why_other_proxy(name, cluster.rules.settings):
        yield LeftOut(why)
    yield from annotations.specs(route.hosts, lambda: _NO_TARGET)
    asked = annotations.all_hosts(route.hosts)
    negated = {name for name in map(canonical, route.matched(negated=True)) if name.endswith(".")}
    if negated := negated - {canonical(host) for hosts, _, _ in asked for host in hosts}:
        yield HostSpec(sorted(negated), lambda: _NO_TARGET, "spec")
        yield LeftOut(why or "its rule excludes that host", None if why else negated)


KINDS = [
    Kind(
        prefix + kind,
        f"{group}/v1alpha1",
        f"{kind.lower()}s",
        IngressRoute,
        kind=kind,
        code=f"{prefix}{kind}:".lower(),
        resource=kind.lower(),
        read=_read,
        templates=TemplateRules(
            "traefik-proxy", pairs=True, own_targets=False, lends_targets=_lends_targets
        ),
        why_off=partial(_why_off, group),
    )
    for prefix, group in (("", _GROUP), ("Legacy", _LEGACY_GROUP))
    for kind in ("IngressRoute", "IngressRouteTCP", "IngressRouteUDP")
]
