"""The journal on Azure's SDKs: writers that stop, stall or are refused at each of their writes."""

import hashlib
import itertools
from contextlib import suppress
from types import SimpleNamespace

import pytest

from protodns.model.clock import Clock
from protodns.model.records import Change, RecordSet
from protodns.model.values import txt_from_text
from protodns.providers.errors import Conflict, Denied, Rejected, Unavailable, ZoneFull
from protodns.providers.journal import Journal
from tests.contract.backends.azure import AzureBackend
from tests.contract.protodns_contract import ZONE
from tests.contract.protodns_contract.client import Client, plain, rrset
from tests.unit.engine.kit import gone
from tests.unit.engine.sharing_kit import EAST, FAILOVER_AFTER, WEST, Fleet, offers

API, MEMBER, SRV = f"api.{ZONE}", f"etcd-a.{ZONE}", f"_etcd._tcp.{ZONE}"
JOURNAL = f"_protodns-journal.{ZONE}"
START = [rrset(API, "A", "10.0.0.1")]
# A creation, a set that depends on it, and a change of type.
GROWN = [
    rrset(SRV, "SRV", f"0 0 2380 {MEMBER}"),
    rrset(API, "CNAME", "lb.example.net."),
    rrset(MEMBER, "A", "10.0.0.2"),
]
SHRUNK = [rrset(API, "A", "10.0.0.3")]


class Hasty(Clock):
    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds * 20


class Crash(BaseException):
    pass


@pytest.fixture
def backend(tmp_path):
    with AzureBackend(tmp_path) as running:
        yield running


@pytest.fixture
def client(backend):
    return Client(backend)


def journal(client, interrupt=lambda: None):
    """`interrupt` runs before each write is sent."""
    store = client.provider.set_store(client.zone, urgent=True)
    for method in ("put", "delete"):

        def interrupted(*arguments, send=getattr(store, method)):  # noqa: B008
            interrupt()
            return send(*arguments)

        setattr(store, method, interrupted)
    return Journal(store, client.zone, Hasty())


def changes(old, new):
    names = dict.fromkeys(record.name for record in (*new, *old))
    return [
        Change(name, *(tuple(r for r in sets if r.name == name) for sets in (old, new)))
        for name in names
    ]


def contents(client):
    return [r for r in client.provider.read_zone(client.zone) if r.name != ZONE]


def move_to(client, sets):
    journal(client).settle()
    journal(client).apply(changes(contents(client), sets))


def at_write(number, action):
    counter = itertools.count()
    return lambda: action() if next(counter) == number else None


def crash():
    raise Crash


def test_after_a_crash_at_any_write_the_next_writer_sees_all_or_nothing(backend, client):
    outcomes = []
    for number in itertools.count():
        move_to(client, START)
        with suppress(Crash):
            journal(client, at_write(number, crash)).apply(changes(START, GROWN))
            break
        assert backend.answer(MEMBER, "A") or not backend.answer(SRV, "SRV")
        journal(client).settle()
        outcomes.append([plain(START), plain(GROWN)].index(plain(contents(client))))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_failed_polls_do_not_keep_an_abandoned_transaction_waiting(backend, client):
    with pytest.raises(Crash):  # After the reservation and the commit.
        journal(client, at_write(2, crash)).apply(changes([], START))
    store, reads = client.provider.set_store(client.zone, urgent=True), itertools.count()
    fetch = store.fetch

    def fail_first_poll(keys):
        if next(reads) == 1:
            raise Unavailable("no answer")
        return fetch(keys)

    store.fetch = fail_first_poll
    Journal(store, client.zone, Hasty()).settle()
    assert backend.answer(API, "A") == ["10.0.0.1"]


def test_a_marker_that_was_read_before_its_record_landed_is_not_deleted_alone(backend, client):
    marker = rrset(f"_protodns.{API}", "TXT", '"protodns=1 o=us t=A k=fixed"')
    journal(client).apply([Change(API, (), (marker, *START))])
    with pytest.raises(Conflict):
        journal(client).apply([Change(API, (marker,), ())])
    backend.zone.plant(START[0])  # Another tool's set is not the marker's.
    journal(client).apply([Change(API, (marker,), ())])
    assert plain(contents(client)) == plain(START)


def test_a_writer_that_stalls_at_any_write_undoes_nothing_that_came_after(client):
    for number in itertools.count():
        move_to(client, START)
        overtaken = []

        def overtake(overtaken=overtaken):
            move_to(client, SHRUNK)
            overtaken.append(True)

        with suppress(Conflict, Rejected):
            journal(client, at_write(number, overtake)).apply(changes(START, GROWN))
        if not overtaken:
            break
        assert plain(contents(client)) == plain(SHRUNK)
    assert number > 5


def test_a_refused_write_ends_its_transaction_and_blocks_no_other(backend, client):
    move_to(client, [*START, GROWN[2]])
    locked = 409, {"error": {"code": "ScopeLocked"}}
    backend.standin.before_write = lambda request: request.path.endswith("/A/api") and locked
    wanted = [rrset(MEMBER, "A", "10.0.0.4"), *SHRUNK, GROWN[0]]
    with pytest.raises(Denied, match="remove the lock") as refusal:
        move_to(client, wanted)
    assert refusal.value.partial
    assert plain(contents(client)) == plain([wanted[0], *START])
    move_to(client, [*START, GROWN[0], GROWN[2]])
    assert backend.answer(SRV, "SRV") == list(GROWN[0].values)


