"""The pages of a daemon: `/metrics`, and a small server on which no client holds up another."""

import logging
import platform
import socket
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from protodns import __version__
from protodns.model.problems import Reason
from protodns.service.telemetry import METRICS, Status

log = logging.getLogger(__name__)

MAX_CLIENTS = 32


class PageServer(Collector):
    """It serves in the background until it is closed."""

    def __init__(self, listener: socket.socket, status: Status) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener = listener
        self._status = status
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="monitor", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        _hang_up(self._listener)
        self._thread.join(1)
        self._listener.close()

    def page(self, path: str) -> tuple[int, bytes]:
        if path == "/healthz":
            return (200, b"ok\n") if self._status.healthy() else (503, b"stalled\n")
        if path == "/readyz":
            return (200, b"ok\n") if self._status.ready() else (503, b"not ready\n")
        if path == "/metrics":
            return 200, generate_latest(self)
        return 404, b"try /healthz, /readyz, /metrics\n"

    def collect(self) -> Iterator[Metric]:
        status, stats = self._status, self._status.stats()
        for name, (labels, text) in METRICS.items():
            yield _family(name, text, stats.read(name) if stats else {}, *labels)
        counts = Counter(problem.reason for problem in status.problems())
        # Every reason has a series, so that an alert sees it rise from zero.
        by_reason: dict[tuple[str, ...], float] = {(r.value,): counts[r] for r in Reason}
        yield _family("problems", "Current problems.", by_reason, "reason")
        build: dict[tuple[str, ...], float] = {(__version__, platform.python_version()): 1}
        yield _family("build_info", "The running version.", build, "version", "python")
        stalled = ("How long the slowest worker has been inside one step.", status.stalled_for)
        for name, (text, read) in {"stalled_seconds": stalled, **status.gauges}.items():
            yield _family(name, text, {(): read()})
        yield from (*status.more(), *PROCESS_COLLECTOR.collect())

    def _accept(self) -> None:
        clients: deque[socket.socket] = deque()
        while not self._closed.is_set():
            try:
                client, peer = self._listener.accept()
                clients = deque(one for one in (*clients, client) if one.fileno() >= 0)
                # Drop the oldest client, so that idle clients cannot fail a liveness probe.
                if len(clients) > MAX_CLIENTS:
                    _hang_up(clients.popleft())
                threading.Thread(target=self._answer, args=(client, peer), daemon=True).start()
            except (OSError, RuntimeError):
                self._closed.wait(0.1)  # Out of descriptors or threads, for now.

    def _answer(self, client: socket.socket, peer: Any) -> None:
        try:
            with client, suppress(OSError):
                _Handler(client, peer, self)  # type: ignore[arg-type]
        except Exception:
            log.exception("cannot answer a monitoring request")


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = 10

    def do_GET(self) -> None:
        status, body = self.server.page(self.path.partition("?")[0])
        self.send_response_only(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds and would drown the log."""


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _family(name: str, text: str, series: Mapping[tuple[str, ...], float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"protodns_{name}", text, labels=labels)
    for values, number in sorted(series.items()):
        metric.add_metric(values, float(number))
    return metric
