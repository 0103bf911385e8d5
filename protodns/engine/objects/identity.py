"""A controller's part in the record that says which cluster its owner id is, in one zone.

The clusters that use one id ask each other there whether they live. One that does not answer
within its own interval is dropped, and the next one becomes the recorded cluster.
"""

import logging
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from protodns.engine.client import LATE_WRITE, ZoneClient, cluster_record_names
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet, Transaction, precondition
from protodns.model.text import quoted
from protodns.model.values import HIDING_TYPES
from protodns.planner.diff import DesiredState, diff
from protodns.planner.objects.holds import HoldReason
from protodns.planner.objects.names import Plan
from protodns.registry.marker import CONFLICT_PREFIX, PLAIN_PREFIX, Marker
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.state import Cluster, Standing, format_clusters, parse_clusters, record_name

log = logging.getLogger(__name__)

# No cluster has less time to answer, and none that has a twin waits longer between its polls.
_LEAST_INTERVAL = _CONTESTED_POLL = 5
_WOULD_TAKE = (
    "it would make this cluster the recorded one, whose controller then deletes or retargets each "
    "of the other's names (release it {}only if the other cluster is gone)"
)
_TAKEOVER = HoldReason(Reason.HELD, _WOULD_TAKE.format(""))
_UNASKED = HoldReason(Reason.HELD, _WOULD_TAKE.format("by name, and "))
_CONFLICT = HoldReason(
    Reason.HELD,
    "it keeps two clusters with this owner id from deleting each other's names (release it by "
    "name, and only once their ids differ)",
)
# These protect a cluster that may be alive, so a release of all that is held leaves them.
RELEASED_BY_NAME = _UNASKED.cause, _CONFLICT.cause


