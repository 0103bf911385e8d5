"""Signs of life from deep inside a long step, so that slow progress is not taken for a stall."""

from collections.abc import Callable
from contextvars import ContextVar

# Set by the worker whose step this thread is taking.
listener: ContextVar[Callable[[], None]] = ContextVar("heartbeat", default=lambda: None)


def beat() -> None:
    listener.get()()
