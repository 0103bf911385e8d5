"""What a single pass over all zones has done."""

from msgspec import Struct

from protodns.model.problems import Problem
from protodns.model.records import Change, Zone


class Report(Struct, frozen=True):
    # Written, or in a dry run to be written.
    changes: list[tuple[Zone, Change]]
    held: list[tuple[Zone, Change]]
    problems: list[Problem]
    # A provider, zone or source could not be read or written.
    failed: bool
    # Why each of `held` is held, by its zone and name.
    hold_causes: dict[tuple[Zone, str], str] = {}
