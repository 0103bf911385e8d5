"""The policy for the names that objects ask for in one zone. It plans only those that changed."""

import math
from collections.abc import Callable, Collection, Sequence

from protodns.engine.client import Announcer, Context, Listing, ZoneClient
from protodns.engine.objects.deletions import DeletionGuard, DeletionPolicy
from protodns.engine.objects.identity import ClusterRecord
from protodns.engine.objects.listing import ZoneReader
from protodns.engine.objects.outcomes import Outcomes, Planner
from protodns.engine.queue import Lane, NameQueue, Priority, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.engine.refusals import USUAL, Patience, Refusals
from protodns.model.names import is_within
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction, Zone
from protodns.planner.objects.index import DesiredStateIndex
from protodns.planner.objects.names import Plan
from protodns.planner.objects.placement import AllZones, ZonePlanner
from protodns.registry.state import Standing

# The longest that the backlog waits for the control plane's names, which go out first.
_RIGHT_OF_WAY = 1.0
_POLL = 0.02
_MOST_REREADS = 4
# Names that another name keeps out are planned again soon after a write, and otherwise this often.
_RECHECK = 60.0


class ZoneParts:
    def __init__(
        self,
        context: Context,
        zone: Zone,
        index: DesiredStateIndex,
        views: dict[Zone, AllZones],
        patience: Patience = USUAL,
    ) -> None:
        settings, clock = context.settings, context.clock
        self.index = index
        self.standing = Standing(settings.owner)
        self.client = ZoneClient(context, zone, standing=self.standing)
        self.cluster = ClusterRecord(self.client, self.standing, context.zones.matcher)
        # A run that ends when idle has no events to wait for.
        gathering = 0.0 if context.options.once else settings.controller.min_event_sync_interval
        self.queue = NameQueue(clock, index.namespace_of, gathering)
        self.refusals = Refusals(clock, patience, index.namespace_of)
        self.outcomes = Outcomes(self.client, index, self.queue, self.refusals)
        around = AllZones(self.client.cache, index, lambda: context.zones.matcher, views)
        derived = context.options.derived_owner
        self.planner = ZonePlanner(
            settings, self.client.provider, around, index, clock, derived_owner=derived
        )

    def reconciler(self, policy: Policy) -> ZoneReconciler:
        return ZoneReconciler(self.client, policy, self.queue, self.refusals)


