"""The settings as sources use them: which objects may publish names, and which targets count."""

import ipaddress
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import field
from msgspec.structs import replace

from protodns.config.controller import QUIRKS, ControllerSettings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.routing import ANNOTATIONS
from protodns.model.text import quoted
from protodns.model.values import IP_TYPES, parse_ip, parse_target
from protodns.sources import annotations as keys
from protodns.sources.annotations import AnnotationParser, Annotations, parse_ttl, split_list
from protodns.sources.hostspec import Given, Sets, Targets, invalid_value, no_address
from protodns.sources.objects import BalancerStatus, KubeObject, Part

_KEY = r"[A-Za-z0-9][A-Za-z0-9_./-]*"
_TERM = rf"""(?x)\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:
    \s*(?P<sign>==?|!=)\s*(?P<value>[^\s,()=!]*)
    |\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\)
)?)\s*(?:,|\Z)"""
# A `ttl` that counts as unset is kept under this key, to be reported.
IGNORED_TTL = "ignored-ttl"
_NAMES = frozenset({keys.HOSTNAME, keys.INTERNAL_HOSTNAME})
_COMMON = frozenset({keys.TARGET.name, keys.TTL.name, keys.CONTROLLER.name})
# By the name of the kind's struct: the only keys that count, or else those that do not.
_ONLY = {"Pod": _NAMES | _COMMON, "Node": _COMMON, "DnsEndpoint": frozenset()}
_EXCEPT = {"Service": (), "VirtualService": (keys.INTERNAL_HOSTNAME, "gateway", "ingress")}
_EXCEPT_ELSEWHERE = (keys.INTERNAL_HOSTNAME, "gateway")
# external-dns passes over an `aws-*` key that it does not know.
_ROUTING_KEYS = "|".join(sorted(key.replace("aws-", "aws[-/]") for key in ANNOTATIONS))
# The keys that change an answer of one provider. The others' do not look at them.
_PROVIDER_KEYS = {
    "route53": _ROUTING_KEYS,
    "cloudflare": "cloudflare-(custom-hostname|region-key)",
    "coredns": "set-identifier|coredns[-/].*",
    "webhook": f"{_ROUTING_KEYS}|webhook[-/].*",
}
_GO_DURATION = r"[0-9]+|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+"
# The values that it takes of these keys. Any other counts as absent.
_TAKEN = {
    keys.ACCESS.name: "public|private",
    keys.ENDPOINTS_TYPE.name: "NodeExternalIP|HostIP",
    keys.CLOUDFLARE_PROXIED.name: "[1tT0fF]|[tT]rue|TRUE|[fF]alse|FALSE",
    keys.GATEWAY_HOSTNAME_SOURCE.name: "(?i)annotation-only|defined-hosts-only",
}
_FILTERED_OUT = Targets(
    skip_reason="controller.targetNetworks or excludeTargetNetworks leaves it no address"
)


