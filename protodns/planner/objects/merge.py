"""Merges all that objects ask of one name into record sets, by our rules or by external-dns's."""

from collections.abc import Collection, Sequence
from ipaddress import ip_address
from itertools import groupby, islice
from operator import attrgetter

from msgspec.structs import replace

from protodns.config.controller import ControllerSettings
from protodns.model.capabilities import Capabilities
from protodns.model.desired import AliasMode, DesiredRecord, is_webhook_property
from protodns.model.problems import Problem, Reason
from protodns.model.records import Properties, RecordSet, View, shown_properties
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, group_of, plain_values
from protodns.planner.diff import ZoneFacts, with_alias
from protodns.planner.objects.admission import problem_of
from protodns.registry.externaldns import resource_of
from protodns.registry.state import NameState

_CONTENT = attrgetter("type", "values", "ttl", "keep_ttl", "last_resort")
_CORE_KINDS = ("Service", "Pod", "Node")
_ONE_TARGET = ("CNAME", "DNAME")
_Group = list[DesiredRecord]


def record_sets(
    desired: Sequence[DesiredRecord],
    current: NameState,
    controller: ControllerSettings,
    facts: ZoneFacts,
    problems: list[Problem],
) -> tuple[list[RecordSet], Sequence[DesiredRecord]]:
    """Also returns the desired records that went into them. The others add to `problems`."""
    if len(desired) > 1:
        desired = of_view(desired, facts.cache.zone.view)
        if controller.merge != "all":
            desired = _winners(desired, current, controller.merge, problems)
    if controller.keep_ttl and current.records:
        desired = _with_expired_ttls(desired, current)
    records, used, clashes = _merge(desired, current.records)
    if clashes and any(record.alias for record in with_alias(facts, records[0], alias_mode(used))):
        # Unlike the CNAME that it replaces, an alias leaves room for other types.
        addresses = [item for item in desired if item.type in ADDRESS_TYPES]
        if others := [item for item in desired if item.type not in ADDRESS_TYPES]:
            records, used, clashes = _merge(addresses, current.records)
            records, used = records + _merge(others, current.records)[0], [*used, *others]
    problems += clashes
    return records, used


def alias_mode(desired: Sequence[DesiredRecord]) -> AliasMode:
    modes = {item.alias for item in desired}
    if "A" in modes and "AAAA" in modes:
        return "always"
    return min(modes, key=("always", "A", "AAAA", "elb", "never").index)


def of_view(desired: Sequence[DesiredRecord], view: View) -> Sequence[DesiredRecord]:
    """A zone that gets both views of a name takes its own."""
    return [item for item in desired if item.view == view] or desired


def _merge(
    desired: Sequence[DesiredRecord], published: Collection[RecordSet]
) -> tuple[list[RecordSet], Sequence[DesiredRecord], list[Problem]]:
    """The record sets, the desired records that went into them, and a problem for each other."""
    first = desired[0]
    # Usually one object asks, or all ask for the same, as Ingresses behind one load balancer do.
    is_unanimous = len(desired) == 1 or len(list(islice(groupby(desired, _CONTENT), 2))) == 1
    if is_unanimous and (first.type != "CNAME" or len(first.values) == 1):
        ttl = _ttl((first,), published) if first.keep_ttl else first.ttl
        return [RecordSet(first.name, first.type, ttl, first.values)], desired, []
    if any(item.type in ADDRESS_TYPES and not item.last_resort for item in desired):
        desired = [item for item in desired if not item.last_resort]
    problems: list[Problem] = []
    if any(item.type == "CNAME" for item in desired):
        desired, problems = _decide_cname(desired, published)
    records = []
    for kind in sorted({item.type for item in desired}):
        same = [item for item in desired if item.type == kind]
        values = sorted({value for item in same for value in item.values})
        if kind in _ONE_TARGET:
            values = [_cname_target(same, published)]
        records.append(RecordSet(first.name, kind, _ttl(same, published), tuple(values)))
    return records, desired, problems


