"""DNSEndpoints: records of any type, spelled out."""

from functools import partial

from msgspec import field
from msgspec.structs import replace

from protodns.model.desired import AliasMode
from protodns.model.errors import InvalidInput
from protodns.model.problems import Reason
from protodns.model.records import Properties
from protodns.model.text import quoted
from protodns.model.values import (
    ADDRESS_TYPES,
    RECORD_TYPES,
    parse_ip,
    parse_target,
    parse_value,
)
from protodns.sources.annotations import (
    ALIAS,
    CLOUDFLARE_PROXIED,
    EXTERNAL_DNS_PREFIXES,
    Annotations,
    parse_ttl,
    unsupported,
)
from protodns.sources.declaration import Cluster, Kind
from protodns.sources.hostspec import HostSpec, SourceProblem, Specs, Targets
from protodns.sources.objects import KubeObject, Part
from protodns.sources.routing import ENTRY_KEYS, Routing, entry_routing

_ALIAS_KEYS = ("alias", "aws/alias")
_ALIAS_TYPES: dict[str, AliasMode] = {"A": "A", "AAAA": "AAAA"}
_PROXIED_KEYS = tuple(prefix + CLOUDFLARE_PROXIED.name for prefix in EXTERNAL_DNS_PREFIXES)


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


class DnsEndpointStatus(Part, frozen=True):
    observed_generation: int = 0


class DnsEndpoint(KubeObject, frozen=True):
    spec: DnsEndpointSpec = DnsEndpointSpec()
    status: DnsEndpointStatus = DnsEndpointStatus()

    @property
    def hosts(self) -> list[str]:
        return [entry.dns_name for entry in self.spec.endpoints]


def _read(endpoint: DnsEndpoint, annotations: Annotations, cluster: Cluster) -> Specs:
    for entry in endpoint.spec.endpoints:
        kind = entry.record_type.strip().upper()
        ttl, keep_ttl = 0, False
        try:
            ttl = 0 if entry.record_ttl in (0, "0", "") else parse_ttl(str(entry.record_ttl))
        except InvalidInput as error:
            keep_ttl = True
            yield SourceProblem(
                Reason.INVALID_TTL, f"the recordTTL of {quoted(entry.dns_name)}: {error}"
            )
        spec = HostSpec(
            [entry.dns_name], partial(_values, cluster, entry, kind), "spec", takes_target=False
        )
        try:
            alias, properties = _provider_specific(entry)
            routing = _routing(entry)
        except SourceProblem as problem:
            yield replace(spec, targets=partial(_refuse, problem), takes_reference=False)
        else:
            if kind in _ALIAS_TYPES and alias in ("always", kind) and _names_a_host(entry):
                spec = replace(spec, targets=partial(_values, cluster, entry, "CNAME"))
                alias = _ALIAS_TYPES[kind]
            referable = not kind or kind in ADDRESS_TYPES
            yield replace(
                spec,
                takes_reference=referable,
                ttl=ttl,
                alias=alias,
                keep_ttl=keep_ttl,
                properties=properties,
                routing=routing,
            )


def _refuse(problem: SourceProblem) -> Targets:
    raise problem


def _names_a_host(entry: DnsEntry) -> bool:
    return not any(map(parse_ip, entry.targets))


def _routing(entry: DnsEntry) -> Routing | None:
    given = {p.name: p.value for p in entry.provider_specific if p.name in ENTRY_KEYS}
    return entry_routing(entry.set_identifier, given) if given or entry.set_identifier else None


def _provider_specific(entry: DnsEntry) -> tuple[AliasMode | None, Properties]:
    mode: AliasMode | None = None
    properties: Properties = ()
    for extra in entry.provider_specific:
        if extra.name in ENTRY_KEYS:
            continue
        if extra.name not in _ALIAS_KEYS + _PROXIED_KEYS:
            raise unsupported(f"the providerSpecific property {quoted(extra.name)}")
        key = ALIAS if extra.name in _ALIAS_KEYS else CLOUDFLARE_PROXIED
        try:
            if key is ALIAS:
                mode = ALIAS.parse(extra.value)
            else:
                properties = ((key.name, CLOUDFLARE_PROXIED.parse(extra.value)),)
        except InvalidInput as error:
            raise SourceProblem(Reason.INVALID_VALUE, f"its {key.name} property: {error}") from None
    return mode, properties


def _values(cluster: Cluster, entry: DnsEntry, kind: str) -> Targets:
    if not entry.targets:
        raise SourceProblem(
            Reason.INVALID_VALUE, "it has no targets; give one, or remove the endpoint"
        )
    try:
        values = {parse_value(kind, t) if kind else parse_target(t)[1] for t in entry.targets}
    except InvalidInput as error:
        known = not kind or kind in RECORD_TYPES
        reason = Reason.INVALID_VALUE if known else Reason.UNSUPPORTED_RECORD
        raise SourceProblem(reason, str(error)) from None
    if kind == "DNAME" and len(values) > 1:
        raise SourceProblem(Reason.INVALID_VALUE, "a DNAME has one target; keep one")
    if kind and kind not in ADDRESS_TYPES:
        return Targets(((kind, tuple(sorted(values))),))
    if len(values) > 1 and any(value.endswith(".") for value in values):
        raise SourceProblem(
            Reason.INVALID_VALUE, "a CNAME has one target and nothing beside it; keep one"
        )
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
