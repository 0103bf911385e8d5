"""Two clusters with one owner id, and a cluster that is built again."""

import pytest

from protodns.engine.pipeline import Options, Pipeline
from protodns.providers.errors import Denied, Unavailable, ZoneFull
from protodns.providers.factory import build_provider
from protodns.registry.state import record_name
from tests.unit.engine.kit import OWNER, asks, contents, full, gone, many, published, settings

BLUE, GREEN = ("blue0000",), ("green000",)
OLD, NEW = "192.0.2.1", "192.0.2.2"
EXTERNAL_DNS = {
    "registry": {"externalDns": {"write": True, "only": True}},
    "controller": {"annotations": ["kops", "external-dns"]},
}


def live(seconds, *clusters):
    for _ in range(seconds // 5):
        for cluster in clusters:
            cluster.wait(5)


def records(world):
    return [name for name, _ in contents(world.zone) if "_cluster-" in name]


@pytest.fixture(params=[{}, EXTERNAL_DNS], ids=["own markers", "external-dns's"])
def start(request, world):
    return lambda identity, *objects: world.start(*objects, identity=identity, **request.param)


def test_an_empty_twin_deletes_nothing_and_both_say_so(world, start):
    blue = start(BLUE, *many(10))
    green = start(GREEN)
    live(1500, blue, green)
    assert len(published(world.zone)) == 10
    assert blue.told("SharedOwnerId")
    assert green.told("SharedOwnerId")


def test_each_changes_only_what_it_wrote(world, start):
    blue = start(BLUE, asks("both", "both", OLD), asks("b", "b", OLD))
    green = start(GREEN, asks("both", "both", NEW), asks("g", "g", NEW), asks("h", "h", NEW))
    live(1500, blue, green)
    assert [world.values(label) for label in ("both", "b", "g")] == [[OLD], [OLD], [NEW]]
    assert full("both") in {problem.name for problem in green.told("SharedOwnerId")}
    green.update(gone("g"), gone("both"), asks("h", "h", "192.0.2.3"))
    blue.update(gone("b"))
    assert published(world.zone) == {full("both"), full("h")}
    assert world.values("h") == ["192.0.2.3"]


def test_each_keeps_its_own_set_of_a_name(world, start):
    def weighted(identifier, address):
        routing = {"set_identifier": identifier, "properties": (("aws-weight", "1"),)}
        return asks("www", "www", address, **routing)

    blue, green = start(BLUE, weighted("blue", OLD)), start(GREEN, weighted("green", NEW))
    live(1300, blue, green)
    found = {s.values[0] for s in world.zone.sets() if (s.name, s.type) == (full("www"), "A")}
    assert found == {OLD, NEW}


def test_a_rebuilt_cluster_takes_over_after_the_interval(world, start):
    start(BLUE, *many(20), asks("old", "old", OLD))
    green = start(GREEN, *many(20, NEW), asks("new", "new", NEW)).wait(590)
    assert (world.values("n0"), world.values("new")) == ([OLD], [NEW])
    assert green.wait(30).reasons() == []
    assert (world.values("n0"), world.values("old")) == ([NEW], [])
    assert " c=" not in world.marker("new")


def test_a_restart_does_not_begin_the_wait_again(world, start):
    start(BLUE, *many(1))
    start(GREEN, *many(1, NEW)).wait(400)
    start(GREEN, *many(1, NEW)).wait(320)
    assert world.values("n0") == [NEW]


def test_an_outage_of_the_provider_is_no_silence(world, start):
    blue, green = start(BLUE, *many(1)), start(GREEN, *many(1, NEW))
    world.aws.down = True
    live(700, blue, green)
    world.aws.down = False
    live(700, green, blue)
    assert world.values("n0") == [OLD]


def test_the_names_of_a_twin_that_has_gone_are_cleaned_up(world, start):
    blue = start(BLUE, *many(1))
    live(700, blue, start(GREEN, asks("g", "g", NEW)))
    assert world.values("g") == [NEW]
    assert blue.wait(1300).reasons() == []
    assert published(world.zone) == {full("n0")}


def test_a_late_write_of_our_own_raises_no_alarm(world, start):
    blue = start(BLUE, *many(1))
    start(BLUE, *many(3))
    assert blue.wait(620).reasons() == []
    assert published(world.zone) == {full("n0")}


def test_after_an_upgrade_only_a_cluster_that_explains_some_names_records_itself(world, start):
    start((), *many(5))
    before = contents(world.zone)
    assert len(start(GREEN).wait(2000).told("Held")) == 5
    assert contents(world.zone) == before
    green = start(GREEN, asks("g", "g", NEW))
    blue = start(BLUE, *many(4))
    live(1300, blue, green)
    assert published(world.zone) == {full(label) for label in ("n0", "n1", "n2", "n3", "g")}


def test_a_writer_with_no_identity_destroys_nothing(world, start):
    start(BLUE, *many(3))
    script = start((), asks("n0", "n0", NEW), asks("s", "s", NEW)).wait(1300)
    assert [world.values(label) for label in ("n0", "n1", "s")] == [[OLD], [OLD], [NEW]]
    assert script.told("SharedOwnerId")


def test_the_record_comes_and_goes_with_the_names(world, start):
    blue = start(BLUE)
    assert records(world) == []
    blue.update(*many(1))
    assert len(records(world)) == 1
    blue.wait(900).update(gone("n0"), wait=5)
    assert contents(world.zone) == {}


@pytest.mark.parametrize("restart", [0, 250])
def test_a_name_that_a_predecessor_s_write_brings_late_is_deleted(world, monkeypatch, restart):
    apply, delayed = world.provider.apply, []

    def delaying(zone, changes):
        if changes[0].name.startswith("_cluster-"):
            return apply(zone, changes)
        delayed.append((zone, changes))
        raise Unavailable("no answer")

    monkeypatch.setattr(world.provider, "apply", delaying)
    world.start(*many(1), identity=BLUE)
    monkeypatch.undo()
    successor = world.start(identity=BLUE).wait(10)
    apply(*delayed[0])
    assert published(world.zone) == {full("n0")}
    successor.wait(restart)
    world.start(identity=BLUE).wait(900)
    assert contents(world.zone) == {}


def test_at_rest_and_after_a_restart_nothing_is_written(world, start):
    blue = start(BLUE, *many(3))
    writes = world.writes()
    blue.wait(2000)
    start(BLUE, *many(3)).wait(2000)
    assert world.writes() == writes


def test_release_held_does_not_take_over(world):
    world.start(*many(3), identity=BLUE)
    world.start(identity=GREEN, options=Options(release_held=True)).wait(60)
    assert len(published(world.zone)) == 3


def test_installs_with_separate_domains_do_not_meet(world):
    installs = [
        world.start(asks("web", f"web.{team}", OLD), identity=who, includeDomains=[full(team)])
        for team, who in (("a", BLUE), ("b", GREEN))
    ]
    live(700, *installs)
    assert [install.reasons() for install in installs] == [[], []]


def deny(world, monkeypatch, *domains, error=Denied):
    apply = world.provider.apply

    def guarded(zone, changes):
        if any(c.name.startswith("_cluster-") and c.name.endswith(domains) for c in changes):
            raise error("refused")
        apply(zone, changes)

    monkeypatch.setattr(world.provider, "apply", guarded)


def test_the_record_goes_to_the_clusters_domain_if_the_apex_is_forbidden(world, monkeypatch):
    deny(world, monkeypatch, f"{record_name(OWNER, 'example.com.')}")
    blue = world.start(*many(3), identity=BLUE).wait(20)
    assert (blue.reasons(), records(world)[0].endswith(".c1.example.com.")) == ([], True)
    live(1300, blue, world.start(identity=GREEN))
    assert (len(published(world.zone)), blue.reasons()) == (3, ["SharedOwnerId"])


def test_a_record_that_cannot_be_written_is_reported_and_stops_no_name(world, monkeypatch):
    deny(world, monkeypatch, ".")
    blue = world.start(*many(3), identity=BLUE).wait(400)
    assert (len(published(world.zone)), blue.reasons()) == (3, ["Rejected"])
    blue.update(gone("n0"))
    assert len(published(world.zone)) == 2


def test_a_twin_that_may_not_write_the_record_still_adds_names(world, monkeypatch):
    blue = world.start(asks("b", "b", OLD), identity=BLUE)
    world.provider = build_provider(settings().providers[0])
    deny(world, monkeypatch, ".")
    green = world.start(asks("g", "g", NEW), identity=GREEN)
    live(650, blue, green)
    assert "green000" in str(contents(world.zone)[records(world)[0], "TXT"].values)
    green.update(asks("h", "h", NEW), wait=10)
    assert world.values("h") == [NEW]


def test_a_twin_s_pending_delegation_does_not_spoil_a_release(world):
    world.start(*many(3), identity=BLUE)
    world.start(*many(3, NEW), identity=GREEN).wait(20)
    preview = Pipeline(settings(), Options(dry_run=True), providers=[world.provider])
    preview.set_identity(GREEN)
    preview.update([*many(3, NEW), asks("z", "z", "ns.example.net.", type="NS")])
    preview.set_sources({})
    [takeover] = preview.run_once().held
    world.provider.apply(takeover.zone, [takeover.change])
    assert "m=green000/" in str(contents(world.zone)[records(world)[0], "TXT"].values)


def test_a_full_zone_does_not_move_the_record_to_where_a_twin_may_not_look(world, monkeypatch):
    deny(world, monkeypatch, record_name(OWNER, "example.com."), error=ZoneFull)
    blue = world.start(*many(3), identity=BLUE).wait(20)
    assert (records(world), blue.reasons()) == ([], ["Rejected"])
    monkeypatch.undo()
    blue.wait(320)
    assert records(world) == ["_protodns." + record_name(OWNER, "example.com.")]


def test_names_that_find_room_before_the_record_are_safe_from_a_twin(world, monkeypatch):
    deny(world, monkeypatch, ".", error=ZoneFull)
    blue = world.start(asks("b", "b", OLD), asks("both", "both", OLD), identity=BLUE).wait(400)
    monkeypatch.undo()
    green = world.start(asks("g", "g", NEW), asks("both", "both", NEW), identity=GREEN)
    live(1500, green, blue)
    assert [world.values(label) for label in ("both", "b", "g")] == [[OLD], [OLD], [NEW]]


@pytest.mark.parametrize("count", [3, 12])
def test_a_twin_looks_for_a_new_delegation_at_each_name_that_it_adds(world, count):
    blue = world.start(asks("b", "b", OLD), identity=BLUE)
    green = world.start(asks("g", "g", NEW), identity=GREEN)
    blue.update(asks("z", "z", "ns.example.net.", type="NS"), wait=3)
    green.update(*many(count), asks("z", "z", NEW), wait=3)
    assert (world.values("z", "NS"), world.values("z")) == (["ns.example.net."], [])
    assert len(published(world.zone)) >= count + 2


@pytest.mark.parametrize("heard_of_it", [False, True])
def test_a_delegation_that_lands_just_before_a_twins_write_keeps_that_out(
    world, monkeypatch, heard_of_it
):
    blue = world.start(asks("b", "b", OLD), identity=BLUE)
    green = world.start(asks("g", "g", NEW), identity=GREEN)
    live(300 * heard_of_it, blue, green)
    apply = world.provider.apply

    def overtaken(*request):
        monkeypatch.undo()
        blue.update(asks("z", "z", "ns.example.net.", type="NS"), wait=3)
        apply(*request)

    monkeypatch.setattr(world.provider, "apply", overtaken)
    green.update(asks("y", "y", NEW), asks("z", "z", NEW), wait=3)
    live(700, blue, green)
    assert (world.values("z", "NS"), world.values("z")) == (["ns.example.net."], [])
    assert world.values("y") == [NEW]


def test_a_delegation_follows_its_object_although_another_owner_wrote_beside_it(world):
    blue = world.start(asks("b", "b", OLD))
    other = world.start(asks("o", "o", NEW), ownerId="other")
    blue.update(asks("z", "z", "ns1.example.net.", type="NS"), wait=3)
    other.update(asks("z", "z", NEW), wait=3)
    assert (world.values("z", "NS"), world.values("z")) == (["ns1.example.net."], [NEW])

    blue = world.start(asks("b", "b", OLD), asks("z", "z", "ns2.example.net.", type="NS"))
    assert world.values("z", "NS") == ["ns2.example.net."]
    blue.update(gone("z"), wait=3)
    assert (world.values("z", "NS"), world.values("z")) == ([], [NEW])

    world.start(asks("o", "o", NEW), asks("z", "z", OLD), ownerId="other")
    assert world.values("z") == [OLD]


KOPS = {"is_owner_derived": False}


def test_a_twin_takes_no_reserved_name_where_no_cluster_is_recorded(world):
    world.start(asks("Pod/kube-system/a", "api.internal.c1", OLD), *many(3), kops=KOPS)
    before = contents(world.zone)
    for objects in [asks("Pod/kube-system/b", "api.internal.c1", NEW)], []:
        assert "Held" in world.start(*objects, identity=GREEN, kops=KOPS).wait(30).reasons()
        assert contents(world.zone) == before


def test_a_twin_s_new_reserved_name_explains_no_other(world):
    world.start(*many(8), kops=KOPS)
    new = asks("Pod/kube-system/k", "kops-controller.internal.c1", NEW)
    world.start(new, identity=GREEN, kops=KOPS).wait(30)
    assert len(published(world.zone)) == 9


def test_a_reserved_name_follows_new_pods_once_other_names_are_explained(world):
    world.start(asks("Pod/kube-system/a", "api.internal.c1", OLD), *many(3), kops=KOPS)
    new = asks("Pod/kube-system/b", "api.internal.c1", NEW)
    running = world.start(new, *many(3), identity=BLUE, kops=KOPS).wait(2)
    assert world.values("api.internal.c1") == [NEW]
    assert not running.reasons()


@pytest.mark.parametrize(("holder", "left"), [("web", set()), ("other", {full("web")})])
def test_an_object_that_goes_before_the_zone_is_read_explains_its_name(world, holder, left):
    world.start(asks(holder, "web", OLD))
    running = world.idle(identity=BLUE)
    running.pipeline.update([asks("web", "web", OLD)])
    running.pipeline.set_sources({})
    running.update(gone("web"), wait=100)
    assert published(world.zone) == left
