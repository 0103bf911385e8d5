"""What a controller would write now, and the release of what it would hold."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.controller.once import Snapshot, run_pass
from protodns.engine.pipeline import Options, Pipeline
from protodns.engine.report import Report
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.operations.differences import Difference, difference
from protodns.operations.snapshot import misses_a_zone
from protodns.planner.admission import Admission
from protodns.planner.holds import RELEASE_HINT
from protodns.providers.errors import ProviderError
from protodns.registry.ownership import only_placeholders
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context
from protodns.zones.catalog import ZoneCatalog

_MOVED = "its records have changed since they were read"
_NOT_MOVED_IN = "no internal zone has it yet; check that the agents publish there"


class Pending(Struct, frozen=True):
    changes: list[Difference]
    held: list[Difference]
    # All but those that only say that a change is held.
    problems: list[Problem]
    # A zone or a source could not be read, so there may be more.
    incomplete: bool


class DryRun:
    """The controller's pass over a snapshot, stopped before each write."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        pipeline = Pipeline(settings, Options(dry_run=True))
        self.report: Report = run_pass(snapshot, pipeline)
        self.zones: ZoneCatalog = pipeline.zones
        self._settings = settings
        self._admission = Admission(settings)
        self._unread = {k: v for k, v in snapshot.unavailable.items() if k not in snapshot.optional}
        whys = {p.name: _why_held(p) for p in self.report.problems if p.reason is Reason.HELD}
        self._whys = {(zone, c.name): whys.get(c.name, "") for zone, c in self.report.held}

    def pending(self) -> Pending:
        report = self.report
        held = {change.name for _, change in report.held}
        problems = [p for p in report.problems if p.reason is not Reason.HELD or p.name not in held]
        incomplete = report.failed or misses_a_zone(self.zones.problems())
        return Pending(self.shown(report.changes), self.shown(report.held), problems, incomplete)

    def shown(self, changes: Iterable[tuple[Zone, Change]]) -> list[Difference]:
        owner = self._settings.owner
        found = (difference(z, c, owner, self._whys.get((z, c.name), "")) for z, c in changes)
        return sorted(found, key=lambda d: (d.zone, d.view, d.provider, d.name))

    def releasable(self, names: Collection[str]) -> list[tuple[Zone, Change]]:
        """All held changes, or those of the given names.

        A running controller goes on holding what it found at its start, even when too few are left
        for a new look to hold them. So a name that is given may also be merely pending.
        """
        if not names:
            return self.report.held
        is_reserved = self._admission.is_reserved
        pending = [(z, c) for z, c in self.report.changes if not is_reserved(c.name)]
        chosen = [(z, c) for z, c in self.report.held + pending if c.name in names]
        if unknown := set(names) - {change.name for _, change in chosen}:
            raise InvalidInput(
                f"no change is held for {', '.join(sorted(unknown))}, so nothing was written; "
                "'protodns plan' lists those that are"
            )
        return chosen

    def release(
        self, changes: Iterable[tuple[Zone, Change]], advance: Callable[[int], None]
    ) -> tuple[list[Difference], list[Difference]]:
        """Write exactly these changes. Returns those that were written, and the others."""
        # An object that was not seen may ask for a name that looks unwanted.
        if self._unread:
            kind, cause = min(self._unread.items())
            raise ProtodnsError(f"{kind} objects cannot be read, so nothing was written: {cause}")
        by_zone = defaultdict(list)
        for zone, change in changes:
            by_zone[zone].append(change)
        written, unwritten = [], []
        for zone, of_zone in by_zone.items():
            client = ZoneClient(Context(self.zones), zone, whole=True)
            failures = {c.name: _NOT_MOVED_IN for c in of_zone if self._is_last_copy(c)}
            failures |= _write(client, [c for c in of_zone if c.name not in failures], advance)
            for change in of_zone:
                if why := failures.get(change.name):
                    unwritten.append(difference(zone, change, self._settings.owner, why))
                else:
                    written.append((zone, change))
        return self.shown(written), unwritten

    def _is_last_copy(self, change: Change) -> bool:
        """Whether it deletes a control-plane name that has not yet moved to an internal zone."""
        name = change.name
        if name not in self._admission.control_plane:
            return False
        for zone in self.zones.match(name, "internal"):
            client = ZoneClient(Context(self.zones), zone, whole=False)
            client.read_names([name, *client.cache.marker_names(name)])
            there = client.cache.state(name)
            if there.marker and there.marker.owner == self._settings.owner:
                return only_placeholders(there.records) and not only_placeholders(change.old)
        return True


def _write(
    client: ZoneClient, changes: list[Change], advance: Callable[[int], None]
) -> dict[str, str]:
    """The names that were not written, each with why."""
    failures: dict[str, str] = {}
    done = 0
    try:
        client.reread(changes)  # With these in its cache it can tell a lost race from a refusal.
        for batch in client.batches(changes):
            result = client.write(batch, urgent=False)
            failures |= dict.fromkeys(result.outdated, _MOVED) | result.rejected
            done += len(batch)
            advance(len(batch))
    except ProviderError as error:
        failures |= {change.name: str(error) for change in changes[done:]}
    return failures


def _why_held(problem: Problem) -> str:
    message = problem.message.removesuffix(f"; {RELEASE_HINT}")
    return message.partition(" is held, because ")[2] or message
