"""Seeds with shared names. Those of `test_simulation.py` have some too."""

import os
import re

import pytest

from tests.simulation.test_simulation import simulate

FOUND_BEFORE = {
    "--shared --replay 329": "another cluster's question was timed from one poll too late",
    "--setwise shared --replay 93": "a private name was created inside a shared one's transaction",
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
    result = simulate("--shared", "--replay", 0)
    if "is missing" in result.stderr:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(result.stderr)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r'released controller \d+ wrote .*"protodns=1 ', result.stdout)
    assert "k=shared" in result.stdout
