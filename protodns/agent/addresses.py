"""This host's addresses, from its interfaces or from a cloud's metadata service."""

import errno
import ipaddress
import os
import re
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.bootstrap import Family
from protodns.model.errors import ProtodnsError
from protodns.model.text import quoted
from protodns.model.values import PLACEHOLDERS, family_of, parse_ip
from protodns.service.http import describe, exchange, parse_url

DEADLINE = 3.0

_USUAL_URL = "http://169.254.169.254"  # on both clouds
_GCE = "/computeMetadata/v1/instance/network-interfaces/0/"
# Where the keys are, those of the internal addresses, and those of the external ones.
_METADATA_KEYS = {
    "ec2": ("/latest/meta-data/", ["local-ipv4", "ipv6"], ["public-ipv4", "ipv6"]),
    "gce": (_GCE, ["ip", "ipv6s"], ["access-configs/0/external-ip"]),
}
# Addresses from the documentation ranges. A route look-up for one finds the default route.
_REMOTE = {
    "ipv4": (socket.AF_INET, "198.51.100.1"),
    "ipv6": (socket.AF_INET6, "2001:db8:ffff::1"),
}
_NO_ROUTE = frozenset(
    {errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT}
    | {errno.EACCES, errno.EINVAL}  # A `prohibit` and a `blackhole` route.
)
# From linux/netlink.h and linux/if_addr.h.
_HEADER = struct.Struct("=IHHII")
_ADDRESS = struct.Struct("=BBBBI")
_ATTRIBUTE = struct.Struct("=HH")
_ERROR, _DONE, _GET_ADDRESSES = 2, 3, 22
_DUMP, _INTERRUPTED = 0x301, 0x10
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_LOOPBACK_DEVICE = 1
_TEMPORARY, _DUPLICATE, _DEPRECATED, _TENTATIVE = 0x01, 0x08, 0x20, 0x40


