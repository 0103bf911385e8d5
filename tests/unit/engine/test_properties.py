"""What holds for any zone and any wants, and for any marker's text."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from protodns.model.desired import SOURCE_OF_KIND, DesiredRecord, ObjectRef
from protodns.model.records import RecordSet, Zone
from protodns.model.txt import txt_from_text
from protodns.model.values import ADDRESS_TYPES, PLACEHOLDERS, RECORD_TYPES
from protodns.planner.objects import Planner
from protodns.providers.factory import build_provider
from protodns.registry.cache import ZoneCache, same_sets
from protodns.registry.externaldns import parse_external
from protodns.registry.hashes import MAX_OBJECT_HASHES, NO_OBJECT, capped, object_hash
from protodns.registry.marker import Marker, marker_record, parse_marker
from tests.unit.engine.kit import ELB, OWNER, settings

ZONE = Zone("route53", "Z1", "example.com.", "external")
NAME = "www.example.com."
PROVIDER = build_provider(settings().providers[0])

# Foreign values and wanted ones have nothing in common, so nothing foreign may be adopted.
FOREIGN = {
    "A": ["198.51.100.1", "203.0.113.123"],
    "AAAA": ["2001:db8::f"],
    "CNAME": ["pages.example.net."],
    "MX": ["10 theirs.example.net."],
    "TXT": ['"v=spf1 -all"', '"heritage=external-dns,external-dns/owner=them"'],
}
WANTED = {
    "A": ["192.0.2.1", "192.0.2.2"],
    "AAAA": ["2001:db8::1"],
    "CNAME": ["lb.example.net.", ELB],
    "MX": ["10 mail.example.net."],
    "TXT": ['"ours"'],
}


def pick(rng, values):
    kind = rng.choice(sorted(values))
    return kind, (rng.choice(values[kind]),)


def foreign_sets(rng):
    found = dict(pick(rng, FOREIGN) for _ in range(rng.randrange(4)))
    return [RecordSet(NAME, k, 60, v) for k, v in found.items() if k != "CNAME" or len(found) == 1]


def want(rng):
    source = ObjectRef("Service", rng.choice("aab"), rng.choice("xy"))
    kind, values = pick(rng, WANTED)
    return DesiredRecord(
        source, NAME, kind, rng.choice([60, 300]), values, alias=rng.choice(["never", "elb"])
    )


@pytest.mark.parametrize("policy", ["sync", "upsert-only", "create-only"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"write": True},
        {"write": True, "legacy": True},
        {"write": True, "legacy": True, "txtPrefix": "p-"},
    ],
    ids=str,
)
def test_plans_apply_settle_mark_what_they_write_and_spare_the_foreign(layout, policy):
    config = settings(registry={"externalDns": layout}, controller={"policy": policy})
    for seed in range(200):
        rng = random.Random(seed)
        history = [[want(rng) for _ in range(rng.randrange(5))] for _ in range(4)]
        check_history(config, foreign_sets(rng), history)


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("name", [NAME, "*.example.com.", "example.com.", "a.sub.example.com."])
def test_the_shortcut_for_a_vacant_name_plans_what_the_long_way_does(name, merge):
    config = settings(controller={"mergeNamespaces": merge})
    registry = ZoneCache(ZONE, config.registry.external_dns)
    registry.load([RecordSet("sub.example.com.", "NS", 60, ("ns.example.net.",))])
    planner = Planner(config, registry, PROVIDER, lambda token, name: None)
    for seed in range(50):
        asked = replace(want(random.Random(seed)), name=name, retain=seed % 2, keep_ttl=seed % 3)
        current = registry.state(name)
        assert planner.plan(current, [asked]) == planner.plan(current, [asked, asked])


def check_history(config, foreign, history):
    registry = ZoneCache(ZONE, config.registry.external_dns)
    registry.load(foreign)
    planner = Planner(config, registry, PROVIDER, lambda token, name: None)
    placeholder = any(PLACEHOLDERS.issuperset(record.values) for record in foreign)
    # A placeholder is taken, and with it the marker that claims it.
    spared = [r for r in foreign if not (placeholder and r.type in ("A", "TXT"))]
    for asked in [*history, []]:
        if change := planner.plan(registry.state(NAME), asked).change:
            keys = {(record.name, record.type) for record in change.old + change.new}
            assert same_sets(
                [r for r in registry.records() if (r.name, r.type) in keys], change.old
            )
            registry.apply(change)
        assert planner.plan(registry.state(NAME), asked).change is None
        current = registry.state(NAME)
        types = [record.type for record in registry.at(NAME)]
        assert len(types) == len(set(types))
        assert "CNAME" not in types or len(types) == 1
        assert all(record in registry.at(NAME) for record in spared)
        ours = {record.type for record in current.records if record not in foreign}
        assert ours == (set(current.marker.types) if current.marker else set())
        if ours & ADDRESS_TYPES:
            assert not any(PLACEHOLDERS.intersection(r.values) for r in current.records)
    if config.controller.policy == "sync":
        assert all(record in foreign for record in registry.records())


sources = st.builds(ObjectRef, st.sampled_from(sorted(SOURCE_OF_KIND)), st.just("a"), st.text())
tokens = st.builds(object_hash, sources, st.sampled_from(["kops", "external-dns", "spec"]))
markers = st.builds(
    Marker,
    owner=st.text(min_size=1) | st.sampled_from([f'{OWNER} r=1" "k=api', "a%20b\\\n"]),
    types=st.sets(st.sampled_from(sorted(RECORD_TYPES - {"NS"}))).map(sorted).map(tuple),
    sources=st.lists(tokens, max_size=30).map(capped),
    retain=st.booleans(),
)
marker_texts = st.text() | st.lists(
    st.sampled_from(["o=x", "t=A", "t=", "s=,", "r=1", "=", "z=1", "o=%ff", '"', "\\", "é"])
).map(lambda pairs: " ".join(["protodns=1", *pairs]))


@given(markers)
def test_a_marker_reads_back_and_no_text_adds_a_field(marker):
    assert parse_marker(marker_record(NAME, ZONE.name, marker)) == marker


@given(marker_texts)
def test_any_text_is_a_marker_with_an_owner_or_none(text):
    marker = parse_marker(RecordSet(f"_protodns.{NAME}", "TXT", 300, (txt_from_text(text),)))
    assert marker is None or (marker.owner and text.startswith("protodns=1 "))


@given(st.text(), st.text())
def test_no_text_makes_an_external_dns_marker_ours(labels, resource):
    text = f"heritage=external-dns,{labels},external-dns/resource={resource}"
    found = parse_external(RecordSet(NAME, "TXT", 300, (txt_from_text(text),)), frozenset("A"))
    assert found.owner != OWNER
    assert found.token() == NO_OBJECT or "/" in resource


@given(st.lists(tokens, min_size=15, max_size=40))
def test_capped_tokens_keep_every_kind_and_dialect(found):
    kept, kinds = capped(found), {token[:2] for token in found}
    assert {token[:2] for token in kept} == kinds
    assert len(kept) <= max(MAX_OBJECT_HASHES, len(kinds))
    assert kept == capped(reversed(found))
