"""external-dns's markers: reading every layout, taking over, and writing them for a rollback."""

import pytest

from tests.standins.route53_zone import Alias
from tests.unit.engine.kit import ELB, OWNER, asks, contents, gone, published

WEB = asks("web", "www", "192.0.2.1", dialect="external-dns")
ELB_ALIAS = Alias(ELB, "Z35SXDOTRQ7X7K", True)

# The settings, the managed name, and where external-dns keeps its marker.
LAYOUTS = {
    "current": ({}, "www", "a-www"),
    "legacy": ({}, "www", "www"),
    "prefix": ({"txtPrefix": "p-"}, "www", "p-a-www"),
    "legacy prefix": ({"txtPrefix": "p-"}, "www", "p-www"),
    "suffix": ({"txtSuffix": "-s"}, "www", "a-www-s"),
    "template": ({"txtPrefix": "%{record_type}-p."}, "www", "a-p.www"),
    "apex": ({"txtPrefix": "%{record_type}-p."}, "@", "a-p"),
    "wildcard": ({}, "*", "a-*"),
    "wildcard replacement": ({"wildcardReplacement": "w"}, "*", "a-w"),
}


def payload(owner=OWNER, resource="service/default/web"):
    return f'"heritage=external-dns,external-dns/owner={owner},external-dns/resource={resource}"'


def start(world, *outcomes, take_over=(), **layout):
    return world.start(
        *outcomes,
        registry={"externalDns": layout, "takeOverFrom": list(take_over)},
        controller={"annotations": ["external-dns"]},
    )


def markers(world):
    return {
        name.removesuffix(".example.com."): (found.ttl, *found.values)
        for (name, kind), found in contents(world.zone).items()
        if kind == "TXT" and not name.startswith("_protodns")
    }


@pytest.mark.parametrize("case", LAYOUTS)
class TestEveryLayout:
    @pytest.fixture(autouse=True)
    def _case(self, world, case):
        self.layout, self.label, self.location = LAYOUTS[case]
        self.wanted = asks("web", self.label, "192.0.2.2", dialect="external-dns")
        world.put(self.label, "A", "192.0.2.1", ttl=30)

    def test_with_our_owner_id_it_is_ours_and_its_marker_stays(self, world):
        world.put(self.location, "TXT", payload())
        running = start(world, self.wanted, **self.layout)
        assert world.values(self.label) == ["192.0.2.2"]
        assert world.values(self.location, "TXT") == [payload()]
        running.update(gone("web"))
        assert contents(world.zone) == {}

    def test_deleting_what_is_not_there_never_happens(self, world):
        world.put(self.location, "TXT", payload(), ttl=17)
        start(world, **self.layout)
        assert (contents(world.zone), world.writes()) == ({}, 1)

    def test_with_another_owner_id_it_is_left_alone(self, world):
        world.put(self.location, "TXT", payload("them"))
        running = start(world, self.wanted, **self.layout)
        assert running.reasons() == ["OtherOwner"]
        running.update(gone("web"))
        assert world.writes() == 0


def test_migration_deletes_nothing_of_the_former_owner(world):
    for label in ("www", "b"):
        world.put(label, "A", "192.0.2.9")
        world.put(f"a-{label}", "TXT", payload("default"))
    world.put("www", "MX", "10 mail.example.net.")
    world.put("mx-www", "TXT", payload("default"))
    start(world, WEB, take_over=["default"])
    assert (world.values("www"), world.values("b")) == (["192.0.2.1"], ["192.0.2.9"])
    assert world.values("www", "MX") == ["10 mail.example.net."]
    assert set(markers(world)) == {"a-b", "mx-www"}


def test_the_namespace_in_the_marker_is_the_incumbent(world):
    world.put("www", "A", "192.0.2.1")
    world.put("a-www", "TXT", payload())
    start(world, WEB, asks("elder/web", "www", "192.0.2.2", created="2001-01-01T00:00:00Z"))
    assert world.values("www") == ["192.0.2.1"]


@pytest.mark.parametrize("resource", ["ingress/default/web", "httpproxy/default/web"])
def test_a_name_from_a_kind_that_is_not_read_is_held(world, resource):
    world.put("www", "A", "192.0.2.1")
    world.put("a-www", "TXT", payload(resource=resource))
    assert (start(world).reasons(), world.writes()) == (["Held"], 0)


def test_a_marker_that_names_no_object_holds_an_unwanted_name_and_no_wanted_one(world):
    for label in ("www", "old"):
        world.put(label, "A", "192.0.2.9")
        world.put(f"a-{label}", "TXT", payload().partition(",external-dns/resource")[0] + '"')
    (held,) = start(world, WEB).told("Held")
    assert (held.name, "names no object" in held.message) == ("old.example.com.", True)
    assert (world.values("www"), world.values("old")) == (["192.0.2.1"], ["192.0.2.9"])


@pytest.mark.parametrize("other", ["a-first", "z-last"])
def test_a_marker_with_two_owners_is_foreign(world, other):
    world.put("www", "A", "192.0.2.1", "192.0.2.2")
    world.put("a-www", "TXT", payload(), payload(other))
    running = start(world, WEB)
    assert "several owners" in running.told("OtherOwner")[0].message
    running.update(gone("web"))
    assert world.writes() == 0


