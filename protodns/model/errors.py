"""The errors that users see. Each message names the cause and the fix."""


class ProtodnsError(Exception):
    """Shown as one message, with no traceback."""


class InvalidInput(ProtodnsError):
    """A name, value, file or setting that cannot be used as it is."""
