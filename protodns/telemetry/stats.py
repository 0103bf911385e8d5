"""Counts of what the engine does. `/metrics` shows them, each with the prefix `protodns_`."""

import threading
from collections import defaultdict
from collections.abc import Callable

# Values by their labels.
Series = dict[tuple[str, ...], float]

# Name: label names, and help. A name that ends in `_total` is a counter, any other a gauge.
METRICS: dict[str, tuple[tuple[str, ...], str]] = {
    "provider_calls_total": (("provider", "call", "result"), "Calls to a provider."),
    "plans_total": (("provider", "zone"), "Passes of the planner over a zone's changed names."),
    "changes_total": (("provider", "zone"), "Names written."),
    "owned_names": (("provider", "zone"), "Names that carry this owner's marker."),
    "pending_names": (("provider", "zone"), "Names with a change that is not written yet."),
    "held_names": (("provider", "zone"), "Names whose change is held."),
    "shared_claims": (
        ("provider", "zone", "owner", "state"),
        "Each cluster's claims on the names that this one shares.",
    ),
    "failovers_total": (
        ("provider", "zone", "owner"),
        "Claims of that cluster which this one has withdrawn or evicted.",
    ),
    "api_addresses": (("provider", "zone", "name"), "Addresses in an API name."),
}


class Stats:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[str, Series] = defaultdict(dict)
        self._gauges: dict[str, Callable[[], Series]] = {}

    def count(self, name: str, *labels: str, by: int = 1) -> None:
        with self._lock:
            series = self._values[name]
            series[labels] = series.get(labels, 0) + by

    def gauge(self, name: str, measure: Callable[[], Series]) -> None:
        """A gauge is measured when it is read, so it cannot outlive what it measures."""
        self._gauges[name] = measure

    def read(self, name: str) -> Series:
        if measure := self._gauges.get(name):
            return measure()
        with self._lock:
            return dict(self._values[name])
