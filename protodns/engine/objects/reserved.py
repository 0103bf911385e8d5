"""The policy for reserved names that objects in kube-system ask for, as under dns-controller."""

import math
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from protodns.engine.objects.deletions import UNEXPLAINED
from protodns.engine.objects.identity import ClusterRecord
from protodns.engine.objects.outcomes import ZoneNames
from protodns.engine.queue import Lane, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.model.records import Transaction
from protodns.planner.objects.names import Plan
from protodns.registry.ownership import only_placeholders


class ReservedPolicy(Policy):
    """It reads only its own names, so neither a large zone nor a long queue delays it."""

    def __init__(self, names: ZoneNames, of_zone: ClusterRecord) -> None:
        self.names = names
        self._client = names.client
        self._context = names.client.context
        # Replaced whole, since `replan` reads it from another thread.
        self._known: frozenset[str] = frozenset()
        self._read_at = -math.inf
        # Only the policy that lists the zone can say whether the owner's names are ours.
        self._of_zone = of_zone
        self.reconciler = ZoneReconciler(names.client, self, names.queue, names.refusals)

    def replan(self) -> None:
        self.names.queue.add(sorted(self._known), Lane.EVENTS, at_once=True)

    def read(self, *, after_failure: bool) -> None:
        if self._context.clock.now() >= self._next_read():
            self._read(self._known)
            self._read_at = self._context.clock.now()
            self.replan()

    def open_lanes(self) -> Collection[Lane]:
        return tuple(Lane) if self._context.has_objects else ()

    def plan(self, turn: Turn) -> Batch:
        if not (asked := list(turn)):
            return Batch()
        self._read(set(asked) - self._known)
        self._known = self._known.union(asked)
        is_entitled = self._of_zone.is_entitled or self._context.options.derived_owner
        self.names.cluster.is_entitled = is_entitled
        self.names.cluster.read()
        batch = self.names.fill_batch(turn, asked, self._plan_name)
        return replace(batch, is_urgent=True)

    def landed(self, transactions: Sequence[Transaction]) -> None:
        for transaction in transactions:
            self.names.note_written(transaction.changes[0])

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        return self._client.reread(transactions)

    def rejected(self, names: Collection[str]) -> None:
        self.names.queue.retry(names)  # The new plan reports the rejection.

    def rest(self) -> Rest:
        is_idle = self._context.has_objects and not self.names.queue
        return Rest(self._next_read() - self._context.clock.now(), is_idle)

    def _plan_name(self, name: str) -> Plan:
        planner, refused = self.names.planner, self.names.refusals.parts_of(name)
        plan = planner.plan(name, self._context.zones.matcher, refused)
        if not (plan.change and self.names.cluster.is_unsettled and planner.is_unsigned(name)):
            return plan
        is_free = planner.is_explained(name, plan) or only_placeholders(plan.change.old)
        return plan if is_free else replace(plan, hold=UNEXPLAINED)

    def _next_read(self) -> float:
        return self._read_at + self.names.reread_interval()

    def _read(self, names: Collection[str]) -> None:
        self._client.read_states(names, writes_external=self._client.cache.layout.write)
