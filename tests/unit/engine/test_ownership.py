"""Adoption, other owners, namespaces and merges."""

import pytest

from protodns.engine.client import Options
from protodns.model.problems import Reason
from tests.unit.engine.kit import (
    ELB,
    OWNER,
    asks,
    broken,
    contents,
    gone,
    published,
    together,
)

WEB = asks("web", "web", "192.0.2.1")
OLD, YOUNG = "2020-01-01T00:00:00Z", "2024-01-01T00:00:00Z"
THEIR_MARKER = ("_protodns.web", "TXT", '"protodns=1 o=them t=A"')
THEIR_EXTERNAL = ("a-web", "TXT", '"heritage=external-dns,external-dns/owner=them"')
PLACEHOLDER = ("web", "A", "203.0.113.123")
SAME, OTHER = ("web", "A", "192.0.2.1"), ("web", "A", "192.0.2.9")

# What is found, and the problem under `matching` and under `always`. None: the name is taken.
ADOPTION = {
    "placeholder": ([PLACEHOLDER], None, None),
    "both placeholders": ([PLACEHOLDER, ("web", "AAAA", "fd00:dead:add::")], None, None),
    "placeholder with a marker": ([PLACEHOLDER, THEIR_MARKER], None, None),
    "placeholder of external-dns": ([PLACEHOLDER, THEIR_EXTERNAL], None, None),
    "same values": ([SAME], None, None),
    "overlapping values": ([("web", "A", "192.0.2.1", "192.0.2.9")], None, None),
    "other values": ([OTHER], "UnmarkedRecord", None),
    "a CNAME": ([("web", "CNAME", "pages.example.net.")], "UnmarkedRecord", None),
    "another owner": ([SAME, THEIR_MARKER], "OtherOwner", "OtherOwner"),
    "another external-dns": ([SAME, THEIR_EXTERNAL], "OtherOwner", "OtherOwner"),
    "a later version": (
        [SAME, ("_protodns.web", "TXT", f'"protodns=2 o={OWNER} t=A"')],
        "OtherOwner",
        "OtherOwner",
    ),
    "an encrypted marker": ([SAME, ("a-web", "TXT", f'"{"Qk9P" * 30}"')], *["OtherOwner"] * 2),
}


@pytest.mark.parametrize("case", ADOPTION)
@pytest.mark.parametrize("rule", ["matching", "always"])
def test_adoption(world, case, rule):
    found, *problems = ADOPTION[case]
    problem = problems[rule == "always"]
    for record in found:
        world.put(*record)
    before = contents(world.zone)
    running = world.start(WEB, registry={"adopt": rule})
    if problem:
        assert (running.reasons(), world.writes()) == ([problem], 0)
        assert running.update(gone("web")).reasons() == []
        assert contents(world.zone) == before
        return
    assert (running.reasons(), world.writes()) == ([], 1)
    assert (world.values("web"), world.values("web", "AAAA")) == (["192.0.2.1"], [])
    assert f"o={OWNER} t=A " in world.marker("web")
    running.update(gone("web"))
    assert contents(world.zone) == {}


def test_a_record_with_a_routing_policy_is_left_alone(world):
    world.put(*SAME, set_id="blue", Weight=10)
    running = world.start(WEB, registry={"adopt": "always"})
    assert (running.reasons(), world.writes()) == (["RoutingPolicy"], 0)


def test_a_cname_never_replaces_a_foreign_record_of_another_kind(world):
    world.put("web", "MX", "10 mail.example.net.")
    running = world.start(WEB, registry={"adopt": "always"})
    running.update(asks("web", "web", "lb.example.net."))
    assert (running.reasons(), world.values("web")) == (["TypeConflict"], ["192.0.2.1"])


def test_name_conflict_across_two_owners(world):
    world.start(WEB, ownerId="first")
    running = world.start(asks("web", "web", "192.0.2.2"))
    assert world.values("web") == ["192.0.2.1"]
    assert "belongs to the owner 'first'" in running.told("OtherOwner")[0].message
    world.start(ownerId="first")
    assert running.wait(600).reasons() == []
    assert world.values("web") == ["192.0.2.2"]


