"""The group's record, which is all that clusters poll, and a running controller's part in it.

Every write to a shared name changes it in the same batch. So one read tells whether any name has
changed, and a write that lands was planned on all that the record said.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.controller import SharingSettings
from protodns.engine.client import ZoneClient
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, Transaction
from protodns.planner.diff import DesiredState
from protodns.planner.shared import fits, write_jointly
from protodns.registry.cache import SetsByName
from protodns.registry.marker import (
    GROUP_PREFIX,
    MARKER_LABEL,
    PEER_ROLE,
    Marker,
    parse_entries,
    shared_entries,
    short_hash,
)
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.ownership import Refusal

# A reader that has missed more changes than this reads all its shared names.
_RECENT = 8
_LARGEST = 10**11
log = logging.getLogger(__name__)
# A poll that is later than this shows that we were cut off or stopped, as the other may have been.
_LATE_POLL = 5.0
# So many names are read, or written, without waiting for a busy peer to finish.
FEW_NAMES = 32
# By owner: the targets that our probes would withdraw, where its claim says otherwise.
Disputes = Mapping[str, frozenset[str]]


class Peer(Struct, frozen=True, kw_only=True):
    """One cluster's entry."""

    # Rises by one for each name that it writes. It starts anywhere, so that none comes twice.
    revision: int
    # The hashes of the names that it wrote last, oldest first.
    recent: tuple[str, ...] = ()
    # Its `failoverAfter`, by which it polls.
    patience: int = 0
    drained: bool = False
    # Another cluster asks whether it is alive, and it answers by removing this number.
    question: int = 0
    # For how many seconds that has been seen open. Whoever restarts goes on from there.
    waited: int = 0


Peers = Mapping[str, Peer]
_ABSENT = Peer(revision=0)


class GroupRecord:
    """The record as the client's cache has it, and `owner`'s edits of it."""

    def __init__(self, client: ZoneClient, group: str, owner: str) -> None:
        self.group = group
        self.owner = owner
        self.name = f"{GROUP_PREFIX}{short_hash(group).encode().hex()}.{client.zone.name}"
        self._client = client
        self._clock = client.context.clock

    def read(self) -> bool:
        """Returns whether it has changed."""
        return bool(self._client.read_names(self._client.cache.marker_names(self.name)))

    @property
    def peers(self) -> Peers:
        return self._parse() or {}

    def entry(self, owner: str) -> Peer:
        return self.peers.get(owner) or Peer(revision=self.new_number())

    def without_us(self) -> Peers:
        return {owner: peer for owner, peer in self.peers.items() if owner != self.owner}

    def new_number(self) -> int:
        return int(self._clock.jitter(2e9))

    def change_to(self, peers: Peers) -> Change | None:
        if self._parse() is None:
            return None
        first, *others = self._entries(peers) or [Marker("")]
        current = replace(self._client.cache.state(self.name), records=(), external=())
        return write_jointly(current, DesiredState(first), others, self._client.facts).change

    def has_room(self) -> bool:
        """Whether our entry fits, however all entries grow."""
        if self.owner in self.peers:
            return True
        return fits(self.name, self._client.zone.name, self._entries(self._grown()))

    def obstacle(self, matcher: ZoneMatcher) -> Refusal | None:
        """Why no name of the zone can be shared."""
        provider = self._client.provider
        if provider.capabilities.write_level == "none":
            cause = (
                f"{provider.name} cannot make a write conditional, so clusters would undo each "
                "other; use another provider, or remove protodns.io/shared"
            )
        elif not matcher.may_touch(self._client.zone, self.name):
            cause = f"the domain filters exclude the group's record; include {self.name}"
        elif self._parse() is None:
            cause = (
                "this release cannot read the group's record; upgrade protodns, or delete the TXT "
                f"record _protodns.{self.name} if it is damaged"
            )
        elif not self.has_room():
            cause = (
                "the group's record has no room for another cluster; remove those that are gone "
                "with 'protodns cleanup --claims-of'"
            )
        else:
            return None
        return Refusal(Reason.CANNOT_SHARE, f"cannot be shared, because {cause}")

    def largest_notice(self) -> Change:
        return self.change_to(self._grown()) or Change(self.name, (), ())

    def announce(self, batch: list[Transaction]) -> list[Transaction]:
        shared = [t for t in batch if self.group in _groups_of(t.changes[0])]
        names = [transaction.name for transaction in shared]
        if not (shared and (notice := self.change_to(self.after_writing(names)))):
            return batch
        return [replace(t, notices=(*t.notices, notice)) if t is shared[0] else t for t in batch]

    def after_writing(self, names: Sequence[str]) -> Peers:
        own = self.entry(self.owner)
        recent = (*own.recent, *map(short_hash, names[-_RECENT:]))[-_RECENT:]
        own = replace(own, revision=own.revision + len(names), recent=recent)
        return {**self.peers, self.owner: own}

    def _grown(self) -> Peers:
        recent = (short_hash(""),) * _RECENT
        full = Peer(revision=_LARGEST, recent=recent, patience=86400, drained=True)
        return dict.fromkeys([*self.peers, self.owner], replace(full, question=_LARGEST, waited=99))

    def _entries(self, peers: Peers) -> list[Marker]:
        return [
            Marker(owner, role=PEER_ROLE, details=_format_peer(self.group, peers[owner]))
            for owner in sorted(peers)
        ]

    def _parse(self) -> Peers | None:
        record = self._client.cache.state(self.name).marker_set
        return _parse_peers(record) if record else {}


