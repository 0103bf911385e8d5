"""One listing of the cluster and one pass over the zones, for the commands that then exit."""

import logging
import threading
from contextlib import ExitStack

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
    clock, done = Clock(), threading.Event()
    with ExitStack() as stack:
        if settings.controller.leader_election and not options.dry_run:
            election = Election(client, settings, clock)
            stack.callback(election.release)
            stack.callback(done.set)
            _take_unless_renewed(election, clock)
            threading.Thread(target=election.campaign, args=(done,), daemon=True).start()
            options = replace(options, may_write=election.permit())
        pipeline = Pipeline(settings, options)
        cluster = read_cluster(client, settings)
        report = run_pass(cluster, pipeline)
        if not options.may_write():
            raise ProtodnsError("the Lease was lost, so the pass may be unfinished; run it again")
        if not options.dry_run:
            Feedback(client, cluster, pipeline, clock).report(options.may_write, once=True)
        return report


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
