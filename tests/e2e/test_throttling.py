"""The controller against a Route 53 that allows five requests a second."""

from tests.e2e.controller_kit import EXTERNAL, ZONE, balancer
from tests.lab import dig, eventually
from tests.lab.objects import service
from tests.standins.route53 import Route53StandIn

REJECTED = ["n050-bad", "n100-bad", "n150-bad"]
# Twenty seconds of the quota. Requests are counted, since seconds depend on the machine.
BUDGET = 5 * 20


def test_200_good_names_and_several_bad_ones_settle_within_the_quota_of_20_seconds(lab, kube):
    good = {f"n{index:03}": f"192.0.2.{index + 1}" for index in range(200)}
    kube.apply(
        *(balancer(label, address) for label, address in good.items()),
        *(balancer(label, "192.0.2.250") for label in [*REJECTED, "taken"]),
        service("typo", "192.0.2.250", annotations={EXTERNAL: f".bad.{ZONE}"}),
    )
    with Route53StandIn() as aws:
        zone = aws.add_zone(ZONE)
        zone.put(f"taken.{ZONE}", "CNAME", 60, ["pages.example.net."])
        aws.rejected_names = {f"{label}.{ZONE}" for label in REJECTED}
        aws.throttle(requests=(5, 5))
        address, port = aws.dns()
        config = lab.config({"type": "route53"}, controller={"leaderElection": False})
        controller = lab.daemon(
            "controller", "--config", config, "--kubeconfig", kube.kubeconfig(), env=aws.env()
        )

        def answer(label, kind="A"):
            return dig(f"{label}.{ZONE}", kind, address=address, port=port)

        eventually(lambda: all(answer(label) == [value] for label, value in good.items()))
        for label in [*REJECTED, "taken", "typo"]:
            controller.wait_for_output(f"Service/default/{label}: ")
        print(f"{len(aws.log)} requests in {aws.log[-1].at - aws.log[0].at:.1f} s: {aws.counts}")

        assert len(aws.log) < BUDGET / 2
        assert [answer(label) for label in REJECTED] == [[], [], []]
        assert answer("taken", "CNAME") == ["pages.example.net."]
        assert controller.running
