import json
import sys
from io import BytesIO, TextIOWrapper

import dns.zone
import pytest

from protodns.cli.main import main
from protodns.sources.manifests import MAX_MANIFEST_BYTES
from tests.unit.sources.kit import KOPS, dns_endpoint, service

MANIFEST = """\
# As people write it.
---
---
apiVersion: v1
kind: Service
metadata:
  name: app
  creationTimestamp: null
  annotations:
    dns.alpha.kubernetes.io/external: app.example.com
    prometheus.io/port: 9090
    prometheus.io/scrape: true
    left-blank:
spec:
  type: LoadBalancer
  ports: [{port: 80}]
status:
  loadBalancer: {ingress: [{ip: 192.0.2.1}]}
--- # Another API group's Service.
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: app}
"""
RECORD = {
    "name": "app.example.com.",
    "type": "A",
    "ttl": 60,
    "values": ["192.0.2.1"],
    "view": "external",
    "sources": ["Service/default/app"],
}
CLEAN = {"records": [RECORD], "problems": []}
APP = service("app", {KOPS + "external": "app.example.com", "n": 1}, "192.0.2.1", namespace="")
BARE = {key: APP[key] for key in ("metadata", "spec", "status")}


@pytest.fixture
def render(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PROTODNS_CONFIG", raising=False)

    def run(*args, stdin=MANIFEST):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(data)))
        monkeypatch.setattr(sys, "argv", ["protodns", "render", *args])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return ended.value.code, json.loads(out) if out and "json" in args else out, err

    return run


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.encode("utf-16"),
        "%YAML 1.1\n---\n" + json.dumps(APP) + "\n...\n",
        json.dumps(APP, indent="\t"),
        json.dumps([APP]),
        json.dumps({"kind": "ConfigMap"}, indent=2) + "\n" + json.dumps(APP, indent=2),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [APP]}),
        json.dumps({"apiVersion": "v1", "kind": "ServiceList", "items": [BARE]}),
        f"kind: List\nitems:\n- {json.dumps(APP)}\n",
    ],
    ids=range(10),
)
def test_every_form_of_input_gives_the_same_record(render, text):
    assert render("-f", "-", "-o", "json", stdin=text) == (0, CLEAN, "")


@pytest.mark.parametrize(
    "args", [["-f", "all"], ["-f", "all/a.yml", "b"], ["-f", "b", "-f", "all"]]
)
def test_files_and_folders(render, tmp_path, args):
    (tmp_path / "all/.git").mkdir(parents=True)
    (tmp_path / "all/.git/x.yaml").write_text("{")
    (tmp_path / "all/README.md").write_text("{")
    (tmp_path / "all/a.yml").write_text(MANIFEST)
    (tmp_path / "b").write_text("")
    assert render(*args, "-o", "json") == (0, CLEAN, "")


BOMB = "a: &a0 [x, x]\n" + "".join(f"k{i}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ("a: b\n\tc: d", "line 26"),
        ("just words", "no Kubernetes object"),
        ("metadata: {name: x}", "no kind"),
        ("apiVersion: v1\nkind: service", "write Service"),
        ("kind: Pod", "no metadata.name"),
        ("kind: Service\nmetadata: {name: x}\nspec: {ports: 80}", "spec.ports"),
        ("[" * 5000, "nest"),
        (BOMB, "aliases expand"),
    ],
    ids=range(8),
)
def test_a_bad_document_never_stops_the_others(render, bad, words):
    text = f"{MANIFEST}\n---\n{bad}\n---\n{MANIFEST}"
    status, result, _ = render("-f", "-", "-o", "json", stdin=text)
    (problem,) = result["problems"]
    assert (status, result["records"], list(problem)) == (
        0,
        [RECORD],
        ["source", "reason", "message"],
    )
    assert words in problem["message"]
    assert render("-f", "-", "--strict", stdin=text)[0] == 1


