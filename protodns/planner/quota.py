"""`controller.namespaceQuota`: how many names each namespace may have."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from protodns.model.desired import DesiredRecord, SourceResult
from protodns.model.problems import Problem, Reason


def oldest_first(results: Iterable[SourceResult]) -> list[SourceResult]:
    """An order that is the same after every restart."""
    return sorted(results, key=lambda r: (r.wants[0].created if r.wants else "", r.source.name))


class NamespaceQuota:
    """Names are admitted in the order in which they are asked for."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._admitted: dict[str, set[str]] = {}
        self._waiting: dict[str, OrderedDict[str, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._limits)

    def add(self, namespace: str, name: str) -> None:
        limit = self._limit(namespace)
        if limit is None or name in (admitted := self._admitted.setdefault(namespace, set())):
            return
        if len(admitted) < limit:
            admitted.add(name)
        else:
            self._waiting.setdefault(namespace, OrderedDict())[name] = None

    def remove(self, namespace: str, name: str) -> str | None:
        """Returns the name that takes its place, if any does."""
        admitted = self._admitted.get(namespace, set())
        waiting = self._waiting.get(namespace, OrderedDict())
        waiting.pop(name, None)
        successor = None
        if name in admitted:
            admitted.remove(name)
            if waiting:
                admitted.add(successor := waiting.popitem(last=False)[0])
        if not admitted and not waiting:
            self._admitted.pop(namespace, None)
            self._waiting.pop(namespace, None)
        return successor

    def refusal(self, item: DesiredRecord) -> Problem | None:
        name, namespace = item.name, item.source.namespace
        if name not in self._waiting.get(namespace, ()):
            return None
        message = (
            f"{name} is over the quota of {self._limit(namespace):,} names for namespace "
            f"{namespace}; remove other names there, or raise controller.namespaceQuota"
        )
        return Problem(str(item.source), Reason.LIMIT_EXCEEDED, message, name)

    def _limit(self, namespace: str) -> int | None:
        """Nodes have no namespace, and no quota."""
        return self._limits.get(namespace, self._limits.get("*")) if namespace else None
