"""Holds back a start that would delete or retarget many names at once."""

import threading
from collections.abc import Collection

from protodns.model.clock import Clock
from protodns.model.records import Zone

MOST_NAMES = 10
MOST_SHARE = 0.3
# How long a zone's few deletions wait to be counted with those of slower zones.
_WAIT_FOR_OTHERS = 5.0


class Brake:
    """It trips for a zone's own figures, and for those of all zones together."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._expected: set[Zone] = set()
        self._tallies: dict[Zone, tuple[frozenset[str], Collection[str], float]] = {}

    def expect(self, zones: Collection[Zone]) -> None:
        """Start a count that these zones will take part in."""
        with self._lock:
            self._expected.update(zones)

    def count(self, zone: Zone, drastic: Collection[str], owned: Collection[str]) -> None:
        with self._lock:
            self._expected.discard(zone)
            self._tallies[zone] = frozenset(drastic), tuple(owned), self._clock.now()

    def verdict(self, zone: Zone) -> str | None:
        """Why the zone's drastic changes are held; empty if they are not; None if undecided."""
        with self._lock:
            drastic, owned, counted_at = self._tallies[zone]
            tallies = list(self._tallies.values())
            waiting = bool(self._expected) and self._clock.now() < counted_at + _WAIT_FOR_OTHERS
        if not drastic:
            return ""
        if cause := _cause(len(drastic), len(owned)):
            return cause
        if waiting:
            return None
        # A name in twin zones is one name.
        all_drastic = set().union(*(tally[0] for tally in tallies))
        all_owned = set().union(*(tally[1] for tally in tallies))
        return _cause(len(all_drastic), len(all_owned))


def _cause(drastic: int, owned: int) -> str:
    if drastic <= MOST_NAMES or drastic <= MOST_SHARE * owned:
        return ""
    return f"{drastic} of {owned} owned names were found unwanted or retargeted at once"
