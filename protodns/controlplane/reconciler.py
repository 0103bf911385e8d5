"""The zone reconciler for the control plane's names. It reads only those."""

import math
import threading
from collections.abc import Collection, Sequence

from protodns.controlplane.changeset import ChangeSet
from protodns.controlplane.policy import ControlPlanePolicy
from protodns.controlplane.state import ControlPlaneState
from protodns.model.problems import Problem, Reason
from protodns.model.records import Zone
from protodns.planner.transaction import Transaction
from protodns.runtime.client import ZoneClient
from protodns.runtime.reconciler import Patience, ZoneReconciler
from protodns.runtime.rejections import Rejection


class ControlPlaneReconciler(ZoneReconciler):
    urgent = True
    patience = Patience(
        after_failure=(0.5, 10.0),
        after_rejection=(0.5, 10.0),
        after_lost_race=(0.05, 2.0),
        # Each lost race is another writer's success, and there are at most fifteen agents.
        max_races=40,
        rejection_is_failure=True,
    )

    def __init__(self, state: ControlPlaneState, zone: Zone) -> None:
        super().__init__(ZoneClient(state.context, zone, whole=True), f"control plane in {zone}")
        self._state = state
        self.policy = ControlPlanePolicy(state, self.client)
        self._read_at = -math.inf
        self._needs_plan = True
        self._problems: list[Problem] = []
        # Makes `enqueue` and going idle exclude each other, or `--once` could end with work left.
        self._lock = threading.Lock()
        # Something in the zone keeps a name from being written.
        self.blocked = False

    def enqueue(self, *, reread: bool = False) -> None:
        with self._lock:
            self._read_at = -math.inf if reread else self._read_at
            self._needs_plan, self.idle = True, False
        self.wake()

    def step(self) -> float:
        with self._lock:
            if not self._state.writer.is_active():
                self.idle = True
                return math.inf
        pause = super().step()
        is_down = self.failure is not None and self.failure.reason is Reason.PROVIDER_ERROR
        self._state.set_reachable(self.zone, not is_down)
        return pause

    def retire(self) -> None:
        super().retire()
        self._state.tracker.watch(self.policy, ())

    def refresh(self) -> None:
        if self.failure or self.context.clock.now() >= self._next_read():
            if self.failure:
                self._needs_plan = True
            self.reread(())

    def reread(self, batch: Sequence[Transaction]) -> set[str]:
        """Always all names, since each plan depends on all of them."""
        self._read_at, floor_rose = self.context.clock.now(), self.policy.is_behind_floor
        try:
            self.client.settle()
            changed = self.policy.read()
        except BaseException:
            self._read_at, self._needs_plan = -math.inf, True
            raise
        if changed or floor_rose:
            self._needs_plan, self.idle = True, False
        return changed

    def plan(self, only: Collection[str] | None) -> Sequence[Transaction]:
        if only is None and not (self._needs_plan or self.policy.waiting):
            return ()
        self._needs_plan = only is not None
        batch = self._choose_batch(self.policy.plan(), only)
        # No precondition in another zone can cover the roster, so look at it just before writing.
        if batch and self._state.home != self.zone and self._state.refresh_roster():
            batch = self._choose_batch(self.policy.plan(), only)
        if batch:
            self._needs_plan, self.idle = True, False
        return batch

    def requeue(self, names: Collection[str]) -> None:
        self.enqueue(reread=not self.rejections.keys().isdisjoint(names))

    def on_written(self, batch: Sequence[Transaction]) -> None:
        for api in self.policy.api_names:
            if any(transaction.name == api.name for transaction in batch):
                api.written()
        if self._state.writer.runs_once and not self.context.options.dry_run:
            self._read_at = -math.inf  # It reads its writes back before it calls them done.

    def rest(self) -> float:
        shown = filter(self.rejections.is_shown, self.rejections.values())
        problems = [*self._problems, *map(self._describe, shown)]
        self.context.board.post(
            (self, "names"), problems + self.policy.drift.problems(str(self.zone))
        )
        with self._lock:
            self.idle = not (self._needs_plan or any(api.soon for api in self.policy.api_names))
        return self._next_read() - self.context.clock.now()

    def _choose_batch(
        self, changes: ChangeSet | None, only: Collection[str] | None
    ) -> list[Transaction]:
        """A new roster leads the batch, because all else is planned on it."""
        self._problems, self.blocked = (
            (changes.problems, changes.blocked) if changes else ([], False)
        )
        leading = [changes.amendment] if changes and changes.amendment else []
        groups = (changes.first, changes.second) if changes else ()
        planned = {transaction.name for group in (leading, *groups) for transaction in group}
        for name in self.rejections.keys() - planned:
            del self.rejections[name]
        if not all(map(self.rejections.is_due, leading)):
            return []
        for group in groups:
            due = [
                t for t in group if self.rejections.is_due(t) and (only is None or t.name in only)
            ]
            if leading:
                return leading + due
            if due:
                roster = self.policy.roster_precondition()
                return [Transaction(t.changes, t.preconditions + roster) for t in due]
        return []

    def _next_read(self) -> float:
        handed_over = all(api.handed_over for api in self.policy.api_names)
        return self._read_at + self._state.writer.poll_interval(handed_over=handed_over)

    def _describe(self, rejection: Rejection) -> Problem:
        zone, name = self.zone, rejection.transaction.name
        if not rejection.cause:
            cause = "other writers keep changing the control plane's names; it is tried again"
            return Problem(str(zone), Reason.DISAGREEMENT, cause)
        message = f"{zone.provider} refused the change to {name}: {rejection.cause}"
        return Problem(str(zone), Reason.REJECTED, message, name)
