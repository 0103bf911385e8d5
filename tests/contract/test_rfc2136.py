"""Keys, refusals, views and failover, against real BIND."""

import base64
import socket
import time
from contextlib import closing
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protodns.config.loader import load_settings
from protodns.model.errors import InvalidInput
from protodns.model.records import Change
from protodns.model.values import txt_from_text
from protodns.operations.doctor.zones import check_zones
from protodns.operations.snapshot import read_zones
from protodns.providers.errors import Conflict, Denied, Rejected, Unavailable, Unsupported
from protodns.providers.rfc2136.connection import parse_server
from protodns.providers.rfc2136.keyfile import read_key
from tests.contract.backends import ZONE
from tests.contract.protodns_contract.client import marker, plain, rrset
from tests.contract.relay import Relay
from tests.contract.rfc2136_support import WWW, bind_with_access, connect, create
from tests.lab import free_port
from tests.lab.bind import Bind
from tests.unit.engine.kit import Running, asks, gone

SECRET = "c2VjcmV0//9zZWNyZXQgc2VjcmV0IQ=="
KEY = f'key "k" {{\n\talgorithm hmac-sha256;\n\tsecret "{SECRET}";\n}};\n'


@pytest.fixture(scope="module")
def bind(module_lab):
    return module_lab.bind(["example.com", "example.org"])


