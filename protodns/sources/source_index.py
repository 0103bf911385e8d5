"""Keeps every object's result, and the API servers' hosts, current at the cost of what changed."""

import sys
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from protodns.config.bootstrap import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.desired import Candidate, ObjectRef, SourceResult
from protodns.model.values import family_of
from protodns.sources.annotations import KOPS_KEYS, canonical, split_list
from protodns.sources.catalog import SOURCE_OF_KIND, configured_kinds, starting_kinds
from protodns.sources.declaration import Cluster
from protodns.sources.kinds.node import Node, of_families, valid_ips
from protodns.sources.kinds.pod import Pod
from protodns.sources.kinds.service import Endpoints, EndpointSlice
from protodns.sources.objects import EMPTY, KubeObject, Metadata, Undecodable
from protodns.sources.reading import Reading
from protodns.sources.rules import Rules
from protodns.sources.store import Store

SYSTEM_NAMESPACE = "kube-system"
CANDIDATE_KINDS = frozenset({"Node", "ApiEndpointSlice", "ApiEndpoints"})

_API_ROLES = ("master", "control-plane", "api-server")
# The kinds that describe a Service's back ends.
_ENDPOINT_KINDS = frozenset({"EndpointSlice", "Endpoints", "Pod"})


def find_candidates(store: Store, settings: Settings) -> list[Candidate]:
    """One candidate for each host, with at most one internal address of each family."""
    nodes = {n.metadata.name: n for n in store.all("Node") if isinstance(n, Node)}
    node_of = {ip: name for name in sorted(nodes) for ip in nodes[name].ips("InternalIP")}
    by_pods: dict[str, list[str]] = {}
    nodeless: set[tuple[str, ...]] = set()
    for pod in _api_pods(store, settings.names):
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


