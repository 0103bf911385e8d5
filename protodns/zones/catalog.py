"""The providers of a config, and the zones that they offer."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.providers.base import Provider
from protodns.providers.errors import ProviderError, Throttled, Unavailable
from protodns.providers.factory import build_provider
from protodns.providers.retry import retrying
from protodns.telemetry import heartbeat
from protodns.telemetry.stats import Stats
from protodns.zones.matcher import Listing, ZoneMatcher
from protodns.zones.selection import select_zones

T = TypeVar("T")

log = logging.getLogger(__name__)


class ZoneCatalog:
    def __init__(
        self,
        settings: Settings,
        providers: Sequence[Provider] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.settings = settings
        self.clock = clock or Clock()
        self.stats = Stats()
        built = providers or [build_provider(entry) for entry in settings.providers]
        self.providers = {e.name: p for e, p in zip(settings.providers, built, strict=True)}
        self._listings = dict.fromkeys(self.providers, Listing())
        self._failures: dict[str, Problem] = {}
        self._listed: set[str] = set()
        self._lock = threading.Lock()
        # Replaced whole whenever a listing changes.
        self.matcher = ZoneMatcher(settings, list(self._listings.values()))

    def refresh(self) -> None:
        """List every provider's zones, all at once. Failures become problems."""
        threads = [
            threading.Thread(target=self._refresh_guarded, args=(name,), daemon=True)
            for name in self.providers
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _refresh_guarded(self, name: str) -> None:
        try:
            self.refresh_provider(name)
        except Exception:
            # If the error ended with this thread, the provider would seem to have no zones.
            log.exception("a bug in protodns stopped the listing of %s", name)
            self._note_failure(name, "this is a bug; report it with the log")

    def refresh_provider(self, name: str) -> None:
        """List one provider's zones. If that fails, those already known stay."""
        provider = self.providers[name]
        entry = next(entry for entry in self.settings.providers if entry.name == name)
        try:
            listing = select_zones(
                entry,
                self.settings.cluster,
                self.read(name, "zones", provider.zones),
                self._listings[name],
                lambda zone, names: self.read(
                    name, "read_names", lambda: list(provider.read_names(zone, names))
                ),
            )
        except ProviderError as error:
            self._note_failure(name, str(error))
            return
        with self._lock:
            self._failures.pop(name, None)
            if listing != self._listings[name]:
                self._listings[name] = listing
                self.matcher = ZoneMatcher(self.settings, list(self._listings.values()))
            self._listed.add(name)

    def _note_failure(self, name: str, cause: str) -> None:
        message = f"cannot list its zones: {cause}"
        self._failures[name] = Problem(name, Reason.PROVIDER_ERROR, message)
        self._listed.add(name)

    def match(self, name: str, view: View) -> tuple[Zone, ...]:
        return self.matcher.match(name, view).zones

    def provider(self, zone: Zone) -> Provider:
        return self.providers[zone.provider]

    def problems(self) -> list[Problem]:
        return [problem for name in self.providers for problem in self.problems_of(name)]

    def problems_of(self, provider: str) -> list[Problem]:
        failure = self._failures.get(provider)
        return [*self._listings[provider].problems, *([failure] if failure else [])]

    def was_listed(self, provider: str) -> bool:
        """Whether a listing has come or has failed."""
        return provider in self._listed

    def is_whole(self, provider: str) -> bool:
        """Whether its last listing worked and every zone that the config means is usable."""
        listing = self._listings[provider]
        return listing.complete and not listing.unusable and provider not in self._failures

    def read(self, provider: str, call_name: str, call: Callable[[], T]) -> T:
        """Make a call that changes nothing, and so is safe to repeat."""
        return retrying(
            lambda: self.counted(provider, call_name, call), (Throttled, Unavailable), self.clock
        )

    def counted(self, provider: str, call_name: str, call: Callable[[], T]) -> T:
        heartbeat.beat()
        try:
            result = call()
        except ProviderError as error:
            outcome = type(error).__name__.lower()
            self.stats.count("provider_calls_total", provider, call_name, outcome)
            raise
        self.stats.count("provider_calls_total", provider, call_name, "ok")
        return result

    def close(self) -> None:
        for provider in self.providers.values():
            provider.close()
