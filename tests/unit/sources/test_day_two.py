"""Inheritance, resolved load balancers, the proxies' rules, and templates as Go runs them."""

import pytest

from protodns.config.templates import Template
from protodns.config.templates.values import subject_of
from protodns.planner.objects.render import render
from tests.unit.sources.kit import (
    EXT,
    OWN,
    World,
    balanced,
    dns_endpoint,
    ext,
    gateway,
    make,
    route,
    service,
)

WEB, LB = "web.example.com", "lb.example.net."
RESOLVE = {OWN + "resolve": "true"}
CLASS = "kubernetes.io/ingress.class"


def web_route(annotations=None, **more):
    return route([WEB], {"name": "g"}, annotations=annotations, **more)


def test_a_route_inherits_what_it_does_not_state_and_follows_its_gateway():
    stated = ext(ttl="30", cloudflare_proxied="true", hostname="gateway.example.com")
    world = World(gateway("g", "192.0.2.1", annotations=stated), web_route(ext(ttl="45")))
    (want,) = world.wants
    assert (want.name, want.ttl) == (f"{WEB}.", 45)
    assert want.properties == (("cloudflare-proxied", "true"),)
    world.put(web_route())
    assert world.wants[0].ttl == 30
    world.put(gateway("g", "192.0.2.1", annotations=ext(ttl="soon")))
    assert "ttl of Gateway/web/g" in world.problems[0].message
    assert world.records == {"web": ["192.0.2.1"]}


def test_a_routes_own_routing_policy_keeps_out_its_gateways():
    parent = gateway("g", "192.0.2.1", annotations=ext(set_identifier="east", aws_weight="5"))
    (want,) = World(parent, web_route(ext(aws_region="eu-west-1"))).wants
    assert (want.set_identifier, want.properties) == ("east", (("aws-region", "eu-west-1"),))


def test_target_on_a_route_counts_once_it_is_accepted_but_not_for_external_dns():
    parent, own = gateway("g", "192.0.2.1", annotations=ext(ttl="30")), ext(target="192.0.2.9")
    assert World(parent, web_route(own)).records == {"web": ["192.0.2.9"]}
    for verdict in ("False", "Unknown"):
        assert World(parent, web_route(own, accepted=verdict)).records == {}
    (want,) = World(parent, web_route(own), readAs="external-dns").wants
    assert (want.values, want.ttl) == (("192.0.2.1",), 300)


def test_an_unreadable_target_on_a_route_that_inherits_makes_its_addresses_a_guess():
    parent = gateway("g", "192.0.2.1", annotations=ext(ttl="30"))
    (result,) = World(parent, web_route(ext(target="a..b"))).index.results()
    assert [(fault.keep, fault.is_guess) for fault in result.faults] == [("follow", True)]


def answer(world, resolved):
    world.index.cluster.hosts.set_answer(LB, resolved)
    return world.index.flush()


@pytest.mark.parametrize(
    ("objects", "settings"),
    [
        ([service("s", ext(hostname=WEB) | RESOLVE, LB[:-1])], {}),
        ([service("s", ext(hostname=WEB), LB[:-1])], {"resolveLoadBalancers": True}),
        ([gateway("g", LB, annotations=RESOLVE), web_route()], {}),
    ],
)
def test_a_load_balancers_host_name_is_resolved(objects, settings):
    world = World(*objects, **settings)
    assert [fault.keep for fault in world.index.results()[0].faults] == ["unknown"]
    answer(world, ("192.0.2.1", "2001:db8::1"))
    assert world.records == {"web": ["192.0.2.1", "2001:db8::1"]}
    (failed,) = answer(world, "it timed out")
    assert [fault.keep for fault in failed.faults] == ["lost"]
    world.remove(objects[-1])
    assert world.index.cluster.hosts.needed() == {}


@pytest.mark.parametrize("own", [ext(target=LB) | RESOLVE, {OWN + "resolve": "false"}])
def test_a_target_is_never_resolved_and_an_object_can_opt_out(own):
    world = World(service("s", ext(hostname=WEB) | own, LB[:-1]), resolveLoadBalancers=True)
    assert (world.records, world.index.cluster.hosts.needed()) == ({"web": [LB]}, {})


def traefik(rule, annotations=None, **spec):
    return make("IngressRoute", "t", annotations, spec={"routes": [{"match": rule}], **spec})


@pytest.mark.parametrize(
    ("rule", "hosts"),
    [
        ('Host("a.example.com") || host(`b.example.com`)', "ab"),
        ("!Host(`a.example.com`) && Host(`b.example.com`)", "b"),
        ("!(Host(`a.example.com`) || Host(`b.example.com`)) || Host(`c.example.com`)", "c"),
        ("!(!Host(`a.example.com`) && Path(`/`))", "a"),
        ('!Path(`/)`) && Host(`a.example.com`) && Header("x", "Host(`b.example.com`)")', "a"),
    ],
)
def test_a_traefik_rule_is_read_as_traefik_reads_it(rule, hosts):
    world = World(traefik(rule, ext(target="192.0.2.1")), sources=["traefik"])
    assert sorted(world.records) == list(hosts)


def test_target_templates_serve_a_traefik_rule_that_has_no_target():
    rule, templates = f"Host(`{WEB}`)", ['{{index .Annotations "lb"}}']
    world = World(
        traefik(rule, {"lb": "192.0.2.1"}), sources=["traefik"], targetTemplates=templates
    )
    assert world.records == {"web": ["192.0.2.1"]}
    world.put(traefik(rule, {"lb": "192.0.2.1"} | ext(target="192.0.2.2")))
    assert world.records == {"web": ["192.0.2.2"]}
    world.put(traefik(rule))
    assert world.reasons == [("NoAddress", "web")]


