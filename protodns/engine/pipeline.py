"""The controller's engine: desired records go in, and each zone follows those that it can hold."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.engine.client import Context, Options
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.engine.objects.deletions import DeletionGuard
from protodns.engine.objects.outcomes import Report, ZoneNames
from protodns.engine.objects.policy import ObjectPolicy
from protodns.engine.queue import EventAllowance, Lane
from protodns.engine.reconciler import ZoneReconciler
from protodns.engine.refusals import USUAL
from protodns.engine.shared.policy import SHARED, SharedPolicy, TargetWatcher
from protodns.engine.workers import Scheduler
from protodns.model.clock import Clock
from protodns.model.desired import Candidate, SourceResult
from protodns.model.names import lineage
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.planner.controlplane.writer import ControllerWriter
from protodns.planner.objects.admission import Admission
from protodns.planner.objects.index import Changed, DesiredStateIndex
from protodns.planner.objects.placement import AllZones
from protodns.providers.base import Provider
from protodns.registry.cache import ZoneCache
from protodns.registry.matcher import match_record
from protodns.registry.zones import ZoneCatalog
from protodns.service.health import Prober

# With more changed domains than this, it is cheaper to look at every name.
_FEW_DOMAINS = 50
__all__ = ["Options", "Pipeline"]
log = logging.getLogger(__name__)


class Progress(Struct, frozen=True):
    """How far one object's names have come."""

    # Those that their zones hold, and whether we have created any of them.
    published: list[str]
    has_created: bool
    # The others, each with the zones and providers that it waits for.
    waiting: dict[str, set[str]]


