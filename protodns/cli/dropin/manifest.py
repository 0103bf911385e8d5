"""Finding external-dns's pod in a manifest, and the values that give our chart such a pod."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from protodns.cli.dropin.external_providers import TSIG_SECRET_VARIABLE
from protodns.cli.dropin.flags import (
    Document,
    Given,
    Value,
    expand,
    parse_arguments,
    parse_environment,
)
from protodns.config.files import STDIN, load_documents, read_text
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

_MAX_BYTES = 8 << 20
_OLDEST_IN_USE = (0, 5)
_OF_THE_RELEASE = ("app.kubernetes.io/", "helm.sh/", "checksum/", "kubectl.kubernetes.io/")
_TEXT_FIELDS = ("value", "args", "labels", "annotations", "matchLabels", "nodeSelector")
# What is copied from the pod's spec, and what Kubernetes takes where that has none.
_COPIED = {
    "hostNetwork": False,
    "dnsPolicy": "ClusterFirst",
    "priorityClassName": "",
    "nodeSelector": {},
    "tolerations": [],
    "imagePullSecrets": [],
}


class _Variable(Struct, rename="camel"):
    name: str
    value: str | None = None
    value_from: Any = None


class _Container(Struct, rename="camel"):
    name: str | None = None
    image: str | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    env_from: Any = None
    volume_mounts: list[Document] | None = None


class _Metadata(Struct):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Spec(Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[Document] | None = None
    service_account_name: str | None = None


class _Pod(Struct):
    """Only a pod's form is checked with this. What is copied must keep all its fields."""

    spec: _Spec
    metadata: _Metadata | None = None
    # The labels by which its workload selects it.
    selected_by: dict[str, str] | None = None


class Installation(Struct, frozen=True):
    """What is known of a running external-dns."""

    flags: Given = {}
    env: dict[str, Value] = {}
    # Its image's major and minor version.
    version: tuple[int, int] | None = None
    # It has `envFrom`, so there may be flags that the manifest does not show.
    hidden_env: bool = False
    # The variable that holds the TSIG secret, if one does.
    tsig_variable: str = ""
    # Values for our chart, and notes on what they lack.
    values: Document = {}
    notes: list[str] = []


def read_installation(path: str) -> Installation:
    text, label = read_text(path, _MAX_BYTES), "standard input" if path == STDIN else path
    pods = list(_pods(_with_text(list(load_documents(text, label, typed=True)))))
    try:
        msgspec.convert(pods, list[_Pod])
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{label}: a container is malformed ({error}); correct it") from None
    found = [(pod, one) for pod in pods for one in pod["spec"]["containers"] if _is_controller(one)]
    if not found:
        raise InvalidInput(
            f"{label} has no external-dns container; give the output of "
            "'kubectl get deployment external-dns -o yaml'"
        )
    if len(found) > 1:
        raise InvalidInput(f"{label} has {len(found)} external-dns containers; give one at a time")
    pod, raw = found[0]
    container = msgspec.convert(raw, _Container)
    env: dict[str, Value] = {}
    for variable in container.env or ():
        env[variable.name] = None if variable.value_from else expand(variable.value or "", env)
    words = (container.command or [])[1:] + (container.args or [])
    if words[:1] in (["-c"], ["-ec"]):
        raise InvalidInput(f"{label} starts external-dns in a shell; give its flags after --")
    referred = re.search(r"--rfc2136-tsig-secret[= ]\$\((\w+)\)", " ".join(words))
    variable_name = referred[1] if referred else TSIG_SECRET_VARIABLE
    return Installation(
        parse_environment(env) | parse_arguments(words, env),
        env,
        _version(container.image or ""),
        bool(container.env_from),
        variable_name if referred or variable_name in env else "",
        *_values(pod, raw),
    )


def _with_text(node: Any, is_text: bool = False) -> Any:
    """Where Kubernetes wants text, a number or a boolean that lacks its quotes is text again."""
    if isinstance(node, list):
        return [_with_text(item, is_text) for item in node]
    if isinstance(node, dict):
        return {key: _with_text(node[key], is_text or key in _TEXT_FIELDS) for key in node}
    return str(node).lower() if is_text and isinstance(node, int) else node


