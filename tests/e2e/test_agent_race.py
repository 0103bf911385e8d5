"""Agents that start at the same moment, on every provider that they can use."""

import pytest

from tests.contract.backends import load

MEMBERS = "abcde"
# Two empty clusters, and then five new hosts for the second.
ROUNDS = [
    ("c1.example.com", "10.99.1"),
    ("c2.example.com", "10.99.2"),
    ("c2.example.com", "10.99.3"),
]


@pytest.mark.parametrize(
    "provider",
    [
        "zonefile",
        "rfc2136",
        "knot",
        "powerdns",
        "route53",
        "clouddns",
        "coredns",
        "cloudflare",
        "azure",
    ],
)
def test_five_agents_leave_five_addresses(lab, provider):
    with load(provider)(lab.path(provider)) as backend:
        for cluster, network in ROUNDS:
            bootstrap = {"etcd": [{"members": list(MEMBERS)}]}
            config = lab.config(backend.config(), cluster=cluster, bootstrap=bootstrap)
            addresses = {member: f"{network}.{n}" for n, member in enumerate(MEMBERS, 1)}
            agents = [
                lab.daemon(
                    *("agent", "--once", "--config", config, "--member", member),
                    *("--internal-ip", address, "--state-dir", lab.path("state")),
                )
                for member, address in addresses.items()
            ]
            assert [agent.wait(120) for agent in agents] == [0] * 5

            domain = f"internal.{cluster}."
            assert backend.answer(f"api.{domain}", "A") == list(addresses.values())
            for member, address in addresses.items():
                assert backend.answer(f"etcd-{member}.{domain}", "A") == [address]
            peers = backend.answer(f"_etcd-server-ssl._tcp.{domain}", "SRV")
            assert [value.split()[3] for value in peers] == [f"etcd-{m}.{domain}" for m in MEMBERS]
