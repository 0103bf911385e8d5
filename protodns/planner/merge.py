"""Merges all that objects ask of one name into record sets."""

from collections.abc import Collection, Sequence

from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet
from protodns.model.values import ADDRESS_TYPES
from protodns.registry.hashes import short_hash


def arbitrate(
    desired: Sequence[DesiredRecord], incumbent: str, *, incumbent_waits: bool = False
) -> tuple[Sequence[DesiredRecord], list[Problem]]:
    """The records of the namespace that gets the name, and a problem for each of the others.

    `incumbent` is the hash of the namespace that has it. With `incumbent_waits` that namespace
    keeps it although it asks for nothing now, because one of its objects is broken.
    """
    namespaces = {item.source.namespace for item in desired}
    if len(namespaces) == 1 and not incumbent_waits:
        return desired, []
    winner = next((space for space in namespaces if short_hash(space) == incumbent), None)
    if winner is None and not (incumbent and incumbent_waits):
        winner = min(desired, key=_seniority).source.namespace
    won = [item for item in desired if item.source.namespace == winner]
    holder = min(won, key=_seniority).source if won else "an object in another namespace"
    problems = {
        Problem(
            str(item.source),
            Reason.OTHER_NAMESPACE,
            f"{item.name} is held by {holder}; choose another name, or remove it there first",
            item.name,
        )
        for item in desired
        if item.source.namespace != winner
    }
    return won, sorted(problems)


def merge(
    desired: Sequence[DesiredRecord], published: Collection[RecordSet] = ()
) -> tuple[list[RecordSet], Sequence[DesiredRecord], list[Problem]]:
    """The record sets, the desired records that went into them, and a problem for each other."""
    first = desired[0]
    if (
        len(desired) == 1
        and not first.keep_ttl
        and (first.type != "CNAME" or len(first.values) == 1)
    ):
        return [RecordSet(first.name, first.type, first.ttl, first.values)], desired, []
    if any(item.type in ADDRESS_TYPES and not item.last_resort for item in desired):
        desired = [item for item in desired if not item.last_resort]
    problems: list[Problem] = []
    if any(item.type == "CNAME" for item in desired):
        desired, problems = _decide_cname(desired, published)
    records = []
    for kind in sorted({item.type for item in desired}):
        same = [item for item in desired if item.type == kind]
        values = sorted({value for item in same for value in item.values})
        if kind == "CNAME":
            values = [_cname_target(same, published)]
        records.append(RecordSet(first.name, kind, _ttl(same, published), tuple(values)))
    return records, desired, problems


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
    problems = {
        Problem(
            str(item.source),
            Reason.TYPE_CONFLICT,
            f"{item.name} cannot have {item.type} {' '.join(item.values[:3])}: {rule}; "
            "give the name one kind of target",
            item.name,
        )
        for item in desired
        if item not in kept or (item.type == "CNAME" and len(item.values) > 1)
    }
    return kept, sorted(problems)


def _cname_target(cnames: Sequence[DesiredRecord], published: Collection[RecordSet]) -> str:
    offered = [value for item in sorted(cnames, key=_seniority) for value in item.values]
    current = _published_targets(published)
    return next((value for value in offered if value in current), offered[0])


def _published_targets(published: Collection[RecordSet]) -> set[str]:
    return {
        form
        for record in published
        if record.type == "CNAME" or record.alias
        for value in record.values
        for form in (value, value.removeprefix("dualstack."))
    }


def _ttl(desired: Sequence[DesiredRecord], published: Collection[RecordSet]) -> int:
    if stated := [item.ttl for item in desired if not item.keep_ttl]:
        return min(stated)
    current = [r.ttl for r in published if r.type == desired[0].type and not r.alias]
    return min(current or [item.ttl for item in desired])


def _seniority(item: DesiredRecord) -> tuple[bool, str, str]:
    return not item.created, item.created, str(item.source)
