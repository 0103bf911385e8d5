import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protodns.model.names import parse_name
from protodns.model.values import parse_value
from tests.unit.sources import kit
from tests.unit.sources.kit import EXT, KOPS, OWN, World

KEYS = [
    *(KOPS + key for key in ("internal", "external")),
    *(OWN + key for key in ("target-ref", "srv", "view", "retain")),
    *(EXT + key for key in ("hostname", "internal-hostname", "target", "ttl", "access", "alias")),
    *(EXT + key for key in ("endpoints-type", "ingress", "gateway", "gateway-hostname-source")),
    *(kit.ALPHA + key for key in ("hostname", "target", "ingress-hostname-source")),
]
TEXTS = st.text(max_size=20) | st.text("a1.*,/:_- \t", max_size=12) | st.just("a.example.com")
IPS = ["10.0.0.1", "10.0.0.2", "fd00::3"]
NAMES = ["a", "b", "c"]


def random_object(rng):
    pick = rng.choice
    name, other, ips = pick(NAMES), pick(NAMES), rng.sample(IPS, pick([0, 1, 1, 2]))
    host = f"{pick(NAMES)}.example.com"
    annotations = pick(
        [{}, {EXT + "hostname": host}, {KOPS + pick(["internal", "external"]): host}]
    )
    annotations |= pick(
        [
            *({},) * 4,
            {OWN + "target-ref": f"{pick(['Service', 'Ingress', 'Gateway'])}/web/{other}"},
            {OWN + "srv": "true"},
            kit.ext(target=pick(IPS)),
            kit.ext(gateway=other),
            kit.ext(endpoints_type="NodeExternalIP"),
        ]
    )
    selector = pick([{"app": other}, {"istio": "in"}])
    spec = {"selector": selector, "ports": [{"name": "p", "port": 1, "nodePort": 2}]}
    policy = pick(["Local", "Cluster"])
    allowed = {"namespaces": {"from": "Selector", "selector": {"matchLabels": selector}}}
    return pick(
        [
            kit.service(name, annotations, *ips, **spec),
            kit.service(name, annotations, type="NodePort", externalTrafficPolicy=policy, **spec),
            kit.service(name, annotations, ports="broken"),
            kit.headless(name, annotations, **spec),
            kit.slice_of(other, *(kit.endpoint(name, ip) for ip in ips), suffix=name),
            kit.pod(name, annotations, *ips, on=other, labels=selector, hostname=pick(["", name])),
            kit.node(name, ips, ips[:1], ready=pick(["True", "Unknown"]), annotations=annotations),
            kit.ingress(name, [host], *ips, annotations=annotations),
            kit.gateway(
                name,
                *ips,
                annotations=annotations,
                listeners=[pick([{}, {"allowedRoutes": allowed}])],
            ),
            kit.make("Namespace", "web", labels=selector),
            kit.route([host], {"name": other}, annotations=annotations),
            kit.istio_gateway([host], annotations),
            kit.virtual_service([host], ["ig"], annotations),
            kit.dns_endpoint((host, "", ips), annotations=annotations),
        ]
    )


def assert_well_formed(world):
    for want in world.wants:
        assert parse_name(want.name) == want.name
        assert want.values
        assert list(want.values) == sorted({parse_value(want.type, v) for v in want.values})
    assert all(problem.message.isprintable() for problem in world.problems)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(KEYS), TEXTS, max_size=4), st.integers(0, 999))
def test_any_annotation_text_gives_wants_or_problems(annotations, seed):
    rng = random.Random(seed)
    documents = [random_object(rng) for _ in range(15)]
    for document in documents:
        document["metadata"]["annotations"].update(annotations)
    assert_well_formed(World(*documents))


def damage(value, rng):
    if rng.random() < 0.04:
        return rng.choice([None, "", "x\n", 7, True, [], {}, ["x"], [None], {"a": 1}])
    if isinstance(value, dict):
        return {key: damage(item, rng) for key, item in value.items()}
    return [damage(item, rng) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("seed", range(5))
def test_any_shape_of_object_gives_wants_or_problems(seed):
    rng = random.Random(seed)
    world = World()
    for _ in range(300):
        document = random_object(rng)
        world.put({k: v if k == "key" else damage(v, rng) for k, v in document.items()})
        assert_well_formed(world)


@pytest.mark.parametrize("seed", range(8))
def test_incremental_results_equal_those_from_scratch(seed):
    rng = random.Random(seed)
    world, present, reported = World(endpointEvents=bool(seed % 2)), {}, {}
    for _ in range(100):
        changed = []
        for document in (random_object(rng) for _ in range(rng.randint(1, 3))):
            identity = document["key"], document["metadata"]["name"]
            if rng.random() < 0.2:
                present.pop(identity, None)
                changed += world.remove(document)
            else:
                present[identity] = document
                world.index.put(document["key"], kit.decode(document))
        world.index.release_endpoints()
        for result in changed + world.index.flush():
            assert result != reported.get(result.source)
            reported[result.source] = result
        fresh = World(*present.values()).index
        assert {o for o in reported.values() if o.wants or o.problems} == set(fresh.results())
        assert world.index.candidates() == fresh.candidates()
