"""With `controller.readAs`, and the settings for its flags, objects give external-dns's records."""

import pytest

from protodns.model.errors import InvalidInput
from protodns.planner.objects.render import render
from protodns.sources.catalog import namespaces_of, starting_kinds
from protodns.sources.skip_reasons import skip_reason
from tests.unit.sources.external_dns_cases import (
    CASES,
    GATEWAYS,
    INGRESSES,
    NODES,
    SERVICES,
    balancer,
    host,
    inside,
    kops,
)
from tests.unit.sources.kit import OWN, World, decode, dns_endpoint, pod, service, short

AS_EXTERNAL_DNS = {"readAs": "external-dns", "annotations": ["external-dns"]}
BIND = {"providers": [{"type": "rfc2136", "server": "127.0.0.1", "zones": ["example.com"]}]}


def answers(world):
    found, ttls = {}, {}
    for record in render(world.settings, world.index.results())[0]:
        found.setdefault(short(record.name), []).extend(record.values)
        ttls[short(record.name)] = [f"ttl={record.ttl}"] * (record.ttl != 300)
    return {name: " ".join(sorted(values) + ttls[name]) for name, values in found.items()}


@pytest.mark.parametrize("title", CASES)
def test_the_records_are_those_of_external_dns(title):
    objects, settings, records = CASES[title]
    assert answers(World(*objects, top=BIND, **AS_EXTERNAL_DNS | settings)) == records


def test_an_invalid_ttl_is_unset_and_still_reported():
    world = World(balancer("a", ttl="1d"), **AS_EXTERNAL_DNS)
    assert [(want.ttl, want.keep_ttl) for want in world.wants] == [(300, False)]
    assert world.reasons == [("InvalidTTL", "")]


@pytest.mark.parametrize(
    ("provider", "key"),
    [
        ({"type": "cloudflare"}, "cloudflare_custom_hostname"),
    ],
)
def test_an_annotation_that_our_provider_would_need_still_stops_the_name(provider, key):
    objects = [balancer("a", **{key: "x"})]
    world = World(*objects, top={"providers": [provider]}, **AS_EXTERNAL_DNS)
    assert (world.records, world.reasons) == ({}, [("UnsupportedAnnotation", "a")])
    assert World(*objects, top=BIND, **AS_EXTERNAL_DNS).records == {"a": ["192.0.2.1"]}


def test_a_webhook_gets_the_properties_that_external_dns_would_send_it():
    given = [{"name": name, "value": "x"} for name in ("comment", "webhook/zone", "oci/other")]
    endpoint = dns_endpoint(("b.example.com", "A", ["192.0.2.2"], {"providerSpecific": given}))
    top = {"providers": [{"type": "webhook"}]}
    world = World(balancer("a", webhook_zone="x"), endpoint, top=top, **AS_EXTERNAL_DNS)
    assert (sorted(len(want.properties) for want in world.wants), world.reasons) == ([1, 2], [])


def test_a_name_under_another_releases_prefix_is_a_problem_so_that_its_records_stay():
    new, old = (f"external-dns.{part}kubernetes.io/" for part in ("", "alpha."))
    both = {new + "hostname": "a.example.com", old + "hostname": "b.example.com"}
    objects = [
        service("moved", both, "192.0.2.1"),
        service("left", {old + "hostname": "c.example.com"}),
        pod("left", {old + "internal-hostname": "d.example.com"}, "10.1.0.5", host=False),
    ]
    world = World(*objects, readAs="external-dns", annotations=[], annotationPrefixes=[new])
    assert (list(world.records), world.reasons) == (["a"], [("UnsupportedAnnotation", "")] * 2)
    custom = World(*objects, readAs="external-dns", annotations=[], annotationPrefixes=["x.io/"])
    assert (custom.records, custom.reasons) == ({}, [])


