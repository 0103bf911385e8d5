"""From objects to webhooks with the habits of real ones, through the whole engine."""

from types import SimpleNamespace

import pytest

from protodns.engine.pipeline import Pipeline
from protodns.model.records import Change
from protodns.model.values import txt_from_text
from protodns.providers.errors import Conflict, Rejected, Unavailable
from protodns.providers.webhook import provider as provider_module
from protodns.providers.webhook import writing
from tests.contract.backends import ZONE
from tests.contract.backends.webhook import WebhookBackend
from tests.contract.protodns_contract.cases import HOSTILE_TEXTS
from tests.contract.protodns_contract.client import Client, rrset
from tests.standins.webhook import HABITS
from tests.unit.engine.kit import Running, asks
from tests.unit.sources.kit import EVERYTHING, World, dns_endpoint, ext, service


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_VERIFY_DELAYS", (0, 0))
    with WebhookBackend(tmp_path) as running:
        yield running


@pytest.fixture
def webhook(backend):
    return backend.standin


def run(backend, *objects, **provider):
    """One pass of a new process."""
    providers = [backend.config() | provider]
    pipeline = Pipeline(backend.settings(providers=providers, controller=EVERYTHING))
    pipeline.update(World(*objects, top={"providers": providers}).index.results())
    pipeline.set_sources(unavailable={})
    return pipeline.run_once()


def publish(backend, *objects, **provider):
    """The messages of the problems, by the first label of their names."""
    problems = run(backend, *objects, **provider).problems
    return {problem.name.partition(".")[0]: problem.message for problem in problems}


def web(label, *targets, name=None, **annotations):
    annotations = ext(hostname=f"{label}.example.com", **annotations)
    return service(name or label, annotations, *(targets or ["192.0.2.1"]))


def entry(label, kind, *targets, **fields):
    return f"{label}.example.com", kind, list(targets), fields


def properties(webhook, label, kind="A", identifier=""):
    endpoint = webhook.endpoints[f"{label}.example.com", kind, identifier]
    return {extra["name"]: extra["value"] for extra in endpoint.get("providerSpecific", ())}


@pytest.mark.parametrize("habits", HABITS)
def test_a_names_whole_life(backend, webhook, habits):
    webhook.imitate(habits)
    texts = [txt_from_text(text) for text in HOSTILE_TEXTS.values()]
    for targets, kind in (
        (["192.0.2.1"], "A"),
        (["192.0.2.1", "192.0.2.2"], "A"),
        (["lb.example.net."], "CNAME"),
        (["192.0.2.3"], "A"),
    ):
        texts.pop(0)
        objects = web("app", *targets), dns_endpoint(entry("text", "TXT", *texts))
        assert publish(backend, *objects) == {}
        assert webhook.answer(f"app.{ZONE}", kind) == targets
        assert len(webhook.answer(f"_protodns.app.{ZONE}", "TXT")) == 1
        assert webhook.answer(f"text.{ZONE}", "TXT") == sorted(texts)
    assert not (webhook.lists_ttls and run(backend, *objects).changes)
    assert (publish(backend), webhook.endpoints) == ({}, {})


def test_no_filter_and_no_zones(backend, webhook):
    webhook.imitate("rfc2136")
    webhook.domain_filter = {}
    for name in ("example.com", "sub.example.com"):
        webhook.put(name, "NS", 60, ["ns.example.net"])
    assert list(publish(backend, web("app"), web("x.sub", name="x"))) == ["x"]
    assert webhook.answer(f"app.{ZONE}", "A") == ["192.0.2.1"]


def test_a_type_that_the_webhook_does_not_list_is_not_sent(backend, webhook):
    webhook.imitate("designate")
    problems = publish(backend, web("six", "2001:db8::1"), recordTypes=["A", "CNAME", "TXT"])
    assert "has no AAAA records" in problems["six"]
    assert not webhook.writes


def test_each_name_that_is_not_listed_is_told_of_itself_alone(backend, webhook):
    webhook.ignored_names = {f"one.{ZONE}", f"two.{ZONE}"}
    problems = publish(backend, web("one"), web("two"))
    assert "does not list it" in problems["one"]
    assert problems["two"] == problems["one"].replace(f"one.{ZONE}", f"two.{ZONE}")


