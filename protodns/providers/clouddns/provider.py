"""The Cloud DNS provider. Deletions must match exactly, which gives compare-and-swap."""

import json
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import google.auth
import msgspec
import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, RefreshError, TransportError
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud.dns import Client
from google.oauth2 import service_account
from msgspec import Struct

from protodns.model.names import read_name
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.text import printable
from protodns.model.values import parse_ip, read_values
from protodns.model.zonespec import parse_zone_spec
from protodns.providers.base import SessionProvider, credentials_text, variable
from protodns.providers.clouddns import CloudDnsSettings
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    Unsupported,
    ZoneFull,
    excerpt,
    no_answer,
)
from protodns.providers.limiter import URGENT_NAMES, all_pages, shared_limiter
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
_PAGE_SIZE = {"maxResults": "1000"}


class _ManagedZone(Struct, rename="camel"):
    name: str
    dns_name: str
    id: str = ""
    visibility: str = "public"
    name_servers: tuple[str, ...] = ()
    forwarding_config: object = None
    peering_config: object = None
    service_directory_config: object = None
    reverse_lookup_config: object = None

    @property
    def serves_own_records(self) -> bool:
        relays = self.forwarding_config, self.peering_config
        generated = self.service_directory_config, self.reverse_lookup_config
        return all(config is None for config in relays + generated)


class _RRSet(Struct, rename="camel"):
    name: str
    type: str
    ttl: int = 0
    rrdatas: tuple[str, ...] = ()
    routing_policy: object = None


T = TypeVar("T", _ManagedZone, _RRSet)


class _Unreachable(Exception):
    """google-auth retries on its own errors, so raising this one stops the retries."""


def _key_text(settings: CloudDnsSettings) -> str:
    """The key file as it is now, or nothing if none is named."""
    path = _key_path(settings)
    if not path:
        return ""
    text = credentials_text(path)
    if not text.strip():
        raise Denied(f"{path} is empty; save the service account's JSON key in it")
    return text


def _find_credentials(settings: CloudDnsSettings, key: str) -> tuple[Any, str]:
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


class _Session:
    """Requests that are made with one key."""

    def __init__(self, settings: CloudDnsSettings, key: str) -> None:
        credentials, own_project = _find_credentials(settings, key)
        project = settings.project or os.environ.get("GOOGLE_CLOUD_PROJECT") or own_project
        if not project:
            raise Denied("the Google credentials name no project; set the provider's 'project'")
        self.limiter = shared_limiter(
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

    def close(self) -> None:
        self._http.close()

    def request(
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
            is_late = isinstance(error, requests.Timeout) or time.monotonic() >= deadline
            raise no_answer("Cloud DNS", error, waited=self._timeout if is_late else 0) from None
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
        said = excerpt(str(error.message).partition(": ")[2]).rstrip(".")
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


class CloudDnsProvider(SessionProvider[CloudDnsSettings, str, _Session]):
    capabilities = CloudDnsSettings.capabilities

    def __init__(self, settings: CloudDnsSettings) -> None:
        super().__init__(settings, _key_text, _Session)

    def zones(self) -> list[Zone]:
        # The API takes a zone's name or its number. kops' flags give the number.
        by_id = [spec for spec in map(parse_zone_spec, self._settings.zones) if spec.id]
        zones = []
        for found in self._list("", "managedZones", _ManagedZone, {}, urgent=True):
            visibility = found.visibility.lower()
            if found.serves_own_records and self._settings.visibility in ("any", visibility):
                is_numbered = any(spec.matches_id(found.id) for spec in by_id)
                zone_id = found.id if is_numbered else found.name
                view = "internal" if visibility == "private" else self._settings.view
                zones.append(Zone(self.name, zone_id, read_name(found.dns_name), view))
                if visibility == "public" and not self._settings.endpoint_url:
                    self._nameservers[zone_id] = found.name_servers
        return zones

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        return self._read(zone, {}, urgent=False)

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        urgent = len(names) <= URGENT_NAMES
        return [
            record
            for name in sorted(set(names))
            for record in self._read(zone, {"name": name}, urgent=urgent)
        ]

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        # Cloud DNS has no preconditions, so an unchanged set is deleted and added again.
        body = {
            "deletions": [_to_api(record) for change in changes for record in change.old],
            "additions": [_to_api(record) for change in changes for record in change.new],
        }
        if any(body.values()):
            session = self.session()
            with session.limiter.writing(0):
                session.request("POST", f"/{quote(zone.id, safe='')}/changes", {}, body)

    def cost(self, change: Change) -> tuple[int, ...]:
        size = sum(len(value) for record in change.old + change.new for value in record.values)
        return len(change.new), len(change.old), size

    def wait_turn(self, changes: Sequence[Change], *, urgent: bool) -> None:
        if self._current:
            self._current.limiter.wait_turn(0, urgent=urgent)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        if record.type == "CNAME" and record.name == zone.name:
            raise Unsupported("a CNAME cannot stand at a zone's apex; give it addresses instead")
        if record.type == "NS" and record.name.startswith("*."):
            raise Unsupported("Cloud DNS has no wildcard NS records; delegate a plain name")
        return record

    def _read(self, zone: Zone, query: dict[str, str], *, urgent: bool) -> list[RecordSet]:
        path = f"/{quote(zone.id, safe='')}/rrsets"
        return [_record(found) for found in self._list(path, "rrsets", _RRSet, query, urgent)]

    def _list(
        self, path: str, field: str, item: type[T], query: dict[str, str], urgent: bool
    ) -> Iterator[T]:
        def read_page(start: dict[str, str]) -> tuple[list[T], dict[str, str]]:
            session = self.session()
            get = partial(session.request, "GET", path, query | start | _PAGE_SIZE, None)
            page = session.limiter.read(get, urgent=urgent)
            following = {"pageToken": str(token)} if (token := page.get("nextPageToken")) else {}
            try:
                # An empty page may omit its list. Trust that only if it has Cloud DNS's `kind`
                # field, or any JSON object would read as an empty zone.
                entries = page.get(field, []) if "kind" in page else page[field]
                return [msgspec.convert(entry, item) for entry in entries], following
            except (msgspec.ValidationError, KeyError, TypeError):
                raise Unavailable(
                    f"the list of {field} was not in Cloud DNS's format; check endpointUrl"
                ) from None

        return all_pages(read_page, {})


def _record(found: _RRSet) -> RecordSet:
    values = read_values(found.type, found.rrdatas)
    return RecordSet(
        read_name(found.name),
        found.type,
        found.ttl,
        values,
        routed=found.routing_policy is not None,
        native=None if found.rrdatas == values else found.rrdatas,
    )


def _to_api(record: RecordSet) -> dict[str, Any]:
    """A deletion must match exactly, so a set goes back in the form that it came in."""
    rrdatas = record.values
    if isinstance(record.native, tuple) and read_values(record.type, record.native) == rrdatas:
        rrdatas = record.native
    return {"name": record.name, "type": record.type, "ttl": record.ttl, "rrdatas": list(rrdatas)}
