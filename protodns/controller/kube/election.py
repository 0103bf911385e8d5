"""Leader election through a Lease, as in client-go. Two hosts' clocks are never compared."""

import logging
import math
import os
import re
import socket
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.kubeconfig import ClusterError, own_namespace, tolerating
from protodns.model.clock import Clock

log = logging.getLogger(__name__)

LEASE_DURATION = 15
RENEW_DEADLINE = 10.0
RETRY_PERIOD = 2.0
# A standby looks more often, since nothing is written from a release until it sees that.
_STANDBY_PERIOD = 1.0
_CALL_DEADLINE = 3.0
_RELEASE_DEADLINE = 1.5


class _Spec(Struct, rename="camel", omit_defaults=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int | None = None


class _Lease(Struct):
    metadata: dict[str, Any]
    spec: _Spec = field(default_factory=_Spec)


def lease_of(settings: Settings) -> tuple[str, str]:
    """The Lease's namespace and name. Controllers of one owner share it."""
    controller = settings.controller
    slug = re.sub("[^a-z0-9]+", "-", settings.owner.lower())[:40].strip("-")
    digest = sha256(settings.owner.encode()).hexdigest()[:8]
    return (
        controller.lease_namespace or own_namespace() or "kube-system",
        controller.lease_name or "-".join(filter(None, ("protodns", slug, digest))),
    )


class Election:
    def __init__(self, client: Client, settings: Settings, clock: Clock) -> None:
        namespace, self._name = lease_of(settings)
        self._leases = Resource("coordination.k8s.io", "v1", "leases", namespace)
        self._client = client
        self._owner = settings.owner
        self._clock = clock
        self._identity = f"{socket.gethostname()}_{os.urandom(4).hex()}"
        self._lock = threading.Lock()
        self._lease: _Lease | None = None
        self._observed_at = 0.0
        self._leads_until = -math.inf
        self._released = False
        # Counts the times we became leader, so callers can tell that it was lost and regained.
        self.term = 0
        # Why the last attempt failed. Empty if it did not.
        self.trouble = ""

    def __str__(self) -> str:
        return f"Lease {self._leases.namespace}/{self._name}"

    @property
    def holder(self) -> str:
        return (self._lease and self._lease.spec.holder_identity) or ""

    @property
    def renewed_at(self) -> str:
        """The last renewal by the holder's clock, so only good for noticing a change."""
        return (self._lease and self._lease.spec.renew_time) or ""

    def leads(self) -> bool:
        return not self._released and self._clock.now() < self._leads_until

    def permit(self) -> Callable[[], bool]:
        """Tells whether the present term lasts."""
        term = self.term
        return lambda: self.leads() and self.term == term

    def attempt(self) -> bool:
        """Take or renew the Lease if that is allowed. Returns whether we lead."""
        with self._lock:
            if not self._released:
                with tolerating(409):
                    self._acquire_or_renew()
        return self.leads()

    def pause(self) -> float:
        """Seconds until the next attempt. A standby wakes at the moment of expiry."""
        if self.leads():
            return RETRY_PERIOD
        pause, left = self._clock.jitter(_STANDBY_PERIOD), self._time_left()
        return min(pause, left) if left > 0 else pause

    def campaign(
        self,
        stop: threading.Event,
        attempted: Callable[[], None] = lambda: None,
        cut_off: Callable[[], None] = lambda: None,
    ) -> None:
        """`cut_off` is called when the server was unreachable past the renew deadline."""
        announced = ""
        heard_at = self._clock.now()
        while not stop.is_set():
            if self._clock.now() - heard_at > RENEW_DEADLINE:
                heard_at = math.inf
                cut_off()
            try:
                if not self.attempt() and self.holder not in ("", announced, self._identity):
                    announced = self.holder
                    log.info("standing by: %s holds the %s", announced, self)
                self.trouble, heard_at = "", self._clock.now()
            except ClusterError as error:
                if self.trouble != str(error):
                    log.warning("%s: %s", self, error)
                self.trouble = str(error)
                heard_at = self._clock.now() if error.status else heard_at
            attempted()
            stop.wait(self.pause())

    def release(self) -> None:
        """Give up for good, so that a standby need not wait for the Lease to expire."""
        self._released = True
        if not self._lock.acquire(timeout=_RELEASE_DEADLINE):
            return
        try:
            if self._lease and self.holder == self._identity:
                spec = replace(self._lease.spec, holder_identity="", lease_duration_seconds=1)
                self._write("update", _Lease(self._lease.metadata, spec), _RELEASE_DEADLINE)
        except ClusterError as error:
            log.warning("the %s is left to expire: %s", self, error)
        finally:
            self._lock.release()

    def _acquire_or_renew(self) -> None:
        if self._lease and self.leads():
            with tolerating(404, 409):
                self._acquire(self._lease)
                return
        lease = self._read()
        if self.holder != self._identity:
            self._leads_until = -math.inf
        if self.holder in ("", self._identity) or self._time_left() <= 0:
            self._acquire(lease)

    def _time_left(self) -> float:
        duration = (self._lease and self._lease.spec.lease_duration_seconds) or LEASE_DURATION
        return self._observed_at + duration - self._clock.now()

    def _read(self) -> _Lease | None:
        """A deleted Lease must still run out, since its last holder may still be writing."""
        with tolerating(404):
            lease = self._client.call(
                "get", self._leases, self._name, into=_Lease, deadline=_CALL_DEADLINE
            )
            if self._lease is None or lease.spec != self._lease.spec:
                self._observed_at = self._clock.now()
            self._lease = lease
            return lease
        return None

    def _acquire(self, lease: _Lease | None) -> None:
        # Count from before the request, since standbys may start their timers any time after.
        began = self._clock.now()
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if lease and lease.spec.holder_identity == self._identity:
            spec = replace(lease.spec, renew_time=stamp)
        else:
            transitions = (lease.spec.lease_transitions or 0) + 1 if lease else 0
            spec = _Spec(self._identity, LEASE_DURATION, stamp, stamp, transitions)
        metadata = lease.metadata if lease else {"name": self._name}
        self._write("update" if lease else "create", _Lease(metadata, spec), _CALL_DEADLINE)
        if not self.leads():
            self.term += 1
            log.info("leading as owner %s: took the %s", self._owner, self)
        self._leads_until = began + RENEW_DEADLINE

    def _write(self, verb: str, lease: _Lease, deadline: float) -> None:
        name = self._name if verb == "update" else ""
        self._lease = self._client.call(
            verb, self._leases, name, into=_Lease, body=lease, deadline=deadline
        )
        self._observed_at = self._clock.now()