def cloud_addresses(cloud: str, given_url: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The internal and the external addresses of the first network interface."""
    url = parse_url(given_url or _USUAL_URL, "agent.metadataUrl")
    if url.secure:
        raise ProtodnsError("agent.metadataUrl: a metadata service has no TLS; use http://")
    deadline, (root, internal, external) = time.monotonic() + DEADLINE, _METADATA_KEYS[cloud]

    def ask(method: str, path: str, headers: Mapping[str, str]) -> str:
        """Empty if the service says that it has nothing there."""
        target = replace(url, path=url.path.rstrip("/") + path)
        status, body = exchange(method, target, deadline, headers=headers)
        if status not in (200, 404):
            raise OSError(f"{path} answered {status}")
        return body.decode(errors="replace").strip() if status == 200 else ""

    def read(keys: Iterable[str], headers: Mapping[str, str]) -> Iterator[str]:
        for path in (root + key for key in keys):
            for word in ask("GET", path, headers).split()[:1]:
                if (address := parse_ip(word)) is None:
                    raise OSError(f"{path} is not an address")
                if is_publishable(address) and not is_loopback(address):
                    yield address

    try:
        headers = {"Metadata-Flavor": "Google"}
        if cloud == "ec2":
            token = ask("PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
            if not re.fullmatch("[!-~]+", token):
                raise OSError("it gave no IMDSv2 token")
            headers = {"X-aws-ec2-metadata-token": token}
        return tuple(read(internal, headers)), tuple(read(external, headers))
    except OSError as error:
        raise ProtodnsError(
            f"cannot read the {cloud} metadata at {url.authority}: {describe(error)}; check "
            "that this host may reach it, or give --internal-ip and --external-ip instead"
        ) from None


class Assigned(Struct, frozen=True):
    address: str
    interface: int
    prefix: int
    flags: int


def is_publishable(address: str) -> bool:
    """Whether the address can lead a client to one host."""
    ip = ipaddress.ip_address(address)
    special = ip.is_link_local or ip.is_multicast or ip.is_unspecified
    return not (special or address in PLACEHOLDERS or address == "255.255.255.255")


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def is_on_this_host(address: str) -> bool:
    """Whether an interface has the address. False also if the kernel does not say."""
    try:
        assigned = assigned_addresses()
    except OSError:
        return is_loopback(address)
    ip = ipaddress.ip_address(address)
    return any(
        entry.address == address
        # The loopback device has every address of its IPv4 prefixes.
        or (
            (entry.interface, ip.version) == (_LOOPBACK_DEVICE, 4)
            and ip in ipaddress.ip_network((entry.address, entry.prefix), strict=False)
        )
        for entry in assigned
    )


def local_addresses(interface: str, families: Iterable[Family]) -> tuple[str, ...]:
    """At most one address of each family: the named interface's, else the default route's."""
    try:
        assigned = assigned_addresses()
        named = _index_of(interface) if interface else 0
        chosen = [_choose(assigned, family, named) for family in sorted(set(families))]
    except OSError as error:
        raise ProtodnsError(
            f"cannot read this host's addresses: {error.strerror or error}; "
            "give the address with --internal-ip"
        ) from None
    return tuple(filter(None, chosen))


def assigned_addresses() -> list[Assigned]:
    """Every address of every interface, in the kernel's order."""
    if not hasattr(socket, "AF_NETLINK"):
        raise OSError("only Linux lists them")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.settimeout(2)
        size = _HEADER.size + _ADDRESS.size
        kernel.send(_HEADER.pack(size, _GET_ADDRESSES, _DUMP, 1, 0) + bytes(_ADDRESS.size))
        return [entry for body in _messages(kernel) if (entry := _decode(body))]


def _choose(assigned: list[Assigned], family: Family, interface: int) -> str:
    source = ""
    if not interface:
        source = _route_source(family)
        interface = next((entry.interface for entry in assigned if entry.address == source), 0)
    usable = [
        entry
        for entry in assigned
        if entry.interface == interface and family_of(entry.address) == family and _is_usable(entry)
    ]
    if not usable:
        return ""
    if family == "ipv6":
        usable.reverse()  # The kernel lists the newest first, and the oldest is the stable one.
    # Avoid a floating address such as keepalived's: it is usually the newest, and a /32 or /128.
    best = min(
        usable,
        key=lambda entry: (
            entry.flags & (_TENTATIVE | _DEPRECATED),
            family == "ipv4" and entry.address != source,
            entry.prefix == (32 if family == "ipv4" else 128),
        ),
    )
    if best.flags & _TENTATIVE:
        raise ProtodnsError(
            f"{best.address} is not usable until duplicate address detection ends; "
            "wait a moment, and check that the link is up"
        )
    return best.address


def _is_usable(entry: Assigned) -> bool:
    # IPv6 only: on IPv4 the bit of _TEMPORARY means "secondary", and such an address is usable.
    unstable = family_of(entry.address) == "ipv6" and entry.flags & (_TEMPORARY | _DUPLICATE)
    return not unstable and is_publishable(entry.address) and not is_loopback(entry.address)


def _route_source(family: Family) -> str:
    kind, remote = _REMOTE[family]
    try:
        with socket.socket(kind, socket.SOCK_DGRAM) as udp:
            udp.connect((remote, 9))
            return str(udp.getsockname()[0]).partition("%")[0]
    except OSError as error:
        if error.errno in _NO_ROUTE:
            return ""
        raise


def _index_of(interface: str) -> int:
    indexes = {name: index for index, name in socket.if_nameindex()}
    if interface not in indexes:
        raise ProtodnsError(
            f"this host has no interface {quoted(interface)}; "
            f"give one of {', '.join(list(indexes)[:10])}"
        )
    return indexes[interface]


def _messages(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        for (kind, flags, _, _), body in _parts(kernel.recv(1 << 16), _HEADER):
            if flags & _INTERRUPTED:
                raise OSError("they changed while they were read")
            if kind in (_ERROR, _DONE):
                if code := -struct.unpack_from("=i", body)[0]:
                    raise OSError(code, os.strerror(code))
                return
            yield body


def _decode(body: bytes) -> Assigned | None:
    family, prefix, flags, _, interface = _ADDRESS.unpack_from(body)
    attributes = {kind: value for (kind,), value in _parts(body[_ADDRESS.size :], _ATTRIBUTE)}
    # On a point-to-point link IFA_ADDRESS is the peer's.
    packed = attributes.get(_IFA_LOCAL) or attributes.get(_IFA_ADDRESS)
    if not packed or family not in (socket.AF_INET, socket.AF_INET6):
        return None
    return Assigned(socket.inet_ntop(family, packed), interface, prefix, flags)


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[list[int], bytes]]:
    """Messages and attributes alike begin with their size, and are padded to four bytes."""
    while data:
        size, *fields = header.unpack_from(data)
        yield fields, data[header.size : size]
        data = data[(size + 3) & ~3 :]
