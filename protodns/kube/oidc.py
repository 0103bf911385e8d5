"""The `oidc` auth provider: an ID token that is refreshed, and saved for kubectl and the next run.

Many issuers accept a refresh token only once, so its successor must never be lost.
"""

import base64
import json
import os
import re
import ssl
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from urllib3 import Retry, exceptions

from protodns.kube.errors import ClusterError
from protodns.kube.kubeconfig import Cluster, Selection, warn_once
from protodns.kube.saving import check_writable, one_writer, read_provider, save_provider
from protodns.kube.transport import basic_credentials, new_pool, tls_context
from protodns.model.errors import InvalidInput
from protodns.net.deadline import bind_pools

_DEADLINE = 10.0
_MAX_REPLY = 1 << 20
# A token this close to its expiry counts as expired.
_MARGIN = 10.0
_LOG_IN = "log in again, and put the new tokens in the kubeconfig"
_AUTHORITY = "idp-certificate-authority"

# Tokens that could not be saved, by the refresh token that the file still holds.
_unsaved: dict[str, dict[str, str]] = {}


def id_token(chosen: Selection, config: Mapping[str, str]) -> tuple[str, float]:
    """A token, and the seconds for which it can be used."""
    for key in ("idp-issuer-url", "client-id"):
        if not config.get(key):
            raise InvalidInput(f"the oidc auth-provider has no '{key}'; add it to its config")
    if _time_left(config) <= 0:
        with one_writer(chosen.user_file):
            config = _renew(chosen)
        if _time_left(config) <= -_MARGIN:
            raise ClusterError(
                "the OIDC issuer gave no current ID token; check this host's clock, or log in "
                "again with the scope 'openid'"
            )
    return config["id-token"], max(1.0, _time_left(config))


def _renew(chosen: Selection) -> Mapping[str, str]:
    path, name = chosen.user_file, chosen.user_name
    # Another process may have refreshed it while we waited.
    stored = read_provider(path, name)
    spent = stored.get("refresh-token", "")
    tokens = _unsaved.get(spent, {})
    if _time_left(stored | tokens) <= 0:
        if not spent:
            raise ClusterError(f"the id-token in {path} has expired; {_LOG_IN}")
        if not tokens:
            check_writable(path)
        tokens = tokens | _refresh(stored | tokens, str(path.parent))
    if tokens:
        _unsaved[spent] = tokens
        try:
            save_provider(path, name, tokens)
            del _unsaved[spent]
        except (ClusterError, InvalidInput) as error:
            warn_once(f"the refreshed tokens are kept in memory until they can be saved: {error}")
    return stored | tokens


def _time_left(config: Mapping[str, str]) -> float:
    if not (token := config.get("id-token")):
        return -_MARGIN
    try:
        _, claims, _ = token.split(".")
        expiry = json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", 0)
        return float(expiry) - _MARGIN - time.time()
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
        raise InvalidInput(f"the oidc id-token is not a JWT; {_LOG_IN}") from None


def _refresh(config: Mapping[str, str], directory: str) -> dict[str, str]:
    authority = config.get(_AUTHORITY, "")
    # kubectl looks for this one file in the working directory.
    if authority and not os.path.exists(authority):
        authority = os.path.join(directory, authority)
    data = config.get(f"{_AUTHORITY}-data", "")
    context = tls_context(Cluster(certificate_authority=authority, certificate_authority_data=data))
    discovery = config.get("idp-issuer-url", "").rstrip("/") + "/.well-known/openid-configuration"
    status, reply = _ask(discovery, context)
    if status != 200 or not isinstance(endpoint := reply.get("token_endpoint"), str):
        raise ClusterError(
            f"the OIDC issuer names no token endpoint (status {status}); check idp-issuer-url"
        )
    client, secret = config.get("client-id", ""), config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    # Issuers differ in where they want the client's secret, so client-go tries both.
    in_header = basic_credentials(quote_plus(client), quote_plus(secret))
    status, reply = _ask(endpoint, context, form, {"Authorization": in_header})
    if status != 200 or reply.get("error"):
        form |= {"client_id": client} | ({"client_secret": secret} if secret else {})
        status, reply = _ask(endpoint, context, form)
    if status != 200 or reply.get("error"):
        # Only the code is shown. The description may quote the token.
        code = re.fullmatch("[a-z]+(_[a-z]+){1,3}", str(reply.get("error")))
        raise ClusterError(
            f"the OIDC issuer refused the refresh-token ({code[0] if code else status}); {_LOG_IN}"
        )
    found = {"id-token": reply.get("id_token"), "refresh-token": reply.get("refresh_token")}
    return {key: value for key, value in found.items() if value and isinstance(value, str)}


def _ask(
    url: str,
    context: ssl.SSLContext,
    form: dict[str, str] | None = None,
    headers: dict[str, str] | None = None,
) -> tuple[int, dict[str, Any]]:
    headers = {"Accept": "application/json", **(headers or {})}
    if form:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        with bind_pools(new_pool(Cluster(server=url), context)) as pool:
            response = pool.request(
                "POST" if form else "GET",
                url,
                body=urlencode(form) if form else None,
                headers=headers,
                timeout=_DEADLINE,
                # Only discovery follows redirects: it carries no secret.
                retries=False if form else Retry(connect=0, read=0, other=0, redirect=5),
                preload_content=False,
            )
            body = response.read(_MAX_REPLY)
            response.close()
    except (exceptions.HTTPError, OSError) as error:
        cause = type(getattr(error, "reason", None) or error).__name__
        raise ClusterError(
            f"cannot reach the OIDC issuer ({cause}); check idp-issuer-url and {_AUTHORITY}"
        ) from None
    try:
        reply = json.loads(body)
    except (ValueError, RecursionError):
        reply = None
    return response.status, reply if isinstance(reply, dict) else {}
