import re

from tests.simulation.test_simulation import simulate


def test_controllers_keep_the_weaker_guarantee_with_a_crash_between_any_two_sets():
    result = simulate("--setwise", "controllers", "--seeds", 60)
    assert re.match(r"60 seeds, \d{3,} writes, 0 violations", result.stdout), result.stdout


def test_it_finds_the_fault_when_sets_have_no_versions():
    result = simulate("--setwise", "controllers", "--without", "cas", "--seeds", 300)
    assert re.match(r"seed \d+: ", result.stdout), result.stdout + result.stderr


def test_agents_keep_the_guarantees_through_the_journal():
    result = simulate("--setwise", "agents", "--seeds", 20)
    assert re.match(r"20 seeds, \d{3,} writes, 0 violations", result.stdout), result.stdout


def test_it_finds_the_fault_when_the_journal_has_no_version():
    result = simulate("--setwise", "agents", "--without", "cas", "--seeds", 100)
    assert re.match(r"seed \d+: ", result.stdout), result.stdout + result.stderr
