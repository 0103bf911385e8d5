"""The Helm chart: what it renders, and what a real API server says to that."""

import json
import runpy

import pytest
import yaml

from protodns import __version__
from protodns.config.loader import load_settings, parse_settings
from protodns.sources.catalog import KINDS, namespaces_of, starting_kinds
from tests.lab import CLUSTER, REPOSITORY, program, run
from tests.lab.kube import ApiError

CHART = REPOSITORY / "controller/chart"
MANIFEST = REPOSITORY / "controller/manifest.yaml"
SOURCES = ["pod", "service", "ingress", "node", "dnsendpoint", "gateway", "istio"]
MINIMAL = {"cluster": CLUSTER}
EVERY_VALUE = {
    "config": MINIMAL
    | {"bootstrap": {}, "controller": {"sources": SOURCES, "namespaces": ["kube-public"]}},
    "image": {"repository": "example.com/protodns", "tag": "1", "digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "pull"}],
    "replicas": 3,
    "apiServer": {"host": "node", "port": 6443},
    "secrets": ["tsig"],
    "env": [{"name": "AWS_REGION", "value": "us-east-1"}],
    "envFrom": [{"secretRef": {"name": "aws"}}],
    "extraArgs": ["--log-format=json"],
    "extraContainers": [{"name": "webhook", "image": "example.com/webhook:1"}],
    "grafanaDashboard": {"enabled": True},
    "extraVolumes": [{"name": "zones", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "zones", "mountPath": "/zones"}],
    "serviceAccount": {"name": "dns", "annotations": {"example.com/role": "dns"}},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "podAnnotations": {"prometheus.io/scrape": "true"},
    "podLabels": {"team": "platform"},
}
OFF_THE_HOST = {
    "config": MINIMAL | {"controller": {"leaderElection": False}},
    "hostNetwork": False,
    "controlPlaneOnly": False,
    "apiServer": {"host": "service"},
}


def template(values):
    command = [program("helm"), "template", "protodns", CHART, "-n", "kube-system", "-f", "-"]
    return run(command, input=json.dumps(values))


def render(**values):
    result = template(values)
    assert result.returncode == 0, result.stderr
    return [document for document in yaml.safe_load_all(result.stdout) if document]


def only(objects, kind):
    [found] = [document for document in objects if document["kind"] == kind]
    return found


def grants(objects):
    """Each as (namespace, group, resource, verb); the namespace is empty for the whole cluster."""
    return {
        (role["metadata"].get("namespace", ""), group, resource, verb)
        for role in objects
        for rule in role.get("rules", ())
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def on_demand_kinds(settings):
    """The further kinds that are watched once an object refers to one."""
    kinds = {"Service", "Ingress", "Gateway", "Node", "EndpointSlice"}
    if settings.controller.reads_external_dns:
        kinds.add("Pod")
    if "gateway" in settings.controller.sources:
        kinds |= {"Namespace", "ListenerSet"}
    return kinds - starting_kinds(settings)


def reads(kinds, settings):
    return {
        (namespace, KINDS[kind].group, KINDS[kind].plural, verb)
        for kind in kinds
        for namespace in namespaces_of(kind, settings)
        for verb in ("list", "watch")
    }


def create_strictly(kube, document):
    version = document["apiVersion"]
    base = "/api/v1" if version == "v1" else f"/apis/{version}"
    namespace = document["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    path = f"{base}{scope}/{document['kind'].lower()}s?fieldValidation=Strict"
    return kube.request("POST", path, document)


@pytest.mark.parametrize("values", [{"config": MINIMAL}, EVERY_VALUE, OFF_THE_HOST])
def test_the_api_server_accepts_the_chart_and_its_pod(kube, values):
    objects = render(**values)
    pod = only(objects, "Deployment")["spec"]["template"]
    metadata = pod["metadata"] | {"name": "protodns", "namespace": "kube-system"}
    objects.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]})

    for document in objects:
        assert create_strictly(kube, document)["metadata"]["uid"]


def test_strict_validation_notices_a_misspelt_field(kube):
    deployment = only(render(config=MINIMAL), "Deployment")
    deployment["spec"]["template"]["spec"]["hostNetwrok"] = True
    with pytest.raises(ApiError, match="hostNetwrok"):
        create_strictly(kube, deployment)


def test_the_manifest_is_the_charts():
    renderer = runpy.run_path(str(REPOSITORY / "controller/render_manifest.py"))
    assert MANIFEST.read_text() == renderer["render"](program("helm")), "run: make manifest"


def test_the_chart_has_the_programs_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"bootstrap": None},
        {"bootstrap": {}, "controller": {"namespaces": ["a", "b"], "annotations": "external-dns"}},
    ],
    ids=["alone", "handoff", "namespaces"],
)
def test_rbac_covers_what_is_read_and_nothing_that_never_is(source, more, tmp_path):
    config = MINIMAL | more | {"controller": {"sources": [source], **more.get("controller", {})}}
    settings = parse_settings(config, tmp_path)
    granted = {g for g in grants(render(config=json.dumps(config))) if g[3] in ("list", "watch")}
    needed = reads(starting_kinds(settings), settings)

    assert {grant for grant in needed - granted if ("", *grant[1:]) not in granted} == set()
    assert granted <= needed | reads(on_demand_kinds(settings), settings)


