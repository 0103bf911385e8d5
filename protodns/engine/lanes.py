"""A zone's two lanes: one for reserved names, which never queue, and one for all others."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from protodns.engine.guard import Count, DeletionGuard
from protodns.engine.reconciler import Reconciler
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Zone
from protodns.planner.admission import Admission
from protodns.planner.holds import HoldReason
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan
from protodns.runtime.context import Context
from protodns.runtime.semaphore import Semaphore

# How long other names wait for the control plane's, which go out first.
_RIGHT_OF_WAY = 1.0


class UrgentLane(Reconciler):
    """It reads only its own names, so a large zone or a long queue does not hold it up."""

    urgent = True

    def __init__(self, context: Context, zone: Zone, index: DesiredStateIndex) -> None:
        super().__init__(context, zone, index)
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
        matcher = self.context.zones.matcher
        return ((name, self.planner.plan(name, matcher)) for name in sorted(names))

    def _read(self, names: set[str]) -> None:
        cache = self.client.cache
        self.client.read_names({n for name in names for n in (name, *cache.marker_names(name))})
        self.client.read_external_markers(names)


class BulkLane(Reconciler):
    urgent = False

    def __init__(
        self,
        urgent_lane: UrgentLane,
        guard: DeletionGuard,
        turns: Semaphore,
        control_plane_busy: Callable[[], bool],
    ) -> None:
        super().__init__(urgent_lane.context, urgent_lane.zone, urgent_lane.index)
        self.urgent_lane = urgent_lane
        self._admission = Admission(self.context.settings)
        self._guard = guard
        self._listing_slots = turns
        self._control_plane_busy = control_plane_busy
        self._yielding_since: float | None = None
        self._counted_in: Count | None = None
        # Drastic changes that wait for the brake's verdict, and those that it holds, with why.
        self._undecided: set[str] = set()
        self._guarded: dict[str, str] = {}
        # Names that the count could not judge, since their objects' kind was unavailable.
        self._uncounted: dict[str, HoldReason] = {}

    def begin(self) -> None:
        self.urgent_lane.begin()
        super().begin()

    def retire(self) -> None:
        self.urgent_lane.retire()
        super().retire()
        self._guard.leave(self.zone)
        self._listing_slots.leave(self)

    def step(self) -> float:
        pause = super().step()
        if self.failed:
            self._guard.excuse(self.zone)
        return pause

    def is_unused(self) -> bool:
        """Whether neither the cluster's name nor any object's lies in this zone."""
        asked = self.was_asked or self.urgent_lane.was_asked
        return not (asked or self.owned or is_within(self.context.settings.cluster, self.zone.name))

    def reread(self) -> bool:
        if self.is_unused() and not self._listing_slots.take(self):
            return False
        try:
            self.client.read_zone()
        finally:
            self._listing_slots.leave(self)
        return True

    def has_work(self) -> bool:
        return self._has_new_work() or bool(self._undecided)

    def must_wait(self) -> bool:
        now = self.context.clock.now()
        if self._undecided and not self._has_new_work():
            return self._guard.verdict(self.zone) is None
        if self.urgent_lane.idle and not self._control_plane_busy():
            self._yielding_since = None
            return False
        if self._yielding_since is None:
            self._yielding_since = now
        return now < self._yielding_since + _RIGHT_OF_WAY

    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        self._notice_releases(names)
        count, matcher = self._guard.count, self.context.zones.matcher
        counting = count is not self._counted_in
        if counting:
            self._uncounted = {}
        if self.client.drifted or counting:
            self.client.drifted = False
            names |= self._all_names()  # In place, so that they stay dirty if the pass fails.
        destructive: dict[str, Plan] = {}
        for name in sorted(names | self._undecided):
            plan = self.planner.plan(name, matcher)
            if self._admission.is_reserved(name):
                # Only a listing shows the reserved names that nothing asks for any more.
                if plan.change or plan.hold:
                    self.urgent_lane.mark([name])
                yield name, Plan(owned=plan.owned)
            elif not plan.destructive:
                self._guarded.pop(name, None)
                if counting and plan.hold and plan.hold.reason is Reason.SOURCE_UNAVAILABLE:
                    self._uncounted[name] = plan.hold
                yield name, plan
            elif name in self._uncounted:
                # Its object came with one page of a listing. The count comes after the last.
                yield name, replace(plan, change=None, hold=self._uncounted[name])
            elif name in self._guarded:
                yield name, _held(plan, self._guarded[name])
            else:
                destructive[name] = plan
        yield from self._judge(destructive, count)

    def _notice_releases(self, changed: set[str]) -> None:
        """A held name whose objects have changed is free, if its change was released meanwhile."""
        held = [self.held[name] for name in sorted(changed.intersection(self.held))]
        if held:
            self.client.reread(held)
        for change in filter(self.client.has_landed, held):
            self._guarded.pop(change.name, None)

    def _judge(self, destructive: dict[str, Plan], count: Count) -> Iterator[tuple[str, Plan]]:
        """Put the drastic changes that a start has found before the brake. Later ones pass."""
        judged = self._undecided.intersection(destructive)
        if count is not self._counted_in or count is not self._guard.count:
            judged, self._counted_in = set(destructive), count
            self._guard.add(count, self.zone, judged, self.owned | judged)
        cause = self._guard.verdict(self.zone) if judged else ""
        self._undecided = judged if cause is None else set()
        if cause:
            self._guarded.update(dict.fromkeys(judged, cause))
        for name, plan in destructive.items():
            if name in self._undecided:
                yield name, replace(plan, change=None)
            else:
                yield name, _held(plan, cause) if cause and name in judged else plan

    def _has_new_work(self) -> bool:
        recount = self._guard.count is not self._counted_in
        return super().has_work() or self.client.drifted or recount

    def _all_names(self) -> set[str]:
        """The names that this zone may have to do with."""
        names = self.client.cache.marked_names() | self.owned
        if not self.is_unused():
            names.update(name for name in self.index.names() if is_within(name, self.zone.name))
        return names


def _held(plan: Plan, cause: str) -> Plan:
    if plan.hold and plan.hold.needs_release:
        return plan  # That cause is the more exact one.
    return replace(plan, hold=HoldReason(Reason.HELD, cause))
