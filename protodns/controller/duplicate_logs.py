"""A kind that cannot be read is logged once, and not again for each name that depends on it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from protodns.model.desired import SourceResult
from protodns.model.problems import Reason
from protodns.telemetry.board import log as problem_log

_CONSEQUENCES = (Reason.SOURCE_UNAVAILABLE, Reason.KEPT_LAST_GOOD)


@contextmanager
def without_duplicate_logs(results: Iterable[SourceResult]) -> Iterator[None]:
    """Wraps the pipeline's `update`. The problems are still reported, and logged at debug level."""
    waiting = {
        problem.source
        for result in results
        for problem in result.problems
        if problem.reason is Reason.SOURCE_UNAVAILABLE
    }

    def is_shown(record: logging.LogRecord) -> bool:
        fields = getattr(record, "fields", {})
        is_duplicate = fields.get("source") in waiting and fields.get("reason") in _CONSEQUENCES
        return not is_duplicate or problem_log.isEnabledFor(logging.DEBUG)

    problem_log.addFilter(is_shown)
    try:
        yield
    finally:
        problem_log.removeFilter(is_shown)
