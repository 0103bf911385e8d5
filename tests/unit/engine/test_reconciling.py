"""The cache, batches, refusals, outages and pacing."""

import logging

import pytest

from protodns.engine.client import Options
from protodns.providers.errors import Rejected, Unavailable
from tests.unit.engine.kit import asks, contents, full, gone, many, published

WEB = asks("web", "web", "192.0.2.1")
MOVED = asks("web", "web", "192.0.2.2")
API = asks("Pod/kube-system/api", "api.internal.c1", "10.0.0.11")


def requests_since(world, count):
    return [request.operation for request in world.aws.log[count:]]


def test_the_cache_is_written_through_so_a_change_costs_one_request(world):
    running, count = world.start(*many(50), WEB), len(world.aws.log)
    running.update(MOVED).update(gone("web"))
    assert requests_since(world, count) == ["ChangeResourceRecordSets"] * 2


def test_an_event_that_changes_no_record_causes_no_plan_and_no_request(world):
    running = world.start(WEB)
    before = len(world.aws.log), running.pipeline.stats.read("plans_total")
    running.update(WEB, gone("unrelated"), wait=500)
    assert (len(world.aws.log), running.pipeline.stats.read("plans_total")) == before


def test_the_cache_is_kept_on_throttling(world):
    running, count = world.start(WEB), len(world.aws.log)
    world.aws.busy = 3
    running.update(MOVED)
    assert requests_since(world, count) == ["ChangeResourceRecordSets"] * 4
    assert (world.values("web"), running.reasons()) == (["192.0.2.2"], [])


def test_a_conflict_rereads_only_the_affected_names(world):
    running, count = world.start(*many(200), WEB), len(world.aws.log)
    world.put("web", "A", "198.51.100.1")
    running.update(MOVED)
    assert (world.values("web"), running.reasons()) == (["192.0.2.2"], [])
    assert sum(request.listed for request in world.aws.log[count:]) < 100


def test_many_conflicts_cost_one_listing_and_all_drift_in_it_is_mended(world):
    running = world.start(*many(30), WEB)
    for index in range(30):
        world.put(f"n{index}", "A", "198.51.100.1")
    world.zone.remove("_protodns.web.example.com", "TXT")
    count = len(world.aws.log)
    running.update(*many(30, "192.0.2.2"))
    assert requests_since(world, count).count("ListResourceRecordSets") == 1
    assert (world.values("n29"), running.reasons()) == (["192.0.2.2"], ["UnmarkedRecord"])
    assert [problem.name for problem in running.told("UnmarkedRecord")] == [full("web")]


def test_a_write_with_no_answer_is_read_back_at_once_and_not_repeated(world):
    world.aws.lose_replies = 1
    report = world.once(WEB)
    assert [change.name for _, change in report.changes] == ["web.example.com."]
    assert (report.failed, report.problems, world.writes()) == (False, [], 1)


def test_a_write_with_no_answer_that_lands_late_is_found(world, monkeypatch):
    running, apply, late = world.start(), world.provider.apply, []

    def delayed(*arguments):
        late.append(arguments)
        monkeypatch.undo()
        running.pipeline.update([gone("web")])
        raise Unavailable("no answer")

    monkeypatch.setattr(world.provider, "apply", delayed)
    running.update(WEB, wait=10)
    apply(*late[0])
    assert world.values("web") == ["192.0.2.1"]
    running.wait(60)
    assert contents(world.zone) == {}


def test_ownership_is_not_written_without_the_record(world):
    running = world.start()
    world.put("web", "CNAME", "pages.example.net.")
    assert running.update(WEB).reasons() == ["UnmarkedRecord"]
    assert set(contents(world.zone)) == {("web.example.com.", "CNAME")}


def test_two_writers_drift_is_mended_every_interval(world):
    running = world.start(WEB, API, asks("lost", "lost", "192.0.2.3"))
    for label in ("web", "api.internal.c1"):
        world.put(label, "A", "203.0.113.123")
    world.zone.remove("lost.example.com", "A")
    running.wait(600)
    found = [world.values(label) for label in ("web", "api.internal.c1", "lost")]
    assert found == [["192.0.2.1"], ["10.0.0.11"], ["192.0.2.3"]]


