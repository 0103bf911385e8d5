"""The template language. Go 1.26's text/template gives the outputs of `test_as_in_go` too."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protodns.config.templates import MAX_SOURCE, Template
from protodns.config.templates.values import TemplateError, subject_of
from protodns.model.errors import InvalidInput
from tests.lab import run

THING = {
    "kind": "Thing",
    "apiVersion": "x.io/v1",
    "metadata": {
        "name": "web",
        "namespace": "shop",
        "labels": {"b": "2", "a": "One", "e": ""},
        "annotations": {"x.io/j": '[{"dns":"a","n":1.5},{"dns":"b","n":80,"z":null},1e6]'},
    },
    "spec": {"port": 80, "off": False, "hosts": ["h1", "h2"], "m": {"k": "v"}, "ip": "10.0.0.1"},
    "status": {"l": [{"ip": "fd00::1"}, {"hostname": "lb"}]},
}
AS_IN_GO = {
    "a {{- .Name -}} \n b{{/* }} */}} {{-3}}": "awebb -3",
    "{{\"\\x41\\u00e9\\n\"}}{{`}}\\n`}}{{'a'}} {{0x10}} {{010}} {{1e3}}": "Aé\n}}\\n97 16 8 1000",
    '{{.Labels.no}}|{{index .Labels "no"}}|{{.Spec.no.x}}': "<no value>||<no value>",
    "{{.Spec.hosts}} {{.Labels}} {{.Spec.off}}": "[h1 h2] map[a:One b:2 e:] false",
    "{{range $k, $v := .Labels}}{{$k}}={{$v}},{{end}}": "a=One,b=2,e=,",
    "{{range .Spec.no}}a{{else}}b{{end}}{{range 3}}{{.}}{{end}}": "b012",
    "{{range 5}}{{if eq . 1}}{{continue}}{{else if gt . 2}}{{break}}{{end}}{{.}}{{end}}": "02",
    "{{with .Labels.e}}a{{else with .Spec.m}}{{.k}}{{$.Name}}{{end}}": "vweb",
    "{{$a := 1}}{{$b := 1}}{{if true}}{{$a = 2}}{{$b := 3}}{{end}}{{$a}}{{$b}}": "21",
    '{{or .Labels.e "x"}} {{and 1 0 (len 1)}} {{"p" | or 0}} {{not .Spec.no}}': "x 0 p true",
    '{{eq .Name "a" "web"}} {{ne .Spec.port 80}} {{eq .Spec.no "a"}}': "true false false",
    '{{(index .Status.l 1).hostname}} {{index .Status "l" 0 "ip"}}': "lb fd00::1",
    '{{slice .Name 1}} {{slice .Spec.hosts 0 1}} {{len "é"}}': "eb [h1] 2",
    '{{print 1 2 "a" 3}}|{{println "a" "b"}}': "1 2a3|a b\n",
    '{{printf "%s-%03d|%-4v|%.2s %x%%" .Name 7 true "abc" 255}}': "web-007|true|ab ff%",
    '{{.Spec.ip | replace "." "-"}} {{trimPrefix .Name "w"}} {{trimSuffix .Name "b"}}': (
        "10-0-0-1 eb we"
    ),
    '{{toLower .Labels.a}}{{trim " a "}} {{contains .Name "e"}} {{hasKey .Labels "e"}}': (
        "onea true true"
    ),
    '{{isIPv4 .Spec.ip}} {{isIPv6 .Spec.ip}} {{isIPv6 "::1"}} {{isIPv4 "a"}}': (
        "true false true false"
    ),
    '{{slice (index .Annotations "x.io/j" | fromJson) 0 2}} {{fromJson "1e6"}} {{fromJson "{"}}': (
        "[map[dns:a n:1.5] map[dns:b n:80 z:<nil>]] 1e+06 <no value>"
    ),
    '{{define "d"}}{{$}}!{{end}}{{template "d" .Name}}{{block "b" 1}}{{.}}{{end}}': "web!1",
}


def render(text, *, typed=False):
    return Template(text).render(subject_of(THING, "service", typed=typed))


def test_as_in_go():
    assert {text: render(text) for text in AS_IN_GO} == AS_IN_GO


def test_a_typed_object_has_gos_names_and_zero_values():
    names = "{{.Spec.IP}} {{.Spec.ip}} {{.ObjectMeta.Name}} {{.GetNamespace}} {{.TypeMeta.Kind}}"
    assert render(names, typed=True) == "10.0.0.1 10.0.0.1 web shop Thing"
    absent = (
        '[{{.Spec.No.Deeper}}{{index .Spec.Selector "a"}}{{range .Spec.No}}x{{end}}]'
        '{{eq .Spec.No ""}} {{eq .Spec.No 0}} {{len .Spec.No}} {{printf "%d" .Spec.No}}'
    )
    assert render(absent, typed=True) == "[]true true 0 0"
    with pytest.raises(TemplateError, match="has no field 'no'"):
        render("{{.Spec.no}}", typed=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{.Name", "is not closed; add }}"),
        ("{{.Name}.example.com", "is not closed; add }}"),
        ("{{/* a }}", "comment is not closed"),
        ("{{.Nmae}}", "no field 'Nmae'; the nearest is .Name"),
        ("{{range .Labels}}{{$.name}}{{end}}", "the nearest is .Name"),
        ("{{.Labels.my-key}}", "read such a key with index"),
        ("{{lower .Name}}", "no function 'lower'"),
        ("{{call .Name}}", "no function 'call'"),
        ('{{replace "a" .Name}}', "give it at least 3"),
        ("{{.Name .Kind}}", "a function is missing"),
        ("{{if .Name}}a", "in '{{if .Name}}': its {{end}} is missing"),
        ("{{end}}", "no if, with or range"),
        ("{{break}}", "outside any range"),
        ("{{if $a := 1}}{{end}}{{$a}}", "'$a' is not declared"),
        ('{{template "a"}}', "no template is called 'a'"),
        ('{{isSource "services"}}', "no source 'services'"),
        ('{{"\\q"}}', "no string or number"),
        ("{{" + "(" * 5000 + "}}", "nests over 32"),
        ("{{if 1}}" + "{{else if 1}}" * 1000, "nests over 32"),
        ("a" * (MAX_SOURCE + 1), "shorten it"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_found_with_no_object(text, cause):
    with pytest.raises(InvalidInput) as raised:
        Template(text)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{index .Spec.hosts 2}}", "in '{{index .Spec.hosts 2}}': the position 2 is out of range"),
        ('{{eq .Spec.port "80"}}', "compares an integer with a string"),
        ("{{toLower .Spec.no}}", "needs a string"),
        ('{{printf "%d" .Name}}', "cannot show a string"),
        ("{{.Name.__class__}}", "a string has no field"),
        ("{{.ObjectMeta.items}}", "has no field"),
        ("{{range 9000000000000000000}}{{end}}", "over 20,000 steps"),
        ('{{$s := "a"}}{{range 40}}{{$s = print $s $s}}{{end}}', "over 65,536 characters"),
        ('{{$s := "aa"}}{{range 9}}{{$s = replace "" $s $s}}{{end}}', "over 65,536 characters"),
        ('{{range 9}}{{printf "%9999s" ""}}{{end}}', "over 65,536 characters"),
        ('{{$s := printf "%9999s" ""}}{{range 999}}{{$t := toLower $s}}{{end}}', "20,000 steps"),
        ('{{define "a"}}{{if 1}}{{template "a"}}{{end}}{{end}}{{template "a"}}', "over 64 deep"),
        ('{{fromJson "' + "[" * 40 + "]" * 40 + '"}}', "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_failure_on_an_object_has_a_cause_and_a_bound(text, cause):
    with pytest.raises(TemplateError) as raised:
        render(text)
    assert cause in str(raised.value)


WORDS = [
    *(
        "}}{{",
        "}}{{",
        "if",
        "range",
        "with",
        "else",
        "end",
        "(",
        ")",
        "|",
        ":=",
        "=",
        "$v",
        "$",
        ".",
    ),
    *(".Spec", ".Spec.No", ".Spec.hosts", ".Labels", ".Name", '"%v"', "1", "-1", "1.5", "nil"),
    *("index", "slice", "len", "eq", "lt", "or", "printf", "print", "hasKey", "fromJson", "trim"),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6), st.booleans())
def test_any_text_gives_output_or_one_of_two_errors(words, typed):
    try:
        output = render("{{$v := 1}}{{" + " ".join(words) + "}}", typed=typed)
    except (InvalidInput, TemplateError) as error:
        output = str(error)
        assert output.startswith("in '{{")
    assert isinstance(output, str)


def test_only_a_controller_with_templates_loads_the_interpreter(tmp_path):
    common = (
        "cluster: c.example.com\nproviders: [{type: zonefile, directory: ., zones: example.com}]"
    )
    (tmp_path / "plain.yaml").write_text(common)
    (tmp_path / "bad.yaml").write_text(common + "\ncontroller: {nameTemplates: '{{.Nmae}}'}")
    program = """
import sys, pathlib, protodns.cli.agent
from protodns.cli.host_options import read_host_settings
from protodns.cli.main import main
from protodns.config.loader import load_settings
from protodns.sources.source_index import SourceIndex
read_host_settings(pathlib.Path("bad.yaml"), member="a")
SourceIndex(load_settings(pathlib.Path("plain.yaml")))
print("protodns.config.templates" in sys.modules)
sys.argv = ["protodns", "check", "--config", "bad.yaml", "--member", "a"]
main()
"""
    done = run([sys.executable, "-c", program], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "controller.nameTemplates: in '{{.Nmae}}'" in done.stderr