def _groups_of(change: Change) -> set[str]:
    """The groups that share this change's name, before or after it."""
    markers = (r for r in change.old + change.new if r.name.startswith(MARKER_LABEL))
    return {entry.detail("u") for record in markers for entry in shared_entries(record)}


def changed_names(before: Peers, after: Peers) -> set[str] | None:
    """The hashes of the names that were written between two reads. None if any may have been."""
    if before.keys() != after.keys():
        return None
    hashes: set[str] = set()
    for owner, peer in after.items():
        if count := peer.revision - before[owner].revision:
            if not 0 < count <= len(peer.recent):
                return None
            hashes.update(peer.recent[-count:])
    return hashes


def _format_peer(group: str, peer: Peer) -> tuple[tuple[str, str], ...]:
    return (
        ("u", group),
        ("v", str(peer.revision)),
        ("d", ",".join(peer.recent)),
        ("f", str(peer.patience or "")),
        ("y", "drained" if peer.drained else ""),
        ("q", str(peer.question or "")),
        ("e", str(peer.waited or "")),
    )


@lru_cache(maxsize=32)  # Each plan of a shared name asks for it.
def _parse_peers(record: RecordSet) -> Peers | None:
    entries = parse_entries(record)
    if not entries or any(entry.role != PEER_ROLE for entry in entries):
        return None
    try:
        return {
            entry.owner: Peer(
                revision=int(entry.detail("v")),
                recent=tuple(filter(None, entry.detail("d").split(","))),
                patience=int(entry.detail("f") or 0),
                drained=entry.detail("y") == "drained",
                question=int(entry.detail("q") or 0),
                waited=int(entry.detail("e") or 0),
            )
            for entry in entries
        }
    except ValueError:
        return None


