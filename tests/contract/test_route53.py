"""Route 53's records, listings and errors, through the real SDK."""

import random

import dns.message
import dns.query
import pytest
from msgspec.structs import replace

from protodns.model.records import Change, RecordSet
from protodns.model.values import txt_from_text
from protodns.providers.errors import Conflict, Rejected, Unavailable, Unsupported, ZoneFull
from protodns.providers.route53 import least_policy
from protodns.providers.route53.api import refusal
from tests.contract.route53_kit import ZONE, Route53Case, create, delete, marked, named, record
from tests.standins.route53_zone import Alias

ALB = "web-1.us-east-1.elb.amazonaws.com."


class TestListings(Route53Case):
    def answer(self, view, name):
        host, port = self.aws.dns(view)
        response = dns.query.udp(dns.message.make_query(name, "A"), host, timeout=5, port=port)
        return [rdata.to_text() for rrset in response.answer for rdata in rrset]

    def test_zones_come_in_pages_and_by_visibility(self):
        for number in range(210):
            self.aws.add_zone(f"z{number}.test", private=number < 10, zone_id=f"ZX{number}")
        assert len(set(self.provider.zones())) == 211
        assert len(self.aws.log) == 3
        assert [z.view for z in self.connect(visibility="private").zones()] == ["internal"] * 10
        assert [z.view for z in self.connect(visibility="public").zones()] == ["external"] * 201

    def test_twin_zones_answer_apart(self):
        self.aws.add_zone(ZONE.name, private=True, zone_id="Z2")
        public, private = self.provider.zones()
        self.provider.apply(public, [marked("api", "198.51.100.1"), marked("www")])
        self.provider.apply(private, [marked("api", "10.0.0.11")])
        assert self.answer("external", named("api")) == ["198.51.100.1"]
        assert self.answer("internal", named("api")) == ["10.0.0.11"]
        assert self.answer("internal", named("www")) == []

    def test_an_agent_reads_its_names_in_two_small_requests(self):
        for number in range(3000):
            self.hosted.put(named(f"{'bz'[number % 2]}{number}.c1"), "A", 60, ["192.0.2.1"])
        inner = ["api", *(f"etcd{e}-{m}" for e in ("", "-events") for m in "abc")]
        inner += [f"_etcd-{s}-ssl{e}._tcp" for e in ("", "-events") for s in ("server", "client")]
        changes = [marked(label) for label in ["api.c1", *(f"{i}.internal.c1" for i in inner)]]
        ours = {record for change in changes for record in change.new}
        names = {record.name for record in ours}
        assert self.provider.read_names(ZONE, names) == []
        self.provider.apply(ZONE, changes)
        assert set(self.provider.read_names(ZONE, names)) == ours
        assert len(self.aws.log) == 2 + 1 + 2
        assert max(request.listed for request in self.aws.log) < 60

    @pytest.mark.parametrize("page_size", [1, 2, 5, 300])
    def test_any_names_are_read_as_the_whole_zone_has_them(self, page_size):
        chance = random.Random(page_size)
        labels = ["a", "a-b", "a0", "_a", "0", "b"]
        pool = ["", "*", *labels, *(f"{x}.{y}" for x in [*labels, "*"] for y in labels)]
        for label in chance.sample(pool, 25):
            self.hosted.put(named(label), "TXT", 60, ['"x"'])
            for set_id in chance.sample("abc", chance.randrange(3)):
                self.hosted.put(named(label), "A", 60, ["192.0.2.1"], set_id=set_id, Weight=1)
        self.aws.page_size = page_size
        whole = self.provider.read_zone(ZONE)
        assert len(whole) == len(self.hosted)
        for count in (1, 3, 10, len(pool)):
            names = {named(label) for label in chance.sample(pool, count)} | {"example.org."}
            found = self.provider.read_names(ZONE, names)
            assert sorted(map(repr, found)) == sorted(repr(r) for r in whole if r.name in names)

    @pytest.mark.parametrize(
        "damage",
        [
            lambda body: body[: len(body) // 2],
            lambda body: b"<html>Please sign in</html>",
            lambda body: body.replace(b">false</IsTruncated>", b">true</IsTruncated>"),
            lambda body: body.replace(b"<IsTruncated>false</IsTruncated>", b""),
        ],
    )
    def test_a_damaged_listing_is_never_a_short_one(self, damage):
        handle = self.aws.handle

        def damaged(*request):
            logged, status, body = handle(*request)
            return logged, status, damage(body)

        self.aws.handle = damaged
        with pytest.raises(Unavailable):
            self.provider.read_zone(ZONE)


class TestSpelling(Route53Case):
    def test_escapes_are_octal_there_and_decimal_here(self):
        ours = record("*.apps", "TXT", txt_from_text('é "<&>" \\101'))
        self.provider.apply(ZONE, [create(ours)])
        stored = self.hosted.get(ours.name, "TXT")
        assert stored.name == "\\052.apps.example.com."
        assert stored.values == (r'"\303\251 \"<&>\" \\101"',)
        assert self.read("*.apps") == (ours,)

    @pytest.mark.parametrize(
        ("kind", "stored", "read"),
        [
            ("CNAME", ["LB.Example.net"], ["lb.example.net."]),
            ("AAAA", ["2001:DB8:0::1", "2001:db8::1"], ["2001:db8::1"]),
            ("MX", ["10  mail.example.net"], ["10 mail.example.net."]),
            ("TXT", [r'"\101"  "b"'], ['"A" "b"']),
            ("CAA", ['0 ISSUE "ca.example.net"'], ['0 issue "ca.example.net"']),
            ("CNAME", ["192.0.2.1"], ["192.0.2.1"]),
            ("NAPTR", [r'1 1 "u" "sip" "!\\1\101!" .'], [r'1 1 "u" "sip" "!\\1\101!" .']),
        ],
    )
    def test_a_foreign_spelling_is_read_as_ours_and_sent_back_as_it_was(self, kind, stored, read):
        self.hosted.put(named("x"), kind, 60, stored)
        (found,) = self.read("x")
        assert list(found.values) == read
        self.provider.apply(ZONE, [Change(found.name, (found,), (found,))])
        assert self.hosted.values(found.name, kind) == sorted(stored)
        self.provider.apply(ZONE, [delete(found)])
        assert self.read("x") == ()

    def test_a_copy_with_other_values_does_not_bring_the_old_ones_back(self):
        self.hosted.put(named("x"), "CNAME", 60, ["old.example.net"])
        (old,) = self.read("x")
        new = replace(old, values=("new.example.net.",))
        self.provider.apply(ZONE, [Change(old.name, (old,), (new,))])
        assert self.hosted.values(old.name, "CNAME") == ["new.example.net."]

    def test_odd_names_are_read_and_can_be_deleted(self):
        for label in (r"a\040b", r"a\056b", "0/25", "a.*"):
            self.hosted.put(named(label), "A", 60, ["192.0.2.1"])
        odd = [found for found in self.provider.read_zone(ZONE) if found.type == "A"]
        assert {r.name for r in odd} == set(map(named, (r"a\032b", r"a\046b", "0/25", "a.*")))
        self.provider.apply(ZONE, [delete(found) for found in odd])
        assert len(self.hosted) == 2

    def test_sets_that_could_not_be_written_again_are_marked_and_never_sent(self):
        cidr = "<CollectionId>c</CollectionId><LocationName>*</LocationName>"
        self.hosted.put(named("x"), "A", 60, ["192.0.2.1"], set_id="blue", CidrRoutingConfig=cidr)
        self.hosted.put(
            named("x"),
            "A",
            alias=Alias(ALB, "Z"),
            set_id="b",
            Weight=1,
            TrafficPolicyInstanceId="t",
        )
        self.hosted.put(named("x"), "AAAA", 60, ["2001:db8::1"], HealthCheckId="h")
        found = self.read("x")
        assert [r.routed for r in found] == [True] * 3
        with pytest.raises(Rejected, match="routing policy"):
            self.provider.apply(ZONE, [delete(*found)])
        assert self.aws.counts["ChangeResourceRecordSets"] == 0


class TestAliases(Route53Case):
    def aliases(self, label, host, elb_only=True):
        return self.provider.aliases(
            ZONE, record(label, "CNAME", host), "elb" if elb_only else "always", lambda name: ()
        )

    @pytest.mark.parametrize(
        ("host", "zone_id"),
        [
            (ALB, "Z35SXDOTRQ7X7K"),
            ("dualstack." + ALB, "Z35SXDOTRQ7X7K"),
            ("web-1.elb.us-east-1.amazonaws.com.", "Z26RNL4JYFTOTI"),
            ("web-1.us-gov-west-1.elb.amazonaws.com.", "Z33AYJ8TM3BH4J"),
            ("web-1.elb.cn-north-1.amazonaws.com.cn.", "Z3QFB96KMJ7ED6"),
        ],
    )
    def test_a_load_balancer_at_the_apex_reads_back_as_planned(self, host, zone_id):
        wanted = self.aliases("", host)
        self.provider.apply(ZONE, [create(*wanted)])
        assert self.hosted.get(ZONE.name, "A").alias == Alias(host, zone_id, True)
        assert tuple(r for r in self.read("") if r.alias) == wanted
        self.provider.apply(ZONE, [delete(*wanted)])
        assert len(self.hosted) == 2

    def test_an_alias_answers_with_its_targets_addresses(self):
        self.aws.load_balancers[ALB[:-1]] = ["198.51.100.7"]
        chained = self.aliases("a", named("www"), elb_only=False)
        self.provider.apply(ZONE, [create(*self.aliases("www", ALB)), create(*chained)])
        host, port = self.aws.dns()
        response = dns.query.udp(dns.message.make_query(named("a"), "A"), host, 5, port)
        assert response.answer[0].to_text() == "a.example.com. 60 IN A 198.51.100.7"

    def test_an_alias_may_come_before_its_target_in_a_batch(self):
        wanted = self.aliases("a", named("b"), elb_only=False)
        self.provider.apply(ZONE, [create(*wanted), marked("b")])
        assert self.read("a") == wanted

    def test_the_consoles_alias_is_the_same_as_ours(self):
        self.hosted.put(named("x"), "A", alias=Alias("dualstack." + ALB, "Z35SXDOTRQ7X7K", False))
        (found,) = self.read("x")
        wanted = self.provider.aliases(ZONE, record("x", "CNAME", ALB), "elb", lambda _: [found])
        assert found.same_as(wanted[0])
        cname = record("x", "CNAME", "lb.example.net.")
        self.provider.apply(ZONE, [Change(found.name, (found,), (cname,))])
        assert self.read("x") == (cname,)

    def test_other_targets_are_aliases_only_on_request(self):
        assert self.aliases("x", "d1.cloudfront.net.") == self.aliases("x", named("y")) == ()
        self.provider.apply(ZONE, [create(*self.aliases("x", "d1.cloudfront.net.", False))])
        assert self.hosted.get(named("x"), "A").alias[1:] == ("Z2FDTNDATAQYW2", False)
        for host in ("lb.example.net.", "x.moon-1.elb.amazonaws.com.", named("x")):
            assert self.aliases("x", host, elb_only=False) == ()

    def test_china_has_no_aliases_to_the_outside(self):
        self.provider = self.connect(region="cn-north-1")
        assert self.aliases("x", ALB) == ()
        assert len(self.aliases("x", "web-1.cn-north-1.elb.amazonaws.com.cn.")) == 2


class TestBatches(Route53Case):
    def refusal(self, error, *changes):
        before = self.hosted.sets()
        with pytest.raises(error) as caught:
            self.provider.apply(ZONE, changes)
        assert self.hosted.sets() == before
        return caught.value

    def test_a_condition_that_changes_share_is_deleted_and_created_once(self):
        guard = record("guard")
        self.provider.apply(ZONE, [create(guard)])
        self.provider.apply(ZONE, [Change(named(x), (guard,), (guard, record(x))) for x in "ab"])
        assert sorted((action, rrset.name) for action, rrset in self.aws.log[-1].changes) == [
            *(("CREATE", named(label)) for label in ("a", "b", "guard")),
            ("DELETE", guard.name),
        ]

    def test_every_lost_race_of_a_batch_is_named(self):
        for label in ("*.there", "changed", "clash"):
            self.hosted.put(named(label), "A", 60, ["192.0.2.9"])
        error = self.refusal(
            Conflict,
            marked("good"),
            create(record("*.there")),
            delete(record("changed")),
            delete(record("gone")),
            create(record("clash", "CNAME", "lb.example.net.")),
        )
        assert error.names == set(map(named, ("*.there", "changed", "gone", "clash")))

    def test_rejections_are_named_by_name_value_or_target_but_not_lost_races(self):
        self.aws.rejected_names.add(named("refused"))
        error = self.refusal(
            Rejected,
            marked("good"),
            marked("refused"),
            marked("value", "192.0.2"),
            create(replace(record("dangling", "A", named("nowhere")), alias=True)),
            create(replace(record("outside"), name="example.org.")),
            delete(record("gone")),
        )
        assert error.names == {"example.org.", *map(named, ("refused", "value", "dangling"))}

    def test_a_full_zone_says_so_and_takes_what_fits(self):
        self.hosted.quota = 10
        changes = [marked(f"n{number}") for number in range(8)]
        error = self.refusal(ZoneFull, *changes)
        assert "quota" in str(error)
        self.provider.apply(ZONE, changes[:4])
        assert len(self.hosted) == 10

    @pytest.mark.parametrize(
        "values", [[f'"{n}"' for n in range(10)], [txt_from_text("é" * 30 + "x" * 76)]]
    )
    def test_the_declared_limits_are_the_services(self, values):
        changes = [create(record(f"n{number}", "TXT", *values)) for number in range(200)]
        limits, cost = self.provider.capabilities.batch_limits, self.provider.cost(changes[0])
        fitting = min(limit // each for limit, each in zip(limits, cost, strict=True))
        self.refusal(Rejected, *changes[: fitting + 1])
        self.provider.apply(ZONE, changes[:fitting])
        assert len(self.hosted) == 2 + fitting

    def test_a_change_larger_than_batch_size_fills_a_batch_and_goes_out(self):
        provider = self.connect(batch_size=1)
        assert provider.cost(marked("x"))[0] == provider.capabilities.batch_limits[0] == 1
        provider.apply(ZONE, [marked("x")])
        assert len(self.hosted) == 4

    @pytest.mark.parametrize(
        "unfit",
        [
            record("", "CNAME", ALB),
            record("", "NS", "ns.example.net."),
            record("*", "NS", "ns.example.net."),
            record("x", "TXT", *(txt_from_text(letter * 3500) for letter in "abcde")),
        ],
    )
    def test_what_could_not_be_written_or_changed_is_unsupported(self, unfit):
        with pytest.raises(Unsupported):
            self.provider.shape(ZONE, unfit)


def test_the_least_policy_names_each_zone_in_its_partition():
    per_zone, listing = least_policy(["Z2", "Z1", "Z2"], "aws-cn")["Statement"]
    assert per_zone["Resource"] == [f"arn:aws-cn:route53:::hostedzone/Z{n}" for n in (1, 2)]
    assert (listing["Action"], listing["Resource"]) == (["route53:ListHostedZones"], ["*"])
    assert least_policy([])["Statement"][0]["Resource"] == ["arn:aws:route53:::hostedzone/*"]


def test_a_name_before_a_comma_is_blamed():
    names = "x.example.com.", "y.example.com."
    changes = [Change(n, (), (RecordSet(n, "CNAME", 60, ("lb.example.net.",)),)) for n in names]
    message = "RRSet with DNS name x.example.com., type CNAME cannot be created as it is invalid"
    assert refusal(400, "InvalidChangeBatch", message, changes).names == {"x.example.com."}


def test_a_proxys_refusal_names_its_status_once():
    assert "answered HTTP 403: Forbidden;" in str(refusal(403, "403", "Forbidden", ()))
