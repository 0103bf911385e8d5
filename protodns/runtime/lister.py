"""Keeps one provider's list of zones fresh."""

from collections.abc import Callable

from protodns.runtime.context import Context
from protodns.runtime.workers import Worker

_FIRST_RETRY = 1.0
_LONGEST_RETRY = 30.0


class Lister(Worker):
    def __init__(
        self,
        context: Context,
        provider: str,
        on_listed: Callable[[], None],
        lacks_zone: Callable[[], bool],
    ) -> None:
        super().__init__(context, provider)
        self._provider = provider
        self._on_listed = on_listed
        self._lacks_zone = lacks_zone
        self._failures = 0

    def step(self) -> float:
        zones = self.context.zones
        zones.refresh_provider(self._provider)
        self.context.board.post(self, zones.problems_of(self._provider))
        self._on_listed()
        self.failed = not zones.is_whole(self._provider)
        self.idle = True
        if not (self.failed or self._lacks_zone()):
            self._failures = 0
            return self.context.settings.controller.interval
        self._failures += 1
        return self.context.clock.backoff(self._failures, _FIRST_RETRY, _LONGEST_RETRY)
