"""`protodns doctor --write-test` as an operator runs it."""

import signal

from tests.e2e.operator_kit import Operator
from tests.lab import eventually
from tests.standins.route53 import Route53StandIn

CHECKS = ["changes", "stale", "race", "batch", "condition", "text", "long", "cleanup"]


def test_bind_passes_each_check(lab):
    bind = lab.bind()
    before = [line for line in bind.records() if "SOA" not in str(line)]

    report = Operator(lab, bind.provider()).json("doctor", "--write-test")

    assert report["ok"]
    assert [(c["check"], c["result"]) for c in report["checks"][-8:]] == [(c, "ok") for c in CHECKS]
    assert [line for line in bind.records() if "SOA" not in str(line)] == before
    assert bind.serial() > 1


def test_ctrl_c_during_a_write_leaves_nothing(lab):
    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com")
        operator = Operator(lab, {"type": "route53", "rateLimit": "none"})
        apply = zone.apply

        def interrupted(changes, rejected):
            if changes[0][1].name.startswith("race1"):
                doctor.send(signal.SIGINT)
            apply(changes, rejected)

        zone.apply = interrupted
        doctor = lab.daemon(*operator.arguments("doctor", "--write-test"), env=aws.env())

        assert eventually(lambda: not doctor.running)
        assert doctor.returncode == 130
        assert "ok      stale      example.com./Z1 (route53, external): a creation" in doctor.output
        assert "skipped race " in doctor.output
        assert "nothing is left below protodns-test-" in doctor.output
        assert [rrset.type for rrset in zone.sets()] == ["NS", "SOA"]
