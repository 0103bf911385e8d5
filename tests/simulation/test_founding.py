"""Scripted lives of identical hosts."""

import random

import pytest

from protodns.agent import writer
from protodns.model.problems import Reason
from tests.simulation.founding import Clone, FoundingWorld
from tests.simulation.names import API, PUBLIC_API, ROSTER
from tests.simulation.story import reasons
from tests.simulation.timeline import Timeline
from tests.simulation.world import Shape


@pytest.fixture
def world():
    made = FoundingWorld(Timeline(random.Random(1), print), Shape(has_external=True))
    made.faulty, made.wait = False, made.timeline.run_for
    yield made
    made.close()


def found(world, count=3):
    hosts = [world.add_host() for _ in range(count)]
    world.wait(30)
    assert (world.behind(API), len(world.founders)) == (hosts, 1)
    return hosts


def test_a_hundred_replacements_leave_the_roster_no_larger_than_twenty(world):
    world.numbers = iter(range(100, 250))  # All addresses are equally long.
    hosts, sizes = found(world), []
    for number in range(100):
        (world.shut_down if number % 2 else world.power_off)(old := hosts.pop(0))
        world.remove_host(old)
        world.wait(10)
        hosts.append(world.add_host())
        world.wait(12)
        assert world.behind(API) == hosts
        markers = (world.judge.home.get(name, "TXT") for name in (ROSTER, f"_protodns.{API}"))
        words = " ".join(marker.values[0] for marker in markers).split()
        sizes.append(sum(len(word) for word in words if not word.startswith("v=")))
    assert max(sizes[20:]) <= sizes[19]
    assert len(world.judge.roster_says("m")) == 3


def test_a_founder_has_ten_minutes(world):
    world.founding_takes = lambda: 700
    first = world.add_host()
    world.wait(5)
    world.founding_takes = lambda: 5
    others = [world.add_host(), world.add_host()]
    world.wait(595)
    assert world.founders == world.behind(API) == [first]
    world.wait(130)
    assert (first.serving, world.behind(API)) == (True, others)
    assert reasons(first.agent) == {Reason.REPLACED}


def test_a_new_founder_fences_the_public_name_without_its_agent(world):
    world.founding_takes = lambda: 700
    first = world.add_host()
    world.wait(5)
    second = world.add_host()
    world.wait(10)
    assert world.behind(PUBLIC_API) == [first]
    world.stop_agent(second)
    world.wait(620)
    assert world.behind(API) == world.behind(PUBLIC_API) == [second]


def test_a_drained_host_replaces_no_founder_until_it_is_back(world):
    world.founding_takes = lambda: 2000
    first = world.add_host()
    world.wait(5)
    second = world.add_host()
    world.wait(10)
    world.shut_down(second)
    world.ask(second)
    world.wait(700)
    assert [entry[0] for entry in world.judge.roster_says("x")] == ["protodns-founder"]
    assert world.behind(API) == [first]
    world.power_on(second)
    world.wait(20)
    assert world.behind(API) == world.behind(PUBLIC_API) == [second]


def test_a_host_whose_server_stays_dead_is_forgotten_once_and_returns_with_it(world, monkeypatch):
    monkeypatch.setattr(writer, "FORGET_AFTER", 100)
    a, b = found(world, 2)
    b.serving = False
    world.wait(130)
    writes = world.judge.writes
    world.wait(60)
    assert (len(world.judge.roster_says("m")), world.judge.writes) == (1, writes)
    b.serving = True
    world.wait(10)
    assert world.behind(API) == [a, b]


@pytest.mark.parametrize(("leader", "limit"), [("none", 10), ("alive", 10), ("dead", 25)])
@pytest.mark.parametrize("answers", [200, 401])
def test_a_dead_host_is_out_in_time(world, leader, limit, answers):
    hosts = found(world)
    for host in hosts:
        host.refuses_probes = answers == 401
        host.bootstrap = world.with_takeback(60)
        world.start_agent(host)
    if leader != "none":
        world.refresh_nodes()
        controller = world.start_controller()
    world.wait(60)
    if leader == "dead":
        controller.process.crash()
    world.power_off(hosts[0])
    world.wait(limit)
    assert world.behind(API) == hosts[1:]


def test_a_lone_host_that_answers_401_can_be_replaced_again_and_again(world):
    (old,) = found(world, 1)
    for _ in range(3):
        world.remove_host(old)
        new = world.new_host(f"h{len(world.hosts)}", Clone)
        new.founder, new.refuses_probes = old.founder, True  # Its datastore outlives the hosts.
        world.power_on(old := new)
        world.wait(120)
        assert len(world.judge.home.addresses(API)) == 1 and world.behind(API) == [new]
    assert len(world.judge.roster_says("m")) <= 2
