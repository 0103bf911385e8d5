"""The log lines for changes that were written."""

import logging
from collections.abc import Sequence

from protodns.model.records import Change, RecordSet, Zone
from protodns.registry.marker import MARKER_LABEL

log = logging.getLogger(__name__)


def log_changes(zone: Zone, changes: Sequence[Change], *, dry_run: bool) -> None:
    """One log record for a whole batch, since one for each name would slow a cold start."""
    if changes and log.isEnabledFor(logging.INFO):
        verb, place = "would write" if dry_run else "wrote", str(zone)
        entries = [_log_entry(verb, place, change) for change in changes]
        log.info("\n".join(message for message, _ in entries), extra={"entries": entries})


def _log_entry(verb: str, zone: str, change: Change) -> tuple[str, dict[str, object]]:
    name = change.name
    old = sorted(map(str, visible(name, change.old))) if change.old else []
    new = sorted(map(str, visible(name, change.new)))
    message = f"{verb} {name} in {zone}: {_summary(change, old, new)}"
    return message, {"zone": zone, "name": name, "old": old, "new": new}


def _summary(change: Change, old: list[str], new: list[str]) -> str:
    if old != new:
        return f"{', '.join(old) or 'nothing'} -> {', '.join(new) or 'nothing'}"
    if not change.new:
        return "removed its marker"
    if not new:
        return "the list of members" if change.name.startswith("_roster.") else "its marker"
    if any(record.name.startswith(MARKER_LABEL) for record in change.old):
        return f"a new marker for {', '.join(new)}"
    return f"adopted {', '.join(new)}"


def visible(name: str, records: Sequence[RecordSet]) -> list[RecordSet]:
    """The sets of a change that clients ask for: all but the markers elsewhere."""
    return [r for r in records if r.name == name and not name.startswith(MARKER_LABEL)]
