"""The probes of shared names. Whatever they dial leads to the test's own server, or nowhere."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest

from protodns.model.desired import may_probe, parse_check
from protodns.service import probes as prober
from protodns.service.health import Health
from protodns.service.probes import (
    FORBIDDEN,
    MOST_AT_ONCE,
    NetworkProber,
    TargetCheck,
    probe_all,
    probe_key,
)
from tests.lab.pki import Pki
from tests.unit.engine.kit import Steps
from tests.unit.engine.sharing_kit import EAST, WEST

HOST = "lb.example.net."


class Network:
    """Only `EAST` takes connections. A name with no addresses here hangs the resolver."""

    def __init__(self):
        self.reply, self.tls = b"HTTP/1.1 200 OK\r\n\r\n", None
        self.names, self.dialled, self.requests, self.looked_up = {}, [], [], []
        self.ended = threading.Event()

    def connect(self, address, port, deadline):
        self.dialled.append((address, port))
        if address != EAST:
            raise ConnectionRefusedError("refused")
        near, far = socket.socketpair()
        threading.Thread(target=self._serve, args=(far,), daemon=True).start()
        return near

    def getaddrinfo(self, name, port, **_):
        self.looked_up.append(name)
        if name not in self.names:
            self.ended.wait()
        if not self.names.get(name):
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(0, 0, 0, "", (address, port)) for address in self.names[name]]

    def _serve(self, connection):
        with suppress(OSError), connection:
            stream = self.tls.wrap_socket(connection, server_side=True) if self.tls else connection
            with stream:
                self.requests.append(stream.recv(4096).decode())
                stream.sendall(self.reply)


@pytest.fixture
def network(monkeypatch):
    network = Network()
    monkeypatch.setattr(prober, "connect", network.connect)
    monkeypatch.setattr(socket, "getaddrinfo", network.getaddrinfo)
    yield network
    network.ended.set()


def key(target, check="tcp://:443", name="www.example.com."):
    return probe_key(parse_check(check), target, name)


def ask(*arguments):
    [result] = NetworkProber(TargetCheck(), Steps()).probe([key(*arguments)]).values()
    return result


@pytest.mark.parametrize(
    ("reply", "health", "detail"),
    [
        (
            b"HTTP/1.1 200 secret\r\nContent-Length: 6\r\n\r\nsecret",
            Health.READY,
            "it answered 200",
        ),
        (
            b"HTTP/1.1 302 Found\r\nLocation: http://192.0.2.2/\r\n\r\n",
            Health.READY,
            "it answered 302",
        ),
        (b"HTTP/1.1 503 secret\r\n\r\nsecret", Health.DEAD, "it answered 503"),
        (b"secret\r\n", Health.DEAD, "the answer is not HTTP"),
    ],
)
def test_a_probe_asks_only_its_target_and_shows_only_the_status(network, reply, health, detail):
    network.reply = reply
    result = ask(EAST, "http://:8080/healthz")
    assert (result.health, result.detail, network.dialled) == (health, detail, [(EAST, 8080)])
    line, *headers = network.requests[0].strip().split("\r\n")
    assert line == "GET /healthz HTTP/1.1"
    assert "Host: www.example.com" in headers
    names = {header.partition(":")[0] for header in headers}
    assert names == {"Host", "User-Agent", "Connection", "Accept-Encoding"}


def test_https_names_the_shared_name_and_takes_any_certificate(network, tmp_path):
    network.tls, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    network.tls.load_cert_chain(*Pki(tmp_path).issue("other.example.org"))
    network.tls.sni_callback = lambda connection, name, context: names.append(name)
    assert ask(EAST, "https://:443/").health is Health.READY
    assert names == ["www.example.com"]


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.2", "::1", "::", "0.1.2.3", "169.254.7.7", "fe80::1%eth0", "224.0.0.1"),
        *("::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::169.254.7.7"),
        *("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16"),
    ],
)
def test_addresses_that_lead_to_the_probers_host_or_its_cloud(address):
    assert not may_probe(address)


def test_ordinary_addresses_may_be_probed():
    assert all(map(may_probe, (EAST, "10.0.0.1", "fd00::1", "2001:db8::1", f"64:ff9b::{EAST}")))


def test_loopback_is_not_dialled_even_behind_a_host_name(network):
    network.names[HOST] = [EAST, "127.0.0.1"]
    assert ask("127.0.0.1") == ask(HOST) == FORBIDDEN
    assert network.dialled == []


def test_a_host_name_is_looked_up_once_and_serves_if_any_address_does(network):
    network.names = {HOST: [WEST, EAST], "gone.example.net.": []}
    assert ask(HOST).health is Health.READY
    assert (network.looked_up, network.dialled) == ([HOST], [(WEST, 443), (EAST, 443)])
    assert ask("gone.example.net.").health is Health.DEAD


def test_a_resolver_that_hangs_takes_few_threads_and_stops_no_probe_of_an_address(
    network, monkeypatch
):
    monkeypatch.setattr(prober, "MOST_AT_ONCE", 4)
    monkeypatch.setattr(prober, "DEADLINE", 0.0)
    probes = NetworkProber(TargetCheck(), clock := Steps())
    hosts = [key(f"lb{n}.example.net.") for n in range(4)]
    for _ in range(3):
        assert {result.health for result in probes.probe(hosts).values()} == {Health.UNKNOWN}
        clock.sleep(2)
    monkeypatch.setattr(prober, "DEADLINE", 10.0)
    assert probes.probe([key(EAST)])[key(EAST)].health is Health.READY
    assert len(network.looked_up) <= 4


def test_probes_keep_to_their_rate_and_a_lost_endpoint_shows_for_all_its_names(network):
    probes = NetworkProber(TargetCheck(), clock := Steps())
    keys = [key(WEST, "http://:80/", f"n{n}.example.com.") for n in range(1000)]
    results = probes.probe(keys)
    assert (len(results), {result.health for result in results.values()}) == (1000, {Health.DEAD})
    assert len(network.dialled) == MOST_AT_ONCE
    clock.sleep(0.5)
    probes.probe(keys)
    assert len(network.dialled) == MOST_AT_ONCE + prober.PROBES_PER_SECOND // 2


def test_an_answer_that_is_late_only_among_many_probes_fails_no_target(network, monkeypatch):
    rounds = []

    def counted(keys, examine):
        rounds.append(len(keys))
        return probe_all(keys, examine)

    def exchange(method, url, deadline, **_):
        if rounds[-1] > prober.FEW or url.host == "n7.example.com":
            raise TimeoutError
        return 200, b""

    monkeypatch.setattr(prober, "probe_all", counted)
    monkeypatch.setattr(prober, "exchange", exchange)
    probes = NetworkProber(TargetCheck(), clock := Steps())
    keys = [key(EAST, "http://:80/", f"n{n}.example.com.") for n in range(100)]
    failed = set()
    for _ in range(14):
        results = probes.probe(keys)
        failed |= {name for name, result in results.items() if not result.health.serves}
        clock.sleep(2)
    assert (len(results), failed, results[keys[7]].health) == (100, {keys[7]}, Health.DEAD)
