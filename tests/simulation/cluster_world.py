"""Clusters with one owner id, whose Kubernetes objects go through the real source index."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path

from protodns.config.loader import parse_settings
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.records import Zone
from protodns.sources.source_index import SourceIndex
from tests.simulation.cluster_judge import ClusterJudge
from tests.simulation.names import CLUSTER, INTERVAL, ORIGIN, identity
from tests.simulation.network import Link, Network, Store
from tests.simulation.timeline import Process
from tests.simulation.world import Shape

_HOSTNAME = "external-dns.kubernetes.io/hostname"
_NAMESPACE = "web"
_GATEWAY_API = "gateway.networking.k8s.io/v1"
_KINDS = ("Service", "Gateway", "HTTPRoute")
_LAYOUTS = (
    [("one", "external")],
    [("one", "external"), ("one", "internal")],
    [("one", "external"), ("two", "internal")],
)
MISTAKES = {
    "an unknown annotation": {"protodns.io/retian": "true"},
    "a bad view": {"protodns.io/view": "inner"},
    "an invalid name": {_HOSTNAME: f"web..{ORIGIN}"},
    "a name in no zone": {_HOSTNAME: "web.exmaple.com"},
}


@dataclass(frozen=True)
class App:
    """A Service with a load balancer, or a route with a Gateway of its own."""

    kind: str
    # The name that its author means, whatever the mistake.
    name: str
    # Empty while the Service has none, or the Gateway is gone.
    address: str
    view: str = ""
    mistake: str = ""

    @property
    def is_private(self):
        return self.address.startswith("10.")

    def documents(self, key):
        annotations = {"protodns.io/view": self.view} if self.view else {}
        if self.kind == "Service":
            entry = {"hostname" if self.address.endswith(".") else "ip": self.address.rstrip(".")}
            yield _document(
                "Service",
                key,
                {_HOSTNAME: self.name} | annotations | MISTAKES.get(self.mistake, {}),
                {"type": "LoadBalancer", "clusterIP": "100.64.0.9"},
                {"loadBalancer": {"ingress": [entry] if self.address else []}},
            )
            return
        annotations |= MISTAKES.get(self.mistake, {})
        hostname, parent = annotations.pop(_HOSTNAME, self.name).rstrip("."), {"name": key}
        accepted = {"parentRef": parent, "conditions": [{"type": "Accepted", "status": "True"}]}
        spec = {"hostnames": [hostname], "parentRefs": [parent]}
        yield _document("HTTPRoute", key, annotations, spec, {"parents": [accepted]})
        if self.address:
            spec = {"listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]}
            status = {"addresses": [{"value": self.address.rstrip(".")}]}
            yield _document("Gateway", key, {}, spec, status)


def _document(kind, name, annotations, spec, status):
    metadata = {"name": name, "namespace": _NAMESPACE, "annotations": annotations}
    version = "v1" if kind == "Service" else _GATEWAY_API
    whole = {"apiVersion": version, "kind": kind, "metadata": metadata}
    return (kind, name), json.dumps(whole | {"spec": spec, "status": status}).encode()


@dataclass(eq=False)
class Cluster:
    name: str
    # Object's name -> App.
    apps: dict = field(default_factory=dict)
    backups: list = field(default_factory=list)
    controllers: list = field(default_factory=list)
    is_deleted: bool = False


@dataclass(eq=False)
class Controller:
    cluster: Cluster
    process: Process
    pipeline: Pipeline
    index: SourceIndex
    documents: dict = field(default_factory=dict)
    # When it was told of the cluster's apps, and what they were.
    told: list = field(default_factory=list)


class ClusterWorld(Network):
    def __init__(self, timeline, without=None):
        super().__init__(timeline)
        rng = self.rng
        self.shape = Shape(layout=rng.choice(_LAYOUTS), names_conflicts=rng.random() < 0.5)
        # On a reliable network few clusters fall silent, so few of their names are excused.
        self.faulty = rng.random() < 0.5
        zones = [Zone(name, f"{name}-{view}", ORIGIN, view) for name, view in self.shape.layout]
        self.stores = {zone: Store(zone) for zone in zones}
        self.has_twin_zones = len(zones) > 1
        self.provider_names = sorted({zone.provider for zone in zones})
        config = {
            "cluster": CLUSTER,
            "providers": [{"type": "route53", "name": name} for name in self.provider_names],
            "controller": {
                "interval": f"{INTERVAL:.0f}s",
                "sources": ["service", "gateway"],
                "annotations": ["kops", "external-dns"],
            },
        }
        self._settings = parse_settings(config, Path())
        self._tells_clusters_apart = without != "identity"
        self._numbers = itertools.count(1)
        self.clusters = []
        # Process -> its controller.
        self.controllers = {}
        self.judge = ClusterJudge(self)

    @property
    def live_clusters(self):
        return [cluster for cluster in self.clusters if not cluster.is_deleted]

    def new_cluster(self):
        self.clusters.append(Cluster(f"cluster{len(self.clusters)}"))
        return self.clusters[-1]

    def new_address(self):
        """None is given twice, so an address tells whose it is."""
        number = next(self._numbers)
        forms = ("198.51.100.{}", "10.0.0.{}", "lb{}.example.net.")
        return self.rng.choices(forms, (6, 3, 1))[0].format(number)

    def put(self, cluster, key, app):
        """With None, the app is deleted."""
        cluster.backups.append(cluster.apps)
        cluster.apps = {k: found for k, found in (cluster.apps | {key: app}).items() if found}
        self.judge.note_apps(cluster)
        return f"{cluster.name} {key}: {app}"

    def start_controller(self, cluster):
        process = self._process(f"{cluster.name} controller {len(self._processes)}")
        pipeline = Pipeline(
            self._settings,
            Options(may_write=lambda: process.alive),
            providers=[Link(self, process, name) for name in self.provider_names],
            clock=process,
            scheduler=process,
        )
        controller = Controller(cluster, process, pipeline, SourceIndex(self._settings))
        cluster.controllers.append(controller)
        self.controllers[process] = controller
        pipeline.set_identity(identity(cluster.name if self._tells_clusters_apart else ""))
        pipeline.start()
        pipeline.update(self._read(controller, controller.index.kinds))
        pipeline.set_sources({})
        return controller

    def inform(self, controller):
        """Its watches deliver what has changed."""
        controller.pipeline.update(self._read(controller, ()))

    def relist(self, controller):
        """Its watches have broken, and it lists the cluster again."""
        controller.pipeline.reveal(self._read(controller, _KINDS))

    def _read(self, controller, listed):
        index, apps, before = controller.index, controller.cluster.apps, controller.documents
        controller.told.append((self.timeline.now, apps))
        controller.documents = dict(d for key, app in apps.items() for d in app.documents(key))
        for kind in listed:
            index.begin_listing(kind)
        for (kind, name), text in controller.documents.items():
            if kind in listed or text != before.get((kind, name)):
                index.put(kind, index.kinds[kind].decode(text))
        for kind, name in sorted(before.keys() - controller.documents.keys()):
            if kind not in listed:
                index.remove(kind, _NAMESPACE, name)
        for kind in listed:
            index.finish_listing(kind)
        return index.flush()
