"""Asking API servers, and the targets of shared names, whether they serve."""

import errno
import math
import os
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, zip_longest

from msgspec.structs import replace

from protodns.config.bootstrap import ApiSettings
from protodns.config.files import read_text
from protodns.model.clock import Clock
from protodns.model.desired import Check, may_probe, parse_check
from protodns.model.errors import InvalidInput
from protodns.model.values import PLACEHOLDERS, parse_ip
from protodns.service.health import Health, Observation, ProbeResult
from protodns.service.http import (
    Url,
    connect,
    describe,
    exchange,
    parse_url,
    tls_context,
    unverified_context,
)

DEADLINE = 2.0
MAX_TOKEN_BYTES = 1 << 16
PROBES_PER_SECOND = 100
MOST_AT_ONCE = 200
# Among more probes than this, an answer can be late through our own fault.
FEW = 32
FORBIDDEN = ProbeResult(Health.UNKNOWN, "it leads to a loopback, link-local or metadata address")

_GRACE = 0.25  # for a probe that has timed out to say so
_REMOTE_ERRORS = frozenset({errno.EHOSTUNREACH, errno.EHOSTDOWN})
_NOT_YET_VALID = 9  # X509_V_ERR_CERT_NOT_YET_VALID
_OUR_CERTIFICATE_REFUSED = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_HEALTH_OF_STATUS = {200: Health.READY, 401: Health.ALIVE, 403: Health.ALIVE, 429: Health.ALIVE}
_MOST_ADDRESSES = 3  # of one host name
# A failure stands in for the probes that the rate leaves out only once it has come this often.
_CONFIRMED = 3
_OPEN = ProbeResult(Health.READY, "the port is open")
_LATE = ProbeResult(Health.DEAD, describe(TimeoutError()))
# A probe that could not even report its timeout says nothing about the server.
_NOT_RUN = ProbeResult(Health.UNKNOWN, "the probe did not run", is_of_endpoint=True)
_NOT_LOOKED_UP = ProbeResult(Health.UNKNOWN, "its name was not looked up in time")
_UNPROBED = Observation(Health.UNKNOWN, until=-math.inf)
_unverified = cache(unverified_context)
# A check takes a key and a time of `time.monotonic`. Its errors become results.
Examine = Callable[[str, float], ProbeResult]


class NetworkProber:
    """Sends the probes of one check. Each use has its own, so none spends another's rate.

    Beyond the rate, namespaces take turns, and probes left out repeat their last result.
    Within one, the endpoints take turns, and a failure to connect counts for all its
    names. So the loss of a load balancer shows as soon with a thousand names as with one.
    """

    def __init__(self, check: Examine, clock: Clock, namespaces: Collection[set[str]] = ()) -> None:
        """`namespaces` is a live view of the keys of each."""
        self._check, self._clock, self._namespaces = check, clock, namespaces
        # Not held while probes are out, so that no zone's thread waits for another's.
        self._lock = threading.Lock()
        self._tokens, self._refilled_at = float(MOST_AT_ONCE), clock.now()
        self._sent_many = False
        # By key, and by endpoint for whether it takes connections.
        self._seen: dict[str, Observation] = defaultdict(lambda: _UNPROBED)
        # Their answers were late among many probes. That counts only if it is so among few too.
        self._crowded: set[str] = set()

    def probe(self, addresses: Collection[str]) -> dict[str, ProbeResult]:
        """Takes keys. One of which nothing can be said yet is missing from the results."""
        now, keys = self._clock.now(), set(addresses).union(*self._namespaces)
        with self._lock:
            for unwatched in self._seen.keys() - keys.union(map(_endpoint, keys)):
                del self._seen[unwatched]
            self._crowded &= keys
            # A tenant's stream of new targets must leave enough for the next round of all.
            chosen = self._choose(set(addresses), MOST_AT_ONCE // 2 * (len(addresses) < len(keys)))
        found, results = probe_all(chosen, self._check), {}
        with self._lock:
            self._note(found, now)
            for key in addresses:
                seen = self._seen[_endpoint(key)]
                if seen.serves:
                    seen = self._seen[key]
                if seen.probes and (seen.until == now or _stands(seen)):
                    results[key] = ProbeResult(seen.health, seen.detail)
        return results

    def _note(self, found: dict[str, ProbeResult], now: float) -> None:
        self._sent_many, seen = len(found) > FEW, self._seen
        endpoints: dict[str, ProbeResult] = {}
        for key, result in found.items():
            if result.is_of_endpoint or key == _endpoint(key):
                endpoints.setdefault(_endpoint(key), result)
                seen[key] = replace(seen[key], until=now)  # It has had its turn.
                continue
            endpoints[_endpoint(key)] = _OPEN
            if result == _LATE and self._sent_many and not seen[key].dead:
                self._crowded.add(key)
            else:
                self._crowded.discard(key)
                seen[key] = seen[key].followed_by(result, now)
        for endpoint, result in endpoints.items():
            seen[endpoint] = seen[endpoint].followed_by(result, now)

    def _choose(self, keys: set[str], reserve: int) -> list[str]:
        now, seen = self._clock.now(), self._seen
        earned = (now - self._refilled_at) * PROBES_PER_SECOND
        self._tokens, self._refilled_at = min(MOST_AT_ONCE, self._tokens + earned), now
        # Only every other round is small, so that late names slow no others by more than half.
        crowded = keys & self._crowded if self._sent_many else set()

        def urgency(known: str) -> tuple[bool, float]:
            return _stands(seen[known]), seen[known].until

        def in_order(own: Collection[str]) -> list[str]:
            ordered = sorted(sorted(own), key=urgency)
            first = {_endpoint(key): key for key in reversed(ordered)}
            leading = [first[endpoint] for endpoint in sorted(first, key=urgency)]
            # Half of the turns are for keys in doubt, however many endpoints there are.
            late = [key for key in ordered if key in crowded]
            doubted = late or [key for key in ordered if not _stands(seen[key])]
            return list(dict.fromkeys([*_in_turns([leading, doubted]), *ordered]))

        queues = [in_order(own & keys) for own in self._namespaces or [keys] if own & keys]
        queues.sort(key=lambda queue: seen[queue[0]].until)
        most = min(max(0, int(self._tokens) - reserve), FEW if crowded else MOST_AT_ONCE)
        chosen = list(dict.fromkeys(_in_turns(queue[:most] for queue in queues)))[:most]
        self._tokens -= len(chosen)
        return chosen


def _stands(seen: Observation) -> bool:
    return seen.serves or seen.probes >= _CONFIRMED


def _in_turns(queues: Iterable[list[str]]) -> Iterator[str]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))


