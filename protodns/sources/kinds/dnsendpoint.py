"""DNSEndpoints: records of any type, spelled out."""

from functools import partial

from msgspec import field
from msgspec.structs import replace

from protodns.model import routing
from protodns.model.desired import PLAIN_PROPERTY, PROXIED, WEBHOOK_PROPERTY
from protodns.model.errors import InvalidInput
from protodns.model.problems import Reason
from protodns.model.text import printable, quoted
from protodns.model.values import (
    ADDRESS_TYPES,
    IP_TYPES,
    RECORD_TYPES,
    parse_ip,
    parse_target,
    parse_value,
)
from protodns.sources.annotations import (
    ALIAS,
    CLOUDFLARE_PROXIED,
    EXTERNAL_DNS_PREFIXES,
    RECORD_LABELS,
    RECORD_TYPE,
    TTL,
    Annotations,
    unsupported,
)
from protodns.sources.declaration import Cluster, Kind
from protodns.sources.hostspec import HostSpec, SourceProblem, Specs, Targets, invalid_value
from protodns.sources.objects import Condition, KubeObject, Part
from protodns.sources.routing import is_routing_key, routing_of
from protodns.sources.rules import Rules

# The annotation that each `providerSpecific` property stands for. None does for a mere label.
_ANNOTATION_OF = {
    **dict.fromkeys(("alias", "aws/alias"), ALIAS.name),
    **{prefix + PROXIED: PROXIED for prefix in EXTERNAL_DNS_PREFIXES},
    **{key.replace("-", "/", 1): key for key in routing.ANNOTATIONS if key.startswith("aws-")},
    **{prefix + key: "" for prefix in EXTERNAL_DNS_PREFIXES for key in RECORD_LABELS},
    "azure/tags": "",
}


class Property(Part, frozen=True):
    name: str = ""
    value: str = ""


class DnsEntry(Part, frozen=True):
    dns_name: str = ""
    record_type: str = ""
    targets: tuple[str, ...] = ()
    record_ttl: int | str = field(default=0, name="recordTTL")
    set_identifier: str = ""
    provider_specific: tuple[Property, ...] = ()


class DnsEndpointSpec(Part, frozen=True):
    endpoints: tuple[DnsEntry, ...] = ()


class Readiness(Condition, frozen=True):
    message: str = ""


class DnsEndpointStatus(Part, frozen=True):
    observed_generation: int | None = None
    conditions: tuple[Readiness, ...] = ()


class DnsEndpoint(KubeObject, frozen=True):
    spec: DnsEndpointSpec = DnsEndpointSpec()
    status: DnsEndpointStatus = DnsEndpointStatus()

    @property
    def hosts(self) -> list[str]:
        return [entry.dns_name for entry in self.spec.endpoints]


def _read(endpoint: DnsEndpoint, annotations: Annotations, cluster: Cluster) -> Specs:
    rules = cluster.rules
    for entry in endpoint.spec.endpoints:
        kind = entry.record_type.strip().upper()
        if rules.dialect and entry.record_type == "CNAME":
            entry = replace(entry, targets=tuple(sorted(entry.targets)[:1]))
        if not entry.targets and rules.settings.default_targets:
            entry, kind = replace(entry, targets=rules.settings.default_targets), ""
        elif rules.quirks.strict_dns_endpoints and (refusal := _why_refused(entry, rules)):
            yield HostSpec([entry.dns_name], invalid_value(refusal).throw, "spec")
            continue
        spec = HostSpec(
            [entry.dns_name], partial(_values, cluster, entry, kind), "spec", takes_target=False
        )
        try:
            own = _as_annotations(entry, rules)
        except SourceProblem as problem:
            refused = replace(spec, targets=problem.throw, takes_reference=False)
            yield spec if annotations.is_lenient else refused
            continue
        is_alias = kind in IP_TYPES and own.get(ALIAS) in ("always", kind)
        if is_alias and not any(map(parse_ip, entry.targets)):
            spec = replace(spec, targets=partial(_values, cluster, entry, "CNAME"))
            own.given[ALIAS.name] = [(ALIAS.name, kind)]
        given = annotations.given
        if any(map(is_routing_key, own.given)):  # They replace all such annotations together.
            given = {key: found for key, found in given.items() if not is_routing_key(key)}
        referable = not kind or kind in ADDRESS_TYPES
        yield replace(spec, takes_reference=referable, given=given | own.given)


