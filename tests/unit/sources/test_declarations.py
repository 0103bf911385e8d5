"""Each source declares itself in one file, and the rest follows from it."""

import ast
import json
import re
import runpy
import shutil
import sys
from graphlib import TopologicalSorter

import pytest
import yaml

from protodns.sources.catalog import KINDS, SOURCE_OF_KIND
from tests.lab import REPOSITORY, run
from tests.unit.sources.kit import service

RELEASED_CODES = {
    "P": "Pod",
    "S": "Service",
    "I": "Ingress",
    "N": "Node",
    "D": "DNSEndpoint",
    "H": "HTTPRoute",
    "R": "GRPCRoute",
    "L": "TLSRoute",
    "T": "TCPRoute",
    "U": "UDPRoute",
    "G": "IstioGateway",
    "V": "VirtualService",
}
WHAT_FOLLOWS = """
import json, pathlib, runpy, sys
from protodns.config.loader import load_settings
from protodns.model.desired import ObjectRef
from protodns.registry.externaldns import resource_of
from protodns.registry.marker import kind_of, object_hash
from protodns.sources.catalog import SOURCE_OF_KIND, starting_kinds

site = ObjectRef("Website", "web", "shop")
hashed = object_hash(site, "spec")
watched = sorted(starting_kinds(load_settings(pathlib.Path("config.yaml"))))
grants = runpy.run_path(sys.argv[1])["declared_grants"]()
facts = [SOURCE_OF_KIND["Website"], hashed[:9], kind_of(hashed), resource_of(site), watched]
print(json.dumps([facts, grants]))
"""


def python(*args, **options):
    done = run([sys.executable, *args], **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_docs_example_is_a_whole_source(tmp_path):
    shutil.copytree(REPOSITORY / "protodns", tmp_path / "protodns")
    page = (REPOSITORY / "docs/adding-a-source.md").read_text()
    example = re.search("```python\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "protodns/sources/kinds/website.py").write_text(example)
    (tmp_path / "config.yaml").write_text("cluster: c1.example.com\ncontroller: {sources: website}")
    site = {
        "apiVersion": "example.com/v1",
        "kind": "Website",
        "metadata": {"namespace": "web", "name": "shop"},
        "spec": {"host": "shop.example.com", "serviceName": "lb"},
    }
    (tmp_path / "in.json").write_text(json.dumps([site, service("lb", None, "192.0.2.1")]))

    command = ["-m", "protodns", "render", "--config", "config.yaml", "-o", "json", "in.json"]
    [record] = json.loads(python(*command, cwd=tmp_path))["records"]
    assert (record["name"], record["values"]) == ("shop.example.com.", ["192.0.2.1"])

    generator = REPOSITORY / "controller/render_manifest.py"
    facts, grants = json.loads(python("-c", WHAT_FOLLOWS, generator, cwd=tmp_path))
    assert facts == ["website", "website:s", "Website", "website/web/shop", ["Service", "Website"]]
    granted = {g["resource"] for g in yaml.safe_load(grants)["grants"] if "website" in g["for"]}
    assert granted == {"websites", "services", "endpointslices", "nodes"}


def test_the_charts_grants_are_those_declared():
    generator = runpy.run_path(str(REPOSITORY / "controller/render_manifest.py"))
    assert generator["SOURCES"].read_text() == generator["declared_grants"](), "run: make manifest"


def test_stored_names_of_kinds_are_unique_and_never_change():
    declared = [key for key, source in SOURCE_OF_KIND.items() if source != "custom"]
    codes = {KINDS[key].code: key for key in declared}
    assert len(codes) == len(declared)
    # external-dns has one name for both of Traefik's groups.
    resources = [KINDS[key].resource for key in declared if not key.startswith("Legacy")]
    assert len(resources) == len(set(resources))
    assert {c: k for c, k in codes.items() if not re.fullmatch("[a-z]+:", c)} == (RELEASED_CODES)


def test_every_kind_that_is_needed_is_declared():
    for kind in KINDS.values():
        assert {*kind.needs, *kind.looks_up, *kind.looks_up_for_external_dns} <= KINDS.keys()


def test_the_agent_loads_no_source():
    program = "import sys, protodns.cli.agent; print(*sys.modules)"
    assert "protodns.sources" not in python("-c", program)


@pytest.mark.parametrize(
    "module", ["planner.objects.names", "planner.objects.holds", "engine.pipeline"]
)
def test_whatever_plans_objects_names_knows_their_codes(module):
    program = f"import protodns.{module}; print(protodns.registry.marker.kind_of('Sk12345678'))"
    assert python("-c", program) == "Service\n"


def test_the_sources_have_no_import_cycle():
    root = REPOSITORY / "protodns/sources"
    modules, packages = TopologicalSorter(), TopologicalSorter()
    for path in root.rglob("*.py"):
        own = path.relative_to(root).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("protodns.sources."):
                other = tuple(node.module.split(".")[2:])
                modules.add(own, other)
                if own[0] != other[0]:
                    packages.add(own[0], other[0])
    packages.add("catalog", "kinds")  # It imports them by name.
    assert len(list(modules.static_order())) > len(list(packages.static_order())) > 10
