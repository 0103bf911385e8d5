"""Waiting against deadlines."""

import time

_TRUTHY = object()


def eventually(observe, expected=_TRUTHY, *, timeout=30, interval=0.05):
    """Poll until `observe()` equals `expected`, or is true, and return what it gave.

    A failed assertion inside `observe` counts as "not yet"; the last one is the failure.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _look(observe, expected)
        except AssertionError as error:
            if time.monotonic() >= deadline:
                raise AssertionError(f"after {timeout} s: {error}") from error
        time.sleep(interval)


def holds_for(observe, expected=_TRUTHY, *, seconds, interval=0.05):
    """Fail as soon as `observe()` differs from `expected`, or is false, within `seconds`."""
    deadline = time.monotonic() + seconds
    _look(observe, expected)
    while time.monotonic() < deadline:
        time.sleep(interval)
        _look(observe, expected)


def _look(observe, expected):
    value = observe()
    if expected is _TRUTHY:
        assert value, f"got {value!r}"
    else:
        assert value == expected, f"expected {expected!r}, got {value!r}"
    return value
