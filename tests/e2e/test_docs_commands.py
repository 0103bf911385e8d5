"""Runs the command lines and the servers' configs that the docs show.

The tutorial has a test of its own, and tests/hosts runs what needs systemd.
"""

import gc
import json
import re
import shutil
import signal
from contextlib import chdir

import pytest
import yaml
from click.testing import CliRunner

from protodns.cli.main import protodns
from tests import pages
from tests.lab import REPOSITORY, Process, dig, eventually, network, objects, program, run
from tests.lab.primary import zone_text
from tests.pages import FOR_USERS, HAND_WRITTEN, blocks, command_lines

PLACEHOLDERS = {
    "NAME": "shop.example.com",
    "M": "b",
    "ZONE": "example.com",
    "$URL": "https://files.example.com/protodns.tar.gz",
    "$SUM": "0" * 64,
    "SUBSTITUTED": "0" * 64,
}
NOT_RUN = re.compile(
    # The text only names the command.
    r"protodns (\w+|(migrate|generate) [\w-]+)$(?<!plan)(?<!status)(?<!doctor)(?<!check)"
    r"|kubectl (describe|delete node)$"
    # It is a daemon, or needs one, a running pod, a release or another project's chart.
    r"|protodns (agent (?!.*--(once|dry-run))|status --live)"
    r"|kubectl .*(exec|logs|rollout|delete node)|helm (?!.*controller/chart)"
    # tests/e2e/test_install.py runs its whole block.
    r"|.*trial.yaml"
)
NAMED_OPTIONS = """
controls {};
options {
    listen-on { 127.0.0.1; }; listen-on-v6 { none; };
    recursion no; dnssec-validation no; notify no; pid-file none; session-keyfile none;
};
"""
KNOT_OPTIONS = """
server:
    rundir: "{directory}"
    listen: 127.0.0.1@53
database:
    storage: "{directory}"
template:
  - id: default
    storage: "{directory}"
"""
EXTERNAL = "dns.alpha.kubernetes.io/external"
SHARED = {EXTERNAL: "shop.global.example.com", "protodns.io/shared": "true"}


