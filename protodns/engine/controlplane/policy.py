"""The policy for the control plane's names in one zone. It reads only those."""

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from protodns.engine.client import ZoneClient
from protodns.engine.controlplane.planner import ControlPlanePlanner
from protodns.engine.queue import Lane, NameQueue, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.engine.refusals import Patience, Refusals, Rejection
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction, Zone
from protodns.planner.controlplane.changeset import ChangeSet

if TYPE_CHECKING:
    from protodns.engine.controlplane.coordinator import ControlPlane

_PATIENCE = Patience(
    after_failure=(0.5, 10.0),
    after_rejection=(0.5, 10.0),
    after_lost_race=(0.05, 2.0),
    # Each lost race is another writer's success, and there are at most fifteen agents.
    max_races=40,
    rejection_is_failure=True,
)


class ControlPlanePolicy(Policy):
    """Each plan covers all names, so any name in its queue stands for all."""

    def __init__(self, plane: "ControlPlane", zone: Zone) -> None:
        self._plane, self._context, self._zone = plane, plane.context, zone
        self._client = ZoneClient(plane.context, zone, whole=True)
        self._queue = NameQueue(plane.context.clock)
        self._refusals = Refusals(plane.context.clock, _PATIENCE)
        self.planner = ControlPlanePlanner(plane, self._client)
        self.reconciler = ZoneReconciler(self._client, self, self._queue, self._refusals)
        self._read_at = -math.inf
        self._problems: list[Problem] = []
        # Something in the zone keeps a name from being written.
        self.blocked = False
        self.enqueue()

    @property
    def is_unreachable(self) -> bool:
        failure = self.reconciler.failure
        return failure is not None and failure.reason is Reason.PROVIDER_ERROR

    def enqueue(self, *, reread: bool = False) -> None:
        """Any thread may call this."""
        self._read_at = -math.inf if reread else self._read_at
        self._queue.add([self._plane.names.roster], Lane.EVENTS)

    def retire(self) -> None:
        self.reconciler.retire()
        self._plane.tracker.watch(self.planner, ())

    def read(self, *, after_failure: bool) -> None:
        is_due = self._context.clock.now() >= self._next_read() or self._queue.has(Lane.RETRIES)
        if self._plane.writer.is_active() and (after_failure or is_due):
            self.reread(())
            if after_failure:
                self.enqueue()

    def open_lanes(self) -> Collection[Lane]:
        return tuple(Lane) if self._plane.writer.is_active() else ()

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        """Always all names, since each plan depends on all of them."""
        self._read_at, floor_rose = self._context.clock.now(), self.planner.is_behind_floor
        try:
            self._client.settle()
            changed = self.planner.read()
        except BaseException:
            self.enqueue(reread=True)
            raise
        if changed or floor_rose:
            self.enqueue()
        return changed

    def plan(self, turn: Turn) -> Batch:
        names = list(turn)
        if not (names or (self.planner.waiting and self._plane.writer.is_active())):
            return Batch()
        only = names if turn.is_search else None
        batch = self._choose_batch(self.planner.plan(), only)
        # No precondition in another zone can cover the roster, so look at it just before writing.
        if batch and self._plane.home != self._zone and self._plane.refresh_roster():
            batch = self._choose_batch(self.planner.plan(), only)
        if batch or turn.is_search:
            self.enqueue()
        return Batch(batch, is_urgent=True)

    def landed(self, transactions: Sequence[Transaction]) -> None:
        for api in self.planner.api_names:
            if any(transaction.name == api.name for transaction in transactions):
                api.written()
        # A single pass reads its writes back before it calls them done.
        self.enqueue(reread=self._plane.writer.runs_once and not self._context.options.dry_run)

    def rejected(self, names: Collection[str]) -> None:
        self.enqueue()

    def rest(self) -> Rest:
        if not self._plane.writer.is_active():
            return Rest(math.inf)
        shown = filter(self._refusals.is_shown, self._refusals.rejections.values())
        problems = [*self._problems, *map(self._describe, shown)]
        problems += self.planner.drift.problems(str(self._zone))
        self._context.board.post((self._client, "names"), problems)
        is_busy = bool(self._queue) or any(api.soon for api in self.planner.api_names)
        return Rest(self._next_read() - self._context.clock.now(), not is_busy)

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
        for name in self._refusals.rejections.keys() - planned:
            del self._refusals.rejections[name]
        if not all(map(self._refusals.is_due, leading)):
            return []
        for group in groups:
            due = [
                t for t in group if self._refusals.is_due(t) and (only is None or t.name in only)
            ]
            if leading:
                return leading + due
            if due:
                roster = self.planner.roster_precondition()
                return [Transaction(t.changes, t.preconditions + roster) for t in due]
        return []

    def _next_read(self) -> float:
        handed_over = all(api.handed_over for api in self.planner.api_names)
        return self._read_at + self._plane.writer.poll_interval(handed_over=handed_over)

    def _describe(self, rejection: Rejection) -> Problem:
        zone, name = self._zone, rejection.transaction.name
        if not rejection.cause:
            cause = "other writers keep changing the control plane's names; it is tried again"
            return Problem(str(zone), Reason.DISAGREEMENT, cause)
        message = f"{zone.provider} refused the change to {name}: {rejection.cause}"
        return Problem(str(zone), Reason.REJECTED, message, name)