@pytest.mark.parametrize("on_refusal", ["stop", "continue", "rollback"])
@pytest.mark.parametrize("bad", [{0}, {5}, {2, 3}], ids=str)
def test_only_the_refused_names_are_blamed(backend, webhook, on_refusal, bad):
    def objects(address):
        return [web(f"n{number}", address) for number in range(6)]

    def answers():
        return [webhook.answer(f"n{number}.{ZONE}", "A") for number in range(6)]

    webhook.on_refusal = on_refusal
    webhook.adjust = lambda endpoint: endpoint | {"recordTTL": 600}
    blamed, refused = {f"n{n}" for n in bad}, {f"n{n}.{ZONE}" for n in bad}
    for webhook.refused_names in (refused, {f"_protodns.{name}" for name in refused}):
        webhook.endpoints.clear()
        assert set(publish(backend, *objects("192.0.2.1"))) == blamed
        assert answers() == [[] if n in bad else ["192.0.2.1"] for n in range(6)]
    webhook.refused_names = set()
    publish(backend, *objects("192.0.2.1"))
    webhook.refused_names = refused
    assert set(publish(backend, *objects("192.0.2.2"))) == blamed
    assert answers() == [["192.0.2.1" if n in bad else "192.0.2.2"] for n in range(6)]


@pytest.mark.parametrize("writes_left", [0, 20, 70])
def test_an_outage_is_the_zones_problem_and_costs_few_requests(backend, webhook, writes_left):
    objects = [web(f"n{number}") for number in range(200)]
    webhook.writes_left = writes_left
    [problem] = run(backend, *objects).problems
    assert (problem.name, problem.reason) == ("", "ProviderError")
    assert "500" in problem.message
    assert len(webhook.writes) <= 10


def test_a_lone_change_that_keeps_failing_is_blamed_in_the_end(backend, webhook):
    client, name = Client(backend), f"app.{ZONE}"
    webhook.refused_names = {name}
    change = Change(name, (), (rrset(name, "A", "192.0.2.1"),))
    for error in [Unavailable] * 4 + [Rejected]:
        with pytest.raises(error, match="500"):
            client.apply(change)


def test_properties_follow_their_annotations_and_leave_others_alone(backend, webhook):
    webhook.imitate("scaleway")
    assert publish(backend, web("app"), web("*.wild", name="wild")) == {}
    theirs = {"scw/priority": "0", "webhook/by-hand": "1"}
    stored = webhook.endpoints["app.example.com", "A", ""]
    stored["providerSpecific"] = [{"name": key, "value": text} for key, text in theirs.items()]
    assert run(backend, web("app"), web("*.wild", name="wild")).changes == []

    for asked in ({"a": "1", "b": "x y"}, {"a": "2"}, {}, {"c": "3"}):
        annotations = {f"webhook_{key}": text for key, text in asked.items()}
        objects = web("app", **annotations), web("*.wild", name="wild", **annotations)
        assert publish(backend, *objects) == {}
        sent = {f"webhook/{key}": text for key, text in asked.items()}
        assert properties(webhook, "app") == theirs | sent
        assert properties(webhook, "*.wild") == {"scw/priority": "0"} | sent
        assert run(backend, *objects).changes == []
    assert (publish(backend), webhook.endpoints) == ({}, {})


def test_a_dns_endpoints_properties_reach_sets_of_any_type(backend, webhook):
    given = {"comment": "mail", "webhook/disabled": "false"}
    specific = [{"name": key, "value": text} for key, text in given.items()]
    endpoint = dns_endpoint(
        entry("app", "MX", "10 mx.example.net", providerSpecific=specific),
        entry("app", "A", "192.0.2.1"),
        entry("long", "A", "192.0.2.1", providerSpecific=[{"name": "x", "value": "y" * 2000}]),
        entry("other", "A", "192.0.2.1", providerSpecific=[{"name": "oci/other", "value": "a"}]),
    )
    assert set(publish(backend, endpoint)) == {"long", "other"}
    assert (properties(webhook, "app", "MX"), properties(webhook, "app")) == (given, {})
    assert run(backend, endpoint).changes == []


