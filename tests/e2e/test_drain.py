"""`protodns drain`."""

import shutil
import time

import pytest

from tests.lab import holds_for
from tests.lab.plane import (
    API,
    NEW,
    PUBLIC_API,
    A,
    B,
    C,
    Client,
    Plane,
    cluster_objects,
    etcd_name,
)

TTL = 1


@pytest.mark.parametrize("held_by", ["agents", "controller"])
def test_a_rolling_replacement_gives_no_empty_answer_and_no_stopped_host(lab, request, held_by):
    plane = Plane(lab, ttl=TTL)
    hosts = plane.boot()
    if held_by == "controller":
        api_server = request.getfixturevalue("api_server")
        for host in hosts:
            api_server.kube.apply(*cluster_objects(host.member, host.address))
        plane.controller(api_server)
        plane.await_handoff()

    stopped_at = {}
    serving = {host.member: host.address for host in hosts}
    with Client(plane.dns) as client:
        for old in hosts:
            assert plane.drain(old.member).returncode == 0
            stopped_at[old.address] = time.monotonic()
            old.kill()
            new = plane.host(old.member, NEW[old.member]).start()
            plane.expect(etcd_name(new.member), [new.address])
            assert new.address not in plane.dns.dig(API)
            new.serve()
            serving[new.member] = new.address
            plane.expect(API, serving.values())

    assert [len(values) for values in client.history] == [3, 2, 3, 2, 3, 2, 3]
    for answer in client.answers:
        for address in stopped_at.keys() & answer.values:
            assert answer.asked_at + TTL < stopped_at[address], "a cache could still have held it"


def test_a_drain_outlasts_a_restart_until_it_is_undone(lab):
    plane = Plane(lab, ttl=TTL)
    _, b, _ = plane.boot()
    assert plane.drain("b", "--no-wait").returncode == 0
    assert plane.dns.dig(API) == [A, C]
    assert plane.dns.dig(etcd_name("b")) == [B]

    b.start().agent.wait_for_output("drained")
    holds_for(lambda: plane.dns.dig(API), [A, C], seconds=3)
    assert plane.drain("b", "--undo").returncode == 0
    plane.expect(API, [A, B, C])


def test_a_drain_covers_the_public_name_and_spares_the_last_member(lab):
    plane = Plane(lab, ttl=TTL)
    plane.host("a", A, "--external-ip", "198.51.100.11").serve().publish()
    plane.host("b", B, "--external-ip", "198.51.100.12").serve().publish()
    assert plane.drain("a", "--no-wait").returncode == 0
    assert (plane.dns.dig(API), plane.dns.dig(PUBLIC_API)) == ([B], ["198.51.100.12"])

    before = plane.dns.records()
    for member, words in [("b", "is the last one"), ("z", "give one of a, b")]:
        result = plane.drain(member)
        assert result.returncode == 1
        (message,) = result.stderr.splitlines()
        assert words in message
    assert plane.dns.records() == before


def test_the_only_member_that_answers_is_not_drained(lab):
    plane = Plane(lab, ttl=TTL)
    a, b = plane.host("a").serve().publish(), plane.host("b").serve().publish()
    b.kill()
    result = plane.drain(a.member)
    assert result.returncode == 1
    assert "is the last one" in result.stderr
    assert plane.dns.dig(API) == [A, B]


def test_the_ttl_counts_from_when_the_name_server_has_caught_up(lab):
    written = lab.path("zones")
    coredns = lab.coredns(["example.com"], port=53)
    plane = Plane(lab, coredns, providers=[coredns.provider(directory=str(written))], ttl=TTL)

    def deploy():
        draft = shutil.copy(written / "example.com.zone", lab.path("draft"))
        draft.replace(coredns.zone_directory / "example.com.zone")

    for member in "ab":
        plane.host(member).serve().publish()
    deploy()
    plane.expect(API, [A, B])

    impatient = plane.drain("b", "--timeout", "0")
    assert impatient.returncode == 1
    assert f"127.0.0.1 still gives {B}" in impatient.stderr
    drain = lab.daemon("drain", "--config", plane.config, "--member", "b")
    drain.wait_for_output(f"still gives {B}")
    assert "caches" not in drain.output
    deploy()
    assert drain.wait() == 0
    assert coredns.dig(API) == [A]