def _endpoint(key: str) -> str:
    return key.partition(" ")[0]


def probe_all(keys: Collection[str], check: Examine) -> dict[str, ProbeResult]:
    results = dict.fromkeys(keys, _NOT_RUN)
    deadline = time.monotonic() + DEADLINE

    def run(key: str) -> None:
        try:
            results[key] = check(key, deadline)
        except (InvalidInput, ImportError) as error:
            results[key] = ProbeResult(Health.UNKNOWN, str(error))
        except OSError as error:
            results[key] = _result_of(error)

    threads = [threading.Thread(target=run, args=(key,), daemon=True) for key in results]
    for thread in threads:
        with suppress(RuntimeError):  # No thread is left.
            thread.start()
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(0.0, deadline + _GRACE - time.monotonic()))
    return dict(results)


def _result_of(error: OSError) -> ProbeResult:
    health = Health.DEAD if _is_the_servers_fault(error) else Health.UNKNOWN
    return ProbeResult(health, describe(error))


def _is_the_servers_fault(error: OSError) -> bool:
    if hasattr(error, "reason"):  # Only TLS errors have one, and their errno is no errno.
        # A certificate from the future means that this host's clock is not set yet.
        early = getattr(error, "verify_code", 0) == _NOT_YET_VALID
        return not early and not _OUR_CERTIFICATE_REFUSED.search(error.reason or "")
    return isinstance(error, ConnectionError | TimeoutError) or error.errno in _REMOTE_ERRORS


