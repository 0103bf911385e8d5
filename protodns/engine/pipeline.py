"""The controller's engine: objects' wants go in, and zones follow."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from protodns.config.settings import Settings
from protodns.controlplane.coordinator import ControlPlane
from protodns.controlplane.handoff import ControllerWriter
from protodns.controlplane.health import Prober
from protodns.engine.guard import DeletionGuard
from protodns.engine.lanes import BulkLane, UrgentLane
from protodns.engine.report import Report
from protodns.model.clock import Clock
from protodns.model.desired import Candidate, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.planner.admission import Admission
from protodns.planner.index import DesiredStateIndex
from protodns.providers.base import Provider
from protodns.runtime.context import Context
from protodns.runtime.manager import Manager
from protodns.runtime.options import Options
from protodns.runtime.semaphore import Semaphore
from protodns.runtime.workers import Scheduler, Worker
from protodns.telemetry.stats import Stats
from protodns.zones.catalog import ZoneCatalog
from protodns.zones.matcher import ZoneMatcher

__all__ = ["Options", "Pipeline"]

log = logging.getLogger(__name__)


class Pipeline:
    """Building it does no I/O. Its methods may be called from any thread."""

    def __init__(
        self,
        settings: Settings,
        options: Options | None = None,
        *,
        providers: Sequence[Provider] | None = None,
        clock: Clock | None = None,
        prober: Prober | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.zones = ZoneCatalog(settings, providers, clock)
        self._context = context = Context(self.zones, options)
        self._admission = Admission(settings)
        self._manager = Manager(context, scheduler)
        self.index = DesiredStateIndex(
            settings, lambda: self.zones.matcher, context.board, context.clock
        )
        self._guard = DeletionGuard(context.clock, self.zones.providers)
        self._listing_slots = {provider: Semaphore() for provider in self.zones.providers}
        self._timer = _GraceTimer(context, self.index, lambda: self._change(self.index.expire))
        self.lanes: dict[Zone, BulkLane] = {}
        self._matched_by = self.zones.matcher
        self._unavailable: Mapping[str, str] | None = None
        self._optional: Collection[str] = ()
        self._writer = ControllerWriter(settings)
        self._plane = (
            ControlPlane(context, self._manager, self._writer, prober)
            if settings.bootstrap
            else None
        )

    @property
    def stats(self) -> Stats:
        stats = self._context.stats
        for zone, bulk in self.lanes.items():
            lanes, labels = (bulk, bulk.urgent_lane), (zone.provider, zone.id)
            stats.set("owned_names", *labels, to=len(bulk.owned | bulk.urgent_lane.owned))
            stats.set("pending_names", *labels, to=sum(lane.pending() for lane in lanes))
            stats.set("held_names", *labels, to=sum(len(lane.held) for lane in lanes))
        return stats

    def update(self, outcomes: Iterable[SourceResult]) -> None:
        """Take what these objects want now."""
        self._change(lambda: self.index.update(outcomes))

    def set_sources(self, unavailable: Mapping[str, str], optional: Collection[str] = ()) -> None:
        """Say which kinds cannot be read, and why. Nothing is written before the first call.

        The `optional` ones among them hold their names too, but are no problem and no failure.
        """
        with self._manager.lock:
            for kind in sorted(set(optional).difference(self._optional)):
                log.warning("going on without %s objects: %s", kind, unavailable[kind])
            self._optional = optional
            before, self._unavailable = self._unavailable, dict(unavailable)
            afresh = before is None or bool(before.keys() - unavailable)
            # In one step, so that no plan deletes a returned kind's names without being counted.
            with self.index.lock:
                if afresh:
                    self._guard.start_count()
                self.index.set_unavailable(unavailable)
            problems = (
                Problem(k, Reason.SOURCE_UNAVAILABLE, why)
                for k, why in unavailable.items()
                if k not in optional
            )
            self._context.board.post(self, problems)
            if self._plane and not self._writer.caches_full:
                self._writer.caches_full = True
                self._plane.enqueue(reread=True)
            for lane in self.lanes.values() if afresh else ():
                lane.begin()

    def set_nominees(self, nominees: Iterable[Candidate]) -> None:
        if self._plane and self._writer.set_candidates(nominees):
            self._plane.enqueue(reread=True)

    def start(self) -> None:
        self._manager.add(self._timer)
        if self._plane:
            self._plane.start()
        self._manager.start(self._on_listed, lambda: bool(self._plane and self._plane.zoneless))

    def stop(self) -> None:
        self._manager.stop()

    def run_once(self) -> Report:
        """Instead of `start`: settle everything that can be settled now."""
        journal: list[tuple[Zone, Change]] = []
        self._context.journal = journal
        if self._unavailable is None:
            self.set_sources({})
        self.start()
        try:
            self._manager.settle()
        finally:
            self.stop()
        held = [
            (zone, change)
            for zone, bulk in self.lanes.items()
            for lane in (bulk.urgent_lane, bulk)
            for _, change in sorted(lane.held.items())
        ]
        unread = any(kind not in self._optional for kind in self._unavailable or ())
        failed = self._manager.has_failed() or unread
        return Report(list(journal), held, self.problems(), failed)

    def problems(self) -> list[Problem]:
        return self._context.board.problems()

    def stalled_for(self) -> float:
        return self._manager.stalled_for()

    def ready(self) -> bool:
        """Whether every zone has been passed over, but for failing ones that no name is in."""
        lanes = self.lanes.values()
        passed = [lane.has_passed for lane in lanes if not (lane.failed and lane.is_unused())]
        return bool(passed) and all(passed)

    def _on_listed(self) -> None:
        asked = [provider for provider in self.zones.providers if self.zones.was_asked(provider)]
        matcher = self.zones.matcher
        if self._plane:
            self._plane.assign_zones()
        if matcher is not self._matched_by:
            self._matched_by = matcher
            self._follow(matcher)
        for provider in asked:
            self._guard.leave(provider)

    def _follow(self, matcher: ZoneMatcher) -> None:
        """Give each zone its lanes, and plan every name afresh."""
        self._change(self.index.rematch)
        before, zones = self.lanes, [zone for zone in matcher.zones if matcher.has_room(zone)]
        for zone in before.keys() - set(zones):
            before[zone].retire()
        self.lanes = {zone: before.get(zone) or self._new_lane(zone) for zone in zones}
        self._guard.start_count()
        self._dispatch(self.index.names())
        for zone, lane in self.lanes.items():
            if self._unavailable is not None:
                lane.begin()
            if zone not in before:
                self._manager.add(lane.urgent_lane)
                self._manager.add(lane)

    def _new_lane(self, zone: Zone) -> BulkLane:
        plane = self._plane
        self._guard.join(zone)
        return BulkLane(
            UrgentLane(self._context, zone, self.index),
            self._guard,
            self._listing_slots[zone.provider],
            lambda: plane is not None and plane.is_busy(zone),
        )

    def _change(self, change_index: Callable[[], set[str]]) -> None:
        with self._manager.lock:
            expiry = self.index.next_expiry
            self._dispatch(change_index())
            if self.index.next_expiry < expiry:
                self._timer.wake()

    def _dispatch(self, names: Iterable[str]) -> None:
        """Tell each lane which of its names changed."""
        matcher = self._matched_by
        by_lane: dict[tuple[Zone, bool], list[str]] = {}
        for name in names if self.lanes else ():
            reserved = self._admission.is_reserved(name)
            # The wants that it had are gone, so every zone that they may have gone to is told.
            for zone in matcher.zones_of(name):
                by_lane.setdefault((zone, reserved), []).append(name)
        for (zone, reserved), changed in by_lane.items():
            if lane := self.lanes.get(zone):
                (lane.urgent_lane if reserved else lane).mark(changed)


class _GraceTimer(Worker):
    def __init__(
        self, context: Context, index: DesiredStateIndex, expire: Callable[[], None]
    ) -> None:
        super().__init__(context, "lost addresses")
        self._index = index
        self._expire = expire
        self.idle = True

    def step(self) -> float:
        if self._index.next_expiry <= self.context.clock.now():
            self._expire()
        return self._index.next_expiry - self.context.clock.now()