@pytest.mark.parametrize(("name", "is_read"), [("public", True), ("", True), ("private", False)])
def test_a_proxys_object_of_another_class_is_left_out(name, is_read):
    spec = {"virtualhost": {"fqdn": "b.example.com"}, "ingressClassName": name}
    objects = (
        traefik("Host(`a.example.com`)", ext(target="192.0.2.1") | {CLASS: name}),
        make("HTTPProxy", "p", spec=spec, status=balanced("192.0.2.1")),
    )
    settings = {"sources": ["traefik", "contour"], "ingressClasses": ["public"]}
    assert sorted(World(*objects, **settings).records) == ["a", "b"] * is_read
    assert sorted(World(*objects, **settings, readAs="external-dns").records) == ["a", "b"]


def test_an_openshift_route_for_a_subdomain_gives_the_wildcard():
    host, admitted = "www.shop.example.com", [{"type": "Admitted", "status": "True"}]
    router = {"host": host, "routerCanonicalHostname": LB, "conditions": admitted}
    spec = {"host": host, "wildcardPolicy": "Subdomain"}
    world = World(
        make("OpenShiftRoute", "r", spec=spec, status={"ingress": [router]}), sources=["openshift"]
    )
    assert world.records == {"*.shop": [LB], "www.shop": [LB]}


def test_render_calls_only_a_certain_loop_one():
    entries = [("*.example.com", "CNAME", ["edge.example.com"]), (WEB, "CNAME", [WEB])]
    world = World(dns_endpoint(*entries))
    records, problems = render(world.settings, world.index.results())
    assert [record.name for record in records] == ["*.example.com."]
    assert [(problem.reason, problem.name) for problem in problems] == [("CnameLoop", f"{WEB}.")]


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (
            '{{or (fromJson .Annotations.m).env "dev"}} {{(fromJson .Annotations.m).Tier}}',
            "dev <no value>",
        ),
        ('{{printf "%.2d|%.3d|%05.2d|%.2x|%.d|%.1x" 7 -7 7 10 0 "ab"}}', "07|-007|   07|0a||61"),
        (r'{{"\xc3\xa9\303\251\u00e9"}} {{len "\xc3\xa9"}} {{' + r"'\xe9'}}", "ééé 2 233"),
    ],
)
def test_templates_print_what_go_prints(text, output):
    metadata = {"annotations": {"m": '{"tier": "a"}'}}
    document = {"kind": "Service", "apiVersion": "v1", "metadata": metadata}
    assert Template(text).render(subject_of(document, "service", typed=True)) == output


def test_only_a_near_miss_counts_as_a_misspelt_key():
    (problem,) = World(service("s", {EXT + "Hostname": WEB}, "192.0.2.1")).problems
    assert problem.message.endswith(f"write {EXT}hostname")
    sound = ext(ttl="5", ingress_hostname_source="annotation-only", hostname=WEB)
    sound |= {"internal-dns.alpha.kubernetes.io/hostname": "other.example.com"}
    world = World(service("s", sound, "192.0.2.1"))
    assert (world.records, world.problems) == ({"web": ["192.0.2.1"]}, [])


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("protodns.io.view", "internal", "InvalidAnnotation"),
        ("protodsn.io/paused", "true", "InvalidAnnotation"),
        ("external-dns.alpha.kubernets.io/target", "192.0.2.7", "UnsupportedAnnotation"),
    ],
)
def test_a_slip_in_any_prefix_publishes_nothing(key, value, reason):
    world = World(service("s", ext(hostname=WEB) | {key: value}, "192.0.2.1"))
    assert (world.records, [problem.reason for problem in world.problems]) == ({}, [reason])


@pytest.mark.parametrize("key", ["protodsn.io/view", "protodns.io/veiw"])
def test_a_mistyped_view_publishes_nothing_from_a_gateway_or_under_compatibility(key):
    typo = {key: "internal"}
    routed = World(gateway("g", "192.0.2.1", annotations=typo), route([WEB], {"name": "g"}))
    mate = service("s", {"zalando.org/dnsname": WEB} | typo, "192.0.2.1")
    for world in (routed, World(mate, compatibility="mate")):
        assert (world.records, world.reasons) == ({}, [("InvalidAnnotation", "web")])


def test_a_key_near_a_custom_prefix_is_another_install_s():
    both = {"dns-us.example.io/hostname": WEB, "dns-uk.example.io/ttl": "5"}
    world = World(service("s", both, "192.0.2.1"), annotationPrefixes=["dns-us.example.io/"])
    assert (world.records, world.problems) == ({"web": ["192.0.2.1"]}, [])


def test_the_drop_in_ignores_a_misspelt_prefix_as_its_original_does():
    annotations = ext(hostname=WEB) | {"external-dns.alpha.kubernets.io/aws-weight": "1"}
    world = World(service("s", annotations, "192.0.2.1"), readAs="external-dns")
    assert (world.records, world.problems) == ({"web": ["192.0.2.1"]}, [])


def test_a_bad_record_ttl_keeps_the_published_ttl_whatever_the_annotation_says():
    entry = WEB, "A", ["192.0.2.1"], {"recordTTL": -1}
    world = World(dns_endpoint(entry, annotations=ext(ttl="30")))
    assert [(want.ttl, want.keep_ttl) for want in world.wants] == [(300, True)]
    assert world.reasons == [("InvalidTTL", "")]


def test_an_unreadable_target_makes_the_addresses_of_a_templated_name_a_guess():
    broken = service("web", ext(target="a..b"), "192.0.2.1")
    (result,) = World(broken, nameTemplates=["{{.Name}}.example.com"]).index.results()
    assert [(fault.keep, fault.is_guess) for fault in result.faults] == [("follow", True)]
