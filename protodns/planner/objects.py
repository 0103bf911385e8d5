"""From what a name holds and what objects want of it to one change. Pure."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet
from protodns.model.values import ADDRESS_TYPES, IP_TYPES
from protodns.planner.admission import Admission
from protodns.planner.holds import HoldReason
from protodns.planner.limits import Fitted, fit, group_of, grouped, shape
from protodns.planner.merge import arbitrate, merge
from protodns.providers.base import Provider
from protodns.providers.errors import Unsupported
from protodns.registry.cache import NameState, ZoneCache, same_sets
from protodns.registry.coexistence import external_marker_edits
from protodns.registry.hashes import (
    NO_OBJECT,
    capped,
    identity_hash,
    identity_of,
    object_hash,
    short_hash,
)
from protodns.registry.marker import Marker, marker_record
from protodns.registry.ownership import (
    Refusal,
    adopt,
    claimants,
    is_placeholder,
    only_placeholders,
    overlaps,
)

_NO_ROOM = Refusal(Reason.UNSUPPORTED_RECORD, "leaves no room for its marker; shorten it")
_CREATE_ONLY = Refusal(
    Reason.HELD, "differs from what is asked for, and controller.policy is create-only"
)


class Plan(Struct, frozen=True, gc=False):
    change: Change | None = None
    problems: tuple[Problem, ...] = ()
    # The name is ours now.
    owned: bool = False
    # The change deletes the name, or leaves none of its addresses.
    destructive: bool = False
    # If it needs release, the change waits for that. Otherwise it is already allowed for.
    hold: HoldReason | None = None


class Planner:
    def __init__(
        self,
        settings: Settings,
        cache: ZoneCache,
        provider: Provider,
        hold: Callable[[str, str], HoldReason | None],
    ) -> None:
        self._settings = settings
        self._owner = settings.owner
        self._claimants = claimants(settings)
        self._admission = Admission(settings)
        self._cache = cache
        self._zone = cache.zone
        self._provider = provider
        self._hold = hold

    def plan(
        self,
        current: NameState,
        desired: Sequence[DesiredRecord],
        yielding: str = "",
        *,
        moved: bool = False,
    ) -> Plan:
        """`yielding` is one more owner from whom this name may be taken.

        With `moved`, objects still ask for the name, but in other zones.
        """
        name, marker = current.name, current.marker
        if len(desired) == 1 and (creation := self._plain_creation(current, desired[0])):
            return Plan(creation)
        owners = {self._owner}
        if desired:
            owners |= self._claimants | ({yielding} if yielding else set())
        if marker and marker.role and marker.owner in owners:
            return self._control_plane_name(name, desired)
        mine = self._mine(current, owners, desired)
        owned = bool(mine) or (marker is not None and marker.owner in owners)
        if not owned and not desired:
            return Plan()

        holds, partial = self._holds(current, desired) if owned else ({}, None)
        lasting = {token: hold for token, hold in holds.items() if not hold.needs_release}
        hold = next(iter(lasting.values()), None)
        problems: list[Problem] = []
        if desired and not self._settings.controller.merge_namespaces:
            incumbent = _incumbent(current, owners) if owned else ""
            desired, problems = arbitrate(desired, incumbent, incumbent_waits=bool(lasting))
        if not desired and (lasting or self._stays_unwanted(current, moved)):
            return Plan(None, tuple(problems), owned, hold=hold)

        taken = mine
        records: list[RecordSet] = []
        if desired:
            wanted, desired, refusals = self._wanted_sets(current, desired)
            if partial and (spared := _spared(mine, wanted)):
                wanted, hold = wanted | spared, hold or partial
            taken, records, obstacles = self._settle(current, owners, mine, wanted, bool(lasting))
            problems += refusals + _told(desired, obstacles)
            if not records and not mine:
                return Plan(None, tuple(problems), owned)
        new_marker = self._marker(current, desired, records, tuple(lasting))
        if records and new_marker is None:
            return Plan(None, (*problems, *_told(desired, [_NO_ROOM])), owned)
        old, new = [*taken, *current.marker_sets], records + ([new_marker] if new_marker else [])
        layout = self._settings.registry.external_dns
        if current.external or layout.write:
            dropped, added = external_marker_edits(
                self._cache, current, taken, records, desired, self._owner, layout
            )
            old += [record for record in dropped if record not in old]
            new += added

        unchanged = same_sets(old, new) or (bool(lasting) and same_sets(taken, records))
        never_held = bool(desired) and bool(holds) and self._admission.is_reserved(name)
        if holds and not lasting and not never_held and _loses_values(taken, records):
            hold = next(iter(holds.values()))
        change = None if unchanged else Change(name, tuple(old), tuple(new))
        destructive = bool(change and mine) and _is_destructive(mine, records)
        return Plan(change, tuple(problems), owned, destructive, hold)

    def _plain_creation(self, current: NameState, item: DesiredRecord) -> Change | None:
        """A shortcut to the same change for one address at a vacant name: most of a cold start."""
        name = item.name
        if (
            current.records
            or current.marker_set
            or current.external
            or item.type not in IP_TYPES
            or len(item.values) > 1
            or self._settings.registry.external_dns.write
            or self._cache.delegation(name)
            or self._cache.redirection(name)
        ):
            return None
        try:
            wanted = RecordSet(name, item.type, item.ttl, item.values)
            record = shape(self._provider, self._cache, wanted)
        except Unsupported:
            return None
        token = object_hash(item.source, item.dialect)
        said = Marker(self._owner, (record.type,), (token,), self._holder(item), item.retain)
        marker = marker_record(name, self._zone.name, said)
        return Change(name, (), (record, marker)) if marker else None

    def _control_plane_name(self, name: str, desired: Sequence[DesiredRecord]) -> Plan:
        if self._admission.is_reserved(name):
            return Plan(owned=True)
        kept = Refusal(Reason.RESERVED_NAME, "is one of bootstrap.records; choose another name")
        return Plan(None, tuple(_told(desired, [kept])), True)

    def _mine(
        self, current: NameState, owners: set[str], desired: Sequence[DesiredRecord]
    ) -> list[RecordSet]:
        """The sets that we manage. Of a former owner's, only those that are asked for."""
        types = current.owned_types({self._owner})
        if len(owners) > 1:
            groups = {group_of(item.type) for item in desired}
            types |= {kind for kind in current.owned_types(owners) if group_of(kind) in groups}
        return [record for record in current.records if record.type in types and not record.routed]

    def _holds(
        self, current: NameState, desired: Sequence[DesiredRecord]
    ) -> tuple[dict[str, HoldReason], HoldReason | None]:
        """The objects that had the name, do not ask for it now, and may still mean to.

        Also a doubt about one that does ask for it, and may mean to ask for more types.
        """
        if current.marker:
            tokens = current.marker.sources if current.marker.owner == self._owner else ()
        else:
            ours = (found.token() for found in current.external if found.owner == self._owner)
            tokens = tuple(token for token in ours if not desired or token != NO_OBJECT)
        found = {token: hold for token in tokens if (hold := self._hold(token, current.name))}
        if not found:
            return found, None
        asking = {identity_hash(item.source) for item in desired}
        silent = {token: why for token, why in found.items() if identity_of(token) not in asking}
        partial = (
            why
            for token, why in found.items()
            if token not in silent and why.reason is Reason.KEPT_LAST_GOOD
        )
        return silent, next(partial, None)

    def _stays_unwanted(self, current: NameState, moved: bool) -> bool:
        retained = current.marker is not None and current.marker.retain and bool(current.records)
        return (
            self._settings.controller.policy != "sync"
            or (retained and not moved)
            or self._admission.is_api_name(current.name)
            # kops put it there so that no resolver caches the name's absence.
            or (only_placeholders(current.records) and self._admission.is_reserved(current.name))
        )

    def _wanted_sets(
        self, current: NameState, desired: Sequence[DesiredRecord]
    ) -> tuple[Fitted, Sequence[DesiredRecord], list[Problem]]:
        if len(desired) > 1:
            desired = [item for item in desired if item.view == self._zone.view] or desired
        records, used, clashes = merge(desired, current.records)
        wanted, cuts = fit(self._provider, self._cache, records, used)
        addresses = wanted.get("address") if clashes else None
        others = [item for item in desired if item.type not in ADDRESS_TYPES] if clashes else []
        if others and isinstance(addresses, list) and addresses[0].alias:
            # Unlike the CNAME that it stands for, an alias leaves room for other types.
            records, used, clashes = merge([w for w in desired if w not in others], current.records)
            more, cuts = fit(self._provider, self._cache, merge(others, current.records)[0], ())
            wanted, used = wanted | more, [*used, *others]
        return wanted, used, clashes + _told(used, cuts)

    def _settle(
        self,
        current: NameState,
        owners: set[str],
        mine: list[RecordSet],
        wanted: Fitted,
        only_add: bool,
    ) -> tuple[list[RecordSet], list[RecordSet], list[Refusal]]:
        """The sets that the change replaces, those that it leaves, and what stood in the way."""
        policy, rule = self._settings.controller.policy, self._settings.registry.adopt
        standing = grouped(mine)
        taken, result, obstacles = list(mine), {}, []
        for group, sets in wanted.items():
            had = standing.get(group, [])
            adopted = (
                sets if isinstance(sets, Refusal) else adopt(current, owners, mine, sets, rule)
            )
            if not isinstance(sets, Refusal) and not isinstance(adopted, Refusal):
                real = [record for record in had + adopted if not is_placeholder(record)]
                if policy != "create-only" or not real or same_sets(real, sets):
                    taken += [record for record in adopted if record not in taken]
                    result[group] = _joined(had, sets) if only_add else sets
                    continue
            obstacles.append(adopted if isinstance(adopted, Refusal) else _CREATE_ONLY)
            result[group] = had
        if only_add or policy != "sync" or self._admission.is_api_name(current.name):
            result = standing | result
        records = [record for sets in result.values() for record in sets]
        if len(records) > 1 and any(record.type == "CNAME" for record in records):
            clash = "would have a CNAME beside records that must stay; give it one kind of target"
            return mine, mine, [*obstacles, Refusal(Reason.TYPE_CONFLICT, clash)]
        return taken, records, obstacles

    def _marker(
        self,
        current: NameState,
        desired: Sequence[DesiredRecord],
        records: list[RecordSet],
        held_names: tuple[str, ...],
    ) -> RecordSet | None:
        if not records:
            return None
        marker = Marker(
            owner=self._owner,
            types=tuple(sorted([record.type for record in records])),
            sources=capped(
                [*(object_hash(item.source, item.dialect) for item in desired), *held_names]
            ),
            incumbent=self._holder(desired[0]),
            retain=any(item.retain for item in desired),
        )
        return marker_record(current.name, self._zone.name, marker)

    def _holder(self, item: DesiredRecord) -> str:
        merged = self._settings.controller.merge_namespaces
        return "" if merged else _namespace_hash(item.source.namespace)


