"""What will become of the control plane's names once agents run."""

from collections.abc import Iterator

from protodns.agent.agent import Agent
from protodns.agent.identity import Host
from protodns.agent.state import State, state_directory
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.changeset import sets_of
from protodns.model.records import View
from protodns.operations.doctor.check import Check, Result
from protodns.operations.snapshot import ZoneSnapshot
from protodns.registry.ownership import only_placeholders

_KEEP_THE_BALANCER = "set bootstrap.api.publish to false, or declare it in bootstrap.records"


def check_precreated(snapshot: ZoneSnapshot, host: Host | None) -> Iterator[Check]:
    """The three names that kops creates first, with placeholders or as a balancer's aliases."""
    settings = snapshot.zones.settings
    if settings.bootstrap is None:
        return
    names = ControlPlaneNames(settings.cluster)
    kept = names.round_robins(settings.bootstrap.api)
    fixed = {record.name for record in settings.bootstrap.records}
    views: dict[str, View] = {
        names.api_internal: "internal",
        names.api_external: "external",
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
    member = settings.agent.member
    state = State(state_directory(settings.agent.state_dir), settings.cluster, member)
    agent = Agent(settings, state, dry_run=True)
    if agent.run_once():
        message = "an agent here would publish its names, if it may write them (see 'write')"
        yield Check("publish", f"member {member}", "ok", message)
        return
    for cause in [str(problem) for problem in agent.problems()] or [agent.describe()]:
        yield Check("publish", f"member {member}", "failed", f"'agent --once' would fail: {cause}")


def _has_external(settings: Settings, host: Host | None) -> bool:
    agent = settings.agent
    return bool(host.external if host else agent.external_ips or agent.metadata != "none")
