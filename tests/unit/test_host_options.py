import sys

import click
import pytest

from protodns.agent.identity import Host, check_providers, find_host
from protodns.cli import common
from protodns.cli.host_options import host_options, read_host_settings
from protodns.model.errors import InvalidInput
from tests.lab import run

ZONEFILE = {"type": "zonefile", "zones": ["example.com"]}
THREE = {"etcd": [{"name": "main", "members": ["a", "b", "c"]}]}


@pytest.fixture(autouse=True)
def no_default_config(monkeypatch, tmp_path):
    monkeypatch.setattr(common, "DEFAULT_CONFIG", tmp_path / "absent.yaml")


def parse(*words):
    command = click.command()(host_options(lambda **host: read_host_settings(**host)))
    return command.main([str(word) for word in words], standalone_mode=False)


def members(settings):
    return {etcd.name: etcd.members for etcd in settings.bootstrap.etcd}


def test_a_cluster_name_is_enough(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = parse("--cluster", "C1.example.com", "--internal-ip", "127.0.0.1")
    (provider,) = settings.providers
    assert (provider.directory, provider.zones) == (str(tmp_path / "zones"), ("c1.example.com.",))
    assert members(settings) == {"main": ("a",)}
    assert find_host(settings) == Host(("127.0.0.1",))


def test_where_the_member_comes_from(lab, monkeypatch):
    (lab.directory / "member").write_bytes(b"\xef\xbb\xbf# from the volume\r\nC/a, b, c\r\n\r\n")
    from_file = parse("--config", lab.config(ZONEFILE, agent={"memberFile": "member"}))
    assert (from_file.agent.member, members(from_file)) == ("c", {"main": ("a", "b", "c")})
    config = lab.config(ZONEFILE, agent={"member": "no", "memberFile": "member"})
    assert parse("--config", config).agent.member == "no"
    monkeypatch.setenv("PROTODNS_MEMBER", "1")
    assert parse("--config", config).agent.member == "1"
    assert parse("--config", config, "--member", "z").agent.member == "z"


@pytest.mark.parametrize(
    ("bootstrap", "member", "expected"),
    [
        (None, "b", {"main": ("b",)}),
        ({"etcd": []}, "b/a,b", {}),
        (THREE, "b/b", {"main": ("a", "b", "c")}),
        ({"etcd": [{}, {"name": "events"}]}, "b/a,b", {"main": ("a", "b"), "events": ("a", "b")}),
        ({"etcd": [{"members": ["x"]}]}, "", {"main": ("x",)}),
    ],
)
def test_every_cluster_gets_its_members(lab, bootstrap, member, expected):
    config = lab.config(ZONEFILE, bootstrap=bootstrap)
    assert members(parse("--config", config, "--member", member)) == expected


@pytest.mark.parametrize(
    ("bootstrap", "words", "message"),
    [
        (THREE, [], r"member is unknown; give it \(one of a, b, c\) with --member"),
        (THREE, ["--member=d"], "'d' is in no cluster .* one of a, b, c"),
        (None, ["--member=a/b,c"], "does not list its own member"),
        (None, ["--member=a/a,a"], "given twice"),
        (None, ["--member=a.b"], "cannot be part of a host name"),
        (None, ["--member=" + "a" * 60], "longer than 63"),
        ({"etcd": [*THREE["etcd"], {"name": "events"}]}, ["--member=a"], "only some clusters"),
        ({"etcd": [{}, {"name": "events"}]}, ["--member=a/a,events-a"], "two members would be"),
        (THREE, ["--member=a", "--internal-ip=10.0.0.1/24"], "--internal-ip: .* not an IP"),
        (THREE, ["--member=a", "--internal-ip=203.0.113.123"], "placeholder"),
        (THREE, ["--member=a", "--external-ip=fe80::1"], "link-local"),
        (THREE, ["--member=a", "--internal-ip=0.0.0.0"], "wildcard"),
        (THREE, ["--member=a", "--internal-ip=10.0.0.1", "--interface=eth0"], "excludes"),
        ({"families": ["ipv6"]}, ["--member=a", "--internal-ip=10.0.0.1"], "leaves out 10.0.0.1"),
        (THREE, ["--member=a", "--cluster=other.example.com"], "is for c1.example.com"),
    ],
)
def test_mistakes_are_explained(lab, bootstrap, words, message):
    with pytest.raises(InvalidInput, match=message):
        parse("--config", lab.config(ZONEFILE, bootstrap=bootstrap), *words)


def test_no_config_and_no_cluster():
    with pytest.raises(InvalidInput, match=r"--config.*--cluster"):
        parse()


def test_flags_replace_the_addresses_of_the_config(lab):
    agent = {"member": "a", "internalIps": ["10.0.0.1"], "externalIps": ["192.0.2.1"]}
    config = lab.config(ZONEFILE, agent=agent)
    settings = parse("--config", config, "--internal-ip=FD00::0:2", "--internal-ip=10.0.0.2")
    assert find_host(settings) == Host(("10.0.0.2", "fd00::2"), ("192.0.2.1",))
    assert parse("--config", config, "--interface=eth1").agent.internal_ips == ()


def coredns(endpoint, zone="example.com"):
    return {"type": "coredns", "endpoints": [endpoint], "zones": [zone]}


def suitability(lab, provider):
    etcd = [{"members": ["a", "b"], "endpoints": ["https://10.0.0.12:2379"]}]
    config = lab.config(provider, bootstrap={"etcd": etcd})
    return check_providers(parse("--config", config, "--member=a", "--internal-ip=10.0.0.11"))


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        (coredns("https://ETCD-b.internal.c1.example.com.:9"), "very etcd"),
        (coredns("http://127.0.0.1:4001"), "very etcd"),
        (coredns("localhost:4001"), "very etcd"),
        (coredns("http://[::1]:4001"), "very etcd"),
        (coredns("http://10.0.0.11:4001"), "very etcd"),
        (coredns("https://10.0.0.12:2379/"), "very etcd"),
        ({"type": "webhook"}, "no compare-and-swap"),
        ({"type": "webhook", "zones": ["*/Z1"]}, "no compare-and-swap"),
        ({"type": "webhook", "zones": ["internal.c1.example.com"]}, "no compare-and-swap"),
    ],
)
def test_unsuitable_providers(lab, provider, message):
    with pytest.raises(InvalidInput, match=message):
        suitability(lab, provider)


