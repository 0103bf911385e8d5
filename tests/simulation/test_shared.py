"""Seeds with shared names. Those of `test_simulation.py` have some too."""

import os
import random
import re
from contextlib import closing

import pytest

from tests.simulation import released
from tests.simulation.shared_judge import NAMES
from tests.simulation.shared_world import INTERVAL, Offer, SharedWorld
from tests.simulation.test_simulation import simulate
from tests.simulation.timeline import Timeline

FOUND_BEFORE = {
    "--shared --replay 329": "another cluster's question was timed from one poll too late",
    "--shared --replay 40": "beside a peer that rewrote 300 names, a live cluster could not answer",
    "--setwise shared --replay 93": "a private name was created inside a shared one's transaction",
    "--setwise shared --replay 80": "an empty set that a transaction had left kept a CNAME out",
    "--setwise shared --replay 1950": "a torn read left a drained cluster's AAAA set with no owner",
}


@pytest.mark.parametrize(("arguments", "fault"), FOUND_BEFORE.items())
def test_a_seed_that_once_found_a_fault_of_shared_names(arguments, fault):
    result = simulate(*arguments.split())
    assert result.returncode == 0, f"{fault}\n{result.stdout}{result.stderr}"


def test_no_guarantee_of_shared_names_is_broken_on_a_provider_that_writes_set_by_set():
    result = simulate("--setwise", "shared", "--seeds", 15)
    assert re.match(r"15 seeds, \d{2,} writes, 0 violations", result.stdout), result.stdout


def test_without_the_question_a_live_cluster_is_evicted():
    result = simulate("--shared", "--without", "question", "--seeds", 100)
    assert re.match(r"seed \d+: .* evicted .* although it is alive", result.stdout), result.stdout


def test_the_release_runs_beside_shared_names_and_writes_only_its_own():
    if not released.is_available():
        reason = (
            f"commit {released.RELEASED_COMMIT} is not in this clone; run 'git fetch --unshallow'"
        )
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    www, shop = NAMES
    with closing(SharedWorld(Timeline(random.Random(0), print))) as world:
        world.faulty, (east, west, *_) = False, world.clusters
        for cluster in (east, west):
            cluster.offers[www] = Offer(cluster.all_targets[:1])
            world.start_controller(cluster)
        world.timeline.run_for(10)
        claims = world.judge.claims(www)
        assert claims.keys() == {"east", "west"}

        west.is_old = True
        for names in (NAMES, [shop]):
            west.offers = dict.fromkeys(names, Offer(("198.51.100.2",)))
            world.start_controller(west)
            world.timeline.run_for(INTERVAL + 10)
            assert world.judge.answer(shop) == {"198.51.100.2"}
            assert world.judge.answer(www) == {"192.0.2.1", "192.0.2.2"}
            assert world.judge.claims(www) == claims
        assert type(west.pipeline).__module__ == "protodns.released.engine.pipeline"
