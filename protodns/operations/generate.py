"""What control-plane hosts boot from. The texts and each distribution's facts are in recipes/."""

import base64
import json
import re
import shlex
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
import yaml

from protodns.agent.identity import check_providers
from protodns.config.files import load_documents, read_text
from protodns.config.loader import MAX_CONFIG_BYTES, parse_settings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import quoted
from protodns.model.zonespec import within_any
from protodns.operations import stated_zones
from protodns.providers.route53 import least_policy

_RECIPES = files(__package__) / "recipes"
_CONFIG = "/etc/protodns/config.yaml"
_INSTALLER = "/etc/protodns/install-agent.sh"
_BOOTSTRAP = "/etc/protodns/bootstrap.sh"
_CLUSTER_API_MAX_FILE = 10240
_Document = dict[str, Any]


class Bundle(msgspec.Struct, frozen=True):
    url: str
    sha256: str

    def __post_init__(self) -> None:
        # The URL is not shown: a presigned one is a secret.
        is_url = re.fullmatch(r"(https?://[^/\s]|file:///)\S*", self.url)
        if not (is_url and self.url.isprintable()):
            raise InvalidInput(
                "--bundle is no https://, http:// or file:/// URL; give one that the hosts can "
                "fetch with curl, and write a space as %20"
            )
        if not re.fullmatch("[0-9a-fA-F]{64}", self.sha256):
            raise InvalidInput(
                f"--sha256: {quoted(self.sha256)} is not 64 hexadecimal digits; give the first "
                "word of the bundle's .sha256 file"
            )


class _Hosts:
    """The files that every host of one distribution gets."""

    def __init__(self, distribution: str, config: _Document, bundle: Bundle) -> None:
        self._recipe = recipe = yaml.safe_load(_read("recipes.yaml"))[distribution]
        self.config = _with_defaults(config, recipe["config"])
        settings = parse_settings(self.config, Path(_CONFIG).parent)
        _check(settings, distribution)
        port = settings.control_plane.api.port
        name = settings.names.api_internal.removesuffix(".")
        self._values = {
            "distribution": distribution,
            "curl_config": f"url = {json.dumps(bundle.url, ensure_ascii=False)}",
            "sha256": bundle.sha256.lower(),
            "ca": recipe["ca"],
            "name": name,
            "public_name": settings.names.api_external.removesuffix("."),
            "port": port,
            "join_port": port,
            "endpoint": f"{name}:{port}",
        } | recipe.get("values", {})
        texts = {_INSTALLER: _read("install-agent.sh")} | recipe.get("files", {})
        if "script" in recipe:
            texts[_BOOTSTRAP] = _read(recipe["script"])
        self.files = {_CONFIG: _dump([self.config])}
        self.files |= {path: _fill(text, self._values) for path, text in texts.items()}

    def output(self, documents: Iterable[object], **values: object) -> str:
        return _fill(self._recipe["header"], self._values | values) + _dump(documents)


def generate(distribution: str, path: str, bundle: Bundle) -> str:
    text = read_text(path, MAX_CONFIG_BYTES)
    documents = [one for one in load_documents(text, path, typed=True) if one is not None]
    try:
        if distribution == "kops":
            # That reading has checked the file's size and syntax, but keeps fractions as text.
            return for_kops(list(filter(None, yaml.safe_load_all(text))), bundle)
        if len(documents) != 1:
            raise InvalidInput("it must hold one YAML document, with 'cluster' and 'providers'")
        return for_hosts(distribution, documents[0], bundle)
    except (yaml.YAMLError, ValueError):
        raise InvalidInput(f"{path} holds a YAML tag or an impossible date; remove it") from None
    except ProtodnsError as error:
        raise InvalidInput(f"{path}: {error}") from None


def for_hosts(distribution: str, config: _Document, bundle: Bundle) -> str:
    """User data for cloud-init, or the patch for Cluster API."""
    hosts = _Hosts(distribution, config, bundle)
    entries = [
        {"path": path, "permissions": "0600", "content": text} for path, text in hosts.files.items()
    ]
    if distribution != "cluster-api":
        return hosts.output([{"runcmd": [["sh", _BOOTSTRAP]], "write_files": entries}])
    # A merge patch would replace these lists, and with them the user's own entries.
    added: list[tuple[str, object]] = [("files", _for_cluster_api(entry)) for entry in entries]
    added.append(("preKubeadmCommands", f"sh {_INSTALLER} || exit 1"))
    path = "/spec/kubeadmConfigSpec/{}/-"
    return hosts.output([[{"op": "add", "path": path.format(k), "value": v} for k, v in added]])


def _for_cluster_api(file: dict[str, str]) -> dict[str, str]:
    # Its user data is a Jinja template, and clusterctl expands variables.
    if re.search(r"\{[{%#]|\$\{", file["content"]):
        encoded = base64.b64encode(file["content"].encode()).decode()
        file |= {"encoding": "base64", "content": encoded}
    if len(file["content"]) > _CLUSTER_API_MAX_FILE:
        raise InvalidInput(
            f"{file['path']} would be over Cluster API's limit of {_CLUSTER_API_MAX_FILE:,} "
            "characters; shorten the URL, or leave the config's controller section out"
        )
    return file


