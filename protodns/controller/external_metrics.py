"""external-dns's metrics, so that its alerts and dashboards keep their meaning under the drop-in.

It counts passes, and protodns makes none. So a scrape judges the intervals since the last one.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from protodns import __version__
from protodns.config.settings import Settings
from protodns.model.problems import FAILURES, Reason
from protodns.providers.webhook.provider import WebhookProvider
from protodns.registry.ownership import is_marker_set

if TYPE_CHECKING:
    from protodns.engine.pipeline import Pipeline

Labels = tuple[str, ...]
# The cache flags stretch `interval`, and must not slow an alert on the rate of errors.
_LONGEST_PASS = 60.0
_COUNTERS = {
    "controller_no_op_runs_total": "Intervals in which all was in sync, and nothing was written.",
    "registry_errors_total": "Intervals in which a zone failed, or a change was refused or held.",
    "source_errors_total": "Intervals in which a kind of object could not be read.",
}
_WEBHOOK_CALLS = {
    "records": "GET /records",
    "applychanges": "POST /records",
    "adjustendpoints": "POST /adjustendpoints",
}


class ExternalDnsMetrics:
    def __init__(self, settings: Settings) -> None:
        self._owner = settings.owner
        self._interval = min(settings.controller.interval, _LONGEST_PASS)
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._due = time.monotonic()
        self._synced_at = self._written = 0.0
        self._failed_passes = 0

    def collect(self, pipeline: "Pipeline | None") -> Iterator[Metric]:
        """Before there is a pipeline the last sync is at 0, so that a stuck start is noticed."""
        worked_at = 0.0
        if pipeline:
            with self._lock:
                self._judge(pipeline)
            worked_at = time.time() - pipeline.stalled_for()
            yield from (*_records(pipeline), self._mismatches(pipeline), *_webhook_calls(pipeline))
        for name, text in _COUNTERS.items():
            yield CounterMetricFamily(f"external_dns_{name}", text, self._counts[name])
        yield _gauge("build_info", "The version of protodns.", {(__version__,): 1}, "version")
        for name, text, value in (
            ("last_sync_timestamp_seconds", "When nothing failed or was held.", self._synced_at),
            ("last_reconcile_timestamp_seconds", "When it last worked.", worked_at),
            ("consecutive_soft_errors", "Intervals that failed in a row.", self._failed_passes),
        ):
            yield _gauge(f"controller_{name}", text, {(): value})

    def _judge(self, pipeline: "Pipeline") -> None:
        passes = max(0, int((time.monotonic() - self._due) // self._interval) + 1)
        self._due += passes * self._interval
        reasons = {problem.reason for problem in pipeline.problems()}
        if reasons & FAILURES or any(pipeline.stats.read("held_names").values()):
            part = "source" if Reason.SOURCE_UNAVAILABLE in reasons else "registry"
            self._counts[f"{part}_errors_total"] += passes
            self._failed_passes += passes
        elif pipeline.ready():
            self._synced_at, self._failed_passes = time.time(), 0
            if passes:
                before = self._written
                self._written = sum(pipeline.stats.read("changes_total").values())
                self._counts["controller_no_op_runs_total"] += passes - (self._written > before)

    def _mismatches(self, pipeline: "Pipeline") -> Metric:
        names = {p.name for p in pipeline.problems() if p.reason is Reason.OTHER_OWNER}
        skipped: Counter[Labels] = Counter()
        for state in (cache.state(name) for cache in pipeline.caches() for name in names):
            owner = next((m.owner for m in (state.marker, *state.external) if m), "").strip("\0")
            name = state.name.removesuffix(".")
            domain = name.partition(".")[2] if name.count(".") > 1 else name
            skipped.update((r.type, self._owner, owner, domain) for r in state.records)
        return _gauge(
            "registry_skipped_records_owner_mismatch_per_sync",
            "Record sets that objects ask for, and that another owner has.",
            skipped,
            *("record_type", "owner", "foreign_owner", "domain"),
        )


def _records(pipeline: "Pipeline") -> Iterator[Metric]:
    wanted = [item for name in pipeline.index.names() for item in pipeline.index.desired(name)]
    source = {(item.name, item.type, item.set_identifier) for item in wanted}
    sets = [r for cache in pipeline.caches() for r in cache.records() if not is_marker_set(r)]
    registry = {record.key for record in sets if record.type != "SOA"}
    aliases = {(record.name, "CNAME", record.set_identifier) for record in sets if record.alias}
    for prefix, keys, text in (
        ("source", source, "Record sets that objects ask for."),
        ("registry", registry, "Record sets in the zones, without markers."),
        ("controller_verified", source & (registry | aliases), "Record sets that are in both."),
    ):
        counts = Counter[Labels]({("A",): 0, ("AAAA",): 0, ("CNAME",): 0})
        counts.update((kind,) for _, kind, _ in keys)
        yield _gauge(f"{prefix}_records", text, counts, "record_type")
        for kind in ("A", "AAAA"):  # Its names up to 0.17.
            yield _gauge(f"{prefix}_{kind.lower()}_records", text, {(): counts[(kind,)]})
        if prefix != "controller_verified":
            yield _gauge(f"{prefix}_endpoints_total", text, {(): len(keys)})


def _webhook_calls(pipeline: "Pipeline") -> Iterator[Metric]:
    providers = pipeline.zones.providers.values()
    webhooks = [one.webhook for one in providers if isinstance(one, WebhookProvider)]
    for name, call in _WEBHOOK_CALLS.items():
        sent, failed = sum(w.sent[call] for w in webhooks), sum(w.failed[call] for w in webhooks)
        yield _gauge(f"webhook_provider_{name}_requests_total", f"{call} requests.", {(): sent})
        yield _gauge(f"webhook_provider_{name}_errors_total", "Those that failed.", {(): failed})


def _gauge(name: str, text: str, series: Mapping[Labels, float], *labels: str) -> Metric:
    """Also for the names that end in `_total`, as external-dns has them."""
    metric = GaugeMetricFamily(f"external_dns_{name}", text, labels=labels)
    for values, number in sorted(series.items()):
        metric.add_metric([value.lower() for value in values], number)
    return metric
