"""Whether this host can run an agent, and what will become of the control plane's names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from protodns.agent.addresses import assigned_addresses
from protodns.agent.agent import Agent
from protodns.agent.identity import Host, check_providers, find_host, host_option, label_of
from protodns.agent.role import FENCED
from protodns.agent.state import state_of
from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames
from protodns.config.settings import Settings
from protodns.engine.controlplane.amendment import RosterUnusable, roster_in
from protodns.model.errors import ProtodnsError
from protodns.model.records import View
from protodns.operations.doctor.certificates import check_certificate_file, check_running_peers
from protodns.operations.doctor.check import Check, Result
from protodns.operations.snapshot import ZoneSnapshot
from protodns.planner.controlplane.changeset import sets_of
from protodns.planner.controlplane.roster import Roster
from protodns.registry.ownership import only_placeholders
from protodns.service.probes import ApiProber

_KEEP_THE_BALANCER = "set bootstrap.api.publish to false, or declare it in bootstrap.records"


def check_precreated(snapshot: ZoneSnapshot, host: Host | None) -> Iterator[Check]:
    """The three names that kops creates first, with placeholders or as a balancer's aliases."""
    settings = snapshot.zones.settings
    if settings.bootstrap is None:
        return
    names = ControlPlaneNames(settings.cluster, settings.bootstrap)
    kept = names.round_robins(settings.bootstrap.api)
    fixed = {record.name for record in settings.bootstrap.records}
    views: dict[str, View] = {
        names.api_external: "external",
        names.api_internal: "internal",
        names.kops_controller: "internal",
    }
    for name, view in views.items():
        zones = () if name in fixed else snapshot.zones.match(name, view)
        has_address = view == "internal" or _has_external(settings, host)
        for client in (client for client in snapshot.clients if client.zone in zones):
            current = client.cache.state(name)
            sets = [] if current.marker_set else sets_of(current)
            target = next((r.values[0] for r in sets if r.alias or r.type == "CNAME"), None)
            # This host's flags are unknown without its member, and may give an external address.
            result: Result = "failed" if has_address or host or name not in kept else "warning"
            if target and name in kept and has_address:
                message = f"it leads to {target}, which agents do not replace; {_KEEP_THE_BALANCER}"
                yield Check("kops", name, "failed", message)
            elif sets and only_placeholders(sets) and not (name in kept and has_address):
                fix = "set bootstrap.api.publish"
                if name in kept:
                    fix = "give the hosts external addresses (agent.metadata or agent.externalIps)"
                elif name == names.kops_controller:
                    fix = "no worker can join until it does, so set bootstrap.api.kopsController"
                message = f"no agent would replace kops' placeholder; {fix}"
                yield Check("kops", name, result, f"{message}, or declare it in bootstrap.records")


def check_publishing(settings: Settings) -> Iterator[Check]:
    """A dry run of the agent, which meets whatever `agent --once` would."""
    agent = Agent(settings, state_of(settings), dry_run=True)
    if agent.run_once():
        message = "an agent here would publish its names, if it may write them (see 'write')"
        yield Check("publish", label_of(settings), "ok", message)
        return
    for cause in [str(problem) for problem in agent.problems()] or [agent.describe()]:
        yield Check("publish", label_of(settings), "failed", f"'agent --once' would fail: {cause}")


def _has_external(settings: Settings, host: Host | None) -> bool:
    agent = settings.agent
    return bool(host.external if host else agent.external_ips or agent.metadata != "none")


def check_any_host(snapshot: ZoneSnapshot) -> Iterator[Check]:
    """For a config that agents share, when this host's member is unknown."""
    settings = snapshot.zones.settings
    try:
        addresses = f"an agent here would publish {', '.join(find_host(settings).internal)}"
    except ProtodnsError as error:
        addresses = str(error)
    fix = f"on a control-plane host, give {host_option(settings)} to check its slot and its probe"
    yield Check("addresses", "this host", "skipped", f"{addresses}; {fix}")
    yield from check_precreated(snapshot, None)
    yield from _check_peers(snapshot)


def check_host(snapshot: ZoneSnapshot, peer_certificate: Path | None) -> Iterator[Check]:
    settings = snapshot.zones.settings
    subject = label_of(settings)
    names = ControlPlaneNames(settings.cluster, settings.bootstrap)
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
    yield from check_precreated(snapshot, host)
    if peer_certificate:
        yield from check_certificate_file(peer_certificate, host.internal)
    else:
        yield from _check_peers(snapshot)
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
    try:
        roster = _roster(snapshot)
    except RosterUnusable as error:
        yield Check("slot", subject, "failed", str(error))
        return
    if roster is None:
        return
    member = snapshot.zones.settings.agent.member
    slot = roster.slot(member) if member else roster.slot_at(host.internal)
    if roster.is_fenced(host.internal):
        yield Check("slot", subject, "failed", FENCED)
    elif slot is None:
        yield Check("slot", subject, "ok", "no host has taken it yet")
    elif not slot.has_any(host.internal):
        cause = f"{', '.join(slot.addresses)} holds it, and a new agent here would try to take it"
        yield Check("slot", subject, "warning", cause)
    elif slot.drained:
        yield Check("slot", subject, "warning", "it is drained; see 'protodns drain --undo'")
    else:
        yield Check("slot", subject, "ok", f"this host holds it, at epoch {slot.epoch}")


def _check_peers(snapshot: ZoneSnapshot) -> list[Check]:
    settings = snapshot.zones.settings
    with suppress(RosterUnusable):  # The slot's check, and `status`, report that.
        if (roster := _roster(snapshot)) and roster.etcd:
            # The config's own entries have the client certificates.
            own = {e.name: e for e in (settings.bootstrap or BootstrapSettings()).etcd or ()}
            clusters = tuple(own.get(etcd.name, etcd) for etcd in roster.etcd.clusters)
            return check_running_peers(
                roster, clusters, ControlPlaneNames(settings.cluster, settings.bootstrap)
            )
    return []


def _roster(snapshot: ZoneSnapshot) -> Roster | None:
    """None if its zone was not read."""
    settings = snapshot.zones.settings
    name = ControlPlaneNames(settings.cluster).roster
    home = snapshot.zones.matcher.first_zone(name)
    client = next((client for client in snapshot.clients if client.zone == home), None)
    return roster_in(client.cache.state(name), client.zone, settings) if client else None
