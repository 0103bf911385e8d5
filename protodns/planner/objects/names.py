"""The object policy: a name should hold the union of what its objects ask for."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import NOTHING_REFUSED, Change, RecordSet, Refused
from protodns.model.values import ADDRESS_TYPES, group_of, plain_values
from protodns.planner.diff import DesiredState, ZoneFacts, diff
from protodns.planner.objects.admission import TRUSTED_NAMESPACES, Admission, problem_of
from protodns.planner.objects.claims import CONTROL_PLANE, Claims
from protodns.planner.objects.holds import NO_HOLD, Hold, HoldReason, Holds
from protodns.planner.objects.merge import alias_mode, record_sets, with_properties, with_routing
from protodns.planner.objects.succession import Succession, by_precedence, lost_to
from protodns.registry.marker import (
    MAX_OBJECT_HASHES,
    ROLES,
    Marker,
    capped,
    kind_of,
    namespace_hash,
    object_hash,
)
from protodns.registry.ownership import (
    UNREADABLE,
    Adoption,
    Refusal,
    claimants,
    is_marker_set,
    is_placeholder,
    only_placeholders,
    overlaps,
    shared_name,
)
from protodns.registry.state import GRANT, NameState

_PROPERTIES, _RETAIN, _SOURCE = map(attrgetter, ("properties", "retain", "source"))
# How long a name whose object is gone waits for its namespace, as when a Service is replaced.
HANDOVER_DELAY = 30
_STATIC = Refusal(Reason.RESERVED_NAME, "is one of bootstrap.records; choose another name")
# For names with many objects, whose hashes would be computed again at each change.
_cached_hash = lru_cache(maxsize=1 << 15)(object_hash)


class Plan(Struct, frozen=True, gc=False):
    change: Change | None = None
    problems: tuple[Problem, ...] = ()
    # The name is ours now.
    owned: bool = False
    # The change deletes the name, or gives it to other objects and leaves none of its addresses.
    destructive: bool = False
    # If it needs release, the change must wait for that. Otherwise the change already obeys it.
    hold: HoldReason | None = None
    # The desired records that count, of those that were given.
    used: Sequence[DesiredRecord] = ()
    # Something at another name is in the way, so it is worth planning again later.
    recheck: bool = False
    # In so many seconds, time alone brings another plan.
    due_in: float = math.inf
    # What is written instead while `change` may not be, such as a failover.
    fallback: Change | None = None
    # All that objects asked of the name when it was planned.
    basis: Sequence[DesiredRecord] | None = None


class Request(Struct, frozen=True, gc=False):
    """What is asked of one name, or of one of its set identifiers, in one zone."""

    current: NameState
    desired: Sequence[DesiredRecord]
    refused: Refused = NOTHING_REFUSED
    # Our marker is written even where external-dns's would do.
    needs_marker: bool = False
    # Objects still ask for the name, but in other zones.
    moved: bool = False
    # Other namespaces ask for the name, under other set identifiers.
    awaited: bool = False
    # The planner fills these in: the owners that it may take from, and whether the name is ours.
    predecessors: Collection[str] = ()
    owned: bool = False


class NamePlanner:
    def __init__(
        self,
        settings: Settings,
        facts: ZoneFacts,
        holds: Holds | None = None,
        admission: Admission | None = None,
        succession: Succession | None = None,
    ) -> None:
        self.settings = settings
        self.facts = facts
        self.succession = succession or Succession(settings)
        self._controller = settings.controller
        self._owner = settings.owner
        self._admission = admission or Admission(settings)
        self._holds = holds
        self._as_external_dns = settings.controller.read_as != "protodns"
        yields = self._as_external_dns and settings.registry.adopt == "never"
        self._yields_to = settings.controller.record_types if yields else ()
        self._adoption: Adoption = settings.registry.adopt
        if yields or (self._adoption == "never" and settings.registry.external_dns.only):
            self._adoption = "silent"
        self._claims = Claims(settings, self._admission, facts)

    def plan(self, request: Request) -> Plan:
        current, desired = request.current, request.desired
        may_take = desired and self.succession.has_predecessors
        predecessors = self.succession.predecessors(current) if may_take else ()
        owners = (self._owner, *predecessors)
        if current.external and self._controller.record_types:
            current = current.limited_to(self._controller.record_types)
        name, marker = current.name, current.marker
        if marker and marker.role and marker.owner in owners:
            in_the_way = _STATIC if marker.role in ROLES else shared_name(current) or UNREADABLE
            refused = () if self._admission.is_reserved(name) else desired
            return Plan(problems=_problems(refused, [in_the_way]), owned=True)
        owned = marker is not None and marker.owner in owners
        if current.external and not marker:
            # A predecessor's external-dns markers count only for the sets that we would manage.
            groups = {group_of(item.type) for item in desired}
            inherits = any(group_of(r.type) in groups for r in current.owned_sets(owners))
            owned = inherits or bool(current.owned_sets((self._owner,)))
        if may_take and (refusal := self.succession.refusal(current)):
            return Plan(problems=_problems(desired, [refusal]))
        if desired and self._admission.is_cluster_unknown and self._claims.is_control_plane(name):
            trusted = [item for item in desired if item.source.namespace in TRUSTED_NAMESPACES]
            if len(trusted) < len(desired) and (trusted or not owned):
                plan = self.plan(Request(current, trusted, needs_marker=request.needs_marker))
                others = _problems([i for i in desired if i not in trusted], [CONTROL_PLANE])
                return replace(plan, problems=plan.problems + others)
        request = replace(request, current=current, predecessors=predecessors, owned=owned)
        if name in self._admission.adopting and desired:
            heirs = self.heirs([current], desired) if owned else ()
            if heirs or not (marker and marker.owner == self._owner):
                request = replace(request, desired=heirs or desired, refused=NOTHING_REFUSED)
                return replace(self._plan(request, NO_HOLD), destructive=False)
        if owned:
            return self._plan_ours(request)
        if self._holds:
            self._holds.forget(current)
        return self._plan(request, NO_HOLD) if desired else Plan()

    def heirs(
        self, states: Collection[NameState], desired: Sequence[DesiredRecord]
    ) -> list[DesiredRecord]:
        """The records of the other namespaces, if an operator takes the name from its own."""
        if desired[0].name not in self._admission.adopting or self._controller.merge_namespaces:
            return []
        ours = [state for state in states if state.owned_sets((self._owner,))]
        holders = {state.incumbent((self._owner,)) for state in ours} - {""}
        others = [item for item in desired if namespace_hash(item.source.namespace) not in holders]
        # To run the command twice must not hand the name back.
        # And where the holder's own claim is held, the operator means to keep that.
        own = [item for item in desired if item not in others]
        is_settled = own and any(one.is_granted or self._claims.breach(one, own) for one in ours)
        return others if holders and not is_settled else []

    def incumbent(self, current: NameState, desired: Sequence[DesiredRecord]) -> tuple[str, bool]:
        """The hash of the namespace that has these sets, and whether they wait for it."""
        owners = claimants(self.settings)
        is_ours = current.marker.owner in owners if current.marker else current.owned_sets(owners)
        if not is_ours:
            return "", False
        own = [item for item in desired if item.set_identifier == current.set_identifier]
        hold = self._holds.find(current, own) if self._holds else NO_HOLD
        waits = hold.hashes or hold.followers or _is_retained(current) or self._left_at(current)
        return current.incumbent(owners), bool(waits)

    def _plan_ours(self, request: Request) -> Plan:
        current = request.current
        hold = self._holds.find(current, request.desired) if self._holds else NO_HOLD
        if hold.why and hold.why.reason is Reason.PAUSED:
            return Plan(owned=True, hold=hold.why)
        free = self._plan(request, hold.released or hold)
        if hold.released:
            # A control-plane name follows the objects that still ask for it, with no operator.
            follows = free.used and self._admission.is_control_plane(current.name)
            if follows or not _loses_values(free.change):
                return free
            # No marker of ours can keep an object that external-dns's does not name in full.
            kept = self._plan(request, hold) if all(map(kind_of, hold.hashes)) else Plan()
            return until_released(replace(kept, hold=None), replace(free, hold=hold.why))
        is_judged = free.used and current.name not in self._admission.adopting
        if not (is_judged and (breach := self._claims.breach(current, free.used))):
            return free
        removal = self._plan(replace(request, desired=(), moved=True), NO_HOLD).change
        rule = breach.message.partition(";")[0]
        cause = f"it {rule} ('protodns adopt' keeps it, and a release deletes it)"
        why = HoldReason(Reason.HELD, cause, str(free.used[0].source))
        return until_released(free, replace(free, change=removal, hold=why, recheck=True))

    def _plan(self, request: Request, hold: Hold) -> Plan:
        current, owned = request.current, request.owned
        desired = [*request.desired, *hold.followers] if hold.followers else request.desired
        claims, left_at = self._in_turn(request, desired, hold)
        until = left_at + HANDOVER_DELAY if left_at else hold.until
        due_in = until - self._holds.clock.wall() if self._holds and until < math.inf else math.inf
        stays = not claims and self._stays_unwanted(request)
        if not claims and (desired or left_at or hold.hashes or stays):
            since = left_at or hold.lost_at
            kept = hold.alone(current, self._owner, self._signature(current), since, stays=stays)
            change = diff(current, kept, self.facts).change if kept else None
            return Plan(change, tuple(lost_to((), desired)), owned, hold=hold.why, due_in=due_in)
        problems: list[Problem] = []
        # A namespace whose records cannot be written does not keep the name from the next.
        for position, claim in enumerate(claims or [()], 1):
            state, used = self._desired_state(request, claim, hold, problems)
            found = diff(current, state, self.facts)
            problems += _problems(used, found.refusals) if found.refusals else ()
            if found.after and position < len(claims):
                problems += lost_to(claim, [item for later in claims[position:] for item in later])
                break
        if len(claims) == 1 and len(claims[0]) < len(desired):
            winner = claims[0][0].source.namespace
            problems += lost_to(claims[0], [i for i in desired if i.source.namespace != winner])
        recheck = bool(problems) and any(refusal.is_indirect for refusal in found.refusals)
        # For five minutes the object has said that it has no address, so that is no surprise.
        is_sudden = bool(found.change and found.ours) and not hold.has_expired
        destroys = is_sudden and is_destructive(found.ours, found.after)
        return Plan(found.change, tuple(problems), owned, destroys, hold.why, used, recheck, due_in)

    def _in_turn(
        self, request: Request, desired: Sequence[DesiredRecord], hold: Hold
    ) -> tuple[list[Sequence[DesiredRecord]], int]:
        """The namespaces' records to try, and since when they wait for a handover, if they do."""
        current = request.current
        if not desired:
            is_awaited = request.awaited and not (hold.hashes or self._stays_unwanted(request))
            return [], self._left_at(current) if is_awaited else 0
        if self._controller.merge_namespaces:
            return [desired], 0
        incumbent = current.incumbent((self._owner, *request.predecessors)) if request.owned else ""
        waits, left_at = bool(hold.hashes), 0
        if not incumbent or any(namespace_hash(i.source.namespace) == incumbent for i in desired):
            if len(desired) == 1:
                return [desired], 0
        elif current.name in self._admission.adopting:
            waits = False
        elif not (waits := waits or _is_retained(current)):
            left_at = self._left_at(current)
        claims = by_precedence(desired, incumbent, incumbent_waits=waits or bool(left_at))
        if request.refused.namespaces and not current.records:
            claims.sort(key=lambda claim: claim[0].source.namespace in request.refused.namespaces)
        return claims, left_at

    def _left_at(self, current: NameState) -> int:
        """When the name's namespace gave it up, while that is too recent for another to get it."""
        marker = current.marker
        is_ours = marker and marker.owner == self._owner and current.records
        if not (marker and is_ours and self._holds) or self._as_external_dns:
            return 0
        now = self._holds.clock.wall()
        stamp = 0 if self._holds.times_loss(current) else marker.lost_at
        since = min(stamp or math.ceil(now), math.ceil(now))
        return since if now < since + HANDOVER_DELAY else 0

    def _desired_state(
        self, request: Request, claim: Sequence[DesiredRecord], hold: Hold, problems: list[Problem]
    ) -> tuple[DesiredState, Sequence[DesiredRecord]]:
        """Also returns the desired records that went into it. The others add to `problems`."""
        if not claim:
            return DesiredState(Marker(self._owner)), ()
        current, provider = request.current, self.facts.provider.capabilities
        records, used = record_sets(claim, current, self._controller, self.facts, problems)
        # The control plane's clients need its hosts' own addresses, so no proxy may front them.
        has_properties = provider.default_properties or any(map(_PROPERTIES, used))
        if current.set_identifier:
            records = with_routing(records, used, provider, problems)
        elif has_properties and not self._admission.is_control_plane(current.name):
            records = with_properties(records, used, provider, problems)
        namespace, owners = used[0].source.namespace, (self._owner, *request.predecessors)
        incumbent = "" if self._controller.merge_namespaces else namespace_hash(namespace)
        no_new_types, is_granted = self._claims.check(current, used, incumbent, owners)
        hash_of = _cached_hash if len(used) > MAX_OBJECT_HASHES else object_hash
        # A restart finds a broken object only by its hash, so those go first.
        held, hashes = list(hold.hashes), list(hold.hashes)
        for item in used:
            hashes.append(hash_of(item.source, item.dialect))
        for item in hold.followers:
            held.append(hash_of(item.source, item.dialect))
        entry = Marker(
            self._owner,
            (GRANT,) if is_granted else (),
            capped(hashes, held),
            incumbent,
            retain=any(map(_RETAIN, used)),
            cluster=self._signature(current),
            lost_at=hold.lost_at,
        )
        # Other clusters may serve a shared name, so a lost address is only its last resort.
        is_shared = hold.until < math.inf and any(item.sharing for item in used)
        is_adopting = current.name in self._admission.adopting
        state = DesiredState(
            entry,
            records,
            request.predecessors,
            "always" if is_adopting else self._adoption,
            alias_mode(used) if records[0].type == "CNAME" else "never",
            list(map(_SOURCE, used)),
            keep_other_types=bool(current.records) and self._never_deletes(current),
            keep_other_family=self._as_external_dns and self._controller.policy != "sync",
            kept_values=() if is_shared else hold.values,
            needs_marker=request.needs_marker or bool(hold.hashes),
            create_only=self._controller.policy == "create-only",
            yields_to=() if is_adopting else self._yields_to,
            no_new_types=no_new_types,
        )
        return state, used

    def _signature(self, current: NameState) -> str:
        return standing.sign(current) if (standing := self.facts.cache.standing) else ""

    def _never_deletes(self, current: NameState) -> bool:
        return self._controller.policy != "sync" or self._admission.is_api_name(current.name)

    def _stays_unwanted(self, request: Request) -> bool:
        current = request.current
        return (
            self._never_deletes(current)
            or (_is_retained(current) and not request.moved)
            # kops put the placeholder there so that no resolver caches the name's absence.
            or (only_placeholders(current.records) and self._admission.is_reserved(current.name))
        )