def _as_annotations(entry: DnsEntry, rules: Rules) -> Annotations:
    """What an entry says beside its name and targets. Only its TTL may still be unreadable."""
    own = Annotations({})
    if entry.record_ttl not in (0, "0", ""):
        where = f"the recordTTL of {quoted(entry.dns_name)}"
        own.given[TTL.name] = [(where, str(entry.record_ttl))]
    is_read = not rules.dialect or rules.dialect.reaches_provider(routing.SET_IDENTIFIER)
    if entry.set_identifier and is_read:
        own.given[routing.SET_IDENTIFIER] = [("its setIdentifier", entry.set_identifier)]
    for extra in entry.provider_specific:
        if (key := _annotation_of(extra.name, rules)) and (extra.value or key != RECORD_TYPE.name):
            own.given[key] = [(f"its {printable(extra.name[:80])} property", extra.value)]
    try:
        own.get(ALIAS)
        own.get(CLOUDFLARE_PROXIED)
        routing_of(own, rules, skips_blanks=False)  # A blank would hide the object's own policy.
    except SourceProblem as problem:
        raise invalid_value(problem.message) from None
    return own


def _annotation_of(name: str, rules: Rules) -> str:
    """The key of a property in `Annotations.given`. Empty if it has no effect."""
    if name == RECORD_TYPE.name and (rules.dialect or rules.settings.create_ptr):
        return name
    if name == ALIAS.name or _ANNOTATION_OF.get(name) == PROXIED:
        return _ANNOTATION_OF[name]
    # external-dns sends a webhook only these.
    if rules.has_webhook and name and ("/" not in name or name.startswith(WEBHOOK_PROPERTY)):
        return name if "/" in name else PLAIN_PROPERTY + name
    spellings = (name, name.partition("kubernetes.io/")[2])
    if rules.dialect and not any(map(rules.dialect.reaches_provider, spellings)):
        return ""
    if name not in _ANNOTATION_OF:
        raise unsupported(f"the providerSpecific property {quoted(name)}")
    return _ANNOTATION_OF[name]


def _why_refused(entry: DnsEntry, rules: Rules) -> str:
    """What makes external-dns skip an entry that we could read."""
    kind = entry.record_type
    if not kind or kind != kind.strip().upper():
        return "external-dns needs a recordType, in capitals; give one"
    dotted = [target.endswith(".") for target in entry.targets]
    if rules.quirks.no_final_dots or kind not in ("CNAME", "DNAME", "MX", "SRV", "TXT"):
        return "external-dns refuses a final dot in its targets; remove it" if any(dotted) else ""
    if kind == "SRV" and not all(dotted):
        return "external-dns refuses an SRV target with no final dot; add it"
    return ""


def _values(cluster: Cluster, entry: DnsEntry, kind: str) -> Targets:
    if not entry.targets:
        raise invalid_value("it has no targets; give one, or remove the endpoint")
    try:
        values = {parse_value(kind, t) if kind else parse_target(t)[1] for t in entry.targets}
    except InvalidInput as error:
        known = not kind or kind in RECORD_TYPES
        reason = Reason.INVALID_VALUE if known else Reason.UNSUPPORTED_RECORD
        raise SourceProblem(reason, str(error)) from None
    if kind == "DNAME" and len(values) > 1:
        raise invalid_value("a DNAME has one target; keep one")
    if kind and kind not in ADDRESS_TYPES:
        return cluster.rules.literal(kind, tuple(sorted(values)))
    if len(values) > 1 and any(value.endswith(".") for value in values):
        raise invalid_value("a CNAME has one target and nothing beside it; keep one")
    return cluster.rules.found(values)


KINDS = [
    Kind(
        "DNSEndpoint",
        "externaldns.k8s.io/v1alpha1",
        "dnsendpoints",
        DnsEndpoint,
        code="D",
        resource="crd",
        read=_read,
        patches_status=True,
        templates=None,
    )
]
