"""Lets the caller of a request use the time in which the server works on it.

A second thread cannot do this well: it would hold the interpreter's lock while the request is
still being built, and so only delay it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_task: ContextVar[Callable[[], None] | None] = ContextVar("task", default=None)


@contextmanager
def meanwhile(task: Callable[[], None]) -> Iterator[None]:
    """Run a short task at most once, between a request and its reply. It must not raise."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)


def request_sent() -> None:
    if task := _task.get():
        _task.set(None)
        task()
