"""Flap damping: back off when another writer keeps undoing our correction."""

from protodns.model.clock import Clock

_LONGEST_PAUSE = 3600.0

# A claim's key, the state that it is put in, and when the probe result behind that began.
Correction = tuple[str, str, float]


class FlapDamper:
    """If a correction is due again although the probe result never changed, it was undone."""

    def __init__(self, clock: Clock, first_pause: float, longest: float = _LONGEST_PAUSE) -> None:
        self._clock = clock
        self._first_pause = first_pause
        self._longest = longest
        # By key and state: when the probe result began, how often we acted on it, and when last.
        self._made: dict[tuple[str, str], tuple[float, int, float]] = {}

    def is_barred(self, correction: Correction) -> bool:
        key, state, since = correction
        known_since, count, made_at = self._made.get((key, state), (None, 0, 0.0))
        # Being undone once may be a race with a writer whose probe lagged behind ours.
        if known_since != since or count < 2:
            return False
        pause = min(self._longest, self._first_pause * 2.0 ** min(count - 1, 30))
        return self._clock.now() < made_at + pause

    def note(self, correction: Correction) -> None:
        key, state, since = correction
        now = self._clock.now()
        known_since, count, _ = self._made.get((key, state), (None, 0, 0.0))
        self._made.pop((key, state), None)  # So the oldest entry is always the first.
        while (
            self._made and self._made[first := next(iter(self._made))][2] <= now - 2 * self._longest
        ):
            del self._made[first]
        self._made[key, state] = since, count + 1 if known_since == since else 1, now
