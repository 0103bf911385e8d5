"""The objects that the contenders are given. Each kind is numbered from 0."""

from tests.bench.zone import ZONE
from tests.lab.objects import load_balancer_status, node, pod, service

KOPS_EXTERNAL = "dns.alpha.kubernetes.io/external"
KOPS_INTERNAL = "dns.alpha.kubernetes.io/internal"
_EXTERNAL_DNS = "external-dns.kubernetes.io/hostname"
_STARTED = "2026-01-01T00:00:00Z"


def serial(number):
    return f"n{number:06}"


def hostname(number):
    return f"web-{serial(number)}.{ZONE}"


def own_zone(number):
    return f"{serial(number)}.{ZONE}"


def hostname_in_own_zone(number):
    """Until that zone is added, the name belongs in its parent."""
    return f"web.{own_zone(number)}"


def balancer_address(number):
    return f"10.{100 + number // 22_500}.{100 + number // 150 % 150}.{100 + number % 150}"


def balancer(number, naming=hostname, **spec):
    """It asks for its name in both dialects. Each contender reads one."""
    return service(
        f"web-{serial(number)}",
        balancer_address(number),
        annotations=dict.fromkeys((KOPS_EXTERNAL, _EXTERNAL_DNS), naming(number)),
        selector={"app": f"web-{serial(number)}"},
        **spec,
    )


def tenant_names(count):
    """They are short, as an object's annotations may hold only 256 KiB."""
    return [f"t{number}.{ZONE}" for number in range(count)]


def tenant(names, address, annotations=(KOPS_EXTERNAL, _EXTERNAL_DNS)):
    """One Service, in a namespace of its own, that asks for all these names."""
    asked = dict.fromkeys(annotations, ",".join(names))
    return service("tenant", address, namespace="tenant", annotations=asked)


def named_node(number):
    """It has a DNS name as its own name, and only an internal address."""
    return node(hostname(number), balancer_address(number), role="node")


def ingress(number, namespace, host, address):
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": f"web-{serial(number)}", "namespace": namespace},
        "spec": {"rules": [{"host": host}]},
        "status": load_balancer_status(address),
    }


def headless(number, namespace, members):
    """A headless Service and its EndpointSlice. `members` maps hostnames to addresses."""
    name, asked = f"web-{serial(number)}", {_EXTERNAL_DNS: hostname(number)}
    labels = {"kubernetes.io/service-name": name}
    endpoint_slice = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [
            {"hostname": member, "addresses": [address], "conditions": {"ready": True}}
            for member, address in members.items()
        ],
    }
    spec = {"type": "ClusterIP", "clusterIP": "None"}
    return service(name, namespace=namespace, annotations=asked, **spec), endpoint_slice


def node_port(number):
    annotations = {KOPS_EXTERNAL: hostname(number)}
    return service(f"web-{serial(number)}", type="NodePort", annotations=annotations)


def busy_pod(number):
    """A Deployment's pod with a sidecar, and with no annotation that asks for a name."""
    containers = [_container(name) for name in ("app", "proxy")]
    document = pod(
        f"shop-7d9c6b5f4-{serial(number)}",
        "100.96.1.2",
        node="worker-0",
        labels={"app.kubernetes.io/name": "shop", "pod-template-hash": "7d9c6b5f4", "tier": "web"},
        annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        containers=containers,
        volumes=[{"name": "settings", "configMap": {"name": "shop"}}],
    )
    document["status"] |= {
        "hostIP": "10.1.0.1",
        "startTime": _STARTED,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": _STARTED}
            for kind in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
        ],
        "containerStatuses": [_running(container) for container in containers],
    }
    return document


def _container(name):
    return {
        "name": name,
        "image": f"registry.example.com/shop/{name}:1.42.0",
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(4)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/shop"}],
    }


def _running(container):
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{'5e' * 32}",
        "containerID": f"containerd://{'c4' * 32}",
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": _STARTED}},
    }
