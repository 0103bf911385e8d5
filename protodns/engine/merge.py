"""From all that objects ask of one name to its record sets. Pure."""

from collections.abc import Collection, Sequence

from protodns.engine.tokens import short_hash
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet
from protodns.model.values import ADDRESS_TYPES
from protodns.model.wants import Want


def arbitrate(
    wants: Sequence[Want], incumbent: str, *, incumbent_waits: bool = False
) -> tuple[Sequence[Want], list[Problem]]:
    """The wants of the namespace that gets the name, and a problem for each of the others.

    `incumbent` is the hash of the namespace that has it. With `incumbent_waits` that namespace
    keeps it although it asks for nothing now, because one of its objects is broken.
    """
    namespaces = {want.source.namespace for want in wants}
    if len(namespaces) == 1 and not incumbent_waits:
        return wants, []
    winner = next((space for space in namespaces if short_hash(space) == incumbent), None)
    if winner is None and not (incumbent and incumbent_waits):
        winner = min(wants, key=_seniority).source.namespace
    won = [want for want in wants if want.source.namespace == winner]
    holder = min(won, key=_seniority).source if won else "an object in another namespace"
    problems = {
        Problem(
            str(want.source),
            Reason.OTHER_NAMESPACE,
            f"{want.name} is held by {holder}; choose another name, or remove it there first",
            want.name,
        )
        for want in wants
        if want.source.namespace != winner
    }
    return won, sorted(problems)


def merge(
    wants: Sequence[Want], published: Collection[RecordSet] = ()
) -> tuple[list[RecordSet], Sequence[Want], list[Problem]]:
    """The record sets, the wants that went into them, and a problem for each that could not."""
    first = wants[0]
    if len(wants) == 1 and not first.keep_ttl and (first.type != "CNAME" or len(first.values) == 1):
        return [RecordSet(first.name, first.type, first.ttl, first.values)], wants, []
    if any(want.type in ADDRESS_TYPES and not want.last_resort for want in wants):
        wants = [want for want in wants if not want.last_resort]
    problems: list[Problem] = []
    if any(want.type == "CNAME" for want in wants):
        wants, problems = _settle_cname(wants, published)
    records = []
    for kind in sorted({want.type for want in wants}):
        same = [want for want in wants if want.type == kind]
        values = sorted({value for want in same for value in want.values})
        if kind == "CNAME":
            values = [_cname_target(same, published)]
        records.append(RecordSet(first.name, kind, _ttl(same, published), tuple(values)))
    return records, wants, problems


def _settle_cname(
    wants: Sequence[Want], published: Collection[RecordSet]
) -> tuple[list[Want], list[Problem]]:
    """A CNAME stands alone and has one target. What is published wins, then addresses."""
    cnames = [want for want in wants if want.type == "CNAME"]
    others = [want for want in wants if want.type != "CNAME"]
    target = _cname_target(cnames, published)
    has_addresses = any(want.type in ADDRESS_TYPES for want in others)
    if has_addresses and target not in _published_targets(published):
        kept, rule = others, "it has addresses, and a CNAME cannot stand beside them"
    else:
        kept = [want for want in cnames if target in want.values]
        rule = f"it is a CNAME for {target}, and nothing else can stand beside that"
    problems = {
        Problem(
            str(want.source),
            Reason.TYPE_CONFLICT,
            f"{want.name} cannot have {want.type} {' '.join(want.values[:3])}: {rule}; "
            "give the name one kind of target",
            want.name,
        )
        for want in wants
        if want not in kept or (want.type == "CNAME" and len(want.values) > 1)
    }
    return kept, sorted(problems)


def _cname_target(cnames: Sequence[Want], published: Collection[RecordSet]) -> str:
    offered = [value for want in sorted(cnames, key=_seniority) for value in want.values]
    standing = _published_targets(published)
    return next((value for value in offered if value in standing), offered[0])


def _published_targets(published: Collection[RecordSet]) -> set[str]:
    return {
        spelling
        for record in published
        if record.type == "CNAME" or record.alias
        for value in record.values
        for spelling in (value, value.removeprefix("dualstack."))
    }


def _ttl(wants: Sequence[Want], published: Collection[RecordSet]) -> int:
    if stated := [want.ttl for want in wants if not want.keep_ttl]:
        return min(stated)
    standing = [r.ttl for r in published if r.type == wants[0].type and not r.alias]
    return min(standing or [want.ttl for want in wants])


def _seniority(want: Want) -> tuple[bool, str, str]:
    return not want.created, want.created, str(want.source)
