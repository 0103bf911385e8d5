"""The one rule for holds: a hold keeps a name, never an address that is known to be gone.

A name's marker says which objects had it. For each of those that has a fault now:

- if it has addresses, the name follows them;
- if it has lost them, they stay for five minutes, which the marker times;
- if nothing can be known, what is published stays;
- if it is paused, the name is not written at all.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.controller import ControllerSettings
from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.desired import NEWER_RULE, STORED_KINDS, DesiredRecord, Fault, ObjectRef
from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.model.values import ADDRESS_TYPES, group_of, is_private, plain_values
from protodns.planner.diff import DesiredState
from protodns.planner.objects.index import DesiredStateIndex, Unavailable
from protodns.registry.externaldns import ExternalMarker
from protodns.registry.marker import (
    MAX_OBJECT_HASHES,
    NO_OBJECT,
    Marker,
    capped,
    dialect_of,
    identity_hash,
    identity_of,
    kind_of,
    namespace_hash,
    object_hash,
    without_identity,
)
from protodns.registry.matcher import match_record
from protodns.registry.state import NameState
from protodns.sources.catalog import KINDS, SOURCE_OF_KIND

ADDRESS_GRACE = 300


class HoldReason(Struct, frozen=True):
    reason: Reason
    # Follows "because".
    cause: str
    # The object that it is held for, if it is known.
    source: str = ""

    @property
    def needs_release(self) -> bool:
        """Whether only an operator can end it."""
        return self.reason is Reason.HELD


class _Kept(Struct, frozen=True, gc=False):
    """What one fault of one object keeps. It is decided when the fault is first seen, so that an
    old fault does not keep what is given up later."""

    why: HoldReason
    values: frozenset[str] = frozenset()
    # By the wall clock.
    until: float = math.inf
    # The object does not ask for the name, and the fault explains that.
    has_name: bool = False
    # The name of the records that it follows.
    follows: str = ""


class Hold(Struct, frozen=True, gc=False):
    """What stays at a name besides what its objects ask for."""

    # The records of broken objects that have addresses, shaped like the published ones.
    followers: Sequence[DesiredRecord] = ()
    # Published values that stay.
    values: frozenset[str] = frozenset()
    # The objects that keep the name without asking for it, or following.
    hashes: Sequence[str] = ()
    why: HoldReason | None = None
    # When the first of its five minutes end, by the wall clock, and whether any have ended.
    until: float = math.inf
    has_expired: bool = False
    # The time for the marker.
    lost_at: int = 0
    # What is left of it once an operator has released the name, if that is needed.
    released: "Hold | None" = None

    def alone(
        self, current: NameState, owner: str, cluster: str, lost_at: int, *, stays: bool
    ) -> DesiredState | None:
        """With no record desired, the held values stay, or all if the name `stays` anyway.

        The marker says since when, and which cluster keeps them. None if there is nothing to write.
        """
        marker, published = current.marker, plain_values(current.owned_sets((owner,)))
        shrinks = bool(self.values) and self.values < published and not stays
        is_stamped = lost_at == (marker.lost_at if marker else 0)
        if not shrinks and (is_stamped or (stays and self.hashes)):
            return None
        entry = marker or Marker(
            owner, sources=capped(self.hashes), incumbent=current.incumbent((owner,))
        )
        return DesiredState(
            replace(entry, cluster=cluster, lost_at=lost_at),
            keep_other_types=not shrinks,
            kept_values=self.values,
            needs_marker=True,
        )


NO_HOLD = Hold()
_HAS_A_PROBLEM = HoldReason(Reason.KEPT_LAST_GOOD, "its object has a problem")
# By object hash and fault.
_Memory = dict[tuple[str, Hashable], _Kept]


class Holds:
    """Those of one zone."""

    def __init__(
        self, settings: Settings, index: DesiredStateIndex, view: View, clock: Clock
    ) -> None:
        self._controller = settings.controller
        self._owner = settings.owner
        self._index = index
        self._view = view
        self.clock = clock
        self._memory: dict[tuple[str, str], _Memory] = {}
        self._loss_stamps: dict[tuple[str, str], int] = {}
        # Takes a hash with no identity, so that there are few.
        self._switched_off = lru_cache(256)(lambda one: source_hold(one, settings.controller, {}))

    def times_loss(self, current: NameState) -> bool:
        """Whether the marker's time is that of a lost address, and not of a handover."""
        stamp = self._loss_stamps.get((current.name, current.set_identifier))
        return current.marker is not None and stamp == current.marker.lost_at

    def forget(self, current: NameState) -> None:
        if self._loss_stamps and not self.times_loss(current):
            self._loss_stamps.pop((current.name, current.set_identifier), None)
        if self._memory:
            self._memory.pop((current.name, current.set_identifier), None)

    def find(self, current: NameState, desired: Sequence[DesiredRecord]) -> Hold:
        hashes, key = self._objects(current, desired), (current.name, current.set_identifier)
        if not self._may_hold(hashes):
            self.forget(current)
            return NO_HOLD
        with self._index.lock:
            memory, followers = self._weigh(current, desired, hashes, self._memory.get(key, {}))
            # A plan from before an update is thrown away, and must leave no trace.
            latest = {(item.source, item.values) for item in self._index.desired(current.name)}
            if not memory:
                self.forget(current)
            elif latest.issuperset((item.source, item.values) for item in desired):
                self._memory[key] = memory
        hold = self._sum(memory, followers)
        if hold.lost_at or hold.has_expired:
            self._loss_stamps[key] = hold.lost_at
        for (_, cause), kept in memory.items():
            if cause == (Reason.PAUSED, "unknown"):
                return replace(hold, why=replace(kept.why, reason=Reason.PAUSED))
        free = {key: kept for key, kept in memory.items() if not kept.why.needs_release}
        whys = (kept.why for key, kept in memory.items() if key not in free and kept.has_name)
        if why := next(whys, None):
            # The marker may time the handover that a release would bring, which must not restart.
            lost_at = hold.lost_at or (current.marker.lost_at if current.marker else 0)
            return replace(hold, why=why, lost_at=lost_at, released=self._sum(free, followers))
        return hold

    def _objects(self, current: NameState, desired: Sequence[DesiredRecord]) -> Sequence[str]:
        owner = self._owner
        if current.marker:
            return current.marker.sources if current.marker.owner == owner else ()
        asking, named = {identity_hash(item.source) for item in desired}, []
        for hashes in (possible_objects(one) for one in current.external if one.owner == owner):
            # The one that asks for the name, else those of the kinds that the config reads.
            likely = [hashed for hashed in hashes if identity_of(hashed) in asking]
            read = [one for one in hashes if not self._switched_off(without_identity(one))]
            named += likely or read or hashes
        return [hashed for hashed in named if not desired or hashed != NO_OBJECT]

    def _may_hold(self, hashes: Sequence[str]) -> bool:
        """False if none of these objects has a fault, nor one that the marker had no room for."""
        broken = self._index.broken_by_hash
        if self._index.unavailable or (broken and len(hashes) >= MAX_OBJECT_HASHES):
            return True
        return any(
            identity_of(one) in broken or self._switched_off(without_identity(one))
            for one in hashes
        )

    def _unnamed(
        self, name: str, incumbent: str, published: frozenset[str], *, is_full: bool
    ) -> list[str]:
        """The hashes of broken objects that a marker may lack: if full, or by a stale write."""
        hashes, index = [], self._index
        full = (one for one in index.broken_by_hash.values() if one.concerns(name, published))
        stale = (
            b for b in index.broken_by_name.get(name, ()) if b.is_published_at(name, published)
        )
        for source in (broken.result.source for broken in (full if is_full else stale)):
            if incumbent in ("", namespace_hash(source.namespace)):
                # Its records do not say which dialect it uses, so take one that is read.
                usual = object_hash(source, STORED_KINDS[source.kind].dialect)
                is_read = not self._switched_off(without_identity(usual))
                hashes.append(usual if is_read else object_hash(source, "kops"))
        return sorted(hashes)

    def _faults(
        self, hashed: str, name: str, incumbent: str, published: frozenset[str], followed: str
    ) -> tuple[HoldReason, list[Fault]]:
        """Why the object behind a marker's hash may still mean to have a name."""
        if why := source_hold(hashed, self._controller, self._index.unavailable, incumbent):
            return why, [Fault(why, name, "unknown")]
        if (broken := self._index.broken_by_hash.get(identity_of(hashed))) is None:
            return _HAS_A_PROBLEM, []
        source, admission = broken.result.source, self._index.admission
        why = replace(_HAS_A_PROBLEM, source=str(source))
        faults = broken.faults_at(name, published, followed)
        # A rule may be newer than the name, and an upgrade deletes nothing.
        refused = tuple(item for item in broken.result.wants if item.name == name)
        problems = filter(None, map(admission.refusal, refused))
        if any(problem.reason is Reason.RESERVED_NAME for problem in problems):
            faults = [Fault(NEWER_RULE, name, "follow", refused)]
        if any(fault.cause == NEWER_RULE for fault in faults):
            return HoldReason(Reason.HELD, NEWER_RULE, str(source)), faults
        placed = (match_record(item, self._index.matcher()).zones for item in refused)
        if refused and all(item.view_stated_by for item in refused) and not any(placed):
            return why, []  # No typo explains it. `ZonePlanner` decides about its public copy.
        if admission.is_outside_domains(name, source.namespace):
            cause = "it is outside its namespace's controller.namespaceDomains"
            return HoldReason(Reason.HELD, cause, str(source)), faults
        return why, faults

    def _weigh(
        self,
        current: NameState,
        desired: Sequence[DesiredRecord],
        hashes: Sequence[str],
        earlier: _Memory,
    ) -> tuple[_Memory, dict[str, list[DesiredRecord]]]:
        sets = current.owned_sets((self._owner,))
        published, name = plain_values(sets), current.name
        addresses = plain_values(record for record in sets if record.type in ADDRESS_TYPES)
        incumbent = current.marker.incumbent if current.marker else ""
        is_full = len(hashes) >= MAX_OBJECT_HASHES
        unnamed = self._unnamed(name, incumbent, addresses, is_full=is_full)
        asking = {identity_hash(item.source) for item in desired}
        followers: dict[str, list[DesiredRecord]] = {}
        faults: dict[tuple[str, Hashable], tuple[HoldReason, Fault]] = {}
        for hashed in {identity_of(h): h for h in (*unnamed, *hashes)}.values():
            before = [kept for (known, _), kept in earlier.items() if known == hashed]
            followed = next((kept.follows for kept in before if kept.follows), "")
            why, found = self._faults(hashed, name, incumbent, addresses, followed)
            is_asking = identity_of(hashed) in asking
            for fault in sorted(found, key=lambda fault: fault.keep != "follow"):
                key: tuple[str, Hashable] = hashed, (fault.cause, fault.keep)
                explains = earlier[key].has_name if key in earlier else not is_asking
                if fault.keep == "follow" and explains and not is_asking:
                    is_trusted = bool(followed) or (hashed in hashes and not fault.is_guess)
                    records = self._follow(fault, current, desired, is_trusted=is_trusted)
                    if records is None:
                        fault = replace(fault, keep="unknown")
                    elif not records:
                        break  # Its old addresses are gone, and this zone may have no new one.
                    else:
                        followers.setdefault(hashed, records)
                elif fault.is_guess and not followed:
                    fault = replace(fault, keep="unknown")
                faults[key] = why, fault
        wanted = [*desired, *(item for items in followers.values() for item in items)]
        groups = {group_of(item.type) for item in wanted}
        memory = {key: earlier[key] for key in faults if key in earlier}
        spare = published.difference(plain_values(wanted), *(k.values for k in memory.values()))
        other_types = spare & plain_values(r for r in sets if group_of(r.type) not in groups)
        for key, (why, fault) in faults.items():
            hashed, is_absent = key[0], identity_of(key[0]) not in asking
            if is_absent and hashed in followers:
                if fault.keep == "follow":
                    memory[key] = _Kept(why, has_name=True, follows=fault.records[0].name)
                    continue
                is_absent = False
            if key in memory and not (memory[key].follows and is_absent):
                has_name = is_absent and bool(memory[key].has_name or memory[key].values)
                memory[key] = replace(memory[key], has_name=has_name, follows="")
            elif fault.keep == "lost" or (fault.keep == "absent" and is_absent and addresses):
                # One loss that turns into another does not begin the five minutes again.
                ended = [k for g, k in earlier.items() if g[0] == hashed and g not in faults]
                start = self._lost_at(current) if not earlier else math.ceil(self.clock.wall())
                until = min([start + ADDRESS_GRACE, *(k.until for k in ended if k.values)])
                memory[key] = _Kept(why, spare, until, is_absent)
            elif is_absent:
                memory[key] = _Kept(why, spare, has_name=True)
            else:
                memory[key] = _Kept(why, frozenset() if why.needs_release else other_types)
        return memory, followers

    def _lost_at(self, current: NameState) -> int:
        """A time in the future is another clock's, and must not prolong the five minutes."""
        now = math.ceil(self.clock.wall())
        return min(now, (current.marker and current.marker.lost_at) or now)

    def _follow(
        self,
        fault: Fault,
        current: NameState,
        desired: Sequence[DesiredRecord],
        *,
        is_trusted: bool,
    ) -> list[DesiredRecord] | None:
        """The fault's records with the published properties. None if they cannot be told."""
        sets = current.owned_sets((self._owner,))
        like = {group_of(record.type): record for record in sets}
        published = plain_values(sets)
        records = [item for item in fault.records if group_of(item.type) in like]
        records = [i for i in records if i.set_identifier == current.set_identifier] or records
        views = [i.view for i in records if not published.isdisjoint(plain_values([i]))]
        view = self._view if not views or self._view in views else views[0]
        records = [item for item in records if item.view == view] or records
        if not records or not (is_trusted or plain_values(records) <= published):
            return None
        if self._view == "external" and not any(map(is_private, published)):
            # The mistake may hide a view, so a public name gains no private address.
            public = (replace(i, values=tuple(filterfalse(is_private, i.values))) for i in records)
            records = [item for item in public if item.values]
        # A zone prefers its own view. Neither this object nor a sound one may displace the other.
        is_outranked = any(item.view == self._view for item in desired)
        return [
            replace(
                item,
                name=current.name,
                view=self._view if is_outranked else item.view,
                keep_ttl=True,
                ttl=like[group_of(item.type)].ttl or item.ttl,
                alias="always" if like[group_of(item.type)].alias else "never",
                properties=like[group_of(item.type)].properties,
                set_identifier=current.set_identifier,
                retain=current.marker is not None and current.marker.retain,
                sharing=None,
                is_held=True,
            )
            for item in records
        ]

    def _sum(self, memory: _Memory, followers: dict[str, list[DesiredRecord]]) -> Hold:
        now = self.clock.wall()
        keeping = [(h, kept) for (h, _), kept in memory.items() if kept.values or kept.has_name]
        active = [(hashed, kept) for hashed, kept in keeping if kept.until > now]
        following = {hashed for hashed, kept in active if kept.follows}
        until = min((kept.until for _, kept in active), default=math.inf)
        why = min((kept for _, kept in active), key=lambda k: k.until).why if active else None
        if why and until < math.inf:
            why = replace(why, cause="its object has lost an address, which stays for five minutes")
        return Hold(
            [item for hashed in sorted(following) for item in followers[hashed]],
            frozenset().union(*(kept.values for _, kept in active)),
            sorted({hashed for hashed, kept in active if kept.has_name} - following),
            why,
            until,
            has_expired=len(active) < len(keeping),
            lost_at=0 if until == math.inf else int(until - ADDRESS_GRACE),
        )