def test_the_first_change_goes_at_once_and_later_ones_are_gathered(world):
    running = world.start(WEB).wait(5)
    running.update(MOVED, wait=0.001)
    assert (world.values("web"), world.writes()) == (["192.0.2.2"], 2)
    for outcome in many(9):
        running.update(outcome, wait=0.1)
    assert world.writes() == 2
    running.wait(0.2)
    assert (len(published(world.zone)), world.writes()) == (10, 3)


def test_control_plane_changes_go_first_in_a_batch_of_their_own(world):
    world.once(*many(5), asks("kube-system/any", "*.c1", "192.0.2.1"), API)
    first, second = world.aws.writes()
    assert {found.name.removeprefix("_protodns.") for _, found in first.changes} == {
        "api.internal.c1.example.com."
    }
    assert len(second.changes) == 12


def test_a_tenants_wildcard_cannot_race_the_api_names_first_write(world):
    world.aws.denied_names.add("api.internal.c1.example.com.")
    running = world.start(asks("any", "*.c1", "192.0.2.1"), API).wait(5)
    assert (world.values("*.c1"), "ReservedName" in running.reasons()) == ([], True)


def test_provider_size_limit_keeps_each_record_with_its_marker(world):
    def fleet(nodes):
        addresses = [f"10.0.0.{host}" for host in range(1, nodes + 1)]
        return [asks(f"n{i}", f"n{i}", *addresses) for i in range(100)]

    assert world.start(*fleet(12)).update(*fleet(13)).reasons() == []
    assert all(len(world.values(f"n{i}")) == 13 for i in range(100))
    assert world.writes() == len(world.aws.writes()) > 2
    names = {found.name for _, found in world.aws.writes()[0].changes}
    assert {name.removeprefix("_protodns.") for name in names} == {
        name for name in names if f"_protodns.{name}" in names
    }


def test_batch_poisoning_the_good_names_land_and_the_bad_ones_back_off(world):
    world.aws.rejected_names = {"bad.example.com"}
    world.put("web", "CNAME", "pages.example.net.")
    running = world.start(*many(20), WEB, asks("bad", "bad", "192.0.2.1"))
    assert len(published(world.zone)) == 21
    assert [(p.source, p.reason) for p in running.pipeline.problems()] == [
        ("Service/default/bad", "Rejected"),
        ("Service/default/web", "UnmarkedRecord"),
    ]
    writes = world.writes()
    running.wait(500)
    assert 4 <= world.writes() - writes <= 9
    world.aws.rejected_names = set()
    assert running.wait(300).reasons() == ["UnmarkedRecord"]
    assert world.values("bad") == ["192.0.2.1"]


def test_a_mended_record_does_not_wait_out_its_back_off(world):
    world.aws.rejected_names = {"web.example.com"}
    running = world.start(WEB).wait(500)
    world.aws.rejected_names = set()
    assert running.update(MOVED).reasons() == []


@pytest.mark.parametrize("bad", [3, 40])
def test_bad_records_are_found_when_the_provider_names_none(world, monkeypatch, bad):
    apply = world.provider.apply
    poison = {full(f"bad{index}") for index in range(bad)}

    def blind(zone, changes):
        if any(change.name in poison for change in changes):
            raise Rejected("something is wrong")
        apply(zone, changes)

    monkeypatch.setattr(world.provider, "apply", blind)
    running = world.start(*many(60), *(asks(name, name, "192.0.2.1") for name in poison))
    assert len(published(world.zone)) == 60 or bad > 3
    assert {problem.name for problem in running.wait(120).told("Rejected")} == poison
    assert len(published(world.zone)) == 60


def test_a_full_zone_takes_what_fits_and_is_not_hammered(world):
    world.zone.quota = 2 + 2 * 50
    running = world.start(*many(200))
    assert 25 <= len(published(world.zone)) <= 50
    count = len(world.aws.log)
    running.wait(500)
    assert (len(published(world.zone)), len(running.told("Rejected"))) == (50, 150)
    assert len(world.aws.log) - count < 150
    name = min(published(world.zone)).partition(".")[0]
    running.update(gone(name), WEB)
    assert world.values("web") == ["192.0.2.1"]


