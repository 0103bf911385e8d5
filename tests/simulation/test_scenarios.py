"""The control plane's rules, one scripted story each, on the simulation's world and judge."""

import pytest

from protodns.config.bootstrap import FixedRecord
from protodns.model.desired import Candidate
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.model.values import PLACEHOLDER_V4
from protodns.service.health import Health
from tests.simulation.faults import delete_cluster, delete_roster, power_off
from tests.simulation.judge import Judge
from tests.simulation.names import API, BASTION, PUBLIC_API, ROSTER, member_name, srv_names
from tests.simulation.story import external, internal, reasons
from tests.simulation.world import INTERVAL, TAKEBACK

TWO_PROVIDERS = (("one", "internal"), ("two", "external"))
# The first host's. A name that holds it is known to be the cluster's.
FIRST_EXTERNAL = "198.51.100.11"


def test_the_first_write_holds_the_whole_srv_set_and_placeholders(story):
    world = story(start="placeholders")
    world.roll_out(records=())
    (a,) = world.boot("a", serving=False)
    assert world.judge.writes == 1
    assert len(world.home.get(srv_names("main")[0], "SRV").values) == 3
    assert world.home.addresses(member_name("main", "b")) == {PLACEHOLDER_V4}
    assert world.api() == world.home.addresses(member_name("main", "a")) == internal(a)


def test_the_handoff_changes_no_answer_and_then_nobody_writes(story):
    world = story(has_external=True)
    hosts = world.boot()
    world.hand_over()
    assert world.home.get(f"_protodns.{API}", "TXT").values[0].count("/c/in") == 3
    assert (world.api(), world.api(PUBLIC_API)) == (internal(*hosts), external(*hosts))
    assert world.is_quiet(20 * INTERVAL)


def test_stale_member_goes_although_its_objects_remain(story):
    world = story(has_external=True)
    a, b, c = world.boot()
    controller = world.hand_over()
    for host in (a, b, c):
        world.stop_agent(host)
    a.serving = False
    world.wait(12)
    world.inform(controller)
    assert (world.api(), world.api(PUBLIC_API)) == (internal(b, c), external(b, c))
    assert world.home.addresses(member_name("main", "a")) == internal(a)
    assert world.is_quiet()


def test_agents_take_back_only_after_the_stated_time(story):
    world = story()
    a, b, c = world.boot()
    world.hand_over().process.crash()
    power_off(world, a)
    world.wait(TAKEBACK - 1)
    assert world.api() == internal(a, b, c)
    world.wait(10)
    assert world.api() == internal(b, c)


def test_an_agent_without_a_200_evicts_only_while_it_reaches_a_majority(story):
    world = story()
    a, b, c = world.boot()
    b.refuses_probes = c.refuses_probes = True
    power_off(world, a)
    world.wait(10)
    assert world.api() == internal(b, c)
    power_off(world, c)
    world.wait(5 * TAKEBACK)
    assert world.api() == internal(b, c)
    assert Reason.CANNOT_PROBE in reasons(b.agent)


def test_a_probe_that_cannot_be_made_removes_nobody_and_is_reported_if_it_lasts(story):
    world = story()
    a, b, c = world.boot()
    world.verdict = lambda process, address: Health.UNKNOWN
    power_off(world, a)
    world.wait(TAKEBACK / 2)
    assert reasons(b.agent) == set()
    world.wait(2 * TAKEBACK)
    assert reasons(b.agent) == {Reason.CANNOT_PROBE}
    assert world.api() == internal(a, b, c)


@pytest.mark.parametrize("phase", range(10))
def test_an_old_failed_probe_does_not_undo_a_hosts_return(story, phase):
    world = story()
    a, b, c = world.boot()
    world.wait(phase / 3)
    world.restart(c)
    c.serving = False
    world.wait(2 * TAKEBACK + phase / 5)
    assert world.api() == internal(a, b)
    writes, c.serving = world.judge.writes, True
    world.wait(TAKEBACK)
    assert (world.api(), world.judge.writes) == (internal(a, b, c), writes + 1)


