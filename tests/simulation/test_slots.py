"""Who gets a slot, and what becomes of a roster that is lost or left over. One story each."""

import pytest

from protodns.agent.state import SavedSlot
from protodns.config.bootstrap import ApiSettings, FixedRecord
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.model.values import PLACEHOLDER_V4
from tests.simulation.faults import delete_cluster, delete_roster, power_off
from tests.simulation.names import (
    API,
    BASTION,
    KOPS_CONTROLLER,
    PUBLIC_API,
    ROSTER,
    member_name,
    srv_names,
)
from tests.simulation.story import external, internal, reasons
from tests.simulation.world import TAKEBACK

TAKEOVERS = ("always", "unlessServing")


def published(world, member):
    return world.home.addresses(member_name("main", member))


def srv_size(world):
    return len(world.home.get(srv_names("main")[0], "SRV").values)


def join(world, member, *, blind=False, mistyped=False, reclaim=False):
    host = world.new_host(member)
    host.mistyped = mistyped
    world.blind[f"agent {host}"] = 1e9 if blind else 0
    world.start_agent(host, reclaim=reclaim)
    world.wait(3 * TAKEBACK)
    return host


def edit_roster(world, edit):
    record = world.home.get(ROSTER, "TXT")
    text = edit(record.values[0].strip('"'))
    world.home.put(RecordSet(ROSTER, "TXT", record.ttl, (f'"{text}"',)))


class TestTakeover:
    @pytest.mark.parametrize("end", ["death", "drain", "reclaim"])
    def test_a_new_host_waits_while_the_holder_serves(self, story, end):
        world = story(takeover="unlessServing")
        old, _, _ = world.boot()
        writes, new = world.judge.writes, join(world, "a")
        assert (world.judge.writes, reasons(new.agent)) == (writes, {Reason.SLOT_IN_USE})
        assert (new.disk.saved, new.agent.is_published()) == (None, False)
        if end == "death":
            power_off(world, old)
        elif end == "drain":
            world.drain("a", drained=True)
        else:
            world.start_agent(new, reclaim=True)
        world.wait(12)
        assert (published(world, "a"), reasons(new.agent)) == (internal(new), set())

    def test_one_lost_probe_moves_no_slot(self, story):
        world = story(takeover="unlessServing")
        old, _, _ = world.boot()
        new = join(world, "a")
        world.cuts[new.process.name, "a"] = world.timeline.now + 2
        assert world.is_quiet()
        assert published(world, "a") == internal(old)

    def test_a_holder_that_cannot_be_probed_is_not_taken_for_dead(self, story):
        world = story(takeover="unlessServing")
        old, _, _ = world.boot()
        power_off(world, old)
        new = join(world, "a", blind=True)
        assert "cannot be probed" in new.agent.describe()
        assert published(world, "a") == internal(old)
        world.blind.clear()
        world.wait(2 * TAKEBACK)
        assert published(world, "a") == internal(new)

    @pytest.mark.parametrize("takeover", TAKEOVERS)
    @pytest.mark.parametrize("how", [{}, {"blind": True}, {"reclaim": True}], ids=str)
    def test_a_mistyped_address_displaces_nobody(self, story, takeover, how):
        world = story(takeover=takeover)
        old, _, _ = world.boot()
        new = join(world, "a", mistyped=True, **how)
        assert (published(world, "a"), reasons(new.agent)) == (internal(old), {Reason.SLOT_IN_USE})

    def test_a_copy_of_a_serving_hosts_disk_waits_too(self, story):
        world = story(takeover="unlessServing")
        old, _, _ = world.boot()
        copy = world.new_host("a")
        copy.disk.saved = old.disk.saved
        world.restart(copy)
        assert (published(world, "a"), reasons(copy.agent)) == (internal(old), {Reason.SLOT_IN_USE})

    def test_a_saved_epoch_whose_write_never_landed_displaces_nobody(self, story):
        world = story(takeover="unlessServing")
        old, _, _ = world.boot()
        new = world.new_host("a")
        new.disk.saved = SavedSlot(2, new.internal)
        world.restart(new)
        assert (published(world, "a"), reasons(new.agent)) == (internal(old), {Reason.SLOT_IN_USE})

    def test_a_host_moves_between_its_own_addresses_at_once(self, story):
        world = story(takeover="unlessServing")
        host, _, _ = world.boot()
        world.stop_agent(host)
        moved = world.new_host("a")
        moved.disk = host.disk
        world.witness.reclaimed.add(moved)
        world.start_agent(moved)
        moved.agent.plane.writer.is_on_this_host = lambda address: True
        world.wait(3)
        assert published(world, "a") == internal(moved)

    def test_two_members_at_one_address_are_reported(self, story):
        world = story()
        a, _ = world.boot("ab")
        c = world.new_host("c")
        c.internal = a.internal
        world.restart(c)
        assert reasons(a.agent) == reasons(c.agent) == {Reason.DUPLICATE_ADDRESS}


