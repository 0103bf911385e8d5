"""The programs that are measured, and their settings."""

from typing import NamedTuple

from tests.bench.zone import ZONE
from tests.lab import Process, script

UNPACED = {"type": "route53", "rateLimit": "none"}

_DNS_CONTROLLER = [
    "--dns=aws-route53",
    f"--zone={ZONE}",
    "--internal-ipv4",
    "--watch-ingress=false",
    "--route53-batch-size=500",  # its default exceeds Route 53's limit
]
# This benchmark has never been run with external-dns.
_EXTERNAL_DNS = [
    "--provider=aws",
    "--source=service",
    "--policy=sync",
    "--txt-owner-id=bench",
    "--events",
    "--min-event-sync-interval=0s",
    "--interval=500ms",
    "--aws-batch-change-interval=0s",
    "--txt-cache-interval=1h",
    "--aws-zones-cache-duration=1h",
]


class Contender(NamedTuple):
    name: str
    command: list

    def start(self, lab, cluster, zone):
        env = cluster.pod_environment | zone.aws_environment
        return lab.start(Process(self.command, lab.path("contender", ".log"), env=env))


def protodns(config):
    return Contender("protodns", [script("protodns"), "controller", "--config", config])


def peers(dns_controller, external_dns):
    """With no pause between its passes dns-controller is quickest, and keeps a core busy."""
    found = []
    for interval in (1, 0) if dns_controller else ():
        command = [dns_controller, *_DNS_CONTROLLER, f"--update-interval={interval}"]
        found.append(Contender(f"dns-controller, interval {interval} s", command))
    if external_dns:
        found.append(Contender("external-dns", [external_dns, *_EXTERNAL_DNS]))
    return found
