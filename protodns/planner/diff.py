"""The one diff: from a name's current and desired state to a change, a refusal or nothing.

Every write that protodns makes is planned here. A policy says what a name should hold. The diff
decides whether we may write it: by ownership, adoption, placement, isolation and the
provider's limits.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import AliasMode, ObjectRef
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, Zone, grouped, same_sets
from protodns.model.values import IP_TYPES, group_of
from protodns.planner.isolation import Surroundings, check_isolation
from protodns.providers.base import ProviderLimits
from protodns.providers.errors import Unsupported
from protodns.registry.cache import ZoneCache
from protodns.registry.coexistence import external_marker_edits, sufficient_markers
from protodns.registry.marker import (
    MARKER_ONLY_ROLES,
    SHARED_ROLE,
    Marker,
    marker_record,
    short_hash,
)
from protodns.registry.ownership import (
    LEAVE,
    Adoption,
    Refusal,
    adopt,
    foreign_claim,
    is_placeholder,
)
from protodns.registry.state import GRANT, NameState

# A change holds the old and the new set, and their markers, so a set gets two fifths of a batch.
_SHARE_OF_BATCH = 0.4
_NO_ROOM = Refusal(Reason.UNSUPPORTED_RECORD, "leaves no room for its marker; shorten it")
_CREATE_ONLY = Refusal(
    Reason.HELD, "differs from what is asked for, and controller.policy is create-only"
)
_YIELDS = (
    "and external-dns creates nothing beside a type that it manages; take that type out of "
    "controller.recordTypes, or choose another name"
)
_CNAME_NOT_ALONE = Refusal(
    Reason.TYPE_CONFLICT,
    "would have a CNAME beside records that must stay; give it one kind of target",
)


def with_alias(facts: "ZoneFacts", record: RecordSet, mode: AliasMode) -> Iterable[RecordSet]:
    """The provider's alias sets in place of a CNAME, where it has them and they are wanted."""
    if record.type != "CNAME" or mode == "never":
        return (record,)

    def expected_at(name: str) -> Sequence[RecordSet]:
        """An alias takes its target's types, and that target may be new in the same pass."""
        if facts.cache.at(name) or name == record.name or not facts.surroundings:
            return facts.cache.at(name)
        alone = replace(facts, surroundings=None)
        return [
            one
            for i in facts.surroundings.coming(name)
            for one in with_alias(alone, RecordSet(name, i.type, i.ttl, i.values), i.alias)
        ]

    return facts.provider.aliases(facts.cache.zone, record, mode, expected_at) or (record,)


def apply_limits(
    provider: ProviderLimits, zone: Zone, sets: Iterable[RecordSet], notes: list[Refusal]
) -> list[RecordSet] | Refusal:
    """The sets as they would be read back. One that had to be cut adds to `notes`."""
    limited, types = [], provider.capabilities.record_types
    try:
        for record in sets:
            if record.type not in types or record.set_identifier or record.properties:
                _check_features(provider, record)
            small = _cut_to_size(provider, zone, record) if len(record.values) > 1 else record
            if small is not record:
                why = (
                    f"has more {record.type} values than {provider.name} can hold, so a stable "
                    f"{len(small.values)} of them are published; spread them over several names"
                )
                notes.append(Refusal(Reason.TOO_MANY_VALUES, why))
            limited.append(provider.shape(zone, small))
    except Unsupported as error:
        return Refusal(Reason.UNSUPPORTED_RECORD, f"cannot be published: {error}")
    return limited


def _check_features(provider: ProviderLimits, record: RecordSet) -> None:
    can = provider.capabilities
    if record.type not in can.record_types:
        raise Unsupported(f"{provider.name} has no {record.type} records; use another provider")
    if record.set_identifier and not can.set_identifiers:
        raise Unsupported(f"{provider.name} has no set identifiers; remove the routing policy")
    for key, _ in record.properties:
        if not can.has_property(key):
            raise Unsupported(f"{provider.name} has no record property {key}; remove it")