class TestProbesThatCannotBeMade:
    def test_a_joining_host_enters_only_once_it_answers(self, story):
        world = story(has_external=True)
        others = world.boot("ac")
        b = join(world, "b", blind=True)
        assert published(world, "b") == internal(b)
        assert (world.api(), world.api(PUBLIC_API)) == (internal(*others), external(*others))
        b.serving = True
        world.blind.clear()
        world.wait(5)
        assert world.api() == internal(b, *others)

    def test_a_load_balancer_does_not_give_way(self, story):
        world = story()
        world.roll_out(records=(FixedRecord(name=API, targets=("192.0.2.9",)),))
        for host in world.boot():
            world.stop_agent(host)
        world.roll_out(generation=1, records=())
        join(world, "a", blind=True)
        assert world.api() == {"192.0.2.9"}


class TestALostRoster:
    @pytest.mark.parametrize("etcd", [True, False])
    def test_a_returning_host_does_not_win(self, story, etcd):
        world = story()
        if not etcd:
            world.roll_out(etcd=())
        a, first, c = world.boot("abc")
        power_off(world, first)
        (old,) = world.boot("b")
        for host in (a, c):
            world.stop_agent(host)
        power_off(world, old)
        delete_roster(world)
        (new,) = world.boot("b")
        world.restart(old)
        assert (new.disk.saved.epoch, reasons(old.agent)) == (3, {Reason.REPLACED})
        assert world.api() == internal(a, new, c)

    def test_an_older_one_that_is_put_back_revives_no_host(self, story):
        world = story()
        old, _, _ = world.boot()
        earlier = world.home.get(ROSTER, "TXT")
        power_off(world, old)
        (new,) = world.boot("a")
        power_off(world, new)
        world.home.put(earlier)
        world.wait(TAKEBACK)
        assert published(world, "a") == internal(new)

    def test_a_drain_holds(self, story):
        world = story()
        _, b, c = world.boot()
        world.hand_over()
        world.drain("a", drained=True)
        world.wait(5)
        delete_roster(world)
        world.wait(3 * TAKEBACK)
        assert (world.judge.drained_members(), world.api()) == ({"a"}, internal(b, c))
        assert world.is_quiet()

    def test_an_older_config_does_not_shrink_the_srv_set(self, story):
        world = story()
        a, *others = world.boot()
        world.roll_out(generation=1, etcd=world.declare(0, "abcde").etcd)
        for host in (*others, *world.boot("d")):
            world.stop_agent(host)
        delete_roster(world)
        world.wait(TAKEBACK)
        assert (srv_size(world), len(world.judge.roster_says("m"))) == (5, 4)
        assert reasons(a.agent) == {Reason.CONFIG_DIFFERS}

    @pytest.mark.parametrize("end", [" v=", "m=a/1/10.0.0.1", "10.0.0.12", "tls/a", "tls/a+b"])
    def test_one_that_is_cut_off_is_rebuilt_and_changes_no_answer(self, story, end):
        world = story()
        world.roll_out(records=())
        hosts = world.boot()
        controller = world.hand_over()
        slots, writes = world.judge.roster_says("m"), world.judge.writes
        for host in hosts:
            world.stop_agent(host)
        edit_roster(world, lambda text: text[: text.index(end) + len(end) + (end == " v=")])
        world.wait(60)
        assert world.judge.writes == writes
        assert (Reason.STATE_UNUSABLE in reasons(controller.pipeline)) == (end != " v=")
        world.restart(hosts[1])
        assert (world.judge.roster_says("m"), world.judge.writes) == (slots, writes + 1)
        assert (srv_size(world), world.api()) == (3, internal(*hosts))

    def test_a_member_list_that_was_shortened_is_not_believed(self, story):
        world = story()
        hosts = world.boot()
        edit_roster(world, lambda text: text.replace("a+b+c", "a"))
        world.wait(TAKEBACK)
        assert srv_size(world) == 3
        assert not any(reasons(host.agent) for host in hosts)


