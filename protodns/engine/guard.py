"""The deletion guard: it holds back a start that would delete or retarget many names at once.

Each start, and each return of a kind or a zone, begins a count. Every zone concerned adds its
destructive changes to it. Those that arise as events are not counted and not held.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.problems import Reason
from protodns.model.records import Zone
from protodns.planner.holds import HoldReason
from protodns.planner.objects import Plan
from protodns.zones.matcher import ZoneMatcher

MOST_NAMES = 10
MOST_SHARE = 0.3
# How long a zone's few deletions wait to be counted with those of slower zones.
_WAIT_FOR_OTHERS = 5.0


class Count(Struct, eq=False):
    """One count of several zones. A name in twin zones is one name."""

    # The zones that have not been counted.
    awaited: set[Zone]
    destructive: set[str] = field(default_factory=set)
    owned: set[str] = field(default_factory=set)
    # Each zone's destructive and owned names, and when they were counted.
    tallies: dict[Zone, tuple[int, int, float]] = field(default_factory=dict)


class DeletionGuard:
    """It holds a zone's changes for that zone's own figures, or for those of all zones."""

    def __init__(self, clock: Clock, providers: Iterable[str], matcher: ZoneMatcher) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._unlisted = set(providers)
        # The latest count that each zone takes part in.
        self.counts: dict[Zone, Count] = {}
        # The zones that plans must go by. New ones take effect together with their count.
        self.matcher = matcher

    def note_listed(self, provider: str) -> None:
        with self._lock:
            self._unlisted.discard(provider)

    def leave(self, zone: Zone) -> None:
        self.excuse(zone)
        self.counts.pop(zone, None)

    def excuse(self, zone: Zone) -> None:
        """Do not wait for a zone that is failing."""
        with self._lock:
            if count := self.counts.get(zone):
                count.awaited.discard(zone)

    def count_of(self, zone: Zone) -> Count | None:
        with self._lock:
            return self.counts.get(zone)

    def start_count(self, zones: Collection[Zone], matcher: ZoneMatcher | None = None) -> None:
        with self._lock:
            self.matcher = matcher or self.matcher
            self.counts |= dict.fromkeys(zones, Count(set(zones)))

    def add(
        self, count: Count, zone: Zone, destructive: Collection[str], owned: Collection[str]
    ) -> None:
        with self._lock:
            count.awaited.discard(zone)
            count.destructive.update(destructive)
            count.owned.update(owned)
            count.tallies[zone] = len(destructive), len(owned), self._clock.now()

    def verdict(self, zone: Zone) -> str | None:
        """Why the zone's destructive changes are held; empty if they are not; None if undecided."""
        with self._lock:
            count = self.counts.get(zone)
            if count is None or zone not in count.tallies:
                return None
            destructive, owned, counted_at = count.tallies[zone]
            if cause := _cause(destructive, owned):
                return cause
            if (
                count.awaited or self._unlisted
            ) and self._clock.now() < counted_at + _WAIT_FOR_OTHERS:
                return None
            return _cause(len(count.destructive), len(count.owned))


class ZoneGuard:
    """One zone's part in the guard. Only that zone's reconciler uses it."""

    def __init__(self, guard: DeletionGuard, zone: Zone) -> None:
        self._guard = guard
        self._zone = zone
        self._counted_in: Count | None = None
        # Destructive changes that wait for the verdict, and those that it holds, with its cause.
        self._undecided: set[str] = set()
        self._created: set[str] = set()
        self._held: dict[str, str] = {}
        # Names that the count could not judge, because their objects' kind was unavailable.
        self._uncounted: dict[str, HoldReason] = {}

    @property
    def needs_count(self) -> bool:
        return self._guard.count_of(self._zone) is not self._counted_in or not self._counted_in

    @property
    def is_waiting(self) -> bool:
        return bool(self._undecided)

    def leave(self) -> None:
        self._guard.leave(self._zone)

    def excuse(self) -> None:
        self._guard.excuse(self._zone)

    def count_again(self) -> None:
        self._guard.start_count([self._zone])

    def release(self, name: str) -> None:
        self._held.pop(name, None)

    @contextmanager
    def counting(self, owned: Collection[str]) -> Iterator[Callable[[str, Plan], None]]:
        """Make the zone's plans within this, and show each to the function that it gives.

        They count only if a count is due. One that begins meanwhile needs plans of its own.
        """
        count = self._guard.count_of(self._zone)
        if count is None or count is self._counted_in:
            yield lambda name, plan: None
            return
        self._undecided, self._uncounted = set(), {}
        yield self._count
        self._counted_in = count
        # Names that events have just created would make the share of the others look small.
        earlier, self._created = set(owned) - self._created, set()
        self._guard.add(count, self._zone, self._undecided, earlier | self._undecided)

    def note_created(self, name: str) -> None:
        if self._counted_in is None:
            self._created.add(name)

    def take_decided(self) -> set[str]:
        """The names that waited for the verdict, once it is there."""
        cause = self._guard.verdict(self._zone) if self._undecided else None
        if cause is None or self.needs_count:
            return set()
        decided, self._undecided = self._undecided, set()
        if cause:
            self._held.update(dict.fromkeys(decided, cause))
        return decided

    def apply(self, name: str, plan: Plan, *, explained: bool) -> Plan:
        """A destructive plan, as far as it may go. One that an event explains needs no count."""
        if name in self._uncounted:
            # Its kind is coming back page by page. The next count, after the last page, judges it.
            return replace(plan, change=None, hold=self._uncounted[name])
        if cause := self._held.get(name):
            is_held_already = plan.hold is not None and plan.hold.needs_release
            return plan if is_held_already else replace(plan, hold=HoldReason(Reason.HELD, cause))
        waits = name in self._undecided or (self.needs_count and not explained)
        return replace(plan, change=None) if waits else plan

    def _count(self, name: str, plan: Plan) -> None:
        if plan.destructive and name not in self._held:
            self._undecided.add(name)
        elif plan.hold and plan.hold.reason is Reason.SOURCE_UNAVAILABLE:
            self._uncounted[name] = plan.hold


def _cause(destructive: int, owned: int) -> str:
    if destructive <= MOST_NAMES or destructive <= MOST_SHARE * owned:
        return ""
    return f"{destructive} of {owned} owned names were found unwanted or retargeted at once"
