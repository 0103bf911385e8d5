"""Plans one name in one zone: picks the desired records that belong there, among all zones."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.desired import DesiredRecord
from protodns.model.names import is_within
from protodns.model.problems import Problem, Reason
from protodns.model.records import NOTHING_REFUSED, RecordSet, Refused, Zone
from protodns.model.values import ADDRESS_TYPES, is_private, plain_values
from protodns.planner.diff import DesiredState, ZoneFacts, diff, is_served_elsewhere
from protodns.planner.isolation import Surroundings
from protodns.planner.objects.holds import HoldReason, Holds, possible_objects
from protodns.planner.objects.index import DesiredStateIndex
from protodns.planner.objects.names import NamePlanner, Plan, Request, until_released
from protodns.planner.objects.siblings import Siblings
from protodns.planner.objects.succession import Succession
from protodns.providers.base import ProviderLimits
from protodns.registry.cache import ZoneCache
from protodns.registry.marker import (
    NO_OBJECT,
    SHARED_ROLE,
    Marker,
    identity_hash,
    identity_of,
    namespace_hash,
    parse_entries,
)
from protodns.registry.matcher import ZoneMatcher, match_record, public_part
from protodns.registry.ownership import claimants
from protodns.registry.state import NameState

# Each name is searched for these, and a generator would take longer.
_TYPE, _IDENTIFIER, _VIEW_STATED_BY = map(attrgetter, ("type", "set_identifier", "view_stated_by"))
_ZONES_UNKNOWN = HoldReason(Reason.PROVIDER_ERROR, "not all zones that it may belong in are known")
_LEFT_BEHIND = HoldReason(
    Reason.HELD, "it is a control-plane name that an internal zone now serves"
)
_EXPOSED = (
    "it was published before the rule that keeps its internal addresses out of a public zone "
    "(protodns.io/view: external keeps it there)"
)
_DELEGATION_IN_USE = HoldReason(
    Reason.HELD,
    "it delegates to a zone with control-plane names, which no object may do; keep these NS "
    "records by hand, and delete their marker",
)


class AllZones(Surroundings):
    """One zone's view. `views` holds those of all zones, which it reads under the index's lock."""

    def __init__(
        self,
        cache: ZoneCache,
        index: DesiredStateIndex,
        matcher: Callable[[], ZoneMatcher],
        views: "dict[Zone, AllZones]",
    ) -> None:
        super().__init__(cache)
        self._index, self._matcher, self._views = index, matcher, views
        # The CNAMEs that are planned and may not be in the cache yet. Without these, two that are
        # planned at once could close a loop between them.
        self.planned: dict[str, RecordSet] = {}
        self._below: tuple[object, set[str]] = None, set()
        views[cache.zone] = self

    def records_at(self, name: str) -> Sequence[RecordSet] | None:
        zones = self._zones_of(name)
        if not zones:
            return super().records_at(name)
        return [r for zone in zones if zone in self._views for r in self._views[zone]._known(name)]

    def coming(self, name: str) -> Sequence[DesiredRecord]:
        items = (item for item in self._index.desired(name) if item.type in ADDRESS_TYPES)
        return [i for i in items if self.cache.zone in match_record(i, self._matcher()).zones]

    def is_published(self, name: str) -> bool:
        views = [self._views[zone] for zone in self._zones_of(name) if zone in self._views]
        return any(view.cache.at(name) for view in views or [self])

    def namespaces_at(self, name: str) -> Collection[str]:
        items = (item for item in self._index.desired(name) if item.type not in ("NS", "DNAME"))
        return {namespace_hash(item.source.namespace) for item in items}

    def namespaces_below(self, name: str) -> Collection[str]:
        with self._index.lock:
            # Many names can hang from the apex, and each asks about the whole zone.
            if self._below[0] != (key := (name, self._index.revision)):
                names = (below for below in self._index.at_or_below(name) if below != name)
                items = (item for below in names for item in self._index.desired(below))
                self._below = key, {namespace_hash(item.source.namespace) for item in items}
            return self._below[1]

    def _zones_of(self, name: str) -> list[Zone]:
        view = self.cache.zone.view
        return [z for z in self._matcher().match(name, view).zones if view in (z.view, "internal")]

    def _known(self, name: str) -> list[RecordSet]:
        cache = self.cache
        records = [*cache.untaken.get(name, ()), *cache.at(name), *cache.in_doubt.get(name, ())]
        if name in self.planned:
            records.append(self.planned[name])
        if not cache.is_whole:  # Until the zone is listed, assume that it is as desired.
            records += (RecordSet(name, i.type, i.ttl, i.values) for i in self._index.desired(name))
        return records


class ZonePlanner:
    def __init__(
        self,
        settings: Settings,
        provider: ProviderLimits,
        around: AllZones,
        index: DesiredStateIndex,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._owner = settings.owner
        self._names = index.admission.names
        self._around = around
        self._cache = around.cache
        self.zone = around.cache.zone
        self._index = index
        self.facts = ZoneFacts(around.cache, provider, around)
        self._succession = Succession(settings, index.admission.adopting)
        holds = Holds(settings, index, self.zone.view, clock)
        self._policy = NamePlanner(settings, self.facts, holds, index.admission, self._succession)
        # The names that we have seen obey the rules of views, which are thus not new to them.
        self._screened: set[str] = set()

    def plan(self, name: str, matcher: ZoneMatcher, refused: Refused = NOTHING_REFUSED) -> Plan:
        return self.with_desired(
            name, lambda items: self.plan_records(name, items, matcher, refused)
        )

    def with_desired(self, name: str, make_plan: Callable[[Sequence[DesiredRecord]], Plan]) -> Plan:
        """Make a plan of a name's desired records, as they were at one moment."""
        # Plan without the lock, and again under it if the index changed meanwhile: desired records
        # from before an update, with hold reasons from after it, could delete a name.
        revision, planned = self._index.revision, self._around.planned
        desired = self._index.desired(name)
        # A CNAME is always planned under it, since the search for a loop spans all zones.
        if revision and name not in planned and "CNAME" not in map(_TYPE, desired):
            plan = make_plan(desired)
            if revision is self._index.revision:
                return replace(plan, basis=desired)
        with self._index.lock:
            planned.pop(name, None)
            desired = self._index.desired(name)
            plan = replace(make_plan(desired), basis=desired)
            for record in plan.change.new if plan.change else ():
                if record.type == "CNAME" or record.alias:
                    planned[name] = record
                # An alias within the zone takes its target's types, known once that is written.
                is_inside = record.alias and is_within(record.values[0], self.zone.name)
                if is_inside and not self._cache.at(record.values[0]):
                    plan = replace(plan, recheck=True)
            return plan

    def is_unsigned(self, name: str) -> bool:
        """Whether objects have the name under our id, and no marker says in which cluster."""
        standing = self._cache.standing
        return bool(self._named_objects(name)) and not (standing and name in standing.signed)

    def is_explained(self, name: str, plan: Plan) -> bool:
        """Whether the name's markers are those of objects that this cluster has, or just had."""
        if plan.hold and plan.hold.source:
            return True
        asked = [*plan.used, *(i for i in self._index.withdrawn.copy() if i.name == name)]
        if self._named_objects(name) == {NO_OBJECT}:
            return not plain_values(asked).isdisjoint(plain_values(self._cache.at(name)))
        return bool(asked) and not self._names_others(name, asked)

    def _names_others(self, name: str, asked: Sequence[DesiredRecord]) -> bool:
        named = set(map(identity_of, self._named_objects(name) - {NO_OBJECT}))
        return bool(named) and named.isdisjoint(identity_hash(item.source) for item in asked)

    def _named_objects(self, name: str) -> set[str]:
        """The hashes in our owner's markers at a name."""
        states = self._cache.states(name)
        entries = parse_entries(states[0].marker_set) if states[0].marker_set else ()
        ours = (e for e in entries if e.owner == self._owner and e.role in ("", SHARED_ROLE))
        external = (m for state in states if not state.is_marked for m in state.external)
        return {hashed for entry in ours for hashed in entry.sources}.union(
            *(possible_objects(found) for found in external if found.owner == self._owner)
        )

    def note_written(self, name: str) -> None:
        self._around.planned.pop(name, None)
        if self._succession.has_predecessors:
            self._succession.note_written(name, self._cache.states(name))

    def plan_records(
        self,
        name: str,
        desired: Sequence[DesiredRecord],
        matcher: ZoneMatcher,
        refused: Refused,
        private: NameState | None = None,
    ) -> Plan:
        """`private` stands in for a shared name: what it would be with only our claim."""
        current = private or self._cache.state(name)
        # A cluster's claim on a shared name is read from the marker that it would have if private.
        request = Request(current, desired, refused, needs_marker=private is not None)
        plan_with = partial(self._plan_here, request, matcher)
        here = former = [item for item in desired if self._belongs(item, matcher)]
        if self.zone.view == "internal":
            return plan_with(here)
        internal = matcher.match(name, "internal", strict=True)
        if any(map(_VIEW_STATED_BY, desired)):
            former = [i for i in map(_by_former_rules, desired) if self._belongs(i, matcher)]
        if (internal.zones or internal.uncertain) and not self._index.admission.is_drop_in:
            here = [item for item in map(public_part, here) if item.values]
        plan = plan_with(here)
        is_certain = bool(internal.zones) or not internal.uncertain
        is_new = name not in self._screened or not is_certain
        if not (is_new and former != here and self._is_exposed(current, former, here)):
            (self._screened.add if desired and is_certain else self._screened.discard)(name)
            return plan
        kept, why = plan_with(former), HoldReason(Reason.HELD, _EXPOSED, str(former[0].source))
        held = replace(plan, destructive=False, hold=why) if plan.change and is_certain else kept
        return until_released(kept, held)

    def _belongs(self, item: DesiredRecord, matcher: ZoneMatcher) -> bool:
        zones = match_record(item, matcher).zones
        may_be_below = len(zones) > 1 and item.type != "NS"
        is_delegated = may_be_below and is_served_elsewhere(self._cache, item.name, zones)
        return self.zone in zones and not is_delegated

    def _is_exposed(
        self, current: NameState, former: Sequence[DesiredRecord], here: Sequence[DesiredRecord]
    ) -> bool:
        """Whether we have published what the rules of views now keep out of this zone."""
        owners = claimants(self._settings)
        states = [current, *(s for s in self._cache.states(current.name) if s.set_identifier)]
        published = plain_values(record for state in states for record in state.owned_sets(owners))
        kept_out = plain_values(former) - plain_values(here)
        named = set(map(identity_of, self._named_objects(current.name)))
        is_same = not named.isdisjoint(identity_hash(item.source) for item in former)
        # To follow its objects must not put a first private address into a public zone.
        has_moved_on = not here and (
            any(map(is_private, published)) or (is_same and not any(map(is_private, kept_out)))
        )
        return bool(kept_out) and (has_moved_on or not published.isdisjoint(kept_out))

    def _plan_here(self, request: Request, matcher: ZoneMatcher, here: list[DesiredRecord]) -> Plan:
        """`here` is the part of the desired records that this zone gets."""
        current, desired, name = request.current, request.desired, request.current.name
        if not here and not matcher.may_touch(self.zone, name):
            return Plan()
        if current.marker and current.marker.role and self._is_left_behind(current, matcher):
            removal = diff(current, DesiredState(Marker(self._owner)), self.facts)
            return Plan(removal.change, owned=True, hold=_LEFT_BEHIND)
        if name in self._index.admission.control_plane:
            return Plan(owned=bool(current.owned_types({self._owner})))
        moved = bool(desired) and not here
        over_quota = self._over_quota(current, here) if self._index.admission.quotas else None
        here = [item for item in here if item not in over_quota] if over_quota else here
        plan = plan_name(self._policy, replace(request, desired=here, moved=moved))
        if over_quota:
            plan = replace(plan, problems=(*plan.problems, *over_quota.values()))
        if plan.destructive and self._leads_to_control_plane(current, matcher):
            plan = replace(plan, hold=plan.hold or _DELEGATION_IN_USE)
        if plan.destructive and plan.used and not self._names_others(name, plan.used):
            plan = replace(plan, destructive=False)  # The same objects have another address.
        return self._check_move(plan, name, desired, matcher) if plan.change and moved else plan

    def _over_quota(
        self, current: NameState, desired: list[DesiredRecord]
    ) -> dict[DesiredRecord, Problem]:
        """The quota keeps a namespace from gaining a name. It never takes one away."""
        states = self._cache.states(current.name) if self._cache.has_identifiers else [current]
        ours = (state for state in states if state.owned_types({self._owner}))
        incumbents = {state.marker.incumbent if state.marker else "" for state in ours}
        problems = {}
        with self._index.lock:
            # A plan from before an update is thrown away, and must not fill a place.
            asking = {item.source.namespace for item in self._index.desired(current.name)}
            for item in (item for item in desired if item.source.namespace in asking):
                has_it = not incumbents.isdisjoint(("", namespace_hash(item.source.namespace)))
                if problem := self._index.quota.refusal(item, is_published=has_it):
                    problems[item] = problem
        return problems

    def _leads_to_control_plane(self, current: NameState, matcher: ZoneMatcher) -> bool:
        """Whether it delegates to a zone of ours that serves the control plane's names."""
        if not any(record.type == "NS" for record in current.owned_sets({self._owner})):
            return False
        names = (self._names.api_internal, *self._index.admission.control_plane)
        return any(
            is_within(zone.name, current.name) for n in names for zone in matcher.zones_of(n)
        )

    def _check_move(
        self, plan: Plan, name: str, desired: Collection[DesiredRecord], matcher: ZoneMatcher
    ) -> Plan:
        """The name is now desired in other zones. Delete it here only if they will serve it."""
        zone = self.zone
        matches = [match_record(item, matcher) for item in desired]
        if any(zone in m.undecided or (m.uncertain and not m.zones) for m in matches):
            return Plan(owned=plan.owned, hold=_ZONES_UNKNOWN)
        for child in (child for match in matches for child in match.zones if child != zone):
            below = child.provider == zone.provider and child.view == zone.view
            if below and not self._cache.delegation(child.name):
                cause = f"it moved to the zone {child.name}, which {zone.name} does not delegate to"
                return Plan(plan.change, owned=plan.owned, hold=HoldReason(Reason.HELD, cause))
        return plan

    def _is_left_behind(self, current: NameState, matcher: ZoneMatcher) -> bool:
        """Whether this is the public copy of a control-plane name that has an internal zone now."""
        marker, name = current.marker, current.name
        if marker is None or marker.owner != self._owner or marker.role == "fixed":
            return False
        if self._settings.bootstrap is None or not is_within(name, self._names.domain):
            return False
        match = matcher.match(name, "internal")
        return self.zone.view == "external" and any(z.view == "internal" for z in match.zones)


def plan_name(policy: NamePlanner, request: Request) -> Plan:
    """Plan all sets of a name, whether or not it has set identifiers."""
    cache, current = policy.facts.cache, request.current
    may_have_some = cache.has_identifiers or current.other_entries
    has_some = may_have_some and any(cache.identifiers(current.name))
    if has_some or any(map(_IDENTIFIER, request.desired)):
        return Siblings(policy, request).plan(request.desired)
    return policy.plan(request)


def _by_former_rules(item: DesiredRecord) -> DesiredRecord:
    """Releases up to 0.2.0 let any internal record fall back, and read no Gateway's view."""
    if not item.view_stated_by or item.view == "external":
        return item
    view = "external" if item.view_stated_by == "gateway" else item.view
    return replace(item, view=view, view_stated_by="")
