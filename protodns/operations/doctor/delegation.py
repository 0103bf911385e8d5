"""Whether a zone's servers answer, and whether resolvers are led to them."""

from concurrent.futures import ThreadPoolExecutor

from protodns.config.providers import CloudSettings
from protodns.model.names import is_within
from protodns.operations.doctor.check import Check, Result
from protodns.operations.doctor.zones import provider_settings
from protodns.operations.snapshot import ZoneSnapshot
from protodns.providers.errors import ProviderError
from protodns.runtime.client import ZoneClient
from protodns.zones.lookup import NoAnswer, ask_resolver, ask_server, authoritative_servers

_MAX_QUESTIONS_AT_ONCE = 16


def check_delegation(snapshot: ZoneSnapshot) -> list[Check]:
    with ThreadPoolExecutor(_MAX_QUESTIONS_AT_ONCE) as pool:
        checks = [
            pool.submit(check, client, snapshot)
            for client in snapshot.clients
            for check in (_check_servers, _check_referral)
        ]
        return [check.result() for check in checks]


def _check_servers(client: ZoneClient, snapshot: ZoneSnapshot) -> Check:
    zone = client.zone
    if zone.view == "internal" and isinstance(
        provider_settings(zone, snapshot.zones), CloudSettings
    ):
        return Check("servers", str(zone), "skipped", "only its networks' resolvers serve it")
    try:
        servers = authoritative_servers(client.provider, zone)
        for server in servers:
            ask_server(server, zone.name, "SOA")
    except (NoAnswer, ProviderError) as error:
        return Check("servers", str(zone), "warning", f"{error}; check that it serves the zone")
    if not servers:
        return Check("servers", str(zone), "skipped", "none of its NS records resolves from here")
    return Check("servers", str(zone), "ok", f"it is served by {', '.join(map(str, servers))}")


def _check_referral(client: ZoneClient, snapshot: ZoneSnapshot) -> Check:
    result, message = _referral(client, snapshot)
    return Check("delegation", str(client.zone), result, message)


def _referral(client: ZoneClient, snapshot: ZoneSnapshot) -> tuple[Result, str]:
    zone = client.zone
    own = {host for r in client.cache.at(zone.name) if r.type == "NS" for host in r.values}
    # Only delegation leads to a public cloud zone. Other zones may be reached by forwarding.
    public = zone.view == "external" and isinstance(
        provider_settings(zone, snapshot.zones), CloudSettings
    )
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