def possible_objects(marker: ExternalMarker) -> list[str]:
    """The hashes of the objects that an external-dns marker may name.

    It has one word for some kinds that we tell apart, such as those of Traefik's two API groups.
    """
    hashed, stored = marker.object_hash(), STORED_KINDS.copy()
    if (first := stored.get(kind_of(hashed))) is None:
        return [hashed]
    name = marker.resource.rpartition("/")[2]
    return [
        object_hash(ObjectRef(key, marker.namespace, name), kind.dialect)
        for key, kind in stored.items()
        if kind.resource == first.resource
    ]


def source_hold(
    hashed: str, controller: ControllerSettings, unavailable: Unavailable, incumbent: str = ""
) -> HoldReason | None:
    """The reason that covers all objects of this hash's kind or dialect, if there is one."""
    if hashed == NO_OBJECT:
        # external-dns's markers name no pod, and up to 0.17 no Node.
        kinds = [kind for kind in ("Pod", "Node") if SOURCE_OF_KIND[kind] in controller.sources]
        if not kinds or controller.read_as == "protodns":
            cause = "its external-dns marker names no object, so any may mean it"
            return HoldReason(Reason.HELD, cause)
        incumbent = ""
    elif origin := _unread_origin(hashed, controller):
        return HoldReason(Reason.HELD, f"it came from {origin}")
    else:
        kinds = [kind_of(hashed)]
    for kind in kinds:
        spaces = unavailable.get(kind, ())
        if spaces and (not incumbent or "" in spaces or incumbent in spaces):
            return HoldReason(Reason.SOURCE_UNAVAILABLE, f"{kind} objects cannot be read")
    return None


def _unread_origin(hashed: str, controller: ControllerSettings) -> str:
    kind, dialect = kind_of(hashed), dialect_of(hashed)
    if not kind or not dialect:
        return "a kind of object that this release or config does not read"
    if SOURCE_OF_KIND[kind] not in controller.sources:
        return f"the source '{SOURCE_OF_KIND[kind]}', which controller.sources lacks"
    if why := KINDS[kind].why_off(controller):
        return f"a kind that is switched off: {why}"
    by_prefix = dialect == "external-dns" and controller.annotation_prefixes
    if dialect != "spec" and dialect not in controller.annotations and not by_prefix:
        return f"{dialect} annotations, which controller.annotations lacks"
    return ""
