"""`status --live` asks the members' hosts, so it knows what the zones cannot."""

import json
import signal

from protodns import __version__
from tests.e2e.test_reload import edit
from tests.lab import eventually
from tests.lab.plane import Plane

PORT = 7954


def status(plane, *words):
    result = plane.lab.run("status", "--config", plane.config, "-o", "json", *words)
    report = json.loads(result.stdout)
    states = {slot["member"]: slot["state"] for slot in report["members"]}
    return result.returncode, states, report


def start(host, config=None):
    return host.serve().start("--listen", f"{host.address}:{PORT}", config=config)


def messages(report):
    return "\n".join(f"{p['source']}: {p['message']}" for p in report["problems"])


def test_it_tells_the_truth_about_each_member(lab):
    plane = Plane(lab, members="ab")
    edit(plane.config, agent={"listen": f":{PORT}"})
    a, b = (start(plane.host(member)) for member in "ab")
    eventually(lambda: status(plane, "--live")[:2], (0, {"a": "active", "b": "active"}))
    slot = status(plane, "--live")[2]["members"][0]
    assert (slot["agent"]["version"], slot["agent"]["generation"]) == (__version__, 0)
    assert slot["apiServer"] == "ready"
    shown = lab.run("status", "--config", plane.config, "--live").stdout
    assert ["a", "1", "active", __version__, "0", "ready", a.address] in map(
        str.split, shown.splitlines()
    )

    b.api_server.status = 500
    code, _, report = status(plane, "--live")
    assert (code, "member b: its API server fails" in messages(report)) == (1, True)
    b.api_server.status = 200

    b.agent.kill()
    assert status(plane, "--live")[:2] == (1, {"a": "active", "b": "unreachable"})
    assert status(plane)[0] == 0

    b.start("--listen", f"{b.address}:{PORT}", config=plane.configure("ab", generation=1))
    eventually(
        lambda: "member a: its agent runs generation 0" in messages(status(plane, "--live")[2])
    )

    good = plane.config.read_text()
    plane.config.write_text("cluster: [")
    a.agent.send(signal.SIGHUP)
    a.agent.wait_for_output("was not reloaded")
    plane.config.write_text(good)
    assert "member a: its agent refused its new config" in messages(status(plane, "--live")[2])


def test_a_member_added_without_a_higher_generation_is_not_active(lab):
    plane = Plane(lab, members="a")
    edit(plane.config, agent={"listen": f":{PORT}"})
    start(plane.host("a")).agent.wait_for_output("is published")
    start(plane.host("d", "10.99.0.14"), plane.configure("ad"))

    eventually(lambda: status(plane)[1], {"a": "active", "d": "undeclared"})

    assert "raise bootstrap.generation" in messages(status(plane)[2])
    code, _, report = status(plane, "--live")
    assert (code, "member d: its agent is not ready" in messages(report)) == (1, True)


def test_agents_that_cannot_be_asked_are_not_taken_for_healthy(lab):
    plane = Plane(lab)
    for agent in ({}, {"listen": f"127.0.0.1:{PORT}"}):
        edit(plane.config, agent=agent)
        result = lab.run("status", "--config", plane.config, "--live")
        assert (result.returncode, "agent.listen" in result.stderr) == (1, True)
    edit(plane.config, agent={"listen": f":{PORT}"})
    assert status(plane, "--live")[:2] == (1, {})
