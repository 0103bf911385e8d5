"""What a restarted controller deletes, and what it holds."""

import pytest

from tests.e2e.controller_kit import EXTERNAL, HOSTNAME, ZONE, Monitored, balancer, expect
from tests.lab import eventually, holds_for
from tests.lab.objects import load_balancer_status, service


@pytest.fixture
def bind(lab):
    return lab.bind([ZONE])


@pytest.fixture
def start(lab, bind, kube):
    return lambda **settings: Monitored(lab, bind, kube.kubeconfig(), **settings).wait_ready()


def test_a_restart_deletes_what_went_meanwhile_keeps_the_broken_and_then_writes_nothing(
    bind, kube, start
):
    kube.apply(*(balancer(label, "192.0.2.1") for label in ("web", "old", "typo", "lost")))
    controller = start()
    expect(bind, "old", ["192.0.2.1"])
    controller.process.stop()

    kube.delete("Service", "old")
    kube.patch("Service", "typo", {"metadata": {"annotations": {EXTERNAL: f"typo..{ZONE}"}}})
    kube.patch_status("Service", "lost", load_balancer_status([]))
    controller = start()
    expect(bind, "old", [])
    assert not [name for name, _ in bind.records() if "old" in name]
    for label in ("web", "typo", "lost"):
        assert bind.dig(f"{label}.{ZONE}") == ["192.0.2.1"]
    controller.process.kill()

    serial = bind.serial()
    start()
    holds_for(bind.serial, serial, seconds=1)


def test_a_dialect_switched_off_deletes_nothing_says_what_is_held_and_can_be_released(
    lab, bind, kube, start
):
    kube.apply(service("shop", "192.0.2.1", annotations={HOSTNAME: f"shop.{ZONE}"}))
    controller = start(annotations=["kops", "external-dns"])
    expect(bind, "shop", ["192.0.2.1"])
    controller.process.stop()

    kube.apply(balancer("web", "192.0.2.2"))
    controller = start()
    expect(bind, "web", ["192.0.2.2"])
    controller.process.wait_for_output(
        f"a change to shop.{ZONE}. is held, because it came from external-dns annotations"
    )
    eventually(lambda: controller.metric("held_names"), 1)
    assert bind.dig(f"shop.{ZONE}") == ["192.0.2.1"]

    config = lab.config(bind.provider())
    released = lab.run("release", "--yes", "--config", config, "--kubeconfig", kube.kubeconfig())
    assert released.returncode == 0
    assert (bind.dig(f"shop.{ZONE}"), bind.dig(f"web.{ZONE}")) == ([], ["192.0.2.2"])
