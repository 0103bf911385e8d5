"""The names that objects ask for in one zone, and what became of each: owned, held or refused."""

import math
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from protodns.engine.client import Announcer, Cause, Context, ZoneClient, visible
from protodns.engine.objects.identity import ClusterRecord
from protodns.engine.queue import Lane, NameQueue, Turn
from protodns.engine.reconciler import Batch
from protodns.engine.refusals import USUAL, Patience, Refusals
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Transaction, Zone
from protodns.model.values import plain_values
from protodns.planner.objects.admission import Admission
from protodns.planner.objects.index import DesiredStateIndex
from protodns.planner.objects.names import Plan
from protodns.planner.objects.placement import AllZones, ZonePlanner
from protodns.providers.errors import ProviderError, Rejected
from protodns.registry.ownership import only_placeholders
from protodns.registry.state import Standing

_NOT_MOVED_IN = "no internal zone has it yet; check that the agents publish there"
# While changes are held, `protodns release` may write them, so the zone is read this often.
_HELD_REREAD = 60.0
_RELEASE_HINT = "review it with 'protodns plan' and let it go with 'protodns release'"
_CONTESTED = "another writer keeps changing it; stop that writer"


def release_blocker(context: Context, admission: Admission, change: Change) -> str:
    """Why a held change must wait although it was released. Empty if it may go.

    A control-plane name leaves a public zone only once an internal zone has it.
    """
    name = change.name
    if name not in admission.control_plane:
        return ""
    for zone in context.zones.match(name, "internal"):
        client = ZoneClient(context, zone)
        try:
            client.read_states([name])
        except ProviderError as error:
            return f"its internal zone cannot be read: {error}"
        there = client.cache.state(name)
        if there.marker and there.marker.owner == context.settings.owner:
            is_worse = only_placeholders(there.records) and not only_placeholders(change.old)
            return _NOT_MOVED_IN if is_worse else ""
    return _NOT_MOVED_IN


class HeldChange(Struct, frozen=True, gc=False):
    zone: Zone
    change: Change
    cause: str


class Report(Struct, frozen=True):
    # Written, or in a dry run to be written.
    changes: list[tuple[Zone, Change]]
    held: list[HeldChange]
    problems: list[Problem]
    # A provider, zone or source could not be read or written.
    failed: bool


