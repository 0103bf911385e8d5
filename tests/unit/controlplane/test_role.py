"""Whom `protodns role` does not let found a cluster."""

import errno
import os

import pytest

from protodns.agent.identity import Host
from protodns.agent.role import RoleWriter
from protodns.agent.state import State
from protodns.agent.writer import AgentWriter
from protodns.config.bootstrap import BootstrapSettings
from protodns.config.settings import AgentSettings, Settings
from protodns.model.clock import Clock
from protodns.planner.controlplane.roster import (
    Claim,
    EtcdDeclaration,
    Roster,
    Slot,
)
from protodns.service.health import Health, HealthSnapshot, Observation
from protodns.service.http import describe

OLD, NEW = "10.0.0.1", "10.0.0.2"


TIMED_OUT = describe(TimeoutError())
REFUSED = describe(ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED)))


@pytest.mark.parametrize(
    ("published", "asking", "has_slot", "detail", "answer"),
    [
        ("a", "", False, TIMED_OUT, ""),
        ("a", "b", False, TIMED_OUT, ""),
        ("a", "b", True, TIMED_OUT, ""),
        ("a", "b", False, REFUSED, ""),
        ("a", "b", True, REFUSED, "init"),
        ("ip-10-0-0-1", "", False, TIMED_OUT, "init"),
    ],
)
def test_no_host_founds_over_members_that_may_have_served(
    published, asking, has_slot, detail, answer
):
    bootstrap = BootstrapSettings(etcd=())
    settings = Settings(
        cluster="c1.example.com.", bootstrap=bootstrap, agent=AgentSettings(member=asking)
    )
    writer = RoleWriter(settings, Host((NEW,)), State(None, settings.cluster, asking), Clock())
    roster = Roster(1, (Slot(published, 1, (OLD,)),), etcd=EtcdDeclaration.of(bootstrap))
    if has_slot:
        roster = roster.with_slot(Slot(asking, 1, (NEW,)))
    probes = HealthSnapshot({OLD: Observation(Health.DEAD, detail=detail)})

    amended = writer.amend(roster, probes, [Claim(published, 1, (OLD,), "agent", "in")])

    assert (writer.verdict[0], bool(amended.founder)) == (answer, bool(answer))


def test_a_member_does_not_found_a_stopped_cluster_again_until_a_cleanup(tmp_path):
    bootstrap = BootstrapSettings(etcd=())
    settings = Settings(
        cluster="c1.example.com.", bootstrap=bootstrap, agent=AgentSettings(member="b")
    )
    state = State(tmp_path, settings.cluster, "b")
    stopped = dict.fromkeys((OLD, NEW), Observation(Health.DEAD, detail=REFUSED))
    claims = [Claim("a", 1, (OLD,), "agent", "in")]

    def after_agent(roster, seen):
        agent = AgentWriter(settings, state, reclaim=False)
        agent.host = Host((NEW,))
        return agent.amend(roster, HealthSnapshot(seen), claims)

    def role(roster):
        writer = RoleWriter(settings, Host((NEW,)), state, Clock())
        amended = writer.amend(roster, HealthSnapshot(stopped), claims)
        return writer.verdict[0], amended.has_served

    first = Roster(1, (Slot("a", 1, (OLD,)),), etcd=EtcdDeclaration.of(bootstrap))
    both = after_agent(first, stopped)
    assert role(after_agent(both, stopped)) == ("init", False)

    assert after_agent(both, stopped | {OLD: Observation(Health.READY)}) == both
    assert role(after_agent(both, stopped)) == ("", True)

    assert role(after_agent(first, stopped)) == ("init", False)
    assert role(both.with_slot(Slot("b", 2, (NEW,)))) == ("", False)
