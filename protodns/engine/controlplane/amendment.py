"""From the roster that the home zone holds, even a lost one, to the one that a writer plans by."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.bootstrap import ControlPlaneNames, EtcdCluster
from protodns.config.settings import Settings
from protodns.engine.controlplane.plane import Plane
from protodns.engine.workers import ZoneUnusable
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import Zone
from protodns.planner.controlplane.changeset import ChangeSet, sets_of
from protodns.planner.controlplane.roster import (
    MAX_GONE,
    UNOWNED,
    Claim,
    Roster,
    Slot,
    parse_roster,
    readable_claims,
)
from protodns.planner.controlplane.static import srv_targets
from protodns.registry.cache import ZoneCache
from protodns.registry.ownership import UNREADABLE, Refusal, claimants, is_placeholder, other_owner
from protodns.service.health import HealthSnapshot

log = logging.getLogger(__name__)
# Loads names into the zone's cache: those that it lacks, or with True all of them.
Read = Callable[[Collection[str], bool], None]
_CUT_OFF = Refusal(
    Reason.STATE_UNUSABLE, "is cut off; start an agent, which rebuilds it from the members' markers"
)


class RosterUnusable(ZoneUnusable):
    """Without the roster, no control-plane name can be written safely."""

    def __init__(self, zone: Zone, name: str, refusal: Refusal) -> None:
        message = f"the control plane's roster, _protodns.{name}, {refusal.message}"
        super().__init__(Problem(str(zone), refusal.reason, message, name))


def roster_in(cache: ZoneCache, settings: Settings) -> Roster:
    """The roster that a zone holds. An empty one if it has none."""
    current = cache.state(settings.names.roster)
    if current.marker_set is None:
        return Roster()
    refusal = UNREADABLE
    if current.marker and current.marker.owner not in claimants(settings):
        refusal = other_owner(current.marker.owner)
    elif current.marker:
        with suppress(ValueError, InvalidInput):
            return parse_roster(current.marker, settings.names.domain)
    raise RosterUnusable(cache.zone, current.name, refusal)


class Evidence(Struct):
    """What the home zone's names say about the hosts. Call `read_hosts` first."""

    _zone: ChangeSet
    _names: ControlPlaneNames

    def read_hosts(self, roster: Roster, read: Read) -> list[str]:
        """Returns the names in this zone that give the hosts' internal addresses."""
        read(self._names.etcd_names(self._clusters(roster)), False)
        read(own_names := self._member_names(roster), False)
        api_names = [name for name, view in self._names.round_robins.items() if view == "internal"]
        return [name for name in own_names or api_names if self._zone.is_here(name, "internal")]

    def members(self, etcd: EtcdCluster) -> dict[str, str]:
        """The members that are declared or in our SRV sets, each with its DNS name."""
        states = map(self._zone.state, self._names.services(etcd))
        targets = srv_targets(r for s in states if self._zone.marker(s, "srv") for r in s.records)
        listed = filter(None, (self._names.member_of(etcd, target) for target in targets))
        return {m: self._names.member(etcd, m) for m in sorted({*etcd.members, *listed})}

    def with_slots(self, roster: Roster) -> Roster:
        """Take epochs from the members' markers, and drains from those of the API names."""
        in_api = [claim for name in self._names.round_robins for claim in self._claims(name, "api")]
        drained = {(claim.member, claim.epoch) for claim in in_api if claim.state == "drained"}
        own_names = self._member_names(roster)
        internal = self._claims(self._names.api_internal, "api")
        held = [c for name in own_names for c in self._claims(name, "member")]
        if declared := roster.etcd:
            # A whole roster lags behind the markers if a late write or a restore put it back.
            held = [claim for claim in held if claim.member in declared.members]
            internal = []
        # With no etcd names, the internal API name is the only record of the hosts.
        for claim in sorted(held if own_names else internal):
            known = roster.slot(claim.member)
            is_known = known is not None and known.epoch == claim.epoch
            if not (is_known or roster.is_superseded(claim.member, claim.epoch)):
                is_drained = (claim.member, claim.epoch) in drained
                roster = roster.with_slot(Slot(claim.member, claim.epoch, claim.values, is_drained))
        return roster

    def with_members(self, roster: Roster) -> Roster:
        """Keep every published member that no generation has removed."""
        if roster.etcd is None:
            return roster
        clusters = []
        for etcd in roster.etcd.clusters:
            proven = {
                member
                for member, name in self.members(etcd).items()
                if member not in etcd.members and name not in roster.retired and self._is_ours(name)
            }
            members = tuple(sorted({*etcd.members, *proven})) if proven else etcd.members
            clusters.append(replace(etcd, members=members))
        return replace(roster, etcd=replace(roster.etcd, clusters=tuple(clusters)))

    def are_gone(self, names: list[str]) -> bool:
        """`kops delete cluster` removes their addresses, and leaves markers, SRV and roster."""
        states = map(self._zone.state, names)
        return bool(names) and all(is_placeholder(r) for state in states for r in sets_of(state))

    def _clusters(self, roster: Roster) -> tuple[EtcdCluster, ...]:
        return roster.etcd.clusters if roster.etcd else self._zone.settings.control_plane.etcd or ()

    def _member_names(self, roster: Roster) -> list[str]:
        return [name for etcd in self._clusters(roster) for name in self.members(etcd).values()]

    def _is_ours(self, name: str) -> bool:
        current = self._zone.state(name)
        return bool(self._zone.marker(current, "member") and sets_of(current))

    def _claims(self, name: str, role: str) -> list[Claim]:
        marker = self._zone.marker(self._zone.state(name))
        return [claim for claim in readable_claims(marker, role) if claim.member != UNOWNED]


