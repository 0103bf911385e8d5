"""What the controller's end-to-end tests share."""

import urllib3

from tests.lab import eventually, free_port
from tests.lab.objects import custom_resource_definition, service

ZONE = "example.com"
EXTERNAL = "dns.alpha.kubernetes.io/external"
INTERNAL = "dns.alpha.kubernetes.io/internal"
HOSTNAME = "external-dns.kubernetes.io/hostname"
DNS_ENDPOINT = "externaldns.k8s.io/v1alpha1/DNSEndpoint"
DNS_ENDPOINT_CRD = custom_resource_definition(
    "externaldns.k8s.io", "DNSEndpoint", "dnsendpoints", "v1alpha1"
)


def balancer(name, address, **options):
    """A LoadBalancer that asks for `<name>.example.com`."""
    return service(name, address, annotations={EXTERNAL: f"{name}.{ZONE}"}, **options)


def dns_endpoint(name, address, **more):
    entry = {"dnsName": f"{name}.{ZONE}", "recordType": "A", "targets": [address]}
    return {
        "apiVersion": "externaldns.k8s.io/v1alpha1",
        "kind": "DNSEndpoint",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"endpoints": [entry], **more},
    }


def reading(*resources):
    return {"apiGroups": ["*"], "resources": list(resources), "verbs": ["list", "watch"]}


def expect(server, name, values, rdtype="A", **options):
    eventually(lambda: server.dig(f"{name}.{ZONE}", rdtype), values, **options)


class Monitored:
    """A running controller and its HTTP pages."""

    def __init__(self, lab, bind, kubeconfig, *arguments, **controller):
        self._listen = f"127.0.0.1:{free_port()}"
        config = lab.config(bind.provider(), controller={"leaderElection": False, **controller})
        self.process = lab.daemon(
            *("controller", "--config", config, "--kubeconfig", kubeconfig),
            *("--listen", self._listen, *arguments),
        )

    def page(self, path):
        try:
            return urllib3.request("GET", f"http://{self._listen}{path}", retries=False, timeout=10)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(str(error)) from error

    def wait_ready(self):
        eventually(lambda: self.page("/readyz").status, 200)
        return self

    def metric(self, name):
        """The sum of a metric's series."""
        lines = self.page("/metrics").data.decode().splitlines()
        series = (line.rpartition(" ") for line in lines)
        return sum(float(v) for key, _, v in series if key.partition("{")[0] == f"protodns_{name}")
