"""Keeping to a provider's rate limits, and trying again with jitter when it throttles."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct
from tenacity import RetryCallState, Retrying, retry_if_exception_type

from protodns.model.clock import Clock
from protodns.providers.errors import Denied, ProviderError, RefusedChange, Throttled, Unavailable
from protodns.service.telemetry import Stats, beat

T = TypeVar("T")
Cursor = TypeVar("Cursor")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
_THROTTLED_FOR = 30.0
_OTHER_ATTEMPTS = 3
_OTHER_FOR = 5.0
# A read of at most this many names has priority. That covers the control plane's names, and any
# other read so small costs little.
URGENT_NAMES = 64
_SLOWDOWN = 0.7
_SLOWEST = 0.1  # of the quota's rate
_RECOVERY = 0.1  # of the quota's rate, each second
_LONGEST_SLEEP = 0.5  # a waiter looks again this often, as tokens may be given back
_STARVED_AFTER = 8  # a bulk request goes anyway after this multiple of its normal wait
_shared_lock = threading.Lock()


def retrying(call: Callable[[], T], on: tuple[type[ProviderError], ...], clock: Clock) -> T:
    """Call until it succeeds. Throttling is waited out for longer than other errors in `on`."""
    started = clock.now()

    def give_up(state: RetryCallState) -> bool:
        elapsed = clock.now() - started
        if state.outcome and isinstance(state.outcome.exception(), Throttled):
            return elapsed >= _THROTTLED_FOR
        return state.attempt_number >= _OTHER_ATTEMPTS or elapsed >= _OTHER_FOR

    return Retrying(
        retry=retry_if_exception_type(on),
        wait=lambda state: clock.backoff(state.attempt_number, _FIRST_PAUSE, _LONGEST_PAUSE),
        stop=give_up,
        sleep=clock.sleep,
        reraise=True,
    )(call)


def all_pages(read: Callable[[Cursor], tuple[Iterable[T], Cursor]], cursor: Cursor) -> Iterator[T]:
    """`read` gives a page's entries and the next cursor. A list starts and ends at an empty one."""
    seen = []
    while cursor not in seen:
        seen.append(cursor)
        entries, cursor = read(cursor)
        yield from entries
    if cursor:
        raise Unavailable("the provider gave the same page twice; check for a caching proxy")


class Quota(Struct, frozen=True):
    rate: float  # tokens a second
    burst: float
    # Tokens that bulk requests must leave for urgent ones, from this host or another.
    reserve: float


class _Bucket:
    def __init__(self, quota: Quota, clock: Clock) -> None:
        self.quota = quota
        self._clock = clock
        self._lock = threading.Lock()
        self._level = quota.burst
        self._pace = 1.0
        self._filled_at = self._bulk_served_at = clock.now()

    def take(self, tokens: int, *, urgent: bool) -> None:
        if urgent:
            beat()
            # Take the tokens now and wait afterwards, so that no bulk request gets ahead.
            with self._lock:
                rate = self._fill()
                self._level -= tokens
                debt = -self._level
            if debt > 0:
                self._clock.sleep(debt / rate)
            return
        began = self._clock.now()
        while True:
            beat()  # Waiting for a quota is no stall.
            with self._lock:
                rate = self._fill()
                missing = min(tokens + self.quota.reserve, self.quota.burst) - self._level
                waited = self._clock.now() - max(began, self._bulk_served_at)
                # Urgent work that never pauses would otherwise keep bulk work out for good.
                is_starved = waited * rate > max(tokens, 1) * _STARVED_AFTER + self.quota.reserve
                if missing < 1e-6 or is_starved:
                    self._level -= tokens
                    self._bulk_served_at = self._clock.now()
                    return
            self._clock.sleep(min(missing / rate, _LONGEST_SLEEP))

    def spare(self) -> int:
        """The tokens that bulk work could take with no wait."""
        with self._lock:
            self._fill()
            return max(0, int(self._level - self.quota.reserve))

    def give_back(self, tokens: int) -> None:
        with self._lock:
            self._level = min(self._level + tokens, self.quota.burst)

    def drain(self, *, slow_down: bool) -> None:
        """Empty the bucket after throttling, which shows that other clients share the quota."""
        with self._lock:
            self._fill()
            self._level = min(self._level, 0.0)
            if slow_down:
                self._pace = max(self._pace * _SLOWDOWN, _SLOWEST)

    def _fill(self) -> float:
        now = self._clock.now()
        elapsed, self._filled_at = now - self._filled_at, now
        rate = self.quota.rate * self._pace
        self._level = min(self._level + elapsed * rate, self.quota.burst)
        self._pace = min(self._pace + elapsed * _RECOVERY, 1.0)
        return rate


