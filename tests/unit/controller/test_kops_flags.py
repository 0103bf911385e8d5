import pytest

from protodns.cli.dropin.kops import drop_in_settings, parse_flags
from protodns.model.errors import InvalidInput


def settings(line):
    return drop_in_settings(parse_flags(line.split())[0])


def test_the_defaults_are_the_originals():
    found = settings("")
    (provider,) = found.providers
    assert (provider.type, provider.zones, provider.batch_size) == ("route53", (), 900)
    assert found.registry.adopt == "always"
    controller = found.controller
    assert controller.sources == ("pod", "service", "ingress")
    assert controller.min_event_sync_interval == 5
    assert controller.merge_namespaces
    assert not (controller.leader_election or controller.events)


@pytest.mark.parametrize("line", ["-v=2", "-v 2", "--v=2", "--v 2", "-v2", "-v=2 -v=9 -v=2"])
def test_every_spelling_of_a_value(line):
    assert parse_flags(line.split())[0].text("v") == "2"


def test_zones_in_every_form():
    found = settings("-z A.com,*/Z1 --zone=b.com/Z2 -z=* -zc.com --zone */*")
    assert found.providers[0].zones == ("a.com.", "*/Z1", "b.com./Z2", "*", "c.com.")


def test_flags_reach_the_settings():
    found = settings(
        "--dns google-clouddns --watch-ingress=false --watch-namespace=web --internal-ipv6 "
        "--update-interval=1 --metrics-listen=:4000 --owner-id me"
    )
    controller = found.controller
    assert (found.providers[0].type, found.owner) == ("google-clouddns", "me")
    assert (controller.sources, controller.namespaces) == (("pod", "service"), ("web",))
    assert (controller.internal_families, controller.listen) == (("ipv6",), ":4000")
    assert controller.min_event_sync_interval == 1


def test_kops_other_providers_are_reached_through_a_webhook(tmp_path):
    (provider,) = settings("--dns=webhook --zone=example.com").providers
    assert (provider.type, provider.zones) == ("webhook", ("example.com.",))
    config = tmp_path / "config.yaml"
    config.write_text("cluster: c1.example.com\nproviders: [{type: webhook, timeout: 30s}]\n")
    assert settings(f"--dns=digitalocean --config {config}").providers[0].timeout == 30


def test_flags_without_effect_are_accepted():
    line = (
        "--logtostderr --stderrthreshold=INFO --log_dir /tmp --vmodule=a=2 --skip_headers=true "
        "--log_file_max_size 5 --dns-server=x --gossip-seed=a,b --gossip-protocol-secondary=x"
    )
    assert settings(line) == settings("")


def test_a_switch_takes_no_separate_value():
    flags, stray = parse_flags(["--watch-ingress", "false"])
    assert (flags.switch("watch-ingress"), stray) == (True, ["false"])


def test_a_config_gives_providers_and_cluster_and_flags_win(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "cluster: c1.example.com\nproviders: [{type: zonefile, zones: [example.com]}]\n"
        "bootstrap: {}\ncontroller: {policy: upsert-only, namespaces: [a]}\n"
    )
    found = settings(f"--config {config} --dns=aws-route53 --zone=*/* --watch-namespace=b")
    assert [provider.type for provider in found.providers] == ["zonefile"]
    assert (found.owner, bool(found.bootstrap)) == ("kops-c1.example.com", True)
    assert (found.controller.policy, found.controller.namespaces) == ("upsert-only", ("b",))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--dns=digitalocean", "'digitalocean' is reached through its external-dns webhook"),
        ("--dns=scaleway", "docs/providers/webhook.md"),
        ("--dns gossip", "'gossip'"),
        ("--zones=a.com", "did you mean --zone?"),
        ("-x", "unknown flag '-x'"),
        ("--zone", "needs a value"),
        ("--zone=a..com", "--zone"),
        ("--watch-ingress=maybe", "neither true nor false"),
        ("--update-interval=5s", "not a whole number"),
        ("--route53-batch-size=0", "above zero"),
        ("--metrics-listen=4000", "not an address to listen on"),
        ("--watch-namespace=a/b", "--watch-namespace"),
    ],
)
def test_bad_flags_are_named(line, cause):
    with pytest.raises(InvalidInput) as refusal:
        settings(line)
    assert cause in str(refusal.value)
