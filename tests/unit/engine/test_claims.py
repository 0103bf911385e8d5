"""Claims on the name that a record hangs from, handovers, and what `protodns adopt` plans."""

import pytest

from protodns.engine.pipeline import Options
from tests.unit.engine.kit import asks, broken, full, gone

WEIGHT = (("aws-weight", "1"),)


def token(identity, label, value="token"):
    return asks(identity, label, f'"{value}"', type="TXT")


def weighted(identity, address, **more):
    return asks(identity, "www", address, set_identifier=identity[0], properties=WEIGHT, **more)


def addresses(world, label="www"):
    sets = (s for s in world.zone.sets() if (s.name, s.type) == (full(label), "A"))
    return sorted(value for found in sets for value in found.values)


def adopting(*labels):
    return Options(adopting=frozenset(map(full, labels)))


def test_an_underscore_name_keeps_other_namespaces_from_the_name_above(world):
    running = world.start(token("a/acme", "_acme-challenge.shop"))
    running.update(asks("b/shop", "shop", "192.0.2.2"))
    assert (world.values("shop"), running.reasons()) == ([], ["OtherNamespace"])


def test_the_proof_for_a_wildcard_is_its_namespaces(world):
    proof = "_acme-challenge.apps"
    running = world.start(asks("a/all", "*.apps", "192.0.2.1"), token("b/acme", proof, "b"))
    assert not world.values(proof, "TXT")
    running.update(token("a/acme", proof, "a"))
    assert world.values(proof, "TXT") == ['"a"']


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_name_from_before_the_rule_is_held_and_follows_its_object(world, is_adopted):
    world.start(token("a/acme", "_acme-challenge.www"))
    world.put("www", "A", "192.0.2.50")
    changed = token("a/acme", "_acme-challenge.www", "new")
    assert world.start(changed).wait(90).reasons() == ["Held"]
    assert world.values("_acme-challenge.www", "TXT") == ['"new"']
    if is_adopted:
        world.once(changed, options=adopting("_acme-challenge.www"))
    world.once(changed, options=Options(release_held=True))
    assert bool(world.values("_acme-challenge.www", "TXT")) == is_adopted


def test_a_wildcard_does_not_answer_for_the_api(world):
    api = asks("kube-system/api", "api.internal.c1", "10.0.0.1")
    running = world.start(api, asks("a/all", "*.c1", "192.0.2.1"))
    assert running.reasons() == ["ReservedName"]
    running.update(asks("kube-system/public", "api.c1", "192.0.2.9"), wait=700)
    assert running.reasons() == []


def test_routed_sets_go_to_another_namespace_only_after_the_handover(world):
    running = world.start(weighted("a/web", "192.0.2.1"))
    running.update(weighted("b/web", "192.0.2.2"))
    running.update(gone("a/web"), wait=20)
    assert addresses(world) == ["192.0.2.1"]
    running.update(weighted("a/web", "192.0.2.3"), wait=60)
    running.update(gone("a/web"), wait=20)
    assert addresses(world) == ["192.0.2.3"]
    running.wait(15)
    assert addresses(world) == ["192.0.2.2"]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("is_gone", [False, True])
def test_only_adoption_takes_a_retained_name_and_only_once(world, is_routed, is_gone):
    ask = weighted if is_routed else lambda who, to, **more: asks(who, "www", to, **more)
    first, second = ask("a/web", "192.0.2.1", retain=True), ask("b/web", "192.0.2.2")
    world.start(first)
    objects = [second] if is_gone else [first, second]
    world.start(*objects).wait(120)
    assert addresses(world) == ["192.0.2.1"]
    for options in (adopting("www"), adopting("www"), Options()):
        world.once(*objects, options=options)
        assert addresses(world) == ["192.0.2.2"]


def test_a_drop_in_learns_its_clusters_name_from_kube_system(world):
    running = world.start(
        asks("kube-system/api", "api.internal.k8s", "10.0.0.1"),
        *(
            asks(f"a/{n}", n, "192.0.2.1")
            for n in ("api.internal.k8s", "api.k8s", "api.internal.x")
        ),
        cluster="cluster.invalid",
        controller={
            "annotations": ["external-dns"],
            "readAs": "external-dns",
            "mergeNamespaces": True,
        },
    )
    assert addresses(world, "api.internal.k8s") == ["10.0.0.1"]
    assert addresses(world, "api.k8s") == []
    assert addresses(world, "api.internal.x") == ["192.0.2.1"]
    assert running.reasons() == ["ReservedName"]


def test_adopt_keeps_a_held_claim_for_its_holder(world):
    mine, other = token("team/d", "_dmarc", "reject"), token("tenant/d", "_dmarc", "none")
    world.start(mine, controller={"namespaceDomains": {"team": ["example.com"]}})
    world.put("www", "A", "192.0.2.1")
    assert "Held" in world.start(mine, other).wait(5).reasons()
    world.start(mine, other, options=Options(adopting=frozenset({full("_dmarc")}))).wait(5)
    assert world.values("_dmarc", "TXT") == ['"reject"']


def test_a_txt_added_by_hand_does_not_put_an_mx_in_doubt(world):
    mail = asks("team/m", "mail", "10 mx.example.net.", type="MX")
    world.start(mail)
    world.put("mail", "TXT", '"verify"')
    assert not world.start(mail, options=Options(release_held=True)).wait(5).reasons()
    assert world.values("mail", "MX")


def test_a_handover_takes_its_time_after_a_lost_address(world):
    running = world.start(asks("team/web", "web", "192.0.2.1"))
    running.update(asks("tenant/web", "web", "192.0.2.2"))
    running.update(broken("team/web", "NoAddress", "web"), wait=40)
    assert running.update(gone("team/web"), wait=25) and addresses(world, "web") == ["192.0.2.1"]
    assert running.wait(10) and addresses(world, "web") == ["192.0.2.2"]


ELSEWHERE = "lb.example.net."


def test_one_team_may_put_the_zones_wildcard_behind_a_load_balancers_name(world):
    world.put("mail", "A", "192.0.2.50")
    running = world.start(asks("a/all", "*", ELSEWHERE), asks("b/shop", "shop", "192.0.2.2"))
    assert (world.values("*", "CNAME"), running.reasons()) == ([ELSEWHERE], [])


def test_the_zones_wildcard_follows_its_object_from_an_address_to_a_name(world):
    running = world.start(asks("a/all", "*", "192.0.2.1"), asks("b/shop", "shop", "192.0.2.2"))
    running.update(asks("a/all", "*", ELSEWHERE), wait=90)
    assert (world.values("*"), world.values("*", "CNAME")) == ([], [ELSEWHERE])


def test_a_claim_and_a_delegation_above_it_do_not_block_each_other(world):
    delegation = asks("green/zone", "pages", "ns1.example.net.", type="NS")
    running = world.start(asks("store/all", "*.pages", "192.0.2.1"), delegation)
    assert (world.values("*.pages"), world.values("pages", "NS")) == (["192.0.2.1"], [])
    assert running.reasons() == ["OtherNamespace"]
