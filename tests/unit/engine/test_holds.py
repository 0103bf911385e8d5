"""A hold keeps a name, never an address that is known to be gone: from objects to the zone."""

import pytest

from protodns.engine.client import Options
from protodns.sources.annotations import CLASS_ANNOTATION
from tests.unit.engine.kit import asks, contents, gone, published
from tests.unit.sources.kit import (
    OWN,
    World,
    endpoint,
    ext,
    gateway,
    headless,
    pod,
    route,
    service,
    slice_of,
)
from tests.unit.sources.test_proxies import traefik

OLD, NEW = "192.0.2.1", "192.0.2.2"
WEB = ext(hostname="web.example.com", ttl="30")


class Cluster:
    """With `restarts`, a new controller starts after every change and in every wait."""

    def __init__(self, world, restarts):
        self._world, self._restarts, self._objects = world, restarts, World()
        read = self._objects.settings.controller
        self.sections = {"controller": {"sources": read.sources, "annotations": read.annotations}}
        self.restart()

    def restart(self):
        self.engine = self._world.start(*self._objects.index.results(), **self.sections)

    def put(self, *documents):
        self._apply(self._objects.put(*documents))

    def remove(self, kind, name):
        self._objects.index.remove(kind, "web", name)
        self._apply(self._objects.index.flush())

    def wait(self, seconds):
        for _ in range(3):
            self.engine.wait(seconds / 3)
            self._apply([])

    def _apply(self, results):
        self.restart() if self._restarts else self.engine.update(*results)


@pytest.fixture(params=[False, True], ids=["running", "restarting"])
def cluster(request, world):
    return Cluster(world, request.param)


BROKEN = [
    WEB | {"protodns.io/retian": "true"},
    WEB | {"protodns.io/view": "inner"},
    WEB | {"protodns.io/srv": "yes"},
    WEB | ext(**{"aws-wieght": "1"}),
    ext(hostname="web..example.com"),
    ext(hostname="web.exmaple.com", ttl="900"),
]


@pytest.mark.parametrize("annotations", BROKEN)
def test_a_broken_object_is_followed_and_then_let_go(world, cluster, annotations):
    cluster.put(service("web", WEB, OLD))
    cluster.put(service("web", annotations, OLD))
    cluster.wait(900)
    assert world.values("web") == [OLD]
    cluster.put(service("web", annotations, NEW))
    assert (world.values("web"), world.zone.get("web.example.com", "A").ttl) == ([NEW], 30)
    assert "KeptLastGood" in cluster.engine.reasons()
    cluster.put(service("web", annotations))
    cluster.wait(280)
    assert world.values("web") == [NEW]
    cluster.wait(25)
    assert published(world.zone) == set()


def test_a_bad_target_does_not_send_the_name_to_the_balancer(world, cluster):
    cluster.put(service("web", WEB | ext(target="198.51.100.1"), OLD))
    cluster.put(service("web", WEB | ext(target="198.51.100.1!"), OLD))
    cluster.put(service("web", WEB | ext(target="198.51.100.1!")))
    cluster.wait(900)
    assert world.values("web") == ["198.51.100.1"]


def test_a_name_that_had_the_balancers_address_follows_it_despite_a_bad_target(world):
    cluster, bad = Cluster(world, False), WEB | ext(target="not a host")
    for annotations, address in ((WEB, OLD), (bad, OLD), (bad, NEW)):
        cluster.put(service("web", annotations, address))
    assert world.values("web") == [NEW]


def test_a_broken_object_gains_no_name_and_no_zone(world, cluster):
    private = world.aws.add_zone("example.com", private=True)
    cluster.restart()
    cluster.put(service("web", WEB | {"protodns.io/view": "internal"}, "10.0.0.1"))
    typo = ext(hostname="web.example.com,new.example.com") | {"protodns.io/veiw": "internal"}
    cluster.put(service("web", typo, "10.0.0.2"))
    assert (published(world.zone), published(private)) == (set(), {"web.example.com."})
    assert private.values("web.example.com.", "A") == ["10.0.0.2"]


