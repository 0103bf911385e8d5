from pathlib import Path

import pytest

from protodns.config.loader import parse_settings
from protodns.providers.factory import build_provider
from protodns.registry import lookup
from protodns.registry.lookup import (
    Answer,
    NoAnswer,
    Server,
    ask_each_server,
    ask_resolver,
    ask_server,
)
from tests.lab import free_port
from tests.lab.bind import zone_text

MANY = sorted(f"10.1.0.{host}" for host in range(1, 96))
RECORDS = [
    "www A 10.0.0.1",
    "alias CNAME WWW",
    "dangling CNAME nothing",
    "ns A 10.99.0.53",
    "child NS ns",
    *(f"many A {address}" for address in MANY),
]


@pytest.fixture(scope="module")
def bind(module_lab):
    return module_lab.bind({"example.com": RECORDS}, port=53, views=("internal", "external"))


def servers_of(entry):
    settings = parse_settings({"cluster": "c1.example.com", "providers": [entry]}, Path())
    provider = build_provider(settings.providers[0])
    found = ask_each_server(provider, provider.zones()[0], lambda server: server)
    return [server for one in found if (server := one.result())]


@pytest.mark.parametrize(
    ("name", "record_type", "answer"),
    [
        ("www", "A", Answer(("10.0.0.1",), 60)),
        ("www", "AAAA", Answer()),
        ("nothing", "A", Answer()),
        ("alias", "A", Answer(("10.0.0.1",), 60)),
        ("alias", "CNAME", Answer(("www.example.com.",), 60)),
        ("dangling", "A", Answer()),
        ("many", "A", Answer(tuple(MANY), 60)),
    ],
)
def test_both_ways_of_asking_agree(bind, name, record_type, answer):
    assert ask_server(Server(bind.address), f"{name}.example.com.", record_type) == answer
    assert ask_resolver(f"{name}.example.com.", record_type) == answer


def test_no_answer_is_not_an_empty_answer(bind, monkeypatch):
    with pytest.raises(NoAnswer, match="REFUSED"):
        ask_server(Server(bind.address), "example.org.", "A")
    with pytest.raises(NoAnswer, match=r"REFUSED.*resolv.conf"):
        ask_resolver("example.org.", "A")
    with pytest.raises(NoAnswer, match="not authoritative"):
        ask_server(Server(bind.address), "www.child.example.com.", "A")
    monkeypatch.setattr(lookup, "TIMEOUT", 0.1)
    with pytest.raises(NoAnswer, match="did not answer"):
        ask_server(Server(bind.address, free_port()), "example.com.", "A")


def test_the_key_of_the_provider_chooses_the_view(bind):
    bind.set("inside.example.com", "A", "10.0.0.9", view="internal")
    (server,) = servers_of(bind.provider("internal"))
    assert ask_server(server, "inside.example.com.", "A").values == ("10.0.0.9",)
    assert ask_resolver("inside.example.com.", "A").values == ()
    assert f"{server} {server!r}" == "127.0.0.1 127.0.0.1"


def test_ns_records_name_the_servers_of_other_providers(bind, tmp_path):
    (tmp_path / "example.net.zone").write_text(zone_text("@ NS ns.example.com."))
    entry = {"type": "zonefile", "directory": str(tmp_path), "zones": ["example.net"]}
    assert servers_of(entry) == [Server("10.99.0.53")]
