"""The policies for the names that objects ask for in one zone. Only changed ones are planned."""

import logging
import math
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from protodns.config.settings import has_derived_owner
from protodns.engine.client import Announcer, Listing
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.engine.objects.deletions import UNEXPLAINED, DeletionGuard, DeletionPolicy
from protodns.engine.objects.identity import ClusterRecord
from protodns.engine.objects.outcomes import ZoneNames
from protodns.engine.queue import Lane, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.engine.refusals import USUAL
from protodns.engine.workers import Priority, Worker, ZoneWorker
from protodns.model.names import is_within
from protodns.model.problems import Problem, Reason
from protodns.model.records import Refused, Transaction
from protodns.planner.objects.names import Plan
from protodns.providers.errors import Denied
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.ownership import only_placeholders
from protodns.registry.zones import is_required

log = logging.getLogger(__name__)

# The longest that the backlog waits for the control plane's names, which go out first.
_RIGHT_OF_WAY = 1.0
_POLL = 0.02
_MOST_REREADS = 4
# Names that another name keeps out are planned again soon after a write, and otherwise this often.
_RECHECK = 60.0
PlanName = Callable[[str, ZoneMatcher, Refused], Plan]


class ObjectPolicy(Policy):
    def __init__(
        self,
        names: ZoneNames,
        manager: Manager,
        guard: DeletionGuard,
        plane: ControlPlane | None,
        planner: PlanName,
        announcers: Sequence[Announcer],
    ) -> None:
        self._manager, self._guard, self._plane = manager, guard, plane
        self.names = names
        self._client, self._context = names.client, names.client.context
        self._zone, self._cluster = names.client.zone, names.cluster
        self._index, self._queue, self._refusals = names.index, names.queue, names.refusals
        self._planner, self._announcers = planner, announcers
        self._deletions = DeletionPolicy(guard, names.planner, names.cluster)
        self.reader = ZoneReader(self, guard)
        # Those that start with the zone. Whoever builds its reconciler adds that.
        self.workers: list[Worker] = [self.reader]
        # Few zones have a reserved name, so this is made on demand.
        self.reserved: ReservedPolicy | None = None
        # The names that objects ask for, or have just stopped asking for, in this zone.
        self._asked: set[str] = set()
        self._reread_interval = self.names.reread_interval()
        # Whether the zone has been compared with the desired state, and all of that written.
        self.has_audited = self.has_synced = False
        self._yielding_since = math.inf
        self._rechecks: set[str] = set()

    def add(self, namespace: str, names: Collection[str], lane: Lane, *, are_events: bool) -> None:
        """Another thread calls this. Events go ahead of their own namespace's backlog."""
        was_unused = self.is_unused()
        self._deletions.events.update(names if are_events else ())
        self._asked.update(names)
        self._queue.add(sorted(names), lane, namespace, first=are_events and lane is Lane.BACKLOG)
        if was_unused:
            self.reader.wake()  # Its listing now has a higher priority.

    def add_reserved(self, name: str) -> None:
        with self._manager.lock:
            if self.reader.retired:
                return
            if self.reserved is None:
                names = ZoneNames(self._context, self._zone, self._index, {})
                self.reserved = ReservedPolicy(names, self._cluster)
                self._manager.add(self.reserved.reconciler)
            self.reserved.names.queue.add([name], Lane.EVENTS)

    def replan(self) -> None:
        """The cluster has been listed, or its kinds or the zones have changed."""
        if self.reserved:
            self.reserved.replan()
            self.reserved.names.queue.wake()
        self._queue.wake()

    def retire(self) -> None:
        for worker in self.workers:
            worker.retire()
        self._guard.leave(self._zone)
        if self.reserved:
            self.reserved.reconciler.retire()

    def is_unused(self) -> bool:
        """Whether neither the cluster's name nor any object's lies in this zone."""
        zones, cluster = self._context.zones, self._context.settings.cluster
        is_used = self._asked or self.names.owned
        return not (is_used or self._zone in zones.match(cluster, "internal"))

    def priority(self) -> Priority:
        return Priority.EVENT if self._queue.has(Lane.EVENTS) else Priority.BACKLOG

    def read(self, *, after_failure: bool) -> None:
        while self.reader.listings:
            self._client.take(self.reader.listings.pop(0))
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
            self.names.record(name, plan, is_upkeep=True)
        self._context.board.post((self._client, "cluster"), self._cluster_problems())

    def upkeep(self) -> Sequence[Transaction]:
        # A name that lands late would pass for one of whichever cluster is recorded by then.
        may_come = self._asked or self._client.cache.in_doubt
        is_in_use = self.names.owned or (may_come and self._cluster.clusters)
        return self._cluster.upkeep(has_names=bool(is_in_use) or not self.has_audited)

    def open_lanes(self) -> Collection[Lane]:
        if not self._context.has_objects:
            return ()
        now = self._context.clock.now()
        is_busy = self._queue.has(Lane.BACKLOG, Lane.RETRIES) and self._is_plane_busy()
        self._yielding_since = min(self._yielding_since, now) if is_busy else math.inf
        is_yielding = is_busy and now < self._yielding_since + _RIGHT_OF_WAY
        return tuple(Lane) if self.has_audited and not is_yielding else (Lane.EVENTS,)

    def plan(self, turn: Turn) -> Batch:
        if not turn:
            return Batch()
        names = turn if turn.lane in (Lane.BACKLOG, Lane.RETRIES) else self._prepare(list(turn))
        batch = self.names.fill_batch(turn, names, self._plan_name, self._announcers)
        is_first = batch.transactions and not (turn.is_search or self._cluster.clusters)
        # The zone says whose names these are before it has any.
        if is_first and (record := self._refusals.due_upkeep(self._cluster.upkeep(has_names=True))):
            return Batch(record, is_urgent=True, left_over=turn.taken)
        return batch

    def landed(self, transactions: Sequence[Transaction]) -> None:
        for change in (t.changes[0] for t in transactions if not t.is_upkeep):
            self.names.note_written(change)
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

    def reread(self, transactions: Sequence[Transaction], *, may_list: bool = True) -> set[str]:
        """Whoever won a race may have become the recorded cluster."""
        changed = self._client.reread(transactions, may_list=may_list)
        if changed and self._context.identity:
            self._cluster.read()
        return changed

    def rejected(self, names: Collection[str]) -> None:
        """A new plan reports each rejection."""
        self._queue.retry(n for n in names if self.names.record(n, self._plan_name(n)))

    def rest(self) -> Rest:
        if self._reread_interval != (interval := self.names.reread_interval()):
            self._reread_interval = interval
            self.reader.wake()
        if not self._context.has_objects:
            return Rest(math.inf, is_idle=False)
        is_listed, is_waiting = self._client.cache.is_whole, bool(self._deletions.undecided)
        self.has_synced |= self.has_audited and not (self._queue.has(Lane.BACKLOG) or is_waiting)
        if is_listed and (self._deletions.needs_count or self._client.drifted):
            return Rest(0.0, is_idle=False)
        if is_waiting or (is_listed and self._queue.has(Lane.BACKLOG, Lane.RETRIES)):
            return Rest(max(_POLL, self._queue.gathering()), is_idle=False)
        return Rest(self._next_poll() - self._context.clock.now(), not self._queue.has(Lane.EVENTS))

    def _cluster_problems(self) -> list[Problem]:
        if problem := self._cluster.problem():
            return [problem]
        places, rejections = self._cluster.places, self._refusals.rejections
        has_no_room = any(map(self._refusals.lacked_room, places[:1]))
        is_refused = has_no_room or (places and all(name in rejections for name in places))
        if self._cluster.clusters or self._refusals.denial or not is_refused:
            return []
        message = (
            f"cannot write _protodns.{places[0]}, which says which cluster these names belong to: "
            f"{rejections[places[0]].cause}; allow that TXT record, or set includeDomains to what "
            "is allowed"
        )
        return [Problem(str(self._zone), Reason.REJECTED, message, places[0])]

    def _is_plane_busy(self) -> bool:
        policies = self.reserved, self._plane and self._plane.policies.get(self._zone)
        return any(not policy.reconciler.idle for policy in policies if policy)

    def _prepare(self, names: list[str]) -> list[str]:
        """Read what these names' plans need, and return those that need not wait for a listing."""
        client, held = self._client, self.names.held
        if self._cluster.polled_at == -math.inf:
            self._cluster.read()
        if not client.cache.is_whole:
            waiting = set(filter(self._needs_listing, names))
            self._queue.add(sorted(waiting), Lane.BACKLOG)
            names = [name for name in names if name not in waiting]
            # Each write is a compare-and-swap, so the others can go.
            client.read_states(names, writes_external=client.cache.layout.write)
        else:
            # An operator may have adopted them, removed what was in the way, or edited them.
            refused = self.names.with_problems.intersection(names) - self.names.owned
            if stale := refused | self.names.paused.intersection(names):
                client.read_states(sorted(stale)[:_MOST_REREADS])
        # A held name whose objects have changed is free, if its change was released meanwhile.
        if released := [Transaction((held[name].change,)) for name in names if name in held]:
            client.reread(released)
        for transaction in filter(client.has_landed, released):
            self._deletions.held.pop(transaction.name, None)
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
        plan = self._planner(name, self._guard.matcher, self._refusals.parts_of(name))
        if plan.recheck:
            self._rechecks.add(name)
            self._queue.add_later(name, _RECHECK)
        if not (plan.used or plan.change or plan.problems):
            self._forget_if_unasked(name)
        if not self._index.admission.is_reserved(name):
            return plan
        # Only a listing shows the reserved names that nothing asks for any more.
        if plan.change or plan.hold:
            self.add_reserved(name)
        return Plan(owned=plan.owned, used=plan.used)

    def _forget_if_unasked(self, name: str) -> None:
        self._asked.discard(name)
        if self._index.desired(name):  # Looked at last, since another thread may be adding it.
            self._asked.add(name)

    def _audit(self) -> None:
        """Compare the whole zone with the desired state, and queue the names that may differ."""
        names = self.names
        marked = self._client.cache.marked_names() | names.owned | names.held.keys()
        marked -= self._cluster.releases().keys()
        self._client.drifted, self._cluster.standing.signed = False, {}
        self._context.stats.count("plans_total", self._zone.provider, self._zone.id)
        unmarked = sorted(self._asked.copy() - marked)
        self._queue.discard(marked, Lane.BACKLOG)
        with self._index.lock:
            count = self._deletions.begin_count()
        plans = {name: self._plan_unchecked(name) for name in sorted(marked)}
        self._deletions.count(count, plans)
        if self.reserved and self._cluster.is_unsettled:
            self.reserved.replan()  # The count has shown whether the owner's names are ours.
        self._cluster.observe()
        due = [n for n, plan in plans.items() if names.record(n, self._deletions.apply(n, plan))]
        self.has_audited = True
        # What we added before we knew that we are the recorded cluster need not say so any longer.
        self._queue.add([*due, *unmarked, *self._cluster.standing.signed], Lane.BACKLOG)

    def _next_poll(self) -> float:
        is_in_use = self.names.owned or self._asked or self._cluster.clusters
        return self._cluster.next_poll() if is_in_use else math.inf


