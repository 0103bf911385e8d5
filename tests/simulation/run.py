"""One seed: boot, faults, calm, convergence, and silence."""

import logging
import random
import traceback
from contextlib import ExitStack
from unittest import mock

from msgspec.structs import replace

from protodns.agent import writer
from protodns.agent.writer import slot_for
from protodns.model.problems import Reason
from tests.simulation import faults
from tests.simulation.cluster_run import run_clusters
from tests.simulation.excuses import Excuse
from tests.simulation.founding import run_founding
from tests.simulation.shared_run import run_shared
from tests.simulation.shared_world import LoadedWorld, SharedWorld
from tests.simulation.story import reasons
from tests.simulation.tenant_run import run_tenants
from tests.simulation.timeline import Timeline, Violation
from tests.simulation.world import INTERVAL, TAKEBACK, Shape, World

SAFEGUARDS = ("cas", "epochs", "probe", "isolation", "question", "identity", "fence")

_DEADLINE = 600.0
# Long enough for every writer to have read the zones again, and for any takeback to come due.
_SILENCE = INTERVAL + 2


def run_seed(seed, without=None, trace=lambda line: None):
    """Returns the number of writes. Raises `Violation`."""
    timeline = Timeline(random.Random(seed), trace)
    if seed % 4 == 1:
        with _bugs_fail():
            return run_tenants(timeline, without)
    if seed % 8 == 7:
        return run_cluster_seed(seed, without, trace)
    if seed % 16 == 3:
        return run_shared_seed(seed, without, trace)
    if seed % 16 == 11:
        with _bugs_fail():
            return run_founding(timeline, without)
    world = World(timeline, Shape.random(timeline.rng), without)
    with ExitStack() as stack:
        stack.callback(world.close)
        stack.enter_context(_bugs_fail())
        if without == "epochs":
            stack.enter_context(mock.patch.object(writer, "slot_for", _forgetful_slot_for))
        _cause_trouble(world)
        _calm_down(world)
        _converge(world)
    return world.judge.writes


def run_shared_seed(seed, without=None, trace=lambda line: None, world_type=None):
    # Few seeds have the load, since each takes as long as dozens of others.
    world_type = world_type or (LoadedWorld if seed % 41 == 40 else SharedWorld)
    with _bugs_fail():
        return run_shared(Timeline(random.Random(seed), trace), without, world_type)


def run_cluster_seed(seed, without=None, trace=lambda line: None):
    with _bugs_fail():
        return run_clusters(Timeline(random.Random(seed), trace), without)


def _cause_trouble(world):
    rng, timeline = world.rng, world.timeline
    for member in world.members:
        host = world.new_host(member)
        timeline.after(rng.choice((0, 0, rng.uniform(0, 4))), lambda h=host: faults.boot(world, h))
    if rng.random() < 0.7:
        # The calm may come first, and no leader may start with a failed listing after it.
        timeline.after(rng.uniform(1, 8), lambda: world.faulty and faults.change_leader(world))
    timeline.run_for(rng.uniform(0, 8))
    # Each seed leaves some kinds of fault out, so that the others pile up.
    kinds = [kind for kind in faults.WEIGHTS if rng.random() < 0.7] or list(faults.WEIGHTS)
    weights = [faults.WEIGHTS[kind] for kind in kinds]
    for fault in rng.choices(kinds, weights, k=rng.randint(4, 20)):
        timeline.say(f"-- {fault.__name__}: {fault(world)}")
        timeline.run_for(rng.choice((0, 0.05, 0.3, 1, 3, TAKEBACK)) * rng.uniform(0.5, 1.5))


def _calm_down(world):
    """Faults stop, and the operator brings back what the cluster needs, but mends no record."""
    rng, timeline, judge = world.rng, world.timeline, world.judge
    timeline.say("-- calm")
    world.faulty = False
    world.cuts.clear()
    world.blind.clear()
    for host in world.hosts:
        # A host that was given up before it ever took its slot would now count as a new one.
        if host not in judge.has_held and world.current[host.member] is not host:
            world.stop_agent(host)
    for controller in world.controllers:
        controller.process.crash()
    hosts = [world.current[member] for member in world.members]
    for host in hosts:
        outdated = host.bootstrap is not world.bootstrap
        if (
            host is hosts[0]
            or host.member not in host.bootstrap.etcd[0].members
            or rng.random() < 0.5
        ):
            host.bootstrap = world.bootstrap
        if host.process is None or not host.process.alive or outdated:
            world.start_agent(host)
        host.serving = host is hosts[0] or rng.random() < 0.75
    world.refresh_nodes()
    if rng.random() < 0.6:
        world.start_controller()


def _converge(world):
    timeline, judge = world.timeline, world.judge
    calm_since = quiet_since = timeline.now
    writes, helped = judge.writes, set()
    while True:
        timeline.run_for(3)
        wrong = judge.what_is_wrong()
        if wrong or judge.writes != writes:
            writes, quiet_since = judge.writes, timeline.now
        if wrong and timeline.now > calm_since + faults.LONGEST_DELAY:
            _give_orders(world, helped)
        if timeline.now >= quiet_since + _SILENCE:
            return
        if timeline.now > calm_since + _DEADLINE:
            raise Violation(f"no convergence: {wrong}" if wrong else "the writes never stop")


def _give_orders(world, helped):
    """The states that are reported and, by design, wait for an operator."""
    judge = world.judge
    first = world.members[0]
    if first in judge.drained_members():
        world.timeline.say(f"-- the operator undoes the drain of {first}")
        world.drain(first, drained=False)
    leader = world.current[first]
    if (
        judge.lost_roster
        and Reason.CONFIG_DIFFERS in reasons(leader.agent)
        and not helped & {first}
    ):
        world.timeline.say("-- the operator raises the generation, which went with the roster")
        Excuse.RAISED_GENERATION.covers()
        helped.add(first)
        highest = max(declared.generation for declared in world.declared)
        leader.bootstrap = world.bootstrap = replace(world.bootstrap, generation=highest + 1)
        world.start_agent(leader)
    for member in world.members:
        host, rival = world.current[member], judge.holder.get(member)
        # Two hosts wanted one slot at once, and the one that the operator meant came first or lost.
        raced = rival is not host and (host in judge.replaced or host not in judge.has_held)
        stood_down = raced and host.disk.saved and host.disk.saved.replaced
        # Under `unlessServing`, the host that was to be replaced still serves.
        waits = Reason.SLOT_IN_USE in reasons(host.agent) and rival and rival.serving
        if (stood_down or waits) and host not in helped:
            world.timeline.say(f"-- the operator starts {host} with --reclaim")
            Excuse.RECLAIM.covers()
            helped.add(host)
            judge.replaced.discard(host)
            world.start_agent(host, reclaim=True)


def _forgetful_slot_for(roster, member, addresses, saved, *, has_storage):
    return slot_for(roster, member, addresses, None, has_storage=False)


class _FailOnBug(logging.Handler):
    def emit(self, record):
        details = "".join(traceback.format_exception(*record.exc_info)) if record.exc_info else ""
        raise Violation(f"{record.getMessage()}\n{details}")


def _bugs_fail():
    """A worker logs an unexpected exception and goes on. Here it ends the seed."""
    logger = logging.getLogger("protodns")
    logger.setLevel(logging.ERROR)
    return mock.patch.multiple(logger, handlers=[_FailOnBug(logging.ERROR)], propagate=False)
