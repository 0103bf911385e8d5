"""Aliases and the choice of zones. With `AS_EXTERNAL_DNS`, sets are as external-dns wrote them."""

import pytest

from protodns.model.errors import InvalidInput
from tests.standins.route53_zone import Alias
from tests.unit.engine.kit import ROUTE53, settings
from tests.unit.engine.routing_kit import ALB, AS_EXTERNAL_DNS, NLB, Cluster, entry, service, sets
from tests.unit.sources.kit import dns_endpoint

CLOUDFRONT = "d111.cloudfront.net"
BUCKET = "bucket.s3-website-us-east-1.amazonaws.com"
ZONE_IDS = {
    ALB: "Z35SXDOTRQ7X7K",
    NLB: "Z26RNL4JYFTOTI",
    CLOUDFRONT: "Z2FDTNDATAQYW2",
    "a1.awsglobalaccelerator.com": "Z2BJ6XQ5FK7U4H",
    "d-1.execute-api.eu-west-1.amazonaws.com": "ZLY8HYME6SFDD",
    "x.execute-api.ap-east-2.amazonaws.com": "Z02909591O7FG9Q56HWB1",
    "vpce-1.vpce-svc-1.us-east-1.vpce.amazonaws.com": "Z7HUB22UULQXV",
}
WEB = service("web", "www", ALB)


def aliases(host, types=("A", "AAAA"), health=True, zone_id=None):
    return [f"{kind} {host}. {zone_id or ZONE_IDS[host]} {health}" for kind in types]


def test_every_aws_target_is_an_alias_at_the_apex_too(world):
    cluster = Cluster(world, provider=AS_EXTERNAL_DNS)
    for host in ZONE_IDS:
        cluster.put(service("web", "@", host))
        cluster.reread()
        assert sets(world.zone, "@") == aliases(host)
    assert (cluster.problems, world.writes()) == ([], len(ZONE_IDS))


def test_without_the_settings_an_upgrade_changes_nothing(world):
    objects = WEB, service("cdn", "cdn", CLOUDFRONT)
    Cluster(world, *objects)
    world.zone.put("www.example.com", "A", alias=Alias(f"dualstack.{ALB}.", ZONE_IDS[ALB], False))
    Cluster(world, *objects)
    assert (sets(world.zone, "cdn"), world.writes()) == ([f"CNAME 300 {CLOUDFRONT}."], 1)


@pytest.mark.parametrize(
    ("provider", "annotations", "expected"),
    [
        ({}, {"alias": "A"}, aliases(ALB, ["A"])),
        ({}, {"alias": "AAAA"}, aliases(ALB, ["AAAA"])),
        ({}, {"alias": "false", "aws_evaluate_target_health": "false"}, [f"CNAME 300 {ALB}."]),
        ({}, {"aws_evaluate_target_health": "false"}, aliases(ALB, health=False)),
        ({"evaluateTargetHealth": False}, {}, aliases(ALB, health=False)),
        ({"evaluateTargetHealth": False}, {"aws_evaluate_target_health": "true"}, aliases(ALB)),
        ({"aliasTargets": "none", "omitFinalDot": True}, {}, [f"CNAME 300 {ALB}"]),
        ({"aliasTargets": "none"}, {"alias": "true"}, aliases(ALB)),
    ],
)
def test_what_changes_a_published_alias(world, provider, annotations, expected):
    Cluster(world, WEB)
    cluster = Cluster(world, service("web", "www", ALB, **annotations), provider=provider)
    writes = world.writes()
    cluster.reread()
    assert (sets(world.zone, "www"), cluster.problems, world.writes()) == (expected, [], writes)
    cluster.remove(WEB)
    assert (sets(world.zone), world.writes()) == ([], writes + 1)


def test_external_dns_knows_only_true_as_the_alias_annotation(world):
    objects = [service(f"s{n}", f"s{n}", ALB, alias=v) for n, v in enumerate(["false", "A", "?"])]
    cluster = Cluster(world, *objects, controller={"aliasAnnotation": "trueOnly"})
    assert [sets(world.zone, f"s{n}") for n in range(3)] == [aliases(ALB)] * 3
    assert cluster.problems == []


def test_a_dnsendpoints_aliases(world):
    endpoint = dns_endpoint(
        entry("a", "A", ALB, alias="true"),
        entry("both", "A", ALB, alias="true"),
        entry("both", "AAAA", ALB, alias="true"),
        entry("six", "CNAME", ALB, alias="AAAA"),
        entry("no", "CNAME", ALB, alias="false"),
        entry("s3", "CNAME", BUCKET, alias="true", aws_target_hosted_zone="Z3AQBSTGFYJSTF"),
    )
    cluster = Cluster(world, endpoint, provider=AS_EXTERNAL_DNS)
    cluster.reread()
    assert [sets(world.zone, label) for label in ("a", "both", "six", "no", "s3")] == [
        aliases(ALB, ["A"]),
        aliases(ALB),
        aliases(ALB, ["AAAA"]),
        [f"CNAME 300 {ALB}"],
        aliases(BUCKET, zone_id="Z3AQBSTGFYJSTF"),
    ]
    assert (cluster.problems, world.writes()) == ([], 1)


