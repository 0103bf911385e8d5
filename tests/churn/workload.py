"""Seeded edits to Services, pods, nodes and headless endpoints.

The population is steady and names are never reused, so that what is kept per name shows as growth.
No object is left broken: it would keep its last good records, which `render` cannot know.
"""

import itertools
from functools import partial

from tests.lab import eventually
from tests.lab.objects import node, pod, service

ZONE = "example.com"
KINDS = ("Node", "Service", "Pod", "EndpointSlice")

_EXTERNAL = "dns.alpha.kubernetes.io/external"
_INTERNAL = "dns.alpha.kubernetes.io/internal"
_HOSTNAME = "external-dns.kubernetes.io/hostname"
_TTL = "external-dns.kubernetes.io/ttl"
_SHARED_NAMES = 5


class Workload:
    """`size` is the number of Services. There are half as many pods."""

    def __init__(self, kube, random, size):
        self._kube, self._random, self._size = kube, random, size
        self._serial = itertools.count(1)
        self._nodes, self._services, self._headless = [], [], []
        self._pods = {}  # name: its node
        self._internal = {}  # node: its address, which its pods share
        self.edits = 0

    def populate(self):
        for _ in range(6):
            self._add_node()
        for _ in range(self._size):
            self._add_service()
        for _ in range(self._size // 2):
            self._add_pod()
        for _ in range(self._size // 10):
            self._add_headless()

    def edit(self):
        weights = {
            self._change_service: 8,
            self._replace_service: 4,
            self._replace_pod: 4,
            self._change_endpoints: 6,
            self._replace_headless: 1,
            self._change_node: 1,
            self._replace_node: 0.2,
        }
        self._random.choices(list(weights), list(weights.values()))[0]()
        self.edits += 1

    def _add_service(self):
        self._services.append(name := self._name("svc"))
        self._put_service(name)

    def _change_service(self):
        self._put_service(self._random.choice(self._services))

    def _replace_service(self):
        self._delete("Service", self._take(self._services))
        self._add_service()

    def _put_service(self, name):
        random, host = self._random, f"{name}.{ZONE}"
        addresses = sorted({self._address("198.18") for _ in range(random.randint(1, 3))})
        targets = random.choice(
            [addresses, addresses, [*addresses, "2001:db8::1"], f"{self._name('lb')}.example.net"]
        )
        choices = [
            {_EXTERNAL: host},
            {_EXTERNAL: f"{host},*.{host}"},
            {_HOSTNAME: host, _TTL: str(random.choice([30, 300]))},
        ]
        if targets is addresses:
            choices.append({_EXTERNAL: f"{host},shared-{random.randrange(_SHARED_NAMES)}.{ZONE}"})
        self._apply(service(name, targets, annotations=random.choice(choices)))

    def _add_pod(self):
        name = self._name("pod")
        self._pods[name] = host = self._random.choice(self._nodes)
        label = self._random.choice([name, f"pool-{self._random.randrange(_SHARED_NAMES)}"])
        asked = self._random.choice(
            [{_EXTERNAL: f"{label}.{ZONE}"}, {_INTERNAL: f"{label}.inside.{ZONE}"}]
        )
        self._apply(
            pod(name, self._internal[host], node=host, host_network=True, annotations=asked)
        )

    def _replace_pod(self, name=None):
        name = name or self._random.choice(list(self._pods))
        del self._pods[name]
        self._delete("Pod", name)
        self._add_pod()

    def _add_node(self):
        self._nodes.append(name := self._name("node"))
        self._internal[name] = self._address("10.1")
        self._put_node(name)

    def _change_node(self):
        self._put_node(self._random.choice(self._nodes))

    def _replace_node(self):
        name = self._take(self._nodes)
        self._add_node()
        for evicted in [each for each, host in self._pods.items() if host == name]:
            self._replace_pod(evicted)
        self._delete("Node", name)

    def _put_node(self, name):
        ready = self._random.choice([True, True, True, "Unknown"])
        addresses = self._internal[name], self._address("198.19")
        self._apply(node(name, *addresses, role="node", ready=ready))

    def _add_headless(self):
        self._headless.append(name := self._name("set"))
        asked = {_HOSTNAME: f"{name}.{ZONE}", "protodns.io/srv": "true"}
        self._apply(service(name, type="ClusterIP", clusterIP="None", annotations=asked))
        self._put_endpoints(name)

    def _change_endpoints(self):
        self._put_endpoints(self._random.choice(self._headless))

    def _replace_headless(self):
        name = self._take(self._headless)
        self._delete("Service", name)
        self._delete("EndpointSlice", name)
        self._add_headless()

    def _put_endpoints(self, name):
        endpoints = [
            {
                "addresses": [self._address("10.2")],
                "hostname": f"{name}-{index}",
                "conditions": {"ready": self._random.random() < 0.8},
            }
            for index in range(self._random.randint(0, 4))
        ]
        self._apply(
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4",
                "ports": [{"name": "http", "port": 80}],
                "endpoints": endpoints,
            }
        )

    def _name(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def _address(self, prefix):
        return f"{prefix}.{self._random.randrange(256)}.{self._random.randint(1, 254)}"

    def _take(self, names):
        return names.pop(self._random.randrange(len(names)))

    def _apply(self, document):
        _insist(partial(self._kube.apply, document))

    def _delete(self, kind, name):
        _insist(lambda: not self._kube.get(kind, name) or self._kube.delete(kind, name))


def _insist(request):
    """An edit waits for an API server that is restarting."""
    eventually(request, timeout=180, interval=0.2)
