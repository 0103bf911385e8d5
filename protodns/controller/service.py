"""The controller as a daemon: it always watches the cluster, and writes while it leads."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster, Delta
from protodns.controller.feedback import Feedback
from protodns.controller.kube.client import Client
from protodns.controller.kube.election import Election, lease_of
from protodns.controller.terms import RecentChanges, Watch
from protodns.controller.tuning import release_memory, share_one_heap, tune_interpreter
from protodns.engine.client import Options
from protodns.model.clock import Clock
from protodns.service.lifecycle import Reloader, require_same
from protodns.service.monitor import Monitor

if TYPE_CHECKING:
    from prometheus_client import Metric

    from protodns.engine.pipeline import Pipeline

log = logging.getLogger(__name__)

_TICK = 1.0
# Longer than any step takes while its calls keep their deadlines.
_STALLED_AFTER = 300.0
# How long to wait for a pipeline to stop. A write that takes longer is safe: it is a
# compare-and-swap, and `may_write` prevents the next one.
_STOP_DEADLINE = 2.0
_COLLECT_EVERY = 60.0
# Garbage is collected this long after a term ends, when its threads have let go of its memory.
_COLLECT_AFTER_TERM = 2 * _TICK


class Mode(Options, frozen=True, kw_only=True):
    # False under kops' ClusterRole, which allows Endpoints but no EndpointSlices.
    endpoint_slices: bool = True
    more_metrics: Callable[["Pipeline | None"], Iterable["Metric"]] = lambda _: ()


class _Term:
    """One span of leadership, with its own pipeline."""

    def __init__(
        self,
        pipeline: "Pipeline",
        may_write: Callable[[], bool],
        recent: RecentChanges,
    ) -> None:
        self._recent: RecentChanges | None = recent
        self.pipeline = pipeline
        self.feedback: Feedback | None = None
        self.may_write = may_write
        # What the pipeline was last given. None until the cluster has synced.
        self.applied: Delta | None = None

    def apply(self, delta: Delta, cluster: Cluster) -> None:
        applied = self.applied
        results = delta.results
        if self._recent:
            if self.feedback:
                self.feedback.note_start()
            self._recent.observe(delta, cluster)
            self.pipeline.update(cluster.results())
            # The last leader may not have written the latest changes, so they count as events.
            self.pipeline.treat_as_events(self._recent.earlier_results())
            self._recent, results = None, []
        if applied and delta.unavailable.keys() - applied.unavailable.keys():
            # Report a failed kind first, so that the results caused by it delete no record.
            self.pipeline.set_sources(applied.unavailable | delta.unavailable, delta.optional)
        if results:
            self.pipeline.update(results)
        if delta.revealed:
            self.pipeline.reveal(delta.revealed)
        if not applied:
            self.pipeline.set_identity(cluster.identity or ())
        if not applied or delta.candidates != applied.candidates:
            self.pipeline.set_candidates(delta.candidates)
        if not applied or (delta.unavailable, delta.optional) != (
            applied.unavailable,
            applied.optional,
        ):
            self.pipeline.set_sources(delta.unavailable, delta.optional)
        self.applied = replace(delta, results=[], revealed=[])

    def end(self) -> None:
        stopping = threading.Thread(target=self.pipeline.close, daemon=True)
        stopping.start()
        stopping.join(_STOP_DEADLINE)


class Controller:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        mode: Mode,
        stop: threading.Event,
        reloader: Reloader,
        load: Callable[[], Settings],
    ) -> None:
        """`load` reads and checks the config again."""
        self._client = client
        self._mode = mode
        self._stop = stop
        self._reloader = reloader
        self._load = load
        self._clock = clock = Clock()
        self._watch = Watch(client, settings, endpoint_slices=mode.endpoint_slices)
        # That of a reloaded config, until it has listed the cluster.
        self._next_watch: Watch | None = None
        self._pages = self._monitor()
        elect = settings.controller.leader_election and not mode.dry_run
        self._election = Election(client, settings, clock) if elect else None
        self._term: _Term | None = None
        self._terms = self._announced_term = 0
        self._recent = RecentChanges(clock)
        self._crash: Exception | None = None
        self._logged: set[str] = set()
        self._looped_at = self._endpoints_released_at = clock.now()
        self._collect_at = clock.now() + _COLLECT_EVERY

    @property
    def _settings(self) -> Settings:
        return self._watch.settings

    @property
    def _cluster(self) -> Cluster:
        return self._watch.cluster

    def run(self) -> None:
        """Returns once `stop` is set."""
        tune_interpreter()
        share_one_heap()
        with ExitStack() as stack:
            self._pages.move_to(self._settings.controller.listen)
            stack.callback(self._pages.close)
            stack.callback(self._step_down)
            self._cluster.start()
            if self._election:
                # After losing touch with the API server our cache may be older than another
                # leader's, and would undo that leader's writes. So it is marked stale.
                callbacks = (lambda: self._cluster.changed.set(), self._mark_stale)
                self._spawn(self._election.campaign, self._stop, *callbacks)
            self._spawn(self._wake_at_stop)
            if not self._mode.dry_run:
                self._spawn(self._write_status_and_events)
            if self._election:
                # Even a standby builds one, so that a config that cannot work fails now.
                self._build_pipeline(lambda: False)
            while not self._stop.is_set():
                self._step()
                if not self._stop.is_set():
                    self._cluster.changed.wait(_TICK)
        if self._crash:
            raise self._crash

    def _spawn(self, target: Callable[..., None], *arguments: object) -> None:
        """Run a thread whose crash stops the process, which would otherwise look healthy."""

        def guarded() -> None:
            try:
                target(*arguments)
            except Exception as error:
                self._crash = error
                self._stop.set()

        threading.Thread(target=guarded, daemon=True).start()

    def _step(self) -> None:
        self._looped_at = now = self._clock.now()
        if now - self._endpoints_released_at >= self._settings.controller.interval:
            self._endpoints_released_at = now
            self._cluster.release_endpoints()
        if now >= self._collect_at:
            self._collect_at = now + _COLLECT_EVERY
            release_memory()
        if self._reloader.is_requested:
            self._reloader.attempt(self._begin_reload)
        if self._next_watch and self._next_watch.cluster.delta():
            self._finish_reload(self._next_watch)
        self._cluster.changed.clear()
        self._follow_leadership()
        delta = self._cluster.delta()
        if delta and self._term:
            self._term.apply(delta, self._cluster)
        else:
            if delta:
                self._recent.observe(delta, self._cluster)
            # No pipeline is reporting the unavailable kinds, so log them here.
            reasons = set(self._cluster.unavailable().values())
            for reason in sorted(reasons - self._logged):
                log.warning("%s", reason)
            self._logged = reasons

    def _begin_reload(self) -> None:
        """The old config goes on working until the cluster has been listed for the new one."""
        settings, pending = self._load(), self._next_watch
        if settings == (pending or self._watch).settings:
            log.info("the config is unchanged")
            return
        require_same(_identity, self._settings, settings)
        slices = self._mode.endpoint_slices
        watch = Watch(self._client, settings, endpoint_slices=slices)
        self._pages.move_to(settings.controller.listen)
        if pending:
            pending.stop()
        log.info("listing the cluster for the new config")
        self._next_watch = watch
        watch.cluster.start()

    def _finish_reload(self, watch: Watch) -> None:
        """The Lease is kept. The new pipeline starts as any does, under the deletion guard."""
        term, self._term = self._term, None
        if term:
            term.end()
        self._watch.stop()
        self._watch, self._next_watch = watch, None
        self._recent = RecentChanges(self._clock)
        self._collect_at = self._clock.now() + _COLLECT_AFTER_TERM
        log.info("the config was reloaded")

    def _mark_stale(self) -> None:
        for watch in filter(None, (self._next_watch, self._watch)):
            watch.cluster.mark_stale()

    def _follow_leadership(self) -> None:
        election = self._election
        if self._term and not self._term.may_write() and not self._stop.is_set():
            log.warning("lost the %s; writing has stopped", election)
            term, self._term = self._term, None
            term.end()
            self._collect_at = self._clock.now() + _COLLECT_AFTER_TERM
        if self._term or (election and not election.leads()):
            return
        number = election.term if election else 0

        def may_write() -> bool:
            leads = election is None or (election.leads() and election.term == number)
            return leads and not self._stop.is_set()

        if election and number != self._announced_term:
            self._announced_term = number
            log.info("leading as owner %s: took the %s", self._settings.owner, election)
        pipeline, sightings = self._build_pipeline(may_write), self._watch.sightings
        self._term = _Term(pipeline, may_write, self._recent)
        self._term.feedback = Feedback(
            self._client, self._settings, self._cluster, sightings, pipeline, self._clock
        )
        self._recent = RecentChanges(self._clock)
        self._terms += 1
        self._term.pipeline.start()

    def _build_pipeline(self, may_write: Callable[[], bool]) -> "Pipeline":
        # A slow import. Done here, it overlaps with the first list requests.
        from protodns.engine.pipeline import Pipeline

        # `--release-held` applies to the first term only.
        release_held = self._mode.release_held and not self._terms
        options = replace(self._mode, release_held=release_held, may_write=may_write)
        return Pipeline(self._settings, options)

    def _step_down(self) -> None:
        self._stop.set()
        for watch in filter(None, (self._next_watch, self._watch)):
            watch.stop()
        if self._term:
            self._term.end()
        if self._election:
            self._election.release()

    def _wake_at_stop(self) -> None:
        self._stop.wait()
        self._cluster.changed.set()

    def _write_status_and_events(self) -> None:
        while not self._stop.wait(_TICK):
            if (term := self._term) and term.applied and term.feedback:
                term.feedback.report(term.may_write)

    def _monitor(self) -> Monitor:
        return Monitor(
            healthy=lambda: self._stalled_for() < _STALLED_AFTER,
            ready=self._ready,
            stats=lambda: term.pipeline.stats if (term := self._term) else None,
            problems=lambda: term.pipeline.problems() if (term := self._term) else (),
            stalled_for=self._stalled_for,
            gauges={
                "leader": ("1 while this process is the one that writes.", self._leading),
                "unavailable_kinds": (
                    "Kinds of object that cannot be read.",
                    self._unavailable_kinds,
                ),
                **self._reloader.gauges(lambda: self._settings),
            },
            more=lambda: self._mode.more_metrics(term.pipeline if (term := self._term) else None),
        )

    def _unavailable_kinds(self) -> int:
        scopes = self._cluster.unavailable().keys() - self._cluster.optional()
        return len({scope.partition("/")[0] for scope in scopes})

    def _leading(self) -> bool:
        term = self._term
        return term is not None and term.may_write()

    def _ready(self) -> bool:
        term, election = self._term, self._election
        if not self._cluster.has_synced or (election and election.trouble and not election.leads()):
            return False
        return term.pipeline.ready() if term else bool(election and election.holder)

    def _stalled_for(self) -> float:
        term = self._term
        own = max(0.0, self._clock.now() - self._looped_at - _TICK)
        return max(own, term.pipeline.stalled_for() if term else 0.0)


def _identity(settings: Settings) -> dict[str, object]:
    return {
        "cluster": settings.cluster,
        "ownerId": settings.owner,
        "controller.leaderElection": settings.controller.leader_election,
        "the Lease": lease_of(settings),
    }
