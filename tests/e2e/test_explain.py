"""`protodns explain` gives the true cause, with the object."""

import pytest

from tests.contract import backends
from tests.contract.protodns_contract.client import rrset
from tests.e2e.controller_kit import DNS_ENDPOINT_CRD, EXTERNAL, balancer, dns_endpoint
from tests.e2e.operator_kit import THREE_MEMBERS, Operator, marker, owned_zone
from tests.lab.objects import service
from tests.standins.route53 import Route53StandIn

ZONE = ["taken A 192.0.2.99", f"_protodns.taken TXT {marker('the-other-cluster')}"]
FILTERS = {"labelFilter": "dns!=off", "namespaces": ["default", "team"]}


@pytest.fixture(scope="module")
def bind(module_lab):
    """On port 53 it is this host's resolver too."""
    return module_lab.bind({"example.com": ZONE}, port=53)


def test_azure_shows_what_other_names_have_to_say(lab, kube):
    theirs = '"heritage=external-dns,external-dns/owner=theirs"'
    with backends.load("azure")(lab.path("azure")) as backend:
        backend.plant(rrset("moved.example.com.", "NS", "ns.example.net."))
        backend.plant(rrset("taken.example.com.", "A", "192.0.2.9"))
        backend.plant(rrset("a-taken.example.com.", "TXT", theirs))
        backend.standin.add_zone("example.org.", private=True)
        causes = {
            "a.moved.example.com": "NoZone",
            "taken.example.com": "OtherOwner",
            "a.b.example.org": "Pending",
        }
        kube.apply(service("web", "192.0.2.1", annotations={EXTERNAL: ",".join(causes)}))
        operator = Operator(lab, backend.config(), kube)
        assert {name: cause_of(operator, name)[0] for name in causes} == causes


def test_azure_shows_the_record_that_keeps_a_delegation_above_from_being_made(lab, kube):
    delegation = dns_endpoint("team", "ns.example.net")
    delegation["spec"]["endpoints"][0]["recordType"] = "NS"
    kube.apply(DNS_ENDPOINT_CRD)
    kube.apply(delegation)
    kube.apply(service("web", "192.0.2.1", annotations={EXTERNAL: "web.team.example.com"}))
    with backends.load("azure")(lab.path("azure")) as backend:
        backend.plant(rrset("team.example.com.", "A", "192.0.2.9"))
        reads = {"sources": ["service", "dnsendpoint"], "recordTypes": ["A", "NS"]}
        operator = Operator(lab, backend.config(), kube, controller=reads)
        assert cause_of(operator, "web.team.example.com")[0] == "Pending"


def test_a_name_that_may_depend_on_the_whole_zone_is_explained_without_it_if_it_can_be(lab, kube):
    def asking(label, name, namespace="default"):
        return service(label, "192.0.2.1", annotations={EXTERNAL: name}, namespace=namespace)

    kube.apply(
        asking("apex", "example.com", "kube-system"),
        asking("dmarc", "_dmarc.example.com", "kube-system"),
        asking("refused", "_acme.example.com", "rival"),
        asking("wild", "*.example.com"),
        asking("first", "a.example.com", "full"),
        asking("second", "b.example.com", "full"),
    )
    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com.")
        for number in range(4000):
            zone.put(f"n{number}.example.com.", "A", 60, ["192.0.2.9"])
        quota = {"namespaceQuota": {"full": 1, "*": 5}}
        provider = {"type": "route53", "rateLimit": "none"}
        operator = Operator(lab, provider, kube, env=aws.env(), controller=quota)
        for name, cause in {
            "example.com": "Pending",
            "_dmarc.example.com": "Pending",
            "_acme.example.com": "OtherNamespace",
            "*.example.com": "Pending",
            "b.example.com": "LimitExceeded",
            "_nobody.example.com": "NoObject",
        }.items():
            before = len(aws.log)
            assert (name, cause_of(operator, name)[0]) == (name, cause)
            assert len(aws.log) - before <= 12, name