class TestADeletedCluster:
    @pytest.fixture
    def world(self, story):
        layout = (("one", "internal"), ("two", "external"))
        world = story(members="abcde", layout=layout, has_external=True, kops_controller=True)
        world.roll_out(generation=4, records=(FixedRecord(name=BASTION, targets=("192.0.2.1",)),))
        world.boot()
        world.drain("a", drained=True)
        return world

    @staticmethod
    def rebuild(world):
        delete_cluster(world)
        world.roll_out(generation=0, etcd=world.declare(0, "abc").etcd, records=())

    def test_the_next_one_inherits_nothing(self, world):
        self.rebuild(world)
        a = join(world, "a")
        assert (srv_size(world), published(world, "b")) == (3, {PLACEHOLDER_V4})
        assert world.api() == world.api(KOPS_CONTROLLER) == internal(a)
        for store in world.stores.values():
            assert store.addresses(PUBLIC_API) == external(a)
            assert not [name for name in store.sets if "etcd-d" in name or BASTION in name]
        assert reasons(a.agent) == set()

    def test_old_external_addresses_do_not_return_to_hosts_that_have_none(self, world):
        self.rebuild(world)
        world.shape.has_external = False
        world.boot()
        assert not any(store.addresses(PUBLIC_API) for store in world.stores.values())

    def test_a_host_that_cannot_probe_neither_inherits_nor_discards_it(self, world):
        self.rebuild(world)
        writes, a = world.judge.writes, join(world, "a", blind=True)
        assert (world.judge.writes, reasons(a.agent)) == (writes, {Reason.CANNOT_PROBE})
        world.blind.clear()
        world.wait(TAKEBACK)
        assert world.api() == internal(a)

    @pytest.mark.parametrize("sign", ["a host answers", "its own host runs"])
    def test_a_cluster_that_only_lost_its_names_gets_them_back(self, world, sign):
        a, b, *_ = hosts = list(world.hosts)
        for host in hosts:
            power_off(world, host)
            world.home.drop(member_name("main", host.member), "A")
        if sign == "a host answers":
            b.serving = True
            join(world, "c")
        else:
            world.restart(a)
        assert published(world, "b") == internal(b)


def test_kops_controller_follows_the_internal_api_name(story):
    world = story(kops_controller=True, has_external=True)
    a, b, c = world.boot()
    assert world.api(KOPS_CONTROLLER) == internal(a, b, c)
    world.hand_over()
    power_off(world, a)
    world.wait(TAKEBACK)
    assert world.api(KOPS_CONTROLLER) == internal(b, c)
    assert world.is_quiet()


def test_no_writer_touches_api_names_that_are_not_published(story):
    world = story(has_external=True, start="placeholders")
    world.roll_out(api=ApiSettings(takeback_after=TAKEBACK, publish=False))
    a, _, _ = world.boot()
    controller = world.hand_over()
    assert world.api() == world.api(PUBLIC_API) == {PLACEHOLDER_V4}
    assert a.agent.is_published()
    assert reasons(a.agent) == reasons(controller.pipeline) == set()


@pytest.mark.parametrize("change", ["members", "ttl"])
def test_other_agents_rollouts_are_no_interference(story, change):
    world = story()
    a, b, _ = world.boot()
    for generation, members in enumerate(("abcd", "abcde"), start=1):
        etcd = world.declare(0, members).etcd
        changes = {"etcd": etcd} if change == "members" else {"ttl": 60 + generation}
        world.roll_out(generation=generation, **changes)
        world.restart(b)
    assert reasons(a.agent) == {Reason.CONFIG_DIFFERS}
