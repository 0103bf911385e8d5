"""The values of the routing annotations."""

import pytest

from tests.unit.sources.kit import KOPS, World, dns_endpoint, ext, service

WWW = "www.example.com"


def asking(**annotations):
    return service("web", ext(hostname=WWW, **annotations), "192.0.2.1")


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({}, "needs a routing policy"),
        ({"set_identifier": "", "aws_weight": "1"}, "needs a set identifier"),
        ({"set_identifier": "x" * 129, "aws_weight": "1"}, "1 to 128"),
        ({"set_identifier": "a\nb", "aws_weight": "1"}, "printable"),
        ({"aws_weight": "-1"}, "0 to 255"),
        ({"aws_weight": "9" * 5000}, "0 to 255"),
        ({"aws_weight": "1", "aws_failover": "PRIMARY"}, "failover, weighted"),
        ({"aws_failover": "first"}, "PRIMARY or SECONDARY"),
        ({"aws_region": "Ireland"}, "eu-west-1"),
        ({"aws_geolocation_continent_code": "XX"}, "AF, AN"),
        ({"aws_geolocation_subdivision_code": "CA"}, "needs a country"),
        ({"aws_geoproximity_bias": "5"}, "exactly one place"),
        ({"aws_geoproximity_coordinates": "91,0"}, "latitude and longitude"),
        ({"aws_geoproximity_coordinates": "1.234,0"}, "two decimals"),
        ({"aws_weight": "1", "aws_health_check_id": "<b>"}, "health check"),
        ({"aws_weight": "1", "aws_evaluate_target_health": "yes"}, "true or false"),
    ],
)
def test_a_bad_policy_gives_its_cause_and_no_record(policy, cause):
    world = World(asking(**{"set_identifier": "blue"} | policy))
    assert (world.wants, world.reasons) == ([], [("InvalidAnnotation", "www")])
    assert cause in world.problems[0].message


def test_a_blank_multivalue_annotation_counts_only_with_a_set_identifier():
    [want] = World(asking(aws_multi_value_answer="", set_identifier="")).wants
    assert (want.set_identifier, want.properties) == ("", ())


def test_as_external_dns_0_14_a_policy_with_no_set_identifier_gives_a_simple_set():
    own = {"providerSpecific": [{"name": "aws/weight", "value": "2"}]}
    objects = asking(aws_weight="1"), dns_endpoint((WWW, "A", ["192.0.2.2"], own))
    world = World(*objects, readAs="external-dns-0.14")
    assert ([want.properties for want in world.wants], world.problems) == ([(), ()], [])


def test_values_take_route_53s_spelling():
    [want] = World(asking(set_identifier="Blue 1", aws_weight=" +007\r\n")).wants
    assert (want.set_identifier, want.properties) == ("Blue 1", (("aws-weight", "7"),))


def test_a_policy_covers_internal_names_and_not_those_of_kops_annotations():
    notes = ext(internal_hostname=WWW, set_identifier="a", aws_failover="primary")
    world = World(service("web", notes | {KOPS + "external": "k.example.com"}, "192.0.2.1"))
    assert [(w.name, w.properties) for w in world.wants] == [
        ("k.example.com.", ()),
        (f"{WWW}.", (("aws-failover", "PRIMARY"),)),
    ]


def test_an_entrys_policy_replaces_that_of_the_annotations_whole():
    own = {"setIdentifier": "b", "providerSpecific": [{"name": "aws/weight", "value": "2"}]}
    entries = (WWW, "A", ["192.0.2.1"]), (WWW, "A", ["192.0.2.2"], own)
    notes = ext(set_identifier="a", aws_weight="1", aws_health_check_id="h")
    assert [dict(w.properties) for w in World(dns_endpoint(*entries, annotations=notes)).wants] == [
        {"aws-health-check-id": "h", "aws-weight": "1"},
        {"aws-weight": "2"},
    ]


@pytest.mark.parametrize("key", ["aws/weight", "aws/multi-value-answer"])
def test_an_entrys_blank_policy_does_not_make_a_weighted_set_simple(key):
    entry = WWW, "A", ["192.0.2.1"], {"providerSpecific": [{"name": key, "value": ""}]}
    world = World(dns_endpoint(entry, annotations=ext(set_identifier="a", aws_weight="1")))
    assert (world.wants, world.reasons) == ([], [("InvalidValue", "www")])
