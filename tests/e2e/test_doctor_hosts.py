"""`protodns doctor` foresees what would go wrong when the hosts boot."""

import pytest

from tests.e2e.operator_kit import THREE_MEMBERS, Operator, marker
from tests.e2e.test_doctor import ROUTE53, messages, results
from tests.lab.plane import API, DOMAIN, PLACEHOLDER, PUBLIC_API, A, etcd_name
from tests.standins.route53 import Route53StandIn

HOST = ("--member", "a", "--internal-ip", A)
REVERSE = "0.99.10.in-addr.arpa"


def with_api(**api):
    return THREE_MEMBERS | {"api": THREE_MEMBERS["api"] | api}


def test_kops_placeholders_that_would_stay(lab):
    labels = ("api.c1", "api.internal.c1", "kops-controller.internal.c1")
    bind = lab.bind({"example.com": [f"{label} A {PLACEHOLDER}" for label in labels]})
    operator = Operator(lab, bind.provider(), bootstrap=THREE_MEMBERS)

    assert results(operator.json("doctor", status=1), "kops") == ["warning", "failed"]
    failed = messages(operator.json("doctor", *HOST, status=1), "failed")
    assert ("agent.externalIps" in failed, "kopsController" in failed) == (True, True)

    fixed = Operator(lab, bind.provider(), bootstrap=with_api(kopsController=True))
    host = (*HOST, "--external-ip", "198.51.100.11")
    assert results(fixed.json("doctor", *host), "publish") == ["ok"]
    fixed.run("agent", "--once", *host, "--state-dir", lab.path("state"))
    assert [PLACEHOLDER] not in [bind.dig(f"{label}.example.com") for label in labels]


def test_a_load_balancers_aliases_on_the_api_names(lab):
    balancer = "api-1.us-east-1.elb.amazonaws.com."
    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com")
        for name in (API, PUBLIC_API):
            zone.put(name, "A", alias=("Z35SXDOTRQ7X7K", balancer, "false"))
        once = ("agent", "--once", *HOST, "--state-dir", lab.path("state"))

        operator = Operator(lab, ROUTE53, env=aws.env(), bootstrap=THREE_MEMBERS)
        for words in ((), HOST):
            report = operator.json("doctor", *words, status=1)
            assert "bootstrap.api.publish" in messages(report, "failed")
        operator.run(*once, status=1)

        fixed = Operator(lab, ROUTE53, env=aws.env(), bootstrap=with_api(publish=False))
        fixed.run("doctor", *HOST)
        fixed.run(*once)


def test_whatever_else_would_fail_the_agent(lab):
    theirs = [
        "etcd-a.internal.c1 A 192.0.2.1",
        f"_protodns.etcd-a.internal.c1 TXT {marker('them')}",
    ]
    bind = lab.bind({"example.com": theirs})
    operator = Operator(lab, bind.provider(), bootstrap=THREE_MEMBERS)

    report = operator.json("doctor", *HOST, status=1)

    assert (results(report, "publish"), bind.serial()) == (["failed"], 1)
    assert "them" in messages(report, "failed")


@pytest.mark.parametrize(
    ("more", "pointer", "result"),
    [
        ([], "", "warning"),
        (["localhost", "127.0.0.1"], "host.example.org.", "warning"),
        ([], f"{etcd_name('a')}.", "ok"),
        ([A], "", "ok"),
        ([etcd_name("a")], "", "ok"),
    ],
)
def test_a_wildcard_in_a_peer_certificate_needs_a_ptr_record(lab, more, pointer, result):
    bind = lab.bind({"example.com": [], REVERSE: [f"11 PTR {pointer}"] if pointer else []}, port=53)
    operator = Operator(lab, bind.provider(zones=["example.com"]), bootstrap=THREE_MEMBERS)
    operator.publish("a", A)
    certificate = lab.pki.issue(f"*.{DOMAIN}", *more).cert

    report = operator.json("doctor", *HOST, "--etcd-peer-cert", certificate)

    assert results(report, "etcd") == [result]


def test_the_certificate_of_a_running_etcd(lab):
    bind = lab.bind(["example.com", REVERSE], port=53)
    pair, client = lab.pki.issue(f"*.{DOMAIN}"), lab.pki.issue(A)
    etcd = {"members": ["a"], "certFile": str(client.cert), "keyFile": str(client.key)}
    bootstrap = THREE_MEMBERS | {"etcd": [etcd]}
    operator = Operator(lab, bind.provider(zones=["example.com"]), bootstrap=bootstrap)
    operator.publish("a", A)
    assert results(operator.json("doctor"), "etcd") == ["skipped"]

    member = lab.etcd(tls=True, address=A, peer_port=2380)
    member.command += [f"--peer-cert-file={pair.cert}", f"--peer-key-file={pair.key}"]
    member.restart()

    assert "its peers will reject it" in messages(operator.json("doctor"), "warning")
