"""Small clusters, each with the records that the real external-dns planned for it.

They were seen with 0.22, or with 0.14.1 where `readAs` says so, given the flags that the settings'
docs name and every record type. A record is its values, and then its TTL unless that is unset.
"""

from tests.unit.sources.kit import (
    ALPHA,
    KOPS,
    acceptance,
    dns_endpoint,
    endpoint,
    ext,
    gateway,
    headless,
    ingress,
    istio_gateway,
    make,
    node,
    pod,
    route,
    service,
    slice_of,
    virtual_service,
)

CASES = {}
OLD = {"readAs": "external-dns-0.14", "hostNetworkPodsOnly": True, "exposeInternalIpv6": True}
OLD |= {"excludeUnschedulable": False}


def case(title, sources, objects, records, **settings):
    CASES[title] = objects, {"sources": sources.split(), **settings}, records


def host(name, **more):
    return ext(hostname=f"{name}.example.com", **more)


def inside(name):
    return ext(internal_hostname=f"{name}.example.com")


def kops(**names):
    return {KOPS + view: f"{name}.example.com" for view, name in names.items()}


def balancer(name, **more):
    return service(name, host(name, **more), "192.0.2.1")


def node_port(name, annotations, *ports, **spec):
    listed = [{"port": 80, "nodePort": number, "protocol": protocol} for number, protocol in ports]
    return service(name, annotations, type="NodePort", ports=listed, **spec)


def named(document, name, **metadata):
    return document | {"metadata": document["metadata"] | {"name": name, **metadata}}


# fmt: off
NODES = [
    node("n1.example.com", ["10.0.0.1", "fd00::1"], ["198.51.100.1"],
         labels={"node-role.kubernetes.io/node": ""},
         annotations=host("unread", access="private", ttl="30")),
    node("n2.example.com", ["10.0.0.2"], ["198.51.100.2"], unschedulable=True),
    node("n3.example.com", ["10.0.0.3", "fd00::3"], ready="Unknown"),
]
N1, N2, N3 = (one["metadata"]["name"] for one in NODES)

case("annotations", "service", [
    balancer("unknown", enabled="true", scw_priority="1", aws_weight="x", cloudflare_tags="a"),
    balancer("flag", cloudflare_proxied="yes", access="nowhere"),
    *(balancer(f"ttl{n}", ttl=ttl)
      for n, ttl in enumerate(["x", "0", "1d", " 60", "1.5", "1.5m", "+7"])),
    service("spaces", ext(hostname=" sp aces.example.com , Other.example.com."), "192.0.2.1"),
    balancer("mixed", target="lb.example.net, 192.0.2.9, 2001:db8::9"),
    balancer("blank", controller=""),
    balancer("padded", controller="dns-controller "),
    balancer("ours", controller="dns-controller"),
    service("two", host("two") | inside("two"), "192.0.2.1"),
], {
    **dict.fromkeys(["unknown", "flag", "spaces", "other", "ours"], "192.0.2.1"),
    **{f"ttl{n}": "192.0.2.1" for n in range(5)},
    "ttl5": "192.0.2.1 ttl=90", "ttl6": "192.0.2.1 ttl=7",
    "mixed": "192.0.2.9 2001:db8::9", "two": "100.64.0.9 192.0.2.1",
})
case("a filter under its own prefix", "service", [balancer("on", enabled="true"), balancer("off")],
     {"on": "192.0.2.1"}, annotationFilter="external-dns.kubernetes.io/enabled=true")
case("a prefix", "service", [
    balancer("usual"), service("own", {"dns.example.io/hostname": "own.example.com"}, "192.0.2.2"),
], {"own": "192.0.2.2"}, annotations=[], annotationPrefixes=["dns.example.io/"])

