"""The policy of a controller that shares names: the objects' policy, the group's record, probes."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from protodns.engine.client import Announcer, Context
from protodns.engine.objects.outcomes import ZoneNames
from protodns.engine.objects.policy import ObjectPolicy, PlanName
from protodns.engine.queue import Lane, Turn
from protodns.engine.reconciler import Batch, Policy, Rest
from protodns.engine.refusals import Patience
from protodns.engine.shared.catchup import CatchUp
from protodns.engine.shared.group import FEW_NAMES, Membership
from protodns.engine.shared.planner import SharedPlanner
from protodns.engine.workers import Priority, Worker
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction, Zone
from protodns.service.health import EVICT_AFTER, PROBE_PERIOD, UNSEEN, Health, HealthTracker, Prober
from protodns.service.probes import NetworkProber, TargetCheck
from protodns.service.telemetry import Series

# A question must be answered soon after an outage, and each lost race is a peer's success.
SHARED = Patience(after_failure=(0.5, 5.0), after_lost_race=(0.05, 0.2), max_races=40)
# The longest pause between two full batches of shared names, in which peers get to write.
_LONGEST_GAP = 1.0
# Takes names whose probes have changed, and whether these have only passed for the first time.
Replan = Callable[[list[str], bool], None]
ObjectsWith = Callable[[PlanName, Sequence[Announcer]], ObjectPolicy]


class TargetWatcher(Worker):
    """One serves all zones, so that the bounds on probes hold for the process."""

    def __init__(self, context: Context, prober: Prober | None) -> None:
        super().__init__(context, "probes of shared names")
        self._by_namespace: dict[str, set[str]] = {}
        prober = prober or NetworkProber(TargetCheck(), context.clock, self._by_namespace.values())
        self.tracker = HealthTracker(prober, context.clock)
        # For each zone's reconciler, each name's namespace and probes. Those threads write it.
        self._watched: dict[tuple[Replan, str], tuple[str, Collection[str]]] = {}
        self._verdicts: dict[str, tuple[Health, bool] | None] = {}
        self._next_round = -math.inf
        self.idle = True
        self.planners: dict[Zone, SharedPlanner] = {}
        context.stats.gauge("shared_claims", self._count_claims)

    def watch(self, replan: Replan, name: str, keys: Collection[str], namespace: str = "") -> None:
        if not keys:
            self._watched.pop((replan, name), None)
            return
        self._watched[replan, name] = namespace, keys
        if not all(map(self._verdicts.get, keys)):
            self.idle = False
            self.wake()

    def step(self) -> float:
        clock, watched = self.context.clock, self._watched.copy()
        self._by_namespace.clear()
        for namespace, of_name in watched.values():
            self._by_namespace.setdefault(namespace, set()).update(of_name)
        keys = set[str]().union(*self._by_namespace.values())
        if clock.now() >= self._next_round:
            self._next_round = clock.now() + PROBE_PERIOD
            self.tracker.watch(self, keys)
            self.tracker.probe_watched()
        else:
            # Those that the rate has left out wait for a round, in which namespaces take turns.
            self.tracker.probe([k for k in keys - self._verdicts.keys() if not self._verdict(k)])
        before, self._verdicts = self._verdicts, {key: self._verdict(key) for key in keys}
        changed = {key for key in keys if self._verdicts[key] != before.get(key)}
        passed = {k for k in changed if not before.get(k) and self.tracker.observation(k).serves}
        names: dict[tuple[Replan, bool], list[str]] = {}
        # Copied anew: a name that was planned during the probes has seen the results before them.
        for (replan, name), (_, of_name) in self._watched.copy().items() if changed else ():
            if news := changed.intersection(of_name):
                names.setdefault((replan, news <= passed), []).append(name)
        for (replan, has_only_passed), of_zone in names.items():
            replan(of_zone, has_only_passed)
        # A single pass waits until each failure has lasted, or it would never withdraw a target.
        verdicts = set(self._verdicts.values())
        self.idle = verdicts.isdisjoint({None, (Health.DEAD, False)})
        if self._watched != watched:
            self.idle = False
            return 0.0
        return self._next_round - clock.now() if keys else math.inf

    def _count_claims(self) -> Series:
        counts = Counter(
            (zone.provider, zone.id, claim.owner, claim.state)
            for zone, planner in self.planners.copy().items()
            for outcome in planner.outcomes.copy().values()
            for claim in outcome.claims
        )
        return dict(counts.items())

    def _verdict(self, key: str) -> tuple[Health, bool] | None:
        """All that the rules can tell apart."""
        seen = self.tracker.observation(key)
        return None if seen is UNSEEN else (seen.health, seen.dead and seen.span >= EVICT_AFTER)


class SharedPolicy(Policy):
    def __init__(self, names: ZoneNames, objects_with: ObjectsWith, watcher: TargetWatcher) -> None:
        self._names, self._queue = names, names.queue
        self._client, self._context = names.client, names.client.context
        settings = self._context.settings.controller.sharing
        assert settings
        self._watcher = watcher
        # A dry run may be on any host, whose probes say nothing of what the controller's do.
        self._is_real = is_real = not self._context.options.dry_run
        self._group = Membership(self._client, settings)
        observe = watcher.tracker.observation if is_real else None
        self._planner = SharedPlanner(names, self._group, self._watch, observe)
        watcher.planners[self._client.zone] = self._planner
        self.objects = objects_with(self._planner.plan, [self._group] if is_real else [])
        self._catch_up = CatchUp(self._client, self._group, names.queue)
        self.objects.workers.append(self._catch_up)
        self._has_caught_up = False
        # The batch that was planned last, and when. After a full one, peers get a gap to write in.
        self._batch, self._planned_at, self._gap_until = Batch(), -math.inf, -math.inf

    def priority(self) -> Priority:
        is_polling = self._group.claimed and not self._queue.has(Lane.BACKLOG)
        is_urgent = is_polling or self._queue.has(Lane.FAILOVER)
        return Priority.EVENT if is_urgent else self.objects.priority()

    def read(self, *, after_failure: bool) -> None:
        self.objects.read(after_failure=after_failure)
        group = self._group
        if not self._is_real:
            return
        if self._context.clock.now() >= group.next_poll():
            group.poll(after_failure=after_failure)
        group.observe()
        if self.objects.has_audited and not self._has_caught_up:
            # A listing is no snapshot, so it may have missed a write that the record has had.
            self._has_caught_up = True
            if len(group.peers) > 1 or self._client.has_journal:
                group.stale.update(group.claimed)
        self._read_stale()
        self._replan(sorted(group.unplanned))
        group.unplanned.clear()

    def upkeep(self) -> Sequence[Transaction]:
        """A controller that cannot keep its own claims does not say that it is alive."""
        upkeep = list(self.objects.upkeep())
        is_guest = self._names.cluster.standing.is_guest
        if self._is_real and self._context.has_objects and not is_guest:
            change = self._group.upkeep(knows_all_claims=self.objects.has_audited)
            if change and self._context.zones.matcher.may_touch(self._client.zone, change.name):
                upkeep.append(Transaction((change,), is_upkeep=True))
        return upkeep

    def open_lanes(self) -> Collection[Lane]:
        lanes = self.objects.open_lanes()
        if lanes and self._context.clock.now() < self._gap_until:
            return (Lane.EVENTS,)
        return {*lanes, Lane.FAILOVER} if lanes else ()

    def plan(self, turn: Turn) -> Batch:
        if turn.lane is Lane.FAILOVER:
            batch = self.objects.plan(Turn(Lane.BACKLOG, turn))
            batch = replace(batch, is_urgent=not batch.left_over, lane=Lane.FAILOVER)
        elif turn.lane is Lane.BACKLOG and self._context.clock.now() >= self._catch_up.yields_from:
            fresh = Turn(turn.lane, self._catch_up.fresh(turn))
            batch = replace(self.objects.plan(fresh), lane=turn.lane)
        else:
            batch = self.objects.plan(turn)
        self._batch, self._planned_at = batch, self._context.clock.now()
        return batch

    def landed(self, transactions: Sequence[Transaction]) -> None:
        planner, now = self._planner, self._context.clock.now()
        shared = [t.name for t in transactions if t.name in planner.outcomes]
        self.objects.landed(transactions)
        if self._is_real:  # A dry run never reads stale names, so it would defer them for good.
            self._group.observe(has_written=True)
        if shared and self._batch.left_over and self._group.without_us():
            # A peer needs the group's record to stay as it is for a read and a write.
            self._gap_until = now + min(2 * (now - self._planned_at), _LONGEST_GAP)
        for name in shared:
            planner.note_written(name)
        # A new plan reports the claims as they are now.
        lane = Lane.BACKLOG if self.objects.has_audited else Lane.EVENTS
        self._queue.add((name for name in shared if not planner.outcomes[name].is_calm), lane)

    def was_overtaken(self, transactions: Sequence[Transaction]) -> bool:
        group = self._group
        if not self._writes_group(transactions) or not group.read():
            return False
        group.observe()
        stale = [t for t in transactions if self._group.is_stale(t.name)]
        if stale and self._batch.lane is not Lane.BACKLOG:
            self._read_named(stale)
            group.read()  # Last, so that peers have the least time to overtake us again.
        return True

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        if self._writes_group(transactions):
            self._client.settle()
        if not any(t.name in self._planner.outcomes for t in transactions):
            return self.objects.reread(transactions)
        changed = self._read_named(transactions)
        if len(changed) > FEW_NAMES:  # Then those that we are yet to write have changed too.
            self._group.stale.update(self._group.followed.values())
        return changed

    def rejected(self, names: Collection[str]) -> None:
        self.objects.rejected(names)

    def rest(self) -> Rest:
        rest, group = self.objects.rest(), self._group
        if not self._is_real:
            return rest
        self._context.board.post((self._client, "group"), self._group_problems())
        self._read_stale()
        if group.unplanned or self._names.refusals.due_upkeep(self.upkeep()):
            return Rest(0.0, is_idle=False)
        now = self._context.clock.now()
        # The backlog waits out the gap, so until its end there is no need to look again.
        seconds = self._gap_until - now if now < self._gap_until else rest.seconds
        is_waiting = not self._catch_up.failure and (group.reading or group.deferred)
        is_idle = rest.is_idle and not (is_waiting or self._queue.has(Lane.FAILOVER))
        return Rest(min(seconds, group.next_poll() - now), is_idle)

    def _group_problems(self) -> list[Problem]:
        if not (rejection := self._names.refusals.rejections.get(self._group.name)):
            return []
        cause = rejection.cause or "other clusters keep changing it"
        message = f"cannot write {self._group.name}, so no failover is safe: {cause}"
        return [Problem(str(self._client.zone), Reason.REJECTED, message, self._group.name)]

    def _writes_group(self, transactions: Sequence[Transaction]) -> bool:
        return any(c.name == self._group.name for t in transactions for c in t.expectations())

    def _read_named(self, transactions: Sequence[Transaction]) -> set[str]:
        """Never by a listing, for which all other writes would wait."""
        changed = self.objects.reread(transactions, may_list=False)
        self._group.stale.difference_update(t.name for t in transactions)
        return changed

    def _read_stale(self) -> None:
        self._replan(self._catch_up.take(), first=False)
        self._catch_up.begin()

    def _watch(self, name: str, keys: Collection[str]) -> None:
        if self._is_real:
            self._watcher.watch(self._note_probes, name, keys, self._names.index.namespace_of(name))

    def _note_probes(self, names: list[str], has_only_passed: bool) -> None:
        """The watcher's thread calls this."""
        outcomes = self._planner.outcomes
        calm = {n for n in names if has_only_passed and (one := outcomes.get(n)) and one.is_calm}
        self._replan([name for name in names if name not in calm], first=not has_only_passed)

    def _replan(self, names: list[str], *, first: bool = True) -> None:
        queue, claimed = self._queue, self._group.claimed
        if not self.objects.has_audited:
            queue.add(names, Lane.EVENTS, at_once=True)
            return
        joining = {name for name in names if name not in claimed}
        queue.add((n for n in names if n not in joining), Lane.FAILOVER, first=first, at_once=True)
        lane = Lane.EVENTS if len(joining) <= FEW_NAMES else Lane.BACKLOG
        queue.add(sorted(joining), lane, at_once=True)
