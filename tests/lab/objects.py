"""Kubernetes objects, with the status that a kubelet or a cloud controller would give them."""

import ipaddress


def node(name, internal=(), external=(), *, role=None, ready=True, annotations=None, labels=None):
    """`role` is "control-plane" or "node". `ready` may be "Unknown", as for an unreachable node."""
    addresses = [{"type": "InternalIP", "address": ip} for ip in _several(internal)]
    addresses += [{"type": "ExternalIP", "address": ip} for ip in _several(external)]
    roles = {f"node-role.kubernetes.io/{role}": ""} if role else {}
    return {
        **_head("Node", name, None, annotations, roles | (labels or {})),
        "status": {"addresses": addresses, "conditions": [_ready(ready)]},
    }


def pod(
    name,
    ip=(),
    *,
    node=None,
    namespace="default",
    host_network=False,
    ready=True,
    phase="Running",
    annotations=None,
    labels=None,
    **spec,
):
    """More keyword arguments go into the spec, in Kubernetes' spelling."""
    status = {"phase": phase, "conditions": [_ready(ready)]}
    if ips := _several(ip):
        status |= {"podIP": ips[0], "podIPs": [{"ip": address} for address in ips]}
    return {
        **_head("Pod", name, namespace, annotations, labels),
        "spec": {
            "containers": [{"name": "main", "image": "pause"}],
            "hostNetwork": host_network,
            **({"nodeName": node} if node else {}),
            **spec,
        },
        "status": status,
    }


def service(name, load_balancer=(), *, namespace="default", annotations=None, labels=None, **spec):
    """A LoadBalancer with those addresses or hostnames, unless the spec gives another `type`."""
    spec = {"type": "LoadBalancer", "ports": [{"name": "http", "port": 80}], **spec}
    if spec["type"] != "LoadBalancer":
        return {**_head("Service", name, namespace, annotations, labels), "spec": spec}
    return {
        **_head("Service", name, namespace, annotations, labels),
        "spec": {"allocateLoadBalancerNodePorts": False, **spec},  # there are only 2,768
        "status": load_balancer_status(load_balancer),
    }


def load_balancer_status(targets):
    return {"loadBalancer": {"ingress": [_ingress(target) for target in _several(targets)]}}


def custom_resource_definition(group, kind, plural, *versions):
    """A definition that takes any spec and has a status subresource."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == versions[0],
                    "schema": schema,
                    "subresources": {"status": {}},
                }
                for version in versions
            ],
        },
    }


def _head(kind, name, namespace, annotations, labels):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations, "labels": labels}
    return {"apiVersion": "v1", "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}}


def _ready(ready):
    return {"type": "Ready", "status": str(ready)}


def _several(value):
    return [value] if isinstance(value, str) else list(value)


def _ingress(target):
    try:
        ipaddress.ip_address(target)
    except ValueError:
        return {"hostname": target}
    return {"ip": target}