def test_rbac_follows_traefiks_groups_and_custom_resources(tmp_path):
    nodes = {"resource": "machines.v1.example.io", "namespaced": False}
    custom = [{"resource": "configmaps.v1"}, {"resource": "routegroups.v1.zalando.org"}, nodes]
    for controller in (
        {"sources": ["traefik", "contour", "openshift"]},
        {"sources": ["traefik"], "traefikGroups": "traefik.containo.us"},
        {"sources": ["custom"], "customResources": nodes},
        {"sources": ["custom"], "customResources": custom, "namespaces": ["a"]},
    ):
        config = MINIMAL | {"controller": controller}
        settings = parse_settings(config, tmp_path)
        granted = grants(render(config=config))
        reading = {grant for grant in granted if grant[3] in ("list", "watch")}
        assert reading == reads(starting_kinds(settings), settings)
    assert granted >= {("default", "", "events", "create"), ("default", "", "services", "get")}

    for resource in ("secrets.v1", "*.v1.example.io"):
        controller = {"sources": ["custom"], "customResources": [{"resource": resource}]}
        assert (
            "Secrets are never" in template({"config": MINIMAL | {"controller": controller}}).stderr
        )


def test_rbac_follows_the_settings_for_external_dnss_flags():
    controller = {
        "sources": ["service", "gateway", "dnsendpoint"],
        "annotations": ["external-dns"],
        "readAs": "external-dns-0.14",
        "namespaces": ["a"],
        "gatewayNamespace": "infra",
        "dnsEndpointApiVersion": "dns.example.io/v2",
        "dnsEndpointKind": "Entry",
    }
    assert grants(render(config=MINIMAL | {"controller": controller})) >= {
        ("a", "", "endpoints", "list"),
        ("infra", "gateway.networking.k8s.io", "gateways", "list"),
        ("", "gateway.networking.k8s.io", "listenersets", "list"),
        ("a", "dns.example.io", "entries", "list"),
        ("a", "dns.example.io", "entries/status", "patch"),
    }


def test_by_default_little_is_granted():
    granted = grants(render(config=MINIMAL))
    assert {resource for _, _, resource, verb in granted if verb == "list"} == {
        "pods",
        "services",
        "nodes",
        "endpointslices",
    }
    assert {grant for grant in granted if grant[3] not in ("list", "watch")} == {
        ("", "", "events", "create"),
        ("", "", "services", "get"),
        *(("kube-system", "coordination.k8s.io", "leases", v) for v in ("get", "create", "update")),
    }


def test_target_kinds_are_granted_and_switched_off_features_are_not():
    controller = {"sources": "dnsendpoint", "events": False, "leaderElection": False}
    objects = render(
        config=MINIMAL | {"controller": controller},
        rbac={"targetKinds": ["Ingress", "Gateway"]},
    )
    resources = {resource for _, _, resource, verb in grants(objects) if verb != "get"}
    assert resources == {"dnsendpoints", "dnsendpoints/status", "ingresses", "gateways"}


@pytest.mark.parametrize(
    ("elects", "replicas", "strategy"), [(True, 2, "RollingUpdate"), (False, 1, "Recreate")]
)
def test_only_a_lease_allows_two_pods_at_once(elects, replicas, strategy):
    objects = render(config=MINIMAL | {"controller": {"leaderElection": elects}})
    spec = only(objects, "Deployment")["spec"]
    assert (spec["replicas"], spec["strategy"]["type"]) == (replicas, strategy)


def test_a_mapping_and_a_file_as_windows_saves_it_give_the_same_pod(tmp_path):
    config = MINIMAL | {"bootstrap": {"generation": 2026122501, "api": {"port": 6443}}}
    text = "\ufeff" + f"# Ours.\n{yaml.safe_dump(config)}".replace("\n", "\r\n")
    pods = []
    for given in (config, text):
        objects = render(config=given)
        path = tmp_path / "config.yaml"
        path.write_text(only(objects, "ConfigMap")["data"]["config.yaml"])
        assert load_settings(path) == parse_settings(config, tmp_path)
        pods.append(only(objects, "Deployment")["spec"]["template"])

    assert pods[0]["spec"] == pods[1]["spec"]
    assert pods[0]["metadata"]["annotations"] != pods[1]["metadata"]["annotations"]
    assert {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"} in (
        pods[0]["spec"]["containers"][0]["env"]
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"config": None}, "config.cluster is missing"),
        ({"config": "config.yaml"}, "--set-file"),
        ({"config": MINIMAL | {"agent": {"listen": ":7953"}}}, "agent.listen"),
        ({"hostNetwork": False}, "apiServer.host"),
        ({"replicaCount": 1}, "replicaCount"),
        ({"image": {"repository": "r.example.com:5000/protodns:1"}}, "image.tag"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    result = template({"config": MINIMAL} | values)
    assert result.returncode != 0
    assert cause in result.stderr
