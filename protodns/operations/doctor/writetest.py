"""`doctor --write-test`: tries what protodns assumes of a provider, under a scratch name.

A trial returns what it saw, or raises `Broken`. A write that must be refused is prepared first, and
sent only after the zone has changed, so that no comparison of ours can stop it.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from secrets import token_hex

from msgspec import Struct

from protodns.engine.client import ZoneClient
from protodns.model.capabilities import WriteLevel
from protodns.model.names import MAX_NAME, is_within, lineage
from protodns.model.records import Change, RecordSet
from protodns.model.values import txt_from_text
from protodns.operations.doctor import Check, Verdict
from protodns.operations.doctor.scratch import Broken, Interrupted, Scratch, Sets, swap
from protodns.operations.doctor.zones import needed_zones
from protodns.operations.snapshot import ZoneSnapshot
from protodns.planner.diff import misplacement
from protodns.providers.errors import ProviderError, RefusedChange, Unsupported
from protodns.providers.factory import build_provider
from protodns.registry.marker import Marker, marker_record
from protodns.registry.zones import ZoneCatalog

_RACES = 6
_RACE_START_TIMEOUT = 120.0
_TEXT = 'say "grüße"; a\\b (c)'
# Nearly the longest marker. Providers without conditions serve no agent, and so hold no roster.
_LONG = 3900
_LONG_WITHOUT_AGENTS = 400
_ONE_WRITER = "writers can overwrite each other: run no agents on it, and only one controller"
_ALL: tuple[WriteLevel, ...] = ("batch", "set", "none")
_LABEL = "protodns-test-"
_ROOM_FOR_LABELS = len("_protodns.condition.")
_NOT_PROMISED = {
    "set": "this provider writes set by set, so protodns does not assume it",
    "none": "this provider has no conditions, so protodns does not assume it",
}
_NOT_TRIED: Verdict = "skipped", "it was not tried, as plain changes fail"
_NO_PLACE = (
    "no zone that may be written has a place for scratch names; correct the checks above, "
    "or the domain filters"
)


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

    held: Sets = ()
    for what, late, rival in (
        ("creation of a set that had appeared", [version(1)], [version(2)]),
        ("update of a set that had changed", [version(3)], [version(4)]),
        ("deletion of a set that had changed", [], [version(5)]),
        ("update of a set that was gone", [version(6)], []),
    ):
        send = scratch.prepare(swap(held, *late))
        held = scratch.write(held, *rival)
        if send():
            raise Broken(f"it accepted the {what}")
        scratch.expect({scratch.name("stale")}, held, f"after it refused the {what}")
    return "a creation, an update and a deletion are refused once the set has changed"


def _race(scratch: Scratch) -> str:
    decided = 0
    for pair in range(_RACES // 2):
        label = f"race{pair}"
        held: Sets = ()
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
    if send():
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
    if scratch.provider.capabilities.write_level == "set" and overtaken():
        raise Broken("writing a set's own values again did not change its version")

    held = tuple(record for record in found if record.type == "TXT")
    guarded = tuple(record for record in found if record.type != "TXT")
    send = scratch.prepare(swap(held, *held), swap(guarded, scratch.address("guarded", 2)))
    held = scratch.write(held, version(2))
    if send():
        raise Broken("it accepted a write whose condition, an unchanged set, no longer held")
    scratch.expect(names, held + guarded, "after a write whose condition had failed")
    return "an unchanged set works as a condition, and stays as it is"


def _text(scratch: Scratch) -> str:
    record = scratch.record("text", "TXT", txt_from_text(_TEXT))
    held: Sets = ()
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


def run_write_test(
    snapshot: ZoneSnapshot,
    earlier: Sequence[Check],
    stop: threading.Event,
    announce: Callable[[str], None],
) -> Iterator[Check]:
    """Test one zone of each provider and view, since a service's private zones may differ."""
    zones, needed = snapshot.zones, needed_zones(snapshot)
    results = {c.subject: c.result for c in earlier if c.check == "write"}
    # A zone that is known to be writable goes first, and then one that the config needs.
    ranked = sorted(
        (client for client in snapshot.clients if results[str(client.zone)] != "failed"),
        key=lambda c: (results[str(c.zone)] != "ok", c.zone not in needed, c.zone.name),
    )
    label = _LABEL + token_hex(4)
    for provider in zones.providers:
        tested = set()
        for client in ranked:
            zone = client.zone
            if zone.provider != provider or zone.view in tested or stop.is_set():
                continue
            # With conditions, the earlier check is skipped only where it is denied.
            if client.provider.capabilities.compare_and_swap and results[str(zone)] == "skipped":
                continue
            if domain := _scratch_domain(client, zones, label):
                tested.add(zone.view)
                announce(f"{domain} in {zone}")
                yield from _test_zone(client, zones, domain, stop)
        if not (tested or stop.is_set()):
            yield Check("changes", provider, "failed", _NO_PLACE)


