import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from protodns.cli import kops_flags
from protodns.cli.dns_controller import settings_from
from protodns.cli.migrate import command
from protodns.config.loader import load_settings
from protodns.model.errors import InvalidInput

AWS = ["--source=service", "--provider=aws"]
MANIFEST = """\
apiVersion: v1
kind: ServiceAccount
metadata: {name: external-dns}
---
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    spec:
      containers:
        - {name: proxy, image: example.net/external-dns-proxy:v1.0.0, args: [--port=1]}
        - name: dns
          image: example.net/external-dns:v0.14.1
          command: [/ko-app/external-dns]
          args:
            - --provider=rfc2136
            - --txt-owner-id=kops-$(CLUSTER)
            - --rfc2136-host
            - fd00::53
            - --rfc2136-zone=example.com
            - --rfc2136-tsig-secret=$(TSIG)
            - --rfc2136-tsig-axfr
            - --policy=upsert-only
          env:
            - {name: CLUSTER, value: c1.example.com}
            - {name: TSIG, valueFrom: {secretKeyRef: {name: tsig, key: secret}}}
            - {name: EXTERNAL_DNS_SOURCE, value: "service\\ncrd"}
            - {name: EXTERNAL_DNS_POLICY, value: sync}
            - {name: EXTERNAL_DNS_RFC2136_PORT, value: 5353}
"""


def invoke(*words, stdin=None):
    return CliRunner().invoke(command, words, input=stdin, catch_exceptions=False)


@pytest.fixture
def migrate(tmp_path):
    """The settings that the output loads as, and the notes, which are in its comments too."""

    def run(*words, stdin=None):
        result = invoke(*words, stdin=stdin)
        notes = [line.removeprefix("note: ") for line in result.stderr.splitlines()]
        assert all(f"# {note}\n" in result.stdout for note in notes)
        assert "hunter2" not in result.stdout + result.stderr
        (tmp_path / "config.yaml").write_text(result.stdout)
        return load_settings(tmp_path / "config.yaml"), "\n".join(notes)

    return run


def test_the_defaults_are_those_of_external_dns(migrate):
    settings, notes = migrate("external-dns", "--cluster=c1.example.com", "--", *AWS, "--events")
    controller = settings.controller
    assert (settings.cluster, settings.owner) == ("c1.example.com.", "default")
    assert (controller.policy, controller.sources) == ("sync", ("service",))
    assert (controller.annotations, controller.listen) == (("external-dns",), ":7979")
    assert settings.registry.external_dns.write
    assert "--" not in notes


def test_flags_are_carried_over(migrate):
    settings, notes = migrate(
        *"""external-dns -- external-dns --source ingress --source=gateway-httproute --provider aws
        --domain-filter=example.com --domain-filter=.example.org --exclude-domains=x.example.com
        --zone-id-filter=/hostedzone/Z1 --aws-zone-type=private --aws-profile=a --aws-profile=b
        --txt-owner-id=007 --txt-prefix=%{record_type}-p. --txt-wildcard-replacement=no
        --namespace=apps --label-filter=a=b --ingress-class=nginx --interval=1m30s
        --publish-internal-services --compatibility=kops-dns-controller
        --target-net-filter=10.0.0.0/8
        --annotation-prefix=dns.example.io/ --migrate-from-txt-owner=old""".split()  # noqa: SIM905
    )
    assert [(p.profile, p.zones, p.visibility) for p in settings.providers] == [
        ("a", ("*/Z1",), "private"),
        ("b", ("*/Z1",), "private"),
    ]
    assert settings.include_domains == ("example.com.", "example.org.")
    assert (settings.exclude_domains, settings.owner) == (("x.example.com.",), "007")
    layout, controller = settings.registry.external_dns, settings.controller
    assert (layout.txt_prefix, layout.wildcard_replacement) == ("%{record_type}-p.", "no")
    assert settings.registry.take_over_from == ("old",)
    assert (controller.sources, controller.namespaces) == (("ingress", "gateway"), ("apps",))
    assert (controller.label_filter, controller.ingress_classes) == ("a=b", ("nginx",))
    assert (controller.interval, controller.publish_internal_services) == (90, True)
    assert controller.annotations == ("external-dns", "kops")
    assert controller.annotation_prefixes == ("dns.example.io/",)
    assert controller.target_networks == ("10.0.0.0/8",)
    assert "leading dot" in notes and "also covers gateway-grpcroute" in notes


@pytest.mark.parametrize(
    ("flag", "note"),
    [
        ("--regex-domain-filter=hunter2", "--regex-domain-filter: no equivalent, so protodns may"),
        ("--source=traefik-proxy", "no 'traefik-proxy' source, and under policy: sync it DELETES"),
        ("--fqdn-template={{.Name}}.example.com", "--fqdn-template: "),
        ("--registry=dynamodb", "cannot read the 'dynamodb' registry"),
        ("--txt-encrypt-aes-key=hunter2", "--txt-encrypt-aes-key: "),
        ("--aws-assume-role-external-id=hunter2", "externalId"),
        ("--no-aws-evaluate-target-health", "--aws-evaluate-target-health: no equivalent"),
        ("--flag-of-tomorrow=hunter2", "--flag-of-tomorrow: no equivalent"),
        ("--dry-run", "--dry-run: give it to 'protodns controller'"),
    ],
)
def test_what_is_not_carried_over_is_named(migrate, flag, note):
    assert note in migrate("external-dns", "--", *AWS, flag)[1]


