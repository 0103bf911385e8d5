"""What the cluster's objects say of a name, and the one cause that follows from all the facts."""

from contextlib import suppress
from pathlib import Path
from typing import get_args

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.bootstrap import ControlPlaneNames
from protodns.config.controller import SourceName, TraefikGroup
from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster
from protodns.controller.feedback import event_name
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.kubeconfig import ClusterError
from protodns.controller.once import read_cluster, run_pass
from protodns.engine.client import Context, ZoneClient, cluster_record_names
from protodns.engine.objects.outcomes import Report
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.desired import ObjectRef
from protodns.model.names import is_within
from protodns.model.problems import Problem, Reason
from protodns.model.values import HIDING_TYPES, PLACEHOLDERS
from protodns.operations.explain.excerpt import Excerpt
from protodns.operations.explain.facts import Explanation, SourceObject, Target
from protodns.operations.pending import difference
from protodns.operations.sharing import claim_statuses
from protodns.planner.objects.admission import Admission
from protodns.providers.base import Provider
from protodns.providers.errors import ProviderError
from protodns.providers.zonerules import is_any_marker
from protodns.registry.cache import hangs_from
from protodns.registry.marker import PLAIN_PREFIX
from protodns.registry.zones import ZoneCatalog
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import mentions, skip_reason

# Hundreds of pods may ask for one name. Each gets the same Event, so a few are enough.
_MAX_EVENT_QUERIES = 3
# The `cause` of the JSON output, and its `message`.
Cause = tuple[str, str]
_NOUNS = {"create": "creation", "update": "update", "delete": "deletion", "adopt": "adoption"}
_WHY_STANDING_BY = {
    "in": "is healthy, and answers once they fail",
    "out": "has no healthy target; check the targets and protodns.io/health-check",
    "evicted": "is evicted; check that its controller runs, and that its targets pass their check",
    "drained": "is drained; undo that with 'protodns drain --shared --undo'",
    "leaving": "is a last resort, as its object lacks protodns.io/shared",
}
# These problems never keep a name from being published, so they are not given as its cause.
_INCIDENTAL = frozenset(
    {Reason.INVALID_TTL, Reason.ANNOTATIONS_DISAGREE, Reason.KEPT_LAST_GOOD, Reason.CANNOT_PROBE}
    | {Reason.FAILOVER, Reason.HEALTH_IN_DOUBT}
)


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

    def describe(self, facts: Explanation, zones: ZoneCatalog, excerpts: list[Excerpt]) -> None:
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

        report = self._dry_run(zones, excerpts, [t for ts in asking.values() for t in ts])
        owner = facts.owner
        facts.pending = [difference(z, c, owner) for z, c in report.changes if c.name == name]
        facts.held = [
            difference(h.zone, h.change, owner, h.cause)
            for h in report.held
            if h.change.name == name
        ]
        skipped_ids = set(map(str, skipped))
        facts.problems += [
            problem
            for problem in report.problems
            if not (facts.held and problem.reason is Reason.HELD)
            if problem.name == name or (problem.source in skipped_ids and not problem.name)
        ]
        if facts.pending:
            self._add_refusal(facts, list(asking)[:_MAX_EVENT_QUERIES])

    def _dry_run(
        self, zones: ZoneCatalog, excerpts: list[Excerpt], targets: list[Target]
    ) -> Report:
        """On what is near the name. The zones are listed only if the rest of them has a say."""
        name, settings = self._name, self._settings
        claims_zone = any(zone.name == hangs_from(name) for zone in zones.matcher.zones_of(name))
        if not (claims_zone or any(target.type in HIDING_TYPES for target in targets)):
            admission = Admission(settings)
            try:
                _read_near(name, targets, zones)
            except ProviderError:
                return Report([], [], [], failed=True)  # `read_entries` says why.
            for excerpt in excerpts:
                # The control plane's policy reads by name whatever else it needs.
                excerpt.is_closed = not (admission.is_reserved(name) or admission.is_api_name(name))
            report = self._pass(list(zones.providers.values()))
            for excerpt in excerpts:
                excerpt.is_closed = False
            if not _depends_on_zone(name, report, settings):
                return report
        return self._pass([excerpt.provider for excerpt in excerpts])

    def _pass(self, providers: list[Provider]) -> Report:
        pipeline = Pipeline(self._settings, Options(dry_run=True), providers=providers)
        report = run_pass(self._cluster, pipeline)
        # Far over a quota, a name is not even planned.
        refusals = map(pipeline.index.quota.refusal, pipeline.index.desired(self._name))
        return replace(report, problems=sorted({*report.problems, *filter(None, refusals)}))

    def _read(self, settings: Settings) -> Cluster:
        def observe(_: object, key: str, obj: KubeObject, deleted: bool) -> None:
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


