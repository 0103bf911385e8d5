"""One run: edits in this thread, faults in another, and then the verdict."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

from tests.churn import judge
from tests.churn.faults import FAULTS
from tests.churn.rig import Rig
from tests.churn.workload import ZONE, Workload
from tests.lab import holds_for
from tests.lab.objects import service

_SAMPLES = 20
# Beyond the Lease and every request's deadline.
_LONGEST_FAULT = 20.0


class Sample(NamedTuple):
    """The surviving controller at one moment."""

    seconds: float
    megabytes: float
    threads: int
    files: int
    leads: bool


class Result(NamedTuple):
    edits: int
    faults: list[str]
    writes: int
    record_sets: int
    released: int
    settled_in: float
    samples: list[Sample]


def churn(lab, *, seconds, seed, rate, size, say=print):
    """Every fault happens at least once, however short the run. A failure is an AssertionError."""
    rig = Rig(lab)
    kube = rig.api_server.kube
    workload = Workload(kube, Random(f"{seed} edits"), size)
    workload.populate()
    asked = {"dns.alpha.kubernetes.io/external": f"steady.{ZONE}"}
    kube.apply(service("steady", "192.0.2.100", annotations=asked))
    rig.start_controllers()
    judge.settle(rig)

    started, samples = time.monotonic(), []

    def elapsed():
        return time.monotonic() - started

    def cause_faults():
        random, caused, deck = Random(f"{seed} faults"), [], list(FAULTS)
        longest = min(_LONGEST_FAULT, seconds / 12)
        while elapsed() < seconds or len(caused) < len(FAULTS):
            deck = deck or random.sample(FAULTS, len(FAULTS))
            fault = deck.pop(0)
            say(f"{elapsed():5.0f} s  {fault.__name__.replace('_', ' ')}")
            fault(rig, random.uniform(0.2, 1) * longest)
            caused.append(fault.__name__)
            time.sleep(random.uniform(0.5, 1.5) * longest)
        return caused

    with ThreadPoolExecutor(1) as pool:
        faults = pool.submit(cause_faults)
        while not faults.done():
            due = time.monotonic() + 1 / rate
            workload.edit()
            assert rig.survivor.process.running, rig.survivor.process.tail()
            if not samples or elapsed() >= samples[-1].seconds + seconds / _SAMPLES:
                samples.append(Sample(elapsed(), *rig.survivor.usage(), rig.survivor.leads()))
            time.sleep(max(0, due - time.monotonic()))
    caused = faults.result()

    ended = time.monotonic()
    record_sets, released = judge.settle(rig)
    settled_in = time.monotonic() - ended
    holds_for(rig.bind.serial, rig.bind.serial(), seconds=2)
    logs = rig.logs()
    assert "Traceback" not in logs, logs[logs.find("Traceback") :][:3000]
    assert logs.count(f"wrote steady.{ZONE}") == 1, "a name that no edit touched was written again"
    writes = logs.count(" info wrote ")
    return Result(workload.edits, caused, writes, record_sets, released, settled_in, samples)
