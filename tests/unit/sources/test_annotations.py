import pytest

from protodns.model.errors import InvalidInput
from protodns.sources.records import MAX_NAMES
from tests.unit.sources.kit import ALPHA, EXT, OWN, World, ext, ingress, node, pod, service

APP = ext(hostname="app.example.com")
CUSTOM = "dns.example.io/"


def world_of(given, **config):
    return World(service("s", given, "192.0.2.1"), **config)


@pytest.mark.parametrize("prefix", [EXT, ALPHA, CUSTOM])
def test_every_prefix_means_the_same(prefix):
    annotations = {prefix + "hostname": "app.example.com", prefix + "target": "lb.example.net"}
    (want,) = world_of(annotations, annotationPrefixes=[CUSTOM]).wants
    assert (want.type, want.ttl, want.values) == ("CNAME", 300, ("lb.example.net.",))


def test_the_dialect_is_opt_in_and_a_custom_prefix_opts_in_for_itself():
    assert world_of(APP, annotations=["kops"]).records == {}
    annotations = ext(target="192.0.2.7") | {
        CUSTOM + "hostname": "a.example.com",
        CUSTOM + "team": "x",
    }
    world = world_of(annotations, annotations=["kops"], annotationPrefixes=["dns.example.io"])
    assert world.records == {"a": ["192.0.2.1"]}


def test_prefixes_that_differ_only_in_spelling_agree():
    annotations = ext(hostname="a.example.com,b.example.com", ttl="60")
    annotations |= {ALPHA + "hostname": "B.example.com., a.example.com", ALPHA + "ttl": "1m"}
    world = world_of(annotations)
    assert (sorted(world.records), world.problems) == (["a", "b"], [])


@pytest.mark.parametrize(("key", "name"), [("hostname", ""), ("target", "app")])
def test_prefixes_that_disagree_publish_nothing(key, name):
    world = world_of(APP | ext(target="a.example.net") | {ALPHA + key: "b.example.net"})
    assert (world.records, world.reasons) == ({}, [("AnnotationsDisagree", name)])


@pytest.mark.parametrize(
    "text", ["xn--bcher-kva.example.com", " Bücher.Example.COM.\t,", "\nbücher。example.com\n"]
)
def test_spellings_give_one_record(text):
    world = world_of(ext(hostname=text, target=" 2001:DB8:0:0::1 ,\t[2001:db8::1]"))
    assert world.records == {"xn--bcher-kva": ["2001:db8::1"]}


@pytest.mark.parametrize("bad", [".bad.example.com", "“a.example.com”", "a b.example.com", "*"])
def test_a_bad_name_spares_its_neighbours(bad):
    world = world_of(ext(hostname=f"{bad},app.example.com"))
    assert (world.records, world.reasons) == ({"app": ["192.0.2.1"]}, [("InvalidName", "")])


@pytest.mark.parametrize("bad", ["soon", "-5", "0", "500ms", "99999999999", "“60”"])
def test_a_bad_ttl_is_reported_and_the_name_stays(bad):
    world = world_of(APP | ext(ttl=bad))
    assert [(want.ttl, want.keep_ttl) for want in world.wants] == [(300, True)]
    assert world.reasons == [("InvalidTTL", "")]


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [
        (ext(scw_priority="1"), "UnsupportedAnnotation"),
        ({ALPHA + "aws-novelty": "10"}, "UnsupportedAnnotation"),
        ({CUSTOM + "webhook-x": "1"}, "UnsupportedAnnotation"),
        (ext(target="192.0.2.300"), "InvalidValue"),
        (ext(target="192.0.2.1,lb.example.net"), "InvalidValue"),
        (ext(alias="maybe"), "InvalidAnnotation"),
        ({OWN + "view": "private"}, "InvalidAnnotation"),
        ({OWN + "veiw": "internal"}, "InvalidAnnotation"),
        ({OWN + "retain": "ture"}, "InvalidAnnotation"),
        ({OWN + "target-ref": "Pod/web/p"}, "InvalidAnnotation"),
    ],
)
def test_a_name_is_never_published_without_an_annotation_that_cannot_be_honoured(
    annotations, reason
):
    world = world_of(APP | annotations, annotationPrefixes=[CUSTOM])
    assert (world.records, world.reasons) == ({}, [(reason, "app")])


def test_an_address_is_no_name():
    world = world_of(ext(hostname="192.0.2.5,app.example.com"))
    assert (list(world.records), world.reasons) == (["app"], [("InvalidName", "")])


def test_too_many_names_are_refused():
    world = world_of(ext(hostname=",".join(f"n{i}.example.com" for i in range(MAX_NAMES + 1))))
    assert (world.records, world.reasons) == ({}, [("LimitExceeded", "")])


@pytest.mark.parametrize(("text", "wish"), [("", "elb"), ("true", "always"), ("False", "never")])
def test_alias(text, wish):
    (want,) = world_of(APP | ext(target="lb.example.net", alias=text)).wants
    assert want.alias == wish