@pytest.mark.parametrize(
    ("flags", "note", "noted"),
    [
        ("--source=istio-gateway --label-filter=a=b", "0.21 ignores it for the istio", True),
        ("--source=pod --annotation-filter=a=b", "0.19 ignores it for the pod", True),
        ("--label-filter=a=b --annotation-filter=a=b", "ignores it", False),
        ("--source=gateway-httproute --namespace=apps", "limits Gateways too", True),
        ("--source=crd", "MX, NS, TXT", True),
        ("--domain-filter=a.example.com", "zones above", True),
        ("--domain-filter=a.example.com --zone-id-filter=Z1", "zones above", False),
        ("--domain-filter=a.example.com --aws-zone-match-parent", "--domain-filter", False),
    ],
)
def test_a_flag_that_reaches_otherwise_here_is_named(migrate, flags, note, noted):
    assert (note in migrate("external-dns", "--", *AWS, *flags.split())[1]) == noted


def test_ignored_tls_hosts_stay_ignored(migrate):
    settings, notes = migrate("external-dns", "--", *AWS, "--ignore-ingress-tls-spec")
    assert not settings.controller.ingress_tls_hosts
    assert "--ignore" not in notes


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("google --google-project=p --zone-id-filter=z", {"project": "p", "zones": ("*/z",)}),
        ("webhook --webhook-provider-url=http://u:hunter2@h:1", {"url": "http://h:1"}),
        ("pdns --pdns-api-key hunter2", {"type": "webhook"}),
        ("coredns --domain-filter=a.test --coredns-prefix=/dns/", {"prefix": "/dns"}),
        (
            "rfc2136 --rfc2136-host=a --rfc2136-host=b --rfc2136-insecure --domain-filter=a.test",
            {"server": "a:53", "servers": ("b:53",), "zones": ("a.test.",), "tsig_key_file": ""},
        ),
    ],
)
def test_providers(migrate, flags, expected):
    settings, _ = migrate("external-dns", "--", "--source=node", "--provider", *flags.split())
    (provider,) = settings.providers
    assert {key: getattr(provider, key) for key in expected} == expected


def test_a_template_for_nodes(migrate):
    flags = ["--source=node", "--provider=aws", "--fqdn-template={{ .Name }}.n.example.com"]
    settings, notes = migrate("external-dns", "--", *flags)
    assert settings.controller.node_name_template == "{name}.n.example.com"
    assert "--fqdn-template" not in notes


@pytest.mark.parametrize("form", ["windows", "list"])
def test_a_manifest(migrate, tmp_path, form):
    text = "\ufeff" + MANIFEST.replace("\n", "\r\n")
    if form == "list":
        text = yaml.safe_dump({"kind": "List", "items": list(yaml.safe_load_all(MANIFEST))})
    (tmp_path / "deployment.yaml").write_text(text)
    settings, notes = migrate("external-dns", "-f", str(tmp_path / "deployment.yaml"))
    assert (settings.cluster, settings.owner) == ("c1.example.com.", "kops-c1.example.com")
    assert settings.controller.sources == ("service", "dnsendpoint")
    assert settings.controller.policy == "upsert-only"
    assert settings.providers[0].server == "[fd00::53]:5353"
    assert settings.registry.external_dns.legacy
    assert "tsig.key" in notes


def test_an_owner_from_a_secret_is_never_guessed(migrate):
    manifest = MANIFEST.replace("kops-$(CLUSTER)", "$(TSIG)")
    with pytest.raises(InvalidInput, match="-- --txt-owner-id=VALUE"):
        invoke("external-dns", "-f", "-", stdin=manifest)
    settings, _ = migrate("external-dns", "-f", "-", "--", "--txt-owner-id=x", stdin=manifest)
    assert settings.owner == "x"


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        (["--", "--source=service"], None, "--provider is missing"),
        (["--", "--provider=aws", "--source=fake"], None, "no --source that protodns has"),
        (["--", *AWS, "hunter2"], None, "^argument 3 of external-dns is not a flag"),
        (["--", *AWS, "--policy=all"], None, "controller.policy: 'all' is unknown"),
        (["--", "--source=pod", "--provider=coredns"], None, "add --domain-filter=ZONE"),
        (["-f", "-"], "kind: Service", "no external-dns container"),
        (["-f", "-"], f"{MANIFEST}---\n{MANIFEST}", "2 external-dns containers"),
        (["-f", "-"], "spec: {containers: [{args: {a: b}}]}", "malformed"),
    ],
)
def test_mistakes_are_explained(words, stdin, message):
    with pytest.raises(InvalidInput, match=message):
        invoke("external-dns", *words, stdin=stdin)


@given(
    st.sampled_from(["txt-owner-id", "label-filter", "source", "registry", "provider"]), st.text()
)
def test_a_value_never_becomes_structure(name, value):
    try:
        result = invoke("external-dns", "--", *AWS, f"--{name}={value}\nstrictViews: true")
    except InvalidInput as error:
        assert str(error).isprintable()
    else:
        assert "strictViews" not in yaml.safe_load(result.stdout)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--dns=google-clouddns", "--zone=*/1", "--zone=example.com", "--watch-ingress=false"],
        ["--internal-ipv6", "--update-interval=90", "--route53-batch-size=5", "--owner-id=no"],
    ],
)
def test_the_config_is_what_dns_controller_runs_with(migrate, flags):
    settings, _ = migrate("dns-controller", "--cluster=c1.example.com", "--", *flags)
    assert settings == replace(settings_from(kops_flags.Flags(flags)), cluster="c1.example.com.")


def test_dns_controller_flags_with_no_equivalent(migrate):
    flags = ["/dns-controller", "--gossip-secret=hunter2", "-v=2"]
    _, notes = migrate("dns-controller", "--cluster=c1.example.com", "--", *flags)
    assert "--gossip-secret: no equivalent" in notes and "--log-level" in notes
    with pytest.raises(InvalidInput, match="give --cluster"):
        invoke("dns-controller", "--", *flags)
