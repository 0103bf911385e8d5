"""Which host stands behind a claim, and what the probe says of it. Pure."""

from collections.abc import Sequence

from protodns.engine.bootstrap.claims import STRAY, Claim
from protodns.engine.bootstrap.evidence import UNSEEN, Sight, Sighting
from protodns.engine.bootstrap.roster import Roster
from protodns.engine.bootstrap.standpoint import Standpoint
from protodns.engine.bootstrap.verdict import Verdict


class Hosts:
    def __init__(
        self,
        roster: Roster,
        standpoint: Standpoint,
        sight: Sight,
        *,
        external: bool,
        internal_strays: Sequence[str] | None,
    ) -> None:
        """`internal_strays` are those of the internal API name; None if it is no round robin."""
        self._roster = roster
        self._nominees = standpoint.nominees
        self._sight = sight
        self._external = external
        self._internal_strays = internal_strays

    def addresses(self, claim: Claim) -> tuple[str, ...]:
        """The internal addresses of a claim's host. Empty if nobody knows them."""
        for slot in (*self._roster.slots, *self._roster.gone):
            if (slot.member, slot.epoch) == (claim.member, claim.epoch):
                return slot.addresses
        if not self._external:
            return claim.values
        return tuple(
            address
            for nominee in self._nominees
            if not set(nominee.external).isdisjoint(claim.values)
            for address in nominee.internal
        )

    def is_nominated(self, claim: Claim) -> bool:
        addresses = set(self.addresses(claim))
        return any(not addresses.isdisjoint(nominee.internal) for nominee in self._nominees)

    def is_replaced(self, claim: Claim) -> bool:
        if claim.member == STRAY:
            return self._roster.is_gone(self.addresses(claim))
        return self._roster.is_superseded(claim.member, claim.epoch)

    def is_drained(self, claim: Claim) -> bool:
        if claim.member == STRAY:
            slot = self._roster.slot_at(self.addresses(claim))
        else:
            slot = self._roster.slot(claim.member)
        return slot is not None and slot.drained and claim.epoch in (0, slot.epoch)

    def sighting(self, claim: Claim, claims: Sequence[Claim], *, needed: bool = True) -> Sighting:
        if addresses := self.addresses(claim):
            return self._sight.host(addresses, needed=needed)
        return self._by_elimination(claim, claims, needed)

    def _by_elimination(self, claim: Claim, claims: Sequence[Claim], needed: bool) -> Sighting:
        """An external address of an unknown host.

        A firewall may keep us from it while it serves others, so it counts as dead only if no live
        host is left that it could belong to.
        """
        direct = self._sight.host(claim.values, needed=needed)
        if direct.serves or direct is UNSEEN:
            return direct
        roster = self._roster
        if self._internal_strays is None:
            declared = roster.etcd.members if roster.etcd else set()
            if not direct.dead or not all(map(roster.slot, declared)):
                return UNSEEN
        accounted = {address for other in claims for address in self.addresses(other)}
        # The cluster tells these hosts' external addresses, and this one is not among them.
        accounted.update(a for host in self._nominees if host.external for a in host.internal)
        candidates = [slot.addresses for slot in roster.slots]
        candidates += [(address,) for address in self._internal_strays or ()]
        candidates += [nominee.internal for nominee in self._nominees]
        others = [
            self._sight.host(addresses, needed=needed)
            for addresses in candidates
            if accounted.isdisjoint(addresses)
        ]
        if not all(other.dead for other in others):
            return UNSEEN
        since = max(seen.since for seen in (direct, *others))
        return Sighting(Verdict.DEAD, since, direct.until, direct.detail)
