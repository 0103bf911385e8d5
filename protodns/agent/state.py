"""What an agent remembers across restarts: the slot that this host took."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput, ProtodnsError

FORMAT = 1
DEFAULT_DIRECTORY = Path("/var/lib/protodns")

_MAX_BYTES = 1 << 16
_MAX_EARLIER = 8


class Tenure(Struct, frozen=True, rename="camel"):
    """It is saved before the slot is taken, so a crash in between cannot lose an epoch."""

    epoch: int
    addresses: tuple[str, ...]
    stood_down: bool = False
    # Addresses that it had before at this epoch: a write with those may still land.
    earlier: tuple[str, ...] = ()

    def moved_to(self, addresses: tuple[str, ...]) -> "Tenure":
        earlier = dict.fromkeys(a for a in self.earlier + self.addresses if a not in addresses)
        return Tenure(self.epoch, addresses, earlier=tuple(earlier)[-_MAX_EARLIER:])


class _Header(Struct):
    format: int


class _Stored(Struct):
    format: int
    tenure: Tenure


class StateUnusable(ProtodnsError):
    """The state cannot be read or saved."""


class State:
    """With no directory the state lasts only as long as the process."""

    def __init__(self, directory: Path | None, cluster: str, member: str) -> None:
        self.path = directory / f"{member}.{cluster}json" if directory else None

    def load(self) -> Tenure | None:
        if self.path is None or not os.path.lexists(self.path):
            return None
        try:
            text = read_text(self.path, _MAX_BYTES)
            if msgspec.json.decode(text, type=_Header).format != FORMAT:
                raise StateUnusable(f"{self.path} was written by a later release of protodns")
            return msgspec.json.decode(text, type=_Stored).tenure
        except InvalidInput as error:
            raise StateUnusable(str(error)) from None
        except msgspec.DecodeError as error:
            raise StateUnusable(f"{self.path} is damaged ({error})") from None

    def save(self, tenure: Tenure) -> None:
        if self.path is None:
            return
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(_Stored(FORMAT, tenure)) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            directory = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise StateUnusable(f"cannot save {self.path}: {error.strerror}") from None


def state_directory(configured: str) -> Path | None:
    given = configured or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
    if given:
        return Path(given)
    return DEFAULT_DIRECTORY if DEFAULT_DIRECTORY.is_dir() else None
