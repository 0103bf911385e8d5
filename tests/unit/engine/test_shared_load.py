"""Shared names beside busy peers and tenants, and across a restart."""

import re

import pytest

from protodns.engine.client import Context, Options
from protodns.engine.reconciler import ZoneReconciler
from protodns.engine.shared.policy import TargetWatcher
from protodns.operations.sharing import drain_shared
from protodns.operations.snapshot import read_zones
from protodns.providers.errors import Rejected
from protodns.registry.zones import ZoneCatalog
from protodns.service import probes
from protodns.service.health import Health, ProbeResult
from tests.unit.engine.kit import ELB, asks, gone, settings
from tests.unit.engine.sharing_kit import (
    EAST,
    FAILOVER_AFTER,
    GROUP,
    NORTH,
    TCP,
    WEST,
    Fleet,
    offers,
    sharing_settings,
)

MANY = 200


def many_offers(address):
    return [offers(address, label=f"n{n}") for n in range(MANY)]


def test_no_write_waits_for_the_read_of_what_a_peer_has_rewritten(memory, fleet, monkeypatch):
    east = fleet.start("east", offers(EAST), *many_offers("192.0.2.11"))
    west = fleet.start("west", offers(WEST), *many_offers("192.0.2.12"))
    fleet.wait(20)
    [reader] = (worker for worker in west.workers if "shared names of" in worker.label)
    monkeypatch.setattr(reader, "run_step", lambda: 1.0)  # Its read never ends.
    largest, read_names = [], memory.read_names

    def counted(zone, names):
        largest.append(len(names))
        return read_names(zone, names)

    east.cut = {WEST}
    east.update(*many_offers("192.0.2.13"), wait=0)
    fleet.wait(1)
    monkeypatch.setattr(memory, "read_names", counted)
    assert fleet.answers(2 * FAILOVER_AFTER) == [[EAST, WEST]]
    west.update(asks("private", "private", NORTH), wait=0.1)
    assert memory.values("private") == [NORTH]
    fleet.dead = {WEST}
    assert fleet.answers(8)[-1] == [EAST]
    assert max(largest) < 10


@pytest.mark.parametrize("is_dead", [True, False])
def test_an_answer_counts_for_a_name_only_once_that_is_read(memory, fleet, monkeypatch, is_dead):
    east = fleet.start("east", offers(EAST))
    west = fleet.start("west", offers(WEST))
    fleet.wait(10)
    [reader] = (worker for worker in east.workers if "shared names of" in worker.label)
    [reconciler] = (worker for worker in west.workers if isinstance(worker, ZoneReconciler))
    monkeypatch.setattr(reader, "run_step", lambda: 1.0)  # Its read never ends.
    with monkeypatch.context() as stopped:
        stopped.setattr(reconciler, "run_step", lambda: 1.0)
        east.cut, fleet.dead = {WEST}, {WEST} if is_dead else set()
        fleet.wait(10)
        assert " q=" in memory.values(GROUP, "TXT")[0]
        # So many writes say only that any name may have changed.
        west.update(*(offers(NORTH, label=f"n{n}") for n in range(10)), wait=0)
    for _ in range(30):
        assert east.wait(0.5).reasons() == []
    assert memory.values("www") == ([EAST] if is_dead else [EAST, WEST])
    monkeypatch.undo()
    assert east.wait(2).reasons() == ["Failover" if is_dead else "HealthInDoubt"]


def test_a_cluster_that_loses_race_after_race_still_withdraws_its_target(
    memory, fleet, monkeypatch
):
    east, _ = fleet.start("east", offers(EAST)), fleet.start("west", offers(WEST))
    apply, races = memory.apply, iter(range(100))

    def overtaken(zone, changes):
        if (number := next(races, None)) is not None:
            [text] = memory.values(GROUP, "TXT")
            memory.put(GROUP, "TXT", re.sub(r"f=\d+\"$", f'f={31 + number % 2}"', text))
        apply(zone, changes)

    monkeypatch.setattr(memory, "apply", overtaken)
    fleet.dead = {EAST}
    while memory.values("www") != [WEST]:
        assert fleet.clock.now() < 50
        assert "Rejected" not in east.wait(0.1).reasons()


def test_a_failover_does_not_wait_for_the_search_for_a_tenants_refused_names(
    memory, fleet, monkeypatch
):
    east, _ = fleet.start("east", offers(EAST)), fleet.start("west", offers(WEST))
    apply, refusals = memory.apply, []

    def picky(zone, changes):
        if any(change.name.startswith("bad") for change in changes):
            refusals.append(changes)
            raise Rejected("something is wrong")
        apply(zone, changes)

    monkeypatch.setattr(memory, "apply", picky)
    [reconciler] = (worker for worker in east.workers if isinstance(worker, ZoneReconciler))
    step = reconciler.run_step

    def paced():
        step()
        return 0.5

    monkeypatch.setattr(reconciler, "run_step", paced)
    monkeypatch.setattr(reconciler, "wake", lambda: None)
    fleet.wait(5)
    east.update(*(asks(f"tenant/bad{n}", f"bad{n}", NORTH) for n in range(50)), wait=0)
    fleet.dead = {EAST}
    assert fleet.answers(8)[-1] == [WEST]
    assert len(refusals) > 8