class SourceIndex:
    """Not thread-safe. Kinds are the keys of `kinds`, and objects are as their `decode` gives."""

    def __init__(self, settings: Settings) -> None:
        self.kinds = configured_kinds(settings)
        self.rules = Rules(settings, SOURCE_OF_KIND)
        self._settings = settings
        self.cluster = Cluster(self.kinds, self.rules)
        self._store, self._dependencies = self.cluster.store, self.cluster.dependencies
        self._starting = starting_kinds(settings)
        self.publishing: set[ObjectRef] = set()
        self._results: dict[ObjectRef, SourceResult] = {}
        # The publishing objects that have been read since somebody last emptied this.
        self.reread: set[ObjectRef] = set()
        # Per listing under way, the stored objects that it has not yet shown.
        self._unseen: dict[tuple[str, str], set[ObjectRef]] = {}
        self._deferred: dict[ObjectRef, KubeObject | None] = {}
        self._candidates: list[Candidate] | None = None

    def put(self, kind: str, obj: KubeObject) -> None:
        namespace = obj.metadata.namespace
        publishes = self._publishes(kind, obj)
        kept = None
        if self.rules.reads_namespace(kind, namespace) or _affects_candidates(kind, namespace):
            kept = self._trimmed(kind, obj, publishes)
        metadata = (obj if kept is None else kept).metadata
        source = ObjectRef(kind, metadata.namespace, metadata.name)
        for scope in ("", namespace) if self._unseen else ():
            if unseen := self._unseen.get((kind, scope)):
                unseen.discard(source)
        self._update(source, kept, publishes)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        self._update(ObjectRef(kind, namespace, name), None, False)

    def begin_listing(self, kind: str, namespace: str = "") -> None:
        """All objects of a kind follow: those of one namespace, or of the whole cluster."""
        stored = (obj.metadata for obj in self._store.all(kind, namespace))
        waiting = {s for s in self._deferred if s.kind == kind and namespace in ("", s.namespace)}
        unseen = {ObjectRef(kind, metadata.namespace, metadata.name) for metadata in stored}
        self._unseen[kind, namespace] = unseen | waiting

    def finish_listing(self, kind: str, namespace: str = "") -> None:
        """Drop what the listing did not show. From now on an absent object does not exist."""
        for source in self._unseen.pop((kind, namespace), ()):
            self._update(source, None, False)
        self.cluster.set_state(kind, namespace, "")

    def fail(self, kind: str, why: str, namespace: str = "") -> None:
        """Until the next listing, the kind's objects stay and references to them fail."""
        self._unseen.pop((kind, namespace), None)
        self.cluster.set_state(kind, namespace, f"they cannot be read: {why}")

    def release_endpoints(self) -> None:
        """Apply the endpoint changes that `endpointEvents: false` held back."""
        deferred, self._deferred = self._deferred, {}
        for source, obj in deferred.items():
            self._apply(source, obj)

    def flush(self) -> list[SourceResult]:
        """The results that changed since the last call."""
        return [result for _, result in self.changes()]

    def changes(self) -> list[tuple[SourceResult | None, SourceResult]]:
        """As `flush`, with each result after the one that it replaces."""
        dirty, self._dependencies.dirty = self._dependencies.dirty, set()
        changed = []
        for source in dirty:
            before, result = self._results.get(source), self._evaluate(source)
            if result.wants or result.problems or result.faults:
                if result != before:
                    self._results[source] = result
                    changed.append((before, result))
            elif self._results.pop(source, None):
                changed.append((before, result))
        return changed

    def results(self) -> list[SourceResult]:
        """All that hold a desired record or a problem, as of the last `flush`."""
        return list(self._results.values())

    def needed_kinds(self) -> set[str]:
        """The kinds that the settings need, and those that a reference has led to."""
        return self._starting | self.cluster.demanded

    def candidates(self) -> list[Candidate]:
        if self._candidates is None:
            self._candidates = find_candidates(self._store, self._settings)
        return self._candidates

    def latest(self, source: ObjectRef) -> tuple[KubeObject, SourceResult] | None:
        """An object that may publish names, and its result as of the last `flush`."""
        obj = self._store.get(source)
        if obj is None or source not in self.publishing:
            return None
        return obj, self._results.get(source) or SourceResult(source)

    def uid(self, source: ObjectRef) -> str:
        """The UID of an object that has a result."""
        obj = self._store.get(source)
        return obj.metadata.uid if obj else ""

    def why_filtered(self, kind: str, obj: KubeObject) -> str:
        """The setting that keeps an object from publishing names, if any."""
        return self.rules.why_filtered(kind, obj) or self.kinds[kind].why_off(self.rules.settings)

    def _publishes(self, kind: str, obj: KubeObject) -> bool:
        if kind not in SOURCE_OF_KIND:
            return isinstance(obj, Undecodable)
        needs_names = self.kinds[kind].annotated_only and not obj.metadata.templated
        if needs_names and not isinstance(obj, Undecodable):
            annotations = obj.metadata.annotations
            named = annotations and self.rules.annotation_parser.has_names(annotations)
            if not (named or (kind == "Pod" and self.rules.settings.pod_domain)):
                return False
        return not self.why_filtered(kind, obj)

    def _trimmed(self, key: str, obj: KubeObject, publishes: bool) -> KubeObject | None:
        """The object without what nothing reads, or None if nothing reads it at all."""
        kind, rules, given = self.kinds[key], self.rules, obj.metadata
        metadata = Metadata(
            given.name,
            sys.intern(given.namespace),
            (kind.labels and given.labels and kind.labels(given.labels, rules)) or EMPTY,
            (given.annotations and rules.annotation_parser.relevant(given.annotations)) or EMPTY,
            sys.intern(given.creation_timestamp) if publishes else "",
            given.deletion_timestamp,
            given.uid if publishes else "",
            templated=given.templated if publishes else None,
        )
        if kind.transform and not isinstance(obj, Undecodable):
            return kind.transform(obj, metadata, rules)
        return replace(obj, metadata=metadata)

    def _update(self, source: ObjectRef, obj: KubeObject | None, publishes: bool) -> None:
        published = source in self.publishing
        self._deferred.pop(source, None)
        if publishes == published and obj == self._store.get(source):
            return
        if publishes or published:
            self._dependencies.dirty.add(source)
            (self.publishing.add if publishes else self.publishing.discard)(source)
        elif self._can_wait(source, obj):
            self._deferred[source] = obj
            return
        self._apply(source, obj)

    def _can_wait(self, source: ObjectRef, obj: KubeObject | None) -> bool:
        return (
            not self.rules.settings.endpoint_events
            and source.kind in _ENDPOINT_KINDS
            and not self.cluster.why_unavailable(source.kind, source.namespace)
            and self._dependencies.is_read(self._store.queries(source, obj))
        )

    def _apply(self, source: ObjectRef, obj: KubeObject | None) -> None:
        if source.kind in self.cluster.demanded:
            self._dependencies.changed(self._store.queries(source, obj))
        self._store.set(source, obj)
        if _affects_candidates(source.kind, source.namespace):
            self._candidates = None

    def _evaluate(self, source: ObjectRef) -> SourceResult:
        obj = self._store.get(source)
        if obj is None or source not in self.publishing:
            self._dependencies.forget(source)
            self.reread.discard(source)
            return SourceResult(source)
        self.reread.add(source)
        return self._dependencies.track(source, Reading(source, obj, self.cluster).result)


def _affects_candidates(kind: str, namespace: str) -> bool:
    return kind in CANDIDATE_KINDS or (kind == "Pod" and namespace == SYSTEM_NAMESPACE)
