"""One look at the cluster and one pass over the zones, for the commands that then exit."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster, Observer
from protodns.controller.duplicate_logs import without_duplicate_logs
from protodns.controller.feedback import Events, Generations
from protodns.controller.tuning import tune_interpreter
from protodns.engine.pipeline import Options, Pipeline
from protodns.engine.report import Report
from protodns.kube.client import Client
from protodns.kube.election import Election
from protodns.kube.reflector import Reflector
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError
from protodns.sources.index.source_index import SourceIndex

log = logging.getLogger(__name__)


class Snapshot(Struct, frozen=True):
    # Filled and flushed.
    resolver: SourceIndex
    # The kinds that could not be listed, and why.
    unavailable: dict[str, str]
    # Those of them that the cluster may well lack.
    optional: frozenset[str]


def read_cluster(client: Client, settings: Settings, observer: Observer | None = None) -> Snapshot:
    """List every needed kind once. Raises `ClusterError` if none can be listed."""
    return _snapshot(_listed(client, settings, observer))


def run_pass(snapshot: Snapshot, pipeline: Pipeline) -> Report:
    """Settle the zones for a snapshot. It takes no Lease and writes nothing to the cluster."""
    outcomes = snapshot.resolver.outcomes()
    with without_duplicate_logs(outcomes):
        pipeline.update(outcomes)
    pipeline.set_nominees(snapshot.resolver.candidates())
    pipeline.set_sources(snapshot.unavailable, snapshot.optional)
    return pipeline.run_once()


def run_once(client: Client, settings: Settings, *, dry_run: bool, release_held: bool) -> Report:
    """All that the controller does, a single time."""
    clock = Clock()
    elect = settings.controller.leader_election and not dry_run
    with _leadership(Election(client, settings, clock) if elect else None, clock) as leads:
        options = Options(dry_run=dry_run, release_held=release_held, may_write=leads)
        pipeline = Pipeline(settings, options)
        generations = Generations(client, clock)
        cluster = _listed(client, settings, generations.observe)
        report = run_pass(_snapshot(cluster), pipeline)
        if not leads():
            raise ProtodnsError("the Lease was lost, so the pass may be unfinished; run it again")
        if not dry_run:
            generations.report(cluster, leads)
            if settings.controller.events:
                Events(client, cluster, clock).report(pipeline.object_problems(), leads)
        return report


def _snapshot(cluster: Cluster) -> Snapshot:
    return Snapshot(cluster.resolver, cluster.unavailable(), cluster.optional())


def _listed(client: Client, settings: Settings, observer: Observer | None) -> Cluster:
    tune_interpreter()
    cluster = Cluster(client, settings, Reflector.list_once, observer=observer)
    cluster.start()
    while cluster.delta() is None:
        if failure := cluster.total_failure():
            raise failure
        cluster.changed.wait()
        cluster.changed.clear()
    return cluster


@contextmanager
def _leadership(election: Election | None, clock: Clock) -> Iterator[Callable[[], bool]]:
    """Hold the Lease, and give the test of whether it is still held."""
    if election is None:
        yield lambda: True
        return
    done = threading.Event()
    try:
        _take_unless_renewed(election, clock)
        threading.Thread(target=election.campaign, args=(done,), daemon=True).start()
        term = election.term
        yield lambda: election.leads() and election.term == term
    finally:
        done.set()
        election.release()


def _take_unless_renewed(election: Election, clock: Clock) -> None:
    """A renewal shows that the holder lives. A dead holder's Lease is waited out."""
    first_seen = None
    while not election.attempt():
        if first_seen is None:
            first_seen = election.renewed_at
            log.info("waiting to see whether %s still renews the %s", election.holder, election)
        elif election.renewed_at != first_seen:
            raise ProtodnsError(
                f"{election.holder} holds the {election}, so nothing was written; "
                "stop that controller first, or look with --dry-run"
            )
        clock.sleep(election.pause())