SERVICES = [
    *NODES,
    service("dual", inside("dual"), type="ClusterIP", clusterIPs=["100.64.0.9", "fd00:64::9"]),
    node_port("game", host("np"), (30001, "TCP"), (30002, "TCP"), (30003, "UDP")),
    node_port("aimed", host("aimed", target="192.0.2.7"), (30004, "TCP")),
    node_port("upper", host("upper", access="Private")),
    node_port("local", host("local"), externalTrafficPolicy="Local"),
    node_port("best", host("best"), externalTrafficPolicy="Local", selector={"app": "b"}),
    pod("b1", on=N2, labels={"app": "b"}),
    pod("b2", on=N1, labels={"app": "b"}, ready=False),
    pod("other", on=N3),
]
SRV = {"_game._tcp.np": "0 50 30001 np.example.com. 0 50 30002 np.example.com.",
       "_game._udp.np": "0 50 30003 np.example.com.", "aimed": "192.0.2.7"}
case("Services", "service", SERVICES, SRV | {
    "dual": "100.64.0.9", "np": "198.51.100.1", "upper": "198.51.100.1",
    "local": "10.0.0.3 fd00::3",
})
case("Services on every node", "service", SERVICES, SRV | {
    **dict.fromkeys(["np", "upper"], "198.51.100.1 198.51.100.2 fd00::1 fd00::3"),
    "local": "198.51.100.2 fd00::3", "best": "198.51.100.2",
}, excludeUnschedulable=False, exposeInternalIpv6=True, serviceTypes=["NodePort"])

HEADLESS = [
    *NODES,
    headless("db", host("db")),
    headless("out", host("out", endpoints_type="NodeExternalIP"), selector={}),
    pod("p0", on=N1, host_ip="10.0.0.1", hostname="zero", labels={"app": "db"}),
    pod("p1", on=N2, host_ip="10.0.0.2", labels={"app": "db"}),
    pod("p2", on=N3, host_ip="10.0.0.3", labels={"app": "db"}),
    pod("stray", on=N3, host_ip="10.0.0.9"),
    slice_of("db", endpoint("p0", "10.1.0.10"), endpoint("p1", "10.1.0.11", hostname="one"),
             endpoint("p2", "10.1.0.12", ready=False), endpoint("stray", "10.1.0.13"),
             endpoint("gone", "10.1.0.14"), addressType="IPv4"),
    slice_of("out", endpoint("p0", "10.1.0.10"), {"addresses": ["10.1.0.15"], "nodeName": N2},
             addressType="IPv4"),
]
case("headless", "service", HEADLESS, {
    "db": "10.1.0.10 10.1.0.11", "zero.db": "10.1.0.10",
    "out": "198.51.100.1", "zero.out": "198.51.100.1",
})
case("headless, by host", "service", HEADLESS, {
    "db": "10.0.0.1 10.0.0.2 10.0.0.3", "zero.db": "10.0.0.1",
    "out": "198.51.100.1 fd00::1", "zero.out": "198.51.100.1 fd00::1",
}, publishHostIp=True, publishNotReadyAddresses=True, exposeInternalIpv6=True)

case("Nodes", "node", NODES, {"n1": "198.51.100.1 ttl=30", "n3": "10.0.0.3 fd00::3"})
case("every Node", "node", NODES, {
    "n1": "198.51.100.1 fd00::1 ttl=30", "n2": "198.51.100.2", "n3": "10.0.0.3 fd00::3",
}, excludeUnschedulable=False, exposeInternalIpv6=True)

PODS = [
    *NODES,
    pod("dual", inside("pods") | host("node"), "10.0.0.1", "fd00::1", on=N1),
    pod("lost", inside("pods"), "10.0.0.3", on=N3),
    pod("done", inside("pods"), "10.1.0.5", on=N1, host=False, phase="Succeeded"),
    pod("plain", None, "10.1.0.6", on=N1, host=False),
]
case("pods", "pod", PODS, {"pods": "10.0.0.1 10.0.0.3 10.1.0.5", "node": "198.51.100.1 fd00::1"})
case("a pod domain", "pod", PODS[-1:], {"plain.p": "10.1.0.6"}, podDomain="p.example.com")
case("host-network pods", "pod", PODS, {
    "pods": "10.0.0.1 10.0.0.3", "node": "198.51.100.1 fd00::1",
    "dual.p": "10.0.0.1", "lost.p": "10.0.0.3",
}, hostNetworkPodsOnly=True, podDomain="p.example.com")

