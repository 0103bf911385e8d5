import pytest
from msgspec.structs import replace

from protodns.agent import membership
from protodns.agent.membership import Member, membership_problems, read_members
from protodns.config.bootstrap import EtcdCluster
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Reason
from tests.lab import black_hole, free_port
from tests.standins.pages import serving

DOMAIN = "internal.c1.example.com"
SRV = [f"0 0 2380 etcd-{member}.{DOMAIN}." for member in "ab"]
A = Member("etcd-a", (f"https://etcd-a.{DOMAIN}:2380",))


def messages(*members):
    problems = membership_problems(EtcdCluster(), members, SRV)
    assert all((p.source, p.reason) == ("etcd/main", Reason.MEMBERSHIP_DIFFERS) for p in problems)
    return [problem.message for problem in problems]


@pytest.mark.parametrize(
    "member",
    [
        Member("", (f"https://ETCD-B.{DOMAIN}.:2380",)),
        Member("etcd-b", ("https://10.0.0.12:2380",)),
        Member("b", ("unix:///peer", "https://[fd00::12]:2380")),
    ],
)
def test_a_member_is_known_by_its_url_or_name(member):
    assert messages(A, member) == []


@pytest.mark.parametrize("url", [f"http://etcd-b.{DOMAIN}:2380", f"https://etcd-b.{DOMAIN}:4001"])
def test_a_wrong_scheme_or_port(url):
    (message,) = messages(A, Member("etcd-b", (url,)))
    assert f"gives https://etcd-b.{DOMAIN}:2380, but etcd has this member at '{url}'" in message


def test_members_missing_on_either_side():
    extra, missing = messages(A, Member("etcd-z", (f"https://etcd-z.{DOMAIN}:2380",)))
    assert "'etcd-z'" in extra and "the SRV set lacks" in extra
    assert f"etcd-b.{DOMAIN} is in the SRV set but is no member" in missing


def test_real_etcd_is_read_past_failing_endpoints(lab, monkeypatch):
    monkeypatch.setattr(membership, "DEADLINE", 3)
    etcd = lab.etcd(tls=True, name="etcd-a")
    failing = [f"127.0.0.1:{free_port()}", "https://10.99.0.77:4001"]
    cluster = EtcdCluster(
        endpoints=(*failing, etcd.url),
        ca_file=str(lab.pki.ca_file),
        cert_file=str(etcd.client.cert),
        key_file=str(etcd.client.key),
    )
    with black_hole("10.99.0.77"):
        assert read_members(cluster) == [Member("etcd-a", (etcd.peer_url,))]

    cluster = replace(cluster, endpoints=(etcd.url,))
    etcd.etcdctl("member", "add", "b", "--learner", f"--peer-urls=https://etcd-b.{DOMAIN}:2380")
    own = f"0 0 {etcd.peer_url.rpartition(':')[2]} etcd-a.{DOMAIN}."
    assert membership_problems(cluster, read_members(cluster), [own, SRV[1]]) == []
    (problem,) = membership_problems(cluster, read_members(cluster), [own])
    assert "'not yet started'" in problem.message

    with pytest.raises(ProtodnsError, match=r"members of etcd main \(127.0.0.1.*certificates"):
        read_members(replace(cluster, cert_file="", key_file=""))


@pytest.mark.parametrize("answer", [(200, "{}"), (200, "<html>"), (503, '{"members": []}')])
def test_a_bad_answer_is_not_an_empty_cluster(answer):
    with serving(lambda _: answer) as server, pytest.raises(ProtodnsError, match="cannot read"):
        read_members(EtcdCluster(endpoints=(server.url,)))
