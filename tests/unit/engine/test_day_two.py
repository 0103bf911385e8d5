"""Pausing, the log of writes, mutual take-overs, and aliases to new names."""

import logging

import pytest

from protodns.engine.pipeline import Options, Pipeline
from tests.unit.engine.kit import ELB, ROUTE53, asks, gone, settings, together
from tests.unit.sources import kit

NAME = {kit.KOPS + "external": "web.example.com"}


@pytest.mark.parametrize("value", ["true", "yes"])
def test_a_paused_name_keeps_a_hand_edit_through_changes_listings_and_restarts(world, value):
    objects, paused = kit.World(), {kit.OWN + "paused": value}
    objects.put(kit.service("a", NAME, "192.0.2.1"), kit.service("b", NAME, "192.0.2.2"))
    running = world.start(*objects.index.results())
    running.update(*objects.put(kit.service("a", paused, "192.0.2.3")))
    world.put("web", "A", "192.0.2.99")
    writes = world.writes()
    running.update(*objects.put(kit.service("b", NAME, "192.0.2.4"))).wait(1300)
    running = world.start(*objects.index.results())
    assert (world.values("web"), world.writes()) == (["192.0.2.99"], writes)
    assert {problem.source for problem in running.told("Paused")} == {
        "Service/web/a",
        "Service/web/b",
    }
    running.update(*objects.put(kit.service("a", NAME, "192.0.2.3")))
    assert (world.values("web"), running.reasons()) == (["192.0.2.3", "192.0.2.4"], [])


def test_a_hand_edit_ends_with_the_pause_and_no_stranger_can_pause_a_name(world):
    objects, paused = kit.World(), NAME | {kit.OWN + "paused": "true"}
    running = world.start(*objects.put(kit.service("a", NAME, "192.0.2.1")))
    running.update(*objects.put(kit.service("x", paused, "192.0.2.7", namespace="other")))
    running.update(*objects.put(kit.service("a", NAME, "192.0.2.2")))
    assert world.values("web") == ["192.0.2.2"]
    running.update(*objects.put(kit.service("a", paused, "192.0.2.2")))
    world.put("web", "A", "192.0.2.99")
    running.update(*objects.put(kit.service("a", NAME, "192.0.2.2")))
    assert world.values("web") == ["192.0.2.2"]


def test_each_write_is_logged_with_its_objects_and_its_cause(world, caplog):
    caplog.set_level(logging.INFO)
    running = world.start(asks("a", "web", "192.0.2.1"), asks("b", "web", "192.0.2.2"))
    running.update(asks("b", "web", "192.0.2.3"))
    world.put("web", "A", "192.0.2.99")
    running.wait(700).update(gone("a"), gone("b"))
    entries = [entry for record in caplog.records for entry in getattr(record, "entries", ())]
    both = ["Service/default/a", "Service/default/b"]
    assert [(fields["cause"], fields["objects"]) for _, fields in entries] == [
        ("requested", both),
        ("object changed", both[1:]),
        ("zone differed", both),
        ("no longer requested", both),
    ]
    assert entries[1][0].endswith(" (object changed: Service/default/b)")


def test_two_clusters_that_list_each_other_stop_and_report_it(world):
    east, west = (
        world.start(asks("web", "web", address), ownerId=own, registry={"takeOverFrom": [other]})
        for own, other, address in (("east", "west", "192.0.2.1"), ("west", "east", "192.0.2.2"))
    )
    writes = world.writes()
    for running in (east, west, east, west):
        running.wait(700)
    assert (world.values("web"), world.writes()) == (["192.0.2.2"], writes)
    (problem,) = east.told("OtherOwner")
    assert "takeOverFrom has taken it" in problem.message


@pytest.mark.parametrize("label", ["a", "z"])
@pytest.mark.parametrize("values", [("192.0.2.1", "2001:db8::1"), (ELB,)])
def test_an_alias_to_a_new_dual_stack_name_gets_both_types_in_one_pass(world, label, values):
    target = together(*(asks("t", "m", value, alias="elb") for value in values))
    config = settings(ROUTE53 | {"aliasTargets": "aws", "aliasTypes": ["A", "AAAA"]})
    pipeline = Pipeline(config)
    pipeline.update([asks("s", label, "m.example.com.", alias="always"), target])
    report = pipeline.run_once()
    types = {s.type for s in world.zone.sets() if s.name == f"{label}.example.com."}
    assert (types, report.problems) == ({"A", "AAAA"}, [])


def test_a_running_controller_learns_of_an_adoption_when_the_old_object_goes(world):
    old, new = asks("one/web", "web", "192.0.2.1"), asks("two/web", "web", "192.0.2.2")
    running = world.start(old).update(new)
    world.start(old, new, options=Options(adopting=frozenset({"web.example.com."})))
    running.update(gone("one/web"), wait=5)
    assert (world.values("web"), running.reasons()) == (["192.0.2.2"], [])
    assert running.pipeline.progress(new).published == ["web.example.com."]


