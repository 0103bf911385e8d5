"""Plans a name that has, or should have, sets with set identifiers.

The object policy plans each identifier alone, the empty one included. The plans that fit together
become one change, so that a switch of routing policy is atomic. One that does not fit is frozen:
its published sets stay, and only its objects have a problem.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Properties, RecordSet, same_sets, shown_properties
from protodns.model.routing import MAX_SIBLINGS, POLICY_OF, policy_of
from protodns.model.text import quoted
from protodns.model.values import group_of
from protodns.planner.objects.admission import problem_of
from protodns.planner.objects.holds import possible_objects
from protodns.planner.objects.merge import of_view, seniority
from protodns.planner.objects.names import NamePlanner, Plan, Request, is_destructive
from protodns.planner.objects.succession import by_precedence, lost_to
from protodns.providers.zonerules import SIGNER_TYPES
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import (
    MARKER_LABEL,
    Marker,
    identity_hash,
    identity_of,
    marker_record,
    namespace_hash,
    parse_entries,
)
from protodns.registry.state import NameState

# By set identifier.
_Desired = dict[str, list[DesiredRecord]]
# By set identifier: why it stays as it is. Empty if there is nothing to report.
_Frozen = dict[str, str]
# By set identifier: its sets before and after its change.
_OldAndNew = dict[str, tuple[list[RecordSet], list[RecordSet]]]

_MAX_GEOPROXIMITY = 30
# No two of their sets may have the same role, region or location.
_EXCLUSIVE = frozenset({"failover", "latency", "geolocation"})
_HAS_A_ROLE = "is shared, or is a control-plane name, and so takes no routing policy; remove it"
_NOT_ROUTED = "which gives it no routing policy; choose another name, or add one there first"
_NO_ROOM = "has too many set identifiers for one marker; use fewer, or shorter ones"


class Siblings:
    """One name in one zone, for the length of one plan."""

    def __init__(self, policy: NamePlanner, request: Request) -> None:
        self._policy = policy
        self._settings = settings = policy.settings
        self._cache = cache = policy.facts.cache
        self._name = name = request.current.name
        self._request, self._refused = request, request.refused
        states = {state.set_identifier: state for state in cache.states(name)}
        self._owners = {settings.owner}.union(*map(policy.succession.predecessors, states.values()))
        self._ours = {key: state.owned_sets({settings.owner}) for key, state in states.items()}
        self._own_keys = {record.key for sets in self._ours.values() for record in sets}
        for state in states.values():
            self._own_keys.update(m.record.key for m in state.external if m.owner == settings.owner)
        self._states = {key: self._without_own_siblings(state) for key, state in states.items()}

    def plan(self, desired: Sequence[DesiredRecord]) -> Plan:
        problems: list[Problem] = []
        if heirs := desired and self._policy.heirs(self._states.values(), desired):
            claims, self._request = by_precedence(heirs), replace(self._request, moved=True)
        else:
            claims = self._claims(desired, problems)
        if len(claims) > 1:
            claims.sort(key=lambda claim: claim[0].source.namespace in self._refused.namespaces)
        for position, claim in enumerate(claims, 1):
            wanted = self._by_identifier(of_view(claim, self._cache.zone.view), problems)
            plan = self._plan_claim(wanted)
            problems += plan.problems
            if (plan.change or plan.owned) and position < len(claims):
                problems += lost_to(claim, [item for later in claims[position:] for item in later])
                break
        return replace(plan, problems=tuple(dict.fromkeys(problems)))

    def _without_own_siblings(self, state: NameState) -> NameState:
        """They may be leaving in the same change, so `_clashes` judges them instead."""
        own, identifier = self._own_keys, state.set_identifier
        records = (r for r in state.records if r.set_identifier == identifier or r.key not in own)
        return replace(state, records=tuple(records))

    def _state(self, identifier: str) -> NameState:
        if identifier not in self._states:
            state = self._cache.state(self._name, identifier)
            self._states[identifier] = self._without_own_siblings(state)
        return self._states[identifier]

    def _claims(
        self, desired: Sequence[DesiredRecord], problems: list[Problem]
    ) -> list[Sequence[DesiredRecord]]:
        """What to try, in order. A new set would draw off a name's traffic, so a namespace that
        has any of its sets keeps out those that have none."""
        if not desired or self._settings.controller.merge_namespaces:
            return [desired]
        asking = {namespace_hash(item.source.namespace) for item in desired}
        found = (self._policy.incumbent(state, desired) for state in self._states.values())
        holders = {hashed for hashed, waits in found if hashed and (waits or hashed in asking)}
        if not holders:
            return by_precedence(desired)
        claim = [item for item in desired if namespace_hash(item.source.namespace) in holders]
        others = [item for item in desired if namespace_hash(item.source.namespace) not in holders]
        problems += lost_to(claim, others)
        self._request = replace(self._request, awaited=not claim)
        return [claim]

    def _by_identifier(self, claim: Sequence[DesiredRecord], problems: list[Problem]) -> _Desired:
        """Those that are published come first, and then the oldest."""
        desired: _Desired = {}
        for item in sorted(
            claim, key=lambda i: (not self._ours.get(i.set_identifier), seniority(i))
        ):
            if item.set_identifier in desired or len(desired) < MAX_SIBLINGS:
                desired.setdefault(item.set_identifier, []).append(item)
            else:
                why = f"has over {MAX_SIBLINGS} set identifiers; use fewer"
                problems.append(problem_of(item, Reason.LIMIT_EXCEEDED, why))
        return desired

    def _plan_claim(self, desired: _Desired) -> Plan:
        whole, plans = self._settle(desired, ())
        held = [key for key, plan in plans.items() if plan.hold and plan.hold.needs_release]
        frozen: list[str] = []
        # What waits for an operator does not hold up its siblings.
        if whole.change and held and (free := self._settle(desired, held)[0]).change:
            whole, frozen = replace(free, recheck=True), held
        if whole.change not in self._refused.changes:
            return whole
        # The provider does not say which set is at fault, so each goes alone. New ones go last.
        changing = [key for key, plan in plans.items() if plan.change and key not in frozen]
        for key in sorted(changing, key=lambda key: not self._ours.get(key)):
            part, _ = self._settle(desired, {*frozen, *changing} - {key})
            if part.change and part.change not in self._refused.changes:
                return part
        return whole

    def _settle(self, desired: _Desired, staying: Iterable[str]) -> tuple[Plan, dict[str, Plan]]:
        """Freeze more identifiers until the others fit together."""
        frozen = dict.fromkeys(staying, "")
        while True:
            plans = self._plan_each(desired, frozen)
            changes = {key: plan.change for key, plan in plans.items() if plan.change}
            more = self._clashes(changes) or self._still_needed(desired, changes)
            if not more:
                return self._joined(desired, frozen, plans, changes), plans
            frozen |= more

    def _plan_each(self, desired: _Desired, frozen: _Frozen) -> dict[str, Plan]:
        asking = {identity_hash(item.source) for items in desired.values() for item in items}
        unwanted = {}
        for key, state in self._states.items():
            if key not in desired and key not in frozen:
                # An object that has changed its identifier does not retain the old one.
                moved = self._request.moved or not asking.isdisjoint(_objects(state))
                request = replace(self._request, current=state, desired=(), moved=moved)
                unwanted[key] = self._policy.plan(request)
        free = {k: items for k, items in desired.items() if k not in frozen}
        movable = {key for key, plan in unwanted.items() if plan.change}
        movable.update(key for key in free if not self._is_anothers(key))
        ttls = self._shared_ttls(free, movable)

        def with_shared_ttl(item: DesiredRecord) -> DesiredRecord:
            shares = item.type in ttls and _is_weighted(item)
            return replace(item, ttl=ttls[item.type], keep_ttl=False) if shares else item

        def plan_one(key: str) -> Plan:
            asked = list(map(with_shared_ttl, free[key]))
            request = Request(self._state(key), asked, needs_marker=self._request.needs_marker)
            return self._policy.plan(request)

        return {key: plan_one(key) for key in free} | unwanted

    def _is_anothers(self, identifier: str) -> bool:
        state = self._state(identifier)
        claims = (state.marker,) if state.marker else state.external
        return any(claim.owner not in self._owners for claim in claims)

    def _sole_other_owner(self) -> str:
        """Another owner has all types of its name, until a routed set opens the name to others."""
        marker = self._states[""].marker
        is_sole = marker and not any(self._cache.identifiers(self._name))
        return marker.owner if marker and is_sole and marker.owner not in self._owners else ""

    def _shared_ttls(self, desired: _Desired, movable: set[str]) -> dict[str, int]:
        """By type: the TTL of the weighted sets that stay, or else the lowest that is asked for.

        Route 53 refuses another TTL or gives it to all siblings, and owners would fight over that.
        """
        published = [record for record in self._cache.at(self._name) if _has_weighted_ttl(record)]
        asked = [i for key in movable for i in desired.get(key, ()) if _is_weighted(i)]
        ttls = {}
        for kind in {item.type for item in asked}:
            now = {r.set_identifier: r.ttl for r in published if r.type == kind}
            items = [item for item in asked if item.type == kind]
            if any(now.get(item.set_identifier) != item.ttl for item in items):
                ttls[kind] = min(
                    [ttl for key, ttl in now.items() if key not in movable]
                    or [item.ttl for item in items if not item.keep_ttl]
                    or list(now.values())
                    or [item.ttl for item in items]
                )
        return ttls

    def _clashes(self, changes: dict[str, Change]) -> _Frozen:
        """The identifiers whose new sets do not fit beside the others, or in the marker."""
        leaving = {record.key for change in changes.values() for record in change.old}
        standing = [record for record in self._cache.at(self._name) if record.key not in leaving]
        entries = entries_in(self._states[""].marker_sets)
        sets = {key: (_answers(c, c.old), _answers(c, c.new)) for key, c in changes.items()}
        found: _Frozen = {}
        # Of two that clash, the one that changes its policy yields. Removals make room first.
        for key in sorted(sets, key=lambda k: (bool(sets[k][1]), not _keeps_its_place(*sets[k]))):
            old, new = sets[key]
            changed = (record for record in new if not any(map(record.same_as, old)))
            after = [entry for entry in entries if entry.set_identifier != key]
            after += entries_in(changes[key].new, key)
            if why := _first_clash(changed, standing):
                found[key] = why
            elif key and new and any(entry.role for entry in entries):
                found[key] = _HAS_A_ROLE
            elif key and new and (owner := self._sole_other_owner()):
                found[key] = f"belongs to the owner {quoted(owner)}, {_NOT_ROUTED}"
            elif after and not marker_record(self._name, self._cache.zone.name, *after):
                found[key] = _NO_ROOM
            else:
                standing += new
                entries = after
        # A frozen identifier's published sets stay, so new ones must be judged again beside them.
        staying = {key: why for key, why in found.items() if sets[key][0]}
        return _with_displaced(staying, sets) or found

    def _still_needed(self, desired: _Desired, changes: dict[str, Change]) -> _Frozen:
        """The identifiers that an object would leave for one that cannot be published."""
        stranded: dict[str, set[str]] = {}  # by group of types
        for key, items in desired.items():
            published = _groups(self._after(key, changes))
            for item in items:
                if (group := group_of(item.type)) not in published:
                    stranded.setdefault(group, set()).add(identity_hash(item.source))
        return {
            key: ""
            for key, change in changes.items()
            for group in _groups(_answers(change, change.old)) - _groups(self._after(key, changes))
            if not _objects(self._states[key]).isdisjoint(stranded.get(group, ()))
        }

    def _after(self, identifier: str, changes: dict[str, Change]) -> list[RecordSet]:
        change = changes.get(identifier)
        return _answers(change, change.new) if change else self._ours.get(identifier, [])

    def _joined(
        self, desired: _Desired, frozen: _Frozen, plans: dict[str, Plan], changes: dict[str, Change]
    ) -> Plan:
        problems = [problem for plan in plans.values() for problem in plan.problems]
        for key, items in desired.items():
            if frozen.get(key):
                problems += (problem_of(i, Reason.ROUTING_POLICY, frozen[key]) for i in items)
            elif key not in frozen:
                problems += _ttl_notes(items, self._after(key, changes))
        holds = [plan.hold for plan in plans.values() if plan.hold]
        holds.sort(key=lambda hold: not (hold.needs_release and changes))
        change = combine(self._cache, self._name, changes)
        after = [record for key in self._states for record in self._after(key, changes)]
        destructive = any(is_destructive(self._ours.get(key, ()), after) for key in changes)
        return Plan(
            change,
            tuple(problems),
            owned=bool(self._own_keys) or any(plan.owned for plan in plans.values()),
            destructive=bool(change) and destructive and any(p.destructive for p in plans.values()),
            hold=holds[0] if holds else None,
            used=[item for plan in plans.values() for item in plan.used],
            # A health check that was missing may be created at any time.
            recheck=any(p.reason is Reason.UNSUPPORTED_RECORD for p in problems)
            or any(plan.recheck for plan in plans.values()),
            due_in=min((plan.due_in for plan in plans.values()), default=math.inf),
        )


def _with_displaced(frozen: _Frozen, sets: _OldAndNew) -> _Frozen:
    """Also the published sets that would move to a frozen one's place, and so on down a chain."""
    frozen, waiting = dict(frozen), list(frozen)
    moving = {k: new for k, (old, new) in sets.items() if old and not _keeps_its_place(old, new)}
    while waiting:
        staying, _ = sets[waiting.pop()]
        for key, new in moving.items():
            if key not in frozen and (why := _first_clash(new, staying)):
                frozen[key] = why
                waiting.append(key)
    return frozen


