"""Contenders that each have a stand-in of their own, and the time that their changes take."""

import math
import time
from statistics import median

from tests.bench import contenders
from tests.bench.figures import seconds
from tests.bench.zone import HostedZone


class Runner:
    """`latencies` has each change that landed. One that took too long counts as infinite."""

    def __init__(self, lab, cluster, contender, patience, unpaced=None):
        self._lab, self._cluster, self._patience = lab, cluster, patience
        self._contender, self._unpaced = contender, unpaced or contender
        self.name, self.is_ours = contender.name, unpaced is not None
        self.zone = HostedZone(lab)
        self.process = None
        self.latencies = []
        self.overdue = []  # the names of those that took too long
        self._exited = False
        self._awaited = {}  # name: (address, when it was asked for)

    def warm_up(self):
        """Fill the zones with no quota in the way, so that they hold the contender's markers."""
        self.process = self._unpaced.start(self._lab, self._cluster, self.zone)
        self.zone.wait_right(self._cluster.wanted, self.process, quiet=0.3)

    def spawn(self, *flags):
        """One more process, with the settings that are measured."""
        contender = self._contender._replace(command=[*self._contender.command, *flags])
        return contender.start(self._lab, self._cluster, self.zone)

    def expect(self, name, address, asked_at):
        self._awaited[name] = address, asked_at

    def poll(self):
        """Note the changes that have landed or are overdue. Returns whether any is still due."""
        if self._awaited:
            now = time.time()
            landed = self.zone.landed({name: want for name, (want, _) in self._awaited.items()})
            for name, (_, asked_at) in list(self._awaited.items()):
                took = landed.get(name, now) - asked_at
                if took > self._patience:
                    self._drop(name)
                elif name in landed:
                    self.latencies.append(took)
                    del self._awaited[name]
        return bool(self._awaited)

    def give_up(self):
        for name in list(self._awaited):
            self._drop(name)

    def _drop(self, name):
        self.latencies.append(math.inf)
        self.overdue.append(name)
        del self._awaited[name]

    def spell(self, latency):
        """A high latency of this contender, with its median."""
        if latency < math.inf:
            return f"{seconds(latency)} (median {seconds(median(self.latencies))})"
        return "exited" if self._exited else f"over {self._patience} s"

    def check(self, allowed=None):
        """The zones hold all that the cluster wants, and nothing else but some of `allowed`.

        Returns how many of those are there. A name whose change is overdue may still be old.
        """
        allowed, wanted, found = allowed or {}, self._cluster.wanted, self.zone.addresses()
        extra = {name: found.pop(name) for name in found.keys() - wanted.keys()}
        wrong = [name for name, values in extra.items() if allowed.get(name) != values]
        wrong += wanted.keys() - found.keys()
        wrong += [name for name in found.keys() - set(self.overdue) if wanted[name] != found[name]]
        assert not wrong, f"{self.name} left {wrong[:5]} wrong:\n{self.process.tail()}"
        self._exited = not self.process.running
        assert not (self._exited and self.is_ours), f"protodns exited:\n{self.process.tail()}"
        return len(extra)


def line_up(lab, cluster, options):
    """protodns comes first."""
    paced, unpaced = (
        contenders.protodns(options, lab.config(provider))
        for provider in (contenders.DEFAULTS, contenders.UNPACED)
    )
    return [
        Runner(lab, cluster, paced, options.patience, unpaced),
        *(Runner(lab, cluster, peer, options.patience) for peer in contenders.peers(options)),
    ]