def _check(settings: Settings, distribution: str) -> None:
    agent, bootstrap, names = settings.agent, settings.control_plane, settings.names
    for key, is_set in {
        "agent.member": agent.member,
        "agent.memberFile": agent.member_file,
        "agent.internalIps": agent.internal_ips,
        "agent.externalIps": agent.external_ips,
        "bootstrap.etcd": bootstrap.etcd and distribution != "kops",
    }.items():
        if is_set:
            raise InvalidInput(f"{key} tells hosts apart, but all get the same file; remove it")
    if distribution == "rke2" and bootstrap.api.port != 6443:
        raise InvalidInput("bootstrap.api.port: RKE2 always serves on 6443; remove the key")
    if distribution != "kops" and not bootstrap.api.publish:
        raise InvalidInput(
            "bootstrap.api.publish: the hosts join by the API's name; remove the key"
        )
    check_providers(settings)
    if any(provider.type == "zonefile" for provider in settings.providers):
        raise InvalidInput(
            "providers: each host would have a zone file of its own, and found a cluster of its "
            "own; use a provider that all hosts share, such as rfc2136"
        )
    for name in (names.domain, bootstrap.api.public_name, names.api_internal):
        if name and not within_any(name, stated_zones(settings)):
            raise InvalidInput(
                f"{name} lies in no zone of any provider; correct the name, or add its zone"
            )


def for_kops(documents: list[Any], bundle: Bundle) -> str:
    """The same documents, with all that protodns needs in the Cluster's spec."""
    kinds = [one.get("kind") if isinstance(one, dict) else None for one in documents]
    cluster = documents[kinds.index("Cluster")] if kinds.count("Cluster") == 1 else {}
    groups = [one for one, kind in zip(documents, kinds, strict=True) if kind == "InstanceGroup"]
    if cluster.get("apiVersion") != "kops.k8s.io/v1alpha2" or not groups:
        raise InvalidInput(
            "it must hold one Cluster of kops.k8s.io/v1alpha2, and its InstanceGroups; "
            "write it with: kops get --name NAME -o yaml"
        )
    if _at(cluster, "spec.cloudProvider", str) != "aws":
        raise InvalidInput(
            "spec.cloudProvider is not aws, the only one that is generated; install by hand"
        )
    if _at(cluster, "spec.topology.dns.type", str) == "None":
        raise InvalidInput(
            "spec.topology.dns.type is None, and such a cluster has no records to keep; "
            "create it with --dns=public or --dns=private"
        )
    if _at(cluster, "spec.externalDns.provider", str) == "external-dns":
        raise InvalidInput(
            "spec.externalDns.provider is external-dns, whose names would no longer be kept; "
            "move them with 'protodns migrate', and set it to none"
        )
    if not _at(cluster, "spec.dnsZone", str):
        raise InvalidInput("spec.dnsZone is missing; set it to the hosted zone's id or name")
    if not re.fullmatch("[a-z0-9]+://[!-~]+", _at(cluster, "spec.configBase", str)):
        raise InvalidInput(
            "spec.configBase is no URL; set it to the cluster's path in the state store"
        )
    spec = cluster["spec"]
    hosts = _Hosts("kops", _kops_config(cluster), bundle)
    addon = f"{spec['configBase'].rstrip('/')}/addons/protodns.yaml"
    roles = {"roles": ["ControlPlane"]}
    for name, path in (("protodns-config", _CONFIG), ("protodns-install", _INSTALLER)):
        asset = {"name": name, "path": path, **roles, "content": hosts.files[path]}
        _put(cluster, "fileAssets", "name", asset)
    hook = {"name": "protodns-install.service", **roles, "useRawManifest": True}
    _put(cluster, "hooks", "name", hook | {"manifest": _read("kops-hook.service")})
    _put(cluster, "addons", "manifest", {"manifest": addon})
    # dns-controller would overwrite the agents' names.
    spec["externalDns"] = _at(cluster, "spec.externalDns", dict) | {"provider": "none"}
    # With kops' default of 30 s, the kubelet stops the API server before the host has withdrawn.
    no_grace = {"shutdownGracePeriod": "0s", "shutdownGracePeriodCriticalPods": "0s"}
    spec["masterKubelet"] = _at(cluster, "spec.masterKubelet", dict) | no_grace
    _grant_zone(cluster)
    nodes = sum(
        _at(group, "spec.minSize", int) or 1
        for group in groups
        if _at(group, "spec.role", str) in ("Master", "ControlPlane")
    )
    chart_config = f"config={json.dumps(hosts.config)}"
    return hosts.output(
        documents, addon=addon, replicas=2 if nodes > 1 else 1, chart_config=chart_config
    )