def test_a_full_zone_refuses_before_any_answer_changes(backend, client):
    move_to(client, START)
    backend.zone.quota = len(backend.zone.sets) + 1
    with pytest.raises(ZoneFull):
        move_to(client, [*SHRUNK, GROWN[0], GROWN[2]])
    assert plain(contents(client)) == plain(START)


@pytest.mark.parametrize("count", [66, 100], ids=["only with its versions", "by its values"])
def test_a_transaction_too_large_for_the_journal_writes_nothing(backend, client, count):
    texts = [hashlib.sha256(bytes([n])).hexdigest() for n in range(count)]
    large = [rrset(f"t{n}.{ZONE}", "TXT", txt_from_text(text)) for n, text in enumerate(texts)]
    with pytest.raises(Rejected, match="do not fit"):
        move_to(client, large)
    assert backend.standin.writes == []


@pytest.mark.parametrize("text", ["protodns-journal/2", "protodns-journal/1 AAAA"])
def test_a_journal_that_cannot_be_read_is_left_alone(backend, client, text):
    backend.plant(rrset(JOURNAL, "TXT", txt_from_text(text)))
    with pytest.raises(Denied, match="damaged, or from a later protodns"):
        move_to(client, START)
    assert backend.standin.writes == []


def test_the_largest_control_plane_fits(backend, lab):
    members = [f"eu-central-1{letter}" for letter in "abcdefghi"]
    etcd = [{"name": name, "members": members} for name in ("main", "events", "cilium")]
    config = lab.config(backend.config(), cluster="c1.example.com", bootstrap={"etcd": etcd})
    host = "--member", members[0], "--internal-ip", "10.99.0.11", "--state-dir", lab.path("state")
    assert lab.run("agent", "--once", "--config", config, *host).returncode == 0
    commits = [r for r in backend.standin.writes if r.path.endswith("_protodns-journal")]
    assert len(commits) == 2  # One transaction, and the emptying of the journal.
    assert len(backend.answer("_etcd-server-ssl-cilium._tcp.internal.c1.example.com.", "SRV")) == 9
    backend.standin.requests.clear()
    assert lab.run("agent", "--once", "--config", config, *host).returncode == 0
    assert backend.standin.writes == []
    # Two lists of zones, and then what each poll costs: the journal, and one listing.
    assert len(backend.standin.requests) == 4


@pytest.mark.parametrize(("empty", "wanted"), [("A", GROWN[1]), ("CNAME", START[0])])
def test_an_empty_set_that_was_left_behind_keeps_no_plain_write_out(backend, client, empty, wanted):
    client.provider.set_store(client.zone, urgent=True).put(RecordSet(API, empty, 10, ()), None)
    client.provider.apply(client.zone, [Change(API, (), (wanted,))])
    assert tuple(backend.answer(API, wanted.type)) == wanted.values


def test_two_clusters_share_a_name_and_one_is_evicted(backend):
    fleet = Fleet(SimpleNamespace(provider=backend.provider()))
    entry = backend.config() | {"name": fleet.world.provider.name}
    east = fleet.start("east", offers(EAST), providers=[entry])
    west = fleet.start("west", offers(WEST), providers=[entry])
    assert sorted(backend.answer("www.example.com.", "A")) == [EAST, WEST]
    west.kill()
    fleet.dead = {WEST}
    fleet.wait(FAILOVER_AFTER + 15)
    assert list(backend.answer("www.example.com.", "A")) == [EAST]
    assert east.reasons() == ["Failover"]
    east.update(gone("www"), wait=10)
    assert list(backend.answer("www.example.com.", "A")) == []


def test_a_locked_set_delays_the_failover_of_no_other_shared_name(backend):
    fleet = Fleet(SimpleNamespace(provider=backend.provider()))
    entry = backend.config() | {"name": fleet.world.provider.name}
    east, _ = (
        fleet.start(owner, *(offers(address, label=f"n{n}") for n in range(6)), providers=[entry])
        for owner, address in (("east", EAST), ("west", WEST))
    )
    locked = 409, {"error": {"code": "ScopeLocked"}}
    backend.standin.before_write = lambda request: request.path.endswith("/A/n0") and locked
    fleet.dead = {EAST}
    fleet.wait(8)
    answers = [sorted(backend.answer(f"n{n}.example.com.", "A")) for n in range(6)]
    assert answers == [[EAST, WEST], *[[WEST]] * 5]
    [problem] = east.told("Rejected")
    assert (problem.name, "remove the lock" in problem.message) == ("n0.example.com.", True)
    fleet.wait(30)
    backend.standin.requests.clear()
    fleet.wait(30)
    assert len(backend.standin.writes) <= 15
    backend.standin.before_write = lambda request: None
    fleet.wait(65)
    assert list(backend.answer("n0.example.com.", "A")) == [WEST]