class ReservedPolicy(Policy):
    """For reserved names that objects in kube-system ask for, as under dns-controller.

    It reads only its own names, so neither a large zone nor a long queue delays it.
    """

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
        is_entitled = self._of_zone.is_entitled or has_derived_owner(self._context.settings)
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


class ZoneReader(ZoneWorker):
    """Lists a zone in a worker of its own, so that writes to the zone do not wait for that."""

    def __init__(self, policy: ObjectPolicy, guard: DeletionGuard) -> None:
        client = policy.names.client
        super().__init__(client, f"the listing of {client.zone}", USUAL.after_failure)
        self._names, self._is_unused = policy.names, policy.is_unused
        self._guard = guard
        # The policy takes them, since only its thread changes the cache.
        self.listings: list[Listing] = []
        self._read_at = -math.inf
        self._has_logged_denial = False

    def place(self) -> tuple[str, Priority, str]:
        priority = Priority.SWEEP if self._is_unused() else Priority.LISTING
        return self.zone.provider, Priority.FAILING if self.failure else priority, ""

    def work(self) -> float:
        pause = self._read_at + self._names.reread_interval() - self.context.clock.now()
        if pause <= 0:
            pause = self._list()
        self.note_success()
        self.idle = True
        return pause

    def step(self) -> float:
        first, longest = USUAL.after_failure
        interval = self.context.settings.controller.interval
        self.after_failure = first, max(longest, interval) if self._is_unused() else longest
        pause = super().step()
        if self.failed:
            self._guard.excuse(self.zone)
        return pause

    def _list(self) -> float:
        """Returns the seconds until the next listing."""
        try:
            self.listings.append(self.client.list_zone())
        except Denied as denial:
            if not self._is_unused() or is_required(self.context.zones, self.zone):
                raise
            # A wildcard often matches zones that IAM does not grant. A name in one wakes us.
            if not self._has_logged_denial:
                self._has_logged_denial = True
                log.info("skipping %s, in which nothing is wanted: %s", self.zone, denial)
            self._guard.excuse(self.zone)
        else:
            self._names.queue.wake()
            self._read_at = self.context.clock.now()
        return self._names.reread_interval()
