import re

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from protodns.cli.dropin.external_dns import translate_external_dns
from protodns.cli.dropin.flags import Flags, parse_arguments
from protodns.cli.dropin.flagtable import FLAGS, stated
from protodns.cli.dropin.kops import drop_in_settings, parse_flags
from protodns.cli.migrate import migrate_command as command
from protodns.config.loader import load_settings
from protodns.config.settings import Settings
from protodns.controller.kube.election import lease_of
from protodns.model.errors import InvalidInput
from tests.lab import REPOSITORY, program, run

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
    flags = [*AWS, "--events", "--txt-owner-id=x"]
    settings, notes = migrate("external-dns", "--cluster=c1.example.com", "--", *flags)
    controller = settings.controller
    assert (settings.cluster, settings.owner) == ("c1.example.com.", "x")
    assert (controller.policy, controller.sources) == ("sync", ("service",))
    assert (controller.annotations, controller.listen) == (("external-dns",), ":7979")
    assert (controller.record_types, controller.interval) == (("A", "AAAA", "CNAME"), 60)
    assert (settings.registry.adopt, settings.registry.external_dns.only) == ("never", True)
    assert "--" not in notes


def test_flags_are_carried_over(migrate):
    settings, _ = migrate(
        *"""external-dns -- external-dns --source ingress --source=gateway-httproute --provider aws
        --domain-filter=example.com --domain-filter=.example.org --exclude-domains=x.example.com
        --zone-id-filter=/hostedzone/Z1 --aws-zone-type=private --aws-profile=a --aws-profile=b
        --txt-owner-id=007 --txt-prefix=%{record_type}-p. --txt-wildcard-replacement=no
        --namespace=apps --label-filter=a=b --ingress-class=nginx --interval=1m30s
        --publish-internal-services --compatibility=kops-dns-controller --source=kong-tcpingress
        --target-net-filter=10.0.0.0/8 --ignore-ingress-tls-spec --min-ttl=1m
        --annotation-prefix=dns.example.io/ --migrate-from-txt-owner=old""".split()  # noqa: SIM905
    )
    assert [(p.profile, p.zones, p.visibility, p.parent_zones) for p in settings.providers] == [
        ("a", ("*/Z1",), "private", False),
        ("b", ("*/Z1",), "private", False),
    ]
    assert settings.include_domains == ("example.com.", "example.org.")
    assert settings.include_pattern == r"(^|\.)example\.com$|\.example\.org$"
    assert (settings.exclude_domains, settings.owner) == (("x.example.com.",), "007")
    layout, controller = settings.registry.external_dns, settings.controller
    assert (layout.txt_prefix, layout.wildcard_replacement) == ("%{record_type}-p.", "no")
    assert settings.registry.take_over_from == ("old",)
    assert controller.sources == ("ingress", "gateway", "custom")
    assert (controller.route_kinds, controller.namespaces) == (("HTTPRoute",), ("apps",))
    assert (controller.label_filter, controller.ingress_classes) == ("a=b", ("nginx",))
    assert (controller.interval, controller.publish_internal_services) == (90, True)
    assert (controller.annotations, controller.annotation_prefixes) == ((), ("dns.example.io/",))
    assert (controller.target_networks, controller.ingress_tls_hosts) == (("10.0.0.0/8",), False)
    assert (controller.default_ttl, controller.keep_ttl) == (60, False)


def is_a_setting(name):
    flag = FLAGS[name]
    if name == "rfc2136-tsig-secret":  # No config holds it.
        return False
    return flag.support == "supported" and "of the command" not in flag.note


# A value for each flag that needs a special one, and the flags without which it has no effect.
SAMPLES = {
    "annotation-filter|label-filter|gateway-label-filter|aws-zone-tags": "=a=b",
    "annotation-prefix": "=dns.example.io/",
    "aws-batch-change-size": "=7",
    "aws-zone-type|google-zone-visibility": "=private",
    "compatibility": "=mate",
    "crd-source-apiversion": "=dns.example.io/v1",
    "(exclude|managed)-record-types": "=AAAA --aws-prefer-cname",
    "exclude-target-net|target-net-filter|nat64-networks": "=64:ff9b::/96",
    "force-default-targets": " --default-targets=192.0.2.1",
    ".*(interval|ttl|timeout|time)": "=77s",
    "(exclude-unschedulable|aws-evaluate-target-health)": "=false",
    "metrics-address": "=:1",
    "policy": "=create-only",
    "provider": "=google",
    "registry": "=noop",
    "rfc2136-port": "=5353",
    "rfc2136-insecure": " --rfc2136-tsig-keyname=k",
    "rfc2136-tsig-secret-alg": "=hmac-sha512 --rfc2136-tsig-keyname=k",
    "rfc2136-skip-tls-verify": " --rfc2136-use-tls",
    "service-type-filter": "=NodePort",
    "skipper-routegroup-groupversion": "=zalando.org/v2",
    "source": "=node",
    "tls-ca": "=x --rfc2136-use-tls",
    "tls-client-cert": "=x --rfc2136-use-tls --tls-client-cert-key=k",
    "tls-client-cert-key": "=x --rfc2136-use-tls --tls-client-cert=k",
    "traefik-disable-new": " --traefik-enable-legacy",
    "unstructured-resource": "=configmaps.v1",
}
PROVIDERS = {
    "rfc2136|tls": "rfc2136",
    "zone-name|azure": "azure",
    **{name: name for name in ("cloudflare", "coredns", "google", "webhook")},
}


