"""Identical hosts that ask for their role. Whatever happens, a name leads to one cluster."""

from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

from msgspec.structs import replace

from protodns.agent import identity, role
from protodns.agent.drain import DrainWriter
from protodns.agent.state import SavedSlot
from protodns.engine.client import Context
from protodns.planner.controlplane.roster import Roster
from protodns.registry.zones import ZoneCatalog
from tests.simulation import faults
from tests.simulation.names import API, PUBLIC_API, ROUND_ROBINS
from tests.simulation.timeline import Process, Violation
from tests.simulation.world import Host, Shape, World

# Ten minutes of polls would make a seed slow. A scripted test takes the real time.
_FOUNDING_TIME = 30.0
_DEADLINE = 600.0


@dataclass(eq=False)
class Clone(Host):
    """Its `member` only tells it apart in the trace, and no agent is given it."""

    # The host whose cluster it runs: itself, if it was told to found one.
    founder: "Clone | None" = None
    asking: Process | None = None
    is_on: bool = False
    is_nameless = True


class FoundingWorld(World):
    def __init__(self, timeline, shape, without=None):
        super().__init__(timeline, Shape(**vars(shape) | {"etcd": (), "start": "empty"}), without)
        self.has_joined = False
        self.founders = []
        # How long a founder takes to serve.
        self.founding_takes = lambda: self.rng.uniform(1, 5)
        self.witness.on_write = self.check_names

    @property
    def members(self):
        return sorted(self.current)

    def with_takeback(self, seconds):
        return replace(self.bootstrap, api=replace(self.bootstrap.api, takeback_after=seconds))

    def add_host(self):
        self.power_on(host := self.new_host(f"h{len(self.hosts)}", Clone))
        return host

    def remove_host(self, host):
        self.power_off(host)
        del self.current[host.member]

    def power_on(self, host):
        self.power_off(host)
        host.is_on = True
        self.start_agent(host)
        if host.founder:
            self._serve_after(host, self.founding_takes() if host.founder is host else 3)
        else:
            self.ask(host)

    def power_off(self, host):
        faults.power_off(self, host)
        host.is_on = False
        if host.asking:
            host.asking.crash()

    def shut_down(self, host):
        """As `agent --withdraw` does, though the power may go before it is done."""
        writer = DrainWriter(host.internal[0], drained=True)
        if saved := host.disk.saved:
            host.disk.note("withdrawn").save(SavedSlot(saved.epoch, saved.addresses))
            self.judge.ever_drained.add(f"ip-{host.internal[0].replace('.', '-')}")
            process = self.run_drain(writer)
            self.timeline.run_for(self.rng.uniform(0.5, 4) if self.faulty else 4)
            process.crash()
            self.timeline.run_for(faults.LONGEST_DELAY * self.faulty)
        self.power_off(host)

    def ask(self, host):
        if host.asking:
            host.asking.crash()
        host.asking = process = self._process(f"role {host}")
        outside = self._outside(process)
        zones = ZoneCatalog(self._settings(self.bootstrap), outside["providers"], process)
        addresses = identity.Host(host.internal, host.external)
        election = role.Election(Context(zones), addresses, host.disk, outside["prober"], process)
        election.writer.is_on_this_host = host.internal.__contains__

        def poll():
            if not process.alive:
                return
            if process.frozen_until <= self.timeline.now and (answer := election.answer()):
                process.crash()
                self.timeline.say(f"{host} is told {answer}")
                self._obey(host, answer)
            else:
                self.timeline.after(0.25, poll)

        poll()

    def check_names(self):
        for store in self.stores.values():
            for name in ROUND_ROBINS:
                founders = {host.founder for host in self.behind(name, store)} - {None}
                if len(founders) > 1:
                    shown = " and ".join(sorted(map(str, founders)))
                    raise Violation(f"the founders {shown} stand behind {name} in {store.zone.id}")

    def behind(self, name, store=None):
        addresses = sorted((store or self.judge.home).addresses(name))
        found = ((address, self.host_at(address)) for address in addresses)
        return [h for address, h in found if h and address in h.internal + h.external]

    def _obey(self, host, answer):
        if answer == "join":
            if not self.founders:
                raise Violation(f"{host} is told to join, and nobody has founded a cluster")
            self.has_joined = True
            self._join(host)
        elif host.founder is not host:
            if self.has_joined:
                raise Violation(f"{host} is told init after a host was told join")
            host.founder = host
            self.founders.append(host)
            self.check_names()
            self._serve_after(host, self.founding_takes())

    def _join(self, host):
        """It joins whichever cluster the name leads to."""
        if host.founder or not host.is_on:
            return
        if serving := [other for other in self.behind(API) if other.serving]:
            host.founder = self.rng.choice(serving).founder
            self.check_names()
            self._serve_after(host, self.rng.uniform(1, 5))
        else:
            self.timeline.after(2, lambda: self._join(host))

    def _serve_after(self, host, seconds):
        def serve():
            host.serving = host.is_on

        self.timeline.after(seconds, serve)


