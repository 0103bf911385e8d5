"""Measure protodns, beside any peers that are given, and print the figures as Markdown."""

import argparse
import compileall
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from tests.bench import commands, pressure
from tests.bench.cluster import MOST_SERVICES, make_room_for_credentials
from tests.bench.figures import figure_table
from tests.bench.race import race
from tests.lab import REPOSITORY, Lab, LabError, environment, namespace

_ALONE = {
    "pods": pressure.pods,
    "scaling": commands.scaling,
    "nodeports": pressure.node_ports,
    "quotas": pressure.quotas,
    "agent": commands.agent,
}
_PARTS = ["race", *_ALONE]


def _program(text):
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program; give the path of its binary")
    return Path(found).absolute()


def _between(least, most):
    def count(text):
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"give a number from {least} to {most}")
        return int(text)

    return count


def _parse():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    add = parser.add_argument
    add("--dns-controller", type=_program, metavar="PATH", help="kops' binary")
    add("--external-dns", type=_program, metavar="PATH", help="its settings are untried")
    sizes = _between(10, MOST_SERVICES)
    add("--services", type=sizes, default=10_000, metavar="N", help="all other sizes follow it")
    add("--changes", type=_between(1, 1000), default=21, metavar="N", help="for each contender")
    add("--repeats", type=_between(1, 100), default=5, metavar="N", help="for each median")
    add("--only", nargs="+", choices=_PARTS, default=_PARTS, help="the parts to run")
    return parser.parse_args()


def _measure(name, part, options):
    print(f"Measuring: {name}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="protodns-bench-") as directory, Lab(directory) as lab:
        return part(lab, options)


def _machine():
    line = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    model = line.partition(":")[2].strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model or platform.machine()}), "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f} at the start."
    )


def main():
    options = _parse()
    if reason := namespace.refusal():
        raise LabError(reason)
    namespace.enter()
    environment.scrub()
    make_room_for_credentials()
    print(_machine(), end="\n\n", flush=True)
    compileall.compile_dir(REPOSITORY / "protodns", quiet=1)
    if "race" in options.only:
        print(_measure("race", race, options), end="\n\n", flush=True)
    chosen = [(name, part) for name, part in _ALONE.items() if name in options.only]
    if figures := [row for name, part in chosen for row in _measure(name, part, options)]:
        print(figure_table(figures))


if __name__ == "__main__":
    try:
        main()
    except (LabError, AssertionError) as error:
        sys.exit(f"The benchmark stopped: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