def _read_near(name: str, targets: list[Target], zones: ZoneCatalog) -> None:
    """Read all that a plan of the name looks at."""
    hosts = {target.values[0] for target in targets if target.type == "CNAME"}
    for zone in zones.matcher.zones_of(name):
        client = ZoneClient(Context(zones), zone)
        client.read_states({name, hangs_from(name)}, writes_external=client.cache.layout.write)
        records = [PLAIN_PREFIX + one for one in cluster_record_names(client, zones.matcher)]
        client.read_names([*records, *(host for host in hosts if is_within(host, zone.name))])
        claim_statuses(client, client.cache.state(name))


def _depends_on_zone(name: str, report: Report, settings: Settings) -> bool:
    """The deletion guard counts a zone's names where one changes hands, and a quota a new one's."""
    for change in (change for _, change in report.changes if change.name == name):
        before, after = ([r for r in sets if is_any_marker(r)] for sets in (change.old, change.new))
        if before != after and (before or settings.controller.namespace_quota):
            return True
    reasons = {problem.reason for problem in report.problems if problem.name == name}
    return not reasons.isdisjoint((Reason.HELD, Reason.LIMIT_EXCEEDED))


def find_cause(facts: Explanation, zones: ZoneCatalog) -> Cause:
    return (
        _held(facts)
        or _problem(facts, zones)
        or _placeholder(facts)
        or _pending(facts, zones)
        or _standing_by(facts)
        or _published(facts)
        or _unread_zone(facts)
        or _skipped(facts)
        or _foreign(facts)
        or _unowned(facts)
        or _absent(facts, zones)
    )


def _held(facts: Explanation) -> Cause | None:
    if not facts.held:
        return None
    change = facts.held[0]
    return Reason.HELD, (
        f"its {_NOUNS.get(change.action, 'change')}{_for_objects(facts)} is held, "
        f"because {change.why}; write it with 'protodns release {facts.name}'"
    )


def _problem(facts: Explanation, zones: ZoneCatalog) -> Cause | None:
    # While some object gives records, the problems of those that give none are not the cause.
    asking = {obj.source for obj in facts.objects if obj.targets}
    not_asking = {obj.source for obj in facts.objects} - asking
    for problem in sorted(facts.problems, key=lambda p: p.reason is not Reason.REJECTED):
        if problem.reason in _INCIDENTAL or (asking and problem.source in not_asking):
            continue
        if problem.reason is Reason.NO_ZONE and zones.matcher.is_filtered_out(facts.name):
            return "FilteredOut", str(problem)
        return problem.reason, str(problem)
    return None


def _placeholder(facts: Explanation) -> Cause | None:
    for entry in facts.zones:
        values = {value for values in entry.owned for value in values.values}
        if entry.role == "member" and values and values <= PLACEHOLDERS:
            return "Placeholder", (
                "it holds a placeholder, because this member's agent has not published yet; "
                "start 'protodns agent' on its host, or read that agent's log"
            )
    return None


def _pending(facts: Explanation, zones: ZoneCatalog) -> Cause | None:
    changes = [change for change in facts.pending if change.old != change.new]
    if not any(entry.owned for entry in facts.zones):
        changes += [change for change in facts.pending if change.action == "adopt"]
    if not changes:
        return None
    change = changes[0]
    if any(obj.targets for obj in facts.objects) or change.action != "delete":
        what = f"its {_NOUNS[change.action]}{_for_objects(facts)} is not written yet"
    else:
        _, unasked = _skipped(facts) or ("", "no object asks for it")
        what = f"{unasked}, and its deletion is not written yet"
    return "Pending", (
        f"{what} in {change.place}; if that lasts, check that the controller runs as "
        f"{zones.settings.owner}, and read its log for a refusal by the provider or a held change"
    )


def _standing_by(facts: Explanation) -> Cause | None:
    for entry in facts.zones:
        for ours in (c for c in entry.shared if c.owner == facts.owner and not c.answers):
            others = ", ".join(claim.owner for claim in entry.shared if claim.answers)
            return "StandingBy", (
                f"in {entry.place} it is shared, and gives the targets of {others}; "
                f"this cluster's claim {_WHY_STANDING_BY[ours.state]}"
            )
    return None


