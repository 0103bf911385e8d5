"""What all objects want, by name, with the last good records of those that are broken."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct, field

from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.desired import DesiredRecord, ObjectRef, PartialRecord, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.values import group_of
from protodns.planner.admission import Admission
from protodns.planner.holds import HoldReason, source_hold
from protodns.registry.hashes import identity_hash, identity_of
from protodns.telemetry.board import ProblemBoard
from protodns.zones.matcher import ZoneMatcher

ADDRESS_GRACE = 300.0

# With these reasons the object asks for a name that it cannot have. That may be a typo in a name
# that it had, so its other names stay.
_MISNAMED = frozenset({Reason.NO_ZONE, Reason.RESERVED_NAME, Reason.DOMAIN_NOT_ALLOWED})


class _Kept(Struct, frozen=True, gc=False):
    """Why a desired record that a broken object has lost stays in force."""

    lost_at: float
    # The object's problems before the loss. An old problem does not explain a name dropped later.
    earlier: frozenset[Problem]

    def until(self, name: str, problems: Iterable[Problem]) -> float:
        causes = (p for p in problems if p.name == name or p not in self.earlier)
        return _kept_until(name, causes, self.lost_at)


class _Broken(Struct, gc=False):
    """What is remembered about an object while it has problems."""

    problems: tuple[Problem, ...]
    kept: dict[DesiredRecord, _Kept]
    # When it was first seen, if it has been broken ever since. Markers then tell what it had.
    broken_since: float | None
    # The names that it has asked for since then. Only a problem with that very name keeps one.
    accounted: frozenset[str]
    deadline: float = math.inf
    # The names that are held for its sake. They need a new plan when it changes.
    held_names: set[str] = field(default_factory=set)


class DesiredStateIndex:
    """Methods that change it return the names that need a new plan."""

    def __init__(
        self,
        settings: Settings,
        matcher: Callable[[], ZoneMatcher],
        board: ProblemBoard,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._admission = Admission(settings)
        self._matcher = matcher
        self._board = board
        self._clock = clock
        self.lock = threading.RLock()
        # None during a change, and a new object after it. Reads that saw only one need no lock.
        self.revision: object | None = object()
        # No grace ends before this.
        self.next_expiry = math.inf
        self._results: dict[ObjectRef, SourceResult] = {}
        self._in_force: dict[ObjectRef, tuple[DesiredRecord, ...]] = {}
        self._by_name: dict[str, tuple[DesiredRecord, ...]] = {}
        self._broken: dict[ObjectRef, _Broken] = {}
        self._broken_by_hash: dict[str, ObjectRef] = {}
        self._unavailable: Mapping[str, str] = {}

    def desired(self, name: str) -> tuple[DesiredRecord, ...]:
        return self._by_name.get(name, ())

    def names(self) -> list[str]:
        with self.lock:
            return list(self._by_name)

    def with_objects(self, problems: Iterable[Problem]) -> list[tuple[ObjectRef, Problem]]:
        """Pair each problem with its object: a broken one, or one that asks for its name."""
        problems = list(problems)
        with self.lock:
            asking = (i.source for name in {p.name for p in problems} for i in self.desired(name))
            known = {str(source): source for source in (*self._broken, *asking)}
        return [(known[problem.source], problem) for problem in problems if problem.source in known]

    def update(self, results: Iterable[SourceResult]) -> set[str]:
        with self._changing():
            return self._take(results)

    def rematch(self) -> set[str]:
        """Judge again which names have no zone."""
        with self._changing():
            return self._take(list(self._results.values()))

    def expire(self) -> set[str]:
        """End the graces that have run out."""
        with self._changing():
            now, known = self._clock.now(), self._broken
            due = [source for source, broken in known.items() if broken.deadline <= now]
            names = self._take([self._results[source] for source in due])
            self.next_expiry = min((t.deadline for t in known.values()), default=math.inf)
            return names

    def set_unavailable(self, unavailable: Mapping[str, str]) -> None:
        with self._changing():
            self._unavailable = dict(unavailable)

    def hold(self, hashed: str, name: str) -> HoldReason | None:
        """Why the object behind a marker's hash may still mean to have a name."""
        if hold := source_hold(hashed, self._settings.controller, self._unavailable):
            return hold
        source = self._broken_by_hash.get(identity_of(hashed))
        broken = self._broken.get(source) if source else None
        if broken is None or broken.broken_since is None:
            return None
        problems = (p for p in broken.problems if p.name == name or name not in broken.accounted)
        if _kept_until(name, problems, broken.broken_since) <= self._clock.now():
            return None
        broken.held_names.add(name)
        return HoldReason(Reason.KEPT_LAST_GOOD, "its object has a problem", str(source))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            self.revision = None
            try:
                yield
            finally:
                self.revision = object()

    def _take(self, results: Iterable[SourceResult]) -> set[str]:
        matcher, now = self._matcher(), self._clock.now()
        changed: dict[str, dict[ObjectRef, list[DesiredRecord]]] = {}
        held_names: set[str] = set()
        for result in results:
            source = result.source
            if broken := self._broken.get(source):
                held_names |= broken.held_names
            before = self._in_force.get(source, ())
            desired = self._judge(result, before, matcher, now)
            if result.wants or result.problems:
                self._results[source] = result
            else:
                self._results.pop(source, None)
            if desired == before:
                continue
            if desired:
                self._in_force[source] = desired
            else:
                del self._in_force[source]
            moved = {w.name for w in set(before) ^ set(desired)} if before else None
            for name in moved or ():
                changed.setdefault(name, {})[source] = []
            for item in desired:
                if moved is None or item.name in moved:
                    changed.setdefault(item.name, {}).setdefault(source, []).append(item)
        for name, by_source in changed.items():
            rest = [item for item in self._by_name.get(name, ()) if item.source not in by_source]
            for wanted in by_source.values():
                rest += wanted
            if rest:
                self._by_name[name] = tuple(rest)
            else:
                self._by_name.pop(name, None)
        return held_names.union(changed)

    def _judge(
        self,
        result: SourceResult,
        before: tuple[DesiredRecord, ...],
        matcher: ZoneMatcher,
        now: float,
    ) -> tuple[DesiredRecord, ...]:
        """The records in force for an object: those that it may have, and its last good ones."""
        source, problems, desired = result.source, list(result.problems), []
        for item in result.wants:
            if refusal := self._admission.refusal(item):
                problems.append(refusal)
            elif item.name not in self._admission.control_plane:
                desired.append(item)
                if zoneless := _no_zone(item, matcher, self._settings.strict_views):
                    problems.append(zoneless)
        admitted = result.wants if len(desired) == len(result.wants) else tuple(desired)
        if not problems:
            if self._broken.pop(source, None):
                del self._broken_by_hash[identity_hash(source)]
                self._board.post(source, ())
            return admitted
        broken = self._remember(result, tuple(dict.fromkeys(problems)), admitted, before, now)
        notes = dict.fromkeys(
            _kept_note(w, now if isinstance(w, PartialRecord) else why.until(w.name, problems))
            for w, why in broken.kept.items()
        )
        self._board.post(source, [*(p for p in broken.problems if p.message), *notes])
        return admitted + tuple(broken.kept)

    def _remember(
        self,
        result: SourceResult,
        problems: tuple[Problem, ...],
        desired: tuple[DesiredRecord, ...],
        before: tuple[DesiredRecord, ...],
        now: float,
    ) -> _Broken:
        source = result.source
        earlier = self._broken.get(source)
        if earlier is None:
            # Until its zones are known, nobody can tell that an object's name has none.
            unseen = source not in self._results or self._results[source] is result
            earlier = _Broken((), {}, now if unseen else None, frozenset())
        zoneless = {problem.name for problem in earlier.problems if problem.reason in _MISNAMED}
        asked = {(item.name, item.view, group_of(item.type)) for item in desired}
        lost_now = _Kept(now, frozenset(earlier.problems))
        # A reference that loses its address has a grace of its own, whatever the others give.
        in_force = {(item.name, item.view, value) for item in before for value in item.values}
        awaited = {
            part: None
            for part in result.awaited((*self._results.get(source, result).parts, *before))
            if all((part.name, part.view, value) in in_force for value in part.values)
        }
        in_parts = {(part.name, part.view, group_of(part.type)) for part in awaited}
        kept, ends = {}, []
        for item in dict.fromkeys((*awaited, *before)):
            group = item.name, item.view, group_of(item.type)
            if (group in asked and item not in awaited) or item.name in zoneless:
                continue
            why = earlier.kept.get(item, lost_now)
            until = why.until(item.name, problems)
            if isinstance(item, PartialRecord):
                until = min(until, why.lost_at + ADDRESS_GRACE)
            if group in in_parts and item not in awaited and until < math.inf:
                continue  # Its values that deserve a grace are among the awaited parts.
            if until > now:
                kept[item] = why
                ends.append(until)
        since = earlier.broken_since
        if since is not None and any(p.reason is Reason.NO_ADDRESS for p in problems):
            ends.append(since + ADDRESS_GRACE)
        accounted = earlier.accounted
        if since is not None:
            accounted |= {item.name for item in desired}
        deadline = min((end for end in ends if end > now), default=math.inf)
        self.next_expiry = min(self.next_expiry, deadline)
        self._broken[source] = broken = _Broken(problems, kept, since, accounted, deadline)
        self._broken_by_hash[identity_hash(source)] = source
        return broken


