"""Outside the home zone, only preconditions keep an SRV set and its targets in step."""

from msgspec.structs import replace

from protodns.config.bootstrap import ControlPlaneNames, EtcdCluster
from protodns.model.records import Zone, as_request
from protodns.planner.controlplane.changeset import ChangeSet
from protodns.planner.controlplane.roster import EtcdDeclaration, Roster
from protodns.planner.controlplane.static import plan_etcd, plan_retired
from protodns.planner.diff import ZoneFacts
from protodns.providers.factory import build_provider
from protodns.registry.cache import ZoneCache
from protodns.registry.matcher import Listing, ZoneMatcher
from tests.simulation.network import Store
from tests.unit.engine.kit import settings

SETTINGS = settings()
NAMES = ControlPlaneNames(SETTINGS.cluster)
ZONE = Zone("route53", "Z1", "example.com.", "external")


def declaring(members, roster):
    etcd = EtcdCluster(members=tuple(members), client_port=4001, peer_port=2380)
    declared = EtcdDeclaration(roster.revision + 1, 60, (etcd,))
    return replace(roster.with_etcd(declared, NAMES), revision=roster.revision + 1)


def planned(store, roster):
    """What a writer that has just read the zone would send."""
    cache = ZoneCache(ZONE, SETTINGS.registry.external_dns)
    cache.replace(cache.collect(record for sets in store.sets.values() for record in sets.values()))
    provider = build_provider(SETTINGS.providers[0])
    matcher = ZoneMatcher(SETTINGS, [Listing((ZONE,), complete=True)])
    changes = ChangeSet(SETTINGS, ZoneFacts(cache, provider), matcher, roster, is_home=False)
    plan_etcd(changes)
    plan_retired(changes, NAMES.etcd_names(roster.etcd.clusters), ["member"])
    return as_request(changes.first or changes.second)


def test_of_deleting_a_member_and_pointing_at_it_again_only_the_first_lands():
    for deletion_first in (True, False):
        store = Store(ZONE)
        grown = declaring("abc", Roster())
        shrunk = declaring("ab", grown)
        for roster in (grown, shrunk):
            store.apply(planned(store, roster))
        racers = [planned(store, shrunk), planned(store, declaring("abc", shrunk))]
        first, second = racers if deletion_first else reversed(racers)
        assert not store.failed_conditions(first)
        store.apply(first)
        assert store.failed_conditions(second)