def test_a_tenants_claim_on_the_apex_is_judged_by_the_whole_zone(lab, bind, kube):
    kube.apply(service("apex", "192.0.2.1", annotations={EXTERNAL: "example.com"}))
    cause, message = cause_of(Operator(lab, bind.provider(), kube), "example.com")
    assert (cause, "claim on the whole zone" in message) == ("OtherOwner", True)


@pytest.mark.parametrize("addresses", ["192.0.2.1", ()])
def test_a_misspelt_key_is_the_cause(lab, bind, kube, addresses):
    typo = {"dns.alpha.kubernetes.io/extrnal": "typo.example.com"}
    kube.apply(service("typo", addresses, annotations=typo))
    cause, message = cause_of(Operator(lab, bind.provider(), kube), "typo.example.com")
    assert (cause, "extrnal" in message) == ("InvalidAnnotation", True)


def test_a_broken_object_shows_what_its_name_follows(lab, bind, kube):
    operator, name = Operator(lab, lab.bind().provider(), kube), {EXTERNAL: "web.example.com"}
    kube.apply(service("web", "192.0.2.1", annotations=name))
    operator.sync()
    kube.apply(service("web", "192.0.2.2", annotations=name | {"protodns.io/retian": "true"}))

    shown = operator.run("explain", "web.example.com")

    assert shown.startswith("web.example.com. [InvalidAnnotation]")
    assert "that gives 60 A 192.0.2.2" in shown
    assert "gives no record" not in shown


def cause_of(operator, name):
    found = operator.json("explain", name)
    return found["cause"], found["message"]


@pytest.mark.parametrize(
    ("name", "asker", "cause", "words"),
    [
        ("web.example.com", None, "NoObject", "no object asks for web.example.com."),
        (
            "web.example.com",
            balancer("web", "192.0.2.1", labels={"dns": "off"}),
            "FilteredOut",
            "Service/default/web is filtered out: its labels do not match controller.labelFilter",
        ),
        (
            "web.example.com",
            balancer("web", "192.0.2.1", namespace="unread"),
            "FilteredOut",
            "Service/unread/web is filtered out: its namespace is not in controller.namespaces",
        ),
        ("web.example.com", balancer("web", ()), "NoAddress", "Service/default/web: "),
        (
            "web.example.org",
            service("web", "192.0.2.1", annotations={EXTERNAL: "web.example.org"}),
            "NoZone",
            "Service/default/web: web.example.org. lies in none of the zones",
        ),
        (
            "taken.example.com",
            balancer("taken", "192.0.2.1"),
            "OtherOwner",
            "Service/default/taken: taken.example.com. belongs to the owner 'the-other-cluster'",
        ),
        (
            "web.example.com",
            service("web", "192.0.2.1", annotations={EXTERNAL: "web.example.com b.example.com"}),
            "InvalidName",
            "Service/default/web: ",
        ),
        ("WEB.example.com", balancer("web", "192.0.2.1"), "Pending", "for Service/default/web"),
    ],
    ids=[
        "no object",
        "label",
        "namespace",
        "no address",
        "no zone",
        "other owner",
        "bad list",
        "pending",
    ],
)
def test_why_a_name_is_missing(lab, bind, kube, name, asker, cause, words):
    if asker:
        kube.apply(asker)
    serial = bind.serial()

    found, message = cause_of(Operator(lab, bind.provider(), kube, controller=FILTERS), name)

    assert (found, words in message) == (cause, True)
    assert bind.serial() == serial


def test_a_served_name_and_another_namespace_that_wants_it(lab, bind, kube):
    operator = Operator(lab, bind.provider(), kube)
    kube.apply(balancer("shop", "192.0.2.1"))
    operator.sync()

    shown = operator.run("explain", "shop.example.com")
    assert shown.startswith("shop.example.com. [Served]")
    assert "Service/default/shop asks for 60 A 192.0.2.1" in shown
    assert "owned by kops-c1.example.com, kept by the controller" in shown
    assert "this host's resolver: A 192.0.2.1" in shown

    kube.apply(balancer("shop", "192.0.2.2", namespace="team"))
    cause, message = cause_of(operator, "shop.example.com")
    assert (cause, message.startswith("Service/team/shop: ")) == ("OtherNamespace", True)


