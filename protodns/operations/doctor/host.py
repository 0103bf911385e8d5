"""Whether this host can run an agent, and what will become of the control plane's names."""

import ipaddress
import re
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from protodns.agent.addresses import assigned_addresses
from protodns.agent.agent import Agent
from protodns.agent.identity import Host, check_providers, find_host, host_option, label_of
from protodns.agent.state import state_of
from protodns.agent.writer import FENCED
from protodns.config.bootstrap import EtcdCluster
from protodns.config.files import read_text
from protodns.config.settings import Settings
from protodns.engine.controlplane.amendment import RosterUnusable, roster_in
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.records import View
from protodns.operations.doctor import Check, Result, Verdict
from protodns.operations.snapshot import ZoneSnapshot
from protodns.planner.controlplane.changeset import sets_of
from protodns.planner.controlplane.roster import Roster
from protodns.registry.lookup import NoAnswer, ask_resolver
from protodns.registry.ownership import only_placeholders
from protodns.service.http import MAX_PEM_BYTES, alternative_names, connect, describe, tls_context
from protodns.service.probes import ApiCheck, probe_all

_DEADLINE = 2.0
_MAX_AT_ONCE = 16
_PEM = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_KEEP_THE_BALANCER = "set bootstrap.api.publish to false, or declare it in bootstrap.records"


def _check_precreated(snapshot: ZoneSnapshot, host: Host | None) -> Iterator[Check]:
    """The three names that kops creates first, with placeholders or as a balancer's aliases."""
    settings = snapshot.settings
    if settings.bootstrap is None:
        return
    names = settings.names
    kept = names.round_robins
    fixed = {record.name for record in settings.bootstrap.records}
    agent = settings.agent
    has_external = host.external if host else agent.external_ips or agent.metadata != "none"
    views: dict[str, View] = {
        names.api_external: "external",
        names.api_internal: "internal",
        names.kops_controller: "internal",
    }
    for name, view in views.items():
        has_address = view == "internal" or has_external
        for client in () if name in fixed else snapshot.clients_for(name, view):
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


def check_any_host(snapshot: ZoneSnapshot) -> Iterator[Check]:
    """For a config that agents share, when this host's member is unknown."""
    settings = snapshot.settings
    if settings.bootstrap is None:
        return
    try:
        addresses = f"an agent here would publish {', '.join(find_host(settings).internal)}"
    except ProtodnsError as error:
        addresses = str(error)
    fix = f"on a control-plane host, give {host_option(settings)} to check its slot and its probe"
    yield Check("addresses", "this host", "skipped", f"{addresses}; {fix}")
    yield from _check_precreated(snapshot, None)
    yield from _check_peers(snapshot)


def check_host(snapshot: ZoneSnapshot, peer_certificate: Path | None) -> Iterator[Check]:
    settings = snapshot.settings
    subject = label_of(settings)
    try:
        check_providers(settings)
        host = find_host(settings)
        api = settings.control_plane.api
        check = ApiCheck(api, settings.names.api_internal, host.internal)
    except ProtodnsError as error:
        yield Check("agent", subject, "failed", str(error))
        return
    yield Check("addresses", subject, *_judge_addresses(host))
    try:
        if roster := _roster(snapshot):
            yield Check("slot", subject, *_judge_slot(roster, settings.agent.member, host))
    except RosterUnusable as error:
        yield Check("slot", subject, "failed", str(error))
    yield from _check_precreated(snapshot, host)
    if peer_certificate:
        yield from _check_certificate_file(peer_certificate, host.internal)
    else:
        yield from _check_peers(snapshot)
    if api.health_check == "none":
        yield Check("probe", subject, "skipped", "bootstrap.api.healthCheck is none")
        return
    for address, result in probe_all(host.internal, check).items():
        if result.health.serves:
            yield Check("probe", address, "ok", result.detail)
        else:
            fix = "that is normal before the API server first starts; else check bootstrap.api"
            yield Check("probe", address, "warning", f"{result.detail}; {fix}")


def _judge_addresses(host: Host) -> Verdict:
    shown = f"internal {', '.join(host.internal)}; external {', '.join(host.external) or 'none'}"
    with suppress(OSError):
        assigned = {entry.address for entry in assigned_addresses()}
        if foreign := [address for address in host.internal if address not in assigned]:
            cause = f"no interface here has {foreign[0]}, so check that it leads to this host"
            return "warning", f"{shown}; {cause}"
    return "ok", shown


