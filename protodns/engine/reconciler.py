"""Keeps the names of one zone as objects want them, working only on those that changed."""

import math
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from protodns.engine.client import NotLeading, ZoneClient
from protodns.engine.context import Context
from protodns.engine.doubts import RELEASE_HINT
from protodns.engine.ledger import Ledger
from protodns.engine.placement import ZonePlanner
from protodns.engine.planner import Plan
from protodns.engine.workers import Worker
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.providers.errors import ProviderError

# A name that loses this many races in one pass waits like a rejected one.
_MAX_ROUNDS = 8
_ZONE_RETRY = (0.5, 15.0)
_NAME_RETRY = (4.0, 300.0)
# A write that got no answer can still land after the next read.
_LATE_WRITE = 60.0
# While changes are held, `protodns release` may write them behind our back.
_HELD_REREAD = 60.0
_POLL = 0.02


class Reconciler(Worker):
    """One lane of a zone. Reserved names have one of their own, which reads only those."""

    urgent: bool

    def __init__(self, context: Context, zone: Zone, ledger: Ledger) -> None:
        super().__init__(context, str(zone))
        self.zone = zone
        self.ledger = ledger
        self.client = ZoneClient(context, zone, whole=not self.urgent)
        self.planner = ZonePlanner(context, self.client.registry, ledger)
        self.sources_ready = False
        self.has_passed = False
        self.owned: set[str] = set()
        self.held: dict[str, Change] = {}
        self._lock = threading.Lock()
        self._dirty: set[str] = set()
        self._doubted: set[str] = set()
        self._doubts_revision = 0
        # Name: refusals in a row, when to try again, the change, and the provider's words.
        self._refused: dict[str, tuple[int, float, Change, str]] = {}
        self._late: list[Change] = []
        self._read_at = self._pass_at = self._retry_at = -math.inf
        self._late_at = math.inf
        self._failures = 0

    def mark(self, names: Iterable[str]) -> None:
        with self._lock:
            self._dirty.update(names)
            self.settled = False
        self.wake()

    def begin(self) -> None:
        """Every source has been listed or has failed, so passes may start."""
        self.sources_ready = True
        self.poke()

    def pending(self) -> int:
        return len(self._dirty) + len(self._refused)

    def step(self) -> float:
        clock = self.context.clock
        if clock.now() < self._retry_at:
            self.settled = True
            return self._retry_at - clock.now()
        try:
            pause = self._work()
        except NotLeading:
            self.settled = self.failed = True
            return 0.5
        except ProviderError as error:
            self._failures += 1
            self._retry_at = clock.now() + clock.backoff(self._failures, *_ZONE_RETRY)
            self.context.board.post(self, [Problem(self.label, Reason.PROVIDER_ERROR, str(error))])
            self.settled = self.failed = True
            return self._retry_at - clock.now()
        self._failures, self.failed = 0, False
        self.context.board.post(self, ())
        return pause

    @abstractmethod
    def reread(self) -> Iterable[str]:
        """Read all that this lane keeps, and return the names that need a plan."""

    @abstractmethod
    def plan_all(self, names: set[str]) -> Iterator[tuple[str, Plan]]:
        """The plan for each of these names, and for any that the lane has put off."""

    def has_work(self) -> bool:
        return bool(self._dirty) or not self.has_passed

    def must_wait(self) -> bool:
        return False

    def _work(self) -> float:
        clock, controller = self.context.clock, self.context.settings.controller
        interval = min(controller.interval, _HELD_REREAD) if self.held else controller.interval
        if clock.now() >= self._read_at + interval:
            self.mark(self.reread())
            self._read_at = clock.now()
        self._check_unsure()
        if not self.sources_ready:
            return self._read_at + interval - clock.now()
        self._mark_due()
        if self.has_work():
            if clock.now() < self._pass_at:
                return self._pass_at - clock.now()
            if self.must_wait():
                return _POLL
            self._pass()
        with self._lock:
            self.settled = not self.has_work()
        if not self.settled:
            return max(self._pass_at - clock.now(), _POLL if self.must_wait() else 0.0)
        retries = [retry_at for _, retry_at, _, _ in self._refused.values()]
        return min(self._read_at + interval, self._late_at, *retries) - clock.now()

    def _check_unsure(self) -> None:
        """Find out what became of writes that got no answer: at once, and again later."""
        client, now = self.client, self.context.clock.now()
        if client.unsure:
            self.mark({change.name for change in client.unsure} | client.reread(client.unsure))
            self._late += client.unsure
            self._late_at = now + _LATE_WRITE
            client.unsure = []
        elif now >= self._late_at:
            self.mark({change.name for change in self._late} | client.reread(self._late))
            self._late, self._late_at = [], math.inf

    def _mark_due(self) -> None:
        now, revision = self.context.clock.now(), self.ledger.doubts_revision
        due = {name for name, (_, retry_at, _, _) in self._refused.items() if retry_at <= now}
        if revision != self._doubts_revision:
            due |= self._doubted
            self._doubts_revision = revision
        if due:
            with self._lock:
                self._dirty |= due

    def _pass(self) -> None:
        context = self.context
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
        if not changes:
            return set()
        context, again = self.context, set()
        try:
            for batch in self.client.batches(changes):
                result = self.client.write(batch, urgent=self.urgent)
                self.progress()
                again |= result.outdated
                for change in batch:
                    if change.name in result.rejected:
                        self._refuse(change, result.rejected[change.name])
                    elif change.name not in result.outdated:
                        self._written(change)
                    elif last_try:
                        self._refuse(change, "another writer keeps changing it; stop that writer")
        except BaseException:
            self.mark({change.name for change in changes} | again)
            raise
        finally:
            self._pass_at = (
                context.clock.now() + context.settings.controller.min_event_sync_interval
            )
        return again

    def _record(self, name: str, plan: Plan) -> Change | None:
        """Note all that a plan says about a name, and return its change if it may go out now."""
        change, problems, doubt = plan.change, plan.problems, plan.doubt
        if plan.owned:
            self.owned.add(name)
        else:
            self.owned.discard(name)
        self.held.pop(name, None)
        self._doubted.discard(name)
        if doubt and not doubt.needs_release:
            self._doubted.add(name)
            message = f"{name} keeps its last good records, because {doubt.cause}"
            problems += (Problem(doubt.source or self.label, doubt.reason, message, name),)
        elif doubt and change and not self.context.options.release_held:
            self.held[name], change = change, None
            message = f"a change to {name} is held, because {doubt.cause}; {RELEASE_HINT}"
            problems += self._on_sources(name, Reason.HELD, message)
        if refused := self._refused.get(name):
            _, retry_at, refused_change, words = refused
            if change != refused_change:
                del self._refused[name]
            else:
                problems += self._on_sources(name, Reason.REJECTED, words)
                change = change if retry_at <= self.context.clock.now() else None
        self.context.board.post((self, name), problems)
        return change

    def _refuse(self, change: Change, words: str) -> None:
        name, clock = change.name, self.context.clock
        count = self._refused[name][0] + 1 if name in self._refused else 1
        words = f"{self.zone.provider} refused the change to {name}: {words}"
        self._refused[name] = count, clock.now() + clock.backoff(count, *_NAME_RETRY), change, words
        self._replan_quietly(name)

    def _written(self, change: Change) -> None:
        name = change.name
        self.planner.note_written(name)
        if change.new:
            self.owned.add(name)
        else:
            self.owned.discard(name)
        if self._refused.pop(name, None):
            self._replan_quietly(name)

    def _replan_quietly(self, name: str) -> None:
        """Bring a name's problems up to date. Anything that is left to write waits for a pass."""
        if self._record(name, self.planner.plan(name, self.context.zones.router)):
            self.mark([name])

    def _on_sources(self, name: str, reason: Reason, message: str) -> tuple[Problem, ...]:
        sources = {str(want.source) for want in self.ledger.wants(name)} or {self.label}
        return tuple(Problem(source, reason, message, name) for source in sources)