def test_a_denied_write_is_reported_once_and_backed_off(world, caplog):
    world.aws.denied = {"ChangeResourceRecordSets"}
    running = world.start(WEB)
    for _ in range(100):
        assert running.wait(0.6).reasons() == ["ProviderError"]
    assert len([request for request in world.aws.log if request.error]) < 15
    assert len(caplog.records) == 1
    world.aws.denied = set()
    assert running.wait(15).reasons() == []
    assert world.values("web") == ["192.0.2.1"]


def test_provider_error_read_as_empty_stops_only_that_zone(world, monkeypatch):
    other, read_zone = world.aws.add_zone("example.org"), world.provider.read_zone
    world.start(*many(3), asks("old", "old.example.org.", "192.0.2.1"))
    before = contents(world.zone)

    def cut_short(zone):
        yield from list(read_zone(zone))[: 3 if zone.id == "Z1" else None]
        if zone.id == "Z1":
            raise Unavailable("the listing was cut short")

    monkeypatch.setattr(world.provider, "read_zone", cut_short)
    running = world.start(WEB, asks("org", "new.example.org.", "192.0.2.1"))
    assert (contents(world.zone), published(other)) == (before, {"new.example.org."})
    assert (running.reasons(), running.pipeline.ready()) == (["ProviderError"], False)


def test_an_outage_at_start_fails_a_single_run_and_a_daemon_outlasts_it(world):
    world.aws.down = True
    assert world.once(WEB).failed
    running = world.start(WEB)
    assert running.reasons() == ["ProviderError"]
    world.aws.down = False
    assert running.wait(30).reasons() == []
    assert (world.values("web"), running.pipeline.ready()) == (["192.0.2.1"], True)


def test_silent_hang_shows_as_a_stall(world, monkeypatch):
    running, stalls = world.start(), []

    def slow(*_):
        running.clock.sleep(100)
        stalls.append(running.pipeline.stalled_for())

    monkeypatch.setattr(world.provider, "apply", slow)
    running.update(WEB)
    assert (stalls, running.pipeline.stalled_for()) == ([pytest.approx(100)], 0)


def test_nothing_is_written_once_leadership_has_ended(world):
    leads = [True]
    running = world.start(WEB, options=Options(may_write=lambda: leads[0]))
    leads[0] = False
    running.update(MOVED, API, wait=10)
    assert world.writes() == 1


def test_dry_run_writes_nothing_and_lists_each_change_once(world, monkeypatch):
    world.start(WEB, asks("old", "old", "192.0.2.9"))
    monkeypatch.setattr(world.provider, "apply", None)
    report = world.once(MOVED, API, options=Options(dry_run=True))
    assert [change.name for _, change in report.changes] == [
        full(label) for label in ("api.internal.c1", "web", "old")
    ]


def test_each_write_is_logged_in_words(world, caplog):
    caplog.set_level(logging.INFO, "protodns")
    world.put("web", "A", "192.0.2.1")
    running = world.start(WEB, registry={"adopt": "matching"})
    running.update(asks("web", "web", "192.0.2.1", retain=True)).update(MOVED).update(gone("web"))
    assert [message.partition("external): ")[2] for message in caplog.messages] == [
        "adopted 60 A 192.0.2.1 (requested: Service/default/web)",
        "a new marker for 60 A 192.0.2.1 (object changed: Service/default/web)",
        "60 A 192.0.2.1 -> 60 A 192.0.2.2 (object changed: Service/default/web)",
        "60 A 192.0.2.2 -> nothing (no longer requested: Service/default/web)",
    ]


def test_a_cname_whose_reply_was_lost_closes_no_loop_once_it_is_replaced(world):
    running = world.start(asks("y", "y", "192.0.2.1"))
    world.aws.lose_replies = 1
    running.update(asks("x", "x", full("y")))
    assert world.values("x", "CNAME") == [full("y")]
    running.update(asks("x", "x", "192.0.2.2"), wait=3)
    running.update(asks("y", "y", full("x")), wait=3)
    assert (running.reasons(), world.values("y", "CNAME")) == ([], [full("x")])
