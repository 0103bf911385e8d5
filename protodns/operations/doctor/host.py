"""What an agent would publish from this host, and whether its API server answers."""

from collections.abc import Iterator

from protodns.agent.addresses import assigned_addresses
from protodns.agent.identity import Host, find_host
from protodns.agent.suitability import check_providers
from protodns.config.bootstrap import BootstrapSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.home import RosterUnusable, roster_in
from protodns.controlplane.probe import ApiProber
from protodns.model.errors import ProtodnsError
from protodns.operations.doctor.check import Check
from protodns.operations.snapshot import ZoneSnapshot


def check_any_host(settings: Settings) -> Check:
    """For a config that agents share, when this host's member is unknown."""
    try:
        addresses = f"an agent here would publish {', '.join(find_host(settings).internal)}"
    except ProtodnsError as error:
        addresses = str(error)
    fix = "on a control-plane host, give --member to check its slot and its API server"
    return Check("addresses", "this host", "skipped", f"{addresses}; {fix}")


def check_host(snapshot: ZoneSnapshot) -> Iterator[Check]:
    settings = snapshot.zones.settings
    subject = f"member {settings.agent.member}"
    names = ControlPlaneNames(settings.cluster)
    try:
        check_providers(settings)
        host = find_host(settings)
        api = (settings.bootstrap or BootstrapSettings()).api
        prober = ApiProber(api, names.api_internal, host.internal)
    except ProtodnsError as error:
        yield Check("agent", subject, "failed", str(error))
        return
    yield _check_addresses(host, subject)
    yield from _check_slot(snapshot, host, subject)
    if api.health_check == "none":
        yield Check("probe", subject, "skipped", "bootstrap.api.healthCheck is none")
        return
    for address, result in prober.probe(host.internal).items():
        if result.health.serves:
            yield Check("probe", address, "ok", result.detail)
        else:
            fix = "that is normal before the API server first starts; else check bootstrap.api"
            yield Check("probe", address, "warning", f"{result.detail}; {fix}")


def _check_addresses(host: Host, subject: str) -> Check:
    shown = f"internal {', '.join(host.internal)}; external {', '.join(host.external) or 'none'}"
    try:
        assigned = {entry.address for entry in assigned_addresses()}
    except OSError:
        return Check("addresses", subject, "ok", shown)
    if foreign := [address for address in host.internal if address not in assigned]:
        cause = f"no interface here has {foreign[0]}, so check that it leads to this host"
        return Check("addresses", subject, "warning", f"{shown}; {cause}")
    return Check("addresses", subject, "ok", shown)


def _check_slot(snapshot: ZoneSnapshot, host: Host, subject: str) -> Iterator[Check]:
    settings = snapshot.zones.settings
    name = ControlPlaneNames(settings.cluster).roster
    home = snapshot.zones.matcher.first_zone(name)
    for client in (client for client in snapshot.clients if client.zone == home):
        try:
            slot = roster_in(client.cache.state(name), client.zone, settings).slot(host.member)
        except RosterUnusable as error:
            yield Check("slot", subject, "failed", str(error))
            return
        if slot is None:
            yield Check("slot", subject, "ok", "no host has taken it yet")
        elif not slot.has_any(host.internal):
            cause = f"{', '.join(slot.addresses)} holds it, and a new agent here would replace it"
            yield Check("slot", subject, "warning", cause)
        elif slot.drained:
            yield Check("slot", subject, "warning", "it is drained; see 'protodns drain --undo'")
        else:
            yield Check("slot", subject, "ok", f"this host holds it, at epoch {slot.epoch}")
