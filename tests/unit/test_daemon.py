import os
import socket
from contextlib import ExitStack, closing

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from protodns import __version__
from protodns.config.settings import Settings
from protodns.controller.external_metrics import ExternalDnsMetrics
from protodns.engine.pipeline import Pipeline
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.service.lifecycle import Notifier
from protodns.service.monitor import Monitor
from protodns.service.pages import MAX_CLIENTS
from protodns.service.telemetry import Stats


def serve(listen="127.0.0.1:0", **given):
    return closing(Monitor(**given).serve(listen))


def get(server, path, host="127.0.0.1"):
    return urllib3.request("GET", f"http://{host}:{server.port}{path}", retries=False, timeout=8)


def samples(server):
    families = text_string_to_metric_families(get(server, "/metrics").data.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_checks_follow_the_daemon():
    state = {"healthy": True, "ready": False}
    paths = ("/healthz", "/readyz?verbose", "/")
    with serve(healthy=lambda: state["healthy"], ready=lambda: state["ready"]) as server:
        assert [get(server, path).status for path in paths] == [200, 503, 404]
        state.update(healthy=False, ready=True)
        assert [get(server, path).status for path in paths] == [503, 200, 404]


def test_metrics_show_the_current_engine():
    stats, current = Stats(), []
    stats.count("changes_total", 'odd"\nname', "example.com.", by=3)
    stats.gauge("owned_names", lambda: {("route53", "example.com."): 7})
    with serve(
        stats=lambda: current[0] if current else None,
        problems=lambda: [Problem(name, Reason.NO_ZONE, "") for name in "ab"],
        stalled_for=lambda: 1.5,
        gauges={"leader": ("Whether it leads.", lambda: True)},
    ) as server:
        assert not [key for key in samples(server) if key[0] == "protodns_owned_names"]
        current.append(stats)
        found = samples(server)
    assert found["protodns_changes_total", 'odd"\nname', "example.com."] == 3
    assert found["protodns_owned_names", "route53", "example.com."] == 7
    assert found["protodns_problems", "NoZone"] == 2
    assert found["protodns_problems", "Held"] == 0
    assert found[("protodns_stalled_seconds",)] == 1.5
    assert found[("protodns_leader",)] == 1
    assert found[("process_resident_memory_bytes",)] > 0
    assert any(key[0] == "protodns_build_info" and __version__ in key for key in found)


@pytest.mark.parametrize(
    ("listen", "hosts"),
    [(":0", ["127.0.0.1", "[::1]"]), ("[::1]:0", ["[::1]"]), ("localhost:0", ["127.0.0.1"])],
)
def test_forms_of_address(listen, hosts):
    with serve(listen) as server:
        assert {get(server, "/healthz", host).status for host in hosts} == {200}


@pytest.mark.parametrize(
    "listen", ["8080", "::1:80", ":65536", "http://a:1", "192.0.2.1:80", "..:1"]
)
def test_a_bad_address_is_named(listen):
    with pytest.raises(ProtodnsError, match=f"'{listen}'.*; "):
        serve(listen)


def test_a_taken_port_is_explained_and_free_after_close():
    with serve() as first:
        get(first, "/healthz")
        with pytest.raises(ProtodnsError, match=r"already in use; .* another port"):
            serve(f"127.0.0.1:{first.port}")
    with serve(f"127.0.0.1:{first.port}") as second:
        assert get(second, "/healthz").status == 200


def test_slow_clients_block_nothing():
    with serve() as server, ExitStack() as clients:
        for _ in range(MAX_CLIENTS + 5):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(b"GET /met")
        assert get(server, "/healthz").status == 200


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_each_message(tmp_path, monkeypatch, abstract):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "@notify" if abstract else "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0notify" if abstract else "notify")
        systemd.settimeout(5)
        notifier = Notifier()
        notifier.send("READY=1")
        notifier.status("waiting\nREADY=1")
        notifier.send("WATCHDOG=1")
        notifier.send("STOPPING=1")
        heard = [systemd.recv(4096) for _ in range(4)]
    notifier.send("READY=1")  # systemd is gone, which is no error
    assert heard == [b"READY=1", rb"STATUS=waiting\nREADY=1", b"WATCHDOG=1", b"STOPPING=1"]


@pytest.mark.parametrize(
    ("env", "interval"),
    [
        ({}, 15),
        ({"WATCHDOG_PID": str(os.getpid())}, 15),
        ({"WATCHDOG_PID": "0"}, None),
        ({"WATCHDOG_USEC": "soon"}, None),
        ({"WATCHDOG_USEC": "0"}, None),
        ({"NOTIFY_SOCKET": ""}, None),
    ],
    ids=["any pid", "our pid", "other pid", "no number", "zero", "no socket"],
)
def test_the_watchdog_interval(monkeypatch, env, interval):
    for name, value in ({"NOTIFY_SOCKET": "@nobody", "WATCHDOG_USEC": "30000000"} | env).items():
        monkeypatch.setenv(name, value)
    notifier = Notifier()
    notifier.send("WATCHDOG=1")
    assert notifier.watchdog_interval == interval


def test_external_dns_totals_that_can_fall_are_gauges():
    settings = Settings(cluster="c1.example.com.")
    metrics = ExternalDnsMetrics(settings).collect(Pipeline(settings, providers=[]))
    with serve(more=lambda: metrics) as server:
        page = get(server, "/metrics").data.decode()
    for name in ("source_endpoints", "registry_endpoints", "webhook_provider_records_errors"):
        assert f"# TYPE external_dns_{name}_total gauge" in page
    assert "# TYPE external_dns_registry_errors_total counter" in page
