"""Merges all that objects ask of one name into record sets."""

from collections.abc import Collection, Sequence
from itertools import groupby, islice
from operator import attrgetter

from msgspec.structs import replace

from protodns.model.capabilities import Capabilities
from protodns.model.desired import DesiredRecord, is_webhook_property
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet, View
from protodns.model.values import ADDRESS_TYPES, group_of
from protodns.registry.hashes import namespace_hash

_CONTENT = attrgetter("type", "values", "ttl", "keep_ttl", "last_resort")


def by_precedence(
    desired: Sequence[DesiredRecord], incumbent: str, *, incumbent_waits: bool
) -> list[Sequence[DesiredRecord]]:
    """Each namespace's records, in the order in which the namespaces may have the name.

    `incumbent` is the hash of the namespace that has it, which comes first. The one with the oldest
    object is next. With `incumbent_waits`, the incumbent keeps the name even if it asks for nothing
    now, because one of its objects is broken.
    """
    spaces: dict[str, list[DesiredRecord]] = {}
    for space, run in groupby(desired, attrgetter("source.namespace")):
        spaces.setdefault(space, []).extend(run)
    first = [items for space, items in spaces.items() if namespace_hash(space) == incumbent]
    if incumbent and incumbent_waits:
        return [*first]
    others = [items for items in spaces.values() if not first or items is not first[0]]
    if len(others) > 1:
        others.sort(key=lambda items: min(map(seniority, items)))
    return [*first, *others]


def of_view(desired: Sequence[DesiredRecord], view: View) -> Sequence[DesiredRecord]:
    """A zone that gets both views of a name takes its own."""
    return [item for item in desired if item.view == view] or desired


def lost_to(winner: Sequence[DesiredRecord], losers: Sequence[DesiredRecord]) -> list[Problem]:
    holder = str(min(winner, key=seniority).source) if winner else "an object in another namespace"
    fix = "choose another name, or remove it there first"
    return sorted(
        {
            Problem(
                str(i.source),
                Reason.OTHER_NAMESPACE,
                f"{i.name} is held by {holder}; {fix}",
                i.name,
            )
            for i in losers
        }
    )


def merge(
    desired: Sequence[DesiredRecord], published: Collection[RecordSet] = ()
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
        if kind in ("CNAME", "DNAME"):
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
                message = (
                    f"{item.name} has {key}: {decided} from {oldest.source}, so it cannot be "
                    f"{value}; make them agree"
                )
                problem = Problem(str(item.source), Reason.ANNOTATIONS_DISAGREE, message, item.name)
                disagreements[problem] = None
    problems += disagreements
    is_external = all(item.view == "external" for item in used if item.type in ADDRESS_TYPES)
    chosen = {group_of("A"): dict(provider.default_properties if is_external else ())}
    for (group, key), (value, _) in stated.items():
        chosen.setdefault(group, {})[key] = value
    return [
        replace(record, properties=tuple(sorted(chosen.get(group_of(record.type), {}).items())))
        for record in records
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
    problems = {
        Problem(
            str(item.source),
            Reason.TYPE_CONFLICT,
            f"{item.name} cannot have {item.type} {' '.join(item.values[:3])}: {rule}; "
            "give the name one kind of target",
            item.name,
        )
        for item in desired
        if id(item) not in staying or (item.type == "CNAME" and len(item.values) > 1)
    }
    return kept, sorted(problems)


def _cname_target(cnames: Sequence[DesiredRecord], published: Collection[RecordSet]) -> str:
    if len(targets := {value for item in cnames for value in item.values}) == 1:
        return targets.pop()
    offered = [value for item in sorted(cnames, key=seniority) for value in item.values]
    current = _published_targets(published)
    return next((value for value in offered if value in current), offered[0])


def _published_targets(published: Collection[RecordSet]) -> set[str]:
    return {
        form
        for record in published
        if record.type in ("CNAME", "DNAME") or record.alias
        for value in record.values
        for form in (value, value.removeprefix("dualstack."))
    }


def _ttl(desired: Sequence[DesiredRecord], published: Collection[RecordSet]) -> int:
    if stated := [item.ttl for item in desired if not item.keep_ttl]:
        return min(stated)
    current = [r.ttl for r in published if r.type == desired[0].type and not r.alias]
    return min(current or [item.ttl for item in desired])


def seniority(item: DesiredRecord) -> tuple[bool, str, str]:
    return not item.created, item.created, str(item.source)