class Membership(GroupRecord):
    def __init__(self, client: ZoneClient, settings: SharingSettings) -> None:
        super().__init__(client, settings.group, client.context.settings.owner)
        self.failover_after = settings.failover_after
        self.period = min(max(settings.failover_after / 6, 0.5), 5.0)
        # The shared names that we have or want, by their hashes, and those that we have.
        self.followed: dict[str, str] = {}
        self.claimed: set[str] = set()
        # Followed names that must be read again, and names that only need a new plan.
        self.stale: set[str] = set()
        self.unplanned: set[str] = set()
        # The stale names that are being read, each with what the cache had at its places before.
        self.reading: dict[str, SetsByName] = {}
        # The names that get a new plan once the stale ones have been read.
        self.deferred: set[str] = set()
        # While peers write more than the record can list: since when, and until when at least.
        self.busy_since = self._busy_until = math.inf
        self._seen: Peers = {}
        self._sent: Peers | None = None
        self._polled_at = -math.inf
        # By owner: the names at which our probes contradict its claim.
        self._disputes: dict[str, dict[str, frozenset[str]]] = {}
        # By owner: for how long we have seen its open question. Only our own clock counts.
        self._waited: dict[str, float] = {}
        # By owner: when it answered, although the dispute goes on.
        self._answered_at: dict[str, float] = {}

    def follow(self, name: str, *, claimed: bool) -> bool:
        """Returns whether the name is new to us."""
        (self.claimed.add if claimed else self.claimed.discard)(name)
        is_new = (hashed := short_hash(name)) not in self.followed
        self.followed[hashed] = name
        return is_new

    def forget(self, name: str) -> None:
        self.followed.pop(short_hash(name), None)
        self.claimed.discard(name)
        self.set_disputes(name, {})

    def set_disputes(self, name: str, disputes: Disputes) -> None:
        for owner in self._disputes.keys() | disputes.keys():
            names = self._disputes.setdefault(owner, {})
            earlier = names.pop(name, None)
            if owner in disputes:
                names[name] = disputes[owner]
            if not names:
                del self._disputes[owner]
            if not names or names.get(name, earlier) != earlier:
                self._answered_at.pop(owner, None)  # Its answer was about something else.

    def is_silent(self, owner: str) -> bool:
        """Whether it has left the question whether it is alive unanswered for too long."""
        self.observe()
        return self._time_left(owner) <= 0

    def has_answered(self, owner: str, name: str) -> bool:
        """About a stale name nothing is known: the answer may have been to withdraw the target."""
        return owner in self._answered_at and not self.is_stale(name)

    def is_stale(self, name: str) -> bool:
        return name in self.stale or name in self.reading

    def is_drained(self) -> bool:
        return self.peers.get(self.owner, _ABSENT).drained

    def next_poll(self) -> float:
        if not self.followed:
            return math.inf
        ends = [left for owner in self._waited if (left := self._time_left(owner)) > 0]
        if self.busy_since < math.inf and self._busy_until > self._polled_at:
            ends.append(self._busy_until - self._polled_at)
        return self._polled_at + max(0.1, min([self.period, *ends]))

    def poll(self, *, after_failure: bool) -> None:
        started, before = self._clock.now(), {o: self._seen[o].question for o in self._waited}
        self.read()
        gap, self._polled_at = started - self._polled_at, started
        self.observe()  # Only now, so that a new question is timed from this poll.
        if after_failure or gap > self.period + _LATE_POLL:
            return
        for owner in self._waited.keys() & before.keys():
            if self._seen[owner].question == before[owner] and self._time_left(owner) > 0:
                self._waited[owner] += gap
                if self._time_left(owner) <= 0:
                    log.warning("%s has not answered in %s", owner, self._client.zone)
                    self.unplanned.update(self._disputes.get(owner, ()))

    def observe(self, *, has_written: bool = False) -> None:
        """Take note of whatever a read or a write has changed in the cached record.

        A write of ours that landed after we gave up on it is news, like anyone else's.
        """
        before, after = self._seen, self.peers
        if after is before or after == before:
            return
        hashes = set() if has_written and after == self._sent else changed_names(before, after)
        self._seen, self._sent = after, None
        known, now = self.followed, self._clock.now()
        self.stale.update(known[h] for h in (known if hashes is None else hashes & known.keys()))
        if hashes is None and len(known) > FEW_NAMES:
            # From 1 s to a period more, so that of several waiting clusters one goes first.
            self._busy_until = now + 1 + self._clock.jitter(2 * self.period) - self.period
            self.busy_since = min(self.busy_since, now)
        was, own = before.get(self.owner, _ABSENT), after.get(self.owner, _ABSENT)
        if own.question not in (0, was.question):
            self.busy_since = math.inf  # We may have been evicted, and must know at once.
        if own.drained != was.drained:
            self.unplanned.update(self.claimed)
        for owner in (before.keys() | after.keys()) - {self.owner}:
            if before.get(owner, _ABSENT).question == after.get(owner, _ABSENT).question:
                continue
            if self._waited.pop(owner, None) is not None and owner in self._disputes:
                self._answered_at[owner] = now
                self.unplanned.update(self._disputes[owner])
            if after.get(owner, _ABSENT).question:
                # The next poll adds all the time since the last one, unless it is late.
                since = now - self._polled_at
                waited = min(after[owner].waited, self._patience(owner) - self.period)
                self._waited[owner] = waited - (since if since <= self.period + _LATE_POLL else 0)

    def has_busy_peer(self, *, is_waiting: bool) -> bool:
        """Unless a write of ours waits, we also let the next cluster that does have its turn."""
        quiet_at = self._busy_until + (0 if is_waiting or len(self._seen) < 3 else self.period)
        return self.busy_since < math.inf and self._polled_at < quiet_at

    def end_reading(self) -> dict[str, SetsByName]:
        """Even an unchanged name needs a plan if it is disputed, as an answer now counts for it."""
        read, self.reading = self.reading, {}
        for owner in self._answered_at:
            self.unplanned.update(read.keys() & self._disputes.get(owner, {}).keys())
        return read

    def upkeep(self, *, knows_all_claims: bool) -> Change | None:
        """The change that is due although no name is written."""
        self.observe()
        own = self.peers.get(self.owner)
        if self.claimed and self.has_room():
            is_due = own is None or own.question or own.patience < self.failover_after
            if is_due or self._to_ask() or self._to_note():
                return self.change_to(self.after_writing(()))
        elif own and knows_all_claims and not (own.drained or self.stale or self.reading):
            self._sent = self.without_us()
            return self.change_to(self._sent)
        return None

    def after_writing(self, names: Sequence[str]) -> Peers:
        """Any write of ours is an answer, and carries our questions."""
        self.observe()
        peers = dict(super().after_writing(names))
        patience = math.ceil(self.failover_after)
        peers[self.owner] = replace(peers[self.owner], question=0, waited=0, patience=patience)
        for owner in self._to_ask():
            peers[owner] = replace(self.entry(owner), question=self.new_number(), waited=0)
        for owner in self._to_note():
            peers[owner] = replace(peers[owner], waited=round(self._waited[owner]))
        self._sent = peers
        return peers

    def _to_ask(self) -> list[str]:
        """A cluster that has answered may die later, so it is asked again after a while."""
        now = self._clock.now()
        return [
            owner
            for owner, names in self._disputes.items()
            if not self.peers.get(owner, _ABSENT).question
            and now >= self._answered_at.get(owner, -math.inf) + self.failover_after
            and (self.busy_since < math.inf or not self.stale.issuperset(names))
        ]

    def _to_note(self) -> list[str]:
        """The silent clusters whose entries are a poll behind our wait."""
        return [
            owner
            for owner in sorted(self._waited.keys() & self._disputes.keys())
            if self._time_left(owner) > 0
            and self._waited[owner] - self._seen[owner].waited >= max(self.period - 0.5, 1)
        ]

    def _patience(self, owner: str) -> float:
        return max(self.failover_after, self._seen[owner].patience)

    def _time_left(self, owner: str) -> float:
        return self._patience(owner) - self._waited[owner] if owner in self._waited else math.inf
