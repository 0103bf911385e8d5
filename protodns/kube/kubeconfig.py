"""The API server's address and our credentials, from the service account or a kubeconfig."""

import base64
import json
import os
import re
import subprocess
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct
from urllib3 import PoolManager

from protodns.config.files import read_text
from protodns.kube.errors import ClusterError
from protodns.kube.sdk import import_name
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.net.deadline import bind_pools

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_MAX_KUBECONFIG_BYTES = 16 << 20
_REREAD_AFTER = 60.0
_PLUGIN_DEADLINE = 30.0
# A plugin's token without an expiry is good until the server refuses it.
_PLUGIN_LIFETIME = 86400.0
_POOL_SIZE = 32
_LOOPBACK = "localhost,127.0.0.1,::1"
_PLAIN_CLUSTER_KEYS = {"server", "certificate-authority", "certificate-authority-data"}
_PLAIN_USER_KEYS = {"token", "client-certificate", "client-key"}
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Access(Struct, frozen=True):
    """Connections and credentials, to be reloaded after `lifetime` seconds."""

    server: str
    # Its timeouts cover a whole call.
    pool: PoolManager
    # Its timeouts cover each read, so a watch does not fail because its reader was busy.
    watch_pool: PoolManager
    headers: dict[str, str]
    origin: str
    lifetime: float


def load_access(kubeconfig: Path | None) -> Access:
    configuration = import_name("kubernetes.client", "Configuration", ".configuration")()
    if kubeconfig is None and _in_pod():
        origin, lifetime = "the pod's service account", _REREAD_AFTER
        _load_service_account(configuration)
    else:
        paths = [kubeconfig] if kubeconfig else _default_kubeconfigs()
        origin = os.pathsep.join(map(str, paths))
        lifetime = _load_kubeconfigs(paths, origin, configuration)
    headers = {"Accept": "application/json"}
    for setting in configuration.auth_settings().values():
        value = (setting["value"] or "").strip()
        if not (value.isascii() and value.isprintable()):
            raise InvalidInput(f"the token of {origin} is not one line of ASCII; copy it again")
        if value:
            headers["Authorization"] = value
    configuration.connection_pool_maxsize = _POOL_SIZE
    rest_client = import_name("kubernetes.client.rest", "RESTClientObject")
    try:
        pool = bind_pools(rest_client(configuration).pool_manager)
        watch_pool = rest_client(configuration).pool_manager
    except (ImportError, ValueError):
        raise InvalidInput(
            f"the proxy for {origin} cannot be used; write its proxy-url, or HTTPS_PROXY, "
            "like http://proxy.example.com:3128"
        ) from None
    # A password in the URL is never sent, and must not reach a message.
    server = re.sub("//[^/]*@", "//", configuration.host)
    return Access(server, pool, watch_pool, headers, origin, lifetime)


def own_namespace() -> str:
    """The pod's namespace, or nothing outside a pod."""
    try:
        return (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return ""


def _in_pod() -> bool:
    if not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return False
    return (_SERVICE_ACCOUNT / "token").exists() or not os.environ.get("KUBECONFIG")


def _load_service_account(configuration: Any) -> None:
    load = import_name("kubernetes.config", "load_incluster_config", ".incluster_config")
    refusal = import_name("kubernetes.config", "ConfigException", ".config_exception")
    try:
        load(configuration, try_refresh_token=False)
    except (refusal, OSError, ValueError) as error:
        raise InvalidInput(
            f"cannot use the service account in {_SERVICE_ACCOUNT}: {str(error).rstrip('.')}; "
            "set automountServiceAccountToken on the pod, or give --kubeconfig"
        ) from None
    _bypass_proxy_for_loopback(configuration)


def _bypass_proxy_for_loopback(configuration: Any) -> None:
    configuration.no_proxy = ",".join(filter(None, (configuration.no_proxy, _LOOPBACK)))


def _default_kubeconfigs() -> list[Path]:
    named = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(os.path.expanduser(part)) for part in named.split(os.pathsep) if part]
    if found := [path for path in paths if os.path.exists(path)]:
        return found
    raise InvalidInput(
        f"this is not a pod, and there is no {named}; name the cluster's credentials "
        "with --kubeconfig"
    )


def _load_kubeconfigs(paths: list[Path], origin: str, configuration: Any) -> float:
    """Fill `configuration` and return its lifetime.

    The library's own messages quote the file, secrets included, so none is passed on.
    """
    refusal = import_name("kubernetes.config", "ConfigException", ".config_exception")
    try:
        cluster, user, directory = _current_entries(paths, origin)
        lifetime = _run_plugin(user, cluster, directory) if user.get("exec") else _REREAD_AFTER
        if cluster.keys() <= _PLAIN_CLUSTER_KEYS and user.keys() <= _PLAIN_USER_KEYS:
            _set_plain(configuration, cluster, user)
        else:
            _set_through_loader(configuration, cluster, user)
    except (refusal, AttributeError, LookupError, TypeError, ValueError, OSError):
        raise InvalidInput(
            f"{origin} is not a usable kubeconfig; check it with 'kubectl config view'"
        ) from None
    if "proxy-url" not in cluster:
        _bypass_proxy_for_loopback(configuration)
    return lifetime


