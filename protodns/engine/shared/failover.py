"""The rules by which targets leave and enter a shared name."""

from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.engine.shared.group import Membership
from protodns.model.problems import Reason
from protodns.model.text import printable
from protodns.planner.shared import SharedClaim
from protodns.registry.ownership import Refusal
from protodns.service.health import EVICT_AFTER, UNSEEN, Health, Observation
from protodns.service.probes import probe_key


def failovers(claims: Sequence[SharedClaim]) -> Iterator[Refusal]:
    """A cluster that is drained or leaving is expected to stop."""
    if claims and not any(claim.up for claim in claims):
        yield Refusal(
            Reason.NO_HEALTHY_TARGET,
            "has no healthy target in any cluster, and keeps an answer all the same; check the "
            "targets and protodns.io/health-check",
        )
        return
    for claim in claims:
        if claim.down and claim.standing == "in":
            yield Refusal(Reason.FAILOVER, f"leaves out {_describe_down(claim)}")


def _describe_down(claim: SharedClaim) -> str:
    targets, owner = ", ".join(sorted(claim.down)), printable(claim.owner)
    if claim.is_overruled:
        return (
            f"{targets} of {owner}, which failed its check and did not answer, so "
            f"{printable(claim.changed_by)} evicted it; it returns with that cluster"
        )
    if claim.check:
        return f"{targets} of {owner}, which fails {claim.check}; it returns when that passes"
    return f"{targets} of {owner}, whose object has lost it; it returns with an address"


class Failover(Struct):
    """Call `decide` once. The public attributes then say what it found."""

    _name: str
    _membership: Membership
    _observation: Callable[[str], Observation]
    disputes: dict[str, frozenset[str]] = field(default_factory=dict)
    notes: list[Refusal] = field(default_factory=list)
    has_doubts: bool = False

    def decide(self, claims: Sequence[SharedClaim], fresh: Collection[str]) -> list[SharedClaim]:
        """`fresh` are our own targets that were never in, so one failed probe keeps them out."""
        owner = self._membership.owner
        decided = [self._own(c, fresh) if c.owner == owner else c for c in claims]
        for position, claim in enumerate(decided):
            if claim.owner != owner:
                decided[position] = self._peers(claim, decided)
        self.has_doubts = bool(self.disputes) or any(c.down for c in (*claims, *decided))
        return decided

    def _own(self, claim: SharedClaim, fresh: Collection[str]) -> SharedClaim:
        """We are alive, so our own probes overrule any other cluster's."""
        if not (seen := self._observe(claim)):
            return claim
        serving = {target for target in seen if seen[target].serves}
        dead, unknown = _dead(seen, {*claim.down, *fresh}), _unknown(seen)
        for target in sorted(unknown)[:1]:
            message = f"has the target {target}, which cannot be probed: {seen[target].detail}"
            self.notes.append(Refusal(Reason.HEALTH_IN_DOUBT, f"{message}; check the network"))
        # Targets that cannot be probed, as of a family with no route, share the others' fate.
        down = (claim.down - serving - unknown) | dead
        if dead and not serving:
            down |= unknown
        if down == claim.down and not (claim.is_overruled and dead):
            return claim
        return replace(claim, down=down, changed_by=self._membership.owner)

    def _peers(self, claim: SharedClaim, claims: Sequence[SharedClaim]) -> SharedClaim:
        """Only a cluster that does not answer is evicted, and only it puts its targets back:
        whatever passes the probe by then may be a stranger that has been given the address."""
        seen = self._observe(claim)
        serves = any(one.serves for one in seen.values())
        down = claim.down | (dead := _dead(seen, claim.down))
        if dead and not serves:
            down |= _unknown(seen)
        if down == claim.down:
            return claim
        self.disputes[claim.owner] = down
        if not self._membership.is_silent(claim.owner):
            if self._membership.has_answered(claim.owner, self._name):
                message = (
                    f"keeps {min(down - claim.down)} of {claim.owner}, which fails the probe from "
                    "here, because that cluster is alive, and its word counts; check the network "
                    "between the clusters"
                )
                self.notes.append(Refusal(Reason.HEALTH_IN_DOUBT, message))
            return claim
        if not serves and not any(self._may_serve(c) for c in claims if c != claim):
            return claim
        return replace(claim, down=down, changed_by=self._membership.owner)

    def _may_serve(self, claim: SharedClaim) -> bool:
        seen = self._observe(claim)
        return any(not seen.get(target, UNSEEN).dead for target in claim.up)

    def _observe(self, claim: SharedClaim) -> dict[str, Observation]:
        return {t: self._observation(key) for t, key in probe_keys(self._name, claim).items()}


def probe_keys(name: str, claim: SharedClaim) -> dict[str, str]:
    check = claim.check or claim.implied_check
    return {target: probe_key(check, target, name) for target in claim.targets} if check else {}


def _dead(seen: dict[str, Observation], at_once: Collection[str]) -> frozenset[str]:
    return frozenset(
        target
        for target, one in seen.items()
        if one.dead and (target in at_once or one.span >= EVICT_AFTER)
    )


def _unknown(seen: dict[str, Observation]) -> frozenset[str]:
    return frozenset(t for t, one in seen.items() if one.health is Health.UNKNOWN and one != UNSEEN)
