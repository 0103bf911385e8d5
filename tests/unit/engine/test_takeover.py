"""A standby that takes over writes the latest changes first, and never an earlier state."""

from types import SimpleNamespace

from protodns.controller.cluster import Delta
from protodns.controller.service import RecentChanges, _Term
from protodns.model.problems import Reason
from protodns.providers.errors import Unavailable
from tests.unit.engine.kit import asks, broken, full, gone, many, published

OLD, NEW = "192.0.2.1", "192.0.2.2"


def take_over(world, start, written, unwritten=()):
    """The leader writes some changes and misses the others. The standby has seen them all."""
    leader, state = world.start(*start), {result.source: result for result in start}
    recent, cluster = (
        RecentChanges(leader.clock),
        SimpleNamespace(results=lambda: [*state.values()], identity=()),
    )
    recent.observe(Delta([], [], [], {}, frozenset()), cluster)
    for result in (*written, *unwritten):
        state[result.source] = result
        recent.observe(Delta([result], [], [], {}, frozenset()), cluster)
        if result in written:
            leader.update(result)
    successor = world.idle()
    term = _Term(successor.pipeline, lambda: True, recent)
    term.apply(Delta([], [], [], {}, frozenset()), cluster)
    return successor


def test_a_missed_change_does_not_wait_for_the_listing(world, monkeypatch):
    def unlisted(zone):
        raise Unavailable("not yet")

    successor = take_over(world, many(20), [], [asks("n0", "n0", NEW), asks("web", "web", NEW)])
    monkeypatch.setattr(world.provider, "read_zone", unlisted)
    successor.wait()
    assert world.values("n0") == world.values("web") == [NEW]


def test_a_missed_mass_deletion_still_meets_the_guard(world):
    successor = take_over(world, many(40), [], [gone(f"n{number}") for number in range(40)])
    assert len(successor.wait(10).told("Held")) == len(published(world.zone)) == 30


def test_an_address_that_was_replaced_does_not_come_back(world):
    lost = broken("web", Reason.NO_ADDRESS, "web")
    take_over(world, [asks("web", "web", OLD)], [asks("web", "web", NEW), lost]).wait(10)
    assert world.values("web") == [NEW]


def test_a_broken_object_keeps_its_latest_name(world):
    typo = broken("web", Reason.INVALID_NAME)
    take_over(world, [asks("web", "old", OLD)], [asks("web", "new", OLD), typo]).wait(10)
    assert published(world.zone) == {full("new")}