def calls(provider, zone):
    return [
        lambda: provider.read_zone(zone),
        lambda: provider.read_names(zone, [WWW]),
        lambda: provider.apply(zone, [create(f"never.{zone.name}")]),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        KEY.encode(),
        KEY.replace("\n", "\r\n").encode("utf-8-sig"),
        KEY.encode("utf-16"),
        f"# a\n// b\n/* key x {{\n}}; */ {KEY} # c".encode(),
        f'key k{{secret "{SECRET}";algorithm "HMAC-SHA256";}};'.encode(),
        KEY.replace("sha256", "sha256-128").encode(),
    ],
)
def test_key_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    key = read_key(str(tmp_path / "key"))
    assert (str(key.name), str(key.algorithm)) == ("k.", "hmac-sha256.")
    assert key.secret == base64.b64decode(SECRET)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "tsig-keygen"),
        (SECRET, "is not of the form"),
        (KEY + KEY, "several keys"),
        (KEY.replace("hmac-sha256", SECRET), "unknown algorithm"),
        (KEY.replace(SECRET, SECRET[:-3]), "not base64"),
        (KEY.replace("secret ", "secert "), "algorithm and a secret"),
        (KEY.replace('"k"', '"a..b"'), "key name"),
        (KEY + "#" * 70_000, "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_key_file_names_the_cause_and_not_the_secret(tmp_path, text, cause):
    (tmp_path / "key").write_text(text)
    with pytest.raises(Denied, match=cause) as raised:
        read_key(str(tmp_path / "key"))
    assert SECRET[:8] not in str(raised.value)


def test_a_missing_key_file_names_its_setting(tmp_path):
    with pytest.raises(Denied, match="tsigKeyFile: cannot read"):
        read_key(str(tmp_path / "key"))


@given(st.integers(0, len(KEY)), st.integers(0, 9), st.text('key{};"\\/*#. \né0', max_size=5))
def test_a_damaged_key_file_raises_only_our_error(tmp_path_factory, at, cut, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.key"
    path.write_text(KEY[:at] + junk + KEY[at + cut :])
    try:
        assert read_key(str(path)).secret
    except Denied as error:
        assert SECRET[:8] not in str(error)


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha224", "sha384", "sha512", "sha256-128"])
def test_every_algorithm_signs(lab, algorithm):
    bind = Bind(lab.path("bind"))
    bind.key_file.write_text(bind.key_file.read_text().replace("sha256", algorithm))
    bind.keys = dict.fromkeys(bind.views)  # The lab's own queries go unsigned.
    provider, zone = connect(lab.start(bind).provider())
    provider.apply(zone, [create(WWW)])
    assert bind.dig(WWW) == ["10.0.0.1"]
    assert rrset(WWW, "A", "10.0.0.1") in provider.read_zone(zone)


def test_a_refused_key_is_explained_and_a_new_one_needs_no_restart(bind, tmp_path):
    path = tmp_path / "key"
    provider, zone = connect(bind.provider(tsigKeyFile=str(path)))
    for text, cause in [
        (None, "cannot read"),
        (KEY, "BADKEY"),
        (KEY.replace('"k"', "default-key"), "BADSIG"),
    ]:
        if text:
            path.write_text(text)
        for call in calls(provider, zone):
            with pytest.raises(Denied, match=cause) as raised:
                call()
            assert SECRET not in str(raised.value)
    path.write_text(bind.key_file.read_text())
    provider.apply(zone, [create("rotated.example.com.")])
    assert bind.dig("rotated.example.com") == ["10.0.0.1"]


def test_a_wrong_clock_is_named(bind):
    with patch("time.time", return_value=time.time() - 3600):
        for call in calls(*connect(bind.provider())):
            with pytest.raises(Denied, match=r"BADTIME.*clocks"):
                call()


@pytest.mark.parametrize("name", ["example.net", "no-zone.example.com"])
def test_a_missing_zone_is_never_empty(bind, name):
    for call in calls(*connect(bind.provider(zones=[name]))):
        with pytest.raises(Denied, match="'zones'"):
            call()


def test_no_key_is_denied_with_the_cure(bind):
    transfer, _, write = calls(*connect(bind.provider(tsigKeyFile=None)))
    with pytest.raises(Denied, match=r"no tsigKeyFile.*allow-transfer"):
        transfer()
    with pytest.raises(Denied, match=r"REFUSED.*no tsigKeyFile.*update-policy"):
        write()


def test_one_provider_serves_several_zones(bind):
    provider, _ = connect(bind.provider())
    for zone in provider.zones():
        provider.apply(zone, [create(f"both.{zone.name}")])
    assert bind.dig("both.example.com") == bind.dig("both.example.org") == ["10.0.0.1"]
    assert provider.nameservers(zone) == [("127.0.0.1", bind.port)]
    assert provider.query_key() == bind.key


def test_the_key_chooses_the_view(lab):
    bind = lab.bind(views=("internal", "external"))
    wanted = {"internal": "10.0.0.1", "external": "192.0.2.1"}
    for view, address in wanted.items():
        provider, zone = connect(bind.provider(view))
        assert provider.read_names(zone, [WWW]) == []
        provider.apply(zone, [create(WWW, address)])
        assert rrset(WWW, "A", address) in provider.read_zone(zone)
    assert {view: bind.dig(WWW, view=view)[0] for view in wanted} == wanted


def test_the_documented_policy_is_enough_and_names_outside_it_are_blamed(lab):
    bind = bind_with_access(
        lab,
        "update-policy { grant default-key subdomain c1.example.com. A AAAA CNAME SRV TXT; }; "
        "allow-transfer { none; };",
    )
    provider, zone = connect(bind.provider())
    good, bad = create("api.c1.example.com."), create(WWW)
    with pytest.raises(Rejected, match=r"www\.example\.com.*update-policy") as raised:
        provider.apply(zone, [good, bad])
    assert (raised.value.names, bind.serial()) == ({WWW}, 1)
    provider.apply(zone, [good])
    provider.apply(zone, [Change(good.name, good.new, (rrset(good.name, "CNAME", WWW),))])
    assert provider.read_names(zone, [good.name]) == [rrset(good.name, "CNAME", WWW)]


@pytest.mark.parametrize("domains", [["c1.example.com"], []], ids=["filter", "no filter"])
def test_a_grant_below_the_apex_and_the_clusters_record(lab, domains):
    policy = "update-policy { grant default-key subdomain c1.example.com. A AAAA CNAME SRV TXT; };"
    bind = bind_with_access(lab, policy + " allow-transfer { any; };")
    settings = load_settings(lab.config(bind.provider(zones=[ZONE]), includeDomains=domains))
    [write] = [check for check in check_zones(read_zones(settings)) if check.check == "write"]
    assert write.result == "ok"
    controller = Running(settings, None, None)
    controller.pipeline.set_identity(["blue0000"])
    controller.pipeline.update([asks("web", "web.c1", "192.0.2.1")])
    controller.sources().wait(30)
    assert "_cluster-" in str(bind.records())
    assert bind.dig("web.c1.example.com") == ["192.0.2.1"]
    controller.update(gone("web"), wait=30)
    assert bind.dig("web.c1.example.com") == []


def test_a_name_that_check_names_refuses_is_blamed(bind):
    provider, zone = connect(bind.provider())
    with pytest.raises(Rejected, match="underscore") as raised:
        provider.apply(zone, [create("fine.example.com."), create("_bad.example.com.")])
    assert raised.value.names == {"_bad.example.com."}
    assert bind.dig("fine.example.com") == []


def test_a_refusal_to_delete_a_name_servers_address_says_so(lab):
    provider, zone = connect(lab.bind({"example.com": "@ NS www\nwww A 10.0.0.1"}).provider())
    with pytest.raises(Rejected, match="name servers"):
        provider.apply(zone, [Change(WWW, (rrset(WWW, "A", "10.0.0.1"),), ())])


def test_a_set_above_the_servers_limit_is_blamed(lab):
    bind = lab.bind(options="max-records-per-type 2;")
    provider, zone = connect(bind.provider())
    large = create(WWW, "10.0.0.1", "10.0.0.2", "10.0.0.3")
    with pytest.raises(Rejected, match="max-records-per-type") as raised:
        provider.apply(zone, [create("fine.example.com."), large])
    assert (raised.value.names, bind.serial()) == ({WWW}, 1)


def test_a_journal_that_cannot_be_written_blames_no_name(lab):
    bind = lab.bind(zone_options='journal "missing/zone.jnl";')
    provider, zone = connect(bind.provider())
    with pytest.raises(Unavailable, match="journal"):
        provider.apply(zone, [create(WWW)])


def test_a_conflict_blames_only_the_stale_names(bind):
    provider, zone = connect(bind.provider())
    changes = [create(f"c{index}.example.com.") for index in range(50)]
    provider.apply(zone, [changes[7], changes[41]])
    with pytest.raises(Conflict) as raised:
        provider.apply(zone, changes)
    assert raised.value.names == {changes[7].name, changes[41].name}


def test_a_cname_is_not_dropped_beside_a_type_that_is_not_ours(bind):
    name = "sshfp.example.com."
    provider, zone = connect(bind.provider())
    provider.apply(zone, [create(name)])
    bind.set(name, "SSHFP", "1 1 " + "ab" * 20)
    with pytest.raises(Conflict):
        provider.apply(zone, [Change(name, create(name).new, (rrset(name, "CNAME", WWW),))])
    assert bind.dig(name) == ["10.0.0.1"]


def test_a_foreign_spelling_still_meets_a_condition(bind):
    name = "mixed.example.com."
    bind.set("MiXed.example.com", "CNAME", "LB.Example.NET.")
    provider, zone = connect(bind.provider())
    (found,) = provider.read_names(zone, [name])
    assert found == rrset(name, "CNAME", "lb.example.net.")
    provider.apply(zone, [Change(name, (found,), ())])
    assert bind.dig(name, "CNAME") == []


@pytest.mark.parametrize("kind", ["addresses", "swaps"])
def test_cost_keeps_a_batch_within_one_message(bind, kind):
    provider, zone = connect(bind.provider())
    changes, room = [], provider.capabilities.batch_limits[0]
    while room >= 0:
        name = f"{'x' * 60}.{len(changes)}.{kind}.example.com."
        change = create(name, *(f"10.0.0.{last}" for last in range(1, 9)))
        if kind == "swaps":
            provider.apply(zone, [change])
            change = Change(name, change.new, (rrset(name, "CNAME", WWW), marker(name, "2")))
        room -= provider.cost(change)[0]
        changes.append(change)
    provider.apply(zone, changes[:-1])
    last = changes[-2]
    assert plain(provider.read_names(zone, last.touched_names())) == plain(last.new)


def test_an_oversized_batch_is_rejected_unsent(bind):
    provider, zone = connect(bind.provider())
    text, serial = txt_from_text("x" * 3000), bind.serial()
    names = [f"big{index}.example.com." for index in range(30)]
    with pytest.raises(Rejected, match="65,535 bytes"):
        provider.apply(zone, [Change(name, (), (rrset(name, "TXT", text),)) for name in names])
    assert bind.serial() == serial


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (rrset("example.com.", "CNAME", WWW), "apex"),
        (rrset("example.com.", "NS", WWW), "own NS"),
        (rrset("*.example.com.", "NS", WWW), "wildcard"),
        (rrset(WWW, "TXT", *(txt_from_text(digit * 3900) for digit in "012345678")), "bytes"),
    ],
)
def test_what_no_server_takes_is_unsupported(bind, record, cause):
    provider, zone = connect(bind.provider())
    with pytest.raises(Unsupported, match=cause):
        provider.shape(zone, record)


