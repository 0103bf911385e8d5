"""Which objects ask for a name, and what the controller would do."""

from contextlib import suppress
from pathlib import Path
from typing import get_args

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.controller import SourceName, TraefikGroup
from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster
from protodns.controller.feedback import event_name
from protodns.controller.once import read_cluster
from protodns.kube.client import Client, Resource
from protodns.kube.errors import ClusterError
from protodns.model.desired import ObjectRef
from protodns.model.problems import Problem, Reason
from protodns.operations.explain.facts import Explanation, SourceObject, Target
from protodns.operations.pending import DryRun
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import mentions, skip_reason

# Hundreds of pods may ask for one name. Each gets the same Event, so a few are enough.
_MAX_EVENT_QUERIES = 3


class _Event(KubeObject, frozen=True):
    message: str = ""
    last_timestamp: str | None = None


class _EventList(Struct):
    items: list[_Event] = field(default_factory=list)


class ClusterView:
    def __init__(self, name: str, settings: Settings, kubeconfig: Path | None) -> None:
        """Raises `ProtodnsError` if nothing of the cluster can be read."""
        self._name = name
        self._settings = settings
        self._client = Client(kubeconfig)
        self._mentioning: dict[ObjectRef, KubeObject] = {}
        self._cluster = self._read(settings)
        self.dry_run = DryRun(self._cluster, settings)

    def describe(self, facts: Explanation) -> None:
        name, unavailable = self._name, self._cluster.unavailable()
        facts.cluster_read = unavailable.keys() <= self._cluster.optional()
        facts.unchecked += [f"{kind} objects: {why}" for kind, why in unavailable.items()]
        asking = {}
        for result in self._cluster.results():
            if records := [record for record in result.wants if record.name == name]:
                asking[result.source] = tuple(
                    Target(r.type, r.ttl, r.values, r.view, r.properties, r.set_identifier)
                    for r in records
                )
        if not asking and not self._mentioning:
            self._look_beyond_filters()
        skipped = [source for source in self._mentioning if source not in asking]
        facts.objects = [SourceObject(str(source), targets) for source, targets in asking.items()]
        facts.objects += map(self._skipped, skipped)
        facts.objects.sort(key=lambda obj: (not obj.targets, obj.source))

        pending = self.dry_run.pending()
        facts.pending = [change for change in pending.changes if change.name == name]
        facts.held = [change for change in pending.held if change.name == name]
        skipped_ids = set(map(str, skipped))
        facts.problems += [
            problem
            for problem in pending.problems
            if problem.name == name or (problem.source in skipped_ids and not problem.name)
        ]
        if facts.pending:
            self._add_refusal(facts, list(asking)[:_MAX_EVENT_QUERIES])

    def _read(self, settings: Settings) -> Cluster:
        def observe(key: str, obj: KubeObject, deleted: bool) -> None:
            if key in SOURCE_OF_KIND and mentions(obj, self._name):
                self._mentioning[ObjectRef(key, obj.metadata.namespace, obj.metadata.name)] = obj

        return read_cluster(self._client, settings, observe)

    def _look_beyond_filters(self) -> None:
        """Find objects in the namespaces and of the kinds that the config does not even list."""
        every = {"sources": get_args(SourceName), "traefik_groups": get_args(TraefikGroup)}
        controller = replace(self._settings.controller, namespaces=(), **every)
        with suppress(ClusterError):
            self._read(replace(self._settings, controller=controller, bootstrap=None))

    def _skipped(self, source: ObjectRef) -> SourceObject:
        index, obj = self._cluster.index, self._mentioning[source]
        reason = skip_reason(index, source.kind, obj, self._name) or ""
        filtered = bool(index.rules.why_filtered(source.kind, obj))
        return SourceObject(str(source), silence=reason, filtered=filtered)

    def _add_refusal(self, facts: Explanation, sources: list[ObjectRef]) -> None:
        """A dry run cannot see that a provider refuses a write, so read the controller's Events."""
        for source in sources:
            uid = self._cluster.uid(source)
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
                if event.metadata.name == event_name(problem, source, uid):
                    message = f"{event.message} (the controller's Event of {event.last_timestamp})"
                    facts.problems.append(replace(problem, message=message))
                    return
