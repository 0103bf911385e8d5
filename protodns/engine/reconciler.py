"""The zone reconciler for the names that objects ask for. It plans only those that changed."""

import math
import threading
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct

from protodns.engine.release import release_blocker
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.planner.admission import Admission
from protodns.planner.holds import RELEASE_HINT
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan
from protodns.planner.placement import ZonePlanner
from protodns.planner.transaction import Transaction
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context
from protodns.runtime.reconciler import ZoneReconciler

# While changes are held, `protodns release` may write them, so the zone is read this often.
_HELD_REREAD = 60.0
_CONTESTED = "another writer keeps changing it; stop that writer"


class HeldChange(Struct, frozen=True, gc=False):
    change: Change
    cause: str


class ObjectReconciler(ZoneReconciler):
    def __init__(self, context: Context, zone: Zone, index: DesiredStateIndex) -> None:
        super().__init__(ZoneClient(context, zone), str(zone))
        self.index = index
        self.admission = Admission(context.settings)
        self.planner = ZonePlanner(
            context.settings, self.client.facts, index, derived_owner=context.options.derived_owner
        )
        self.owned: set[str] = set()
        self.held: dict[str, HeldChange] = {}
        # Whether the sources are listed, whether any object has asked for a name here, and
        # whether every name has been planned at least once.
        self.sources_ready = self.was_asked = self.has_synced = False
        self._lock = threading.Lock()
        self._queue: dict[str, None] = {}
        # Rejected names whose backoff has ended. They go in batches of their own.
        self._retries: set[str] = set()
        self._read_at = self._gather_until = -math.inf

    @abstractmethod
    def read(self) -> bool:
        """Read all that this reconciler keeps. False if it must wait, and will be woken."""

    @abstractmethod
    def plan_name(self, name: str) -> Plan: ...

    def prepare(self, names: Collection[str]) -> None:
        """These names are about to be planned."""

    def wait_before_planning(self) -> float:
        """The seconds for which the queue must wait for something else."""
        return 0.0

    def has_work(self) -> bool:
        return bool(self._queue or self._retries)

    def enqueue(self, names: Iterable[str]) -> None:
        """Say that these names need a plan."""
        if added := dict.fromkeys(names):
            with self._lock:
                self._queue |= added
                self.was_asked, self.idle = True, False
            self.wake()

    def dequeue(self, names: Collection[str]) -> None:
        with self._lock:
            self._queue = {name: None for name in self._queue if name not in names}

    def begin(self) -> None:
        """The sources are listed, or they or the zones have changed: plan everything."""
        with self._lock:
            self.sources_ready, self.idle = True, False
        self.wake()

    def pending(self) -> int:
        return len(self._queue) + len(self.rejections)

    def refresh(self) -> None:
        if self.context.clock.now() >= self._next_read() and self.read():
            self._read_at = self.context.clock.now()

    def requeue(self, names: Collection[str]) -> None:
        self._retries.update(name for name in names if name in self.rejections)
        self.enqueue(name for name in names if name not in self.rejections)
        self._gather_until = -math.inf

    def plan(self, only: Collection[str] | None) -> Sequence[Transaction]:
        if only is not None:
            return self._fill_batch(list(only))
        if self._pause():
            return ()
        started = self.context.clock.now()
        if self._queue:
            with self._lock:
                names, self._queue = sorted(self._queue), {}
        else:
            # In a new order each time, so that no good one is always beside a bad one.
            names = sorted(sorted(self._retries), key=lambda _: self.context.clock.jitter(1))
            self._retries = set()
        batch = self._fill_batch(names) if names else ()
        # Events that follow a write are gathered. A run that ends when idle has none to wait for.
        if batch and not self._queue and self.context.journal is None:
            self._gather_until = started + self.context.settings.controller.min_event_sync_interval
        return batch

    def rest(self) -> float:
        now = self.context.clock.now()
        until_read = math.inf if self._next_read() <= now else self._next_read() - now
        with self._lock:
            is_ready = self.sources_ready and self._read_at > -math.inf
            self.idle = is_ready and not self.has_work()
            self.has_synced |= self.idle
        return min(self._pause(), until_read) if is_ready and not self.idle else until_read

    def on_written(self, batch: Sequence[Transaction]) -> None:
        for transaction in batch:
            self.planner.note_written(transaction.name)
            self._set_owned(transaction.name, bool(transaction.changes[0].new))

    def on_rejected(self, names: Collection[str]) -> None:
        self.enqueue(names)  # The new plan reports the rejection.
        self._gather_until = -math.inf

    def record(self, name: str, plan: Plan) -> Change | None:
        """Note all that a plan says about a name, and return its change if it may go out now."""
        change, problems, hold = plan.change, plan.problems, plan.hold
        self._set_owned(name, plan.owned)
        self.held.pop(name, None)
        if hold and not hold.needs_release:
            message = f"{name} keeps its last good records, because {hold.cause}"
            problems += (Problem(hold.source or self.label, hold.reason, message, name),)
        elif hold and change and (why := self._why_held(change, hold.cause)):
            self.held[name], change = HeldChange(change, hold.cause), None
            problems += self._on_objects(name, Reason.HELD, f"a change to {name} is held, {why}")
        if name in self.rejections:
            if change is None:
                del self.rejections[name]
            elif not self.is_due(Transaction((change,))):
                change = None
            if rejection := self.rejections.get(name):
                cause = rejection.cause or _CONTESTED
                message = f"{self.zone.provider} refused the change to {name}: {cause}"
                problems += self._on_objects(name, Reason.REJECTED, message)
        self.context.board.post((self, name), problems)
        return change

    def _fill_batch(self, names: list[str]) -> list[Transaction]:
        """Plan names until a batch is full. Those that are left go back to the queue."""
        self.context.stats.count("plans_total", self.zone.provider, self.zone.id)
        left = iter(names)
        try:
            self.prepare(names)
            batch, too_many = self.client.fill_batch(self._changes(left))
        except BaseException:
            self.requeue(names)
            raise
        if too_many:
            self.requeue([too_many.name, *left])
        return batch

    def _changes(self, names: Iterable[str]) -> Iterator[Change]:
        for name in names:
            if change := self.record(name, self.plan_name(name)):
                yield change

    def _pause(self) -> float:
        if not self.sources_ready or self._read_at == -math.inf:
            return math.inf
        gathering = self._gather_until - self.context.clock.now()
        return gathering if gathering > 0 else self.wait_before_planning()

    def _next_read(self) -> float:
        interval = self.context.settings.controller.interval
        return self._read_at + (min(interval, _HELD_REREAD) if self.held else interval)

    def _why_held(self, change: Change, cause: str) -> str:
        if not self.context.options.release_held:
            return f"because {cause}; {RELEASE_HINT}"
        blocker = release_blocker(self.context, self.admission, change)
        return blocker and f"although it was released, because {blocker}"

    def _set_owned(self, name: str, owned: bool) -> None:
        if owned:
            self.owned.add(name)
        else:
            self.owned.discard(name)

    def _on_objects(self, name: str, reason: Reason, message: str) -> tuple[Problem, ...]:
        sources = {str(item.source) for item in self.index.desired(name)} or {self.label}
        return tuple(Problem(source, reason, message, name) for source in sources)
