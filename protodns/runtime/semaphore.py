"""Lets a few of a provider's unused zones be listed at a time.

An account may hold hundreds of zones that no object has a name in. They must be listed, to find
what was left there, but not all at once ahead of the zones that matter.
"""

import threading

from protodns.runtime.workers import Worker

_AT_ONCE = 3


class Semaphore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[Worker] = []

    def take(self, worker: Worker) -> bool:
        """Whether it is the worker's turn. If not, it is woken when that comes."""
        with self._lock:
            if worker not in self._queue:
                self._queue.append(worker)
            return worker in self._queue[:_AT_ONCE]

    def leave(self, worker: Worker) -> None:
        with self._lock:
            if worker not in self._queue:
                return
            self._queue.remove(worker)
            next_up = self._queue[_AT_ONCE - 1 : _AT_ONCE]
        for waiting in next_up:
            waiting.wake()
