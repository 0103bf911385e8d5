"""All other names of a zone. Their reconciler lists the zone, and obeys the deletion guard."""

from collections.abc import Callable, Collection

from protodns.engine.guard import DeletionGuard, ZoneGuard
from protodns.engine.reconciler import ObjectReconciler
from protodns.engine.reserved import ReservedReconciler
from protodns.model.names import is_within
from protodns.planner.objects import Plan
from protodns.planner.transaction import Transaction
from protodns.runtime.reconciler import Backoff
from protodns.runtime.semaphore import Semaphore

# The longest that other names wait for the control plane's, which go out first.
_RIGHT_OF_WAY = 1.0
_POLL = 0.02


class BulkReconciler(ObjectReconciler):
    def __init__(
        self,
        reserved: ReservedReconciler,
        guard: DeletionGuard,
        listing_slots: Semaphore,
        control_plane_busy: Callable[[], bool],
    ) -> None:
        super().__init__(reserved.context, reserved.zone, reserved.index)
        self.reserved = reserved
        self._guard = ZoneGuard(guard, self.zone)
        self._listing_slots = listing_slots
        self._control_plane_busy = control_plane_busy
        self._yielding_since: float | None = None

    def begin(self) -> None:
        self.reserved.begin()
        super().begin()

    def retire(self) -> None:
        self.reserved.retire()
        super().retire()
        self._guard.leave()
        self._listing_slots.leave(self)

    def step(self) -> float:
        pause = super().step()
        if self.failed:
            self._guard.excuse()
        return pause

    def is_unused(self) -> bool:
        """Whether neither the cluster's name nor any object's lies in this zone."""
        asked = self.was_asked or self.reserved.was_asked
        return not (asked or self.owned or is_within(self.context.settings.cluster, self.zone.name))

    def failure_backoff(self) -> Backoff:
        first, longest = super().failure_backoff()
        interval = self.context.settings.controller.interval
        return first, max(longest, interval) if self.is_unused() else longest

    def read(self) -> bool:
        if self.is_unused() and not self._listing_slots.take(self):
            return False
        try:
            self.client.read_zone()
        finally:
            self._listing_slots.leave(self)
        return True

    def refresh(self) -> None:
        super().refresh()
        if not (self.sources_ready and self.client.has_listed):
            return
        if self._guard.needs_count or self.client.drifted:
            self._audit()
        self.enqueue(self._guard.take_decided())

    def has_work(self) -> bool:
        return super().has_work() or self._guard.is_waiting or self.client.drifted

    def wait_before_planning(self) -> float:
        now = self.context.clock.now()
        if self._guard.is_waiting and not super().has_work():
            return _POLL
        if self.reserved.idle and not self._control_plane_busy():
            self._yielding_since = None
            return 0.0
        if self._yielding_since is None:
            self._yielding_since = now
        return _POLL if now < self._yielding_since + _RIGHT_OF_WAY else 0.0

    def prepare(self, names: Collection[str]) -> None:
        """A held name whose objects have changed is free, if its change was released meanwhile."""
        held = [Transaction((self.held[name].change,)) for name in names if name in self.held]
        if held:
            self.client.reread(held)
        for transaction in filter(self.client.has_landed, held):
            self._guard.release(transaction.name)

    def plan_name(self, name: str) -> Plan:
        return self._guard.apply(name, self._plan_unguarded(name))

    def _plan_unguarded(self, name: str) -> Plan:
        plan = self.planner.plan(name, self.context.zones.matcher)
        if not self.admission.is_reserved(name):
            return plan
        # Only a listing shows the reserved names that nothing asks for any more.
        if plan.change or plan.hold:
            self.reserved.enqueue([name])
        return Plan(owned=plan.owned)

    def _audit(self) -> None:
        """Compare the whole zone with the desired state, and queue the names that may differ."""
        marked = self.client.cache.marked_names() | self.owned
        self.client.drifted = False
        self.context.stats.count("plans_total", self.zone.provider, self.zone.id)
        differing = []
        self.dequeue(marked)
        with self._guard.counting(self.owned) as count:
            for name in sorted(marked):
                plan = self._plan_unguarded(name)
                count(name, plan)
                if self.record(name, self._guard.apply(name, plan)):
                    differing.append(name)
        desired = () if self.is_unused() else self.index.names()
        self.enqueue(
            [*differing, *(n for n in desired if n not in marked and is_within(n, self.zone.name))]
        )
