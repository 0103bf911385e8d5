"""Why a name is, or is not, in DNS: what the cluster asks for, and what a dry run makes of it."""

import re
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.controller import SourceName, TraefikGroup
from protodns.config.settings import Settings
from protodns.controller.feedback import event_name
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.kubeconfig import ClusterError
from protodns.controller.once import read_cluster
from protodns.engine.client import ZoneClient
from protodns.engine.objects.deletions import UNEXPLAINED
from protodns.model.desired import DesiredRecord, ObjectRef
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet, Zone
from protodns.model.values import HIDING_TYPES, plain_values
from protodns.operations.explain.cause import find_cause
from protodns.operations.explain.facts import (
    Explanation,
    SourceObject,
    Target,
    key_types,
    query_dns,
    read_entries,
)
from protodns.operations.pending import DryRun
from protodns.planner.objects.admission import Admission
from protodns.planner.objects.claims import Claims
from protodns.providers.base import Provider
from protodns.providers.factory import build_provider
from protodns.registry.zones import ZoneCatalog
from protodns.sources.annotations import AnnotationParser, canonical
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import mention, skip_reason

# Hundreds of pods may ask for one name. Each gets the same Event, so a few are enough.
_MAX_EVENT_QUERIES = 3


class _Event(KubeObject, frozen=True):
    message: str = ""
    last_timestamp: str | None = None


class _EventList(Struct):
    items: list[_Event] = field(default_factory=list)


