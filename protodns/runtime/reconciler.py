"""The one loop that writes a zone: read, plan, send, and deal with whatever comes back.

A subclass says what to read and what to write. This class owns all that can go wrong with a
write: backoff, lost races, the search for the name that a provider refuses, and lost replies.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence

from msgspec import Struct

from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.planner.transaction import Transaction
from protodns.providers.errors import Conflict, ProviderError, RefusedChange, Unavailable
from protodns.runtime.client import NotLeading, ZoneClient
from protodns.runtime.workers import Worker

# A write that got no answer can still land after the next read, so it is read again this late.
_LATE_WRITE = 60.0
# If a batch holds one good transaction, halving finds it in fewer refusals in a row than this.
_MAX_BLIND_REFUSALS = 24
# More rejected transactions than this at once did not just lose a race, and are not read again.
_MAX_REREADS = 16

Backoff = tuple[float, float]  # the first and the longest pause, in seconds


class Patience(Struct, frozen=True, kw_only=True):
    """How soon, and how often, a reconciler tries again."""

    after_failure: Backoff = (0.5, 15.0)
    after_rejection: Backoff = (4.0, 300.0)
    after_lost_race: Backoff = (0.02, 0.1)
    # A name that loses this many races in a row is treated as rejected.
    max_races: int = 8
    # Whether one rejected name makes the whole run count as failed.
    rejection_is_failure: bool = False


class Rejection(Struct, frozen=True, gc=False):
    transaction: Transaction
    # The provider's own words. Empty if other writers kept changing the name.
    cause: str
    in_a_row: int
    retry_at: float


class ZoneUnusable(ProtodnsError):
    """Something in the zone keeps a reconciler from writing any of its names."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