def test_an_eviction_binds_through_a_total_outage_and_ends_with_a_passing_probe(story):
    world = story()
    a, b, c = world.boot()
    a.serving = False
    world.wait(15)
    b.serving = c.serving = False
    world.wait(5 * TAKEBACK)
    world.restart(a)
    assert world.api() == internal(b, c)
    a.serving = True
    world.wait(6)
    assert internal(a) <= world.api()


def test_a_replaced_address_stays_while_it_is_the_last_one_serving(story):
    world = story(members="a")
    (old,) = world.boot()
    (new,) = world.boot("a", serving=False)
    assert world.home.addresses(member_name("main", "a")) == internal(new)
    assert world.api() == internal(old)
    assert reasons(old.agent) == {Reason.REPLACED}
    new.serving = True
    world.wait(6)
    assert world.api() == internal(new)


def test_stale_state_never_brings_a_replaced_host_back_even_if_it_serves(story):
    world = story(has_external=True, etcd=("main", "events"))
    old, b, c = world.boot()
    (new,) = world.boot("a")
    world.restart(old)
    world.hand_over()
    assert Candidate(old.internal, old.external) in world.candidates
    assert (world.api(), world.api(PUBLIC_API)) == (internal(new, b, c), external(new, b, c))
    assert world.home.addresses(member_name("events", "a")) == internal(new)
    assert world.is_quiet()


def test_reclaim_takes_the_slot_once_and_not_from_the_next_host(story):
    world = story()
    old, _, _ = world.boot()
    world.boot("a")
    world.judge.replaced.discard(old)
    world.start_agent(old, reclaim=True)
    world.wait(15)
    assert world.home.addresses(member_name("main", "a")) == internal(old)
    (newest,) = world.boot("a")
    assert world.home.addresses(member_name("main", "a")) == internal(newest)
    assert world.is_quiet()


def test_a_new_host_that_loses_its_epoch_to_another_takes_the_next(story):
    world = story(members="a")
    world.boot("aa")
    standing = [host for host in world.hosts if not host.disk.saved.replaced]
    assert [host.disk.saved.epoch for host in standing] == [2]
    assert world.is_quiet()


def test_a_host_that_moved_knows_its_own_late_write(story):
    world = story(members="a")
    (host,) = world.boot()
    landed_late = {name: dict(sets) for name, sets in world.home.sets.items()}
    power_off(world, host)
    world.home.sets.clear()
    world.renumber(host)
    world.judge = Judge(world)
    world.restart(host)
    world.stop_agent(host)
    world.home.sets = landed_late
    world.restart(host)
    assert world.home.addresses(member_name("main", "a")) == internal(host)


def test_a_replaced_host_does_not_take_a_slot_that_was_removed_and_declared_again(story):
    world = story()
    a, _, old = world.boot()
    power_off(world, old)
    power_off(world, *world.boot("c"))
    for generation, members in enumerate(("ab", "abc"), start=1):
        world.roll_out(generation=generation, etcd=world.declare(0, members).etcd)
        world.restart(a)
    world.restart(old)
    assert world.home.addresses(member_name("main", "c")) == {PLACEHOLDER_V4}
    assert reasons(old.agent) == {Reason.REPLACED}


def test_circular_dependency_dead_addresses_go_with_no_controller(story):
    world = story(start="dead addresses", has_external=True)
    world.home.put(RecordSet(PUBLIC_API, "A", 10, (FIRST_EXTERNAL, "198.51.100.250")))
    hosts = world.boot()
    world.wait(2 * TAKEBACK)
    assert (world.api(), world.api(PUBLIC_API)) == (internal(*hosts), external(*hosts))


def test_a_hand_made_public_api_name_is_left_alone_until_it_is_given_up(story):
    world = story(has_external=True)
    world.home.put(RecordSet(PUBLIC_API, "A", 60, ("192.0.2.50",)))
    hosts = world.boot()
    world.hand_over()
    assert world.is_quiet()
    assert world.api(PUBLIC_API) == {"192.0.2.50"}
    assert reasons(hosts[0].agent) == {Reason.UNMARKED_RECORD}
    world.home.put(RecordSet(PUBLIC_API, "A", 60, (PLACEHOLDER_V4,)))
    world.wait(TAKEBACK)
    assert (world.api(PUBLIC_API), reasons(hosts[0].agent)) == (external(*hosts), set())


