"""The contenders in turn, on one cluster of annotated Services."""

import random
import sys
import time
from statistics import median
from typing import NamedTuple

from tests.bench import contenders
from tests.bench.cluster import Cluster
from tests.bench.figures import megabytes, number, seconds, table, verdict
from tests.bench.meters import cpu_seconds, peak_rss
from tests.bench.zone import HostedZone
from tests.lab import eventually
from tests.lab.objects import node

# Longer than any contender's pause between passes. A random second more moves the phase.
_QUIET_SPELL = 1.2
_NODES = 10


class Changes(NamedTuple):
    latency: float
    cpu: float
    requests: float


class Score(NamedTuple):
    latency: float
    cpu: float
    requests: float
    idle_requests: int
    cold_start: float
    cold_cpu: float
    restart_writes: int
    peak_rss: int


# Label, field, spelling, and the target: at most so many times the best peer's, or exactly so many.
_ROWS = [
    ("Change to write, median", "latency", seconds, 0.05, None),
    ("CPU per change", "cpu", seconds, 0.03, None),
    ("Provider requests per change", "requests", number, None, 1),
    ("Requests at rest and under node churn", "idle_requests", number, None, 0),
    ("Cold start on an empty zone", "cold_start", seconds, None, None),
    ("CPU for that start", "cold_cpu", seconds, None, None),
    ("Writes after a restart on a correct zone", "restart_writes", number, None, 0),
    ("Peak RSS", "peak_rss", megabytes, 0.85, None),
]


class Entry:
    """One contender, with its latest zone and process."""

    def __init__(self, lab, cluster, contender):
        self._lab, self._cluster, self.contender = lab, cluster, contender
        self._zone = self._process = None
        self._cold_starts = []
        self._peak_rss = 0

    def start_cold(self):
        if self._zone:
            self._zone.kill()
        self._zone = HostedZone(self._lab)
        began = time.time()
        self._start()
        # The end is known only later, and a contender may burn CPU after it.
        cpu_at = {}
        done_at = self._zone.wait_right(
            self._cluster.wanted,
            self._process,
            meanwhile=lambda: cpu_at.setdefault(time.time(), cpu_seconds(self._process)),
        )
        cpu = next(used for at, used in cpu_at.items() if at >= done_at)
        self._cold_starts.append((done_at - began, cpu))

    def stop(self):
        self._peak_rss = max(self._peak_rss, peak_rss(self._process))
        self._process.stop()

    def change(self, count):
        """CPU and requests include the quiet spell after each change."""
        chance = random.Random(count)
        requests, cpu = self._zone.stats()["requests"], cpu_seconds(self._process)
        latencies = []
        for _ in range(count):
            time.sleep(chance.random())
            latencies.append(self._move(chance.randrange(self._cluster.services)))
            time.sleep(_QUIET_SPELL)
        cpu = cpu_seconds(self._process) - cpu
        requests = self._zone.stats()["requests"] - requests
        self._zone.wait_right(self._cluster.wanted, self._process)
        return Changes(median(latencies), cpu / count, requests / count)

    def finish(self, changes):
        """Take the other figures of a contender that has just started cold, and stop it."""
        # The changes follow a restart, so that a first start's Events do not count as their cost.
        restart_writes = self.restart()
        changed, idle_requests = self.change(changes), self._idle(changes)
        self.stop()
        cold_start, cold_cpu = map(median, zip(*self._cold_starts, strict=True))
        return Score(*changed, idle_requests, cold_start, cold_cpu, restart_writes, self._peak_rss)

    def _start(self):
        self._process = self.contender.start(self._lab, self._cluster, self._zone)

    def _move(self, service):
        name, address, asked_at = self._cluster.move_service(service)
        return self._zone.written_at(name, address) - asked_at

    def _idle(self, rounds):
        """Nodes join, change their address and leave, and then nothing happens at all."""
        kube, before = self._cluster.kube, self._zone.stats()["requests"]
        for _ in range(rounds):
            for address in ("10.2.0.1", "10.2.0.2"):
                kube.apply(node("passing", address, role="node"))
                time.sleep(0.1)
            kube.delete("Node", "passing")
        time.sleep(_QUIET_SPELL + 0.2 * rounds)
        return self._zone.stats()["requests"] - before

    def restart(self):
        """A change that lands shows that the start is over. Its one write is not counted."""
        self.stop()
        before = self._zone.stats()
        self._start()
        eventually(lambda: self._zone.stats()["requests"] > before["requests"], timeout=120)
        time.sleep(_QUIET_SPELL + 2 * self._cold_starts[-1][0])
        self._move(0)
        self._zone.wait_right(self._cluster.wanted, self._process)
        return self._zone.stats()["writes"] - before["writes"] - 1


def race(lab, options):
    cluster = Cluster(lab)
    cluster.kube.apply(
        *(node(f"worker-{n}", f"10.1.0.{n + 1}", role="node") for n in range(_NODES))
    )
    ours = contenders.protodns(options, lab.config(contenders.UNPACED))

    cluster.grow_services(options.services // 10)
    small = Entry(lab, cluster, ours)
    small.start_cold()
    small.restart()
    small_cpu = small.change(options.changes).cpu
    small.stop()

    cluster.grow_services(options.services)
    rivals = contenders.peers(options, intervals=(1, 0))
    entries = [Entry(lab, cluster, contender) for contender in (ours, *rivals)]
    # Turn by turn, so that a slow spell of the machine falls on all.
    for entry in entries * (options.repeats - 1):
        entry.start_cold()
        entry.stop()
    scores = {}
    for entry in entries:
        print(f"  changes and restart: {entry.contender.name}", file=sys.stderr)
        entry.start_cold()
        scores[entry.contender.name] = entry.finish(options.changes)
    return _table(scores, options.services, small_cpu)


def _table(scores, services, small_cpu):
    ours, *theirs = scores.values()
    rows = []
    for label, field, spell, most, exactly in _ROWS:
        value = getattr(ours, field)
        best = min((getattr(score, field) for score in theirs), default=0)
        ratio = f"{value / best:.2g}" if best else ""
        if exactly is not None:
            target, met = str(exactly), value == exactly
        else:
            target = f"ratio ≤ {most}" if most else ""
            met = value <= most * best if most and theirs else None
        cells = [spell(getattr(score, field)) for score in scores.values()]
        rows.append([label, *cells, ratio, target, verdict(met)])
    growth = ours.cpu / small_cpu
    label = f"CPU per change, in times that at {services // 10:,} Services"
    rows.insert(2, [label, f"{growth:.2f}", *[""] * len(scores), "≤ 1.5", verdict(growth <= 1.5)])
    text = table(
        [f"{services:,} Services", *scores, "Ratio to best peer", "Target", "Result"], rows
    )
    if not theirs:
        text += "\n\nNo peer was given, so protodns was measured alone and no ratio is judged."
    return text
