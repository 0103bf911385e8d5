"""The workers of one run, and the bounded pool of threads that steps them."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import countOf

from protodns.engine.client import Context
from protodns.engine.queue import FairQueue
from protodns.engine.workers import Priority, Scheduler, Worker
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason

_FIRST_THREAD_ATTEMPTS = 5
# The most steps at once for one provider. Urgent workers are few, and never wait.
_THREADS = {
    Priority.URGENT: math.inf,
    Priority.EVENT: 4,
    Priority.BACKLOG: 3,
    Priority.LISTING: 4,
    Priority.SWEEP: 2,
    Priority.FAILING: 2,
}

_Lane = tuple[Priority, str]  # a priority and a provider
_NO_THREAD = Problem(
    "protodns",
    Reason.LIMIT_EXCEEDED,
    "cannot start another thread, so zones may wait for each other; raise the limit on this "
    "process's tasks (TasksMax, the pod's PID limit) or on its memory",
)
_FIRST_RETRY = 1.0
_LONGEST_RETRY = 30.0
# Longer than any one request takes while it keeps its deadline.
STALL_LIMIT = 90.0
_POLL = 0.005


class Pool:
    """Threads are started as steps overlap, and end with the last worker. One is always spare."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._changed = threading.Condition(threading.Lock())
        self._workers: set[Worker] = set()
        self._ready: dict[_Lane, FairQueue[Worker]] = defaultdict(FairQueue)
        # The lane of each worker that is ready, and of each that is in a step.
        self._queued: dict[Worker, _Lane] = {}
        self._running: dict[Worker, _Lane] = {}
        # Workers that were woken during their step.
        self._woken: set[Worker] = set()
        # When each waiting worker is due. None is before `_next_due`.
        self._due: dict[Worker, float] = {}
        self._next_due = math.inf
        self._spare = 0

    def add(self, worker: Worker) -> None:
        worker.wake = lambda: self._wake(worker)
        with self._changed:
            self._workers.add(worker)
        self._wake(worker)
        for attempt in range(1, _FIRST_THREAD_ATTEMPTS + 1):
            if self._running or self._start_thread():
                return
            time.sleep(0.1 * attempt)
        raise ProtodnsError(_NO_THREAD.message)

    def _wake(self, worker: Worker) -> None:
        with self._changed:
            if worker in self._workers:
                self._make_ready(worker)

    def _make_ready(self, worker: Worker) -> None:
        self._due.pop(worker, None)
        if worker in self._running:
            self._woken.add(worker)
            return
        provider, priority, namespace = worker.place()
        lane = priority, provider
        if (earlier := self._queued.get(worker, lane)) != lane:
            self._ready[earlier].discard(worker)
        self._ready[lane].add([worker], namespace)
        self._queued[worker] = lane
        if self._has_room(lane):
            self._changed.notify()

    def _has_room(self, lane: _Lane) -> bool:
        return countOf(self._running.values(), lane) < _THREADS[lane[0]]

    def _start_thread(self) -> bool:
        """Make sure that one is spare."""
        with self._changed:
            if self._spare:
                return True
            self._spare += 1
        try:
            threading.Thread(target=self._run, name="worker", daemon=True).start()
        except RuntimeError:
            with self._changed:
                self._spare -= 1
            # The threads that exist do all the work, and each step tries again.
            self._context.board.post(self, [_NO_THREAD])
            return False
        self._context.board.post(self, ())
        return True

    def _run(self) -> None:
        while worker := self._take():
            self._start_thread()
            is_over = worker.retired or self._context.stopped
            self._put_back(worker, None if is_over else worker.run_step())

    def _take(self) -> Worker | None:
        """Wait for a worker that is due. None tells this thread to end."""
        with self._changed:
            while True:
                now = time.monotonic()
                self._fire_timers(now)
                lanes = [lane for lane, ready in self._ready.items() if ready]
                lane = min(filter(self._has_room, lanes), default=None)
                if lane or not self._workers:
                    break
                self._changed.wait(None if self._next_due == math.inf else self._next_due - now)
            self._spare -= 1
            self._changed.notify()  # Another thread now has to watch the timers, or to end too.
            if worker := self._ready[lane].pop() if lane else None:
                self._running[worker] = self._queued.pop(worker)
            return worker

    def _put_back(self, worker: Worker, pause: float | None) -> None:
        with self._changed:
            self._spare += 1
            del self._running[worker]
            was_woken = worker in self._woken
            self._woken.discard(worker)
            if pause is None:
                self._workers.discard(worker)
            elif was_woken or pause <= 0:
                self._make_ready(worker)
            elif pause < math.inf:
                self._due[worker] = time.monotonic() + pause
                self._next_due = min(self._next_due, self._due[worker])

    def _fire_timers(self, now: float) -> None:
        if now >= self._next_due:
            for worker in [worker for worker, due in self._due.items() if due <= now]:
                self._make_ready(worker)
            self._next_due = min(self._due.values(), default=math.inf)


class Lister(Worker):
    def __init__(self, context: Context, provider: str, on_listed: Callable[[], None]) -> None:
        super().__init__(context, provider)
        self._provider = provider
        self._on_listed = on_listed
        self._failures = 0

    def step(self) -> float:
        zones = self.context.zones
        zones.refresh_provider(self._provider)
        self.context.board.post(self, zones.problems_of(self._provider))
        self._on_listed()
        self.failed = not zones.is_whole(self._provider)
        self.idle = True
        if not (self.failed or self.context.lacks_zone):
            self._failures = 0
            return max(self.context.settings.controller.interval, self.context.options.zones_cache)
        self._failures += 1
        return self.context.clock.backoff(self._failures, _FIRST_RETRY, _LONGEST_RETRY)


class Manager:
    def __init__(self, context: Context, scheduler: Scheduler | None = None) -> None:
        self._context = context
        self._scheduler = scheduler or Pool(context)
        self._workers: dict[Worker, None] = {}
        # Held while workers are added or retired, never during a request.
        self.lock = threading.RLock()

    def start(self, on_listed: Callable[[], None]) -> None:
        with self.lock:
            for provider in self._context.zones.providers:
                self.add(Lister(self._context, provider, on_listed))

    def add(self, worker: Worker) -> None:
        with self.lock:
            self._workers[worker] = None
            self._scheduler.add(worker)

    def stop(self) -> None:
        """No write starts after this. One that is under way is atomic, so nothing waits for it."""
        self._context.stopped = True
        for worker in list(self._workers):
            worker.wake()

    def close(self) -> None:
        """Stop, and close the providers' connections once the steps under way have ended."""
        self.stop()
        while any(worker.progress_at is not None for worker in list(self._workers)):
            self._context.clock.sleep(_POLL)
        self._context.zones.close()

    def is_idle(self) -> bool:
        # A worker can give work to one that was already looked at. The generation shows that.
        before = self._context.generation
        return all(worker.idle for worker in self._active()) and before is self._context.generation

    def stop_when_idle(self) -> None:
        try:
            while not self.is_idle():
                self._context.clock.sleep(_POLL)
        finally:
            self.stop()

    def has_failed(self) -> bool:
        return any(worker.failed for worker in self._active())

    def stalled_for(self) -> float:
        times = [worker.progress_at for worker in self._active()]
        return max((self._context.clock.now() - at for at in times if at is not None), default=0.0)

    def _active(self) -> Iterator[Worker]:
        for worker in list(self._workers):
            if worker.retired:
                self._workers.pop(worker, None)
            else:
                yield worker
