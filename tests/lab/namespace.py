"""A private network for this process and all that it starts. Nothing in it can reach outside."""

import ctypes
import errno
import functools
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.programs import REPOSITORY, LabError

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x00020000, 0x10000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_MNT_DETACH = 2
_CAP_NET_ADMIN, _CAP_SYS_ADMIN = 12, 21
_VOID_TABLE = 99

_libc = ctypes.CDLL(None, use_errno=True)
_original_environment = dict(os.environ)
# Network and mount namespaces belong to threads, so this one can stay behind.
_outside = ThreadPoolExecutor(1, thread_name_prefix="lab-outside")
_entered = False


class NamespacesRefused(LabError):
    def __init__(self, cause):
        super().__init__(
            f"the lab needs Linux namespaces, which this system refuses ({cause}). On Ubuntu, run "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; "
            "in a container, start it with --privileged"
        )


def refusal():
    """Why `enter` would fail, or None. A child tries it, since a failure cannot be undone."""
    code = "from tests.lab import namespace; namespace.enter()"
    trial = subprocess.run(
        [sys.executable, "-c", code], cwd=REPOSITORY, capture_output=True, text=True
    )
    return trial.stderr.strip().splitlines()[-1].partition(": ")[2] if trial.returncode else None


def gain_privileges():
    """Become root of a user namespace, unless privileged already. Call before any thread starts."""
    try:
        status = Path("/proc/self/status").read_text()
        capabilities = int(status.split("CapEff:")[1].split()[0], 16)
        if all(capabilities >> bit & 1 for bit in (_CAP_NET_ADMIN, _CAP_SYS_ADMIN)):
            return
        uid, gid = os.geteuid(), os.getegid()
        # pytest names its temporary directory after the user, and root's is not ours.
        os.environ.setdefault("LOGNAME", f"user{uid}")
        _check(_libc.unshare(_CLONE_NEWUSER))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    except OSError as error:
        raise NamespacesRefused(error) from error


