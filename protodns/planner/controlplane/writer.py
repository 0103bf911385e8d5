"""Who is writing control-plane names, such as the controller, and what it knows of the hosts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from ipaddress import ip_address, ip_network

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.desired import Candidate
from protodns.model.problems import Problem
from protodns.model.values import PLACEHOLDERS, family_of
from protodns.planner.controlplane.roster import (
    UNOWNED,
    Claim,
    FixedDeclaration,
    Holder,
    Roster,
    Slot,
)
from protodns.service.health import UNSEEN, Health, HealthSnapshot, Observation

# Agents may still be taking their slots, and no Kubernetes event says when they have.
_POLL_DURING_HANDOFF = 10.0
_GLOBAL_UNICAST = ip_network("2000::/3")


class WriterView(Struct, frozen=True):
    # None for an operator's command, which only carries out what the roster orders.
    holder: Holder | None
    # An agent's own slot and external addresses.
    slot: Slot | None = None
    external: tuple[str, ...] = ()
    # The hosts that were there before an agent with no member, and that it never saw serve.
    unmet: Sequence[Slot] = ()
    # The hosts that the controller's cluster names, or the one that replaces a founder.
    candidates: tuple[Candidate, ...] = ()


class Writer(ABC):
    # How problems name this writer.
    label: str
    keeps_etcd: bool = False
    # It exits after one pass, so it waits for no takeback and reads its writes back.
    runs_once: bool = False
    # The seconds between reads while nothing happens.
    poll: float

    def is_active(self) -> bool:
        """Whether it knows enough to plan."""
        return True

    @abstractmethod
    def amend(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim] | None
    ) -> Roster:
        """The roster as this writer needs it. It is written only if the given one is unchanged.

        `claims` are the internal API name's, as last read. None if it has not been read yet.
        """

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

    def problems(self, roster: Roster) -> list[Problem]:
        return []

    def poll_interval(self, *, handed_over: bool) -> float:
        return self.poll


def public_ipv6(internal: tuple[str, ...]) -> tuple[str, ...]:
    """An IPv6 cluster has no NAT, so its hosts' global addresses are their external ones too."""
    if any(family_of(address) == "ipv4" for address in internal):
        return ()
    return tuple(a for a in internal if ip_address(a) in _GLOBAL_UNICAST)


def known_addresses(roster: Roster, writer: WriterView) -> set[str]:
    """Those of the cluster's hosts, present or former."""
    return set(writer.external).union(
        *(slot.addresses for slot in (*roster.slots, *roster.gone)),
        *(host.internal + host.external for host in writer.candidates),
    )


class Hosts(Struct, frozen=True):
    """What one writer knows, for one plan, of the hosts behind one name's claims."""

    roster: Roster
    writer: WriterView
    probes: HealthSnapshot
    # The name gives external addresses.
    external: bool
    # See `ControlPlane`.
    internal_unowned: Sequence[str] | None

    def addresses(self, claim: Claim) -> tuple[str, ...]:
        """The internal addresses of a claim's host. Empty if nobody knows them."""
        for slot in (*self.roster.slots, *self.roster.gone):
            if slot.is_that_of(claim):
                return slot.addresses
        if not self.external:
            return claim.values
        hosts = (one for one in self.writer.candidates if set(one.external) & set(claim.values))
        return tuple(address for host in hosts for address in host.internal)

    def is_candidate(self, claim: Claim) -> bool:
        addresses = set(self.addresses(claim))
        return any(not addresses.isdisjoint(host.internal) for host in self.writer.candidates)

    def is_replaced(self, claim: Claim) -> bool:
        if claim.member == UNOWNED:
            return self.roster.is_gone(self.addresses(claim))
        return self.roster.is_superseded(claim.member, claim.epoch)

    def is_shut_out(self, claim: Claim) -> bool:
        """Whether its host may run another cluster than the founder's."""
        addresses, founder = self.addresses(claim), self.roster.founder
        is_early = founder is not None and not founder.has_any(addresses)
        return is_early or self.roster.is_fenced(addresses)

    def is_drained(self, claim: Claim) -> bool:
        if claim.member == UNOWNED:
            slot = self.roster.slot_at(self.addresses(claim))
        else:
            slot = self.roster.slot(claim.member)
        return slot is not None and slot.drained and claim.epoch in (0, slot.epoch)

    def observe(self, claim: Claim, claims: Sequence[Claim], *, needed: bool = True) -> Observation:
        if addresses := self.addresses(claim):
            return self.probes.host(addresses, needed=needed)
        return self._by_elimination(claim, claims, needed)

    def _by_elimination(self, claim: Claim, claims: Sequence[Claim], needed: bool) -> Observation:
        """An external address of an unknown host.

        A firewall may keep us from it while it serves others, so it counts as dead only if no live
        host is left that it could belong to.
        """
        direct = self.probes.host(claim.values, needed=needed)
        if not direct.dead:
            return direct
        roster, named = self.roster, self.writer.candidates
        if self.internal_unowned is None:
            declared = roster.etcd.members if roster.etcd else set()
            if not all(map(roster.slot, declared)):
                return UNSEEN
        accounted = {address for other in claims for address in self.addresses(other)}
        # The cluster tells these hosts' external addresses, and this one is not among them.
        accounted.update(a for host in named if host.external for a in host.internal)
        candidates = [slot.addresses for slot in roster.slots]
        candidates += [(address,) for address in self.internal_unowned or ()]
        candidates += [candidate.internal for candidate in named]
        possible = filter(accounted.isdisjoint, candidates)
        others = [self.probes.host(addresses, needed=needed) for addresses in possible]
        if not all(other.dead for other in others):
            return UNSEEN
        since = max(seen.since for seen in (direct, *others))
        return Observation(Health.DEAD, since, direct.until, direct.detail)


class ControllerWriter(Writer):
    label = "controller"

    def __init__(self, settings: Settings) -> None:
        self._bootstrap = settings.control_plane
        self.poll = settings.controller.interval
        self._fixed = FixedDeclaration.of(settings)
        self._candidates: tuple[Candidate, ...] = ()
        self.caches_full = False

    def set_candidates(self, candidates: Iterable[Candidate]) -> bool:
        """Take the cluster's hosts, and return whether they changed."""
        hosts = ((self._usable(n.internal), self._usable(n.external)) for n in candidates)
        usable = (Candidate(own, external or public_ipv6(own)) for own, external in hosts)
        before = self._candidates
        self._candidates = tuple(sorted({host for host in usable if host.internal}))
        return self._candidates != before

    def is_active(self) -> bool:
        return self.caches_full

    def amend(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim] | None
    ) -> Roster:
        if roster.fixed is None and not self._fixed.names:
            return roster
        return roster.with_fixed(self._fixed)

    def view(self, roster: Roster) -> WriterView:
        return WriterView("controller", candidates=self._candidates)

    def problems(self, roster: Roster) -> list[Problem]:
        return self._fixed.difference(roster.fixed, self.label)

    def poll_interval(self, *, handed_over: bool) -> float:
        return self.poll if handed_over else min(self.poll, _POLL_DURING_HANDOFF)

    def _usable(self, addresses: Iterable[str]) -> tuple[str, ...]:
        real = sorted(set(addresses) - PLACEHOLDERS)
        return tuple(address for address in real if family_of(address) in self._bootstrap.families)
