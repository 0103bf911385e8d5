"""The settings as sources use them: who may ask for names, and which targets count."""

import ipaddress
from collections.abc import Iterable

from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.model.values import parse_target
from protodns.sources.annotations import AnnotationParser
from protodns.sources.catalog import SOURCE_OF_KIND, reads_external_dns
from protodns.sources.hostspec import Sets, SourceProblem, Targets
from protodns.sources.objects import Ingress, KubeObject
from protodns.sources.selectors import matches, parse_selector

_LEGACY_CLASS = "kubernetes.io/ingress.class"


class Rules:
    def __init__(self, settings: Settings) -> None:
        self.settings = controller = settings.controller
        self.annotation_parser = AnnotationParser(controller)
        self.kops = "kops" in controller.annotations
        self.external_dns = reads_external_dns(settings)
        self._namespaces = frozenset(controller.namespaces)
        self._labels = parse_selector(controller.label_filter, "controller.labelFilter")
        self._notes = parse_selector(controller.annotation_filter, "controller.annotationFilter")
        self._allowed = [ipaddress.ip_network(text) for text in controller.target_networks]
        self._barred = [ipaddress.ip_network(text) for text in controller.exclude_target_networks]
        try:
            parse_name(self.node_name("node"))
        except InvalidInput as error:
            raise InvalidInput(
                f"controller.nodeNameTemplate: {error} (the only placeholder is {{name}})"
            ) from None

    def node_name(self, name: str) -> str:
        return (self.settings.node_name_template or "{name}").replace("{name}", name)

    def reads_namespace(self, namespace: str) -> bool:
        return not self._namespaces or not namespace or namespace in self._namespaces

    def why_filtered(self, kind: str, obj: KubeObject) -> str:
        """The setting that keeps an object of a source's kind from asking for names, if any."""
        metadata = obj.metadata
        if SOURCE_OF_KIND[kind] not in self.settings.sources:
            return f"its source is off; add '{SOURCE_OF_KIND[kind]}' to controller.sources"
        if not self.reads_namespace(metadata.namespace):
            return "its namespace is not in controller.namespaces"
        if self._labels and not matches(self._labels, metadata.labels):
            return "its labels do not match controller.labelFilter"
        if self._notes and not matches(self._notes, metadata.annotations):
            return "its annotations do not match controller.annotationFilter"
        if self.settings.ingress_classes and isinstance(obj, Ingress):
            name = obj.spec.ingress_class_name or metadata.annotations.get(_LEGACY_CLASS, "")
            if name not in self.settings.ingress_classes:
                return f"its class, {quoted(name)}, is not in controller.ingressClasses"
        return ""

    def found(self, targets: Iterable[str]) -> Targets:
        """The records that point at these addresses and host names."""
        by_type: dict[str, set[str]] = {}
        for target in targets:
            try:
                kind, value = parse_target(target)
            except InvalidInput as error:
                raise SourceProblem(Reason.INVALID_VALUE, f"its target {error}") from None
            if kind == "CNAME" or not (self._allowed or self._barred) or self._counts(value):
                # Where the spellings are equal, the object's own string saves memory.
                by_type.setdefault(kind, set()).add(target if target == value else value)
        if not by_type:
            return Targets(
                silence="controller.targetNetworks or excludeTargetNetworks leaves it no address"
            )
        return Targets(as_sets(by_type))

    def _counts(self, address: str) -> bool:
        ip = ipaddress.ip_address(address)
        return not any(ip in network for network in self._barred) and (
            not self._allowed or any(ip in network for network in self._allowed)
        )


def as_sets(by_type: dict[str, set[str]]) -> Sets:
    """Sorted sets. A CNAME yields to addresses, and of several the first stays."""
    if "CNAME" in by_type:
        first = min(by_type.pop("CNAME"))
        if "A" not in by_type and "AAAA" not in by_type:
            by_type["CNAME"] = {first}
    return tuple([(kind, tuple(sorted(by_type[kind]))) for kind in sorted(by_type)])