def test_migration_takes_only_the_names_and_types_that_are_wanted(world):
    text = asks("web", "web", '"v=1"', type="TXT")
    world.start(together(WEB, text), asks("b", "b", "192.0.2.2"), ownerId="default")
    running = world.start(WEB, registry={"takeOverFrom": ["default"]})
    assert f"o={OWNER} t=A " in world.marker("web")
    running.update(gone("web"))
    assert "o=default" in world.marker("b")
    assert (world.values("b"), world.values("web", "TXT")) == (["192.0.2.2"], ['"v=1"'])


DERIVED = {"is_owner_derived": True}


def test_a_derived_owner_takes_a_name_from_another_once_per_start(world):
    def start(uid, address):
        return world.start(asks("web", "web", address), ownerId=f"k8s-uid-{uid}", kops=DERIVED)

    first, second = start(1, "192.0.2.1"), start(2, "192.0.2.2")
    assert (first.wait(700).reasons(), second.wait(700).reasons()) == (["OtherOwner"], [])
    assert world.values("web") == ["192.0.2.2"]


def test_a_derived_owner_takes_nothing_from_a_named_one(world):
    world.start(WEB)
    running = world.start(WEB, ownerId="k8s-uid-1", kops=DERIVED)
    assert running.reasons() == ["OtherOwner"]


def test_name_conflict_the_incumbent_keeps_the_name_and_the_other_is_told(world):
    young = asks("b/app", "app", "192.0.2.2", created=YOUNG)
    old = asks("a/app", "app", "192.0.2.1", created=OLD)
    world.start(young).update(old)
    running = world.start(old, young)
    (problem,) = running.told("OtherNamespace")
    assert (problem.source, world.values("app")) == ("Service/a/app", ["192.0.2.2"])
    assert "held by Service/b/app" in problem.message
    running.update(gone("b/app"), wait=28)
    assert world.values("app") == ["192.0.2.2"]
    assert running.wait(5).reasons() == []
    assert world.values("app") == ["192.0.2.1"]


def test_with_no_incumbent_the_oldest_object_wins(world):
    world.start(
        asks("a/app", "app", "192.0.2.1", created=YOUNG),
        asks("b/app", "app", "192.0.2.2", created=OLD),
    )
    assert world.values("app") == ["192.0.2.2"]


def test_a_broken_incumbent_keeps_its_name_across_a_restart(world):
    world.start(asks("a/app", "app", "192.0.2.1"))
    running = world.start(broken("a/app", Reason.INVALID_NAME), asks("b/app", "app", "192.0.2.2"))
    assert (world.values("app"), len(running.told("OtherNamespace"))) == (["192.0.2.1"], 1)


def test_namespaces_are_merged_on_request(world):
    outcomes = asks("a/app", "app", "192.0.2.1"), asks("b/app", "app", "192.0.2.2")
    assert world.start(*outcomes, controller={"mergeNamespaces": True}).reasons() == []
    assert world.values("app") == ["192.0.2.1", "192.0.2.2"]


def test_namespace_domains_and_reserved_names(world):
    domains = {"shop": ["shop.example.com"], "*": []}
    running = world.start(
        asks("shop/a", "a.shop", "192.0.2.1"),
        asks("shop/b", "b", "192.0.2.1"),
        asks("other/c", "c.shop", "192.0.2.1"),
        asks("shop/d", "api.c1", "192.0.2.1"),
        asks("shop/e", "e.shop", '"heritage=external-dns,external-dns/owner=x"', type="TXT"),
        controller={"namespaceDomains": domains},
    )
    assert {name for name, _ in contents(world.zone)} == {
        "a.shop.example.com.",
        "_protodns.a.shop.example.com.",
    }
    assert [(p.source[-1], p.reason) for p in running.pipeline.problems()] == [
        ("c", "DomainNotAllowed"),
        ("b", "DomainNotAllowed"),
        ("d", "ReservedName"),
        ("e", "ReservedName"),
    ]


