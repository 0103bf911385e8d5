"""Deadlines for whole requests.

HTTP libraries time each read, so a server that drips bytes could hold them for ever.
"""

import functools
import io
import socket
import time
from typing import Any


def time_left(deadline: float) -> float:
    """`deadline` is a time of `time.monotonic`. Raises `TimeoutError` once it has passed."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def timed_reader(connection: socket.socket, deadline: float) -> io.BufferedReader:
    return io.BufferedReader(_TimedReader(connection, deadline))


def bind_pools(manager: Any) -> Any:
    """Make the connections of a urllib3 pool manager keep deadlines, and return it."""
    pools = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: _timed_pool(pool) for scheme, pool in pools.items()}
    return manager


@functools.cache
def timed_connection(plain: type) -> type:
    """A urllib3 connection class whose timeout runs from connecting to the last byte."""
    if issubclass(plain, _TimedConnection):
        return plain
    return type(plain.__name__, (_TimedConnection, plain), {})


@functools.cache
def _timed_pool(plain: Any) -> type:
    return type(plain.__name__, (plain,), {"ConnectionCls": timed_connection(plain.ConnectionCls)})


class _TimedConnection:
    timeout: object
    response_class: Any
    _began_at: float | None = None

    def connect(self) -> None:
        self._begin()
        super().connect()  # type: ignore[misc]

    def request(self, *arguments: Any, **options: Any) -> Any:
        self._begin()
        return super().request(*arguments, **options)  # type: ignore[misc]

    def getresponse(self) -> Any:
        plain, began_at, timeout = self.response_class, self._began_at, self.timeout

        def timed(connection: socket.socket, *arguments: Any, **options: Any) -> Any:
            response = plain(connection, *arguments, **options)
            if began_at is not None and isinstance(timeout, int | float):
                response.fp.close()
                response.fp = timed_reader(connection, began_at + timeout)
            return response

        self.response_class, self._began_at = timed, None
        try:
            return super().getresponse()  # type: ignore[misc]
        finally:
            self.response_class = plain

    def close(self) -> None:
        self._began_at = None
        super().close()  # type: ignore[misc]

    def _begin(self) -> None:
        if self._began_at is None:
            self._began_at = time.monotonic()


class _TimedReader(io.RawIOBase):
    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        # It keeps the socket open for the body after `http.client` has closed its own handle.
        self._stream = connection.makefile("rb", buffering=0)
        self._deadline = deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._connection.settimeout(time_left(self._deadline))
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
