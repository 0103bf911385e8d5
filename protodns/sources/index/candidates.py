"""The hosts that the cluster says run an API server."""

from collections.abc import Collection, Iterable, Iterator

from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.desired import Candidate
from protodns.model.values import family_of
from protodns.sources.annotations import KOPS_KEYS, canonical, split_list
from protodns.sources.index.store import Store
from protodns.sources.kinds._endpoints import Endpoints, EndpointSlice
from protodns.sources.kinds.node import Node, of_families, valid_ips
from protodns.sources.kinds.pod import Pod

SYSTEM_NAMESPACE = "kube-system"
CANDIDATE_KINDS = frozenset({"Node", "ApiEndpointSlice", "ApiEndpoints"})

_API_ROLES = ("master", "control-plane", "api-server")


def find_candidates(store: Store, settings: Settings) -> list[Candidate]:
    """One candidate for each host, with at most one internal address of each family."""
    nodes = {n.metadata.name: n for n in store.all("Node") if isinstance(n, Node)}
    node_of = {ip: name for name in sorted(nodes) for ip in nodes[name].ips("InternalIP")}
    by_pods: dict[str, list[str]] = {}
    nodeless: set[tuple[str, ...]] = set()
    for pod in _api_pods(store, ControlPlaneNames(settings.cluster)):
        ips = pod.ips(nodes.get(pod.spec.node_name))
        if ips and ips[0] in node_of:
            by_pods.setdefault(node_of[ips[0]], []).extend(ips)
        else:
            # Its Node is gone or has moved, so that Node's other addresses are not this host's.
            nodeless.add(tuple(ips))
    serving = set(_endpoint_ips(store))
    nodeless |= {(ip,) for ip in serving.difference(node_of, *nodeless)}

    families = settings.bootstrap.families if settings.bootstrap else ("ipv4", "ipv6")
    candidates = {Candidate(_one_per_family(ips, families)) for ips in nodeless}
    confirmed = {node_of[ip] for ip in serving if ip in node_of}
    for name, node in nodes.items():
        if name in by_pods or name in confirmed or node.role in _API_ROLES:
            ips = by_pods.get(name) or sorted(
                node.ips("InternalIP"), key=lambda ip: ip not in serving
            )
            external = tuple(sorted(set(of_families(node.ips("ExternalIP"), families))))
            candidates.add(Candidate(_one_per_family(ips, families), external, name))
    return sorted(candidate for candidate in candidates if candidate.internal)


def _api_pods(store: Store, names: ControlPlaneNames) -> Iterator[Pod]:
    wanted = {names.api_internal, names.api_external}
    for pod in sorted(store.all("Pod", SYSTEM_NAMESPACE), key=lambda pod: pod.metadata.name):
        listed = [pod.metadata.annotations.get(key, "") for key in KOPS_KEYS]
        named = map(canonical, split_list(",".join(listed)))
        if isinstance(pod, Pod) and pod.spec.host_network and not wanted.isdisjoint(named):
            yield pod


def _endpoint_ips(store: Store) -> Iterator[str]:
    for part in store.all("ApiEndpointSlice"):
        if isinstance(part, EndpointSlice):
            yield from valid_ips(ip for endpoint in part.endpoints for ip in endpoint.addresses[:1])
    for whole in store.all("ApiEndpoints"):
        if isinstance(whole, Endpoints):
            yield from valid_ips(entry.ip for subset in whole.subsets for entry in subset.addresses)


def _one_per_family(ips: Iterable[str], families: Collection[str]) -> tuple[str, ...]:
    first = {family_of(ip): ip for ip in reversed(of_families(ips, families))}
    return tuple(sorted(first.values()))