_namespace_hash = lru_cache(maxsize=4096)(short_hash)


def _incumbent(current: NameState, owners: set[str]) -> str:
    """The hash of the namespace that has the name."""
    if current.marker:
        return current.marker.incumbent
    named = (f.namespace for f in current.external if f.owner in owners and f.resource)
    return next(map(_namespace_hash, named), "")


def _spared(mine: list[RecordSet], wanted: Fitted) -> Fitted:
    """Our sets of the types that nothing asks for now."""
    return {group: sets for group, sets in grouped(mine).items() if group not in wanted}


def _told(desired: Sequence[DesiredRecord], obstacles: list[Refusal]) -> list[Problem]:
    """Each obstacle as a problem on each object that asks for the name."""
    if not obstacles:
        return []
    return sorted(
        {
            Problem(str(item.source), found.reason, f"{item.name} {found.message}", item.name)
            for item in desired
            for found in obstacles
        }
    )


def _joined(had: list[RecordSet], wanted: list[RecordSet]) -> list[RecordSet]:
    """The published sets with the wanted values added, where a set can hold both."""
    if any(record.alias or record.type == "CNAME" for record in had + wanted):
        return had or wanted
    joined = {record.type: record for record in had}
    for record in wanted:
        standing = joined.get(record.type, record)
        values = tuple(sorted({*standing.values, *record.values}))
        joined[record.type] = RecordSet(record.name, record.type, standing.ttl, values)
    return list(joined.values())


def _loses_values(before: list[RecordSet], after: list[RecordSet]) -> bool:
    left = {value for record in after for value in record.values}
    return any(not left.issuperset(record.values) for record in before)


def _is_destructive(before: list[RecordSet], after: list[RecordSet]) -> bool:
    real = [record for record in before if not is_placeholder(record)]
    addresses = [record for record in real if record.type in ADDRESS_TYPES]
    return bool(real) and not overlaps(addresses or real, after)
