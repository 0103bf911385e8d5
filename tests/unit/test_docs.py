"""What the docs point at exists, and what they tell the reader to write or type is accepted.

tests/e2e/test_docs_commands.py runs the commands and the servers' configs.
"""

import configparser
import json
import pkgutil
import re
import sys
import tomllib
from pathlib import Path

import click
import dns.zonefile
import pytest
import yaml
from click.testing import CliRunner

from protodns.cli.main import protodns
from protodns.config.loader import load_settings
from protodns.providers.route53 import least_policy
from tests import pages
from tests.lab import REPOSITORY as ROOT
from tests.lab import objects, run
from tests.pages import FOR_USERS, HAND_WRITTEN, PAGES, blocks, command_lines, prose, spans

each_page = pytest.mark.parametrize("page", PAGES, ids=pages.title)

# The pages on which each kind of code block has a test. None stands for all.
TESTED_BLOCKS = {
    **dict.fromkeys(("sh", "console", "yaml", "zone")),
    "python": {"python-api", "adding-a-source", "adding-a-provider", "development"},
    "toml": {"adding-a-provider"},
    "json": {"route53", "stored-formats"},
    "ini": {"install"},
    "bind": {"rfc2136"},
    "knot": {"rfc2136"},
    "corefile": {"coredns", "zonefile"},
    "text": {"README", "architecture"},  # diagrams
}
PARSED_PROGRAMS = {
    "protodns",
    "external-dns",
    "dns-controller",
    "kubectl",
    "helm",
    "etcdctl",
    "make",
}
# Of their lines only the shell's syntax is checked, unless tests/hosts or the tutorial runs them.
OTHER_PROGRAMS = {
    *("aws", "docker", "gcloud", "kops", "kubeadm", "pdnsutil", "systemctl", "openssl", "flock"),
    *("etcd", "kube-apiserver", "python", "python3", "pytest", "pip", "install.sh", "start_etcd"),
    *("case", "cat", "cd", "cp", "cut", "echo", "exit", "export", "for", "grep", "head", "jobs"),
    *("kill", "ln", "mkdir", "mktemp", "sh", "sleep", "sort", "tar", "wait", "$etcdctl"),
}
# The changelog also has names that are gone.
OF_THE_PRESENT = [page for page in HAND_WRITTEN if page.stem != "changelog"]
NAMES_OF_OTHER_PROGRAMS = {
    *("CHART_VERSION", "DOMAIN_FILTER", "DO_DOMAIN_FILTER", "DO_TOKEN", "HETZNER_API_KEY"),
    *("SCW_ACCESS_KEY", "SCW_SECRET_KEY"),
}
ARGO_CD_KEY = "resource.customizations.health.externaldns.k8s.io_DNSEndpoint"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def every(*languages):
    return [text for page in HAND_WRITTEN for text in blocks(page, *languages)]


@pytest.fixture(scope="module")
def tracked_files():
    """All files of the project, also in a copy that has no history."""
    tops = ("protodns", "controller", "nodeup", "tests", "docs", ".ci")
    found = [path for top in tops for path in (ROOT / top).rglob("*")] + list(ROOT.iterdir())
    return [path for path in found if "__pycache__" not in path.parts]


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]+`", "", prose(page))
    for link in re.findall(r"\]\(([^)]*)\)", text):
        # No test leaves the machine, so of another site's address only the form is checked.
        if not re.fullmatch(r"https://[a-z.]+(/[\w.-]+)+", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert link
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link
    assert not re.search(r"\]\[|^\[[^]]+\]:|<a ", text, re.M), "write links as [text](target)"


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        linked = re.findall(r"\]\((?!https?:)([^)#]+\.md)", prose(page))
        reached += {(page.parent / path).resolve() for path in linked} - set(reached)
    assert set(PAGES) - set(reached) == set()


def test_the_pages_that_the_product_names_exist():
    files = [f for top in ("protodns", "controller", "nodeup") for f in (ROOT / top).rglob("*")]
    text = "".join(f.read_text() for f in files if f.suffix in (".py", ".yaml", ".sh", ".service"))
    for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", text):
        assert (ROOT / path).exists(), path
        assert not anchor or anchor in anchors(ROOT / path), f"{path}#{anchor}"


def test_no_code_block_is_of_a_kind_that_nothing_tests():
    for page in HAND_WRITTEN:
        for language in pages.languages(page):
            tested_on = TESTED_BLOCKS.get(language, ())
            assert tested_on is None or page.stem in tested_on, f"```{language} in {page}"


