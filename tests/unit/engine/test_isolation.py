"""No object harms a name that is not its own."""

import tracemalloc

import pytest
from msgspec.structs import replace

from protodns.engine.pipeline import Options
from protodns.model.errors import InvalidInput
from protodns.planner.objects.admission import Admission, NamespaceQuota
from protodns.providers.errors import Rejected
from tests.unit.engine.kit import OWNER, asks, contents, full, gone, published, settings, together

IP, OTHER_IP = "192.0.2.1", "192.0.2.2"
BASTION = {"records": [{"name": "bastion.example.com", "targets": [IP]}]}


def delegates(identity, label):
    return asks(identity, label, "ns.example.net.", type="NS")


def external_marker(owner):
    return f'"heritage=external-dns,external-dns/owner={owner}"'


def has(world, label, kind):
    return (full(label), kind) in contents(world.zone)


class TestTheControlPlane:
    @pytest.mark.parametrize("namespace", ["tenant", "kube-system"])
    @pytest.mark.parametrize(
        "label", ["c1", "internal.c1", "api.c1", "api.internal.c1", "_tcp.internal.c1", "bastion"]
    )
    def test_nobody_delegates_at_or_above_it(self, world, namespace, label):
        running = world.start(delegates(f"{namespace}/x", label), bootstrap=BASTION)
        assert (running.reasons(), has(world, label, "NS")) == (["ReservedName"], False)

    @pytest.mark.parametrize(
        "label",
        ["x.api.c1", "*.etcd-a.internal.c1", "*.internal.c1", "*._tcp.internal.c1", "a.bastion"],
    )
    def test_only_kube_system_has_names_below_or_over_it(self, world, label):
        running = world.start(asks("tenant/x", label, IP), bootstrap=BASTION)
        assert (running.reasons(), world.values(label)) == (["ReservedName"], [])
        assert running.update(gone("tenant/x"), asks("kube-system/x", label, IP)).reasons() == []
        assert world.values(label) == [IP]

    @pytest.mark.parametrize("label", ["db.internal.c1", "*.c1", "*.apps.internal.c1", "c1"])
    def test_ordinary_names_beside_it_stay_allowed(self, world, label):
        assert world.start(asks("tenant/x", label, IP)).reasons() == []
        assert world.values(label) == [IP]

    def test_a_static_record_above_the_cluster_reserves_nothing_below_it(self, world):
        static = {"records": [{"name": "example.com", "targets": [IP]}]}
        assert world.start(asks("tenant/x", "shop", IP), bootstrap=static).reasons() == []

    def test_a_delegation_that_an_earlier_release_wrote_is_held_until_released(self, world):
        result = delegates("tenant/x", "internal.c1")
        world.start(result, cluster="other.example.com", ownerId=OWNER)
        assert has(world, "internal.c1", "NS")
        assert world.start(result).told("Held")
        assert has(world, "internal.c1", "NS")
        world.start(result, options=Options(release_held=True))
        assert not has(world, "internal.c1", "NS")

    def test_but_not_unasked_if_it_leads_to_our_own_zone(self, world):
        result = delegates("kube-system/x", "c1")
        world.start(result, cluster="other.example.com", ownerId=OWNER)
        world.aws.add_zone("c1.example.com")
        assert world.start(result).reasons() == ["Held", "ReservedName"]
        assert has(world, "c1", "NS")


