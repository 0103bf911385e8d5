"""The rules for sets with routing policies, which share one marker and so one change."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from protodns.model.capabilities import Capabilities
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Properties, RecordSet, same_sets, shown_properties
from protodns.model.routing import MAX_SIBLINGS, POLICY_OF, policy_of
from protodns.model.text import quoted
from protodns.model.values import group_of
from protodns.planner.objects.admission import problem_of
from protodns.planner.objects.merge import seniority
from protodns.providers.zonerules import SIGNER_TYPES
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import MARKER_LABEL, Marker, marker_record, parse_entries

_MAX_GEOPROXIMITY = 30
# No two of their sets may have the same role, region or location.
_EXCLUSIVE = frozenset({"failover", "latency", "geolocation"})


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


def clash(record: RecordSet, others: Iterable[RecordSet]) -> str:
    """Why a set cannot stand beside the others of its name. It follows the name in a sentence."""
    policy = _policy(record)
    if record.set_identifier and record.type == "NS":
        return "cannot have NS records with a routing policy; remove the policy"
    if policy == "multivalue" and (record.alias or record.type == "CNAME"):
        return "cannot be a multivalue CNAME or alias; give addresses, or use weights"
    siblings = 0
    for other in others:
        if other.type == record.type:
            siblings += 1
            if why := _sibling_clash(record, other):
                return why
        elif "CNAME" in (other.type, record.type) and other.type not in SIGNER_TYPES:
            return (
                f"has {_shown(other)}, and a CNAME cannot stand beside other types; give all of "
                "its sets one kind of target"
            )
    if siblings >= (_MAX_GEOPROXIMITY if policy == "geoproximity" else MAX_SIBLINGS):
        return f"has {siblings} {policy} sets, which is the limit; remove one"
    return ""


def keeps_its_place(old: Collection[RecordSet], new: Collection[RecordSet]) -> bool:
    """Whether the new sets can clash with nothing that the old ones did not."""
    places = {(record.type, _policy(record), _place(record)) for record in old}
    return all((record.type, _policy(record), _place(record)) in places for record in new)


def has_weighted_ttl(record: RecordSet) -> bool:
    """Such sets of one name and type must all have the same TTL."""
    return not record.alias and policy_of(record.properties) == "weighted"


def _sibling_clash(record: RecordSet, other: RecordSet) -> str:
    policy = _policy(record)
    if policy != _policy(other):
        return (
            f"cannot have a {policy} {record.type} set beside {_shown(other)}; all sets of a "
            "type need one routing policy, so change the others too. If another cluster has that "
            "set, move the traffic here, remove it there, and add it again with the new policy"
        )
    if policy in _EXCLUSIVE and _place(record) == _place(other):
        place = shown_properties(_place(record))
        return f"has {_shown(other)}, and no second set can have the same{place}; change one"
    if has_weighted_ttl(record) and has_weighted_ttl(other) and record.ttl != other.ttl:
        return f"has {_shown(other)} with the TTL {other.ttl}; give all weighted sets one TTL"
    return ""


def _policy(record: RecordSet) -> str:
    return (policy_of(record.properties) or "routed") if record.set_identifier else "simple"


def _place(record: RecordSet) -> Properties:
    return tuple(p for p in record.properties if POLICY_OF.get(p[0]) in _EXCLUSIVE)


def _shown(record: RecordSet) -> str:
    named = f" {quoted(record.set_identifier)}" if record.set_identifier else ""
    return f"the {_policy(record)} {record.type} set{named}"


def combine(cache: ZoneCache, name: str, changes: Mapping[str, Change]) -> Change | None:
    """`changes` are by set identifier. Each was planned alone, on the cache as it is."""
    if list(changes) == [""] and not any(cache.identifiers(name)):
        return changes[""]
    old = list(dict.fromkeys(record for change in changes.values() for record in change.old))
    leaving = {record.key for record in old}
    new: list[RecordSet] = []
    for record in (record for change in changes.values() for record in change.new):
        if record.name.startswith(MARKER_LABEL):
            continue
        if is_external_marker(record):
            # It is a sibling of other owners' markers, and no answer should wait for those.
            others = [r for r in cache.at(record.name) if r.key not in leaving]
            if clash(record, others + [r for r in new if r.name == record.name]):
                continue
        new.append(record)
    entries = [entry for entry in entries_in(old) if entry.set_identifier not in changes]
    for identifier, change in changes.items():
        entries += entries_in(change.new, identifier)
    if entries and (marker := marker_record(name, cache.zone.name, *entries)):
        new.append(marker)
    elif entries:
        return None  # They outgrow one TXT value, and no set is written without its marker.
    return None if same_sets(old, new) else Change(name, tuple(old), tuple(new))


def entries_in(records: Iterable[RecordSet], identifier: str | None = None) -> list[Marker]:
    markers = (record for record in records if record.name.startswith(MARKER_LABEL))
    entries = (entry for marker in markers for entry in parse_entries(marker))
    return [entry for entry in entries if identifier in (None, entry.set_identifier)]


def is_external_marker(record: RecordSet) -> bool:
    return record.type == "TXT" and all(map(is_marker_value, record.values))