@pytest.mark.parametrize("has_other_problem", [False, True])
def test_names_outside_a_namespaces_domains_go_once_released(world, has_other_problem):
    inside = asks("shop/a", "a.shop", "192.0.2.1")
    one, two = (asks("shop/a", label, "192.0.2.1") for label in ("one", "two"))
    world.start(together(inside, one, two))
    asked = together(inside, one, two)
    now = broken("shop/a", Reason.INVALID_ANNOTATION) if has_other_problem else asked
    narrowed = {"namespaceDomains": {"shop": ["shop.example.com"]}}
    assert len(world.start(now, controller=narrowed).told(Reason.HELD)) == 2
    assert len(published(world.zone)) == 3
    world.start(now, controller=narrowed, options=Options(release_held=True))
    assert published(world.zone) == {"a.shop.example.com."}


def test_duplicate_values_are_merged_with_the_lowest_ttl(world):
    world.start(asks("a", "@", "10.0.0.5", ttl=30), asks("b", "@", "10.0.0.5", "10.0.0.6"))
    assert world.zone.get("example.com", "A")[2:4] == (30, ("10.0.0.5", "10.0.0.6"))


def test_a_last_resort_is_used_only_while_there_is_nothing_else(world):
    running = world.start(WEB, asks("lost", "web", "192.0.2.2", last_resort=True))
    assert world.values("web") == ["192.0.2.1"]
    running.update(gone("web"))
    assert world.values("web") == ["192.0.2.2"]


def test_between_a_cname_and_addresses_what_is_published_wins(world):
    alias = asks("lb", "web", "lb.example.net.")
    running = world.start(WEB, alias)
    assert [p.source for p in running.told("TypeConflict")] == ["Service/default/lb"]
    running.update(gone("web")).update(WEB, asks("lb2", "web", "a.example.net.", created=OLD))
    assert world.values("web", "CNAME") == ["lb.example.net."]
    assert len(running.told("TypeConflict")) == 2


def test_an_alias_leaves_room_for_other_types(world):
    mail = asks("mail", "@", "10 mail.example.net.", type="MX")
    assert world.start(asks("web", "@", ELB, alias="elb"), mail).reasons() == []
    assert world.zone.get("example.com", "A").alias
    assert world.values("@", "MX") == ["10 mail.example.net."]


def test_type_change_is_one_transaction_and_ownership_is_never_lost(world):
    running = world.start(WEB)
    turns = [
        (asks("web", "web", "lb.example.net."), "CNAME"),
        (asks("web", "web", ELB, alias="elb"), "A,AAAA"),
        (asks("web", "web", "lb.example.net."), "CNAME"),
        (asks("web", "web", '"one"', type="TXT"), "TXT"),
        (asks("web", "web", '"two"', type="TXT"), "TXT"),
        (WEB, "A"),
    ]
    for count, (outcome, types) in enumerate(turns, 2):
        running.update(outcome)
        assert ",".join(sorted(s.type for s in world.zone.sets("web.example.com"))) == types
        assert f" t={types} " in world.marker("web")
        assert world.writes() == count


def test_registry_name_for_a_wildcard_is_distinct_and_reads_back(world):
    outcomes = asks("a", "*.apps", "192.0.2.1"), asks("b", "wildcard.apps", "192.0.2.2")
    world.start(*outcomes)
    assert len(contents(world.zone)) == 4
    running = world.start(*outcomes)
    assert (running.reasons(), world.writes()) == ([], 1)
    running.update(gone("a"))
    assert published(world.zone) == {"wildcard.apps.example.com."}
    assert len(contents(world.zone)) == 2


def test_too_many_values_are_cut_to_a_stable_subset(world):
    addresses = [f"10.0.{i // 250}.{i % 250}" for i in range(600)]
    running = world.start(asks("web", "web", *addresses))
    first = set(world.values("web"))
    assert running.reasons() == ["TooManyValues"]
    assert 50 < len(first) < 600
    running.update(asks("web", "web", *addresses, "10.9.9.9", "10.9.9.8"))
    assert len(first - set(world.values("web"))) <= 2


def test_the_apex_ns_is_never_written(world):
    world.aws.add_zone("example.org")
    apex = asks("ns", "example.org.", "ns.example.net.", type="NS")
    running = world.start(apex, registry={"adopt": "always"})
    assert (running.reasons(), world.writes()) == (["UnsupportedRecord"], 0)