def _judge_slot(roster: Roster, member: str, host: Host) -> Verdict:
    slot = roster.slot(member) if member else roster.slot_at(host.internal)
    if roster.is_fenced(host.internal):
        return "failed", FENCED
    if slot is None:
        return "ok", "no host has taken it yet"
    if not slot.has_any(host.internal):
        holder = ", ".join(slot.addresses)
        return "warning", f"{holder} holds it, and a new agent here would try to take it"
    if slot.drained:
        return "warning", "it is drained; see 'protodns drain --undo'"
    return "ok", f"this host holds it, at epoch {slot.epoch}"


def _roster(snapshot: ZoneSnapshot) -> Roster | None:
    """None if its zone was not read."""
    return roster_in(home.cache, snapshot.settings) if (home := snapshot.home) else None


def _check_certificate_file(path: Path, addresses: tuple[str, ...]) -> list[Check]:
    """For the certificate of this host, whose etcd need not run yet."""
    pem = _PEM.search(read_text(path, MAX_PEM_BYTES))
    try:
        certificate = ssl.PEM_cert_to_DER_cert(pem[0] if pem else "")
    except ValueError:
        raise InvalidInput(f"{path} holds no certificate; give etcd's peer one, as PEM") from None
    with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
        verdicts = pool.map(lambda address: _judge_certificate(certificate, address), addresses)
        return [Check("etcd", str(path), *verdict) for verdict in verdicts]


def _check_peers(snapshot: ZoneSnapshot) -> list[Check]:
    """For the certificates that the members show at their peer ports."""
    try:
        roster = _roster(snapshot)
    except RosterUnusable:
        return []  # The slot's check, and `status`, report that.
    if not (roster and roster.etcd):
        return []
    # The config's own entries have the client certificates.
    own = {e.name: e for e in snapshot.settings.control_plane.etcd or ()}
    with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
        asked = [
            (etcd, slot.member, pool.submit(_try_peer, etcd, slot.addresses[0]))
            for etcd in (own.get(declared.name, declared) for declared in roster.etcd.clusters)
            for slot in roster.slots
            if etcd.tls and slot.addresses and slot.member in (etcd.members or [slot.member])
        ]
    name_of = snapshot.settings.names.member
    return [Check("etcd", name_of(e, m), *found.result()) for e, m, found in asked]


def _try_peer(etcd: EtcdCluster, address: str) -> Verdict:
    try:
        # Nothing is sent after the handshake, so the server need not be trusted.
        context = tls_context("", etcd.cert_file, etcd.key_file)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        plain = connect(address, etcd.ports[1], time.monotonic() + _DEADLINE)
        with plain, context.wrap_socket(plain) as secured:
            return _judge_certificate(secured.getpeercert(binary_form=True) or b"", address)
    except (OSError, InvalidInput) as error:
        cause = describe(error) if isinstance(error, OSError) else error
        fix = "on its host, give the file with --etcd-peer-cert"
        return "skipped", f"its peer certificate cannot be fetched ({cause}); {fix}"


def _judge_certificate(certificate: bytes, address: str) -> Verdict:
    """etcd checks a connecting peer's address by an IP SAN, or by resolving a DNS SAN.

    For a wildcard SAN it needs the address's PTR record, and protodns publishes none.
    """
    ip, (hosts, addresses) = ipaddress.ip_address(address), alternative_names(certificate)
    wildcards = [host for host in hosts if host.startswith("*.")]
    if ip.packed in addresses or not wildcards:
        return "ok", f"its peer certificate needs no PTR record for {address}"
    try:
        for host in set(hosts) - {*wildcards, "localhost"}:
            if address in ask_resolver(f"{host}.", "A" if ip.version == 4 else "AAAA").values:
                return "ok", f"its peer certificate names {host}, which gives {address}"
        pointers = ask_resolver(f"{ip.reverse_pointer}.", "PTR").values
    except NoAnswer:
        pointers = ()  # etcd rejects a peer whose look-up fails, too.
    if any(fnmatchcase(name.lower(), f"{w}.") for name in pointers for w in wildcards):
        return "ok", f"the PTR record of {address} matches its peer certificate"
    return "warning", (
        f"its peer certificate covers it only as {wildcards[0]}, and {address} has no PTR record "
        "that matches, so its peers will reject it; add its own name or address to the SANs"
    )
