"""Other writers: a deposed leader, an outsider, and other clusters on one account."""

import math

from tests.e2e.controller_kit import ZONE, balancer
from tests.e2e.faults_kit import Bind, Route53
from tests.lab import eventually, holds_for
from tests.lab.plane import PLACEHOLDER, A, etcd_name

FOREIGN_RECORDS = 2400


def test_a_leader_frozen_past_its_lease_undoes_nothing(stage, kube):
    backend, name = stage.backend(Bind), f"web.{ZONE}"
    kube.apply(balancer("web", "192.0.2.1"))
    old = stage.controller(backend, kube, provider={"timeout": "1h"}, leaderElection=True)
    old.wait_ready()
    direct = {"server": backend.server.server}
    new = stage.controller(backend, kube, provider=direct, leaderElection=True)

    backend.proxy.hang()
    kube.apply(balancer("web", "192.0.2.2"))
    eventually(lambda: old.metric("stalled_seconds") > 1, interval=0.2)
    old.process.pause()
    kube.apply(balancer("web", "192.0.2.3"))
    eventually(lambda: backend.dig(name), ["192.0.2.3"], timeout=60, interval=0.2)
    serial = backend.server.serial()

    backend.proxy.forward()  # The old leader's update arrives only now.
    backend.server.wait_for_output("prerequisite not satisfied")
    old.process.resume()
    old.process.wait_for_output("writing has stopped")
    holds_for(backend.server.serial, serial, seconds=1)
    assert (old.metric("leader"), new.metric("leader")) == (0, 1)


def test_a_member_name_that_keeps_being_reset_is_repaired_and_the_writer_reported(stage):
    backend, name = stage.backend(Bind), etcd_name("a")
    agent = stage.agent(backend).wait_ready()
    for _ in range(3):
        backend.server.set(name, "A", PLACEHOLDER)
        eventually(lambda: backend.dig(name), [A])
    eventually(lambda: agent.metric("problems", "Interference"), 1)
    assert agent.process.output.count(f"{name}. keeps being changed") == 1


def test_eight_controllers_and_an_agent_share_five_requests_a_second(stage, kube):
    backend, teams = stage.backend(Route53), [f"team-{number}" for number in range(8)]
    aws, paced = backend.aws, {"rateLimit": 5}
    backend.zone.quota = FOREIGN_RECORDS + 100
    for number in range(FOREIGN_RECORDS):
        backend.zone.put(f"host-{number}.{ZONE}", "A", 60, ["192.0.2.200"])
    aws.throttle(requests=(5, 5))
    controllers = []
    for team in teams:
        kube.apply(balancer(team, "192.0.2.1", namespace=team))
        controllers.append(
            stage.controller(backend, kube, owner=team, provider=paced, namespaces=[team])
        )

    def answers():
        return [value for team in teams for value in backend.dig(f"{team}.{ZONE}")]

    eventually(lambda: aws.counts["Throttling"], timeout=120)
    agent = stage.agent(backend, **paced)
    eventually(lambda: backend.dig(etcd_name("a")), [A], timeout=120, interval=0.2)
    agent.process.kill()
    eventually(answers, ["192.0.2.1"] * 8, timeout=240, interval=0.5)

    # A throttled page is asked for again; the listing does not start over.
    pages = math.ceil(len(backend.zone) / aws.page_size)
    assert sum(request.listed == aws.page_size for request in aws.log) <= 8 * pages
    assert [controller.page("/healthz").status for controller in controllers] == [200] * 8

    aws.throttle()
    read = aws.counts["ListResourceRecordSets"]
    for team in teams:
        kube.apply(balancer(team, "192.0.2.2", namespace=team))
    eventually(answers, ["192.0.2.2"] * 8, interval=0.2)
    assert aws.counts["ListResourceRecordSets"] == read
