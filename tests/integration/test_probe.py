import errno
import os
import socket
import threading
import time
from contextlib import ExitStack

import pytest

from protodns.config.bootstrap import ApiSettings
from protodns.model.clock import Clock
from protodns.model.values import PLACEHOLDER_V4, PLACEHOLDER_V6
from protodns.service import probes as probing
from protodns.service.health import Health, ProbeResult
from protodns.service.lifecycle import in_background
from protodns.service.probes import ApiCheck, NetworkProber
from tests.lab import black_hole, free_port
from tests.lab.pki import Pki
from tests.standins.pages import serving

NAME = "api.internal.c1.example.com"
HERE = "127.0.0.1"


@pytest.fixture(scope="module")
def pki(module_lab):
    return module_lab.pki


def ok(request):
    return 200, "ok"


def prober(port, own=(), **settings):
    files = {key: str(value) for key, value in settings.items()}
    return NetworkProber(ApiCheck(ApiSettings(port=port, **files), NAME + ".", own), Clock())


def finding(prober, address=HERE):
    return prober.probe([address])[address]


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        (200, Health.READY),
        (401, Health.ALIVE),
        (403, Health.ALIVE),
        (429, Health.ALIVE),
        (302, Health.DEAD),
        (404, Health.DEAD),
        (500, Health.DEAD),
        (503, Health.DEAD),
    ],
)
def test_the_status_decides_after_one_direct_request(pki, monkeypatch, status, verdict):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    with serving(lambda _: (status, ""), pair=pki.issue(NAME)) as server:
        assert finding(prober(server.port, ca_file=pki.ca_file)).health is verdict
    assert [request.path for request in server.requests] == ["/readyz"]


@pytest.mark.parametrize("fault", ["name", "authority", "expired"])
def test_a_wrong_certificate_is_dead_and_gets_no_token(pki, tmp_path, fault):
    issuer = Pki(tmp_path / "other") if fault == "authority" else pki
    pair = issuer.issue(HERE if fault == "name" else NAME, expired=fault == "expired")
    (tmp_path / "token").write_text("secret")
    with serving(ok, pair=pair) as server:
        found = finding(prober(server.port, ca_file=pki.ca_file, token_file=tmp_path / "token"))
        assert (found.health, server.requests) == (Health.DEAD, [])
        assert "certificate" in found.detail
        with_no_ca = finding(prober(server.port, token_file=tmp_path / "token"))
    assert with_no_ca.health is (Health.DEAD if fault == "name" else Health.READY)
    assert not any("Authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (["printer.example.com", NAME.upper()], Health.READY),
        (["*.internal.c1.example.com"], Health.READY),
        (["*.c1.example.com", "api.c1.example.com", f"x{NAME}"], Health.DEAD),
        ([], Health.DEAD),
    ],
)
def test_the_certificate_must_name_the_api_with_or_without_a_ca(pki, names, verdict):
    with serving(ok, pair=pki.issue(*names)) as server:
        assert finding(prober(server.port)).health is verdict
        assert finding(prober(server.port, ca_file=pki.ca_file)).health is verdict


def test_a_host_that_is_gone_is_dead_before_the_ca_file_comes(tmp_path):
    assert finding(prober(free_port(), ca_file=tmp_path / "ca.crt")).health is Health.DEAD


def test_files_may_come_late_and_change(pki, tmp_path):
    ca, token = tmp_path / "ca.crt", tmp_path / "token"
    with serving(ok, pair=pki.issue(NAME)) as server:
        subject = prober(server.port, ca_file=ca, token_file=token)
        assert finding(subject).health is Health.UNKNOWN
        ca.write_text("")
        assert "holds no certificate" in finding(subject).detail
        pem = pki.ca_file.read_text().replace("\n", "\r\n")
        ca.write_text(f"\ufeff# Zürich\r\n{pem}")
        assert str(token) in finding(subject).detail
        token.write_text("two secret\nlines")
        found = finding(subject)
        assert found.health is Health.UNKNOWN and "secret" not in found.detail
        for text in ("\ufefffirst\r\n", "second"):
            token.write_text(text)
            assert finding(subject).health is Health.READY
        ca.write_bytes(Pki(tmp_path / "other").ca_file.read_bytes())
        assert finding(subject).health is Health.DEAD
    sent = [request.headers["Authorization"] for request in server.requests]
    assert sent == ["Bearer first", "Bearer second"]


