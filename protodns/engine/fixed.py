"""The policy of a command: it writes a list of changes, and ends."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from protodns.engine.client import Announcer, ZoneClient
from protodns.engine.queue import NameQueue, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.engine.refusals import Refusals
from protodns.model.problems import Problem
from protodns.model.records import Change, Transaction


class Written(Struct, frozen=True):
    changes: list[Change]
    # The provider's words for each name that it refused. None if other writers kept winning.
    rejections: dict[str, str]
    # Why the zone as a whole could not be written.
    failure: Problem | None


def write_changes(
    client: ZoneClient,
    changes: Callable[[], Iterable[Change]],
    advance: Callable[[int], None] = lambda count: None,
    announcers: Sequence[Announcer] = (),
) -> Written:
    """Write in the caller's thread. `changes` gives those that are left, by the client's cache."""
    policy = _FixedPolicy(client, changes, advance, announcers, Refusals(client.context.clock))
    reconciler = ZoneReconciler(client, policy, NameQueue(client.context.clock), policy.refusals)
    while not reconciler.idle:
        reconciler.step()
    if denial := reconciler.denial():
        return Written(policy.written, {}, denial)
    causes = {name: rejection.cause for name, rejection in policy.refusals.rejections.items()}
    return Written(policy.written, causes, reconciler.failure)


@dataclass
class _FixedPolicy(Policy):
    _client: ZoneClient
    _changes: Callable[[], Iterable[Change]]
    _advance: Callable[[int], None]
    _announcers: Sequence[Announcer]
    refusals: Refusals
    written: list[Change] = field(default_factory=list)
    _waiting: dict[str, Change] = field(default_factory=dict)

    def read(self, *, after_failure: bool) -> None:
        if not self._waiting:
            rejected = self.refusals.rejections
            self._waiting = {c.name: c for c in self._changes() if c.name not in rejected}

    def plan(self, turn: Turn) -> Batch:
        asked = list(turn)
        names = asked if turn.is_search else self._waiting
        waiting = (self._waiting[name] for name in names if name in self._waiting)
        return Batch(self._client.fill_batch(waiting, self._announcers)[0])

    def landed(self, transactions: Sequence[Transaction]) -> None:
        self.written += (change for transaction in transactions for change in transaction.changes)
        self._advance(len(transactions))
        self.rejected([transaction.name for transaction in transactions])

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        changed, self._waiting = self._client.reread(transactions), {}
        self.read(after_failure=False)
        return changed

    def rejected(self, names: Collection[str]) -> None:
        for name in names:
            self._waiting.pop(name, None)

    def rest(self) -> Rest:
        return Rest(0.0)
