"""Servers that are down, silent, slow or cut off. Unknown is never taken for empty."""

import pytest

from tests.e2e.controller_kit import EXTERNAL, ZONE, balancer
from tests.e2e.faults_kit import Bind, CloudDns, Route53, Webhook
from tests.lab import eventually, holds_for
from tests.lab.objects import service

OTHER = "example.org"


@pytest.mark.parametrize(
    ("kind", "faults"),
    [
        (Bind, "refuse hang trickle"),
        (Route53, "hang trickle"),
        (CloudDns, "trickle"),
        (Webhook, "trickle"),
    ],
)
def test_a_provider_that_refuses_hangs_or_trickles_is_reported_and_outlasted(
    stage, kube, kind, faults
):
    backend = stage.backend(kind)
    kube.apply(balancer("kept", "192.0.2.100"))
    controller = stage.controller(
        backend, kube, provider={"timeout": "1s"}, minEventSyncInterval="100ms"
    ).wait_ready()

    def errors():
        return controller.metric("problems", "ProviderError")

    proxy = backend.proxy
    for number, fault in enumerate(faults.split(), start=1):
        getattr(proxy, fault)()
        kube.apply(balancer("web", f"192.0.2.{number}"))
        # A trickled answer would be complete after 10 s or more, and so be no error.
        eventually(errors, interval=0.2)
        # A restart would not help, so the controller is healthy.
        assert controller.page("/healthz").status == 200
        assert backend.dig(f"kept.{ZONE}") == ["192.0.2.100"]

        proxy.forward()
        eventually(lambda: backend.dig(f"web.{ZONE}"), [f"192.0.2.{number}"])
        eventually(errors, 0, interval=0.2)


def cut_transfers(backend):
    backend.proxy.cut_after(4000)
    return backend.proxy.forward


def refuse_transfers(backend):
    config = backend.server.directory / "named.conf"
    allowing = config.read_text()
    config.write_text(allowing.replace("allow-transfer { key", "allow-transfer { !key", 1))
    backend.server.restart()

    def mend():
        config.write_text(allowing)
        backend.server.restart()

    return mend


@pytest.mark.parametrize("fault", [cut_transfers, refuse_transfers])
def test_a_zone_that_cannot_be_read_whole_is_not_written_and_the_other_is(stage, kube, fault):
    foreign = [f"host-{number} A 192.0.2.200" for number in range(500)]
    backend = stage.backend(Bind, zones={ZONE: foreign, OTHER: ""})
    kube.apply(balancer("gone", "192.0.2.1"))
    controller = stage.controller(backend, kube).wait_ready()
    controller.process.kill()
    kube.delete("Service", "gone")
    kube.apply(service("new", "192.0.2.2", annotations={EXTERNAL: f"new.{ZONE},new.{OTHER}"}))
    serial = backend.server.serial(ZONE)

    mend = fault(backend)
    controller.process.start()
    eventually(lambda: backend.dig(f"new.{OTHER}"), ["192.0.2.2"])
    eventually(lambda: controller.metric("problems", "ProviderError"), 1)
    holds_for(lambda: backend.server.serial(ZONE), serial, seconds=1)
    assert controller.health() == (200, 503)

    mend()
    eventually(lambda: backend.dig(f"gone.{ZONE}") + backend.dig(f"new.{ZONE}"), ["192.0.2.2"])


def test_a_list_that_breaks_off_deletes_nothing(stage, api_server, kube):
    backend = stage.backend(Bind)
    # Too few to trip the deletion guard, and so large that the cut comes after the first.
    for name in ("a", "b", "c"):
        asked = {EXTERNAL: f"{name}.{ZONE}", "filler": "x" * 30_000}
        kube.apply(service(name, "192.0.2.1", annotations=asked))
    proxy = stage.lab.proxy(api_server.address, api_server.port)
    controller = stage.controller(backend, kube, server=proxy.url).wait_ready()
    controller.process.kill()
    kube.delete("Service", "c")
    serial = backend.server.serial()
    kube.apply(service("d", "192.0.2.1", annotations={"filler": "x" * 30_000}))

    proxy.cut_after(50_000)
    controller.process.start()
    eventually(lambda: controller.metric("unavailable_kinds"), interval=0.2)
    holds_for(backend.server.serial, serial, seconds=1)

    proxy.forward()
    eventually(lambda: backend.dig(f"c.{ZONE}"), [])
    assert backend.dig(f"b.{ZONE}") == ["192.0.2.1"]
