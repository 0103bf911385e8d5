"""The controller as a daemon: it always watches the cluster, and writes while it leads."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster, Delta
from protodns.controller.feedback import Feedback
from protodns.controller.kube.client import Client
from protodns.controller.kube.election import Election, lease_of
from protodns.controller.tuning import release_memory, share_one_heap, tune_interpreter
from protodns.engine.client import Options
from protodns.model.clock import Clock
from protodns.model.desired import ObjectRef, SourceResult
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
# Longer than a Lease takes to expire after its holder has died.
_RECENT = 30.0
# Events pass the deletion guard uncounted, so no more names than it would always let through.
_MOST_NAMES = 10


class Mode(Options, frozen=True, kw_only=True):
    more_metrics: Callable[["Pipeline | None"], Iterable["Metric"]] = lambda _: ()


class RecentChanges:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._results: dict[ObjectRef, SourceResult] | None = None
        # When each object changed, and its result before that.
        self._changes: deque[tuple[float, SourceResult]] = deque(maxlen=_MOST_NAMES)

    def observe(self, delta: Delta, cluster: Cluster) -> None:
        if delta.revealed or delta.unavailable.keys() - delta.optional:
            # What the next listing shows may have happened at any time.
            self._changes.clear()
            self._results = None
            return
        if self._results is None:
            self._results = {result.source: result for result in cluster.results()}
            return
        for result in delta.results:
            before = self._results.pop(result.source, SourceResult(result.source))
            self._changes.append((self._clock.now(), before))
            if result.wants or result.problems or result.faults:
                self._results[result.source] = result

    def earlier_results(self) -> list[SourceResult]:
        """What the objects that have just changed asked for before, the latest change first."""
        earlier, names = [], 0
        for at, before in reversed(self._changes):
            names += len(before.wants)
            if at < self._clock.now() - _RECENT or names > _MOST_NAMES:
                break
            earlier.append(before)
        return earlier


@dataclass
class _Term:
    """One span of leadership, with its own pipeline."""

    pipeline: "Pipeline"
    may_write: Callable[[], bool]
    # Until the cluster has synced, only the first of these is set. Then only the others are.
    recent: RecentChanges | None
    feedback: Feedback | None = None
    applied: Delta | None = None

    def apply(self, delta: Delta, cluster: Cluster) -> None:
        pipeline, last = self.pipeline, self.applied
        if self.recent:
            self.recent.observe(delta, cluster)
            pipeline.set_identity(cluster.identity or ())
            pipeline.update(cluster.results())
            # The last leader may not have written the latest changes, so they count as events.
            pipeline.treat_as_events(self.recent.earlier_results())
        if last and delta.unavailable.keys() - last.unavailable.keys():
            # Report a failed kind first, so that the results caused by it delete no record.
            pipeline.set_sources(last.unavailable | delta.unavailable, delta.optional)
        if last and delta.results:
            pipeline.update(delta.results)
        if delta.revealed:
            pipeline.reveal(delta.revealed)
        if not last or delta.candidates != last.candidates:
            pipeline.set_candidates(delta.candidates)
        if not last or (delta.unavailable, delta.optional) != (last.unavailable, last.optional):
            pipeline.set_sources(delta.unavailable, delta.optional)
        self.recent, self.applied = None, replace(delta, results=[], revealed=[])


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
        self._cluster = Cluster(client, settings, once=False)
        # That of a reloaded config, until it has been listed.
        self._next_cluster: Cluster | None = None
        self._pages = self._monitor()
        elect = settings.controller.leader_election and not mode.dry_run
        self._election = Election(client, settings, clock) if elect else None
        self._term: _Term | None = None
        self._recent = RecentChanges(clock)
        self._crash: Exception | None = None
        self._logged: set[str] = set()
        self._looped_at = self._endpoints_released_at = clock.now()
        self._collect_at = clock.now() + _COLLECT_EVERY

    def run(self) -> None:
        """Returns once `stop` is set."""
        tune_interpreter()
        share_one_heap()
        with ExitStack() as stack:
            self._pages.move_to(self._cluster.settings.controller.listen)
            stack.callback(self._pages.close)
            stack.callback(self._step_down)
            self._cluster.start()
            self._spawn(self._write_status_and_events)
            if self._election:
                # After losing touch with the API server our cache may be older than another
                # leader's, and would undo that leader's writes. So it is marked stale.
                callbacks = (lambda: self._cluster.changed.set(), self._mark_stale)
                self._spawn(self._election.campaign, self._stop, *callbacks)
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
        if now - self._endpoints_released_at >= self._cluster.settings.controller.interval:
            self._endpoints_released_at = now
            with self._cluster.current() as index:
                index.release_endpoints()
        if now >= self._collect_at:
            self._collect_at = now + _COLLECT_EVERY
            release_memory()
        if self._reloader.is_requested:
            self._reloader.attempt(self._begin_reload)
        if self._next_cluster and self._next_cluster.delta():
            self._finish_reload(self._next_cluster)
        self._cluster.changed.clear()
        self._follow_leadership()
        delta = self._cluster.delta()
        if delta and (term := self._term):
            if not (term.feedback or self._mode.dry_run):
                term.feedback = Feedback(self._client, self._cluster, term.pipeline, self._clock)
            term.apply(delta, self._cluster)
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
        settings, pending = self._load(), self._next_cluster
        if settings == (pending or self._cluster).settings:
            log.info("the config is unchanged")
            return
        require_same(_identity, self._cluster.settings, settings)
        cluster = Cluster(self._client, settings, once=False)
        self._pages.move_to(settings.controller.listen)
        if pending:
            pending.stop.set()
        log.info("listing the cluster for the new config")
        self._next_cluster = cluster
        cluster.start()

    def _finish_reload(self, cluster: Cluster) -> None:
        """The Lease is kept. The new pipeline starts as any does, under the deletion guard."""
        self._end_term()
        self._cluster.stop.set()
        self._cluster, self._next_cluster = cluster, None
        self._recent = RecentChanges(self._clock)
        log.info("the config was reloaded")

    def _mark_stale(self) -> None:
        for cluster in filter(None, (self._next_cluster, self._cluster)):
            cluster.mark_stale()

    def _follow_leadership(self) -> None:
        election = self._election
        if self._term and not self._term.may_write() and not self._stop.is_set():
            log.warning("lost the %s; writing has stopped", election)
            self._end_term()
        leads = election.permit() if election else lambda: True
        if self._term or not leads():
            return

        def may_write() -> bool:
            return leads() and not self._stop.is_set()

        self._term = _Term(self._build_pipeline(may_write), may_write, self._recent)
        self._recent = RecentChanges(self._clock)
        self._mode = replace(self._mode, release_held=False)  # It is for the first term only.
        self._term.pipeline.start()

    def _end_term(self) -> None:
        term, self._term = self._term, None
        if term:
            stopping = threading.Thread(target=term.pipeline.close, daemon=True)
            stopping.start()
            stopping.join(_STOP_DEADLINE)
        self._collect_at = self._clock.now() + _COLLECT_AFTER_TERM

    def _build_pipeline(self, may_write: Callable[[], bool]) -> "Pipeline":
        # A slow import. Done here, it overlaps with the first list requests.
        from protodns.engine.pipeline import Pipeline

        return Pipeline(self._cluster.settings, replace(self._mode, may_write=may_write))

    def _step_down(self) -> None:
        self._stop.set()
        for cluster in filter(None, (self._next_cluster, self._cluster)):
            cluster.stop.set()
        self._end_term()
        if self._election:
            self._election.release()

    def _write_status_and_events(self) -> None:
        while not self._stop.wait(_TICK):
            if (term := self._term) and term.applied and term.feedback:
                term.feedback.report(term.may_write)
        self._cluster.changed.set()  # The main loop then sees the stop without waiting.

    def _monitor(self) -> Monitor:
        return Monitor(
            healthy=lambda: self._stalled_for() < _STALLED_AFTER,
            ready=self._ready,
            stats=lambda: term.pipeline.stats if (term := self._term) else None,
            problems=lambda: term.pipeline.problems() if (term := self._term) else (),
            stalled_for=self._stalled_for,
            gauges={
                "leader": ("1 while this process is the one that writes.", self._leading),
                "unavailable_kinds": ("Kinds of object that cannot be read.", self._count_unread),
                **self._reloader.gauges(lambda: self._cluster.settings),
            },
            more=lambda: self._mode.more_metrics(term.pipeline if (term := self._term) else None),
        )

    def _count_unread(self) -> int:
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