def test_shell_blocks_have_valid_syntax_and_call_known_programs():
    for script in (script for page in HAND_WRITTEN for script in pages.scripts(page)):
        checked = run(["sh", "-n"], input=script)
        assert checked.returncode == 0, checked.stderr + script
        called = {command.words[0].rpartition("/")[2] for command in pages.commands(script)}
        assert called <= PARSED_PROGRAMS | OTHER_PROGRAMS, script


def parse(words):
    """Has the CLI parse a command line, and runs nothing."""
    command, rest = protodns, list(words)
    while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
        _, command, rest = command.resolve_command(click.Context(command), rest)
    if rest not in ([], ["--help"]):
        command.make_context(command.name, rest).close()


@each_page
def test_the_cli_parses_every_command_line(page):
    in_blocks = [command for text in pages.scripts(page) for command in pages.commands(text)]
    for command in command_lines(page, "protodns"):
        try:
            parse(command.words[1:])
        except click.MissingParameter:  # The text may mention a command without all of it.
            assert command not in in_blocks, command


@pytest.mark.parametrize("line", ["plna", "plan --yes", "plan -o yaml", "plan x", "migrate kops"])
def test_a_wrong_command_line_would_be_found(line):
    with pytest.raises(click.UsageError):
        parse(line.split())


def test_the_drop_ins_take_the_flags_that_are_shown():
    lines = [c for p in FOR_USERS for c in command_lines(p, "external-dns", "dns-controller")]
    lines = [command.words for command in lines if command.words[1:] != ("--help",)]
    assert {words[0] for words in lines} == {"external-dns", "dns-controller"}
    for program, *flags in lines:
        words = ["migrate", program, "--cluster", "c1.example.com", "--", *flags]
        CliRunner().invoke(protodns, words, standalone_mode=False, catch_exceptions=False)


@each_page
def test_make_targets_exist(page):
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    for command in command_lines(page, "make"):
        assert {word for word in command.words[1:] if "=" not in word} <= targets, command


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "yaml")], ids=pages.title)
def test_every_yaml_block_is_a_config_that_loads_or_a_manifest_that_renders(page, tmp_path):
    for text in blocks(page, "yaml"):
        document = yaml.safe_load(text)
        if "kind" in document:
            assert_renders(document, tmp_path)
        elif set(document) != {ARGO_CD_KEY}:
            assert_loads(text, tmp_path)


def assert_loads(text, directory):
    # The example's own source exists only in tests/unit/sources/test_declarations.py.
    text = text.replace("[website]", "[service]")
    config = directory / "config.yaml"
    config.write_text(text if text.startswith("cluster:") else f"cluster: c1.example.com\n{text}")
    load_settings(config)


def assert_renders(manifest, directory):
    """With the status and the neighbours that it would have in a cluster."""
    kind, name, spec = manifest["kind"], manifest["metadata"]["name"], manifest["spec"]
    if spec.get("type") == "LoadBalancer":
        manifest["status"] = objects.load_balancer_status("192.0.2.1")
    if kind == "Pod":
        manifest |= {"spec": spec | {"nodeName": "n1"}, "status": {"podIP": "10.0.0.1"}}
    endpoint_slice = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "endpoints": [{"addresses": ["10.1.0.1"], "targetRef": {"kind": "Pod", "name": "p"}}],
    }
    node = objects.node("n1", "10.0.0.1", "192.0.2.2")
    proxy = objects.service("traefik", "192.0.2.3", namespace="traefik")
    controller = {
        "sources": ["pod", "service", "dnsendpoint", "traefik"],
        "annotations": ["kops", "external-dns"],
        "sharing": {"group": "prod", "domains": ["global.example.com"]},
    }
    config = directory / "config.yaml"
    config.write_text(json.dumps({"cluster": "c1.example.com", "controller": controller}))
    words = ["render", "--config", str(config), "-o", "json", "-f", "-"]
    given = json.dumps([manifest, endpoint_slice, node, proxy])
    result = json.loads(CliRunner().invoke(protodns, words, input=given).stdout)
    assert result["problems"] == []
    assert f"{kind}/default/{name}" in {
        s for record in result["records"] for s in record["sources"]
    }


def test_zone_blocks_are_records():
    for text in every("zone"):
        assert dns.zonefile.read_rrsets(text, default_ttl=300, rdclass=None), text


def test_json_blocks_are_what_the_product_prints_and_stores():
    [policy] = blocks(ROOT / "docs/providers/route53.md", "json")
    assert json.loads(policy) == least_policy(["Z0123456789"])
    [state] = blocks(ROOT / "docs/dev/stored-formats.md", "json")
    stored = json.loads((ROOT / "tests/fixtures/agent-state-v1.json").read_text())
    assert json.loads(state).keys() == stored.keys()
    assert json.loads(state)["tenure"].keys() >= stored["tenure"].keys()