def _set_plain(configuration: Any, cluster: dict[str, Any], user: dict[str, Any]) -> None:
    """The common case, without the library's loader, whose imports cost 15 MB."""
    configuration.host = cluster["server"].rstrip("/")
    if data := cluster.get("certificate-authority-data"):
        configuration.ca_cert_data = base64.b64decode(data).decode("ascii", "ignore")
    else:
        configuration.ssl_ca_cert = cluster.get("certificate-authority")
    configuration.cert_file = user.get("client-certificate")
    configuration.key_file = user.get("client-key")
    if "token" in user:
        configuration.api_key["BearerToken"] = f"Bearer {user['token']}"


def _set_through_loader(configuration: Any, cluster: dict[str, Any], user: dict[str, Any]) -> None:
    chosen = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": user}],
    }
    load = import_name("kubernetes.config", "load_kube_config_from_dict", ".kube_config")
    load(chosen, client_configuration=configuration, persist_config=False)


def _current_entries(paths: list[Path], origin: str) -> tuple[dict[str, Any], dict[str, Any], Path]:
    """The current cluster, user and user's directory. The first file to set one wins."""
    documents = [(path.absolute().parent, _read_kubeconfig(path)) for path in paths]

    def entry(kind: str, name: object) -> tuple[dict[str, Any], Path]:
        for directory, document in documents:
            for item in document.get(f"{kind}s") or ():
                if item["name"] == name:
                    return _with_absolute_paths(item.get(kind) or {}, directory), directory
        raise InvalidInput(f"{origin} has no {kind} {quoted(str(name))}; add it or use another")

    current = next(filter(None, (found.get("current-context") for _, found in documents)), None)
    if not current:
        raise InvalidInput(
            f"{origin} has no current-context; choose one with 'kubectl config use-context'"
        )
    context, directory = entry("context", current)
    cluster, _ = entry("cluster", context["cluster"])
    if not str(cluster.get("server")).startswith(("https://", "http://")):
        raise InvalidInput(f"{origin}: give the cluster a 'server' such as https://10.0.0.11:443")
    user, directory = entry("user", context["user"]) if context.get("user") else ({}, directory)
    return cluster, user, directory


def _read_kubeconfig(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path, _MAX_KUBECONFIG_BYTES)) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InvalidInput(
            f"{where}: this kubeconfig is not valid YAML; fix it, and indent with spaces"
        ) from None


def _with_absolute_paths(entry: dict[str, Any], directory: Path) -> dict[str, Any]:
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    for key in entry.keys() & _PATH_KEYS:
        entry[key] = str(directory / entry[key])
        if f"{key}-data" not in entry and not os.access(entry[key], os.R_OK):
            raise InvalidInput(
                f"cannot read {entry[key]}, the kubeconfig's {key}; "
                "check the path and its permissions"
            )
    return entry


def _run_plugin(user: dict[str, Any], cluster: dict[str, Any], directory: Path) -> float:
    """Replace the user's exec plugin by the credentials it prints, and return their lifetime.

    The library would wait for a plugin for ever, and go on anonymously if it fails.
    """
    config = user.pop("exec")
    spec: dict[str, Any] = {"interactive": False}
    if config.get("provideClusterInfo"):
        spec["cluster"] = cluster
    request = {"apiVersion": config["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = {
        **os.environ,
        **{str(entry["name"]): str(entry["value"]) for entry in config.get("env") or ()},
        "KUBERNETES_EXEC_INFO": json.dumps(request),
    }
    command, *arguments = map(str, [config["command"], *(config.get("args") or ())])
    try:
        output = subprocess.run(
            [str(directory / command) if os.sep in command else command, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_DEADLINE,
            check=True,
        ).stdout
        return _take_credentials(json.loads(output)["status"], user)
    except OSError as error:
        cause = f"cannot be run: {error.strerror}"
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {_PLUGIN_DEADLINE:.0f}s"
    except subprocess.CalledProcessError as error:
        cause = f"failed with status {error.returncode}"
    except (AttributeError, LookupError, TypeError, ValueError):
        cause = "printed no credentials"
    raise ClusterError(f"the kubeconfig's plugin {quoted(command)} {cause}; try it by hand")


def _take_credentials(status: dict[str, Any], user: dict[str, Any]) -> float:
    if status.get("token"):
        user["token"] = status["token"]
    else:
        user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode())
        user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
    if expiry := status.get("expirationTimestamp"):
        return max(1.0, (datetime.fromisoformat(expiry).timestamp() - time.time()) * 0.8)
    return _PLUGIN_LIFETIME
