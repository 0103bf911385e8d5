"""Traefik, Contour, OpenShift, and the resources that the config declares."""

import re

import pytest
import yaml

from protodns.model.desired import STORED_KINDS, ObjectRef
from protodns.model.errors import InvalidInput
from protodns.planner.objects.holds import source_hold
from protodns.registry.marker import object_hash
from protodns.sources.catalog import starting_kinds
from protodns.sources.manifests import Manifests
from tests.lab import REPOSITORY
from tests.unit.sources.kit import OWN, World, balanced, ext, make, service

BY_NAME = "{{.Name}}.example.com"
TARGET = ext(target="192.0.2.50")
LEGACY = "traefik.containo.us"
PRESETS = [
    {"resource": "tcpingresses.v1beta1.configuration.konghq.com", "preset": "kong-tcpingress"},
    {"resource": "routegroups.v1.zalando.org", "preset": "skipper-routegroup"},
    {"resource": "virtualservers.v1.cis.f5.com", "preset": "f5-virtualserver"},
    {"resource": "transportservers.v1.cis.f5.com", "preset": "f5-transportserver"},
]
OBJECTS = """
apiVersion: configuration.konghq.com/v1beta1
kind: TCPIngress
metadata: {name: k, annotations: {external-dns.kubernetes.io/hostname: kong2.example.com}}
spec: {rules: [{host: kong.example.com, port: 1}, {port: 2}]}
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {ip: 192.0.2.2}]}}
---
apiVersion: zalando.org/v1
kind: RouteGroup
metadata: {name: s}
spec: {hosts: [skipper.example.com]}
status: {loadBalancer: {routeGroup: [{hostname: lb.example.net}]}}
---
apiVersion: cis.f5.com/v1
kind: VirtualServer
metadata: {name: v}
spec: {host: f5.example.com, hostAliases: [f5b.example.com], virtualServerAddress: 192.0.2.3}
status: {vsAddress: 192.0.2.99}
---
apiVersion: cis.f5.com/v1
kind: TransportServer
metadata: {name: t}
spec: {host: f5t.example.com}
status: {vsAddress: 192.0.2.4}
---
apiVersion: cis.f5.com/v1
kind: TransportServer
metadata: {name: waiting}
spec: {host: f5w.example.com, virtualServerAddress: 192.0.2.5}
status: {vsAddress: None}
"""


def traefik(name, annotations, *matches, key="IngressRoute"):
    return make(key, name, annotations, spec={"routes": [{"match": match} for match in matches]})


def test_traefiks_hosts_need_a_target():
    rule = "(Host(`a.example.com`, `b.example.com`) || HostHeader( `c.example.com` )) && Path(`/`)"
    world = World(
        traefik("http", TARGET, rule, "HostRegexp(`x.example.com`)", "Host(`" * 100_000),
        traefik("tcp", TARGET, "HostSNI(`*`)", "HostSNI(`d.example.com`)", key="IngressRouteTCP"),
        traefik("udp", TARGET | ext(hostname="e.example.com"), key="IngressRouteUDP"),
        traefik("referring", {OWN + "target-ref": "Service/lb"}, "Host(`f.example.com`)"),
        traefik("no-target", None, "Host(`g.example.com`)"),
        service("lb", None, "192.0.2.50"),
        sources="traefik",
    )
    assert (world.records, world.problems) == ({name: ["192.0.2.50"] for name in "abcdef"}, [])


def test_traefiks_templated_names_take_only_templated_targets():
    route = traefik("t", TARGET, "PathPrefix(`/`)")
    settings = {"sources": "traefik", "nameTemplates": BY_NAME}
    assert World(route, **settings).records == {}
    assert World(route, **settings, targetTemplates="192.0.2.1").records == {"t": ["192.0.2.1"]}


