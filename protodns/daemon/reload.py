"""SIGHUP: load the config again, and keep the old one if the new one is bad."""

import logging
import signal
from collections.abc import Callable, Mapping

from protodns.config.settings import Settings
from protodns.daemon.monitor import Gauges
from protodns.model.errors import InvalidInput, ProtodnsError

log = logging.getLogger(__name__)


class Reloader:
    """Build it early: until then SIGHUP ends the process."""

    def __init__(self) -> None:
        # A plain flag, since a signal handler must take no lock.
        self.is_requested = False
        # Why the last reload failed. Empty if it did not.
        self.error = ""
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "is_requested", True))

    def attempt(self, reload: Callable[[], None]) -> None:
        """`reload` must leave the old config in force if it raises."""
        self.is_requested = False
        try:
            reload()
        except ProtodnsError as error:
            self.error = f"the config was not reloaded, and the old one stays: {error}"
            log.error("%s", self.error)
        except Exception:
            self.error = "a bug in protodns stopped the reload, and the old config stays"
            log.exception("%s", self.error)
        else:
            self.error = ""

    def gauges(self, settings: Callable[[], Settings]) -> Gauges:
        return {
            "config_generation": (
                "The bootstrap.generation of the config in force.",
                lambda: bootstrap.generation if (bootstrap := settings().bootstrap) else 0,
            ),
            "config_reload_failed": (
                "1 if the last reload failed, so that an older config is in force.",
                lambda: bool(self.error),
            ),
        }


def require_same(
    identity: Callable[[Settings], Mapping[str, object]], old: Settings, new: Settings
) -> None:
    """Refuse a change to the settings that say which slot or Lease a process holds."""
    before, after = identity(old), identity(new)
    if changed := [key for key in before if before[key] != after[key]]:
        raise InvalidInput(f"a change to {' and '.join(changed)} needs a restart")