def test_names_have_no_view_unless_our_own_annotation_gives_one():
    world = World(
        service("a", inside("a")),
        service("b", inside("b") | {OWN + "view": "internal"}),
        service("c", kops(internal="c"), "lb.example.net"),
        compatibility="kops-dns-controller",
        **AS_EXTERNAL_DNS,
    )
    views = {short(want.name): (want.view, want.alias) for want in world.wants}
    assert views == {
        "a": ("external", "never"),
        "b": ("internal", "never"),
        "c": ("external", "elb"),
    }


def test_a_local_service_with_no_selector_follows_the_pods_of_its_namespace():
    world = World(*SERVICES, **AS_EXTERNAL_DNS)
    assert world.put(pod("far", on="n1.example.com", namespace="elsewhere")) == []
    world.put(pod("near", on="n1.example.com"))
    assert world.records["local"] == ["198.51.100.1"]


def test_the_settings_work_with_our_own_reading_too():
    world = World(
        *NODES,
        pod("p", None, "10.1.0.6", "fd00::6", host=False),
        dns_endpoint(("empty.example.com", "", [])),
        service("six", host("six"), "64:ff9b::c000:221"),
        podDomain="example.com",
        defaultTargets=["192.0.2.5"],
        nat64Networks=["64:ff9b::/96"],
    )
    assert world.records == {
        "p": ["10.1.0.6", "fd00::6"],
        "empty": ["192.0.2.5"],
        "six": ["192.0.2.33", "64:ff9b::c000:221"],
    }


def test_only_what_its_rbac_allows_is_watched():
    settings = World(
        sources=["service", "gateway"],
        serviceTypes=["LoadBalancer"],
        routeKinds=["HTTPRoute"],
        namespaces=["web"],
        gatewayNamespace="infra",
        **AS_EXTERNAL_DNS,
    ).settings
    watched = {kind: namespaces_of(kind, settings) for kind in starting_kinds(settings)}
    assert watched == {"Service": ("web",), "HTTPRoute": ("web",), "Gateway": ("infra",)}


def test_entries_can_come_from_another_kind():
    world = World(
        dnsEndpointApiVersion="dns.example.io/v2", dnsEndpointKind="Entry", nameTemplates=["a.test"]
    )
    kind = world.index.kinds["DNSEndpoint"]
    assert (kind.group, kind.versions, kind.plural) == ("dns.example.io", ("v2",), "entries")


@pytest.mark.parametrize(
    ("document", "name", "settings", "why"),
    [
        (INGRESSES[0], "in", {}, "controller.readAs"),
        (INGRESSES[0], "note", {"hostnameAnnotations": False}, "controller.hostnameAnnotations"),
        (INGRESSES[0], "rule", {"ingressRuleHosts": False}, "controller.ingressRuleHosts"),
        (balancer("a"), "a", {"serviceTypes": ["NodePort"]}, "controller.serviceTypes"),
        (GATEWAYS[4], "a", {"gatewayName": "far"}, "controller.gatewayName"),
        (GATEWAYS[4], "a", {"routeKinds": ["TLSRoute"]}, "controller.routeKinds"),
    ],
)
def test_a_skipped_name_is_explained_by_its_setting(document, name, settings, why):
    index = World(*GATEWAYS, **AS_EXTERNAL_DNS | settings).index
    assert why in skip_reason(index, document["key"], decode(document), f"{name}.example.com.")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"readAs": "external-dns", "annotations": ["kops"]}, "add 'external-dns'"),
        ({"compatibility": "kops-dns-controller"}, "both read the kops annotations"),
        ({"nat64Networks": ["64:ff9b::/64"]}, "is no /96"),
        ({"gatewayNamespace": "a,b"}, "one namespace"),
        ({"gatewayLabelFilter": "a=(b"}, "controller.gatewayLabelFilter"),
        ({"dnsEndpointApiVersion": "v1"}, "write it like externaldns.k8s.io/v1alpha1"),
        ({"dnsEndpointKind": "a/b"}, "write it like DNSEndpoint"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        World(**settings)
