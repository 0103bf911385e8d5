"""`controller.namespaceQuota`: how many names each namespace may have."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from protodns.model.desired import DesiredRecord, SourceResult
from protodns.model.problems import Problem, Reason


def oldest_first(results: Iterable[SourceResult]) -> list[SourceResult]:
    """An order that is the same after every restart."""
    return sorted(results, key=lambda r: (r.wants[0].created if r.wants else "", r.source.name))


class _Names:
    """One namespace's. The published and the admitted ones together fill its quota."""

    def __init__(self) -> None:
        self.published: set[str] = set()
        self.admitted: dict[str, None] = {}
        self.waiting: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self.published) + len(self.admitted)


class NamespaceQuota:
    """Names that are published count first, and then the others in the order of their asking."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._names: dict[str, _Names] = {}

    def __bool__(self) -> bool:
        return bool(self._limits)

    def add(self, namespace: str, name: str) -> None:
        limit = self._limit(namespace)
        if limit is None:
            return
        names = self._names.setdefault(namespace, _Names())
        if name not in names.published and name not in names.admitted and name not in names.waiting:
            (names.admitted if len(names) < limit else names.waiting)[name] = None

    def remove(self, namespace: str, name: str) -> None:
        """Its place stays free until `refill`, so that an object can rename itself into it."""
        if (names := self._names.get(namespace)) is not None:
            names.published.discard(name)
            names.admitted.pop(name, None)
            names.waiting.pop(name, None)

    def refill(self, namespace: str) -> list[str]:
        """Admit waiting names to the places that are free, and return them."""
        names, admitted = self._names.get(namespace, _Names()), []
        while names.waiting and len(names) < (self._limit(namespace) or 0):
            admitted.append(names.waiting.popitem(last=False)[0])
            names.admitted[admitted[-1]] = None
        if not (names or names.waiting):
            self._names.pop(namespace, None)
        return admitted

    def note_published(self, namespace: str, name: str) -> None:
        """After a restart it may have come later than a new name, which now has to wait."""
        names = self._names.get(namespace)
        if names is None or not (name in names.admitted or name in names.waiting):
            return
        self.remove(namespace, name)
        names.published.add(name)
        if names.admitted and len(names) > (self._limit(namespace) or 0):
            displaced, _ = names.admitted.popitem()
            names.waiting[displaced] = None
            names.waiting.move_to_end(displaced, last=False)

    def refusal(self, item: DesiredRecord) -> Problem | None:
        name, namespace = item.name, item.source.namespace
        names = self._names.get(namespace)
        if names is None or name not in names.waiting:
            return None
        message = (
            f"{name} is over the quota of {self._limit(namespace):,} names for namespace "
            f"{namespace}; remove other names there, or raise controller.namespaceQuota"
        )
        return Problem(str(item.source), Reason.LIMIT_EXCEEDED, message, name)

    def _limit(self, namespace: str) -> int | None:
        """Nodes have no namespace, and no quota."""
        return self._limits.get(namespace, self._limits.get("*")) if namespace else None
