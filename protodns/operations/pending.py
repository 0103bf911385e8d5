"""What a controller would write now, and the release of what it would hold."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.controller.once import Snapshot, run_pass
from protodns.engine.pipeline import Options, Pipeline
from protodns.engine.release import release_blocker
from protodns.engine.report import Report
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, Zone
from protodns.operations.differences import Difference, difference
from protodns.operations.snapshot import misses_a_zone
from protodns.planner.admission import Admission
from protodns.planner.transaction import Transaction
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context
from protodns.runtime.oneshot import OneShotReconciler
from protodns.zones.catalog import ZoneCatalog

_MOVED = "its records have changed since they were read"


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

    def pending(self) -> Pending:
        report = self.report
        held = {change.name for _, change in report.held}
        problems = [p for p in report.problems if p.reason is not Reason.HELD or p.name not in held]
        incomplete = report.failed or misses_a_zone(self.zones.problems())
        return Pending(self.shown(report.changes), self.shown(report.held), problems, incomplete)

    def shown(self, changes: Iterable[tuple[Zone, Change]]) -> list[Difference]:
        owner = self._settings.owner
        found = (
            difference(z, c, owner, self.report.hold_causes.get((z, c.name), ""))
            for z, c in changes
        )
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
        context = Context(self.zones)
        for zone, of_zone in by_zone.items():
            failures = {c.name: release_blocker(context, self._admission, c) for c in of_zone}
            allowed = [change for change in of_zone if not failures[change.name]]
            failures |= _write(ZoneClient(context, zone), allowed, advance)
            for change in of_zone:
                if why := failures.get(change.name):
                    unwritten.append(difference(zone, change, self._settings.owner, why))
                else:
                    written.append((zone, change))
        return self.shown(written), unwritten


def _write(
    client: ZoneClient, changes: list[Change], advance: Callable[[int], None]
) -> dict[str, str]:
    """Write exactly what was reviewed. Returns the names that were not written, each with why."""
    transactions = [Transaction((change,)) for change in changes]

    def still_valid() -> list[Change]:
        if not client.cache:
            client.reread(transactions)
        return [t.changes[0] for t in transactions if client.is_current(t)]

    run = OneShotReconciler(client, still_valid, advance)
    run.run()
    failures = dict.fromkeys(
        (c.name for c in changes), run.failure.message if run.failure else _MOVED
    )
    failures |= {name: rejection.cause or _MOVED for name, rejection in run.rejections.items()}
    return failures | {change.name: "" for change in run.written}