def test_a_group_that_is_off_is_not_watched_and_its_names_are_held():
    old = traefik("old", TARGET, "Host(`old.example.com`)", key="LegacyIngressRoute")
    hashed = object_hash(ObjectRef("LegacyIngressRoute", "web", "old"), "spec")

    world = World(old, sources="traefik")
    assert world.records == {}
    assert starting_kinds(world.settings) == {"IngressRoute", "IngressRouteTCP", "IngressRouteUDP"}
    assert f"lacks {LEGACY}" in source_hold(hashed, world.settings.controller, {}).cause

    world = World(old, sources="traefik", traefikGroups=LEGACY)
    assert world.records == {"old": ["192.0.2.50"]}
    assert source_hold(hashed, world.settings.controller, {}) is None


def test_contour():
    def proxy(name, host, *targets):
        spec = {"virtualhost": {"fqdn": host}} if host else {}
        return make("HTTPProxy", name, spec=spec, status=balanced(*targets))

    world = World(
        proxy("root", "a.example.com", "192.0.2.1"),
        proxy("new", "b.example.com"),
        proxy("included", "", "lb.example.net"),
        sources="contour",
        nameTemplates=BY_NAME,
    )
    assert world.records == {"a": ["192.0.2.1"], "included": ["lb.example.net."]}
    assert world.reasons == [("NoAddress", "b")]


@pytest.mark.parametrize(
    ("routers", "wanted", "annotations", "records", "reasons"),
    [
        ({"a": "False", "b": "True", "c": "True"}, "", {}, {"b": ["b.example.net."]}, []),
        ({"b": "True", "c": "True"}, "c", {}, {"c": ["c.example.net."]}, []),
        ({"b": "True"}, "", TARGET, {"b": ["192.0.2.50"]}, []),
        ({"b": "True"}, "c", TARGET, {}, []),
        ({"b": "False"}, "", TARGET, {}, []),
        ({}, "c", TARGET, {}, [("NoAddress", "asked")]),
    ],
)
def test_an_openshift_route_follows_the_router_that_admitted_it(
    routers, wanted, annotations, records, reasons
):
    entries = [
        {
            "host": f"{name}.example.com",
            "routerName": name,
            "routerCanonicalHostname": f"{name}.example.net",
            "conditions": [{"type": "Admitted", "status": admitted}],
        }
        for name, admitted in routers.items()
    ]
    body = {"spec": {"host": "asked.example.com"}, "status": {"ingress": entries}}
    route = make("OpenShiftRoute", "r", annotations, **body)
    world = World(route, sources="openshift", **({"openshiftRouterName": wanted} if wanted else {}))
    assert (world.records, world.reasons) == (records, reasons)


@pytest.fixture
def from_manifests(tmp_path):
    def read(text, resources, **controller):
        world = World(**{"sources": "custom", "customResources": resources, **controller})
        (tmp_path / "in.yaml").write_text(text)
        for kind, obj in Manifests(world.index.kinds).read([str(tmp_path / "in.yaml")]):
            world.index.put(kind, obj)
        world.index.flush()
        return world

    return read


def test_the_docs_examples_and_the_presets_give_the_same(from_manifests):
    page = (REPOSITORY / "docs/templates.md").read_text()
    example = yaml.safe_load(re.findall("```yaml\n(.*?)```", page, re.DOTALL)[-1])
    for resources in (example["controller"]["customResources"], PRESETS):
        world = from_manifests(OBJECTS, resources)
        assert world.records == {
            **{name: ["192.0.2.1", "192.0.2.2"] for name in ("kong", "kong2")},
            "skipper": ["lb.example.net."],
            **{name: ["192.0.2.3"] for name in ("f5", "f5b")},
            "f5t": ["192.0.2.4"],
        }
        assert world.reasons == [("NoAddress", "f5w")]
    names = [entry.name for entry in world.settings.controller.custom_resources]
    assert [STORED_KINDS[name].resource for name in names] == [
        *("tcpingress", "routegroup", "f5-virtualserver", "f5-transportserver")
    ]