def enter():
    """Move the calling thread, and the threads and processes that it starts, into the lab."""
    global _entered
    if _entered:
        return
    gain_privileges()
    _outside.submit(os.getpid).result()
    try:
        _check(_libc.unshare(_CLONE_NEWNET | _CLONE_NEWNS))
        _mount("none", "/", flags=_MS_REC | _MS_PRIVATE)
        _overlay("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
        # Without this, systemd-resolved would answer from outside through its socket.
        _overlay("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
    except OSError as error:
        raise NamespacesRefused(error) from error
    _entered = True
    with _netlink() as netlink:
        netlink.link("set", index=1, state="up")
        # On the loopback device, every address of an IPv4 prefix is local.
        netlink.addr("add", index=1, address="10.99.0.1", prefixlen=16)
        netlink.addr("add", index=1, address="198.51.100.1", prefixlen=24)
        if Path("/proc/net/if_inet6").exists():
            for host in range(1, 40):
                netlink.addr("add", index=1, address=f"fd00:99::{host}", prefixlen=128)


def add_address(address):
    """Put any address on the loopback device, where programs that scan interfaces see it."""
    from pyroute2 import NetlinkError

    with _netlink() as netlink:
        try:
            netlink.addr("add", index=1, address=address, prefixlen=_host_prefix(address))
        except NetlinkError as error:
            if error.code != errno.EEXIST:
                raise


@contextmanager
def black_hole(*addresses, source=None):
    """Drop every packet to these addresses, so that connections time out, open ones too.

    With a `source`, such as a `Site`'s address, only those that come from there.
    """
    _prepare_void()
    rules = [
        {
            "family": _family(address),
            "dst": address,
            "dst_len": _host_prefix(address),
            "table": _VOID_TABLE,
            "priority": 10,
            **({"src": source, "src_len": _host_prefix(source)} if source else {}),
        }
        for address in addresses
    ]
    with _netlink() as netlink:
        for rule in rules:
            netlink.rule("add", **rule)
    try:
        yield
    finally:
        with _netlink() as netlink:
            for rule in rules:
                netlink.rule("del", **rule)


class Site:
    """A network of its own, wired to the lab's, so that its processes can be cut off alone.

    They come from `address`, and reach all of the lab's IPv4 addresses but 127/8.
    """

    _numbers = itertools.count(1)

    def __init__(self):
        number = next(self._numbers)
        self._link, gateway = f"site{number}", f"10.98.{number}.1"
        self.address = f"10.98.{number}.2"
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=self._link)
        with _netlink() as netlink:
            self.run(lambda: _check(_libc.unshare(_CLONE_NEWNET)))
            peer = {"ifname": "uplink", "net_ns_pid": self.run(threading.get_native_id)}
            netlink.link("add", ifname=self._link, kind="veth", peer=peer)
        _bring_up(self._link, gateway)
        self.run(lambda: _bring_up("uplink", self.address, gateway))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with _netlink() as netlink:
            netlink.link("del", ifname=self._link)
        self._thread.shutdown()

    def run(self, function):
        """Call it there. The processes that it starts stay there."""
        return self._thread.submit(function).result()


def _bring_up(link, address, gateway=None):
    with _netlink() as netlink:
        (index,) = netlink.link_lookup(ifname=link)
        netlink.link("set", index=index, state="up")
        netlink.addr("add", index=index, address=address, prefixlen=30)
        if gateway:
            netlink.route("add", dst="0.0.0.0/0", gateway=gateway)


@contextmanager
def small_disk(directory, size):
    """Mount an empty file system of `size` bytes on a new directory."""
    if not _entered:
        raise LabError("call namespace.enter() first: the lab never changes the machine's mounts")
    directory.mkdir(parents=True)
    _mount("tmpfs", directory, kind=b"tmpfs", options=f"size={size}".encode())
    try:
        yield directory
    finally:
        _check(_libc.umount2(os.fsencode(directory), _MNT_DETACH))


def run_outside(command, **options):
    """`subprocess.run` with the machine's network and environment, to reach the package index."""
    options = {"env": _original_environment, "capture_output": True, "text": True, **options}
    return _outside.submit(subprocess.run, command, **options).result()


@functools.cache
def _prepare_void():
    """A routing table that leads to a wire where nobody listens, consulted before `local`."""
    from pyroute2 import NetlinkError

    with _netlink() as netlink:
        netlink.link("add", ifname="void0", kind="veth", peer="void1")
        (near,), (far,) = netlink.link_lookup(ifname="void0"), netlink.link_lookup(ifname="void1")
        netlink.link("set", index=far, state="up")
        netlink.link("set", index=near, arp=False)
        netlink.link("set", index=near, state="up")

        def divert(family, everything):
            netlink.route("add", family=family, dst=everything, oif=near, table=_VOID_TABLE)
            netlink.rule("add", family=family, table=255, priority=100)
            netlink.rule("del", family=family, table=255, priority=0)

        divert(socket.AF_INET, "0.0.0.0/0")
        with suppress(NetlinkError):  # a kernel without IPv6
            divert(socket.AF_INET6, "::/0")


def _netlink():
    if not _entered:
        raise LabError("call namespace.enter() first: the lab never changes the machine's network")
    from pyroute2 import IPRoute

    return IPRoute()


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _host_prefix(address):
    return 128 if ":" in address else 32


def _overlay(path, text):
    if not os.path.exists(path):
        return
    # On a tmpfs, the file needs no deleting; a deleted one could not be overlaid by a nested lab.
    with tempfile.TemporaryDirectory() as directory:
        _mount("tmpfs", directory, kind=b"tmpfs")
        try:
            source = Path(directory, "file")
            source.write_text(text)
            _mount(source, path, flags=_MS_BIND)
        finally:
            _check(_libc.umount2(os.fsencode(directory), _MNT_DETACH))


def _mount(source, target, *, kind=None, flags=0, options=None):
    paths = os.fsencode(source), os.fsencode(target)
    _check(_libc.mount(*paths, kind, ctypes.c_ulong(flags), options))


def _check(result):
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
