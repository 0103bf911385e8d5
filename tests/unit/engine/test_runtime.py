"""What the workers share: threads, gauges, and the handling of lost replies."""

import itertools
import logging
import threading

import pytest

from protodns.engine.pipeline import Pipeline
from protodns.model.errors import ProtodnsError
from tests.lab.polling import eventually
from tests.unit.engine.kit import asks, many, settings

STATIC = {"records": [{"name": "bastion.c1.example.com", "targets": ["192.0.2.7"]}]}


@pytest.fixture
def fail_threads(monkeypatch):
    """Takes a function that says, by its number, whether the start of a worker thread fails."""
    start, numbers = threading.Thread.start, itertools.count()

    def install(fails):
        def starting(thread):
            if thread.name == "worker" and fails(next(numbers)):
                raise RuntimeError("can't start new thread")
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", starting)

    return install


@pytest.mark.parametrize("failing", range(3))
def test_a_thread_that_fails_to_start_costs_no_zone(world, fail_threads, failing):
    other = world.aws.add_zone("example.org")
    fail_threads(lambda number: number == failing)
    world.once(asks("web", "web", "192.0.2.1"), asks("org", "web.example.org.", "192.0.2.2"))
    assert world.values("web") + other.values("web.example.org.", "A") == ["192.0.2.1", "192.0.2.2"]


def test_a_lack_of_threads_is_reported_until_it_ends(world, fail_threads):
    lacking = threading.Event()
    lacking.set()
    fail_threads(lambda number: number > 0 and lacking.is_set())
    pipeline = Pipeline(settings(), providers=[world.provider])
    pipeline.update([asks("web", "web", "192.0.2.1")])
    pipeline.set_sources({})
    pipeline.start()
    try:
        eventually(lambda: world.values("web"), ["192.0.2.1"])
        [problem] = pipeline.problems()
        assert "cannot start another thread" in problem.message
        lacking.clear()
        pipeline.update([asks("web", "web", "192.0.2.2")])
        eventually(pipeline.problems, [])
    finally:
        pipeline.stop()


def test_with_no_thread_at_all_it_says_so(world, fail_threads):
    fail_threads(lambda number: True)
    with pytest.raises(ProtodnsError, match="cannot start another thread"):
        world.once()


def test_every_gauge_goes_with_its_zone(world):
    def zones_with_gauges():
        gauges = ("owned_names", "pending_names", "held_names", "api_addresses")
        return [{labels[1] for labels in running.pipeline.stats.read(name)} for name in gauges]

    other = world.aws.add_zone("example.org")
    world.start(*many(20))
    running = world.start(bootstrap={})
    assert running.pipeline.stats.read("held_names")["route53", world.zone.id] == 20
    assert zones_with_gauges() == [{world.zone.id, other.id}] * 3 + [{world.zone.id}]
    del world.aws.zones[world.zone.id]
    running.wait(700)
    assert zones_with_gauges() == [{other.id}] * 3 + [set()]


def test_a_control_plane_write_whose_reply_is_lost_is_logged_and_counted(world, caplog):
    caplog.set_level(logging.INFO)
    world.aws.lose_replies = 100
    running = world.start(bootstrap=STATIC).wait(5)
    assert world.values("bastion.c1") == ["192.0.2.7"]
    assert caplog.text.count("wrote bastion.c1.example.com.") == 1
    assert running.pipeline.stats.read("changes_total") == {("route53", world.zone.id): 2}