def test_set_identifiers(backend, webhook):
    def weighted(identifier, weight):
        return web("app", name=identifier, set_identifier=identifier, webhook_weight=weight)

    def published():
        identifiers = [key[2] for key in webhook.endpoints if key[1] == "A"]
        return {i: properties(webhook, "app", "A", i).get("webhook/weight") for i in identifiers}

    for objects, expected in (
        ([web("app", name="blue")], {"": None}),
        ([weighted("blue", "9"), weighted("green", "1")], {"blue": "9", "green": "1"}),
        ([weighted("blue", "5"), weighted("green", "1")], {"blue": "5", "green": "1"}),
        ([weighted("green", "1")], {"green": "1"}),
    ):
        assert publish(backend, *objects) == {}
        assert published() == expected
        assert run(backend, *objects).changes == []
    assert (publish(backend), webhook.endpoints) == ({}, {})


@pytest.mark.parametrize("before", [[], [web("app", "192.0.2.9")]], ids=["new", "published"])
def test_a_webhook_that_ignores_identifiers_keeps_no_such_set(backend, webhook, before):
    webhook.imitate("hetzner")
    publish(backend, *before)
    held = {key: endpoint["targets"] for key, endpoint in webhook.endpoints.items()}
    assert "ignores set identifiers" in publish(backend, web("app", set_identifier="blue"))["app"]
    assert {key: endpoint["targets"] for key, endpoint in webhook.endpoints.items()} == held


def paced(monkeypatch, webhook, *, per_listed, per_written):
    """Time passes only at the webhook, by these seconds for each set."""
    clock, respond = SimpleNamespace(now=0.0, sleep=lambda _: None), webhook.respond
    clock.monotonic = lambda: clock.now

    def timed(request):
        if webhook.is_write(request):
            clock.now += per_written * len(request.body["create"])
        elif request.path == "/records":
            clock.now += per_listed * len(webhook.endpoints)
        return respond(request)

    webhook.respond = timed
    for module in (provider_module, writing):
        monkeypatch.setattr(module, "time", clock)


def fill(client, first, count):
    """Yields the number of sets in each batch, which is as large as the provider allows."""
    end = first + count
    while first < end:
        size = min(client.provider.capabilities.batch_limits[0], end - first)
        records = [rrset(f"n{n}.{ZONE}", "A", "192.0.2.1") for n in range(first, first + size)]
        client.apply(*(Change(record.name, (), (record,)) for record in records))
        first += size
        yield size


@pytest.mark.parametrize(
    ("per_listed", "per_written", "sizes"),
    [
        (2**-13, 2**-13, [100, 100, 100, 200, 300, 500, 700]),
        (2**-13, 2**-7, [100] * 20),
        (2**-3, 2**-7, [100, 100, 200, *[256] * 6, 64]),
    ],
    ids=["with the zone", "not if writes are slow", "not beyond a share of the timeout"],
)
def test_batches_grow(backend, webhook, monkeypatch, per_listed, per_written, sizes):
    paced(monkeypatch, webhook, per_listed=per_listed, per_written=per_written)
    assert list(fill(Client(backend), 0, 2000)) == sizes


@pytest.mark.parametrize("fault", ["outage", "rival", "reread"])
def test_a_grown_batch_is_checked_like_any_and_then_shrinks(backend, webhook, monkeypatch, fault):
    paced(monkeypatch, webhook, per_listed=2**-7, per_written=2**-13)
    client = Client(backend)
    assert list(fill(client, 0, 400)) == [100, 100, 200]
    if fault == "reread":
        client.provider.read_zone(client.zone)
    else:
        webhook.down = fault == "outage"
        webhook.put(f"n799.{ZONE}", "A", 60, ["192.0.2.9"])
        with pytest.raises(Unavailable if webhook.down else Conflict):
            next(fill(client, 400, 400))
        assert len(webhook.endpoints) == 401
    assert client.provider.capabilities.batch_limits[0] == 100


def test_a_refused_delegation_is_retried_with_pauses(backend, webhook, monkeypatch):
    provider = backend.provider()
    cluster = Running(backend.settings(), None, [provider])
    cluster.pipeline.set_identity(["blue0000"])
    cluster.sources().update(asks("b", "b", "192.0.2.1"))
    webhook.refused_names.add("z.example.com.")
    apply, attempts = provider.apply, []

    def slowly(*request):
        attempts.append(request)
        cluster.clock.sleep(1)
        apply(*request)

    monkeypatch.setattr(provider, "apply", slowly)
    cluster.update(asks("z", "z", "ns.example.net.", type="NS"), wait=60)
    assert cluster.reasons() == ["Rejected"]
    assert 2 <= len(attempts) <= 10
