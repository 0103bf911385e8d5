"""The workers of one run: a lister for each provider, and whatever its zones turn out to need."""

import threading
from collections.abc import Callable

from protodns.engine.context import Context
from protodns.engine.lister import Lister
from protodns.engine.workers import Scheduler, Threads, Worker

# A step may wait out throttling for 30 s, or a large batch's turn, and be in good health.
STALL_LIMIT = 90.0

_POLL = 0.005


class Crew:
    def __init__(self, context: Context, scheduler: Scheduler | None = None) -> None:
        self._context = context
        self._scheduler = scheduler or Threads()
        self._workers: list[Worker] = []
        # Held while workers are hired or retired, never during a request.
        self.lock = threading.RLock()

    def start(
        self, on_listed: Callable[[], None], lacks_zone: Callable[[], bool] = lambda: False
    ) -> None:
        """While a zone is lacking, zones are listed often: someone may be creating it."""

        def locked() -> None:
            with self.lock:
                on_listed()

        with self.lock:
            for provider in self._context.zones.providers:
                self.hire(Lister(self._context, provider, locked, lacks_zone))

    def hire(self, worker: Worker) -> None:
        with self.lock:
            self._workers = [*(w for w in self._workers if not w.retired), worker]
            self._scheduler.add(worker)

    def stop(self) -> None:
        """No write starts after this. One that is under way is atomic, so nothing waits for it."""
        self._context.stopped = True
        for worker in self._workers:
            worker.wake()

    def is_settled(self) -> bool:
        # A worker may hand work to one that was looked at before it.
        stir = self._context.last_stir
        return all(worker.settled for worker in self._active()) and stir is self._context.last_stir

    def settle(self) -> None:
        while not self.is_settled():
            self._context.clock.sleep(_POLL)

    def has_failed(self) -> bool:
        return any(worker.failed for worker in self._active())

    def stalled_for(self) -> float:
        return max((worker.stalled_for() for worker in self._active()), default=0.0)

    def _active(self) -> list[Worker]:
        return [worker for worker in self._workers if not worker.retired]
