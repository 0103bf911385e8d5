"""Plans one name in one zone: picks the wants that are routed there, and asks the planner."""

from protodns.config.reserved import ControlPlaneNames
from protodns.model.desired import DesiredRecord
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet
from protodns.planner.admission import Admission
from protodns.planner.holds import HoldReason
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan, Planner
from protodns.registry.cache import NameState, ZoneCache
from protodns.registry.ownership import DERIVED_OWNER_PREFIX
from protodns.runtime.context import Context
from protodns.zones.matcher import ZoneMatcher

_ZONES_UNKNOWN = HoldReason(Reason.PROVIDER_ERROR, "not all zones that it may belong in are known")


class ZonePlanner:
    def __init__(self, context: Context, cache: ZoneCache, index: DesiredStateIndex) -> None:
        self._context = context
        self._owner = context.settings.owner
        self._names = ControlPlaneNames(context.settings.cluster)
        self._control_plane = Admission(context.settings).control_plane
        self._cache = cache
        self._zone = cache.zone
        self._index = index
        provider = context.zones.provider(cache.zone)
        self._planner = Planner(context.settings, cache, provider, index.hold)
        # A derived owner takes a name only once, or two live clusters would pull it to and fro.
        self._once_held: set[str] = set()

    def plan(self, name: str, matcher: ZoneMatcher) -> Plan:
        # A plan made of wants from before an update and doubts from after it could delete a name.
        revision = self._index.revision
        plan = self._plan(name, matcher)
        if revision is not None and revision is self._index.revision:
            return plan
        with self._index.lock:
            return self._plan(name, matcher)

    def _plan(self, name: str, matcher: ZoneMatcher) -> Plan:
        desired = self._index.desired(name)
        here = [item for item in desired if self._belongs_here(item, matcher)]
        if not here and not matcher.may_touch(self._zone, name):
            return Plan()
        current = self._cache.state(name)
        if current.marker and current.marker.role and self._is_left_behind(current, matcher):
            change = Change(name, self._owned_sets(current), ())
            cause = "it is a control-plane name that an internal zone now serves"
            return Plan(change, (), True, False, HoldReason(Reason.HELD, cause))
        if name in self._control_plane:
            return Plan(owned=bool(current.owned_types({self._owner})))
        moved = bool(desired) and not here
        plan = self._planner.plan(current, here, self._yielding(current), moved=moved)
        return self._leaving(plan, desired, matcher) if plan.change and moved else plan

    def _belongs_here(self, item: DesiredRecord, matcher: ZoneMatcher) -> bool:
        zones = matcher.match(item.name, item.view).zones
        if self._zone not in zones:
            return False
        # Another provider may serve the child zone that this one delegates the name to.
        cut = self._cache.delegation(item.name) if len(zones) > 1 else None
        if cut is None or item.type == "NS" or item.name in cut.values:
            return True
        return not any(is_within(zone.name, cut.name) for zone in zones)

    def note_written(self, name: str) -> None:
        if self._context.options.derived_owner:
            self._once_held.add(name)

    def _yielding(self, current: NameState) -> str:
        marker = current.marker
        if marker is None or not self._context.options.derived_owner:
            return ""
        if marker.owner == self._owner:
            self._once_held.add(current.name)
        takes = marker.owner.startswith(DERIVED_OWNER_PREFIX) and not marker.role
        return marker.owner if takes and current.name not in self._once_held else ""

    def _leaving(
        self, plan: Plan, desired: tuple[DesiredRecord, ...], matcher: ZoneMatcher
    ) -> Plan:
        """The name is still wanted, but routed elsewhere. Is it safe to delete it here?"""
        zone, name = self._zone, desired[0].name
        matches = [matcher.match(name, item.view) for item in desired]
        if any(
            zone in match.undecided or (match.uncertain and not match.zones) for match in matches
        ):
            return Plan(None, (), plan.owned, False, _ZONES_UNKNOWN)
        for child in (child for match in matches for child in match.zones):
            below = child.provider == zone.provider and child.view == zone.view
            if below and not self._cache.delegation(child.name):
                cause = f"it moved to the zone {child.name}, which {zone.name} does not delegate to"
                return Plan(plan.change, (), plan.owned, False, HoldReason(Reason.HELD, cause))
        return plan

    def _is_left_behind(self, current: NameState, matcher: ZoneMatcher) -> bool:
        """Whether internal names fell back to this zone before they had one of their own."""
        marker, name = current.marker, current.name
        if marker is None or marker.owner != self._owner or marker.role == "fixed":
            return False
        if self._context.settings.bootstrap is None or not is_within(name, self._names.domain):
            return False
        match = matcher.match(name, "internal")
        return self._zone.view == "external" and any(z.view == "internal" for z in match.zones)

    def _owned_sets(self, current: NameState) -> tuple[RecordSet, ...]:
        types = current.owned_types({self._owner})
        records = (r for r in current.records if r.type in types and not r.routed)
        return (*records, *current.marker_sets)