@pytest.mark.parametrize(
    ("key", "typo"),
    [
        (kit.KOPS + "external", kit.KOPS + "extrenal"),
        (kit.KOPS + "external", "dns.alpha.kuberentes.io/external"),
        (kit.EXT + "hostname", "protdns.io/hostname"),
        (kit.EXT + "hostname", "protodns.oi/hostname"),
        (kit.ALPHA + "hostname", "external-dns.alpha.kubernets.io/hostname"),
        (kit.KOPS + "external", kit.OWN + "hostname"),
        (kit.EXT + "hostname", kit.OWN + "hostname"),
        (kit.EXT + "hostname", kit.EXT + "hostnmae"),
    ],
)
def test_a_misspelt_name_key_is_reported_and_its_published_name_follows(world, key, typo):
    read = {"annotations": ["kops" if key in NAME else "external-dns"]}
    objects, misspelt = kit.World(**read), {typo: "web.example.com,new.example.com"}
    objects.put(kit.service("a", {key: "web.example.com"}, "192.0.2.1"))
    running = world.start(*objects.index.results(), controller=read)
    running.update(*objects.put(kit.service("a", misspelt, "192.0.2.1"))).wait(1300)
    assert (world.values("web"), world.values("new")) == (["192.0.2.1"], [])
    (problem,) = running.told("InvalidAnnotation")
    assert typo in problem.message
    objects.put(kit.service("a", misspelt, "192.0.2.2"))
    running = world.start(*objects.index.results(), controller=read).wait(1300)
    assert world.values("web") == ["192.0.2.2"]
    running.update(*objects.put(kit.service("a", {}, "192.0.2.2")))
    assert (world.values("web"), running.reasons()) == ([], [])


@pytest.mark.parametrize("typo", ["external-dns.alpha.kubernets.io/target", kit.EXT + "trget"])
@pytest.mark.parametrize("balancer", [(), ("10.0.0.5",), ("192.0.2.1",)])
def test_a_mistyped_target_key_neither_moves_nor_deletes_its_name(world, typo, balancer):
    read, name = {"annotations": ["external-dns"]}, kit.ext(hostname="web.example.com")
    objects = kit.World(**read)
    objects.put(kit.service("a", name | kit.ext(target="198.51.100.1"), *balancer))
    running = world.start(*objects.index.results(), controller=read)
    running.update(*objects.put(kit.service("a", name | {typo: "198.51.100.1"}, *balancer)))
    assert running.wait(400).told("UnsupportedAnnotation")
    assert world.values("web") == ["198.51.100.1"]


@pytest.mark.parametrize("typo", ["external-dns.alpha.kubernets.io/target", kit.EXT + "trget"])
@pytest.mark.parametrize("kind", ["Gateway", "Service"])
def test_a_mistyped_target_key_moves_no_name_that_refers_to_its_object(world, typo, kind):
    def referred(key):
        annotations = {key: "198.51.100.1"}
        if kind == "Gateway":
            return kit.gateway("g", "192.0.2.1", annotations=annotations)
        return kit.service("g", annotations, "192.0.2.1")

    read, reference = {"annotations": ["external-dns"]}, {kit.OWN + "target-ref": "Service/g"}
    objects = kit.World(**read)
    if kind == "Gateway":
        objects.put(kit.route(["web.example.com"], {"name": "g"}))
    else:
        objects.put(kit.service("a", kit.ext(hostname="web.example.com") | reference))
    objects.put(referred(kit.EXT + "target"))
    running = world.start(
        *objects.index.results(), controller=read | {"sources": ["gateway", "service"]}
    )
    [problem] = running.update(*objects.put(referred(typo))).wait(700).told("BrokenReference")
    assert typo in problem.message
    assert world.values("web") == ["198.51.100.1"]


def test_a_typo_of_a_key_that_a_gateway_does_not_read_holds_no_name(world):
    read, typo = {"annotations": ["external-dns"]}, {kit.EXT + "acess": "public"}
    objects = kit.World(**read)
    objects.put(kit.gateway("g", "192.0.2.1"), kit.route(["web.example.com"], {"name": "g"}))
    running = world.start(*objects.index.results(), controller=read | {"sources": ["gateway"]})
    running.update(*objects.put(kit.gateway("g", "192.0.2.2", annotations=typo)))
    assert world.values("web") == ["192.0.2.2"]


def test_a_gateway_s_unknown_key_deletes_no_name_of_its_routes(world):
    objects = kit.World()
    objects.put(kit.gateway("g", "192.0.2.1"), kit.route(["web.example.com"], {"name": "g"}))
    read = {"sources": ["gateway"]}
    running = world.start(*objects.index.results(), controller=read)
    mistyped = kit.gateway("g", "192.0.2.2", annotations={kit.OWN + "veiw": "internal"})
    assert running.update(*objects.put(mistyped)).wait(1300).told("InvalidAnnotation")
    assert world.values("web") == ["192.0.2.2"]
