"""`protodns doctor` finds what is wrong and changes nothing."""

import pytest

from tests.e2e.controller_kit import reading
from tests.e2e.operator_kit import THREE_MEMBERS, Operator
from tests.standins.clouddns import CloudDnsStandIn
from tests.standins.route53 import Route53StandIn

ROUTE53 = {"type": "route53", "rateLimit": "none"}


@pytest.fixture(scope="module")
def bind(module_lab):
    """On port 53 it is this host's resolver too."""
    return module_lab.bind(port=53)


def results(report, check):
    return [entry["result"] for entry in report["checks"] if entry["check"] == check]


def messages(report, result):
    return "\n".join(entry["message"] for entry in report["checks"] if entry["result"] == result)


def test_an_agents_host_in_good_order(lab, bind):
    server = lab.fake_api_server("10.99.0.11")
    bootstrap = {**THREE_MEMBERS, "api": {"caFile": str(lab.pki.ca_file)}}
    operator = Operator(lab, bind.provider(), bootstrap=bootstrap)
    host = ("--member", "a", "--internal-ip", "10.99.0.11")

    report = operator.json("doctor", *host)

    for check in ("read", "write", "names", "servers", "delegation", "slot", "probe"):
        assert results(report, check) == ["ok"]
    assert bind.serial() == 1
    server.status = 500
    assert "warning probe      10.99.0.11: /readyz answered 500" in operator.run("doctor", *host)


def test_a_probe_that_is_off_does_not_count_as_passed(lab, bind):
    operator = Operator(lab, bind.provider(), bootstrap=THREE_MEMBERS)
    report = operator.json("doctor", "--member", "a", "--internal-ip", "10.99.0.11")
    assert results(report, "probe") == ["skipped"]


def test_a_wrong_key_and_a_key_that_may_only_read(lab, bind):
    other = lab.bind()
    wrong = Operator(lab, other.provider(tsigKeyFile=str(bind.key_file)))
    assert results(wrong.json("doctor", status=1), "zones") == ["failed"]

    config = other.directory / "named.conf"
    config.write_text(config.read_text().replace("allow-update { key", "allow-update { !key"))
    other.restart()
    report = Operator(lab, other.provider()).json("doctor", status=1)
    assert (results(report, "read"), results(report, "write")) == (["ok"], ["failed"])


def test_a_cluster_name_that_no_zone_holds(lab, bind):
    provider = {"type": "zonefile", "directory": "zones", "zones": ["example.org"]}

    shown = Operator(lab, provider, bootstrap=THREE_MEMBERS).run("doctor", status=1)

    assert "no zone can hold the control plane's names" in shown
    assert not (lab.directory / "zones").exists()


@pytest.mark.parametrize(
    ("cut", "cause"),
    [("c1 NS ns.example.net.", "delegates"), ("internal.c1 DNAME example.net.", "below the DNAME")],
)
def test_names_that_the_zone_would_never_serve(lab, bind, cut, cause):
    operator = Operator(lab, lab.bind({"example.com": cut}).provider(), bootstrap=THREE_MEMBERS)
    report = operator.json("doctor", "--member", "a", "--internal-ip", "10.99.0.11", status=1)
    assert results(report, "names") == ["failed"]
    assert cause in messages(report, "failed")


def test_rbac(lab, bind, kube):
    operator = Operator(lab, bind.provider(), controller={"annotations": ["external-dns"]})
    limited = kube.as_account("limited", rules=[reading("pods", "nodes")])
    as_admin = ("--kubeconfig", kube.kubeconfig())

    assert results(operator.json("doctor", *as_admin), "rbac") == ["ok"]
    for who in (
        ("--kubeconfig", limited.kubeconfig()),
        (*as_admin, "--service-account", "default/limited"),
    ):
        report = operator.json("doctor", *who, status=1)
        assert messages(report, "failed") == "may not list, watch services; grant that"
        assert "may not create events" in messages(report, "warning")
        assert "may not list, watch endpointslices" in messages(report, "warning")


def test_an_accounts_lease_is_in_its_own_namespace(lab, bind, kube):
    kube.as_account("dns", "team", rules=[reading("pods", "nodes", "services")])
    operator = Operator(lab, bind.provider(), controller={"leaderElection": True})
    who = ("--kubeconfig", kube.kubeconfig(), "--service-account", "team/dns")

    failed = messages(operator.json("doctor", *who, status=1), "failed")

    assert ("leases" in failed, "team" in failed, "kube-system" in failed) == (True, True, False)


def test_route53_quota_delegation_and_policy(lab, bind):
    with Route53StandIn() as aws:
        parent = aws.add_zone("example.com", zone_id="ZPARENT")
        aws.add_zone("c1.example.com", zone_id="ZCHILD")
        for number in range(8000):
            parent.put(f"h{number}.example.com", "A", 60, ["192.0.2.1"])

        report = Operator(lab, ROUTE53, env=aws.env()).json("doctor", status=1)

        assert results(report, "write") == ["ok", "ok"]
        assert not any(zone.written_at for zone in aws.zones.values())
    assert "8,002 of the 10,000 record sets" in messages(report, "warning")
    assert "does not delegate to it" in messages(report, "failed")
    assert report["policies"][0]["policy"]["Statement"][0]["Resource"] == [
        "arn:aws:route53:::hostedzone/ZCHILD",
        "arn:aws:route53:::hostedzone/ZPARENT",
    ]


@pytest.mark.parametrize("denied", ["ListHostedZones", "ChangeResourceRecordSets"])
def test_the_policy_is_printed_when_it_is_lacking(lab, bind, denied):
    with Route53StandIn() as aws:
        aws.add_zone("example.com", zone_id="Z1")
        aws.denied.add(denied)

        shown = Operator(lab, {**ROUTE53, "zones": ["*/Z1"]}, env=aws.env()).run("doctor", status=1)

    assert "AWS denies access" in shown
    assert "arn:aws:route53:::hostedzone/Z1" in shown


def test_cloud_dns_and_coredns(lab, bind):
    coredns = lab.coredns(["example.org"], etcd=lab.etcd())
    with CloudDnsStandIn() as cloud:
        cloud.add_zone("public", "example.com.")

        report = Operator(lab, [cloud.config(), coredns.provider()]).json("doctor")

    assert results(report, "write") == ["ok", "ok"]
    assert "dns.changes.create" in report["policies"][0]["policy"]["includedPermissions"]