def _first_clash(records: Iterable[RecordSet], others: list[RecordSet]) -> str:
    return next(filter(None, (_clash(record, others) for record in records)), "")


def _answers(change: Change, records: Iterable[RecordSet]) -> list[RecordSet]:
    return [r for r in records if r.name == change.name and not _is_external_marker(r)]


def _groups(records: Iterable[RecordSet]) -> set[str]:
    return {group_of(record.type) for record in records}


def _objects(state: NameState) -> set[str]:
    """The identities of the objects that an identifier's markers name."""
    named = (hashed for found in state.external for hashed in possible_objects(found))
    return set(map(identity_of, state.marker.sources if state.marker else named))


def _is_weighted(item: DesiredRecord) -> bool:
    return policy_of(item.properties) == "weighted"


def _ttl_notes(items: list[DesiredRecord], sets: list[RecordSet]) -> Iterable[Problem]:
    for record in filter(_has_weighted_ttl, sets):
        asking = [item for item in items if item.type == record.type and not item.keep_ttl]
        if asking and record.ttl != min(item.ttl for item in asking):
            why = f"has the TTL {record.ttl}, which its weighted sets share; give them all one TTL"
            yield from (problem_of(item, Reason.ANNOTATIONS_DISAGREE, why) for item in asking)


def _clash(record: RecordSet, others: Iterable[RecordSet]) -> str:
    """Why a set cannot stand beside the others of its name. It follows the name in a sentence."""
    policy = _policy(record)
    if record.set_identifier and record.type == "NS":
        return "cannot have NS records with a routing policy; remove the policy"
    if policy == "multivalue" and (record.alias or record.type == "CNAME"):
        return "cannot be a multivalue CNAME or alias; give addresses, or use weights"
    siblings = 0
    for other in others:
        if other.type == record.type:
            siblings += 1
            if why := _sibling_clash(record, other):
                return why
        elif "CNAME" in (other.type, record.type) and other.type not in SIGNER_TYPES:
            return (
                f"has {_shown(other)}, and a CNAME cannot stand beside other types; give all of "
                "its sets one kind of target"
            )
    if siblings >= (_MAX_GEOPROXIMITY if policy == "geoproximity" else MAX_SIBLINGS):
        return f"has {siblings} {policy} sets, which is the limit; remove one"
    return ""


