"""The agent's state within one process, which outlives a reload even if no file can hold it."""

import copy
import threading

from protodns.agent.state import SavedSlot, State


class CachedState(State):
    def __init__(self, stored: State, *, read_only: bool = False) -> None:
        self.path = stored.path
        self._stored = stored
        self._read_only = read_only
        self._lock = threading.Lock()
        # What this process has last saved, or tried to.
        self.latest: SavedSlot | None = None

    def load(self) -> SavedSlot | None:
        return self.latest or self._stored.load()

    def save(self, saved: SavedSlot) -> None:
        with self._lock:
            self.latest = saved
            if not self._read_only:
                self._stored.save(saved)

    def fork(self) -> "CachedState":
        return copy.copy(self)

    def freeze(self) -> None:
        """The file is not written through this object again."""
        with self._lock:
            self._read_only = True
