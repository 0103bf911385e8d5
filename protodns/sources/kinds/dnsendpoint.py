"""DNSEndpoints: records of any type, spelled out."""

from collections.abc import Iterator
from functools import partial

from protodns.model.desired import AliasMode
from protodns.model.errors import InvalidInput
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, RECORD_TYPES, parse_target, parse_value
from protodns.sources.annotations import ALIAS, Annotations, parse_ttl, unsupported_fault
from protodns.sources.cluster import Cluster
from protodns.sources.custom import DnsEndpoint, DnsEntry
from protodns.sources.hostspec import MAX_VALUES, HostSpec, SourceProblem, Targets

__all__ = ["DnsEndpoint", "requests"]

_ALIAS_KEYS = ("alias", "aws/alias")


def requests(
    endpoint: DnsEndpoint, notes: Annotations, cluster: Cluster
) -> Iterator[HostSpec | SourceProblem]:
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
        try:
            alias = _alias_wish(entry)
        except SourceProblem as fault:
            refusal = partial(_refuse, fault)
            yield HostSpec(
                [entry.dns_name], refusal, "spec", takes_target=False, takes_reference=False
            )
            continue
        yield HostSpec(
            [entry.dns_name],
            partial(_values, cluster, entry, kind),
            "spec",
            takes_target=False,
            takes_reference=not kind or kind in ADDRESS_TYPES,
            ttl=ttl,
            alias=alias,
            keep_ttl=keep_ttl,
        )


def _refuse(fault: SourceProblem) -> Targets:
    raise fault


def _alias_wish(entry: DnsEntry) -> AliasMode | None:
    if entry.set_identifier:
        raise unsupported_fault("setIdentifier")
    wish: AliasMode | None = None
    for extra in entry.provider_specific:
        if extra.name not in _ALIAS_KEYS:
            raise unsupported_fault(f"the providerSpecific property {quoted(extra.name)}")
        try:
            wish = "always" if ALIAS.parse(extra.value) else "never"
        except InvalidInput as error:
            raise SourceProblem(Reason.INVALID_VALUE, f"its alias property: {error}") from None
    return wish


def _values(cluster: Cluster, entry: DnsEntry, kind: str) -> Targets:
    if not entry.targets:
        raise SourceProblem(
            Reason.INVALID_VALUE, "it has no targets; give one, or remove the endpoint"
        )
    if len(entry.targets) > MAX_VALUES:
        raise SourceProblem(
            Reason.LIMIT_EXCEEDED, f"it has over {MAX_VALUES:,} targets; list fewer"
        )
    try:
        values = {parse_value(kind, t) if kind else parse_target(t)[1] for t in entry.targets}
    except InvalidInput as error:
        known = not kind or kind in RECORD_TYPES
        reason = Reason.INVALID_VALUE if known else Reason.UNSUPPORTED_RECORD
        raise SourceProblem(reason, str(error)) from None
    if kind and kind not in ADDRESS_TYPES:
        return Targets(((kind, tuple(sorted(values))),))
    if len(values) > 1 and any(value.endswith(".") for value in values):
        raise SourceProblem(
            Reason.INVALID_VALUE, "a CNAME has one target and nothing beside it; keep one"
        )
    return cluster.rules.found(values)