def test_view_retain_ttl_and_our_own_controller_name():
    annotations = {OWN + "view": "internal", OWN + "retain": "true"}
    (want,) = world_of(APP | annotations | ext(ttl="1h", controller="dns-controller")).wants
    assert (want.view, want.retain, want.ttl) == ("internal", True, 3600)


@pytest.mark.parametrize(
    ("config", "passes"),
    [
        ({"namespaces": ["web", "db"]}, True),
        ({"namespaces": ["db"]}, False),
        ({"labelFilter": "team=a, tier in (x, y),!draft"}, True),
        ({"labelFilter": "team!=a"}, False),
        ({"labelFilter": "tier notin (x)"}, False),
        ({"annotationFilter": "example.com/dns"}, True),
        ({"annotationFilter": "example.com/dns==no"}, False),
        ({"targetNetworks": ["192.0.2.0/24"]}, True),
        ({"targetNetworks": ["10.0.0.0/8", "fd00::/8"]}, False),
        ({"excludeTargetNetworks": ["192.0.2.0/30"]}, False),
        ({"sources": ["pod"]}, False),
    ],
)
def test_filters(config, passes):
    annotations = APP | {"example.com/dns": "yes"}
    world = World(
        service("s", annotations, "192.0.2.1", labels={"team": "a", "tier": "x"}), **config
    )
    assert (bool(world.wants), world.problems) == (passes, [])


@pytest.mark.parametrize("config", [{"labelFilter": "a in b"}, {"nodeNameTemplate": "{{.Name}}"}])
def test_a_bad_setting_is_named(config):
    with pytest.raises(InvalidInput, match=f"controller.{next(iter(config))}"):
        World(**config)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("", ["app", "rule", "tls"]),
        ("annotation-only", ["app"]),
        ("defined-hosts-only", ["rule", "tls"]),
    ],
)
def test_ingress_hosts(source, names):
    annotations = APP | ext(ingress_hostname_source=source)
    tls = [{"hosts": ["tls.example.com", "rule.example.com"]}]
    world = World(
        ingress("i", ["rule.example.com", ""], "192.0.2.1", annotations=annotations, tls=tls)
    )
    assert world.records == {name: ["192.0.2.1"] for name in names}


def test_ingress_classes():
    legacy = {"kubernetes.io/ingress.class": "nginx"}
    world = World(
        ingress("a", ["a.example.com"], "192.0.2.1", ingressClassName="nginx"),
        ingress("b", ["b.example.com"], "192.0.2.1", annotations=legacy),
        ingress("c", ["c.example.com"], "192.0.2.1", annotations=legacy, ingressClassName="other"),
        ingress("d", ["d.example.com"], "192.0.2.1"),
        ingressClasses=["nginx"],
    )
    assert sorted(world.records) == ["a", "b"]


def test_a_pod_without_host_network():
    annotations = APP | ext(internal_hostname="in.example.com")
    world = World(
        pod("p", annotations, "10.1.0.5", on="a", host=False), node("a", [], ["192.0.2.1"])
    )
    assert world.records == {"app": ["192.0.2.1"], "in": ["10.1.0.5"]}
    world.put(pod("p", annotations, "10.1.0.5", on="a", host=False, phase="Succeeded"))
    assert world.records == {}


def test_nodes_by_pattern_and_by_annotation():
    world = World(
        node("a", ["10.0.0.1"], ["192.0.2.1"], annotations=ext(internal_hostname="in.example.com")),
        node("b", ["10.0.0.2"], ready="False"),
        node("c", ["10.0.0.3"], unschedulable=True),
        sources=["node"],
        nodeNameTemplate="{name}.example.com",
    )
    assert world.records == {"a": ["192.0.2.1"], "in": ["10.0.0.1"], "b": ["10.0.0.2"]}
    assert World(node("n.example.com", ["10.0.0.1"]), sources=["node"]).records == {
        "n": ["10.0.0.1"]
    }


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("external-dns.kubernetes.ioo/internal-hostname", EXT + "internal-hostname"),
        ("external_dns.alpha.kubernetes.io/hostname", ALPHA + "hostname"),
        ("dns-a.exmaple.io/hostname", "dns-a.example.io/hostname"),
        ("dns-a.example.io/hostnmae", "dns-a.example.io/hostname"),
        ("dns-b.example.io/hostname", None),
        ("external-dns2.alpha.kubernetes.io/hostname", None),
        ("internal-dns.kubernetes.io/hostname", None),
    ],
)
def test_a_slip_in_a_prefix_is_reported_and_another_installs_prefix_is_not(key, meant):
    world = world_of({key: "app.example.com"}, annotationPrefixes=["dns-a.example.io"])
    fixes = [problem.message.rpartition("; write ")[2] for problem in world.problems]
    assert (world.records, fixes) == ({}, [meant] if meant else [])


def test_two_similar_prefixes_that_are_both_read_are_no_slips():
    prefixes = ["dns.example.io/", "dnz.example.io/"]
    world = world_of({prefixes[1] + "hostname": "app.example.com"}, annotationPrefixes=prefixes)
    assert (list(world.records), world.problems) == (["app"], [])
