"""What is generated from the code: the reference, the config's schema and shell completion."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from protodns.config.loader import load_settings
from protodns.config.schema import config_schema
from protodns.model.errors import InvalidInput
from protodns.model.problems import Reason
from tests.lab import REPOSITORY, run
from tests.reference import DOCS, GENERATORS, served_metrics

EVERY_SECTION = """
ownerId: kops-c1.example.com
providers:
  - type: route53
    zones: ["*/Z1"]
    rateLimit: 5
  - {type: google-clouddns, project: my-project, rateLimit: none}
  - {type: rfc2136, server: "127.0.0.1:53", zones: [example.com], tsigKeyFile: tsig.key,
     view: internal}
  - {type: coredns, endpoints: ["http://127.0.0.1:2379"], zones: [example.com]}
  - {type: zonefile, directory: zones, zones: [example.com]}
  - {type: webhook, url: "http://127.0.0.1:8888"}
strictViews: false
registry:
  adopt: matching
  externalDns: {write: false, legacy: false, txtPrefix: "", txtSuffix: "", wildcardReplacement: ""}
bootstrap:
  generation: 0
  etcd: [{name: main, members: [a, b, c]}, {name: events, members: [a, b, c]}]
  api: {port: 443, healthCheck: readyz, caFile: ca.crt, takebackAfter: 60s}
  records: [{name: bastion.c1.example.com, targets: [lb.example.net]}]
controller:
  sources: [pod, service]
  annotations: [kops]
  annotationPrefixes: []
  endpointEvents: true
  minEventSyncInterval: 1s
  interval: 10m
  leaderElection: true
"""


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_files_are_current(name):
    assert (DOCS / name).read_text() == GENERATORS[name](), "run: make docs"


def test_the_command_prints_a_valid_schema(lab):
    schema = json.loads(lab.run("schema").stdout)
    Draft202012Validator.check_schema(schema)
    assert schema == config_schema()


def verdicts(text, directory):
    """Whether the schema and the loader accept a file."""
    path = directory / "config.yaml"
    path.write_text(f"cluster: c1.example.com\n{text}")
    by_schema = Draft202012Validator(config_schema()).is_valid(yaml.safe_load(path.read_text()))
    try:
        load_settings(path)
    except InvalidInput:
        return by_schema, False
    return by_schema, True


@pytest.mark.parametrize(
    "text",
    [
        EVERY_SECTION,
        "",
        "bootstrap:",
        "bootstrap: {etcd: [{members: [1, 2, 3]}]}",
        "controller: {sources: pod, interval: 1h30m, minEventSyncInterval: 0.5, policy: }",
        "controller: {namespaceDomains: {shop: [shop.example.com], '*': }}",
    ],
    ids=range(6),
)
def test_schema_and_loader_accept(text, tmp_path):
    assert verdicts(text, tmp_path) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "provider: []",
        "providers: [{zones: [example.com]}]",
        "providers: [{type: bind}]",
        "providers: [{type: route53, project: p}]",
        "providers: [{type: route53, rateLimit: 0}]",
        "controller: {sources: [pods]}",
        "controller: {interval: soon}",
        "bootstrap: {api: {port: 70000}}",
        "bootstrap: {records: [{name: bastion.example.com}]}",
        "strictViews: maybe",
    ],
)
def test_schema_and_loader_refuse(text, tmp_path):
    assert verdicts(text, tmp_path) == (False, False)


def test_the_schemas_defaults_are_the_loaders(tmp_path):
    def defaults(section):
        return {k: v["default"] for k, v in section["properties"].items() if "default" in v}

    controller = config_schema()["properties"]["controller"]
    spelled, bare = tmp_path / "spelled.yaml", tmp_path / "bare.yaml"
    spelled.write_text(
        json.dumps({"cluster": "c1.example.com", "controller": defaults(controller)})
    )
    bare.write_text("cluster: c1.example.com")

    assert defaults(controller)["interval"] == "10m"
    assert load_settings(spelled) == load_settings(bare)


def test_alerts_use_only_metrics_and_reasons_that_exist():
    [group] = yaml.safe_load((REPOSITORY / "controller/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        used = set(re.findall(r"protodns_\w+", rule["expr"]))
        assert used
        assert used <= served_metrics()["controller"].keys()
        for alternatives in re.findall(r'reason=~?"(.*?)"', rule["expr"]):
            for pattern in alternatives.split("|"):
                assert any(re.fullmatch(pattern, reason) for reason in Reason), pattern


@pytest.mark.parametrize(
    ("line", "offered"),
    [("protodns sch", "schema"), ("protodns wait --time", "--timeout")],
)
def test_bash_completes(line, offered):
    script = f"""
        eval "$(protodns completion bash)"
        COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
        _protodns_completion protodns
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    assert run(["bash", "-c", script], env={"PATH": path}).stdout.split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_their_own_script(shell, lab):
    assert f"_PROTODNS_COMPLETE={shell}_complete" in lab.run("completion", shell).stdout