def test_for_external_dns_0_14_a_new_alias_has_only_a_and_a_pair_stays_one(world):
    Cluster(world, WEB)
    objects = service("web", "www", NLB), service("new", "new", ALB)
    Cluster(world, *objects, provider={"aliasTypes": ["A"]})
    assert (sets(world.zone, "www"), sets(world.zone, "new")) == (aliases(NLB), aliases(ALB, ["A"]))


def test_a_dual_stack_alias_of_0_14_keeps_its_one_marker(world):
    registry = {"externalDns": {"write": True, "only": True, "legacy": True}}
    Cluster(world, WEB, provider={"aliasTypes": ["A"]}, registry=registry)
    (alias,) = (found for found in world.zone.sets("www.example.com.") if found.alias)
    world.zone.put("www.example.com.", "AAAA", alias=alias.alias)
    Cluster(world, service("web", "www", NLB), provider={"aliasTypes": ["A"]}, registry=registry)
    assert sets(world.zone, "www")[:2] == aliases(NLB)
    assert [found.name for found in world.zone.sets() if found.name[0] in "a_"] == []


def test_an_alias_within_the_zone_has_the_types_of_its_target(world):
    cluster = Cluster(world, provider=AS_EXTERNAL_DNS)
    for label, target, types in (("www", ALB, ["A", "AAAA"]), ("four", "192.0.2.1", ["A"])):
        host = f"{label}.example.com"
        cluster.put(service("shop", "shop", host, alias="true"), service(label, label, target))
        cluster.engine.wait(10)
        assert sets(world.zone, "shop") == aliases(host, types, zone_id="Z1")


def test_cloudfront_is_a_cname_in_a_private_zone(world):
    private = world.aws.add_zone("example.com", private=True)
    cluster = Cluster(world, service("cdn", "cdn", CLOUDFRONT), provider=AS_EXTERNAL_DNS)
    assert (sets(private, "cdn"), cluster.problems) == ([f"CNAME 300 {CLOUDFRONT}"], [])
    assert sets(world.zone, "cdn") == aliases(CLOUDFRONT)


def test_a_health_check_on_a_simple_set_is_managed_only_on_request(world):
    checked = service("web", "www", "192.0.2.1", aws_health_check_id="h-1")
    assert Cluster(world, checked).problems == [("web", "UnsupportedRecord")]
    cluster = Cluster(world, checked, provider=AS_EXTERNAL_DNS)
    plain = service("web", "www", "192.0.2.1")
    assert Cluster(world, plain).problems == [("web", "RoutingPolicy")]
    assert sets(world.zone, "www") == ["A 300 192.0.2.1 HealthCheckId=h-1"]
    cluster.put(plain)
    assert sets(world.zone, "www") == ["A 300 192.0.2.1"]


class TestZones:
    APP = service("app", "app.team", "192.0.2.1")

    def written(self, world):
        return sorted(zone.id for zone in world.aws.zones.values() if sets(zone))

    def test_all_private_zones_get_a_name(self, world):
        for zone_id, name in (("ZA", "team."), ("ZB", "team."), ("ZPARENT", "")):
            world.aws.add_zone(name + "example.com", private=True, zone_id=zone_id)
        assert Cluster(world, self.APP).engine.reasons() == ["AmbiguousZone"]
        cluster = Cluster(world, self.APP, provider={"allPrivateZones": True})
        assert (self.written(world), cluster.problems) == (["Z1", "ZA", "ZB", "ZPARENT"], [])
        cluster.remove(self.APP)
        assert self.written(world) == []

    def test_an_object_may_choose_one_zone_and_a_wrong_id_deletes_nothing(self, world):
        world.aws.add_zone("example.com", private=True, zone_id="ZP")
        cluster = Cluster(world, self.APP)
        cluster.put(service("app", "app.team", "192.0.2.1", aws_hosted_zone_id="/hostedzone/ZP"))
        assert (self.written(world), cluster.problems) == (["ZP"], [])
        cluster.put(service("app", "app.team", "192.0.2.1", aws_hosted_zone_id="ZTYPO"))
        assert self.written(world) == ["ZP"]
        assert ("app", "InvalidAnnotation") in cluster.problems

    def test_a_zone_needs_all_the_tags(self, world):
        zones = [world.aws.add_zone(f"z{n}.org", zone_id=f"ZT{n:02}") for n in range(12)]
        zones[0].tags, zones[1].tags = {"env": "prod"}, {"env": "dev", "dns": ""}
        zones[11].tags = {"env": "prod", "dns": "any"}
        cluster = Cluster(world, provider={"zoneTags": ["env=prod", "dns"]})
        assert [zone.id for zone in cluster.provider.zones()] == ["ZT11"]
        policy = settings(ROUTE53 | {"zoneTags": ["dns"]}).providers[0].least_permissions([])
        assert "route53:ListTagsForResources" in policy["Statement"][1]["Action"]


@pytest.mark.parametrize("bad", [{"aliasTypes": []}, {"zoneTags": ["=prod"]}])
def test_a_setting_that_means_nothing_is_refused(bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        settings(ROUTE53 | bad)
