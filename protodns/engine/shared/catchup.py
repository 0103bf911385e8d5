"""Reads what other clusters have written, in a worker of its own, so that no write waits for it."""

import math
from collections.abc import Iterator

from protodns.engine.client import ZoneClient
from protodns.engine.queue import Lane, NameQueue, Turn
from protodns.engine.shared.group import FEW_NAMES, Membership
from protodns.engine.workers import Priority, ZoneWorker
from protodns.model.records import same_sets
from protodns.registry.cache import SetsByName

_SETS_PER_PAGE = 300
# Work on many names waits for a busy peer this long at most, and then for as long not at all.
_LONGEST_YIELD = 60.0
_MOST_OUTDATED_READS = 3


class CatchUp(ZoneWorker):
    """Its own thread only reads. The reconciler's does the rest, as it alone changes the cache."""

    def __init__(self, client: ZoneClient, group: Membership, queue: NameQueue) -> None:
        super().__init__(client, f"the shared names of {client.zone}", (0.5, group.period))
        self._group = group
        self._queue = queue
        # The places to read, and whether by a listing. Then, what was found there.
        self._asked: tuple[set[str], bool] | None = None
        self._found: SetsByName | None = None
        # From when the backlog waits for stale names, and so lets a busy peer finish first.
        self.yields_from = -math.inf
        self._outdated_reads = 0

    def fresh(self, turn: Turn) -> Iterator[str]:
        """The backlog leaves its stale names for later, as their writes would only lose a race."""
        for name in turn:
            if self._group.is_stale(name):
                self._group.deferred.add(name)
            else:
                yield name

    def take(self) -> list[str]:
        """Cache what has been read. Returns the changed names that are not deferred."""
        group, cache, found = self._group, self.client.cache, self._found
        if found is None:
            return []
        changed, self._found = [], None
        for name, before in group.end_reading().items():
            if all(same_sets(cache.at(place), found.get(place, ())) for place in before):
                continue
            if all(cache.at(place) == records for place, records in before.items()):
                self.client.take_names(before, [r for p in before for r in found.get(p, ())])
                group.set_disputes(name, {})
                changed.append(name)
            else:  # It was read or written meanwhile, and nothing tells which is the later.
                group.stale.add(name)
        # A peer whose pauses are shorter than our reads must not keep us waiting for good.
        self._outdated_reads = self._outdated_reads + 1 if group.deferred & group.stale else 0
        if self._outdated_reads >= _MOST_OUTDATED_READS:
            self.yields_from = self.context.clock.now() + _LONGEST_YIELD
        changed = [name for name in changed if name not in group.deferred]
        self._resume()
        return changed

    def begin(self) -> None:
        """Read the stale names, unless a peer is busy and they would have to be read again."""
        group, cache, now = self._group, self.client.cache, self.context.clock.now()
        if group.reading:
            return
        if not group.stale:
            self._resume()
            return
        if group.has_busy_peer(is_waiting=bool(group.deferred) or self._queue.has(Lane.BACKLOG)):
            if now < group.busy_since + _LONGEST_YIELD:
                return
            self.yields_from = now + _LONGEST_YIELD
        for name in group.stale:
            markers = (found.record.name for found in cache.state(name).external)
            places = (name, *cache.marker_names(name), *markers)
            group.reading[name] = {place: cache.at(place) for place in places}
        group.stale, group.busy_since = set(), math.inf
        # A name can cost a request of its own, and a page of a listing holds hundreds of sets.
        is_many = len(group.reading) > max(FEW_NAMES, len(cache) / _SETS_PER_PAGE)
        self._asked = set[str]().union(*group.reading.values()), cache.is_whole and is_many
        self.idle = False
        self.wake()

    def work(self) -> float:
        client, asked = self.client, self._asked
        if asked or self._group.followed:
            # The group's record can land before the names that it tells of, or not at all.
            client.settle()
        if asked:
            places, is_many = asked
            found = client.cache.collect(client.fetch(places, by_listing=is_many))
            self._asked, self._found = None, found
            self._queue.wake()
        self.note_success()
        self.idle = True
        return self._group.period if client.has_journal else math.inf

    def place(self) -> tuple[str, Priority, str]:
        return self.zone.provider, Priority.FAILING if self.failure else Priority.LISTING, ""

    def _resume(self) -> None:
        self._queue.add(sorted(self._group.deferred), Lane.BACKLOG, at_once=True)
        self._group.deferred.clear()
