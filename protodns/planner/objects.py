"""The object policy: a name should hold the union of what its objects ask for."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.desired import AliasMode, DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet
from protodns.model.values import ADDRESS_TYPES, group_of
from protodns.planner.admission import Admission
from protodns.planner.diff import DesiredState, Diff, ZoneFacts, diff
from protodns.planner.holds import HoldReason, likely_objects
from protodns.planner.limits import with_alias
from protodns.planner.merge import by_precedence, lost_to, merge, of_view, with_properties
from protodns.planner.rivals import winners, with_expired_ttls
from protodns.planner.routing import with_routing
from protodns.registry.hashes import (
    MAX_OBJECT_HASHES,
    NO_OBJECT,
    capped,
    identity_hash,
    identity_of,
    namespace_hash,
    object_hash,
)
from protodns.registry.marker import ROLES, Marker
from protodns.registry.ownership import (
    UNREADABLE,
    Adoption,
    Refusal,
    is_placeholder,
    only_placeholders,
    overlaps,
    shared_name,
)
from protodns.registry.state import NameState

_PROPERTIES = attrgetter("properties")
_STATIC = Refusal(Reason.RESERVED_NAME, "is one of bootstrap.records; choose another name")


class Plan(Struct, frozen=True, gc=False):
    change: Change | None = None
    problems: tuple[Problem, ...] = ()
    # The name is ours now.
    owned: bool = False
    # The change deletes the name, or leaves none of its addresses.
    destructive: bool = False
    # If it needs release, the change must wait for that. Otherwise the change already obeys it.
    hold: HoldReason | None = None
    # The desired records that count, of those that were given.
    used: Sequence[DesiredRecord] = ()
    # Something at another name is in the way, so it is worth planning again later.
    recheck: bool = False


class _Holds(Struct, frozen=True, gc=False):
    """What the objects in a name's marker may still want, although they do not ask for it."""

    # By object hash: those that are broken or cannot be read. These holds end by themselves.
    passing: dict[str, HoldReason] = {}
    # For an object whose source is switched off. Only an operator ends this one.
    until_release: HoldReason | None = None
    # For a broken object that still asks for the name, and may have lost some of its types.
    partial: HoldReason | None = None


_NO_HOLDS = _Holds()


