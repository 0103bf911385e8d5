"""One listing of the cluster and one pass over the zones, for the commands that then exit."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster, Observer
from protodns.controller.feedback import Feedback
from protodns.controller.kube.client import Client
from protodns.controller.kube.election import Election
from protodns.controller.tuning import tune_interpreter
from protodns.engine.objects.outcomes import Report
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError

log = logging.getLogger(__name__)


def read_cluster(client: Client, settings: Settings, observer: Observer | None = None) -> Cluster:
    """List every needed kind once. Raises `ClusterError` if none can be listed."""
    tune_interpreter()
    cluster = Cluster(client, settings, once=True, observer=observer)
    cluster.start()
    cluster.wait_for_listing()
    return cluster


def run_pass(cluster: Cluster, pipeline: Pipeline) -> Report:
    """Reconcile the zones once. It takes no Lease and writes nothing to the cluster."""
    pipeline.update(cluster.results())
    pipeline.set_identity(cluster.identity or ())
    pipeline.set_candidates(cluster.index.candidates())
    pipeline.set_sources(cluster.unavailable(), cluster.optional())
    return pipeline.run_once()


def run_once(client: Client, settings: Settings, options: Options) -> Report:
    """All that the controller does, a single time."""
    clock = Clock()
    elect = settings.controller.leader_election and not options.dry_run
    with _leadership(Election(client, settings, clock) if elect else None, clock) as leads:
        pipeline = Pipeline(settings, replace(options, may_write=leads))
        cluster = read_cluster(client, settings)
        report = run_pass(cluster, pipeline)
        if not leads():
            raise ProtodnsError("the Lease was lost, so the pass may be unfinished; run it again")
        if not options.dry_run:
            Feedback(client, cluster, pipeline, clock).report(leads, once=True)
        return report


@contextmanager
def _leadership(election: Election | None, clock: Clock) -> Iterator[Callable[[], bool]]:
    """Hold the Lease. Yields a function that tells whether it is still held."""
    if election is None:
        yield lambda: True
        return
    done = threading.Event()
    try:
        _take_unless_renewed(election, clock)
        threading.Thread(target=election.campaign, args=(done,), daemon=True).start()
        yield election.permit()
    finally:
        done.set()
        election.release()


def _take_unless_renewed(election: Election, clock: Clock) -> None:
    """Wait for another holder's Lease to expire. Raises if that holder renews it meanwhile."""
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
