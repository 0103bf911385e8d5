"""How many requests `protodns explain` makes.

These are apart from test_explain.py, whose BIND would answer for the clouds' zones too.
"""

import pytest

from tests.contract import backends
from tests.contract.protodns_contract.client import rrset
from tests.e2e.controller_kit import EXTERNAL, balancer
from tests.e2e.operator_kit import THREE_MEMBERS
from tests.lab.objects import service
from tests.standins.route53 import Route53StandIn


def test_a_large_zone_is_not_listed(lab, kube):
    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com.")
        for number in range(9000):
            zone.put(f"n{number}.example.com.", "A", 60, ["192.0.2.9"])
        kube.apply(balancer("web", "192.0.2.1"))
        config = lab.config({"type": "route53"}, bootstrap=THREE_MEMBERS)
        flags = "--config", config, "--kubeconfig", kube.kubeconfig()
        for cause in ("[Pending]", "[Written]"):
            before = len(aws.log)
            assert cause in lab.run("explain", "web.example.com", *flags, env=aws.env()).stdout
            assert len(aws.log) - before <= 12
            flags = "--config", lab.config({"type": "route53", "rateLimit": "none"}), *flags[2:]
            assert lab.run("controller", "--once", *flags, env=aws.env()).returncode == 0
        # Another object joins. The name loses nothing, so the deletion guard has no say.
        kube.apply(service("twin", "192.0.2.2", annotations={EXTERNAL: "web.example.com"}))
        before = len(aws.log)
        assert "[Pending]" in lab.run("explain", "web.example.com", *flags, env=aws.env()).stdout
        assert len(aws.log) - before <= 12


# Beyond one page of sets, Azure is asked for each type of the name.
@pytest.mark.parametrize(
    ("kind", "size", "most"), [("cloudflare", 900, 12), ("azure", 900, 12), ("azure", 9000, 15)]
)
def test_the_requests_do_not_grow_with_the_zone(lab, kube, kind, size, most):
    with backends.load(kind)(lab.path(kind)) as backend:
        kube.apply(balancer("web", "192.0.2.1"))
        flags = "--config", lab.config(backend.config()), "--kubeconfig", kube.kubeconfig()
        assert lab.run("controller", "--once", *flags).returncode == 0
        for number in range(size):
            backend.plant(rrset(f"n{number}.example.com.", "A", "192.0.2.9"))
        backend.standin.requests.clear()
        assert "[Written]" in lab.run("explain", "web.example.com", *flags).stdout
        assert len(backend.standin.requests) <= most
        kube.apply(balancer("new", "192.0.2.1"))
        backend.standin.requests.clear()
        assert "[Pending]" in lab.run("explain", "new.example.com", *flags).stdout
        assert len(backend.standin.requests) <= 12
