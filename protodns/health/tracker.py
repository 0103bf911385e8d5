"""What probes have shown, and for how long."""

import logging
import threading
from collections.abc import Collection, Hashable, Iterable, Mapping

from msgspec import Struct

from protodns.health.results import Health, Prober
from protodns.model.clock import Clock

log = logging.getLogger(__name__)

PROBE_PERIOD = 2.0
# Three failed probes in a row, so that one lost packet moves no address.
EVICT_AFTER = 3.5
# An older result says nothing about now: the process may have been stopped in between.
_MAX_AGE = 10.0
_BEST_FIRST = (Health.READY, Health.ALIVE, Health.UNKNOWN, Health.DEAD)


class Observation(Struct, frozen=True):
    """An unbroken run of probes with the same result."""

    health: Health
    since: float = 0.0
    until: float = 0.0
    detail: str = ""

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
                health = found.health
                if now - started > _MAX_AGE:
                    health = Health.UNKNOWN  # The process was paused: a timeout proves nothing.
                last = self._observations.get(address)
                goes_on = last is not None and now - last.until <= _MAX_AGE
                since = now
                if last and goes_on and (last.health is health or (last.serves and health.serves)):
                    since = last.since
                else:
                    log.info("probe of %s: %s (%s)", address, health.value, found.detail or "ok")
                changed |= since == now or (last is not None and last.health is not health)
                self._observations[address] = Observation(health, since, now, found.detail)
        return changed
