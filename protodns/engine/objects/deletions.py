"""The deletion policy: whether a destructive change is written, waits or is held.

Each listing of the cluster or of a zone that reveals a change begins a count. Every zone concerned
adds its destructive changes to it. Those that arise as events are not counted and not held.
"""

import threading
from collections.abc import Collection, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.engine.objects.identity import ClusterRecord
from protodns.model.clock import Clock
from protodns.model.problems import Reason
from protodns.model.records import Zone
from protodns.planner.objects.holds import HoldReason
from protodns.planner.objects.names import Plan
from protodns.planner.objects.placement import ZonePlanner
from protodns.registry.matcher import ZoneMatcher

MOST_NAMES = 10
MOST_SHARE = 0.3
# How long a zone's few deletions wait to be counted with those of slower zones.
_WAIT_FOR_OTHERS = 5.0
UNEXPLAINED = HoldReason(
    Reason.HELD,
    "no object here explains any of this owner's names, so they may be another cluster's",
)
_CONTESTED = HoldReason(
    Reason.SHARED_OWNER_ID,
    "two clusters have written here with this owner id, and no object here has had it",
)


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

    def __init__(self, clock: Clock, matcher: ZoneMatcher) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        # Whether every provider has been asked for its zones.
        self.knows_all_zones = False
        # The latest count that each zone takes part in.
        self.counts: dict[Zone, Count] = {}
        # The zones that plans must go by. New ones take effect together with their count.
        self.matcher = matcher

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
            is_partial = count.awaited or not self.knows_all_zones
            if is_partial and self._clock.now() < counted_at + _WAIT_FOR_OTHERS:
                return None
            return _cause(len(count.destructive), len(count.owned))


def _cause(destructive: int, owned: int) -> str:
    if destructive <= MOST_NAMES or destructive <= MOST_SHARE * owned:
        return ""
    return f"{destructive} of {owned} owned names were found unwanted or retargeted at once"


class DeletionPolicy:
    """A change that an event explains is written. What a listing reveals is counted first."""

    def __init__(self, guard: DeletionGuard, planner: ZonePlanner, record: ClusterRecord) -> None:
        self._guard = guard
        self._planner = planner
        self._record = record
        self._zone = planner.zone
        self._counted_in: Count | None = None
        # The names whose objects we have seen change, until that is written. Any thread may add.
        self.events: set[str] = set()
        # Where no cluster is recorded: the names that our objects are known to have had.
        self._explained: set[str] = set()
        # Destructive changes that wait for the verdict, and those that it holds, with its cause.
        self.undecided: set[str] = set()
        self.held: dict[str, str] = {}
        self._created: set[str] = set()

    @property
    def needs_count(self) -> bool:
        return self._guard.count_of(self._zone) is not self._counted_in or not self._counted_in

    def note_written(self, name: str, *, created: bool) -> None:
        self.events.discard(name)
        if created and self._counted_in is None:
            self._created.add(name)

    def begin_count(self) -> Count:
        """Call it before the zone's plans are made. A later count needs plans of its own."""
        if not self.needs_count or self._guard.count_of(self._zone) is None:
            self._guard.start_count([self._zone])
        return self._guard.counts[self._zone]

    def count(self, count: Count, plans: Mapping[str, Plan]) -> None:
        if self._record.is_unsettled:
            unsigned = [n for n, plan in plans.items() if plan.owned and self._is_unsigned(n, plan)]
            is_ours = not unsigned or bool(self._explained)
            self._record.is_entitled = is_ours and not self._record.has_conflict
        destructive = {name for name, plan in plans.items() if plan.destructive}
        self.undecided = destructive.difference(self.events.copy(), self.held)
        self._counted_in = count
        # Names that events have just created would make the share of the others look small.
        owned = {name for name, plan in plans.items() if plan.owned}
        earlier, self._created = owned - self._created, set()
        self._guard.add(count, self._zone, self.undecided, earlier | self.undecided)

    def take_decided(self) -> set[str]:
        """The names that waited for the verdict, once it is there."""
        cause = self._guard.verdict(self._zone) if self.undecided else None
        if cause is None or self.needs_count:
            return set()
        decided, self.undecided = self.undecided, set()
        if cause:
            self.held.update(dict.fromkeys(decided, cause))
        return decided

    def apply(self, name: str, plan: Plan) -> Plan:
        """The plan, as far as it may go now."""
        is_event = name in self.events
        if not (plan.destructive or (plan.hold and plan.hold.needs_release)):
            self.held.pop(name, None)
        if not plan.change and is_event:
            self.events.discard(name)
        is_held_already = plan.hold is not None and plan.hold.needs_release
        if name in self.held:
            held = HoldReason(Reason.HELD, self.held[name])
            return plan if is_held_already else replace(plan, hold=held)
        if plan.destructive and not is_event and (self.needs_count or name in self.undecided):
            return replace(plan, change=None)
        if self._record.is_unsettled and plan.owned and self._is_unsigned(name, plan):
            if name in self._explained or not plan.change or is_held_already:
                return plan
            if self._record.has_conflict:
                return replace(plan, change=None, hold=_CONTESTED)
            if not self._counted_in:
                return replace(plan, change=None)
            return replace(plan, hold=UNEXPLAINED)
        return plan

    def _is_unsigned(self, name: str, plan: Plan) -> bool:
        """Whether the name is an object's, and its marker does not say in which cluster."""
        is_unsigned = self._planner.is_unsigned(name)
        if is_unsigned and self._planner.is_explained(name, plan):
            self._explained.add(name)
        return is_unsigned
