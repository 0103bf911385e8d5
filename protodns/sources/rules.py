"""The settings as sources use them: which objects may publish names, and which targets count."""

import ipaddress
from collections.abc import Iterable, Mapping

from protodns.config.controller import ControllerSettings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.values import IP_TYPES, parse_ip, parse_target
from protodns.sources.annotations import HOSTNAME, INTERNAL_HOSTNAME, AnnotationParser, Annotations
from protodns.sources.dialect import ExternalDnsDialect
from protodns.sources.hostspec import Sets, SourceProblem, Targets
from protodns.sources.objects import BalancerStatus, KubeObject
from protodns.sources.selectors import matches, parse_selector

_FILTERED_OUT = Targets(
    skip_reason="controller.targetNetworks or excludeTargetNetworks leaves it no address"
)


def reads_external_dns(settings: Settings) -> bool:
    controller = settings.controller
    return "external-dns" in controller.annotations or bool(controller.annotation_prefixes)


def namespaces_read(kind: str, controller: ControllerSettings) -> tuple[str, ...]:
    """The namespaces in which a kind is read. None stand for all."""
    if kind == "Gateway" and controller.gateway_namespace:
        return (controller.gateway_namespace,)
    if kind in ("Gateway", "ListenerSet") and controller.read_as != "protodns":
        return ()
    return controller.namespaces


class Rules:
    def __init__(self, settings: Settings, source_of_kind: Mapping[str, str]) -> None:
        self._source_of_kind = source_of_kind
        self.settings = controller = settings.controller
        # Without a webhook, a record would be published without what its properties ask for.
        self.has_webhook = any(p.capabilities.webhook_properties for p in settings.providers)
        self.annotation_parser = AnnotationParser(controller, has_webhook=self.has_webhook)
        self.kops = "kops" in controller.annotations
        self.external_dns = reads_external_dns(settings)
        self.as_external_dns = controller.read_as != "protodns"
        self.as_old_external_dns = controller.read_as == "external-dns-0.14"
        self.dialect = ExternalDnsDialect(settings) if self.as_external_dns else None
        self._namespaces: dict[str, frozenset[str]] = {}
        self.gateway_labels = parse_selector(
            controller.gateway_label_filter, "controller.gatewayLabelFilter"
        )
        self._forced = controller.default_targets if controller.force_default_targets else ()
        self._nat64 = [ipaddress.ip_network(text) for text in controller.nat64_networks]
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

    def reads_namespace(self, kind: str, namespace: str) -> bool:
        if (chosen := self._namespaces.get(kind)) is None:
            chosen = self._namespaces[kind] = frozenset(namespaces_read(kind, self.settings))
        return not chosen or not namespace or namespace in chosen

    def annotations(self, obj: KubeObject) -> Annotations:
        """Those that count on this object."""
        annotations, kind = (
            self.annotation_parser.parse(obj.metadata.annotations),
            type(obj).__name__,
        )
        if self.dialect and annotations.given:
            annotations.given = self.dialect.rewritten(annotations.given, kind)
        if not self.settings.hostname_annotations and kind != "Pod":
            annotations.given.pop(HOSTNAME, None)
            annotations.given.pop(INTERNAL_HOSTNAME, None)
        return annotations

    def why_filtered(self, kind: str, obj: KubeObject) -> str:
        """The setting that keeps an object from publishing names, if any."""
        metadata = obj.metadata
        if (source := self._source_of_kind[kind]) not in self.settings.sources:
            return f"its source is off; add '{source}' to controller.sources"
        if not self.reads_namespace(kind, metadata.namespace):
            return "its namespace is not in controller.namespaces"
        if self.as_old_external_dns and kind == "Pod":
            return ""
        if self._labels and not matches(self._labels, metadata.labels):
            return "its labels do not match controller.labelFilter"
        if self._annotations and not matches(self._annotations, metadata.annotations):
            return "its annotations do not match controller.annotationFilter"
        return obj.why_filtered(self.settings)

    def found(self, targets: Iterable[str]) -> Targets:
        """The records that point at these addresses and host names."""
        by_type: dict[str, set[str]] = {}
        if self._forced or self._nat64:
            targets = self._translated(list(targets))
        for target in targets:
            try:
                kind, value = parse_target(target)
            except InvalidInput as error:
                raise SourceProblem(Reason.INVALID_VALUE, f"its target {error}") from None
            if not (self._allowed or self._barred) or self._counts(kind, value):
                # Where the spellings are equal, the object's own string saves memory.
                by_type.setdefault(kind, set()).add(target if target == value else value)
        if not by_type:
            return _FILTERED_OUT
        return Targets(as_sets(by_type))

    def literal(self, kind: str, values: tuple[str, ...]) -> Targets:
        """A record set of a type that holds no targets, such as SRV or TXT."""
        if self._forced:
            return self.found(self._forced)
        return Targets(((kind, values),)) if self._counts(kind, "") else _FILTERED_OUT

    def balancer(self, status: BalancerStatus, owner: str = "it") -> Targets:
        if targets := status.all_targets if self.as_external_dns else status.targets:
            return self.found(targets)
        fix = "check the controller that assigns it"
        raise SourceProblem(
            Reason.NO_ADDRESS, f"{owner} has no load balancer address in its status; {fix}"
        )

    def _translated(self, targets: list[str]) -> list[str]:
        if targets and self._forced:
            targets = list(self._forced)
        ips = [
            ipaddress.ip_address(ip) for text in targets if self._nat64 and (ip := parse_ip(text))
        ]
        mapped = [ip for ip in ips if any(ip in network for network in self._nat64)]
        return targets + [str(ipaddress.IPv4Address(ip.packed[-4:])) for ip in mapped]

    def _counts(self, kind: str, value: str) -> bool:
        if kind not in IP_TYPES:
            # To external-dns, what is no address lies in no network.
            return not (self._allowed and self.as_external_dns)
        ip = ipaddress.ip_address(value)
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