def deployment(name, *arguments):
    container = {"name": name, "image": f"example.net/{name}:v0.22.0", "args": list(arguments)}
    pod = {"serviceAccountName": name, "containers": [container]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


def account(name):
    metadata = {"name": name, "namespace": "kube-system"}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def service(name, address, namespace="default", **annotations):
    annotations = annotations or {EXTERNAL: f"{name}.example.com"}
    return objects.service(name, address, namespace=namespace, annotations=annotations)


def call(*words, stdin=""):
    """protodns, in this process, since starting it for each line would take a minute in all."""
    result = CliRunner().invoke(
        protodns, words, input=stdin, standalone_mode=False, catch_exceptions=False
    )
    return result.return_value or 0, result.stdout, result.stderr


class Reader:
    """One with a cluster, a zone, and the files that the pages speak of, in `directory`."""

    def __init__(self, lab, kube, directory):
        self._lab, self._directory = lab, directory
        self._zone = directory / "zones/example.com.zone"
        self._zone.write_text(zone_text("stale A 192.0.2.99\nweb A 192.0.2.2"))
        self._write_config("west.yaml", "west", "west")
        self._write_config("blue.yaml", "blue", "default")
        unprobed = SHARED | {"protodns.io/health-check": "none"}
        shop = service("shop", "192.0.2.1")
        kube.apply(
            *(shop, service("old0", "192.0.2.4")),
            deployment("external-dns", "--source=service", "--provider=aws", "--policy=sync"),
            *(deployment("dns-controller"), account("external-dns")),
        )
        for member in "dcba":
            host = ["--member", member, "--internal-ip", f"10.99.0.{ord(member)}"]
            assert call("agent", "--config", "blue.yaml", "--once", *host)[0] == 0
        assert call("controller", "--config", "blue.yaml", "--once")[0] == 0
        self._before_sharing = self._zone.read_text()
        kube.apply(*(service("store", "192.0.2.5", ns, **unprobed) for ns in ("default", "west")))
        for config in ("west.yaml", "blue.yaml"):
            assert call("controller", "--config", config, "--once")[0] == 0
        kube.delete("Service", "old0", "default")
        kube.apply(service("stale", "192.0.2.3"), service("web", "192.0.2.2"))
        self._published = self._zone.read_text()

        (directory / "manifests").mkdir()
        (directory / "manifests/shop.json").write_text(json.dumps(shop))
        (directory / "tsig.key").write_text("a key")
        (directory / "controller").symlink_to(REPOSITORY / "controller")
        shutil.copy(REPOSITORY / "nodeup/inputs/kops.yaml", "cluster.yaml")

    def _write_config(self, name, owner, namespace):
        config = {
            "cluster": "c1.example.com",
            "ownerId": owner,
            "providers": [{"type": "zonefile", "zones": ["example.com"]}],
            "agent": {"member": "a", "internalIps": ["10.99.0.97"], "stateDir": "state"},
            "controller": {
                "namespaces": [namespace],
                "leaderElection": False,
                "events": False,
                "sharing": {"group": "prod", "domains": ["global.example.com"]},
            },
        }
        if owner == "blue":
            etcd = [{"name": "main", "members": list("abcd")}]
            config["bootstrap"] = {"ttl": 1, "etcd": etcd, "api": {"healthCheck": "none"}}
        (self._directory / name).write_text(yaml.safe_dump(config))

    def enter(self, command, stdin=""):
        """Runs it on the zone as it was at first, and returns what it prints."""
        # A rollback cannot keep the records of a shared name.
        is_rollback = "--keep-records" in command.words
        self._zone.write_text(self._before_sharing if is_rollback else self._published)
        name, *words = (PLACEHOLDERS.get(word, word) for word in command.words)
        # These two refuse zone files, and make no request to a provider.
        is_for_hosts = name == "helm" or "generate" in words
        config = REPOSITORY / "nodeup/inputs/config.yaml" if is_for_hosts else "blue.yaml"
        shutil.copy(config, "config.yaml")
        if name == "protodns":
            status, printed, errors = call(*words, stdin=stdin)
        elif name == "grep":
            return run(command.words, input=stdin).stdout
        else:
            dry_run = [] if "get" in words else ["--dry-run=server"]
            home = {"HOME": self._lab.directory}
            done = run([program(name), *words, *dry_run], env=home, input=stdin)
            status, printed, errors = done.returncode, done.stdout, done.stderr
        assert status == (2 if words[0] == "plan" else 0), f"{command}\n{printed}{errors}"
        if command.output:
            (self._directory / command.output).write_text(printed)
        return printed


@pytest.fixture
def reader(lab, kube, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube.kubeconfig()))
    monkeypatch.setenv("PROTODNS_CONFIG", str(tmp_path / "blue.yaml"))
    monkeypatch.setattr("protodns.operations.cleanup._VERIFY_AFTER", 0)
    on_sigterm, thresholds = signal.getsignal(signal.SIGTERM), gc.get_threshold()
    with chdir(tmp_path):
        lab.coredns(["example.com"], zone_directory=tmp_path / "zones", port=53)
        yield Reader(lab, kube, tmp_path)
    # The commands have set up this process as their own.
    signal.signal(signal.SIGTERM, on_sigterm)
    gc.set_threshold(*thresholds)


def test_the_commands_succeed_and_print_what_the_pages_show(reader):
    manual = [page for page in FOR_USERS if page.stem not in ("tutorial", "changelog")]
    lines = [c for page in manual for c in command_lines(page, "protodns", "kubectl", "helm")]
    runnable = [line for line in dict.fromkeys(lines) if not NOT_RUN.match(str(line))]
    assert {command.words[0] for command in runnable} == {"protodns", "kubectl", "helm"}
    for command in runnable:
        reader.enter(command)

    for line, shown in (step for page in manual for step in pages.transcripts(page)):
        printed = ""
        for command in pages.commands(line):
            printed = reader.enter(command, printed)
        if line == "protodns status":  # Its rows show a history, so only the heads are compared.
            shown = "...".join(["", *re.findall(r"^[A-Z ]+$", shown, re.M), ""])
        assert pages.matches(printed, shown), f"{line} printed:\n{printed}"


