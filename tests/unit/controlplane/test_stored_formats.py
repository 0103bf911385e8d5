"""The roster, the claims and the agent's state: released samples, round trips and damage."""

import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protodns.agent.state import SavedSlot, State, StateUnusable
from protodns.config.bootstrap import EtcdCluster
from protodns.model.errors import InvalidInput
from protodns.model.records import RecordSet
from protodns.model.values import MAX_VALUE, parse_ip
from protodns.planner.controlplane.roster import (
    Claim,
    EtcdDeclaration,
    FixedDeclaration,
    Roster,
    Slot,
    format_claims,
    held_by,
    parse_claims,
    parse_roster,
    roster_marker,
)
from protodns.registry.marker import Marker, marker_record, parse_entries

FIXTURES = Path(__file__).parents[2] / "fixtures"
DOMAIN = "internal.c1.example.com."

labels = st.from_regex(r"[a-z0-9]([a-z0-9-]{0,8}[a-z0-9])?", fullmatch=True)
numbers = st.integers(0, 2**31)
addresses = st.lists(st.ip_addresses().map(lambda ip: parse_ip(str(ip))), min_size=1, max_size=2)
slots = st.builds(Slot, labels, numbers, addresses.map(tuple), st.booleans())
names = st.builds("{}.{}".format, labels, st.sampled_from([DOMAIN, "example.org."]))


def few(items, least=0):
    return st.lists(items, min_size=least, max_size=3).map(tuple)


clusters = st.builds(
    EtcdCluster,
    name=labels,
    members=few(labels, 1),
    client_port=st.integers(1, 65535),
    peer_port=st.integers(1, 65535),
    tls=st.booleans(),
)
views = st.sampled_from(["internal", "external"])
rosters = st.builds(
    Roster,
    numbers,
    few(slots),
    few(slots),
    st.none() | st.builds(EtcdDeclaration, numbers, numbers, few(clusters)),
    st.none() | st.builds(FixedDeclaration, numbers, labels, few(st.tuples(names, views))),
    few(names),
)


def released(key):
    value = json.loads((FIXTURES / "control-plane-v1.json").read_text())[key]
    return parse_entries(RecordSet("_protodns.x.", "TXT", 300, (value,)))[0]


def stored(roster):
    return marker_record(f"_roster.{DOMAIN}", "example.com.", roster_marker(roster, "me", DOMAIN))


def test_a_version_1_roster_opens_whole():
    roster = parse_roster(released("roster"), DOMAIN)
    assert roster.revision == 7
    assert roster.slots == (
        Slot("a", 2, ("10.0.0.21", "fd00::21")),
        Slot("b", 1, ("10.0.0.12",), drained=True),
    )
    assert roster.gone == (Slot("a", 1, ("10.0.0.11",)), Slot("d", 1, ("10.0.0.14",)))
    assert (roster.etcd.generation, roster.etcd.ttl) == (3, 60)
    assert [(c.name, c.ports, c.tls, c.members) for c in roster.etcd.clusters] == [
        ("events", (4002, 2381), False, ("a", "b", "c")),
        ("main", (4001, 2380), True, ("a", "b", "c")),
    ]
    assert roster.fixed == FixedDeclaration(
        2, "enBNjMJC", (("bastion.c1.example.com.", "external"), (f"api.{DOMAIN}", "internal"))
    )
    assert roster.retired == (f"etcd-d.{DOMAIN}", "old.example.com.")


def test_version_1_claims_open_whole():
    assert parse_claims(released("api")) == [
        Claim("?", 0, ("198.51.100.9",), "controller", "in"),
        Claim("a", 2, ("198.51.100.21",), "agent", "wait"),
        Claim("b", 1, ("198.51.100.12",), "controller", "drained", learned=True),
        Claim("c", 1, ("198.51.100.13",), "controller", "out"),
    ]
    assert held_by(released("api")) == held_by(released("fixed")) == "controller"


@pytest.mark.parametrize("saved_as", [bytes, lambda data: b"\xef\xbb\xbf" + data + b"\r\n"])
def test_format_1_agent_state_opens_whole(tmp_path, saved_as):
    data = (FIXTURES / "agent-state-v1.json").read_bytes()
    (tmp_path / "a.c1.example.com.json").write_bytes(saved_as(data))
    saved = State(tmp_path, "c1.example.com.", "a").load()
    assert saved == SavedSlot(2, ("10.0.0.21", "fd00::21"), earlier=("10.0.0.20",))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "damaged"), (b'{"format": 1}', "damaged"), (b'{"format": 2}', "later release")],
)
def test_unusable_agent_state_names_its_file_and_the_cause(tmp_path, content, cause):
    state = State(tmp_path, "c1.example.com.", "a")
    state.path.write_bytes(content)
    with pytest.raises(StateUnusable, match=f"a.c1.example.com.json.*{cause}"):
        state.load()


@given(rosters)
def test_a_roster_survives_the_zone(roster):
    assert parse_roster(parse_entries(stored(roster))[0], DOMAIN) == roster


def test_the_oldest_tombstones_make_room_in_a_full_roster():
    hosts = [
        Slot(f"{'m' * 55}{n}", n, (f"192.168.100.{n}", f"fd00:1111:2222:3333:4444:5555:6666:{n}"))
        for n in range(100, 131)
    ]
    record = stored(Roster(1, tuple(hosts[:15]), tuple(hosts[15:])))
    roster = parse_roster(parse_entries(record)[0], DOMAIN)
    assert len(record.values[0]) <= MAX_VALUE
    assert roster.slots == tuple(hosts[:15])
    assert 0 < len(roster.gone) < 16
    assert roster.gone[-1] == hosts[-1]


@given(st.sampled_from("vmxefdc"), st.text("ab01./+,:?-inot", max_size=30))
def test_damage_gives_only_the_errors_that_mean_hands_off(key, text):
    marker = Marker("me", role="roster", details=tuple(({"v": "1"} | {key: text}).items()))
    with contextlib.suppress(ValueError, InvalidInput):
        roster = parse_roster(marker, DOMAIN)
        assert parse_roster(parse_entries(stored(roster))[0], DOMAIN) == roster
    with contextlib.suppress(ValueError):
        claims = parse_claims(marker)
        assert parse_claims(Marker("me", details=(("c", format_claims(claims)),))) == sorted(claims)
