"""Asking API servers whether they serve."""

import os
import re
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from protodns.config.bootstrap import ApiSettings
from protodns.config.files import read_text
from protodns.health.probing import probe_all
from protodns.health.results import Health, ProbeResult
from protodns.model.errors import InvalidInput
from protodns.model.values import PLACEHOLDERS
from protodns.net.exchange import Url, connect, exchange, parse_url, tls_context

if TYPE_CHECKING:
    import ssl

MAX_TOKEN_BYTES = 1 << 16

_HEALTH_OF_STATUS = {200: Health.READY, 401: Health.ALIVE, 403: Health.ALIVE, 429: Health.ALIVE}


class _Credentials(Struct, frozen=True):
    # The identity of each file as it was read.
    stamps: list[tuple[int, ...]]
    tls: "ssl.SSLContext"
    headers: dict[str, str]


class ApiProber:
    def __init__(self, api: ApiSettings, server_name: str, own: Collection[str] = ()) -> None:
        self._api = api
        self._server_name = server_name.removesuffix(".")
        self._own = own
        self._local = None
        if api.local_health_url:
            self._local = parse_url(api.local_health_url, "bootstrap.api.localHealthUrl")
        self._lock = threading.Lock()
        self._credentials: _Credentials | None = None

    def probe(self, addresses: Collection[str]) -> dict[str, ProbeResult]:
        results = dict.fromkeys(addresses, ProbeResult(Health.DEAD, "a placeholder"))
        real = [address for address in results if address not in PLACEHOLDERS]
        if self._api.health_check == "none":
            return results | dict.fromkeys(real, ProbeResult(Health.READY, "not checked"))
        return results | probe_all(real, self._examine)

    def _examine(self, address: str, deadline: float) -> ProbeResult:
        if self._local and address in self._own:
            return self._ask(self._local, deadline)
        if self._api.health_check == "tcp":
            connect(address, self._api.port, deadline).close()
            return ProbeResult(Health.READY, "the port is open")
        return self._ask(Url(True, address, self._api.port, "/readyz"), deadline)

    def _ask(self, url: Url, deadline: float) -> ProbeResult:
        if url.secure:
            ours = self._current_credentials()
            status, _ = exchange(
                "GET",
                url,
                deadline,
                headers=ours.headers,
                tls=ours.tls,
                server_name=self._server_name,
            )
        else:
            status, _ = exchange("GET", url, deadline)
        health = _HEALTH_OF_STATUS.get(status, Health.DEAD)
        return ProbeResult(health, f"{url.path or '/'} answered {status}")

    def _current_credentials(self) -> _Credentials:
        api = self._api
        paths = (api.ca_file, api.cert_file, api.key_file, api.token_file)
        stamps = [_stamp(path) for path in paths if path]
        with self._lock:
            if self._credentials is None or self._credentials.stamps != stamps:
                self._credentials = _Credentials(stamps, _context(api), _headers(api))
            return self._credentials


def _context(api: ApiSettings) -> "ssl.SSLContext":
    import ssl

    if api.ca_file:
        return tls_context(api.ca_file, api.cert_file, api.key_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _headers(api: ApiSettings) -> dict[str, str]:
    if not (api.ca_file and api.token_file):
        return {}
    token = read_text(api.token_file, MAX_TOKEN_BYTES).strip()
    if not re.fullmatch("[!-~]+", token):
        raise InvalidInput(f"{api.token_file} is not a token; put the token alone on one line")
    return {"Authorization": f"Bearer {token}"}


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()  # Reading it will tell why.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
