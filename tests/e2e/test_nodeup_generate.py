"""`protodns generate`. Its scripts run here with stand-ins for the commands of a host."""

import base64
import hashlib
import json
import runpy
import shlex
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from click.testing import CliRunner

from protodns.cli.offline import generate_command
from protodns.config.loader import parse_settings
from protodns.model.errors import InvalidInput
from tests.e2e.test_chart import only
from tests.lab import REPOSITORY, program, run, script

NODEUP = REPOSITORY / "nodeup"
ZONE_FILE = {"type": "zonefile", "directory": "/var/lib/protodns", "zones": ["example.com"]}
CONFIG = yaml.safe_load((NODEUP / "inputs/config.yaml").read_text())
CLUSTER, GROUP = yaml.safe_load_all((NODEUP / "inputs/kops.yaml").read_text())
URL, SUM = "https://files.example.com/b.tar.gz", "0" * 64
ODD_PATH = '/b.tar.gz?a=%2F&b=\'"$(false)`false`;\\[1-2]{{x}}${y}@sh:ca@%n%%$$\\n\\"\\'
SETTINGS, INSTALLER = "/etc/protodns/config.yaml", "/etc/protodns/install-agent.sh"


def generate(distribution, *documents, url=URL, digest=SUM):
    option = "-f" if distribution == "kops" else "--config"
    words = [distribution, option, "-", "--bundle", url, "--sha256", digest]
    text = yaml.safe_dump_all(documents)
    return CliRunner().invoke(generate_command, words, input=text, catch_exceptions=False).output


def with_spec(**changes):
    return CLUSTER | {"spec": CLUSTER["spec"] | changes}


def kops_spec(**changes):
    return next(yaml.safe_load_all(generate("kops", with_spec(**changes), GROUP)))["spec"]


def files_in(output):
    document = next(yaml.safe_load_all(output))
    if isinstance(document, list):
        entries = [step["value"] for step in document if "/files/" in step["path"]]
    else:
        entries = document.get("write_files") or document["spec"]["fileAssets"]
    return {
        file["path"]: base64.b64decode(file["content"]).decode()
        if "encoding" in file
        else file["content"]
        for file in entries
    }


def settings_in(spec):
    config = next(file["content"] for file in spec["fileAssets"] if file["path"] == SETTINGS)
    return parse_settings(yaml.safe_load(config), NODEUP)


class Host:
    """A directory for /etc. Each of its commands notes its arguments, and keeps its config."""

    def __init__(self, root, output, role="join"):
        self.root = root
        secrets = {"/etc/protodns/join-token": "abc.def\n", "/etc/protodns/certificate-key": "012"}
        for path, text in (files_in(output) | secrets).items():
            self.write(path, text.replace("/etc/", f"{root}/etc/").replace("-p /run", f"-p {root}"))
        for name, body in {
            "protodns": f"echo {role}",
            "sleep": "",
            "systemctl": '[ "$2" != is-active ] && [ "$2" != is-enabled ]',
            "kubeadm": f'[ "$2" != --config ] || cp "$3" {root}/given\n'
            f'[ "$1" != join ] || grep -q reset {root}/calls',
        }.items():
            self.write(f"/bin/{name}", f'#!/bin/sh\necho {name} "$@" >>{root}/calls\n{body}\n')

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)

    def run(self, name):
        environment = {"PATH": f"{self.root}/bin:/usr/bin:/bin", "ROOT": self.root}
        return run(["sh", self.root / "etc/protodns" / name], env=environment)

    @property
    def calls(self):
        return (self.root / "calls").read_text().splitlines()


