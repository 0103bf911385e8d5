"""Calls to the API server: each has a deadline, and each failure names its cause and fix."""

import logging
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Struct
from urllib3 import BaseHTTPResponse, PoolManager, Timeout, exceptions

from protodns import __version__
from protodns.controller.kube.access import REREAD_AFTER, Access, load_access
from protodns.controller.kube.kubeconfig import ClusterError
from protodns.model.errors import InvalidInput, ProtodnsError

T = TypeVar("T")

log = logging.getLogger(__name__)

DEADLINE = 10.0
_CONNECT_DEADLINE = 5.0
# That of credentials which have just failed, so that each failure does not run a plugin.
_MIN_LIFETIME = 1.0
_THROTTLE_RETRIES = 4
_THROTTLE_PAUSE = 1.0
_READ_SIZE = 1 << 18
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH"}
_TRANSPORT_ERRORS = (exceptions.HTTPError, OSError)
_TLS_DISCONNECTS = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)


class Resource(Struct, frozen=True):
    """A collection, in one namespace or in all."""

    group: str
    version: str
    plural: str
    namespace: str = ""

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def path(self) -> str:
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"/{'apis' if self.group else 'api'}/{self.api_version}{scope}/{self.plural}"

    def __str__(self) -> str:
        name = f"{self.plural}.{self.group}".rstrip(".")
        return f"{name} in namespace {self.namespace}" if self.namespace else name


class Status(Struct):
    """The body of the API server's error responses."""

    code: int = 500
    message: str = ""


