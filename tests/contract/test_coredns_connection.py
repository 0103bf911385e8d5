"""How the coredns provider reaches etcd: endpoints, certificates and permissions."""

import shutil

import pytest

from protodns.model.errors import InvalidInput
from protodns.model.records import Change
from protodns.providers.errors import Conflict, Denied, Unavailable
from tests.contract.backends import ZONE
from tests.contract.backends.coredns import CoreDnsBackend
from tests.contract.protodns_contract.client import plain, rrset
from tests.lab import REPOSITORY, eventually

NAME = f"pod.db.{ZONE}"


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    with CoreDnsBackend(tmp_path_factory.mktemp("coredns")) as running:
        yield running


def test_it_fails_over_from_a_dead_and_from_a_silent_member(backend, lab):
    members = lab.etcd_cluster(3)
    provider = backend.provider(endpoints=[member.url for member in members], timeout="1500ms")
    (zone,) = provider.zones()
    record = rrset(NAME, "A", "10.0.0.1")

    def lands(old, new):
        try:
            if plain(provider.read_zone(zone)) != plain(new):
                provider.apply(zone, [Change(NAME, old, new)])
        except (Unavailable, Conflict):  # as during an election
            return False
        return plain(provider.read_zone(zone)) == plain(new)

    members[0].pause()
    eventually(lambda: lands((), (record,)))
    members[0].resume()
    members[1].kill()
    eventually(lambda: lands((record,), ()))
    members[2].kill()
    with pytest.raises(Unavailable, match="quorum"):
        provider.read_zone(zone)


def test_client_certificates_rotate_without_a_restart(backend, lab, tmp_path):
    etcd = lab.etcd(tls=True)
    cert, key = tmp_path / "client.crt", tmp_path / "client.key"
    files = {"caFile": str(lab.pki.ca_file), "certFile": str(cert), "keyFile": str(key)}
    provider = backend.provider(endpoints=[etcd.url], **files)
    (zone,) = provider.zones()
    with pytest.raises(Denied, match="cannot read"):
        provider.read_zone(zone)
    expired, fresh = lab.pki.issue(expired=True), lab.pki.issue()
    shutil.copy(expired.cert, cert)
    shutil.copy(expired.key, key)
    with pytest.raises(Unavailable, match="certFile"):
        provider.read_zone(zone)
    shutil.copy(fresh.cert, cert)
    with pytest.raises(Denied, match="no pair"):
        provider.read_zone(zone)
    key.write_bytes(b"\xef\xbb\xbf" + fresh.key.read_bytes().replace(b"\n", b"\r\n"))
    provider.apply(zone, [Change(NAME, (), (rrset(NAME, "A", "10.0.0.1"),))])
    assert lab.coredns([ZONE], etcd=etcd).dig(NAME) == ["10.0.0.1"]


def test_the_name_in_etcds_certificate_can_be_given(backend, lab):
    etcd = lab.etcd(tls=True, hostname="localhost")
    files = {"caFile": lab.pki.ca_file, "certFile": etcd.client.cert, "keyFile": etcd.client.key}
    entry = {key: str(path) for key, path in files.items()} | {"endpoints": [etcd.url]}
    right, wrong = (backend.provider(tlsServerName=n, **entry) for n in ("localhost", "other"))
    assert right.read_zone(*right.zones()) == []
    with pytest.raises(Unavailable):
        wrong.read_zone(*wrong.zones())


def test_it_logs_in_with_a_password_and_again_when_its_token_is_gone(backend, lab, monkeypatch):
    etcd = lab.etcd(flags=["--bcrypt-cost=4"])
    provider = backend.provider(endpoints=[etcd.url], username="root", passwordEnv="PASSWORD")
    (zone,) = provider.zones()
    with pytest.raises(Denied, match="passwordEnv names is not set"):
        provider.read_zone(zone)
    monkeypatch.setenv("PASSWORD", "wrong")
    assert provider.read_zone(zone) == []  # etcd asks for no login yet.
    for command in ("user add root:hunter2", "user grant-role root root", "auth enable"):
        etcd.etcdctl(*command.split())
    with pytest.raises(Denied, match="check username"):
        provider.read_zone(zone)
    monkeypatch.setenv("PASSWORD", "hunter2")
    assert provider.read_zone(zone) == []
    for verb in ("disable", "enable"):  # That revokes all tokens.
        etcd.etcdctl("--user=root:hunter2", "auth", verb)
    record = rrset(NAME, "A", "10.0.0.1")
    provider.apply(zone, [Change(NAME, (), (record,))])
    assert plain(provider.read_zone(zone)) == plain([record])


@pytest.mark.parametrize("url", ["ftp://h", "http://", "http://h:port", "https://me:secret@h"])
def test_a_bad_endpoint_is_named_without_its_text(backend, url):
    with pytest.raises(InvalidInput, match="not a client URL") as raised:
        backend.provider(endpoints=[url])
    assert "secret" not in str(raised.value)


def test_the_documented_permissions_are_enough(backend, lab):
    etcd, pair = lab.etcd(tls=True), lab.pki.issue(user="protodns")
    page = (REPOSITORY / "docs/providers/coredns.md").read_text()
    commands = [line.split()[1:] for line in page.splitlines() if line.startswith("etcdctl ")]
    root = ["user add root --no-password", "user grant-role root root", "auth enable"]
    for command in commands + [line.split() for line in root]:
        etcd.etcdctl(*command)
    files = {"caFile": str(lab.pki.ca_file), "certFile": str(pair.cert), "keyFile": str(pair.key)}
    provider = backend.provider(endpoints=[etcd.url], zones=[ZONE, "example.org"], **files)
    granted, other = provider.zones()
    records = rrset(NAME, "CNAME", "lb.example.net."), rrset(f"_protodns.{NAME}", "TXT", '"x"')
    provider.apply(granted, [Change(NAME, (), records)])
    assert plain(provider.read_zone(granted)) == plain(records)
    with pytest.raises(Denied, match="read and write the prefix"):
        provider.read_zone(other)