def _a_host(world):
    return world.current[world.rng.choice(world.members)]


def cut_power(world):
    world.power_off(host := _a_host(world))
    return host


def power_on(world):
    world.power_on(host := _a_host(world))
    return host


def reboot(world):
    world.shut_down(host := _a_host(world))
    world.power_on(host)
    return host


def ask_again(world):
    if (host := _a_host(world)).is_on:
        world.ask(host)
    return host


def move_host(world):
    world.power_off(host := _a_host(world))
    world.renumber(host)
    world.power_on(host)
    return host


def add_host(world):
    return world.add_host()


_FAULTS = (
    *(cut_power, power_on, power_on, reboot, ask_again, move_host, add_host),
    *(faults.crash_process, faults.freeze_process, faults.jump_clock, faults.throttle),
    *(faults.partition, faults.partition, faults.lose_ca_file),
)


def run_founding(timeline, without):
    rng = timeline.rng
    world = FoundingWorld(timeline, Shape.random(rng), without)
    world.founding_takes = lambda: rng.choice((2, 30, 40, 70)) * rng.uniform(0.8, 1.2)
    try:
        unfenced = mock.patch.object(Roster, "is_fenced", lambda *_: False)
        with (
            mock.patch.object(role, "FOUNDING_TIME", _FOUNDING_TIME),
            unfenced if without == "fence" else nullcontext(),
        ):
            for _ in range(3):
                world.add_host().refuses_probes = world.shape.names_conflicts
            for fault in rng.choices(_FAULTS, k=rng.randint(3, 12)):
                timeline.run_for(rng.choice((0, 0.3, 3, 10, 30)) * rng.uniform(0.5, 1.5))
                timeline.say(f"-- {fault.__name__}: {fault(world)}")
            _converge(world)
    finally:
        world.close()
    return world.judge.writes


def _converge(world):
    """All hosts are switched on. One cluster must come to have all of them but failed founders."""
    timeline = world.timeline
    timeline.say("-- calm")
    world.faulty, world.cuts, world.blind = False, {}, {}
    world.founding_takes = lambda: 2
    timeline.run_for(faults.LONGEST_DELAY)
    world.add_host().refuses_probes = world.shape.names_conflicts
    for host in world.hosts:
        host.refuses_probes = world.shape.names_conflicts
        world.power_on(host)
    deadline, writes = timeline.now + _DEADLINE, None
    while (wrong := _what_is_wrong(world)) or writes != world.judge.writes:
        if timeline.now > deadline:
            raise Violation(f"no convergence: {wrong}" if wrong else "the writes never stop")
        writes = world.judge.writes
        timeline.run_for(15)


def _what_is_wrong(world):
    founder = world.hosts[-1].founder
    wanted = {host for host in world.hosts if host.founder is founder and host.serving}
    if founder is None or any(host.founder is None for host in world.hosts):
        return "a host has no cluster"
    for store in world.stores.values():
        names = [API] * (store in world.judge.internal_stores)
        for name in names + [PUBLIC_API] * world.shape.has_external:
            if set(world.behind(name, store)) != wanted:
                return f"{name} in {store.zone.id} holds {sorted(store.addresses(name))}"
    return None
