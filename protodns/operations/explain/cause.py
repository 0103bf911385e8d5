"""From the facts about a name to the one cause that matters most."""

from protodns.config.reserved import ControlPlaneNames
from protodns.model.problems import Reason
from protodns.model.values import PLACEHOLDERS
from protodns.operations.explain.facts import Explanation
from protodns.planner.admission import Admission
from protodns.zones.catalog import ZoneCatalog

# A word for programs, and a sentence for people.
Cause = tuple[str, str]

_NOUNS = {"create": "creation", "update": "update", "delete": "deletion", "adopt": "adoption"}
# They stand beside a cause, or beside a name that is published all the same.
_INCIDENTAL = frozenset(
    {Reason.INVALID_TTL, Reason.ANNOTATIONS_DISAGREE, Reason.KEPT_LAST_GOOD, Reason.CANNOT_PROBE}
)


def find_cause(found: Explanation, zones: ZoneCatalog) -> Cause:
    return (
        _held(found)
        or _problem(found, zones)
        or _placeholder(found)
        or _pending(found, zones)
        or _published(found)
        or _unread_zone(found)
        or _silence(found)
        or _foreign(found)
        or _absent(found, zones)
    )


def _held(found: Explanation) -> Cause | None:
    if not found.held:
        return None
    change = found.held[0]
    return Reason.HELD, (
        f"its {_NOUNS.get(change.action, 'change')}{_on_behalf(found)} is held by the brake, "
        f"because {change.why}; let it go with 'protodns release {found.name}'"
    )


def _problem(found: Explanation, zones: ZoneCatalog) -> Cause | None:
    # One pod without an address does not explain a name that other objects fill.
    asked = any(asker.targets for asker in found.objects)
    asking = {asker.source for asker in found.objects if asker.targets}
    idle = {asker.source for asker in found.objects} - asking
    for problem in sorted(found.problems, key=lambda p: p.reason is not Reason.REJECTED):
        if problem.reason in _INCIDENTAL or (asked and problem.source in idle):
            continue
        if problem.reason is Reason.NO_ZONE and zones.matcher.is_filtered_out(found.name):
            return "FilteredOut", str(problem)
        return problem.reason, str(problem)
    return None


def _placeholder(found: Explanation) -> Cause | None:
    for place in found.zones:
        values = {value for values in place.owned for value in values.values}
        if place.role == "member" and values and values <= PLACEHOLDERS:
            return "Placeholder", (
                "it holds a placeholder, because this member's agent has not published yet; "
                "start 'protodns agent' on its host, or read that agent's log"
            )
    return None


def _pending(found: Explanation, zones: ZoneCatalog) -> Cause | None:
    changes = [change for change in found.pending if change.old != change.new]
    if not any(place.owned for place in found.zones):
        changes += [change for change in found.pending if change.action == "adopt"]
    if not changes:
        return None
    change = changes[0]
    if any(asker.targets for asker in found.objects) or change.action != "delete":
        what = f"its {_NOUNS[change.action]}{_on_behalf(found)} is not written yet"
    else:
        _, unasked = _silence(found) or ("", "no object asks for it")
        what = f"{unasked}, and its deletion is not written yet"
    return "Pending", (
        f"{what} in {change.place}; if that lasts, check that the controller runs as "
        f"{zones.settings.owner}, and read its log for a refusal by the provider or a held change"
    )


def _published(found: Explanation) -> Cause | None:
    ours = [place for place in found.zones if place.owned]
    if not ours:
        return None
    written = f"it is written{_on_behalf(found)} in {', '.join(str(p.place) for p in ours)}"
    replies = [reply for reply in found.answers if reply.authoritative] or found.answers
    if stale := [reply for reply in replies if not reply.current]:
        gives = ", ".join(stale[0].values) or f"no {stale[0].type} record"
        return "NotServed", (
            f"{written}, but not yet served: {stale[0].server} gives {gives}; wait for the zone to "
            "spread and for caches to expire, and if that lasts, run 'protodns doctor'"
        )
    if found.cluster_read and not any(asker.targets for asker in found.objects):
        if any(place.retained for place in ours):
            return "Retained", f"{written}; no object asks for it, but protodns.io/retain keeps it"
        if not any(place.role for place in ours):
            notes = [p.message for p in found.problems if p.reason in _INCIDENTAL]
            why = notes[0] if notes else "controller.policy keeps it, or it is an API name"
            return "Kept", f"{written}; no object asks for it now, but {why}"
    if not replies:
        return "Written", f"{written}, but no server could be asked whether it is served"
    if any(not reply.current for reply in found.answers):
        return "Served", (
            f"{written} and served there, but this host's resolver gives something else; wait for "
            "its cache to expire, and if that lasts, check the delegation with 'protodns doctor'"
        )
    return "Served", f"{written}, and served"


def _unread_zone(found: Explanation) -> Cause | None:
    if found.zones_read:
        return None
    return Reason.PROVIDER_ERROR, "a zone that may hold it cannot be read; run 'protodns doctor'"


def _silence(found: Explanation) -> Cause | None:
    for asker in found.objects:
        if asker.filtered:
            return "FilteredOut", f"{asker.source} is filtered out: {asker.silence}"
        if asker.silence:
            return "NotAsked", f"{asker.source} names it but gives no record: {asker.silence}"
    return None


def _foreign(found: Explanation) -> Cause | None:
    for place in found.zones:
        if others := [owner for owner in place.owners if owner != found.owner]:
            return Reason.OTHER_OWNER, f"in {place.place} it belongs to another owner, {others[0]}"
    return None


def _absent(found: Explanation, zones: ZoneCatalog) -> Cause:
    settings, name = zones.settings, found.name
    unasked = f"no object asks for {name}" if found.cluster_read else f"{name} is not published"
    if zones.matcher.is_filtered_out(name):
        return "FilteredOut", f"{unasked}, and includeDomains or excludeDomains filters it out"
    if not found.zones:
        cause = "NoObject" if found.cluster_read and not found.objects else Reason.NO_ZONE
        return cause, f"{unasked}, and it lies in none of the zones; check its spelling"
    names = ControlPlaneNames(settings.cluster)
    if Admission(settings).is_reserved(name) and name != names.kops_controller:
        needs = " that has an external address" if name == names.api_external else ""
        return "NotPublished", (
            f"it is a control-plane name, and no agent{needs} has published it; check that "
            "'bootstrap' declares it, and read the agents' logs"
        )
    if any(place.records for place in found.zones):
        unasked += "; its records have no owner, and are left alone"
    if not found.cluster_read:
        return "Unknown", f"{unasked}; whether an object asks for it could not be checked"
    return "NoObject", f"{unasked}; check its spelling, or annotate an object with it"


def _on_behalf(found: Explanation) -> str:
    sources = [asker.source for asker in found.objects if asker.targets]
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return f" for {sources[0]}{more}" if sources else ""