class _Reservation(threading.local):
    """The tokens that this thread has already taken for its next write."""

    changes: int | None = None


class Limiter:
    """Every request is made inside `reading` or `writing`, which slow down after throttling.

    A `rate` of 0 switches all pacing off.
    """

    def __init__(self, rate: float, change_quota: Quota | None, clock: Clock) -> None:
        self._requests = _Bucket(_request_quota(rate), clock) if rate else None
        self._changes = _Bucket(change_quota, clock) if rate and change_quota else None
        self._reserved = _Reservation()
        self._last_write_throttled = False

    def lower_rate(self, rate: float) -> None:
        if self._requests and rate < self._requests.quota.rate:
            self._requests.quota = _request_quota(rate)

    def spare_changes(self) -> int | None:
        """How many changes could be sent with no wait. None if they are not limited."""
        return self._changes.spare() if self._changes else None

    def wait_turn(self, changes: int, *, urgent: bool) -> None:
        """Block for the tokens of this thread's next `writing`."""
        self._give_back(self._reserved.changes or 0)  # a reservation that was never used
        self._reserved.changes = None
        if self._changes:
            self._changes.take(changes, urgent=urgent)
        if self._requests:
            self._requests.take(1, urgent=urgent)
        self._reserved.changes = changes

    @contextmanager
    def reading(self, *, urgent: bool = False) -> Iterator[None]:
        if self._requests:
            self._requests.take(1, urgent=urgent)
        try:
            yield
        except Throttled:
            self._slow_requests()
            raise

    def read(self, request: Callable[[], T], *, urgent: bool) -> T:
        """Make a request that is safe to repeat, and wait out any throttling."""
        return retrying(self.reading(urgent=urgent)(request), (Throttled,), Clock())

    @contextmanager
    def writing(self, changes: int) -> Iterator[None]:
        if self._reserved.changes != changes:  # The caller has skipped `wait_turn`.
            self.wait_turn(changes, urgent=False)
        self._reserved.changes = None
        try:
            yield
        except Throttled:
            self._slow_requests()
            self._give_back(changes)
            # The response does not say which quota ran out. If slowing the requests did not help,
            # assume that it was the quota of changes.
            if self._changes and self._last_write_throttled:
                self._changes.drain(slow_down=False)
            self._last_write_throttled = True
            raise
        except (RefusedChange, Denied):
            self._give_back(changes)
            self._last_write_throttled = False
            raise
        self._last_write_throttled = False

    def _give_back(self, changes: int) -> None:
        if self._changes:
            self._changes.give_back(changes)

    def _slow_requests(self) -> None:
        if self._requests:
            self._requests.drain(slow_down=True)


def _request_quota(rate: float) -> Quota:
    burst = max(rate, 2.0)
    return Quota(rate, burst, reserve=min(2.0, burst / 2))


_shared: WeakValueDictionary[Hashable, Limiter] = WeakValueDictionary()


def shared_limiter(account: Hashable, rate: float, change_quota: Quota | None = None) -> Limiter:
    """The one limiter of an account. If its providers give several rates, the lowest holds."""
    if not rate:
        return Limiter(0, None, Clock())
    with _shared_lock:
        limiter = _shared.setdefault(account, Limiter(rate, change_quota, Clock()))
        limiter.lower_rate(rate)
        return limiter


def counted(stats: Stats, provider: str, call_name: str, call: Callable[[], T]) -> T:
    """Make one call to a provider, and count it by its result."""
    beat()
    try:
        result = call()
    except ProviderError as error:
        stats.count("provider_calls_total", provider, call_name, type(error).__name__.lower())
        raise
    stats.count("provider_calls_total", provider, call_name, "ok")
    return result
