"""Outside the home zone, only conditions keep an SRV set and its targets in step."""

from types import SimpleNamespace

from msgspec.structs import replace

from protodns.config.bootstrap import EtcdCluster
from protodns.engine.bootstrap.declarations import declare_etcd
from protodns.engine.bootstrap.draft import Draft
from protodns.engine.bootstrap.etcdplan import plan_etcd
from protodns.engine.bootstrap.fixedplan import plan_retired
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.bootstrap.roster import EtcdDeclaration, Roster
from protodns.engine.registry import Registry
from protodns.engine.routing import Listing, Router
from protodns.model.records import Zone
from protodns.providers.factory import build_provider
from tests.simulation.network import Store
from tests.unit.engine.kit import settings

SETTINGS = settings()
NAMES = ControlPlaneNames(SETTINGS.cluster)
ZONE = Zone("route53", "Z1", "example.com.", "external")


def declaring(members, roster):
    etcd = EtcdCluster(members=tuple(members), client_port=4001, peer_port=2380)
    declared = EtcdDeclaration(roster.revision + 1, 60, (etcd,))
    return replace(declare_etcd(roster, declared, NAMES), revision=roster.revision + 1)


def planned(store, roster):
    """What a writer that has just read the zone would send."""
    registry = Registry(ZONE, SETTINGS.registry.external_dns)
    registry.load(record for sets in store.sets.values() for record in sets.values())
    provider = build_provider(SETTINGS.providers[0])
    client = SimpleNamespace(registry=registry, provider=provider, zone=ZONE)
    router = Router(SETTINGS, [Listing((ZONE,), complete=True)])
    draft = Draft(SETTINGS, client, router, roster, is_home=False)
    plan_etcd(draft, NAMES)
    plan_retired(draft, NAMES.etcd_names(roster.etcd.clusters), ["member"])
    return [change for part in draft.together or draft.apart for change in part]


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