@pytest.mark.parametrize(
    ("text", "server"),
    [
        ("10.0.0.1", "10.0.0.1:53"),
        (" NS1.example.com:5353", "ns1.example.com:5353"),
        ("fd00::1", "[fd00::1]:53"),
        ("[fd00::1]:54", "[fd00::1]:54"),
    ],
)
def test_server_addresses(text, server):
    assert str(parse_server(text)) == server


@pytest.mark.parametrize(
    "text", ["dns://ns1", "ns1:0", "ns1:70000", "ns1:domain", "a b", "[x]", "10.0.0.256"]
)
def test_bad_server_addresses(text):
    with pytest.raises(InvalidInput, match="is not a"):
        parse_server(text)


@pytest.fixture
def silent():
    """A server that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_dead_or_silent_server_ends_each_call(bind, silent):
    for server, cause in [(f"127.0.0.1:{free_port()}", "cannot connect"), (silent, "in time")]:
        for call in calls(*connect(bind.provider(server=server, timeout=0.1))):
            with pytest.raises(Unavailable, match=cause):
                call()


def test_calls_go_on_to_the_next_server(bind, silent):
    dead, name = f"127.0.0.1:{free_port()}", "failover.example.com."
    provider, zone = connect(bind.provider(server=dead, servers=[f"localhost:{bind.port}"]))
    provider.apply(zone, [create(name)])
    provider, zone = connect(bind.provider(server=silent, servers=[bind.server], timeout=2))
    assert provider.read_names(zone, [name]) == [rrset(name, "A", "10.0.0.1")]


def test_a_write_of_unknown_outcome_goes_to_no_second_server(bind):
    name = "lost.example.com."
    with closing(Relay(bind, lambda wire: None)) as lossy, closing(Relay(bind)) as second:
        provider, zone = connect(bind.provider(server=lossy.server, servers=[second.server]))
        with pytest.raises(Unavailable, match="closed the connection"):
            provider.apply(zone, [create(name)])
        assert second.asked() == []
        assert provider.read_names(zone, [name]) == [rrset(name, "A", "10.0.0.1")]
        assert lossy.asked() == ["UPDATE"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda wire: wire[:3] + bytes([wire[3] ^ 0x80]) + wire[4:], "signature .* is wrong"),
        (lambda wire: wire[:3] + b"\5" + bytes(8), "no signature"),
        (lambda wire: b"HTTP/1.1 400", "not the answer"),
    ],
)
def test_an_answer_that_is_not_the_servers_is_not_believed(bind, edit, cause):
    with closing(Relay(bind, edit)) as relay:
        for call in calls(*connect(bind.provider(server=relay.server, zones=["example.org"]))):
            with pytest.raises(Unavailable, match=cause):
                call()
