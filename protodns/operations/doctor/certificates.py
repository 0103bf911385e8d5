"""Whether etcd accepts its peers' certificates.

etcd checks a connecting peer's address against its certificate: by an IP SAN, by resolving a DNS
SAN, or, for a wildcard SAN, by the address's PTR record. protodns publishes no PTR records.
"""

import ipaddress
import re
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from protodns.config.bootstrap import ControlPlaneNames, EtcdCluster
from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.operations.doctor.check import Check, Result
from protodns.planner.controlplane.roster import Roster
from protodns.registry.lookup import NoAnswer, ask_resolver
from protodns.service.http import MAX_PEM_BYTES, alternative_names, connect, describe, tls_context

_DEADLINE = 2.0
_MAX_AT_ONCE = 16
_PEM = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def check_certificate_file(path: Path, addresses: tuple[str, ...]) -> Iterator[Check]:
    """For the certificate of this host, whose etcd need not run yet."""
    pem = _PEM.search(read_text(path, MAX_PEM_BYTES))
    try:
        certificate = ssl.PEM_cert_to_DER_cert(pem[0] if pem else "")
    except ValueError:
        raise InvalidInput(f"{path} holds no certificate; give etcd's peer one, as PEM") from None
    for address in addresses:
        yield Check("etcd", str(path), *_judge(certificate, address))


def check_running_peers(
    roster: Roster, clusters: tuple[EtcdCluster, ...], names: ControlPlaneNames
) -> list[Check]:
    """For the certificates that the members show at their peer ports."""

    def check(etcd: EtcdCluster, member: str, address: str) -> Check:
        subject = names.member(etcd, member)
        try:
            return Check("etcd", subject, *_judge(_fetch(etcd, address), address))
        except (OSError, InvalidInput) as error:
            cause = describe(error) if isinstance(error, OSError) else str(error)
            fix = "on its host, give the file with --etcd-peer-cert"
            message = f"its peer certificate cannot be fetched ({cause}); {fix}"
            return Check("etcd", subject, "skipped", message)

    with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
        checks = [
            pool.submit(check, etcd, slot.member, slot.addresses[0])
            for etcd in clusters
            for slot in roster.slots
            if etcd.tls and slot.addresses and slot.member in (etcd.members or [slot.member])
        ]
        return [future.result() for future in checks]


def _fetch(etcd: EtcdCluster, address: str) -> bytes:
    # Nothing is sent after the handshake, so the server need not be trusted.
    context = tls_context("", etcd.cert_file, etcd.key_file)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        connect(address, etcd.ports[1], time.monotonic() + _DEADLINE) as plain,
        context.wrap_socket(plain) as secured,
    ):
        return secured.getpeercert(binary_form=True) or b""


def _judge(certificate: bytes, address: str) -> tuple[Result, str]:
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
