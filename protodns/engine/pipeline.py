"""The controller's engine: objects' wants go in, and zones follow."""

import math
from collections.abc import Iterable, Mapping, Sequence

from protodns.config.settings import Settings
from protodns.engine.admission import Admission
from protodns.engine.bootstrap.handoff import ControllerRole
from protodns.engine.bootstrap.plane import ControlPlane
from protodns.engine.bootstrap.verdict import Prober
from protodns.engine.brake import Brake
from protodns.engine.context import Context
from protodns.engine.crew import Crew
from protodns.engine.lanes import BulkLane, UrgentLane
from protodns.engine.ledger import Ledger
from protodns.engine.options import Options
from protodns.engine.report import Report
from protodns.engine.stats import Stats
from protodns.engine.workers import Scheduler, Worker
from protodns.engine.zones import Zones
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.model.wants import Nominee, Outcome
from protodns.providers.base import Provider

__all__ = ["Options", "Pipeline"]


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
        self.zones = Zones(settings, providers, clock)
        self._context = context = Context(self.zones, options)
        self._admission = Admission(settings)
        self._crew = Crew(context, scheduler)
        self.ledger = Ledger(settings, lambda: self.zones.router, context.board, context.clock)
        self._brake = Brake(context.clock)
        self._timer = _GraceTimer(context, self)
        self.lanes: dict[Zone, BulkLane] = {}
        self._routed_by = self.zones.router
        self._unavailable: Mapping[str, str] | None = None
        self._role = ControllerRole(settings)
        self._plane = (
            ControlPlane(context, self._crew, self._role, prober) if settings.bootstrap else None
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

    def update(self, outcomes: Iterable[Outcome]) -> None:
        """Take what these objects want now."""
        with self._crew.lock:
            revision = self.ledger.doubts_revision
            self._dispatch(self.ledger.update(outcomes), revision)

    def expire(self) -> None:
        with self._crew.lock:
            revision = self.ledger.doubts_revision
            self._dispatch(self.ledger.expire(), revision)

    def set_sources(self, unavailable: Mapping[str, str]) -> None:
        """Say which kinds cannot be read, and why. Nothing is written before the first call."""
        with self._crew.lock:
            self._unavailable = unavailable
            self.ledger.set_unavailable(unavailable)
            problems = (
                Problem(k, Reason.SOURCE_UNAVAILABLE, why) for k, why in unavailable.items()
            )
            self._context.board.post(self, problems)
            if self._plane and not self._role.caches_full:
                self._role.caches_full = True
                self._plane.poke(reread=True)
            for lane in self.lanes.values():
                lane.begin()

    def set_nominees(self, nominees: Iterable[Nominee]) -> None:
        if self._plane and self._role.nominate(nominees):
            self._plane.poke(reread=True)

    def start(self) -> None:
        self._crew.hire(self._timer)
        if self._plane:
            self._plane.start()
        self._crew.start(self._on_listed)

    def stop(self) -> None:
        self._crew.stop()

    def run_once(self) -> Report:
        """Instead of `start`: settle everything that can be settled now."""
        journal: list[tuple[Zone, Change]] = []
        self._context.journal = journal
        if self._unavailable is None:
            self.set_sources({})
        self.start()
        try:
            self._crew.settle()
        finally:
            self.stop()
        held = [
            (zone, change)
            for zone, bulk in self.lanes.items()
            for lane in (bulk.urgent_lane, bulk)
            for _, change in sorted(lane.held.items())
        ]
        failed = self._crew.has_failed() or bool(self._unavailable)
        return Report(journal, held, self.problems(), failed)

    def problems(self) -> list[Problem]:
        return self._context.board.problems()

    def stalled_for(self) -> float:
        return self._crew.stalled_for()

    def ready(self) -> bool:
        return bool(self.lanes) and all(lane.has_passed for lane in self.lanes.values())

    def _on_listed(self) -> None:
        router = self.zones.router
        if self._plane:
            self._plane.survey()
        if router is self._routed_by:
            return
        self._routed_by = router
        revision = self.ledger.doubts_revision
        self._dispatch(self.ledger.reroute(), revision)
        for zone in self.lanes.keys() - set(router.zones):
            self.lanes[zone].retire()
        lanes = {zone: self.lanes.get(zone) or self._new_lane(zone) for zone in router.zones}
        fresh = [lane for zone, lane in lanes.items() if zone not in self.lanes]
        self.lanes = lanes
        self._brake.expect([lane.zone for lane in fresh])
        self._dispatch({n for n in self.ledger.names() if self._admission.is_reserved(n)}, revision)
        for lane in lanes.values():
            lane.reconsider()
        for lane in fresh:
            if self._unavailable is not None:
                lane.begin()
            self._crew.hire(lane.urgent_lane)
            self._crew.hire(lane)

    def _new_lane(self, zone: Zone) -> BulkLane:
        plane = self._plane
        urgent = UrgentLane(self._context, zone, self.ledger)
        return BulkLane(
            self._context,
            zone,
            self.ledger,
            self._brake,
            urgent,
            lambda: plane is not None and plane.is_busy(zone),
        )

    def _dispatch(self, names: set[str], doubts_revision: int) -> None:
        """Tell each lane which of its names changed."""
        router = self.zones.router
        by_lane: dict[tuple[Zone, bool], list[str]] = {}
        for name in names if self.lanes else ():
            reserved = self._admission.is_reserved(name)
            # The wants that it had are gone, so every zone that they may have gone to is told.
            for zone in router.zones_of(name):
                if zone in self.lanes:
                    by_lane.setdefault((zone, reserved), []).append(name)
        for (zone, reserved), changed in by_lane.items():
            lane = self.lanes[zone]
            (lane.urgent_lane if reserved else lane).mark(changed)
        if self.ledger.doubts_revision != doubts_revision:
            self._timer.wake()
            for lane in self.lanes.values():
                lane.wake()
                lane.urgent_lane.wake()


class _GraceTimer(Worker):
    def __init__(self, context: Context, pipeline: Pipeline) -> None:
        super().__init__(context, "lost addresses")
        self._pipeline = pipeline
        self.settled = True

    def step(self) -> float:
        ledger, clock = self._pipeline.ledger, self.context.clock
        if ledger.next_expiry() <= clock.now():
            self._pipeline.expire()
        due = ledger.next_expiry()
        return math.inf if due == math.inf else due - clock.now()
