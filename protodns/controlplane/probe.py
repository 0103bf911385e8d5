"""Asking API servers whether they serve."""

import errno
import os
import re
import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from protodns.config.bootstrap import ApiSettings
from protodns.config.files import read_text
from protodns.controlplane.health import Health, ProbeResult
from protodns.model.errors import InvalidInput
from protodns.model.values import PLACEHOLDERS
from protodns.net.exchange import Url, connect, describe, exchange, parse_url, tls_context

if TYPE_CHECKING:
    import ssl

DEADLINE = 2.0
MAX_TOKEN_BYTES = 1 << 16

_GRACE = 0.25  # for a probe that has timed out to say so
_REMOTE_ERRORS = frozenset({errno.EHOSTUNREACH, errno.EHOSTDOWN})
_HEALTH_OF_STATUS = {200: Health.READY, 401: Health.ALIVE, 403: Health.ALIVE, 429: Health.ALIVE}
_NOT_YET_VALID = 9  # X509_V_ERR_CERT_NOT_YET_VALID
_OUR_CERTIFICATE_REFUSED = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")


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
        # A probe that could not even report its timeout says nothing about the server.
        results = dict.fromkeys(addresses, ProbeResult(Health.UNKNOWN, "the probe did not run"))
        deadline = time.monotonic() + DEADLINE

        def examine(address: str) -> None:
            results[address] = self._examine(address, deadline)

        threads = []
        for address in list(results):
            if address in PLACEHOLDERS:
                results[address] = ProbeResult(Health.DEAD, "a placeholder")
            elif self._api.health_check == "none":
                results[address] = ProbeResult(Health.READY, "not checked")
            else:
                thread = threading.Thread(target=examine, args=(address,), daemon=True)
                try:
                    thread.start()
                except RuntimeError:
                    continue
                threads.append(thread)
        for thread in threads:
            thread.join(max(0.0, deadline + _GRACE - time.monotonic()))
        return dict(results)

    def _examine(self, address: str, deadline: float) -> ProbeResult:
        try:
            if self._local and address in self._own:
                return self._ask(self._local, deadline)
            if self._api.health_check == "tcp":
                connect(address, self._api.port, deadline).close()
                return ProbeResult(Health.READY, "the port is open")
            return self._ask(Url(True, address, self._api.port, "/readyz"), deadline)
        except (InvalidInput, ImportError) as error:
            return ProbeResult(Health.UNKNOWN, str(error))
        except OSError as error:
            health = Health.DEAD if _is_the_servers_fault(error) else Health.UNKNOWN
            return ProbeResult(health, describe(error))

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


def _is_the_servers_fault(error: OSError) -> bool:
    if hasattr(error, "reason"):  # Only TLS errors have one, and their errno is no errno.
        # A certificate from the future means that this host's clock is not set yet.
        early = getattr(error, "verify_code", 0) == _NOT_YET_VALID
        return not early and not _OUR_CERTIFICATE_REFUSED.search(error.reason or "")
    return isinstance(error, ConnectionError | TimeoutError) or error.errno in _REMOTE_ERRORS
