"""Set identifiers, provider properties, and the version 2 markers that they need."""

import json
from pathlib import Path

import pytest

from protodns.config.settings import ExternalDnsSettings
from protodns.model.problems import Reason
from protodns.model.records import RecordSet, Zone
from protodns.planner.diff import DesiredState, ZoneFacts, diff
from protodns.providers.base import Capabilities, ProviderLimits
from protodns.registry.cache import ZoneCache
from protodns.registry.marker import (
    Marker,
    dialect_of,
    identity_of,
    kind_of,
    marker_record,
    parse_entries,
)

NAME, MARKER = "www.example.com.", "_protodns.www.example.com."
CASES = json.loads((Path(__file__).parents[2] / "fixtures" / "markers-v2.json").read_text())


class Weighted(ProviderLimits):
    name = "weighted"
    capabilities = Capabilities(set_identifiers=True, properties=frozenset({"weight"}))


class Plain(ProviderLimits):
    name = "plain"
    capabilities = Capabilities()


@pytest.fixture
def cache():
    return ZoneCache(Zone("p", "Z1", "example.com.", "external"), ExternalDnsSettings())


def weighted(identifier, weight, address="192.0.2.1"):
    properties = (("weight", str(weight)),)
    return RecordSet(NAME, "A", 60, (address,), set_identifier=identifier, properties=properties)


def write(cache, owner, identifier, *records, provider=None):
    """Returns the reasons for which it was refused."""
    facts = ZoneFacts(cache, provider or Weighted())
    found = diff(cache.state(NAME, identifier), DesiredState(Marker(owner), records), facts)
    if found.change:
        cache.apply(found.change)
    return [refusal.reason for refusal in found.refusals]


def test_two_owners_each_keep_one_weight_of_a_name(cache):
    assert write(cache, "east", "blue", weighted("blue", 90)) == []
    assert write(cache, "west", "green", weighted("green", 10, "192.0.2.2")) == []
    assert cache.at(MARKER)[0].values == ('"protodns=2 ; o=east w=blue t=A ; o=west w=green t=A"',)
    assert write(cache, "west", "blue", weighted("blue", 0)) == [Reason.OTHER_OWNER]
    write(cache, "east", "blue", weighted("blue", 50))
    assert set(cache.at(NAME)) == {weighted("blue", 50), weighted("green", 10, "192.0.2.2")}

    write(cache, "east", "blue")
    assert cache.at(NAME) == (weighted("green", 10, "192.0.2.2"),)
    write(cache, "west", "green")
    assert list(cache.records()) == []


def test_a_simple_set_and_one_with_an_identifier_keep_each_other_out(cache):
    simple = RecordSet(NAME, "A", 60, ("192.0.2.1",))
    write(cache, "us", "", simple)
    assert write(cache, "us", "blue", weighted("blue", 1)) == [Reason.ROUTING_POLICY]
    write(cache, "us", "")
    write(cache, "us", "blue", weighted("blue", 1))
    assert write(cache, "us", "", simple) == [Reason.ROUTING_POLICY]
    write(cache, "us", "")
    assert cache.at(NAME) == (weighted("blue", 1),)


def test_a_marker_returns_to_version_1_when_it_can(cache):
    write(cache, "us", "", RecordSet(NAME, "MX", 60, ("10 mail.example.com.",)))
    [before] = cache.at(MARKER)
    write(cache, "them", "blue", weighted("blue", 1))
    assert cache.at(MARKER)[0].values[0].startswith('"protodns=2 ')
    write(cache, "them", "blue")
    assert cache.at(MARKER) == (before,)


@pytest.mark.parametrize("identifier", ["", "blue"])
def test_a_provider_gets_no_feature_that_it_does_not_declare(cache, identifier):
    refused = write(cache, "us", identifier, weighted(identifier, 1), provider=Plain())
    assert (refused, list(cache.records())) == ([Reason.UNSUPPORTED_RECORD], [])


def test_a_name_that_several_owners_claim_is_left_alone(cache):
    marker = marker_record(NAME, "example.com.", Marker("us", ("A",)), Marker("them", ("A",)))
    zone = [RecordSet(NAME, "A", 60, ("192.0.2.1",)), marker]
    cache.replace(cache.collect(zone))
    assert write(cache, "us", "", RecordSet(NAME, "A", 60, ("192.0.2.2",))) == [Reason.OTHER_OWNER]
    write(cache, "us", "")
    assert list(cache.records()) == zone


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_a_version_2_marker_means_what_it_meant(case):
    record = RecordSet(case["at"], "TXT", 300, (case["text"],))
    entries = parse_entries(record)
    read = [[e.owner, e.set_identifier, list(e.types), dict(e.details)] for e in entries]
    assert read == case["entries"]
    assert marker_record(case["name"], "example.com.", *entries) == record


def test_a_kind_that_only_a_later_release_knows_keeps_its_dialect_and_identity():
    hashed = "Widget.example.io:sx0Zq3_Fw"
    assert (kind_of(hashed), dialect_of(hashed), identity_of(hashed)) == ("", "spec", "x0Zq3_Fw")