def test_a_client_certificate_is_presented(pki):
    def answer(request):
        return (200 if request.connection.getpeercert() else 401), ""

    cert, key = pki.issue()
    with serving(answer, pair=pki.issue(NAME), client_ca=pki.ca_file) as server:
        verdicts = [
            finding(prober(server.port, ca_file=pki.ca_file, **files)).health
            for files in (
                {},
                {"cert_file": cert, "key_file": key},
                {"cert_file": cert, "key_file": pki.issue().key},
            )
        ]
    assert verdicts == [Health.ALIVE, Health.READY, Health.UNKNOWN]


@pytest.mark.parametrize("check", ["readyz", "tcp"])
def test_refused_and_silent_are_dead_but_no_route_is_unknown(monkeypatch, check):
    monkeypatch.setattr(probing, "DEADLINE", 0.5)
    with black_hole("10.99.0.77"):
        found = prober(free_port(), health_check=check).probe([HERE, "10.99.0.77", "192.0.2.1"])
    assert {address: each.health for address, each in found.items()} == {
        HERE: Health.DEAD,
        "10.99.0.77": Health.DEAD,
        "192.0.2.1": Health.UNKNOWN,
    }


@pytest.mark.parametrize(
    ("number", "verdict"),
    [
        (errno.EMFILE, Health.UNKNOWN),
        (errno.ENOBUFS, Health.UNKNOWN),
        (errno.EPERM, Health.UNKNOWN),
        (errno.EHOSTUNREACH, Health.DEAD),
    ],
)
def test_a_fault_of_this_host_kills_no_address(monkeypatch, number, verdict):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(socket, "create_connection", fail)
    assert finding(prober(443)).health is verdict


def test_addresses_are_probed_together(pki):
    addresses = [f"127.0.0.{host}" for host in range(1, 5)]
    together = threading.Barrier(len(addresses), timeout=5)

    def answer(request):
        together.wait()
        return 200, "ok"

    port, pair = free_port(), pki.issue(NAME)
    with ExitStack() as servers:
        for address in addresses:
            servers.enter_context(serving(answer, address=address, port=port, pair=pair))
        found = prober(port).probe(addresses)
    assert [each.health for each in found.values()] == [Health.READY] * 4


def test_a_probe_that_is_out_holds_up_no_other_thread():
    is_out, may_end = threading.Event(), threading.Event()

    def check(address, deadline):
        if address == HERE:
            is_out.set()
            assert may_end.wait(30)
        return ProbeResult(Health.READY, address)

    subject = NetworkProber(check, Clock())
    slow = in_background(finding, subject)
    assert is_out.wait(30)
    assert finding(subject, "127.0.0.2") == ProbeResult(Health.READY, "127.0.0.2")
    may_end.set()
    assert slow.result() == ProbeResult(Health.READY, HERE)


def test_a_late_api_server_is_dead_among_many_too():
    def check(address, deadline):
        raise TimeoutError

    addresses = [f"127.0.0.{host}" for host in range(1, probing.FEW + 2)]
    found = NetworkProber(check, Clock()).probe(addresses)
    assert found == dict.fromkeys(addresses, ProbeResult(Health.DEAD, "no answer in time"))


def test_a_server_that_drips_bytes_times_out(pki, monkeypatch):
    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        while True:
            request.wfile.write(b"x")
            time.sleep(0.05)

    monkeypatch.setattr(probing, "DEADLINE", 0.5)
    with serving(drip, pair=pki.issue(NAME)) as server:
        found = finding(prober(server.port))
    assert (found.health, found.detail) == (Health.DEAD, "no answer in time")


def test_an_open_port_passes_only_the_tcp_check():
    with serving(ok) as server:
        assert finding(prober(server.port, health_check="tcp")).health is Health.READY
        assert finding(prober(server.port)).health is Health.DEAD


def test_placeholders_are_never_probed():
    assert finding(prober(443), PLACEHOLDER_V4) == ProbeResult(Health.DEAD, "a placeholder")
    found = prober(free_port(), health_check="none").probe([HERE, PLACEHOLDER_V6])
    assert [each.health for each in found.values()] == [Health.READY, Health.DEAD]


def test_only_own_addresses_use_the_local_url(pki, tmp_path):
    (tmp_path / "token").write_text("secret")
    with serving(ok) as sidecar:
        found = prober(
            free_port(),
            own=["10.99.0.11"],
            local_health_url=f"{sidecar.url}/healthz?verbose",
            ca_file=pki.ca_file,
            token_file=tmp_path / "token",
        ).probe(["10.99.0.11", "10.99.0.12"])
    assert [each.health for each in found.values()] == [Health.READY, Health.DEAD]
    (request,) = sidecar.requests
    assert (request.path, request.headers["Authorization"]) == ("/healthz?verbose", None)
