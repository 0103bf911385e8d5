"""What is particular to external-dns's webhook protocol, on a stand-in."""

import pytest

from protodns.model.errors import InvalidInput
from protodns.model.records import Change
from protodns.providers.errors import (
    Conflict,
    Denied,
    Rejected,
    Throttled,
    Unavailable,
    Unsupported,
)
from protodns.providers.webhook import protocol, writing
from tests.contract.backends import ZONE
from tests.contract.backends.webhook import WebhookBackend
from tests.contract.protodns_contract.client import Client, plain, rrset

NAME = f"app.{ZONE}"
MARKER = f"_protodns.{NAME}"


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_VERIFY_DELAYS", (0, 0))
    with WebhookBackend(tmp_path) as running:
        yield running


@pytest.fixture
def webhook(backend):
    return backend.standin


@pytest.fixture
def client(backend):
    return Client(backend)


def owned(name=NAME, record_type="A", value="10.0.0.1"):
    return rrset(name, record_type, value), rrset(f"_protodns.{name}", "TXT", f'"{value}"')


def creating(name=NAME):
    return Change(name, (), owned(name))


@pytest.mark.parametrize(
    ("domain_filter", "zones", "expected"),
    [
        ({"include": ["Example.com.", ".example.org"]}, [], [ZONE, "example.org."]),
        ({"include": ["example.com"]}, ["c1.example.com"], [f"c1.{ZONE}"]),
        ({"include": None, "exclude": None}, [], ["."]),
        ({"regexInclude": "example"}, ["*"], ["."]),
    ],
)
def test_where_zones_come_from(backend, webhook, domain_filter, zones, expected):
    webhook.domain_filter = domain_filter
    assert [zone.name for zone in backend.provider(zones=zones).zones()] == expected


def test_the_root_and_nested_zones_hold_each_name_once(backend, webhook):
    webhook.domain_filter = {}
    provider = backend.provider(zones=["*", f"c1.{ZONE}"])
    root, inner = provider.zones()
    provider.apply(root, [creating()])
    provider.apply(inner, [creating(f"api.c1.{ZONE}")])
    assert plain(provider.read_zone(root)) == plain(owned())
    assert plain(provider.read_zone(inner)) == plain(owned(f"api.c1.{ZONE}"))


@pytest.mark.parametrize(
    "domain_filter",
    [
        {"include": ["example.com"], "exclude": ["app.example.com"]},
        {"include": [".app.example.com", "web.example.com"]},
        {"regexInclude": r"web\.example\.com$"},
        {"regexExclude": r"^app\."},
        {"regexExclude": r"^a[[:alnum:]]{2}\.example\.com\z", "regexInclude": r"web|com\z"},
    ],
)
def test_the_domain_filter_is_honoured(backend, webhook, domain_filter):
    webhook.domain_filter = domain_filter
    provider = backend.provider(zones=[ZONE])
    (zone,) = provider.zones()
    assert provider.shape(zone, owned(f"web.{ZONE}")[0])
    with pytest.raises(Unsupported, match="domain filter"):
        provider.shape(zone, owned()[0])
    with pytest.raises(Rejected, match="domain filter"):
        provider.apply(zone, [creating()])
    assert not webhook.writes


def test_another_protocol_is_refused(backend, webhook):
    webhook.content_type = "application/json"
    with pytest.raises(Denied, match="version 1"):
        backend.provider().zones()


@pytest.mark.parametrize("capitalised", [False, True])
def test_no_record_is_ever_without_its_marker(client, webhook, capitalised):
    webhook.capitalised, webhook.history = capitalised, []
    held = ()
    for new in (owned(), owned(value="10.0.0.2"), owned(NAME, "CNAME", "lb.example.net."), ()):
        client.apply(Change(NAME, held, new))
        assert plain(client.read(NAME, MARKER)) == plain(new)
        held = new
    assert len(webhook.history) == 9
    assert all((MARKER[:-1], "TXT") in present for present in webhook.history if present)


@pytest.mark.parametrize("theirs", [("A", "192.0.2.1"), ("CNAME", "lb.example.net")])
def test_a_failed_condition_writes_nothing(client, webhook, theirs):
    webhook.put(NAME, theirs[0], 60, theirs[1:])
    with pytest.raises(Conflict) as raised:
        client.apply(creating(f"other.{ZONE}"), creating())
    assert raised.value.names == {NAME}
    assert not webhook.writes


def test_a_record_that_appears_during_the_write_is_not_claimed(client, webhook):
    webhook.before_write = lambda: webhook.put(NAME, "A", 60, ["192.0.2.1"])
    with pytest.raises(Conflict):
        client.apply(creating())
    assert plain(client.read(NAME, MARKER)) == plain([rrset(NAME, "A", "192.0.2.1")])


