"""From agents to the controller, with three real API servers."""

import pytest

from tests.lab import black_hole, eventually, holds_for
from tests.lab.plane import API, OLD, A, B, C, Client, Plane, cluster_objects


@pytest.fixture(scope="module")
def _api_servers(module_lab):
    servers = module_lab.api_servers(*OLD.values())
    for member, address in OLD.items():
        servers[0].kube.apply(*cluster_objects(member, address))
    return servers


@pytest.fixture
def servers(_api_servers):
    return [server.start() for server in _api_servers]


def boot(lab, servers, takeback):
    plane = Plane(lab, ca_file=servers[0].ca_file, takeback=takeback)
    agents = [plane.host(member).start().agent for member in OLD]
    plane.expect(API, [A, B, C])
    return plane, agents


def assert_c_looks_healthy(kube):
    for found in (
        kube.get("Node", "host-c"),
        kube.get("Pod", "kube-apiserver-host-c", "kube-system"),
    ):
        assert [(c["type"], c["status"]) for c in found["status"]["conditions"]] == [
            ("Ready", "True")
        ]


def test_the_handoff_changes_no_answer_and_then_nothing_writes(lab, servers):
    plane, agents = boot(lab, servers, "1s")
    assert plane.holder() == {"agent"}
    with Client(plane.dns) as client:
        controller = plane.controller(servers[0])
        plane.await_handoff()
        serial = plane.dns.serial()
        agents[0].restart()
        controller.restart()
        holds_for(plane.dns.serial, serial, seconds=6)
    assert client.history == [[A, B, C]]
    assert all(process.running for process in [controller, *agents])


@pytest.mark.parametrize("survivors", ["controller", "agents"])
def test_a_killed_host_is_out_within_30_seconds(lab, servers, survivors):
    plane, agents = boot(lab, servers, "15s")
    controller = plane.controller(servers[0])
    plane.await_handoff()
    # A dead host does not refuse connections: they time out.
    with Client(plane.dns) as client, black_hole(C):
        for process in agents if survivors == "controller" else [controller, agents[2]]:
            process.kill()
        servers[2].kill()
        eventually(lambda: plane.dns.dig(API), [A, B], timeout=30)
    assert client.history == [[A, B, C], [A, B]]
    assert_c_looks_healthy(servers[0].kube)
