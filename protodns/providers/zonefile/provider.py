"""The provider: a compare-and-swap under a file lock. A failure leaves the file as it was."""

import errno
import fcntl
import io
import os
import stat
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from protodns.config.files import read_stream
from protodns.model.errors import InvalidInput
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.text import printable
from protodns.model.values import IP_TYPES
from protodns.providers.base import Provider
from protodns.providers.errors import Conflict, Denied, Rejected, Unavailable, Unsupported
from protodns.providers.zonefile import ZoneFileSettings
from protodns.providers.zonefile.document import NEW_ZONE, Document, round_trips
from protodns.providers.zonerules import (
    Swap,
    breaks_host_rules,
    check_preconditions,
    check_servable,
    checked_swaps,
    configured_zones,
    refusal,
)

_MAX_BYTES = 256 * 2**20
_MAX_INCLUDES = 1000
_LOCK_POLL = 0.005
_NEW_FILE_MODE = 0o644  # whatever the umask: the DNS server is usually another user
_FIXES = {
    errno.ENOSPC: "free some space on its disk",
    errno.EDQUOT: "free some space or raise the disk quota",
    errno.EFBIG: "raise this process's limit on file size",
    errno.EROFS: "mount its directory writable, or set 'directory' to one that is",
    errno.EACCES: "let this user read and write the file and its directory",
    errno.EPERM: "run protodns as the file's owner, or in the file's group",
    errno.EBUSY: "mount the directory, not the file alone",
}
_OTHER_FIX = "check the provider's 'directory' and the disk"


class ZoneFileProvider(Provider):
    capabilities = ZoneFileSettings.capabilities

    def __init__(self, settings: ZoneFileSettings) -> None:
        self.name = settings.name or settings.type
        self._settings = settings
        self._files = {
            zone.name: _ZoneFile(Path(settings.directory, f"{zone.name}zone"), zone.name)
            for zone in self.zones()
        }

    def zones(self) -> list[Zone]:
        return configured_zones(self.name, self._settings)

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        file = self._files[zone.name]
        with file.guard:
            return list(file.load().all_sets())

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        file = self._files[zone.name]
        with file.guard:
            document = file.load()
            return [record for name in set(names) for record in document.sets_at(name).values()]

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        swaps = checked_swaps(zone, changes)
        for swap in swaps:
            if not round_trips(*swap.written):
                fault = "has a name or value that a zone file cannot hold; correct it"
                raise Rejected(f"{swap.name} {fault}", [swap.name])
        file = self._files[zone.name]
        if any(swap.written or swap.deleted for swap in swaps):
            with _locked(file.path, self._settings.timeout) as target, file.guard:
                file.write(target, swaps)
        else:
            with file.guard:
                file.check(swaps)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        if self._settings.check_names and breaks_host_rules(record):
            fault = (
                "BIND loads no zone that has an underscore in a host name; rename it, or set "
                "'checkNames: false' if the server allows it"
            )
            raise Unsupported(refusal(record, fault))
        return record


class _ZoneFile:
    """One file and its parse, which is kept while the bytes stay the same. Hold `guard` to use it.

    Bytes are compared because a file's time, size and inode can all repeat between quick writes.
    """

    def __init__(self, path: Path, zone: str) -> None:
        self.path = path
        self.guard = threading.Lock()
        self._zone = zone
        # What was parsed: this file, which is None if it is missing, and those that it includes.
        self._sources: dict[Path, bytes | None] = {}
        self._document: Document | None = None

    def load(self) -> Document:
        if not self._document or any(_read(p) != known for p, known in self._sources.items()):
            self._document = None  # It must not outlive a parse that fails.
            self._document = self._parse()
        return self._document

    def check(self, swaps: Sequence[Swap]) -> Document:
        document = self.load()
        names = {record.name for swap in swaps for record in swap.expected + swap.created}
        check_preconditions(swaps, {name: document.sets_at(name) for name in names})
        return document

    def write(self, target: Path, swaps: Sequence[Swap]) -> None:
        document = self.check(swaps)
        if "RRSIG" in document.sets_at(self._zone):
            raise Denied(
                f"{self.path} is signed, and an edit would break its signatures; "
                "give protodns the unsigned file and let the server sign it"
            )
        if directive := document.serial_fixed_by():
            raise Denied(
                f"{self.path} gets its SOA from {directive}, so its serial cannot be raised; "
                "move the SOA into the file itself"
            )
        for swap in swaps:
            self._check_editable(document, swap)
        # Drop the cache first: after a failed write, the edited document would not match the file.
        self._document = None
        if (before := self._sources[self.path]) is None:
            document = Document(self._zone, NEW_ZONE.format(zone=self._zone))
        for swap in swaps:
            for record in swap.deleted:
                document.delete(record.name, record.type)
            for record in swap.written:
                document.put(record)
        document.raise_serial()
        content = document.render().encode(errors="surrogateescape")
        if before and before.partition(b"\n")[0].rstrip(b"\0").endswith(b"\r"):
            content = content.replace(b"\n", b"\r\n")
        _replace(target, before, content)
        self._document, self._sources[self.path] = document, content

    def _check_editable(self, document: Document, swap: Swap) -> None:
        for record in swap.replaced + swap.deleted:
            if directive := document.fixed_by(record.name, record.type):
                fault = (
                    f"{directive} in {self.path} makes it or takes a name or TTL from it; "
                    "give it lines of its own in that file"
                )
                raise Rejected(refusal(record, fault), [swap.name])
        for name in {record.name for record in swap.deleted if record.type in IP_TYPES}:
            servers = document.sets_at(self._zone).get("NS")
            left = document.sets_at(name).keys() - {r.type for r in swap.deleted if r.name == name}
            left |= {record.type for record in swap.written if record.name == name}
            if servers and name in servers.values and left.isdisjoint(IP_TYPES):
                raise Rejected(
                    f"{name} is a name server of {self._zone}, and BIND loads no zone "
                    "whose server has no address; change the zone's NS records first",
                    [swap.name],
                )

    def _parse(self) -> Document:
        content = _read(self.path)
        self._sources = {self.path: content}
        sizes = [len(content or b"")]

        def include(name: str) -> str:
            path = self.path.parent / name
            if (included := _read(path)) is None:
                raise InvalidInput(
                    f"cannot find {printable(str(path))}, and a relative path starts at this "
                    "file's directory"
                )
            self._sources.setdefault(path, included)
            sizes.append(len(included))
            if len(sizes) > _MAX_INCLUDES or sum(sizes) > _MAX_BYTES:
                raise InvalidInput(
                    f"the zone is over {_MAX_INCLUDES:,} files or {_MAX_BYTES:,} bytes"
                )
            return _decode(included, str(path))

        try:
            text = None if content is None else _decode(content, "the file")
            return Document(self._zone, text, include)
        except InvalidInput as error:
            raise Denied(
                f"{self.path}: {error}. The file is left as it is; correct it or restore it, "
                "or delete it to begin a new zone"
            ) from None