@pytest.mark.parametrize(
    "provider",
    [
        coredns("http://127.0.0.1:2379"),
        coredns("http://10.0.0.99:4001"),
        coredns("http://127.0.0.1:4001", zone="apps.example.org"),
        {"type": "webhook", "zones": ["example.org"]},
        {"type": "webhook", "excludeDomains": ["c1.example.com"]},
    ],
)
def test_suitable_providers(lab, provider):
    assert suitability(lab, provider) is None


def test_the_host_modules_load_nothing_heavy():
    code = """if True:
        import sys
        import protodns.agent.membership, protodns.agent.identity, protodns.cli.agent
        import protodns.service.monitor, protodns.service.lifecycle, protodns.service.probes
        print(sorted({"ssl", "http", "dns", "prometheus_client"} & set(sys.modules)))
    """
    assert run([sys.executable, "-c", code]).stdout == "[]\n"


@pytest.mark.parametrize("blank", ["", " "])
@pytest.mark.parametrize("option", ["config", "member"])
def test_a_blank_variable_is_refused_unless_its_option_is_given(lab, monkeypatch, option, blank):
    given = {"config": lab.config(ZONEFILE, agent={"member": "b"}), "member": "a"}
    monkeypatch.setenv(variable := f"PROTODNS_{option.upper()}", blank)
    assert parse(*(f"--{key}={value}" for key, value in given.items())).agent.member == "a"
    with pytest.raises(InvalidInput, match=f"{variable} is blank; give it its value, or unset"):
        parse(*(f"--{key}={value}" for key, value in given.items() if key != option))
