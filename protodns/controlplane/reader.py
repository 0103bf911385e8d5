"""Reads the control plane's names and their markers, and nothing else of a zone."""

from protodns.controlplane.drift import Drift
from protodns.runtime.client import ZoneClient


class NameReader:
    def __init__(self, client: ZoneClient, drift: Drift, roster_name: str) -> None:
        self._client = client
        self._drift = drift
        self._roster_name = roster_name
        self._known: set[str] = set()
        self._once_unmarked: set[str] = set()

    def read_all(self, names: set[str]) -> set[str]:
        """Read these names and forget all others. Returns the record names that had moved."""
        self._known &= names
        return self._read(names)

    def read_new(self, names: set[str]) -> None:
        if unread := names - self._known:
            self._read(unread)

    def _read(self, names: set[str]) -> set[str]:
        client, cache = self._client, self._client.cache
        markers = {name: cache.marker_names(name) for name in names}
        # The roster is a marker with no records of its own.
        moved = client.read_names((names - {self._roster_name}).union(*markers.values()))
        self._drift.note_foreign_writes(
            [
                name
                for name in moved & self._known
                if moved.isdisjoint(markers[name]) and cache.state(name).marker
            ]
        )
        # external-dns's markers matter only for records that have none of ours yet.
        elsewhere: set[str] = set()
        for name in names:
            if (records := cache.at(name)) and not any(map(cache.at, markers[name])):
                elsewhere.update(cache.external_names(name, {r.type for r in records}))
                self._once_unmarked.add(name)
            elif name in self._once_unmarked:  # A later change may still have to delete those.
                elsewhere.update(found.record.name for found in cache.state(name).external)
        moved |= client.read_names(elsewhere - names)
        self._known |= names
        return moved
