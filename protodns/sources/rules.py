"""The settings as sources use them: which objects may publish names, and which targets count."""

import ipaddress
from collections.abc import Iterable, Mapping

from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.values import parse_target
from protodns.sources.annotations import AnnotationParser
from protodns.sources.hostspec import Sets, SourceProblem, Targets
from protodns.sources.objects import BalancerStatus, KubeObject
from protodns.sources.selectors import matches, parse_selector


def reads_external_dns(settings: Settings) -> bool:
    controller = settings.controller
    return "external-dns" in controller.annotations or bool(controller.annotation_prefixes)


class Rules:
    def __init__(self, settings: Settings, source_of_kind: Mapping[str, str]) -> None:
        self._source_of_kind = source_of_kind
        self.settings = controller = settings.controller
        self.annotation_parser = AnnotationParser(controller)
        self.kops = "kops" in controller.annotations
        self.external_dns = reads_external_dns(settings)
        self._namespaces = frozenset(controller.namespaces)
        self._labels = parse_selector(controller.label_filter, "controller.labelFilter")
        self._annotations = parse_selector(
            controller.annotation_filter, "controller.annotationFilter"
        )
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
        """The setting that keeps an object from publishing names, if any."""
        metadata = obj.metadata
        if (source := self._source_of_kind[kind]) not in self.settings.sources:
            return f"its source is off; add '{source}' to controller.sources"
        if not self.reads_namespace(metadata.namespace):
            return "its namespace is not in controller.namespaces"
        if self._labels and not matches(self._labels, metadata.labels):
            return "its labels do not match controller.labelFilter"
        if self._annotations and not matches(self._annotations, metadata.annotations):
            return "its annotations do not match controller.annotationFilter"
        return obj.why_filtered(self.settings)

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
            why = "controller.targetNetworks or excludeTargetNetworks leaves it no address"
            return Targets(skip_reason=why)
        return Targets(as_sets(by_type))

    def balancer(self, status: BalancerStatus, owner: str = "it") -> Targets:
        if targets := status.targets:
            return self.found(targets)
        fix = "check the controller that assigns it"
        raise SourceProblem(
            Reason.NO_ADDRESS, f"{owner} has no load balancer address in its status; {fix}"
        )

    def _counts(self, address: str) -> bool:
        ip = ipaddress.ip_address(address)
        return not any(ip in network for network in self._barred) and (
            not self._allowed or any(ip in network for network in self._allowed)
        )


def as_sets(by_type: dict[str, set[str]]) -> Sets:
    """Addresses win over a CNAME, and of several CNAME targets the first in order does."""
    if "CNAME" in by_type:
        first = min(by_type.pop("CNAME"))
        if "A" not in by_type and "AAAA" not in by_type:
            by_type["CNAME"] = {first}
    return tuple([(kind, tuple(sorted(by_type[kind]))) for kind in sorted(by_type)])
