"""What all objects want, by name, with the last good records of those that are broken."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.desired import DesiredRecord, ObjectRef, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.tree import NameTree
from protodns.planner.admission import Admission
from protodns.planner.holds import HoldReason, source_hold
from protodns.planner.lastgood import BrokenObject
from protodns.planner.quota import NamespaceQuota, oldest_first
from protodns.planner.routing import match_record, wrong_zone
from protodns.registry.hashes import identity_hash, identity_of
from protodns.telemetry.board import ProblemBoard
from protodns.zones.matcher import ZoneMatcher

# For each name that needs a new plan: the namespace whose turn it takes, and the records that were
# desired before, by objects of the kinds that can be read.
Changed = dict[str, tuple[str, tuple[DesiredRecord, ...]]]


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
        self.admission = Admission(settings)
        self.quota = NamespaceQuota(settings.controller.namespace_quota)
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
        self._broken: dict[ObjectRef, BrokenObject] = {}
        self._broken_by_hash: dict[str, ObjectRef] = {}
        self._unavailable: Mapping[str, str] = {}
        self._tree: NameTree | None = None

    def desired(self, name: str) -> tuple[DesiredRecord, ...]:
        return self._by_name.get(name, ())

    def names(self) -> list[str]:
        with self.lock:
            return list(self._by_name)

    def at_or_below(self, name: str) -> list[str]:
        with self.lock:
            self._tree = self._tree or NameTree(self._by_name)
            return self._tree.at_or_below(name)

    def with_objects(self, problems: Iterable[Problem]) -> list[tuple[ObjectRef, Problem]]:
        """Pair each problem with its object: a broken one, or one that asks for its name."""
        problems = list(problems)
        with self.lock:
            asking = (i.source for name in {p.name for p in problems} for i in self.desired(name))
            known = {str(source): source for source in (*self._broken, *asking)}
        return [(known[problem.source], problem) for problem in problems if problem.source in known]

    def update(self, results: Iterable[SourceResult]) -> Changed:
        with self._changing():
            return self._take(oldest_first(results) if self.quota else results)

    def rematch(self, suffixes: tuple[str, ...]) -> Changed:
        """The zones of the names with these endings have changed. Returns all those names."""
        with self._changing():
            matcher, names = self._matcher(), Changed()
            # Only a broken object, or one whose name has no zone now, can be judged otherwise.
            asked = ((s, item.name) for s in self._broken for item in self._results[s].wants)
            sources = {source: None for source, name in asked if f".{name}".endswith(suffixes)}
            for name, items in self._by_name.items():
                if f".{name}".endswith(suffixes):
                    names[name] = items[0].source.namespace, ()
                    for item in items:
                        if item.source in self._broken or not match_record(item, matcher).zones:
                            sources[item.source] = None
            return names | self._take([self._results[source] for source in sources])

    def changed_since(self, earlier: Iterable[SourceResult]) -> Changed:
        """The names that these objects asked for then, or ask for now. It changes nothing."""
        changed: Changed = {}
        with self.lock:
            for result in earlier:
                source = result.source
                for item in set(result.wants) ^ set(self._in_force.get(source, ())):
                    before = changed.get(item.name, ("", ()))[1]
                    before += (item,) if item in result.wants else ()
                    changed[item.name] = source.namespace, before
        return changed

    def expire(self) -> Changed:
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
        if source is None or broken is None or not broken.may_want(name, self._clock.now()):
            return None
        broken.held_names.add(name)
        if self.admission.is_outside_domains(name, source.namespace):
            # No repair of the object ends this. 0.1.0 kept such names, so an upgrade deletes none.
            cause = "it is outside its namespace's controller.namespaceDomains"
            return HoldReason(Reason.HELD, cause, str(source))
        return HoldReason(Reason.KEPT_LAST_GOOD, "its object has a problem", str(source))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            self.revision = None
            try:
                yield
            finally:
                self.revision = object()

    def _take(self, results: Iterable[SourceResult]) -> Changed:
        matcher, now = self._matcher(), self._clock.now()
        changed: dict[str, dict[ObjectRef, list[DesiredRecord]]] = {}
        names: Changed = {}
        for result in results:
            source = result.source
            if self._broken and (broken := self._broken.get(source)):
                names |= dict.fromkeys(broken.held_names, (source.namespace, ()))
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
            before = self._by_name.get(name, ())
            after = [item for item in before if item.source not in by_source] if before else []
            for source, items in by_source.items():
                after += items
                namespace = source.namespace
            if after:
                self._by_name[name] = tuple(after)
            else:
                self._by_name.pop(name, None)
            if not (before and after):
                self._tree = None
            if self._unavailable:
                before = tuple(item for item in before if item.source.kind not in self._unavailable)
            names[name] = namespace, before
        if self.quota:
            names = self._count(changed) | names
        return names

    def _count(self, changed: Mapping[str, Iterable[ObjectRef]]) -> Changed:
        """Update the quotas, and return the names that were waiting and are now admitted."""
        asked = [
            (source.namespace, name)
            for name, sources in changed.items()
            if not self.admission.is_reserved(name)
            for source in sources
        ]
        still = {(i.source.namespace, name) for name in changed for i in self.desired(name)}
        for namespace, name in set(asked) - still:
            self.quota.remove(namespace, name)
        for namespace, name in filter(still.__contains__, asked):
            self.quota.add(namespace, name)
        return {n: (space, ()) for space in dict(asked) for n in self.quota.refill(space)}

    def _judge(
        self,
        result: SourceResult,
        before: tuple[DesiredRecord, ...],
        matcher: ZoneMatcher,
        now: float,
    ) -> tuple[DesiredRecord, ...]:
        """The records in force for an object: those that it may have, and its last good ones."""
        source, problems, desired = result.source, list(result.problems), []
        # Nobody typed a derived name, so its problem is no reason to keep the object's old ones.
        asides: list[Problem] = []
        for item in result.wants:
            problem = self.admission.refusal(item) or wrong_zone(item, matcher)
            if problem is None and item.name not in self.admission.control_plane:
                desired.append(item)
                problem = _no_zone(item, matcher, self._settings.strict_views)
            if problem:
                (asides if item.derived else problems).append(problem)
        admitted = result.wants if len(desired) == len(result.wants) else tuple(desired)
        if not (problems or asides):
            if source in self._broken:
                del self._broken[source]
                del self._broken_by_hash[identity_hash(source)]
                self._board.post(source, ())
            return admitted
        earlier, last = self._broken.get(source), self._results.get(source, result)
        if earlier is None:
            # Until its zones are known, nobody can tell that an object's name has none.
            earlier = BrokenObject((), now if last is result else None)
        self._broken[source] = broken = BrokenObject(problems, earlier.since)
        self._broken_by_hash[identity_hash(source)] = source
        if broken.since is not None:
            # Admitted while the zones were unknown. Its markers tell what it really had.
            before = tuple(item for item in before if not wrong_zone(item, matcher))
        broken.keep_last_good(earlier, result, last.parts, admitted, before, now)
        self.next_expiry = min(self.next_expiry, broken.deadline)
        shown = dict.fromkeys(p for p in (*broken.problems, *asides) if p.message)
        self._board.post(source, [*shown, *broken.notes()])
        return admitted + tuple(broken.kept)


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