TTL_AND_TARGET = {prefix + key: value for prefix in ("external-dns.kubernetes.io/", ALPHA)
                  for key, value in (("ttl", "30"), ("target", "192.0.2.9"))}
LEGACY = [
    *NODES,
    service("lb", kops(external="a", internal="b") | TTL_AND_TARGET, "lb.example.net",
            externalIPs=["192.0.2.8"]),
    service("new", kops(external="c") | host("d") | {ALPHA + "hostname": "d.example.com"},
            "192.0.2.1"),
    node_port("e", kops(external="e"), (30001, "TCP")),
    node_port("f", kops(internal="f")),
    node_port("both", kops(external="g", internal="h")),
    pod("host", kops(external="i", internal="j") | TTL_AND_TARGET, "10.0.0.1", on=N1),
    pod("inner", kops(internal="k"), "10.1.0.5", on=N1, host=False),
    ingress("ing", [], "192.0.2.1", annotations=kops(external="l")),
    service("mate", {"zalando.org/dnsname": "m.example.com"}, "192.0.2.2"),
    service("mol", {"domainName": "n.example.com"}, "192.0.2.3", labels={"dns": "route53"}),
    service("unlabelled", {"domainName": "o.example.com"}, "192.0.2.3"),
]
BOTH = {"a": "lb.example.net.", "b": "lb.example.net.", "d": "192.0.2.1", "f": "10.0.0.1 fd00::1"}
case("kops", "service pod ingress", LEGACY, BOTH | {
    "e": "198.51.100.1", "i": "198.51.100.1 fd00::1 ttl=30", "j": "10.0.0.1 ttl=30",
    "k": "10.1.0.5",
}, compatibility="kops-dns-controller")
case("kops, with 0.14", "service pod ingress", LEGACY, BOTH | {
    "e": "198.51.100.1 fd00::1", "i": "198.51.100.1 fd00::1", "j": "10.0.0.1",
}, compatibility="kops-dns-controller", **OLD)
case("mate", "service", LEGACY, {"d": "192.0.2.1", "m": "192.0.2.2"}, compatibility="mate")
case("molecule", "service", LEGACY, {"d": "192.0.2.1", "n": "192.0.2.3"}, compatibility="molecule")
case("0.14's Endpoints, pods and dots", "service pod dnsendpoint", [
    *NODES,
    named(headless("db", {ALPHA + "hostname": "db.example.com"}), "db", labels={"on": "1"}),
    pod("p0", {ALPHA + "internal-hostname": "p.example.com", ALPHA + "controller": "x"},
        "10.0.0.1", on=N1, hostname="zero", labels={"app": "db"}),
    make("Endpoints", "db", subsets=[{
        "addresses": [{"ip": "10.1.0.10", "targetRef": {"kind": "Pod", "name": "p0"}}],
        "notReadyAddresses": [{"ip": "10.1.0.11", "targetRef": {"kind": "Pod", "name": "p0"}}],
    }]),
    named(dns_endpoint(("dot.example.com", "CNAME", ["a.example.net."]),
                       ("_s._tcp.example.com", "SRV", ["0 1 2 a.example.net"])),
          "d", labels={"on": "1"}),
], {"db": "10.1.0.10", "zero.db": "10.1.0.10", "p": "10.0.0.1", "_s._tcp": "0 1 2 a.example.net."},
    labelFilter="on=1", **OLD)