@pytest.mark.parametrize("name", [name for name in FLAGS if is_a_setting(name)])
def test_a_supported_flag_changes_the_config_and_it_loads(name):
    provider = next((to for start, to in PROVIDERS.items() if re.match(start, name)), "aws")
    sources = "service crd gateway-httproute traefik-proxy skipper-routegroup unstructured"
    base = [f"--provider={provider}", "--rfc2136-host=h", "--domain-filter=example.com"]
    base += [f"--source={source}" for source in sources.split()]
    sample = "" if FLAGS[name].is_switch else "=x"
    sample = next((text for names, text in SAMPLES.items() if re.fullmatch(names, name)), sample)
    flag, *others = f"--{name}{sample}".split()

    def translation(*more):
        flags = Flags(parse_arguments([*base, *others, *more]))
        release = stated(0, min(FLAGS[name].until, 21))
        return translate_external_dns(flags, {}, release, in_place=True)

    assert translation(flag).document != translation().document
    assert translation(flag).settings().providers


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--registry=dynamodb", "cannot read the 'dynamodb' registry"),
        ("--txt-encrypt-aes-key=hunter2", "^--txt-encrypt-aes-key: protodns cannot read"),
        ("--rfc2136-gss-tsig", "^--rfc2136-gss-tsig: protodns has no Kerberos"),
        ("--txt-owner=hunter2", "is not a flag of external-dns .*did you mean --txt-owner-id"),
        ("--managed-record-types=A", "manage both types"),
        ("--managed-record-types=NAPTR", "no type that protodns has is left"),
        ("--regex-domain-filter=(", "includePattern: .* is not a regular expression"),
        ("--fqdn-template={{.Name", "nameTemplates"),
        ("--interval=soon", "^--interval: 'soon' is not a duration"),
        ("--txt-encrypt-enabled=hunter2", "set EXTERNAL_DNS_TXT_ENCRYPT_ENABLED to true"),
        ("--txt-prefix", "^--txt-prefix has no value"),
    ],
)
def test_what_would_change_an_answer_is_an_error(flag, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        invoke("external-dns", "--", *AWS, flag)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("flags", "note", "noted"),
    [
        ("--source=gloo-proxy", "no 'gloo-proxy' source; its names are held", True),
        ("--aws-assume-role-external-id=hunter2", "externalId", True),
        ("--events", "the owner is 'default'", True),
        ("--txt-owner-id=x", "the owner is 'default'", False),
        ("--dry-run", "--dry-run: give it to 'protodns controller'", True),
        ("--source=istio-gateway --label-filter=a=b", "0.21 ignores it for the istio", True),
        ("--source=pod --annotation-filter=a=b", "0.19 ignores it for the pod", True),
        ("--label-filter=a=b --annotation-filter=a=b", "ignores it", False),
        ("--no-rfc2136-gss-tsig --pdns-api-key=hunter2", "--rfc2136", False),
    ],
)
def test_notes(migrate, flags, note, noted):
    assert (note in migrate("external-dns", "--", *AWS, *flags.split())[1]) == noted


@pytest.mark.parametrize(
    ("words", "legacy", "alias_as_cname", "alias_types"),
    [
        ("-- --policy=sync", False, False, ("A", "AAAA")),
        ("--", False, True, ("A", "AAAA")),
        ("-- --policy=sync --txt-new-format-only", False, True, ("A", "AAAA")),
        ("--release=v0.17.0 -- --policy=sync", True, True, ("A", "AAAA")),
        ("-- --compatibility=kops-dns-controller --txt-owner-id=kops-c1.test", True, True, ("A",)),
    ],
)
def test_the_release_decides_markers_and_aliases(
    migrate, words, legacy, alias_as_cname, alias_types
):
    settings, _ = migrate("external-dns", *words.split(), *AWS)
    layout = settings.registry.external_dns
    assert (layout.legacy, layout.alias_as_cname) == (legacy, alias_as_cname)
    assert settings.providers[0].alias_types == alias_types


