"""Writes a list of changes and ends: the zone reconciler, as commands use it."""

from collections.abc import Callable, Collection, Iterable, Sequence

from protodns.model.records import Change
from protodns.planner.transaction import Transaction
from protodns.runtime.client import ZoneClient
from protodns.runtime.reconciler import ZoneReconciler


class OneShotReconciler(ZoneReconciler):
    """After `run`, see `written`, `rejections` and `failure`."""

    def __init__(
        self,
        client: ZoneClient,
        changes: Callable[[], Iterable[Change]],
        advance: Callable[[int], None],
    ) -> None:
        """`changes` gives those that are left, by the client's cache."""
        super().__init__(client, str(client.zone))
        self._changes = changes
        self._advance = advance
        self._waiting: dict[str, Change] = {}
        self.written: list[Change] = []

    def run(self) -> None:
        """Step in the caller's thread, until all is written, rejected or has failed."""
        while not self.idle:
            self.step()
        if denial := self.denial():
            self.failure = denial
            self.rejections.clear()

    def refresh(self) -> None:
        if not self._waiting:
            self._waiting = {c.name: c for c in self._changes() if c.name not in self.rejections}

    def plan(self, only: Collection[str] | None) -> Sequence[Transaction]:
        names = self._waiting if only is None else only
        waiting = (self._waiting[name] for name in names if name in self._waiting)
        return self.client.fill_batch(waiting)[0]

    def requeue(self, names: Collection[str]) -> None:
        self._waiting = {}

    def rest(self) -> float:
        self.idle = True
        return 0.0

    def on_written(self, batch: Sequence[Transaction]) -> None:
        self.written += (change for transaction in batch for change in transaction.changes)
        self._advance(len(batch))
        for transaction in batch:
            self._waiting.pop(transaction.name, None)

    def on_rejected(self, names: Collection[str]) -> None:
        self._waiting = {name: c for name, c in self._waiting.items() if name not in names}