def test_an_adopted_external_address_stays_while_a_live_host_could_own_it(story):
    world = story(has_external=True)
    without_agent = world.new_host("c")
    without_agent.serving = True
    world.home.put(RecordSet(API, "A", 60, without_agent.internal))
    hosts = [world.new_host(member) for member in "ab"]
    world.home.put(RecordSet(PUBLIC_API, "A", 60, without_agent.external + hosts[0].external))
    for host in hosts:
        host.serving = True
        world.restart(host)
    world.wait(5 * TAKEBACK)
    assert world.api(PUBLIC_API) == external(*hosts, without_agent)
    without_agent.serving = False
    world.wait(2 * TAKEBACK)
    assert (world.api(), world.api(PUBLIC_API)) == (internal(*hosts), external(*hosts))


def test_a_replaced_host_that_still_serves_keeps_no_dead_external_address_in(story):
    world = story(has_external=True, start="dead addresses", takeover="always")
    world.home.put(RecordSet(PUBLIC_API, "A", 10, (FIRST_EXTERNAL, "198.51.100.250")))
    for member in "abca":
        world.new_host(member).serving = True
    old, b, c, new = world.hosts
    for host in world.hosts:
        world.start_agent(host)
        world.wait(TAKEBACK / 2)
        world.stop_agent(host)
    world.hand_over()
    world.wait(10)
    assert Candidate(old.internal, old.external) in world.candidates
    assert world.api(PUBLIC_API) == external(new, b, c)


def test_the_controller_gives_a_member_its_nodes_external_address(story):
    world = story()
    hosts = world.boot()
    for number, host in enumerate(hosts):
        host.external = (f"198.51.100.{number}",)
    world.hand_over()
    assert world.api(PUBLIC_API) == external(*hosts)
    assert world.is_quiet()


def test_writers_that_disagree_back_off_and_report_it(story):
    world = story()
    a, _, _ = world.boot()
    controller = world.hand_over()
    world.cuts[controller.process.name, "a"] = 1e9
    writes = []
    for _ in range(3):
        writes.append(world.judge.writes)
        world.wait(600)
    assert writes[2] - writes[1] < (writes[1] - writes[0]) / 2 < 600 / TAKEBACK / 4
    assert Reason.DISAGREEMENT in reasons(a.agent) | reasons(controller.pipeline)


def test_two_writers_an_outsiders_reset_is_mended_and_reported_when_repeated(story):
    world = story()
    a, _, _ = world.boot("abc")
    name = member_name("main", "a")
    for host in world.hosts[1:]:
        world.stop_agent(host)
    for reported in (False, True):
        world.home.put(RecordSet(name, "A", 10, (PLACEHOLDER_V4,)))
        world.wait(TAKEBACK / 2)
        assert world.home.addresses(name) == internal(a)
        assert (Reason.INTERFERENCE in reasons(a.agent)) == reported


def test_identity_name_missing_any_agent_restores_it(story):
    world = story()
    _, _, c = world.boot()
    power_off(world, c)
    world.home.drop(member_name("main", "c"), "A")
    world.wait(TAKEBACK)
    assert world.home.addresses(member_name("main", "c")) == internal(c)


def test_a_drain_holds_in_a_zone_whose_writer_cannot_see_the_roster(story):
    world = story(layout=TWO_PROVIDERS, has_external=True)
    a, b, c = world.boot()
    public = next(store for store in world.stores.values() if store is not world.home)
    world.cuts[a.process.name, "one"] = 1e9
    world.drain("a", drained=True)
    world.wait(10 * TAKEBACK)
    assert world.api(PUBLIC_API, public) == external(b, c)
    world.cuts.clear()
    world.drain("a", drained=False)
    world.wait(3 * TAKEBACK)
    assert world.api(PUBLIC_API, public) == external(a, b, c)


def test_other_zones_go_on_while_the_home_zone_is_down(story):
    world = story(layout=TWO_PROVIDERS, has_external=True)
    a, b, c = world.boot()
    public = next(store for store in world.stores.values() if store is not world.home)
    world.cuts["", "one"] = 1e9
    power_off(world, a)
    world.wait(3 * TAKEBACK)
    assert world.api(PUBLIC_API, public) == external(b, c)


