"""The objects, by kind, namespace and name, and by the tags that sources look up."""

from collections.abc import Hashable, Iterator

from protodns.sources.catalog import KINDS
from protodns.sources.objects import KubeObject

# The names of the objects that have a tag, by its value and their namespace.
_Index = dict[str, dict[str, set[str]]]


class Store:
    def __init__(self) -> None:
        self._objects: dict[str, dict[str, dict[str, KubeObject]]] = {kind: {} for kind in KINDS}
        # Per kind and tag key. An index is built at the first look-up of its key.
        self._indexes: dict[str, dict[str, _Index]] = {kind: {} for kind in KINDS}

    def get(self, kind: str, namespace: str, name: str) -> KubeObject | None:
        named = self._objects[kind].get(namespace)
        return named.get(name) if named else None

    def all(self, kind: str, namespace: str = "") -> Iterator[KubeObject]:
        spaces = self._objects[kind]
        for named in (spaces.get(namespace, {}),) if namespace else spaces.values():
            yield from named.values()

    def tagged(self, kind: str, namespace: str, key: str, value: str) -> list[KubeObject]:
        index = self._indexes[kind].get(key)
        if index is None:
            index = self._indexes[kind][key] = {}
            for obj in self.all(kind):
                _add(index, key, obj)
        spaces = index.get(value, {})
        return [
            self._objects[kind][space][name]
            for space in ((namespace,) if namespace else sorted(spaces))
            for name in sorted(spaces.get(space, ()))
        ]

    def set(self, kind: str, namespace: str, name: str, obj: KubeObject | None) -> None:
        """Store an object, or with None remove it."""
        named = self._objects[kind].setdefault(namespace, {})
        old = named.pop(name, None)
        if obj is not None:
            named[name] = obj
        elif not named:
            del self._objects[kind][namespace]
        for key, index in self._indexes[kind].items():
            if old is not None:
                _discard(index, key, old)
            if obj is not None:
                _add(index, key, obj)

    def queries(self, kind: str, obj: KubeObject) -> list[Hashable]:
        """The look-ups, as `TrackedCluster` records them, whose answer holds this object."""
        namespace = obj.metadata.namespace
        queries: list[Hashable] = [
            (kind, ""),
            (kind, namespace),
            (kind, namespace, obj.metadata.name),
        ]
        for key in self._indexes[kind]:
            if (value := obj.tags.get(key)) is not None:
                queries += (kind, namespace, key, value), (kind, "", key, value)
        return queries


def _add(index: _Index, key: str, obj: KubeObject) -> None:
    if (value := obj.tags.get(key)) is not None:
        index.setdefault(value, {}).setdefault(obj.metadata.namespace, set()).add(obj.metadata.name)


def _discard(index: _Index, key: str, obj: KubeObject) -> None:
    if (value := obj.tags.get(key)) is not None:
        spaces, namespace = index[value], obj.metadata.namespace
        spaces[namespace].discard(obj.metadata.name)
        if not spaces[namespace]:
            del spaces[namespace]
        if not spaces:
            del index[value]
