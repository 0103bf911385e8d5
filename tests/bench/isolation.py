"""Changes in one namespace, while another asks for what the provider cannot give at once."""

import math
import random
import time

from tests.bench.cluster import Cluster
from tests.bench.figures import Figure
from tests.bench.runners import line_up
from tests.bench.workloads import tenant, tenant_names
from tests.lab import eventually

_DEADLINE = 2.0
_MEAN_GAP = 0.4
_ADDRESS = "192.0.2.1"


def flood(lab, options):
    names = tenant_names(options.services * 4 // 10)
    case = _Case(lab, options)
    written = case.run(names)
    eventually(lambda: case.runners[0].check({name: [_ADDRESS] for name in names}))
    busy = written[0] < len(names)
    during = "while" if busy else "after (it ended too soon)"
    return [
        case.latency(f"{during} {len(names):,} names are being created", judged=busy),
        Figure("Of those names, written by the end of the case", [f"{n:,}" for n in written]),
    ]


def denied(lab, options):
    names, case = tenant_names(1), _Case(lab, options)
    for runner in case.runners:
        runner.zone.deny(names[0])
    case.run_refused(names, "AccessDenied")
    return [case.latency("beside a name that IAM denies"), case.requests("AccessDenied")]


def refused(lab, options):
    names, case = tenant_names(options.services * 3 // 10), _Case(lab, options)
    for runner in case.runners:
        runner.zone.fill()
    case.run_refused(names, "InvalidChangeBatch")
    return [
        case.latency(f"beside {len(names):,} names that a full zone refuses"),
        case.requests("InvalidChangeBatch"),
    ]


class _Case:
    """The contenders run side by side, and each sample changes a Service of its own."""

    def __init__(self, lab, options):
        self._samples = options.samples
        self._rank = math.ceil(0.99 * options.samples)
        self._cluster = Cluster(lab)
        self._cluster.grow_services(options.samples + 1)
        self.runners = line_up(lab, self._cluster, options)
        for runner in self.runners:
            runner.warm_up()
        ours = self.runners[0]
        ours.process.stop()
        ours.process = ours.spawn()
        # A change that lands shows that the start is over.
        name, address, _ = self._cluster.move_service(options.samples)
        for runner in self.runners:
            runner.zone.written_at(name, address)
        self._before = self._after = self._lasted = None

    def run(self, names):
        """Returns how many of the tenant's names each contender wrote."""
        for runner in self.runners:
            runner.zone.act_real()
        self._before, began = self._stats(), time.monotonic()
        self._cluster.kube.apply(tenant(names, _ADDRESS))
        chance, due = random.Random(0), time.monotonic()
        # No change waits for the one before it, or a stall would count only once.
        for number in range(self._samples):
            due += chance.uniform(0, 2 * _MEAN_GAP)
            time.sleep(max(0, due - time.monotonic()))
            change = self._cluster.move_service(number)
            for runner in self.runners:
                runner.expect(*change)
                runner.poll()
        while [runner for runner in self.runners if self._is_open(runner)]:
            time.sleep(0.1)
        self._after, self._lasted = self._stats(), time.monotonic() - began
        return [runner.check({name: [_ADDRESS] for name in names}) for runner in self.runners]

    def run_refused(self, names, code):
        assert not any(self.run(names)), "the stand-in took a name that it should refuse"
        eventually(lambda: self.runners[0].zone.stats()["counts"].get(code))

    def latency(self, situation, judged=True):
        p99 = [sorted(runner.latencies)[self._rank - 1] for runner in self.runners]
        cells = [runner.spell(high) for runner, high in zip(self.runners, p99, strict=True)]
        label = f"Another namespace's change, p99 of {self._samples}, {situation}"
        return Figure(label, cells, f"≤ {_DEADLINE:g} s", p99[0] <= _DEADLINE if judged else None)

    def requests(self, code):
        cells = []
        for before, after in zip(self._before, self._after, strict=True):
            refusals = after["counts"].get(code, 0) - before["counts"].get(code, 0)
            cells.append(f"{after['requests'] - before['requests']:,} ({refusals:,} refused)")
        return Figure(f"Requests in the {self._lasted:.0f} s of that case", cells)

    def _is_open(self, runner):
        """Whether changes that are still due could alter its p99."""
        runner.poll()
        if len(runner.overdue) > self._samples - self._rank:
            runner.give_up()
        return runner.poll()

    def _stats(self):
        return [runner.zone.stats() for runner in self.runners]