def test_a_lost_home_zone_is_rebuilt_from_the_agents_state(story):
    world = story(layout=TWO_PROVIDERS, has_external=True)
    old, b, c = world.boot()
    (new,) = world.boot("a")
    public = next(store for store in world.stores.values() if store is not world.home)
    for name in [name for name in world.home.sets if "internal" in name]:
        del world.home.sets[name]
    world.wait(3 * TAKEBACK)
    assert world.home.get(ROSTER, "TXT")
    assert world.api() == internal(new, b, c)
    power_off(world, b)
    world.wait(3 * TAKEBACK)
    assert world.api(PUBLIC_API, public) == external(new, c)
    assert reasons(old.agent) == {Reason.REPLACED}


def test_at_equal_generations_what_is_published_stays(story):
    world = story()
    world.roll_out(records=(FixedRecord(name=BASTION, targets=("192.0.2.1",)),))
    a, _, _ = world.boot()
    world.roll_out(records=(FixedRecord(name=BASTION, targets=("192.0.2.2",)),))
    world.restart(a)
    assert world.home.addresses(BASTION) == {"192.0.2.1"}
    assert reasons(a.agent) == {Reason.CONFIG_DIFFERS}
    world.roll_out(generation=1)
    world.restart(a)
    assert world.home.addresses(BASTION) == {"192.0.2.2"}
    assert world.is_quiet()


def test_a_fixed_record_replaces_a_round_robin_and_gives_it_back(story):
    world = story()
    hosts = world.boot()
    world.roll_out(generation=1, records=(FixedRecord(name=API, targets=("192.0.2.9",)),))
    world.restart(hosts[0])
    assert world.api() == {"192.0.2.9"}
    assert world.is_quiet()
    world.roll_out(generation=2, records=())
    world.restart(hosts[1])
    assert world.api() == internal(*hosts)


def test_an_unmarked_cname_at_an_api_name_is_a_conflict_that_etcd_does_not_wait_for(story):
    world = story()
    world.judge.plant(world.home, RecordSet(API, "CNAME", 60, ("lb.example.net.",)))
    a, _, _ = world.boot()
    assert world.home.addresses(member_name("main", "a")) == internal(a)
    assert reasons(a.agent) == {Reason.UNMARKED_RECORD}
    assert not a.agent.is_published()


def test_a_roster_of_a_later_version_means_hands_off(story):
    world = story()
    world.judge.plant(world.home, RecordSet(ROSTER, "TXT", 300, ('"protodns=2 o=x"',)))
    (a,) = world.boot("a")
    assert world.judge.writes == 0
    assert reasons(a.agent) == {Reason.OTHER_OWNER}


def test_a_fixed_record_is_retired_although_the_roster_is_lost(story):
    world = story()
    world.roll_out(records=(FixedRecord(name=BASTION, targets=("192.0.2.7",)),))
    a, b, c = world.boot()
    assert world.home.addresses(BASTION) == {"192.0.2.7"}
    for host in (b, c):
        host.process.frozen_until = world.timeline.now + 5
    world.roll_out(records=(), generation=1)
    delete_roster(world)
    world.restart(a)
    world.wait(TAKEBACK)
    assert BASTION not in world.home.sets
    assert world.is_quiet()


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_roster_that_only_a_controller_wrote_goes_with_its_cluster(story, is_deleted):
    world = story()
    world.roll_out(records=(FixedRecord(name=BASTION, targets=("192.0.2.7",)),))
    world.new_host("a").serving = True
    world.hand_over()
    assert world.api() and world.home.addresses(BASTION)
    if is_deleted:
        delete_cluster(world)
    world.roll_out(records=(FixedRecord(name=BASTION, targets=("192.0.2.8",)),))
    world.boot()
    assert world.home.addresses(BASTION) == {"192.0.2.8" if is_deleted else "192.0.2.7"}


def test_a_drain_holds_while_only_the_controller_runs_and_the_roster_is_lost(story):
    world = story()
    a, b, c = world.boot()
    world.hand_over()
    world.drain("b", drained=True)
    world.wait(5)
    for host in (a, b, c):
        world.stop_agent(host)
    delete_roster(world)
    world.wait(3 * INTERVAL)
    assert world.api() == internal(a, c)