class ClusterRecord:
    def __init__(
        self,
        client: ZoneClient,
        matcher: ZoneMatcher,
        lacked_room: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._client, self._lacked_room = client, lacked_room
        self._context, self._clock = client.context, client.context.clock
        self.standing = standing = client.cache.standing or Standing(client.context.settings.owner)
        self._interval = max(math.ceil(self._context.settings.controller.interval), _LEAST_INTERVAL)
        # None where the domain filters leave no room for it.
        self.places = cluster_record_names(client, matcher)
        # Release 0.2.0 left this marker where it had noticed two clusters.
        self.conflict_name = record_name(standing.owner, client.zone.name, CONFLICT_PREFIX)
        # Our objects explain some of the owner's names here, or there are none.
        self.is_entitled = False
        self._is_unproven = False
        self._has_conditions = client.provider.capabilities.write_level != "none"
        self.polled_at = -math.inf
        self._parsed: tuple[tuple[RecordSet, ...], list[Cluster] | None] = (), []
        self._seen: list[Cluster] = []
        # Those that were dropped before our eyes. They need not be asked again if we take over.
        self._gone: set[str] = set()
        # Since when, by our own clock, we have seen each cluster's entry as it is.
        self._watched: dict[Cluster, float] = {}

    @property
    def name(self) -> str:
        """Where the record is. Empty if there is none."""
        return next((n for n in self.places if self._client.cache.at(PLAIN_PREFIX + n)), "")

    @property
    def clusters(self) -> list[Cluster] | None:
        stored = self._client.cache.at(PLAIN_PREFIX + self.name)
        if stored is not self._parsed[0]:
            self._parsed = stored, parse_clusters(self._client.cache.state(self.name))
        return self._parsed[1]

    @property
    def has_conflict(self) -> bool:
        return bool(self._client.cache.at(PLAIN_PREFIX + self.conflict_name))

    @property
    def is_unsettled(self) -> bool:
        """No cluster is recorded, and nothing shows that the owner's names are ours."""
        return (self._is_unproven or self.has_conflict) and not self.standing.is_guest

    def next_poll(self) -> float:
        if not (self.places and self._context.identity):
            return math.inf
        period = self._interval / 3
        is_contested = len(self._seen) > 1 or self.standing.is_guest
        return self.polled_at + (min(period, _CONTESTED_POLL) if is_contested else period)

    def note_read(self, *, after_failure: bool = False) -> None:
        now = self._clock.now()
        # We were cut off or stopped, as the others may have been, so their silence says nothing.
        if after_failure or now > self.next_poll() + _CONTESTED_POLL:
            self._watched = {}
        self.polled_at = now

    def read(self, *, after_failure: bool = False) -> None:
        self._client.read_names([PLAIN_PREFIX + name for name in self.places])
        self.note_read(after_failure=after_failure)
        self.observe()

    def observe(self) -> None:
        """Follow the cached record. If names have changed hands, the zone needs a new audit."""
        standing, identity, clusters = self.standing, self._context.identity, self.clusters
        before = standing.is_guest, standing.inherited
        listed = {cluster.identity for cluster in clusters or ()}
        standing.identity = identity
        is_another = bool(clusters and clusters[0].identity not in identity)
        standing.is_guest = clusters is None or is_another
        is_first = not standing.is_guest and bool(clusters or self.is_entitled)
        self.is_entitled |= is_first
        own = next(filter(listed.__contains__, identity), identity[0]) if identity else ""
        # While the record waits for room, a twin may get it first, and with it all unsigned names.
        is_waiting = not clusters and any(map(self._lacked_room, self.places))
        standing.signature = "" if is_first and not is_waiting else own
        self._is_unproven = bool(identity) and not is_first
        self._gone = self._gone.union(c.identity for c in self._seen) - listed if listed else set()
        standing.inherited = frozenset(self._gone if is_first else ())
        if before[0] and clusters and is_first:
            log.info("this is now the recorded cluster of its owner id in %s", self._client.zone)
        self._seen, now = clusters or [], self._clock.now()
        self._watched = {cluster: self._watched.get(cluster, now) for cluster in self._seen}
        self._client.drifted |= before != (standing.is_guest, standing.inherited)

    def upkeep(self, *, has_names: bool) -> list[Transaction]:
        """Record this cluster, answer, ask, and drop the clusters that do not answer."""
        identity, standing, clusters = self._context.identity, self.standing, self.clusters
        may_write = self._context.has_objects and not self._context.options.dry_run
        if not (may_write and identity and self.places) or clusters is None:
            return []
        listed = {cluster.identity for cluster in clusters}
        signers = set(standing.signed.values()).difference(listed, identity, self._gone)
        if not clusters and not (self.is_entitled and (has_names or signers)):
            return []
        now = math.ceil(self._clock.wall())
        staying = (c for c in clusters if c.identity in identity or not self._is_silent(c))
        wanted = [self._renewed(cluster, now) for cluster in staying]
        if listed.isdisjoint(identity):
            wanted.append(Cluster(identity[0], self._interval))
        # A guest asks them too, so that a takeover need not wait a second time.
        wanted += (Cluster(signer, self._interval, now) for signer in sorted(signers))
        if len(clusters) == len(wanted) == 1 and not (has_names or standing.is_guest):
            is_calm = self._watched_for(clusters[0]) >= LATE_WRITE + self._interval
            wanted = [] if is_calm or self._context.options.once else wanted
        places = [] if wanted == clusters else [self.name] if clusters else self.places
        if any(map(self._lacked_room, places)):
            places = places[:1]  # A twin with another cluster name looks at no other.
        changes = (self._change_to(place, wanted) for place in places)
        return [Transaction((change,), is_upkeep=True) for change in changes if change]

    def largest_notice(self) -> Change:
        return self._counting(1) or Change(self.name, (), ())

    def announce(self, batch: list[Transaction]) -> list[Transaction]:
        """A delegation's marker has another place than a twin's for the same name, so both would
        land. Hence a new delegation changes this record, and a twin's new names compare it."""
        new = [transaction for transaction in batch if not transaction.changes[0].old]
        cuts = [t for t in new if any(record.type in HIDING_TYPES for record in t.changes[0].new)]
        bearers = cuts or (new if self.standing.is_guest else [])
        if not (bearers and (notice := self._counting(len(cuts)))):
            return batch
        return [replace(t, notices=(*t.notices, notice)) if t is bearers[-1] else t for t in batch]

    def releases(self) -> dict[str, Plan]:
        """What an operator may release: the end of the wait for an answer, and an old mark."""
        identity, clusters = self._context.identity, self.clusters
        takeover = removal = None
        if clusters and identity and self.standing.is_guest:
            others = [cluster for cluster in clusters[1:] if cluster.identity not in identity]
            ours = Cluster(self.standing.signature, self._interval)
            takeover = self._change_to(self.name, [ours, *others])
        if self.has_conflict:
            nothing = DesiredState(Marker(self.standing.owner))
            current = self._client.cache.state(self.conflict_name)
            removal = diff(current, nothing, self._client.facts).change
        plans = dict.fromkeys(self.places, Plan())
        plans[self.conflict_name] = Plan(removal, hold=_CONFLICT)
        hold = _TAKEOVER if clusters and clusters[0].asked_at else _UNASKED
        return plans | {self.name: Plan(takeover, hold=hold)} if takeover else plans

    def problem(self) -> Problem | None:
        """What the zone shows, even to one with no identity, of two clusters with one owner id."""
        clusters = self.clusters
        is_alone = clusters is not None and len(clusters) <= 1
        if is_alone and not self.has_conflict and not self.standing.is_guest:
            return None
        owner = quoted(self.standing.owner)
        own_id = "give each cluster an ownerId of its own"
        if clusters is None:
            message = (
                f"the record of the cluster that is {owner} cannot be read, so its names are not "
                f"changed; upgrade protodns, or delete _protodns.{self.name} if it is damaged"
            )
        elif self.has_conflict:
            message = (
                f"two clusters have written here as {owner}, so only the names that objects here "
                f"have had are changed; {own_id}, and then run 'protodns release --yes "
                f"{self.conflict_name}'"
            )
        elif self.standing.is_guest and not self._context.identity:
            message = (
                f"a cluster is recorded here as {owner}, and this writer cannot tell which cluster "
                "it is, so it only adds names; let it get the Service default/kubernetes, or give "
                "it an ownerId of its own"
            )
        elif self.standing.is_guest:
            message = (
                f"another cluster is recorded here as {owner}, so this one only adds names; "
                f"{own_id}. If that one is gone, this one takes over after {clusters[0].interval} "
                "s without an answer, or on 'protodns release'"
            )
        else:
            message = f"another cluster shares the id {owner}, so one only adds names; {own_id}"
        return Problem(str(self._client.zone), Reason.SHARED_OWNER_ID, message)

    def _renewed(self, cluster: Cluster, now: int) -> Cluster:
        """Ours answers. Another may die after its answer, so it is asked again after a while."""
        if cluster.identity in self._context.identity:
            return replace(cluster, interval=self._interval, asked_at=0)
        is_listed = any(c.identity in self._context.identity for c in self._seen)
        is_new = self._context.options.once or not is_listed
        if not cluster.asked_at and (is_new or self._watched_for(cluster) >= cluster.interval / 3):
            return replace(cluster, asked_at=now)
        return cluster

    def _is_silent(self, cluster: Cluster) -> bool:
        """The question's own time lets a restart or a single pass continue the wait.

        A daemon also watches for longer than the other takes to poll, whatever the clocks say.
        """
        watched = self._watched_for(cluster)
        is_old = self._clock.wall() - cluster.asked_at >= cluster.interval
        is_watched = self._context.options.once or watched >= cluster.interval / 2
        return bool(cluster.asked_at) and (watched >= cluster.interval or (is_old and is_watched))

    def _watched_for(self, cluster: Cluster) -> float:
        return self.polled_at - self._watched.get(cluster, math.inf)

    def _counting(self, new_delegations: int) -> Change | None:
        """None unless we have answered in the record, as we may not be allowed to write it."""
        clusters = self.clusters or []
        own = next((c for c in clusters if c.identity in self._context.identity), None)
        if not own or own.asked_at or not self._has_conditions or self._context.options.dry_run:
            return None
        counted = replace(own, delegations=own.delegations + new_delegations)
        change = self._change_to(self.name, [counted if c is own else c for c in clusters])
        return change or precondition(self.name, self._client.cache.state(self.name).marker_sets)

    def _change_to(self, name: str, clusters: Sequence[Cluster]) -> Change | None:
        owner = self.standing.owner
        entry = format_clusters(owner, clusters) if clusters else Marker(owner)
        current = self._client.cache.state(name)
        return diff(current, DesiredState(entry), self._client.facts).change
