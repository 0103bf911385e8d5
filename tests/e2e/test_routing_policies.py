"""The commands, on a name of which two clusters each own a weight."""

import json

import yaml

from tests.e2e.controller_kit import HOSTNAME
from tests.e2e.operator_kit import Operator, external_marker
from tests.lab import dig
from tests.lab.objects import service
from tests.standins.route53 import Route53StandIn

WWW = "www.example.com"
CONTROLLER = {"annotations": ["external-dns"]}
SHOWN = "(set-identifier=blue) (aws-weight=90)"


def blue(weight=None):
    policy = {"set-identifier": "blue", "aws-weight": str(weight)} if weight else {}
    notes = {f"external-dns.kubernetes.io/{key}": value for key, value in policy.items()}
    return service("blue", "192.0.2.1", annotations={HOSTNAME: WWW} | notes)


def test_every_command_shows_and_handles_one_owners_set(lab, kube):
    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com")
        zone.put(zone.name, "NS", 300, ["localhost."])
        aws.dns(port=53)
        zone.put(WWW, "A", 300, ["192.0.2.2"], set_id="green", Weight=10)
        zone.put(f"a-{WWW}", "TXT", 300, [external_marker("west")], set_id="green", Weight=10)
        theirs = zone.sets()
        registry = {"externalDns": {"write": True}}
        operator = Operator(
            lab, {"type": "route53"}, kube, env=aws.env(), controller=CONTROLLER, registry=registry
        )
        kube.apply(blue(90))

        render = ("render", "--config", operator.config, "-f", "-", "-o", "json")
        [record] = json.loads(lab.run(*render, input=yaml.safe_dump(blue(90))).stdout)["records"]
        assert (record["setIdentifier"], record["properties"]) == ("blue", [["aws-weight", "90"]])
        assert f"+ {WWW}. 300 A 192.0.2.1 {SHOWN}" in operator.run("plan", status=2)
        operator.sync()
        assert dig(WWW) == ["192.0.2.1"]
        status = operator.json("status")
        assert [owned["setIdentifier"] for owned in status["names"]] == ["blue"]
        assert status["otherOwners"] == {"west": 1}
        explained = operator.run("explain", WWW)
        assert "[Served]" in explained
        assert f"asks for 300 A 192.0.2.1 (external) {SHOWN}" in explained
        assert "192.0.2.2 (set-identifier=green) (aws-weight=10)" in explained

        operator.run("cleanup", "--yes")
        assert zone.sets() == theirs


def test_a_provider_without_set_identifiers_says_so_and_keeps_the_record(lab, kube):
    bind = lab.bind(["example.com"])
    operator = Operator(lab, bind.provider(), kube, controller=CONTROLLER)
    kube.apply(blue())
    operator.sync()
    kube.apply(blue(90))

    plan = operator.json("plan")

    assert (plan["changes"], bind.dig(WWW)) == ([], ["192.0.2.1"])
    assert "rfc2136 has no set identifiers" in plan["problems"][0]["message"]
