"""systemd's notification protocol. Without `NOTIFY_SOCKET` every call does nothing."""

import logging
import os
import socket
import time

from protodns.model.text import printable

log = logging.getLogger(__name__)

_MAX_STATUS = 500  # characters; systemd drops a message of over 4,096 bytes


class Notifier:
    def __init__(self) -> None:
        path = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + path[1:] if path.startswith("@") else path
        # How often to call `watchdog`: half of the unit's WatchdogSec, or None if it has none.
        self.watchdog_interval = _watchdog_interval() if path else None

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        """`ready` ends the reload. By the time, systemd knows that this answers its signal."""
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def status(self, text: str) -> None:
        self._send(f"STATUS={printable(text)[:_MAX_STATUS]}")

    def watchdog(self) -> None:
        self._send("WATCHDOG=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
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