@pytest.mark.parametrize(
    ("args", "stdin", "words"),
    [
        ([], "", "-f FILE"),
        (["-f", "missing.yaml"], "", "cannot read missing.yaml"),
        (["-f", "."], "", "no .yaml"),
        (["-f", "-"], b"\xff\xff", "not UTF-8"),
        (["-f", "-"], '{"kind": ' + "[" * 50_000, "nest"),
    ],
    ids=range(5),
)
def test_input_that_cannot_be_read_is_one_message(render, args, stdin, words):
    status, out, err = render(*args, stdin=stdin)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert words in err


def test_a_file_over_the_limit_fails_the_run_but_the_others_are_shown(render, tmp_path):
    with open(tmp_path / "huge.yaml", "wb") as file:
        file.truncate(MAX_MANIFEST_BYTES + 1)
    status, result, _ = render("-f", "huge.yaml", "-", "-o", "json")
    assert (status, result["records"]) == (1, [RECORD])
    assert "over the limit" in result["problems"][0]["message"]


def test_a_config_needs_no_providers_and_bootstrap_adds_nothing(render, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "cluster: c1.example.com\nbootstrap: {etcd: [{members: [a]}]}\n"
    )
    reserved = service("x", {KOPS + "external": "api.c1.example.com"}, "192.0.2.6")
    text = f"{MANIFEST}---\n{json.dumps(reserved)}"
    _, result, _ = render("-f", "-", "--config", "c.yaml", "-o", "json", stdin=text)
    assert result["records"] == [RECORD]
    assert [(p["source"], p["reason"]) for p in result["problems"]] == [
        ("Service/web/x", "ReservedName")
    ]


def test_text_output_is_a_zone_file_whatever_users_wrote(render, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "{cluster: c1.example.com, controller: {sources: dnsendpoint}}"
    )
    document = dns_endpoint(("t.example.com", "TXT", ['a"; \x1b[31m\nb']))
    document["metadata"]["name"] = "d\nevil.example.com. 1 IN A 192.0.2.66"
    _, out, _ = render("-f", "-", "--config", "c.yaml", stdin=json.dumps(document))
    zone = dns.zone.from_text(out, "example.com.", check_origin=False)
    assert [record.strings for _, _, record in zone.iterate_rdatas()] == [(b'a"; \x1b[31m\nb',)]


def test_a_config_given_as_a_manifest_gets_a_note(render):
    status, out, err = render("-f", "-", stdin="cluster: c1.example.com")
    assert (status, out) == (0, "; no records\n")
    assert err.startswith("note: the input holds no object")


def test_text_output_says_why_an_object_gives_nothing(render):
    status, out, err = render("-f", "-", stdin=MANIFEST.replace("LoadBalancer", "ClusterIP"))
    assert (status, out) == (0, "; no records\n")
    assert err.startswith("note: Service/default/app gives no record: kops annotations count only")


@pytest.mark.parametrize(
    ("zones", "more", "reasons"),
    [
        ("[example.org]", "", ["NoZone"]),
        ("[example.org, example.com/Z1]", "", []),
        ("[example.org, '*/Z1']", "", []),
        ("[]", "", []),
        ("[example.org]", "includeDomains: [example.org]", []),
    ],
)
def test_a_name_outside_the_stated_zones_is_a_problem(render, tmp_path, zones, more, reasons):
    config = f"cluster: c1.example.org\nproviders: [{{type: route53, zones: {zones}}}]\n{more}"
    (tmp_path / "config.yaml").write_text(config)
    status, found, _ = render("-f", "-", "--config", "config.yaml", "--strict", "-o", "json")
    assert (status, [problem["reason"] for problem in found["problems"]]) == (len(reasons), reasons)


def test_the_output_is_utf_8_in_an_ascii_locale_too(render, monkeypatch):
    out = TextIOWrapper(BytesIO(), "ascii")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        status, _, _ = render("-f", "-", stdin=MANIFEST.replace("  name: app", "  name: zoë"))
    assert status == 0
    assert out.buffer.getvalue().decode().endswith("Service/default/zoë\n")
