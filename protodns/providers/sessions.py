"""What the providers share whose API has a session, which lasts as long as its credentials."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.model.records import Change, Zone
from protodns.providers.base import Provider
from protodns.providers.errors import Denied


class _Closable(Protocol):
    def close(self) -> None: ...


Credentials = TypeVar("Credentials")
Session = TypeVar("Session", bound=_Closable)


class _Turn(threading.local):
    """Whether this thread's next batch is urgent."""

    urgent = False


class SessionProvider(Provider, Generic[Credentials, Session]):
    """Reads the credentials at each use, so that new ones need no restart."""

    def __init__(
        self, read: Callable[[], Credentials], open_with: Callable[[Credentials], Session]
    ) -> None:
        self._read_credentials, self._open_with = read, open_with
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._current: Session | None = None
        self._turn = _Turn()
        # By zone id. A zone that has none here is served by the hosts of its NS records.
        self._nameservers: dict[str, Sequence[str]] = {}

    def session(self) -> Session:
        with self._lock:
            credentials = self._read_credentials()
            if self._current is None or credentials != self._credentials:
                self._current, self._credentials = self._open_with(credentials), credentials
            return self._current

    def wait_turn(self, changes: Sequence[Change], *, urgent: bool) -> None:
        self._turn.urgent = urgent

    def nameservers(self, zone: Zone) -> list[tuple[str, int]]:
        return [(host, 53) for host in self._nameservers.get(zone.id, ())]

    def close(self) -> None:
        if self._current:
            self._current.close()


def variable(name: str) -> str:
    """Empty if it is not set. A blank one is refused: its default is some other account."""
    value = os.environ.get(name, "").strip()
    if name in os.environ and not value:
        raise Denied(f"the variable {name} is blank; give it its value, or unset it")
    return value


def credentials_text(path: str, limit: int = 1 << 20) -> str:
    try:
        return read_text(path, limit)
    except InvalidInput as error:
        raise Denied(str(error)) from None
