"""The write test passes on every back end, and fails on one that lacks a property."""

import threading

import pytest

from protodns.operations.doctor import scratch, writetest
from protodns.operations.doctor.writetest import run_write_test
from protodns.operations.doctor.zones import check_zones
from protodns.operations.snapshot import read_zones
from tests.contract import backends, lax
from tests.contract.backends import ZONE
from tests.contract.protodns_contract.client import Client, plain, rrset
from tests.standins.route53_zone import ApiError

BACKENDS = [backends.load(name) for name in backends.names()]
NOT_PROMISED = {"batch": set(), "set": {"batch"}, "none": {"stale", "race", "batch", "condition"}}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(scratch, "_PAUSES", (0, 0.001))


@pytest.fixture
def route53(tmp_path):
    with backends.load("route53")(tmp_path) as backend:
        yield backend


def write_test(backend, announce=lambda place: None, **sections):
    snapshot = read_zones(backend.settings(**sections))
    try:
        earlier = list(check_zones(snapshot))
        return list(run_write_test(snapshot, earlier, threading.Event(), announce))
    finally:
        snapshot.zones.close()


def only(monkeypatch, *checks):
    monkeypatch.setattr(writetest, "TRIALS", [t for t in writetest.TRIALS if t.check in checks])


def having(checks, result):
    return {check.check: check.message for check in checks if check.result == result}


def contents(backend):
    client = Client(backend)
    return plain(r for r in client.provider.read_zone(client.zone) if r.type != "SOA")


def test_it_passes_and_leaves_the_zone_as_it_was(running):
    before = contents(running)
    checks = write_test(running)
    assert having(checks, "failed") | having(checks, "warning") == {}
    assert set(having(checks, "skipped")) == NOT_PROMISED[running.capabilities.write_level]
    assert len(checks) == 8
    assert contents(running) == before


@pytest.mark.parametrize(
    ("remove", "failing"),
    [
        (lax.route53_deletes_whatever_is_there, "stale"),
        (lax.route53_checks_and_writes_apart, "race"),
        (lax.route53_keeps_half_a_batch, "batch"),
        (lax.route53_ignores_an_unchanged_set, "condition"),
        (lax.route53_refuses_an_unchanged_set, "condition"),
        (lax.route53_drops_semicolons, "text"),
        (lax.route53_keeps_one_string, "long"),
        (lax.clouddns_deletes_whatever_is_there, "stale"),
        (lax.cloudflare_gives_a_record_its_old_id, "stale"),
        (lax.cloudflare_checks_and_writes_apart, "race"),
        (lax.cloudflare_keeps_half_a_batch, "batch"),
        (lax.azure_ignores_etags, "stale"),
        (lax.azure_checks_and_writes_apart, "race"),
        (lax.azure_keeps_the_etag_of_an_unchanged_set, "condition"),
        (lax.webhook_drops_semicolons, "text"),
        (lax.webhook_keeps_one_string, "long"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_fails_where_a_property_is_missing(tmp_path, monkeypatch, remove, failing):
    only(monkeypatch, failing)
    with backends.load(remove.__name__.partition("_")[0])(tmp_path) as backend:
        before = contents(backend)
        remove(backend)
        assert list(having(write_test(backend), "failed")) == [failing]
        assert contents(backend) == before


def test_what_cannot_be_removed_is_named_now_and_next_time(route53, monkeypatch):
    only(monkeypatch, "race")
    apply = route53.zone.apply

    def keep_one(changes, rejected):
        if [(action, r.name[:5]) for action, r in changes] == [("DELETE", "race0")]:
            raise ApiError("AccessDenied", "not today", 403)
        apply(changes, rejected)

    route53.zone.apply = keep_one
    failed = having(write_test(route53), "failed")
    [left] = [rrset.name for rrset in route53.zone.sets() if rrset.name != ZONE]
    assert list(failed) == ["cleanup"]
    assert f"left at {left}; the test could not: AWS denies access" in failed["cleanup"]
    route53.zone.apply = apply
    assert having(write_test(route53), "warning")["cleanup"].endswith(f"delete {left}")


def test_a_write_whose_reply_is_lost_is_removed_too(route53):
    before = contents(route53)
    route53.aws.lose_replies = 1
    checks = write_test(route53)
    assert list(having(checks, "failed")) == ["changes"]
    assert "may still land" in having(checks, "warning")["cleanup"]
    assert contents(route53) == before


@pytest.mark.parametrize(
    ("planted", "sections", "parent"),
    [
        ([], {}, f"c1.{ZONE}"),
        ([rrset(f"*.{ZONE}", "A", "192.0.2.1")], {}, ZONE),
        ([rrset(f"c1.{ZONE}", "NS", "ns.example.net.")], {}, ZONE),
        ([], {"includeDomains": [f"apps.{ZONE}"]}, f"apps.{ZONE}"),
        ([rrset(f"*.{ZONE}", "A", "192.0.2.1")], {"includeDomains": [f"apps.{ZONE}"]}, None),
    ],
)
def test_scratch_names_obey_the_filters_and_change_no_answer(route53, planted, sections, parent):
    for record in planted:
        route53.plant(record)
    places = []
    route53.aws.lose_replies = 1  # which ends the test early
    checks = write_test(route53, places.append, **sections)
    written = {rrset.name for request in route53.aws.writes() for _, rrset in request.changes}
    assert {name.split(".", 2)[2] for name in written} == ({parent} if parent else set())
    assert all(f".{places[0].split()[0]}" in name for name in written)
    assert ("no zone" in having(checks, "failed")["changes"]) == (parent is None)
