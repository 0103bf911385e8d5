"""Builders of Kubernetes objects, and a resolver that takes them as the controller would."""

import json
from pathlib import Path

from protodns.config.loader import parse_settings
from protodns.sources.catalog import KINDS
from protodns.sources.index.source_index import SourceIndex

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


def make(key, name, notes=None, *, namespace="web", labels=None, **body):
    kind = KINDS[key]
    metadata = {"name": name, "annotations": notes or {}, "labels": labels or {}}
    if kind.namespaced:
        metadata["namespace"] = namespace
    version = f"{kind.group}/{kind.versions[0]}".lstrip("/")
    return {"key": key, "apiVersion": version, "kind": kind.kind, "metadata": metadata, **body}


def balanced(*targets):
    entries = [{"hostname" if t[-1].isalpha() else "ip": t} for t in targets]
    return {"loadBalancer": {"ingress": entries}}


def service(name, notes=None, *targets, namespace="web", labels=None, **spec):
    spec = {"type": "LoadBalancer", "clusterIP": "100.64.0.9", **spec}
    more = {"namespace": namespace, "labels": labels}
    return make("Service", name, notes, spec=spec, status=balanced(*targets), **more)


def headless(name, notes, **spec):
    spec = {"type": "ClusterIP", "clusterIP": "None", "selector": {"app": name}, **spec}
    return service(name, notes, **spec)


def node(name, internal=(), external=(), *, labels=None, notes=None, ready="True", **spec):
    addresses = [{"type": "InternalIP", "address": ip} for ip in internal]
    addresses += [{"type": "ExternalIP", "address": ip} for ip in external]
    status = {"addresses": addresses, "conditions": [{"type": "Ready", "status": ready}]}
    return make("Node", name, notes, labels=labels, spec=spec, status=status)


def pod(name, notes=None, *ips, on="", ready=True, phase="Running", host_ip="", **more):
    spec = {"nodeName": on, "hostNetwork": more.pop("host", True)}
    spec["hostname"] = more.pop("hostname", "")
    status = {
        "phase": phase,
        "hostIP": host_ip,
        "podIPs": [{"ip": ip} for ip in ips],
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    return make("Pod", name, notes, spec=spec, status=status, **more)


def endpoint(name, ip, *, ready=True, **more):
    backing = {"kind": "Pod", "name": name}
    return {"addresses": [ip], "conditions": {"ready": ready}, "targetRef": backing, **more}


def slice_of(owner, *endpoints, suffix="1", key="EndpointSlice", **more):
    labels = {"kubernetes.io/service-name": owner}
    return make(key, f"{owner}-{suffix}", labels=labels, endpoints=endpoints or None, **more)


def ingress(name, hosts, *targets, notes=None, **spec):
    spec["rules"] = [{"host": host} for host in hosts]
    return make("Ingress", name, notes, spec=spec, status=balanced(*targets))


def gateway(name, *addresses, listeners=({},), notes=None, namespace="web"):
    spec = {"listeners": [{"name": "l", "port": 80, "protocol": "HTTP", **x} for x in listeners]}
    status = {"addresses": [{"value": address} for address in addresses]}
    return make("Gateway", name, notes, namespace=namespace, spec=spec, status=status)


def route(hosts, *parents, key="HTTPRoute", accepted="True", notes=None):
    conditions = [{"type": "Accepted", "status": accepted}]
    status = {"parents": [{"parentRef": p, "conditions": conditions} for p in parents if accepted]}
    return make(key, "r", notes, spec={"hostnames": hosts, "parentRefs": parents}, status=status)


def istio_gateway(hosts, notes=None, namespace="web"):
    spec = {"selector": {"istio": "in"}, "servers": [{"hosts": hosts}]}
    return make("IstioGateway", "ig", notes, namespace=namespace, spec=spec)


def virtual_service(hosts, gateways, notes=None, **spec):
    return make("VirtualService", "vs", notes, spec={"hosts": hosts, "gateways": gateways, **spec})


def dns_endpoint(*entries, notes=None):
    endpoints = [
        {"dnsName": name, "recordType": kind, "targets": targets, **(more[0] if more else {})}
        for name, kind, targets, *more in entries
    ]
    return make("DNSEndpoint", "d", notes, spec={"endpoints": endpoints})


def decode(document):
    return KINDS[document["key"]].decode(json.dumps(document).encode())


class World:
    def __init__(self, *documents, unlisted=(), top=None, **controller):
        config = {"cluster": "c1.example.com", "controller": EVERYTHING | controller, **(top or {})}
        self.settings = parse_settings(config, Path())
        self.resolver = SourceIndex(self.settings)
        for document in documents:
            self.resolver.put(document["key"], decode(document))
        for kind in KINDS.keys() - set(unlisted):
            self.resolver.finish_listing(kind)
        self.resolver.flush()

    def put(self, *documents):
        for document in documents:
            self.resolver.put(document["key"], decode(document))
        return self.resolver.flush()

    def remove(self, document):
        metadata = document["metadata"]
        self.resolver.remove(document["key"], metadata.get("namespace", ""), metadata["name"])
        return self.resolver.flush()

    @property
    def wants(self):
        return [want for outcome in self.resolver.outcomes() for want in outcome.wants]

    @property
    def problems(self):
        return sorted(p for outcome in self.resolver.outcomes() for p in outcome.problems)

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
