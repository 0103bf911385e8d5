"""Logs as text or JSON, one line for each message."""

import json
import logging
import sys
import time

from protodns.model.text import printable


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = f"{_timestamp(record)} {record.levelname.lower()} "
        text = "\n".join([head + printable(message) for message, _ in _entries(record)])
        return f"{text}\n{self.formatException(record.exc_info)}" if record.exc_info else text


class _JsonFormatter(logging.Formatter):
    """Adds the keys of `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        head = {"time": _timestamp(record), "level": record.levelname.lower()}
        tail = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return "\n".join(
            json.dumps({**head, "message": message, **fields, **tail}, default=str)
            for message, fields in _entries(record)
        )


def _entries(record: logging.LogRecord) -> list[tuple[str, dict[str, object]]]:
    """With `extra={"entries": [(message, fields), ...]}` one record gives many lines, cheaply."""
    return getattr(record, "entries", []) or [(record.getMessage(), getattr(record, "fields", {}))]


def configure_logging(level: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    ours = logging.getLogger("protodns")
    ours.handlers = [handler]
    ours.setLevel(level.upper())
    ours.propagate = False
    # The SDKs log headers and credentials, so their logs are dropped at every level.
    logging.getLogger().handlers = [logging.NullHandler()]


def _timestamp(record: logging.LogRecord) -> str:
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{whole}.{int(record.msecs):03d}Z"
