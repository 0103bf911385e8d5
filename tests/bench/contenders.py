"""The programs that are measured, and their settings."""

from typing import NamedTuple

from tests.lab import Process

DEFAULTS = {"type": "route53"}
UNPACED = DEFAULTS | {"rateLimit": "none"}

_DNS_CONTROLLER = [
    "--dns=aws-route53",
    "--internal-ipv4",
    "--watch-ingress=false",
    "--route53-batch-size=500",  # its default exceeds Route 53's limit
]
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
    "--metrics-address=127.0.0.1:0",
]


class Contender(NamedTuple):
    name: str
    command: list

    def start(self, lab, cluster, zone):
        env = cluster.pod_environment | zone.aws_environment
        return lab.start(Process(self.command, lab.path("contender", ".log"), env=env))


def protodns_command(options, *arguments):
    """`PYTHONPATH` leads it to this checkout, and `-P` keeps the working directory out."""
    return [options.python, "-P", "-m", "protodns", *arguments]


def protodns(options, config):
    return Contender("protodns", protodns_command(options, "controller", "--config", config))


def peers(options, intervals=(1,)):
    """With no pause between its passes dns-controller is quickest, and keeps a core busy."""
    found = []
    for interval in intervals if options.dns_controller else ():
        command = [options.dns_controller, *_DNS_CONTROLLER, f"--update-interval={interval}"]
        found.append(Contender(f"dns-controller, interval {interval} s", command))
    if options.external_dns:
        found.append(Contender("external-dns", [options.external_dns, *_EXTERNAL_DNS]))
    return found
