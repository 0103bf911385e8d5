"""What a controller would write now, as people read it, and the release of what it would hold."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.settings import DnsControllerSettings, Settings
from protodns.controller.cluster import Cluster
from protodns.controller.once import run_pass
from protodns.engine.client import Context, ZoneClient, visible
from protodns.engine.fixed import write_changes
from protodns.engine.objects.identity import RELEASED_BY_NAME
from protodns.engine.objects.outcomes import release_blocker
from protodns.engine.pipeline import Options, Pipeline
from protodns.engine.shared.group import GroupRecord
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import (
    Change,
    Properties,
    RecordSet,
    Transaction,
    View,
    Zone,
    same_sets,
    shown_properties,
)
from protodns.operations.snapshot import misses_a_zone
from protodns.planner.objects.admission import Admission
from protodns.planner.objects.routing import entries_in
from protodns.registry.externaldns import is_marker_value

# `adopt` and `marker` write only the marker, so clients see no difference.
Action = Literal["create", "update", "delete", "adopt", "marker"]
_CHANGED_MEANWHILE = "its records have changed since they were read"


class Values(Struct, frozen=True, omit_defaults=True):
    type: str
    ttl: int
    values: tuple[str, ...]
    alias: bool
    properties: Properties = ()
    set_identifier: str = field(default="", name="setIdentifier")

    def lines(self) -> list[str]:
        kind = f"{self.type} alias" if self.alias else f"{self.ttl} {self.type}"
        properties = shown_properties(self.properties, self.set_identifier)
        return [f"{kind} {value}{properties}" for value in self.values]


class Difference(Struct, frozen=True, rename="camel"):
    name: str
    action: Action
    zone: str
    zone_id: str
    provider: str
    view: View
    old: tuple[Values, ...]
    new: tuple[Values, ...]
    # Why it is held, or why it was not written.
    why: str

    @property
    def place(self) -> Zone:
        return Zone(self.provider, self.zone_id, self.zone, self.view)


def difference(zone: Zone, change: Change, owner: str, why: str = "") -> Difference:
    old, new = _answers(change.name, change.old), _answers(change.name, change.new)
    action: Action
    if not same_sets(old, new):
        action = "create" if not old else "update" if new else "delete"
    elif old and _marked(change.new, owner) - _marked(change.old, owner):
        action = "adopt"
    else:
        action = "marker"
    place = zone.name, zone.id, zone.provider, zone.view
    return Difference(change.name, action, *place, values_of(old), values_of(new), why)


def values_of(records: Iterable[RecordSet]) -> tuple[Values, ...]:
    ordered = sorted(records, key=lambda record: record.key)
    return tuple(
        Values(r.type, r.ttl, r.values, r.alias, r.properties, r.set_identifier) for r in ordered
    )


def _answers(name: str, records: tuple[RecordSet, ...]) -> list[RecordSet]:
    """The sets at the name, without any external-dns marker among their values."""
    return [
        replace(record, values=values)
        for record in visible(name, records)
        if (values := tuple(value for value in record.values if not is_marker_value(value)))
    ]


def _marked(records: tuple[RecordSet, ...], owner: str) -> set[str]:
    """The set identifiers for which the marker has an entry of this owner."""
    return {entry.set_identifier for entry in entries_in(records) if entry.owner == owner}


class Pending(Struct, frozen=True):
    changes: list[Difference]
    held: list[Difference]
    # Without the `Held` problems, which `held` already shows.
    problems: list[Problem]
    # A zone or a source could not be read, so there may be more.
    incomplete: bool


class DryRun:
    """The controller's pass over a listed cluster, stopped before each write."""

    def __init__(
        self, cluster: Cluster, settings: Settings, adopting: frozenset[str] = frozenset()
    ) -> None:
        options = Options(dry_run=True, adopting=adopting)
        if isinstance(settings, DnsControllerSettings):
            derived = settings.is_owner_derived
            options = replace(options, as_dns_controller=True, derived_owner=derived)
        pipeline = Pipeline(settings, options)
        self.desired = pipeline.index.desired
        self.report = run_pass(cluster, pipeline)
        self.zones = pipeline.zones
        self.listed = [cache for cache in pipeline.caches() if cache.is_whole]
        self._settings = settings
        self._held = [(found.zone, found.change) for found in self.report.held]
        self._causes = {(found.zone, found.change.name): found.cause for found in self.report.held}
        self._admission = Admission(settings)
        optional = cluster.optional()
        self._unread = {k: why for k, why in cluster.unavailable().items() if k not in optional}

    def pending(self) -> Pending:
        report = self.report
        held = {found.change.name for found in report.held}
        problems = [p for p in report.problems if p.reason is not Reason.HELD or p.name not in held]
        incomplete = report.failed or misses_a_zone(self.zones.problems())
        return Pending(
            self.as_differences(report.changes),
            self.as_differences(self._held),
            problems,
            incomplete,
        )

    def as_differences(self, changes: Iterable[tuple[Zone, Change]]) -> list[Difference]:
        owner = self._settings.owner
        differences = (
            difference(z, c, owner, self._causes.get((z, c.name), "")) for z, c in changes
        )
        return sorted(differences, key=lambda d: (d.zone, d.view, d.provider, d.name))

    def releasable(self, names: Collection[str]) -> list[tuple[Zone, Change]]:
        """All held changes, or those of the given names.

        A running controller keeps holding what it found at its start, even once too few changes
        are left to trip the deletion guard in this dry run. So a given name may also be pending.
        """
        if not names:
            causes = self._causes
            return [(z, c) for z, c in self._held if causes[z, c.name] not in RELEASED_BY_NAME]
        is_reserved = self._admission.is_reserved
        pending = [(z, c) for z, c in self.report.changes if not is_reserved(c.name)]
        chosen = [(z, c) for z, c in self._held + pending if c.name in names]
        if unknown := set(names) - {change.name for _, change in chosen}:
            raise InvalidInput(
                f"no change is held for {', '.join(sorted(unknown))}, so nothing was written; "
                "'protodns plan' lists those that are"
            )
        return chosen

    def adoptable(self, names: Collection[str]) -> tuple[list[tuple[Zone, Change]], list[Problem]]:
        """The changes that take these names, and the problems of those that cannot be taken."""
        problems = [problem for problem in self.report.problems if problem.name in names]
        known = {problem.name for problem in problems}
        if unwanted := sorted(name for name in names if not (self.desired(name) or name in known)):
            raise InvalidInput(
                f"no object asks for {', '.join(unwanted)}, so nothing was written; correct the "
                "name, or create its object first"
            )
        # A name that moves to another zone is deleted here, which is not this command's to do.
        chosen = [
            (zone, change)
            for zone, change in self.report.changes
            if change.name in names and self.desired(change.name) and change.new
        ]
        # A namespace that has lost to the one that has the name is no obstacle.
        return chosen, [p for p in problems if p.reason is not Reason.OTHER_NAMESPACE]

    def release(
        self, changes: Iterable[tuple[Zone, Change]], advance: Callable[[int], None]
    ) -> tuple[list[Difference], list[Difference]]:
        """Write exactly these changes. Returns those that were written, and the others."""
        # An object that could not be listed may still ask for a name that we would delete.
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
        return self.as_differences(written), unwritten


def _write(
    client: ZoneClient, changes: list[Change], advance: Callable[[int], None]
) -> dict[str, str]:
    """Write exactly what was reviewed. Returns the names that were not written, each with why."""
    transactions = [Transaction((change,)) for change in changes]

    def still_valid() -> list[Change]:
        if not client.cache:
            client.reread(transactions)
        return [t.changes[0] for t in transactions if client.is_current(t)]

    settings = client.context.settings
    sharing = settings.controller.sharing
    groups = [GroupRecord(client, sharing.group, settings.owner)] if sharing else []
    run = write_changes(client, still_valid, advance, groups)
    failures = dict.fromkeys(
        (c.name for c in changes), run.failure.message if run.failure else _CHANGED_MEANWHILE
    )
    failures |= {name: cause or _CHANGED_MEANWHILE for name, cause in run.rejections.items()}
    return failures | {change.name: "" for change in run.changes}
