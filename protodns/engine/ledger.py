"""What all objects want, by name, with the last good records of those that are broken."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct, field

from protodns.config.settings import Settings
from protodns.engine.admission import Admission
from protodns.engine.board import ProblemBoard
from protodns.engine.doubts import Doubt, doubt_about_source
from protodns.engine.fitting import group_of
from protodns.engine.routing import Router
from protodns.engine.tokens import source_hash, token_hash
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.wants import Outcome, Source, Want

ADDRESS_GRACE = 300.0

# These come with a name that the object cannot have, which may be a mistyped one that it had.
_MISNAMED = frozenset({Reason.NO_ZONE, Reason.RESERVED_NAME, Reason.DOMAIN_NOT_ALLOWED})


class _Kept(Struct, frozen=True, gc=False):
    """Why a want that an object has lost stays in force."""

    lost_at: float
    # The object had these before. A fault of long standing does not explain a name dropped later.
    earlier: frozenset[Problem]

    def until(self, name: str, problems: Iterable[Problem]) -> float:
        causes = (p for p in problems if p.name == name or p not in self.earlier)
        return _kept_until(name, causes, self.lost_at)


class _Trouble(Struct, gc=False):
    """What is remembered about an object while it has problems."""

    problems: tuple[Problem, ...]
    kept: dict[Want, _Kept]
    # When it was first seen, if it has been broken ever since. Markers then tell what it had.
    broken_since: float | None
    # The names that it has asked for since then. Only a problem with that very name keeps one.
    accounted: frozenset[str]
    deadline: float = math.inf
    # The names whose plans rest on this trouble.
    doubted: set[str] = field(default_factory=set)


class Ledger:
    """Methods that change it return the names that need a new plan."""

    def __init__(
        self, settings: Settings, router: Callable[[], Router], board: ProblemBoard, clock: Clock
    ) -> None:
        self._settings = settings
        self._admission = Admission(settings)
        self._router = router
        self._board = board
        self._clock = clock
        self.lock = threading.RLock()
        # None during a change, and a new object after it. Reads that saw only one need no lock.
        self.revision: object | None = object()
        # No grace ends before this.
        self.next_expiry = math.inf
        self._outcomes: dict[Source, Outcome] = {}
        self._in_force: dict[Source, tuple[Want, ...]] = {}
        self._by_name: dict[str, tuple[Want, ...]] = {}
        self._troubles: dict[Source, _Trouble] = {}
        self._troubled_by_hash: dict[str, Source] = {}
        self._unavailable: Mapping[str, str] = {}

    def wants(self, name: str) -> tuple[Want, ...]:
        return self._by_name.get(name, ())

    def names(self) -> list[str]:
        with self.lock:
            return list(self._by_name)

    def update(self, outcomes: Iterable[Outcome]) -> set[str]:
        with self._changing():
            return self._take(outcomes)

    def reroute(self) -> set[str]:
        """Judge again which names have no zone."""
        with self._changing():
            return self._take(list(self._outcomes.values()))

    def expire(self) -> set[str]:
        """End the graces that have run out."""
        with self._changing():
            now, troubles = self._clock.now(), self._troubles
            due = [source for source, trouble in troubles.items() if trouble.deadline <= now]
            names = self._take([self._outcomes[source] for source in due])
            self.next_expiry = min((t.deadline for t in troubles.values()), default=math.inf)
            return names

    def set_unavailable(self, unavailable: Mapping[str, str]) -> None:
        with self._changing():
            self._unavailable = dict(unavailable)

    def doubt(self, token: str, name: str) -> Doubt | None:
        """Why the object behind a marker's token may still mean to have a name."""
        if doubt := doubt_about_source(token, self._settings.controller, self._unavailable):
            return doubt
        source = self._troubled_by_hash.get(token_hash(token))
        trouble = self._troubles.get(source) if source else None
        if trouble is None or trouble.broken_since is None:
            return None
        problems = (p for p in trouble.problems if p.name == name or name not in trouble.accounted)
        if _kept_until(name, problems, trouble.broken_since) <= self._clock.now():
            return None
        trouble.doubted.add(name)
        return Doubt(Reason.KEPT_LAST_GOOD, "its object has a problem", str(source))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            self.revision = None
            try:
                yield
            finally:
                self.revision = object()

    def _take(self, outcomes: Iterable[Outcome]) -> set[str]:
        router, now = self._router(), self._clock.now()
        changed: dict[str, dict[Source, list[Want]]] = {}
        doubted: set[str] = set()
        for outcome in outcomes:
            source = outcome.source
            if trouble := self._troubles.get(source):
                doubted |= trouble.doubted
            before = self._in_force.get(source, ())
            wants = self._judge(outcome, before, router, now)
            if outcome.wants or outcome.problems:
                self._outcomes[source] = outcome
            else:
                self._outcomes.pop(source, None)
            if wants == before:
                continue
            if wants:
                self._in_force[source] = wants
            else:
                del self._in_force[source]
            moved = {w.name for w in set(before) ^ set(wants)} if before else None
            for name in moved or ():
                changed.setdefault(name, {})[source] = []
            for want in wants:
                if moved is None or want.name in moved:
                    changed.setdefault(want.name, {}).setdefault(source, []).append(want)
        for name, by_source in changed.items():
            rest = [want for want in self._by_name.get(name, ()) if want.source not in by_source]
            for wanted in by_source.values():
                rest += wanted
            if rest:
                self._by_name[name] = tuple(rest)
            else:
                self._by_name.pop(name, None)
        return doubted.union(changed)

    def _judge(
        self, outcome: Outcome, before: tuple[Want, ...], router: Router, now: float
    ) -> tuple[Want, ...]:
        """The wants in force for an object: those that it may have, and its last good ones."""
        source, problems, wants = outcome.source, list(outcome.problems), []
        for want in outcome.wants:
            if refusal := self._admission.refusal(want):
                problems.append(refusal)
            elif want.name not in self._admission.control_plane:
                wants.append(want)
                if homeless := _no_zone(want, router, self._settings.strict_views):
                    problems.append(homeless)
        admitted = outcome.wants if len(wants) == len(outcome.wants) else tuple(wants)
        if not problems:
            if self._troubles.pop(source, None):
                del self._troubled_by_hash[source_hash(source)]
                self._board.post(source, ())
            return admitted
        trouble = self._remember(outcome, tuple(dict.fromkeys(problems)), admitted, before, now)
        notes = [_kept_note(w, why.until(w.name, problems)) for w, why in trouble.kept.items()]
        self._board.post(source, [*(p for p in trouble.problems if p.message), *notes])
        return admitted + tuple(trouble.kept)

    def _remember(
        self,
        outcome: Outcome,
        problems: tuple[Problem, ...],
        wants: tuple[Want, ...],
        before: tuple[Want, ...],
        now: float,
    ) -> _Trouble:
        source = outcome.source
        earlier = self._troubles.get(source)
        if earlier is None:
            # Until its zones are known, nobody can tell that an object's name has none.
            unseen = source not in self._outcomes or self._outcomes[source] is outcome
            earlier = _Trouble((), {}, now if unseen else None, frozenset())
        homeless = {problem.name for problem in earlier.problems if problem.reason in _MISNAMED}
        asked = {(want.name, want.view, group_of(want.type)) for want in wants}
        lost_now = _Kept(now, frozenset(earlier.problems))
        kept, ends = {}, []
        for want in before:
            if (want.name, want.view, group_of(want.type)) in asked or want.name in homeless:
                continue
            why = earlier.kept.get(want, lost_now)
            if (until := why.until(want.name, problems)) > now:
                kept[want] = why
                ends.append(until)
        since = earlier.broken_since
        if since is not None and any(p.reason is Reason.NO_ADDRESS for p in problems):
            ends.append(since + ADDRESS_GRACE)
        accounted = earlier.accounted
        if since is not None:
            accounted |= {want.name for want in wants}
        deadline = min((end for end in ends if end > now), default=math.inf)
        self.next_expiry = min(self.next_expiry, deadline)
        self._troubles[source] = trouble = _Trouble(problems, kept, since, accounted, deadline)
        self._troubled_by_hash[source_hash(source)] = source
        return trouble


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


def _kept_note(want: Want, until: float) -> Problem:
    end = "until that is mended" if until == math.inf else "for five minutes"
    message = f"{want.name} keeps its last good records {end}, since the object has a problem"
    return Problem(str(want.source), Reason.KEPT_LAST_GOOD, message, want.name)


def _no_zone(want: Want, router: Router, strict_views: bool) -> Problem | None:
    route = router.route(want.name, want.view)
    if route.zones or route.undecided or (not router.zones and route.in_doubt):
        return None
    if route.in_doubt:
        # It may yet prove mistyped. With no message this is not shown: the provider's problem is.
        return Problem(str(want.source), Reason.NO_ZONE, "", want.name)
    if router.is_filtered_out(want.name):
        cause = "is outside the domain filters; correct the name, includeDomains or excludeDomains"
    elif strict_views and router.route(want.name, "external").zones:
        cause = "is internal and has no internal zone; add one, or switch strictViews off"
    else:
        cause = "lies in none of the zones; correct the name, or add its zone to a provider"
    return Problem(str(want.source), Reason.NO_ZONE, f"{want.name} {cause}", want.name)
