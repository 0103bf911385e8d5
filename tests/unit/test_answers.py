"""Name servers that do not answer cost one timeout in all, and slow commands show progress."""

import threading
from types import SimpleNamespace

import dns.resolver
import pytest

from protodns.agent import gate
from protodns.config.loader import parse_settings
from protodns.model.records import RecordSet, Zone
from protodns.operations.doctor import zones as doctor
from protodns.operations.snapshot import read_zones
from protodns.registry import lookup
from protodns.registry.lookup import Answer, NoAnswer, Server
from tests.e2e.operator_kit import THREE_MEMBERS, Operator

LIVE, SILENT = Server("192.0.2.1"), Server("192.0.2.2")
HOSTS = [(LIVE.address, 53), (SILENT.address, 53)]


def test_doctor_asks_all_servers_of_all_zones_at_once(monkeypatch, tmp_path):
    names = [f"z{number}.example.com" for number in range(20)]
    provider = {"type": "zonefile", "zones": names}
    settings = parse_settings({"cluster": names[0], "providers": [provider]}, tmp_path)
    all_asked = threading.Barrier(3 * len(names), timeout=30)

    def ask(*_):
        all_asked.wait()
        raise NoAnswer("it is silent")

    monkeypatch.setattr(lookup, "TIMEOUT", 30)
    snapshot = read_zones(settings)
    monkeypatch.setattr(snapshot.clients[0].provider, "nameservers", lambda _: HOSTS)
    monkeypatch.setattr(lookup, "ask_server", ask)
    monkeypatch.setattr(doctor, "ask_resolver", ask)

    checks = doctor.check_delegation(snapshot)

    assert [check.message.startswith("it is silent") for check in checks] == [True] * 40


def test_a_server_that_does_not_resolve_delays_no_other(monkeypatch):
    ended = threading.Event()

    def resolve(*_, **__):
        ended.wait(60)
        raise dns.resolver.NXDOMAIN

    def ask(server, *_):
        if server == SILENT:
            ended.wait(60)
        return Answer(("192.0.2.9",))

    monkeypatch.setattr(lookup, "TIMEOUT", 0.5)
    monkeypatch.setattr(lookup, "ask_server", ask)
    resolver = SimpleNamespace(nameservers=[SILENT.address], resolve=resolve)
    monkeypatch.setattr(dns.resolver, "Resolver", lambda: resolver)
    hosts = [("lame.example.com.", 53), *HOSTS]
    provider = SimpleNamespace(nameservers=lambda _: hosts, query_key=lambda: None)

    found = lookup.ask_servers(provider, Zone("p", "z", "z.", "external"), "z.", ["A"])
    with pytest.raises(NoAnswer, match="timed out"):
        lookup.ask_resolver("z.", "SOA")
    ended.set()

    assert found.pop((str(LIVE), "A")).values == ("192.0.2.9",)
    assert list(map(str, found.values())) == [f"{SILENT} did not answer in time"]


def propagation(monkeypatch, directory, hosts, ask):
    provider = {"type": "zonefile", "zones": ["example.com"]}
    config = {"cluster": "c1.example.com", "providers": [provider], "bootstrap": {}}
    made = gate.Propagation(parse_settings(config, directory))
    stored = [RecordSet("api.c1.example.com.", "A", 10, ("192.0.2.9",))]
    reader = SimpleNamespace(
        read_names=lambda *_: stored, nameservers=lambda _: hosts, query_key=lambda: None
    )
    monkeypatch.setattr(gate.ZoneCatalog, "provider", lambda *_: reader)
    monkeypatch.setattr(gate, "ask_server", ask)
    return made


def test_a_drain_asks_for_all_names_at_once(monkeypatch, tmp_path):
    all_asked, names = threading.Barrier(2, timeout=10), set()

    def ask(_server, name, _type):
        names.add(name)
        all_asked.wait()
        raise NoAnswer("it is silent")

    assert propagation(monkeypatch, tmp_path, HOSTS[1:], ask).lag() == ""
    assert names == {"api.c1.example.com.", "api.internal.c1.example.com."}


def test_a_drain_waits_for_no_silent_server_while_another_lags(monkeypatch, tmp_path):
    timeout, timed_out = threading.Event(), threading.Event()

    def ask(server, name, _type):
        if server == SILENT:
            timeout.wait(30)
            timed_out.set()
            raise NoAnswer("it is silent")
        return Answer(("192.0.2.8" if "internal" in name else "192.0.2.9",))

    lag = propagation(monkeypatch, tmp_path, HOSTS[::-1], ask).lag()
    has_waited = timed_out.is_set()
    timeout.set()

    assert lag == f"the name server {LIVE} still gives 192.0.2.8 for api.internal.c1.example.com."
    assert not has_waited


def test_a_drain_shows_progress_on_a_terminal(lab):
    words, label = ("drain", "--member", "a", "--undo"), "Writing the zones"
    provider = {"type": "zonefile", "directory": str(lab.path("zones")), "zones": ["example.com"]}
    operator = Operator(lab, provider, bootstrap=THREE_MEMBERS)
    operator.publish("a", "192.0.2.11")
    assert label in operator.on_terminal(*words)
    assert label not in operator.run(*words)
