"""Bad input: one message, no traceback, a failing `--once`, and a daemon that heals."""

import pytest

from tests.lab import holds_for
from tests.lab.plane import API, A, Plane, etcd_name
from tests.standins.route53 import Route53StandIn


def the_message(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def complaints(agent):
    return [line for line in agent.output.splitlines() if line.split()[1] != "info"]


@pytest.mark.parametrize("once", [["--once"], []], ids=["once", "daemon"])
def test_a_wrong_config_ends_the_agent(lab, once):
    config = lab.config({"type": "zonefile", "zones": ["example.com"]}, boostrap={})
    result = lab.run("agent", "--config", config, "--member", "a", "--internal-ip", A, *once)
    assert "boostrap" in the_message(result)
    assert "bootstrap" in the_message(result)


def test_an_undeclared_member_writes_nothing(lab):
    plane = Plane(lab)
    assert "a, b, c" in the_message(plane.host("z", A).once())
    assert plane.dns.records() == {}


def test_a_refused_key_and_its_rotation(lab):
    bind, key_file = lab.bind(["example.com"]), lab.path("tsig", ".key")
    secret = "c2VjcmV0LXRoYXQtYmluZC1kb2VzLW5vdC1rbm93ISE="
    key_file.write_text(f'key "default-key" {{ algorithm hmac-sha256; secret "{secret}"; }};')
    plane = Plane(lab, bind, providers=[bind.provider(tsigKeyFile=str(key_file))])
    host = plane.host("a")
    message = the_message(host.once())
    assert "key" in message
    assert secret not in message

    host.start().agent.wait_for_output("key")
    holds_for(lambda: len(complaints(host.agent)), 1, seconds=2)
    key_file.write_text(bind.key_file.read_text())
    plane.expect(API, [A])


def test_an_unreachable_server_that_comes_back(lab):
    plane = Plane(lab)
    plane.dns.kill()
    host = plane.host("a").start()
    assert plane.dns.server in the_message(plane.host("b").once())
    host.agent.wait_for_output(plane.dns.server)
    assert len(complaints(host.agent)) == 1

    plane.dns.start()
    plane.expect(API, [A])
    host.agent.wait_for_output("member a is published")
    assert host.agent.stop() == 0


def test_a_zone_that_the_server_lacks(lab):
    bind = lab.bind(["example.org"])
    plane = Plane(lab, bind, providers=[bind.provider(zones=["example.com"])])
    assert "example.com" in the_message(plane.host("a").once())


def test_a_cluster_outside_every_zone(lab):
    plane = Plane(lab, lab.bind(["example.org"]))
    assert "zone" in the_message(plane.host("a").once())
    assert plane.dns.records() == {}


def test_a_hosted_zone_that_is_created_late(lab):
    with Route53StandIn() as aws:
        config = lab.config({"type": "route53", "rateLimit": "none"})
        arguments = ["agent", "--config", config, "--member", "a", "--internal-ip", A]
        agent = lab.daemon(*arguments, env=aws.env())
        assert "zone" in the_message(lab.run(*arguments, "--once", env=aws.env()))
        agent.wait_for_output("zone")

        zone = aws.add_zone("example.com")
        agent.wait_for_output("member a is published", timeout=60)
        assert list(zone.values(API, "A")) == [A]
        assert len(complaints(agent)) == 1


def test_a_foreign_cname_at_the_api_name_does_not_keep_etcd_down(lab):
    plane = Plane(lab)
    plane.dns.set(API, "CNAME", "elsewhere.example.net.")
    result = plane.host("a").once()
    assert result.returncode == 1
    assert "elsewhere.example.net" in result.stderr
    assert plane.dns.dig(API, "CNAME") == ["elsewhere.example.net."]
    assert plane.dns.dig(etcd_name("a")) == [A]


def test_another_cluster_owner_is_left_alone(lab):
    plane = Plane(lab)
    plane.host("a").publish()
    before = plane.dns.records()
    other = lab.config(plane.dns.provider(), ownerId="other")
    assert "kops-c1.example.com" in the_message(plane.host("a", "10.99.0.21").once(config=other))
    assert plane.dns.records() == before


def test_the_etcd_that_waits_for_these_names_cannot_hold_them(lab):
    on_an_interface = {"type": "coredns", "endpoints": ["10.99.0.1:4001"], "zones": ["example.com"]}
    host = ["--member", "a", "--internal-ip", A]
    result = lab.run("agent", "--config", lab.config(on_an_interface), *host)
    assert "very etcd" in the_message(result)


@pytest.mark.parametrize("cut", ["c1 NS ns.example.net.", "internal.c1 DNAME example.net."])
def test_names_that_the_zone_would_never_serve_are_refused(lab, cut):
    plane = Plane(lab, lab.bind({"example.com": cut}))
    before = plane.dns.records()
    message = the_message(plane.host("a").once())
    assert "delegates to other servers" in message or "below the DNAME" in message
    assert plane.dns.records() == before


def test_a_delegation_to_a_zone_of_another_provider_is_followed(lab):
    parent = lab.bind({"example.com": "c1 NS ns.example.net."})
    child = lab.bind(["c1.example.com"])
    providers = [parent.provider(name="parent"), child.provider(name="child")]
    plane = Plane(lab, child, providers=providers)
    plane.host("a").publish()
    plane.expect(API, [A])
    assert not any(name.startswith("api.") for name, _ in parent.records())
