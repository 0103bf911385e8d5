"""The objects as they are stored, and who must be read again when one changes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from protodns.model.desired import ObjectRef
from protodns.model.problems import Reason
from protodns.model.values import parse_target
from protodns.sources.hostspec import Resolved, SourceProblem, no_address
from protodns.sources.objects import KubeObject

T = TypeVar("T")
# A look-up: a kind and a namespace, which is empty for all, and then any name, or tag and value.
Query = tuple[str, ...]
_HOST = "host name"  # in place of a kind


class Store:
    def __init__(self) -> None:
        self._objects: dict[str, dict[str, dict[str, KubeObject]]] = defaultdict(dict)
        # Per kind, the tags that have been looked up, each with whether within one namespace.
        self._indexed: dict[str, set[tuple[str, bool]]] = defaultdict(set)
        self._tagged: dict[Query, set[ObjectRef]] = {}

    def get(self, source: ObjectRef) -> KubeObject | None:
        named = self._objects[source.kind].get(source.namespace)
        return named.get(source.name) if named else None

    def all(self, kind: str, namespace: str = "") -> Iterator[KubeObject]:
        spaces = self._objects[kind]
        for named in (spaces.get(namespace, {}),) if namespace else spaces.values():
            yield from named.values()

    def tagged(self, kind: str, namespace: str, key: str, value: str) -> list[KubeObject]:
        if (key, bool(namespace)) not in self._indexed[kind]:
            self._indexed[kind].add((key, bool(namespace)))
            for obj in self.all(kind):
                source = ObjectRef(kind, obj.metadata.namespace, obj.metadata.name)
                for query in self._tag_queries(source, obj):
                    self._tagged.setdefault(query, set()).add(source)
        sources = self._tagged.get((kind, namespace, key, value), ())
        found = sorted((source.namespace, source.name) for source in sources)
        return [self._objects[kind][space][name] for space, name in found]

    def set(self, source: ObjectRef, obj: KubeObject | None) -> None:
        """Store an object, or with None remove it."""
        named = self._objects[source.kind].setdefault(source.namespace, {})
        for query in self._tag_queries(source, named.pop(source.name, None)):
            self._tagged[query].discard(source)
            if not self._tagged[query]:
                del self._tagged[query]
        for query in self._tag_queries(source, obj):
            self._tagged.setdefault(query, set()).add(source)
        if obj is not None:
            named[source.name] = obj
        elif not named:
            del self._objects[source.kind][source.namespace]

    def queries(self, source: ObjectRef, obj: KubeObject | None) -> list[Query]:
        """The look-ups whose answer changes if `obj` replaces what is stored."""
        kind, namespace = source.kind, source.namespace
        tags = self._tag_queries(source, self.get(source)) + self._tag_queries(source, obj)
        return [(kind, ""), (kind, namespace), (kind, namespace, source.name), *tags]

    def _tag_queries(self, source: ObjectRef, obj: KubeObject | None) -> list[Query]:
        if obj is None or source.kind not in self._indexed:
            return []
        return [
            (source.kind, source.namespace if is_local else "", key, obj.tags[key])
            for key, is_local in self._indexed[source.kind]
            if key in obj.tags
        ]


class Dependencies:
    """A reader is an `ObjectRef`, or a shared computation, which in turn has readers of its own."""

    def __init__(self) -> None:
        # The objects whose result may have changed.
        self.dirty: set[ObjectRef] = set()
        self._readers: dict[Hashable, set[Hashable]] = {}
        self._reads: dict[Hashable, set[Hashable]] = {}
        self._results: dict[Hashable, Any] = {}
        self._reading: set[Hashable] | None = None

    def note(self, query: Hashable) -> None:
        """Record that the computation under way depends on this look-up."""
        if self._reading is not None:
            self._reading.add(query)

    def track(self, reader: Hashable, compute: Callable[..., T], *args: Any) -> T:
        reads: set[Hashable] = set()
        outer, self._reading = self._reading, reads
        try:
            return compute(*args)
        finally:
            self._reading = outer
            if reads or reader in self._reads:
                self._record(reader, reads)

    def share(self, key: Hashable, compute: Callable[..., T], *args: Any) -> T:
        """The result of a computation, which is made once for all readers until it is stale."""
        self.note(key)
        if key not in self._results:
            try:
                self._results[key] = self.track(key, compute, *args)
            except SourceProblem as problem:
                self._results[key] = problem.fresh()
        result: T = self._results[key]
        return result.throw() if isinstance(result, SourceProblem) else result

    def is_read(self, queries: Iterable[Hashable]) -> bool:
        return any(query in self._readers for query in queries)

    def changed(self, queries: Iterable[Hashable]) -> None:
        for query in queries:
            for reader in self._readers.pop(query, ()):
                if isinstance(reader, ObjectRef):
                    self.dirty.add(reader)
                else:
                    self.forget(reader)
                    self.changed((reader,))

    def kind_changed(self, kind: str) -> None:
        self.changed([q for q in self._readers if isinstance(q, tuple) and q[0] == kind])

    def forget(self, reader: Hashable) -> None:
        self._results.pop(reader, None)
        self._record(reader, set())

    def _record(self, reader: Hashable, reads: set[Hashable]) -> None:
        before = self._reads.pop(reader, set())
        if reads:
            self._reads[reader] = reads
        for query in reads:
            self._readers.setdefault(query, set()).add(reader)
        for query in before - reads:
            readers = self._readers.get(query, set())
            readers.discard(reader)
            if not readers:
                self._readers.pop(query, None)
                if query in self._results:
                    self.forget(query)


class HostAnswers:
    """The host names that sources resolve, each with its latest answer if there is one."""

    def __init__(self, dependencies: Dependencies) -> None:
        self._dependencies = dependencies
        self._hosts: dict[str, Resolved | None] = {}

    def resolved(self, targets: tuple[str, ...]) -> list[str]:
        """The same, with each host name's addresses in its place."""
        answers: list[Resolved | None] = []
        for kind, value in map(parse_target, targets):
            if kind == "CNAME":
                self._dependencies.note((_HOST, value))
            answers.append(self._hosts.setdefault(value, None) if kind == "CNAME" else (value,))
        addresses: list[str] = []
        for answer in answers:
            if answer is None:
                message = "its load balancer's host name has not been looked up yet"
                raise SourceProblem(Reason.SOURCE_UNAVAILABLE, message)
            if isinstance(answer, str):
                raise no_address(answer)
            addresses += answer
        return addresses

    def needed(self) -> dict[str, Resolved | None]:
        """Call it only while no object waits to be read."""
        is_read = self._dependencies.is_read
        self._hosts = {h: answer for h, answer in self._hosts.items() if is_read([(_HOST, h)])}
        return self._hosts

    def set_answer(self, host: str, answer: Resolved) -> None:
        if self._hosts.get(host) != answer:
            self._hosts[host] = answer
            self._dependencies.changed([(_HOST, host)])
