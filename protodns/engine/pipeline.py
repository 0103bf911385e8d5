"""The controller's engine: desired records go in, and the zones follow."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from protodns.config.settings import Settings
from protodns.controlplane.coordinator import ControlPlane
from protodns.controlplane.handoff import ControllerWriter
from protodns.controlplane.health import Prober
from protodns.engine.bulk import BulkReconciler
from protodns.engine.guard import DeletionGuard
from protodns.engine.report import Report
from protodns.engine.reserved import ReservedReconciler
from protodns.model.clock import Clock
from protodns.model.desired import Candidate, ObjectRef, SourceResult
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
        self.reconcilers: dict[Zone, BulkReconciler] = {}
        self._matched_by = self.zones.matcher
        self._unavailable: Mapping[str, str] | None = None
        self._optional: Collection[str] = ()
        self._writer = ControllerWriter(settings)
        self._plane = (
            ControlPlane(context, self._manager, self._writer, prober)
            if settings.bootstrap
            else None
        )
        self._add_gauge("owned_names", lambda bulk: len(bulk.owned | bulk.reserved.owned))
        self._add_gauge("pending_names", lambda bulk: bulk.pending() + bulk.reserved.pending())
        self._add_gauge("held_names", lambda bulk: len(bulk.held) + len(bulk.reserved.held))

    @property
    def stats(self) -> Stats:
        return self._context.stats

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
            for reconciler in self.reconcilers.values() if afresh else ():
                reconciler.begin()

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
        """Instead of `start`: write all that can be written now, and stop."""
        journal: list[tuple[Zone, Change]] = []
        self._context.journal = journal
        if self._unavailable is None:
            self.set_sources({})
        self.start()
        try:
            self._manager.wait_until_idle()
        finally:
            self.stop()
        held = [
            (zone, found)
            for zone, bulk in self.reconcilers.items()
            for _, found in sorted((bulk.reserved.held | bulk.held).items())
        ]
        causes = {(zone, found.change.name): found.cause for zone, found in held}
        unread = any(kind not in self._optional for kind in self._unavailable or ())
        failed = self._manager.has_failed() or unread
        changes = [(zone, found.change) for zone, found in held]
        return Report(list(journal), changes, self.problems(), failed, causes)

    def problems(self) -> list[Problem]:
        return self._context.board.problems()

    def object_problems(self) -> list[tuple[ObjectRef, Problem]]:
        """The problems that concern one object each, with that object."""
        return self.index.with_objects(self.problems())

    def stalled_for(self) -> float:
        return self._manager.stalled_for()

    def ready(self) -> bool:
        """Whether every zone has been synced once, except failing ones that no name is in."""
        reconcilers = self.reconcilers.values()
        passed = [
            reconciler.has_synced
            for reconciler in reconcilers
            if not (reconciler.failed and reconciler.is_unused())
        ]
        return bool(passed) and all(passed)

    def _add_gauge(self, name: str, measure: Callable[[BulkReconciler], int]) -> None:
        self._context.stats.gauge(
            name,
            lambda: {(z.provider, z.id): measure(bulk) for z, bulk in self.reconcilers.items()},
        )

    def _on_listed(self) -> None:
        listed = [provider for provider in self.zones.providers if self.zones.was_listed(provider)]
        matcher = self.zones.matcher
        if self._plane:
            self._plane.assign_zones()
        if matcher is not self._matched_by:
            self._matched_by = matcher
            self._follow(matcher)
        for provider in listed:
            self._guard.leave(provider)

    def _follow(self, matcher: ZoneMatcher) -> None:
        """Give each zone its reconcilers, and plan every name afresh."""
        self._change(self.index.rematch)
        before, zones = self.reconcilers, [zone for zone in matcher.zones if matcher.has_room(zone)]
        for zone in before.keys() - set(zones):
            before[zone].retire()
        self.reconcilers = {zone: before.get(zone) or self._new_reconciler(zone) for zone in zones}
        self._guard.start_count()
        self._dispatch(self.index.names())
        for zone, reconciler in self.reconcilers.items():
            if self._unavailable is not None:
                reconciler.begin()
            if zone not in before:
                self._manager.add(reconciler.reserved)
                self._manager.add(reconciler)

    def _new_reconciler(self, zone: Zone) -> BulkReconciler:
        plane = self._plane
        return BulkReconciler(
            ReservedReconciler(self._context, zone, self.index),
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
        """Tell each reconciler which of its names changed."""
        matcher = self._matched_by
        by_reconciler: dict[tuple[Zone, bool], list[str]] = {}
        for name in names if self.reconcilers else ():
            reserved = self._admission.is_reserved(name)
            # Its earlier views are no longer known, so every zone that can hold it is told.
            for zone in matcher.zones_of(name):
                by_reconciler.setdefault((zone, reserved), []).append(name)
        for (zone, reserved), changed in by_reconciler.items():
            if reconciler := self.reconcilers.get(zone):
                (reconciler.reserved if reserved else reconciler).enqueue(changed)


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
