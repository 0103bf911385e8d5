"""Keeps every object's outcome current, at a cost that depends only on what changed."""

from collections.abc import Hashable

from protodns.config.settings import Settings
from protodns.model.desired import Candidate, ObjectRef, SourceResult
from protodns.sources.catalog import SOURCE_OF_KIND, starting_kinds
from protodns.sources.cluster import Cluster
from protodns.sources.index.candidates import CANDIDATE_KINDS, SYSTEM_NAMESPACE, find_candidates
from protodns.sources.index.dependencies import Dependencies
from protodns.sources.index.reading import ANNOTATED_KINDS, Reading
from protodns.sources.index.store import Store
from protodns.sources.index.transform import slim
from protodns.sources.objects import KubeObject, Undecodable
from protodns.sources.rules import Rules

# The kinds that describe a Service's back ends.
_ENDPOINT_KINDS = frozenset({"EndpointSlice", "Pod"})


class SourceIndex:
    """Not thread-safe. Kinds are the keys of `KINDS`, and objects are as their `decode` gives."""

    def __init__(self, settings: Settings) -> None:
        self.rules = Rules(settings)
        self._settings = settings
        self._store = Store()
        self._dependencies = Dependencies()
        self._cluster = Cluster(self.rules, self._store, self._dependencies)
        self._starting = starting_kinds(settings)
        self._asking: set[ObjectRef] = set()
        self._outcomes: dict[ObjectRef, SourceResult] = {}
        # Per listing under way, the stored objects that it has not yet shown.
        self._unseen: dict[tuple[str, str], set[ObjectRef]] = {}
        self._deferred: dict[ObjectRef, KubeObject | None] = {}
        self._candidates: list[Candidate] | None = None

    def put(self, kind: str, obj: KubeObject) -> None:
        namespace = obj.metadata.namespace
        asks = self._asks(kind, obj)
        kept = None
        if self.rules.reads_namespace(namespace) or _nominates(kind, namespace):
            kept = slim(kind, obj, self.rules, asks=asks)
        metadata = (obj if kept is None else kept).metadata
        source = ObjectRef(kind, metadata.namespace, metadata.name)
        for scope in ("", namespace):
            if unseen := self._unseen.get((kind, scope)):
                unseen.discard(source)
        self._update(source, kept, asks)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        self._update(ObjectRef(kind, namespace, name), None, False)

    def begin_listing(self, kind: str, namespace: str = "") -> None:
        """All objects of a kind follow: those of one namespace, or of the whole cluster."""
        stored = (obj.metadata for obj in self._store.all(kind, namespace))
        self._unseen[kind, namespace] = {ObjectRef(kind, m.namespace, m.name) for m in stored} | {
            source
            for source in self._deferred
            if source.kind == kind and namespace in ("", source.namespace)
        }

    def finish_listing(self, kind: str, namespace: str = "") -> None:
        """Drop what the listing did not show. From now on an absent object does not exist."""
        for source in self._unseen.pop((kind, namespace), ()):
            self._update(source, None, False)
        self._cluster.set_state(kind, namespace, "")

    def fail(self, kind: str, why: str, namespace: str = "") -> None:
        """The kind is unknown until its next listing. Its objects stay; references to it fail."""
        self._unseen.pop((kind, namespace), None)
        self._cluster.set_state(kind, namespace, f"they cannot be read: {why}")

    def release_endpoints(self) -> None:
        """Let the endpoint changes take effect that `endpointEvents: false` held back."""
        deferred, self._deferred = self._deferred, {}
        for source, obj in deferred.items():
            self._apply(source, obj, self._queries(source, obj))

    def flush(self) -> list[SourceResult]:
        """The outcomes that changed since the last call."""
        dirty, self._dependencies.dirty = self._dependencies.dirty, set()
        changed = []
        for source in dirty:
            outcome = self._evaluate(source)
            if outcome.wants or outcome.problems:
                if outcome != self._outcomes.get(source):
                    self._outcomes[source] = outcome
                    changed.append(outcome)
            elif self._outcomes.pop(source, None):
                changed.append(outcome)
        return changed

    def outcomes(self) -> list[SourceResult]:
        """All that hold a want or a problem, as of the last `flush`."""
        return list(self._outcomes.values())

    def needed_kinds(self) -> set[str]:
        """The kinds that the settings need, and those that a reference has led to."""
        return self._starting | self._cluster.demanded

    def candidates(self) -> list[Candidate]:
        if self._candidates is None:
            self._candidates = find_candidates(self._store, self._settings)
        return self._candidates

    def uid(self, source: ObjectRef) -> str:
        """The UID of an object that has an outcome."""
        obj = self._store.get(source.kind, source.namespace, source.name)
        return obj.metadata.uid if obj else ""

    def reading(self, kind: str, obj: KubeObject) -> Reading:
        """A pass over an object against the cluster as it is, which changes no outcome."""
        source = ObjectRef(kind, obj.metadata.namespace, obj.metadata.name)
        return Reading(source, obj, self._cluster)

    def _asks(self, kind: str, obj: KubeObject) -> bool:
        if kind not in SOURCE_OF_KIND:
            return isinstance(obj, Undecodable)
        if kind in ANNOTATED_KINDS and not isinstance(obj, Undecodable):
            annotations = obj.metadata.annotations
            if not annotations or not self.rules.annotation_parser.has_names(annotations):
                return False
        return not self.rules.why_filtered(kind, obj)

    def _update(self, source: ObjectRef, obj: KubeObject | None, asks: bool) -> None:
        asked = source in self._asking
        self._deferred.pop(source, None)
        if asks == asked and obj == self._store.get(source.kind, source.namespace, source.name):
            return
        queries = self._queries(source, obj)
        if asks or asked:
            self._dependencies.dirty.add(source)
            (self._asking.add if asks else self._asking.discard)(source)
        elif self._can_wait(source) and self._dependencies.is_read(queries):
            self._deferred[source] = obj
            return
        self._apply(source, obj, queries)

    def _can_wait(self, source: ObjectRef) -> bool:
        return (
            not self.rules.settings.endpoint_events
            and source.kind in _ENDPOINT_KINDS
            and not self._cluster.why_unavailable(source.kind, source.namespace)
        )

    def _queries(self, source: ObjectRef, obj: KubeObject | None) -> list[Hashable]:
        """The look-ups whose answer changes if `obj` replaces what is stored."""
        if source.kind not in self._cluster.demanded:
            return []
        old = self._store.get(source.kind, source.namespace, source.name)
        return [q for one in (old, obj) if one for q in self._store.queries(source.kind, one)]

    def _apply(self, source: ObjectRef, obj: KubeObject | None, queries: list[Hashable]) -> None:
        self._store.set(source.kind, source.namespace, source.name, obj)
        self._dependencies.changed(queries)
        if _nominates(source.kind, source.namespace):
            self._candidates = None

    def _evaluate(self, source: ObjectRef) -> SourceResult:
        obj = self._store.get(source.kind, source.namespace, source.name)
        if obj is None or source not in self._asking:
            self._dependencies.forget(source)
            return SourceResult(source)
        return self._dependencies.track(source, Reading(source, obj, self._cluster).outcome)


def _nominates(kind: str, namespace: str) -> bool:
    return kind in CANDIDATE_KINDS or (kind == "Pod" and namespace == SYSTEM_NAMESPACE)
