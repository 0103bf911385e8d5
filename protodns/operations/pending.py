"""What a controller would write now, as people read it, and the release of what it would hold."""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.settings import Settings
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
    Zone,
    same_sets,
    shown_properties,
)
from protodns.operations.snapshot import InZone, in_zone, misses_a_zone
from protodns.planner.objects.siblings import entries_in
from protodns.providers.base import Provider
from protodns.providers.zonerules import is_any_marker
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import CLUSTER_PREFIX
from protodns.registry.state import parse_clusters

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


class Difference(InZone, frozen=True):
    name: str
    action: Action
    old: tuple[Values, ...]
    new: tuple[Values, ...]
    # Why it is held, or why it was not written.
    why: str


def difference(zone: Zone, change: Change, owner: str, why: str = "") -> Difference:
    old, new = _answers(change.name, change.old), _answers(change.name, change.new)
    action: Action
    if old != new:
        action = "create" if not old else "update" if new else "delete"
    elif old and _marked(change.new, owner) - _marked(change.old, owner):
        action = "adopt"
    else:
        action = "marker"
    return Difference(*in_zone(zone), change.name, action, old, new, why)


def values_of(records: Iterable[RecordSet]) -> tuple[Values, ...]:
    ordered = sorted(records, key=lambda record: record.key)
    return tuple(
        Values(r.type, r.ttl, r.values, r.alias, r.properties, r.set_identifier) for r in ordered
    )


def _answers(name: str, records: tuple[RecordSet, ...]) -> tuple[Values, ...]:
    """The sets at the name, without any external-dns marker among their values."""
    return values_of(
        replace(record, values=values)
        for record in visible(name, records)
        if (values := tuple(value for value in record.values if not is_marker_value(value)))
    )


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
        self,
        cluster: Cluster,
        settings: Settings,
        adopting: frozenset[str] = frozenset(),
        providers: Sequence[Provider] | None = None,
    ) -> None:
        options = Options(dry_run=True, adopting=adopting)
        pipeline = Pipeline(settings, options, providers=providers)
        self._cluster, self._settings = cluster, settings
        self._report = report = run_pass(cluster, pipeline)
        self.zones, self.index = pipeline.zones, pipeline.index
        self.desired = pipeline.index.desired
        self.listed = [cache for cache in pipeline.caches() if cache.is_whole]
        # Each difference with the change that it shows.
        self._due = {difference(z, c, settings.owner): c for z, c in report.changes}
        self._held = {
            difference(h.zone, h.change, settings.owner, h.cause): h.change for h in report.held
        }

    def pending(self) -> Pending:
        held = {found.name for found in self._held}
        return Pending(
            _in_order(self._due),
            _in_order(self._held),
            [p for p in self._report.problems if p.reason is not Reason.HELD or p.name not in held],
            self._report.failed or any(map(misses_a_zone, self.zones.problems())),
        )

    def changes_marker(self, pending: Difference) -> bool:
        change = self._due[pending]
        return not same_sets(*(list(filter(is_any_marker, s)) for s in (change.old, change.new)))

    def releasable(self, names: Collection[str]) -> list[Difference]:
        """All held changes, or those of the given names.

        A running controller keeps holding what it found at its start, even once too few changes
        are left to trip the deletion guard in this dry run. So a given name may also be pending.
        """
        if not names:
            return _in_order(held for held in self._held if held.why not in RELEASED_BY_NAME)
        due = (one for one in self._due if not self.index.admission.is_reserved(one.name))
        chosen = _in_order(one for one in (*self._held, *due) if one.name in names)
        if unknown := set(names) - {change.name for change in chosen}:
            raise InvalidInput(
                f"no change is held for {', '.join(sorted(unknown))}, so nothing was written; "
                "'protodns plan' lists those that are"
            )
        return chosen

    def after_takeover(self, chosen: Iterable[Difference]) -> list[Difference]:
        """The answers that the controller will change once these make it the recorded cluster."""
        records = {one.place: one.name for one in chosen if one.name.startswith(CLUSTER_PREFIX)}
        if not records:
            return []
        states = (c.state(records[c.zone]) for c in self.listed if c.zone in records)
        recorded = [first.identity for s in states for first in (parse_clusters(s) or ())[:1]]
        heir = copy(self._cluster)
        heir.identity = (*(heir.identity or ()), *recorded)
        then = DryRun(heir, self._settings).pending()
        return [
            one
            for one in (*then.changes, *then.held)
            if one.place in records and one.old != one.new and one not in self._due
        ]

    def adoptable(self, names: Collection[str]) -> tuple[list[Difference], list[Problem]]:
        """The changes that take these names, and the problems of those that cannot be taken."""
        problems = [problem for problem in self._report.problems if problem.name in names]
        known = {problem.name for problem in problems}
        if unwanted := sorted(name for name in names if not (self.desired(name) or name in known)):
            raise InvalidInput(
                f"no object asks for {', '.join(unwanted)}, so nothing was written; correct the "
                "name, or create its object first"
            )
        # A name that moves to another zone is deleted here, which is not this command's to do.
        chosen = _in_order(
            one
            for one, change in self._due.items()
            if one.name in names and self.desired(one.name) and change.new
        )
        # A namespace that has lost to the one that has the name is no obstacle.
        return chosen, [p for p in problems if p.reason is not Reason.OTHER_NAMESPACE]

    def release(
        self, chosen: list[Difference], advance: Callable[[int], None]
    ) -> tuple[list[Difference], list[Difference]]:
        """Write exactly these changes. Returns those that were written, and the others."""
        # An object that could not be listed may still ask for a name that we would delete.
        for kind, cause in sorted(self._cluster.unavailable().items()):
            if kind not in self._cluster.optional():
                raise ProtodnsError(
                    f"{kind} objects cannot be read, so nothing was written: {cause}"
                )
        written, unwritten = list[Difference](), list[Difference]()
        context, shown = Context(self.zones), self._due | self._held
        for zone in dict.fromkeys(one.place for one in chosen):
            changes = {one: shown[one] for one in chosen if one.place == zone}
            admission = self.index.admission
            failures = {c.name: release_blocker(context, admission, c) for c in changes.values()}
            allowed = [change for change in changes.values() if not failures[change.name]]
            failures |= _write(ZoneClient(context, zone), allowed, advance)
            written += (one for one in changes if not failures[one.name])
            unwritten += (replace(one, why=why) for one in changes if (why := failures[one.name]))
        return written, unwritten


def _in_order(differences: Iterable[Difference]) -> list[Difference]:
    return sorted(differences, key=lambda one: (one.zone, one.view, one.provider, one.name))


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