def test_the_drop_in_for_etcd_names_a_unit_of_ours():
    drop_in = configparser.ConfigParser()
    drop_in.read_string("".join(every("ini")))
    assert (ROOT / "nodeup" / drop_in["Unit"]["Requires"]).exists()


def test_the_example_provider_is_found_by_its_entry_point(tmp_path):
    page = ROOT / "docs/adding-a-provider.md"
    package, metadata = tmp_path / "acme_dns", tmp_path / "acme_dns-1.dist-info"
    package.mkdir()
    for name, code in zip(("__init__.py", "provider.py"), blocks(page, "python"), strict=True):
        (package / name).write_text(code)
    entry_points = configparser.ConfigParser()
    entry_points.read_dict(tomllib.loads(*blocks(page, "toml"))["project"]["entry-points"])
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: acme-dns\nVersion: 1\n")
    with (metadata / "entry_points.txt").open("w") as file:
        entry_points.write(file)
    (tmp_path / "config.yaml").write_text("cluster: c1.example.com\nproviders: [{type: acme}]")
    check = [sys.executable, "-m", "protodns", "check", "--config", tmp_path / "config.yaml"]
    checked = run(check, env={"PYTHONPATH": tmp_path})
    assert checked.returncode == 0, checked.stdout + checked.stderr


@each_page
def test_the_settings_that_are_named_exist(page):
    reference = (ROOT / "docs/reference/settings.md").read_text()
    known = set()
    for section, rows in re.findall(r"^### `([\w.]+)(?:\[\])?`\n\n((?:\|.*\n)+)", reference, re.M):
        known |= {f"{section}.{key}" for key in re.findall(r"^\| `(\w+)`", rows, re.M)}
    for span in spans(page):
        named = re.match(r"((?:agent|bootstrap|controller|registry)(?:\.\w+)+)(:|$)", span)
        if named and not span.endswith((".env", ".log")):
            assert named[1] in known


def test_the_paths_that_are_named_exist(tracked_files):
    """A path may leave out the directories that the text around it gives."""
    paths = "".join(f"{path}{'/' * path.is_dir()}\n" for path in tracked_files)
    tops = "|".join(path.name for path in (ROOT / "protodns").iterdir() if path.is_dir())
    ours = rf"[\w/]+\.py|(protodns|tests|nodeup|docs|{tops})/[\w/.-]*|\w+/"
    named = {span for page in OF_THE_PRESENT for span in spans(page) if re.fullmatch(ours, span)}
    missing = {span for span in named if not re.search(f"/{re.escape(span)}/?\n", paths)}
    assert missing <= {"dist/", "manifests/", "website.py"}  # the reader makes these


def test_the_names_in_the_pages_are_those_of_the_code(tracked_files):
    """Classes, functions, keys, reasons, metrics, alerts and variables."""
    code = [f for f in tracked_files if f.is_file() and f.suffix != ".md" and f != Path(__file__)]
    known = set(re.findall(r"\w+", "\n".join(file.read_text(errors="replace") for file in code)))
    known |= NAMES_OF_OTHER_PROGRAMS
    known |= {f"protodns_{word}" for word in known}
    identifier, unknown = r"[A-Za-z]\w*(_|[a-z][A-Z])\w+|[A-Z][a-z]+", {}
    for page in OF_THE_PRESENT:
        named = {span for span in spans(page) if re.fullmatch(identifier, span)}
        in_examples = set(re.findall(r"\w+", "".join(blocks(page, "python"))))
        unknown |= dict.fromkeys(named - known - in_examples, page.name)
    assert unknown == {}


def test_the_python_names_that_are_given_in_full_exist():
    for span in {span for page in OF_THE_PRESENT for span in spans(page)}:
        if re.fullmatch(r"protodns(\.\w+)+", span) and span != "protodns.conf":
            assert pkgutil.resolve_name(span)


def test_the_python_api_lists_only_names_that_exist():
    rows = re.findall(r"^\|.*?\| (`.*) \| (.*) \|$", prose(ROOT / "docs/python-api.md"), re.M)
    assert rows
    for modules, names in rows:
        owners = [pkgutil.resolve_name(f"protodns.{m}") for m in re.findall("`(.*?)`", modules)]
        for name in re.findall("`(.*?)`", names):
            found = [getattr(owner, name) for owner in owners if hasattr(owner, name)]
            assert found, name
            owners += found  # a class's methods follow it


def test_every_test_that_is_named_exists():
    cited = {span for page in PAGES for span in spans(page) if re.fullmatch(r"test_\w+", span)}
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited
    assert cited - set(re.findall(r"def (test_\w+)", sources)) == set()


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in FOR_USERS) <= 32_000
