"""Requests to the Cloud DNS API: the credentials, and what its errors mean."""

import json
import os
import re
import time
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, urlsplit

import google.auth
import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, RefreshError, TransportError
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud.dns import Client
from google.oauth2 import service_account

from protodns.model.text import printable
from protodns.model.values import parse_ip
from protodns.providers.clouddns import CloudDnsSettings
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    ZoneFull,
)
from protodns.providers.limiter import Limiter, shared_limiter
from protodns.providers.sessions import credentials_text, variable
from protodns.service.http import timed_session

_SCOPES = ("https://www.googleapis.com/auth/ndev.clouddns.readwrite",)
_METADATA_TIMEOUT = 2.0
_MISSING = (
    "no Google credentials were found; set credentialsFile or GOOGLE_APPLICATION_CREDENTIALS to "
    "a key file, or give this machine or pod a service account"
)
_ENDPOINT = "https://dns.googleapis.com"
_RATE_REASONS = {"rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"}
_BATCH_ENTRY = re.compile(r"\b(additions|deletions)\[([0-9]{1,6})\]")
_NAME = re.compile(r"[a-z0-9_*.-]+\.")
_MAX_MESSAGE = 400


class _Unreachable(Exception):
    """google-auth retries on its own errors, so raising this one stops the retries."""


def key_text(settings: CloudDnsSettings) -> str:
    """The key file as it is now, or nothing if none is named."""
    path = _key_path(settings)
    if not path:
        return ""
    text = credentials_text(path)
    if not text.strip():
        raise Denied(f"{path} is empty; save the service account's JSON key in it")
    return text


def find_credentials(settings: CloudDnsSettings, key: str) -> tuple[Any, str]:
    """The credentials, and the project that they belong to if they name one."""
    if not settings.project:
        variable("GOOGLE_CLOUD_PROJECT")
    if key:
        return _from_key(key, _key_path(settings))
    if _is_loopback(settings.endpoint_url):
        return AnonymousCredentials(), ""
    variable("GOOGLE_APPLICATION_CREDENTIALS")
    try:
        credentials, project = google.auth.default(scopes=_SCOPES, request=_ask_once)
    except (GoogleAuthError, _Unreachable):
        raise Denied(_MISSING) from None
    return credentials, project or ""


def _key_path(settings: CloudDnsSettings) -> str:
    return settings.credentials_file or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", "")


def _from_key(key: str, path: str) -> tuple[Any, str]:
    try:
        info = json.loads(key)
        if info["type"] == "service_account":
            load = service_account.Credentials.from_service_account_info
            return load(info, scopes=_SCOPES), info.get("project_id", "")
        credentials, project = google.auth.load_credentials_from_dict(info, request=_ask_once)
        return google.auth.credentials.with_scopes_if_required(credentials, _SCOPES), project or ""
    except _Unreachable:
        raise Unavailable(f"a service that {path} names gave no answer; check the route") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, GoogleAuthError):
        # The library's own messages can quote the key.
        raise Denied(
            f"{path} is not a Google credentials file; save the JSON key again, unedited"
        ) from None


def _ask_once(url: str, **options: Any) -> Any:
    """One short attempt. Outside Google Cloud, google-auth would retry for ten seconds."""
    try:
        return Request()(url, **options | {"timeout": _METADATA_TIMEOUT})
    except TransportError:
        raise _Unreachable from None


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        raise Denied("endpointUrl is not a URL; write it like https://HOST:PORT") from None
    return host in ("localhost", "::1") or (parse_ip(host) or "").startswith("127.")


