"""The control plane's policy in one zone: it reads and probes for the rules, and runs them."""

import logging
import math
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from protodns.engine.client import ZoneClient, cluster_record_names
from protodns.engine.controlplane.amendment import RosterUnusable, amended_roster, roster_in
from protodns.engine.controlplane.plane import Plane
from protodns.engine.queue import Lane, NameQueue, Turn
from protodns.engine.reconciler import Batch, Policy, Rest, ZoneReconciler
from protodns.engine.refusals import Patience, Refusals, Rejection
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.records import Transaction, Zone, precondition
from protodns.model.values import IP_TYPES
from protodns.planner.controlplane.api import ApiName, stored_claims
from protodns.planner.controlplane.changeset import ChangeSet
from protodns.planner.controlplane.roster import UNOWNED, Roster, published, roster_marker
from protodns.planner.controlplane.static import (
    fixed_names_here,
    plan_etcd,
    plan_fixed,
    plan_retired,
)
from protodns.planner.controlplane.writer import WriterView, known_addresses
from protodns.planner.diff import DesiredState, diff, is_served_elsewhere, misplacement
from protodns.registry.ownership import claimants
from protodns.registry.state import parse_clusters
from protodns.service.health import HealthSnapshot

log = logging.getLogger(__name__)
_REMEMBERED_FOR = 3600.0
# A new roster brings a new plan at once. This is for one that comes back as it was.
_AFTER_STALE_ROSTER = 1.0
_PATIENCE = Patience(
    after_failure=(0.5, 10.0),
    after_rejection=(0.5, 10.0),
    after_lost_race=(0.05, 2.0),
    # Each lost race is another writer's success, and there are at most fifteen agents.
    max_races=40,
    rejection_is_failure=True,
)


class Drift:
    def __init__(self, clock: Clock, takeback_after: float) -> None:
        self._clock = clock
        self._takeback_after = takeback_after
        self.wrong_since: dict[str, float] = {}
        self._asked: set[str] = set()
        # The names that have changed while their markers did not.
        self.suspects: set[str] = set()
        self._written_at: dict[str, list[float]] = {}

    def may_take_back(self, name: str) -> bool:
        """Say that a name is wrong, and learn whether it has been so for long enough."""
        self._asked.add(name)
        now = self._clock.now()
        return now - self.wrong_since.setdefault(name, now) >= self._takeback_after

    def end_plan(self, corrected: Collection[str]) -> None:
        """A change that left a name right was another agent's: an SRV set or a TTL can change
        while its marker does not. Only one that left it wrong is an outsider's.
        """
        for name in self.suspects & {*corrected, *self._asked}:
            self._written_at[name] = [*self._written_at.get(name, ())[-1:], self._clock.now()]
        self.suspects = set()
        self.wrong_since = {n: t for n, t in self.wrong_since.items() if n in self._asked}
        self._asked = set()

    def problems(self, zone: str) -> list[Problem]:
        oldest = self._clock.now() - _REMEMBERED_FOR
        return [
            Problem(
                zone,
                Reason.INTERFERENCE,
                f"{name} keeps being changed by a writer that ignores its marker; find and stop "
                "it (an old protokube or dns-controller, Terraform, or 'kops update')",
                name,
            )
            for name, times in self._written_at.items()
            if len(times) > 1 and times[0] > oldest
        ]


