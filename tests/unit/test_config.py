import json
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from protodns.config.bootstrap import ApiSettings
from protodns.config.controller import ControllerSettings
from protodns.config.files import load_documents
from protodns.config.loader import MAX_CONFIG_BYTES, load_settings, parse_settings
from protodns.config.settings import RegistrySettings, Settings
from protodns.model.errors import InvalidInput
from tests.lab import REPOSITORY

HEAD = "cluster: c1.example.com\n"
EXAMPLE = (REPOSITORY / "tests/fixtures/config.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path)

    return load


def test_the_example_loads_and_shows_the_defaults(load, tmp_path):
    found = load(EXAMPLE)
    assert (found.cluster, found.owner) == ("c1.example.com.", load(HEAD).owner)
    assert [provider.name for provider in found.providers] == [p.type for p in found.providers]
    assert found.providers[2].tsig_key_file == str(tmp_path / "tsig.key")
    assert (found.registry, found.controller) == (RegistrySettings(), ControllerSettings())
    assert found.bootstrap.api == ApiSettings(ca_file=str(tmp_path / "ca.crt"))
    assert [etcd.ports for etcd in found.bootstrap.etcd] == [(4001, 2380), (4002, 2381)]
    assert found.bootstrap.records[0].targets == ("lb.example.net.",)


SAVED_AS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "document markers": lambda text: f"---\n{text}---\n# nothing more\n",
    "json": lambda text: json.dumps(next(load_documents(text, "")), indent="\t"),
    "bare seconds": lambda text: text.replace("60s", "60").replace("10m", "600"),
    "other booleans": lambda text: text.replace("true", "Yes").replace("false", "off"),
    "a lone item": lambda text: text.replace("[kops]", "kops"),
    "names in capitals": lambda text: text.replace("[example.com]", "[EXAMPLE.com.]"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_way_of_saving_changes_nothing(load, way):
    assert load(SAVED_AS[way](EXAMPLE)) == load(EXAMPLE)


def test_scalars_stay_text(load):
    found = load(HEAD + "ownerId: 1e3\nbootstrap: {etcd: [{members: [1, no, 010, On]}]}")
    assert (found.owner, found.bootstrap.etcd[0].members) == ("1e3", ("1", "no", "010", "on"))


def test_absent_and_empty_differ(load):
    assert load(HEAD).bootstrap is None
    assert load(HEAD + "bootstrap:").bootstrap.etcd is None
    assert load(HEAD + "bootstrap: {etcd: []}").bootstrap.etcd == ()


@pytest.mark.parametrize("blank", ["", '""', '" "', "null"])
@pytest.mark.parametrize(
    "text",
    [
        "ownerId: %s",
        "includeDomains: %s",
        "excludePattern: %s",
        "strictViews: %s",
        "controller: {namespaces: %s}",
        "controller:\n  namespaces:\n  - %s",
        "controller: {namespaceDomains: %s}",
        "controller: {labelFilter: %s}",
        "controller: {policy: %s}",
        "providers: [{type: route53, zones: %s}]",
        "providers: [{type: route53, roleArn: %s}]",
        "providers: [{type: cloudflare, tokenFile: %s}]",
        "providers: [{type: zonefile, zones: a.test, view: %s}]",
    ],
)
def test_a_blank_never_chooses_who_we_are_or_what_we_touch(load, text, blank):
    with pytest.raises(InvalidInput, match=r"is blank; give it|give one value"):
        load(HEAD + text % blank)


def test_a_harmless_blank_is_the_default(load):
    assert load(HEAD + "registry:\ncontroller: {interval: , listen: '', sharing: }") == load(HEAD)


def test_anchors_merge_and_providers_are_numbered(load, tmp_path):
    first, second = load(
        HEAD + "providers: [&a {type: zonefile, zones: a.test}, {zones: b.test, <<: *a}]"
    ).providers
    assert (first.name, second.name, second.zones) == ("zonefile", "zonefile-2", ("b.test.",))
    assert second.directory == str(tmp_path / "zones")


@pytest.mark.parametrize(
    ("provider", "setting"),
    [
        ("type: zonefile", "directory"),
        ("type: rfc2136, server: ns.a.test, tsigKeyFile: a.key", "tsigKeyFile"),
        ("type: coredns, endpoints: 'http://etcd.a.test:2379'", "prefix"),
    ],
)
def test_two_views_cannot_share_one_copy_of_a_zone(load, provider, setting):
    def twins(second):
        first = f"&a {{{provider}, zones: [a.test, b.test]}}"
        return load(HEAD + f"providers: [{first}, {{<<: *a, view: internal, {second}}}]")

    with pytest.raises(InvalidInput, match=rf"both views of b\.test\. .* its own '{setting}'"):
        twins("zones: B.test.")
    for apart in (f"{setting}: /inside", "zones: c.test"):
        assert [entry.view for entry in twins(apart).providers] == ["external", "internal"]


def test_many_merged_mappings_take_linear_time_and_the_earlier_wins():
    text = (
        "own: 0\n<<: [" + ", ".join(f"{{k{n}: 1, own: 1, first: {n}}}" for n in range(30_000)) + "]"
    )
    began = time.process_time()
    [merged] = load_documents(text, "")
    assert time.process_time() - began < 3
    assert (len(merged), merged["own"], merged["first"]) == (30_002, "0", "0")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("provider: []", "unknown key 'provider'; the nearest known one is 'providers'"),
        ("bootstrap: {api: {ca_file: x}}", "nearest known one is 'bootstrap.api.caFile'"),
        ("api: {port: 6443}", "If you mean 'bootstrap.api', correct its indentation"),
        ("bootstrap: {members: [a]}", r"If you mean 'bootstrap.etcd\[\].members'"),
        ("bootstrap: {ownerId: me}", "If you mean 'ownerId'"),
        ("providers: [{type: route-53}]", "nearest known value is 'route53'"),
        ("providers: [{zones: [a.test]}]", r"providers\[0\]: 'type' is missing"),
        ("providers: [{type: zonefile}]", "cannot list its zones"),
        ("providers: [{type: rfc2136, zones: a.test}]", "'server' is missing"),
        ("providers: [{type: route53, rateLimit: 0}]", "not a rate"),
        ("providers: [{type: route53, batchSize: 0}]", "batchSize: '0'"),
        ("providers: [{type: route53, zones: [*/Z1]}]", "put quotes around"),
        ("controller:\n\tinterval: 5m", "line 3: .*spaces, not tabs"),
        ("controller:\n\u00a0\u00a0interval: 5m", "no-break space"),
        ("ownerId:\u00a0me\nstrictViews: true", "line 3"),
        ("```", "not YAML"),
        ("controller: {interval: 0}", "under a second"),
        ("cluster: again.example.com", "line 2: the key 'cluster' is given twice"),
        ("ownerId: \u201cme\u201d", "typographic quote"),
        ("strictViews: maybe", "neither true nor false"),
        ("bootstrap: {api: {port: 65536}}", "from 1 to 65535"),
        ("bootstrap: {api: {tokenFile: t}}", "set caFile too"),
        ("bootstrap: {records: [&r {name: b.c, targets: d.e}, *r]}", "bootstrap.records: 'b.c.'"),
        ("bootstrap: {etcd: [{members: [a, A]}]}", "'a' is given twice"),
        ("bootstrap: {etcd: [{name: mine}]}", "set clientPort and peerPort"),
        (f"bootstrap: {{etcd: [{{members: {list(range(16))}}}]}}", "over 15 members"),
        ("bootstrap: {records: [{name: a.test, targets: [b.test, 10.0.0.1]}]}", "one host name"),
        ("registry: {externalDns: {txtPrefix: a, txtSuffix: b}}", "keep one"),
        ("---\ncluster: c2.example.com", "several YAML documents"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: " + "[" * 101 + "]" * 101, "nests deeper"),
        (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "line 3: it nests deeper"),
        (BOMB, "aliases expand"),
        ("#" * MAX_CONFIG_BYTES, "over the limit"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_mistakes_are_explained(load, text, message):
    with pytest.raises(InvalidInput, match=f"config.yaml.*{message}"):
        load(HEAD + text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "'cluster' is missing"),
        (b"- a", "top level"),
        (f"{HEAD}# Zürich".encode("latin-1"), "line 2: this is not UTF-8"),
        (HEAD.encode("utf-16-le"), "NUL bytes"),
    ],
)
def test_files_that_are_no_config(load, content, message):
    with pytest.raises(InvalidInput, match=message):
        load(content)


def test_a_missing_file_and_a_directory(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(InvalidInput, match=r"cannot read .*; check the path"):
            load_settings(path)


def test_a_line_that_is_not_yaml_is_not_shown(load):
    with pytest.raises(InvalidInput, match="line 2") as caught:
        load(HEAD + "ownerId: hunter2: x")
    assert "hunter2" not in str(caught.value)


JUNK = st.sampled_from(
    [None, "", "0", "-1", "true", "a", "a.test", "*", "::", "1s", "\0", "\ud800", [], [None], {}]
)


def documents(kind):
    """Documents in the shape of the schema, with arbitrary leaves."""
    match kind:
        case inspect.UnionType():
            return st.one_of(map(documents, kind.types))
        case inspect.VarTupleType():
            return st.lists(documents(kind.item_type), max_size=2)
        case inspect.DictType():
            return st.dictionaries(st.text(max_size=2), documents(kind.value_type), max_size=1)
        case inspect.StructType():
            tag = {"type": kind.tag} if kind.tag else {}
            pairs = [st.tuples(st.just(f.encode_name), documents(f.type)) for f in kind.fields]
            return st.lists(st.one_of(pairs), max_size=3).map(lambda given: tag | dict(given))
    return JUNK


@settings(max_examples=300)
@given(documents(inspect.type_info(Settings)))
def test_any_document_loads_or_is_refused_in_one_line(document):
    try:
        assert parse_settings(document | {"cluster": "c.test"}, Path()).cluster == "c.test."
    except InvalidInput as error:
        assert str(error).isprintable()


@settings(max_examples=200)
@given(st.integers(0, len(EXAMPLE)), st.integers(0, 9), st.text("[]{}:,&*!|>'\"%@?-<\\\n\t\x7f a"))
def test_a_damaged_file_loads_or_is_refused_in_one_line(start, length, insertion):
    text = EXAMPLE[:start] + insertion + EXAMPLE[start + length :]
    try:
        for document in load_documents(text, "config.yaml"):
            assert parse_settings(document, Path()).cluster.endswith(".")
    except InvalidInput as error:
        assert str(error).isprintable()


def test_a_bad_health_url_is_not_shown_as_it_may_hold_a_password():
    api = {"localHealthUrl": "htps://probe:hunter2@127.0.0.1/readyz"}
    with pytest.raises(InvalidInput, match="localHealthUrl: write it like http://") as refused:
        parse_settings({"cluster": "c1.example.com", "bootstrap": {"api": api}}, Path())
    assert "hunter2" not in str(refused.value)
