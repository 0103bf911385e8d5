import contextlib

import pytest

from protodns.model.clock import Clock
from protodns.providers.errors import Rejected, Throttled, Unavailable
from protodns.providers.limiter import Limiter, Quota, all_pages, shared_limiter

CHANGES = Quota(rate=100, burst=1500, reserve=300)


class SteppedClock(Clock):
    """Sleeping moves the time. `meanwhile` plays another thread, once, during a sleep."""

    time = 0.0
    meanwhile = None

    def now(self):
        return self.time

    def sleep(self, seconds):
        action, self.meanwhile = self.meanwhile, None
        if action:
            action()
        self.time += seconds

    def span(self, action, *arguments, **keywords):
        started = self.time
        action(*arguments, **keywords)
        return self.time - started


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def limiter(clock):
    return Limiter(5, CHANGES, clock)


def read(limiter, times=1, *, urgent=False, error=None):
    for _ in range(times):
        with contextlib.suppress(Throttled), limiter.reading(urgent=urgent):
            if error:
                raise error


def write(limiter, changes, error=None):
    with contextlib.suppress(Throttled, Rejected, Unavailable), limiter.writing(changes):
        if error:
            raise error


def test_requests_keep_to_the_rate_after_a_short_burst(limiter, clock):
    assert clock.span(read, limiter, 3) == 0
    assert clock.span(read, limiter, 50) == pytest.approx(10)


def test_urgent_requests_find_tokens_that_bulk_work_left_and_keep_to_the_rate_too(limiter, clock):
    read(limiter, 20)
    assert clock.span(read, limiter, 2, urgent=True) == pytest.approx(0, abs=1e-3)
    assert clock.span(read, limiter, 10, urgent=True) == pytest.approx(2)


def test_a_rate_below_one_a_second_still_lets_requests_out(clock):
    assert clock.span(read, Limiter(0.5, None, clock), 4) == pytest.approx(6)


def test_bulk_batches_keep_to_the_change_quota_and_leave_the_reserve(limiter, clock):
    assert clock.span(write, limiter, 1000) == 0
    assert clock.span(write, limiter, 1000) == pytest.approx(8)
    assert clock.span(limiter.wait_turn, 299, urgent=True) == 0


def test_an_urgent_batch_passes_one_that_is_waiting(limiter, clock):
    write(limiter, 1000)
    waits = []
    clock.meanwhile = lambda: waits.append(clock.span(limiter.wait_turn, 20, urgent=True))
    limiter.wait_turn(1000, urgent=False)
    assert waits == [0]
    assert clock.time == pytest.approx(8.2)


def test_a_write_after_its_turn_goes_out_at_once(limiter, clock):
    write(limiter, 1000)
    limiter.wait_turn(1000, urgent=False)
    assert clock.span(write, limiter, 1000) == 0
    assert clock.span(write, limiter, 100) == pytest.approx(1)


def test_a_batch_pays_for_its_size_when_it_is_sent(limiter, clock):
    limiter.wait_turn(1000, urgent=False)  # never used
    limiter.wait_turn(1000, urgent=False)
    write(limiter, 200)
    assert clock.time == 0
    limiter.wait_turn(100, urgent=False)
    write(limiter, 1100)
    assert clock.time == pytest.approx(1)


@pytest.mark.parametrize(("error", "wait"), [(Rejected("no"), 0), (Unavailable("unknown"), 8)])
def test_only_a_batch_that_surely_did_nothing_is_refunded(limiter, clock, error, wait):
    write(limiter, 1000, error)
    assert clock.span(write, limiter, 1000) == pytest.approx(wait)


def test_throttling_slows_requests_until_it_has_stopped_for_a_while(limiter, clock):
    read(limiter, 4, error=Throttled("slow down"))
    assert clock.span(read, limiter, 5) > 1.5
    read(limiter, 60)
    assert clock.span(read, limiter, 5) == pytest.approx(1)


def test_writes_throttled_twice_wait_for_the_change_quota(limiter, clock):
    write(limiter, 500, Throttled("slow down"))
    assert clock.span(write, limiter, 500, Throttled("slow down")) < 1
    assert clock.span(write, limiter, 500) == pytest.approx(8)


def test_no_rate_means_no_pacing(clock):
    limiter = Limiter(0, CHANGES, clock)
    for _ in range(20):
        read(limiter, error=Throttled("slow down"))
        write(limiter, 1000, Throttled("slow down"))
        write(limiter, 1000)
    assert clock.time == 0


def test_an_account_has_one_limiter():
    first = shared_limiter("one", 5)
    assert shared_limiter("one", 9) is first
    assert shared_limiter("two", 5) is not first
    assert shared_limiter("one", 0) is not first


def test_the_lowest_rate_of_an_account_holds(limiter, clock):
    limiter.lower_rate(2)
    limiter.lower_rate(4)
    read(limiter, 5)
    assert clock.span(read, limiter, 10) == pytest.approx(5)


def test_pages_that_lead_in_a_circle_are_no_listing():
    pages = {"": ([1], "b"), "b": ([2], "c"), "c": ([3], "")}
    assert list(all_pages(pages.__getitem__, "")) == [1, 2, 3]
    pages["c"] = [3], "b"
    with pytest.raises(Unavailable, match="same page twice"):
        list(all_pages(pages.__getitem__, ""))