def test_a_served_name_shows_its_unreadable_ttl(lab, bind, kube):
    operator = Operator(lab, bind.provider(), kube, controller={"annotations": ["external-dns"]})
    prefix = "external-dns.alpha.kubernetes.io/"
    annotations = {prefix + "hostname": "slow.example.com", prefix + "ttl": "5 minutes"}
    kube.apply(service("slow", "192.0.2.1", annotations=annotations))

    shown = operator.on_terminal("controller", "--once")
    assert "Reconciling" not in operator.on_terminal("controller", "--once", "--log-format", "json")
    found = operator.json("explain", "slow.example.com")

    assert ("Reconciling" in shown, "wrote slow.example.com." in shown) == (True, True)
    assert (found["cause"], [p["reason"] for p in found["problems"]]) == ("Served", ["InvalidTTL"])


@pytest.mark.parametrize("owner", [None, "former"])
def test_a_name_that_is_yet_to_be_adopted(lab, bind, kube, owner):
    zone = ["web A 192.0.2.1", *([f"_protodns.web TXT {marker(owner)}"] if owner else [])]
    provider = lab.bind({"example.com": zone}).provider()
    operator = Operator(
        lab, provider, kube, registry={"adopt": "matching", "takeOverFrom": ["former"]}
    )
    kube.apply(balancer("web", "192.0.2.1"))

    cause, message = cause_of(operator, "web.example.com")

    assert (cause, "its adoption for Service/default/web" in message) == ("Pending", True)


def test_held_by_the_deletion_guard(lab, bind, kube):
    crowded = lab.bind({"example.com": owned_zone(12)})

    cause, message = cause_of(Operator(lab, crowded.provider(), kube), "old1.example.com")

    assert cause == "Held"
    assert "its deletion is held, because 12 of 12 owned" in message


def test_rejected_by_the_provider(lab, bind, kube):
    operator = Operator(lab, bind.provider(), kube)
    kube.apply(service("odd", "192.0.2.1", annotations={EXTERNAL: "an_odd.example.com"}))
    lab.run(*operator.arguments("controller", "--once"))

    cause, message = cause_of(operator, "an_odd.example.com")

    assert cause == "Rejected"
    assert message.startswith("Service/default/odd: rfc2136 refused the change")
    assert "underscore" in message

    names = {EXTERNAL: "an_odd.example.com,new.example.com"}
    kube.apply(service("odd", "192.0.2.1", annotations=names))
    assert cause_of(operator, "new.example.com")[0] == "Pending"


def test_written_but_not_yet_served(lab, bind, kube):
    """The zone file has the name, and the server that its NS record names has not loaded it."""
    file = lab.directory / "zones" / "example.com.zone"
    file.parent.mkdir()
    file.write_text("$TTL 60\n@ SOA localhost. root.localhost. 1 60 60 600 1\n@ NS localhost.\n")
    provider = {"type": "zonefile", "directory": str(file.parent), "zones": ["example.com"]}
    operator = Operator(lab, provider, kube)
    kube.apply(balancer("late", "192.0.2.1"))
    operator.sync()

    cause, message = cause_of(operator, "late.example.com")

    assert cause == "NotServed"
    assert "written for Service/default/late" in message
    assert "127.0.0.1 gives no A record" in message


def test_control_plane_names_with_no_cluster(lab, bind):
    operator = Operator(lab, bind.provider(), bootstrap=THREE_MEMBERS)
    assert cause_of(operator, "etcd-a.internal.c1.example.com")[0] == "NotPublished"
    operator.publish("a", "10.99.0.11")

    api = operator.json("explain", "api.internal.c1.example.com")

    assert (api["cause"], api["zones"][0]["heldBy"]) == ("Served", "agent")
    assert api["unchecked"][0].startswith("the cluster's objects: ")
    assert cause_of(operator, "etcd-b.internal.c1.example.com")[0] == "Placeholder"
    assert cause_of(operator, "web.example.com")[0] == "Unknown"
    assert "is not a DNS name" in operator.run("explain", "two..dots", status=1)