class ApiCheck:
    """Its key is an API server's address, which is thus also its endpoint."""

    def __init__(self, api: ApiSettings, server_name: str, own: Collection[str] = ()) -> None:
        self._api = api
        self._server_name = server_name.removesuffix(".")
        self._own = own
        self._local = None
        if api.local_health_url:
            self._local = parse_url(api.local_health_url, "bootstrap.api.localHealthUrl")

    def __call__(self, address: str, deadline: float) -> ProbeResult:
        api = self._api
        if address in PLACEHOLDERS:
            return ProbeResult(Health.DEAD, "a placeholder")
        if api.health_check == "none":
            return ProbeResult(Health.READY, "not checked")
        if self._local and address in self._own:
            return self._ask(self._local, deadline, api)
        if api.health_check == "tcp":
            connect(address, api.port, deadline).close()
            return _OPEN
        url = Url(True, address, api.port, "/readyz")
        if os.environ.get("KUBERNETES_SERVICE_HOST") and not (api.token_file or api.cert_file):
            import ssl

            account = ApiSettings(ca_file=f"{_ACCOUNT}/ca.crt", token_file=f"{_ACCOUNT}/token")
            # The handshake fails, and so no token is sent, unless the pod's CA signed the server.
            with suppress(InvalidInput, ssl.SSLCertVerificationError):
                found = self._ask(url, deadline, account)
                if found.health is not Health.ALIVE:
                    return found
        return self._ask(url, deadline, api)

    def _ask(self, url: Url, deadline: float, api: ApiSettings) -> ProbeResult:
        """The files are read for each probe, since they may come late, or change."""
        # Connect first: a new host may have no CA file yet, and needs none to see an old one gone.
        with connect(url.host, url.port, deadline) as connection:
            tls, headers = _unverified() if url.secure else None, {}
            if url.secure and api.ca_file:
                tls, headers = tls_context(api.ca_file, api.cert_file, api.key_file), bearer(api)
            name = self._server_name
            status, _ = exchange(
                "GET", url, deadline, headers=headers, tls=tls, named=name, connection=connection
            )
        health = _HEALTH_OF_STATUS.get(status, Health.DEAD)
        return ProbeResult(health, f"{url.path or '/'} answered {status}")


def bearer(api: ApiSettings) -> dict[str, str]:
    if not api.token_file:
        return {}
    token = read_text(api.token_file, MAX_TOKEN_BYTES).strip()
    if not re.fullmatch("[!-~]+", token):
        raise InvalidInput(f"{api.token_file} is not a token; put the token alone on one line")
    return {"Authorization": f"Bearer {token}"}


def probe_key(check: Check, target: str, name: str) -> str:
    """Names that would send the same probe have the same key. The first word is its endpoint."""
    host = "" if check.scheme == "tcp" else " " + name.removesuffix(".").replace("*", "wildcard")
    return f"{target}/{check.port} {check}{host}"


class TargetCheck:
    """Takes a `probe_key`."""

    def __init__(self) -> None:
        # A look-up has no deadline, so its thread can outlive the probe. Only look-ups count
        # here, so that a resolver that hangs stops no probe of an address.
        self._lookups = threading.BoundedSemaphore(MOST_AT_ONCE)

    def __call__(self, key: str, deadline: float) -> ProbeResult:
        endpoint, spelled, *host = key.split(" ")
        check, target = parse_check(spelled), endpoint.partition("/")[0]
        found = [target] if parse_ip(target) else self._look_up(target, check.port, deadline)
        connection = _connect(found, check.port, deadline) if isinstance(found, list) else found
        if isinstance(connection, ProbeResult):
            return replace(connection, is_of_endpoint=True)
        with connection:
            if check.scheme == "tcp":
                return _OPEN
            url = Url(check.scheme == "https", "".join(host), check.port, check.path)
            headers = {"Host": url.host, "User-Agent": "protodns-health-check"}
            # As for the kubelet's probes: nothing secret is sent, and only the status is read.
            tls = _unverified() if url.secure else None
            status, _ = exchange(
                "GET", url, deadline, headers=headers, tls=tls, max_body=0, connection=connection
            )
        health = Health.READY if 200 <= status < 400 else Health.DEAD
        return ProbeResult(health, f"it answered {status}")

    def _look_up(self, name: str, port: int, deadline: float) -> list[str] | ProbeResult:
        """Once for each probe, so that the address that is checked is the one dialled."""
        if not self._lookups.acquire(blocking=False):
            return _NOT_LOOKED_UP
        try:
            found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                return ProbeResult(Health.DEAD, "its name has no address")
            return ProbeResult(Health.UNKNOWN, "its name cannot be looked up")
        finally:
            self._lookups.release()
        if time.monotonic() >= deadline:
            return _NOT_LOOKED_UP
        return list(dict.fromkeys(str(one[4][0]) for one in found))


def _connect(addresses: list[str], port: int, deadline: float) -> socket.socket | ProbeResult:
    if not all(map(may_probe, addresses)):
        return FORBIDDEN
    failures, addresses = [], addresses[:_MOST_ADDRESSES]
    for left, address in zip(range(len(addresses), 0, -1), addresses, strict=True):
        now = time.monotonic()
        try:
            return connect(address, port, now + (deadline - now) / left)
        except OSError as error:
            failures.append(_result_of(error))
    return max(failures, key=lambda failure: failure.health is Health.DEAD)