class _Excerpt:
    """A provider whose zones seem to hold only the names that were read, each of them once."""

    def __init__(self, provider: Provider, key_types: Callable[[str], Set[str]]) -> None:
        self.provider = provider
        self._key_types = key_types
        self.zones = cache(provider.zones)
        # While it is closed, a name that has not been read seems to be empty.
        self.is_closed = False
        self._read: dict[Zone, dict[str, list[RecordSet]]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        return self.read_names(zone, list(self._read.get(zone, ())))

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        known = self._read.setdefault(zone, {})
        if not self.is_closed and (missing := [name for name in names if name not in known]):
            found = list(self.provider.read_names(zone, self._worth_reading(zone, missing)))
            known.update({name: [r for r in found if r.name == name] for name in missing})
        return [record for name in names for record in known.get(name, ())]

    def _worth_reading(self, zone: Zone, names: list[str]) -> Collection[str]:
        """Where each type takes a request, a name's others are read only if a key type is there."""
        if (can := self.provider.capabilities).write_level != "set":
            return names
        keys = {(name, kind) for name in names for kind in self._key_types(name) & can.record_types}
        found = self.provider.set_store(zone, urgent=True).fetch(keys)
        return set(names) - {name for name, _ in keys} | {name for name, _ in found}


def explain(name: str, settings: Settings, kubeconfig: Path | None) -> Explanation:
    """Whatever cannot be read is listed as unchecked, and the rest is still explained."""
    facts = Explanation(name, settings.owner)
    providers = [build_provider(entry) for entry in settings.providers]
    try:
        view = _ClusterView(facts, settings, Client(kubeconfig))
    except ProtodnsError as error:
        view = None
        facts.unchecked.append(f"the cluster's objects: {error}")
    if view:
        view.add_objects()
    types_of = partial(key_types, facts, settings, view.delegations() if view else set())
    excerpts = [_Excerpt(provider, types_of) for provider in providers]
    zones = ZoneCatalog(settings, cast(list[Provider], excerpts))
    zones.refresh()
    clients = read_entries(facts, zones)
    if view and len(clients) == len(zones.matcher.zones_of(name)):
        view.add_plan(excerpts, clients)
    query_dns(facts, zones)
    facts.cause, facts.message = find_cause(facts, zones)
    return facts


class _ClusterView:
    def __init__(self, facts: Explanation, settings: Settings, client: Client) -> None:
        """Raises `ProtodnsError` if nothing of the cluster can be read."""
        self._facts, self._name = facts, facts.name
        self._settings = settings
        self._client = client
        self._parser = AnnotationParser(settings.controller)
        self._mentioning: dict[ObjectRef, KubeObject] = {}
        self._asking: list[ObjectRef] = []
        self._cluster = read_cluster(client, settings, self._observe)

    def _observe(self, _: object, kind: str, obj: KubeObject, deleted: bool) -> None:
        annotations = obj.metadata.annotations.items()
        # Unlike `mention`, the parser knows misspelt keys, and a list may be malformed.
        lists = (text for key, text in annotations if self._parser.has_names({key: text}))
        listed = (canonical(host) for text in lists for host in re.findall(r"[\w.*-]+", text))
        if kind in SOURCE_OF_KIND and (mention(obj, self._name) or self._name in listed):
            self._mentioning[ObjectRef(kind, obj.metadata.namespace, obj.metadata.name)] = obj

    def add_objects(self) -> None:
        facts, index, unavailable = self._facts, self._cluster.index, self._cluster.unavailable()
        facts.cluster_read = unavailable.keys() <= self._cluster.optional()
        facts.unchecked += [f"{kind} objects: {why}" for kind, why in unavailable.items()]
        found = {}
        for result in self._cluster.results():
            source = result.source
            followed = (r for fault in result.faults if not fault.is_guess for r in fault.records)
            if targets := self._targets(result.wants):
                found[source] = SourceObject(str(source), targets)
                self._asking.append(source)
            elif result.problems and (targets := self._targets(followed)):
                found[source] = SourceObject(str(source), follows=targets)
        if not found and not self._mentioning:
            self._look_beyond_filters()
        for source, obj in self._mentioning.items():
            if source not in found:
                silence = skip_reason(index, source.kind, obj, self._name) or ""
                filtered = bool(index.rules.why_filtered(source.kind, obj))
                found[source] = SourceObject(str(source), silence=silence, filtered=filtered)
        facts.objects = sorted(found.values(), key=lambda obj: (not obj.targets, obj.source))

    def delegations(self) -> set[str]:
        """The names at which objects ask for one. Any record there may stand in its way."""
        wants = (item for result in self._cluster.results() for item in result.wants)
        return {item.name for item in wants if item.type in HIDING_TYPES}

    def _targets(self, records: Iterable[DesiredRecord]) -> tuple[Target, ...]:
        return tuple(
            Target(r.type, r.ttl, r.values, r.view, r.properties, r.set_identifier)
            for r in records
            if r.name == self._name
        )

    def _look_beyond_filters(self) -> None:
        """Find objects in the namespaces and of the kinds that the config does not even list."""
        every = {"sources": get_args(SourceName), "traefik_groups": get_args(TraefikGroup)}
        controller = replace(self._settings.controller, namespaces=(), **every)
        settings = replace(self._settings, controller=controller, bootstrap=None)
        with suppress(ClusterError):
            read_cluster(self._client, settings, self._observe)

    def add_plan(self, excerpts: list[_Excerpt], clients: list[ZoneClient]) -> None:
        """Plan on what is near the name. The zones are listed only if their rest has a say."""
        facts, name, admission = self._facts, self._name, Admission(self._settings)
        for excerpt in excerpts:
            # The control plane's policy reads by name whatever else it needs.
            excerpt.is_closed = not (admission.is_reserved(name) or admission.is_api_name(name))
        dry_run = DryRun(self._cluster, self._settings, providers=cast(list[Provider], excerpts))
        if any(self._needs_listing(dry_run, client) for client in clients):
            whole = [excerpt.provider for excerpt in excerpts]
            dry_run = DryRun(self._cluster, self._settings, providers=whole)
        for excerpt in excerpts:
            excerpt.is_closed = False
        plan = dry_run.pending()
        facts.pending = [change for change in plan.changes if change.name == name]
        facts.held = [change for change in plan.held if change.name == name]
        silent = {obj.source for obj in facts.objects if not obj.targets}
        problems = {p for p in plan.problems if p.name == name}
        asking = set(map(str, self._asking))
        for problem in (p for p in plan.problems if not p.name):
            if problem.source in (asking if problem.reason is Reason.INVALID_TTL else silent):
                problems.add(problem)
        # Far over a quota, a name is not even planned.
        problems.update(filter(None, map(dry_run.index.quota.refusal, dry_run.desired(name))))
        reasons = {problem.reason for problem in problems}
        facts.problems = sorted(problems) + [p for p in facts.problems if p.reason not in reasons]
        if facts.pending:
            self._add_refusal()

    def _needs_listing(self, near: DryRun, client: ZoneClient) -> bool:
        """Whether the zone's other names could turn the plan. They can lift no refusal."""
        name, plan, desired = self._name, near.pending(), near.desired(self._name)
        current = client.cache.state(name)
        is_ours = any(state.owned_types({self._facts.owner}) for state in client.cache.states(name))
        change = next((c for c in plan.changes if (c.name, c.place) == (name, client.zone)), None)
        claims = Claims(self._settings, near.index.admission, client.facts)
        needs_empty_zone = desired and claims.rests_on_empty_zone(name, desired)
        if needs_empty_zone and (change or is_ours) and not current.is_granted:
            return True
        if change is None:
            return any(one.name == name and one.why == UNEXPLAINED.cause for one in plan.held)
        if HIDING_TYPES & {one.type for one in change.new} - {one.type for one in change.old}:
            return True
        if not is_ours:
            # Published names count first, which matters once the namespace is over its quota.
            over = {p.source for p in plan.problems if p.reason is Reason.LIMIT_EXCEEDED}
            spaces = {f"/{item.source.namespace}/" for item in desired}
            return any(space in source for space in spaces for source in over)
        # The deletion guard counts a zone's names where one goes, or other objects replace a set.
        is_lost = any(plain_values(change.new).isdisjoint(old.values) for old in change.old)
        return is_lost and near.changes_marker(change)

    def _add_refusal(self) -> None:
        """A dry run cannot see that a provider refuses a write, so read the controller's Events."""
        facts = self._facts
        for source in self._asking[:_MAX_EVENT_QUERIES]:
            uid = self._cluster.index.uid(source)
            try:
                events = self._client.call(
                    "list",
                    Resource("", "v1", "events", source.namespace or "default"),
                    into=_EventList,
                    query={"fieldSelector": f"involvedObject.uid={uid},reason={Reason.REJECTED}"},
                ).items
            except ClusterError as error:
                facts.unchecked.append(f"whether the provider refused the change: {error}")
                return
            for event in sorted(events, key=lambda e: e.last_timestamp or "", reverse=True):
                # An Event has no field for the DNS name, but the digest in its own name covers it.
                problem = Problem(str(source), Reason.REJECTED, event.message, self._name)
                if event.metadata.name.startswith(event_name(problem, source, uid)):
                    message = f"{event.message} (the controller's Event of {event.last_timestamp})"
                    facts.problems.append(replace(problem, message=message))
                    return
