"""Settings of the sources whose effect shows only in a zone."""

import pytest

from tests.unit.engine.kit import contents
from tests.unit.engine.routing_kit import Cluster, service, sets
from tests.unit.sources.kit import ext, make

ONE, TWO = "192.0.2.1", "192.0.2.2"


@pytest.mark.parametrize(
    ("more", "reason"),
    [({}, "NoZone"), ({"namespaceDomains": {"*": ["example.com"]}}, "DomainNotAllowed")],
)
def test_a_ptr_record_that_cannot_be_published_keeps_no_old_name(world, more, reason):
    reverse = world.aws.add_zone("2.0.192.in-addr.arpa")
    controller = {"createPtr": True, **more}
    cluster = Cluster(world, service("web", "first", ONE), controller=controller)
    cluster.put(service("web", "second", "198.51.100.1"))
    assert (sets(world.zone), sets(reverse)) == (["second A 300 198.51.100.1"], [])
    assert cluster.problems == [("web", reason)]
    Cluster(world, service("web", "third", "198.51.100.1"), controller=controller)
    assert sets(world.zone) == ["third A 300 198.51.100.1"]


@pytest.mark.parametrize("groups", [["traefik.containo.us"], ["traefik.containo.us", "traefik.io"]])
def test_external_dnss_markers_name_the_routes_of_either_traefik_group(world, groups):
    def route(target):
        spec = {"routes": [{"match": "Host(`www.example.com`)"}]}
        return make("LegacyIngressRoute", "r", ext(target=target), spec=spec)

    def start(target):
        controller = {"sources": ["traefik"], "traefikGroups": groups}
        registry = {"externalDns": {"write": True, "only": True}}
        return Cluster(world, route(target), controller=controller, registry=registry)

    start(ONE).put(route(TWO))
    cluster = start("not a target")
    assert sets(world.zone, "www") == [f"A 300 {TWO}"]
    cluster.remove(route(TWO))
    assert contents(world.zone) == {}