class ZoneNames:
    """All that a policy for them works with. It turns plans into batches, and reports them."""

    def __init__(
        self,
        context: Context,
        zone: Zone,
        index: DesiredStateIndex,
        views: dict[Zone, AllZones],
        patience: Patience = USUAL,
    ) -> None:
        settings, clock = context.settings, context.clock
        self._context = context
        self.index = index
        standing = Standing(settings.owner)
        self.client = client = ZoneClient(context, zone, standing=standing, cause_of=self._cause_of)
        # A run that ends when idle has no events to wait for.
        gathering = 0.0 if context.options.once else settings.controller.min_event_sync_interval
        self.queue = NameQueue(clock, index.namespace_of, gathering)
        self.refusals = Refusals(clock, patience, index.namespace_of)
        self.cluster = ClusterRecord(client, context.zones.matcher, self.refusals.lacked_room)
        around = AllZones(client.cache, index, lambda: context.zones.matcher, views)
        self.planner = ZonePlanner(settings, client.provider, around, index, clock)
        self.owned: set[str] = set()
        self.held: dict[str, HeldChange] = {}
        self.with_problems: set[str] = set()
        self.paused: set[str] = set()
        # The names that had no records until we wrote them.
        self.created: set[str] = set()
        # What objects asked of each name when the zone last held all of it that it may.
        self.settled: dict[str, Sequence[DesiredRecord]] = {}
        # The same, for the changes that are under way.
        self._planned: dict[str, Sequence[DesiredRecord]] = {}

    def pending(self) -> int:
        return len(self.queue) + len(self.refusals.rejections)

    def reread_interval(self) -> float:
        interval = self._context.settings.controller.interval
        return min(interval, _HELD_REREAD) if self.held else interval

    def fill_batch(
        self,
        turn: Turn,
        names: Iterable[str],
        plan: Callable[[str], Plan],
        announcers: Sequence[Announcer] = (),
    ) -> Batch:
        """Plan these names of a turn until a batch is full."""
        zone = self.client.zone
        self._context.stats.count("plans_total", zone.provider, zone.id)
        changes = filter(None, (self.record(name, plan(name)) for name in names))
        announcers = (self.cluster, *announcers)
        transactions, too_many = self.client.fill_batch(changes, announcers, paced=True)
        left_over = turn.taken[turn.taken.index(too_many.name) :] if too_many else ()
        return Batch(transactions, turn.lane is Lane.EVENTS and not too_many, left_over)

    def note_written(self, change: Change) -> None:
        name = change.name
        self.planner.note_written(name)
        (self.owned.add if change.new else self.owned.discard)(name)
        if not (change.new and visible(name, change.old)):
            (self.created.add if change.new else self.created.discard)(name)
        if name in self._planned:
            self._settle(name, self._planned.pop(name))
        # The next plan tries what was refused before, and lets holds see a new name's faults.
        if self.refusals.parts.pop(name, None) or self.index.has_broken_object(name):
            self.queue.add([name], Lane.EVENTS)

    def record(self, name: str, plan: Plan, *, is_upkeep: bool = False) -> Change | None:
        """Note all that a plan says about a name, and return its change if it may go out now.

        What `is_upkeep` is never released wholesale.
        """
        change, problems, hold = plan.change, plan.problems, plan.hold
        (self.owned.add if plan.owned else self.owned.discard)(name)
        self.held.pop(name, None)
        if plan.due_in < math.inf:
            self.queue.add_later(name, plan.due_in)
        self.paused.discard(name)
        if hold and hold.reason is Reason.PAUSED:
            self.paused.add(name)
            if self.index.desired(name):
                message = f"{name} is left as it is, because another of its objects is paused"
                problems += self._on_objects(name, Reason.PAUSED, message)
        elif hold and not hold.needs_release:
            message = f"{name} keeps its last good records, because {hold.cause}"
            problems += (Problem(hold.source or str(self.client.zone), hold.reason, message, name),)
        elif hold and change and (why := self._why_held(change, hold.cause, is_upkeep)):
            self.held[name], change = HeldChange(self.client.zone, change, hold.cause), None
            problems += self._on_objects(name, Reason.HELD, f"a change to {name} is held, {why}")
        change = change or plan.fallback
        if name in self.refusals.rejections and not is_upkeep:
            change, shown = self._check_rejection(name, plan, change)
            problems += shown
        elif not change and self.refusals.parts:
            self.refusals.parts.pop(name, None)
        if problems or name in self.with_problems:
            self._context.board.post((self.client, name), problems)
            (self.with_problems.add if problems else self.with_problems.discard)(name)
        # Only now, so that whoever finds the name settled also finds its problems.
        self._planned.pop(name, None)
        if plan.basis is not None and change and change is plan.change:
            self._planned[name] = plan.basis
        elif plan.basis is not None and self._is_in_zone(name, plan):
            self._settle(name, plan.basis)
        return change

    def _is_in_zone(self, name: str, plan: Plan) -> bool:
        """A plan also has no change while it waits for a listing, a count or a probe."""
        if plan.change or plan.destructive:
            return False
        return plan.owned or plain_values(plan.used) <= plain_values(self.client.cache.at(name))

    def _settle(self, name: str, basis: Sequence[DesiredRecord]) -> None:
        """A name that a hold keeps remembers its last objects, for the log of its deletion."""
        if basis:
            self.settled[name] = basis
        elif name not in self.owned:
            self.settled.pop(name, None)

    def _cause_of(self, change: Change) -> Cause:
        before, now = self.settled.get(change.name, ()), self._planned.get(change.name)
        if now is None:
            why, items = "upkeep", set(before)
        elif not now:
            why, items = "no longer requested", set(before)
        elif not before:
            why, items = "requested", set(now)
        elif items := set(before) ^ set(now):
            why = "object changed"
        else:
            is_shared = any(item.sharing for item in now)
            why, items = "shared name updated" if is_shared else "zone differed", set(now)
        return Cause(why, sorted({str(item.source) for item in items}))

    def _check_rejection(
        self, name: str, plan: Plan, change: Change | None
    ) -> tuple[Change | None, tuple[Problem, ...]]:
        """The change if it is due, and the problems to show for it."""
        refusals = self.refusals
        is_due = change is not None and refusals.is_due(Transaction((change,)))
        rejection = refusals.rejections.get(name)
        if change is None or rejection is None:
            refusals.rejections.pop(name, None)
            return change, ()
        # Another namespace, or some of the name's set identifiers, may have better luck.
        rivals = {item.source.namespace for item in self.index.desired(name)}
        has_rivals = len(rivals) > 1 and plan.used and not plan.owned
        namespace = plan.used[0].source.namespace if has_rivals else None
        if refusals.note_part(name, namespace, change if rejection.kind is Rejected else None):
            self.queue.retry([name])
        cause = rejection.cause or _CONTESTED
        message = f"{self.client.zone.provider} refused the change to {name}: {cause}"
        is_shown = refusals.is_shown(rejection)
        problems = self._on_objects(name, Reason.REJECTED, message) if is_shown else ()
        return change if is_due else None, problems

    def _why_held(self, change: Change, cause: str, is_upkeep: bool) -> str:
        if is_upkeep or not self._context.options.release_held:
            return f"because {cause}; {_RELEASE_HINT}"
        blocker = release_blocker(self._context, self.index.admission, change)
        return blocker and f"although it was released, because {blocker}"

    def _on_objects(self, name: str, reason: Reason, message: str) -> tuple[Problem, ...]:
        sources = {str(i.source) for i in self.index.desired(name)} or {str(self.client.zone)}
        return tuple(Problem(source, reason, message, name) for source in sources)
