"""Settings of the interpreter for a process that holds a whole cluster."""

import gc
import sys
from functools import cache
from typing import Any

# The API server accepts JSON nested 10,000 deep, and one such object must not fail its whole page.
_RECURSION_LIMIT = 11_000
_M_ARENA_MAX = -8


def tune_interpreter() -> None:
    # Objects here are either long-lived or freed by reference counting, so collect rarely.
    gc.set_threshold(50_000, 20, 20)
    # A thread that reads a list waits this long for the GIL after each TLS record.
    sys.setswitchinterval(0.001)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))


def share_one_heap() -> None:
    """Call it before threads start, or glibc gives each a heap that stays at its own peak size."""
    if libc := _glibc():
        libc.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    # Past terms and broken connections leave cycles, and a heap of steady size never triggers gc.
    gc.collect()
    if libc := _glibc():
        # By itself glibc returns only the top of its heap, not the holes that a relist leaves.
        libc.malloc_trim(None)


@cache
def _glibc() -> Any:
    """None with any other C library, or in a Python that cannot call one."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
    except (ImportError, OSError):
        return None
    return libc if hasattr(libc, "gnu_get_libc_version") else None
