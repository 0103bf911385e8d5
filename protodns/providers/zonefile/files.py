"""Reading, locking and replacing a file. A failure leaves it as it was."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from protodns.providers.errors import Conflict, Denied, Unavailable

MAX_BYTES = 256 * 2**20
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


def read_file(path: Path) -> bytes | None:
    """The content, or None if the file is missing."""
    with _denying("read", path), suppress(FileNotFoundError):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Denied(f"{path} is not a regular file; move it away, or set another 'directory'")
        if status.st_size > MAX_BYTES:
            raise Denied(f"{path} is over the limit of {MAX_BYTES:,} bytes; split the zone")
        return path.read_bytes()
    return None


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[Path]:
    """Lock out other writers, and yield the file's real path, with symbolic links resolved."""
    target = Path(os.path.realpath(path))
    lock_path = target.with_name(f".{target.name}.lock")
    deadline = time.monotonic() + timeout
    with _denying("write", path):
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _open_lock(lock_path)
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


def replace_file(path: Path, expected: bytes | None, content: bytes) -> None:
    """Swap the content in one step, under the lock. Readers see all of it or none."""
    draft = path.with_name(f".{path.name}.new")
    try:
        with _denying("write", path):
            draft.unlink(missing_ok=True)  # left by a writer that was killed
            with open(draft, "xb") as stream:
                _copy_access(path, stream.fileno())
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            if read_file(path) != expected:  # Editors take no lock.
                raise Conflict(f"{path} was edited during the write; it will be read again")
            os.replace(draft, path)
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
    with _denying("lock", path), suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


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


@contextmanager
def _denying(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, _OTHER_FIX)
        raise Denied(f"cannot {verb} {path}: {error.strerror}; {fix}") from None
