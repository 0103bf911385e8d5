"""Writing a batch so that, wherever it stops, no record is without its marker."""

import time
from collections.abc import Collection, Mapping, Sequence

from protodns.model.records import RecordSet
from protodns.providers.errors import Conflict, Denied, Rejected, Throttled, Unavailable
from protodns.providers.markers import is_external_dns_marker, is_marker
from protodns.providers.webhook.endpoints import Key, endpoint_of, key_of, read_sets, to_endpoint
from protodns.providers.webhook.protocol import Webhook
from protodns.providers.zonerules import Swap, refusal

State = Mapping[Key, RecordSet]
Goal = Mapping[Key, RecordSet | None]  # None is for a set that is to go

# Seconds before each read that verifies a write. Some providers' listings lag behind writes.
_VERIFY_DELAYS = (0.0, 0.1, 0.4, 1.0)


def write_batch(webhook: Webhook, swaps: Sequence[Swap], before: State) -> State:
    """Returns the sets as they are afterwards.

    If the webhook refuses or drops something, only fully applied changes stay.
    """
    goal = _adjusted_goal(webhook, swaps, before)
    writer = _Writer(webhook, before)
    try:
        try:
            missed = writer.reach(goal)
        except Rejected:
            writer.reread()
            _undo(writer, swaps, goal, before, spared=())
            raise
        if not missed:
            return writer.state
        names = [swap.name for swap in swaps if missed.intersection(_edited(swap))]
        # Keep the markers of the missing records, which may still appear after a delay.
        _undo(writer, swaps, goal, before, spared=names)
    except (Throttled, Denied) as error:
        if not writer.has_written:
            raise
        raise Unavailable(f"a write stopped halfway: {error}") from None
    raise Rejected(
        f"the webhook accepted a change of {names[0]} but does not list it; check that it has a "
        "zone for this name and handles this type, and see its log",
        names,
    )


class _Writer:
    def __init__(self, webhook: Webhook, state: State) -> None:
        self._webhook = webhook
        self.state = state
        self.has_written = False

    def reread(self) -> None:
        self.state = read_sets(self._webhook.records())

    def reach(self, goal: Goal) -> set[Key]:
        """Write markers, then records, then delete markers. Returns the sets that failed."""
        steps: list[dict[Key, RecordSet | None]] = [{}, {}, {}]
        for key, new in goal.items():
            old = self.state.get(key)
            record = new or old
            if record and not (old and new and old.same_as(new)):
                marks = is_marker(record.name) or is_external_dns_marker(record)
                steps[1 if not marks else 0 if new else 2][key] = new
        _join_clashing(steps)
        start = self.state
        for step in filter(None, steps):
            moved = {key for key in step if not _agree(self.state.get(key), start.get(key))}
            if missed := moved or self._write_step(step):
                return missed
        return set()

    def _write_step(self, step: Goal) -> set[Key]:
        self._webhook.write(
            [(endpoint_of(self.state.get(key)), endpoint_of(new)) for key, new in step.items()]
        )
        self.has_written = True
        for pause in _VERIFY_DELAYS:
            time.sleep(pause)
            self.reread()
            missed = {key for key, new in step.items() if not _agree(self.state.get(key), new)}
            if not missed:
                break
        return missed


def _join_clashing(steps: list[dict[Key, RecordSet | None]]) -> None:
    """Move a marker into the same request as a CNAME at its name.

    external-dns's oldest markers share their record's name, where a CNAME allows no other type.
    """
    for step in (steps[0], steps[2]):
        for key in [key for key in step if (key[0], "CNAME") in steps[1]]:
            steps[1][key] = step.pop(key)


def _adjusted_goal(webhook: Webhook, swaps: Sequence[Swap], before: State) -> Goal:
    goal: dict[Key, RecordSet | None] = {key_of(r): None for swap in swaps for r in swap.deleted}
    wanted = [to_endpoint(r, before.get(key_of(r))) for swap in swaps for r in swap.written]
    adjusted = read_sets(webhook.adjust(wanted)) if wanted else {}
    for swap in swaps:
        for record in swap.written:
            goal[key_of(record)] = found = adjusted.get(key_of(record))
            if found is None or found.routed or not found.values:
                fault = "the webhook drops it or turns it into another kind of record; see its log"
                raise Rejected(refusal(record, fault), [swap.name])
    return goal


def _undo(
    writer: _Writer, swaps: Sequence[Swap], goal: Goal, before: State, spared: Collection[str]
) -> None:
    """Roll back partly applied changes. Raises `Conflict` if another writer was the cause."""
    back: dict[Key, RecordSet | None] = {}
    raced = []
    for swap in swaps:
        keys = _edited(swap)
        if all(_agree(writer.state.get(key), goal[key]) for key in keys):
            continue
        ours = [
            key
            for key in keys
            if _values(writer.state.get(key)) <= _values(before.get(key)) | _values(goal[key])
        ]
        if ours != keys:
            raced.append(swap.name)
        elif swap.name in spared:
            continue
        back |= {key: before.get(key) for key in ours}
    try:
        undone = not writer.reach(back)
    except Rejected:
        undone = False
    if not undone:
        raise Unavailable("the webhook took part of a change and did not undo it; see its log")
    if raced:
        raise Conflict(f"another writer changed {raced[0]} meanwhile; it will be read again", raced)


def _edited(swap: Swap) -> list[Key]:
    return [key_of(record) for record in swap.written + swap.deleted]


def _values(record: RecordSet | None) -> set[str]:
    return set(record.values if record else ())


def _agree(found: RecordSet | None, wanted: RecordSet | None) -> bool:
    """TTLs are left out, as some providers round them and some have none."""
    return (found is None) == (wanted is None) and _values(found) == _values(wanted)
