"""Keeps the control plane's names in one zone: reads, plans, writes, and retries lost races."""

import math
import threading
from typing import TYPE_CHECKING

from protodns.controlplane.changeset import ChangeSet
from protodns.controlplane.policy import ZonePlan
from protodns.controlplane.rosterbook import RosterUnusable
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.providers.errors import Conflict, ProviderError, RefusedChange
from protodns.runtime.client import NotLeading, ZoneClient
from protodns.runtime.workers import Worker

if TYPE_CHECKING:
    from protodns.controlplane.coordinator import ControlPlane

# Each lost race is another writer's success, and there are at most fifteen agents.
_MAX_ROUNDS = 40
_AFTER_FAILURE = (0.5, 10.0)
_AFTER_LOST_RACE = (0.05, 2.0)
# A write that got no answer can still land after the next read.
_LATE_WRITE = 60.0


class ControlPlaneReconciler(Worker):
    def __init__(self, plane: "ControlPlane", zone: Zone) -> None:
        super().__init__(plane.context, f"control plane in {zone}")
        self._plane = plane
        self.zone = zone
        self._client = ZoneClient(plane.context, zone, whole=False)
        self.plan = ZonePlan(plane, self._client)
        self._read_at = self._retry_at = -math.inf
        self._late_at = math.inf
        self._failures = 0
        self._problems: list[Problem] = []
        self._needs_plan = True
        # Held to poke it and to call it settled, so that `--once` cannot end between the two.
        self._idling = threading.Lock()
        # Its last call to the provider failed.
        self.unreachable = False
        # Something in the zone keeps a name from being written.
        self.blocked = False

    def enqueue(self, *, reread: bool = False) -> None:
        if reread:
            self._read_at = -math.inf
        with self._idling:
            self._needs_plan = True
            super().enqueue()

    def step(self) -> float:
        clock = self.context.clock
        with self._idling:
            if not self._plane.writer.is_active() or clock.now() < self._retry_at:
                self.idle = True
                return self._retry_at - clock.now() if self._failures else math.inf
        went_well = self._try_work()
        if self._client.unsure:
            self._client.unsure, self._late_at = [], clock.now() + _LATE_WRITE
        self.context.board.post(self, self._problems + self.plan.drift.problems(str(self.zone)))
        if not went_well:
            self._failures += 1
            self._read_at, self._needs_plan = -math.inf, True
            self._retry_at = clock.now() + clock.backoff(self._failures, *_AFTER_FAILURE)
            self.failed = self.idle = True
            return self._retry_at - clock.now()
        self._failures, self.failed = 0, False
        with self._idling:
            self.idle = not (self._needs_plan or any(api.soon for api in self.plan.api_names))
        return self._next_read() - clock.now()

    def _next_read(self) -> float:
        handed_over = all(api.handed_over for api in self.plan.api_names)
        due = self._read_at + self._plane.writer.poll_interval(handed_over=handed_over)
        return min(due, self._late_at)

    def _try_work(self) -> bool:
        try:
            went_well = self._work()
        except NotLeading:
            return False
        except RosterUnusable as error:
            self._problems = [error.problem]
            return False
        except ProviderError as error:
            self.unreachable = True
            self._problems = [Problem(str(self.zone), Reason.PROVIDER_ERROR, str(error))]
            return False
        self.unreachable = False
        return went_well

    def _work(self) -> bool:
        """Plan and write until nothing is left. Returns false if it has to back off."""
        plane, clock = self._plane, self.context.clock
        asked_home = one_by_one = False
        refusals: dict[str, Problem] = {}
        for attempt in range(1, _MAX_ROUNDS + 1):
            self.progress()
            moved = clock.now() >= self._next_read() and self._read()
            if attempt == 1 and not (moved or self._needs_plan or self.plan.waiting):
                return True
            self._needs_plan = False
            draft = self.plan.draft()
            if draft is None:
                self._problems, self.blocked = [], False
                return True
            parts = _next_parts(draft, set(refusals), one_by_one=one_by_one)
            if not parts:
                self._problems, self.blocked = [*draft.problems, *refusals.values()], draft.blocked
                return not refusals
            if plane.home != self.zone and not asked_home:
                # No condition in this zone can cover the roster, so look at it just before.
                asked_home = True
                if plane.refresh_roster():
                    continue
            try:
                self._write(draft, parts)
            except RefusedChange as error:
                asked_home = False
                if isinstance(error, Conflict):
                    clock.sleep(clock.backoff(attempt, *_AFTER_LOST_RACE))
                if self._read():
                    continue
                # etcd's names must not wait for a refused API name, nor the other way round.
                one_by_one = True
                if len(parts) == 1:
                    name = parts[0][0].name
                    message = f"{self.zone.provider} refused the change to {name}: {error}"
                    refusals[name] = Problem(str(self.zone), Reason.REJECTED, message, name)
        cause = "other writers keep changing the control plane's names; it is tried again"
        self._problems = [Problem(str(self.zone), Reason.DISAGREEMENT, cause)]
        return False

    def _read(self) -> bool:
        self._read_at = self.context.clock.now()
        if self._read_at >= self._late_at:
            self._late_at = math.inf
        return self.plan.read()

    def _write(self, draft: ChangeSet, parts: list[list[Change]]) -> None:
        batch = [change for part in parts for change in part]
        if draft.roster_change and not draft.amends_roster:
            batch.append(draft.roster_change)
        self._client.send(batch, urgent=True)
        for api in self.plan.api_names:
            if any(change.name == api.name for change in batch):
                api.written()
        if self._plane.writer.reads_back and not self.context.options.dry_run:
            self._read_at = -math.inf


def _next_parts(draft: ChangeSet, refused: set[str], *, one_by_one: bool) -> list[list[Change]]:
    """The groups of changes for the next batch. All else is planned on the amended roster."""
    first = [[draft.roster_change]] if draft.roster_change and draft.amends_roster else []
    if first and first[0][0].name in refused:
        return []
    for parts in (first + draft.together, draft.apart):
        if left := [part for part in parts if part[0].name not in refused]:
            return left[:1] if one_by_one else left
    return []