class Client:
    """Safe to share between threads."""

    def __init__(self, kubeconfig: Path | None, *, server: str = "") -> None:
        """Raises for an unusable kubeconfig. A failing exec plugin is retried on later calls.

        `server` replaces the address that the kubeconfig or the pod gives.
        """
        self._server = server
        self._kubeconfig = kubeconfig
        self._lock = threading.Lock()
        self._access: Access | None = None
        self._loaded_at = self._lifetime = 0.0
        # Why the last reload failed, if it did.
        self._reload_failure = ""
        self._watches: dict[BaseHTTPResponse, Resource] = {}
        with suppress(ClusterError):
            self._current_access()

    def call(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        *,
        into: type[T],
        body: object = None,
        query: dict[str, str] | None = None,
        deadline: float = DEADLINE,
    ) -> T:
        """`verb` is RBAC's word for the call. `name` may end in a subresource."""
        path = f"{resource.path}/{name}" if name else resource.path
        subresource = name.partition("/")[2]
        what = f"the {subresource} of {resource}" if subresource else str(resource)
        target = f"{path}?{urlencode(query)}" if query else path
        return _decode(self._send(verb, what, target, body, deadline), into, what)

    def discover(self, path: str, into: type[T]) -> T:
        return _decode(self._send("get", path, path, None, DEADLINE), into, path)

    @contextmanager
    def watch(
        self, resource: Resource, query: dict[str, str], deadline: float
    ) -> Iterator[Iterator[list[bytes]]]:
        """The stream's lines, in the groups in which they arrive."""
        target = f"{resource.path}?{urlencode({**query, 'watch': 'true'})}"
        response = self._send("watch", str(resource), target, None, deadline)
        self._watches[response] = resource
        try:
            yield self._lines(response)
        finally:
            del self._watches[response]
            response.close()
            response.release_conn()

    def break_watch(self, resource: Resource) -> None:
        for response in [r for r, watched in self._watches.copy().items() if watched == resource]:
            # It may just have ended by itself.
            with suppress(OSError, RuntimeError, ValueError):
                response.shutdown()

    def _lines(self, response: BaseHTTPResponse) -> Iterator[list[bytes]]:
        rest = b""
        try:
            for data in response.stream(_READ_SIZE):
                *lines, rest = (rest + data).split(b"\n")
                if lines:
                    yield lines
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from None

    def _send(
        self, verb: str, what: str, target: str, body: object, deadline: float
    ) -> BaseHTTPResponse:
        access = self._current_access()
        response = self._request(access, verb, target, body, deadline)
        if response.status == 401:
            self._lifetime = _MIN_LIFETIME
            if (fresh := self._current_access()) is not access:
                response = self._request(fresh, verb, target, body, deadline)
        # A busy or starting server answers 429. Callers with short deadlines retry by themselves.
        for _ in range(_THROTTLE_RETRIES if deadline >= DEADLINE else 0):
            if response.status != 429:
                break
            time.sleep(_THROTTLE_PAUSE)
            response = self._request(self._current_access(), verb, target, body, deadline)
        if response.status >= 300:
            if response.status == 401 and (failure := self._reload_failure):
                raise ClusterError(f"the cluster's credentials have run out (401): {failure}", 401)
            raise _status_error(response, verb, what, access)
        return response

    def _request(
        self, access: Access, verb: str, target: str, body: object, deadline: float
    ) -> BaseHTTPResponse:
        headers = access.headers | {"User-Agent": f"protodns/{__version__}"}
        if body is not None:
            form = "merge-patch+json" if verb == "patch" else "json"
            headers["Content-Type"] = f"application/{form}"
        if verb == "list" and access.compresses:
            # Uncompressed, a page takes hundreds of reads, and each has to wait for the GIL.
            headers["Accept-Encoding"] = "gzip"
        pool = access.watch_pool if verb == "watch" else access.pool
        try:
            response = pool.request(
                _METHODS.get(verb, "GET"),
                access.server + target,
                headers=headers,
                body=None if body is None else msgspec.json.encode(body),
                timeout=Timeout(connect=min(_CONNECT_DEADLINE, deadline), read=deadline),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            if verb != "watch" or response.status >= 300:
                response.read(cache_content=True)
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from None
        return response

    def _current_access(self) -> Access:
        with self._lock:
            known = self._access
            if known and time.monotonic() < self._loaded_at + self._lifetime:
                return known
            try:
                context = known.context if known else None
                known = self._access = load_access(self._kubeconfig, context, self._server)
                self._reload_failure, self._lifetime = "", known.lifetime
            except ProtodnsError as error:
                if known is None:
                    if isinstance(error, InvalidInput) and self._loaded_at:
                        raise ClusterError(str(error)) from None
                    raise
                log.warning("keeping the old cluster credentials: %s", error)
                self._reload_failure, self._lifetime = str(error), min(known.lifetime, REREAD_AFTER)
            finally:
                self._loaded_at = time.monotonic()
            return known

    def _unreachable(self, error: Exception) -> ClusterError:
        access = self._access
        assert access
        # The pool's other connections are likely dead too, and a certificate may have rotated.
        access.pool.clear()
        access.watch_pool.clear()
        if isinstance(error, exceptions.SSLError):
            self._lifetime = _MIN_LIFETIME
            # A dropped connection raises a TLS error too.
            if not any(isinstance(cause, _TLS_DISCONNECTS) for cause in error.args):
                return ClusterError(
                    f"TLS with the API server at {access.server} failed: {error}; "
                    f"check the CA and the client certificate of {access.origin}"
                )
        if type(access.pool) is not PoolManager:
            return ClusterError(
                f"cannot reach the API server at {access.server} through the proxy: "
                f"{_cause(error)}; check proxy-url, or HTTPS_PROXY and NO_PROXY, and its password"
            )
        return ClusterError(
            f"cannot reach the API server at {access.server}: {_cause(error)}; "
            f"check that it runs and that {access.origin} has its address"
        )


def _decode(response: BaseHTTPResponse, into: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(response.data, type=into)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ClusterError(
            f"the answer for {what} is not what a Kubernetes API server sends; "
            "check the server's address and any proxy before it"
        ) from None


def _cause(error: BaseException) -> str:
    if isinstance(error.__cause__, OSError) and error.__cause__.strerror:
        return error.__cause__.strerror
    if isinstance(error, exceptions.TimeoutError | TimeoutError):
        return "no answer in time"
    if isinstance(error, exceptions.LocationValueError):
        return "that is not a URL"
    return "the connection broke"


def _status_error(response: BaseHTTPResponse, verb: str, what: str, access: Access) -> ClusterError:
    code = response.status
    try:
        detail = msgspec.json.decode(response.data, type=Status).message[:300]
    except (msgspec.DecodeError, UnicodeDecodeError):
        detail = response.reason or ""
    if code == 401:
        message = (
            f"the API server at {access.server} does not accept the credentials of "
            f"{access.origin} (401); renew the token or certificate"
        )
    elif code == 403:
        message = f"may not {verb} {what} (403: {detail}); grant the verb '{verb}' on it in RBAC"
    else:
        message = f"cannot {verb} {what}: the API server answered {code}, {detail}"
    return ClusterError(message, code)