class ControlPlanePolicy(Policy):
    """Each plan covers all names, so any name in its queue stands for all."""

    def __init__(self, plane: Plane, zone: Zone) -> None:
        clock, bootstrap = plane.context.clock, plane.context.settings.control_plane
        self._plane, self._context, self._zone = plane, plane.context, zone
        self._client = ZoneClient(plane.context, zone, whole=True)
        self._queue = NameQueue(clock)
        self._refusals = Refusals(clock, _PATIENCE)
        views = plane.names.round_robins.items()
        self.api_names = tuple(ApiName(name, view, bootstrap, clock) for name, view in views)
        self._drift = Drift(clock, bootstrap.api.takeback_after)
        # The number of addresses in each API name that is a round robin.
        self.address_counts: dict[str, int] = {}
        # The plane's floor when the last read began. A later one may describe a newer zone.
        self._floor = 0
        self._names_read: set[str] = set()
        # The addresses whose probes decide whether the roster is amended.
        self._deciding: set[str] = set()
        self.reconciler = ZoneReconciler(self._client, self, self._queue, self._refusals)
        self._read_at = -math.inf
        self._problems: list[Problem] = []
        # Something in the zone keeps a name from being written.
        self.blocked = False
        self.enqueue()

    @property
    def waiting(self) -> bool:
        """Whether time alone may bring a change."""
        for_slot = self._plane.writer.is_waiting() and self._plane.home == self._zone
        has_drift = bool(self._drift.wrong_since)
        return for_slot or has_drift or any(api.waiting for api in self.api_names)

    @property
    def api_ttl(self) -> int:
        """As the zone has it, since a provider may raise the TTL that is asked for."""
        names = [api.name for api in self.api_names if api.claims is not None]
        found = (record for name in names for record in self._client.cache.at(name))
        return max((record.ttl for record in found if record.type in IP_TYPES), default=0)

    @property
    def is_unreachable(self) -> bool:
        failure = self.reconciler.failure
        return failure is not None and failure.reason is Reason.PROVIDER_ERROR

    def enqueue(self, *, reread: bool = False) -> None:
        """Any thread may call this."""
        self._read_at = -math.inf if reread else self._read_at
        self._queue.add([self._plane.names.roster], Lane.EVENTS)

    def retire(self) -> None:
        self.reconciler.retire()
        self._plane.tracker.watch(self, ())

    def read(self, *, after_failure: bool) -> None:
        is_due = self._context.clock.now() >= self._next_read() or self._queue.has(Lane.RETRIES)
        if self._plane.writer.is_active() and (after_failure or is_due):
            self.reread(())
            if after_failure:
                self.enqueue()

    def open_lanes(self) -> Collection[Lane]:
        return tuple(Lane) if self._plane.writer.is_active() else ()

    def reread(self, transactions: Sequence[Transaction]) -> set[str]:
        """Always all names, since each plan depends on all of them."""
        plane, cache = self._plane, self._client.cache
        self._read_at, earlier_floor = self._context.clock.now(), self._floor
        try:
            self._client.settle()
            self._floor = plane.floor
            names = self._in_zone(plane.managed_names(plane.roster))
            changed = self._client.read_states(names | self._cluster_record())
        except BaseException:
            self.enqueue(reread=True)
            raise
        self._drift.suspects.update(
            name
            for name in changed & names & self._names_read
            if changed.isdisjoint(cache.marker_names(name)) and cache.state(name).marker
        )
        self._names_read = names
        if changed or self._floor != earlier_floor:
            self.enqueue()
        return changed

    def plan(self, turn: Turn) -> Batch:
        names = list(turn)
        if not (names or (self.waiting and self._plane.writer.is_active())):
            return Batch()
        only = names if turn.is_search else None
        batch = self._choose_batch(self._plan_all(), only)
        # No precondition in another zone can cover the roster, so look at it just before writing.
        must_look = batch and self._plane.home != self._zone and not self._context.options.dry_run
        if must_look and self._plane.refresh_roster():
            self._queue.add_later(self._plane.names.roster, _AFTER_STALE_ROSTER)
            return Batch()
        if batch or turn.is_search:
            self.enqueue()
        return Batch(batch, is_urgent=True)

    def landed(self, transactions: Sequence[Transaction]) -> None:
        for api in self.api_names:
            if any(transaction.name == api.name for transaction in transactions):
                api.written()
        # A single pass reads its writes back before it calls them done.
        self.enqueue(reread=self._plane.writer.runs_once and not self._context.options.dry_run)

    def rejected(self, names: Collection[str]) -> None:
        self.enqueue()

    def rest(self) -> Rest:
        if not self._plane.writer.is_active():
            return Rest(math.inf)
        shown = filter(self._refusals.is_shown, self._refusals.rejections.values())
        problems = [*self._problems, *map(self._describe, shown)]
        problems += self._drift.problems(str(self._zone))
        self._context.board.post((self._client, "names"), problems)
        is_busy = bool(self._queue) or any(api.soon for api in self.api_names)
        return Rest(self._next_read() - self._context.clock.now(), not is_busy)

    def _choose_batch(
        self, changes: ChangeSet | None, only: Collection[str] | None
    ) -> list[Transaction]:
        """A new roster leads the batch, because all else is planned on it."""
        self._problems = changes.problems if changes else []
        self.blocked = changes is not None and changes.blocked
        leading = [changes.amendment] if changes and changes.amendment else []
        groups = (changes.first, changes.second) if changes else ()
        planned = {transaction.name for group in (leading, *groups) for transaction in group}
        for name in self._refusals.rejections.keys() - planned:
            del self._refusals.rejections[name]
        is_due = self._refusals.is_due
        if not all(map(is_due, leading)):
            return []
        for group in groups:
            due = [t for t in group if is_due(t) and (only is None or t.name in only)]
            if leading:
                return leading + due
            if due:
                return [self._on_roster(transaction) for transaction in due]
        return []

    def _on_roster(self, transaction: Transaction) -> Transaction:
        """Every write to the home zone depends on the roster that it was planned on."""
        current = self._client.cache.state(self._plane.names.roster)
        if self._plane.home != self._zone or not current.marker_set:
            return transaction
        roster = precondition(current.name, current.marker_sets)
        return replace(transaction, preconditions=(*transaction.preconditions, roster))

    def _next_read(self) -> float:
        handed_over = all(api.handed_over for api in self.api_names)
        return self._read_at + self._plane.writer.poll_interval(handed_over=handed_over)

    def _describe(self, rejection: Rejection) -> Problem:
        zone, name = self._zone, rejection.transaction.name
        if not rejection.cause:
            cause = "other writers keep changing the control plane's names; it is tried again"
            return Problem(str(zone), Reason.DISAGREEMENT, cause)
        message = f"{zone.provider} refused the change to {name}: {rejection.cause}"
        return Problem(str(zone), Reason.REJECTED, message, name)

    def _plan_all(self) -> ChangeSet | None:
        """None while this writer has no roster, too old a one, or no right to write under it."""
        plane = self._plane
        self._deciding = set()
        name = plane.names.api_internal
        if self._context.zones.matcher.first_zone(name) == self._zone:
            self._read_more([name])
            plane.set_claims(stored_claims(self._client.cache.state(name)), self._zone)
        roster, amendment = None, None
        if not self._is_guest():
            roster, amendment = self._amend() if plane.home == self._zone else (plane.roster, None)
        writer = plane.writer.view(roster) if roster else None
        if roster is None or writer is None:
            for api in self.api_names:
                api.skip()
            self.address_counts = {}
            plane.tracker.watch(self, self._deciding)
            return None
        self._read_more(plane.managed_names(roster))
        while True:
            probes = plane.tracker.snapshot()
            changes = self._apply_rules(roster, writer, probes)
            plane.tracker.watch(self, probes.consulted | self._deciding)
            if changes.followed > roster.revision:
                plane.raise_floor(changes.followed)
                return None
            if not probes.missing:
                changes.amendment = amendment
                planned = (*changes.first, *changes.second)
                self._drift.end_plan({change.name for t in planned for change in t.changes})
                return changes
            plane.tracker.probe(probes.missing)

    def _cluster_record(self) -> set[str]:
        """Where the zone says which cluster our owner id is. Agents have the roster instead."""
        matcher = self._context.zones.matcher
        return set(cluster_record_names(self._client, matcher) if self._context.identity else ())

    def _is_guest(self) -> bool:
        """Whether the hosts in these names are another cluster's, whose owner id we share."""
        identity, cache = self._context.identity, self._client.cache
        records = [parse_clusters(cache.state(name)) for name in self._cluster_record()]
        return any(one is None or (one and one[0].identity not in identity) for one in records)

    def _amend(self) -> tuple[Roster, Transaction | None]:
        """The roster to plan by, and the transaction that stores it if it is new."""
        plane, settings, cache = self._plane, self._context.settings, self._client.cache
        name = plane.names.roster
        zones = self._context.zones.match(name, "internal")
        refusal = misplacement(cache, name, "TXT")
        # Where another provider serves the child zone, the roster can stay here, unserved.
        if refusal and not is_served_elsewhere(cache, name, zones):
            raise RosterUnusable(self._zone, name, refusal)
        current = cache.state(name)
        stored = roster_in(cache, settings)
        matcher = self._context.zones.matcher
        home = ChangeSet(settings, self._client.facts, matcher, stored, is_home=True)
        while True:
            probes = plane.tracker.snapshot()
            amended = amended_roster(plane, home, probes, self._read_more)
            if not probes.missing:
                break
            plane.tracker.probe(probes.missing)
        self._deciding = probes.consulted
        if plane.writer.keeps_etcd and plane.writer.view(amended) is None:
            plane.set_roster(amended)  # An agent without a slot stores nothing, and says why.
            return amended, None
        if (last := plane.roster) and (last.revision > stored.revision or not stored.fixed):
            amended = amended.recalling(last, plane.names.domain)
        inherited = current.marker is not None and current.marker.owner != settings.owner
        if amended == stored and stored.revision >= self._floor and not inherited:
            plane.set_roster(stored)
            return stored, None
        if stored.is_cut_off or (stored.etcd is None and len(amended.slots) > 1):
            log.warning("the roster in %s is lost or cut off; rebuilding it", self._zone)
        amended = replace(amended, revision=max(stored.revision, self._floor) + 1)
        marker = roster_marker(amended, settings.owner, plane.names.domain)
        found = diff(current, DesiredState(marker, (), claimants(settings)), self._client.facts)
        if found.change is None:
            raise RosterUnusable(self._zone, name, found.refusals[0])
        return amended, Transaction((found.change,))

    def _apply_rules(self, roster: Roster, writer: WriterView, probes: HealthSnapshot) -> ChangeSet:
        plane, context = self._plane, self._context
        is_home, matcher = plane.home == self._zone, context.zones.matcher
        changes = ChangeSet(context.settings, self._client.facts, matcher, roster, is_home=is_home)
        fixed = fixed_names_here(changes)
        # A writer that runs once cannot wait, and must not call a wrong name published.
        may_take_back = (lambda _: True) if plane.writer.runs_once else self._drift.may_take_back
        if plane.writer.keeps_etcd:
            plan_etcd(changes)
        for api in self.api_names:
            if api.name in fixed or not changes.is_here(api.name, api.view):
                api.skip()
            else:
                api.plan(changes, writer, probes, plane.internal_unowned, may_take_back)
            if is_home and api.name == plane.names.api_internal:
                unowned = [claim.values[0] for claim in api.claims or () if claim.member == UNOWNED]
                plane.set_internal_unowned(None if api.claims is None else unowned)
        self.address_counts = {
            api.name: len(published(api.claims)) for api in self.api_names if api.claims is not None
        }
        if writer.holder:
            hosts = known_addresses(roster, writer)
            plan_fixed(changes, writer.holder, hosts, may_take_back)
        if writer.holder and roster.retired:
            names = plane.names
            staying = {*fixed, *names.round_robins, names.api_internal, names.api_external}
            staying.update(names.etcd_names(roster.etcd.clusters if roster.etcd else ()))
            roles = ("fixed", "member", "srv") if plane.writer.keeps_etcd else ("fixed",)
            plan_retired(changes, staying, roles)
        return changes

    def _read_more(self, names: Collection[str], again: bool = False) -> None:
        wanted = self._in_zone(names if again else set(names) - self._names_read)
        self._client.read_states(wanted)
        self._names_read = self._names_read | wanted

    def _in_zone(self, names: Collection[str]) -> set[str]:
        zones_of = self._context.zones.matcher.zones_of
        return {name for name in names if self._zone in zones_of(name)}
