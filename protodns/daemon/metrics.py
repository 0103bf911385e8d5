"""The `/metrics` page."""

import platform
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from protodns import __version__
from protodns.model.problems import Problem, Reason
from protodns.telemetry.stats import METRICS, Stats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def render(
    stats: Stats | None,
    problems: Iterable[Problem],
    gauges: Mapping[str, tuple[str, Callable[[], float]]],
) -> bytes:
    counts = Counter(problem.reason for problem in problems)
    # Every reason has a series, so that an alert sees it rise from zero.
    by_reason: dict[tuple[str, ...], float] = {(r.value,): counts[r] for r in Reason}
    build: dict[tuple[str, ...], float] = {(__version__, platform.python_version()): 1}
    metrics = [
        _family(name, labels, text, stats.read(name) if stats else {})
        for name, (labels, text) in METRICS.items()
    ]
    metrics.append(_family("problems", ("reason",), "Current problems.", by_reason))
    metrics.append(_family("build_info", ("version", "python"), "The running version.", build))
    metrics += [_family(name, (), text, {(): read()}) for name, (text, read) in gauges.items()]
    return generate_latest(_Snapshot([*metrics, *PROCESS_COLLECTOR.collect()]))


def _family(
    name: str, labels: tuple[str, ...], text: str, series: Mapping[tuple[str, ...], float]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    prefix = "" if name.startswith("external_dns_") else "protodns_"
    family = kind(prefix + name, text, labels=labels)
    for values, number in sorted(series.items()):
        family.add_metric(values, float(number))
    return family