def test_a_broken_object_displaces_no_sound_one_from_an_internal_zone(world, cluster):
    private = world.aws.add_zone("example.com", private=True)
    cluster.restart()
    cluster.put(service("one", WEB, OLD), service("two", WEB, NEW))
    cluster.put(service("one", BROKEN[0], OLD))
    assert private.values("web.example.com.", "A") == [OLD, NEW]


def test_a_route_whose_gateway_is_gone_has_five_minutes(world, cluster):
    cluster.put(gateway("edge", OLD), route(["web.example.com"], {"name": "edge"}))
    cluster.remove("Gateway", "edge")
    cluster.wait(280)
    assert world.values("web") == [OLD]
    cluster.wait(25)
    assert published(world.zone) == set()


def test_many_lost_addresses_are_not_held_for_good(world, cluster):
    names = [ext(hostname=f"n{n}.example.com") for n in range(12)]
    cluster.put(*(service(f"n{n}", name, OLD) for n, name in enumerate(names)))
    cluster.put(*(service(f"n{n}", name) for n, name in enumerate(names)))
    cluster.wait(330)
    assert published(world.zone) == set()


@pytest.mark.parametrize("annotations", [BROKEN[0], BROKEN[4]])
def test_no_value_is_lost_with_more_objects_than_a_marker_names(world, cluster, annotations):
    addresses = [f"192.0.2.{n}" for n in range(100, 125)]
    cluster.put(*(service(f"s{n}", WEB, address) for n, address in enumerate(addresses)))
    cluster.put(*(service(f"s{n}", annotations, a) for n, a in enumerate(addresses[:24])))
    cluster.restart()
    assert world.values("web") == addresses


def test_a_name_outside_the_filter_holds_nothing(world, cluster):
    cluster.sections["includeDomains"] = ["example.com"]
    cluster.restart()
    cluster.put(service("web", ext(hostname="a.example.com,b.example.com,a.example.org"), OLD))
    cluster.put(service("web", ext(hostname="a.example.com,a.example.org"), OLD))
    assert (published(world.zone), cluster.engine.reasons()) == ({"a.example.com."}, [])


def test_a_name_that_moves_to_a_zone_that_is_not_chosen_goes(world, cluster):
    world.aws.add_zone("example.org")
    cluster.sections["entry"] = {"zones": ["example.com"]}
    cluster.restart()
    cluster.put(service("web", WEB, OLD))
    cluster.put(service("web", ext(hostname="web.example.org"), OLD))
    assert published(world.zone) == set()


def test_a_service_that_is_replaced_keeps_its_name_from_a_waiting_tenant(world):
    running = world.start(asks("team/web", "web", OLD)).update(asks("tenant/x", "web", NEW))
    running.update(gone("team/web"), wait=20)
    assert world.values("web") == [OLD]
    running.update(asks("team/web2", "web", "192.0.2.3"), wait=700)
    assert world.values("web") == ["192.0.2.3"]


def test_a_name_that_a_new_rule_refuses_is_held_and_follows(world):
    world.start(
        asks("team/v1", "v1.api.c1", OLD), cluster="other.org", ownerId="kops-c1.example.com"
    )
    running = world.start(asks("team/v1", "v1.api.c1", NEW)).wait(700)
    assert (world.values("v1.api.c1"), running.reasons()) == ([NEW], ["Held", "ReservedName"])


@pytest.mark.parametrize(
    ("old", "new", "type"),
    [(OLD, NEW, "A"), ("10.0.0.1", "10.0.0.2", "A"), ("a.example.net.", "b.example.net.", "CNAME")],
)
def test_a_name_that_a_rule_of_views_holds_follows_its_object(world, old, new, type):
    stated = {"view": "internal", "view_stated_by": "object"}
    world.start(asks("web", "web", old, view="internal"))
    running = world.start(asks("web", "web", old, **stated))
    running.update(asks("web", "web", new, **stated), wait=10)
    assert world.values("web", type) == [new]
    assert "Held" in running.reasons()


