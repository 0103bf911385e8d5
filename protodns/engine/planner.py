"""From what a name holds and what objects want of it to one change. Pure."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.engine.admission import Admission
from protodns.engine.coexistence import external_marker_edits
from protodns.engine.doubts import Doubt
from protodns.engine.fitting import Fitted, fit, group_of, grouped, shape
from protodns.engine.marker import Marker, marker_record
from protodns.engine.merge import arbitrate, merge
from protodns.engine.ownership import (
    Obstacle,
    adopt,
    claimants,
    is_placeholder,
    only_placeholders,
    overlaps,
)
from protodns.engine.registry import Holding, Registry, same_sets
from protodns.engine.tokens import (
    NAMELESS_TOKEN,
    capped,
    make_token,
    short_hash,
    source_hash,
    token_hash,
)
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet
from protodns.model.values import ADDRESS_TYPES, IP_TYPES
from protodns.model.wants import Want
from protodns.providers.base import Provider
from protodns.providers.errors import Unsupported

_NO_ROOM = Obstacle(Reason.UNSUPPORTED_RECORD, "leaves no room for its marker; shorten it")
_CREATE_ONLY = Obstacle(
    Reason.HELD, "differs from what is asked for, and controller.policy is create-only"
)


class Plan(Struct, frozen=True, gc=False):
    change: Change | None = None
    problems: tuple[Problem, ...] = ()
    # The name is ours now.
    owned: bool = False
    # The change deletes the name, or leaves none of its addresses.
    drastic: bool = False
    # If it needs release, the change waits for that. Otherwise it is already allowed for.
    doubt: Doubt | None = None


class Planner:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        provider: Provider,
        doubt: Callable[[str, str], Doubt | None],
    ) -> None:
        self._settings = settings
        self._owner = settings.owner
        self._claimants = claimants(settings)
        self._admission = Admission(settings)
        self._registry = registry
        self._zone = registry.zone
        self._provider = provider
        self._doubt = doubt

    def plan(
        self, holding: Holding, wants: Sequence[Want], yielding: str = "", *, moved: bool = False
    ) -> Plan:
        """`yielding` is one more owner from whom this name may be taken.

        With `moved`, objects still ask for the name, but in other zones.
        """
        name, marker = holding.name, holding.marker
        if len(wants) == 1 and (creation := self._plain_creation(holding, wants[0])):
            return Plan(creation)
        owners = {self._owner}
        if wants:
            owners |= self._claimants | ({yielding} if yielding else set())
        if marker and marker.role and marker.owner in owners:
            return self._control_plane_name(name, wants)
        mine = self._mine(holding, owners, wants)
        owned = bool(mine) or (marker is not None and marker.owner in owners)
        if not owned and not wants:
            return Plan()

        doubts, partial = self._doubts(holding, wants) if owned else ({}, None)
        lasting = {token: doubt for token, doubt in doubts.items() if not doubt.needs_release}
        doubt = next(iter(lasting.values()), None)
        problems: list[Problem] = []
        if wants and not self._settings.controller.merge_namespaces:
            incumbent = _incumbent(holding, owners) if owned else ""
            wants, problems = arbitrate(wants, incumbent, incumbent_waits=bool(lasting))
        if not wants and (lasting or self._stays_unwanted(holding, moved)):
            return Plan(None, tuple(problems), owned, doubt=doubt)

        taken = mine
        records: list[RecordSet] = []
        if wants:
            wanted, wants, refusals = self._wanted_sets(holding, wants)
            if partial and (spared := _spared(mine, wanted)):
                wanted, doubt = wanted | spared, doubt or partial
            taken, records, obstacles = self._settle(holding, owners, mine, wanted, bool(lasting))
            problems += refusals + _told(wants, obstacles)
            if not records and not mine:
                return Plan(None, tuple(problems), owned)
        new_marker = self._marker(holding, wants, records, tuple(lasting))
        if records and new_marker is None:
            return Plan(None, (*problems, *_told(wants, [_NO_ROOM])), owned)
        old, new = [*taken, *holding.marker_sets], records + ([new_marker] if new_marker else [])
        layout = self._settings.registry.external_dns
        if holding.external or layout.write:
            dropped, added = external_marker_edits(
                self._registry, holding, taken, records, wants, self._owner, layout
            )
            old += [record for record in dropped if record not in old]
            new += added

        unchanged = same_sets(old, new) or (bool(lasting) and same_sets(taken, records))
        never_held = bool(wants) and bool(doubts) and self._admission.is_reserved(name)
        if doubts and not lasting and not never_held and _loses_values(taken, records):
            doubt = next(iter(doubts.values()))
        change = None if unchanged else Change(name, tuple(old), tuple(new))
        drastic = bool(change and mine) and _is_drastic(mine, records)
        return Plan(change, tuple(problems), owned, drastic, doubt)

    def _plain_creation(self, holding: Holding, want: Want) -> Change | None:
        """A shortcut to the same change for one address at a vacant name: most of a cold start."""
        name = want.name
        if (
            holding.records
            or holding.marker_set
            or holding.external
            or want.type not in IP_TYPES
            or len(want.values) > 1
            or self._settings.registry.external_dns.write
            or self._registry.delegation(name)
            or self._registry.redirection(name)
        ):
            return None
        try:
            wanted = RecordSet(name, want.type, want.ttl, want.values)
            record = shape(self._provider, self._registry, wanted)
        except Unsupported:
            return None
        token = make_token(want.source, want.dialect)
        said = Marker(self._owner, (record.type,), (token,), self._holder(want), want.retain)
        marker = marker_record(name, self._zone.name, said)
        return Change(name, (), (record, marker)) if marker else None

    def _control_plane_name(self, name: str, wants: Sequence[Want]) -> Plan:
        if self._admission.is_reserved(name):
            return Plan(owned=True)
        kept = Obstacle(Reason.RESERVED_NAME, "is one of bootstrap.records; choose another name")
        return Plan(None, tuple(_told(wants, [kept])), True)

    def _mine(self, holding: Holding, owners: set[str], wants: Sequence[Want]) -> list[RecordSet]:
        """The sets that we manage. Of a former owner's, only those that are asked for."""
        types = holding.owned_types({self._owner})
        if len(owners) > 1:
            groups = {group_of(want.type) for want in wants}
            types |= {kind for kind in holding.owned_types(owners) if group_of(kind) in groups}
        return [record for record in holding.records if record.type in types and not record.routed]

    def _doubts(
        self, holding: Holding, wants: Sequence[Want]
    ) -> tuple[dict[str, Doubt], Doubt | None]:
        """The objects that had the name, do not ask for it now, and may still mean to.

        Also a doubt about one that does ask for it, and may mean to ask for more types.
        """
        if holding.marker:
            tokens = holding.marker.sources if holding.marker.owner == self._owner else ()
        else:
            ours = (found.token() for found in holding.external if found.owner == self._owner)
            tokens = tuple(token for token in ours if not wants or token != NAMELESS_TOKEN)
        found = {token: doubt for token in tokens if (doubt := self._doubt(token, holding.name))}
        if not found:
            return found, None
        asking = {source_hash(want.source) for want in wants}
        silent = {token: why for token, why in found.items() if token_hash(token) not in asking}
        partial = (
            why
            for token, why in found.items()
            if token not in silent and why.reason is Reason.KEPT_LAST_GOOD
        )
        return silent, next(partial, None)

    def _stays_unwanted(self, holding: Holding, moved: bool) -> bool:
        retained = holding.marker is not None and holding.marker.retain and bool(holding.records)
        return (
            self._settings.controller.policy != "sync"
            or (retained and not moved)
            or self._admission.is_api_name(holding.name)
            # kops put it there so that no resolver caches the name's absence.
            or (only_placeholders(holding.records) and self._admission.is_reserved(holding.name))
        )

    def _wanted_sets(
        self, holding: Holding, wants: Sequence[Want]
    ) -> tuple[Fitted, Sequence[Want], list[Problem]]:
        if len(wants) > 1:
            wants = [want for want in wants if want.view == self._zone.view] or wants
        records, used, clashes = merge(wants, holding.records)
        wanted, cuts = fit(self._provider, self._registry, records, used)
        addresses = wanted.get("address") if clashes else None
        others = [want for want in wants if want.type not in ADDRESS_TYPES] if clashes else []
        if others and isinstance(addresses, list) and addresses[0].alias:
            # Unlike the CNAME that it stands for, an alias leaves room for other types.
            records, used, clashes = merge([w for w in wants if w not in others], holding.records)
            more, cuts = fit(self._provider, self._registry, merge(others, holding.records)[0], ())
            wanted, used = wanted | more, [*used, *others]
        return wanted, used, clashes + _told(used, cuts)

    def _settle(
        self,
        holding: Holding,
        owners: set[str],
        mine: list[RecordSet],
        wanted: Fitted,
        only_add: bool,
    ) -> tuple[list[RecordSet], list[RecordSet], list[Obstacle]]:
        """The sets that the change replaces, those that it leaves, and what stood in the way."""
        policy, rule = self._settings.controller.policy, self._settings.registry.adopt
        standing = grouped(mine)
        taken, result, obstacles = list(mine), {}, []
        for group, sets in wanted.items():
            had = standing.get(group, [])
            adopted = (
                sets if isinstance(sets, Obstacle) else adopt(holding, owners, mine, sets, rule)
            )
            if not isinstance(sets, Obstacle) and not isinstance(adopted, Obstacle):
                real = [record for record in had + adopted if not is_placeholder(record)]
                if policy != "create-only" or not real or same_sets(real, sets):
                    taken += [record for record in adopted if record not in taken]
                    result[group] = _joined(had, sets) if only_add else sets
                    continue
            obstacles.append(adopted if isinstance(adopted, Obstacle) else _CREATE_ONLY)
            result[group] = had
        if only_add or policy != "sync" or self._admission.is_api_name(holding.name):
            result = standing | result
        records = [record for sets in result.values() for record in sets]
        if len(records) > 1 and any(record.type == "CNAME" for record in records):
            clash = "would have a CNAME beside records that must stay; give it one kind of target"
            return mine, mine, [*obstacles, Obstacle(Reason.TYPE_CONFLICT, clash)]
        return taken, records, obstacles

    def _marker(
        self,
        holding: Holding,
        wants: Sequence[Want],
        records: list[RecordSet],
        doubted: tuple[str, ...],
    ) -> RecordSet | None:
        if not records:
            return None
        marker = Marker(
            owner=self._owner,
            types=tuple(sorted([record.type for record in records])),
            sources=capped([*(make_token(want.source, want.dialect) for want in wants), *doubted]),
            incumbent=self._holder(wants[0]),
            retain=any(want.retain for want in wants),
        )
        return marker_record(holding.name, self._zone.name, marker)

    def _holder(self, want: Want) -> str:
        merged = self._settings.controller.merge_namespaces
        return "" if merged else _namespace_hash(want.source.namespace)


_namespace_hash = lru_cache(maxsize=4096)(short_hash)


def _incumbent(holding: Holding, owners: set[str]) -> str:
    """The hash of the namespace that has the name."""
    if holding.marker:
        return holding.marker.incumbent
    named = (f.namespace for f in holding.external if f.owner in owners and f.resource)
    return next(map(_namespace_hash, named), "")


def _spared(mine: list[RecordSet], wanted: Fitted) -> Fitted:
    """Our sets of the types that nothing asks for now."""
    return {group: sets for group, sets in grouped(mine).items() if group not in wanted}


def _told(wants: Sequence[Want], obstacles: list[Obstacle]) -> list[Problem]:
    """Each obstacle as a problem on each object that asks for the name."""
    if not obstacles:
        return []
    return sorted(
        {
            Problem(str(want.source), found.reason, f"{want.name} {found.message}", want.name)
            for want in wants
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


def _is_drastic(before: list[RecordSet], after: list[RecordSet]) -> bool:
    real = [record for record in before if not is_placeholder(record)]
    addresses = [record for record in real if record.type in ADDRESS_TYPES]
    return bool(real) and not overlaps(addresses or real, after)