def test_an_untyped_marker_takes_neither_mail_nor_other_text_with_it(world):
    world.put("@", "A", "192.0.2.1")
    world.put("@", "MX", "10 mail.example.net.")
    world.put("@", "TXT", payload(), '"v=spf1 -all"')
    start(world)
    assert {key[1]: found.values for key, found in contents(world.zone).items()} == {
        "MX": ("10 mail.example.net.",),
        "TXT": ('"v=spf1 -all"',),
    }


def test_another_owners_untyped_marker_is_not_replaced_by_our_text(world):
    world.put("www", "A", "192.0.2.1")
    world.put("www", "TXT", payload("them"))
    running = start(world, asks("web", "www", '"ours"', type="TXT"))
    assert (running.reasons(), world.writes()) == (["OtherOwner"], 0)


def test_a_foreign_marker_that_appears_beside_our_name_stays(world):
    start(world, WEB)
    world.put("a-www", "TXT", payload("them"))
    start(world, WEB).update(gone("web"))
    assert set(contents(world.zone)) == {("a-www.example.com.", "TXT")}


def test_a_name_that_external_dns_takes_after_our_read_is_not_adopted(world):
    running = start(world)
    world.put("www", "A", "192.0.2.1")
    world.put("a-www", "TXT", payload("them"))
    assert running.update(WEB).reasons() == ["OtherOwner"]
    assert world.marker("www") == ""


def test_a_marker_for_the_apex_ns_owns_nothing(world):
    world.put("ns-p", "TXT", payload())
    assert (start(world, txtPrefix="%{record_type}-p.").reasons(), world.writes()) == ([], 0)


def test_kops_placeholders_stay_until_something_asks_for_their_names(world):
    world.put("kops-controller.internal.c1", "A", "203.0.113.123")
    world.put("kops-controller.internal.c1", "TXT", payload().rpartition(",")[0] + '"')
    assert (start(world).reasons(), world.writes()) == ([], 0)


@pytest.mark.parametrize("location", ["cname-www", "a-www"])
def test_an_alias_is_owned_under_either_name(world, location):
    world.zone.put("www.example.com", "A", alias=ELB_ALIAS)
    world.put(location, "TXT", payload())
    start(world)
    assert contents(world.zone) == {}


def test_an_aliass_marker_goes_when_it_becomes_an_address(world):
    for kind in ("A", "AAAA"):
        world.zone.put("www.example.com", kind, alias=ELB_ALIAS)
    world.put("cname-www", "TXT", payload())
    start(world, WEB)
    assert (markers(world), world.zone.get("www.example.com", "AAAA")) == ({}, None)


def test_none_is_written_by_default(world):
    start(world, WEB)
    assert (published(world.zone), markers(world)) == ({"www.example.com."}, {})


@pytest.mark.parametrize(
    ("layout", "outcome", "locations"),
    [
        ({}, WEB, ["a-www"]),
        ({"legacy": True}, WEB, ["a-www", "www"]),
        ({"legacy": True}, asks("web", "www", "2001:db8::1"), ["aaaa-www"]),
        ({"legacy": True}, asks("web", "www", "lb.example.net."), ["cname-www"]),
        ({"legacy": True}, asks("web", "a-www", "192.0.2.1"), ["a-a-www"]),
        ({"legacy": True, "txtPrefix": "p-"}, WEB, ["p-a-www", "p-www"]),
        ({"txtSuffix": "-s"}, WEB, ["a-www-s"]),
        ({"txtPrefix": "%{record_type}-p."}, asks("web", "@", "192.0.2.1"), ["a-p"]),
        ({}, asks("web", "@", "192.0.2.1"), []),
        ({}, asks("web", "x" * 62, "192.0.2.1"), []),
        ({}, asks("web", "www", ELB, alias="elb"), ["a-www", "aaaa-www"]),
        ({"legacy": True}, asks("web", "www", ELB, alias="elb"), ["cname-www", "www", "aaaa-www"]),
    ],
)
def test_write_is_byte_for_byte(world, layout, outcome, locations):
    text = (
        '"heritage=external-dns,external-dns/owner=kops-c1.example.com,'
        'external-dns/resource=service/default/web"'
    )
    config = {"registry": {"externalDns": {"write": True, **layout}}}
    config["controller"] = {"annotations": ["kops", "external-dns"]}
    world.start(outcome, **config)
    assert markers(world) == dict.fromkeys(locations, (300, text))
    running = world.start(outcome, **config)
    assert (running.reasons(), world.writes()) == ([], 1)
    running.update(gone("web"))
    assert contents(world.zone) == {}


def test_written_markers_follow_a_type_change(world):
    running = start(world, WEB, write=True, legacy=True)
    running.update(asks("web", "www", "lb.example.net.", dialect="external-dns"))
    assert set(markers(world)) == {"cname-www"}
    running.update(WEB)
    assert (set(markers(world)), world.writes()) == ({"a-www", "www"}, 3)


def test_the_untyped_marker_of_a_name_that_looks_typed_claims_no_other_name(world):
    world.put("a-team", "A", "192.0.2.5")
    world.put("a-team", "TXT", payload())
    world.put("team", "A", "192.0.2.6")
    start(world, WEB)
    assert world.values("team") == ["192.0.2.6"]
