"""Who is writing control-plane names, and what that writer knows."""

from abc import ABC, abstractmethod

from msgspec import Struct

from protodns.controlplane.claims import Holder
from protodns.controlplane.roster import Roster, Slot
from protodns.health.tracker import HealthSnapshot
from protodns.model.desired import Candidate
from protodns.model.problems import Problem


class WriterView(Struct, frozen=True):
    # None for an operator's command, which only carries out what the roster orders.
    holder: Holder | None
    # An agent's own slot and external addresses.
    slot: Slot | None = None
    external: tuple[str, ...] = ()
    # The hosts that the controller's cluster names.
    candidates: tuple[Candidate, ...] = ()


class Writer(ABC):
    # How problems name this writer.
    label: str
    keeps_etcd: bool = False
    # It exits after one pass, so it waits for no takeback and reads its writes back.
    runs_once: bool = False

    @abstractmethod
    def is_active(self) -> bool:
        """Whether it knows enough to plan."""

    @abstractmethod
    def amend(self, roster: Roster, probes: HealthSnapshot) -> Roster:
        """The roster as this writer needs it. It is written only if the given one is unchanged."""

    def is_waiting(self) -> bool:
        """Whether an amendment comes due if the probe results stay as they are."""
        return False

    def is_stranger(self, roster: Roster) -> bool:
        """Whether this is a host that the roster has never listed."""
        return False

    def is_deleted(self, roster: Roster, probes: HealthSnapshot) -> bool | None:
        """Whether a roster whose names are gone is a deleted cluster's. None: it must wait."""
        return False

    @abstractmethod
    def view(self, roster: Roster) -> WriterView | None:
        """None if it has no right to write under this roster."""

    @abstractmethod
    def problems(self, roster: Roster) -> list[Problem]: ...

    @abstractmethod
    def poll_interval(self, *, handed_over: bool) -> float:
        """The seconds between reads while nothing happens."""