def _keeps_its_place(old: Collection[RecordSet], new: Collection[RecordSet]) -> bool:
    """Whether the new sets can clash with nothing that the old ones did not."""
    places = {(record.type, _policy(record), _place(record)) for record in old}
    return all((record.type, _policy(record), _place(record)) in places for record in new)


def _has_weighted_ttl(record: RecordSet) -> bool:
    """Such sets of one name and type must all have the same TTL."""
    return not record.alias and policy_of(record.properties) == "weighted"


def _sibling_clash(record: RecordSet, other: RecordSet) -> str:
    policy = _policy(record)
    if policy != _policy(other):
        return (
            f"cannot have a {policy} {record.type} set beside {_shown(other)}; all sets of a "
            "type need one routing policy, so change the others too. If another cluster has that "
            "set, move the traffic here, remove it there, and add it again with the new policy"
        )
    if policy in _EXCLUSIVE and _place(record) == _place(other):
        place = shown_properties(_place(record))
        return f"has {_shown(other)}, and no second set can have the same{place}; change one"
    if _has_weighted_ttl(record) and _has_weighted_ttl(other) and record.ttl != other.ttl:
        return f"has {_shown(other)} with the TTL {other.ttl}; give all weighted sets one TTL"
    return ""


def _policy(record: RecordSet) -> str:
    return (policy_of(record.properties) or "routed") if record.set_identifier else "simple"