def _cut_to_size(provider: ProviderLimits, zone: Zone, record: RecordSet) -> RecordSet:
    """A subset that changes little as values come and go, and is the same for every writer."""
    limits = provider.capabilities.batch_limits
    size = min(len(record.values), provider.capabilities.max_values)
    ranked: list[str] = []
    while True:
        small = record
        if size < len(record.values):
            ranked = ranked or sorted(record.values, key=lambda v: short_hash(record.name + v))
            small = replace(record, values=tuple(sorted(ranked[:size])))
        cost = provider.cost(Change(record.name, (), (small,)))
        single = provider.cost(Change(record.name, (), (replace(record, values=small.values[:1]),)))
        # A limit that does not grow with the values, such as one on operations, cuts nothing.
        fits_batch = all(
            used == least or used <= limit * _SHARE_OF_BATCH
            for used, least, limit in zip(cost, single, limits, strict=True)
        )
        if size == 1 or (fits_batch and not _is_too_large(provider, zone, small)):
            return small
        size = size * 9 // 10 or 1


def _is_too_large(provider: ProviderLimits, zone: Zone, record: RecordSet) -> bool:
    """Whether the provider can hold each of the values, but not all of them together."""

    def holds(values: tuple[str, ...]) -> bool:
        try:
            provider.shape(zone, replace(record, values=values))
        except Unsupported:
            return False
        return True

    return not holds(record.values) and all(holds((value,)) for value in record.values)


class ZoneFacts(Struct, frozen=True):
    """What the diff may know beyond the name itself."""

    cache: ZoneCache
    provider: ProviderLimits
    # By default, the isolation rules see only this zone.
    surroundings: Surroundings | None = None


class DesiredState(Struct, frozen=True, gc=False):
    """What a policy wants of one name. With no records, it wants our records deleted."""

    # Our entry in the name's marker. The diff fills in its types.
    marker: Marker
    records: Sequence[RecordSet] = ()
    # Other owners from whom the desired types may be taken.
    predecessors: Collection[str] = ()
    adoption: Adoption = "never"
    alias: AliasMode = "never"
    # The objects that ask for the name, for external-dns's markers.
    objects: Sequence[ObjectRef] = ()
    # Our sets stay if nothing of their group is desired.
    keep_other_types: bool = False
    # A and AAAA count each alone: one stays if only the other is desired, or may not be changed.
    keep_other_family: bool = False
    # Published values that stay although they are not desired.
    kept_values: Collection[str] = ()
    # Our marker is written even where external-dns's would do.
    needs_marker: bool = False
    # No published set is changed.
    create_only: bool = False
    # Only our marker entry is removed. The records stay, with no owner.
    disown: bool = False
    # No group of types is created beside an unowned set of one of these types.
    yields_to: Collection[str] = ()
    # Why no group of types may be created. Those that are published or adopted go ahead.
    no_new_types: Refusal | None = None


class Diff(Struct, frozen=True, gc=False):
    change: Change | None = None
    # Why some or all of what is desired will not be published.
    refusals: Sequence[Refusal] = ()
    # The sets that are ours now, those that the change replaces (ours, and any that it adopts),
    # and those that are ours after it.
    ours: Sequence[RecordSet] = ()
    before: Sequence[RecordSet] = ()
    after: Sequence[RecordSet] = ()


