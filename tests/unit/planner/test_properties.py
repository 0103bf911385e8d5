"""What holds for any zone and any desired state, under either policy."""

import random

import pytest
from msgspec.structs import replace

from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames, EtcdCluster, FixedRecord
from protodns.model.clock import Clock
from protodns.model.desired import DesiredRecord, ObjectRef
from protodns.model.records import RecordSet, Zone, as_request, same_sets
from protodns.model.values import ADDRESS_TYPES, PLACEHOLDERS
from protodns.planner.controlplane.api import ApiName
from protodns.planner.controlplane.changeset import ChangeSet
from protodns.planner.controlplane.roster import EtcdDeclaration, FixedDeclaration, Roster, Slot
from protodns.planner.controlplane.static import plan_etcd, plan_fixed, srv_targets
from protodns.planner.controlplane.writer import WriterView
from protodns.planner.diff import ZoneFacts
from protodns.planner.objects.names import NamePlanner, Request
from protodns.providers.factory import build_provider
from protodns.registry.cache import ZoneCache
from protodns.registry.marker import Marker, marker_record
from protodns.registry.matcher import Listing, ZoneMatcher
from protodns.service.health import Health, HealthSnapshot, Observation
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


def desired_record(rng):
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
        history = [[desired_record(rng) for _ in range(rng.randrange(5))] for _ in range(4)]
        check_history(config, foreign_sets(rng), history)


def apply(cache, change):
    """As a provider would, so it fails unless the change's conditions hold."""
    keys = {record.key for record in change.old + change.new}
    assert same_sets([record for record in cache.records() if record.key in keys], change.old)
    cache.apply(change)


def check_name(cache, name, foreign):
    """The name is servable, and its marker lists exactly the sets that we wrote."""
    current = cache.state(name)
    types = [record.type for record in cache.at(name)]
    assert len(types) == len(set(types))
    assert "CNAME" not in types or len(types) == 1
    written = {record.type for record in current.records if record not in foreign}
    marked = current.owned_types({OWNER}) if current.marker else set()
    assert written <= marked <= set(types)
    return marked


def check_history(config, foreign, history):
    cache = ZoneCache(ZONE, config.registry.external_dns)
    cache.replace(cache.collect(foreign))
    policy = NamePlanner(config, ZoneFacts(cache, PROVIDER))
    placeholder = any(PLACEHOLDERS.issuperset(record.values) for record in foreign)
    # A placeholder is taken, and with it the marker that claims it.
    spared = [r for r in foreign if not (placeholder and r.type in ("A", "TXT"))]
    for desired in [*history, []]:
        if change := policy.plan(Request(cache.state(NAME), desired)).change:
            apply(cache, change)
        assert policy.plan(Request(cache.state(NAME), desired)).change is None
        assert all(record in cache.at(NAME) for record in spared)
        marked = check_name(cache, NAME, foreign)
        assert not any(record.type in marked for record in cache.at(NAME) if record in foreign)
        if marked & ADDRESS_TYPES:
            assert not any(PLACEHOLDERS.intersection(r.values) for r in cache.at(NAME))
    if config.controller.policy == "sync":
        assert all(record in foreign for record in cache.records())


NAMES = ControlPlaneNames("c1.example.com.")
ETCD = EtcdCluster(members=("a", "b"))
BASTION = "bastion.c1.example.com."
MANAGED = [NAMES.api_internal, BASTION, *NAMES.etcd_names([ETCD])]


def plan_control_plane(config, cache, roster, slot):
    """What one agent would send, with every address alive."""
    matcher = ZoneMatcher(config, [Listing((ZONE,), complete=True)])
    changes = ChangeSet(config, ZoneFacts(cache, PROVIDER), matcher, roster, is_home=False)
    addresses = [*FOREIGN["A"], *FOREIGN["AAAA"], *(a for s in roster.slots for a in s.addresses)]
    probes = HealthSnapshot(dict.fromkeys(addresses, Observation(Health.READY, 0, 600)))
    plan_etcd(changes)
    api = ApiName(NAMES.api_internal, "internal", config.bootstrap, Clock())
    api.plan(changes, WriterView("agent", slot), probes, [], lambda name: True)
    plan_fixed(changes, "agent", (), lambda name: True)
    return as_request(changes.first + changes.second), changes.problems


def foreign_control_plane(rng):
    """Also returns the names that must not be written at all."""
    foreign, barred = [], set()
    for name in rng.sample(MANAGED, rng.randrange(4)):
        sets = [replace(record, name=name) for record in foreign_sets(rng)]
        foreign += sets
        if rng.random() < 0.3 and not any(PLACEHOLDERS.issuperset(r.values) for r in sets):
            foreign.append(marker_record(name, ZONE.name, Marker("them", ("A",))))
            barred.add(name)
    if rng.random() < 0.2:
        cut = rng.choice([NAMES.domain, "c1.example.com."])
        foreign.append(RecordSet(cut, rng.choice(["NS", "DNAME"]), 60, ("ns.example.net.",)))
        barred.update(name for name in MANAGED if name.endswith(cut))
    return foreign, barred


@pytest.mark.parametrize("seed", range(0, 600, 100))
def test_control_plane_plans_apply_settle_mark_what_they_write_and_spare_the_foreign(seed):
    config = settings()
    for rng in map(random.Random, range(seed, seed + 100)):
        foreign, barred = foreign_control_plane(rng)
        cache = ZoneCache(ZONE, config.registry.external_dns)
        cache.replace(cache.collect(foreign))
        # Plain addresses are adopted, and a placeholder is taken with the marker that claims it.
        placeholders = {r.name for r in foreign if PLACEHOLDERS.issuperset(r.values)}
        spared = [
            record
            for record in foreign
            if record.name in barred
            or not (
                record.type in ("A", "AAAA")
                or (record.type, record.name in placeholders) == ("TXT", True)
            )
        ]
        roster = Roster()
        for step in range(1, 5):
            static = FixedRecord(
                name=BASTION, targets=(rng.choice([*WANTED["A"], "lb.example.net."]),)
            )
            bootstrap = BootstrapSettings(generation=step, etcd=(ETCD,), records=(static,))
            slot = Slot(rng.choice("ab"), step, (rng.choice([f"10.0.0.{step}", f"fd00::{step}"]),))
            roster = roster.with_etcd(EtcdDeclaration.of(bootstrap), NAMES).with_slot(slot)
            config = replace(config, bootstrap=bootstrap)
            roster = roster.with_fixed(FixedDeclaration.of(config))
            roster = replace(roster, revision=step)
            request, _ = plan_control_plane(config, cache, roster, slot)
            for change in request:
                apply(cache, change)
            request, problems = plan_control_plane(config, cache, roster, slot)
            assert request == []
            assert all(record in cache.at(record.name) for record in spared)
            published = {name for name in MANAGED if check_name(cache, name, foreign)}
            assert published.isdisjoint(barred)
            # Whatever is not published is explained. Only a host with no agent needs no marker.
            unexplained = set(MANAGED) - published - {problem.name for problem in problems}
            assert all(name.startswith("etcd-") and cache.at(name) for name in unexplained)
            targets = srv_targets(cache.records())
            assert all(any(r.type in ADDRESS_TYPES for r in cache.at(name)) for name in targets)
