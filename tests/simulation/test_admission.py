"""When an address may enter an API name, one scripted story each."""

from protodns.agent.state import StateUnusable
from protodns.config.bootstrap import ApiSettings, EtcdCluster, FixedRecord
from protodns.model.desired import Candidate
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from tests.simulation.names import API, PUBLIC_API
from tests.simulation.story import external, internal, reasons
from tests.simulation.world import TAKEBACK


def test_an_evicted_host_that_is_the_only_one_serving_returns_at_once(story):
    world = story()
    a, b, c = world.boot()
    controller = world.hand_over()
    a.serving = False
    world.wait(15)
    controller.process.crash()
    b.serving = c.serving = False
    world.wait(5 * TAKEBACK)
    a.serving = True
    world.wait(TAKEBACK / 2)
    assert internal(a) <= world.api()


def test_an_undone_drain_brings_a_serving_host_back_at_once(story):
    world = story(has_external=True)
    hosts = world.boot()
    world.hand_over()
    world.drain("a", drained=True)
    world.wait(15)
    assert world.api() == internal(*hosts[1:])
    world.drain("a", drained=False)
    world.wait(TAKEBACK / 2)
    assert (world.api(), world.api(PUBLIC_API)) == (internal(*hosts), external(*hosts))


def test_a_drain_outlasts_the_restart_of_a_host_that_cannot_save_its_state(story):
    def refuse(saved):
        raise StateUnusable("the disk is full")

    world = story()
    a = world.new_host("a")
    a.serving, a.disk.save = True, refuse
    world.restart(a)
    others = world.boot("bc")
    world.drain("a", drained=True)
    world.wait(5)
    world.restart(a)
    assert world.api() == internal(*others)
    assert reasons(a.agent) == {Reason.STATE_UNUSABLE}


def test_with_no_health_check_an_outsiders_address_does_not_stay(story):
    world = story()
    world.probes = False
    world.roll_out(api=ApiSettings(health_check="none", takeback_after=TAKEBACK))
    hosts = world.boot()
    world.home.put(RecordSet(API, "A", 60, ("10.0.9.9",)))
    world.wait(2 * TAKEBACK)
    assert world.api() == internal(*hosts)


def test_a_load_balancer_does_not_give_way_to_a_host_that_is_still_booting(story):
    world = story()
    world.roll_out(records=(FixedRecord(name=API, targets=("192.0.2.9",)),))
    _, b, c = world.boot()
    world.stop_agent(b)
    world.stop_agent(c)
    world.roll_out(generation=1, records=())
    world.boot("a", serving=False)
    assert world.api() == {"192.0.2.9"}
    world.restart(b)
    assert world.api() == internal(b)


def test_an_agent_says_which_api_names_still_lack_it(story):
    world = story()
    world.boot("ab")
    (c,) = world.boot("c", serving=False)
    assert f"not in {API} until its API server answers" in c.agent.describe()
    c.serving = True
    world.wait(5)
    assert API not in c.agent.describe()


def test_the_controller_says_why_an_api_name_keeps_its_placeholder(story):
    world = story(start="placeholders")
    host = world.new_host("a")
    world.candidates = [Candidate(host.internal, ())]
    pipeline = world.start_controller().pipeline
    world.wait(5)
    assert [(p.reason, p.name) for p in pipeline.problems()] == [(Reason.NO_ADDRESS, API)]
    host.serving = True
    world.wait(5)
    assert (world.api(), reasons(pipeline)) == (internal(host), set())


def test_an_agent_that_runs_once_cannot_wait_for_a_takeback_and_mends_at_once(story):
    world = story()
    hosts = world.boot()
    world.hand_over().process.crash()
    for host in hosts:
        world.stop_agent(host)
    world.home.put(RecordSet(API, "A", 60, ("10.0.9.9",)))
    world.start_agent(hosts[0])
    hosts[0].agent.plane.writer.runs_once = True
    world.wait(TAKEBACK / 2)
    assert world.api() == internal(*hosts)


def test_a_host_that_declares_itself_alone_is_not_told_to_oust_the_others(story):
    world = story(members="a")
    world.boot()
    world.roll_out(etcd=(EtcdCluster(members=("b",)),))
    (b,) = world.boot("b")
    assert "first list all members" in b.agent.describe()
