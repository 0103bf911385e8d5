"""From the roster that the home zone holds to the one that a writer plans by."""

import logging
from collections.abc import Callable, Collection

from protodns.config.bootstrap import EtcdCluster
from protodns.controlplane.changeset import ChangeSet
from protodns.controlplane.home import CUT_OFF, RosterUnusable
from protodns.controlplane.recovery import Evidence, declared_names, readable_part, without_hosts
from protodns.controlplane.roster import Roster
from protodns.controlplane.state import ControlPlaneState
from protodns.health.tracker import HealthSnapshot

log = logging.getLogger(__name__)


def amended_roster(
    state: ControlPlaneState,
    home: ChangeSet,
    probes: HealthSnapshot,
    read: Callable[[Collection[str], bool], None],
) -> Roster:
    """`read` loads names into the zone's cache: those that it lacks, or with True all of them."""
    writer, names, roster = state.writer, state.names, home.roster
    if not writer.keeps_etcd:
        if roster.is_cut_off:
            raise RosterUnusable(home.zone, names.roster, CUT_OFF)
        return writer.amend(roster, probes)

    roster = readable_part(roster)
    evidence = Evidence(home, names, state.round_robins)

    def clusters_of(of: Roster) -> tuple[EtcdCluster, ...]:
        return of.etcd.clusters if of.etcd else state.bootstrap.etcd or ()

    def read_members(of: Roster) -> list[str]:
        clusters = clusters_of(of)
        read(names.etcd_names(clusters), False)
        read([name for etcd in clusters for name in evidence.members(etcd).values()], False)
        return evidence.host_names(clusters)

    host_names = read_members(roster)
    roster = evidence.with_slots(roster, clusters_of(roster))

    is_deleted = False
    if roster.slots and writer.is_stranger(roster) and evidence.are_gone(host_names):
        # Reads are no snapshot: a first host may have written them just before we read its roster.
        read(host_names, True)
        if evidence.are_gone(host_names):
            verdict = writer.is_deleted(roster, probes)
            if verdict is None:
                return roster
            is_deleted = verdict
    amended = writer.amend(without_hosts(roster) if is_deleted else roster, probes)
    if writer.view(amended) is None:
        return roster
    if is_deleted:
        log.info("the roster in %s is a deleted cluster's; starting afresh", home.zone)
        amended = amended.retiring(declared_names(roster, names), declared_names(amended, names))
    read_members(amended)
    return evidence.with_members(amended)
