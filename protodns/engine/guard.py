"""Holds back a start that would delete or retarget many names at once."""

import threading
from collections.abc import Collection, Iterable

from msgspec import Struct, field

from protodns.model.clock import Clock
from protodns.model.records import Zone

MOST_NAMES = 10
MOST_SHARE = 0.3
# How long a zone's few deletions wait to be counted with those of slower zones.
_WAIT_FOR_OTHERS = 5.0


class Count(Struct, eq=False):
    """One count of all zones. A name in twin zones is one name."""

    # The zones that have not been counted, and the providers that have not listed theirs.
    awaited: set[Zone | str]
    destructive: set[str] = field(default_factory=set)
    owned: set[str] = field(default_factory=set)
    # Each zone's drastic and owned names, and when they were counted.
    tallies: dict[Zone, tuple[int, int, float]] = field(default_factory=dict)


class DeletionGuard:
    """It trips for a zone's own figures, and for those of all zones together."""

    def __init__(self, clock: Clock, providers: Iterable[str]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._parties: set[Zone | str] = set(providers)
        self.count = Count(set(self._parties))

    def join(self, zone: Zone) -> None:
        with self._lock:
            self._parties.add(zone)

    def leave(self, party: Zone | str) -> None:
        with self._lock:
            self._parties.discard(party)
            self.count.awaited.discard(party)

    def excuse(self, zone: Zone) -> None:
        """Do not wait for a zone that is failing."""
        with self._lock:
            self.count.awaited.discard(zone)

    def start_count(self) -> None:
        with self._lock:
            self.count = Count(set(self._parties))

    def add(
        self, count: Count, zone: Zone, destructive: Collection[str], owned: Collection[str]
    ) -> None:
        with self._lock:
            count.awaited.discard(zone)
            count.destructive.update(destructive)
            count.owned.update(owned)
            count.tallies[zone] = len(destructive), len(owned), self._clock.now()

    def verdict(self, zone: Zone) -> str | None:
        """Why the zone's drastic changes are held; empty if they are not; None if undecided."""
        with self._lock:
            count = self.count
            if zone not in count.tallies:
                return None
            destructive, owned, counted_at = count.tallies[zone]
            if cause := _cause(destructive, owned):
                return cause
            if count.awaited and self._clock.now() < counted_at + _WAIT_FOR_OTHERS:
                return None
            return _cause(len(count.destructive), len(count.owned))


def _cause(destructive: int, owned: int) -> str:
    if destructive <= MOST_NAMES or destructive <= MOST_SHARE * owned:
        return ""
    return f"{destructive} of {owned} owned names were found unwanted or retargeted at once"
