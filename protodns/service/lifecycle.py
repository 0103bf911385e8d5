"""A daemon's dealings with whoever runs it: systemd's notifications, signals and exits."""

import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from itertools import count
from typing import TypeVar

from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import printable
from protodns.service.telemetry import Gauges

T = TypeVar("T")
log = logging.getLogger(__name__)

_MAX_STATUS = 500  # characters; systemd drops a message of over 4,096 bytes


class Notifier:
    def __init__(self) -> None:
        path = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + path[1:] if path.startswith("@") else path
        # How often to send WATCHDOG=1: half of the unit's WatchdogSec, or None if it has none.
        self.watchdog_interval = _watchdog_interval() if path else None

    def reloading(self) -> None:
        """READY=1 ends the reload. By the time, systemd knows that this answers its signal."""
        self.send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def status(self, text: str) -> None:
        self.send(f"STATUS={printable(text)[:_MAX_STATUS]}")

    def send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                # Unconnected, it would spin until the timeout while systemd's queue is full.
                channel.connect(self._address)
                channel.send(message.encode())
        except OSError as error:
            log.debug("cannot notify systemd: %s", error)


def _watchdog_interval() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", "") in ("", str(os.getpid()))
    if not ours or not microseconds.isdecimal():
        return None
    return int(microseconds) / 2e6 or None


class Reloader:
    """Build it early: until then SIGHUP ends the process."""

    def __init__(self) -> None:
        # A plain flag, since a signal handler must take no lock.
        self.is_requested = False
        # Why the last reload failed. Empty if it did not.
        self.error = ""
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "is_requested", True))

    def attempt(self, reload: Callable[[], None]) -> None:
        """`reload` must leave the old config in force if it raises."""
        self.is_requested = False
        try:
            reload()
        except ProtodnsError as error:
            self.error = f"the config was not reloaded, and the old one stays: {error}"
            log.error("%s", self.error)
        except Exception:
            self.error = "a bug in protodns stopped the reload, and the old config stays"
            log.exception("%s", self.error)
        else:
            self.error = ""

    def gauges(self, settings: Callable[[], Settings]) -> Gauges:
        return {
            "config_generation": (
                "The bootstrap.generation of the config in force.",
                lambda: bootstrap.generation if (bootstrap := settings().bootstrap) else 0,
            ),
            "config_reload_failed": (
                "1 if the last reload failed, so that an older config is in force.",
                lambda: bool(self.error),
            ),
        }


def exit_on_signals() -> None:
    """For the start of a daemon, while it has written nothing and holds nothing."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))


def in_background(call: Callable[..., T], *arguments: object) -> Future[T]:
    """For a call that may hang. Unlike an executor's thread, this one does not delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def outlast_outage(
    call: Callable[[], T], what: str, longest_pause: float, deadline: float = math.inf
) -> T:
    clock, failures, logged = Clock(), count(1), ""
    while True:
        try:
            return call()
        except ProtodnsError as error:
            if clock.now() >= deadline:
                raise
            if str(error) != logged:
                log.warning("%s: %s", what, logged := str(error))
            clock.sleep(clock.backoff(next(failures), 0.25, longest_pause))


def require_same(
    identity: Callable[[Settings], Mapping[str, object]], old: Settings, new: Settings
) -> None:
    """Refuse a change to the settings that say which slot or Lease a process holds."""
    before, after = identity(old), identity(new)
    if changed := [key for key in before if before[key] != after[key]]:
        raise InvalidInput(f"a change to {' and '.join(changed)} needs a restart")
