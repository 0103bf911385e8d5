"""Names and targets from templates, and how they join an object's own: external-dns's rules.

A template sees nothing but its object. So it runs as the object is decoded, its output is stored
in place of the object's JSON, and an update that changes no output costs no further work.
"""

from collections.abc import Collection, Iterator, Sized
from functools import partial
from typing import Any

from msgspec.structs import replace

from protodns.config.controller import ControllerSettings
from protodns.model.desired import Dialect
from protodns.model.problems import Problem, Reason
from protodns.model.text import quoted
from protodns.sources.annotations import Annotations, Hosts
from protodns.sources.declaration import Cluster, Kind
from protodns.sources.hostspec import (
    Deliberate,
    Given,
    HostSpec,
    SourceProblem,
    Specs,
    Targets,
    no_address,
)
from protodns.sources.objects import KubeObject, Output, Templated
from protodns.sources.rules import Rules

_OUTRANKED = Deliberate(
    "it has other names, so nameTemplates do not apply; set controller.combineTemplates"
)


def with_templates(kind: Kind, settings: ControllerSettings) -> Kind:
    """The kind, decoding its objects together with the output of the templates that concern it."""
    how, (hosts, addresses) = kind.templates, kind.own_templates or ((), ())
    names = settings.name_templates if how else ()
    pairs = settings.name_target_templates if how and how.pairs else ()
    has_targets = how and not how.own_targets and (any(names) or how.lends_targets(settings))
    # In the order of the fields of `Templated`.
    texts = {
        "controller.nameTemplates": names,
        "controller.targetTemplates": settings.target_templates if has_targets else (),
        "controller.nameTargetTemplates": pairs,
        "its resource's `hosts`": hosts,
        "its resource's `targets`": addresses,
    }
    if not any(map(any, texts.values())):
        return kind
    # Only a config with templates loads the interpreter.
    from protodns.config.templates import Template
    from protodns.config.templates.values import NO_VALUE, subject_of

    templates = {setting: Template(",".join(listed)) for setting, listed in texts.items()}
    keeps_empty = any(texts["controller.targetTemplates"])

    def complete(targets: Output) -> Output:
        """A target that prints a missing field is one that the object does not have yet."""
        if isinstance(targets, str):
            return targets
        return tuple(target for target in targets if NO_VALUE not in target)

    def expand(kind: Kind, document: Any) -> Templated | None:
        # The items of a list may lack these.
        types = {"kind": kind.kind, "apiVersion": f"{kind.group}/{kind.versions[0]}".lstrip("/")}
        source = (how and how.source) or kind.resource
        subject = subject_of(types | document, source, typed=not kind.own_templates)
        outputs = (template.entries(subject, setting) for setting, template in templates.items())
        names, targets, pairs, hosts, addresses = outputs
        if isinstance(pairs, tuple):  # A name stays, so that it is reported as having no address.
            split = (pair.partition(":") for pair in pairs if pair != NO_VALUE)
            pairs = tuple(name + colon + "".join(complete((to,))) for name, colon, to in split)
        made = Templated(names, complete(targets), pairs, hosts, complete(addresses))
        # A target that has gone is a lost address, and not an object without templates.
        return made if keeps_empty or made != Templated() else None

    return replace(kind, expand=expand)


class _Renamed(Annotations):
    """Makes a kind's reader give the templated names what it gives the object's own."""

    names: Output = ()

    def hosts(self, dialect: Dialect) -> Hosts:
        return [(entries(self.names), "spec", "external")]

    def all_hosts(self, defined: list[str], source: str | None = None) -> Hosts:
        return [] if source == "annotation-only" else self.hosts("spec")


def template_passes(
    kind: Kind,
    obj: KubeObject,
    own: Annotations,
    cluster: Cluster,
    named: Sized,
    problems: Collection[Problem],
) -> Iterator[Specs]:
    """The further passes over an object. The names so far, and `problems`, grow with each."""
    made, how, rules = obj.metadata.templated, kind.templates, cluster.rules
    if made is None or how is None or kind.read is None:
        return
    combine = rules.settings.combine_templates
    own_names, own_problems = len(named), len(problems)
    given = None if how.annotations is None else own.only(how.annotations)

    def applies() -> bool:
        if combine:
            return True
        if how.has_names:
            return not how.has_names(obj) and len(named) == own_names
        # An object with a mistake in its own names has names: it must not get others meanwhile.
        return not named and all(p.reason is Reason.NO_ADDRESS for p in problems)

    if made.pairs and applies():
        yield _read_pairs(made, given, rules)
    lacks_targets = not (named or problems or how.own_targets)
    if not made.names:
        pass
    elif not applies():
        yield iter([_OUTRANKED])
    elif not how.own_targets:
        yield _read_names(made, given, rules)
    elif how.read or how.has_names or combine or not own_problems:  # Else these lack targets too.
        renamed = _Renamed(own.given, own.is_lenient, own.parsed, made.names)
        yield (how.read or kind.read)(obj, renamed, cluster)
    if lacks_targets and how.lends_targets(rules.settings):
        yield own.specs(obj.hosts, partial(templated_targets, made.targets, rules))


def entries(output: Output) -> list[str]:
    if isinstance(output, str):
        raise SourceProblem(Reason.TEMPLATE_FAILED, output)
    return list(output)


def templated_targets(output: Output, rules: Rules) -> Targets:
    if targets := entries(output):
        return rules.found(targets)
    raise no_address("its template gives no target; check the fields that the template reads")


def _read_pairs(made: Templated, given: Given | None, rules: Rules) -> Specs:
    by_host: dict[str, list[str]] = {}
    for pair in entries(made.pairs):
        host, colon, target = map(str.strip, pair.partition(":"))
        if not colon:
            message = f"controller.nameTargetTemplates gives {quoted(pair)}; write name:target"
            yield SourceProblem(Reason.TEMPLATE_FAILED, message)
        elif host:
            by_host.setdefault(host, []).extend([target] if target else ())
    for host, targets in by_host.items():
        found = partial(templated_targets, tuple(targets), rules)
        yield HostSpec([host], found, "spec", takes_target=False, given=given)


def _read_names(made: Templated, given: Given | None, rules: Rules) -> Specs:
    def targets() -> Targets:
        if rules.settings.target_templates:
            return templated_targets(made.targets, rules)
        return Targets(skip_reason="its templated names need controller.targetTemplates")

    yield HostSpec(entries(made.names), targets, "spec", takes_target=False, given=given)