INGRESSES = [
    ingress("a", ["rule.example.com"], "192.0.2.1", annotations=host("note") | inside("in"),
            tls=[{"hosts": ["tls.example.com"]}]),
    ingress("b", ["b.example.com"], "192.0.2.1", annotations=ext(ingress_hostname_source="")),
]
case("Ingresses", "ingress", INGRESSES, dict.fromkeys(["rule", "tls", "note"], "192.0.2.1"))
case("no rules", "ingress", INGRESSES, dict.fromkeys(["tls", "note"], "192.0.2.1"),
     ingressRuleHosts=False)
case("no hostname annotations", "ingress service pod", [*INGRESSES, *PODS[:4], balancer("lb")], {
    "rule": "192.0.2.1", "pods": "10.0.0.1", "node": "198.51.100.1 fd00::1",
    "lb.t": "192.0.2.1",
}, hostnameAnnotations=False, ingressTlsHosts=False,
    nameTemplates=['{{ if isSource "service" }}{{ .Name }}.t.example.com{{ end }}'])

ENTRIES = [dns_endpoint(
    ("a.example.com", "A", ["192.0.2.1"], {"providerSpecific": [{"name": "x/y", "value": "z"}]}),
    ("v6.example.com", "AAAA", ["64:ff9b::c000:221", "2001:db8::1"]),
    ("c.example.com", "CNAME", ["lb.example.net."]),
    ("t.example.com", "TXT", ["text"], {"recordTTL": 30}),
    ("untyped.example.com", "", ["192.0.2.1"]),
    ("lower.example.com", "a", ["192.0.2.1"]),
    ("ns.example.com", "NS", ["ns.example.net."]),
    ("_s._tcp.example.com", "SRV", ["0 1 2 a.example.net"]),
    annotations=ext(ttl="60", controller="other"),
)]
EMPTY = [named(dns_endpoint(("empty.example.com", "A", [])), "empty")]
GIVEN = {"a": "192.0.2.1", "v6": "2001:db8::1 64:ff9b::c000:221", "c": "lb.example.net.",
         "t": '"text" ttl=30'}
case("DNSEndpoints", "dnsendpoint", ENTRIES, GIVEN)
case("default targets", "dnsendpoint service", [*ENTRIES, *EMPTY, service("s", host("s"))],
     GIVEN | {"empty": "d.example.net."}, defaultTargets=["d.example.net"])
case("forced targets", "dnsendpoint service", [
    dns_endpoint(("t.example.com", "TXT", ["text"], {"recordTTL": 30})),
    *EMPTY, balancer("lb"), service("waiting", host("waiting")),
], {"t": "203.0.113.1 ttl=30", "empty": "203.0.113.1", "lb": "203.0.113.1"},
    defaultTargets=["203.0.113.1"], forceDefaultTargets=True)
case("NAT64, then networks", "dnsendpoint", ENTRIES, {"a": "192.0.2.1", "v6": "192.0.2.33"},
     nat64Networks=["64:ff9b::/96"], targetNetworks=["192.0.2.0/24"])
case("excluded networks", "dnsendpoint service", [
    *ENTRIES,
    service("s", host("s")) | {"status": {"loadBalancer": {"ingress": [
        {"ip": "192.0.2.1", "hostname": "lb.example.net"}]}}},
], {"v6": GIVEN["v6"], "c": GIVEN["c"], "t": GIVEN["t"], "s": "lb.example.net."},
    excludeTargetNetworks=["192.0.2.0/24"])

REVERSED = [balancer("a"), service("b", host("b", record_type="PTR", ttl="30"), "192.0.2.2"),
            service("c", host("c", record_type=""), "192.0.2.3"),
            service("w", host("*"), "192.0.2.4")]
FORWARD = {"a": "192.0.2.1", "b": "192.0.2.2 ttl=30", "c": "192.0.2.3", "*": "192.0.2.4",
           "2.2.0.192.in-addr.arpa.": "b.example.com. ttl=30"}