def _values(pod: Document, container: Document) -> tuple[Document, list[str]]:
    """The chart's defaults are for a control-plane node, which a managed cluster does not show."""
    spec, metadata = pod["spec"], pod.get("metadata") or {}
    starters = [dict(one) for one in spec.get("initContainers") or ()]
    lasting = [one for one in starters if one.pop("restartPolicy", "") == "Always"]
    sidecars = [one for one in spec["containers"] if one is not container] + lasting
    account = spec.get("serviceAccountName") or "default"
    values = {
        "replicas": 1,
        "apiServer": {"host": "service"},
        "controlPlaneOnly": False,
        **{key: spec.get(key) or default for key, default in _COPIED.items()},
        "serviceAccount": {"create": False, "name": account},
        "podLabels": _own(metadata.get("labels"), pod.get("selected_by") or ()),
        "podAnnotations": _own(metadata.get("annotations"), ()),
        "env": container.get("env") or [],
        "envFrom": container.get("envFrom") or [],
        "extraContainers": [
            one | {"volumeMounts": _renamed(one.get("volumeMounts"))} for one in sidecars
        ],
        "extraVolumes": _renamed(spec.get("volumes")),
        "extraVolumeMounts": [
            m for m in _renamed(container.get("volumeMounts")) if m.get("mountPath") != "/tmp"
        ],
    }
    notes = [
        f"install it in external-dns's namespace, and keep the ServiceAccount {quoted(account)}, "
        "which the cloud's credentials are tied to",
        "variables and sidecars are copied as they are, with any secret that the manifest shows",
        "resources and securityContext are the chart's own, since protodns has other needs",
    ]
    lost = [key for key in ("affinity", "dnsConfig", "hostAliases") if spec.get(key)]
    if len(lasting) < len(starters):
        lost.append("initContainers")
    return values, notes + [f"{key}: the chart has no such value" for key in lost]


def _own(entries: dict[str, str] | None, selected_by: Collection[str]) -> dict[str, str]:
    """Without those that tie a pod to the old release."""
    return {
        key: value
        for key, value in (entries or {}).items()
        if key not in selected_by and not key.startswith(_OF_THE_RELEASE)
    }


def _renamed(volumes: Any) -> list[Document]:
    """Volumes or mounts, with other names where the chart has its own."""
    return [
        one | {"name": f"old-{one['name']}"} if one.get("name") in ("config", "tmp") else one
        for one in volumes or ()
    ]


def _version(image: str) -> tuple[int, int] | None:
    """None for the drop-in's image, under any name: its tag is a version of protodns."""
    tag = re.search(r":v?([0-9]{1,3})\.([0-9]{1,3})\.[0-9]+[^/]*$", image)
    if not tag or "protodns" in image:
        return None
    version = int(tag[1]), int(tag[2])
    return version if version >= _OLDEST_IN_USE else None


def _pods(node: Any, selected_by: Any = None) -> Iterator[Any]:
    """A Pod, the template of any workload, and those of a List of them."""
    if isinstance(node, list):
        for item in node:
            yield from _pods(item)
    elif isinstance(node, dict):
        if isinstance(node.get("spec"), dict) and "containers" in node["spec"]:
            yield node | {"selected_by": selected_by}
            return
        if "containers" in node:
            yield {"spec": node}
        selector = node.get("selector")
        for key in ("items", "spec", "template", "jobTemplate"):
            yield from _pods(
                node.get(key), selector.get("matchLabels") if isinstance(selector, dict) else None
            )


def _is_controller(raw: Document) -> bool:
    container = msgspec.convert(raw, _Container)
    words = (container.command or []) + (container.args or [])
    has_source = any(word.strip().startswith("--source") for word in words) or any(
        variable.name == "EXTERNAL_DNS_SOURCE" for variable in container.env or ()
    )
    image = re.search(r"(^|/)external-dns([:@]|$)", container.image or "")
    known = has_source or bool(image) or container.name == "external-dns"
    return known and "--webhook-server" not in words
