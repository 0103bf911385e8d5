"""The controller's engine: objects' wants go in, and zones follow."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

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
from protodns.engine.routing import Router
from protodns.engine.stats import Stats
from protodns.engine.turns import Turns
from protodns.engine.workers import Scheduler, Worker
from protodns.engine.zones import Zones
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.model.wants import Nominee, Outcome
from protodns.providers.base import Provider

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
        self.zones = Zones(settings, providers, clock)
        self._context = context = Context(self.zones, options)
        self._admission = Admission(settings)
        self._crew = Crew(context, scheduler)
        self.ledger = Ledger(settings, lambda: self.zones.router, context.board, context.clock)
        self._brake = Brake(context.clock, self.zones.providers)
        self._turns = {provider: Turns() for provider in self.zones.providers}
        self._timer = _GraceTimer(context, self.ledger, lambda: self._change(self.ledger.expire))
        self.lanes: dict[Zone, BulkLane] = {}
        self._routed_by = self.zones.router
        self._unavailable: Mapping[str, str] | None = None
        self._optional: Collection[str] = ()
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
        self._change(lambda: self.ledger.update(outcomes))

    def set_sources(self, unavailable: Mapping[str, str], optional: Collection[str] = ()) -> None:
        """Say which kinds cannot be read, and why. Nothing is written before the first call.

        The `optional` ones among them hold their names too, but are no problem and no failure.
        """
        with self._crew.lock:
            for kind in sorted(set(optional).difference(self._optional)):
                log.warning("going on without %s objects: %s", kind, unavailable[kind])
            self._optional = optional
            before, self._unavailable = self._unavailable, dict(unavailable)
            afresh = before is None or bool(before.keys() - unavailable)
            # In one step, so that no plan deletes a returned kind's names without being counted.
            with self.ledger.lock:
                if afresh:
                    self._brake.start_count()
                self.ledger.set_unavailable(unavailable)
            problems = (
                Problem(k, Reason.SOURCE_UNAVAILABLE, why)
                for k, why in unavailable.items()
                if k not in optional
            )
            self._context.board.post(self, problems)
            if self._plane and not self._role.caches_full:
                self._role.caches_full = True
                self._plane.poke(reread=True)
            for lane in self.lanes.values() if afresh else ():
                lane.begin()

    def set_nominees(self, nominees: Iterable[Nominee]) -> None:
        if self._plane and self._role.nominate(nominees):
            self._plane.poke(reread=True)

    def start(self) -> None:
        self._crew.hire(self._timer)
        if self._plane:
            self._plane.start()
        self._crew.start(self._on_listed, lambda: bool(self._plane and self._plane.homeless))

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
        unread = any(kind not in self._optional for kind in self._unavailable or ())
        failed = self._crew.has_failed() or unread
        return Report(list(journal), held, self.problems(), failed)

    def problems(self) -> list[Problem]:
        return self._context.board.problems()

    def stalled_for(self) -> float:
        return self._crew.stalled_for()

    def ready(self) -> bool:
        """Whether every zone has been passed over, but for failing ones that no name is in."""
        lanes = self.lanes.values()
        passed = [lane.has_passed for lane in lanes if not (lane.failed and lane.is_idle())]
        return bool(passed) and all(passed)

    def _on_listed(self) -> None:
        asked = [provider for provider in self.zones.providers if self.zones.was_asked(provider)]
        router = self.zones.router
        if self._plane:
            self._plane.survey()
        if router is not self._routed_by:
            self._routed_by = router
            self._follow(router)
        for provider in asked:
            self._brake.leave(provider)

    def _follow(self, router: Router) -> None:
        """Give each zone its lanes, and plan every name afresh."""
        self._change(self.ledger.reroute)
        before, zones = self.lanes, [zone for zone in router.zones if router.has_room(zone)]
        for zone in before.keys() - set(zones):
            before[zone].retire()
        self.lanes = {zone: before.get(zone) or self._new_lane(zone) for zone in zones}
        self._brake.start_count()
        self._dispatch(self.ledger.names())
        for zone, lane in self.lanes.items():
            if self._unavailable is not None:
                lane.begin()
            if zone not in before:
                self._crew.hire(lane.urgent_lane)
                self._crew.hire(lane)

    def _new_lane(self, zone: Zone) -> BulkLane:
        plane = self._plane
        self._brake.join(zone)
        return BulkLane(
            UrgentLane(self._context, zone, self.ledger),
            self._brake,
            self._turns[zone.provider],
            lambda: plane is not None and plane.is_busy(zone),
        )

    def _change(self, change_ledger: Callable[[], set[str]]) -> None:
        with self._crew.lock:
            expiry = self.ledger.next_expiry
            self._dispatch(change_ledger())
            if self.ledger.next_expiry < expiry:
                self._timer.wake()

    def _dispatch(self, names: Iterable[str]) -> None:
        """Tell each lane which of its names changed."""
        router = self._routed_by
        by_lane: dict[tuple[Zone, bool], list[str]] = {}
        for name in names if self.lanes else ():
            reserved = self._admission.is_reserved(name)
            # The wants that it had are gone, so every zone that they may have gone to is told.
            for zone in router.zones_of(name):
                by_lane.setdefault((zone, reserved), []).append(name)
        for (zone, reserved), changed in by_lane.items():
            if lane := self.lanes.get(zone):
                (lane.urgent_lane if reserved else lane).mark(changed)


class _GraceTimer(Worker):
    def __init__(self, context: Context, ledger: Ledger, expire: Callable[[], None]) -> None:
        super().__init__(context, "lost addresses")
        self._ledger = ledger
        self._expire = expire
        self.settled = True

    def step(self) -> float:
        if self._ledger.next_expiry <= self.context.clock.now():
            self._expire()
        return self._ledger.next_expiry - self.context.clock.now()