@pytest.mark.parametrize("image", ["protodns-external-dns:0.14.0", "external-dns:0.2.0"])
def test_the_tag_of_the_drop_in_is_not_a_release(migrate, image):
    container = {"image": f"example.net/{image}", "args": [*AWS, "--policy=sync"]}
    settings, notes = migrate("external-dns", "-f-", stdin=yaml.dump({"containers": [container]}))
    assert settings == migrate("external-dns", "--", *container["args"])[0]
    assert "translate again with its release" in notes

    container["env"] = [{"name": "PROTODNS_REPLACES", "value": "0.20"}]
    told = migrate("external-dns", "-f-", stdin=yaml.dump({"containers": [container]}))
    assert told == migrate("external-dns", "--release=0.20", "--", *container["args"])


def test_a_release_that_lost_its_zero_is_refused():
    with pytest.raises(InvalidInput, match=r"'0\.2' is older than any"):
        invoke("external-dns", "--release=0.2", "--", *AWS)


def test_a_misspelt_source_gets_a_suggestion():
    flags = Flags(parse_arguments(["--source=servce", "--provider=aws"]))
    with pytest.raises(InvalidInput, match="did you mean service"):
        translate_external_dns(flags, {}, stated(0, 22), in_place=True)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("google --google-project=p --zone-id-filter=z", {"project": "p", "zones": ("*/*z",)}),
        ("webhook --webhook-provider-url=http://u:hunter2@h:1", {"url": "http://h:1"}),
        ("pdns --pdns-api-key hunter2", {"type": "webhook"}),
        ("cloudflare --cloudflare-proxied", {"type": "cloudflare", "proxied": True}),
        (
            "azure-private-dns",
            {"visibility": "private", "config_file": "/etc/kubernetes/azure.json"},
        ),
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


def test_etcds_variables():
    env = {"ETCD_URLS": "https://a:1,https://b:1", "ETCD_TLS_SERVER_NAME": "etcd"}
    env |= {"ETCD_USERNAME": "dns", "ETCD_PASSWORD": "hunter2", "ETCD_CA_FILE": "/ca.crt"}
    flags = Flags(parse_arguments(["--source=pod", "--provider=coredns", "--domain-filter=a.test"]))
    (etcd,) = translate_external_dns(flags, env, stated(0, 22), in_place=True).settings().providers
    assert (etcd.endpoints, etcd.ca_file) == (("https://a:1", "https://b:1"), "/ca.crt")
    assert (etcd.tls_server_name, etcd.username, etcd.password_env) == (
        "etcd",
        "dns",
        "ETCD_PASSWORD",
    )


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
    settings, notes = migrate("dns-controller", "--cluster=c1.example.com", "--", *flags)
    assert (settings.registry.adopt, "protodns adopt" in notes) == ("never", True)
    fields = asdict(drop_in_settings(parse_flags(flags)[0]))
    del fields["is_owner_derived"]
    its_own = Settings(**fields)
    assert settings == replace(its_own, cluster="c1.example.com.", registry=settings.registry)


def test_dns_controller_flags_with_no_equivalent(migrate):
    flags = ["/dns-controller", "--gossip-secret=hunter2", "-v=2"]
    _, notes = migrate("dns-controller", "--cluster=c1.example.com", "--", *flags)
    assert "--gossip-secret: no equivalent" in notes and "--log-level" in notes
    with pytest.raises(InvalidInput, match="give --cluster"):
        invoke("dns-controller", "--", *flags)


def test_installs_that_write_to_different_places_have_different_leases(migrate):
    def lease(*flags):
        return lease_of(migrate("external-dns", "--", "--source=service", *flags)[0])

    kinds = (["--provider=aws"], ["--provider=google"], [*AWS, "--aws-zone-type=private"])
    assert len({lease(*flags) for flags in kinds}) == 3
    assert lease("--provider=aws") == lease("--provider=aws", "--source=ingress", "--interval=5m")


def test_a_load_balancers_host_name_can_be_resolved(migrate):
    settings, _ = migrate("external-dns", "--", *AWS, "--resolve-service-load-balancer-hostname")
    assert settings.controller.resolve_load_balancers


MANAGED = """\
apiVersion: apps/v1
kind: Deployment
spec:
  selector: {matchLabels: {app: dns}}
  template:
    metadata:
      labels: {app: dns, app.kubernetes.io/name: dns, azure.workload.identity/use: "true"}
      annotations: {checksum/secret: abc, prometheus.io/port: "7979"}
    spec:
      serviceAccountName: external-dns
      nodeSelector: {pool: system}
      volumes: [{name: config, secret: {secretName: azure}}]
      containers:
        - name: external-dns
          image: example.net/external-dns:v0.20.0
          args: [--source=service, --dry-run, FLAGS]
          env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: dns, key: token}}}]
          volumeMounts: [{name: config, mountPath: /etc/kubernetes}]
        - name: webhook
          image: example.net/webhook:v1
          volumeMounts: [{name: config, mountPath: /etc/webhook}]
"""