class TestDelegations:
    SHOP, TEAM = asks("shop/web", "shop.team", IP), delegates("tenant/x", "team")

    @pytest.mark.parametrize("at_once", [True, False], ids=["at once", "later"])
    def test_not_above_another_namespaces_name(self, world, at_once):
        running = world.start(self.SHOP, *([self.TEAM] if at_once else [])).update(self.TEAM)
        assert (running.reasons(), has(world, "team", "NS")) == (["OtherNamespace"], False)
        assert running.update(gone("shop/web"), wait=5).reasons() == []
        assert has(world, "team", "NS")

    def test_naming_it_as_the_name_server_does_not_help(self, world):
        glued = asks("tenant/x", "team", "shop.team.example.com.", type="NS")
        assert world.start(self.SHOP).update(glued).reasons() == ["OtherNamespace"]

    def test_nor_above_a_name_that_was_retained(self, world):
        running = world.start(asks("shop/web", "shop.team", IP, retain=True))
        assert running.update(gone("shop/web"), self.TEAM).reasons() == ["OtherNamespace"]

    def test_not_above_another_owners_name_or_marker(self, world):
        world.start(self.SHOP, ownerId="them")
        world.put("a-other", "TXT", external_marker("them"))
        running = world.start(self.TEAM, delegates("tenant/y", "a-other"))
        assert len(running.told("OtherOwner")) == 2

    @pytest.mark.parametrize("label", ["team", "mail.team"])
    def test_not_at_or_above_a_record_made_by_hand(self, world, label):
        world.put(label, "A", IP)
        assert (world.start(self.TEAM).reasons(), world.writes()) == (["UnmarkedRecord"], 0)

    def test_above_its_own_glue_and_beside_a_similar_name(self, world):
        glue = asks("tenant/x", "ns.team", IP)
        delegation = asks("tenant/x", "team", "ns.team.example.com.", type="NS")
        running = world.start(glue, asks("shop/web", "myteam", IP))
        assert running.update(together(glue, delegation)).reasons() == []
        assert has(world, "team", "NS")

    def test_a_name_below_one_is_told_and_is_published_when_it_goes(self, world):
        running = world.start(self.TEAM).update(self.SHOP)
        assert running.reasons() == ["NoZone"]
        assert running.update(gone("tenant/x"), wait=3).reasons() == []
        assert world.values("shop.team") == [IP]


class TestAdoption:
    def test_hand_made_mail_records_outlive_an_object_that_repeats_them(self, world):
        world.put("@", "TXT", '"v=spf1 -all"', '"site-verification"')
        world.put("@", "MX", "10 a.example.net.", "20 b.example.net.")
        before = contents(world.zone)
        spf = asks("mail", "@", '"v=spf1 -all"', type="TXT")
        running = world.start(together(spf, asks("mail", "@", "10 a.example.net.", type="MX")))
        assert running.reasons() == []
        more = asks("mail", "@", "10 a.example.net.", "30 c.example.net.", type="MX")
        assert running.update(more).reasons() == ["UnmarkedRecord"]
        running.update(gone("mail"))
        assert (contents(world.zone), world.writes()) == (before, 0)

    @pytest.mark.parametrize(
        ("domains", "granted"),
        [({}, False), ({"*": ["example.com"]}, False), ({"web": ["example.com"]}, True)],
    )
    def test_a_grant_by_name_gives_the_apex_but_not_its_records(self, world, domains, granted):
        world.put("@", "A", IP)
        mail = asks("web/x", "@", "10 a.example.net.", type="MX")
        both = together(asks("web/x", "@", IP), mail)
        running = world.start(both, controller={"namespaceDomains": domains})
        assert running.reasons() == ["UnmarkedRecord"]
        assert (" t=MX " in world.marker("@"), bool(world.values("@", "MX"))) == (granted, granted)


class TestOtherOwnersMarkers:
    @pytest.fixture(autouse=True)
    def _theirs(self, world):
        world.put("other", "A", IP)
        world.put("a-other", "TXT", external_marker("them"))

    def test_an_address_at_the_markers_name_does_not_free_the_record(self, world):
        running = world.start(asks("x", "a-other", OTHER_IP)).update(
            asks("y", "other", IP, OTHER_IP)
        )
        assert (running.reasons(), world.values("other")) == (["OtherOwner"], [IP])

    def test_the_marker_is_not_overwritten_even_with_adopt_always(self, world):
        text = asks("x", "a-other", '"mine"', type="TXT")
        running = world.start(text, registry={"adopt": "always"})
        assert (running.reasons(), world.writes()) == (["OtherOwner"], 0)

    def test_text_that_looks_like_an_encrypted_marker_claims_nothing(self, world):
        ciphertext = asks("tenant/x", "a-shop", f'"{"QUJD" * 30}"', type="TXT")
        assert world.start(ciphertext).update(asks("shop/web", "shop", IP)).reasons() == []