def _published(facts: Explanation) -> Cause | None:
    ours = [entry for entry in facts.zones if entry.owned]
    if not ours:
        return None
    written = f"it is written{_for_objects(facts)} in {', '.join(str(p.place) for p in ours)}"
    replies = [reply for reply in facts.answers if reply.authoritative] or facts.answers
    if stale := [reply for reply in replies if not reply.current]:
        gives = ", ".join(stale[0].values) or f"no {stale[0].type} record"
        return "NotServed", (
            f"{written}, but not yet served: {stale[0].server} gives {gives}; wait for the zone to "
            "spread and for caches to expire, and if that lasts, run 'protodns doctor'"
        )
    if facts.cluster_read and not any(obj.targets for obj in facts.objects):
        if any(entry.retained for entry in ours):
            return "Retained", f"{written}; no object asks for it, but protodns.io/retain keeps it"
        if not any(entry.role for entry in ours):
            notes = [p.message for p in facts.problems if p.reason in _INCIDENTAL]
            why = notes[0] if notes else "controller.policy keeps it, or it is an API name"
            return "Kept", f"{written}; no object asks for it now, but {why}"
    if not replies:
        return "Written", f"{written}, but no server could be asked whether it is served"
    if any(not reply.current for reply in facts.answers):
        return "Served", (
            f"{written} and served there, but this host's resolver gives something else; wait for "
            "its cache to expire, and if that lasts, check the delegation with 'protodns doctor'"
        )
    return "Served", f"{written}, and served"


def _unread_zone(facts: Explanation) -> Cause | None:
    if facts.zones_read:
        return None
    return Reason.PROVIDER_ERROR, "a zone that may hold it cannot be read; run 'protodns doctor'"


def _skipped(facts: Explanation) -> Cause | None:
    for obj in facts.objects:
        if obj.filtered:
            return "FilteredOut", f"{obj.source} is filtered out: {obj.silence}"
        if obj.silence:
            return "NotAsked", f"{obj.source} names it but gives no record: {obj.silence}"
    return None


def _foreign(facts: Explanation) -> Cause | None:
    for entry in facts.zones:
        if others := [owner for owner in entry.owners if owner != facts.owner]:
            return Reason.OTHER_OWNER, f"in {entry.place} it belongs to another owner, {others[0]}"
    return None


def _unowned(facts: Explanation) -> Cause | None:
    if not (_for_objects(facts) and any(entry.records for entry in facts.zones)):
        return None
    return "Unowned", (
        f"records with no owner already hold what is asked{_for_objects(facts)}; they are left as "
        "they are, and will not follow the object"
    )


def _absent(facts: Explanation, zones: ZoneCatalog) -> Cause:
    settings, name = zones.settings, facts.name
    unasked = f"no object asks for {name}" if facts.cluster_read else f"{name} is not published"
    if asker := _for_objects(facts):
        unasked = f"{name} is not published{asker}"
    if zones.matcher.is_filtered_out(name):
        return "FilteredOut", f"{unasked}, and includeDomains or excludeDomains filters it out"
    if zones.matcher.is_left_out(name):
        return "FilteredOut", f"{unasked}, and its zone is not among its provider's 'zones'"
    if not facts.zones:
        cause = "NoObject" if facts.cluster_read and not facts.objects else Reason.NO_ZONE
        return cause, f"{unasked}, and it lies in none of the zones; check it for typos"
    names = ControlPlaneNames(settings.cluster, settings.bootstrap)
    admission = Admission(settings)
    by_object = name == names.kops_controller and name not in admission.control_plane
    if admission.is_reserved(name) and not by_object:
        needs = " that has an external address" if name == names.api_external else ""
        return "NotPublished", (
            f"it is a control-plane name, and no agent{needs} has published it; check that "
            "'bootstrap' declares it, and read the agents' logs"
        )
    if any(entry.records for entry in facts.zones):
        unasked += "; its records have no owner, and are left alone"
    if not facts.cluster_read:
        return "Unknown", f"{unasked}; whether an object asks for it could not be checked"
    return "NoObject", f"{unasked}; check it for typos, or annotate an object with it"


def _for_objects(facts: Explanation) -> str:
    sources = [obj.source for obj in facts.objects if obj.targets]
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return f" for {sources[0]}{more}" if sources else ""