def without_hosts(deleted: Roster) -> Roster:
    """A new cluster's roster. The old hosts count as replaced, so they leave every zone."""
    gone = (*deleted.gone, *(replace(slot, drained=False) for slot in deleted.slots))
    return replace(deleted, slots=(), gone=gone[-MAX_GONE:], etcd=None, fixed=None)


def declared_names(roster: Roster, names: ControlPlaneNames) -> list[str]:
    fixed = [name for name, _ in roster.fixed.names] if roster.fixed else []
    return fixed + names.etcd_names(roster.etcd.clusters if roster.etcd else ())


def amended_roster(plane: Plane, home: ChangeSet, probes: HealthSnapshot, read: Read) -> Roster:
    writer, names, roster = plane.writer, plane.names, home.roster
    if not writer.keeps_etcd:
        if roster.is_cut_off:
            raise RosterUnusable(home.zone, names.roster, _CUT_OFF)
        return writer.amend(roster, probes, plane.claims)
    if roster.is_cut_off:  # The part in which that may have happened is rebuilt.
        roster = replace(roster, etcd=None) if roster.etcd else Roster(roster.revision)
    evidence = Evidence(home, names)
    host_names = evidence.read_hosts(roster, read)
    roster = evidence.with_slots(roster)
    if not roster.slots:  # At most a controller has written, and only the API names show hosts.
        host_names = [n for n in [names.api_internal] if home.marker(home.state(n), "api")]

    is_deleted = False
    if writer.is_stranger(roster) and evidence.are_gone(host_names):
        # Reads are no snapshot: a first host may have written them just before we read its roster.
        read(host_names, True)
        if evidence.are_gone(host_names):
            verdict = writer.is_deleted(roster, probes)
            if verdict is None:
                return roster
            is_deleted = verdict
    amended = writer.amend(without_hosts(roster) if is_deleted else roster, probes, plane.claims)
    if writer.view(amended) is None:
        return roster
    if is_deleted:
        log.info("the roster in %s is a deleted cluster's; starting afresh", home.zone)
        amended = amended.retiring(declared_names(roster, names), declared_names(amended, names))
    evidence.read_hosts(amended, read)
    return evidence.with_members(amended)