def test_presets_have_the_rules_of_external_dnss_sources(from_manifests):
    noted = ext(hostname="ignored.example.com", target="192.0.2.50")
    objects = re.sub("name: (t|waiting)}", rf"name: \1, annotations: {noted}}}", OBJECTS)
    world = from_manifests(
        objects,
        PRESETS,
        nameTemplates='{{if not (isSource "f5-virtualserver")}}{{.Name}}.example.com{{end}}',
        targetTemplates="192.0.2.60",
        combineTemplates=True,
    )
    assert {"k", "v", "ignored", "f5w"}.isdisjoint(world.records)
    assert [world.records[name] for name in ("s", "t", "f5t")] == [
        *(["lb.example.net."], ["192.0.2.60"], ["192.0.2.50"])
    ]


def test_any_resource_through_the_controllers_templates(from_manifests):
    machine = """
apiVersion: x.io/v1
kind: Proxy
metadata: {name: m, annotations: {external-dns.kubernetes.io/ttl: 44}}
spec: {hidden: false, port: 80, dnsNames: [a, b]}
status: {interfaces: [{ipAddress: 192.0.2.1}]}
---
{apiVersion: x.io/v1, kind: Proxy, metadata: {name: new}, spec: {port: 80, dnsNames: [c]}}
"""
    names = "{{if and (not .Spec.hidden) (eq .Spec.Port 80)}}{{range .Spec.DNSNames}}"
    world = from_manifests(
        machine,
        {"resource": "proxies.v1.x.io"},
        nameTemplates=names + "{{.}}.{{$.Namespace}}.example.com,{{end}}{{end}}",
        targetTemplates='{{with .Status.interfaces}}{{index . 0 "ipAddress"}}{{end}}',
    )
    assert world.records == {"a.default": ["192.0.2.1"], "b.default": ["192.0.2.1"]}
    assert {(str(w.source), w.ttl) for w in world.wants} == {("proxies.x.io/default/m", 44)}
    assert world.reasons == [("NoAddress", "c.default")]

    hashed = object_hash(world.wants[0].source, "spec")
    assert re.fullmatch("custom[0-9a-f]{8}:s.{8}", hashed)
    newer = World(sources="custom", customResources={"resource": "proxies.v2.x.io"})
    assert source_hold(hashed, newer.settings.controller, {}) is None
    without = World(sources="custom")
    assert "lacks proxies.x.io" in source_hold(hashed, without.settings.controller, {}).cause
    assert starting_kinds(without.settings) == set()


def test_only_a_manifest_gets_the_default_namespace(from_manifests):
    hosts = '{{or .Namespace "global"}}.example.com'
    item = '{"apiVersion": "x.io/v1", "kind": "Thing", "metadata": {"name": "t"}}'
    resource = {"resource": "things.v1.x.io", "hosts": hosts, "targets": "192.0.2.1"}
    world = from_manifests(f'{{"kind": "List", "items": [{item}]}}', resource)
    assert list(world.records) == ["default"]
    served = world.index.kinds["things.x.io"].decode(item.encode())
    assert served.metadata.templated.hosts == ("global.example.com",)


@pytest.mark.parametrize(
    ("resources", "sources", "cause"),
    [
        ([{"resource": "routegroups.zalando.org"}], "custom", "is not plural.version.group"),
        ([{"resource": "secrets.v1"}], "custom", "Secrets are never read"),
        ([{"resource": "as.v1.x.io"}, {"resource": "as.v2.x.io"}], "custom", "given twice"),
        ([{"resource": "as.v1.x.io"}], "service", "add 'custom' to controller.sources"),
        ([{"resource": "as.v1.x.io", "hosts": "{{"}], "custom", r"customResources\[0\].hosts"),
    ],
)
def test_a_wrong_entry_is_refused(resources, sources, cause):
    with pytest.raises(InvalidInput, match=cause):
        World(sources=sources, customResources=resources)