case("one PTR", "service", REVERSED, FORWARD)
case("all PTRs", "service", REVERSED, FORWARD | {"1.2.0.192.in-addr.arpa.": "a.example.com."},
     createPtr=True)

OPEN = {"allowedRoutes": {"namespaces": {"from": "All"}}}
LISTENERS = [{"name": name, "hostname": f"{name}.example.com", "port": 80, "protocol": "HTTP"}
             for name in ("yes", "no", "silent")]
VERDICTS = [{"name": "yes"} | acceptance("True"), {"name": "no"} | acceptance("False")]


def routed(name, parent, hosts=None, **more):
    return named(route([f"{name}.example.com"] if hosts is None else hosts, parent, **more), name)


def listener_set(name, parent, verdict):
    spec = {"parentRef": {"name": parent}, "listeners": LISTENERS}
    status = acceptance(verdict) | {"listeners": VERDICTS}
    return make("ListenerSet", name, spec=spec, status=status)


GATEWAYS = [
    gateway("near", "192.0.2.1", allowedListeners={"namespaces": {"from": "Same"}}),
    named(gateway("far", "192.0.2.2", listeners=[OPEN], namespace="infra"), "far",
          labels={"tier": "edge"}),
    gateway("left", "192.0.2.3", annotations=ext(controller="other")),
    gateway("named", "192.0.2.4", listeners=[{"hostname": "own.example.com"}]),
    routed("a", {"name": "near"}, annotations=inside("in") | ext(gateway_hostname_source="x")),
    routed("b", {"name": "far", "namespace": "infra"}),
    routed("c", {"name": "left"}),
    routed("d", {"name": "named"}, [],
           annotations=ext(gateway_hostname_source="defined-hosts-only")),
    routed("g", {"name": "near"}, key="GRPCRoute"),
    listener_set("good", "near", "True"), routed("s1", {"kind": "ListenerSet", "name": "good"}, []),
    listener_set("bad", "near", "False"), routed("s2", {"kind": "ListenerSet", "name": "bad"}, []),
    listener_set("barred", "named", "True"),
    routed("s3", {"kind": "ListenerSet", "name": "barred"}, []),
]
A, B, G, YES = {"a": "192.0.2.1"}, {"b": "192.0.2.2"}, {"g": "192.0.2.1"}, {"yes": "192.0.2.1"}
case("routes", "gateway", GATEWAYS, A | B | G | YES)
case("HTTPRoutes of one namespace", "gateway", GATEWAYS, A | B,
     routeKinds=["HTTPRoute"], namespaces=["web"], listenerSets=False)
case("a Gateway by name", "gateway", GATEWAYS, A | G | YES, gatewayName="near")
case("Gateways by namespace", "gateway", GATEWAYS, B, gatewayNamespace="infra", namespaces=["web"])
case("Gateways by label", "gateway", GATEWAYS, B, gatewayLabelFilter="tier=edge")

MESH = [
    service("in", None, "192.0.2.1", selector={"istio": "in"}),
    service("any", None, "192.0.2.2"),
    ingress("i", [], "192.0.2.3"),
    istio_gateway(["*", "gw.example.com"], inside("in") | ext(gateway="elsewhere")),
    make("IstioGateway", "bare", spec={"servers": [{"hosts": ["bare.example.com"]}]}),
    virtual_service(["vs.example.com", "web/cut.example.com"], ["ig"], ext(ingress="i")),
    named(virtual_service(["long.example.com"], ["ig.web.svc.cluster.local"]), "long"),
]
case("Istio Gateways", "istio", MESH, {"gw": "192.0.2.1", "bare": "192.0.2.1 192.0.2.2"},
     istioKinds=["Gateway"])
case("VirtualServices", "istio", MESH, {"vs": "192.0.2.1", "cut": "192.0.2.1"},
     istioKinds=["VirtualService"])
# fmt: on