def is_understood(name, *words):
    """These programs look at the subcommand and every flag before they show their help."""
    own = words[: words.index("--")] if "--" in words else words
    done = run([program(name), *own, "--help"])
    return done.returncode == 0 and "unknown" not in done.stderr.lower()


def test_kubectl_helm_and_etcdctl_know_every_subcommand_and_flag():
    lines = {c for page in HAND_WRITTEN for c in command_lines(page, "kubectl", "helm", "etcdctl")}
    assert [line for line in lines if not is_understood(*line.words)] == []
    for wrong in ("kubectl gett pods", "helm upgrade --instal", "etcdctl member add --peer"):
        assert not is_understood(*wrong.split()), wrong


def example(provider, language):
    return blocks(REPOSITORY / f"docs/providers/{provider}.md", language)


def publish(lab, server, provider):
    """Starts the server, which listens on port 53, and has an agent write to it."""
    lab.start(Process(server, lab.path("server", ".log"), cwd=lab.directory))
    eventually(lambda: network.accepts("127.0.0.1", 53))
    config = lab.config(provider, bootstrap={"api": {"healthCheck": "none"}})
    host = ["--member", "a", "--internal-ip", "10.99.0.11", "--state-dir", lab.path("state")]
    eventually(lambda: lab.run("agent", "--config", config, "--once", *host).returncode, 0)
    eventually(lambda: dig("etcd-a.internal.c1.example.com", port=53), ["10.99.0.11"])


@pytest.fixture
def secret(lab):
    """Makes the key as the page does, and a zone file."""
    made = run(["sh", "-ec", example("rfc2136", "sh")[0] + 'echo "$SECRET"'], cwd=lab.directory)
    (lab.directory / "example.com.zone").write_text(zone_text())
    return made.stdout.strip()


def test_bind_lets_an_agent_write_with_the_pages_config(lab, secret):
    zone, _ = example("rfc2136", "bind")
    zone = re.sub("/etc/bind|/var/lib/bind", str(lab.directory), zone)
    (lab.directory / "named.conf").write_text(NAMED_OPTIONS + zone)
    publish(lab, [program("named"), "-g", "-n", "1", "-c", "named.conf"], rfc2136())


def test_bind_loads_the_pages_views(lab, secret):
    key = (lab.directory / "tsig.key").read_text()
    keys = key.replace("protodns", "inside") + key.replace("protodns", "outside")
    (lab.directory / "named.conf").write_text(NAMED_OPTIONS + keys + example("rfc2136", "bind")[1])
    named = [program("named"), "-g", "-n", "1", "-c", "named.conf"]
    lab.start(Process(named, lab.path("named"), cwd=lab.directory)).wait_for_output(" running\n")


def test_knot_lets_an_agent_write_with_the_pages_config(lab, secret):
    [rules] = example("rfc2136", "knot")
    config = KNOT_OPTIONS.format(directory=lab.directory) + rules.replace("SECRET", secret)
    (lab.directory / "knot.conf").write_text(config)
    publish(lab, [program("knotd"), "-c", "knot.conf", "-s", "knot.sock"], rfc2136())


def rfc2136():
    [provider] = yaml.safe_load(example("rfc2136", "yaml")[0])["providers"]
    return provider | {"server": "127.0.0.1"}


def test_coredns_serves_a_zone_file_with_the_pages_config(lab):
    [corefile] = example("zonefile", "corefile")
    (lab.directory / "Corefile").write_text(corefile.replace("/var/lib/protodns/", ""))
    publish(lab, [program("coredns")], {"type": "zonefile", "zones": ["example.com"]})


def test_coredns_serves_etcds_keys_with_the_pages_config(lab):
    etcd = lab.etcd(tls=True)
    files = {"etcd-ca.crt": lab.pki.ca_file}
    for user in ("coredns", "protodns"):
        files |= {f"{user}.crt": etcd.client.cert, f"{user}.key": etcd.client.key}
    for name, path in files.items():
        shutil.copy(path, lab.directory / name)
    [corefile] = example("coredns", "corefile")
    (lab.directory / "Corefile").write_text(re.sub("https://.*", etcd.url, corefile))
    [provider] = yaml.safe_load(example("coredns", "yaml")[0])["providers"]
    publish(lab, [program("coredns")], provider | {"endpoints": [etcd.url]})
