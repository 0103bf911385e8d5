"""How a source sees other objects. Every look-up is noted, and unknown is never empty."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from protodns.model.desired import ObjectRef
from protodns.model.problems import Reason
from protodns.model.text import printable
from protodns.sources.annotations import Annotations
from protodns.sources.hostspec import SourceProblem
from protodns.sources.index.dependencies import Dependencies
from protodns.sources.index.store import Store
from protodns.sources.objects import KubeObject, Undecodable
from protodns.sources.rules import Rules

T = TypeVar("T")
K = TypeVar("K", bound=KubeObject)


class Cluster:
    def __init__(self, rules: Rules, store: Store, dependencies: Dependencies) -> None:
        self.rules = rules
        # The kinds that were looked into.
        self.demanded: set[str] = set()
        self._store = store
        self._dependencies = dependencies
        # Per kind and listed namespace, why it is unavailable; empty if it is not.
        self._states: dict[str, dict[str, str]] = {}

    def set_state(self, kind: str, namespace: str, why_unavailable: str) -> None:
        states = self._states.setdefault(kind, {})
        if states.get(namespace) != why_unavailable:
            states[namespace] = why_unavailable
            self._dependencies.kind_changed(kind)

    def why_unavailable(self, kind: str, namespace: str) -> str:
        states = self._states.get(kind) or {}
        if "" in states or namespace:
            return states.get(namespace, states.get("", "they have not been listed yet"))
        spaces = self.rules.settings.namespaces or ("",)
        return max(states.get(space, "they have not been listed yet") for space in spaces)

    def notes(self, obj: KubeObject) -> Annotations:
        return self.rules.annotation_parser.notes(obj.metadata.annotations)

    def find(self, struct: type[K], namespace: str, name: str) -> K | None:
        kind = self._open(struct, namespace, name)
        obj = self._store.get(kind, namespace, name)
        return None if obj is None else _readable(struct, obj)

    def get(self, struct: type[K], namespace: str, name: str) -> K:
        """An object that must exist."""
        if (obj := self.find(struct, namespace, name)) is None:
            raise SourceProblem(
                Reason.BROKEN_REFERENCE,
                f"it refers to {_shown(struct, namespace, name)}, which does not exist; "
                "create it or correct the reference",
            )
        return obj

    def all(self, struct: type[K]) -> list[K]:
        kind = struct.__name__
        self._dependencies.note((kind,))
        self._check(kind, "")
        objects = sorted(self._store.all(kind), key=lambda obj: obj.metadata.name)
        return [_readable(struct, obj) for obj in objects]

    def tagged(self, struct: type[K], namespace: str, tags: dict[str, str]) -> list[K]:
        """The objects that have all of these tags. The empty namespace stands for all."""
        key = min(tags)
        kind = self._open(struct, namespace, key, tags[key])
        return [
            _readable(struct, obj)
            for obj in self._store.tagged(kind, namespace, key, tags[key])
            if tags.items() <= obj.tags.items()
        ]

    def shared(self, compute: Callable[..., T], *args: Hashable) -> T:
        """`compute(self, *args)`, worked out once however many objects ask."""
        return self._dependencies.share((compute, args), compute, self, *args)

    def _open(self, struct: type[KubeObject], namespace: str, *terms: str) -> str:
        kind = struct.__name__
        if not self.rules.reads_namespace(namespace):
            raise SourceProblem(
                Reason.BROKEN_REFERENCE,
                f"it refers to the namespace {printable(namespace)}, which is not read; "
                "add it to controller.namespaces",
            )
        self._dependencies.note((kind, namespace, *terms))
        self._check(kind, namespace)
        return kind

    def _check(self, kind: str, namespace: str) -> None:
        self.demanded.add(kind)
        if why := self.why_unavailable(kind, namespace):
            raise SourceProblem(
                Reason.SOURCE_UNAVAILABLE, f"it depends on {kind} objects, but {why}"
            )


def _shown(struct: type[KubeObject], namespace: str, name: str) -> str:
    return printable(str(ObjectRef(struct.__name__, namespace, name)))


def label_of(obj: KubeObject) -> str:
    """An object that a look-up gave, as `Kind/namespace/name`."""
    return _shown(type(obj), obj.metadata.namespace, obj.metadata.name)


def _readable(struct: type[K], obj: KubeObject) -> K:
    if isinstance(obj, struct):
        return obj
    assert isinstance(obj, Undecodable)
    shown = _shown(struct, obj.metadata.namespace, obj.metadata.name)
    raise SourceProblem(
        Reason.BROKEN_REFERENCE, f"it depends on {shown}, which is invalid; mend that"
    )