class ObjectPolicy:
    def __init__(
        self,
        settings: Settings,
        facts: ZoneFacts,
        hold: Callable[[str, str], HoldReason | None],
        admission: Admission | None = None,
    ) -> None:
        """`hold` says why the object with a given hash may still want a given name."""
        self._settings = settings
        self._controller = settings.controller
        self._owner = settings.owner
        self._admission = admission or Admission(settings)
        self._facts = facts
        self._zone = facts.cache.zone
        self._hold = hold
        self._as_external_dns = settings.controller.read_as != "protodns"
        yields = self._as_external_dns and settings.registry.adopt == "never"
        self._yields_to = settings.controller.record_types if yields else ()

    def plan(
        self,
        current: NameState,
        desired: Sequence[DesiredRecord],
        predecessor: str = "",
        *,
        moved: bool = False,
        rejected: Collection[str] = (),
    ) -> Plan:
        """`predecessor` is one more owner from whom this name may be taken.

        With `moved`, objects still ask for the name, but in other zones. The provider has refused
        the records of the namespaces in `rejected`.
        """
        predecessors = self._settings.registry.take_over_from if desired else ()
        if predecessor and desired:
            predecessors += (predecessor,)
        owners = (self._owner, *predecessors)
        if current.external and self._controller.record_types:
            current = current.limited_to(self._controller.record_types)
        marker = current.marker
        if marker and marker.role and marker.owner in owners:
            return self._control_plane_name(current, marker, desired)
        owned = marker is not None and marker.owner in owners
        if current.external and not marker:
            owned = self._has_ours(current, owners, desired)
        if not owned and not desired:
            return Plan()

        holds = self._holds(current, desired) if owned else _NO_HOLDS
        hold = next(iter(holds.passing.values())) if holds.passing else None
        claims = [desired] if desired else []
        if (len(desired) > 1 or (desired and hold)) and not self._controller.merge_namespaces:
            incumbent = _incumbent(current, owners) if owned else ""
            claims = by_precedence(desired, incumbent, incumbent_waits=bool(holds.passing))
        if not claims and (hold or self._stays_unwanted(current, moved)):
            return Plan(None, tuple(lost_to((), desired)), owned, hold=hold)

        problems: list[Problem] = []
        state, used, found = self._first_writable(
            current, claims, rejected, predecessors, holds, problems
        )
        if holds.partial and used and _has_undesired_types(found.ours, state.records):
            hold = hold or holds.partial
        # A control-plane name follows the objects that still ask for it, with no operator.
        if holds.until_release and not (used and self._admission.is_reserved(current.name)):
            hold = holds.until_release if _loses_values(found.before, found.after) else hold
        destructive = bool(found.change and found.ours) and is_destructive(found.ours, found.after)
        if len(claims) == 1 and len(claims[0]) < len(desired):
            winner = claims[0][0].source.namespace
            problems += lost_to(claims[0], [i for i in desired if i.source.namespace != winner])
        recheck = bool(problems) and any(r.is_indirect for r in found.refusals)
        return Plan(found.change, tuple(problems), owned, destructive, hold, used, recheck)

    def incumbent(self, current: NameState, desired: Sequence[DesiredRecord]) -> tuple[str, bool]:
        """The hash of the namespace that has these sets, and whether a hold keeps them for it."""
        owners = (self._owner, *self._settings.registry.take_over_from)
        is_ours = current.marker.owner in owners if current.marker else current.owned_sets(owners)
        if not is_ours:
            return "", False
        return _incumbent(current, owners), bool(self._holds(current, desired).passing)

    def _first_writable(
        self,
        current: NameState,
        claims: list[Sequence[DesiredRecord]],
        rejected: Collection[str],
        predecessors: Collection[str],
        holds: _Holds,
        problems: list[Problem],
    ) -> tuple[DesiredState, Sequence[DesiredRecord], Diff]:
        """A namespace whose records cannot be written does not keep the name from the next."""
        if rejected and not current.records:
            claims.sort(key=lambda claim: claim[0].source.namespace in rejected)
        for position, claim in enumerate(claims or [()], 1):
            state, used = self._desired_state(current, claim, predecessors, holds, problems)
            found = diff(current, state, self._facts)
            if found.refusals:
                problems += _problems(used, found.refusals)
            if found.after and position < len(claims):
                problems += lost_to(claim, [item for later in claims[position:] for item in later])
                break
        return state, used, found

    def _desired_state(
        self,
        current: NameState,
        desired: Sequence[DesiredRecord],
        predecessors: Collection[str],
        holds: _Holds,
        problems: list[Problem],
    ) -> tuple[DesiredState, Sequence[DesiredRecord]]:
        """Also returns the desired records that went into it. The others add to `problems`."""
        if not desired:
            return DesiredState(Marker(self._owner)), ()
        if len(desired) > 1:
            desired = of_view(desired, self._zone.view)
            if self._controller.merge != "all":
                desired, lost = winners(desired, current, self._controller.merge)
                problems += lost
        if self._controller.keep_ttl and current.records:
            desired = with_expired_ttls(desired, current)
        records, used, clashes = merge(desired, current.records)
        if clashes and self._becomes_alias(records, used):
            # Unlike the CNAME that it replaces, an alias leaves room for other types.
            addresses = [item for item in desired if item.type in ADDRESS_TYPES]
            if others := [item for item in desired if item.type not in ADDRESS_TYPES]:
                records, used, clashes = merge(addresses, current.records)
                records, used = records + merge(others, current.records)[0], [*used, *others]
        problems += clashes
        capabilities = self._facts.provider.capabilities
        # The control plane's clients need its hosts' own addresses, so no proxy may front them.
        has_properties = capabilities.default_properties or any(map(_PROPERTIES, used))
        if current.set_identifier:
            records = with_routing(records, used, capabilities, problems)
        elif has_properties and not self._is_control_plane(current.name):
            records = with_properties(records, used, capabilities, problems)
        hash_of = _cached_hash if len(used) > MAX_OBJECT_HASHES else object_hash
        hashes, objects, retain = [*holds.passing], [], False
        for item in used:
            hashes.append(hash_of(item.source, item.dialect))
            objects.append(item.source)
            retain |= item.retain
        namespace = objects[0].namespace
        incumbent = "" if self._controller.merge_namespaces else namespace_hash(namespace)
        state = DesiredState(
            Marker(self._owner, (), capped(hashes), incumbent, retain),
            records,
            predecessors,
            self._apex_adoption(current.name, namespace)
            if current.is_apex
            else self._settings.registry.adopt,
            _alias_mode(used) if records[0].type == "CNAME" else "never",
            objects,
            keep_other_types=bool(current.records)
            and (bool(holds.partial) or self._never_deletes(current)),
            keep_other_family=self._as_external_dns and self._controller.policy != "sync",
            only_add=bool(holds.passing),
            create_only=self._controller.policy == "create-only",
            yields_to=self._yields_to,
        )
        return state, used

    def _is_control_plane(self, name: str) -> bool:
        return self._admission.is_reserved(name) or self._admission.is_api_name(name)

    def _apex_adoption(self, apex: str, namespace: str) -> Adoption:
        rule = self._settings.registry.adopt
        is_granted = apex in self._controller.namespace_domains.get(namespace, ())
        return "matching-apex" if rule == "matching" and is_granted else rule

    def _becomes_alias(self, records: list[RecordSet], used: Sequence[DesiredRecord]) -> bool:
        sets = with_alias(self._facts.provider, self._facts.cache, records[0], _alias_mode(used))
        return any(record.alias for record in sets)

    def _control_plane_name(
        self, current: NameState, marker: Marker, desired: Sequence[DesiredRecord]
    ) -> Plan:
        if self._admission.is_reserved(current.name):
            return Plan(owned=True)
        refusal = _STATIC if marker.role in ROLES else shared_name(current) or UNREADABLE
        return Plan(None, tuple(_problems(desired, [refusal])), True)

    def _has_ours(
        self, current: NameState, owners: Collection[str], desired: Sequence[DesiredRecord]
    ) -> bool:
        """Whether external-dns's markers give us any set that we would manage."""
        groups = {group_of(item.type) for item in desired}
        inherited = (group_of(record.type) for record in current.owned_sets(owners))
        return bool(current.owned_sets((self._owner,))) or not groups.isdisjoint(inherited)

    def _holds(self, current: NameState, desired: Sequence[DesiredRecord]) -> _Holds:
        if current.marker:
            hashes = current.marker.sources if current.marker.owner == self._owner else ()
        else:
            markers = (m for m in current.external if m.owner == self._owner)
            ours = (h for m in markers for h in likely_objects(m, desired, self._controller))
            hashes = tuple(hashed for hashed in ours if not desired or hashed != NO_OBJECT)
        found = {hashed: why for hashed in hashes if (why := self._hold(hashed, current.name))}
        if not found:
            return _NO_HOLDS
        asking = {identity_hash(item.source) for item in desired}
        absent = {hashed: why for hashed, why in found.items() if identity_of(hashed) not in asking}
        passing = {hashed: why for hashed, why in absent.items() if not why.needs_release}
        present = (why for hashed, why in found.items() if hashed not in absent)
        return _Holds(
            passing,
            None if passing else next(iter(absent.values()), None),
            next((why for why in present if why.reason is Reason.KEPT_LAST_GOOD), None),
        )

    def _never_deletes(self, current: NameState) -> bool:
        return self._controller.policy != "sync" or self._admission.is_api_name(current.name)

    def _stays_unwanted(self, current: NameState, moved: bool) -> bool:
        retained = current.marker is not None and current.marker.retain and bool(current.records)
        return (
            self._never_deletes(current)
            or (retained and not moved)
            # kops put the placeholder there so that no resolver caches the name's absence.
            or (only_placeholders(current.records) and self._admission.is_reserved(current.name))
        )