def diff(current: NameState, desired: DesiredState, facts: ZoneFacts) -> Diff:
    """A group of types that is refused stays as it is, and the other groups go ahead."""
    owner = desired.marker.owner
    ours = _our_sets(current, desired) if current.records else []
    refusals: list[Refusal] = []
    before, after = _decide_sets(current, desired, facts, ours, refusals)
    keeps_marker = bool(after) or (desired.marker.role in MARKER_ONLY_ROLES and not desired.disown)
    marker_only = keeps_marker and not after
    if marker_only and (claim := foreign_claim(current, {owner, *desired.predecessors}, ())):
        return Diff(None, [claim])
    is_marked = current.marker is not None and current.marker.owner == owner
    if not (keeps_marker or ours or (is_marked and not desired.records)):
        return Diff(None, refusals)

    entries = current.other_entries
    if keeps_marker:
        entry = _entry(desired.marker, after, current.set_identifier)
        # Agents of several releases share a control-plane marker, so it is not rewritten for
        # a difference in form alone.
        says_it = entry.role and current.marker and replace(current.marker, name="") == entry
        if says_it and same_sets(before, after):
            return Diff(None, refusals, ours, before, after)
        entries += (entry,)
    old, new = [*before, *current.marker_sets], list(after)
    added: list[RecordSet] = []
    layout = facts.cache.layout
    if (current.external or layout.write) and not desired.disown:
        is_shared = desired.marker.role == SHARED_ROLE
        dropped, added = edits = external_marker_edits(
            facts.cache,
            facts.provider,
            current,
            before,
            after,
            desired.objects,
            owner,
            is_shared=is_shared,
        )
        old += [record for record in dropped if record not in old]
        # A provider that writes set by set keeps its pending operations in our marker.
        needs_marker = desired.needs_marker or facts.provider.capabilities.write_level == "set"
        if layout.only and after and not needs_marker:
            staying = sufficient_markers(current, entry, after, edits, layout)
            if staying is not None:
                entries, old, added = current.other_entries, old + staying, added + staying
    if entries:
        marker = marker_record(current.name, facts.cache.zone.name, *entries)
        if marker is None:
            return Diff(None, [*refusals, _NO_ROOM], ours, ours, ours)
        new.append(marker)
    new += added
    change = (
        None
        if len(old) == len(new) and same_sets(old, new)
        else Change(current.name, tuple(old), tuple(new))
    )
    return Diff(change, refusals, ours, before, after)


def misplacement(cache: ZoneCache, name: str, record_type: str) -> Refusal | None:
    """Why the zone's servers would never answer with such a record, or must not."""
    if record_type == "NS" and name == cache.zone.name:
        return Refusal(
            Reason.UNSUPPORTED_RECORD,
            "is a zone's apex, whose NS records are never changed; choose a name below it",
        )
    if dname := cache.redirection(name):
        return Refusal(
            Reason.NO_ZONE,
            f"lies below the DNAME at {dname.name}, and would never be served; choose another "
            "name, or remove that DNAME",
        )
    cut = cache.delegation(name)
    # The delegation itself, and the glue for its servers, do belong in the parent zone.
    if cut is None or name in cut.values or (record_type, name) == ("NS", cut.name):
        return None
    return Refusal(
        Reason.NO_ZONE,
        f"lies in {cut.name}, which {cache.zone.name} delegates to other servers; add that "
        "zone to a provider, or remove its NS records",
    )


def is_served_elsewhere(cache: ZoneCache, name: str, zones: Iterable[Zone]) -> bool:
    """Whether this zone delegates the name, and one of `zones` is the child that serves it."""
    cut = cache.delegation(name)
    if cut is None or name in cut.values:
        return False
    return any(is_within(zone.name, cut.name) for zone in zones)


def _our_sets(current: NameState, desired: DesiredState) -> list[RecordSet]:
    """The sets that we manage. Of a predecessor's, only those whose group is desired."""
    owner = desired.marker.owner
    ours = current.owned_sets((owner,))
    if desired.predecessors:
        groups = {group_of(record.type) for record in desired.records}
        inherited = current.owned_sets({owner, *desired.predecessors})
        ours += [r for r in inherited if group_of(r.type) in groups and r not in ours]
    return ours


def _decide_sets(
    current: NameState,
    desired: DesiredState,
    facts: ZoneFacts,
    ours: list[RecordSet],
    refusals: list[Refusal],
) -> tuple[list[RecordSet], list[RecordSet]]:
    """The sets to replace, and those to put in their place."""
    if desired.disown:
        return [], []
    published = _grouped(ours) if ours else {}
    # What a namespace has given up does not stay for the next one, whose own records are refused.
    incumbent = current.marker.incumbent if current.marker and not current.marker.retain else ""
    changes_hands = len({incumbent, desired.marker.incumbent} - {""}) > 1
    before, after, kept = ours, [], desired.kept_values
    for group, sets in _grouped(desired.records).items():
        had = published.pop(group, [])
        decided = _decide_group(current, desired, facts, ours, had, sets, refusals)
        is_new = not isinstance(decided, Refusal) and all(map(is_placeholder, decided[0]))
        if desired.no_new_types and is_new and (changes_hands or not had):
            decided = desired.no_new_types
        if isinstance(decided, Refusal):
            refusals += [] if decided is LEAVE else [replace(decided, group=group)]
            after += [] if changes_hands and not desired.keep_other_types else had
        else:
            adopted, sets = decided
            before = before + adopted if adopted else before
            if desired.keep_other_family:
                sets = _with_other_family(sets, had)
            after += _with_kept_values(had, sets, kept) if kept else sets
    for had in published.values():
        after += had if desired.keep_other_types else _with_kept_values(had, [], kept)
    if len(after) > 1 and any(record.type == "CNAME" for record in after):
        refusals.append(_CNAME_NOT_ALONE)
        return ours, ours
    return before, after


