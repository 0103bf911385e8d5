"""The cluster's side of a name: who asks for it, and what the controller would do."""

from contextlib import suppress
from pathlib import Path
from typing import get_args

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.controller import SourceName
from protodns.config.settings import Settings
from protodns.controller.once import Snapshot, read_cluster
from protodns.kube.client import Client, Resource
from protodns.kube.errors import ClusterError
from protodns.model.desired import ObjectRef
from protodns.model.problems import Problem, Reason
from protodns.operations.explain.facts import Asker, Explanation, Target
from protodns.operations.pending import DryRun
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import mentions
from protodns.sources.skip_reasons import skip_reason as why_silent

# Hundreds of pods may ask for one name, and a refusal is recorded on each.
_MAX_EVENT_QUERIES = 3


class _Event(Struct, rename="camel"):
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
        self._snapshot = self._read(settings)
        self.dry_run = DryRun(self._snapshot, settings)

    def describe(self, found: Explanation) -> None:
        name, snapshot = self._name, self._snapshot
        found.cluster_read = snapshot.unavailable.keys() <= snapshot.optional
        found.unchecked += [f"{kind} objects: {why}" for kind, why in snapshot.unavailable.items()]
        asking = {
            outcome.source: targets
            for outcome in snapshot.resolver.outcomes()
            if (
                targets := tuple(
                    Target(w.type, w.ttl, w.values, w.view) for w in outcome.wants if w.name == name
                )
            )
        }
        if not asking and not self._mentioning:
            self._look_beyond_filters()
        silent = [source for source in self._mentioning if source not in asking]
        found.objects = [Asker(str(source), targets) for source, targets in asking.items()]
        found.objects += map(self._silent, silent)
        found.objects.sort(key=lambda asker: (not asker.targets, asker.source))

        pending = self.dry_run.pending()
        found.pending = [change for change in pending.changes if change.name == name]
        found.held = [change for change in pending.held if change.name == name]
        unasked = set(map(str, silent))
        found.problems += [
            problem
            for problem in pending.problems
            if problem.name == name or (problem.source in unasked and not problem.name)
        ]
        if found.pending:
            self._add_refusal(found, list(asking)[:_MAX_EVENT_QUERIES])

    def _read(self, settings: Settings) -> Snapshot:
        def observe(key: str, obj: KubeObject, gone: bool) -> None:
            if key in SOURCE_OF_KIND and mentions(obj, self._name):
                self._mentioning[ObjectRef(key, obj.metadata.namespace, obj.metadata.name)] = obj

        return read_cluster(self._client, settings, observe)

    def _look_beyond_filters(self) -> None:
        """Find objects in the namespaces and of the kinds that the config does not even list."""
        controller = replace(self._settings.controller, sources=get_args(SourceName), namespaces=())
        with suppress(ClusterError):
            self._read(replace(self._settings, controller=controller, bootstrap=None))

    def _silent(self, source: ObjectRef) -> Asker:
        resolver, obj = self._snapshot.resolver, self._mentioning[source]
        silence = why_silent(resolver, source.kind, obj, self._name) or ""
        filtered = bool(resolver.rules.why_filtered(source.kind, obj))
        return Asker(str(source), silence=silence, filtered=filtered)

    def _add_refusal(self, found: Explanation, sources: list[ObjectRef]) -> None:
        """Only a write shows that a provider refuses it, so ask what the controller saw."""
        for source in sources:
            uid = self._snapshot.resolver.uid(source)
            try:
                events = self._client.call(
                    "list",
                    Resource("", "v1", "events", source.namespace or "default"),
                    into=_EventList,
                    query={"fieldSelector": f"involvedObject.uid={uid},reason={Reason.REJECTED}"},
                ).items
            except ClusterError as error:
                found.unchecked.append(f"whether the provider refused the change: {error}")
                return
            if about := [event for event in events if f" {self._name}:" in event.message]:
                last = max(about, key=lambda event: event.last_timestamp or "")
                message = f"{last.message} (the controller's Event of {last.last_timestamp})"
                found.problems.append(Problem(str(source), Reason.REJECTED, message, self._name))
                return
