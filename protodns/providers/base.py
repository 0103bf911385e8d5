"""What the engine asks of a DNS back end, and a base for those that log in to an API."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar

from protodns.config.files import read_text
from protodns.config.providers import CloudSettings, ProviderSettings
from protodns.model.capabilities import Capabilities
from protodns.model.clock import Clock
from protodns.model.desired import AliasMode
from protodns.model.errors import InvalidInput
from protodns.model.records import Change, RecordSet, Zone
from protodns.providers.errors import Denied, Reserved
from protodns.providers.journal import Journal
from protodns.providers.setwise import SetStore
from protodns.providers.zonerules import configured_zones

if TYPE_CHECKING:
    import dns.tsig


__all__ = [
    "Capabilities",
    "CloudSettings",
    "Provider",
    "ProviderLimits",
    "ProviderSettings",
    "Usage",
]

# The sets that a zone is known to hold at a name.
RecordsAt = Callable[[str], Sequence[RecordSet]]


class Usage(NamedTuple):
    """A zone's own limits, in records: each value of a set is one."""

    records: int
    # None if the zone has no quota of its own.
    quota: int | None
    batch_size: int


class ProviderLimits:
    """What a provider can hold. This is all that the planner sees of it, and it does no I/O."""

    name: str
    capabilities: Capabilities

    def cost(self, change: Change) -> tuple[int, ...]:
        """What a change counts against each of `capabilities.batch_limits`."""
        return (sum(len(record.values) for record in change.old + change.new),)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        """Normalise a desired set to what would be read back. Raises `Unsupported`."""
        return record

    def aliases(
        self, zone: Zone, cname: RecordSet, mode: AliasMode, records_at: RecordsAt
    ) -> tuple[RecordSet, ...]:
        """The alias sets that can replace a CNAME, if there are any."""
        return ()


class Provider(ProviderLimits, ABC):
    """One entry of `providers`.

    Methods are called from several threads, make one attempt with a deadline on each request,
    and fail only with the errors of `protodns.providers.errors`. Retries are the engine's, except
    that a read of many pages retries a throttled page itself. Constructors do no network I/O.
    """

    @abstractmethod
    def zones(self) -> list[Zone]:
        """Every zone that the provider has. The caller filters them by the `zones` setting."""

    @abstractmethod
    def read_zone(self, zone: Zone) -> Iterable[RecordSet]:
        """Every record set of any type. A listing that is cut short raises."""

    @abstractmethod
    def read_names(self, zone: Zone, names: Collection[str]) -> Iterable[RecordSet]:
        """The record sets at exactly these names. The cost must not grow with the zone."""

    @abstractmethod
    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        """Apply all of the changes or none, in one transaction.

        Raises `Conflict` if a change's `old` is not there, or if the result would have a CNAME
        beside other records.
        """

    def prepare(self, zone: Zone, changes: Sequence[Change]) -> Callable[[], None]:
        """`apply` in two halves: it reads and compares now, and the result sends the write.

        `doctor --write-test` changes the zone between the halves, so that only the service can
        refuse. A provider whose conditions travel in its request has no first half.
        """
        return lambda: self.apply(zone, changes)

    def lock_name(self, zone: Zone) -> str:
        """A record that every write replaces, that stays, and that reads do not show."""
        return ""

    def spare_quota(self) -> int | None:
        """How much of the first batch limit the account's rate quota allows now, if it has one."""
        return None

    def wait_turn(self, changes: Sequence[Change], *, urgent: bool) -> None:
        """Block until the account's quotas allow this batch. Urgent batches never queue."""

    def set_store(self, zone: Zone, *, urgent: bool) -> SetStore:
        """The zone's versioned sets. A provider that declares `set_conditions` must give them."""
        raise Denied(f"provider {self.name} declares set_conditions but has no set_store; fix it")

    def write(
        self, zone: Zone, changes: Sequence[Change], clock: Clock, *, whole: bool, urgent: bool
    ) -> None:
        """`apply`. With `set_conditions`, a batch that must land `whole` commits in a journal."""
        if not (whole and self.capabilities.write_level == "set"):
            with suppress(Reserved):  # An unfinished transaction is in the way.
                return self.apply(zone, changes)
        return Journal(self.set_store(zone, urgent=urgent), zone, clock).apply(changes)

    def settle(self, zone: Zone, clock: Clock) -> None:
        """With `set_conditions`: finish a transaction whose writer has stopped."""
        Journal(self.set_store(zone, urgent=True), zone, clock).settle()

    def usage(self, zone: Zone) -> Usage | None:
        """How full the zone is, if the service tells. `doctor` prefers it to `zone_quota`."""
        return None

    def nameservers(self, zone: Zone) -> list[tuple[str, int]]:
        """Hosts and ports that serve the zone. If empty, callers use its NS records."""
        return []

    def query_key(self) -> "dns.tsig.Key | None":
        """The TSIG key for queries to `nameservers`, which may select a view by it."""
        return None

    def close(self) -> None:
        """Release connections."""


class _Closable(Protocol):
    def close(self) -> None: ...


Settings = TypeVar("Settings", bound=ProviderSettings)
Credentials = TypeVar("Credentials")
Session = TypeVar("Session", bound=_Closable)


class ConfiguredProvider(Provider, Generic[Settings]):
    """Its settings give its name, and its zones unless it can list them."""

    def __init__(self, settings: Settings) -> None:
        self.name = settings.name or settings.type
        self._settings = settings

    def zones(self) -> list[Zone]:
        return configured_zones(self.name, self._settings)


class _Turn(threading.local):
    """Whether this thread's next batch is urgent."""

    urgent = False


class SessionProvider(ConfiguredProvider[Settings], Generic[Settings, Credentials, Session]):
    """Its session lasts as long as its credentials. They are read at each use, with no restart."""

    def __init__(
        self,
        settings: Settings,
        read: Callable[[Settings], Credentials],
        open_with: Callable[[Settings, Credentials], Session],
    ) -> None:
        super().__init__(settings)
        self._read_credentials, self._open_with = read, open_with
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._current: Session | None = None
        self._turn = _Turn()
        # By zone id. A zone that has none here is served by the hosts of its NS records.
        self._nameservers: dict[str, Sequence[str]] = {}

    def session(self) -> Session:
        with self._lock:
            credentials = self._read_credentials(self._settings)
            if self._current is None or credentials != self._credentials:
                self._current = self._open_with(self._settings, credentials)
                self._credentials = credentials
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