class ZoneReconciler(Worker):
    """Each step sends at most one batch, which is planned just before it is sent."""

    patience = Patience()
    # Its requests go ahead of all others in the provider's rate limit.
    urgent = False

    def __init__(self, client: ZoneClient, label: str) -> None:
        super().__init__(client.context, label)
        self.client = client
        self.zone = client.zone
        self.rejections: dict[str, Rejection] = {}
        # Why the last step failed as a whole, if it did.
        self.failure: Problem | None = None
        self._failures = 0
        self._retry_at = -math.inf
        self._rejections_due = self._late_at = math.inf
        # Names that were rejected equally often are tried again together, in few requests.
        self._shared_retry_at: dict[int, float] = {}
        self._lost_races: dict[str, int] = {}
        # Parts of refused batches, to be sent on their own. The last goes first.
        self._parts: list[list[str]] = []
        self._blind_refusals = 0
        self._rejected_unread: list[Transaction] = []
        self._unanswered: list[Transaction] = []
        self._late: dict[str, Transaction] = {}

    @abstractmethod
    def refresh(self) -> None:
        """Read whatever is due to be read."""

    @abstractmethod
    def plan(self, only: Collection[str] | None) -> Sequence[Transaction]:
        """The next batch: for exactly these names, or else for whatever is waiting."""

    @abstractmethod
    def requeue(self, names: Collection[str]) -> None:
        """These names need a new plan."""

    @abstractmethod
    def rest(self) -> float:
        """There is nothing to send. Set `idle`, and return the seconds until there may be."""

    def reread(self, batch: Sequence[Transaction]) -> set[str]:
        """Read what these transactions depend on, and return the names that had changed."""
        return self.client.reread(batch)

    def on_written(self, batch: Sequence[Transaction]) -> None:
        """These transactions have landed."""

    def on_rejected(self, names: Collection[str]) -> None:
        """These names have a new entry in `rejections`."""

    def failure_backoff(self) -> Backoff:
        return self.patience.after_failure

    def is_due(self, transaction: Transaction) -> bool:
        """False while this very transaction waits out a rejection. A different one may go."""
        rejection = self.rejections.get(transaction.name)
        if rejection and rejection.transaction.changes != transaction.changes:
            del self.rejections[transaction.name]
            return True
        return rejection is None or rejection.retry_at <= self.context.clock.now()

    def step(self) -> float:
        clock = self.context.clock
        first, longest = self.failure_backoff()
        # The longest pause can shrink during one, which then ends it.
        if clock.now() < self._retry_at <= clock.now() + longest:
            self.idle = True
            return self._retry_at - clock.now()
        try:
            return self._work()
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
        if self._unanswered and self._failures == 1:
            return 0.0  # Perhaps only the reply was lost, so look at once.
        self._retry_at = clock.now() + clock.backoff(self._failures, first, longest)
        self._set_failure(problem)
        self.idle = True
        return self._retry_at - clock.now()

    def _work(self) -> float:
        clock = self.context.clock
        self._read_lost_replies()
        self._requeue_rejections()
        self.refresh()
        if batch := self._next_batch():
            self._write(batch)
            return 0.0
        self._failures, self._lost_races = 0, {}
        self._set_failure(None)
        pause = self.rest()
        return min(pause, self._late_at - clock.now(), self._rejections_due - clock.now())

    def _next_batch(self) -> Sequence[Transaction]:
        while self._parts:
            batch = self.plan(self._parts[-1])
            self._parts.pop()  # Only now, so that the part is kept if planning fails.
            if batch:
                return batch
        self._end_search()
        return self.plan(None)

    def _end_search(self) -> None:
        """A clash with a record that has just appeared can come as a plain rejection."""
        rejected, self._rejected_unread, self._blind_refusals = self._rejected_unread, [], 0
        if 0 < len(rejected) <= _MAX_REREADS:
            for transaction in self._find_outdated(rejected, rejected):
                self.rejections.pop(transaction.name, None)
                self.requeue([transaction.name])

    def _write(self, batch: Sequence[Transaction]) -> None:
        try:
            try:
                self.client.send(batch, urgent=self.urgent)
            except RefusedChange as error:
                self._handle_refusal(batch, error)
            except Unavailable:
                self._unanswered = list(batch)
                raise
            else:
                self._note_written(batch)
        except BaseException:
            self.requeue([transaction.name for transaction in batch])
            raise

    def _note_written(self, batch: Sequence[Transaction]) -> None:
        self._blind_refusals = self._failures = 0
        self._set_failure(None)
        self.client.report(batch)
        self.on_written(batch)
        for transaction in batch if self._lost_races or self.rejections else ():
            self._lost_races.pop(transaction.name, None)
            if self.rejections.pop(transaction.name, None):
                self.requeue([transaction.name])  # The new plan withdraws its problem.

    def _handle_refusal(self, batch: Sequence[Transaction], error: RefusedChange) -> None:
        """Find the transactions at fault, so that the others can be sent without them."""
        blamed = [t for t in batch if not error.names.isdisjoint(t.depends_on())]
        is_conflict = isinstance(error, Conflict)
        if is_conflict:
            # Racing writers pause for different times, so that one of them gets through.
            races = 1 + max(self._lost_races.get(t.name, 0) for t in batch)
            clock = self.context.clock
            clock.sleep(clock.backoff(races, *self.patience.after_lost_race))
        at_fault = self._find_outdated(blamed or batch, batch) if is_conflict else []
        if not at_fault:
            self._blind_refusals += not blamed
            if not blamed and len(batch) > 1 and self._blind_refusals <= _MAX_BLIND_REFUSALS:
                names = [transaction.name for transaction in batch]
                self._parts += [names[len(names) // 2 :], names[: len(names) // 2]]
                return
            at_fault = blamed or list(batch)
            self._reject(at_fault, str(error))
            self._rejected_unread += [] if is_conflict else at_fault
        dropped = {transaction.name for transaction in at_fault}
        if rest := [t.name for t in batch if t.name not in dropped]:
            self._parts.append(rest)

    def _find_outdated(
        self, suspects: Sequence[Transaction], batch: Sequence[Transaction]
    ) -> list[Transaction]:
        """Read the suspects again. Those of the batch that have lost a race get a new plan."""
        changed = self.reread(suspects)
        outdated = [t for t in batch if changed & t.depends_on() or not self.client.is_current(t)]
        contested = []
        for transaction in outdated:
            name = transaction.name
            self._lost_races[name] = self._lost_races.get(name, 0) + 1
            if self._lost_races[name] >= self.patience.max_races:
                contested.append(transaction)
        self._reject(contested, "")
        self.requeue([transaction.name for transaction in outdated])
        return outdated

    def _reject(self, batch: Sequence[Transaction], cause: str) -> None:
        clock, retry_at = self.context.clock, self._shared_retry_at
        for transaction in batch:
            earlier = self.rejections.get(transaction.name)
            count = earlier.in_a_row + 1 if earlier else 1
            if retry_at.get(count, -math.inf) <= clock.now():
                retry_at[count] = clock.now() + clock.backoff(count, *self.patience.after_rejection)
            self.rejections[transaction.name] = Rejection(
                transaction, cause, count, retry_at[count]
            )
            self._rejections_due = min(self._rejections_due, retry_at[count])
        if batch:
            self.on_rejected([transaction.name for transaction in batch])

    def _requeue_rejections(self) -> None:
        now = self.context.clock.now()
        if now >= self._rejections_due:
            waits = {name: rejection.retry_at for name, rejection in self.rejections.items()}
            self._rejections_due = min((at for at in waits.values() if at > now), default=math.inf)
            self.requeue([name for name, at in waits.items() if at <= now])

    def _read_lost_replies(self) -> None:
        """Find out what became of a write that got no answer: at once, and again later."""
        now = self.context.clock.now()
        if batch := self._unanswered:
            self.reread(batch)
            self._unanswered = []
            self._late |= {transaction.name: transaction for transaction in batch}
            self._late_at = now + _LATE_WRITE
            if landed := [t for t in batch if self.client.has_landed(t)]:
                self._note_written(landed)
        elif now >= self._late_at:
            self.reread(list(self._late.values()))
            self.requeue(self._late)
            self._late, self._late_at = {}, math.inf

    def _set_failure(self, problem: Problem | None) -> None:
        self.failure = problem
        self.failed = bool(problem or (self.rejections and self.patience.rejection_is_failure))
        self.context.board.post(self, [problem] if problem else ())