def _decide_group(
    current: NameState,
    desired: DesiredState,
    facts: ZoneFacts,
    ours: list[RecordSet],
    had: list[RecordSet],
    sets: list[RecordSet],
    notes: list[Refusal],
) -> tuple[list[RecordSet], list[RecordSet]] | Refusal:
    """The unowned sets that one group adopts, and the group's sets as they will be written."""
    provider, zone = facts.provider, facts.cache.zone
    owners = {desired.marker.owner, *desired.predecessors}
    if refusal := misplacement(facts.cache, current.name, sets[0].type):
        return refusal
    if sets[0].type in ("CNAME", "NS", "DNAME") or facts.cache.in_doubt:
        around = facts.surroundings or Surroundings(facts.cache)
        if refusal := check_isolation(around, sets[0], desired.marker, owners):
            return refusal
    is_cname = sets[0].type == "CNAME"
    wanted = with_alias(facts, sets[0], desired.alias) if is_cname else sets
    limited = apply_limits(provider, zone, wanted, notes)
    if isinstance(limited, Refusal):
        return limited
    if not (current.records or current.marker_set or current.external):
        return [], limited
    adopted = adopt(current, owners, ours, limited, desired.adoption)
    if isinstance(adopted, Refusal):
        return adopted
    if desired.yields_to and not had:
        others = (r for r in current.records if r not in ours and r not in adopted)
        if other := next((r for r in others if r.type in desired.yields_to), None):
            return Refusal(Reason.UNMARKED_RECORD, f"has a foreign {other.type} record, {_YIELDS}")
    if desired.create_only:
        real = [record for record in had + adopted if not is_placeholder(record)]
        if real and not same_sets(real, limited):
            if adopted or not desired.keep_other_family:
                return _CREATE_ONLY
            created = _with_other_family(had, limited)
            notes += [] if same_sets(created, limited) else [_CREATE_ONLY]
            return [], created
    return adopted, limited


def _grouped(records: Iterable[RecordSet]) -> dict[str, list[RecordSet]]:
    return grouped(records, lambda record: group_of(record.type))


def _with_other_family(sets: list[RecordSet], others: list[RecordSet]) -> list[RecordSet]:
    """`sets`, and the A or AAAA set of `others` if they have only the other one."""
    types = {record.type for record in sets}
    lacking = IP_TYPES - types if types <= IP_TYPES else ()
    return [*sets, *(r for r in others if r.type in lacking and not is_placeholder(r))]


def _with_kept_values(
    had: list[RecordSet], desired: list[RecordSet], kept: Collection[str]
) -> list[RecordSet]:
    """The desired sets with the published values that stay, where one set can hold both."""
    staying = [(r, [v for v in r.values if v.removeprefix("dualstack.") in kept]) for r in had]
    if not any(values for _, values in staying):
        return desired
    if any(record.alias or record.type in ("CNAME", "DNAME") for record in had + desired):
        return had
    joined = {record.type: record for record in desired}
    for record, values in staying:
        wanted = joined.get(record.type)
        if merged := tuple(sorted({*values, *(wanted.values if wanted else ())})):
            is_same = wanted is None and merged == record.values
            joined[record.type] = (
                record if is_same else replace(wanted or record, values=merged, native=None)
            )
    return list(joined.values())


def _entry(marker: Marker, records: list[RecordSet], set_identifier: str) -> Marker:
    types = (records[0].type,) if len(records) == 1 else tuple(sorted(r.type for r in records))
    if GRANT in marker.types:
        types += (GRANT,)
    return replace(marker, types=types, set_identifier=set_identifier)
