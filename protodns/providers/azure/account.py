"""Where the zones are and who we are: from the settings, `azure.json` and the environment."""

import json
import os
import re
from typing import Any

from azure.core.exceptions import AzureError
from azure.identity import (
    ClientSecretCredential,
    CredentialUnavailableError,
    ManagedIdentityCredential,
    WorkloadIdentityCredential,
)
from msgspec import Struct

from protodns.config.files import load_documents
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.providers.azure import AzureSettings
from protodns.providers.base import credentials_text, variable
from protodns.providers.errors import Denied, Unavailable

# Resource Manager and the token service of each cloud, by its name without "Cloud".
_CLOUDS = {
    "azure": ("management.azure.com", "login.microsoftonline.com"),
    "azurepublic": ("management.azure.com", "login.microsoftonline.com"),
    "azurechina": ("management.chinacloudapi.cn", "login.chinacloudapi.cn"),
    "azureusgovernment": ("management.usgovcloudapi.net", "login.microsoftonline.us"),
}
_ENTRA_CODE = re.compile(r"AADSTS[0-9]{4,8}\b")
_SECRET, _WORKLOAD, _MANAGED = "client secret", "workload identity", "managed identity"
_CREDENTIALS: dict[str, Any] = {
    _SECRET: ClientSecretCredential,
    _WORKLOAD: WorkloadIdentityCredential,
    _MANAGED: ManagedIdentityCredential,
}
_FIXES = {
    _SECRET: "check the tenant and the client id, and that the secret is right and current",
    _WORKLOAD: "check the tenant, the client id and the identity's federated credential",
    _MANAGED: "assign one to this machine, or give other credentials in configFile",
}
_LOGINS = (
    "give aadClientId and aadClientSecret in configFile, or set useWorkloadIdentityExtension or "
    "useManagedIdentityExtension to true"
)


class Account(Struct, frozen=True):
    subscription: str
    group: str
    # The host of the cloud's Resource Manager.
    manager: str
    # A key of `_CREDENTIALS`, and the arguments of that class.
    method: str
    login: dict[str, object]

    def __repr__(self) -> str:
        return f"Account({self.subscription}, {self.group}, {self.method})"


def find_account(settings: AzureSettings) -> Account:
    """As the file and the environment are now."""
    path = settings.config_file
    file = _read_file(path) if path else {}
    subscription = settings.subscription_id or _value(file, "subscriptionId")
    group = settings.resource_group or _value(file, "resourceGroup")
    if not (subscription and group):
        missing = "resourceGroup" if subscription else "subscriptionId"
        raise Denied(f"{path} has no {missing}; add it there or to the provider's settings")
    cloud = _value(file, "cloud") or "AzurePublicCloud"
    if not (hosts := _CLOUDS.get(cloud.lower().removesuffix("cloud"))):
        raise Denied(
            f"{path} names the cloud {quoted(cloud)}; "
            "use AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud"
        )
    method = _login_method(file, path)
    login: dict[str, object]
    if method == _MANAGED:
        client = settings.user_assigned_identity_id or _value(file, "userAssignedIdentityID")
        login = {"client_id": client or variable("AZURE_CLIENT_ID") or None}
    else:
        login = _entra_login(file, method, hosts[1])
    return Account(subscription, group, hosts[0], method, login)


def _login_method(file: dict[str, object], path: str) -> str:
    client = _value(file, "aadClientId")
    workload = _value(file, "useWorkloadIdentityExtension").lower() == "true"
    managed = _value(file, "useManagedIdentityExtension").lower() == "true"
    # AKS files can hold a secret of no client, which external-dns passes over.
    if _value(file, "aadClientSecret") and (client or not (workload or managed)):
        return _SECRET
    if workload or managed:
        return _WORKLOAD if workload else _MANAGED
    if unusable := [key for key in file if _is_login(key, file[key])]:
        raise Denied(f"{path}: {quoted(unusable[0])} is blank or not supported; {_LOGINS}")
    if variable("AZURE_CLIENT_SECRET"):
        return _SECRET
    if variable("AZURE_FEDERATED_TOKEN_FILE"):
        return _WORKLOAD
    if client or {"AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_USERNAME"} & os.environ.keys():
        raise Denied(f"Azure's client has no secret, and no other proof is supported; {_LOGINS}")
    return _MANAGED


def _entra_login(file: dict[str, object], method: str, authority: str) -> dict[str, object]:
    host = _value(file, "activeDirectoryAuthorityHost") or os.getenv("AZURE_AUTHORITY_HOST", "")
    login: dict[str, object] = {
        "tenant_id": _value(file, "tenantId") or variable("AZURE_TENANT_ID"),
        "client_id": _value(file, "aadClientId") or variable("AZURE_CLIENT_ID"),
        "authority": host.strip() or authority,
        "disable_instance_discovery": True,
    }
    if not all(login.values()):
        raise Denied(
            f"Azure's {method} needs a tenant and a client id; set tenantId and aadClientId in "
            "configFile, or AZURE_TENANT_ID and AZURE_CLIENT_ID"
        )
    if method == _SECRET:
        login["client_secret"] = _value(file, "aadClientSecret") or variable("AZURE_CLIENT_SECRET")
    elif token_file := variable("AZURE_FEDERATED_TOKEN_FILE"):
        login["token_file_path"] = token_file
    else:
        raise Denied(
            "AZURE_FEDERATED_TOKEN_FILE is not set; label the pod azure.workload.identity/use=true"
        )
    return login


class Credential:
    """The SDK's credential with our errors. Its own can quote a request or a reply."""

    def __init__(self, account: Account, transport: Any) -> None:
        self._method, kind = account.method, _CREDENTIALS[account.method]
        try:
            self._inner = kind(**account.login, transport=transport, retry_total=0)
        except ValueError:
            raise Denied(
                "Azure's tenant id or authority host is malformed; give the tenant's GUID, and "
                "an https:// address"
            ) from None

    def get_token(self, *scopes: str, **options: Any) -> Any:
        refused = f"Azure gave no access token for the {self._method}"
        try:
            return self._inner.get_token(*scopes, **options)
        except (AzureError, ValueError) as error:
            if code := _ENTRA_CODE.search(str(error)):
                raise Denied(f"{refused} ({code[0]}); {_FIXES[self._method]}") from None
            if isinstance(error, CredentialUnavailableError):
                raise Denied(f"{refused}; {_FIXES[self._method]}") from None
            fix = f"check the route to its token service, or {_FIXES[self._method]}"
            raise Unavailable(f"{refused}; {fix}") from None
        except OSError as error:
            fix = "check AZURE_FEDERATED_TOKEN_FILE"
            raise Denied(f"cannot read {error.filename}: {error.strerror}; {fix}") from None


def _value(file: dict[str, object], key: str) -> str:
    found = str(file.get(key.lower()) or "").strip()
    # AKS writes "msi" in place of a client and its secret.
    return "" if found.lower() == "msi" else found


def _is_login(key: str, value: object) -> bool:
    """Whether a key shows that the file was meant to name who we are."""
    if key == "userassignedidentityid":
        return not str(value or "").strip()
    return value != "msi" and bool(re.search("secret|cert|password|^(client|app)_?id", key))


def _read_file(path: str) -> dict[str, object]:
    """external-dns has read it as JSON and as YAML, with keys in any case."""
    text = credentials_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        try:
            document = next(load_documents(text, path), None)
        except InvalidInput:  # Its message could quote the secret.
            document = None
    if not isinstance(document, dict):
        raise Denied(f"{path} is not a JSON object; write it as external-dns's azure.json")
    return {str(key).lower(): item for key, item in document.items()}
