"""What a running process tells of itself: its problems, its counts, and signs of life."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from protodns.model.problems import Problem, Reason

# Set by the worker whose step this thread is taking.
listener: ContextVar[Callable[[], None]] = ContextVar("heartbeat", default=lambda: None)
# Values by their labels.
Series = dict[tuple[str, ...], float]
# A metric's name without the prefix, its help text, and the function that reads it.
Gauges = Mapping[str, tuple[str, Callable[[], float]]]
# Name: label names, and help. A name that ends in `_total` is a counter, any other a gauge.
METRICS: dict[str, tuple[tuple[str, ...], str]] = {
    "provider_calls_total": (("provider", "call", "result"), "Calls to a provider."),
    "plans_total": (("provider", "zone"), "Passes of the planner over a zone's changed names."),
    "changes_total": (("provider", "zone"), "Names written."),
    "owned_names": (("provider", "zone"), "Names that carry this owner's marker."),
    "pending_names": (("provider", "zone"), "Names with a change that is not written yet."),
    "held_names": (("provider", "zone"), "Names whose change is held."),
    "shared_claims": (
        ("provider", "zone", "owner", "state"),
        "Each cluster's claims on the names that this one shares.",
    ),
    "failovers_total": (
        ("provider", "zone", "owner"),
        "Claims of that cluster which this one has withdrawn or evicted.",
    ),
    "api_addresses": (("provider", "zone", "name"), "Addresses in an API name."),
}
log = logging.getLogger(__name__)
# Of the problems that appear together, so that one object cannot flood the log.
_MOST_LOGGED = 100
_NONE: frozenset[Problem] = frozenset()


def beat() -> None:
    listener.get()()


class Stats:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, Series] = defaultdict(lambda: defaultdict(int))
        self._gauges: dict[str, Callable[[], Series]] = {}

    def count(self, name: str, *labels: str, by: int = 1) -> None:
        with self._lock:
            self._values[name][labels] += by

    def gauge(self, name: str, measure: Callable[[], Series]) -> None:
        """A gauge is measured when it is read, so it cannot outlive what it measures."""
        self._gauges[name] = measure

    def read(self, name: str) -> Series:
        if measure := self._gauges.get(name):
            return measure()
        with self._lock:
            return dict(self._values[name])


class Status(Struct, kw_only=True):
    """What a daemon's pages show. The defaults are those of one that is still starting."""

    healthy: Callable[[], bool] = lambda: True
    ready: Callable[[], bool] = lambda: False
    stats: Callable[[], Stats | None] = lambda: None
    problems: Callable[[], Iterable[Problem]] = tuple
    stalled_for: Callable[[], float] = lambda: 0.0
    gauges: Gauges = {}
    # Further metrics, as those of prometheus_client.
    more: Callable[[], Iterable[Any]] = tuple


class ProblemBoard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._posted: dict[Hashable, frozenset[Problem]] = {}
        # Twin zones often have the same problem with a name.
        self._counts: Counter[Problem] = Counter()
        self._sorted: list[Problem] | None = None

    def post(self, topic: Hashable, problems: Iterable[Problem]) -> None:
        """Replace all problems of a topic."""
        now = frozenset(problems)
        if now == self._posted.get(topic, _NONE):
            return
        with self._lock:
            before, self._sorted = self._posted.pop(topic, _NONE), None
            if now:
                self._posted[topic] = now
            appeared = sorted(problem for problem in now - before if problem not in self._counts)
            self._counts.update(now - before)
            for problem in before - now:
                self._counts[problem] -= 1
                if not self._counts[problem]:
                    del self._counts[problem]
        if unlogged := appeared[_MOST_LOGGED:]:
            log.warning("%s has %d more problems than follow", unlogged[0].source, len(unlogged))
        for problem in appeared[:_MOST_LOGGED]:
            fields = {"source": problem.source, "reason": problem.reason, "name": problem.name}
            # What follows from another problem would repeat it for each name that it concerns.
            is_consequence = problem.reason is Reason.KEPT_LAST_GOOD or (
                problem.reason is Reason.SOURCE_UNAVAILABLE and "/" in problem.source
            )
            level = logging.DEBUG if is_consequence else logging.WARNING
            log.log(level, "%s", problem, extra={"fields": fields})

    def withdraw(self, author: Hashable) -> None:
        """Drop the topic `author`, and every topic `(author, ...)`."""
        with self._lock:
            topics = [t for t in self._posted if (t[0] if isinstance(t, tuple) else t) is author]
        for topic in topics:
            self.post(topic, ())

    def problems(self) -> list[Problem]:
        """The same list for as long as nothing changes. Do not modify it."""
        with self._lock:
            if self._sorted is None:
                self._sorted = sorted(self._counts)
            return self._sorted
