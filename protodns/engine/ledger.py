"""What all objects want, by name, with the last good records of those that are broken."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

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

# These spoil no name: the object's records are published all the same.
_HARMLESS = frozenset({Reason.INVALID_TTL, Reason.ANNOTATIONS_DISAGREE})
# These come with a name that the object cannot have, which may be a mistyped one that it had.
_MISNAMED = frozenset({Reason.NO_ZONE, Reason.RESERVED_NAME, Reason.DOMAIN_NOT_ALLOWED})


class _Trouble(Struct, gc=False):
    """What is remembered about an object while it has problems."""

    problems: tuple[Problem, ...]
    # Last good wants, each with the time when it was lost.
    kept: dict[Want, float]
    # When it was first seen, if it has been broken ever since. Markers then tell what it had.
    broken_since: float | None
    # The names that it has asked for since then: about those there is nothing left to guess.
    accounted: frozenset[str]
    deadline: float = math.inf


class Ledger:
    """Methods that change it return the names whose wants changed. Reads need no lock."""

    def __init__(
        self, settings: Settings, router: Callable[[], Router], board: ProblemBoard, clock: Clock
    ) -> None:
        self._settings = settings
        self._admission = Admission(settings)
        self._router = router
        self._board = board
        self._clock = clock
        self._lock = threading.Lock()
        self._outcomes: dict[Source, Outcome] = {}
        self._in_force: dict[Source, tuple[Want, ...]] = {}
        self._by_name: dict[str, tuple[Want, ...]] = {}
        self._troubles: dict[Source, _Trouble] = {}
        self._troubled_by_hash: dict[str, Source] = {}
        # The kinds that cannot be read, and how often one has come back. Replaced together.
        self._availability: tuple[Mapping[str, str], int] = {}, 0
        # Raised whenever a doubt may have ended.
        self.doubts_revision = 0

    def wants(self, name: str) -> tuple[Want, ...]:
        return self._by_name.get(name, ())

    def names(self) -> list[str]:
        with self._lock:
            return list(self._by_name)

    def update(self, outcomes: Iterable[Outcome]) -> set[str]:
        with self._lock:
            return self._take(outcomes)

    def reroute(self) -> set[str]:
        """Judge again which names have no zone."""
        with self._lock:
            return self._take(list(self._outcomes.values()))

    def expire(self) -> set[str]:
        """End the graces that have run out."""
        with self._lock:
            now = self._clock.now()
            due = [source for source, trouble in self._troubles.items() if trouble.deadline <= now]
            return self._take([self._outcomes[source] for source in due])

    def next_expiry(self) -> float:
        with self._lock:
            return min((trouble.deadline for trouble in self._troubles.values()), default=math.inf)

    def set_unavailable(self, unavailable: Mapping[str, str]) -> None:
        before, recoveries = self._availability
        if unavailable != before:
            self._availability = dict(unavailable), recoveries + bool(before.keys() - unavailable)
            self.doubts_revision += 1

    @property
    def recoveries(self) -> int:
        return self._availability[1]

    def doubt(self, token: str, name: str) -> Doubt | None:
        """Why the object behind a marker's token may still mean to have a name."""
        if doubt := doubt_about_source(token, self._settings.controller, self._availability[0]):
            return doubt
        source = self._troubled_by_hash.get(token_hash(token))
        trouble = self._troubles.get(source) if source else None
        if trouble is None or trouble.broken_since is None or name in trouble.accounted:
            return None
        until = _kept_until(name, trouble.problems, trouble.broken_since)
        if until <= self._clock.now():
            return None
        return Doubt(Reason.KEPT_LAST_GOOD, "its object has a problem", str(source))

    def _take(self, outcomes: Iterable[Outcome]) -> set[str]:
        router, now = self._router(), self._clock.now()
        changed: dict[str, dict[Source, list[Want]]] = {}
        for outcome in outcomes:
            source = outcome.source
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
        # One assignment for each name, so that no reader sees it between two of its objects.
        for name, by_source in changed.items():
            rest = [want for want in self._by_name.get(name, ()) if want.source not in by_source]
            for wanted in by_source.values():
                rest += wanted
            if rest:
                self._by_name[name] = tuple(rest)
            else:
                self._by_name.pop(name, None)
        return set(changed)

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
        earlier = self._troubles.get(source)
        if not problems and earlier is None:
            return admitted
        self.doubts_revision += 1
        if not problems:
            del self._troubles[source], self._troubled_by_hash[source_hash(source)]
            self._board.post(source, ())
            return admitted
        trouble = self._remember(outcome, tuple(dict.fromkeys(problems)), admitted, before, now)
        notes = {_kept_note(want, until) for want, until in self._ends(trouble).items()}
        self._board.post(source, [*trouble.problems, *sorted(notes)])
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
        # A fault of long standing does not explain a name that is dropped today.
        fresh = [problem for problem in problems if problem not in earlier.problems]
        homeless = {problem.name for problem in earlier.problems if problem.reason in _MISNAMED}
        asked = {(want.name, want.view, group_of(want.type)) for want in wants}
        kept = {}
        for want in before:
            if (want.name, want.view, group_of(want.type)) in asked or want.name in homeless:
                continue
            since = earlier.kept.get(want, now)
            causes = problems if want in earlier.kept else [*fresh, *_about(want.name, problems)]
            if _kept_until(want.name, causes, since) > now:
                kept[want] = since
        accounted = earlier.accounted | {want.name for want in wants}
        trouble = _Trouble(problems, kept, earlier.broken_since, accounted)
        ends = list(self._ends(trouble).values())
        if trouble.broken_since is not None:
            ends.append(trouble.broken_since + ADDRESS_GRACE)
        trouble.deadline = min((end for end in ends if end > now), default=math.inf)
        self._troubles[source] = trouble
        self._troubled_by_hash[source_hash(source)] = source
        return trouble

    @staticmethod
    def _ends(trouble: _Trouble) -> dict[Want, float]:
        return {
            want: _kept_until(want.name, trouble.problems, since)
            for want, since in trouble.kept.items()
        }


def _kept_until(name: str, problems: Iterable[Problem], lost_at: float) -> float:
    """When a name that an object no longer asks for goes, given that object's problems."""
    until = -math.inf
    for problem in problems:
        if problem.reason in _HARMLESS:
            continue
        if problem.reason in _MISNAMED:
            if problem.name != name:
                return math.inf
        elif problem.name in ("", name):
            if problem.reason is not Reason.NO_ADDRESS:
                return math.inf
            until = lost_at + ADDRESS_GRACE
    return until


def _about(name: str, problems: Iterable[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.name == name]


def _kept_note(want: Want, until: float) -> Problem:
    end = "until that is mended" if until == math.inf else "for five minutes"
    message = f"{want.name} keeps its last good records {end}, since the object has a problem"
    return Problem(str(want.source), Reason.KEPT_LAST_GOOD, message, want.name)


def _no_zone(want: Want, router: Router, strict_views: bool) -> Problem | None:
    route = router.route(want.name, want.view)
    if route.zones or route.in_doubt:
        return None
    if router.is_filtered_out(want.name):
        cause = "is outside the domain filters; correct the name, includeDomains or excludeDomains"
    elif strict_views and router.route(want.name, "external").zones:
        cause = "is internal and has no internal zone; add one, or switch strictViews off"
    else:
        cause = "lies in none of the zones; correct the name, or add its zone to a provider"
    return Problem(str(want.source), Reason.NO_ZONE, f"{want.name} {cause}", want.name)
