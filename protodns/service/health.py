"""Probes' results, their history, and flap damping."""

import logging
import threading
from collections.abc import Collection, Hashable, Iterable, Mapping
from enum import Enum
from typing import Protocol

from msgspec import Struct

from protodns.model.clock import Clock

log = logging.getLogger(__name__)
PROBE_PERIOD = 2.0
# Three failed probes in a row, so that one lost packet moves no address.
EVICT_AFTER = 3.5
# An older result says nothing about now: the process may have been stopped in between.
_MAX_AGE = 10.0
_LONGEST_PAUSE = 3600.0
# A claim's key, the state that it is put in, and when the probe result behind that began.
Correction = tuple[str, str, float]


class Health(Enum):
    # A 200, or a pass of the `tcp` or `none` check: it serves, on the quorum's side.
    READY = "ready"
    # A 401 or 403: it serves, but says nothing about its health.
    ALIVE = "alive"
    # Refused, timed out, not ready, or not this cluster's certificate.
    DEAD = "dead"
    # The probe could not be made from here: no route, an unreadable CA file, no descriptors.
    UNKNOWN = "unknown"

    @property
    def serves(self) -> bool:
        return self in (Health.READY, Health.ALIVE)


class ProbeResult(Struct, frozen=True):
    health: Health
    # What was seen, for a log line or a problem. It holds no secret.
    detail: str = ""
    # No connection was made, so it holds for all that is asked at that address and port.
    is_of_endpoint: bool = False


class Prober(Protocol):
    def probe(self, addresses: Collection[str]) -> dict[str, ProbeResult]:
        """Probe all addresses at once, within one deadline. Never raises."""


_BEST_FIRST = (Health.READY, Health.ALIVE, Health.UNKNOWN, Health.DEAD)


class Observation(Struct, frozen=True):
    """An unbroken run of probes with the same result."""

    health: Health
    since: float = 0.0
    until: float = 0.0
    detail: str = ""
    probes: int = 0

    def followed_by(self, found: ProbeResult, now: float) -> "Observation":
        if self.probes and (self.health is found.health or (self.serves and found.health.serves)):
            return Observation(found.health, self.since, now, found.detail, self.probes + 1)
        return Observation(found.health, now, now, found.detail, 1)

    @property
    def span(self) -> float:
        return self.until - self.since

    @property
    def serves(self) -> bool:
        return self.health.serves

    @property
    def dead(self) -> bool:
        return self.health is Health.DEAD


UNSEEN = Observation(Health.UNKNOWN)


class HealthSnapshot:
    """The probe results that one plan sees. It records which addresses the plan asked about."""

    def __init__(self, observations: Mapping[str, Observation]) -> None:
        self._observations = observations
        self.consulted: set[str] = set()
        # Addresses that must be probed before the plan counts. It is then made again.
        self.missing: set[str] = set()

    def host(self, addresses: Iterable[str], *, needed: bool = True) -> Observation:
        """The best that any address of one host shows."""
        seen = []
        for address in addresses:
            self.consulted.add(address)
            if needed and address not in self._observations:
                self.missing.add(address)
            seen.append(self._observations.get(address, UNSEEN))
        if seen and all(one.dead for one in seen):
            return max(seen, key=lambda one: one.since)
        return min(seen, key=lambda one: (_BEST_FIRST.index(one.health), one.since), default=UNSEEN)


class HealthTracker:
    def __init__(self, prober: Prober, clock: Clock) -> None:
        self._prober = prober
        self._clock = clock
        self._lock = threading.Lock()
        self._observations: dict[str, Observation] = {}
        self._watched: dict[Hashable, frozenset[str]] = {}

    def snapshot(self) -> HealthSnapshot:
        oldest = self._clock.now() - _MAX_AGE
        with self._lock:
            return HealthSnapshot(
                {a: seen for a, seen in self._observations.items() if seen.until >= oldest}
            )

    def observation(self, address: str) -> Observation:
        """One address's, for where there are too many to take a snapshot for each plan."""
        seen = self._observations.get(address, UNSEEN)
        return seen if seen.until >= self._clock.now() - _MAX_AGE else UNSEEN

    def watch(self, watcher: Hashable, addresses: Collection[str]) -> None:
        with self._lock:
            self._watched[watcher] = frozenset(addresses)

    def probe_watched(self) -> bool:
        """Probe all that is watched, and return whether any result differs from the last."""
        with self._lock:
            watched = frozenset().union(*self._watched.values())
            oldest = self._clock.now() - _MAX_AGE
            self._observations = {
                a: seen
                for a, seen in self._observations.items()
                if a in watched or seen.until > oldest
            }
        return self.probe(watched)

    def probe(self, addresses: Collection[str]) -> bool:
        if not addresses:
            return False
        started = self._clock.now()
        results = self._prober.probe(sorted(addresses))
        now, changed = self._clock.now(), False
        with self._lock:
            for address, found in results.items():
                if now - started > _MAX_AGE:
                    # The process was paused: a timeout proves nothing.
                    found = ProbeResult(Health.UNKNOWN, found.detail)
                last = self.observation(address)
                seen = self._observations[address] = last.followed_by(found, now)
                if seen.probes == 1:
                    log.info("probe of %s: %s (%s)", address, seen.health.value, seen.detail)
                changed |= seen.probes == 1 or last.health is not seen.health
        return changed


class FlapDamper:
    """If a correction is due again although the probe result never changed, it was undone."""

    def __init__(self, clock: Clock, first_pause: float) -> None:
        self._clock = clock
        self._first_pause = first_pause
        # By key and state: when the probe result began, how often we acted on it, and when last.
        self._made: dict[tuple[str, str], tuple[float, int, float]] = {}

    def is_barred(self, correction: Correction) -> bool:
        key, state, since = correction
        known_since, count, made_at = self._made.get((key, state), (None, 0, 0.0))
        # Being undone once may be a race with a writer whose probe lagged behind ours.
        if known_since != since or count < 2:
            return False
        pause = min(_LONGEST_PAUSE, self._first_pause * 2.0 ** min(count - 1, 30))
        return self._clock.now() < made_at + pause

    def note(self, correction: Correction) -> None:
        key, state, since = correction
        now = self._clock.now()
        known_since, count, _ = self._made.get((key, state), (None, 0, 0.0))
        self._made = {k: m for k, m in self._made.items() if m[2] > now - 2 * _LONGEST_PAUSE}
        self._made[key, state] = since, count + 1 if known_since == since else 1, now
