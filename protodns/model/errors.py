"""The errors that users see. Each message names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class ProtodnsError(Exception):
    """Shown as one message, with no traceback."""


class InvalidInput(ProtodnsError):
    """A name, value, file or setting that cannot be used as it is."""


@contextmanager
def about(where: object) -> Iterator[None]:
    """Begin the message of an `InvalidInput` with the file, setting or flag that it concerns."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{where}: {error}") from None
