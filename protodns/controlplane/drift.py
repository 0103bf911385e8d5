"""Notices outsiders' writes to control-plane names, and times how long a name has been wrong."""

from collections.abc import Collection

from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason

_REMEMBERED_FOR = 3600.0


class Drift:
    def __init__(self, clock: Clock, takeback_after: float) -> None:
        self._clock = clock
        self._takeback_after = takeback_after
        self._wrong_since: dict[str, float] = {}
        self._asked: set[str] = set()
        self._suspects: set[str] = set()
        self._written_at: dict[str, list[float]] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._wrong_since)

    def may_take_back(self, name: str) -> bool:
        """Say that a name is wrong, and learn whether it has been so for long enough."""
        self._asked.add(name)
        now = self._clock.now()
        return now - self._wrong_since.setdefault(name, now) >= self._takeback_after

    def end_plan(self, corrected: Collection[str]) -> None:
        """A change that left a name right was another agent's: an SRV set or a TTL can change
        while its marker does not. Only one that left it wrong is an outsider's.
        """
        for name in self._suspects & {*corrected, *self._asked}:
            self._written_at[name] = [*self._written_at.get(name, ())[-1:], self._clock.now()]
        self._suspects = set()
        self._wrong_since = {n: t for n, t in self._wrong_since.items() if n in self._asked}
        self._asked = set()

    def note_unmarked_changes(self, names: Collection[str]) -> None:
        """These names changed while their markers did not."""
        self._suspects.update(names)

    def problems(self, zone: str) -> list[Problem]:
        oldest = self._clock.now() - _REMEMBERED_FOR
        return [
            Problem(
                zone,
                Reason.INTERFERENCE,
                f"{name} keeps being changed by a writer that ignores its marker; find and stop "
                "it (an old protokube or dns-controller, Terraform, or 'kops update')",
                name,
            )
            for name, times in self._written_at.items()
            if len(times) > 1 and times[0] > oldest
        ]
