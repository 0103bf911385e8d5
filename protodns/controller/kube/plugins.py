"""Credentials that a kubeconfig obtains from elsewhere: an `exec` plugin, or an OIDC issuer."""

import base64
import json
import os
import re
import shutil
import ssl
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from protodns.controller.kube.kubeconfig import Cluster, ClusterError, Exec
from protodns.model.errors import InvalidInput
from protodns.model.text import printable, quoted
from protodns.service.lifecycle import in_background

_GROUP = "client.authentication.k8s.io"
_VERSIONS = (f"{_GROUP}/v1", f"{_GROUP}/v1beta1")
_MODES = ("Never", "IfAvailable", "Always")
_DEADLINE = 30.0
_INTERACTIVE_DEADLINE = 600.0
# Credentials without an expiry are good until the server refuses them.
_LIFETIME = 86400.0
_MAX_MESSAGE = 400
_HIDDEN = "[hidden]"
_SECRET_NAME = re.compile("secret|token|passw|key|credential", re.IGNORECASE)
_PUBLIC_NAME = re.compile("profile|region", re.IGNORECASE)
_SHORTEST_SECRET = 4
# PEM, a labelled value, or a long word with digits, as tokens and keys are.
_LOOKS_SECRET = re.compile(
    r"-----BEGIN .*?(?:-----END [^-]*-----|\Z)"
    r"|(?<=bearer )\S{8,}"
    r"""|(?:secret|token|password|key)\w{0,20}(?:=|["']: ?)\S+"""
    r"|(?<![\w+=.-])(?=[\w+=.-]*[0-9])[\w+=.-]{32,}",
    re.IGNORECASE | re.DOTALL,
)
_NEEDED = ("idp-issuer-url", "client-id", "id-token")