def with_properties(
    records: list[RecordSet],
    used: Sequence[DesiredRecord],
    provider: Capabilities,
    problems: list[Problem],
) -> list[RecordSet]:
    """Give a name's sets the properties that this provider writes, and drop all others.

    Of the objects that state one, the oldest decides. If none does, the provider's default holds.
    Only a webhook's properties apply to more than addresses.
    """
    stated: dict[tuple[str, str], tuple[str, DesiredRecord]] = {}
    disagreements: dict[Problem, None] = {}
    for item in sorted((item for item in used if item.properties), key=seniority):
        for key, value in item.properties:
            applies = item.type in ADDRESS_TYPES or is_webhook_property(key)
            if not (applies and provider.has_property(key)):
                continue
            decided, oldest = stated.setdefault((group_of(item.type), key), (value, item))
            if value != decided:
                why = (
                    f"has {key}: {decided} from {oldest.source}, so it cannot be {value}; "
                    "make them agree"
                )
                disagreements[problem_of(item, Reason.ANNOTATIONS_DISAGREE, why)] = None
    problems += disagreements
    is_external = all(item.view == "external" for item in used if item.type in ADDRESS_TYPES)
    chosen = {group_of("A"): dict(provider.default_properties if is_external else ())}
    for (group, key), (value, _) in stated.items():
        chosen.setdefault(group, {})[key] = value
    return [
        replace(record, properties=tuple(sorted(chosen.get(group_of(record.type), {}).items())))
        for record in records
    ]


def with_routing(
    records: list[RecordSet],
    used: Sequence[DesiredRecord],
    provider: Capabilities,
    problems: list[Problem],
) -> list[RecordSet]:
    """Give the sets of one identifier the properties of the oldest object that asks for them."""
    decided: dict[str, tuple[Properties, DesiredRecord]] = {}
    for item in sorted(used, key=seniority):
        own = tuple(pair for pair in item.properties if provider.has_property(pair[0]))
        properties, oldest = decided.setdefault(group_of(item.type), (own, item))
        if own != properties:
            why = (
                f"has the policy of its set {quoted(item.set_identifier)} from {oldest.source}"
                f"{shown_properties(properties)}; make them agree, or give each a set identifier "
                "of its own"
            )
            problems.append(problem_of(item, Reason.ANNOTATIONS_DISAGREE, why))
    identifier = used[0].set_identifier
    return [
        replace(r, set_identifier=identifier, properties=decided[group_of(r.type)][0])
        for r in records
    ]


def _decide_cname(
    desired: Sequence[DesiredRecord], published: Collection[RecordSet]
) -> tuple[list[DesiredRecord], list[Problem]]:
    """A CNAME stands alone and has one target. What is published wins, then addresses."""
    cnames = [item for item in desired if item.type == "CNAME"]
    others = [item for item in desired if item.type != "CNAME"]
    target = _cname_target(cnames, published)
    has_addresses = any(item.type in ADDRESS_TYPES for item in others)
    if has_addresses and target not in _published_targets(published):
        kept, rule = others, "it has addresses, and a CNAME cannot stand beside them"
    else:
        kept = [item for item in cnames if target in item.values]
        rule = f"it is a CNAME for {target}, and nothing else can stand beside that"
    staying = set(map(id, kept))
    problems = set()
    for item in desired:
        if id(item) not in staying or (item.type == "CNAME" and len(item.values) > 1):
            asked = f"{item.type} {' '.join(item.values[:3])}"
            why = f"cannot have {asked}: {rule}; give the name one kind of target"
            problems.add(problem_of(item, Reason.TYPE_CONFLICT, why))
    return kept, sorted(problems)


def _cname_target(cnames: Sequence[DesiredRecord], published: Collection[RecordSet]) -> str:
    if len(targets := {value for item in cnames for value in item.values}) == 1:
        return targets.pop()
    offered = [value for item in sorted(cnames, key=seniority) for value in item.values]
    current = _published_targets(published)
    return next((value for value in offered if value in current), offered[0])