def until_released(kept: Plan, held: Plan) -> Plan:
    """A rule that may be newer than a name deletes nothing: `held` waits for an operator, and the
    name meanwhile follows its objects by `kept`. A plan has one change, so that one goes first.
    """
    return replace(kept, recheck=True) if kept.change else held


def _is_retained(current: NameState) -> bool:
    return current.marker is not None and current.marker.retain and bool(current.records)


def _problems(desired: Sequence[DesiredRecord], refusals: Sequence[Refusal]) -> tuple[Problem, ...]:
    """Each refusal as a problem on each object that asks for the name."""
    pairs = ((i, one) for i in desired for one in refusals if one.group in ("", group_of(i.type)))
    return tuple(sorted({problem_of(item, one.reason, one.message) for item, one in pairs}))


def _loses_values(change: Change | None) -> bool:
    if change is None:
        return False
    before, after = ([r for r in sets if not is_marker_set(r)] for sets in (change.old, change.new))
    return not plain_values(before) <= plain_values(after)


def is_destructive(before: Sequence[RecordSet], after: Sequence[RecordSet]) -> bool:
    real = [record for record in before if not is_placeholder(record)]
    addresses = [record for record in real if record.type in ADDRESS_TYPES]
    return bool(real) and not overlaps(addresses or real, after)