def _scratch_domain(client: ZoneClient, zones: ZoneCatalog, label: str) -> str:
    """A new domain, in the cluster's if possible, as permissions may end there."""
    zone, cache, settings = client.zone, client.cache, zones.settings
    filters = (*zones.entries[zone.provider].include_domains, *settings.include_domains)
    for parent in (settings.cluster, *filters, zone.name):
        domain = f"{label}.{parent.lstrip('.')}"
        # The first name in a domain would keep a wildcard above it from answering there.
        hides_wildcard = not cache.at_or_below(parent) and any(
            cache.at(f"*.{above}") for above in lineage(parent)
        )
        if (
            is_within(parent, zone.name)
            and len(domain) + _ROOM_FOR_LABELS <= MAX_NAME
            and zones.matcher.may_touch(zone, domain)
            and zone in zones.match(domain, zone.view)
            and not (hides_wildcard or misplacement(cache, domain, "A"))
        ):
            return domain
    return ""


def _test_zone(
    client: ZoneClient, zones: ZoneCatalog, domain: str, stop: threading.Event
) -> list[Check]:
    zone, subject = client.zone, str(client.zone)
    checks: list[Check] = []
    with closing(build_provider(zones.entries[zone.provider])) as reader:
        scratch = Scratch(zone, domain, client.provider, reader, stop)
        try:
            with suppress(ProviderError):  # The trials report whatever is wrong.
                reader.zones()
            for trial in TRIALS:
                can_write = not checks or checks[0].result != "failed"
                verdict = _run(trial, scratch) if can_write else _NOT_TRIED
                checks.append(Check(trial.check, subject, *verdict))
        finally:
            checks.append(Check("cleanup", subject, *_clean_up(scratch)))
    if old := sorted({r.name for r in client.cache.records() if f".{_LABEL}" in r.name}):
        cause = "another write test is running, or one was killed; if so, delete"
        checks.append(Check("cleanup", subject, "warning", f"{cause} {', '.join(old)}"))
    return checks


def _run(trial: Trial, scratch: Scratch) -> Verdict:
    level = scratch.provider.capabilities.write_level
    if level not in trial.levels:
        return "skipped", _NOT_PROMISED[level]
    scratch.remarks.clear()
    try:
        seen = trial.run(scratch)
    except Interrupted:
        return "skipped", "the test was interrupted"
    except Broken as error:
        return "failed", f"{error}; {trial.advice}"
    except (ProviderError, Unsupported) as error:
        return "failed", f"a request of the test failed: {error}"
    if scratch.remarks:
        return "warning", f"{seen}, but {scratch.remarks[0]}"
    return "ok", seen


def _clean_up(scratch: Scratch) -> Verdict:
    left, cause = scratch.clean_up()
    if left:
        message = f"delete by hand what is left at {', '.join(left)}; the test could not: {cause}"
        return "failed", message
    message = f"nothing is left below {scratch.domain}"
    if lock := scratch.provider.lock_name(scratch.zone):
        message += f"; {lock} stays, as after any write"
    if scratch.has_lost_a_reply:
        message += "; but a write that got no answer may still land, so look again in a minute"
    return "warning" if scratch.has_lost_a_reply else "ok", message