class _Issued(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Reply(Struct, rename="camel"):
    status: _Issued
    api_version: str = ""


def run_plugin(plugin: Exec, cluster: Cluster, directory: Path) -> tuple[str, str, float]:
    """A token, a certificate with its key, and their lifetime. A `ClusterError` may pass."""
    interactive = _is_interactive(plugin)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = {**os.environ, **{entry.name: entry.value for entry in plugin.env}}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    command = str(directory / plugin.command) if os.sep in plugin.command else plugin.command
    label = f"the kubeconfig's plugin {quoted(plugin.command)}"
    deadline = _INTERACTIVE_DEADLINE if interactive else _DEADLINE
    try:
        result = subprocess.run(
            [command, *plugin.args],
            # client-go searches our own PATH, not the one that the plugin is given.
            executable=shutil.which(command),
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            timeout=deadline,
        )
    except OSError as error:
        fix = _one_line(plugin.install_hint) or "install it, or correct 'command'"
        raise ClusterError(f"{label} cannot be run: {error.strerror}; {fix}") from None
    except ValueError:
        raise InvalidInput("the plugin's 'args' or 'env' hold a NUL or a name with '='") from None
    except subprocess.TimeoutExpired as error:
        cause, said = f"gave no answer in {deadline:.0f}s", error.stderr
    else:
        if not isinstance(reply := _read_reply(result, plugin), str):
            return reply
        cause, said = reply, result.stderr
    if message := _one_line(_without_secrets(said or b"", plugin)):
        cause += f' and said "{message}"'
    raise ClusterError(f"{label} {cause}; try it by hand")


def _is_interactive(plugin: Exec) -> bool:
    if plugin.api_version not in _VERSIONS:
        raise InvalidInput(f"the plugin's 'apiVersion' must be {' or '.join(_VERSIONS)}")
    mode = plugin.interactive_mode or "IfAvailable"
    if mode not in _MODES:
        raise InvalidInput(f"the plugin's 'interactiveMode' must be one of {', '.join(_MODES)}")
    if mode == "Always" and not os.isatty(0):
        raise InvalidInput(
            "the plugin has 'interactiveMode: Always', but there is no terminal; run protodns "
            "in one, or use credentials that need none"
        )
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    authority = base64.b64encode((cluster.authority() or "").encode()).decode()
    told = replace(cluster, certificate_authority="", certificate_authority_data=authority)
    config = next((e.extension for e in cluster.extensions if e.name == f"{_GROUP}/exec"), None)
    return {**msgspec.to_builtins(replace(told, extensions=())), "config": config}


def _read_reply(result: CompletedProcess[bytes], plugin: Exec) -> tuple[str, str, float] | str:
    """The credentials, or what is wrong with them."""
    if result.returncode:
        return f"failed with status {result.returncode}"
    output = result.stdout
    try:
        # client-go takes YAML as well.
        decode = msgspec.json.decode if output.lstrip().startswith(b"{") else msgspec.yaml.decode
        reply = decode(output, type=_Reply)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return "printed no credentials"
    if reply.api_version not in ("", plugin.api_version):
        return f"answered in another version than its 'apiVersion', {plugin.api_version}"
    issued, expiry = reply.status, reply.status.expiration_timestamp
    pair = [part for part in (issued.client_certificate_data, issued.client_key_data) if part]
    if len(pair) == 1:
        return "printed only one of a certificate and its key"
    if not (issued.token or pair):
        return "printed no credentials"
    lifetime = max(1.0, (expiry.timestamp() - time.time()) * 0.8) if expiry else _LIFETIME
    return issued.token or "", "\n".join(pair), lifetime


def _without_secrets(said: bytes, plugin: Exec) -> str:
    """A plugin may repeat what it was given, or what it obtained."""
    secrets = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    secrets += [entry.value for entry in plugin.env if not _PUBLIC_NAME.search(entry.name)]
    for argument, following in zip(plugin.args, (*plugin.args[1:], ""), strict=False):
        flag, equals, value = argument.partition("=")
        if flag.startswith("-") and _SECRET_NAME.search(flag):
            secrets.append(value if equals else following)
    text = said.decode(errors="replace")
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return _LOOKS_SECRET.sub(_HIDDEN, text)


def _one_line(text: str) -> str:
    """The end of a long message, where the cause usually is."""
    line = " ".join(text.split())
    return printable(line if len(line) <= _MAX_MESSAGE else "..." + line[-_MAX_MESSAGE:])


def oidc_token(file: Path, stored: dict[str, str]) -> str:
    """The user's id token. If it had to be refreshed, both new tokens are saved in the file."""
    # The library sets no timeout. An answer that comes late is still saved.
    try:
        return in_background(_refreshed_token, file, stored).result(_DEADLINE)
    except TimeoutError:
        raise ClusterError(
            f"the OIDC issuer gave no answer in {_DEADLINE:.0f}s; check 'idp-issuer-url'"
        ) from None


def _refreshed_token(file: Path, stored: dict[str, str]) -> str:
    from kubernetes.client import Configuration  # It takes 29 MB, which a pod never needs.
    from kubernetes.config import load_kube_config_from_dict

    if lacking := [key for key in _NEEDED if not stored.get(key)]:
        raise InvalidInput(
            f"the oidc auth-provider has no '{lacking[0]}'; log in with kubectl first"
        )
    config = {"client-secret": ""} | stored
    config["idp-issuer-url"] = config["idp-issuer-url"].rstrip("/")
    # Given no CA, the loader would not verify the issuer at all.
    system = ssl.get_default_verify_paths().cafile or ""
    config["idp-certificate-authority"] = str(
        file.parent / (stored.get("idp-certificate-authority") or system)
    )
    # An issuer takes a refresh token once, so none is spent whose successor could not be saved.
    if not os.access(file.parent, os.W_OK):
        config.pop("refresh-token", None)
    before, loaded = dict(config), Configuration()
    user = {"auth-provider": {"name": "oidc", "config": config}}
    document = {
        "current-context": "",
        "contexts": [{"name": "", "context": {"cluster": "", "user": "oidc"}}],
        "clusters": [{"name": "", "cluster": {}}],
        "users": [{"name": "oidc", "user": user}],
    }
    try:
        load_kube_config_from_dict(document, client_configuration=loaded, persist_config=False)
    except Exception as error:  # Its text can quote a token.
        if config == before:
            raise ClusterError(
                f"the OIDC token cannot be refreshed ({type(error).__name__}); log in again, and "
                f"let this user write to {file.parent}"
            ) from None
    if fresh := {before[key]: value for key, value in config.items() if value != before[key]}:
        _save(file, fresh)
    return config["id-token"]


def _save(file: Path, fresh: dict[str, str]) -> None:
    """Each token replaces its predecessor in the text, so that all else stays as it is."""
    try:
        text = file.read_bytes()
        for old, new in fresh.items():
            text = text.replace(old.encode(), new.encode())
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as copy:
            copy.write(text)
        shutil.copymode(file, copy.name)
        os.replace(copy.name, file)
    except OSError as error:
        raise InvalidInput(f"cannot save its new tokens: {error.strerror}; log in again") from None