def _kept_until(name: str, problems: Iterable[Problem], lost_at: float) -> float:
    """When a name that an object no longer asks for goes, given that object's problems."""
    until = -math.inf
    for problem in problems:
        if problem.reason is Reason.INVALID_TTL:
            continue  # It spoils no name: the object's records are published all the same.
        if problem.reason in _MISNAMED:
            if problem.name != name:
                return math.inf
        elif problem.name in ("", name):
            if problem.reason is not Reason.NO_ADDRESS:
                return math.inf
            until = lost_at + ADDRESS_GRACE
    return until


def _kept_note(item: DesiredRecord, until: float) -> Problem:
    end = "until that is fixed" if until == math.inf else "for five minutes"
    message = f"{item.name} keeps its last good records {end}, since the object has a problem"
    return Problem(str(item.source), Reason.KEPT_LAST_GOOD, message, item.name)


def _no_zone(item: DesiredRecord, matcher: ZoneMatcher, strict_views: bool) -> Problem | None:
    match = matcher.match(item.name, item.view)
    if match.zones or match.undecided or (not matcher.zones and match.uncertain):
        return None
    if match.uncertain:
        # The name may yet prove to be a typo, so the object counts as broken. A problem with no
        # message is not shown: the provider's own problem is.
        return Problem(str(item.source), Reason.NO_ZONE, "", item.name)
    if matcher.is_filtered_out(item.name):
        cause = "is outside the domain filters; correct the name, includeDomains or excludeDomains"
    elif strict_views and matcher.match(item.name, "external").zones:
        cause = "is internal and has no internal zone; add one, or switch strictViews off"
    else:
        cause = "lies in none of the zones; correct the name, or add its zone to a provider"
    return Problem(str(item.source), Reason.NO_ZONE, f"{item.name} {cause}", item.name)
