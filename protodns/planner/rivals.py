"""external-dns's choice among the objects that ask for one name, for `controller.merge`."""

from collections.abc import Sequence
from ipaddress import ip_address

from msgspec.structs import replace

from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.values import IP_TYPES
from protodns.registry.externaldns import resource_of
from protodns.registry.state import NameState

_CORE_KINDS = ("Service", "Pod", "Node")
_ONE_TARGET = ("CNAME", "DNAME")

_Group = list[DesiredRecord]


def winners(
    desired: Sequence[DesiredRecord], current: NameState, merge: str
) -> tuple[list[DesiredRecord], list[Problem]]:
    """One group of records for each type, and a problem for each object that lost a value."""
    groups: dict[str, dict[object, _Group]] = {}
    for item in desired:
        groups.setdefault(item.type, {}).setdefault(_group_key(item, merge), []).append(item)
    chosen = {kind: _best(list(found.values()), current) for kind, found in groups.items()}
    if not IP_TYPES.isdisjoint(chosen) and not any(record.alias for record in current.records):
        chosen.pop("CNAME", None)
    values = {kind: _values(group) for kind, group in chosen.items()}
    winning = {id(item) for group in chosen.values() for item in group}
    kept = [item for group in chosen.values() for item in _with_one_ttl(group)]
    problems = []
    for item in desired:
        group = chosen.get(item.type) or next(iter(chosen.values()))
        if id(item) not in winning and not values.get(item.type, set()).issuperset(item.values):
            message = (
                f"{item.name} follows {group[0].source}, as controller.merge does not join "
                "their values; make them agree, or choose another name"
            )
            reason = Reason.ANNOTATIONS_DISAGREE if item.type in chosen else Reason.TYPE_CONFLICT
            problems.append(Problem(str(item.source), reason, message, item.name))
    return kept, problems


def with_expired_ttls(desired: Sequence[DesiredRecord], current: NameState) -> list[DesiredRecord]:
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
    ttl = first.ttl, first.keep_ttl
    return [
        item if (item.ttl, item.keep_ttl) == ttl else replace(item, ttl=ttl[0], keep_ttl=ttl[1])
        for item in group
    ]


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
