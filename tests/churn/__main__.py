"""The command: run, print the controller's memory over time, and judge its growth."""

import argparse
import shutil
import statistics
import sys
import tempfile
from functools import partial

from tests.churn.run import churn
from tests.lab import Lab, LabError, environment, namespace

# From the second quarter of a run to the last. The first is spent warming up.
_MOST_GROWTH = 0.05


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.churn", description="Churn with faults.")
    parser.add_argument("--minutes", type=_positive, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=_positive, default=5, help="edits a second")
    parser.add_argument("--services", type=int, default=300, help="at least 10")
    options = parser.parse_args()
    if options.services < 10:
        parser.error("--services must be at least 10")

    directory = tempfile.mkdtemp(prefix="protodns-churn-")
    print(f"Seed {options.seed}. The logs are in {directory}, and stay there after a failure.")
    try:
        namespace.enter()
        environment.scrub()
        with Lab(directory) as lab:
            result = churn(
                lab,
                seconds=options.minutes * 60,
                seed=options.seed,
                rate=options.rate,
                size=options.services,
                say=partial(print, flush=True),
            )
    except (AssertionError, LabError) as error:
        sys.exit(f"FAILED: {error}")
    _report(result)
    _judge_memory(result.samples)
    shutil.rmtree(directory)


def _positive(text):
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def _report(result):
    print("\nThe controller that was never killed:\n   time   RSS MB  threads  files  role")
    for seconds, megabytes, threads, files, leads in result.samples:
        role = "leader" if leads else "standby"
        print(f"{seconds:5.0f} s {megabytes:8.1f} {threads:8} {files:6}  {role}")
    print(
        f"\n{result.edits} edits, {len(result.faults)} faults, {result.writes} names written.\n"
        f"The zone equalled render's {result.record_sets} record sets "
        f"{result.settled_in:.0f} s after the last edit.\n"
        f"{result.released} names were held by the deletion guard and had to be released."
    )


def _judge_memory(samples):
    """A standby holds no zone, so only the time as leader counts."""
    sizes = [sample.megabytes for sample in samples if sample.leads]
    quarter = len(sizes) // 4
    if quarter < 2:
        print("It did not lead for long enough to judge its memory.")
        return
    early = statistics.median(sizes[quarter : 2 * quarter])
    late = statistics.median(sizes[-quarter:])
    print(f"Median RSS as leader: {early:.1f} MB in the second quarter, {late:.1f} MB in the last.")
    if late > early * (1 + _MOST_GROWTH):
        sys.exit(f"FAILED: memory grew by more than {_MOST_GROWTH:.0%}")


if __name__ == "__main__":
    main()
