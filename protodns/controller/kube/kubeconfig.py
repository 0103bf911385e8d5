"""The cluster and the user that kubeconfig files or the pod give, by client-go's rules.

The `kubernetes` package's loader takes the last file's `current-context`, where kubectl takes the
first. It also drops `as`, writes keys to disk, quotes secrets in its errors, and goes on with no
credentials if a plugin fails. So it only refreshes OIDC tokens, in `plugins`.
"""

import base64
import functools
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import quoted
from protodns.model.values import bracketed
from protodns.service.http import MAX_PEM_BYTES

log = logging.getLogger(__name__)
MAX_KUBECONFIG_BYTES = 16 << 20
_PATH_FIELDS = ("certificate_authority", "client_certificate", "client_key", "token_file")
# They only shape kubectl's own commands, or other programs'.
_NO_EFFECT = ("namespace", "extensions")
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_POD = "the pod's service account"


class ClusterError(ProtodnsError):
    """`status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class MissingCrd(ClusterError):
    """The API server answers, but does not serve the kind."""


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """As `suppress`, for the API server's answers with these statuses."""
    try:
        yield
    except ClusterError as error:
        if error.status not in statuses:
            raise


class _Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # The fields hold secrets.


class Extension(_Entry, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Entry, frozen=True, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    def __post_init__(self) -> None:
        has_authority = self.certificate_authority or self.certificate_authority_data
        if self.insecure_skip_tls_verify and has_authority:
            raise ValueError("it has both a CA and 'insecure-skip-tls-verify'; remove one")

    def authority(self) -> str | None:
        path, data = self.certificate_authority, self.certificate_authority_data
        return _pem(path, data, "certificate-authority") if path or data else None


class Variable(_Entry, frozen=True):
    name: str
    value: str = ""


class Exec(_Entry, frozen=True, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Entry, frozen=True):
    name: str
    config: dict[str, str] = {}


class User(_Entry, frozen=True, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None

    def __post_init__(self) -> None:
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("it has both a token and a 'username' or 'password'; remove one")
        if self.exec and self.auth_provider:
            raise ValueError("it has both 'exec' and 'auth-provider'; remove one")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("'as-uid', 'as-groups' and 'as-user-extra' need a user; add 'as'")

    def key_pair(self) -> str:
        """Its certificate and key as PEM, or nothing."""
        if not (self.client_certificate or self.client_certificate_data):
            return ""
        if not (self.client_key or self.client_key_data):
            raise InvalidInput("the client certificate has no key; add 'client-key' or its '-data'")
        text = _pem(self.client_certificate, self.client_certificate_data, "client-certificate")
        return f"{text}\n{_pem(self.client_key, self.client_key_data, 'client-key')}"


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""


class Selection(Struct, frozen=True):
    """What one context names. Paths are absolute."""

    # Empty for the service account.
    context: str
    origin: str
    cluster: Cluster
    user: User
    # The file that defines the user. Refreshed tokens are saved there.
    user_file: Path


class _Loader(yaml.SafeLoader):
    """Reads a date as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)

E = TypeVar("E", bound=_Entry)


def own_namespace() -> str:
    """The pod's namespace, or nothing outside a pod."""
    try:
        return (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return ""


def select(kubeconfig: Path | None, context: str | None = None) -> Selection:
    """`context` is that of an earlier selection: a running process must not change clusters."""
    if context == "":
        return _service_account()
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    named = [Path(os.path.expanduser(part)) for part in listed.split(os.pathsep) if part]
    paths = [kubeconfig] if kubeconfig else [path for path in named if os.path.exists(path)]
    origin = os.pathsep.join(map(str, paths or named))
    try:
        documents = [(path.absolute(), _read(path)) for path in paths]
        current = (document.get("current-context") for _, document in documents)
        if context := context or next(filter(None, current), ""):
            chosen, file = _find(documents, "context", context, _Context, origin)
            cluster, _ = _find(documents, "cluster", chosen.cluster, Cluster, origin)
            user = User()
            if chosen.user:
                user, file = _find(documents, "user", chosen.user, User, origin)
            return Selection(context, origin, cluster, user, file)
    except (AttributeError, LookupError, TypeError, RecursionError):
        raise InvalidInput(
            f"{origin} is not a usable kubeconfig; check it with 'kubectl config view'"
        ) from None
    if not kubeconfig and os.environ.get("KUBERNETES_SERVICE_HOST"):
        if os.environ.get("KUBECONFIG"):
            warn_once(f"$KUBECONFIG ({origin}) sets no current-context, so {_POD} is used")
        return _service_account()
    raise InvalidInput(
        f"{origin} has no current-context; choose one with 'kubectl config use-context'"
        if paths
        else f"this is not a pod, and there is no {listed}; "
        "name the cluster's credentials with --kubeconfig"
    )


def _service_account() -> Selection:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    token, authority = _SERVICE_ACCOUNT / "token", _SERVICE_ACCOUNT / "ca.crt"
    if not (host and port and token.is_file() and authority.is_file()):
        raise InvalidInput(
            f"cannot use the service account in {_SERVICE_ACCOUNT}: its token, its CA or the "
            "server's address is missing; set automountServiceAccountToken on the pod, or give "
            "--kubeconfig"
        )
    cluster = Cluster(
        server=f"https://{bracketed(host)}:{port}", certificate_authority=str(authority)
    )
    return Selection("", _POD, cluster, User(token_file=str(token)), token)


def _read(path: Path) -> Any:
    try:
        text = read_text(path, MAX_KUBECONFIG_BYTES)
        # JSON may be indented with tabs, which YAML forbids.
        return (
            json.loads(text)
            if text.lstrip().startswith("{") and "\t" in text
            else yaml.load(text, _Loader)
        ) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InvalidInput(
            f"{where}: this kubeconfig is not valid YAML; fix it, and indent with spaces"
        ) from None


@functools.cache
def warn_once(message: str) -> None:
    """The files are read again every minute."""
    log.warning("%s", message)


def _find(
    documents: list[tuple[Path, Any]], kind: str, name: str, into: type[E], origin: str
) -> tuple[E, Path]:
    label = f"{kind} {quoted(str(name))}"
    for path, document in documents:
        found = [item for item in document.get(f"{kind}s") or () if str(item["name"]) == str(name)]
        if len(found) > 1:
            raise InvalidInput(f"{path} defines the {label} twice; remove or rename one")
        if found:
            return _decode(found[0].get(kind) or {}, into, path, f"{path}, {label}"), path
    raise InvalidInput(f"{origin} has no {label}; add it or use another")


def _decode(fields: dict[str, Any], into: type[E], path: Path, where: str) -> E:
    for key in sorted(map(str, fields.keys() - {*into.__struct_encode_fields__, *_NO_EFFECT})):
        # A slip such as `token:abc` makes a key of a secret.
        shown = quoted(key) if re.fullmatch("[A-Za-z_-]{1,30}", key) else "one field"
        warn_once(f"{where}: {shown} means nothing to kubectl or to protodns; check its spelling")
    try:
        entry = msgspec.convert(_without_nulls(fields), into)
    except msgspec.ValidationError as error:  # It names types and fields, never values.
        fix = "" if error.__cause__ else "; correct it, and put text in quotes"
        raise InvalidInput(f"{where}: {error}{fix}") from None
    paths = {name: text for name in _PATH_FIELDS if (text := getattr(entry, name, ""))}
    return replace(entry, **{name: str(path.parent / text) for name, text in paths.items()})


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in fields.items()
        if value is not None
    }


def _pem(path: str, data: str, field: str) -> str:
    """What a field or its `-data` twin gives."""
    if not data:
        return read_text(path, MAX_PEM_BYTES)
    try:
        return base64.b64decode("".join(data.split()), validate=True).decode("ascii", "ignore")
    except ValueError:
        raise InvalidInput(f"'{field}-data' is not base64; encode the whole PEM file") from None
