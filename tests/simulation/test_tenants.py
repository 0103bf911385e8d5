"""The simulation's resolver, and the faults that histories with tenants have found."""

import random
from unittest import mock

import pytest

from protodns.model.desired import ObjectRef
from protodns.model.problems import Reason
from protodns.model.records import RecordSet, Zone
from protodns.providers.errors import Unavailable
from tests.simulation.network import Store
from tests.simulation.resolver import Resolver
from tests.simulation.story import reasons
from tests.simulation.tenant_faults import put_object
from tests.simulation.tenant_world import RefusingLink, TenantWorld
from tests.simulation.timeline import Timeline
from tests.simulation.world import INTERVAL

# How long a name whose object is gone waits for its namespace.
HANDOVER = 30


def resolver_of(*lines):
    store = Store(Zone("one", "one", "z.", "external"))
    for name, kind, value in map(str.split, lines):
        store.put(RecordSet(name, kind, 60, (value,)))
    return Resolver([store])


@pytest.mark.parametrize(
    ("name", "kind", "owner"),
    [
        ("a.b.z.", "data", "a.b.z."),
        ("free.z.", "data", "*.z."),
        ("b.z.", "none", ""),
        ("free.b.z.", "none", ""),
        ("a.child.z.", "referral", "child.z."),
        ("a.old.z.", "dname", "old.z."),
        ("old.z.", "data", "old.z."),
        ("elsewhere.", "outside", ""),
    ],
)
def test_the_resolver_answers_as_a_server_would(name, kind, owner):
    resolver = resolver_of(
        "z. NS ns.",
        "*.z. A 192.0.2.1",
        "a.b.z. A 192.0.2.2",
        "child.z. NS ns.",
        "a.child.z. A 192.0.2.3",
        "old.z. DNAME b.z.",
    )
    assert resolver.ask(name)[:2] == (kind, owner)


def test_the_resolver_finds_a_loop_only_for_the_names_in_it():
    resolver = resolver_of("*.x.z. CNAME a.old.z.", "old.z. DNAME x.z.", "in.z. CNAME a.x.z.")
    assert resolver.loop_through("*.x.z.") == ["*.x.z.", "a.old.z.", "old.z.", "a.x.z."]
    assert resolver.loop_through("in.z.") == []


@pytest.fixture
def world():
    world = TenantWorld(Timeline(random.Random(1), print))
    world.faulty = False
    world.start_controller()
    world.timeline.run_for(10)
    yield world
    world.close()


def ask(world, namespace, *lines):
    records = [(name, kind, values) for name, kind, *values in map(str.split, lines)]
    put_object(world, world.objects, ObjectRef("DNSEndpoint", namespace, "app"), records)
    for controller in world.controllers:
        world.inform(controller)
    world.timeline.run_for(10)


def answer(world, name):
    return world.judge.resolver.ask(name).sets


def delaying(world, seconds):
    """Each write times out, and lands so much later."""

    def delay(link, zone, changes):
        world.judge.sending(link._process, zone, changes)
        world.timeline.after(seconds, lambda: link._land(zone, changes))
        raise Unavailable("timed out")

    return mock.patch.object(RefusingLink, "apply", delay)


def test_a_cname_that_loops_through_a_dname_is_refused(world):
    ask(world, "red", "a.x.example.com. CNAME a.old.example.com.")
    assert answer(world, "a.x.example.com.") == {}
    assert Reason.CNAME_LOOP in reasons(world.controllers[-1].pipeline)


def test_a_name_that_is_never_written_does_not_excuse_a_wildcards_loop(world):
    world.denied.add("y.example.com.")
    ask(world, "red", "y.example.com. CNAME lb.example.net.")
    ask(world, "blue", "*.example.com. CNAME y.example.com.")
    assert answer(world, "y.example.com.") == {}


def test_a_wildcard_for_a_name_that_was_just_deleted_is_refused(world):
    ask(world, "red", "a.x.example.com. A 192.0.2.100")
    ask(world, "red")
    world.timeline.run_for(6)
    ask(world, "red", "*.x.example.com. CNAME a.x.example.com.")
    assert answer(world, "a.x.example.com.") == {}
    assert Reason.CNAME_LOOP in reasons(world.controllers[-1].pipeline)


def test_a_wildcard_that_lands_16_s_after_its_target_was_deleted_is_taken_back(world):
    """It is sent while the target exists, and its request times out. Then its object goes."""
    target = "a.x.example.com. A 192.0.2.100"
    ask(world, "red", target)
    with delaying(world, 26):
        ask(world, "red", target, "*.x.example.com. CNAME a.x.example.com.")
    ask(world, "red")
    world.timeline.run_for(7)
    assert world.judge.resolver.loop_through("*.x.example.com.")
    world.timeline.run_for(INTERVAL)
    assert answer(world, "a.x.example.com.") == {}


