"""Plans a name that is shared, or is to be: our claim on it, and the health of all its claims."""

from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.engine.objects.outcomes import ZoneNames
from protodns.engine.shared.group import Membership
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Refused
from protodns.model.text import printable, quoted
from protodns.model.values import ADDRESS_TYPES
from protodns.planner.diff import Diff
from protodns.planner.objects.names import Plan
from protodns.planner.shared import (
    ONLY_ADDRESSES,
    SharedClaim,
    as_private,
    has_room,
    offered,
    parse_claims,
    share,
    terms_of,
    unshare,
    with_implied_checks,
    with_terms,
    write_claims,
)
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.ownership import TAKE_OVER, Refusal, claimants
from protodns.registry.state import NameState
from protodns.service.health import EVICT_AFTER, UNSEEN, Health, Observation
from protodns.service.probes import FORBIDDEN, probe_key

_NO_ROOM = Refusal(
    Reason.CANNOT_SHARE,
    "has no room in its marker for this cluster's targets; give fewer, or remove the claims of "
    "clusters that are gone with 'protodns cleanup --claims-of'",
)
_LEAVING = Refusal(
    Reason.CANNOT_SHARE,
    "is still shared by other clusters, so without protodns.io/shared this one is only its last "
    "resort; it becomes private once the others have left",
)
_SAME_OWNER = Refusal(
    Reason.SHARED_OWNER_ID,
    "cannot be shared while another cluster is recorded for this owner id; give each cluster an "
    "ownerId of its own",
)
# In place of the advice to take a private name over, which would put its owner out.
_JOIN = "set protodns.io/shared on its object in that cluster too, or choose another name"


class Outcome(Struct, frozen=True):
    """What the last plan of a name found, beside its change."""

    claims: Sequence[SharedClaim]
    # The change of health alone. It goes out while a change of our own claim is held.
    upkeep: Change | None = None
    # Every target is in and undisputed, so neither a passing probe nor the write changes the plan.
    is_calm: bool = False


class Failover(Struct):
    """Which targets leave and enter. Call `decide` once: the attributes then say what it found."""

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
        return {t: self._observation(key) for t, key in _probe_keys(self._name, claim).items()}