def _decode(content: bytes, source: str) -> str:
    try:
        return read_stream(io.BytesIO(content), source, _MAX_BYTES)
    except InvalidInput:
        if b"\0" in content:
            raise
    # A server reads bytes, so one such as a Latin-1 letter in a comment is kept as it is.
    text = content.decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read(path: Path) -> bytes | None:
    """The content, or None if the file is missing."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Denied(f"{path} is not a regular file; move it away, or set another 'directory'")
        if status.st_size > _MAX_BYTES:
            raise Denied(f"{path} is over the limit of {_MAX_BYTES:,} bytes; split the zone")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _denied("read", path, error) from None


@contextmanager
def _locked(path: Path, timeout: float) -> Iterator[Path]:
    """Lock out other writers, and yield the file's real path, with symbolic links resolved."""
    target = Path(os.path.realpath(path))
    lock_path = target.with_name(f".{target.name}.lock")
    deadline = time.monotonic() + timeout
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _open_lock(lock_path)
    except OSError as error:
        raise _denied("write", path, error) from None
    try:
        while not _try_lock(descriptor, lock_path):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"another writer has held {lock_path} for over {timeout:g} s; "
                    "end that process, or raise the provider's 'timeout'"
                )
            time.sleep(_LOCK_POLL)
        yield target
    finally:
        os.close(descriptor)


def _replace(path: Path, expected: bytes | None, content: bytes) -> None:
    """Swap the content in one step, under the lock. Readers see all of it or none."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.unlink(missing_ok=True)  # left by a writer that was killed
        with open(draft, "xb") as stream:
            _copy_access(path, stream.fileno())
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if _read(path) != expected:  # Editors take no lock.
            raise Conflict(f"{path} was edited during the write; it will be read again")
        os.replace(draft, path)
    except OSError as error:
        raise _denied("write", path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    _sync_directory(path.parent)


def _open_lock(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, _NEW_FILE_MODE)
    except PermissionError:
        # Another user owns the lock file. Read access is enough for flock, except on NFS.
        return os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, _NEW_FILE_MODE)


def _try_lock(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise _denied("lock", path, error) from None
    return True


def _copy_access(path: Path, descriptor: int) -> None:
    try:
        status = path.stat()
    except FileNotFoundError:
        os.fchmod(descriptor, _NEW_FILE_MODE)
        return
    try:
        os.fchown(descriptor, status.st_uid, status.st_gid)
    except OSError:
        # Only root can change a file's owner. Go on only if its readers keep their access.
        try:
            os.fchown(descriptor, -1, status.st_gid)
        except OSError:
            if not status.st_mode & stat.S_IROTH:
                raise
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    # The server may owe its access to an ACL or an SELinux label. Only Linux has these calls.
    with suppress(OSError, AttributeError):
        for name in {"system.posix_acl_access", "security.selinux"} & {*os.listxattr(path)}:
            with suppress(PermissionError):
                os.setxattr(descriptor, name, os.getxattr(path, name))


def _sync_directory(directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a directory.
            raise Unavailable(
                f"cannot flush {directory} to disk: {error.strerror}; {_OTHER_FIX}"
            ) from None


def _denied(verb: str, path: Path, error: OSError) -> Denied:
    fix = _FIXES.get(error.errno or 0, _OTHER_FIX)
    return Denied(f"cannot {verb} {path}: {error.strerror}; {fix}")
