"""A zone's two lanes: one for reserved names, which never queue, and one for all others."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from protodns.engine.admission import Admission
from protodns.engine.brake import Brake, Count
from protodns.engine.context import Context
from protodns.engine.doubts import Doubt
from protodns.engine.ledger import Ledger
from protodns.engine.planner import Plan
from protodns.engine.reconciler import Reconciler
from protodns.engine.turns import Turns
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Zone

# How long other names wait for the control plane's, which go out first.
_RIGHT_OF_WAY = 1.0


class UrgentLane(Reconciler):
    """It reads only its own names, so a large zone or a long queue does not hold it up."""

    urgent = True

    def __init__(self, context: Context, zone: Zone, ledger: Ledger) -> None:
        super().__init__(context, zone, ledger)
        self._known: set[str] = set()

    def begin(self) -> None:
        super().begin()
        self.mark(self._known)

    def reread(self) -> bool:
        self._read(self._known)
        self.mark(self._known)
        return True

    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        self._read(names - self._known)
        self._known = self._known | names  # A new set, since `begin` reads it from another thread.
        router = self.context.zones.router
        return ((name, self.planner.plan(name, router)) for name in sorted(names))

    def _read(self, names: set[str]) -> None:
        registry = self.client.registry
        self.client.read_names({n for name in names for n in (name, *registry.marker_names(name))})
        self.client.read_external_markers(names)


class BulkLane(Reconciler):
    urgent = False

    def __init__(
        self,
        urgent_lane: UrgentLane,
        brake: Brake,
        turns: Turns,
        control_plane_busy: Callable[[], bool],
    ) -> None:
        super().__init__(urgent_lane.context, urgent_lane.zone, urgent_lane.ledger)
        self.urgent_lane = urgent_lane
        self._admission = Admission(self.context.settings)
        self._brake = brake
        self._turns = turns
        self._control_plane_busy = control_plane_busy
        self._yielding_since: float | None = None
        self._counted_in: Count | None = None
        # Drastic changes that wait for the brake's verdict, and those that it holds, with why.
        self._undecided: set[str] = set()
        self._braked: dict[str, str] = {}
        # Names that the count could not judge, since their objects' kind was unavailable.
        self._uncounted: dict[str, Doubt] = {}

    def begin(self) -> None:
        self.urgent_lane.begin()
        super().begin()

    def retire(self) -> None:
        self.urgent_lane.retire()
        super().retire()
        self._brake.leave(self.zone)
        self._turns.leave(self)

    def step(self) -> float:
        pause = super().step()
        if self.failed:
            self._brake.excuse(self.zone)
        return pause

    def is_idle(self) -> bool:
        """Whether neither the cluster's name nor any object's lies in this zone."""
        asked = self.was_asked or self.urgent_lane.was_asked
        return not (asked or self.owned or is_within(self.context.settings.cluster, self.zone.name))

    def reread(self) -> bool:
        if self.is_idle() and not self._turns.take(self):
            return False
        try:
            self.client.read_zone()
        finally:
            self._turns.leave(self)
        return True

    def has_work(self) -> bool:
        return self._has_new_work() or bool(self._undecided)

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
        self._notice_releases(names)
        count, router = self._brake.count, self.context.zones.router
        counting = count is not self._counted_in
        if counting:
            self._uncounted = {}
        if self.client.drifted or counting:
            self.client.drifted = False
            names |= self._all_names()  # In place, so that they stay dirty if the pass fails.
        drastic: dict[str, Plan] = {}
        for name in sorted(names | self._undecided):
            plan = self.planner.plan(name, router)
            if self._admission.is_reserved(name):
                # Only a listing shows the reserved names that nothing asks for any more.
                if plan.change or plan.doubt:
                    self.urgent_lane.mark([name])
                yield name, Plan(owned=plan.owned)
            elif not plan.drastic:
                self._braked.pop(name, None)
                if counting and plan.doubt and plan.doubt.reason is Reason.SOURCE_UNAVAILABLE:
                    self._uncounted[name] = plan.doubt
                yield name, plan
            elif name in self._uncounted:
                # Its object came with one page of a listing. The count comes after the last.
                yield name, replace(plan, change=None, doubt=self._uncounted[name])
            elif name in self._braked:
                yield name, _held(plan, self._braked[name])
            else:
                drastic[name] = plan
        yield from self._judge(drastic, count)

    def _notice_releases(self, changed: set[str]) -> None:
        """A held name whose objects have changed is free, if its change was released meanwhile."""
        held = [self.held[name] for name in sorted(changed.intersection(self.held))]
        if held:
            self.client.reread(held)
        for change in filter(self.client.has_landed, held):
            self._braked.pop(change.name, None)

    def _judge(self, drastic: dict[str, Plan], count: Count) -> Iterator[tuple[str, Plan]]:
        """Put the drastic changes that a start has found before the brake. Later ones pass."""
        judged = self._undecided.intersection(drastic)
        if count is not self._counted_in or count is not self._brake.count:
            judged, self._counted_in = set(drastic), count
            self._brake.add(count, self.zone, judged, self.owned | judged)
        cause = self._brake.verdict(self.zone) if judged else ""
        self._undecided = judged if cause is None else set()
        if cause:
            self._braked.update(dict.fromkeys(judged, cause))
        for name, plan in drastic.items():
            if name in self._undecided:
                yield name, replace(plan, change=None)
            else:
                yield name, _held(plan, cause) if cause and name in judged else plan

    def _has_new_work(self) -> bool:
        recount = self._brake.count is not self._counted_in
        return super().has_work() or self.client.drifted or recount

    def _all_names(self) -> set[str]:
        """The names that this zone may have to do with."""
        names = self.client.registry.marked_names() | self.owned
        if not self.is_idle():
            names.update(name for name in self.ledger.names() if is_within(name, self.zone.name))
        return names


def _held(plan: Plan, cause: str) -> Plan:
    if plan.doubt and plan.doubt.needs_release:
        return plan  # That cause is the more exact one.
    return replace(plan, doubt=Doubt(Reason.HELD, cause))
