"""The one loop that writes a zone: read, plan, send, and deal with whatever comes back.

A subclass says what to read and what to write. This class owns all that can go wrong with a
write: lost races, the search for the names that a provider refuses, backoff, and lost replies.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence

from msgspec import Struct

from protodns.model.problems import Problem, Reason
from protodns.net.waiting import meanwhile
from protodns.planner.transaction import Transaction
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    RefusedChange,
    Unavailable,
    ZoneFull,
)
from protodns.runtime.backoff import Backoff, ZoneWorker
from protodns.runtime.client import ZoneClient
from protodns.runtime.rejections import Rejections
from protodns.runtime.search import Search

# A write that got no answer can still land after the next read, so it is read again this late.
_LATE_WRITE = 60.0
# More rejected transactions than this at once did not just lose a race, and are not read again.
_MAX_REREADS = 16


class Patience(Struct, frozen=True, kw_only=True):
    """How soon, and how often, a reconciler tries again."""

    after_failure: Backoff = (0.5, 15.0)
    after_rejection: Backoff = (4.0, 300.0)
    after_lost_race: Backoff = (0.02, 0.1)
    # A name that loses this many races in a row is treated as rejected.
    max_races: int = 8
    # Whether one rejected name makes the whole run count as failed.
    rejection_is_failure: bool = False


class ZoneReconciler(ZoneWorker):
    """Each step sends at most one batch, which is planned just before it is sent."""

    patience = Patience()
    # Whether the batch that was planned last goes ahead of others in the provider's rate limit.
    urgent = False

    def __init__(self, client: ZoneClient, label: str) -> None:
        super().__init__(client, label)
        patience, clock = self.patience, self.context.clock
        self.rejections = Rejections(clock, patience.after_rejection, patience.after_failure)
        self.search = Search(self.namespace_of)
        # Transactions that got no answer, by name, until they are read a second time.
        self.late: dict[str, Transaction] = {}
        self._late_at = math.inf
        self._unanswered: list[Transaction] = []
        self._lost_races: dict[str, int] = {}
        self._rejected_unread: list[Transaction] = []
        self._is_searchs_turn = False
        # The names denied since a write last landed. It starts at one if none ever has.
        self._denials = 1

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

    def plan_during_search(self) -> Sequence[Transaction]:
        """A batch that should not wait for the end of a search. They then take turns."""
        return ()

    def namespace_of(self, name: str) -> str:
        return ""

    def reread(self, batch: Sequence[Transaction]) -> set[str]:
        """Read what these transactions depend on, and return the names that had changed."""
        return self.client.reread(batch)

    def while_waiting(self, batch: Sequence[Transaction]) -> None:
        """The provider has this batch, and has not answered yet."""

    def on_written(self, batch: Sequence[Transaction]) -> None:
        """These transactions have landed."""

    def on_rejected(self, names: Collection[str]) -> None:
        """These names' entries in `rejections` are new, or are to be reported anew."""

    def failure_backoff(self) -> Backoff:
        return self.patience.after_failure

    def retries_at_once(self) -> bool:
        return bool(self._unanswered)  # Perhaps only the reply was lost.

    def note_success(self) -> None:
        super().note_success()
        rejections = self.rejections
        self.failed = bool(rejections and (rejections.denial or self.patience.rejection_is_failure))

    def denial(self) -> Problem | None:
        """The problem of a zone in which all recent writes were denied."""
        if not (self.rejections and (cause := self.rejections.denial)):
            return None
        more = " and other names" if len(self.rejections) > 1 else ""
        message = f"cannot write {min(self.rejections)}{more}: {cause}"
        return Problem(str(self.zone), Reason.PROVIDER_ERROR, message)

    def work(self) -> float:
        clock = self.context.clock
        self._read_lost_replies()
        if due := self.rejections.take_due():
            self.requeue(due)
        self.refresh()
        if batch := self._next_batch():
            self._write(batch)
            return 0.0
        self._lost_races = {}
        self.search.forget_refusals()
        self.note_success()
        self.context.board.post((self, "denial"), filter(None, [self.denial()]))
        return min(self.rest(), min(self._late_at, self.rejections.next_due) - clock.now())

    def _next_batch(self) -> Sequence[Transaction]:
        parts = self.search.parts
        if parts and not self._is_searchs_turn and (batch := self.plan_during_search()):
            self._is_searchs_turn = True
            return batch
        self._is_searchs_turn = False
        while parts:
            batch = self.plan(parts[-1])
            parts.pop()  # Only now, so that the part is kept if planning fails.
            if batch:
                return batch
        self._end_search()
        return self.plan(None)

    def _end_search(self) -> None:
        """A clash with a record that has just appeared can come as a plain rejection."""
        rejected, self._rejected_unread = self._rejected_unread, []
        self.search.has_progressed = False
        if not 0 < len(rejected) <= _MAX_REREADS:
            return
        try:
            outdated = self._find_outdated(rejected, rejected)
        except Denied as error:
            # If they cannot even be read, the denial was not about these names.
            self.rejections.cover(error)
            self._reject(rejected, error)
            return
        for transaction in outdated:
            self.rejections.pop(transaction.name, None)
            self.requeue([transaction.name])

    def _write(self, batch: Sequence[Transaction]) -> None:
        try:
            try:
                with meanwhile(lambda: self.while_waiting(batch)):
                    self.client.send(batch, urgent=self.urgent)
            except (RefusedChange, Denied) as error:
                if error.partial:
                    self._handle_partial_write(batch, error)
                    return
                at_fault = {transaction.name for transaction in self._handle_refusal(batch, error)}
                self.search.push(t.name for t in batch if at_fault and t.name not in at_fault)
            except Unavailable:
                self._unanswered = list(batch)
                raise
            else:
                self._note_written(batch)
        except BaseException:
            self.requeue([transaction.name for transaction in batch])
            raise

    def _note_written(self, batch: Sequence[Transaction]) -> None:
        rejections, self._denials = self.rejections, 0
        self.client.report(batch)
        self.search.note_landed(transaction.name for transaction in batch)
        self.on_written(batch)
        for transaction in batch if self._lost_races or rejections else ():
            self._lost_races.pop(transaction.name, None)
            if rejections.pop(transaction.name, None):
                self.requeue([transaction.name])  # The new plan withdraws its problem.
        if rejections.blanket:
            growth = sum(transaction.growth for transaction in batch)
            if rejections.denial or growth > 0:
                self.on_rejected(rejections.uncover())
            elif growth < 0:
                rejections.probe_now()
        self.note_success()

    def _handle_refusal(
        self, batch: Sequence[Transaction], error: RefusedChange | Denied
    ) -> Sequence[Transaction]:
        """Returns the transactions at fault, or none if the search for them goes on."""
        named = error.names if isinstance(error, RefusedChange) else frozenset()
        blamed = [t for t in batch if not named.isdisjoint(t.depends_on())] if named else []
        if isinstance(error, Conflict):
            self._pause_after_race(batch)
            if outdated := self._find_outdated(blamed or batch, batch):
                return outdated
        elif isinstance(error, ZoneFull) and (growing := [t for t in batch if t.growth > 0]):
            return self._handle_full_zone(batch, growing, error)
        elif isinstance(error, Denied):
            self._denials += sum(transaction.name not in self.rejections for transaction in batch)
            if self._denials > 1 and not self.search.has_progressed:
                self.rejections.cover(error)
        if not blamed and self.search.split([transaction.name for transaction in batch]):
            return ()
        at_fault = blamed or batch
        self._reject(at_fault, error)
        if not isinstance(error, Conflict) and not self.rejections.denial:
            self._rejected_unread += at_fault
        return at_fault

    def _handle_partial_write(self, batch: Sequence[Transaction], error: ProviderError) -> None:
        """Find out what has landed, and plan the rest anew. A lasting refusal then comes first."""
        if isinstance(error, Conflict):
            self._pause_after_race(batch)
        self._unanswered = list(batch)  # If this read fails, the next step repeats it.
        self.reread(batch)
        self._unanswered = []
        if landed := [t for t in batch if self.client.has_landed(t)]:
            self._note_written(landed)
        rest = [transaction for transaction in batch if transaction not in landed]
        self._count_lost_race(rest[:1])
        self.requeue([transaction.name for transaction in rest])

    def _pause_after_race(self, batch: Sequence[Transaction]) -> None:
        """Racing writers pause for different times, so that one of them gets through."""
        races = 1 + max(self._lost_races.get(t.name, 0) for t in batch)
        clock = self.context.clock
        clock.sleep(clock.backoff(races, *self.patience.after_lost_race))

    def _count_lost_race(self, losers: Sequence[Transaction]) -> None:
        for transaction in losers:
            self._lost_races[transaction.name] = self._lost_races.get(transaction.name, 0) + 1
        self._reject([t for t in losers if self._lost_races[t.name] >= self.patience.max_races])

    def _handle_full_zone(
        self, batch: Sequence[Transaction], growing: list[Transaction], error: ZoneFull
    ) -> Sequence[Transaction]:
        """Write what still fits. Once a single new name has not, no other is tried."""
        blanket, names = self.rejections.blanket, [transaction.name for transaction in batch]
        if len(growing) > 1 and not (blanket and blanket.kind is ZoneFull):
            if not self.search.has_progressed:
                self.search.push(name for name in names if name != growing[0].name)
                self.search.push([growing[0].name])
                return ()
            if self.search.split(names):
                return ()
        self.rejections.cover(error)
        self._reject(growing, error)
        return growing

    def _find_outdated(
        self, suspects: Sequence[Transaction], batch: Sequence[Transaction]
    ) -> list[Transaction]:
        """Read the suspects again. Those of the batch that have lost a race get a new plan."""
        changed = self.reread(suspects)
        outdated = [t for t in batch if changed & t.depends_on() or not self.client.is_current(t)]
        self._count_lost_race(outdated)
        self.requeue([transaction.name for transaction in outdated])
        return outdated

    def _reject(self, batch: Sequence[Transaction], error: ProviderError | None = None) -> None:
        if batch:
            self.rejections.add(batch, error)
            self.on_rejected([transaction.name for transaction in batch])

    def _read_lost_replies(self) -> None:
        """Find out what became of a write that got no answer: at once, and again later."""
        now = self.context.clock.now()
        if batch := self._unanswered:
            self.reread(batch)
            self._unanswered = []
            self.late |= {transaction.name: transaction for transaction in batch}
            self._late_at = now + _LATE_WRITE
            if landed := [t for t in batch if self.client.has_landed(t)]:
                self._note_written(landed)
        elif now >= self._late_at:
            self.reread(list(self.late.values()))
            self.requeue(self.late)
            self.late, self._late_at = {}, math.inf