class SharedPlanner:
    """All other names go to the planner of private ones as they are."""

    def __init__(
        self,
        names: ZoneNames,
        membership: Membership,
        watch: Callable[[str, Collection[str]], None],
        observe: Callable[[str], Observation] | None,
    ) -> None:
        """With no `observe`, as in a dry run, health is taken to be what the claims say."""
        client, context, private = names.client, names.client.context, names.planner
        self._settings, self._owner = context.settings, context.settings.owner
        self._cache, self._zone, self._facts = client.cache, client.zone, private.facts
        self._private, self._stats = private, context.stats
        self.membership = membership
        self._extras: dict[str, tuple[int, bool]] = {}
        self.outcomes: dict[str, Outcome] = {}
        self._watch = watch
        self._observe = observe or (lambda key: UNSEEN)
        self._probes = observe is not None

    def plan(self, name: str, matcher: ZoneMatcher, refused: Refused) -> Plan:
        if name == self.membership.name:
            return Plan()
        return self._private.with_desired(
            name, lambda items: self._plan(name, items, matcher, refused)
        )

    def stop_probes(self) -> None:
        for name in self.outcomes.copy():
            self._watch(name, ())

    def note_written(self, name: str) -> None:
        before, claims = self.outcomes[name], parse_claims(self._cache.state(name).marker_set)
        self.outcomes[name] = Outcome(claims, is_calm=before.is_calm)
        self.membership.follow(name, claimed=self._ours(claims) is not None)
        were_up, zone = {claim.owner for claim in before.claims if claim.up}, self._zone
        for claim in claims if self._probes else ():
            if claim.owner in were_up and not claim.up:
                self._stats.count("failovers_total", zone.provider, zone.id, claim.owner)

    def _plan(
        self, name: str, desired: Sequence[DesiredRecord], matcher: ZoneMatcher, refused: Refused
    ) -> Plan:
        current = self._cache.state(name)
        claims = parse_claims(current.marker_set)
        stored = self._ours(claims)
        is_offered = any(item.sharing and item.type in ADDRESS_TYPES for item in desired)
        if not (is_offered or stored) or not matcher.may_touch(self._zone, name):
            self._forget(name)
            return self._private.plan_records(name, desired, matcher, refused)
        private = as_private(current, stored, self._facts) if claims else current
        plain = [i for i in desired if i.type in ADDRESS_TYPES and not i.set_identifier]
        usable = plain if claims else desired
        own = self._private.plan_records(name, usable, matcher, refused, private)
        problems = list(own.problems)
        terms = terms_of(own.used, problems)
        if not (stored or terms):
            # No object that counts in this zone offers to share it.
            own = self._private.plan_records(name, desired, matcher, refused)
            self._forget(name)
            return replace(own, problems=tuple({*own.problems, *problems}))
        problems = [replace(p, message=p.message.replace(TAKE_OVER, _JOIN)) for p in problems]
        others = [item for item in desired if item not in usable]
        problems += self._problems(name, others, [ONLY_ADDRESSES]) if others else []
        found: list[Refusal] = []
        change = None
        is_new = self.membership.follow(name, claimed=stored is not None)
        if refusal := self._obstacle(claims, matcher):
            found.append(refusal)
            self._rest(name, claims)
            self.membership.claimed.discard(name)
        elif own.change and not claims and any(r.set_identifier for r in own.change.old):
            # Our sets with a routing policy first give way to a plain one, which is then shared.
            change = own.change
            self._rest(name, claims)
        else:
            claim = offered(private, own, self._owner, self.membership.group)
            if isinstance(claim, Refusal):
                found.append(claim)
                claim = stored
            elif claim:
                claim = self._written_once(name, with_terms(claim, stored, terms, own), stored)
            claims = with_implied_checks(claims, self._owner, terms)
            change = self._plan_claims(current, claims, claim, found)
        problems += self._problems(name, own.used or desired, found)
        if is_new and problems and not (change or stored) and self._cache.is_whole and self._probes:
            # Its owner may have offered to share it since the zone was listed.
            self.membership.stale.add(name)
            self.membership.deferred.add(name)
            problems = []
        recheck = own.recheck or any(refusal.is_indirect for refusal in found)
        own = replace(own, recheck=recheck, fallback=self.outcomes[name].upkeep)
        return replace(own, change=change, problems=tuple(problems))

    def _written_once(
        self, name: str, claim: SharedClaim, stored: SharedClaim | None
    ) -> SharedClaim:
        """A peer of release 0.2.0 drops these two keys, and we must not fight over that."""
        extras = claim.entry.lost_at, claim.is_unprobed
        if stored is None or not any(extras):
            self._extras.pop(name, None)
        elif (stored.entry.lost_at, stored.is_unprobed) == extras:
            self._extras[name] = extras
        elif self._extras.get(name) == extras:
            return replace(claim, entry=replace(claim.entry, lost_at=0), is_unprobed=False)
        return claim

    def _plan_claims(
        self,
        current: NameState,
        claims: list[SharedClaim],
        claim: SharedClaim | None,
        found: list[Refusal],
    ) -> Change | None:
        """Our new claim if it can be written, and else the stored one; with the health of all."""
        name, stored = current.name, self._ours(claims)
        others = [other for other in claims if other is not stored]
        if claim and claim.standing == "leaving":
            if all(other.standing == "leaving" for other in others):
                self._rest(name, claims)
                return unshare(current, claim, self._facts).change
            found.append(_LEAVING)
        watched = [*claims, claim] if claim else claims
        self.outcomes[name] = Outcome(claims)  # A probe that ends during this plan brings another.
        self._watch(name, {key for c in watched for key in _probe_keys(name, c).values()})
        is_new = claim and _content(claim) != _content(stored)
        waits = claim and is_new and not self._may_join(current, claim, stored, others, found)
        claim = stored if waits else claim
        failover, result = self._decide(current, claims, claim)
        refusals, upkeep = result.refusals, None
        if is_new and not stored:
            result = Diff() if _fatal(result) else result
        elif _content(claim) != _content(stored):
            as_stored, unchanged = self._decide(current, claims, stored)
            failover, upkeep = as_stored, unchanged.change
            if claim and _fatal(result):
                result = unchanged
        found += [*refusals, *failover.notes, *_failovers(claims if stored else ())]
        self.membership.set_disputes(name, failover.disputes if stored else {})
        is_plain = claim is not None and not (claim.entry.lost_at or claim.is_unprobed)
        # Only a plan after the write ends the probes of the targets that a new claim drops.
        replaces = is_new and stored
        is_calm = is_plain and not (waits or replaces or found or upkeep or failover.has_doubts)
        self.outcomes[name] = Outcome(claims, upkeep, is_calm)
        return result.change

    def _may_join(
        self,
        current: NameState,
        claim: SharedClaim,
        stored: SharedClaim | None,
        others: list[SharedClaim],
        found: list[Refusal],
    ) -> bool:
        """A new target is probed before it is written. The probe's result brings a new plan."""
        if not has_room(current.name, self._zone.name, [*others, claim]):
            found.append(_NO_ROOM)
            return False
        # A standby is not written yet, so its own turn is tried now, and not first in a failover.
        if others and (refusals := _fatal(write_claims(current, [claim], self._facts))):
            found += refusals
            return False
        fresh = _fresh(current, claim, stored)
        for target, key in _probe_keys(current.name, claim).items() if self._probes else ():
            seen = self._observe(key)
            if seen.detail == FORBIDDEN.detail:
                fix = "give it another, or remove protodns.io/health-check"
                message = f"cannot have the target {target}, as {seen.detail}; {fix}"
                found.append(Refusal(Reason.CANNOT_SHARE, message))
                return False
            if seen is UNSEEN and (target in fresh or claim.is_host):
                return False
        return True

    def _decide(
        self, current: NameState, claims: list[SharedClaim], claim: SharedClaim | None
    ) -> tuple[Failover, Diff]:
        """The change that puts `claim` in the place of ours."""
        stored = self._ours(claims)
        others = [other for other in claims if other is not stored]
        failover = Failover(current.name, self.membership, self._observe)
        if claim is None:
            return failover, write_claims(current, others, self._facts) if stored else Diff()
        if claim.standing != "leaving":
            claim = replace(claim, standing="drained" if self.membership.is_drained() else "in")
        decided = failover.decide([claim, *others], _fresh(current, claim, stored))
        if claims:
            return failover, write_claims(current, decided, self._facts)
        earlier = {current.marker.owner} if current.marker else set()
        predecessors = (claimants(self._settings) | earlier) - {self._owner}
        return failover, share(current, decided[0], predecessors, self._facts)

    def _obstacle(self, claims: Sequence[SharedClaim], matcher: ZoneMatcher) -> Refusal | None:
        record, standing = self.membership, self._cache.standing
        if standing and standing.is_guest:
            return _SAME_OWNER
        for claim in claims:
            if claim.group != record.group and claim.owner != self._owner:
                theirs, ours = quoted(claim.group), quoted(record.group)
                fix = "choose another name, or correct controller.sharing.group"
                message = f"is shared by the group {theirs}, and this cluster is in {ours}; {fix}"
                return Refusal(Reason.OTHER_OWNER, message)
        return record.obstacle(matcher)

    def _ours(self, claims: Sequence[SharedClaim]) -> SharedClaim | None:
        return next((claim for claim in claims if claim.owner == self._owner), None)

    def _rest(self, name: str, claims: Sequence[SharedClaim]) -> None:
        self.outcomes[name] = Outcome(claims)
        self.membership.set_disputes(name, {})
        self._watch(name, ())

    def _forget(self, name: str) -> None:
        if self.outcomes.pop(name, None):
            self.membership.forget(name)
            self._watch(name, ())

    def _problems(
        self, name: str, items: Sequence[DesiredRecord], found: Sequence[Refusal]
    ) -> list[Problem]:
        sources = {str(item.source) for item in items} or {str(self._zone)}
        return [Problem(s, r.reason, f"{name} {r.message}", name) for s in sources for r in found]


def _fatal(result: Diff) -> list[Refusal]:
    return [refusal for refusal in result.refusals if refusal.reason is not Reason.TOO_MANY_VALUES]


def _content(claim: SharedClaim | None) -> SharedClaim | None:
    """A claim without its health and its standing."""
    return claim and replace(claim, down=frozenset(), changed_by="", standing="in")


def _fresh(current: NameState, claim: SharedClaim, stored: SharedClaim | None) -> set[str]:
    known = stored.targets if stored else [v for record in current.records for v in record.values]
    return set(claim.targets).difference(known)


def _probe_keys(name: str, claim: SharedClaim) -> dict[str, str]:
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


def _failovers(claims: Sequence[SharedClaim]) -> Iterator[Refusal]:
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
