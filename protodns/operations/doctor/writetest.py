"""`doctor --write-test`: where it writes, and what it reports."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from secrets import token_hex

from protodns.model.names import MAX_NAME, is_within, lineage
from protodns.operations.doctor.check import Check
from protodns.operations.doctor.scratch import Broken, Interrupted, Scratch
from protodns.operations.doctor.trials import TRIALS, Trial
from protodns.operations.doctor.zones import needed_zones, provider_settings
from protodns.operations.snapshot import ZoneSnapshot
from protodns.planner.diff import misplacement
from protodns.providers.errors import ProviderError, Unsupported
from protodns.providers.factory import build_provider
from protodns.runtime.client import ZoneClient
from protodns.zones.catalog import ZoneCatalog

_LABEL = "protodns-test-"
_ROOM_FOR_LABELS = len("_protodns.condition.")
_NOT_PROMISED = {
    "set": "this provider writes set by set, so protodns does not assume it",
    "none": "this provider has no conditions, so protodns does not assume it",
}
_NO_PLACE = (
    "no zone that may be written has a place for scratch names; correct the checks above, "
    "or the domain filters"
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
            is_denied = client.provider.capabilities.compare_and_swap and (
                results[str(zone)] == "skipped"
            )
            if not is_denied and (domain := _scratch_domain(client, zones, label)):
                tested.add(zone.view)
                announce(f"{domain} in {zone}")
                yield from _test_zone(client, zones, domain, stop)
        if not (tested or stop.is_set()):
            yield Check("changes", provider, "failed", _NO_PLACE)


def _scratch_domain(client: ZoneClient, zones: ZoneCatalog, label: str) -> str:
    """A new domain, in the cluster's if possible, as permissions may end there."""
    zone, cache, settings = client.zone, client.cache, zones.settings
    filters = (*provider_settings(zone, zones).include_domains, *settings.include_domains)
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
    with closing(build_provider(provider_settings(zone, zones))) as reader:
        scratch = Scratch(zone, domain, client.provider, reader, stop)
        try:
            with suppress(ProviderError):  # The trials report whatever is wrong.
                reader.zones()
            for trial in TRIALS:
                if checks and checks[0].result == "failed":
                    why = "it was not tried, as plain changes fail"
                    checks.append(Check(trial.check, subject, "skipped", why))
                else:
                    checks.append(_run(trial, scratch))
        finally:
            checks.append(_clean_up(scratch))
    if old := sorted({r.name for r in client.cache.records() if f".{_LABEL}" in r.name}):
        cause = "another write test is running, or one was killed; if so, delete"
        checks.append(Check("cleanup", subject, "warning", f"{cause} {', '.join(old)}"))
    return checks


def _run(trial: Trial, scratch: Scratch) -> Check:
    subject, level = str(scratch.zone), scratch.provider.capabilities.write_level
    if level not in trial.levels:
        return Check(trial.check, subject, "skipped", _NOT_PROMISED[level])
    scratch.remarks.clear()
    try:
        seen = trial.run(scratch)
    except Interrupted:
        return Check(trial.check, subject, "skipped", "the test was interrupted")
    except Broken as error:
        return Check(trial.check, subject, "failed", f"{error}; {trial.advice}")
    except (ProviderError, Unsupported) as error:
        return Check(trial.check, subject, "failed", f"a request of the test failed: {error}")
    if scratch.remarks:
        return Check(trial.check, subject, "warning", f"{seen}, but {scratch.remarks[0]}")
    return Check(trial.check, subject, "ok", seen)


def _clean_up(scratch: Scratch) -> Check:
    subject = str(scratch.zone)
    left, cause = scratch.clean_up()
    if left:
        message = f"delete by hand what is left at {', '.join(left)}; the test could not: {cause}"
        return Check("cleanup", subject, "failed", message)
    message = f"nothing is left below {scratch.domain}"
    if lock := scratch.provider.lock_name(scratch.zone):
        message += f"; {lock} stays, as after any write"
    if scratch.has_lost_a_reply:
        message += "; but a write that got no answer may still land, so look again in a minute"
    return Check("cleanup", subject, "warning" if scratch.has_lost_a_reply else "ok", message)