class Session:
    """Requests that are made with one key."""

    def __init__(self, settings: CloudDnsSettings, key: str) -> None:
        credentials, own_project = find_credentials(settings, key)
        project = settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT") or own_project
        if not project:
            raise Denied("the Google credentials name no project; set the provider's 'project'")
        self.limiter: Limiter = shared_limiter(
            (settings.type, settings.endpoint_url, project), settings.rate_limit
        )
        self._project = project
        self._timeout = settings.timeout
        for_tokens = Request(timed_session(requests.Session()))
        http = AuthorizedSession(credentials, max_refresh_attempts=1, auth_request=for_tokens)
        self._http = timed_session(http)
        options = {"api_endpoint": settings.endpoint_url.rstrip("/") or _ENDPOINT}
        client = Client(project, credentials, self._http, client_options=options)
        # The SDK's classes show neither a zone's visibility nor a routing policy, cannot list a
        # single name, and take no timeout. Its connection gives the API's own JSON.
        self._send = client._connection.api_request

    def get(self, path: str, query: dict[str, str], *, urgent: bool) -> dict[str, Any]:
        with self.limiter.reading(urgent=urgent):
            return self._request("GET", path, query, None)

    def post(self, path: str, body: dict[str, list[dict[str, Any]]]) -> None:
        with self.limiter.writing(0):
            self._request("POST", path, {}, body)

    def close(self) -> None:
        self._http.close()

    def _request(
        self, method: str, path: str, query: dict[str, str], body: dict[str, Any] | None
    ) -> dict[str, Any]:
        deadline = time.monotonic() + self._timeout
        try:
            reply = self._send(
                method=method,
                path=f"/projects/{quote(self._project, safe=':')}/managedZones{path}",
                query_params=query,
                data=body,
                timeout=self._timeout,
            )
        except GoogleAPICallError as error:
            raise self._explain(error, body) from None
        except (requests.RequestException, TransportError, ValueError) as error:
            if isinstance(error, requests.Timeout) or time.monotonic() >= deadline:
                raise Unavailable(
                    f"Cloud DNS did not answer within {self._timeout:g} s; check the route to it"
                ) from None
            raise Unavailable(
                f"no usable answer came from Cloud DNS ({type(error).__name__}); "
                "check the route to it, and endpointUrl if it is set"
            ) from None
        except GoogleAuthError as error:
            if isinstance(error, RefreshError) and error.retryable:
                raise Unavailable("Google's token service failed; it is tried again") from None
            raise Denied(
                "Google gave no access token for the credentials; check that the key or service "
                "account still exists, and that this host's clock is right"
            ) from None
        if not isinstance(reply, dict):
            raise Unavailable("the answer was not Cloud DNS's; check endpointUrl and any proxy")
        return reply

    def _explain(self, error: Any, body: dict[str, Any] | None) -> ProviderError:
        status = error.response.status_code
        reasons = {entry.get("reason") for entry in error.errors if isinstance(entry, dict)}
        said = printable(str(error.message).partition(": ")[2][:_MAX_MESSAGE]).rstrip(".")
        message = f"Cloud DNS answered {status}: {said}"
        if status == 429 or reasons & _RATE_REASONS:
            return Throttled(f"{message}; lower rateLimit if this goes on")
        if status >= 500 or status == 408:
            return Unavailable(f"{message}; it is tried again")
        # A 404 is for a record that is gone, unless it names a parameter: the zone or the project.
        if body and not (status == 404 and "parameters." in said):
            names = _blamed(said, body)
            if status in (404, 409, 412) or "cnameResourceRecordSetConflict" in reasons:
                return Conflict(message, names)
            if "quotaExceeded" in reasons:
                is_full = re.search("rrsetsPerManagedZone|record sets per managed zone", said)
                refusal = ZoneFull if is_full else Rejected
                return refusal(f"{message}; remove records or have the quota raised", names)
            if status in (400, 413):
                return Rejected(f"{message}; correct the record", names)
        if status in (401, 403):
            return Denied(
                f"{message}; check that the credentials are valid and hold roles/dns.admin, or "
                f"its record permissions, in project {printable(self._project)}"
            )
        return Denied(f"{message}; check the project {printable(self._project)} and its zones")


def _blamed(message: str, body: dict[str, Any]) -> Collection[str]:
    """The names that an error refers to, by their index in the request or by name."""
    placed = {
        body[side][int(index)]["name"]
        for side, index in _BATCH_ENTRY.findall(message)
        if int(index) < len(body[side])
    }
    sent = {record["name"] for side in body.values() for record in side}
    return {name.lower() for name in placed or sent.intersection(_NAME.findall(message))}
