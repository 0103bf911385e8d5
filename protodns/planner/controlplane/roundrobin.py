"""The rules by which addresses enter and leave an API name. See docs/dev/control-plane.md."""

import math
from collections.abc import Callable, Collection

from msgspec.structs import replace

from protodns.config.bootstrap import ApiSettings
from protodns.model.problems import Reason
from protodns.planner.controlplane.roster import (
    UNOWNED,
    Claim,
    Holder,
    Slot,
    State,
    published,
    unowned,
)
from protodns.planner.controlplane.writer import Hosts
from protodns.service.health import EVICT_AFTER, Correction, Health, Observation

# Once a claim is handed over, agents leave the controller this long to evict it.
_HEAD_START = 10.0


class RoundRobin:
    """Call `decide` once. The public attributes then say what it found."""

    def __init__(
        self, api: ApiSettings, hosts: Hosts, is_barred: Callable[[Correction], bool], since: float
    ) -> None:
        """`since` is when the claims were first seen as they are now."""
        self._api = api
        self._hosts = hosts
        self._is_barred = is_barred
        self._since = since
        self._roster = hosts.roster
        self._writer = hosts.writer
        self._holder: Holder = hosts.writer.holder or "agent"
        self._is_controller = hosts.writer.holder == "controller"
        self._claims: list[Claim] = []
        self.corrections: list[Correction] = []
        self.notes: list[tuple[Reason, str]] = []
        # A change comes due if the probe results stay as they are. `soon`: within a few seconds.
        self.waiting = self.soon = False

    def decide(self, claims: list[Claim], found: Collection[str], *, marked: bool) -> list[Claim]:
        """`found` are the name's real addresses; `marked` says that `claims` came with them."""
        self._claims = list(claims)
        self._adopt(found, marked)
        self._follow_roster()
        if self._writer.slot:
            self._claim(self._writer.slot, self._writer.external, learned=False)
        if self._is_controller:
            self._follow_cluster()
        if self._roster.founder:
            self._admit_founder(self._roster.founder)
        if self._writer.holder:
            self._admit()
            self._take_over()
            self._evict()
        self._remove_leaving()
        return sorted(self._claims)

    def _adopt(self, found: Collection[str], marked: bool) -> None:
        """Give a claim to each published address that has none.

        At a name with no marker, all are kept until they are found dead. An address that an
        outsider has added to our name is kept only if it serves.
        """
        claimed = {value for claim in self._claims for value in claim.values}
        can_prove = self._api.health_check != "none"
        for address in sorted(set(found) - claimed):
            claim = unowned(address, self._holder)
            if not marked or (can_prove and not self._is_leaving(claim) and self._may_enter(claim)):
                self._claims.append(claim)

    def _follow_roster(self) -> None:
        for claim in list(self._claims):
            slot = self._roster.slot(claim.member)
            if slot and slot.epoch == claim.epoch:
                state = claim.state
                if state == "drained" and not slot.drained:
                    state = "in" if self._may_enter(claim) else "wait"
                values = claim.values if self._hosts.external else slot.addresses
                self._replace(claim, replace(claim, values=values, state=state))
            elif claim.state != "in" and self._roster.etcd and not self._roster.has_members:
                self._claims.remove(claim)  # Its host is forgotten, and the roster is not lost.

    def _claim(self, slot: Slot, external: tuple[str, ...], *, learned: bool) -> None:
        """Give a slot its claim. Its agent's addresses overrule the cluster's."""
        values = external if self._hosts.external else slot.addresses
        learned = learned and self._hosts.external
        claim = next(filter(slot.is_that_of, self._claims), None)
        if not values or (claim and learned and not claim.learned):
            return
        adopted = [c for c in self._claims if c.member == UNOWNED and c.values[0] in values]
        if claim is None:
            state: State = "in" if adopted else "wait"
            claim = Claim(slot.member, slot.epoch, values, self._holder, state, learned)
            self._claims.append(claim)
        elif claim.values != values or claim.learned != learned:
            self._replace(claim, replace(claim, values=values, learned=learned))
        self._claims = [claim for claim in self._claims if claim not in adopted]

    def _follow_cluster(self) -> None:
        """The controller adds the hosts that the cluster names."""
        for candidate in self._writer.candidates:
            if slot := self._roster.slot_at(candidate.internal):
                self._claim(slot, candidate.external, learned=True)
                continue
            claimed = {value for claim in self._claims for value in claim.values}
            for value in candidate.external if self._hosts.external else candidate.internal:
                claim = unowned(value, "controller")
                if value in claimed or self._is_leaving(claim):
                    continue
                seen = self._observe(claim)
                if self._may_enter(claim) and self._may_correct(claim, "in", seen):
                    self._claims.append(claim)

    def _admit_founder(self, founder: Slot) -> None:
        """It is in the names before it serves: it calls its own API server by one of them, and
        only its address can replace that of a fenced founder."""
        if slot := self._roster.slot_at(founder.addresses):
            hosts = (host for host in self._writer.candidates if founder.has_any(host.internal))
            self._claim(slot, next((host.external for host in hosts), ()), learned=True)
        own = [claim for claim in self._claims if founder.has_any(self._hosts.addresses(claim))]
        for claim in own:
            self._replace(claim, replace(claim, state="in"))
        if not (own or self._hosts.external):
            self._claims += [unowned(address, "agent") for address in founder.addresses]

    def _take_over(self) -> None:
        """The controller holds what the cluster confirms. Who took a host out stays on record."""
        for claim in [claim for claim in self._claims if claim.state != "out"]:
            if self._hosts.is_candidate(claim) and not self._hosts.is_replaced(claim):
                self._replace(claim, replace(claim, holder="controller"))

    def _admit(self) -> None:
        """Put a claim in once its host serves. The first host goes in before it does."""
        for claim in [c for c in self._claims if c.state in ("wait", "out")]:
            if self._is_leaving(claim):
                continue
            alone = self._is_own(claim) and all(map(self._is_silent, self._published()))
            if alone and claim.state == "wait":
                self._replace(claim, replace(claim, state="in"))
                continue
            is_unserved = all(map(self._hosts.is_shut_out, self._published()))
            at_once = self._decides_first(claim) or alone or is_unserved
            seen = self._observe(claim, needed=at_once)
            if not seen.serves or not self._may_enter(claim):
                continue
            if not self._has_lasted(seen, 0 if at_once else math.inf):
                continue
            if claim.state == "wait" or self._may_correct(claim, "in", seen):
                holder = claim.holder if self._is_controller else self._holder
                self._replace(claim, replace(claim, state="in", holder=holder))

    def _is_silent(self, claim: Claim) -> bool:
        """Elimination proves it only of an adopted address. Any other was put in by a writer
        that knew its host, which this one has not heard of yet, or has forgotten.
        """
        is_adopted = (claim.member, claim.holder) == (UNOWNED, "agent")
        return self._observe(claim).dead and (is_adopted or bool(self._hosts.addresses(claim)))

    def _may_enter(self, claim: Claim) -> bool:
        """A server that is starting answers 403 before it is ready, so a 200 is asked of it
        wherever its peers show that the probe can get one.
        """
        seen = self._observe(claim)
        if seen.health is not Health.ALIVE:
            return seen.serves
        if self._awaits_own_check(claim):
            return False
        # A 200 from this host's `localHealthUrl` says nothing of what the probe can get.
        has_sidecar = bool(self._api.local_health_url)
        peers = (peer for peer in self._published() if not (has_sidecar and self._is_own(peer)))
        if not any(self._observe(peer).health is Health.READY for peer in peers):
            return True
        if self._writer.holder and seen.span < self._api.takeback_after:
            self.waiting = True
        elif self._writer.holder:
            fix = "let the probe in there too, or give it credentials in bootstrap.api"
            why = f"refuses the probe ({seen.detail}) while its peers answer 200"
            self._note(Reason.CANNOT_PROBE, f"lacks {claim}, which {why}", fix)
        return False

    def _awaits_own_check(self, claim: Claim) -> bool:
        """A 401 says nothing of health, so it cannot overrule a writer that may know more."""
        if self._is_own(claim) or claim.member == UNOWNED:
            return False
        if claim.state == "out" and not (self._is_controller and claim.holder == "controller"):
            return True
        return bool(self._api.local_health_url and self._published())

    def _decides_first(self, claim: Claim) -> bool:
        """The claim's holder does, and a host that has a check which no other writer can make."""
        knows_best = claim.holder == "agent" or bool(self._api.local_health_url)
        return self._is_controller or (self._is_own(claim) and knows_best)

    def _evict(self) -> None:
        """Take a dead host's claim out, but only while another one serves."""
        needed = self._is_controller
        for claim in self._published():
            seen = self._observe(claim, needed=needed)
            if self._is_leaving(claim) or not seen.dead:
                continue
            staying = [c for c in self._published() if c != claim and not self._is_leaving(c)]
            if not any(self._observe(other, needed=needed).serves for other in staying):
                continue
            is_first = self._decides_first(claim) or claim.holder == "agent"
            if not self._has_lasted(seen, EVICT_AFTER if is_first else _HEAD_START):
                continue
            if not (self._is_own(claim) or self._is_controller or self._has_quorum(claim, seen)):
                continue
            if not self._may_correct(claim, "out", seen):
                continue
            if claim.member == UNOWNED:
                self._claims.remove(claim)
            else:
                holder = claim.holder if self._is_controller else self._holder
                self._replace(claim, replace(claim, state="out", holder=holder))

    def _remove_leaving(self) -> None:
        """Replaced and drained hosts leave at once, unless nothing else serves."""
        for claim in [claim for claim in self._claims if self._is_leaving(claim)]:
            if claim.state == "in" and self._is_needed(claim):
                fix = "it leaves once another API server answers"
                self._note(Reason.LAST_ADDRESS, f"keeps {claim}, its last one", fix)
            elif claim.member != UNOWNED and self._hosts.is_drained(claim):
                self._replace(claim, replace(claim, state="drained"))
            else:
                self._claims.remove(claim)

    def _is_needed(self, claim: Claim) -> bool:
        others = [other for other in self._published() if other != claim]
        if not others:
            return True
        is_covered = published(others).issuperset(claim.values)
        if is_covered or self._hosts.is_shut_out(claim) or self._observe(claim).dead:
            return False
        return not any(self._observe(c).serves for c in others if not self._is_leaving(c))

    def _is_leaving(self, claim: Claim) -> bool:
        hosts = self._hosts
        if hosts.is_replaced(claim) or hosts.is_drained(claim) or hosts.is_shut_out(claim):
            return True
        if self._is_own(claim):
            return self._hosts.external and not self._writer.external and not claim.learned
        # Without probes, only the cluster can say that a host with no agent is gone.
        return (
            self._api.health_check == "none"
            and self._is_controller
            and (claim.member, claim.holder) == (UNOWNED, "controller")
            and bool(self._writer.candidates)
            and not self._hosts.is_candidate(claim)
        )

    def _has_quorum(self, dead: Claim, seen: Observation) -> bool:
        """An agent that is cut off must not evict the others. A 200 from its own API server shows
        that it is on the side of etcd's quorum, and so does reaching a majority of the hosts.
        Half of them is none, or both sides of an even split would evict each other. But
        replacing all hosts ends in such a tie, which a newcomer wins over hosts that it never met.
        """
        slot, probes = self._writer.slot, self._hosts.probes
        own = probes.host(slot.addresses if slot else (), needed=False)
        if own.health is Health.READY:
            return True
        hosts = {slot.addresses for slot in self._roster.slots}
        hosts.update(map(self._hosts.addresses, self._published()))
        reached = sum(probes.host(addresses, needed=False).serves for addresses in hosts)
        missed = sum(not self._observe(claim, needed=False).serves for claim in self._published())
        wins_tie = reached == missed and any(one.is_that_of(dead) for one in self._writer.unmet)
        if reached > missed or (wins_tie and self._has_lasted(seen, math.inf)):
            return True
        if own.health is Health.ALIVE:
            why = "this host reaches no majority, and its API server gives no 200"
            fix = "drain that host, or set bootstrap.api.localHealthUrl or credentials"
            self._note(Reason.CANNOT_PROBE, f"keeps {dead}, which is dead, because {why}", fix)
        return False

    def _has_lasted(self, seen: Observation, seconds: float) -> bool:
        """No writer waits for longer than `takebackAfter`."""
        if seen.span >= min(self._api.takeback_after, seconds):
            return True
        self.waiting = True
        self.soon |= self._is_controller
        return False

    def _may_correct(self, claim: Claim, state: State, seen: Observation) -> bool:
        correction = claim.key, state, seen.since
        if not self._is_barred(correction):
            if seen.until < self._since:
                # Whoever wrote these claims may have probed later than we did, so probe again.
                self._hosts.probes.missing.update(self._hosts.addresses(claim) or claim.values)
            self.corrections.append(correction)
            return True
        self.waiting = True
        found = "answers" if state == "in" else "does not answer"
        dispute = (
            f"is in dispute: {claim} {found} the probe from here, but another writer keeps "
            "deciding otherwise, so this one backs off"
        )
        self._note(Reason.DISAGREEMENT, dispute, "check the network between the hosts")
        return False

    def _note(self, reason: Reason, cause: str, fix: str) -> None:
        self.notes.append((reason, f"{cause}; {fix}"))

    def _observe(self, claim: Claim, *, needed: bool = True) -> Observation:
        return self._hosts.observe(claim, self._claims, needed=needed)

    def _published(self) -> list[Claim]:
        return [claim for claim in self._claims if claim.state == "in"]

    def _is_own(self, claim: Claim) -> bool:
        return self._writer.slot is not None and self._writer.slot.is_that_of(claim)

    def _replace(self, old: Claim, new: Claim) -> None:
        self._claims[self._claims.index(old)] = new
