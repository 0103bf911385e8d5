"""Keeps the names of one zone as objects want them, working only on those that changed."""

import math
import threading
from abc import abstractmethod
from collections.abc import Collection, Iterator

from msgspec import Struct

from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.planner.holds import RELEASE_HINT
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan
from protodns.planner.placement import ZonePlanner
from protodns.providers.errors import ProviderError
from protodns.runtime.client import NotLeading, ZoneClient
from protodns.runtime.context import Context
from protodns.runtime.workers import Worker

# A name that loses this many races in one pass waits like a rejected one.
_MAX_ROUNDS = 8
_FIRST_ZONE_RETRY = 0.5
_LONGEST_ZONE_RETRY = 15.0
_NAME_RETRY = (4.0, 300.0)
# A write that got no answer can still land after the next read.
_LATE_WRITE = 60.0
# While changes are held, `protodns release` may write them behind our back.
_HELD_REREAD = 60.0
_POLL = 0.02


class _Refusal(Struct, frozen=True, gc=False):
    change: Change
    words: str
    in_a_row: int
    retry_at: float


class Reconciler(Worker):
    """One lane of a zone. Reserved names have one of their own, which reads only those."""

    urgent: bool

    def __init__(self, context: Context, zone: Zone, index: DesiredStateIndex) -> None:
        super().__init__(context, str(zone))
        self.zone = zone
        self.index = index
        self.client = ZoneClient(context, zone, whole=not self.urgent)
        self.client.on_progress = self.progress
        self.planner = ZonePlanner(context, self.client.cache, index)
        self.has_passed = self.was_asked = False
        self.owned: set[str] = set()
        self.held: dict[str, Change] = {}
        self._sources_ready = False
        self._lock = threading.Lock()
        self._dirty: set[str] = set()
        self._refused: dict[str, _Refusal] = {}
        # Changes that got no answer, by name, to be read once more at `_late_at`.
        self._late: dict[str, Change] = {}
        self._late_at = self._refused_due = math.inf
        self._read_at = self._pass_at = self._retry_at = -math.inf
        self._failures = 0

    def mark(self, names: Collection[str]) -> None:
        """Say that these names need a plan."""
        if not names:
            return
        with self._lock:
            self._dirty.update(names)
            self.was_asked, self.idle = True, False
        self.wake()

    def begin(self) -> None:
        """The sources are listed, or they or the zones have changed: plan everything."""
        with self._lock:
            self._sources_ready, self.idle = True, False
        self.wake()

    def pending(self) -> int:
        return len(self._dirty) + len(self._refused)

    def step(self) -> float:
        clock = self.context.clock
        longest = self.context.settings.controller.interval if self.is_unused() else 0.0
        if clock.now() < self._retry_at <= clock.now() + max(longest, _LONGEST_ZONE_RETRY):
            self.idle = True
            return self._retry_at - clock.now()
        try:
            return self._work()
        except NotLeading:
            self.idle = self.failed = True
            return 0.5
        except ProviderError as error:
            self._failures += 1
            if self.client.unsure and self._failures == 1:
                return 0.0  # Only the answer may have been lost.
            self._retry_at = clock.now() + clock.backoff(
                self._failures, _FIRST_ZONE_RETRY, max(longest, _LONGEST_ZONE_RETRY)
            )
            self.context.board.post(self, [Problem(self.label, Reason.PROVIDER_ERROR, str(error))])
            self.failed = self.idle = True
            return self._retry_at - clock.now()

    @abstractmethod
    def reread(self) -> bool:
        """Read all that this lane keeps. False if it must wait, and will be woken."""

    @abstractmethod
    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        """The plan for each of these names, and for any that the lane has put off."""

    def has_work(self) -> bool:
        return bool(self._dirty) or not self.has_passed

    def must_wait(self) -> bool:
        return False

    def is_unused(self) -> bool:
        return False

    def _work(self) -> float:
        clock = self.context.clock
        if clock.now() >= self._reread_at():
            if not self.reread():
                return math.inf
            self._read_at = clock.now()
        self._check_unsure()
        if not self._sources_ready:
            self._note_recovery()
            return self._reread_at() - clock.now()
        self._mark_refused_due()
        if self.has_work():
            if clock.now() < self._pass_at:
                return self._pass_at - clock.now()
            if self.must_wait():
                return _POLL
            self._pass()
        self._note_recovery()
        with self._lock:
            idle = self.idle = not self.has_work()
        if not idle:
            return 0.0
        return min(self._reread_at(), self._late_at, self._refused_due) - clock.now()

    def _reread_at(self) -> float:
        interval = self.context.settings.controller.interval
        return self._read_at + (min(interval, _HELD_REREAD) if self.held else interval)

    def _note_recovery(self) -> None:
        self._failures, self.failed = 0, False
        self.context.board.post(self, ())

    def _check_unsure(self) -> None:
        """Find out what became of writes that got no answer: at once, and again later."""
        client, now = self.client, self.context.clock.now()
        if client.unsure:
            self._late |= {change.name: change for change in client.resolve_unsure()}
            self._late_at, self._pass_at = now + _LATE_WRITE, now
        elif now >= self._late_at:
            client.reread(list(self._late.values()))
            self.mark(self._late)
            self._late, self._late_at = {}, math.inf

    def _mark_refused_due(self) -> None:
        now = self.context.clock.now()
        if now >= self._refused_due:
            waits = {name: refusal.retry_at for name, refusal in self._refused.items()}
            self._refused_due = min((at for at in waits.values() if at > now), default=math.inf)
            self.mark([name for name, at in waits.items() if at <= now])

    def _pass(self) -> None:
        context, started = self.context, self.context.clock.now()
        with self._lock:
            names, self._dirty = self._dirty, set()
        context.stats.count("plans_total", self.zone.provider, self.zone.id)
        for attempt in range(_MAX_ROUNDS):
            try:
                changes = [
                    change
                    for name, plan in self.plan_all(names)
                    if (change := self._record(name, plan))
                ]
                # A run that settles once has no stream of events to gather.
                if changes and context.journal is None:
                    self._pass_at = started + context.settings.controller.min_event_sync_interval
                names = self._write(changes, last_try=attempt == _MAX_ROUNDS - 1)
            except BaseException:
                with self._lock:
                    self._dirty |= names
                raise
            if not names:
                break
            context.clock.sleep(context.clock.backoff(attempt + 1, 0.02, 1.0))
        self.has_passed = True

    def _write(self, changes: list[Change], *, last_try: bool) -> set[str]:
        """Write, and return the names that need a new plan."""
        again: set[str] = set()
        # Names that are refused together are tried again together, in few requests.
        retry_at: dict[int, float] = {}
        try:
            for planned in self._batches(changes):
                # An object may have asked for a name again while earlier batches went out.
                batch = [c for c in planned if c.new or c.name not in self._dirty]
                result = self.client.write(batch, urgent=self.urgent)
                again |= result.outdated
                for change in batch:
                    if words := result.rejected.get(change.name):
                        self._refuse(change, words, retry_at)
                    elif change.name not in result.outdated:
                        self._written(change)
                    elif last_try:
                        words = "another writer keeps changing it; stop that writer"
                        self._refuse(change, words, retry_at)
        except BaseException:
            with self._lock:
                self._dirty.update(change.name for change in changes)
            raise
        return again

    def _batches(self, changes: list[Change]) -> Iterator[list[Change]]:
        """Deletions go first, since they make room in a full zone. Refused changes go apart."""
        fresh = [change for change in changes if change.name not in self._refused]
        yield from self.client.batches(sorted(fresh, key=lambda change: bool(change.new)))
        # In a new order each time, so that no good one is always beside a bad one.
        retried = [change for change in changes if change.name in self._refused]
        yield from self.client.batches(sorted(retried, key=lambda _: self.context.clock.jitter(1)))

    def _record(self, name: str, plan: Plan) -> Change | None:
        """Note all that a plan says about a name, and return its change if it may go out now."""
        change, problems, hold = plan.change, plan.problems, plan.hold
        if plan.owned:
            self.owned.add(name)
        else:
            self.owned.discard(name)
        self.held.pop(name, None)
        if hold and not hold.needs_release:
            message = f"{name} keeps its last good records, because {hold.cause}"
            problems += (Problem(hold.source or self.label, hold.reason, message, name),)
        elif hold and change and not self.context.options.release_held:
            self.held[name], change = change, None
            message = f"a change to {name} is held, because {hold.cause}; {RELEASE_HINT}"
            problems += self._on_sources(name, Reason.HELD, message)
        if refusal := self._refused.get(name):
            if change != refusal.change:
                del self._refused[name]
            else:
                problems += self._on_sources(name, Reason.REJECTED, refusal.words)
                change = change if refusal.retry_at <= self.context.clock.now() else None
        self.context.board.post((self, name), problems)
        return change

    def _refuse(self, change: Change, words: str, retry_at: dict[int, float]) -> None:
        name, clock = change.name, self.context.clock
        count = self._refused[name].in_a_row + 1 if name in self._refused else 1
        due = retry_at.setdefault(count, clock.now() + clock.backoff(count, *_NAME_RETRY))
        words = f"{self.zone.provider} refused the change to {name}: {words}"
        self._refused[name] = _Refusal(change, words, count, due)
        self._refused_due = min(self._refused_due, due)
        self._update_problems(name)

    def _written(self, change: Change) -> None:
        name = change.name
        self.planner.note_written(name)
        if change.new:
            self.owned.add(name)
        else:
            self.owned.discard(name)
        if self._refused.pop(name, None):
            self._update_problems(name)

    def _update_problems(self, name: str) -> None:
        """Anything new that is left to write waits for a pass."""
        change = self._record(name, self.planner.plan(name, self.context.zones.matcher))
        if change and name not in self._refused:
            self.mark([name])

    def _on_sources(self, name: str, reason: Reason, message: str) -> tuple[Problem, ...]:
        sources = {str(item.source) for item in self.index.desired(name)} or {self.label}
        return tuple(Problem(source, reason, message, name) for source in sources)
