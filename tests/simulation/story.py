"""A world with no random faults, for tests that script what happens."""

import random

from msgspec.structs import replace

from tests.simulation.names import API
from tests.simulation.timeline import Timeline
from tests.simulation.world import INTERVAL, Shape, World


class Story(World):
    def __init__(self, **shape):
        super().__init__(Timeline(random.Random(1), print), Shape(**shape))
        self.faulty = False
        self.wait = self.timeline.run_for
        self.home = self.judge.home

    def boot(self, members=None, serving=True):
        hosts = [self.new_host(member) for member in members or self.members]
        for host in hosts:
            host.serving = serving
            self.start_agent(host)
        self.wait(15)
        return hosts

    def hand_over(self):
        self.refresh_nodes()
        controller = self.start_controller()
        self.wait(5)
        return controller

    def roll_out(self, **changes):
        self.bootstrap = replace(self.bootstrap, **changes)
        self.declared.append(self.bootstrap)

    def restart(self, host):
        host.bootstrap = self.bootstrap
        self.start_agent(host)
        self.wait(10)

    def api(self, name=API, store=None):
        return (store or self.home).addresses(name)

    def is_quiet(self, seconds=2 * INTERVAL):
        writes = self.judge.writes
        self.wait(seconds)
        return self.judge.writes == writes


def internal(*hosts):
    return {address for host in hosts for address in host.internal}


def external(*hosts):
    return {address for host in hosts for address in host.external}


def reasons(writer):
    return {problem.reason for problem in writer.problems()}
