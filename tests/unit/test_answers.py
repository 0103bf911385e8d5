"""Name servers that do not answer cost one timeout in all, and slow commands show progress."""

import threading
from types import SimpleNamespace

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
    monkeypatch.setattr(doctor, "ask_resolver_briefly", ask)

    checks = doctor.check_delegation(snapshot)

    assert [check.message.startswith("it is silent") for check in checks] == [True] * 40


def test_a_server_that_does_not_resolve_delays_no_other(monkeypatch):
    ended = threading.Event()

    def resolve(*_):
        ended.wait(60)
        raise NoAnswer("it is silent")

    def ask(server, *_):
        if server == SILENT:
            ended.wait(60)
        return Answer(("192.0.2.9",))

    monkeypatch.setattr(lookup, "TIMEOUT", 0.5)
    monkeypatch.setattr(lookup, "ask_server", ask)
    monkeypatch.setattr(lookup, "ask_resolver", resolve)
    hosts = [("lame.example.com.", 53), *HOSTS]
    provider = SimpleNamespace(nameservers=lambda _: hosts, query_key=lambda: None)

    found = lookup.ask_servers(provider, Zone("p", "z", "z.", "external"), "z.", ["A"])
    with pytest.raises(NoAnswer, match="timed out"):
        lookup.ask_resolver_briefly("z.", "SOA")
    ended.set()

    assert found.pop((str(LIVE), "A")).values == ("192.0.2.9",)
    assert list(map(str, found.values())) == [f"{SILENT} did not answer in time"]


def test_a_drain_asks_for_all_names_at_once(monkeypatch, tmp_path):
    provider = {"type": "zonefile", "zones": ["example.com"]}
    config = {"cluster": "c1.example.com", "providers": [provider], "bootstrap": {}}
    all_asked, names = threading.Barrier(2, timeout=10), set()

    def ask(_server, name, _type):
        names.add(name)
        all_asked.wait()
        raise NoAnswer("it is silent")

    propagation = gate.Propagation(parse_settings(config, tmp_path))
    stored = [RecordSet("api.c1.example.com.", "A", 10, ("192.0.2.9",))]
    reader = SimpleNamespace(read_names=lambda *_: stored)
    monkeypatch.setattr(gate.ZoneCatalog, "provider", lambda *_: reader)
    monkeypatch.setattr(gate, "servers_of_view", lambda *_: [SILENT])
    monkeypatch.setattr(gate, "ask_server", ask)

    assert propagation.lag() == ""
    assert names == {"api.c1.example.com.", "api.internal.c1.example.com."}


def test_a_drain_shows_progress_on_a_terminal(lab):
    words, label = ("drain", "--member", "a", "--undo"), "Writing the zones"
    provider = {"type": "zonefile", "directory": str(lab.path("zones")), "zones": ["example.com"]}
    operator = Operator(lab, provider, bootstrap=THREE_MEMBERS)
    operator.publish("a", "192.0.2.11")
    assert label in operator.on_terminal(*words)
    assert label not in operator.run(*words)
