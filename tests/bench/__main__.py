"""Measure protodns, beside any peers that are given, and print the figures as Markdown."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.bench import (
    commands,
    contenders,
    failover,
    growth,
    isolation,
    pressure,
    restarts,
    scale,
    shared,
)
from tests.bench.cluster import MOST_SERVICES, make_room_for_credentials
from tests.bench.figures import figure_line, table
from tests.bench.providers import providers
from tests.bench.race import race
from tests.contract import backends
from tests.lab import REPOSITORY, Lab, LabError, environment, namespace, run

_BESIDE_PEERS = {
    "empty-zone": restarts.empty_zone,
    "flood": isolation.flood,
    "denied": isolation.denied,
    "refused": isolation.refused,
    "restart": restarts.one_zone,
    "restart-zones": restarts.many_zones,
    "takeover": restarts.takeover,
}
_ALONE = {
    "pods": pressure.pods,
    "scaling": commands.scaling,
    "nodeports": pressure.node_ports,
    "quotas": pressure.quotas,
    "agent": commands.agent,
    "over-quota": commands.over_quota,
    "zones": scale.zones,
    "lost-address": scale.lost_address,
    "shared": shared.at_rest,
    "joining": shared.joining,
    "busy-peer": failover.busy_peer,
    "many-targets": failover.many_targets,
    "new-leader": failover.new_leader,
    "growth": growth.growth,
}
_OWN_TABLES = {"race": race, "providers": providers}
_PROVIDERS = [name for name in backends.names() if name not in ("knot", "powerdns")]
_QUICK = {
    "only": ["race", "providers", "over-quota"],
    "providers": ["rfc2136"],
    "names": [10_000],
    "changes": 5,
    "repeats": 1,
}
_PARTS = [*_OWN_TABLES, *_BESIDE_PEERS, *_ALONE]
_VERSION = """
import platform, sysconfig, boto3, protodns.cli.main
optimised = "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")
print(platform.python_version(), "with" if optimised else "without", "profile-guided optimisation")
"""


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
    add("--external-dns", type=_program, metavar="PATH", help="its binary, 0.22 or later")
    add("--python", type=_program, default=sys.executable, metavar="PATH", help="runs protodns")
    sizes = _between(10, MOST_SERVICES)
    add("--services", type=sizes, default=10_000, metavar="N", help="all other sizes follow it")
    add("--changes", type=_between(1, 1000), default=21, metavar="N", help="for each contender")
    add("--repeats", type=_between(1, 100), default=5, metavar="N", help="for each median")
    add("--samples", type=_between(1, 1000), default=100, metavar="N", help="for each p99")
    add("--trials", type=_between(1, 100), default=3, metavar="N", help="of each restart")
    add("--patience", type=_between(1, 3600), default=30, metavar="SECONDS", help="for a change")
    add("--watch", type=_between(1, 3600), default=60, metavar="SECONDS", help="of zones, of rest")
    add("--only", nargs="+", choices=_PARTS, default=_PARTS, help="the parts to run")
    add("--providers", nargs="+", choices=backends.names(), default=_PROVIDERS)
    counts = {"type": _between(10, 10**6), "default": [100, 1_000, 10_000, 100_000]}
    add("--names", nargs="+", metavar="N", help="the sizes for each provider", **counts)
    add("--quick", action="store_true", help="other defaults, for a run of a few minutes")
    if parser.parse_args().quick:
        parser.set_defaults(**_QUICK)
    return parser.parse_args()


def _measure(name, part, options, failed):
    """What the part found. If it fails, its name joins `failed`, and the other parts still run."""
    print(f"Measuring: {name}", file=sys.stderr)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="protodns-bench-") as directory, Lab(directory) as lab:
        try:
            return part(lab, options)
        except (LabError, AssertionError) as error:
            print(f"The part {name} failed: {error}", file=sys.stderr)
            failed.append(name)
            return None
        finally:
            print(f"  {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)


def _print_table(head, parts, options, failed):
    """Rows are printed as they come, so an interrupted run keeps them."""
    if chosen := [name for name in parts if name in options.only]:
        print(table([*head, "Target", "Result"], []), flush=True)
        for name in chosen:
            for figure in _measure(name, parts[name], options, failed) or ():
                print(figure_line(figure), flush=True)
        print()


def _prepare(python):
    """Let this Python run the checkout's code, from bytecode. Returns its version."""
    os.environ["PYTHONPATH"] = str(REPOSITORY)
    result = run([python, "-c", _VERSION])
    if result.returncode:
        raise LabError(
            f"{python} cannot run protodns; it needs Python 3.11 or newer and the packages of "
            f"requirements.lock:\n{result.stderr[-500:]}"
        )
    run([python, "-m", "compileall", "-q", REPOSITORY / "protodns"], timeout=300)
    return result.stdout.strip()


def _machine(python_version):
    line = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    model = line.partition(":")[2].strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model or platform.machine()}), "
        f"Python {python_version}, load average {os.getloadavg()[0]:.1f} at the start."
    )


def main():
    options = _parse()
    if reason := namespace.refusal():
        raise LabError(reason)
    namespace.enter()
    environment.scrub()
    make_room_for_credentials()
    print(_machine(_prepare(options.python)), end="\n\n", flush=True)
    failed = []
    for name, part in _OWN_TABLES.items():
        if name in options.only and (text := _measure(name, part, options, failed)):
            print(text, end="\n\n", flush=True)
    names = ["protodns", *(peer.name for peer in contenders.peers(options))]
    _print_table(["Under real quotas", *names], _BESIDE_PEERS, options, failed)
    _print_table(["protodns alone", "Measured"], _ALONE, options, failed)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except (LabError, AssertionError) as error:
        sys.exit(f"The benchmark stopped: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
