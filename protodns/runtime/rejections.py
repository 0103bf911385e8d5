"""The transactions that a provider has rejected, and when each is tried again."""

import math
from collections.abc import Sequence

from msgspec import Struct

from protodns.model.clock import Clock
from protodns.planner.transaction import Transaction
from protodns.providers.errors import Denied, ProviderError
from protodns.runtime.backoff import Backoff

# A full zone gains room by a deletion, which is noticed, or by a higher quota, which is rare.
_AFTER_FULL = (4.0, 60.0)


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


class Rejections(dict[str, Rejection]):
    def __init__(self, clock: Clock, after_rejection: Backoff, after_denial: Backoff) -> None:
        self._clock = clock
        self._after_rejection = after_rejection
        self._after_denial = after_denial
        self.blanket: Blanket | None = None
        self._next_due = math.inf
        # Names that were rejected equally often are tried again together, in few requests.
        self._retry_at: dict[int, float] = {}

    @property
    def next_due(self) -> float:
        return min(self._next_due, self.blanket.probe_at if self.blanket else math.inf)

    def add(self, batch: Sequence[Transaction], error: ProviderError | None) -> None:
        cause, kind = (str(error), type(error)) if error else ("", None)
        now = self._clock.now()
        for transaction in batch:
            earlier = self.get(transaction.name)
            count = earlier.in_a_row + 1 if earlier else 1
            if self._retry_at.get(count, -math.inf) <= now:
                self._retry_at[count] = now + self._clock.backoff(count, *self._after_rejection)
            self[transaction.name] = Rejection(
                transaction, cause, kind, count, self._retry_at[count]
            )
            self._next_due = min(self._next_due, self._retry_at[count])
            if self.blanket and self.blanket.probe == transaction.name:
                self.blanket.probe = ""

    def is_due(self, transaction: Transaction) -> bool:
        """False while this very transaction waits out a rejection. A different one may go."""
        rejection = self.get(transaction.name)
        if rejection is None or rejection.transaction.changes != transaction.changes:
            self.pop(transaction.name, None)
            return True
        if self.blanket and rejection.kind is self.blanket.kind:
            return transaction.name == self.blanket.probe
        return rejection.retry_at <= self._clock.now()

    def is_shown(self, rejection: Rejection) -> bool:
        """A denial of all writes is one problem of the zone, not one for each name."""
        return not (self.denial and self.blanket and rejection.kind is self.blanket.kind)

    @property
    def denial(self) -> str:
        blanket = self.blanket
        return blanket.cause if blanket and issubclass(blanket.kind, Denied) else ""

    def cover(self, error: ProviderError) -> None:
        if self.blanket is None or self.blanket.kind is not type(error):
            self.blanket = Blanket(type(error), str(error), math.inf)
            self._schedule_probe(self.blanket)

    def uncover(self) -> list[str]:
        """The blanket cause has gone. Returns the names that it covered, which need new plans."""
        covered, self.blanket = self._covered(), None
        self._next_due = self._clock.now()
        return covered

    def probe_now(self) -> None:
        if self.blanket:
            self.blanket.probe_at = self._clock.now()

    def take_due(self) -> list[str]:
        """The names whose time has come."""
        now, blanket, due = self._clock.now(), self.blanket, []
        if now >= self._next_due:
            waits = {
                n: r.retry_at for n, r in self.items() if not blanket or r.kind is not blanket.kind
            }
            self._next_due = min((at for at in waits.values() if at > now), default=math.inf)
            due = [name for name, at in waits.items() if at <= now]
        if blanket and now >= blanket.probe_at:
            if covered := self._covered():
                # At random, since the cause may turn out to concern only some names.
                blanket.probe = min(covered, key=lambda _: self._clock.jitter(1))
                self._schedule_probe(blanket)
                due.append(blanket.probe)
            else:
                self.blanket = None
        return due

    def _covered(self) -> list[str]:
        return [name for name, r in self.items() if self.blanket and r.kind is self.blanket.kind]

    def _schedule_probe(self, blanket: Blanket) -> None:
        blanket.probes += 1
        backoff = self._after_denial if self.denial else _AFTER_FULL
        blanket.probe_at = self._clock.now() + self._clock.backoff(blanket.probes, *backoff)
