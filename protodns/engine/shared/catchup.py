"""Reads what other clusters have written, in a worker of its own, so that no write waits for it."""

import math
from collections.abc import Callable, Collection

from protodns.engine.client import ZoneClient
from protodns.engine.shared.group import FEW_NAMES, Membership
from protodns.engine.workers import Backoff, Priority, ZoneWorker
from protodns.model.records import RecordSet, same_sets

_SETS_PER_PAGE = 300


class CatchUp(ZoneWorker):
    """`begin` and `take` are for the reconciler's thread, which alone changes the cache."""

    def __init__(self, client: ZoneClient, group: Membership, on_read: Callable[[], None]) -> None:
        super().__init__(client, f"the shared names of {client.zone}")
        self._group = group
        self._on_read = on_read
        self._asked: tuple[set[str], bool] | None = None
        self._found: list[RecordSet] | None = None

    def begin(self, names: Collection[str]) -> None:
        cache, reading = self.client.cache, self._group.reading
        for name in names:
            markers = (found.record.name for found in cache.state(name).external)
            reading[name] = {p: cache.at(p) for p in (name, *cache.marker_names(name), *markers)}
        places = {place for before in reading.values() for place in before}
        # A name can cost a request of its own, and a page of a listing holds hundreds of sets.
        is_many = len(names) > max(FEW_NAMES, len(cache) / _SETS_PER_PAGE)
        self._asked, self.idle = (places, cache.is_whole and is_many), False
        self.wake()

    def take(self) -> list[str]:
        """Put what has been read in the cache, and return the names that have changed."""
        if self._found is None:
            return []
        found: dict[str, list[RecordSet]] = {}
        for record in self._found:
            found.setdefault(record.name, []).append(record)
        names, self._found = self._group.end_reading(), None
        cache, changed = self.client.cache, []
        for name, before in names.items():
            if all(same_sets(cache.at(place), found.get(place, ())) for place in before):
                continue
            if all(cache.at(place) == records for place, records in before.items()):
                self.client.take_names(before, [r for p in before for r in found.get(p, ())])
                changed.append(name)
            else:  # It was read or written meanwhile, and nothing tells which is the later.
                self._group.stale.add(name)
        return changed

    def work(self) -> float:
        client, asked = self.client, self._asked
        if asked or self._group.followed:
            # The group's record can land before the names that it tells of, or not at all.
            client.settle()
        if asked:
            places, is_many = asked
            found = client.fetch(places, by_listing=is_many)
            self._asked, self._found = None, found
            self._on_read()
        self.note_success()
        self.idle = True
        return self._group.period if client.has_journal else math.inf

    def place(self) -> tuple[str, Priority, str]:
        return self.zone.provider, Priority.FAILING if self.failure else Priority.LISTING, ""

    def failure_backoff(self) -> Backoff:
        return 0.5, self._group.period
