"""In which order work is done: priorities, fairness between namespaces, and a zone's names."""

import heapq
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from enum import Enum
from typing import Generic, TypeVar

from protodns.engine.workers import Worker
from protodns.model.clock import Clock
from protodns.model.records import grouped

T = TypeVar("T", bound=Hashable)

# How many names a namespace may send ahead of the backlog: at once, and then each second.
_EVENT_BURST = 32
_EVENTS_PER_SECOND = 4.0
# After this many turns of events in a row, the backlog gets one.
_EVENT_STREAK = 3
# Names that need no change fill no batch, so these bound how long one turn can take.
_MOST_NAMES = 2000
_LONGEST_TURN = 0.25


class FairQueue(Generic[T]):
    """A queue without repeats, in which the namespaces take turns. It is not thread-safe."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()
        self._namespace_of: dict[T, str] = {}
        # The namespace that last began to wait.
        self.latest = ""

    def __len__(self) -> int:
        return len(self._namespace_of)

    def add(self, items: Iterable[T], namespace: str, *, first: bool = False) -> None:
        """With `first` they go ahead of their namespace's other items."""
        for item in reversed(list(items)) if first else items:
            if first:
                self.discard(item)
            if item not in self._namespace_of:
                if namespace not in self._waiting:
                    self._waiting[namespace], self.latest = OrderedDict(), namespace
                self._namespace_of[item], self._waiting[namespace][item] = namespace, None
            if first:
                self._waiting[namespace].move_to_end(item, last=False)

    def discard(self, item: T) -> None:
        if (namespace := self._namespace_of.pop(item, None)) is not None:
            del self._waiting[namespace][item]
            if not self._waiting[namespace]:
                del self._waiting[namespace]

    def pop(self, skip: Collection[str] = ()) -> T | None:
        """The next item of the next namespace that is not in `skip`."""
        for namespace, waiting in self._waiting.items():
            if namespace not in skip:
                self._waiting.move_to_end(namespace)
                self.discard(item := next(iter(waiting)))
                return item
        return None


