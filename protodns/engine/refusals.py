"""What a provider would not take, how the part at fault is found, and when it is tried again."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from protodns.engine.workers import Backoff
from protodns.model.clock import Clock
from protodns.model.records import NOTHING_REFUSED, Change, Refused, Transaction, grouped
from protodns.model.routing import MAX_SIBLINGS
from protodns.providers.errors import Denied, ProviderError, ZoneFull

# If a batch holds one good name, halving finds it in fewer refusals in a row than this.
_MAX_REFUSALS = 24
# So few namespaces are always told apart, whatever has been refused before.
_FEW_NAMESPACES = 4
# A full zone gains room by a deletion, which is noticed, or by a higher quota, which is rare.
_AFTER_FULL = (4.0, 60.0)


class Search:
    """It halves the batch: first between namespaces, so that one cannot delay the others."""

    def __init__(self, namespace_of: Callable[[str], str]) -> None:
        self._namespace_of = namespace_of
        # The parts that are still to be sent on their own. The last goes first.
        self.parts: list[list[str]] = []
        # Refusals in a row: within each namespace, and under None for parts that mix several.
        self.refusals: Counter[str | None] = Counter()
        # Whether any part has landed since the search began.
        self.has_progressed = False

    def namespaces(self) -> set[str]:
        return {self._namespace_of(name) for part in self.parts for name in part}

    def push(self, names: Iterable[str]) -> None:
        if part := list(names):
            self.parts.append(part)

    def split(self, names: Sequence[str]) -> bool:
        """Queue both halves of a refused part. False if it is one name, or not worth it."""
        groups = grouped(names, self._namespace_of)
        key = None if len(groups) > 1 else next(iter(groups))
        self.refusals[key] += 1
        is_hopeless = self.refusals[key] > _MAX_REFUSALS and not 1 < len(groups) <= _FEW_NAMESPACES
        if len(names) == 1 or is_hopeless:
            return False
        units = sorted(groups.values(), key=len) if key is None else [[name] for name in names]
        for half in (units[len(units) // 2 :], units[: len(units) // 2]):
            self.push(name for unit in half for name in unit)
        return True

    def note_landed(self, names: Iterable[str]) -> None:
        self.has_progressed = True
        for key in {None, *map(self._namespace_of, names)} if self.refusals else ():
            del self.refusals[key]


class Patience(Struct, frozen=True, kw_only=True):
    """How soon, and how often, a reconciler tries again."""

    after_failure: Backoff = (0.5, 15.0)
    after_rejection: Backoff = (4.0, 300.0)
    after_lost_race: Backoff = (0.02, 0.1)
    # A name that loses this many races in a row is treated as rejected.
    max_races: int = 8
    # Whether one rejected name makes the whole run count as failed.
    rejection_is_failure: bool = False


USUAL = Patience()


class Rejection(Struct, frozen=True, gc=False):
    transaction: Transaction
    # The provider's own words, and their kind. Both are empty if other writers kept winning.
    cause: str
    kind: type[ProviderError] | None
    in_a_row: int
    retry_at: float


class Blanket(Struct):
    """A cause that seems to cover the whole zone: it is full, or all writes are denied.

    The names that it rejected are not all tried again. One of them is, as a probe.
    """

    kind: type[ProviderError]
    cause: str
    probe_at: float
    probes: int = 0
    probe: str = ""


class Refusals:
    def __init__(
        self,
        clock: Clock,
        patience: Patience = USUAL,
        namespace_of: Callable[[str], str] = lambda name: "",
    ) -> None:
        self._clock = clock
        self.patience = patience
        self.rejections: dict[str, Rejection] = {}
        # Between the names of a batch, and then between the parts of one name.
        self.search = Search(namespace_of)
        self.parts: dict[str, Refused] = {}
        self._blanket: Blanket | None = None
        self._next_due = math.inf
        # Names that were rejected equally often are tried again together, in few requests.
        self._retry_at: dict[int, float] = {}
        self._upkeep: set[str] = set()
        self._lost_races: dict[str, int] = {}
        # The names denied since a write last landed. It starts at one if none ever has.
        self._denials = 1

    @property
    def next_due(self) -> float:
        return min(self._next_due, self._blanket.probe_at if self._blanket else math.inf)

    @property
    def denial(self) -> str:
        """The cause, if all recent writes were denied."""
        blanket = self._blanket
        return blanket.cause if blanket and issubclass(blanket.kind, Denied) else ""

    def is_shown(self, rejection: Rejection) -> bool:
        """A denial of all writes is one problem of the zone, not one for each name."""
        return not (self.denial and self._is_covered(rejection))

    def lacked_room(self, name: str) -> bool:
        return name in self.rejections and self.rejections[name].kind is ZoneFull

    def is_due(self, transaction: Transaction) -> bool:
        """False while this very transaction waits out a rejection. A different one may go."""
        rejection = self.rejections.get(transaction.name)
        if rejection is None or rejection.transaction.changes != transaction.changes:
            self.rejections.pop(transaction.name, None)
            return True
        if self._blanket and self._is_covered(rejection):
            return transaction.name == self._blanket.probe
        return rejection.retry_at <= self._clock.now()

    def due_upkeep(self, upkeep: Sequence[Transaction]) -> Sequence[Transaction]:
        """The first that is due. Its numbers are new each time, so only the time can tell."""
        for name in self._upkeep.difference(t.name for t in upkeep):
            if name in self.rejections and self.rejections[name].retry_at <= self._clock.now():
                del self.rejections[name]
        for transaction in upkeep:
            rejection = self.rejections.get(transaction.name)
            if rejection is None or rejection.retry_at <= self._clock.now():
                return [transaction]
        return ()

    def take_due(self) -> list[Transaction]:
        """The rejected transactions whose time has come."""
        now, blanket, due = self._clock.now(), self._blanket, []
        if now >= self._next_due:
            waiting = [r for r in self.rejections.values() if not self._is_covered(r)]
            later = (r.retry_at for r in waiting if r.retry_at > now)
            self._next_due = min(later, default=math.inf)
            due = [r.transaction for r in waiting if r.retry_at <= now]
        if blanket and now >= blanket.probe_at:
            if covered := self._covered():
                # At random, since the cause may turn out to concern only some names.
                due.append(min(covered, key=lambda _: self._clock.jitter(1)))
                blanket.probe = due[-1].name
                self._schedule_probe(blanket)
            else:
                self._blanket = None
        return due

    def reject(self, batch: Sequence[Transaction], error: ProviderError | None) -> None:
        cause, kind = (str(error), type(error)) if error else ("", None)
        now = self._clock.now()
        for transaction in batch:
            name = transaction.name
            count = self.rejections[name].in_a_row + 1 if name in self.rejections else 1
            if self._retry_at.get(count, -math.inf) <= now:
                pause = self._clock.backoff(count, *self.patience.after_rejection)
                self._retry_at[count] = now + pause
            self.rejections[name] = Rejection(
                transaction, cause, kind, count, self._retry_at[count]
            )
            self._next_due = min(self._next_due, self._retry_at[count])
            self._upkeep.update([name] * transaction.is_upkeep)
            if self._blanket and self._blanket.probe == name:
                self._blanket.probe = ""

    def parts_of(self, name: str) -> Refused:
        return self.parts.get(name, NOTHING_REFUSED)

    def note_part(self, name: str, namespace: str | None, change: Change | None) -> bool:
        """Whether a new plan may find a part of a refused name that the provider takes."""
        earlier = known = self.parts_of(name)
        if namespace is not None:
            known = Refused(known.namespaces | {namespace}, known.changes)
        has_sets = change and any(record.set_identifier for record in change.old + change.new)
        if change and has_sets and change not in known.changes:
            # Enough for the whole, each identifier's part, and some that are out of date.
            known = Refused(known.namespaces, (*known.changes[-3 * MAX_SIBLINGS :], change))
        if known != earlier:
            self.parts[name] = known
        return known != earlier

    def note_landed(self, batch: Sequence[Transaction]) -> list[Transaction]:
        """Returns those that had been rejected before."""
        self._denials = 0
        self.search.note_landed(transaction.name for transaction in batch)
        for transaction in batch if self._lost_races else ():
            self._lost_races.pop(transaction.name, None)
        return [t for t in batch if self.rejections.pop(t.name, None)] if self.rejections else []

    def rest(self) -> None:
        """There is nothing to send, so the next refusal is the first in a row."""
        self._lost_races = {}
        self.search.refusals.clear()

    def pause_after_race(self, batch: Sequence[Transaction]) -> None:
        """Racing writers pause for different times, so that one of them gets through."""
        races = 1 + max(self._lost_races.get(t.name, 0) for t in batch)
        self._clock.sleep(self._clock.backoff(races, *self.patience.after_lost_race))

    def count_lost_race(self, losers: Sequence[Transaction]) -> list[Transaction]:
        """Returns those that have lost too many."""
        for transaction in losers:
            self._lost_races[transaction.name] = self._lost_races.get(transaction.name, 0) + 1
        return [t for t in losers if self._lost_races[t.name] >= self.patience.max_races]

    def note_denial(self, batch: Sequence[Transaction], error: Denied) -> None:
        self._denials += sum(not (t.name in self.rejections or t.is_upkeep) for t in batch)
        if self._denials > 1 and not self.search.has_progressed:
            self.cover(error)

    def find_unfitting(self, batch: Sequence[Transaction], error: ZoneFull) -> list[Transaction]:
        """What a full zone has no room for, or nothing while the search goes on.

        Once a single new name has not fitted, no other is tried.
        """
        names, growing = [t.name for t in batch], [t for t in batch if t.growth > 0]
        if len(growing) > 1 and not (self._blanket and self._blanket.kind is ZoneFull):
            if not self.search.has_progressed:
                self.search.push(name for name in names if name != growing[0].name)
                self.search.push([growing[0].name])
                return []
            if self.search.split(names):
                return []
        self.cover(error)
        return growing

    def cover(self, error: ProviderError) -> None:
        if self._blanket is None or self._blanket.kind is not type(error):
            self._blanket = Blanket(type(error), str(error), math.inf)
            self._schedule_probe(self._blanket)

    def uncover(self, growth: int) -> list[Transaction]:
        """A batch has landed. If that disproves the blanket cause, returns what it covered."""
        if self._blanket and (self.denial or growth > 0):
            covered, self._blanket = self._covered(), None
            self._next_due = self._clock.now()
            return covered
        if self._blanket and growth < 0:
            self._blanket.probe_at = self._clock.now()
        return []

    def _is_covered(self, rejection: Rejection) -> bool:
        return self._blanket is not None and rejection.kind is self._blanket.kind

    def _covered(self) -> list[Transaction]:
        return [r.transaction for r in self.rejections.values() if self._is_covered(r)]

    def _schedule_probe(self, blanket: Blanket) -> None:
        blanket.probes += 1
        backoff = self.patience.after_failure if self.denial else _AFTER_FULL
        blanket.probe_at = self._clock.now() + self._clock.backoff(blanket.probes, *backoff)
