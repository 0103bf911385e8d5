"""The parts of the work queue: its priorities, and fairness between namespaces."""

from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Hashable, Iterable
from enum import IntEnum
from itertools import islice
from typing import Generic, TypeVar

from protodns.model.clock import Clock

T = TypeVar("T", bound=Hashable)

# How many names a namespace may send ahead of the backlog: at once, and then each second.
_EVENT_BURST = 32
_EVENTS_PER_SECOND = 4.0


class Priority(IntEnum):
    """Each has threads of its own for each provider, so that none can crowd another out."""

    # The control plane's names, and the few workers that are not tied to a zone.
    URGENT = 0
    # Changes that arrived as events.
    EVENT = 1
    # The start's backlog, large changes, repairs and retries.
    BACKLOG = 2
    LISTING = 3
    # Listings of zones that no object has a name in.
    SWEEP = 4
    # Zones whose last request failed. Theirs may hang until its deadline.
    FAILING = 5


class FairQueue(Generic[T]):
    """A queue without repeats, in which the namespaces take turns. It is not thread-safe."""

    def __init__(self) -> None:
        # A removed item stays in its deque, and is skipped when its turn comes.
        self._waiting: OrderedDict[str, deque[T]] = OrderedDict()
        self._namespace_of: dict[T, str] = {}
        self._sizes: Counter[str] = Counter()
        # The namespace that last began to wait.
        self.latest = ""

    def __len__(self) -> int:
        return len(self._namespace_of)

    def __contains__(self, item: T) -> bool:
        return item in self._namespace_of

    def add(self, items: Iterable[T], namespace: str, *, first: bool = False) -> None:
        """With `first` they go ahead of their namespace's other items."""
        items = list(items)
        for item in items if first else ():
            self.discard(item)
        if added := [item for item in dict.fromkeys(items) if item not in self._namespace_of]:
            self._namespace_of.update(dict.fromkeys(added, namespace))
            self._sizes[namespace] += len(added)
            if namespace not in self._waiting:
                self._waiting[namespace], self.latest = deque(), namespace
            waiting = self._waiting[namespace]
            if first:
                waiting.extendleft(reversed(added))
            else:
                waiting.extend(added)

    def discard(self, item: T) -> None:
        namespace = self._namespace_of.pop(item, None)
        if namespace is not None:
            self._sizes[namespace] -= 1
            if not self._sizes[namespace]:
                del self._sizes[namespace], self._waiting[namespace]

    def peek(self, count: int) -> list[T]:
        """About the next `count` items, and perhaps some that have been removed."""
        each = count // len(self._waiting) + 1 if self._waiting else 0
        return [
            item
            for waiting in islice(self._waiting.values(), count)
            for item in islice(waiting, each)
        ]

    def pop(self, skip: Collection[str] = ()) -> T | None:
        """The next item of the next namespace that is not in `skip`."""
        for namespace in self._waiting:
            if namespace not in skip:
                break
        else:
            return None
        self._waiting.move_to_end(namespace)
        waiting = self._waiting[namespace]
        while self._namespace_of.get(item := waiting.popleft()) != namespace:
            pass
        self.discard(item)
        return item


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
