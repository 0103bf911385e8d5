"""One API name in one zone: from its records and claims to a change."""

import math
from collections.abc import Callable, Sequence

from protodns.config.bootstrap import BootstrapSettings
from protodns.model.clock import Clock
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Transaction, View, address_sets
from protodns.model.values import PLACEHOLDER_V4, PLACEHOLDERS
from protodns.planner.controlplane.changeset import ChangeSet, addresses_of, sets_of
from protodns.planner.controlplane.roster import (
    UNOWNED,
    Claim,
    format_claims,
    held_by,
    parse_claims,
    published,
    readable_claims,
    unowned,
)
from protodns.planner.controlplane.roundrobin import RoundRobin
from protodns.planner.controlplane.writer import Hosts, WriterView, known_addresses
from protodns.registry.ownership import UNREADABLE, only_placeholders
from protodns.registry.state import NameState
from protodns.service.health import UNSEEN, Correction, FlapDamper, Health, HealthSnapshot


class ApiName:
    """Its public attributes describe the last plan."""

    def __init__(self, name: str, view: View, bootstrap: BootstrapSettings, clock: Clock) -> None:
        self.name = name
        self.view = view
        self._external = view == "external"
        self._bootstrap = bootstrap
        self._damper = FlapDamper(clock, bootstrap.api.takeback_after)
        self._clock = clock
        self._stored: list[Claim] = []
        self._changed_at = -math.inf
        self.skip()

    def skip(self) -> None:
        """Forget the last plan."""
        self._corrections: list[Correction] = []
        # None while the name is no round robin of ours.
        self.claims: list[Claim] | None = None
        # A change comes due if the probe results stay as they are. `soon`: within seconds.
        self.waiting = self.soon = False
        self.handed_over = True
        # Why a published host's health is unknown, if that of any is.
        self.unknown_health = ""

    def written(self) -> None:
        for correction in self._corrections:
            self._damper.note(correction)

    def plan(
        self,
        changes: ChangeSet,
        writer: WriterView,
        probes: HealthSnapshot,
        internal_unowned: Sequence[str] | None,
        may_take_back: Callable[[str], bool],
    ) -> None:
        self.skip()
        name, roster = self.name, changes.roster
        current = changes.state(name)
        was_fixed = changes.marker(current, "fixed") is not None
        if was_fixed and name not in roster.retired:
            return
        marker = changes.marker(current, "api")
        try:
            before = parse_claims(marker) if marker else []
        except ValueError:
            changes.block(name, UNREADABLE)
            return
        found = addresses_of(current)
        real = set() if was_fixed else found - PLACEHOLDERS
        has_external = writer.external or any(host.external for host in writer.candidates)
        if self._external and not (marker or has_external):
            # Whatever the name holds, it is not ours to keep: no host has such an address.
            if only_placeholders(sets_of(current)):
                fix = "give the hosts external addresses, or declare it in bootstrap.records"
                changes.note(name, Reason.NO_ADDRESS, f"holds only a placeholder; {fix}")
            return
        # Ask with a stand-in address first: a name that we may not write is not worth probing for.
        if not changes.publish(current, address_sets(name, 0, [PLACEHOLDER_V4]), "api"):
            return
        is_inside = is_within(name, f"internal.{changes.settings.cluster}") and not self._external
        unmarked = set() if is_inside else changes.unmarked_addresses(current)
        if unmarked and unmarked.isdisjoint(known_addresses(roster, writer)):
            # Only this check sees a certificate, and so tells our API servers from other servers.
            can_prove = self._bootstrap.api.health_check == "readyz"
            if not (can_prove and probes.host(unmarked).serves):
                changes.leave_unmarked(name, unmarked)
                return

        # An outsider's write is the controller's to undo. An agent waits for that, unless the
        # name is left with no real address.
        is_anothers = marker and writer.holder != "controller" and held_by(marker) == "controller"
        has_drifted = bool(real) and real == found != published(before)
        defers = is_anothers and has_drifted and not may_take_back(name)
        if before != self._stored:
            self._stored, self._changed_at = before, self._clock.now()
        hosts = Hosts(roster, writer, probes, self._external, internal_unowned)
        rules = RoundRobin(self._bootstrap.api, hosts, self._damper.is_barred, self._changed_at)
        kept = [claim for claim in before if not _is_left_over(claim, before, found, hosts)]
        claims = rules.decide(kept, () if defers else real, marked=marker is not None)
        serving = (hosts.observe(c, claims).serves for c in claims if c.state == "in")
        dead = (probes.host(slot.addresses).dead for slot in roster.slots if not slot.drained)
        if was_fixed and not (any(serving) or all(dead)):
            return  # The fixed target may well work, so it gives way only to a host that does.
        self.claims, self._corrections = claims, rules.corrections
        self.waiting, self.soon = rules.waiting, rules.soon
        self.handed_over = all(c.holder == "controller" for c in claims if c.state == "in")
        if writer.holder is None:
            self.unknown_health = _unknown_health(claims, hosts)
        for reason, message in rules.notes:
            changes.note(name, reason, message)
        if writer.holder == "controller":
            self._note_failed_probes(changes, hosts, empty=not published(claims))
        elif writer.holder == "agent":
            self._note_unknown_health(changes, probes)
        if not published(claims) or (defers and claims == before):
            return
        ttl = roster.etcd.ttl if roster.etcd else self._bootstrap.ttl
        desired = address_sets(name, ttl, published(claims))
        planned = changes.publish(current, desired, "api", {"c": format_claims(claims)})
        if planned and planned.change:
            changes.first.append(Transaction((planned.change,)))

    def _note_unknown_health(self, changes: ChangeSet, probes: HealthSnapshot) -> None:
        """Only once it has lasted: at first boot, the CA file may come later than the agent."""
        for slot in changes.roster.slots:
            if probes.consulted.isdisjoint(slot.addresses):
                continue
            seen = probes.host(slot.addresses, needed=False)
            if seen.health is not Health.UNKNOWN or seen is UNSEEN:
                continue
            if seen.span < self._bootstrap.api.takeback_after:
                self.waiting = True
            else:
                self._cannot_probe(changes, slot.addresses[0], seen.detail)

    def _cannot_probe(self, changes: ChangeSet, address: str, detail: str) -> None:
        why = f"stays as it is for {address}, which cannot be probed from here ({detail})"
        changes.note(self.name, Reason.CANNOT_PROBE, f"{why}; check the route and bootstrap.api")

    def _note_failed_probes(self, changes: ChangeSet, hosts: Hosts, *, empty: bool) -> None:
        for host in hosts.writer.candidates:
            seen, address = hosts.probes.host(host.internal, needed=False), host.internal[0]
            if seen.health is Health.UNKNOWN and seen is not UNSEEN:
                self._cannot_probe(changes, address, seen.detail)
            elif seen.dead and empty:
                why = f"has no address, and {address} fails the probe ({seen.detail})"
                fix = "check its API server, and the port and caFile in bootstrap.api"
                changes.note(self.name, Reason.NO_ADDRESS, f"{why}; {fix}")


def stored_claims(current: NameState) -> tuple[Claim, ...]:
    """An API name's claims as its zone has them, with one for each address that has none."""
    claims = readable_claims(current.marker, "api")
    unclaimed = addresses_of(current) - PLACEHOLDERS - published(claims)
    return (*claims, *(unowned(address, "agent") for address in sorted(unclaimed)))


def _is_left_over(claim: Claim, claims: list[Claim], found: set[str], hosts: Hosts) -> bool:
    """A marker can outlive its records and their hosts, as when a cluster is deleted."""
    if claim.state != "in" or not found.isdisjoint(claim.values):
        return False
    if hosts.is_replaced(claim):
        return not hosts.observe(claim, claims).serves
    return claim.member == UNOWNED and hosts.observe(claim, claims).dead


def _unknown_health(claims: list[Claim], hosts: Hosts) -> str:
    for claim in (claim for claim in claims if claim.state == "in"):
        seen = hosts.observe(claim, claims, needed=False)
        if seen.health is Health.UNKNOWN and seen is not UNSEEN:
            return f"{claim} cannot be probed from here ({seen.detail})"
    return ""