def _kops_config(cluster: _Document) -> _Document:
    """What dns-controller does for this spec. Edits to an earlier output's config stay."""
    zone = _at(cluster, "spec.dnsZone", str)
    provider = {"type": "route53", "zones": [zone if "." in zone else f"*/{zone}"]}
    if "." in zone:
        is_private = _at(cluster, "spec.topology.dns.type", str) == "Private"
        provider["visibility"] = "private" if is_private else "public"
    config: _Document = {"providers": [provider], "bootstrap": {}, "controller": {}}
    if ":" in _at(cluster, "spec.nonMasqueradeCIDR", str):
        config["controller"]["internalFamilies"] = ["ipv6"]
    else:
        config["bootstrap"]["families"] = ["ipv4"]
    if _at(cluster, "spec.externalDns.watchIngress", bool):
        config["controller"]["sources"] = ["pod", "service", "ingress"]
    if namespace := _at(cluster, "spec.externalDns.watchNamespace", str):
        config["controller"]["namespaces"] = [namespace]
    # With no external address, the agents leave the public name to the load balancer.
    if _at(cluster, "spec.api", dict).get("loadBalancer") is None:
        config["agent"] = {"metadata": "ec2"}
    for asset in _at(cluster, "spec.fileAssets", list):
        if _at(asset, "name", str) == "protodns-config":
            earlier = load_documents(_at(asset, "content", str), "protodns-config", typed=True)
            config = _with_defaults(next(earlier, None), config)
    api = {"publish": not _at(cluster, "spec.api.loadBalancer.useForInternalApi", bool)}
    legacy_name = _at(cluster, "spec.masterPublicName", str)
    if name := legacy_name or _at(cluster, "spec.api.publicName", str):
        api["publicName"] = name
    fixed = {"cluster": _at(cluster, "metadata.name", str), "bootstrap": {"api": api}}
    return dict(_with_defaults(fixed, config))


def _grant_zone(cluster: _Document) -> None:
    """With service accounts, kops grants the zone to dns-controller's alone, which now goes."""
    zone = _at(cluster, "spec.dnsZone", str)
    region = "".join(_at(subnet, "zone", str) for subnet in _at(cluster, "spec.subnets", list)[:1])
    partition = next((f"aws-{p}" for p in ("cn", "us-gov") if region.startswith(f"{p}-")), "aws")
    grants: Any = least_policy([] if "." in zone else [zone], partition)["Statement"]
    if "." in zone:  # Its id is not known, so the names bound the grant.
        zone = zone.lower().removesuffix(".")
        names = {"route53:ChangeResourceRecordSetsNormalizedRecordNames": [zone, f"*.{zone}"]}
        grants[0]["Condition"] = {"ForAllValues:StringLike": names}
    policies = _at(cluster, "spec.additionalPolicies", dict)
    role = "control-plane" if "control-plane" in policies else "master"
    try:
        given = msgspec.json.decode(_at(policies, role, str) or "[]", type=list[_Document])
    except msgspec.DecodeError:
        raise InvalidInput(
            f"spec.additionalPolicies.{role} is no JSON list of statements; correct it"
        ) from None
    statements = given + [grant for grant in grants if grant not in given]
    cluster["spec"]["additionalPolicies"] = policies | {role: json.dumps(statements, indent=2)}


def _at(document: object, path: str, kind: type) -> Any:
    """The value at a dotted path, or the empty one of its kind."""
    for key in path.split("."):
        if not isinstance(document, dict):
            raise InvalidInput(f"what should hold '{key}' is no mapping; correct it")
        if (document := document.get(key)) is None:
            return kind()
    if not isinstance(document, kind):
        raise InvalidInput(f"{path} is not of the type that kops prints; correct it")
    return document


def _put(cluster: _Document, section: str, key: str, entry: _Document) -> None:
    """Adds the entry to a list of the spec, in place of that of an earlier run."""
    given = _at(cluster, f"spec.{section}", list)
    cluster["spec"][section] = [*(one for one in given if _at(one, key, str) != entry[key]), entry]


def _with_defaults(given: Any, defaults: Any) -> Any:
    if not (isinstance(given, dict) and isinstance(defaults, dict)):
        return defaults if given is None else given
    return given | {key: _with_defaults(given.get(key), value) for key, value in defaults.items()}


def _read(name: str) -> str:
    return (_RECIPES / name).read_text()


def _fill(template: str, values: dict[str, object]) -> str:
    def quote(found: re.Match[str]) -> str:
        value = values[found[2]]
        return shlex.quote(str(value)) if found[1] == "sh" else json.dumps(value)

    return re.sub(r"@(sh|yaml):(\w+)@", quote, template)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go's YAML reads more as numbers and booleans than Python's, such as 089, 1e3 and y.
        style = "'" if re.fullmatch(r"[-+.]?\d[\w.+-]*|[yYnN]", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)
