"""A zone's two lanes: one for reserved names, which never queue, and one for all others."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from protodns.engine.admission import Admission
from protodns.engine.brake import Brake
from protodns.engine.context import Context
from protodns.engine.doubts import Doubt
from protodns.engine.ledger import Ledger
from protodns.engine.planner import Plan
from protodns.engine.reconciler import Reconciler
from protodns.model.problems import Reason
from protodns.model.records import Zone
from protodns.model.values import RECORD_TYPES

# How long other names wait for the control plane's, which go out first.
_RIGHT_OF_WAY = 1.0


class UrgentLane(Reconciler):
    """It reads only its own names, so a large zone or a long queue does not hold it up."""

    urgent = True

    def __init__(self, context: Context, zone: Zone, ledger: Ledger) -> None:
        super().__init__(context, zone, ledger)
        self._known: set[str] = set()
        self._outdated: set[str] = set()

    def look_again(self, name: str) -> None:
        self._outdated.add(name)
        self.mark([name])

    def reread(self) -> Iterable[str]:
        self._read(self._known)
        return self._known

    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        admission = Admission(self.context.settings)
        router = self.context.zones.router
        names = {name for name in names if admission.is_reserved(name)}
        unread = names - (self._known - self._outdated)
        self._read(unread)
        self._known |= names
        self._outdated -= unread
        return ((name, self.planner.plan(name, router)) for name in sorted(names))

    def _read(self, names: set[str]) -> None:
        registry = self.client.registry
        self.client.read_names({n for name in names for n in (name, *registry.marker_names(name))})
        writes_external = self.context.settings.registry.external_dns.write
        elsewhere = set()
        for name in names:
            types = RECORD_TYPES if writes_external else {r.type for r in registry.at(name)}
            elsewhere.update(registry.external_names(name, types))
        self.client.read_names(elsewhere - names)


class BulkLane(Reconciler):
    urgent = False

    def __init__(
        self,
        context: Context,
        zone: Zone,
        ledger: Ledger,
        brake: Brake,
        urgent_lane: UrgentLane,
        control_plane_busy: Callable[[], bool],
    ) -> None:
        super().__init__(context, zone, ledger)
        self.urgent_lane = urgent_lane
        self._admission = Admission(context.settings)
        self._brake = brake
        self._control_plane_busy = control_plane_busy
        self._yielding_since: float | None = None
        # A kind that is listed after it could not be is a start too, as far as its names go.
        self._counted_recoveries = -1
        # Drastic changes that wait for the brake's verdict, and those that it holds, with why.
        self._undecided: set[str] = set()
        self._braked: dict[str, str] = {}
        self._plans_everything = True

    def begin(self) -> None:
        self.urgent_lane.begin()
        super().begin()

    def retire(self) -> None:
        self.urgent_lane.retire()
        super().retire()

    def reconsider(self) -> None:
        """The zones have changed, so any name may be routed differently."""
        self._plans_everything = True
        self.poke()

    def reread(self) -> Iterable[str]:
        if self.client.read_zone():
            self._plans_everything = True
        return ()

    def _all_names(self) -> set[str]:
        """The names that this zone may have to do with."""
        zone, router, ledger = self.zone, self.context.zones.router, self.ledger
        names = self.client.registry.marked_names() | self.owned
        for name in ledger.names():
            if any(zone in router.route(name, want.view).zones for want in ledger.wants(name)):
                names.add(name)
        return names

    def has_work(self) -> bool:
        return self._has_new_work() or bool(self._undecided)

    def _has_new_work(self) -> bool:
        return super().has_work() or self._plans_everything

    def must_wait(self) -> bool:
        now = self.context.clock.now()
        if self._undecided and not self._has_new_work():
            return self._brake.verdict(self.zone) is None
        if self.urgent_lane.settled and not self._control_plane_busy():
            self._yielding_since = None
            return False
        if self._yielding_since is None:
            self._yielding_since = now
        return now < self._yielding_since + _RIGHT_OF_WAY

    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        if self._plans_everything:
            self._plans_everything = False
            names |= self._all_names()  # In place, so that they stay dirty if the pass fails.
        router = self.context.zones.router
        recoveries = self.ledger.recoveries
        drastic: dict[str, Plan] = {}
        for name in sorted(names | self._undecided):
            plan = self.planner.plan(name, router)
            if self._admission.is_reserved(name):
                # Only a listing shows the reserved names that nothing asks for any more.
                if plan.change or plan.doubt:
                    self.urgent_lane.look_again(name)
                yield name, Plan(owned=plan.owned)
            elif not plan.drastic:
                self._braked.pop(name, None)
                yield name, plan
            elif name in self._braked:
                yield name, _held(plan, self._braked[name])
            else:
                drastic[name] = plan
        judged = self._undecided.intersection(drastic)
        if self.ledger.recoveries != self._counted_recoveries:
            judged = set(drastic)
            self._brake.count(self.zone, judged, self.owned | judged)
            self._counted_recoveries = recoveries
        cause = self._brake.verdict(self.zone) if judged else ""
        self._undecided = judged if cause is None else set()
        if cause:
            self._braked.update(dict.fromkeys(judged, cause))
        for name, plan in drastic.items():
            if name in self._undecided:
                yield name, replace(plan, change=None)
            else:
                yield name, _held(plan, cause) if cause and name in judged else plan


def _held(plan: Plan, cause: str) -> Plan:
    if plan.doubt and plan.doubt.needs_release:
        return plan  # That cause is the more exact one.
    return replace(plan, doubt=Doubt(Reason.HELD, cause))
