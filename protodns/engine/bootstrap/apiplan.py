"""One API name in one zone: from its records and claims to a change."""

import math
from collections.abc import Callable, Sequence

from protodns.config.bootstrap import BootstrapSettings
from protodns.engine.bootstrap.claims import Claim, held_by, parse_claims, published, spell_claims
from protodns.engine.bootstrap.disputes import Correction, Disputes
from protodns.engine.bootstrap.draft import Draft
from protodns.engine.bootstrap.evidence import UNSEEN, Sight
from protodns.engine.bootstrap.hosts import Hosts
from protodns.engine.bootstrap.roundrobin import RoundRobin
from protodns.engine.bootstrap.standpoint import Standpoint
from protodns.engine.bootstrap.verdict import Verdict
from protodns.engine.ownership import UNREADABLE, only_placeholders
from protodns.model.clock import Clock
from protodns.model.problems import Reason
from protodns.model.records import View, address_sets
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, PLACEHOLDERS
from protodns.providers.errors import Unsupported


class ApiName:
    """The attributes tell of the last plan."""

    def __init__(self, name: str, view: View, bootstrap: BootstrapSettings, clock: Clock) -> None:
        self.name = name
        self.view = view
        self._external = view == "external"
        self._bootstrap = bootstrap
        self._disputes = Disputes(clock, bootstrap.api.takeback_after)
        self._corrections: list[Correction] = []
        self._clock = clock
        self._stored: list[Claim] = []
        self._changed_at = -math.inf
        # None while the name is no round robin of ours.
        self.claims: list[Claim] | None = None
        self.waiting = self.soon = False
        self.handed_over = True

    def skip(self) -> None:
        self.claims, self._corrections = None, []
        self.waiting = self.soon = False
        self.handed_over = True

    def written(self) -> None:
        for correction in self._corrections:
            self._disputes.note(correction)

    def plan(
        self,
        draft: Draft,
        standpoint: Standpoint,
        sight: Sight,
        internal_strays: Sequence[str] | None,
        may_take_back: Callable[[str], bool],
    ) -> None:
        self.skip()
        name, roster = self.name, draft.roster
        holding = draft.holding(name)
        was_fixed = draft.marker(holding, "fixed") is not None
        if was_fixed and name not in roster.retired:
            return
        marker = draft.marker(holding, "api")
        try:
            before = parse_claims(marker) if marker else []
        except ValueError:
            draft.block(name, UNREADABLE)
            return
        old = draft.rivals(holding)
        found = {v for r in old if r.type in IP_TYPES and not r.alias for v in r.values}
        real = set() if was_fixed else found - PLACEHOLDERS
        if self._external and not (marker or _has_external(standpoint)):
            # Whatever the name holds, it is not ours to keep: no host has such an address.
            if only_placeholders(old):
                cure = "give the hosts external addresses, or declare it in bootstrap.records"
                draft.note(name, Reason.NO_ADDRESS, f"holds only a placeholder; {cure}")
            return
        if not draft.is_free(holding, (), ADDRESS_TYPES):
            return

        # The controller mends what an outsider did. An agent waits, unless clients get nothing.
        drifted = marker is not None and found != published(before)
        patient = (
            marker is not None
            and standpoint.holder != "controller"
            and held_by(marker) == "controller"
            and found == real != set()
            and drifted
            and not may_take_back(name)
        )
        hosts = Hosts(
            roster, standpoint, sight, external=self._external, internal_strays=internal_strays
        )
        api, barred = self._bootstrap.api, self._disputes.is_barred
        if before != self._stored:
            self._stored, self._changed_at = before, self._clock.now()
        rules = RoundRobin(
            api,
            roster,
            standpoint,
            sight,
            hosts,
            barred,
            external=self._external,
            changed_at=self._changed_at,
        )
        claims = rules.settle(before, () if patient else real, marked=marker is not None)
        if (
            was_fixed
            and not any(hosts.sighting(c, claims).serves for c in claims if c.state == "in")
            and any(sight.host(slot.addresses).serves for slot in roster.slots if not slot.drained)
        ):
            return  # The fixed target may well work, so it gives way only to a host that does.
        self.claims, self._corrections = claims, rules.corrections
        self.waiting, self.soon = rules.waiting, rules.soon
        self.handed_over = all(c.holder == "controller" for c in claims if c.state == "in")
        for reason, message in rules.notes:
            draft.note(name, reason, message)
        if standpoint.holder == "controller":
            self._note_failed_probes(draft, standpoint, sight, empty=not published(claims))
        elif standpoint.holder == "agent":
            self._note_lasting_blindness(draft, sight)
        if not published(claims) or (patient and claims == before):
            return
        ttl = roster.etcd.ttl if roster.etcd else self._bootstrap.ttl
        try:
            new = draft.shape(address_sets(name, ttl, published(claims)))
        except Unsupported as error:
            draft.unsupported(name, error)
            return
        if change := draft.change(holding, old, new, "api", {"c": spell_claims(claims)}):
            draft.together.append([change])

    def _note_lasting_blindness(self, draft: Draft, sight: Sight) -> None:
        """At first boot the CA file may come a little later than the agent."""
        for slot in draft.roster.slots:
            if sight.consulted.isdisjoint(slot.addresses):
                continue
            seen = sight.host(slot.addresses, needed=False)
            if seen.verdict is not Verdict.UNKNOWN or seen is UNSEEN:
                continue
            if seen.span < self._bootstrap.api.takeback_after:
                self.waiting = True
            else:
                self._cannot_probe(draft, slot.addresses[0], seen.detail)

    def _cannot_probe(self, draft: Draft, address: str, detail: str) -> None:
        draft.note(
            self.name,
            Reason.CANNOT_PROBE,
            f"stays as it is for {address}, which cannot be probed from here ({detail}); "
            "check the route and bootstrap.api",
        )

    def _note_failed_probes(
        self, draft: Draft, standpoint: Standpoint, sight: Sight, *, empty: bool
    ) -> None:
        for nominee in standpoint.nominees:
            seen = sight.host(nominee.internal, needed=False)
            if seen.verdict is Verdict.UNKNOWN and seen is not UNSEEN:
                self._cannot_probe(draft, nominee.internal[0], seen.detail)
            elif seen.dead and empty:
                draft.note(
                    self.name,
                    Reason.NO_ADDRESS,
                    f"has no address, and {nominee.internal[0]} fails the probe ({seen.detail}); "
                    "check its API server, and the port and caFile in bootstrap.api",
                )


def _has_external(standpoint: Standpoint) -> bool:
    return bool(standpoint.external) or any(nominee.external for nominee in standpoint.nominees)