def test_a_write_that_stops_halfway_leaves_whole_changes_only(client, webhook):
    first, last = f"first.{ZONE}", f"last.{ZONE}"
    webhook.refused_names.add(NAME)
    with pytest.raises(Rejected, match="500"):
        client.apply(creating(first), creating(), creating(last))
    assert plain(client.provider.read_zone(client.zone)) == plain(owned(first))
    client.apply(creating(first), creating(last))
    assert plain(client.provider.read_zone(client.zone)) == plain(owned(first) + owned(last))
    with pytest.raises(Conflict):
        client.apply(creating(first))


def test_a_marker_that_is_dropped_stops_its_record(client, webhook):
    webhook.ignored_names.add(MARKER)
    with pytest.raises(Rejected, match="does not list it") as raised:
        client.apply(creating(), creating(f"other.{ZONE}"))
    assert raised.value.names == {NAME}
    assert client.provider.read_zone(client.zone) == []


def test_a_deletion_that_is_dropped_keeps_the_marker(client, webhook):
    client.apply(creating())
    webhook.ignored_names.add(NAME)
    with pytest.raises(Rejected):
        client.apply(Change(NAME, owned(), ()))
    assert plain(client.read(NAME, MARKER)) == plain(owned())


@pytest.mark.parametrize("theirs", [[], ['"of another owner"']])
def test_a_marker_that_changes_after_it_was_verified_is_read_as_it_is(client, webhook, theirs):
    def take_the_marker():
        if webhook.endpoints.pop((MARKER[:-1], "TXT", ""), None) and theirs:
            webhook.put(MARKER, "TXT", 60, theirs)

    webhook.before_write = take_the_marker
    with pytest.raises(Unavailable, match="changed again"):
        client.apply(creating())
    assert [value for record in client.read(MARKER) for value in record.values] == theirs


def test_an_adjusted_record_settles_even_after_a_restart(backend, client, webhook):
    webhook.adjust = lambda endpoint: endpoint | {"recordTTL": 600}
    client.apply(creating())
    assert {endpoint["recordTTL"] for endpoint in webhook.endpoints.values()} == {600}
    assert plain(client.read(NAME, MARKER)) == plain(owned())
    restarted, writes = Client(backend), len(webhook.writes)
    restarted.swap(NAME, restarted.read(NAME, MARKER), *owned())
    assert len(webhook.writes) == writes
    restarted.swap(NAME, owned())


def test_a_record_that_adjusting_drops_is_blamed(client, webhook):
    webhook.adjust = lambda endpoint: None if endpoint["dnsName"] == NAME[:-1] else endpoint
    with pytest.raises(Rejected, match="drops it") as raised:
        client.apply(creating(f"other.{ZONE}"), creating())
    assert raised.value.names == {NAME}
    assert not webhook.writes


def test_a_providers_own_settings_outlive_an_update(client, webhook):
    proxied = [{"name": "webhook/proxied", "value": "true"}]
    webhook.put(NAME, "A", 60, ["192.0.2.1"], providerSpecific=proxied)
    client.swap(NAME, client.read(NAME), *owned())
    assert webhook.endpoints[NAME[:-1], "A", ""]["providerSpecific"] == proxied


def test_null_stands_for_an_empty_field_as_in_go(client, webhook):
    webhook.put(NAME, "A", None, ["192.0.2.1"], setIdentifier=None, labels=None)
    (record,) = client.read(NAME)
    assert (record.ttl, record.values, record.routed) == (0, ("192.0.2.1",), False)


def test_an_alias_is_never_changed(client, webhook):
    webhook.put(NAME, "A", 60, ["lb.example.net"])
    assert [record.routed for record in client.read(NAME)] == [True]
    with pytest.raises(Conflict):
        client.apply(Change(NAME, client.read(NAME), ()))


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (
            {"example.com": "NS", "example.org": "NS", "sub.example.com": "NS"},
            [ZONE, "example.org."],
        ),
        ({"example.com": "NS", "www.example.org": "A"}, [".", ZONE]),
        ({"sub.example.com": "NS", "www.example.com": "A"}, ["."]),
    ],
)
def test_without_a_filter_the_listing_shows_the_zones(backend, webhook, listed, expected):
    webhook.domain_filter = {}
    for name, kind in listed.items():
        webhook.put(name, kind, 60, ["192.0.2.1" if kind == "A" else "ns.example.net"])
    provider = backend.provider()
    assert [zone.name for zone in provider.zones()] == expected
    webhook.endpoints.clear()
    assert [zone.name for zone in provider.zones()] == expected


