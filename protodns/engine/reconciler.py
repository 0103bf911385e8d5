"""The one loop that writes a zone: read, plan, send, and deal with whatever comes back.

A `Policy` says what to write, a `NameQueue` in which order, and `Refusals` what the provider would
not take. Each step sends at most one batch, which is planned just before it is sent.
"""

import math
from collections import deque
from collections.abc import Collection, Sequence
from typing import Protocol, final

from msgspec import Struct

from protodns.engine.client import LATE_WRITE, ZoneClient
from protodns.engine.queue import Lane, NameQueue, Turn
from protodns.engine.refusals import Refusals
from protodns.engine.workers import Priority, ZoneWorker
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction, grouped
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    RefusedChange,
    Unavailable,
    ZoneFull,
)

# More rejected transactions than this at once did not just lose a race, and are not read again.
_MAX_REREADS = 16


class Batch(Struct, frozen=True):
    """What one request writes."""

    transactions: Sequence[Transaction] = ()
    # It goes ahead of others in the provider's rate limit.
    is_urgent: bool = False
    # The names of its turn that did not fit.
    left_over: Sequence[str] = ()
    # Where its names wait if it does not land. By default, that follows from its urgency.
    lane: Lane | None = None


class Rest(Struct, frozen=True):
    # Until a policy has something to do, unless it is woken.
    seconds: float
    # Whether a single pass may end here.
    is_idle: bool = True


class Policy(Protocol):
    """There are five: objects, shared names around those, reserved names, the control plane, and
    the fixed changes of a command. The reconciler calls them in this order, from one thread."""

    def read(self, *, after_failure: bool) -> None:
        """Read whatever is due to be read, and queue the names that need a new plan."""

    def upkeep(self) -> Sequence[Transaction]:
        """What is due although no name is queued. It goes first."""
        return ()

    def open_lanes(self) -> Collection[Lane]:
        return tuple(Lane)

    def plan(self, turn: Turn) -> Batch: ...

    def landed(self, transactions: Sequence[Transaction]) -> None: ...

    def was_overtaken(self, transactions: Sequence[Transaction]) -> bool:
        """Whether a peer's turn at a common record explains their lost race, and no name's."""
        return False

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        """Read what these depend on, and return the names that had changed."""

    def rejected(self, names: Collection[str]) -> None:
        """These names' rejections are new, or are to be reported anew."""

    def rest(self) -> Rest:
        """There is nothing to send."""

    def priority(self) -> Priority:
        return Priority.URGENT


