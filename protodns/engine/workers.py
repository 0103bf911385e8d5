"""Work that is done in steps, so that a pool of threads or a simulation can schedule it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Protocol

from protodns.engine.client import Context, NotLeading, ZoneClient
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction
from protodns.providers.errors import ProviderError
from protodns.service import telemetry

log = logging.getLogger(__name__)

_PAUSE_AFTER_BUG = 5.0
Backoff = tuple[float, float]  # the first and the longest pause, in seconds


class Priority(IntEnum):
    """Each has threads of its own for each provider, so that none can crowd another out."""

    # The control plane's names, and the few workers that are not tied to a zone.
    URGENT = 0
    # Changes that arrived as events.
    EVENT = 1
    # The start's backlog, large changes, repairs and retries.
    BACKLOG = 2
    LISTING = 3
    # Listings of zones that no object has a name in.
    SWEEP = 4
    # Zones whose last request failed. Theirs may hang until its deadline.
    FAILING = 5


class Worker(ABC):
    def __init__(self, context: Context, label: str) -> None:
        self.context = context
        self.label = label
        # Set by the scheduler. It makes the next step come now, or right after the current one.
        self.wake: Callable[[], None] = lambda: None
        # Set when its zone is no longer ours to write.
        self.retired = False
        self.idle = False
        self.failed = False
        # When the current step last showed a sign of life. None between steps.
        self.progress_at: float | None = None

    @property
    def idle(self) -> bool:
        """It has nothing left to do, or cannot go on for now."""
        return self._idle

    @idle.setter
    def idle(self, value: bool) -> None:
        self._idle = value
        if not value:
            self.context.generation = object()

    def run_step(self) -> float:
        """Take a step, and return the seconds until the next one."""
        self._note_progress()
        telemetry.listener.set(self._note_progress)
        try:
            return self.step()
        except Exception:
            # Other zones, and this one's next step, may well be fine.
            log.exception("a bug in protodns stopped work on %s; it is tried again", self.label)
            self.idle = self.failed = True
            return _PAUSE_AFTER_BUG
        finally:
            self.progress_at = None
            if self.retired:
                self.withdraw_problems()

    @abstractmethod
    def step(self) -> float: ...

    def place(self) -> tuple[str, Priority, str]:
        """Where its next step queues: the provider, the priority, and whose turn it takes."""
        return "", Priority.URGENT, ""

    def retire(self) -> None:
        self.retired = True
        self.wake()
        self.withdraw_problems()

    def withdraw_problems(self) -> None:
        self.context.board.withdraw(self)

    def _note_progress(self) -> None:
        self.progress_at = self.context.clock.now()


class Scheduler(Protocol):
    def add(self, worker: Worker) -> None:
        """Step a worker from now on, until it retires or its context stops."""


class ZoneUnusable(ProtodnsError):
    """Something in the zone keeps a reconciler from writing any of its names."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


class ZoneWorker(Worker):
    def __init__(self, client: ZoneClient, label: str, after_failure: Backoff) -> None:
        super().__init__(client.context, label)
        self.after_failure = after_failure
        self.client = client
        self.zone = client.zone
        # Why the last step failed, if it did.
        self.failure: Problem | None = None
        # What it has sent without getting an answer.
        self.unanswered: Sequence[Transaction] = ()
        self._failures = 0
        self._retry_at = -math.inf

    @abstractmethod
    def work(self) -> float:
        """One step. It calls `note_success` once it knows that the zone works."""

    def withdraw_problems(self) -> None:
        super().withdraw_problems()
        self.context.board.withdraw(self.client)

    def note_success(self) -> None:
        self._failures, self.failure, self.failed = 0, None, False
        self.context.board.post(self, ())

    def step(self) -> float:
        clock = self.context.clock
        first, longest = self.after_failure
        # The longest pause can shrink during one, which then ends it.
        if clock.now() < self._retry_at <= clock.now() + longest:
            self.idle = True
            return self._retry_at - clock.now()
        try:
            return self.work()
        except NotLeading:
            self._retry_at = clock.now() + first
            self.idle = self.failed = True
            return first
        except ZoneUnusable as error:
            problem = error.problem
        except ProviderError as error:
            problem = Problem(str(self.zone), Reason.PROVIDER_ERROR, str(error))
        except Exception:
            # A bug. The names that were put back wake this worker, and must not make it spin.
            self._retry_at = clock.now() + longest
            raise
        self._failures += 1
        if self._failures == 1 and self.unanswered:
            return 0.0  # Perhaps only the reply was lost, which needs no pause and no report.
        self._retry_at = clock.now() + clock.backoff(self._failures, first, longest)
        self.failure = problem
        self.context.board.post(self, [problem])
        self.failed = self.idle = True
        return self._retry_at - clock.now()
