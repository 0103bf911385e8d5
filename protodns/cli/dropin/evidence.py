"""What the cluster's permissions and the zones tell of the external-dns that ran before."""

import logging
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from protodns.cli.dropin.external_dns import allowed_by, drop_in_settings
from protodns.cli.dropin.flags import Flags
from protodns.cli.dropin.flagtable import (
    ALPHA_PREFIX,
    LAST_WITH_ALPHA_PREFIX,
    LAST_WITH_CNAME_MARKERS,
    LAST_WITH_ENDPOINTS,
    LAST_WITH_IPV4_ALIASES,
    LAST_WITH_UNTYPED_MARKERS,
    PREFIX,
    RELEASE_VARIABLE,
    Releases,
)
from protodns.config.settings import Settings
from protodns.controller.kube.client import Client, Resource
from protodns.controller.once import read_cluster
from protodns.model.errors import ProtodnsError
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.operations.doctor.rbac import may_list
from protodns.operations.pending import DryRun, Values
from protodns.operations.snapshot import read_zones
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import is_typed_name, location
from protodns.registry.ownership import is_marker_set

# The published names that some settings would not leave as they are, and what they would ask there.
Misfits = dict[str, tuple[Values, ...]]


def infer(releases: Releases, client: Client, flags: Flags) -> Releases:
    """Raises if the evidence cannot be had: a guess could change answers."""
    settings, _ = drop_in_settings(flags, releases)
    if releases.first < releases.last:
        releases = _by_permissions(releases, client, settings)
    if releases.first < releases.last and settings.registry.external_dns.write:
        snapshot = read_zones(settings)
        if snapshot.failed and not snapshot.clients:
            causes = "; ".join(map(str, snapshot.problems[:3]))
            raise ProtodnsError(f"no zone can be read yet: {causes}")
        releases = by_markers(releases, (zone.cache for zone in snapshot.clients), settings.owner)
    if releases.prefix or flags.text("annotation-prefix"):
        return releases
    return _by_answers(releases, client, flags)


def _by_permissions(releases: Releases, client: Client, settings: Settings) -> Releases:
    """Its Service source cannot start without one of these kinds."""
    if "service" not in settings.controller.sources:
        return releases
    namespace = (settings.controller.namespaces or ("",))[0]
    old = may_list(client, Resource("", "v1", "endpoints", namespace))
    new = may_list(client, Resource("discovery.k8s.io", "v1", "endpointslices", namespace))
    return releases if old == new else releases.judged("its RBAC", LAST_WITH_ENDPOINTS, has_it=old)


def _by_answers(releases: Releases, client: Client, flags: Flags) -> Releases:
    """The prefix whose annotations the zones follow. Leftovers under the other must not count."""
    judged = partial(releases.judged, "its records", LAST_WITH_ALPHA_PREFIX)
    old = replace(judged(has_it=True), prefix=ALPHA_PREFIX)
    new = replace(judged(has_it=False), prefix=PREFIX)
    by_old, by_new = _misfits(old, client, flags), _misfits(new, client, flags)
    if by_old == by_new:
        return releases
    old_fits, new_fits = _fits_as_well(by_old, by_new), _fits_as_well(by_new, by_old)
    if old_fits != new_fits:
        return old if old_fits else new
    if old_fits and allowed_by(flags).last <= LAST_WITH_ALPHA_PREFIX:
        return old  # The names change either way, and no newer release takes these flags.
    if not old_fits:  # Each explains some names, as after a run that has read both.
        by_both = _misfits(releases, client, flags)
        if _fits_as_well(by_both, by_old) and _fits_as_well(by_both, by_new):
            return releases
    name = min(name for name in by_old | by_new if by_old.get(name) != by_new.get(name))
    raise ProtodnsError(
        f"the answer for {name} depends on the release of external-dns, which the zones do not "
        f"show, so nothing is written; name it, as in {RELEASE_VARIABLE}=0.{LAST_WITH_ALPHA_PREFIX}"
    )


def _misfits(releases: Releases, client: Client, flags: Flags) -> Misfits:
    settings, _ = drop_in_settings(flags, releases)
    logging.disable(logging.WARNING)  # It would tell of changes and problems that are only tried.
    try:
        dry_run = DryRun(read_cluster(client, settings), settings)
    finally:
        logging.disable(logging.NOTSET)
    dry_run.zones.close()
    pending = dry_run.pending()
    outages = [problem for problem in pending.problems if problem.reason is Reason.PROVIDER_ERROR]
    if outages and not dry_run.listed:
        raise ProtodnsError(f"no zone can be read yet: {outages[0]}")
    kept: Misfits = {p.name: () for p in pending.problems if p.reason is Reason.KEPT_LAST_GOOD}
    if not settings.registry.markers:  # Any name may then be ours.
        names = (
            record.name
            for cache in dry_run.listed
            for record in cache.records()
            if not is_marker_set(record)
        )
        kept |= {name: () for name in names if not dry_run.desired(name)}
    changes = (*pending.changes, *pending.held)
    return kept | {one.name: one.new for one in changes if one.action in ("update", "delete")}


def _fits_as_well(one: Misfits, other: Misfits) -> bool:
    """To change a name fits worse than to leave it, and not to ask for it fits worst."""
    return all(name in other and (values or not other[name]) for name, values in one.items())


def by_markers(releases: Releases, zones: Iterable[ZoneCache], owner: str) -> Releases:
    """A newer release leaves an older one's markers behind, so its own traces count first."""
    traces = {trace for cache in zones for trace in _traces(cache, owner)}
    for is_older, last_with in sorted(traces):
        releases = releases.judged("its markers", last_with, has_it=is_older)
    if releases.last <= LAST_WITH_UNTYPED_MARKERS:
        # Nothing more tells these releases apart, and the oldest writes the least.
        return releases.narrowed("its markers", last=releases.first)
    return releases


def _traces(cache: ZoneCache, owner: str) -> Iterable[tuple[bool, int]]:
    """Whether a name is marked in an older way, and the last release that marked it so."""
    layout = cache.layout
    has_untyped_form = "%{record_type}" not in layout.txt_prefix + layout.txt_suffix
    for record in cache.records():
        if record.type != "A" or is_typed_name(record.name):
            continue
        state = cache.state(record.name, record.set_identifier)
        marked = {found.record.name for found in state.external if found.owner == owner}
        if not marked:
            continue
        untyped = location(record.name, "", layout)
        if has_untyped_form and is_within(untyped, cache.zone.name):
            yield untyped in marked, LAST_WITH_UNTYPED_MARKERS
        if record.alias:
            for kind in ("A", "CNAME"):
                if location(record.name, kind, layout) in marked:
                    yield kind == "CNAME", LAST_WITH_CNAME_MARKERS
            if location(record.name, "AAAA", layout) in marked:
                yield False, LAST_WITH_IPV4_ALIASES
            elif not is_within(record.values[0], cache.zone.name) and not any(
                other.type == "AAAA" for other in state.records
            ):
                yield True, LAST_WITH_IPV4_ALIASES
