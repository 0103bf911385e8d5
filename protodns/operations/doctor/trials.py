"""The assumptions that our writes make of a DNS service, each as an experiment.

A trial returns what it saw, or raises `Broken`. A write that must be refused is prepared first, and
sent only after the zone has changed, so that no comparison of ours can stop it.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec import Struct

from protodns.model.capabilities import WriteLevel
from protodns.model.records import Change, RecordSet
from protodns.model.txt import txt_from_text
from protodns.operations.doctor.scratch import Broken, Scratch, swap
from protodns.providers.errors import RefusedChange, Unsupported
from protodns.registry.marker import Marker, marker_record

_RACES = 6
_RACE_START_TIMEOUT = 120.0
_TEXT = 'say "grüße"; a\\b (c)'
# Nearly the longest marker. Providers without conditions serve no agent, and so hold no roster.
_LONG = 3900
_LONG_WITHOUT_AGENTS = 400


class Trial(Struct, frozen=True):
    check: str
    run: Callable[[Scratch], str]
    # The write levels that promise it.
    levels: tuple[WriteLevel, ...]
    # What follows if it fails, and what to do.
    advice: str


def _changes(scratch: Scratch) -> str:
    held = scratch.write((), scratch.address("change", 1, 2))
    held = scratch.write(held, scratch.address("change", 2, 3))
    if "CNAME" in scratch.provider.capabilities.record_types:
        held = scratch.write(held, scratch.record("change", "CNAME", "write-test.example.net."))
    scratch.write(held)
    return "a name is created, changed and deleted, and reads show each step"


def _stale(scratch: Scratch) -> str:
    def version(host: int) -> RecordSet:
        return scratch.address("stale", host)

    held: tuple[RecordSet, ...] = ()
    for what, late, rival in (
        ("creation of a set that had appeared", [version(1)], [version(2)]),
        ("update of a set that had changed", [version(3)], [version(4)]),
        ("deletion of a set that had changed", [], [version(5)]),
        ("update of a set that was gone", [version(6)], []),
    ):
        send = scratch.prepare(swap(held, *late))
        held = scratch.write(held, *rival)
        if send(_at_once):
            raise Broken(f"it accepted the {what}")
        scratch.expect({scratch.name("stale")}, held, f"after it refused the {what}")
    return "a creation, an update and a deletion are refused once the set has changed"


def _race(scratch: Scratch) -> str:
    decided = 0
    for pair in range(_RACES // 2):
        label = f"race{pair}"
        held: tuple[RecordSet, ...] = ()
        for first, what in ((1, "creations"), (3, "updates")):
            wanted = [scratch.address(label, first), scratch.address(label, first + 1)]
            accepted = _send_together(scratch, [swap(held, record) for record in wanted])
            winners = [record for record, won in zip(wanted, accepted, strict=True) if won]
            if len(winners) > 1:
                raise Broken(f"it accepted both of two racing {what} of one set")
            held = scratch.expect({scratch.name(label)}, winners or held, "after a race")
            decided += len(winners)
    # Both can lose to a third writer, where one guard covers the whole zone.
    if not decided:
        raise Broken(f"it refused both writes in each of {_RACES} races")
    return f"of two racing writes one wins, in {decided} races"


def _send_together(scratch: Scratch, changes: list[Change]) -> list[bool]:
    sends = [scratch.prepare(change) for change in changes]
    start = threading.Barrier(len(sends), timeout=_RACE_START_TIMEOUT)

    def wait_for_rival() -> None:
        with suppress(threading.BrokenBarrierError):
            start.wait()

    with ThreadPoolExecutor(len(sends)) as pool:
        return list(pool.map(lambda send: send(wait_for_rival), sends))


def _batch(scratch: Scratch) -> str:
    kept = scratch.write((), scratch.address("kept", 1))
    sound = [swap(kept, scratch.address("kept", 2)), swap((), scratch.address("new", 1))]
    names = {scratch.name(label) for label in ("kept", "new", "taken", "last", "twice")}

    late = swap((), scratch.address("taken", 1))
    send = scratch.prepare(*sound, late, swap((), scratch.address("last", 1)))
    taken = scratch.write((), scratch.address("taken", 2))
    if send(_at_once):
        raise Broken("it accepted a batch of which one change was stale")
    scratch.expect(names, kept + taken, "after it refused a batch")

    # A service that tests a guard first has not yet had to take anything back. Creating one
    # record twice fails at the very end, unless the provider stops it or the service allows it.
    twice = swap((), scratch.address("twice", 1))
    try:
        scratch.send_once(*sound, twice, twice)
    except RefusedChange:
        scratch.expect(names, kept + taken, "after it refused a batch's last change")
    return "a refused batch leaves nothing behind"


def _condition(scratch: Scratch) -> str:
    def version(number: int) -> RecordSet:
        return scratch.record("condition", "TXT", f'"version {number}"')

    names = {scratch.name("condition"), scratch.name("guarded")}
    held = scratch.write((), version(1))
    first = scratch.address("guarded", 1)
    overtaken = scratch.prepare(swap(held, version(9)))
    try:
        scratch.apply(swap(held, *held, first))
    except RefusedChange as error:
        raise Broken(f"it refused a write whose condition held: {error}") from None
    found = scratch.expect(names, [*held, first], "after a write whose condition held")
    # Set by set, a condition is a write of the same values, and must stop older plans.
    if scratch.provider.capabilities.write_level == "set" and overtaken(_at_once):
        raise Broken("writing a set's own values again did not change its version")

    held = tuple(record for record in found if record.type == "TXT")
    guarded = tuple(record for record in found if record.type != "TXT")
    send = scratch.prepare(swap(held, *held), swap(guarded, scratch.address("guarded", 2)))
    held = scratch.write(held, version(2))
    if send(_at_once):
        raise Broken("it accepted a write whose condition, an unchanged set, no longer held")
    scratch.expect(names, held + guarded, "after a write whose condition had failed")
    return "an unchanged set works as a condition, and stays as it is"


def _text(scratch: Scratch) -> str:
    record = scratch.record("text", "TXT", txt_from_text(_TEXT))
    held: tuple[RecordSet, ...] = ()
    for types in (("TXT",), ("A", "TXT")):
        held = scratch.write(held, record, _marker(scratch, record, *types))
    scratch.write(held)
    return "a marker, quotes, backslashes and UTF-8 come back as written, and can be deleted"


def _long(scratch: Scratch) -> str:
    serves_agents = scratch.provider.capabilities.write_level != "none"
    length = _LONG if serves_agents else _LONG_WITHOUT_AGENTS
    while True:
        # No two of its strings are equal, so a change in their order shows.
        text = " ".join(map(str, range(length)))[: length - 1] + "x"
        try:
            record = scratch.record("long", "TXT", txt_from_text(text))
            break
        except Unsupported:
            if length <= _LONG_WITHOUT_AGENTS:
                raise
            length //= 2
    scratch.write(scratch.write((), record, _marker(scratch, record, "TXT")))
    return f"a TXT value of {length:,} characters comes back as written, and can be deleted"


def _marker(scratch: Scratch, record: RecordSet, *types: str) -> RecordSet:
    marker = marker_record(record.name, scratch.zone.name, Marker("write-test", types))
    assert marker
    return scratch.provider.shape(scratch.zone, marker)


def _at_once() -> None:
    pass


_ONE_WRITER = "writers can overwrite each other: run no agents on it, and only one controller"
_ALL: tuple[WriteLevel, ...] = ("batch", "set", "none")

# The others build on the first.
TRIALS = (
    Trial("changes", _changes, _ALL, "protodns cannot keep records here until that is fixed"),
    Trial("stale", _stale, ("batch", "set"), _ONE_WRITER),
    Trial("race", _race, ("batch", "set"), _ONE_WRITER),
    Trial("batch", _batch, ("batch",), "a record can lose its marker: do not use this provider"),
    Trial("condition", _condition, ("batch", "set"), "updates rest on this: do not use it"),
    Trial("text", _text, _ALL, "names whose TXT values or markers it alters cannot be managed"),
    Trial("long", _long, _ALL, "a name with a long marker, or a grown roster, cannot be managed"),
)