class TestLoops:
    def test_a_name_that_points_at_itself_keeps_its_last_good_record(self, world):
        running = world.start(asks("edge", "edge", IP))
        running.update(asks("edge", "edge", "edge.example.com."))
        assert (running.reasons(), world.values("edge")) == (["CnameLoop"], [IP])

    @pytest.mark.parametrize("second", ["b.example.com.", "b.example.org."])
    def test_of_two_that_point_at_each_other_one_is_written(self, world, second):
        other = world.aws.add_zone("example.org")
        running = world.start(asks("a", "a", second), asks("b", second, "a.example.com."))
        assert running.reasons() == ["CnameLoop"]
        assert len(published(world.zone) | published(other)) == 1

    def test_through_a_record_made_by_hand(self, world):
        world.put("www", "CNAME", "edge.example.com.")
        assert world.start(asks("edge", "edge", "www.example.com.")).reasons() == ["CnameLoop"]

    def test_through_its_own_wildcard_until_the_target_exists(self, world):
        running = world.start(asks("apps", "*.apps", "lb.apps.example.com."))
        assert running.reasons() == ["CnameLoop"]
        assert running.update(asks("lb", "lb.apps", IP), wait=4).reasons() == []
        assert world.values("*.apps", "CNAME") == ["lb.apps.example.com."]

    def test_a_refused_cname_keeps_nobody_from_pointing_at_its_name(self, world):
        running = world.start(asks("z/b", "b", IP), asks("z/a", "a", IP))
        running.update(asks("tenant/x", "b", "a.example.com."), asks("z/a", "a", "b.example.com."))
        assert world.values("a", "CNAME") == ["b.example.com."]


class TestClaimsThatCannotBeWritten:
    YOUNGER = asks("team/web", "web", IP, created="2026-02")

    def test_by_the_planner(self, world):
        older = asks("tenant/x", "web", "web.example.com.", created="2026-01")
        assert world.start(older, self.YOUNGER).told("CnameLoop")
        assert world.values("web") == [IP]

    @pytest.mark.parametrize("rivals", [[], [YOUNGER]])
    def test_and_inherit_nothing_from_a_namespace_that_leaves(self, world, rivals):
        running = world.start(asks("first/web", "web", OTHER_IP))
        running.update(asks("tenant/x", "web", "web.example.com.", created="2026-01"), *rivals)
        running.update(gone("first/web"), wait=33)
        assert world.values("web") == ([IP] if rivals else [])

    def test_by_the_provider(self, world, monkeypatch):
        apply = world.provider.apply

        def picky(zone, changes):
            if any(OTHER_IP in record.values for change in changes for record in change.new):
                raise Rejected("not that address")
            apply(zone, changes)

        monkeypatch.setattr(world.provider, "apply", picky)
        running = world.start(asks("tenant/x", "web", OTHER_IP, created="2026-01"), self.YOUNGER)
        assert (world.values("web"), running.reasons()) == ([IP], ["OtherNamespace"])