class ObjectPolicy(Policy):
    def __init__(
        self,
        parts: ZoneParts,
        planner: Planner,
        guard: DeletionGuard,
        hand_over: Callable[[str], None],
        control_plane_busy: Callable[[], bool],
        announcers: Sequence[Announcer] = (),
    ) -> None:
        """`hand_over` takes the reserved names that a listing shows to need a plan."""
        self._client, self._context, self._zone = (
            parts.client,
            parts.client.context,
            parts.client.zone,
        )
        self._index, self._queue, self._refusals = parts.index, parts.queue, parts.refusals
        self._standing, self._cluster, self._outcomes = (
            parts.standing,
            parts.cluster,
            parts.outcomes,
        )
        self._planner = planner
        self._guard = guard
        self._deletions = DeletionPolicy(guard, parts.planner, parts.cluster)
        self._hand_over = hand_over
        self._control_plane_busy = control_plane_busy
        self._announcers = announcers
        self.reader = ZoneReader(self._client, self)
        # The names that objects ask for, or have just stopped asking for, in this zone.
        self._asked: set[str] = set()
        self._listings: list[Listing] = []
        self._reread_interval = self.reread_interval()
        # Whether the zone has been compared with the desired state, and all of that written.
        self.has_audited = self.has_synced = False
        self._yielding_since = math.inf
        self._rechecks: set[str] = set()

    def add(self, namespace: str, names: Collection[str], lane: Lane, *, are_events: bool) -> None:
        """Another thread calls this. Events go ahead of their own namespace's backlog."""
        was_unused = self.is_unused()
        self._deletions.note_events(names if are_events else ())
        self._asked.update(names)
        self._queue.add(sorted(names), lane, namespace, first=are_events and lane is Lane.BACKLOG)
        if was_unused:
            self.reader.wake()  # Its listing now has a higher priority.

    def deliver(self, listing: Listing | None) -> None:
        if listing is None:
            self._guard.excuse(self._zone)
        else:
            self._listings.append(listing)
            self._queue.wake()

    def is_unused(self) -> bool:
        """Whether neither the cluster's name nor any object's lies in this zone."""
        if self._asked or self._outcomes.owned:
            return False
        return self._zone not in self._context.zones.match(
            self._context.settings.cluster, "internal"
        )

    def reread_interval(self) -> float:
        return self._outcomes.reread_interval()

    def priority(self) -> Priority:
        return Priority.EVENT if self._queue.has(Lane.EVENTS) else Priority.BACKLOG

    def read(self, *, after_failure: bool) -> None:
        while self._listings:
            self._client.take(self._listings.pop(0))
            self._cluster.note_read(after_failure=after_failure)
        if not self._context.has_objects:
            return
        if self._context.clock.now() >= self._next_poll():
            self._cluster.read(after_failure=after_failure)
        self._cluster.observe()
        if self._client.cache.is_whole and (self._deletions.needs_count or self._client.drifted):
            self._audit()
        self._queue.add(sorted(self._deletions.take_decided()), Lane.BACKLOG)
        for name, plan in self._cluster.releases().items() if self.has_audited else ():
            self._outcomes.record(name, plan, is_upkeep=True)
        self._context.board.post((self._client, "cluster"), self._cluster_problems())

    def upkeep(self) -> Sequence[Transaction]:
        is_in_use = self._outcomes.owned or (self._asked and self._cluster.clusters)
        return self._cluster.upkeep(has_names=bool(is_in_use) or not self.has_audited)

    def open_lanes(self) -> Collection[Lane]:
        if not self._context.has_objects:
            return ()
        now = self._context.clock.now()
        is_busy = self._queue.has(Lane.BACKLOG, Lane.RETRIES) and self._control_plane_busy()
        self._yielding_since = min(self._yielding_since, now) if is_busy else math.inf
        is_yielding = is_busy and now < self._yielding_since + _RIGHT_OF_WAY
        return tuple(Lane) if self.has_audited and not is_yielding else (Lane.EVENTS,)

    def plan(self, turn: Turn) -> Batch:
        if not turn:
            return Batch()
        names = turn if turn.lane in (Lane.BACKLOG, Lane.RETRIES) else self._prepare(list(turn))
        batch = self._outcomes.fill_batch(turn, names, self._plan_name, self._announcers)
        is_first = batch.transactions and not (turn.is_search or self._cluster.clusters)
        # The zone says whose names these are before it has any.
        if is_first and (record := self._refusals.due_upkeep(self._cluster.upkeep(has_names=True))):
            return Batch(record, is_urgent=True, left_over=turn.taken)
        return batch

    def landed(self, transactions: Sequence[Transaction]) -> None:
        for change in (t.changes[0] for t in transactions if not t.is_upkeep):
            self._planner.note_written(change.name)
            self._outcomes.note_written(change)
            self._deletions.note_written(change.name, created=not change.old)
            if not change.new:
                self._forget_if_unasked(change.name)
            sets = change.old + change.new if self._client.cache.has_delegations else ()
            if any(record.type == "NS" for record in sets):
                # A delegation that comes or goes decides whether the names below can be served.
                self._queue.add(self._index.at_or_below(change.name), Lane.BACKLOG)
        rechecks, self._rechecks = self._rechecks, set()
        written = {transaction.name for transaction in transactions} if rechecks else ()
        for name in rechecks:
            if any(item.values[0] in written for item in self._index.desired(name)):
                # An alias that went out ahead of its target was refused for that alone.
                self._refusals.rejections.pop(name, None)
                self._queue.add([name], Lane.BACKLOG, at_once=True)
            self._queue.add_later(name, 1 + len(rechecks) / 1000)

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        """Whoever won a race may have become the recorded cluster."""
        changed = self._client.reread(transactions)
        if changed and self._context.identity:
            self._cluster.read()
        return changed

    def rejected(self, names: Collection[str]) -> None:
        """A new plan reports each rejection."""
        self._queue.retry(n for n in names if self._outcomes.record(n, self._plan_name(n)))

    def rest(self) -> Rest:
        if self._reread_interval != (interval := self.reread_interval()):
            self._reread_interval = interval
            self.reader.wake()
        if not self._context.has_objects:
            return Rest(math.inf, is_idle=False)
        is_listed, is_waiting = self._client.cache.is_whole, self._deletions.is_waiting
        self.has_synced |= self.has_audited and not (self._queue.has(Lane.BACKLOG) or is_waiting)
        if is_listed and (self._deletions.needs_count or self._client.drifted):
            return Rest(0.0, is_idle=False)
        if is_waiting or (is_listed and self._queue.has(Lane.BACKLOG, Lane.RETRIES)):
            return Rest(max(_POLL, self._queue.gathering()), is_idle=False)
        return Rest(self._next_poll() - self._context.clock.now(), not self._queue.has(Lane.EVENTS))

    def _cluster_problems(self) -> list[Problem]:
        if problem := self._cluster.problem():
            return [problem]
        refused = [self._refusals.rejections.get(name) for name in self._cluster.places]
        if self._cluster.clusters or not (refused and all(refused) and refused[0]):
            return []
        name = refused[0].transaction.name
        message = (
            f"cannot write _protodns.{name}, which says which cluster these names belong to: "
            f"{refused[0].cause}; allow that TXT record, or set includeDomains to what is allowed"
        )
        return (
            []
            if self._refusals.denial
            else [Problem(str(self._zone), Reason.REJECTED, message, name)]
        )

    def _prepare(self, names: list[str]) -> list[str]:
        """Read what these names' plans need, and return those that need not wait for a listing."""
        client, held = self._client, self._outcomes.held
        if not self._cluster.was_read:
            self._cluster.read()
        if not client.cache.is_whole:
            waiting = set(filter(self._needs_listing, names))
            self._queue.add(sorted(waiting), Lane.BACKLOG)
            names = [name for name in names if name not in waiting]
            # Each write is a compare-and-swap, so the others can go.
            client.read_states(names, writes_external=client.cache.layout.write)
        else:
            # An operator may have adopted them, removed what was in the way, or edited them.
            refused = self._outcomes.with_problems.intersection(names) - self._outcomes.owned
            if stale := refused | self._outcomes.paused.intersection(names):
                client.read_states(sorted(stale)[:_MOST_REREADS])
        # A held name whose objects have changed is free, if its change was released meanwhile.
        if released := [Transaction((held[name].change,)) for name in names if name in held]:
            client.reread(released)
        for transaction in filter(client.has_landed, released):
            self._deletions.release(transaction.name)
        return names

    def _needs_listing(self, name: str) -> bool:
        """Whether the isolation rules must see other names of the zone to judge this one."""
        return any(
            item.type in ("NS", "DNAME")
            or (item.type == "CNAME" and is_within(item.values[0], self._zone.name))
            for item in self._index.desired(name)
        )

    def _plan_name(self, name: str) -> Plan:
        return self._deletions.apply(name, self._plan_unchecked(name))

    def _plan_unchecked(self, name: str) -> Plan:
        plan = self._planner.plan(name, self._guard.matcher, self._refusals.parts_of(name))
        if plan.recheck:
            self._rechecks.add(name)
            self._queue.add_later(name, _RECHECK)
        if not (plan.used or plan.change or plan.problems):
            self._forget_if_unasked(name)
        if not self._index.admission.is_reserved(name):
            return plan
        # Only a listing shows the reserved names that nothing asks for any more.
        if plan.change or plan.hold:
            self._hand_over(name)
        return Plan(owned=plan.owned, used=plan.used)

    def _forget_if_unasked(self, name: str) -> None:
        self._asked.discard(name)
        if self._index.desired(name):  # Looked at last, since another thread may be adding it.
            self._asked.add(name)

    def _audit(self) -> None:
        """Compare the whole zone with the desired state, and queue the names that may differ."""
        outcomes = self._outcomes
        marked = self._client.cache.marked_names() | outcomes.owned | outcomes.held.keys()
        marked -= self._cluster.releases().keys()
        self._client.drifted, self._standing.signed = False, {}
        self._context.stats.count("plans_total", self._zone.provider, self._zone.id)
        unmarked = sorted(self._asked.copy() - marked)
        self._queue.discard(marked, Lane.BACKLOG)
        with self._index.lock:
            count = self._deletions.begin_count()
        plans = {name: self._plan_unchecked(name) for name in sorted(marked)}
        self._deletions.count(count, plans)
        self._cluster.observe()
        due = [n for n, plan in plans.items() if outcomes.record(n, self._deletions.apply(n, plan))]
        self.has_audited = True
        # What we added before we knew that we are the recorded cluster need not say so any longer.
        self._queue.add([*due, *unmarked, *self._standing.signed], Lane.BACKLOG)

    def _next_poll(self) -> float:
        is_in_use = self._outcomes.owned or self._asked or self._cluster.clusters
        return self._cluster.next_poll() if is_in_use else math.inf
