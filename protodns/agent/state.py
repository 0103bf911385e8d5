"""What an agent remembers across restarts and reloads: the slot that this host took."""

import contextlib
import copy
import os
import threading
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from protodns.config.files import read_text
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.planner.controlplane.roster import Slot

FORMAT = 1
DEFAULT_DIRECTORY = Path("/var/lib/protodns")

_MAX_BYTES = 1 << 16
_MAX_EARLIER = 8


class SavedSlot(Struct, frozen=True):
    """This host's slot. It is saved before the zone is written, so a crash cannot lose an epoch."""

    epoch: int
    addresses: tuple[str, ...]
    # Another host has taken the slot, so this one must write nothing.
    replaced: bool = field(default=False, name="stoodDown")
    # This host's previous addresses at this epoch. A delayed write may still publish them.
    earlier: tuple[str, ...] = ()
    # In a note on another host: when this one first saw it, by the monotonic clock.
    since: float | UnsetType = UNSET

    def moved_to(self, addresses: tuple[str, ...]) -> "SavedSlot":
        earlier = dict.fromkeys(a for a in self.earlier + self.addresses if a not in addresses)
        return SavedSlot(self.epoch, addresses, earlier=tuple(earlier)[-_MAX_EARLIER:])

    def recalls(self, slot: Slot) -> bool:
        return slot.epoch == self.epoch and slot.has_any(self.addresses + self.earlier)


class _Header(Struct):
    format: int


class _Stored(_Header):
    slot: SavedSlot = field(name="tenure")


class StateUnusable(ProtodnsError):
    """The state cannot be read or saved."""


class State:
    """With no directory the state lasts only as long as the process."""

    def __init__(self, directory: Path | None, cluster: str, member: str) -> None:
        self.path = directory / f"{member or '_host'}.{cluster}json" if directory else None
        # The slot that the agent before a reload had, whether or not it could save it.
        self._handed_on: SavedSlot | None = None
        self._is_frozen = False
        self._lock = threading.Lock()

    def handing_on(self, saved: SavedSlot | None) -> "State":
        """The state for the agent that follows this one's in the same process."""
        successor = copy.copy(self)
        successor._handed_on = saved
        return successor

    def freeze(self) -> None:
        """No file is written through this object again."""
        with self._lock:
            self._is_frozen = True

    def note(self, kind: str) -> "State":
        """A file beside this one, by which another command tells the agent or its own next run."""
        note = self.handing_on(None)
        note.path = self.path and self.path.with_suffix(f".{kind}")
        return note

    def clear(self) -> None:
        if self.path and not self._is_frozen:
            with contextlib.suppress(OSError):
                self.path.unlink()

    def load(self) -> SavedSlot | None:
        if self._handed_on or self.path is None or not os.path.lexists(self.path):
            return self._handed_on
        try:
            text = read_text(self.path, _MAX_BYTES)
            if msgspec.json.decode(text, type=_Header).format != FORMAT:
                raise StateUnusable(f"{self.path} was written by a later release of protodns")
            return msgspec.json.decode(text, type=_Stored).slot
        except InvalidInput as error:
            raise StateUnusable(str(error)) from None
        except msgspec.DecodeError as error:
            raise StateUnusable(f"{self.path} is damaged ({error})") from None

    def save(self, saved: SavedSlot) -> None:
        with self._lock:
            if self.path and not self._is_frozen:
                _write(self.path, msgspec.json.encode(_Stored(FORMAT, saved)) + b"\n")


def _write(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise StateUnusable(f"cannot save {path}: {error.strerror}") from None


def state_of(settings: Settings) -> State:
    systemds = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    usual = DEFAULT_DIRECTORY if DEFAULT_DIRECTORY.is_dir() else None
    found = settings.agent.state_dir or systemds or usual
    return State(Path(found) if found else None, settings.cluster, settings.agent.member)