def _published_targets(published: Collection[RecordSet]) -> set[str]:
    pointers = [record for record in published if record.type in _ONE_TARGET or record.alias]
    return {value for record in pointers for value in record.values} | plain_values(pointers)


def _ttl(desired: Sequence[DesiredRecord], published: Collection[RecordSet]) -> int:
    if stated := [item.ttl for item in desired if not item.keep_ttl]:
        return min(stated)
    current = [r.ttl for r in published if r.type == desired[0].type and not r.alias]
    return min(current or [item.ttl for item in desired])


def seniority(item: DesiredRecord) -> tuple[bool, str, str]:
    return not item.created, item.created, str(item.source)


def _winners(
    desired: Sequence[DesiredRecord], current: NameState, merge: str, problems: list[Problem]
) -> list[DesiredRecord]:
    """One group of records for each type, and a problem for each object that lost a value."""
    groups: dict[str, dict[object, _Group]] = {}
    for item in desired:
        groups.setdefault(item.type, {}).setdefault(_group_key(item, merge), []).append(item)
    chosen = {kind: _best(list(found.values()), current) for kind, found in groups.items()}
    if not IP_TYPES.isdisjoint(chosen) and not any(record.alias for record in current.records):
        chosen.pop("CNAME", None)
    values = {kind: _values(group) for kind, group in chosen.items()}
    winning = {id(item) for group in chosen.values() for item in group}
    for item in desired:
        group = chosen.get(item.type) or next(iter(chosen.values()))
        if id(item) not in winning and not values.get(item.type, set()).issuperset(item.values):
            why = (
                f"follows {group[0].source}, as controller.merge does not join their values; "
                "make them agree, or choose another name"
            )
            reason = Reason.ANNOTATIONS_DISAGREE if item.type in chosen else Reason.TYPE_CONFLICT
            problems.append(problem_of(item, reason, why))
    return [item for group in chosen.values() for item in _with_one_ttl(group)]


def _with_expired_ttls(desired: Sequence[DesiredRecord], current: NameState) -> list[DesiredRecord]:
    """For `controller.keepTtl`: a set whose values change goes back to the default TTL."""
    published = {record.type: set(record.values) for record in current.records}
    changed = {
        kind
        for kind in {item.type for item in desired if item.keep_ttl}
        if published.get(kind) != _values([item for item in desired if item.type == kind])
    }
    return [replace(i, keep_ttl=False) if i.type in changed else i for i in desired]


def _group_key(item: DesiredRecord, merge: str) -> object:
    source = item.source
    is_merged = merge == "as-0.21" or source.kind in _CORE_KINDS
    target = item.values if item.type in _ONE_TARGET else ()
    if source.kind == "Service" and merge != "as-0.14" and not target:
        return source.kind
    return source.kind if is_merged else source, item.keep_ttl, item.ttl, target


def _with_one_ttl(group: _Group) -> _Group:
    """Of Services that state different TTLs, the first by namespace and name decides."""
    first = min(group, key=lambda item: resource_of(item.source))
    return [replace(item, ttl=first.ttl, keep_ttl=first.keep_ttl) for item in group]


def _best(groups: list[_Group], current: NameState) -> _Group:
    """The group with the object that the marker names; else what is published; else the least."""
    if len(groups) == 1:
        return groups[0]
    kind = groups[0][0].type
    incumbents = {found.resource for found in current.external if kind in found.types}
    incumbents = incumbents or {found.resource for found in current.external}
    published = {v for record in current.records if record.type == kind for v in record.values}

    def rank(group: _Group) -> tuple[object, ...]:
        values = sorted(_values(group))
        return (
            incumbents.isdisjoint(resource_of(item.source) for item in group),
            published != set(values),
            len(values),
            [ip_address(value) for value in values] if kind in IP_TYPES else values,
            min(str(item.source) for item in group),
        )

    return min(groups, key=rank)


def _values(group: Sequence[DesiredRecord]) -> set[str]:
    return {value for item in group for value in item.values}