def _place(record: RecordSet) -> Properties:
    return tuple(p for p in record.properties if POLICY_OF.get(p[0]) in _EXCLUSIVE)


def _shown(record: RecordSet) -> str:
    named = f" {quoted(record.set_identifier)}" if record.set_identifier else ""
    return f"the {_policy(record)} {record.type} set{named}"


def combine(cache: ZoneCache, name: str, changes: Mapping[str, Change]) -> Change | None:
    """`changes` are by set identifier. Each was planned alone, on the cache as it is."""
    if list(changes) == [""] and not any(cache.identifiers(name)):
        return changes[""]
    old = list(dict.fromkeys(record for change in changes.values() for record in change.old))
    leaving = {record.key for record in old}
    new: list[RecordSet] = []
    for record in (record for change in changes.values() for record in change.new):
        if record.name.startswith(MARKER_LABEL):
            continue
        if _is_external_marker(record):
            # It is a sibling of other owners' markers, and no answer should wait for those.
            others = [r for r in cache.at(record.name) if r.key not in leaving]
            if _clash(record, others + [r for r in new if r.name == record.name]):
                continue
        new.append(record)
    entries = [entry for entry in entries_in(old) if entry.set_identifier not in changes]
    for identifier, change in changes.items():
        entries += entries_in(change.new, identifier)
    if entries and (marker := marker_record(name, cache.zone.name, *entries)):
        new.append(marker)
    elif entries:
        return None  # They outgrow one TXT value, and no set is written without its marker.
    return None if same_sets(old, new) else Change(name, tuple(old), tuple(new))


def entries_in(records: Iterable[RecordSet], identifier: str | None = None) -> list[Marker]:
    markers = (record for record in records if record.name.startswith(MARKER_LABEL))
    entries = (entry for marker in markers for entry in parse_entries(marker))
    return [entry for entry in entries if identifier in (None, entry.set_identifier)]


def _is_external_marker(record: RecordSet) -> bool:
    return record.type == "TXT" and all(map(is_marker_value, record.values))
