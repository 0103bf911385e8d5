"""Providers that other packages register, as the command line meets them."""

import json
import sys

import pytest

from tests.lab import run

MODULE = """
from protodns.providers.base import ProviderSettings
from protodns.providers.zonefile import ZoneFileSettings

class Mine(ZoneFileSettings, frozen=True, kw_only=True, tag="mine"):
    flavour: str = ""

class Odd(ZoneFileSettings, frozen=True, kw_only=True, tag="odd"):
    ratio: float = 1.0

class Bare(ProviderSettings, frozen=True, kw_only=True, tag="bare"):
    pass
"""
PACKAGES = {
    "one": "mine=plug:Mine odd=plug:Odd bare=plug:Bare gone=absent:X twice=plug:Mine",
    "two": "twice=plug:Mine zonefile=plug:Mine other=plug:Mine",
}


@pytest.fixture
def protodns(tmp_path):
    (tmp_path / "plug.py").write_text(MODULE)
    for name, entries in PACKAGES.items():
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            "\n".join(["[protodns.providers]", *entries.split()])
        )

    def command(*arguments, **provider):
        if provider:
            entry = {"zones": ["example.com"], **provider}
            config = tmp_path / "config.json"
            config.write_text(json.dumps({"cluster": "c1.example.com", "providers": [entry]}))
            arguments += ("--config", config)
        main = "from protodns.cli.main import main; main()"
        return run([sys.executable, "-c", main, *arguments], env={"PYTHONPATH": str(tmp_path)})

    return command


@pytest.mark.parametrize("provider", [{"type": "mine", "flavour": "x"}, {"type": "zonefile"}])
def test_an_agent_publishes_beside_broken_plug_ins(protodns, tmp_path, provider):
    config = tmp_path / "agent.json"
    entry = {"zones": ["example.com"], "directory": "mine", **provider}
    bootstrap = {"api": {"healthCheck": "none"}}
    config.write_text(
        json.dumps({"cluster": "c1.example.com", "providers": [entry], "bootstrap": bootstrap})
    )
    host = "--member=a", "--internal-ip=10.99.0.11", f"--state-dir={tmp_path / 'state'}"
    result = protodns("agent", "--once", "--config", config, *host)
    assert result.returncode == 0, result.stderr
    assert "10.99.0.11" in (tmp_path / "mine/example.com.zone").read_text()


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        ({"type": "mine", "flavor": "x"}, "the nearest known one is 'providers[0].flavour'"),
        ({"type": "mien"}, "the nearest known value is 'mine'"),
        ({"type": "gone"}, "of one does not load (ModuleNotFoundError"),
        ({"type": "bare"}, "must name a subclass of ProviderSettings"),
        ({"type": "twice"}, "of one and two is registered more than once"),
        ({"type": "other"}, "has the tag 'mine'"),
        ({"type": "odd"}, "gives 'ratio' a type that a config cannot hold"),
    ],
)
def test_a_fault_is_explained(protodns, provider, message):
    result = protodns("status", **provider)
    assert result.returncode
    assert message in " ".join(result.stderr.split())


def test_the_schema_has_the_plug_ins_that_load(protodns):
    result = protodns("schema")
    entry = json.loads(result.stdout)["properties"]["providers"]["items"]
    types = set(entry["properties"]["type"]["enum"])
    assert {"mine", "zonefile"} <= types
    assert types.isdisjoint({"odd", "bare", "gone", "twice", "other"})
    assert "'zonefile' of two is ignored, as a built-in provider has that type" in result.stderr