# For names with many objects, whose hashes would be computed again at each change.
_cached_hash = lru_cache(maxsize=1 << 15)(object_hash)


def _alias_mode(desired: Sequence[DesiredRecord]) -> AliasMode:
    modes = {item.alias for item in desired}
    if "A" in modes and "AAAA" in modes:
        return "always"
    return min(modes, key=("always", "A", "AAAA", "elb", "never").index)


def _incumbent(current: NameState, owners: Collection[str]) -> str:
    """The hash of the namespace that has the name."""
    if current.marker:
        return current.marker.incumbent
    named = (m.namespace for m in current.external if m.owner in owners and m.resource)
    return next(map(namespace_hash, named), "")


def _problems(desired: Sequence[DesiredRecord], refusals: Sequence[Refusal]) -> list[Problem]:
    """Each refusal as a problem on each object that asks for the name."""
    return sorted(
        {
            Problem(str(item.source), found.reason, f"{item.name} {found.message}", item.name)
            for item in desired
            for found in refusals
            if found.group in ("", group_of(item.type))
        }
    )


def _has_undesired_types(ours: Sequence[RecordSet], desired: Sequence[RecordSet]) -> bool:
    return bool({group_of(r.type) for r in ours} - {group_of(r.type) for r in desired})


def _loses_values(before: Sequence[RecordSet], after: Sequence[RecordSet]) -> bool:
    left = {value for record in after for value in record.values}
    return any(not left.issuperset(record.values) for record in before)


def is_destructive(before: Sequence[RecordSet], after: Sequence[RecordSet]) -> bool:
    real = [record for record in before if not is_placeholder(record)]
    addresses = [record for record in real if record.type in ADDRESS_TYPES]
    return bool(real) and not overlaps(addresses or real, after)
