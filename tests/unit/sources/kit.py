"""Builders of Kubernetes objects, and a source index that takes them as the controller would."""

import json
from pathlib import Path

from protodns.config.loader import parse_settings
from protodns.sources.catalog import KINDS
from protodns.sources.source_index import SourceIndex

EVERYTHING = {
    "sources": ["pod", "service", "ingress", "dnsendpoint", "gateway", "istio"],
    "annotations": ["kops", "external-dns"],
}
KOPS = "dns.alpha.kubernetes.io/"
EXT = "external-dns.kubernetes.io/"
ALPHA = "external-dns.alpha.kubernetes.io/"
OWN = "protodns.io/"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def ext(**values):
    return {EXT + key.replace("_", "-"): value for key, value in values.items()}


def make(key, name, annotations=None, *, namespace="web", labels=None, **body):
    kind = KINDS[key]
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    if kind.namespaced:
        metadata["namespace"] = namespace
    version = f"{kind.group}/{kind.versions[0]}".lstrip("/")
    return {"key": key, "apiVersion": version, "kind": kind.kind, "metadata": metadata, **body}


def balanced(*targets):
    entries = [{"hostname" if t[-1].isalpha() else "ip": t} for t in targets]
    return {"loadBalancer": {"ingress": entries}}


def service(name, annotations=None, *targets, namespace="web", labels=None, **spec):
    spec = {"type": "LoadBalancer", "clusterIP": "100.64.0.9", **spec}
    more = {"namespace": namespace, "labels": labels}
    return make("Service", name, annotations, spec=spec, status=balanced(*targets), **more)


def headless(name, annotations, **spec):
    spec = {"type": "ClusterIP", "clusterIP": "None", "selector": {"app": name}, **spec}
    return service(name, annotations, **spec)


def node(name, internal=(), external=(), *, labels=None, annotations=None, ready="True", **spec):
    addresses = [{"type": "InternalIP", "address": ip} for ip in internal]
    addresses += [{"type": "ExternalIP", "address": ip} for ip in external]
    status = {"addresses": addresses, "conditions": [{"type": "Ready", "status": ready}]}
    return make("Node", name, annotations, labels=labels, spec=spec, status=status)


def pod(name, annotations=None, *ips, on="", ready=True, phase="Running", host_ip="", **more):
    spec = {"nodeName": on, "hostNetwork": more.pop("host", True)}
    spec["hostname"] = more.pop("hostname", "")
    status = {
        "phase": phase,
        "hostIP": host_ip,
        "podIPs": [{"ip": ip} for ip in ips],
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    return make("Pod", name, annotations, spec=spec, status=status, **more)


def endpoint(name, ip, *, ready=True, **more):
    backing = {"kind": "Pod", "name": name}
    return {"addresses": [ip], "conditions": {"ready": ready}, "targetRef": backing, **more}


def slice_of(owner, *endpoints, suffix="1", key="EndpointSlice", **more):
    labels = {"kubernetes.io/service-name": owner}
    return make(key, f"{owner}-{suffix}", labels=labels, endpoints=endpoints or None, **more)


def ingress(name, hosts, *targets, annotations=None, **spec):
    spec["rules"] = [{"host": host} for host in hosts]
    return make("Ingress", name, annotations, spec=spec, status=balanced(*targets))


def gateway(name, *addresses, listeners=({},), annotations=None, namespace="web", **spec):
    spec["listeners"] = [{"name": "l", "port": 80, "protocol": "HTTP", **x} for x in listeners]
    status = {"addresses": [{"value": address} for address in addresses]}
    return make("Gateway", name, annotations, namespace=namespace, spec=spec, status=status)


def acceptance(verdict):
    return {"conditions": [{"type": "Accepted", "status": verdict}]}


def route(hosts, *parents, key="HTTPRoute", accepted="True", annotations=None):
    conditions = [{"type": "Accepted", "status": accepted}]
    status = {"parents": [{"parentRef": p, "conditions": conditions} for p in parents if accepted]}
    return make(
        key, "r", annotations, spec={"hostnames": hosts, "parentRefs": parents}, status=status
    )


def istio_gateway(hosts, annotations=None, namespace="web"):
    spec = {"selector": {"istio": "in"}, "servers": [{"hosts": hosts}]}
    return make("IstioGateway", "ig", annotations, namespace=namespace, spec=spec)


def virtual_service(hosts, gateways, annotations=None, **spec):
    return make(
        "VirtualService", "vs", annotations, spec={"hosts": hosts, "gateways": gateways, **spec}
    )


def dns_endpoint(*entries, annotations=None):
    endpoints = [
        {"dnsName": name, "recordType": kind, "targets": targets, **(more[0] if more else {})}
        for name, kind, targets, *more in entries
    ]
    return make("DNSEndpoint", "d", annotations, spec={"endpoints": endpoints})


def decode(document, kinds=KINDS):
    return kinds[document["key"]].decode(json.dumps(document).encode())


class World:
    def __init__(self, *documents, unlisted=(), top=None, **controller):
        config = {"cluster": "c1.example.com", "controller": EVERYTHING | controller, **(top or {})}
        self.settings = parse_settings(config, Path())
        self.index = SourceIndex(self.settings)
        for document in documents:
            self.index.put(document["key"], decode(document, self.index.kinds))
        for kind in KINDS.keys() - set(unlisted):
            self.index.finish_listing(kind)
        self.index.flush()

    def put(self, *documents):
        for document in documents:
            self.index.put(document["key"], decode(document, self.index.kinds))
        return self.index.flush()

    def remove(self, document):
        metadata = document["metadata"]
        self.index.remove(document["key"], metadata.get("namespace", ""), metadata["name"])
        return self.index.flush()

    @property
    def wants(self):
        return [want for result in self.index.results() for want in result.wants]

    @property
    def problems(self):
        return sorted(p for result in self.index.results() for p in result.problems)

    @property
    def reasons(self):
        """Each problem's reason and name, without the domain that all tests use."""
        return sorted((p.reason.value, short(p.name)) for p in self.problems)

    @property
    def records(self):
        """All values by name, without that domain."""
        found = {}
        for want in self.wants:
            found.setdefault(short(want.name), set()).update(want.values)
        return {name: sorted(values) for name, values in found.items()}


def short(name):
    return name.removesuffix(".example.com.")
