import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.run import SAFEGUARDS

SEEDS, SHARDS = 500, 5
# A change to the product can change a seed's story, so each also has a test of its own.
FOUND_BEFORE = {
    15419: "a member's name was deleted while a newer SRV set pointed at it",
    3584: "a removed host that still served kept a dead external address in",
    5908: "a replaced host took a slot that had been removed and declared again",
    728: "a host stood down for its own late write from a former address",
    2848: "the simulation itself caused a fault after the calm had begun",
    9277: "two clusters with one owner id replaced each other's name in two steps, for good",
    12145: "a name that we once asked for was deleted for good, though the other cluster had it",
    587: "a founder that had moved was chosen again, and its agent stayed out",
    10610: "a deposed leader's late write passed for a second cluster's",
    31454375: "a stale write took an object off a marker, and its name went while it was broken",
    420200597: "a wildcard and a delegation above it were each refused because of the other",
    794137753: "the marker of a held name began and ended a handover, for good",
    972851066: "a fixed record outlasted a lost roster, though running agents had seen it declared",
    678392106: "a deleted cluster's roster kept its fixed records in force, as it had no slots",
    420205681: "a name landed after its zone's record of the cluster had been deleted",
    420210721: "a CNAME closed a loop with one that had got no answer",
    420195459: "an object that went before its zone was first read explained no name",
    678389835: "the public name kept a fenced founder while the new one's agent was down",
    678391417: "a twin gave addresses to a name that had been delegated since its listing",
    420204231: "a public name kept the old address of a broken object that now had a private one",
    850851276: "the controller forgot a drain while the roster was lost",
    958621329: "a full zone gave two clusters with one owner id a record each",
    958623063: "a name that a successor kept for five minutes still named the former cluster",
    958626760: "an agent wrote to another zone by its old roster, although it saw that one lost",
    674607243: "a joining host replaced a fenced founder in the public name before it served",
    958629829: "a twin's new name landed just after a delegation of that name",
    112481937: "the same, from a cluster that had not yet heard of its twin",
    53067817: "a successor removed the cluster's record just before a late write brought a name",
    399104311: "a cluster that took over asked again one that it had seen dropped",
    306823805: "a loop closed through a zone whose listing waited behind a throttled read",
    257525871: "a dead twin was asked only after the takeover, so its address stayed too long",
}


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", "--jobs", "1", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS // SHARDS))
def test_no_guarantee_is_broken(first):
    result = simulate("--first", first, "--seeds", SEEDS // SHARDS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(
        rf"^{SEEDS // SHARDS} seeds, \d{{3,}} writes, 0 violations", result.stdout, re.M
    )


@pytest.mark.parametrize(("seed", "fault"), FOUND_BEFORE.items())
def test_a_seed_that_once_found_a_fault(seed, fault):
    result = simulate("--replay", seed)
    assert result.returncode == 0, f"{fault}\n{result.stdout}{result.stderr}"


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_it_finds_the_fault_when_a_safeguard_is_taken_out_and_replays_it(safeguard):
    # Only the stories of shared names have the question, and they are one seed in sixteen.
    without = ["--without", safeguard, *["--shared"] * (safeguard == "question")]
    found = simulate(*without, "--seeds", 100)
    violation = re.match(r"seed (\d+): .*", found.stdout)
    assert found.returncode == 1
    assert violation, found.stdout + found.stderr

    first, second = (simulate(*without, "--replay", violation[1]) for _ in range(2))
    assert first.stdout.splitlines()[-1] == violation[0]
    assert first.stdout == second.stdout
