"""Full disks and damaged files, under the agent's state and under zone files."""

import json

import pytest

from tests.e2e.controller_kit import ZONE, balancer
from tests.e2e.faults_kit import Bind, ZoneFile
from tests.lab import eventually, holds_for
from tests.lab.namespace import small_disk
from tests.lab.plane import NEW, A, etcd_name

DISK = 256 * 1024
MEMBER = etcd_name("a")


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", DISK) as directory:
        yield directory


def fill(disk):
    filler = disk / "filler"
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(2 * DISK))
    return filler


def saved_addresses(directory):
    return [
        json.loads(path.read_text())["tenure"]["addresses"] for path in directory.glob("*.json")
    ]


def test_an_agent_with_a_full_disk_publishes_and_saves_its_state_later(stage, disk):
    backend, filler = stage.backend(Bind), fill(disk)
    agent = stage.agent(backend, "--state-dir", disk)
    eventually(lambda: backend.dig(MEMBER), [A])
    agent.process.wait_for_output("No space left on device")

    filler.unlink()
    eventually(lambda: saved_addresses(disk), [[A]])
    eventually(lambda: agent.metric("problems", "StateUnusable"), 0)


def test_damaged_state_is_rebuilt_but_never_takes_a_successors_slot(stage, tmp_path):
    backend, directory = stage.backend(Bind), tmp_path / "state"
    agent = stage.agent(backend, "--state-dir", directory).wait_ready()
    (state,) = directory.glob("*.json")
    whole = state.read_bytes()

    def restart_with(content):
        agent.process.kill()
        state.write_bytes(content)
        agent.process.start()

    restart_with(bytes(len(whole)))
    eventually(state.read_bytes, whole)

    stage.agent(backend, address=NEW["a"]).wait_ready().process.kill()
    restart_with(whole[:20])
    agent.process.wait_for_output(f"{state} is damaged")
    holds_for(lambda: backend.dig(MEMBER), [NEW["a"]], seconds=1)
    assert agent.health() == (200, 503)


def test_a_zone_file_on_a_full_disk_stays_whole_and_is_written_later(stage, kube, disk):
    backend = stage.backend(ZoneFile, directory=disk)
    kube.apply(balancer("web", "192.0.2.1"))
    controller = stage.controller(backend, kube).wait_ready()
    before, filler = backend.path.read_bytes(), fill(disk)

    kube.apply(balancer("web", "192.0.2.2"))
    controller.process.wait_for_output("No space left on device; free some space")
    assert backend.path.read_bytes() == before
    eventually(lambda: backend.dig(f"web.{ZONE}"), ["192.0.2.1"])

    filler.unlink()
    eventually(lambda: backend.dig(f"web.{ZONE}"), ["192.0.2.2"])


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole + b'cut TXT "short\n', lambda whole: bytes(len(whole))],
    ids=["bad line", "zeros"],
)
def test_a_damaged_zone_file_is_named_and_left_for_its_owner_to_mend(stage, kube, damage):
    backend = stage.backend(ZoneFile)
    kube.apply(balancer("web", "192.0.2.1"))
    controller = stage.controller(backend, kube).wait_ready()
    eventually(lambda: backend.dig(f"web.{ZONE}"), ["192.0.2.1"])
    whole = backend.path.read_bytes()

    backend.path.write_bytes(damage(whole))
    kube.apply(balancer("web", "192.0.2.2"))
    eventually(lambda: controller.metric("problems", "ProviderError"), 1, interval=0.2)
    controller.process.wait_for_output(str(backend.path))
    assert backend.path.read_bytes() == damage(whole)

    backend.path.write_bytes(whole)
    eventually(lambda: backend.dig(f"web.{ZONE}"), ["192.0.2.2"])