class EventAllowance:
    """A token bucket for each namespace. A flood of its events counts as its own backlog."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # When each namespace's bucket will be full again.
        self._full_at: dict[str, float] = {}

    def take(self, namespace: str, names: int) -> bool:
        now = self._clock.now()
        full_at = max(now, self._full_at.get(namespace, now)) + names / _EVENTS_PER_SECOND
        if full_at > now + _EVENT_BURST / _EVENTS_PER_SECOND:
            return False
        if len(self._full_at) > 10_000:
            self._full_at = {name: at for name, at in self._full_at.items() if at > now}
        self._full_at[namespace] = full_at
        return True


class Lane(Enum):
    EVENTS = "events"
    # Shared names whose targets may have to leave or return.
    FAILOVER = "failover"
    BACKLOG = "backlog"
    # Rejected names that are due. They go apart, so that they spoil no other batch.
    RETRIES = "retries"


class Turn:
    """The names for one batch. They leave their lane one by one, as they are planned."""

    def __init__(self, lane: Lane | None, names: Iterable[str] = ()) -> None:
        """Without a lane, they are a part of a batch that was refused."""
        self.lane = lane
        self.is_search = lane is None
        self.taken: list[str] = []
        self._names = names

    def __bool__(self) -> bool:
        return bool(self._names)

    def __iter__(self) -> Iterator[str]:
        for name in self._names:
            self.taken.append(name)
            yield name


class NameQueue:
    """The names of one zone that need a new plan. Any thread may add to it."""

    consumer: Worker  # It sets this before any name is added.

    def __init__(
        self,
        clock: Clock,
        namespace_of: Callable[[str], str] = lambda name: "",
        gathering: float = 0.0,
    ) -> None:
        """After a batch that empties it, changes are gathered for `gathering` seconds."""
        self._clock = clock
        self._namespace_of = namespace_of
        self._gathering = gathering
        self._lock = threading.Lock()
        self._lanes = {lane: FairQueue[str]() for lane in Lane}
        self._was_woken = self._was_emptied = False
        self._gather_until = -math.inf
        self._event_streak = 0
        # Names that time alone gives a new plan. An entry of the heap counts if `_later` has it.
        self._later: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def has(self, *lanes: Lane) -> bool:
        return any(self._lanes[lane] for lane in lanes)

    @property
    def latest_namespace(self) -> str:
        return (self._lanes[Lane.EVENTS] or self._lanes[Lane.BACKLOG]).latest

    def wake(self) -> None:
        """There is work. The consumer does not go idle before it has taken another step."""
        with self._lock:
            self._was_woken = True
            self.consumer.idle = False
        self.consumer.wake()

    def add(
        self,
        names: Iterable[str],
        lane: Lane,
        namespace: str | None = None,
        *,
        first: bool = False,
        at_once: bool = False,
    ) -> None:
        """`first` ones go ahead of their namespace's others. `at_once` ends the gathering."""
        by_namespace = grouped(
            names, self._namespace_of if namespace is None else lambda _: namespace
        )
        if not by_namespace:
            return
        with self._lock:
            for space, added in by_namespace.items():
                self._lanes[lane].add(added, space, first=first)
            self._gather_until = -math.inf if at_once else self._gather_until
        self.wake()

    def retry(self, names: Iterable[str]) -> None:
        # In a new order each time, so that no good name is always beside a bad one.
        self.add(sorted(names, key=lambda _: self._clock.jitter(1)), Lane.RETRIES, at_once=True)

    def add_later(self, name: str, seconds: float) -> None:
        """Only the consumer may call this."""
        due = self._clock.now() + seconds
        if due < self._later.get(name, math.inf):
            self._later[name] = due
            heapq.heappush(self._timers, (due, name))

    def discard(self, names: Iterable[str], lane: Lane) -> None:
        with self._lock:
            for name in names:
                self._lanes[lane].discard(name)

    def gathering(self) -> float:
        """The seconds for which changes are still collected, so that a burst costs few requests."""
        return max(0.0, self._gather_until - self._clock.now())

    def begin_step(self) -> None:
        due, now = [], self._clock.now()
        while self._timers and self._timers[0][0] <= now:
            at, name = heapq.heappop(self._timers)
            if self._later.get(name) == at:
                due.append(name)
                del self._later[name]
        self.add(due, Lane.BACKLOG)
        self._was_woken = False

    def end_step(self, *, is_idle: bool) -> None:
        with self._lock:
            self.consumer.idle = is_idle and not self._was_woken

    def seconds_until_due(self, lanes: Collection[Lane]) -> float:
        timer = self._timers[0][0] - self._clock.now() if self._timers else math.inf
        return min(timer, self.gathering()) if self.has(*lanes) else timer

    def next_turn(self, lanes: Collection[Lane]) -> Turn:
        waiting = [lane for lane in Lane if lane in lanes and self._lanes[lane]]
        if not waiting or self.gathering():
            return Turn(Lane.EVENTS)
        is_overdue = waiting[0] is Lane.EVENTS and self._event_streak >= _EVENT_STREAK
        lane = waiting[is_overdue and len(waiting) > 1]
        self._event_streak = self._event_streak + 1 if lane is Lane.EVENTS else 0
        return Turn(lane, self._take(lane, ()))

    def events_beside(self, namespaces: Collection[str]) -> Turn:
        """A turn for the events of all other namespaces."""
        return Turn(Lane.EVENTS, list(self._take(Lane.EVENTS, namespaces)))

    def end_turn(self, turn: Turn, left_over: Collection[str], *, has_batch: bool) -> None:
        self.add(left_over, turn.lane or Lane.BACKLOG)
        if has_batch and self._was_emptied and not left_over:
            self._gather_until = self._clock.now() + self._gathering

    def _take(self, lane: Lane, skip: Collection[str]) -> Iterator[str]:
        deadline, self._was_emptied = self._clock.now() + _LONGEST_TURN, False
        others = [queue for other, queue in self._lanes.items() if other is not lane]
        taken: set[str] = set()
        while len(taken) < _MOST_NAMES and not self._was_emptied:
            with self._lock:
                if (name := self._lanes[lane].pop(skip)) is None:
                    return
                if name in taken:  # It has changed again, and a batch holds a name only once.
                    self._lanes[lane].add([name], self._namespace_of(name))
                    return
                for queue in filter(None, others):
                    queue.discard(name)
                self._was_emptied = not (self._lanes[lane] or any(others))
            taken.add(name)
            yield name
            if self._clock.now() > deadline:
                return
