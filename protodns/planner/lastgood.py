"""The last good records of an object that has problems, and how long each of them stays."""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import DesiredRecord, PartialRecord, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.values import group_of

ADDRESS_GRACE = 300.0

# With these reasons the object asks for a name that it cannot have. That may be a typo in a name
# that it had, so its other names stay.
_MISNAMED = frozenset({Reason.NO_ZONE, Reason.RESERVED_NAME, Reason.DOMAIN_NOT_ALLOWED})


class _Loss(Struct, eq=False):
    """One update in which the object lost records."""

    at: float
    # The object's problems before it. An old problem does not explain a name dropped later.
    earlier: frozenset[Problem]


class BrokenObject:
    """What is remembered about an object while it has problems."""

    def __init__(self, problems: Iterable[Problem], since: float | None) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        # When it was first seen, if it has been broken ever since. Markers then tell what it had.
        self.since = since
        # The records that it has lost and that stay in force, each with its loss and its end.
        self.kept: dict[DesiredRecord, tuple[_Loss, float]] = {}
        # When the next grace ends.
        self.deadline = math.inf
        # The names that are held for its sake. They need a new plan when it changes.
        self.held_names: set[str] = set()
        # The names that it has asked for since `since`. Only a problem with that name keeps one.
        self._accounted: frozenset[str] = frozenset()
        self._by_name: dict[str, list[Problem]] = {}
        for problem in self.problems:
            self._by_name.setdefault(problem.name, []).append(problem)
        self._general = _general(self.problems)

    def keep_last_good(
        self,
        earlier: "BrokenObject",
        result: SourceResult,
        earlier_parts: Sequence[DesiredRecord],
        desired: Sequence[DesiredRecord],
        before: Sequence[DesiredRecord],
        now: float,
    ) -> None:
        """Decide which of the records in force `before` stay, though they are not `desired`."""
        misnamed = {problem.name for problem in earlier.problems if problem.reason in _MISNAMED}
        asked = set(map(_group, desired))
        # A reference that loses its address has a grace of its own, whatever the others give.
        awaited = dict.fromkeys(_awaited(result, earlier_parts, before))
        in_parts = set(map(_group, awaited))
        lost_now = _Loss(now, frozenset(earlier.problems))
        general: dict[_Loss, list[Problem]] = {}
        for item in dict.fromkeys((*awaited, *before)):
            group = _group(item)
            if (group in asked and item not in awaited) or item.name in misnamed:
                continue
            loss, _ = earlier.kept.get(item, (lost_now, 0))
            if loss not in general:
                general[loss] = _general(p for p in self.problems if p not in loss.earlier)
            until = self._kept_until(item.name, general[loss], loss.at)
            if isinstance(item, PartialRecord):
                until = min(until, loss.at + ADDRESS_GRACE)
            if group in in_parts and item not in awaited and until < math.inf:
                continue  # Its values that deserve a grace are among the awaited parts.
            if until > now:
                # Other clusters may serve a shared name, so a lost address is its last resort.
                is_lost = item.sharing is not None and until < math.inf
                self.kept[replace(item, last_resort=True) if is_lost else item] = loss, until
        ends = [until for _, until in self.kept.values()]
        if self.since is not None:
            self._accounted = earlier._accounted | {item.name for item in desired}
            if any(problem.reason is Reason.NO_ADDRESS for problem in self.problems):
                ends.append(self.since + ADDRESS_GRACE)
        self.deadline = min((end for end in ends if end > now), default=math.inf)

    def may_want(self, name: str, now: float) -> bool:
        """Whether it may have had this name before we first saw it, and should keep it."""
        general = () if name in self._accounted else self._general
        return self.since is not None and self._kept_until(name, general, self.since) > now

    def notes(self) -> Iterable[Problem]:
        for item, (_, until) in self.kept.items():
            end = "until that is fixed" if until == math.inf else "for five minutes"
            message = (
                f"{item.name} keeps its last good records {end}, since the object has a problem"
            )
            yield Problem(str(item.source), Reason.KEPT_LAST_GOOD, message, item.name)

    def _kept_until(self, name: str, general: Iterable[Problem], lost_at: float) -> float:
        until = -math.inf
        for problem in (*self._by_name.get(name, ()), *general):
            if problem.reason is Reason.INVALID_TTL:
                continue  # It spoils no name: the object's records are published all the same.
            if problem.reason in _MISNAMED:
                if problem.name != name:
                    return math.inf
            elif problem.reason is Reason.NO_ADDRESS:
                until = lost_at + ADDRESS_GRACE
            else:
                return math.inf
        return until


def _group(item: DesiredRecord) -> tuple[str, str, str, str]:
    """Records of one group replace each other."""
    return item.name, item.view, group_of(item.type), item.set_identifier


def _general(problems: Iterable[Problem]) -> list[Problem]:
    """A few problems that stand for all those that can keep a name other than their own."""
    nameless: dict[Reason, Problem] = {}
    misnamed: dict[str, Problem] = {}
    for problem in problems:
        if problem.reason in _MISNAMED and len(misnamed) < 2:  # Of two, one is for another name.
            misnamed[problem.name] = problem
        elif not problem.name:
            nameless[problem.reason] = problem
    return [*nameless.values(), *misnamed.values()]


def _awaited(
    result: SourceResult, earlier_parts: Sequence[DesiredRecord], before: Sequence[DesiredRecord]
) -> list[DesiredRecord]:
    parts = result.awaited((*earlier_parts, *before)) if result.parts else ()
    in_force = {(i.name, i.view, value) for i in before for value in i.values} if parts else set()
    return [p for p in parts if all((p.name, p.view, value) in in_force for value in p.values)]