class TestQuota:
    QUOTA = {"namespaceQuota": {"*": 2, "big": 3}}  # noqa: RUF012

    def names(self, namespace, count):
        return [
            asks(f"{namespace}/n{i}", f"{namespace}{i}", IP, created=str(i)) for i in range(count)
        ]

    def test_each_namespace_gets_its_own_and_a_freed_place_is_taken(self, world):
        running = world.start(*self.names("a", 4), *self.names("big", 4), controller=self.QUOTA)
        assert published(world.zone) == set(map(full, ["a0", "a1", "big0", "big1", "big2"]))
        assert len(running.told("LimitExceeded")) == 3
        running.update(gone("a/n0"))
        assert {full("a2")} == published(world.zone) & {full("a0"), full("a2"), full("a3")}

    def test_a_lower_quota_deletes_nothing_and_freezes_nothing(self, world):
        world.start(*self.names("a", 4))
        running = world.start(*self.names("a", 4), controller=self.QUOTA)
        running.update(asks("a/n3", "a3", OTHER_IP), asks("a/new", "new", IP))
        assert (len(published(world.zone)), world.values("a3")) == (4, [OTHER_IP])

    def test_a_renamed_object_keeps_its_place(self, world):
        running = world.start(*self.names("a", 3), controller=self.QUOTA)
        running.update(asks("a/n0", "renamed", IP))
        assert published(world.zone) == {full("renamed"), full("a1")}

    def test_a_restart_admits_no_name_that_was_refused(self, world):
        first, second = self.names("a", 2)
        grown = together(first, asks("a/n0", "more", IP, created="0"))
        world.start(first, second, controller=self.QUOTA).update(grown)
        [problem] = world.start(grown, second, controller=self.QUOTA).told("LimitExceeded")
        assert (problem.name, world.values("more")) == (full("more"), [])

    def many(self, label, address=IP):
        return together(*(asks(f"a/{label}", f"{label}{n:04}", address) for n in range(3000)))

    def test_names_far_over_it_cost_one_problem_for_each_object(self, world, caplog):
        running = world.start(self.many("p"), controller=self.QUOTA)
        running.update(self.many("q"))
        assert published(world.zone) == {full("p0000"), full("p0001")}
        assert len(running.told("LimitExceeded")) == 100 + 2
        assert len(caplog.text) < 50_000
        running.update(gone("a/p"))
        assert published(world.zone) == {full("q0000"), full("q0001")}
        assert len(running.told("LimitExceeded")) == 100 + 1
        running.update(gone("a/q"))
        assert (published(world.zone), running.reasons()) == (set(), [])

    def test_names_far_over_it_cost_the_quota_only_a_pointer_each(self):
        quota, asked = NamespaceQuota(Admission(settings(controller=self.QUOTA))), self.many("p")
        tracemalloc.start()
        try:
            quota.ask(asked.source, asked.wants)
            size, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert quota.ignores(asked.wants[-1])
        assert size < 16 * len(asked.wants)

    def test_a_place_that_an_object_far_over_it_frees_is_filled_at_once(self, world):
        running = world.start(asked := self.many("p"), controller=self.QUOTA)
        before = published(world.zone)
        running.update(replace(asked, wants=asked.wants[1:]))
        after = published(world.zone)
        assert after != before and len(after) == len(before)

    def test_published_names_far_over_a_lower_quota_stay_and_follow(self, world):
        world.start(self.many("p"))
        running = world.start(self.many("p"), controller=self.QUOTA)
        running.update(self.many("p", OTHER_IP))
        assert (len(published(world.zone)), world.values("p2999")) == (3000, [OTHER_IP])
        assert running.reasons() == []

    def test_held_names_far_over_it_follow_their_object_when_it_returns(self, world):
        def names(address):
            return together(*(asks("a/p", f"p{n:03}", address) for n in range(150)))

        world.start(names(IP))
        running = world.start(controller=self.QUOTA).wait(10)
        assert len(published(world.zone)) == 150
        running.update(names(OTHER_IP)).wait(10)
        assert (world.values("p149"), running.reasons()) == ([OTHER_IP], [])

    @pytest.mark.parametrize("key", ["team-*", "Shop", "a,b"])
    def test_a_key_that_can_match_no_namespace_is_refused(self, key):
        with pytest.raises(InvalidInput, match="can match no namespace"):
            settings(controller={"namespaceQuota": {key: 1}})

    def test_a_name_over_quota_holds_nothing_against_another_namespace(self, world):
        late = asks("b/web", "a3", OTHER_IP, created="9")
        world.start(*self.names("a", 4), late, controller=self.QUOTA)
        assert world.values("a3") == [OTHER_IP]