class Pipeline:
    """Building it does no I/O. Its methods may be called from any thread."""

    def __init__(
        self,
        settings: Settings,
        options: Options | None = None,
        *,
        providers: Sequence[Provider] | None = None,
        clock: Clock | None = None,
        prober: Prober | None = None,
        scheduler: Scheduler | None = None,
        target_prober: Prober | None = None,
    ) -> None:
        self.zones = ZoneCatalog(settings, providers, clock)
        self._context = context = Context(self.zones, options)
        self.stats = context.stats
        self._manager = Manager(context, scheduler)
        admission = Admission(settings, adopting=context.options.adopting)
        self.index = DesiredStateIndex(
            lambda: self.zones.matcher, context.board, admission, self._is_owned
        )
        self._matcher = self.zones.matcher
        self._guard = DeletionGuard(context.clock, self._matcher)
        self._allowance = EventAllowance(context.clock)
        # Replaced whole, under the manager's lock, so that other threads can walk it.
        self._served: dict[Zone, ObjectPolicy] = {}
        self._views: dict[Zone, AllZones] = {}
        # Events whose zones may not be known yet. None once every provider has been asked.
        self._early: Changed | None = {}
        self._has_snapshot = False
        self._unavailable: Mapping[str, str] | None = None
        self._optional: Collection[str] = ()
        self._writer = ControllerWriter(settings)
        self._plane = self._watcher = None
        if settings.bootstrap:
            self._plane = ControlPlane(context, self._manager, self._writer, prober)
        if settings.controller.sharing:
            self._watcher = TargetWatcher(context, target_prober)
        self._gauge("owned_names", lambda found: len(set[str]().union(*(n.owned for n in found))))
        self._gauge("pending_names", lambda found: sum(names.pending() for names in found))
        self._gauge("held_names", lambda found: sum(len(names.held) for names in found))

    def update(self, outcomes: Iterable[SourceResult]) -> None:
        """Take what these objects want now.

        A first call before `set_sources` gives the start's backlog. All later ones are events.
        """
        with self._manager.lock:
            are_events = self._has_snapshot or self._unavailable is not None
            self._has_snapshot = True
            self._dispatch(self.index.update(outcomes), are_events=are_events)

    def reveal(self, results: Iterable[SourceResult]) -> None:
        """As `update`, for what a new listing shows. The deletion guard counts it."""
        with self._manager.lock:
            with self.index.lock:
                self._guard.start_count(self._served)
                changed = self.index.update(results)
            self._dispatch(changed, are_events=False)
            self._replan(self._served)

    def set_identity(self, identity: Sequence[str]) -> None:
        """Say which cluster this is, before `set_sources`."""
        self._context.identity = tuple(identity)

    def treat_as_events(self, earlier: Iterable[SourceResult]) -> None:
        """These objects have only just changed, from these results. Their names go first."""
        with self._manager.lock:
            self._dispatch(self.index.changed_since(earlier), are_events=True)

    def set_sources(self, unavailable: Mapping[str, str], optional: Collection[str] = ()) -> None:
        """Say which kinds cannot be read, and why. Nothing is written before the first call.

        A key is a kind, or `Kind/namespace`.
        The `optional` ones among them hold their names too, but are no problem and no failure.
        """
        with self._manager.lock:
            for kind in sorted(set(optional).difference(self._optional)):
                log.warning("going on without %s objects: %s", kind, unavailable[kind])
            self._optional = optional
            before, self._unavailable = self._unavailable, dict(unavailable)
            afresh = before is None or before.keys() != unavailable.keys()
            # In one step, so that no plan deletes a returned kind's names without being counted.
            with self.index.lock:
                if afresh:
                    self._guard.start_count(self._served)
                self.index.set_unavailable(unavailable)
            problems = (
                Problem(k.partition("/")[0], Reason.SOURCE_UNAVAILABLE, why)
                for k, why in unavailable.items()
                if k not in optional
            )
            self._context.board.post(self, problems)
            if self._plane and not self._writer.caches_full:
                self._writer.caches_full = True
                self._plane.enqueue(reread=True)
            self._context.has_objects = True
            if afresh:
                self._replan(self._served)

    def set_candidates(self, candidates: Iterable[Candidate]) -> None:
        if self._plane and self._writer.set_candidates(candidates):
            self._plane.enqueue(reread=True)

    def start(self) -> None:
        for prober in filter(None, (self._watcher, self._plane)):
            self._manager.add(prober)
        self._manager.start(self._on_listed)

    def stop(self) -> None:
        self._manager.stop()

    def close(self) -> None:
        """As `stop`. It also waits for the requests under way, and closes the providers."""
        self._manager.close()

    def run_once(self) -> Report:
        """Instead of `start`: write all that can be written now, and stop."""
        written: list[tuple[Zone, Change]] = []
        self._context.change_log = written
        self._context.options = replace(self._context.options, once=True)
        self._early = None  # All that a single pass was given is its backlog.
        if self._unavailable is None:
            self.set_sources({})
        self.start()
        self._manager.stop_when_idle()
        unread = any(kind not in self._optional for kind in self._unavailable or ())
        failed = self._manager.has_failed() or unread
        found = (names for zone in self._served for names in self._names(zone))
        held = [names.held[name] for names in found for name in sorted(names.held)]
        return Report(list(written), held, list(self.problems()), failed)

    def problems(self) -> list[Problem]:
        """The same list until they change. Do not modify it."""
        return self._context.board.problems()

    def progress(self, result: SourceResult) -> Progress | None:
        """None if this is not the result that the pipeline has for the object."""
        published, has_created, waiting = set[str](), False, dict[str, set[str]]()
        with self._manager.lock:
            if not self.index.has_taken(result):
                return None
            for item in result.wants:
                name, match = item.name, match_record(item, self._matcher)
                desired = self.index.desired(name)
                is_unsure = match.uncertain or match.undecided or self._early is not None
                if is_unsure and not match.zones:
                    waiting[name] = set(self.zones.providers)
                for zone in match.zones if desired else ():
                    found = self._names(zone)
                    if any(names.settled.get(name) == desired for names in found):
                        published.add(name)
                        has_created |= any(name in names.created for names in found)
                    else:
                        waiting.setdefault(name, set()).update((str(zone), zone.provider))
        return Progress(sorted(published - waiting.keys()), has_created, waiting)

    def caches(self) -> list[ZoneCache]:
        return [policy.names.client.cache for policy in self._served.values()]

    def stalled_for(self) -> float:
        return self._manager.stalled_for()

    def ready(self) -> bool:
        """Whether every zone that any name is in has been synced once."""
        policies = self._served.values()
        synced = [one.has_synced for one in policies if one.has_synced or not one.is_unused()]
        return bool(synced) and all(synced)

    def _on_listed(self) -> None:
        """A provider has listed its zones. Only the zones and names that differ cost work."""
        with self._manager.lock:
            if self._plane:
                self._plane.assign_zones()
            are_all_listed = all(map(self.zones.was_listed, self.zones.providers))
            earlier, self._matcher = self._matcher, self.zones.matcher
            if self._matcher is not earlier:
                domains = self._matcher.changed_domains(earlier)
                self._change_zones(domains if len(domains) <= _FEW_DOMAINS else {"."})
            if are_all_listed:
                self._guard.knows_all_zones, self._early = True, None

    def _change_zones(self, domains: set[str]) -> None:
        before, matcher = self._served, self._matcher
        suffixes = ("",) if "." in domains else tuple(f".{domain}" for domain in domains)
        changed = self.index.rematch(suffixes)
        self._served = {
            zone: before.get(zone) or self._serve(zone)
            for zone in matcher.zones
            if zone in before or matcher.has_room(zone)
        }
        for zone in before.keys() - self._served.keys():
            before[zone].retire()
            if self._watcher:
                self._watcher.planners.pop(zone).stop_probes()
            del self._views[zone]
        # Names can move to or from the zones above a changed one, and those within it.
        above = {name for domain in domains for name in lineage(domain)}
        affected = [z for z in self._served if z.name in above or f".{z.name}".endswith(suffixes)]
        self._guard.start_count(affected, matcher)
        self._dispatch(changed, are_events=False)
        self._dispatch(self._early or {}, are_events=True)
        self._replan(affected)
        for zone in affected:
            for worker in () if zone in before else self._served[zone].workers:
                self._manager.add(worker)

    def _serve(self, zone: Zone) -> ObjectPolicy:
        patience = SHARED if self._watcher else USUAL
        names = ZoneNames(self._context, zone, self.index, self._views, patience)
        objects_with = partial(ObjectPolicy, names, self._manager, self._guard, self._plane)
        shared = SharedPolicy(names, objects_with, self._watcher) if self._watcher else None
        objects = shared.objects if shared else objects_with(names.planner.plan, ())
        policy = shared or objects
        objects.workers.append(ZoneReconciler(names.client, policy, names.queue, names.refusals))
        return objects

    def _dispatch(self, changed: Changed, *, are_events: bool) -> None:
        """Queue each name for the zones that can hold it."""
        if are_events and self._early is not None:
            self._early |= changed
        groups: dict[tuple[tuple[Zone, ...], str], list[str]] = defaultdict(list)
        is_reserved, zones_of = self.index.admission.is_reserved, self._matcher.zones_of
        for name, namespace in changed.items() if self._served else ():
            # Its earlier views are no longer known, so every zone that can hold it is told.
            zones = zones_of(name)
            if len(zones) > 1:
                zones = tuple(zone for zone in zones if self._concerns(zone, name))
            if is_reserved(name):
                for policy in self._policies(zones):
                    policy.add_reserved(name)
            else:
                groups[zones, namespace].append(name)
        sizes: Counter[str] = Counter()
        for (_, namespace), names in groups.items() if are_events else ():
            sizes[namespace] += len(names)
        few = {space for space, size in sizes.items() if self._allowance.take(space, size)}
        for (zones, namespace), names in groups.items():
            lane = Lane.EVENTS if namespace in few else Lane.BACKLOG
            for policy in self._policies(zones):
                policy.add(namespace, names, lane, are_events=are_events)

    def _concerns(self, zone: Zone, name: str) -> bool:
        """An unused zone, such as a parent that IAM denies, hears only of names that go there."""
        if zone not in self._served or not self._served[zone].is_unused():
            return True
        views = {item.view for item in self.index.desired(name)}
        return any(zone in self._matcher.match(name, view).zones for view in views)

    def _replan(self, zones: Iterable[Zone]) -> None:
        for policy in self._policies(zones):
            policy.replan()

    def _policies(self, zones: Iterable[Zone]) -> list[ObjectPolicy]:
        return list(filter(None, map(self._served.get, zones)))

    def _names(self, zone: Zone) -> list[ZoneNames]:
        policy = self._served.get(zone)
        return [one.names for one in (policy.reserved, policy) if one] if policy else []

    def _is_owned(self, name: str) -> bool:
        return any(name in one.names.owned for one in self._policies(self._matcher.zones_of(name)))

    def _gauge(self, name: str, measure: Callable[[list[ZoneNames]], int]) -> None:
        self.stats.gauge(
            name, lambda: {(z.provider, z.id): measure(self._names(z)) for z in self._served}
        )