@pytest.mark.parametrize(
    ("rule", "given"), [("!Host(`web.example.com`)", "mine"), ("Host(`web.example.com`)", "other")]
)
def test_a_proxys_name_that_is_now_left_out_is_held(world, rule, given):
    read = {"sources": ["traefik"], "ingressClasses": ["mine"]}
    controller = read | {"annotations": ["kops", "external-dns"]}

    def start(rule, given, target, **more):
        objects = World(traefik("t", ext(target=target) | {CLASS_ANNOTATION: given}, rule), **read)
        return world.start(*objects.index.results(), controller=controller, **more).wait(400)

    assert not start(rule, given, OLD).reasons() and not published(world.zone)
    start("Host(`web.example.com`)", "mine", OLD)
    assert "Held" in start(rule, given, NEW).reasons()
    assert world.values("web") == [NEW]
    start(rule, given, NEW, options=Options(release_held=True))
    assert not published(world.zone)


@pytest.mark.parametrize(("address", "left"), [(NEW, [NEW]), ("192.0.2.3", [])])
def test_a_broken_object_keeps_its_address_though_the_marker_lacks_it(
    world, cluster, address, left
):
    """A deposed leader's late write can take an object off the marker, and leave its address."""
    cluster.put(service("old", WEB, OLD, NEW))
    cluster.put(service("old", WEB), service("web", BROKEN[0], address))
    cluster.wait(330)
    assert world.values("web") == left


@pytest.mark.parametrize(("addresses", "public"), [(["10.0.0.1"], []), (["10.0.0.1", NEW], [NEW])])
def test_a_broken_objects_public_name_has_only_its_public_addresses(
    world, cluster, addresses, public
):
    cluster.put(service("web", WEB, OLD))
    cluster.put(service("web", BROKEN[0], *addresses))
    assert world.values("web") == public
    cluster.wait(700)
    assert world.values("web") == public


@pytest.mark.parametrize("values", [("A", OLD), ("TXT", '"heritage=external-dns"')])
def test_a_held_name_that_another_namespace_waits_for_comes_to_rest(world, values):
    name, (kind, value) = "v1.api.c1" if values[0] == "A" else "web", values
    world.start(asks("team/web", name, OLD), cluster="other.org", ownerId="kops-c1.example.com")
    rival = asks("kube-system/web", name, NEW)
    running = world.start(asks("team/web", name, value, type=kind), rival).wait(100)
    writes = world.writes()
    running.wait(300)
    assert (world.values(name), world.writes()) == ([OLD], writes)
    assert "Held" in running.reasons()


@pytest.mark.parametrize("typo", [{OWN + "retian": "true"}, {OWN + "view": "inner"}])
def test_a_typo_keeps_an_srv_record_that_leads_to_private_addresses(world, cluster, typo):
    sound = ext(hostname="db.example.com") | {OWN + "srv": "true"}
    ports = [{"name": "pg", "port": 5432, "protocol": "TCP"}]
    cluster.put(
        headless("db", sound, ports=ports),
        pod("db-0", None, "10.0.0.5", host=False, hostname="db-0"),
        slice_of("db", endpoint("db-0", "10.0.0.5", hostname="db-0"), ports=ports),
    )
    before = set(contents(world.zone))
    assert ("_pg._tcp.db.example.com.", "SRV") in before
    cluster.put(headless("db", sound | typo, ports=ports))
    assert set(contents(world.zone)) == before


def test_a_lost_address_stays_five_minutes_beside_an_internal_name_with_no_zone(world, cluster):
    annotations = WEB | ext(internal_hostname="web.corp.internal")
    cluster.put(service("web", annotations, OLD))
    cluster.put(service("web", annotations))
    cluster.wait(280)
    assert world.values("web") == [OLD]
    cluster.wait(30)
    assert world.values("web") == []


@pytest.mark.parametrize("annotations", BROKEN)
def test_a_broken_object_keeps_no_public_address_that_it_has_lost(world, cluster, annotations):
    cluster.put(service("web", WEB, OLD))
    cluster.put(service("web", annotations, "10.0.0.1"))
    assert world.values("web") == []
