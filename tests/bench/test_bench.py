"""The benchmark still runs. What it measures at this size means nothing."""

import sys

from tests.lab import REPOSITORY, run


def test_a_tiny_run_prints_its_tables():
    sizes = ["--services=10", "--changes=1", "--repeats=1"]
    command = [sys.executable, "-m", "tests.bench", *sizes, "--only", "race", "agent"]
    result = run(command, cwd=REPOSITORY, timeout=280)
    assert result.returncode == 0, result.stderr
    assert "| Provider requests per change | 1 |" in result.stdout
    assert "| Writes after a restart on a correct zone | 0 |" in result.stdout
    assert "protodns was measured alone" in result.stdout
    assert result.stdout.count("| Agent, start to verified records") == 2