@pytest.fixture
def bundle(tmp_path):
    """The URL and the sum of a bundle, and the requests for it. The first two go wrong."""
    (tmp_path / "install.sh").write_text('echo installed >>"$ROOT/calls"\n')
    with tarfile.open(tmp_path / "bundle", "w:gz") as archive:
        archive.add(tmp_path / "install.sh", "protodns-bundle/install.sh")
    content, asked = (tmp_path / "bundle").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if len(asked) == 1 else 200)
            self.end_headers()
            self.wfile.write(content[:20] if len(asked) == 2 else content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        url = f"http://127.0.0.1:{server.server_port}{ODD_PATH}"
        yield {"url": url, "digest": hashlib.sha256(content).hexdigest()}, asked
        server.shutdown()


def test_the_examples_are_the_commands_output():
    for name, text in runpy.run_path(str(NODEUP / "render_examples.py"))["examples"]().items():
        assert (NODEUP / name).read_text() == text, "run: make manifest"


def test_a_presigned_url_is_in_no_programs_arguments(bundle, tmp_path):
    source, asked = bundle
    host = Host(tmp_path, generate("kubeadm", CONFIG, **source))
    for name in ("curl", "printf"):
        noting = f'#!/bin/sh\necho {name} "$@" >>"$ROOT/calls"\nexec /usr/bin/{name} "$@"\n'
        host.write(f"/bin/{name}", noting)

    assert host.run("install-agent.sh").returncode == 0

    assert asked == [ODD_PATH] * sum(call.startswith("curl") for call in host.calls)
    assert not any("b.tar.gz?" in call for call in host.calls)


@pytest.mark.parametrize("distribution", ["kubeadm", "k3s", "rke2", "cluster-api", "kops"])
def test_any_url_is_fetched_as_given_until_the_bundle_is_whole(distribution, bundle, tmp_path):
    source, asked = bundle
    documents = (CLUSTER, GROUP) if distribution == "kops" else (CONFIG,)
    output = generate(distribution, *documents, **source)
    host = Host(tmp_path, output)

    assert host.run("install-agent.sh").returncode == 0

    assert (asked, host.calls) == ([ODD_PATH] * 3, ["sleep 1", "sleep 2", "installed"])
    bootstrap = yaml.safe_load(files_in(output)[SETTINGS])["bootstrap"]
    assert (bootstrap["ttl"], bootstrap["etcd"]) == (10, [])
    assert ("{{" in output) == (distribution != "cluster-api")  # There, Jinja would expand it.


def test_a_wrong_bundle_installs_and_founds_nothing(bundle, tmp_path):
    host = Host(tmp_path, generate("kubeadm", CONFIG, url=bundle[0]["url"]), "init")
    result = host.run("bootstrap.sh")
    assert (result.returncode, "correct --bundle or --sha256" in result.stderr) == (1, True)
    assert {call.split()[0] for call in host.calls} == {"sleep"}


def test_a_failed_join_is_tried_again_and_a_member_is_never_reset(bundle, tmp_path):
    config = CONFIG | {"bootstrap": {"api": {"internalName": "k8s.example.com", "port": 8443}}}
    host = Host(tmp_path, generate("kubeadm", config, **bundle[0]))

    assert host.run("bootstrap.sh").returncode == 0

    calls = host.calls
    assert [c.split()[1] for c in calls if c.startswith("kubeadm")] == ["join", "reset", "join"]
    given = yaml.safe_load((tmp_path / "given").read_text())
    assert given["discovery"]["bootstrapToken"]["apiServerEndpoint"] == "k8s.example.com:8443"
    assert given["controlPlane"] == {
        "certificateKey": "012",
        "localAPIEndpoint": {"bindPort": 8443},
    }
    host.write("/etc/kubernetes/kubelet.conf", "")
    assert (host.run("bootstrap.sh").returncode, host.calls) == (1, calls)


@pytest.mark.parametrize(
    ("distribution", "role", "unit", "expected"),
    [
        ("k3s", "init", "k3s", {"cluster-init": True}),
        ("k3s", "join", "k3s", {"server": "https://api.internal.c1.example.com:6443"}),
        ("rke2", "init", "rke2-server", None),
        ("rke2", "join", "rke2-server", {"server": "https://api.internal.c1.example.com:9345"}),
    ],
)
def test_a_server_starts_in_its_role(distribution, role, unit, expected, bundle, tmp_path):
    host = Host(tmp_path, generate(distribution, CONFIG, **bundle[0]), role)

    assert host.run("bootstrap.sh").returncode == 0

    drop_ins = sorted((tmp_path / f"etc/rancher/{distribution}/config.yaml.d").iterdir())
    common, own = (yaml.safe_load(file.read_text()) for file in drop_ins)
    assert (own, common["tls-san+"]) == (
        expected,
        ["api.internal.c1.example.com", "api.c1.example.com"],
    )
    assert host.calls[-3:] == [
        "installed",
        "protodns role",
        f"systemctl enable --now --no-block {unit}",
    ]


def test_a_server_that_is_still_starting_by_itself_gets_no_agent(bundle, tmp_path):
    host = Host(tmp_path, generate("rke2", CONFIG, **bundle[0]))
    # `is-active` fails while a unit is activating.
    host.write("/bin/systemctl", '#!/bin/sh\n[ "$2" != is-active ]\n')
    result = host.run("bootstrap.sh")
    assert (result.returncode, "but not enabled" in result.stderr, bundle[1]) == (1, True, [])


def test_kops_gets_its_names_families_and_zone():
    usual = settings_in(kops_spec(masterPublicName="k8s.example.com"))
    assert usual.bootstrap.api.public_name == "k8s.example.com."
    assert (usual.bootstrap.families, usual.agent.metadata) == (("ipv4",), "ec2")
    ipv6 = settings_in(kops_spec(nonMasqueradeCIDR="::/0"))
    assert "ipv6" in ipv6.bootstrap.families
    assert ipv6.controller.internal_families == ("ipv6",)
    for internal in (True, False):
        balanced = settings_in(kops_spec(api={"loadBalancer": {"useForInternalApi": internal}}))
        assert (balanced.bootstrap.api.publish, balanced.agent.metadata) == (not internal, "none")

    spec = kops_spec(
        dnsZone="example.com",
        topology={"dns": {"type": "Private"}},
        subnets=[{"zone": "us-gov-west-1a"}],
    )
    [provider], [grant, _] = (
        settings_in(spec).providers,
        json.loads(spec["additionalPolicies"]["master"]),
    )
    assert provider.visibility == "private"
    assert grant["Resource"] == ["arn:aws-us-gov:route53:::hostedzone/*"]
    [names] = grant["Condition"]["ForAllValues:StringLike"].values()
    assert names == ["example.com", "*.example.com"]


def test_kops_kubelet_does_not_stop_the_api_server_before_the_withdrawal():
    at_once = {"shutdownGracePeriod": "0s", "shutdownGracePeriodCriticalPods": "0s"}
    given = {"maxPods": 50, "shutdownGracePeriodCriticalPods": "10s"}
    assert kops_spec(masterKubelet=given)["masterKubelet"] == given | at_once
    for name in ("kops.yaml", "kops-load-balancer.yaml"):
        by_hand = next(yaml.safe_load_all((NODEUP / name).read_text()))
        assert by_hand["spec"]["masterKubelet"] == at_once


def test_kops_keeps_what_the_user_has_and_a_second_run_changes_nothing():
    own = {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["*"]}
    labels = {"account": "089", "size": "1e3", "answer": "y"}
    cluster = with_spec(
        hooks=[{"name": "mine"}],
        additionalPolicies={"master": json.dumps([own])},
        cloudLabels=labels,
        ratio=0.5,
    )
    output = generate("kops", cluster, GROUP).replace("ttl: 10", "ttl: 30")
    result, group = yaml.safe_load_all(output)
    spec = result["spec"]

    assert (group, spec["ratio"], spec["hooks"][0]) == (GROUP, 0.5, {"name": "mine"})
    assert all(f"{key}: '{value}'" in output for key, value in labels.items())
    first, grant, _ = json.loads(spec["additionalPolicies"]["master"])
    assert (first, grant["Resource"]) == (own, ["arn:aws:route53:::hostedzone/Z0123456789"])
    assert list(yaml.safe_load_all(generate("kops", result, group))) == [result, group]


@pytest.mark.parametrize(("nodes", "replicas"), [(1, 1), (3, 2)])
def test_the_add_ons_command_renders_the_hosts_config(nodes, replicas):
    output = generate("kops", CLUSTER, *[GROUP] * nodes)
    render, upload = output.splitlines()[1].lstrip("# ").split(" | ")
    result = run([program("helm"), *shlex.split(render)[1:]], cwd=REPOSITORY)
    objects = list(yaml.safe_load_all(result.stdout))

    assert only(objects, "Deployment")["spec"]["replicas"] == replicas
    config = only(objects, "ConfigMap")["data"]["config.yaml"]
    assert yaml.safe_load(config) == yaml.safe_load(files_in(output)[SETTINGS])
    assert next(yaml.safe_load_all(output))["spec"]["addons"] == [{"manifest": upload.split()[-1]}]


def test_systemd_accepts_the_kops_hook(tmp_path):
    [hook] = kops_spec()["hooks"]
    (unit := tmp_path / hook["name"]).write_text(hook["manifest"])
    result = run([program("systemd-analyze"), "verify", "--recursive-errors=no", unit])
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("distribution", "documents", "options", "cause"),
    [
        ("kubeadm", [CONFIG], {"url": "s3://files/b"}, "--bundle is no https"),
        ("kubeadm", [CONFIG], {"url": "https://a/b\nc"}, "--bundle is no https"),
        ("kubeadm", [CONFIG], {"digest": "abc"}, "64 hexadecimal"),
        ("kubeadm", [], {}, "one YAML document"),
        ("kubeadm", [["a"]], {}, "key: value"),
        ("kubeadm", [CONFIG | {"clustre": "a"}], {}, "nearest known one is 'cluster'"),
        ("kubeadm", [CONFIG | {"cluster": "c1.example.net"}], {}, "lies in no zone"),
        ("kubeadm", [{"cluster": "c1.example.com"}], {}, "lies in no zone"),
        ("k3s", [CONFIG | {"providers": [ZONE_FILE]}], {}, "a zone file of its own"),
        ("k3s", [CONFIG | {"agent": {"member": "a"}}], {}, "agent.member tells hosts apart"),
        ("k3s", [CONFIG | {"bootstrap": {"etcd": [{"members": "a"}]}}], {}, "bootstrap.etcd tells"),
        ("rke2", [CONFIG | {"bootstrap": {"api": {"port": 443}}}], {}, "always serves on 6443"),
        ("cluster-api", [CONFIG], {"url": URL + "a" * 10_000}, "Cluster API's limit"),
        ("kops", [CONFIG], {}, "kops get"),
        ("kops", [CLUSTER, CLUSTER, GROUP], {}, "one Cluster"),
        ("kops", [with_spec(cloudProvider="gce"), GROUP], {}, "not aws"),
        ("kops", [with_spec(topology={"dns": {"type": "None"}}), GROUP], {}, "--dns=public"),
        ("kops", [with_spec(dnsZone=None), GROUP], {}, "dnsZone is missing"),
        ("kops", [with_spec(dnsZone="example.net"), GROUP], {}, "lies in no zone"),
        ("kops", [with_spec(configBase="s3://a\nb: c"), GROUP], {}, "configBase"),
        ("kops", [with_spec(hooks="a"), GROUP], {}, "spec.hooks is not of the type"),
        ("kops", [with_spec(additionalPolicies={"master": "{"}), GROUP], {}, "no JSON list"),
        ("kops", [with_spec(externalDns={"provider": "external-dns"}), GROUP], {}, "migrate"),
    ],
)
def test_wrong_input_gets_its_cause(distribution, documents, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        generate(distribution, *documents, **options)


def test_an_error_comes_with_no_output():
    words = ["generate", "k3s", "--config", NODEUP / "inputs/kops.yaml", "--bundle", URL]
    result = run([script("protodns"), *words, "--sha256", SUM])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
