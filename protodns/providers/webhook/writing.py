"""Writing one batch to a webhook, which has no conditions: verify after, and undo on failure."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from protodns.model.records import RecordSet
from protodns.providers.errors import Conflict, Denied, Rejected, Throttled, Unavailable
from protodns.providers.webhook import endpoints
from protodns.providers.webhook.endpoints import Key, Listing, labelled
from protodns.providers.webhook.protocol import Failed, Webhook
from protodns.providers.zonerules import Swap, is_any_marker, refusal

Goal = Mapping[Key, RecordSet | None]  # None is for a set that is to go
# Seconds before each read that verifies a write. Some providers' listings lag behind writes.
_VERIFY_DELAYS = (0.0, 0.1, 0.4, 1.0)
_NEEDS_QUOTES = (
    "the webhook lists TXT without quotes, so these strings could not be told apart again; join "
    "each value's strings into one, and avoid a length that is a multiple of 255"
)
_LOSES_DOTS = "the webhook lists TXT without a final dot; remove the dot, or update the webhook"
_NOT_LISTED = (
    "the webhook accepted the change but does not list it; check that it has a zone for this "
    "name, set 'recordTypes' to the types that it lists, and see its log"
)
NO_IDENTIFIERS = "the webhook ignores set identifiers; remove the identifier"


class IgnoresIdentifiers(Rejected):
    """The webhook wrote a set without its identifier. That has been undone."""


class Batch:
    """If the webhook refuses or drops something, only fully applied changes stay."""

    def __init__(self, webhook: Webhook, swaps: Sequence[Swap], before: Listing) -> None:
        self._webhook = webhook
        self._swaps = [endpoints.with_note(swap, before) for swap in swaps]
        self._labels = {k: v for swap in self._swaps for k, v in endpoints.labels_of(swap).items()}
        self.asked, self.before = swaps, before
        self._goal: Goal = {}
        self._request: Goal = {}
        self._writes = 0
        self.longest_write = 0.0
        # The sets as they were last listed.
        self.state = before
        # After a failure: the names that may have caused it.
        self.suspects = [swap.name for swap in swaps]

    def write(self) -> None:
        """Raises `Failed` if nothing shows whether a name or the service is at fault."""
        try:
            self._goal = self._adjusted_goal()
            try:
                missed = self._reach(self._goal)
            except (Rejected, Failed) as error:
                raise self._after_refusal(error) from None
            if missed:
                raise self._after_miss(missed)
            # Or another writer's marker would pass for the webhook's adjustment of ours.
            if moved := self._unlike(self._goal):
                name = min(moved)[0]
                raise Unavailable(f"{name} changed again during the write; it will be read again")
        except (Throttled, Denied) as error:
            if not self._writes:
                raise
            raise Unavailable(f"a write stopped halfway: {error}") from None

    def _adjusted_goal(self) -> Goal:
        goal: dict[Key, RecordSet | None] = {r.key: None for s in self._swaps for r in s.deleted}
        wanted = [
            endpoints.to_endpoint(record, self.before, self._labels[record.key])
            for swap in self._swaps
            for record in swap.written
        ]
        adjusted = self._webhook.adjust(wanted) if wanted else Listing([])
        for swap in self._swaps:
            for record in swap.written:
                goal[record.key] = found = adjusted.get(record.key)
                if found is None or found.routed or not found.values:
                    fault = "the webhook drops it or turns it into another kind of record"
                    raise Rejected(refusal(record, f"{fault}; see its log"), [swap.name])
        return goal

    def _reach(self, goal: Goal) -> set[Key]:
        """Write markers, then records, then delete markers. Returns the sets that failed."""
        steps: list[dict[Key, RecordSet | None]] = [{}, {}, {}]
        for key, new in goal.items():
            old = self.state.get(key)
            record = new or old
            if record and not (old and new and old.same_as(new)):
                steps[1 if not is_any_marker(record) else 0 if new else 2][key] = new
        # external-dns's oldest markers share their record's name, where a CNAME allows no other
        # type. Such a marker goes in the same request as the CNAME.
        for step in (steps[0], steps[2]):
            for key in [key for key in step if (key[0], "CNAME", key[2]) in steps[1]]:
                steps[1][key] = step.pop(key)
        start = self.state
        for step in filter(None, steps):
            if goal is self._goal:
                self._check_texts()  # The first marker may only now show how TXT is listed.
            moved = self._unlike({key: start.get(key) for key in step})
            if missed := moved or self._write_step(step):
                return missed
        return set()

    def _unlike(self, goal: Goal) -> set[Key]:
        return {key for key, new in goal.items() if not _agree(self.state.get(key), new)}

    def _check_texts(self) -> None:
        for swap in self._swaps if self.state.drops_quotes else ():
            for record in filter(endpoints.needs_quotes, swap.written):
                raise Rejected(refusal(record, _NEEDS_QUOTES), [swap.name])

    def _write_step(self, step: Goal) -> set[Key]:
        """A type changes in one request, so that a webhook with transactions leaves no gap.

        Many create before they delete, so the new set meets the old and is lost. It is sent again.
        """
        try:
            missed = self._send(step)
            if not self._stranded(step):
                return missed
        except (Rejected, Failed):
            if not self._stranded(step):
                raise
        return self._send(self._stranded(step)) or self._send(self._missing(step))

    def _send(self, step: Goal) -> set[Key]:
        if not step:
            return set()
        self._request, pairs = step, []
        for key, new in step.items():
            old, labels = self.state.get(key), self._labels.get(key, endpoints.UNKNOWN_OWNER)
            pairs.append((labelled(old, labels), labelled(new, labels)))
        began = time.monotonic()
        try:
            self._webhook.write(pairs)
        except (Rejected, Failed):
            self.state = self._webhook.records(self.before.names)  # Any part of it may have landed.
            raise
        self._writes += 1
        self.longest_write = max(self.longest_write, time.monotonic() - began)
        for pause in _VERIFY_DELAYS:
            time.sleep(pause)
            self.state = self._webhook.records(self.before.names)
            if not self._unlike(step) or self._stranded(step):
                break
        return self._unlike(step)

    def _stranded(self, step: Goal) -> Goal:
        """The new sets that are absent although the sets that they replace have gone."""
        absent = {key: new for key, new in step.items() if key not in self.state}
        cleared = {key[0] for key, new in absent.items() if not new}
        return {key: new for key, new in absent.items() if new and key[0] in cleared}

    def _missing(self, step: Goal) -> Goal:
        """The part that has not landed. A set that is still as it was has not."""

        def has_landed(key: Key) -> bool:
            found, old = self.state.get(key), self.before.get(key)
            is_unchanged = found and old and found.same_as(old) and self._goal.get(key) is step[key]
            return _agree(found, step[key]) and not is_unchanged

        return {key: new for key, new in step.items() if not has_landed(key)}

    def _after_refusal(self, error: Rejected | Failed) -> Rejected | Failed:
        self.suspects = self._names_of(self._missing(self._request)) or self.suspects
        writes = self._writes
        self._undo()
        if isinstance(error, Rejected) and error.names:
            return error
        # A write that landed afterwards shows that the service is up.
        if isinstance(error, Rejected) or self._writes > writes:
            return Rejected(str(error), self.suspects if len(self.suspects) == 1 else ())
        return error

    def _after_miss(self, missed: set[Key]) -> Rejected:
        """Each blamed name is shown the same message, so it must hold none of them."""
        state, goal = self.state, self._goal
        bare = {key: (*key[:2], "") for key in missed if key[2]}
        if stripped := [key for key in bare if _values(goal[key]) & _values(state.get(bare[key]))]:
            self._undo(first=[bare[key] for key in stripped])
            return IgnoresIdentifiers(NO_IDENTIFIERS, self._names_of(stripped))
        if cut := [key for key in missed if endpoints.lost_final_dot(state.get(key), goal[key])]:
            # The zone holds what was sent, and only that text deletes it.
            state |= {key: endpoints.with_values(state[key], _values(goal[key])) for key in cut}
            self._undo(first=cut)
            return Rejected(_LOSES_DOTS, self._names_of(cut))
        # Keep the markers of the missing records, which may still appear after a delay.
        self._undo(spared=self._names_of(missed))
        return Rejected(_NOT_LISTED, self._names_of(missed))

    def _undo(self, first: Collection[Key] = (), spared: Collection[str] = ()) -> None:
        """Roll back partly applied changes. Raises `Conflict` if another writer was the cause."""
        self._restore(first)
        state, before, goal = self.state, self.before, self._goal
        back, raced = [], []
        for swap in self._swaps:
            keys = _edited(swap)
            if not self._unlike({key: goal[key] for key in keys}):
                continue
            known = {key: _values(before.get(key)) | _values(goal[key]) for key in keys}
            ours = [key for key in keys if _values(state.get(key)) <= known[key]]
            if ours != keys:
                raced.append(swap.name)
            if ours != keys or swap.name not in spared:
                back += ours
        self._restore(back)
        if raced:
            message = f"another writer changed {raced[0]} meanwhile; it will be read again"
            raise Conflict(message, raced)

    def _restore(self, keys: Collection[Key]) -> None:
        with suppress(Rejected, Failed):
            if not self._reach({key: self.before.get(key) for key in keys}):
                return
        raise Unavailable("the webhook took part of a change and did not undo it; see its log")

    def _names_of(self, keys: Collection[Key]) -> list[str]:
        return [swap.name for swap in self._swaps if any(key in keys for key in _edited(swap))]


def _edited(swap: Swap) -> list[Key]:
    return [record.key for record in swap.written + swap.deleted]


def _values(record: RecordSet | None) -> set[str]:
    return set(record.values if record else ())


def _agree(found: RecordSet | None, wanted: RecordSet | None) -> bool:
    """TTLs and properties are left out, as some providers round them and some list none."""
    return (found is None) == (wanted is None) and _values(found) == _values(wanted)
