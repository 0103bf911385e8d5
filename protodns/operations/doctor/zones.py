"""Whether each zone can be read, written and resolved, and the least permissions for that."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

from msgspec import Struct

from protodns.config.providers import CloudSettings
from protodns.engine.client import ZoneClient, cluster_record_names
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.zonespec import parse_zone_spec
from protodns.operations.doctor import Check, Result, Verdict
from protodns.operations.snapshot import ZoneSnapshot
from protodns.operations.status import owners_of
from protodns.planner.diff import misplacement
from protodns.providers.errors import Conflict, Denied, ProviderError, Rejected
from protodns.registry.lookup import NoAnswer, ask_resolver, ask_servers
from protodns.registry.marker import MARKER_TTL, PLAIN_PREFIX
from protodns.registry.zones import ZoneCatalog, is_required

# Enough for all zones at once, so that silent servers cost one timeout.
_MAX_QUESTIONS_AT_ONCE = 1000
_QUOTA_WARNING = 0.8
_NOT_NEEDED = "it is denied, and the config does not need it; 'protodns plan' shows if objects do"


class Policy(Struct, frozen=True):
    provider: str
    type: str
    # What `aws iam create-policy --policy-document` or `gcloud iam roles create --file` takes.
    policy: dict[str, object]


def least_policies(snapshot: ZoneSnapshot) -> Iterator[Policy]:
    zones, needed = snapshot.zones, needed_zones(snapshot)
    for entry in zones.settings.providers:
        pins = [spec for spec in map(parse_zone_spec, entry.zones) if spec.pins]
        ids = {pin.id for pin in pins}
        if zones.is_whole(entry.name):
            # Where the config names no zone, objects may want any that the credentials reach.
            chosen = needed if pins else set(zones.matcher.zones).difference(snapshot.denied)
            ids = {zone.id for zone in chosen if zone.provider == entry.name}
        elif "" in ids:
            ids = set()  # Some ids are unknown, as they are before the first policy is granted.
        if policy := entry.least_permissions(ids):
            yield Policy(entry.name, entry.type, policy)


def check_delegation(snapshot: ZoneSnapshot) -> list[Check]:
    with ThreadPoolExecutor(_MAX_QUESTIONS_AT_ONCE) as pool:
        asked = [
            (check, str(client.zone), pool.submit(judge, client, snapshot))
            for client in snapshot.clients
            for check, judge in (("servers", _servers), ("delegation", _referral))
        ]
        return [Check(check, zone, *verdict.result()) for check, zone, verdict in asked]


def _servers(client: ZoneClient, snapshot: ZoneSnapshot) -> Verdict:
    zone = client.zone
    if zone.view == "internal" and _is_in_cloud(zone, snapshot):
        return "skipped", "only its networks' resolvers serve it"
    try:
        answers = ask_servers(client.provider, zone, zone.name, ["SOA"])
    except ProviderError as error:
        return "warning", f"{error}; check that it serves the zone"
    if silence := next((one for one in answers.values() if isinstance(one, NoAnswer)), None):
        return "warning", f"{silence}; check that it serves the zone"
    if not answers:
        return "skipped", "none of its NS records resolves from here"
    return "ok", f"it is served by {', '.join(server for server, _ in answers)}"


def _is_in_cloud(zone: Zone, snapshot: ZoneSnapshot) -> bool:
    return isinstance(snapshot.zones.entries[zone.provider], CloudSettings)


def _referral(client: ZoneClient, snapshot: ZoneSnapshot) -> Verdict:
    zone = client.zone
    own = {host for r in client.cache.at(zone.name) if r.type == "NS" for host in r.values}
    # Only delegation leads to a public cloud zone. Other zones may be reached by forwarding.
    public = zone.view == "external" and _is_in_cloud(zone, snapshot)
    severity: Result = "failed" if public else "warning"
    fix = f"give {zone.name} NS records for {', '.join(sorted(own)) or 'its servers'}"
    above = [
        other
        for other in snapshot.clients
        if other.zone.view == zone.view == "external"
        and other.zone.name != zone.name
        and is_within(zone.name, other.zone.name)
    ]
    if own and above:
        parent = max(above, key=lambda other: len(other.zone.name))
        cut = parent.cache.delegation(zone.name)
        if cut is None or (cut.name == zone.name and own.isdisjoint(cut.values)):
            return severity, f"{parent.zone} does not delegate to it; {fix} there"
    try:
        if zone.view == "internal" or not own:
            if ask_resolver(zone.name, "SOA").values:
                return "ok", "this host's resolver knows a zone of this name"
            return "warning", "this host's resolver does not know it; the cluster's hosts need it"
        seen = set(ask_resolver(zone.name, "NS").values)
    except NoAnswer as error:
        return "skipped", str(error)
    if not own.isdisjoint(seen):
        return "ok", "this host's resolver is led to its servers"
    # From inside a network, a private zone of the same name hides the public one.
    where = f"is led to {', '.join(sorted(seen))}" if seen else "finds no such zone"
    return "warning", f"this host's resolver {where}; unless it sees another view, {fix} above it"


def check_zones(snapshot: ZoneSnapshot) -> Iterator[Check]:
    zones = snapshot.zones
    for problem in snapshot.problems:
        result: Result = "warning" if problem.reason is Reason.UNDELEGATED_ZONE else "failed"
        yield Check("zones", problem.source, result, problem.message)
    for name in zones.providers:
        if not zones.problems_of(name) and all(z.provider != name for z in zones.matcher.zones):
            fix = "create one, or check the credentials' account and the provider's 'visibility'"
            yield Check("zones", name, "failed", f"it lists no zone; {fix}")
    for zone in snapshot.denied:
        yield Check("read", str(zone), "skipped", _NOT_NEEDED)
    needed = needed_zones(snapshot)
    working = {zone.provider for zone in needed}
    for client in snapshot.clients:
        count = len(client.cache)
        yield Check("read", str(client.zone), "ok", f"it can be read; record sets: {count:,}")
        is_optional = client.zone not in needed and client.zone.provider in working
        yield Check("write", str(client.zone), *_writing(client, zones, is_optional=is_optional))
        if verdict := _quota(client):
            yield Check("quota", str(client.zone), *verdict)
    if zones.settings.bootstrap and not snapshot.failed:
        yield from _check_control_plane(snapshot)


def needed_zones(snapshot: ZoneSnapshot) -> set[Zone]:
    """Those that the config needs, and those in which this owner has names."""
    zones = snapshot.zones
    return {zone for zone in zones.matcher.zones if is_required(zones, zone)} | {
        client.zone
        for client in snapshot.clients
        if any(
            zones.settings.owner in owners_of(client.cache.states(name))
            for name in client.cache.marked_names()
        )
    }


def _writing(client: ZoneClient, zones: ZoneCatalog, *, is_optional: bool) -> Verdict:
    """Try to delete a record that does not exist. A conflict proves that we may write."""
    zone, entry = client.zone, zones.entries[client.zone.provider]
    if directory := entry.storage_directory():
        nearest = next(filter(os.path.exists, (Path(directory), *Path(directory).parents)))
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            return "ok", f"this user may write in {nearest}"
        fix = "run as the user that protodns runs as, or set 'directory' to one that it may write"
        return "failed", f"this user may not write in {nearest}; {fix}"
    if not client.provider.capabilities.compare_and_swap:
        return "skipped", "this provider can be tried only by a real write; add --write-test"
    filters = (zones.settings.cluster, *entry.include_domains, *zones.settings.include_domains)
    domain = next((name for name in filters if is_within(name, zone.name)), zone.name)
    names = {f"doctor-{token_hex(4)}.{domain}": "a trial that changes nothing failed"}
    for record in cluster_record_names(client, zones.matcher)[-1:]:
        names[record] = (
            "a controller cannot record its cluster; allow TXT at this name, or keep "
            "includeDomains to the domains that it may write"
        )
    try:
        for name in names:
            absent = RecordSet(PLAIN_PREFIX + name, "TXT", MARKER_TTL, ('"x"',))
            trial = partial(client.provider.apply, zone, [Change(absent.name, (absent,), ())])
            with suppress(Conflict):
                zones.read(zone.provider, "apply", trial)
    except Rejected as error:
        return "warning", f"{names[name]}: {error}"
    except ProviderError as error:
        if is_optional and isinstance(error, Denied):
            return "skipped", _NOT_NEEDED
        return "failed", str(error)
    return "ok", "the credentials may change it"


def _quota(client: ZoneClient) -> Verdict | None:
    try:
        usage = client.provider.usage(client.zone)
    except ProviderError as error:
        return "warning", f"its quota cannot be read: {error}"
    if usage:
        count, quota = usage.records, usage.quota
        batch = f"its plan takes {usage.batch_size:,} operations in a batch"
        if quota is None:
            held = f"it holds {count:,} records, and only its account has a quota"
            return "skipped", f"{held}; {batch}"
        used = f"it holds {count:,} of its {quota:,} records, and {batch}"
        fix = "each value and each marker is a record, so remove some or move to a larger plan"
    elif quota := client.provider.capabilities.zone_quota:
        count = len(client.cache)
        used = f"it holds {count:,} of the {quota:,} record sets of the default quota"
        fix = "each name takes one more for its marker, so have the quota raised if it has not been"
    else:
        return None
    return ("ok", used) if count < _QUOTA_WARNING * quota else ("warning", f"{used}; {fix}")


def _check_control_plane(snapshot: ZoneSnapshot) -> Iterator[Check]:
    name = snapshot.settings.names.api_internal
    clients = snapshot.clients_for(name, "internal")
    if not clients:
        fix = "check 'cluster', the providers' 'zones', the domain filters and strictViews"
        yield Check("names", name, "failed", f"no zone can hold the control plane's names; {fix}")
    for client in clients:
        if refusal := misplacement(client.cache, name, "A"):
            yield Check("names", name, "failed", f"it {refusal.message}")
        else:
            yield Check("names", name, "ok", f"the control plane's names go to {client.zone}")