class Expression(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


def parse_selector(text: str, setting: str) -> LabelSelector | None:
    """A selector in kubectl's syntax, or None if `text` is blank."""
    expressions = []
    text, start = text.strip(), 0
    while start < len(text):
        term = re.compile(_TERM).match(text, start)
        if term is None:
            raise InvalidInput(
                f"controller.{setting}: {quoted(text[start:])} is not a selector; "
                "write it like 'team=web,tier in (a,b),!draft'"
            )
        expressions.append(_expression(term))
        start = term.end()
    return LabelSelector(match_expressions=tuple(expressions)) if expressions else None


def _expression(term: re.Match[str]) -> Expression:
    if term["absent"]:
        return Expression(term["absent"], "DoesNotExist")
    if term["sign"]:
        return Expression(term["key"], "NotIn" if term["sign"] == "!=" else "In", (term["value"],))
    if term["word"]:
        values = tuple(value.strip() for value in term["values"].split(","))
        return Expression(term["key"], "In" if term["word"] == "in" else "NotIn", values)
    return Expression(term["key"], "Exists")


def matches(selector: LabelSelector, labels: dict[str, str]) -> bool:
    return selector.match_labels.items() <= labels.items() and all(
        _holds(expression, labels.get(expression.key)) for expression in selector.match_expressions
    )


def _holds(expression: Expression, value: str | None) -> bool:
    match expression.operator:
        case "In":
            return value in expression.values
        case "NotIn":
            return value not in expression.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return False


class ExternalDnsDialect:
    """external-dns reads fewer annotations than we do, and passes over most values that it cannot
    read. So they are rewritten here, once, and the sources need not know the difference."""

    def __init__(self, settings: Settings) -> None:
        self._only = _ONLY
        if QUIRKS[settings.controller.read_as].unfiltered_pods:
            self._only = _ONLY | {"Pod": _NAMES | {keys.TARGET.name}}
        # With no provider, as in `render`, any of them may be meant.
        types = {provider.type for provider in settings.providers} or set(_PROVIDER_KEYS)
        own = [pattern for name, pattern in _PROVIDER_KEYS.items() if name in types]
        self._any_provider_key = re.compile("|".join(_PROVIDER_KEYS.values()))
        self._own_provider_key = re.compile("|".join(own))

    def rewritten(self, given: Given, kind: str) -> Given:
        only, barred = self._only.get(kind), _EXCEPT.get(kind, _EXCEPT_ELSEWHERE)
        kept: Given = {}
        for key, spellings in given.items():
            if not keys.is_external_dns_key(key):
                kept[key] = spellings
            elif key in only if only is not None else key not in barred:
                for spelled, text in spellings:
                    if (value := self._value(key, spelled, text)) is not None:
                        kept.setdefault(key, []).append((spelled, value))
                    elif key == keys.TTL.name:
                        kept[IGNORED_TTL] = [(spelled, text)]
        return kept

    def reaches_provider(self, key: str) -> bool:
        """Whether a provider of this config would answer differently for such a property."""
        return bool(key and self._own_provider_key.fullmatch(key))

    def _value(self, key: str, spelled: str, text: str) -> str | None:
        """None if the annotation counts as absent."""
        if key == keys.UNSUPPORTED or self._any_provider_key.fullmatch(key):
            return text if self.reaches_provider(spelled.rpartition("/")[2]) else None
        if key in _NAMES:
            return text.replace(" ", "")
        if key == keys.TARGET.name:  # The addresses if there are any, else the first host name.
            targets = split_list(text.replace(" ", ""))
            return ",".join(list(filter(parse_ip, targets)) or sorted(targets)[:1])
        if key == keys.TTL.name:
            return _ttl(text.removeprefix("+"))
        if key == keys.CONTROLLER.name:
            # Any text but the exact one leaves the object to another, even a blank.
            return text if text and text == text.strip() else repr(text)
        return text if key not in _TAKEN or re.fullmatch(_TAKEN[key], text) else None


def _ttl(text: str) -> str | None:
    try:
        return text if re.fullmatch(_GO_DURATION, text) and parse_ttl(text) else None
    except InvalidInput:
        return None


def why_unlisted(kind: str, listed: tuple[str, ...], setting: str) -> str:
    return f"controller.{setting} lacks {kind}" if listed and kind not in listed else ""


def why_other_class(name: str, settings: ControllerSettings) -> str:
    if settings.ingress_classes and name not in settings.ingress_classes:
        return f"its class, {quoted(name)}, is not in controller.ingressClasses"
    return ""


def why_other_proxy(name: str, settings: ControllerSettings) -> str:
    """A proxy's own kind needs no class, so only one that states another is left out."""
    counts = name and not QUIRKS[settings.read_as].classes_only_for_ingresses
    return why_other_class(name, settings) if counts else ""


def namespaces_read(kind: str, controller: ControllerSettings) -> tuple[str, ...]:
    """The namespaces in which a kind is read. None stand for all."""
    if kind == "Gateway" and controller.gateway_namespace:
        return (controller.gateway_namespace,)
    if kind in ("Gateway", "ListenerSet") and QUIRKS[controller.read_as].gateways_in_all_namespaces:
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
        self.external_dns = controller.reads_external_dns
        self.quirks = QUIRKS[controller.read_as]
        self.dialect = ExternalDnsDialect(settings) if self.quirks.lax_annotations else None
        self.gateway_labels = parse_selector(controller.gateway_label_filter, "gatewayLabelFilter")
        self._forced = controller.default_targets if controller.force_default_targets else ()
        self._nat64 = [ipaddress.ip_network(text) for text in controller.nat64_networks]
        self._labels = parse_selector(controller.label_filter, "labelFilter")
        self._annotations = parse_selector(controller.annotation_filter, "annotationFilter")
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
        chosen = namespaces_read(kind, self.settings)
        return not chosen or not namespace or namespace in chosen

    def annotations(self, obj: KubeObject) -> Annotations:
        """Those that count on this object."""
        annotations = self.annotation_parser.parse(obj.metadata.annotations)
        kind = type(obj).__name__
        if self.dialect and annotations.given:
            annotations.given = self.dialect.rewritten(annotations.given, kind)
        if not self.settings.hostname_annotations and kind != "Pod":
            annotations.given.pop(keys.HOSTNAME, None)
            annotations.given.pop(keys.INTERNAL_HOSTNAME, None)
        if self.settings.alias_annotation == "trueOnly":
            spellings = annotations.given.pop(keys.ALIAS.name, ())
            if asked := [(spelled, text) for spelled, text in spellings if text == "true"]:
                annotations.given[keys.ALIAS.name] = asked
        return annotations

    def why_filtered(self, kind: str, obj: KubeObject) -> str:
        """The setting that keeps an object from publishing names, if any."""
        metadata = obj.metadata
        if (source := self._source_of_kind[kind]) not in self.settings.sources:
            return f"its source is off; add '{source}' to controller.sources"
        if not self.reads_namespace(kind, metadata.namespace):
            return "its namespace is not in controller.namespaces"
        if self.quirks.unfiltered_pods and kind == "Pod":
            return ""
        if self._labels and not matches(self._labels, metadata.labels):
            return "its labels do not match controller.labelFilter"
        if self._annotations and not matches(self._annotations, metadata.annotations):
            return "its annotations do not match controller.annotationFilter"
        return obj.why_filtered(self.settings)

    def found(self, targets: Iterable[str]) -> Targets:
        """The records that point at these addresses and host names."""
        by_type: dict[str, set[str]] = {}
        if not (targets := list(targets)):
            return Targets(skip_reason="it has no address")
        targets = self._forced or targets
        if self._nat64:
            targets = self._with_ipv4(targets)
        for target in targets:
            try:
                kind, value = parse_target(target)
            except InvalidInput as error:
                raise invalid_value(f"its target {error}") from None
            if not (self._allowed or self._barred) or self._counts(kind, value):
                # Where the spellings are equal, the object's own string saves memory.
                by_type.setdefault(kind, set()).add(target if target == value else value)
        return Targets(as_sets(by_type)) if by_type else _FILTERED_OUT

    def literal(self, kind: str, values: tuple[str, ...]) -> Targets:
        """A record set of a type that holds no targets, such as SRV or TXT."""
        if self._forced:
            return self.found(self._forced)
        return Targets(((kind, values),)) if self._counts(kind, "") else _FILTERED_OUT

    def balanced(self, targets: list[str]) -> Targets:
        """As `found`, for what a load balancer's status gives."""
        found = self.found(targets)
        is_final = self._forced or all(map(parse_ip, targets))
        return found if is_final else replace(found, balancer=tuple(targets))

    def balancer(self, status: BalancerStatus, owner: str = "it") -> Targets:
        if targets := in_status(status, with_host_names=self.quirks.balancer_host_names):
            return self.balanced(targets)
        fix = "check the controller that assigns it"
        raise no_address(f"{owner} has no load balancer address in its status; {fix}")

    def _with_ipv4(self, targets: Sequence[str]) -> list[str]:
        ips = [ipaddress.ip_address(ip) for text in targets if (ip := parse_ip(text))]
        mapped = [ip for ip in ips if any(ip in network for network in self._nat64)]
        return [*targets, *(str(ipaddress.IPv4Address(ip.packed[-4:])) for ip in mapped)]

    def _counts(self, kind: str, value: str) -> bool:
        if kind not in IP_TYPES:
            return not (self._allowed and self.quirks.only_addresses_in_networks)
        ip = ipaddress.ip_address(value)
        return not any(ip in network for network in self._barred) and (
            not self._allowed or any(ip in network for network in self._allowed)
        )


def in_status(status: BalancerStatus, *, with_host_names: bool = False) -> list[str]:
    """Each entry's address, else its host name. `with_host_names`, both."""
    entries = status.load_balancer.ingress
    if with_host_names:
        return [target for entry in entries for target in (entry.ip, entry.hostname) if target]
    return [target for entry in entries if (target := entry.ip or entry.hostname)]


def as_sets(by_type: dict[str, set[str]]) -> Sets:
    """Addresses win over a CNAME, and of several CNAME targets the first in order does."""
    if "CNAME" in by_type:
        first = min(by_type.pop("CNAME"))
        if "A" not in by_type and "AAAA" not in by_type:
            by_type["CNAME"] = {first}
    return tuple([(kind, tuple(sorted(by_type[kind]))) for kind in sorted(by_type)])