def test_a_refused_claim_does_not_inherit_a_deleted_objects_records(world):
    ask(world, "red", "y.example.com. A 192.0.2.100")
    ask(world, "blue", "y.example.com. CNAME y.example.com.")
    ask(world, "red")
    world.timeline.run_for(HANDOVER)
    assert answer(world, "y.example.com.") == {}


def test_two_clusters_with_our_id_do_not_take_one_name_in_turns(world):
    theirs = [("one.c2.example.com.", "A", ["192.0.2.1"])]
    put_object(world, world.second_objects, ObjectRef("Service", "second", "app"), theirs)
    world.start_second_cluster()
    ask(world, "red", "one.c2.example.com. A 192.0.2.100")
    world.timeline.run_for(4 * INTERVAL)
    writes = world.judge.name_writes
    world.timeline.run_for(2 * INTERVAL)
    assert world.judge.name_writes == writes
    assert Reason.SHARED_OWNER_ID in reasons(world.controllers[-1].pipeline)


def test_repeating_a_value_does_not_take_a_name_from_a_cluster_with_our_id(world):
    theirs = [(f"{name}.c2.example.com.", "A", ["192.0.2.1"]) for name in ("one", "two")]
    put_object(world, world.second_objects, ObjectRef("Service", "second", "app"), theirs)
    world.start_second_cluster()
    world.timeline.run_for(3 * INTERVAL)
    assert Reason.SHARED_OWNER_ID in reasons(world.controllers[-1].pipeline)

    ask(world, "red", "one.c2.example.com. A 192.0.2.1 192.0.2.100")
    assert answer(world, "one.c2.example.com.") == {"A": ("192.0.2.1",)}


def test_a_cname_waits_for_an_unanswered_one_with_which_it_would_loop(world):
    ask(world, "blue", "z.example.com. A 192.0.2.100")
    with delaying(world, 25):
        ask(world, "red", "x.example.com. CNAME y.example.com.")
    ask(world, "red", "y.example.com. CNAME x.example.com.")
    assert answer(world, "y.example.com.") == {}
    world.timeline.run_for(150)
    assert answer(world, "x.example.com.") == {}
    assert answer(world, "y.example.com.") == {"CNAME": ("x.example.com.",)}


@pytest.mark.parametrize("delay", [25, 1000])
def test_no_name_is_added_below_a_delegation_that_may_still_land(world, delay):
    ask(world, "blue", "z.example.com. A 192.0.2.100")
    with delaying(world, delay):
        ask(world, "red", "x.example.com. NS ns1.example.net.")
    ask(world, "red")
    ask(world, "green", "a.x.example.com. A 192.0.2.101")
    assert "a.x.example.com." not in world.judge.home.sets
    world.timeline.run_for(150)
    assert answer(world, "a.x.example.com.") == {"A": ("192.0.2.101",)}


def test_a_zone_names_its_cluster_while_a_name_may_still_land(world):
    (store,) = (store for store in world.stores.values() if store is not world.judge.home)
    ask(world, "red", "y.example.org. A 192.0.2.100")
    with delaying(world, 45):
        ask(world, "red", "y.example.org. A 192.0.2.100", "x.example.org. A 192.0.2.100")
    ask(world, "red")
    world.timeline.run_for(10)
    assert "y.example.org." not in store.sets
    assert any("_cluster-" in name for name in store.sets)
    world.timeline.run_for(150)
    assert not [name for name in store.sets if name.startswith(("_protodns", "x."))]


@pytest.mark.parametrize("delegates_first", [True, False])
def test_a_delegation_and_a_twins_addresses_never_share_a_name(world, delegates_first):
    name = "two.c2.example.com."

    def twin_asks():
        ref = ObjectRef("Service", "second", "app")
        put_object(world, world.second_objects, ref, [(name, "A", ["192.0.2.1"])])
        world.inform(world.second)
        world.timeline.run_for(2)

    ask(world, "red", "y.example.com. A 192.0.2.100")
    world.start_second_cluster()
    world.timeline.run_for(2)
    if not delegates_first:
        twin_asks()
    ask(world, "red", f"{name} NS ns1.example.net.")
    twin_asks()
    assert list(world.judge.home.sets[name]) == ["NS" if delegates_first else "A"]
