"""What each member's agent and API server say, beside what the zones do."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from protodns.agent.addresses import is_loopback
from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.values import parse_ip
from protodns.operations.status import AgentStatus, MemberSlot, Status
from protodns.service.health import Health, ProbeResult
from protodns.service.http import Url, describe, exchange
from protodns.service.monitor import parse_listen
from protodns.service.probes import ApiProber

_DEADLINE = 3.0  # for one address
_MAX_AT_ONCE = 16
_READ_LOG = "read 'journalctl -u protodns-agent' there"
_SAMPLE = re.compile(r"^protodns_(\w+)(?:\{(.*)\})? ([0-9.]+(?:e\+[0-9]{1,2})?)$", re.MULTILINE)


def agent_port(settings: Settings) -> int:
    host, port = parse_listen(settings.agent.listen) if settings.agent.listen else ("", 0)
    address = parse_ip(host)
    if not port or host == "localhost" or (address and is_loopback(address)):
        raise InvalidInput(
            "--live asks each agent at its member's address, so agent.listen must serve there; "
            "set it to :PORT, such as :7954, on every host and in this config"
        )
    return port


def add_live(status: Status, settings: Settings, port: int) -> bool:
    """Ask the members' hosts. Returns whether all members are in order."""
    api = (settings.bootstrap or BootstrapSettings()).api
    held = [slot for slot in status.members if slot.addresses and slot.state != "former"]
    prober = ApiProber(api, ControlPlaneNames(settings.cluster, settings.bootstrap).api_internal)
    with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
        probing = pool.submit(prober.probe, [a for slot in held for a in slot.addresses])
        agents = dict(zip(held, pool.map(lambda s: _ask_host(s, port), held), strict=True))
        probes = probing.result()
    problems = []
    for index, slot in enumerate(status.members):
        if slot not in agents:
            continue
        agent, probe = agents[slot], _best([probes[address] for address in slot.addresses])
        problems += _problems(slot, agent, probe, status.generation)
        state = slot.state
        if state == "active" and not agent.ready:
            state = "unready" if agent.answers else "unreachable"
        health = "unchecked" if api.health_check == "none" else probe.health.value
        status.members[index] = replace(slot, state=state, agent=agent, api_server=health)
    status.problems += problems
    states = {slot.state for slot in status.members} - {"former"}
    return bool(states) and states <= {"active", "drained"} and not problems


def _best(results: list[ProbeResult]) -> ProbeResult:
    return min(results, key=lambda one: (not one.health.serves, one.health is not Health.READY))


def _ask_host(slot: MemberSlot, port: int) -> AgentStatus:
    failures = []
    for address in slot.addresses:
        url = Url(False, address, port, "/metrics")
        try:
            return _ask_agent(url)
        except OSError as error:
            failures.append(f"{url.authority}: {describe(error)}")
    return AgentStatus(answers=False, error="; ".join(failures))


def _ask_agent(url: Url) -> AgentStatus:
    """Every release serves these two pages."""
    deadline = time.monotonic() + _DEADLINE
    _, page = exchange("GET", url, deadline)
    samples = _SAMPLE.findall(page.decode(errors="replace"))
    values = {name: value.partition(".")[0] for name, _, value in samples}
    labels = {name: text for name, text, _ in samples}
    version = re.search(r'version="([^"]*)"', labels.get("build_info", ""))
    if version is None or "leader" in values:
        raise ConnectionAbortedError("what answers there is no protodns agent")
    generation = next((value for name, _, value in samples if name == "config_generation"), "")
    try:
        number = int(float(generation))
    except (ValueError, OverflowError):
        number = None
    return AgentStatus(
        answers=True,
        ready=exchange("GET", replace(url, path="/readyz"), deadline)[0] == 200,
        version=version[1],
        generation=number,
        reload_failed=values.get("config_reload_failed") == "1",
        problems=tuple(
            text.removeprefix("reason=").strip('"')
            for name, text, value in samples
            if name == "problems" and value != "0.0"
        ),
    )


def _problems(
    slot: MemberSlot, agent: AgentStatus, probe: ProbeResult, generation: int | None
) -> list[Problem]:
    found = []
    if not agent.answers:
        fix = "start it, or check its agent.listen and the firewall"
        found.append((Reason.CANNOT_PROBE, f"its agent does not answer ({agent.error}); {fix}"))
    elif not agent.ready:
        reasons = f" and reports {', '.join(agent.problems)}" if agent.problems else ""
        found.append((Reason.CANNOT_PROBE, f"its agent is not ready{reasons}; {_READ_LOG}"))
    if agent.reload_failed:
        found.append((Reason.CONFIG_DIFFERS, f"its agent refused its new config; {_READ_LOG}"))
    if None not in (agent.generation, generation) and agent.generation != generation:
        message = (
            f"its agent runs generation {agent.generation} of the config, and the zone has "
            f"{generation}; give it the newest config, and reload it"
        )
        found.append((Reason.CONFIG_DIFFERS, message))
    elif Reason.CONFIG_DIFFERS in agent.problems:
        message = f"its agent's config differs from the one in force; {_READ_LOG}"
        found.append((Reason.CONFIG_DIFFERS, message))
    if not probe.health.serves and slot.state != "drained":
        message = f"its API server fails the probe ({probe.detail}); check it, and bootstrap.api"
        found.append((Reason.CANNOT_PROBE, message))
    return [Problem(f"member {slot.member}", reason, message) for reason, message in found]