def test_labels_are_those_of_external_dns(client, webhook):
    marker = rrset(MARKER, "TXT", '"protodns=1 o=kops%2Fc1 t=A"')
    held = client.swap(NAME, (), rrset(NAME, "A", "10.0.0.1"), marker)
    client.swap(NAME, held, rrset(NAME, "A", "10.0.0.2"), marker)
    first, second, update = (request.body for request in webhook.writes)
    assert first["create"][0]["labels"] == {"ownedRecord": NAME[:-1]}
    assert second["create"][0]["labels"] == update["updateNew"][0]["labels"] == {"owner": "kops/c1"}
    assert update["updateOld"][0]["labels"] == {"owner": "kops/c1", "stand-in-id": "2"}


@pytest.mark.parametrize("values", [['"a" "b"'], [f'"{"a" * 255}"', '"b"']])
def test_strings_that_would_be_listed_as_other_values_are_not_written(client, webhook, values):
    webhook.imitate("rfc2136")
    with pytest.raises(Rejected, match="without quotes") as raised:
        client.apply(Change(NAME, (), (rrset(NAME, "TXT", *values), owned()[1])))
    assert (raised.value.names, webhook.endpoints) == ({NAME}, {})


def test_a_text_that_is_listed_without_its_final_dot_is_taken_back(client, webhook):
    webhook.imitate("rfc2136")
    webhook.trims_dots = True
    with pytest.raises(Rejected, match="final dot"):
        client.apply(Change(NAME, (), (rrset(NAME, "TXT", '"The end."'), owned()[1])))
    assert webhook.endpoints == {}


def test_a_bare_text_of_a_webhook_that_keeps_quotes_goes_back_bare(client, webhook):
    webhook.put(NAME, "TXT", 60, ["bare"])
    client.swap(NAME, client.read(NAME), rrset(NAME, "TXT", '"ours"'), owned()[1])
    assert webhook.writes[-1].body["updateOld"][0]["targets"] == ["bare"]


@pytest.mark.parametrize(("types", "cause"), [(["A"], "lacks TXT"), (["TXT", "a"], "has 'a'")])
def test_bad_record_types_are_named(backend, types, cause):
    with pytest.raises(InvalidInput, match=cause):
        backend.provider(recordTypes=types)


@pytest.mark.parametrize(
    ("switch", "error"),
    [
        ("throttle", Throttled),
        ("down", Unavailable),
        ("hang", Unavailable),
        ("lose_replies", Unavailable),
    ],
)
def test_faults_have_their_errors(backend, client, webhook, switch, error):
    provider = backend.provider(timeout="500ms") if switch == "hang" else client.provider
    setattr(webhook, switch, 1)
    with pytest.raises(error):
        provider.apply(client.zone, [creating()])
    assert webhook.answer(NAME, "A") == []


def test_throttling_after_the_first_write_is_an_unknown_outcome(client, webhook):
    webhook.before_write = lambda: setattr(webhook, "throttle", 1)
    with pytest.raises(Unavailable, match="halfway"):
        client.apply(creating())


@pytest.mark.parametrize("body", [b"", b"<html>", b"{}", b'[{"targets": 1}]', b'[{"dnsName": "a'])
def test_a_reply_that_is_no_listing_is_not_an_empty_zone(client, webhook, body):
    webhook.respond = lambda request: (200, body)
    with pytest.raises(Unavailable, match="cannot be read"):
        client.provider.read_zone(client.zone)


def test_an_oversized_reply_is_refused(client, webhook):
    webhook.respond = lambda request: (200, b" " * (protocol.MAX_BODY + 1))
    with pytest.raises(Denied, match="32 MiB"):
        client.provider.read_zone(client.zone)


@pytest.mark.parametrize("url", ["127.0.0.1:8888", "http://", "http://h:x", "http://me:secret@h"])
def test_a_bad_url_is_named_without_its_text(backend, url):
    with pytest.raises(InvalidInput, match="write 'url' like") as raised:
        backend.provider(url=url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("failure", [Unavailable, Rejected])
def test_a_precondition_holds_also_after_its_batch_has_failed(backend, webhook, failure):
    provider, other = backend.provider(), f"other.{ZONE}"
    (zone,) = provider.zones()
    provider.apply(zone, [creating(other)])
    batch = [Change(other, owned(other), owned(other)), creating()]
    if failure is Unavailable:
        webhook.writes_left = 0
    else:
        webhook.refused_names.add(NAME)
    with pytest.raises(failure):
        provider.apply(zone, batch)

    webhook.writes_left, webhook.refused_names = None, set()
    backend.plant(rrset(other, "A", "10.9.9.9"))
    with pytest.raises(Conflict):
        provider.apply(zone, batch)
    assert backend.answer(NAME, "A") == []
