"""The one cause that follows from all the facts about a name."""

from collections.abc import Iterator
from itertools import chain

from protodns.model.problems import Reason
from protodns.model.values import PLACEHOLDERS
from protodns.operations.explain.facts import Explanation
from protodns.planner.objects.admission import Admission
from protodns.registry.zones import ZoneCatalog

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
_PLACEHOLDER = (
    "it holds a placeholder, because this member's agent has not published yet; "
    "start 'protodns agent' on its host, or read that agent's log"
)
_PENDING = (
    "{what} is not written yet in {zone}; if that lasts, check that the controller runs as "
    "{owner}, and read its log for a refusal by the provider or a held change"
)
_LET_IT_SPREAD = (
    "wait for the zone to spread and for caches to expire, and if that lasts, run 'protodns doctor'"
)
_STALE_RESOLVER = (
    "this host's resolver gives something else; wait for its cache to expire, and if that lasts, "
    "check the delegation with 'protodns doctor'"
)
# These problems never keep a name from being published, so they are not given as its cause.
_INCIDENTAL = frozenset(
    {Reason.INVALID_TTL, Reason.ANNOTATIONS_DISAGREE, Reason.KEPT_LAST_GOOD, Reason.CANNOT_PROBE}
    | {Reason.FAILOVER, Reason.HEALTH_IN_DOUBT}
)


def find_cause(facts: Explanation, zones: ZoneCatalog) -> Cause:
    """Each function yields the causes that apply, the most telling first."""
    causes = chain(_obstacles(facts, zones), _written(facts), _not_ours(facts))
    return next(causes, None) or _absent(facts, zones)


def _obstacles(facts: Explanation, zones: ZoneCatalog) -> Iterator[Cause]:
    for held in facts.held:
        what = f"its {_NOUNS.get(held.action, 'change')}{_for_objects(facts)} is held"
        fix = f"write it with 'protodns release {facts.name}'"
        yield Reason.HELD, f"{what}, because {held.why}; {fix}"
    # While some object gives records, the problems of those that give none are not the cause.
    is_asked = any(obj.targets for obj in facts.objects)
    silent = {obj.source for obj in facts.objects if is_asked and not obj.targets}
    no_zone = "FilteredOut" if zones.matcher.is_filtered_out(facts.name) else Reason.NO_ZONE
    for problem in sorted(facts.problems, key=lambda p: p.reason is not Reason.REJECTED):
        if problem.reason not in _INCIDENTAL and problem.source not in silent:
            yield no_zone if problem.reason is Reason.NO_ZONE else problem.reason, str(problem)
    for entry in facts.zones:
        values = {value for owned in entry.owned for value in owned.values}
        if entry.role == "member" and values and values <= PLACEHOLDERS:
            yield "Placeholder", _PLACEHOLDER
    changes = [change for change in facts.pending if change.old != change.new]
    if not any(entry.owned for entry in facts.zones):
        changes += [change for change in facts.pending if change.action == "adopt"]
    for change in changes:
        what = f"its {_NOUNS[change.action]}{_for_objects(facts)}"
        if change.action == "delete" and not is_asked:
            _, unasked = next(_skipped(facts), ("", "no object asks for it"))
            what = f"{unasked}, and {what}"
        yield "Pending", _PENDING.format(what=what, zone=change.place, owner=facts.owner)


def _written(facts: Explanation) -> Iterator[Cause]:
    for entry in facts.zones:
        for claim in (c for c in entry.shared if c.owner == facts.owner and not c.answers):
            others = ", ".join(other.owner for other in entry.shared if other.answers)
            shared = f"in {entry.place} it is shared, and gives the targets of {others}"
            yield "StandingBy", f"{shared}; this cluster's claim {_WHY_STANDING_BY[claim.state]}"
    ours = [entry for entry in facts.zones if entry.owned]
    if not ours:
        return
    written = f"it is written{_for_objects(facts)} in {', '.join(str(p.place) for p in ours)}"
    replies = [reply for reply in facts.answers if reply.authoritative] or facts.answers
    for stale in (reply for reply in replies if not reply.current):
        gives = f"{stale.server} gives {', '.join(stale.values) or f'no {stale.type} record'}"
        yield "NotServed", f"{written}, but not yet served: {gives}; {_LET_IT_SPREAD}"
    if facts.cluster_read and not any(obj.targets for obj in facts.objects):
        if any(entry.retained for entry in ours):
            yield "Retained", f"{written}; no object asks for it, but protodns.io/retain keeps it"
        if not any(entry.role for entry in ours):
            notes = [p.message for p in facts.problems if p.reason in _INCIDENTAL]
            why = notes[0] if notes else "controller.policy keeps it, or it is an API name"
            yield "Kept", f"{written}; no object asks for it now, but {why}"
    if not replies:
        yield "Written", f"{written}, but no server could be asked whether it is served"
    if any(not reply.current for reply in facts.answers):
        yield "Served", f"{written} and served there, but {_STALE_RESOLVER}"
    yield "Served", f"{written}, and served"


def _not_ours(facts: Explanation) -> Iterator[Cause]:
    if not facts.zones_read:
        yield Reason.PROVIDER_ERROR, "a zone that may hold it cannot be read; run 'protodns doctor'"
    yield from _skipped(facts)
    for entry in facts.zones:
        if others := [owner for owner in entry.owners if owner != facts.owner]:
            yield Reason.OTHER_OWNER, f"in {entry.place} it belongs to another owner, {others[0]}"
    if (asker := _for_objects(facts)) and any(entry.records for entry in facts.zones):
        effect = "they are left as they are, and will not follow the object"
        yield "Unowned", f"records with no owner already hold what is asked{asker}; {effect}"


def _skipped(facts: Explanation) -> Iterator[Cause]:
    for obj in facts.objects:
        if obj.filtered:
            yield "FilteredOut", f"{obj.source} is filtered out: {obj.silence}"
        elif obj.silence:
            yield "NotAsked", f"{obj.source} names it but gives no record: {obj.silence}"


def _absent(facts: Explanation, zones: ZoneCatalog) -> Cause:
    name, admission = facts.name, Admission(zones.settings)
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
    names = admission.names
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
