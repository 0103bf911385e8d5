"""One controller for both views and several providers, judged by what DNS answers."""

import pytest

from tests.e2e.controller_kit import EXTERNAL, INTERNAL, ZONE, balancer
from tests.lab import dig, eventually
from tests.lab.objects import node, pod
from tests.standins.clouddns import CloudDnsStandIn
from tests.standins.route53 import Route53StandIn

PRIVATE_ADDRESS, PUBLIC_ADDRESS = "10.0.0.5", "192.0.2.5"


@pytest.fixture
def aws():
    with Route53StandIn() as aws:
        yield aws


def start(lab, kube, *providers, env=None):
    config = lab.config(*providers, controller={"leaderElection": False})
    return lab.daemon("controller", "--config", config, "--kubeconfig", kube.kubeconfig(), env=env)


def route53_answer(aws, label, view="external"):
    address, port = aws.dns(view)
    return dig(f"{label}.{ZONE}", address=address, port=port)


def check_views(kube, answer, public_zone):
    def expect(label, inside, outside):
        eventually(
            lambda: [answer(label, view) for view in ("internal", "external")], [inside, outside]
        )

    both = {INTERNAL: f"app.{ZONE},db.{ZONE}", EXTERNAL: f"app.{ZONE}"}
    kube.apply(
        node("n1", PRIVATE_ADDRESS, PUBLIC_ADDRESS, role="node"),
        pod("app", PRIVATE_ADDRESS, node="n1", host_network=True, annotations=both),
        balancer("web", "192.0.2.1"),
    )
    expect("app", [PRIVATE_ADDRESS], [PUBLIC_ADDRESS])
    expect("db", [PRIVATE_ADDRESS], [])
    expect("web", ["192.0.2.1"], ["192.0.2.1"])
    everything_public = str(public_zone())
    assert f"_protodns.app.{ZONE}" in everything_public
    assert PRIVATE_ADDRESS not in everything_public
    assert f"db.{ZONE}" not in everything_public

    kube.patch("Pod", "app", {"metadata": {"annotations": {INTERNAL: None}}})
    expect("app", [PUBLIC_ADDRESS], [PUBLIC_ADDRESS])
    expect("db", [], [])


def test_twin_route53_zones_each_answer_with_their_own_address(lab, kube, aws):
    public = aws.add_zone(ZONE)
    aws.add_zone(ZONE, private=True)
    start(lab, kube, {"type": "route53"}, env=aws.env())
    check_views(kube, lambda label, view: route53_answer(aws, label, view), public.sets)
    sent = [request.changes for request in aws.log if request.target == public.id]
    assert PRIVATE_ADDRESS not in str(sent)


def test_two_bind_views_each_answer_with_their_own_address(lab, kube):
    bind = lab.bind([ZONE], views=("internal", "external"))
    start(lab, kube, bind.provider("external"), bind.provider("internal"))
    check_views(
        kube,
        lambda label, view: bind.dig(f"{label}.{ZONE}", view=view),
        lambda: bind.records(view="external"),
    )


def test_two_clouds_at_once_and_either_while_the_other_is_down(lab, kube, aws):
    aws.add_zone(ZONE)
    with CloudDnsStandIn() as cloud:
        cloud.add_zone("public", f"{ZONE}.")

        def expect(label, on_aws, on_google):
            def answers():
                return route53_answer(aws, label), cloud.answer(f"{label}.{ZONE}.", "A")

            eventually(answers, (on_aws, on_google))

        cloud.down = True
        kube.apply(balancer("one", "192.0.2.1"))
        controller = start(lab, kube, {"type": "route53"}, cloud.config(), env=aws.env())
        expect("one", ["192.0.2.1"], [])
        controller.wait_for_output("google-clouddns: cannot list its zones")
        cloud.down = False
        expect("one", ["192.0.2.1"], ["192.0.2.1"])

        aws.hang = True
        kube.apply(balancer("two", "192.0.2.2"))
        kube.delete("Service", "one")
        expect("two", [], ["192.0.2.2"])
        expect("one", ["192.0.2.1"], [])
        aws.hang = False
        expect("two", ["192.0.2.2"], ["192.0.2.2"])
        expect("one", [], [])


def test_control_plane_names_leave_the_public_zone_only_on_release(lab, kube, aws):
    public = aws.add_zone(ZONE)
    bootstrap = {"etcd": [{"name": "main", "members": ["a"]}]}
    config = lab.config({"type": "route53", "rateLimit": "none"}, bootstrap=bootstrap)

    def status(*command):
        return lab.run(*command, "--config", config, env=aws.env()).returncode

    def answers():
        return [
            route53_answer(aws, "etcd-a.internal.c1", view) for view in ("internal", "external")
        ]

    agent = ("agent", "--once", "--member", "a", "--internal-ip", "10.99.0.11")
    in_cluster = ("--kubeconfig", kube.kubeconfig())
    assert status(*agent) == 0
    aws.add_zone(ZONE, private=True)
    assert status(*agent) == 0
    status("controller", "--once", *in_cluster)
    assert (answers(), status("plan", *in_cluster)) == ([["10.99.0.11"]] * 2, 2)

    assert status("release", "--yes", *in_cluster) == 0
    assert answers() == [["10.99.0.11"], []]
    assert "10.99.0.11" not in str(public.sets())
