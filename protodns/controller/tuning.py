"""Settings of the interpreter for a process that holds a whole cluster."""

import gc
import sys

# The API server accepts JSON nested 10,000 deep, and one such object must not fail its whole page.
_RECURSION_LIMIT = 11_000


def tune_interpreter() -> None:
    # Nearly all that is allocated either stays or is freed at once; collecting often finds nothing.
    gc.set_threshold(50_000, 20, 20)
    # A thread that reads a page waits this long after each TLS record, while another computes.
    sys.setswitchinterval(0.001)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