@pytest.mark.parametrize(
    "flags",
    [
        "--provider=azure",
        "--provider=webhook, --registry=noop",
        "--provider=rfc2136, --rfc2136-host=ns, --rfc2136-zone=example.com, "
        "--rfc2136-tsig-keyname=k, --rfc2136-tsig-secret=$(TOKEN)",
    ],
)
def test_values_give_a_pod_that_a_managed_cluster_can_run(tmp_path, flags):
    manifest = MANAGED.replace("FLAGS", flags)
    values = tmp_path / "values.yaml"
    values.write_text(invoke("external-dns", "-f-", "-o", "values", stdin=manifest).stdout)
    chart = REPOSITORY / "controller/chart"
    result = run([program("helm"), "template", "dns", chart, "-f", values])
    assert result.returncode == 0, result.stderr
    found = {
        (one["kind"], one["metadata"]["name"]): one
        for one in filter(None, yaml.safe_load_all(result.stdout))
    }
    template = found["Deployment", "dns-protodns"]["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    controller, webhook = pod["containers"]
    assert (labels["azure.workload.identity/use"], "app" in labels) == ("true", False)
    assert (pod["serviceAccountName"], pod["nodeSelector"]) == ("external-dns", {"pool": "system"})
    assert not (pod["hostNetwork"] or pod["priorityClassName"] or "nodeAffinity" in pod["affinity"])
    assert [one["name"] for one in controller["env"]] == ["PROTODNS_CONFIG", "TOKEN"]
    assert {"--dry-run", "--listen=:7979"} <= set(controller["args"])
    volumes = {one["name"]: one for one in pod["volumes"]}
    assert len(volumes) == len(pod["volumes"])
    for container in (controller, webhook):
        assert volumes[container["volumeMounts"][-1]["name"]]["secret"] == {"secretName": "azure"}
    config = tmp_path / "config.yaml"
    config.write_text(found["ConfigMap", "dns-protodns"]["data"]["config.yaml"])
    assert [one["name"] for one in pod["initContainers"][0]["env"]] == ["TOKEN"]
    provider = load_settings(config).providers[0]
    assert provider.type != "rfc2136" or provider.tsig_secret_env == "TOKEN"


def test_config_and_values_of_one_install_name_the_same_lease():
    def lease(key, output):
        flags = "--provider=rfc2136, --rfc2136-host=ns, --rfc2136-zone=example.com, "
        flags += f"--rfc2136-tsig-keyname={key}, --rfc2136-tsig-secret=$(TOKEN)"
        result = invoke("external-dns", "-f-", "-o", output, stdin=MANAGED.replace("FLAGS", flags))
        printed = yaml.safe_load(result.stdout)
        return printed.get("config", printed)["controller"]["leaseName"]

    assert lease("inner", "config") == lease("inner", "values") != lease("outer", "values")


def test_values_keep_the_types_that_the_api_server_demands():
    sidecar = {"name": "webhook", "ports": [{"containerPort": 8888}], "volumeMounts": []}
    container = {
        "name": "external-dns",
        "args": AWS,
        "env": [{"name": "RETRIES", "value": "3"}, {"name": "DEBUG", "value": "true"}],
        "volumeMounts": [{"name": "aws", "mountPath": "/.aws", "readOnly": True}],
    }
    spec = {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists", "tolerationSeconds": 300}],
        "volumes": [{"name": "aws", "secret": {"secretName": "aws", "defaultMode": 420}}],
        "containers": [container, sidecar],
    }
    manifest = yaml.safe_dump({"kind": "Pod", "spec": spec})
    values = yaml.safe_load(invoke("external-dns", "-f-", "-o", "values", stdin=manifest).stdout)
    assert values["hostNetwork"] is True
    assert (values["tolerations"], values["extraVolumes"]) == (spec["tolerations"], spec["volumes"])
    assert values["extraVolumeMounts"] == container["volumeMounts"]
    assert (values["env"], values["extraContainers"]) == (container["env"], [sidecar])


def test_the_last_of_a_repeated_flag_counts_although_it_came_before():
    words = "--dry-run --no-dry-run --dry-run --interval=1m --interval=5s --interval=1m"
    flags = Flags(parse_arguments(words.split()))
    assert (flags.switch("dry-run"), flags.seconds("interval")) == (True, 60)
