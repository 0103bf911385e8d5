"""Version 1 markers are in users' zones, so every release must open these. Only add to them."""

import json
from pathlib import Path

import pytest

from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.registry.marker import parse_entries
from protodns.sources.catalog import SOURCE_OF_KIND
from tests.unit.engine.kit import asks, broken, contents, together

CASES = json.loads((Path(__file__).parents[2] / "fixtures" / "markers-v1.json").read_text())
EVERYTHING = {
    "sources": sorted(set(SOURCE_OF_KIND.values())),
    "annotations": ["kops", "external-dns"],
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_a_version_1_marker_means_what_it_meant(world, case):
    def start(*outcomes):
        return world.start(*outcomes, ownerId=case["owner"], controller=EVERYTHING)

    def outcome(identity, dialect):
        more = {"dialect": dialect, "retain": case["retain"]}
        sets = case["records"].items()
        return together(*(asks(identity, case["name"], v, type=kind, **more) for kind, v in sets))

    for kind, value in case["records"].items():
        world.put(case["name"], kind, value)
    world.put(case["at"], "TXT", case["text"], ttl=300)

    assert start(*(outcome(*pair) for pair in case["objects"].items())).reasons() == []
    assert start(*(broken(one, Reason.INVALID_NAME) for one in case["objects"])).told(
        "KeptLastGood"
    )
    assert world.writes() == 0
    start()
    assert bool(contents(world.zone)) == case["retain"]


@pytest.mark.parametrize(
    "values",
    [
        ['"protodns=2 o=us t=A"'],
        ['"protodns=3 ; o=us t=A"'],
        ['"protodns=2 ; o=us t=A z=new"'],
        ['"protodns=2 ; o=us t=A ; o=us t=AAAA"'],
        ['"protodns=2 ; o=us t=A ; t=A"'],
        ['"protodns=1 o=us t=A w=blue"'],
        ['"protodns=1 o=us t=A z=new"'],
        ['"protodns=1 o=us o=them t=A"'],
        ['"protodns=1 t=A"'],
        ['"protodns=1 o=us t=A"', '"protodns=1 o=them t=A"'],
    ],
)
def test_anything_else_is_unreadable_and_never_deleted(world, values):
    assert not parse_entries(RecordSet("_protodns.web.example.com.", "TXT", 300, tuple(values)))
    world.put("web", "A", "192.0.2.1")
    world.put("_protodns.web", "TXT", *values)
    world.start(ownerId="us")
    assert world.writes() == 0