@final
class ZoneReconciler(ZoneWorker):
    def __init__(
        self, client: ZoneClient, policy: Policy, queue: NameQueue, refusals: Refusals
    ) -> None:
        super().__init__(client, str(client.zone), refusals.patience.after_failure)
        self._policy = policy
        self._queue = queue
        self._refusals = refusals
        queue.consumer = self
        # The batch that was sent last.
        self._batch = Batch()
        # Unanswered batches, oldest first: when to read each again, and what of it had not landed.
        self._late: deque[tuple[float, Sequence[Transaction], Sequence[Transaction]]] = deque()
        self._rejected_unread: list[Transaction] = []
        self._is_searchs_turn = False

    def work(self) -> float:
        queue, refusals = self._queue, self._refusals
        queue.begin_step()
        self._read_lost_replies()
        self._requeue(refusals.take_due())
        self._policy.read(after_failure=self.failure is not None)
        self._batch = self._next_batch()
        if self._batch.transactions:
            self.idle = False
            self._write(self._batch.transactions)
            return 0.0
        refusals.rest()
        self.note_success()
        self.context.board.post((self, "denial"), filter(None, [self.denial()]))
        rest = self._policy.rest()
        queue.end_step(is_idle=rest.is_idle)
        due = min(self._late[0][0] if self._late else math.inf, refusals.next_due)
        waiting = queue.seconds_until_due(self._policy.open_lanes())
        return min(rest.seconds, waiting, due - self.context.clock.now())

    def place(self) -> tuple[str, Priority, str]:
        priority = self._policy.priority()
        if priority is Priority.URGENT:
            return super().place()
        if self.failure:
            return self.zone.provider, Priority.FAILING, ""
        return self.zone.provider, priority, self._queue.latest_namespace

    def note_success(self) -> None:
        super().note_success()
        is_serious = self._refusals.denial or self._refusals.patience.rejection_is_failure
        self.failed = bool(self._refusals.rejections and is_serious)

    def denial(self) -> Problem | None:
        """The problem of a zone in which all recent writes were denied."""
        rejections = self._refusals.rejections
        if not (rejections and (cause := self._refusals.denial)):
            return None
        more = " and other names" if len(rejections) > 1 else ""
        message = f"cannot write {min(rejections)}{more}: {cause}"
        return Problem(str(self.zone), Reason.PROVIDER_ERROR, message)

    def _next_batch(self) -> Batch:
        """Upkeep, then the search for a refused part, in turns with urgent names, then the rest."""
        if upkeep := self._refusals.due_upkeep(self._policy.upkeep()):
            return Batch(upkeep, is_urgent=True)
        search, lanes = self._refusals.search, self._policy.open_lanes()
        if search.parts and not self._is_searchs_turn and Lane.EVENTS in lanes:
            failover = self._queue.next_turn({Lane.FAILOVER}.intersection(lanes))
            batch = self._plan(failover or self._queue.events_beside(search.namespaces()))
            if batch.transactions:
                self._is_searchs_turn = True
                return batch
        self._is_searchs_turn = False
        while search.parts:
            batch = self._policy.plan(Turn(None, search.parts[-1]))
            search.parts.pop()  # Only now, so that the part is kept if planning fails.
            search.push(batch.left_over)
            if batch.transactions:
                return batch
        self._end_search()
        return self._plan(self._queue.next_turn(lanes))

    def _plan(self, turn: Turn) -> Batch:
        try:
            batch = self._policy.plan(turn)
        except BaseException:
            self._queue.end_turn(turn, turn.taken, has_batch=False)
            raise
        self._queue.end_turn(turn, batch.left_over, has_batch=bool(batch.transactions))
        return batch

    def _end_search(self) -> None:
        """A clash with a record that has just appeared can come as a plain rejection."""
        rejected, self._rejected_unread = self._rejected_unread, []
        self._refusals.search.has_progressed = False
        if not 0 < len(rejected) <= _MAX_REREADS:
            return
        try:
            outdated = self._find_outdated(rejected, rejected)
        except Denied as error:
            # If they cannot even be read, the denial was not about these names.
            self._refusals.cover(error)
            self._reject(rejected, error)
            return
        for transaction in outdated:
            self._refusals.rejections.pop(transaction.name, None)
        self._requeue(outdated)

    def _write(self, batch: Sequence[Transaction]) -> None:
        try:
            try:
                self.client.send(batch, urgent=self._batch.is_urgent)
            except (RefusedChange, Denied) as error:
                if error.partial:
                    self._handle_partial_write(batch, error)
                    return
                at_fault = {transaction.name for transaction in self._handle_refusal(batch, error)}
                others = (t.name for t in batch if at_fault and t.name not in at_fault)
                self._refusals.search.push(others)
            except Unavailable:
                self.unanswered = batch
                raise
            else:
                self._note_landed(batch)
        except BaseException:
            self._requeue(batch)
            raise

    def _note_landed(self, batch: Sequence[Transaction]) -> None:
        self.client.report(batch)
        self._policy.landed(batch)
        # A new plan withdraws the problem of a name that had been rejected.
        self._requeue(self._refusals.note_landed(batch))
        if uncovered := self._refusals.uncover(sum(t.growth for t in batch)):
            self._policy.rejected(_names(uncovered))
        self.note_success()

    def _handle_refusal(
        self, batch: Sequence[Transaction], error: RefusedChange | Denied
    ) -> Sequence[Transaction]:
        """Returns the transactions at fault, or none if the search for them goes on."""
        refusals = self._refusals
        named = error.names if isinstance(error, RefusedChange) else frozenset()
        blamed = [t for t in batch if not named.isdisjoint(t.depends_on())] if named else []
        if isinstance(error, Conflict):
            refusals.pause_after_race(batch)
            if self._policy.was_overtaken(batch):
                self._requeue(batch)
                return batch
            if outdated := self._find_outdated(blamed or batch, batch):
                return outdated
        elif isinstance(error, ZoneFull) and any(t.growth > 0 for t in batch):
            growing = refusals.find_unfitting(batch, error)
            self._reject(growing, error)
            return growing
        elif isinstance(error, Denied):
            refusals.note_denial(batch, error)
        if not blamed and refusals.search.split([transaction.name for transaction in batch]):
            return ()
        at_fault = blamed or batch
        self._reject(at_fault, error)
        if not isinstance(error, Conflict) and not refusals.denial:
            self._rejected_unread += at_fault
        return at_fault

    def _handle_partial_write(self, batch: Sequence[Transaction], error: ProviderError) -> None:
        """Find out what has landed, and plan the rest anew. A lasting refusal then comes first."""
        if isinstance(error, Conflict):
            self._refusals.pause_after_race(batch)
        self.unanswered = batch  # If this read fails, the next step repeats it.
        rest = self._find_unwritten(batch)
        if refused := [t for t in rest if error.stopped_at in t.changes[0].touched_names()]:
            self._reject(refused, error)
        else:
            self._reject(self._refusals.count_lost_race(rest[:1]))
        self._requeue(rest)

    def _find_outdated(
        self, suspects: Sequence[Transaction], batch: Sequence[Transaction]
    ) -> list[Transaction]:
        """Read the suspects again. Those of the batch that have lost a race get a new plan."""
        changed = self._policy.reread(suspects)
        outdated = [t for t in batch if changed & t.depends_on() or not self.client.is_current(t)]
        self._reject(self._refusals.count_lost_race(outdated))
        self._requeue(outdated)
        return outdated

    def _find_unwritten(self, batch: Sequence[Transaction]) -> list[Transaction]:
        self._policy.reread(batch)
        self.unanswered = ()
        if landed := [transaction for transaction in batch if self.client.has_landed(transaction)]:
            self._note_landed(landed)
        return [transaction for transaction in batch if transaction not in landed]

    def _read_lost_replies(self) -> None:
        """Find out what became of a write that got no answer: at once, and again later."""
        now = self.context.clock.now()
        if batch := self.unanswered:
            self._late.append((now + LATE_WRITE, batch, self._find_unwritten(batch)))
        while self._late and self._late[0][0] <= now:
            self._policy.reread(self._late[0][1])
            self._requeue(self._late.popleft()[1])
        sets = (r for *_, rest in self._late for t in rest for c in t.changes for r in c.new)
        self.client.cache.in_doubt = grouped(sets, lambda record: record.name)

    def _reject(self, batch: Sequence[Transaction], error: ProviderError | None = None) -> None:
        if batch:
            self._refusals.reject(batch, error)
            self._policy.rejected(_names(batch))

    def _requeue(self, batch: Sequence[Transaction]) -> None:
        names, rejections = _names(batch), self._refusals.rejections
        lane = self._batch.lane or (Lane.EVENTS if self._batch.is_urgent else Lane.BACKLOG)
        self._queue.retry(name for name in names if name in rejections)
        self._queue.add((name for name in names if name not in rejections), lane, at_once=True)


def _names(batch: Sequence[Transaction]) -> list[str]:
    return [transaction.name for transaction in batch if not transaction.is_upkeep]
