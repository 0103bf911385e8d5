"""What probes have shown, and for how long."""

import logging
import threading
from collections.abc import Collection, Hashable, Iterable, Mapping

from msgspec import Struct

from protodns.engine.bootstrap.verdict import Prober, Verdict
from protodns.model.clock import Clock

log = logging.getLogger(__name__)

PROBE_PERIOD = 2.0
# An older finding says nothing about now: the process may have been stopped in between.
_SHELF_LIFE = 10.0
_BEST_FIRST = (Verdict.READY, Verdict.ALIVE, Verdict.UNKNOWN, Verdict.DEAD)


class Sighting(Struct, frozen=True):
    """An unbroken run of probes with the same result."""

    verdict: Verdict
    since: float = 0.0
    until: float = 0.0
    detail: str = ""

    @property
    def span(self) -> float:
        return self.until - self.since

    @property
    def serves(self) -> bool:
        return self.verdict.serves

    @property
    def dead(self) -> bool:
        return self.verdict is Verdict.DEAD


UNSEEN = Sighting(Verdict.UNKNOWN)


class Sight:
    """One plan's view of the evidence. It notes what the plan asked about."""

    def __init__(self, sightings: Mapping[str, Sighting]) -> None:
        self._sightings = sightings
        self.consulted: set[str] = set()
        # Addresses that were never probed, and without which the plan is void.
        self.missing: set[str] = set()

    def host(self, addresses: Iterable[str], *, needed: bool = True) -> Sighting:
        """The best that any address of one host shows."""
        seen = []
        for address in addresses:
            self.consulted.add(address)
            if needed and address not in self._sightings:
                self.missing.add(address)
            seen.append(self._sightings.get(address, UNSEEN))
        if seen and all(one.dead for one in seen):
            return max(seen, key=lambda one: one.since)
        return min(
            seen, key=lambda one: (_BEST_FIRST.index(one.verdict), one.since), default=UNSEEN
        )


class Evidence:
    def __init__(self, prober: Prober, clock: Clock) -> None:
        self._prober = prober
        self._clock = clock
        self._lock = threading.Lock()
        self._sightings: dict[str, Sighting] = {}
        self._watched: dict[Hashable, frozenset[str]] = {}

    def sight(self) -> Sight:
        oldest = self._clock.now() - _SHELF_LIFE
        with self._lock:
            return Sight({a: seen for a, seen in self._sightings.items() if seen.until >= oldest})

    def watch(self, watcher: Hashable, addresses: Collection[str]) -> None:
        with self._lock:
            self._watched[watcher] = frozenset(addresses)

    def probe_watched(self) -> bool:
        """Probe all that is watched, and return whether any result differs from the last."""
        with self._lock:
            watched = frozenset().union(*self._watched.values())
            oldest = self._clock.now() - _SHELF_LIFE
            self._sightings = {
                a: seen
                for a, seen in self._sightings.items()
                if a in watched or seen.until > oldest
            }
        return self.probe(watched)

    def probe(self, addresses: Collection[str]) -> bool:
        if not addresses:
            return False
        started = self._clock.now()
        findings = self._prober.probe(sorted(addresses))
        now, changed = self._clock.now(), False
        with self._lock:
            for address, found in findings.items():
                verdict = found.verdict
                if now - started > _SHELF_LIFE:
                    verdict = Verdict.UNKNOWN  # We were stopped, so a timeout proves nothing.
                last = self._sightings.get(address)
                goes_on = last is not None and now - last.until <= _SHELF_LIFE
                since = now
                if (
                    last
                    and goes_on
                    and (last.verdict is verdict or (last.serves and verdict.serves))
                ):
                    since = last.since
                else:
                    log.info("probe of %s: %s (%s)", address, verdict.value, found.detail or "ok")
                changed |= since == now or (last is not None and last.verdict is not verdict)
                self._sightings[address] = Sighting(verdict, since, now, found.detail)
        return changed
