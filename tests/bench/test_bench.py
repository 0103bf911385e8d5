"""The benchmark still runs. What it measures at this size means nothing."""

import sys

import pytest

from tests.lab import REPOSITORY, run


def bench(*parts):
    sizes = ["--services=10", "--changes=1", "--repeats=1", "--samples=1", "--trials=1"]
    waits = ["--patience=3", "--watch=1", "--names=10", "--providers", "rfc2136", "route53"]
    command = [sys.executable, "-m", "tests.bench", *sizes, *waits, "--only", *parts]
    result = run(command, cwd=REPOSITORY, timeout=280)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_tiny_run_prints_its_tables():
    output = bench("race", "agent")
    assert "| Provider requests per change | 1 |" in output
    assert "| Writes after a restart on a correct zone | 0 |" in output
    assert "protodns was measured alone" in output
    assert output.count("| Agent, start to verified records") == 2


@pytest.mark.parametrize(
    ("part", "label", "rows"),
    [
        ("providers", "| `cleanup` |", 2),
        ("empty-zone", "3 names into an empty zone", 1),
        ("over-quota", "120 names under a quota of 10", 1),
        ("flood", "4 names are being created", 1),
        ("denied", "beside a name that IAM denies", 1),
        ("refused", "beside 3 names that a full zone refuses", 1),
        ("restart-zones", "after a restart, on 2 zones", 1),
        ("takeover", "after the leader gets SIGTERM", 1),
        ("zones", "| 2 zones, ", 4),
        ("lost-address", "10 names loses its address", 1),
        ("shared", "1 and 10 names", 3),
        ("busy-peer", "Beside a peer that rewrites 2 names", 3),
        ("many-targets", "Beside a tenant with 32 targets", 1),
        ("growth", "| Controller, 1 and 10 ", 10),
    ],
)
def test_a_part_finds_the_records_right_and_prints_its_rows(part, label, rows):
    assert bench(part).count(label) == rows
