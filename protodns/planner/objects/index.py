"""What all objects want, by name, and the faults of those that are broken."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from protodns.model.desired import (
    INVALID_DOMAIN,
    DesiredRecord,
    Fault,
    ObjectRef,
    SourceResult,
    may_probe,
)
from protodns.model.names import NameTree
from protodns.model.problems import Problem, Reason
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, plain_values
from protodns.planner.objects.admission import Admission, NamespaceQuota, oldest_first
from protodns.registry.marker import identity_hash, namespace_hash
from protodns.registry.matcher import ZoneMatch, ZoneMatcher, match_record, wrong_zone
from protodns.service.telemetry import ProblemBoard

# The names that need a new plan, each with the namespace whose turn it takes.
Changed = dict[str, str]
# By kind, the hashes of the namespaces in which it cannot be listed. The empty one stands for all.
Unavailable = Mapping[str, Collection[str]]
# Changes are stored once they have this many names, as they take more memory until then.
_CHUNK = 1000
# With these reasons an object asks for a name that it cannot have, perhaps by a typo.
_MISNAMED = frozenset({Reason.NO_ZONE, Reason.RESERVED_NAME, Reason.DOMAIN_NOT_ALLOWED})


class BrokenObject:
    def __init__(
        self, result: SourceResult, misnamed: Collection[str], desired: Iterable[DesiredRecord]
    ) -> None:
        """It cannot have the `misnamed` names. Each may be a typo in a name that it had."""
        self.result = result
        self.asked = [item.name for item in result.wants] + [fault.name for fault in result.faults]
        # The names whose plans depend on it. They need a new one when it changes.
        self.names: set[str] = set()
        self._misnamed = misnamed
        self.named: dict[str, list[Fault]] = {}
        self._general: dict[Hashable, Fault] = {}
        # The addresses of each misnamed name, and the way back from any one address.
        self._renamed: dict[str, list[DesiredRecord]] = {}
        self._name_of: dict[frozenset[str], str] = {}
        self._rename = hash(frozenset(misnamed))
        self._is_guess = False
        for fault in result.faults:
            if fault.name in misnamed and fault.keep == "follow":
                addresses = (item for item in fault.records if item.type in ADDRESS_TYPES)
                self._renamed.setdefault(fault.name, []).extend(addresses)
                self._is_guess |= fault.is_guess
            if fault.name and fault.name not in misnamed:
                self.named.setdefault(fault.name, []).append(fault)
            elif not fault.name:
                self._general[_kind_of(fault)] = fault
        for name, records in self._renamed.items():
            self._name_of.setdefault(plain_values(records), name)
        # Where its names have different addresses, only those tell which old name a typo means.
        good: dict[str, list[DesiredRecord]] = {}
        for item in desired if self._name_of else ():
            if item.type in ADDRESS_TYPES and item.view == "external":
                good.setdefault(item.name, []).append(item)
        self._is_guess |= len({*self._name_of, *map(plain_values, good.values())}) > 1

    def concerns(self, name: str, published: frozenset[str]) -> bool:
        """Whether it may stand behind a name whose marker has no room for all its objects."""
        return (
            name in self.names
            or name in self.named
            or any(values and values <= published for values in self._name_of)
        )

    def is_published_at(self, name: str, published: frozenset[str]) -> bool:
        values = plain_values(item for fault in self.named[name] for item in fault.records)
        return bool(values) and values <= published

    def faults_at(self, name: str, published: frozenset[str], followed: str) -> list[Fault]:
        """`followed` is the misnamed name whose addresses this one has had so far, if any."""
        self.names.add(name)
        faults = [*self.named.get(name, ()), *self._general.values()]
        # A name that the object still asks for was not renamed.
        if name in self.named or len(self._misnamed) <= (name in self._misnamed):
            return faults
        if not self._name_of:
            return [*faults, Fault(self._rename, "", "absent")]
        chosen = followed if followed in self._renamed else self._name_of.get(published)
        if chosen is None:
            shares = (one for values, one in self._name_of.items() if values <= published)
            chosen = next(shares, next(iter(self._renamed)))
        records = tuple(self._renamed[chosen])
        return [*faults, Fault(self._rename, "", "follow", records, self._is_guess)]


def _kind_of(fault: Fault) -> Hashable:
    """A few faults stand for all that concern every name. Each lost reference has its own time."""
    cause = fault.cause
    return cause.reason if isinstance(cause, Problem) and fault.keep != "lost" else cause


class DesiredStateIndex:
    """Methods that change it return the names that need a new plan."""

    def __init__(
        self,
        matcher: Callable[[], ZoneMatcher],
        board: ProblemBoard,
        admission: Admission,
        is_owned: Callable[[str], bool],
    ) -> None:
        self.admission = admission
        self._has_quota = bool(admission.quotas)
        self.quota = NamespaceQuota(admission, board)
        self._is_owned = is_owned
        self.matcher = matcher
        self._board = board
        self.lock = threading.RLock()
        # None during a change, and a new object after it. Reads that saw only one need no lock.
        self.revision: object | None = object()
        self._results: dict[ObjectRef, SourceResult] = {}
        self._in_force: dict[ObjectRef, tuple[DesiredRecord, ...]] = {}
        # Most names have one record, and a tuple around each would add a fifth to their memory.
        self._by_name: dict[str, DesiredRecord | tuple[DesiredRecord, ...]] = {}
        self._broken: dict[ObjectRef, BrokenObject] = {}
        self.broken_by_hash: dict[str, BrokenObject] = {}
        self.broken_by_name: dict[str, set[BrokenObject]] = {}
        self.unavailable: Unavailable = {}
        # The latest records of names that no object asks for any more.
        self.withdrawn: deque[DesiredRecord] = deque(maxlen=100)
        self._tree: NameTree | None = None

    def desired(self, name: str) -> tuple[DesiredRecord, ...]:
        found = self._by_name.get(name, ())
        return found if isinstance(found, tuple) else (found,)

    def has_taken(self, result: SourceResult) -> bool:
        return self._results.get(result.source, SourceResult(result.source)) == result

    def namespace_of(self, name: str) -> str:
        """The namespace whose turn a name takes."""
        desired = self.desired(name)
        return desired[0].source.namespace if desired else ""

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
            ignored = self.quota.objects_with_ignored_names()
            known = {str(one): one for one in (*self._broken, *ignored, *asking)}
        return [(known[problem.source], problem) for problem in problems if problem.source in known]

    def update(self, results: Iterable[SourceResult]) -> Changed:
        with self._changing():
            return self._take(oldest_first(results) if self._has_quota else results)

    def rematch(self, suffixes: tuple[str, ...]) -> Changed:
        """The zones of the names with these endings have changed. Returns all those names."""
        with self._changing():
            matcher, names = self.matcher(), Changed()
            # Only a broken object, or one whose name has no zone now, can be judged otherwise.
            asked = ((source, name) for source, one in self._broken.items() for name in one.asked)
            sources = {source: None for source, name in asked if f".{name}".endswith(suffixes)}
            for name in (name for name in self._by_name if f".{name}".endswith(suffixes)):
                if not self._is_ignored(name):
                    names[name] = self.namespace_of(name)
                for item in self.desired(name):
                    if item.source in self._broken or not match_record(item, matcher).zones:
                        sources[item.source] = None
            return names | self._take([self._results[source] for source in sources])

    def changed_since(self, earlier: Iterable[SourceResult]) -> Changed:
        """The names that these objects asked for then, or ask for now. It changes nothing."""
        with self.lock:
            return {
                item.name: result.source.namespace
                for result in earlier
                for item in set(result.wants) ^ set(self._in_force.get(result.source, ()))
                if not self._is_ignored(item.name)
            }

    def set_unavailable(self, unavailable: Iterable[str]) -> None:
        """Each is a kind, or `Kind/namespace`."""
        by_kind: dict[str, set[str]] = {}
        for kind, _, namespace in (scope.partition("/") for scope in unavailable):
            by_kind.setdefault(kind, set()).add(namespace and namespace_hash(namespace))
        with self._changing():
            self.unavailable = by_kind

    def has_broken_object(self, name: str) -> bool:
        return bool(self._broken) and any(i.source in self._broken for i in self.desired(name))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.lock:
            self.revision = None
            try:
                yield
            finally:
                self.revision = object()

    def _take(self, results: Iterable[SourceResult]) -> Changed:
        matcher, names, faulty = self.matcher(), Changed(), Changed()
        namespaces: dict[str, None] = {}
        # The changed objects, each with its former records. They are gathered, so that a name with
        # many objects is rebuilt once and not for each.
        former: dict[ObjectRef, tuple[DesiredRecord, ...]] = {}
        gathered: set[str] = set()
        for result in results:
            source = result.source
            if len(gathered) > _CHUNK or source in former:
                names |= self._store(former)
                former, gathered = {}, set()
            if self._broken and (broken := self._broken.pop(source, None)):
                faulty |= dict.fromkeys(broken.names, source.namespace)
                del self.broken_by_hash[identity_hash(source)]
                for name in broken.named:
                    self.broken_by_name[name].remove(broken)
                    if not self.broken_by_name[name]:
                        del self.broken_by_name[name]
            before = self._in_force.pop(source, ())
            desired = self._judge(result, matcher)
            if self._broken and (broken := self._broken.get(source)):
                # Holds must see each fault when it is new, to tell what is given up later.
                broken.names.update(item.name for item in (*before, *desired))
                faulty |= dict.fromkeys(broken.names, source.namespace)
            if result.wants or result.problems or result.faults:
                self._results[source] = result
            else:
                self._results.pop(source, None)
            if desired:
                self._in_force[source] = before if desired == before else desired
            if desired != before:
                former[source], namespaces[source.namespace] = before, None
                gathered.update(item.name for item in desired or before)
        names |= self._store(former)
        names |= {name: space for name, space in faulty.items() if not self._is_ignored(name)}
        refilled = (self.quota.refill(space) for space in namespaces) if self._has_quota else ()
        return {name: self.namespace_of(name) for moved in refilled for name in moved} | names

    def _store(self, former: Mapping[ObjectRef, tuple[DesiredRecord, ...]]) -> Changed:
        """File the records that these objects have now under their names."""
        changed: Changed = {}
        added: dict[str, list[DesiredRecord]] = {}
        leaving: dict[str, set[ObjectRef]] = {}
        for source, before in former.items():
            desired = self._in_force.get(source, ())
            moved = {item.name for item in set(before) ^ set(desired)} if before else set()
            for name in moved:
                leaving.setdefault(name, set()).add(source)
                changed[name] = source.namespace
            for item in [item for item in desired if item.name in moved] if before else desired:
                added.setdefault(item.name, []).append(item)
                changed[item.name] = source.namespace
        planned = self._planned_of(changed) if self._has_quota else {}
        for name in changed:
            before, left = self.desired(name), leaving.get(name, ())
            after = [item for item in before if item.source not in left] + added.get(name, [])
            if after:
                self._by_name[name] = tuple(after) if len(after) > 1 else after[0]
            else:
                self._by_name.pop(name, None)
                self.withdrawn += before
            if not (before and after):
                self._tree = None
            if left and self._has_quota:
                for space in {s.namespace for s in left} - {i.source.namespace for i in after}:
                    self.quota.remove(space, name)
        if not self._has_quota:
            return changed
        # Only now, so that the names that leave have made room.
        for source in former:
            self.quota.ask(source, self._in_force.get(source, ()))
        return planned | self._planned_of(changed)

    def _planned_of(self, names: Changed) -> Changed:
        return {n: at for n, at in names.items() if n in self._by_name and not self._is_ignored(n)}

    def _is_ignored(self, name: str) -> bool:
        """Never a name that is known to be published. A listing finds the others that are."""
        items = self.desired(name) if self._has_quota else ()
        return bool(items) and all(map(self.quota.ignores, items)) and not self._is_owned(name)

    def _judge(self, result: SourceResult, matcher: ZoneMatcher) -> tuple[DesiredRecord, ...]:
        """The records that an object may have. Its problems are posted, and its faults noted."""
        source, problems, desired = result.source, list(result.problems), []
        faults, misnamed = list(result.faults), set[str]()
        filtered: list[Problem] = []
        for item in result.wants:
            problem = self.admission.refusal(item) or wrong_zone(item, matcher)
            if problem is None and item.name not in self.admission.control_plane:
                desired.append(item)
                problem = _no_zone(item.name, match_record(item, matcher), source, matcher)
            if problem is None:
                continue
            if problem.reason is Reason.NO_ZONE and _is_anothers(item.name, matcher):
                filtered.append(problem)
                continue
            problems.append(problem)
            # Nobody typed a derived name, so its problem is no reason to keep the object's others.
            if not item.derived:
                is_probed = item.sharing and item.type in IP_TYPES
                is_usable = not is_probed or all(map(may_probe, item.values))
                faults.append(Fault(None, item.name, "follow" if is_usable else "unknown", (item,)))
                misnamed.update([item.name] * (problem.reason in _MISNAMED))
        if len(filtered) == len(result.wants):
            problems += filtered  # An object that gets no name at all is told why.
        for name in {fault.name for fault in result.faults} - {""}:
            is_nowhere = name.endswith(INVALID_DOMAIN) or (
                _no_zone(name, matcher.match(name, "external"), source, matcher)
                and not _is_anothers(name, matcher)
            )
            misnamed.update([name] * bool(is_nowhere))
        if problems or source in self._results:
            self._board.post(source, (problem for problem in problems if problem.message))
        if problems or faults:
            broken = BrokenObject(replace(result, faults=tuple(faults)), misnamed, desired)
            self._broken[source] = self.broken_by_hash[identity_hash(source)] = broken
            for name in broken.named:
                self.broken_by_name.setdefault(name, set()).add(broken)
        return result.wants if len(desired) == len(result.wants) else tuple(desired)


def _is_anothers(name: str, matcher: ZoneMatcher) -> bool:
    """Whether the config leaves a name to another install, so that it is no typo."""
    return matcher.is_filtered_out(name) or matcher.is_left_out(name)


def _no_zone(
    name: str, match: ZoneMatch, source: ObjectRef, matcher: ZoneMatcher
) -> Problem | None:
    if match.zones or match.undecided or (not matcher.zones and match.uncertain):
        return None
    if match.uncertain:
        # The name may yet prove to be a typo, so the object counts as broken. A problem with no
        # message is not shown: the provider's own problem is.
        return Problem(str(source), Reason.NO_ZONE, "", name)
    if matcher.is_filtered_out(name):
        cause = "is outside the domain filters; correct the name, includeDomains or excludeDomains"
    elif matcher.match(name, "external").zones:
        cause = (
            "is internal and has no internal zone; add one, or allow a public zone by removing "
            "protodns.io/view (and strictViews, if it is set)"
        )
    else:
        cause = "lies in none of the zones; correct the name, or add its zone to a provider"
    return Problem(str(source), Reason.NO_ZONE, f"{name} {cause}", name)
