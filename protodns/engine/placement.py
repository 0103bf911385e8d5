"""Plans one name in one zone: picks the wants that are routed there, and asks the planner."""

from protodns.engine.admission import Admission
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.context import Context
from protodns.engine.doubts import Doubt
from protodns.engine.ledger import Ledger
from protodns.engine.ownership import DERIVED_OWNER_PREFIX
from protodns.engine.planner import Plan, Planner
from protodns.engine.registry import Holding, Registry
from protodns.engine.routing import Router
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet
from protodns.model.wants import Want

_ROUTE_UNKNOWN = Doubt(Reason.PROVIDER_ERROR, "not all zones that it may belong in are known")


class ZonePlanner:
    def __init__(self, context: Context, registry: Registry, ledger: Ledger) -> None:
        self._context = context
        self._owner = context.settings.owner
        self._names = ControlPlaneNames(context.settings.cluster)
        self._control_plane = Admission(context.settings).control_plane
        self._registry = registry
        self._zone = registry.zone
        self._ledger = ledger
        provider = context.zones.provider(registry.zone)
        self._planner = Planner(context.settings, registry, provider, ledger.doubt)
        # A derived owner takes a name only once, or two live clusters would pull it to and fro.
        self._once_held: set[str] = set()

    def plan(self, name: str, router: Router) -> Plan:
        # A plan made of wants from before an update and doubts from after it could delete a name.
        revision = self._ledger.revision
        plan = self._plan(name, router)
        if revision is not None and revision is self._ledger.revision:
            return plan
        with self._ledger.lock:
            return self._plan(name, router)

    def _plan(self, name: str, router: Router) -> Plan:
        wants = self._ledger.wants(name)
        here = [want for want in wants if self._belongs_here(want, router)]
        if not here and not router.may_touch(self._zone, name):
            return Plan()
        holding = self._registry.holding(name)
        if holding.marker and holding.marker.role and self._is_left_behind(holding, router):
            change = Change(name, self._owned_sets(holding), ())
            cause = "it is a control-plane name that an internal zone now serves"
            return Plan(change, (), True, False, Doubt(Reason.HELD, cause))
        if name in self._control_plane:
            return Plan(owned=bool(holding.owned_types({self._owner})))
        moved = bool(wants) and not here
        plan = self._planner.plan(holding, here, self._yielding(holding), moved=moved)
        return self._leaving(plan, wants, router) if plan.change and moved else plan

    def _belongs_here(self, want: Want, router: Router) -> bool:
        zones = router.route(want.name, want.view).zones
        if self._zone not in zones:
            return False
        # Another provider may serve the child zone that this one delegates the name to.
        cut = self._registry.delegation(want.name) if len(zones) > 1 else None
        if cut is None or want.type == "NS" or want.name in cut.values:
            return True
        return not any(is_within(zone.name, cut.name) for zone in zones)

    def note_written(self, name: str) -> None:
        if self._context.options.derived_owner:
            self._once_held.add(name)

    def _yielding(self, holding: Holding) -> str:
        marker = holding.marker
        if marker is None or not self._context.options.derived_owner:
            return ""
        if marker.owner == self._owner:
            self._once_held.add(holding.name)
        takes = marker.owner.startswith(DERIVED_OWNER_PREFIX) and not marker.role
        return marker.owner if takes and holding.name not in self._once_held else ""

    def _leaving(self, plan: Plan, wants: tuple[Want, ...], router: Router) -> Plan:
        """The name is still wanted, but routed elsewhere. Is it safe to delete it here?"""
        zone, name = self._zone, wants[0].name
        routes = [router.route(name, want.view) for want in wants]
        if any(zone in route.undecided or (route.in_doubt and not route.zones) for route in routes):
            return Plan(None, (), plan.owned, False, _ROUTE_UNKNOWN)
        for child in (child for route in routes for child in route.zones):
            below = child.provider == zone.provider and child.view == zone.view
            if below and not self._registry.delegation(child.name):
                cause = f"it moved to the zone {child.name}, which {zone.name} does not delegate to"
                return Plan(plan.change, (), plan.owned, False, Doubt(Reason.HELD, cause))
        return plan

    def _is_left_behind(self, holding: Holding, router: Router) -> bool:
        """Whether internal names fell back to this zone before they had one of their own."""
        marker, name = holding.marker, holding.name
        if marker is None or marker.owner != self._owner or marker.role == "fixed":
            return False
        if self._context.settings.bootstrap is None or not is_within(name, self._names.domain):
            return False
        route = router.route(name, "internal")
        return self._zone.view == "external" and any(z.view == "internal" for z in route.zones)

    def _owned_sets(self, holding: Holding) -> tuple[RecordSet, ...]:
        types = holding.owned_types({self._owner})
        records = (r for r in holding.records if r.type in types and not r.routed)
        return (*records, *holding.marker_sets)