def test_a_replaced_target_is_no_longer_probed(memory, fleet, monkeypatch):
    east, probed = fleet.start("east", offers(EAST)), set()
    east.update(offers(NORTH), wait=10)
    probe = east.probe
    monkeypatch.setattr(east, "probe", lambda keys: probed.update(keys) or probe(keys))
    fleet.wait(10)
    assert (memory.values("www"), probed) == ([NORTH], {probes.probe_key(TCP, NORTH, "")})


@pytest.mark.parametrize("restart_at", [9, 15, 21, 28, 34])
def test_a_new_controller_continues_a_failover(fleet, restart_at):
    east = fleet.start("east", offers(EAST))
    fleet.start("west", offers(WEST)).kill()
    fleet.dead, died_at = {WEST}, fleet.clock.now()
    fleet.wait(restart_at)
    east.kill()
    fleet.start("east", offers(EAST), wait=0)
    assert fleet.answers(max(0, FAILOVER_AFTER - restart_at)) in ([], [[EAST, WEST]])
    fleet.wait(died_at + FAILOVER_AFTER + 15 - fleet.clock.now())
    assert fleet.states()["west"] == "evicted"


def test_a_tenants_targets_do_not_delay_the_probes_of_another_namespace(memory, fleet, monkeypatch):
    dead, told = set(), []

    def probe_all(keys, examine):
        return {key: ProbeResult(Health.DEAD if key in dead else Health.READY) for key in keys}

    def replan(names, has_only_passed):
        told.extend(names)

    monkeypatch.setattr(probes, "probe_all", probe_all)
    watcher = TargetWatcher(Context(ZoneCatalog(settings(), [memory], fleet.clock)), None)
    fleet.clock.add(watcher)
    for n in range(200):
        keys = [probes.probe_key(TCP, f"10.0.{n}.{host}", "") for host in range(32)]
        watcher.watch(replan, f"n{n}", keys, "tenant")
    watcher.watch(replan, "www", [key := probes.probe_key(TCP, EAST, "")], "shop")
    fleet.wait(2.1)
    assert watcher.tracker.observation(key).serves
    dead.add(key)
    fleet.wait(6)
    seen = watcher.tracker.observation(key)
    assert (seen.dead, round(seen.span), told.count("www")) == (True, 4, 3)


@pytest.mark.parametrize("adds_targets", [False, True])
def test_a_tenant_whose_names_keep_changing_leaves_probes_for_the_others(
    memory, fleet, monkeypatch, adds_targets
):
    key, rounds = probes.probe_key(TCP, EAST, ""), []

    def probe_all(keys, examine):
        rounds.append(keys)
        return dict.fromkeys(keys, ProbeResult(Health.READY))

    def replan(names, has_only_passed):
        """The test plans the names itself."""

    def offer(n):
        keys = [probes.probe_key(TCP, f"10.{n // 200}.{n % 200}.{host}", "") for host in range(32)]
        watcher.watch(replan, f"n{n}", keys, "tenant")

    monkeypatch.setattr(probes, "probe_all", probe_all)
    watcher = TargetWatcher(Context(ZoneCatalog(settings(), [memory], fleet.clock)), None)
    fleet.clock.add(watcher)
    watcher.watch(replan, "www", [key], "shop")
    for n in range(50):
        offer(n)
    for tick in range(410):
        offer(50 + tick if adds_targets else 49)
        fleet.wait(0.015)
    assert sum(key in keys for keys in rounds) == 4
    assert adds_targets or len(rounds) == 4


def test_our_weighted_name_becomes_shared_with_no_gap(world):
    def weighted(identifier, address):
        properties = (("aws-weight", "1"),)
        return asks(identifier, "www", address, set_identifier=identifier, properties=properties)

    fleet = Fleet(world)
    east = fleet.start("east", weighted("www", EAST), weighted("other", NORTH))
    assert len([s for s in world.zone.sets() if s.type == "A"]) == 2
    east.update(offers(EAST), wait=3)
    east.update(gone("other"), wait=0)
    assert fleet.answers(5) == [[EAST]]
    assert len([s for s in world.zone.sets() if s.type == "A"]) == 1
    assert (fleet.states(), east.reasons()) == ({"east": "in"}, [])


def test_a_drained_alias_is_cached_for_as_long_as_its_target(world):
    Fleet(world).start("east", offers(ELB, alias="elb"))
    assert drain_shared(read_zones(sharing_settings("east")), undo=False).ttl == 60


def test_a_dry_run_shows_shared_names_beyond_its_first_batch(memory, fleet, caplog, monkeypatch):
    fleet.start("east", *many_offers(EAST))
    monkeypatch.setattr(memory, "spare_quota", lambda: 0)  # So batches are small.
    with caplog.at_level("INFO"):
        fleet.start("west", *many_offers(WEST), options=Options(dry_run=True), wait=30)
    assert caplog.text.count(f"-> 60 A {EAST} {WEST}") == MANY
