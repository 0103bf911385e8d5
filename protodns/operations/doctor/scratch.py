"""The write test's names in one zone: writing them, reading them back, and removing them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from protodns.model.clock import Clock
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.text import quoted
from protodns.providers.base import Provider
from protodns.providers.errors import Conflict, ProviderError, RefusedChange, Throttled, Unavailable
from protodns.providers.limiter import retrying
from protodns.providers.zonerules import is_marker

T = TypeVar("T")
Sets = tuple[RecordSet, ...]
_Hook = Callable[[], object]

TTL = 60
# Seconds before each read that looks for a write, and before each attempt to clean up.
_PAUSES = (0.0, 0.5, 1.0, 2.0)


class Broken(Exception):
    """The service does not behave as protodns assumes. The message says what it did."""


class Interrupted(Exception):
    """The operator asked to stop."""


class Scratch:
    def __init__(
        self, zone: Zone, domain: str, writer: Provider, reader: Provider, stop: threading.Event
    ) -> None:
        """The reader is another instance, so that nothing is read from the writer's memory."""
        self.zone = zone
        self.domain = domain
        self.provider = writer
        self._reader = reader
        self._stop = stop
        self._clock = Clock()
        self._touched: set[str] = set()
        # What the service did that is safe, but not as assumed.
        self.remarks: list[str] = []
        self.has_lost_a_reply = False

    def name(self, label: str) -> str:
        return f"{label}.{self.domain}"

    def record(self, label: str, record_type: str, *values: str) -> RecordSet:
        record = RecordSet(self.name(label), record_type, TTL, tuple(sorted(values)))
        return self.provider.shape(self.zone, record)

    def address(self, label: str, *hosts: int) -> RecordSet:
        """From a range that is reserved for documentation."""
        return self.record(label, "A", *(f"192.0.2.{host}" for host in hosts))

    def write(self, old: Sets, *new: RecordSet) -> Sets:
        """Make a change that must succeed. Returns its sets as they are read back."""
        change = swap(old, *new)
        self.apply(change)
        return self.expect(change.touched_names(), new, "after a write that it accepted")

    def apply(self, *changes: Change) -> None:
        self._begin(changes)
        self._send(changes, lambda: self.provider.apply(self.zone, changes))

    def send_once(self, *changes: Change) -> None:
        """As `apply`, but the provider does not start again after a refusal."""
        self._begin(changes)
        self._send(changes, lambda: self.provider.prepare(self.zone, changes)())

    def prepare(self, *changes: Change) -> Callable[..., bool]:
        """Do all that comes before the request. The result sends it, and says if it was accepted.

        Any argument is called just before the request, after any wait for the rate limit.
        """
        self._begin(changes)
        send = self._patiently(lambda: self.provider.prepare(self.zone, changes))

        def is_accepted(when_ready: _Hook = lambda: None) -> bool:
            try:
                self._send(changes, send, when_ready)
            except RefusedChange as error:
                if not isinstance(error, Conflict):
                    self.remarks.append(f"its refusal is not recognised as a lost race: {error}")
                return False
            return True

        return is_accepted

    def expect(self, names: set[str], wanted: Sequence[RecordSet], when: str) -> Sets:
        """The sets at these names. Raises `Broken` unless they hold the wanted values."""
        waited = 0.0
        for pause in _PAUSES:
            if self._stop.wait(pause) and pause:
                raise Interrupted
            waited += pause
            found = self._read(names)
            if _content(found) == _content(wanted):
                if waited:
                    self.remarks.append(f"a read showed a write only after {waited:g} s")
                return found
        raise Broken(f"{when}, it holds {_shown(found)} in place of {_shown(wanted)}")

    def clean_up(self) -> tuple[list[str], str]:
        """Remove all that is at our names. Returns the names that may remain, and the cause."""
        left, cause = set(self._touched), "it accepts the deletion and still lists them"
        for pause in _PAUSES if left else ():
            self._clock.sleep(pause)
            try:
                found = self._read(left)
            except ProviderError as error:
                cause = str(error)
                continue
            # One name at a time, so that a set that cannot be deleted keeps no other.
            left = {record.name for record in found}
            for name in sorted(left, key=lambda name: (is_marker(name), name)):
                deletion = swap(tuple(record for record in found if record.name == name))
                try:
                    self._patiently(partial(self._reader.apply, self.zone, [deletion]))
                except ProviderError as error:
                    cause = str(error)
                    if isinstance(error, Unavailable):
                        break  # Each further name would wait out the same timeout.
            with suppress(ProviderError):
                left = {record.name for record in self._read(left)}
            if not left:
                break
        return sorted(left), cause

    def _begin(self, changes: Sequence[Change]) -> None:
        if self._stop.is_set():
            raise Interrupted
        names = {name for change in changes for name in change.touched_names()}
        assert all(name.endswith(f".{self.domain}") for name in names)
        self._touched |= names

    def _send(
        self, changes: Sequence[Change], send: Callable[[], None], when_ready: _Hook = lambda: None
    ) -> None:
        self.provider.wait_turn(changes, urgent=False)
        when_ready()
        try:
            self._patiently(send)
        except Unavailable:
            self.has_lost_a_reply = True
            raise

    def _read(self, names: set[str]) -> Sets:
        def read() -> Sets:
            return tuple(self._reader.read_names(self.zone, sorted(names)))

        return retrying(read, (Throttled, Unavailable), self._clock) if names else ()

    def _patiently(self, call: Callable[[], T]) -> T:
        return retrying(call, (Throttled,), self._clock)


def swap(old: Sets, *new: RecordSet) -> Change:
    return Change((old + new)[0].name, old, new)


def _content(records: Sequence[RecordSet]) -> list[tuple[str, str, tuple[str, ...]]]:
    """TTLs are left out, as a service may raise them."""
    return sorted((record.name, record.type, record.values) for record in records)


def _shown(records: Sequence[RecordSet]) -> str:
    def value(text: str) -> str:
        return text if len(text) <= 60 else f"{quoted(text[:30])}... ({len(text):,} characters)"

    sets = (
        f"{r.name.partition('.')[0]} {r.type} {' '.join(map(value, r.values))}" for r in records
    )
    return ", ".join(sorted(sets)) or "nothing"
