"""Writes refreshed tokens into a kubeconfig that kubectl and other processes use too."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from protodns.config.files import read_text
from protodns.kube.errors import ClusterError
from protodns.kube.kubeconfig import MAX_KUBECONFIG_BYTES, Loader, read_document

_LOCK_WAIT = 2.0
_REFRESH_WAIT = 40.0
_POLL = 0.05
_TEXT = "tag:yaml.org,2002:str"
_MALFORMED = (AttributeError, LookupError, TypeError, StopIteration, yaml.YAMLError)


@contextmanager
def one_writer(path: Path) -> Iterator[None]:
    """Let protodns processes refresh in turn. Unlike kubectl's lock, this ends with its holder."""
    deadline = time.monotonic() + _REFRESH_WAIT
    with ExitStack() as stack:
        with suppress(OSError):  # Some file systems cannot lock a directory.
            directory = os.open(path.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, directory)
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL)
        yield


def read_provider(path: Path, user: str) -> dict[str, str]:
    """The config of a user's auth provider, as it is now."""
    try:
        entry = next(item for item in read_document(path)["users"] if str(item["name"]) == user)
        config = entry["user"]["auth-provider"]["config"]
        return {key: value for key, value in config.items() if isinstance(value, str)}
    except _MALFORMED:
        raise _changed(path) from None


def check_writable(path: Path) -> None:
    with _kubectl_lock(path):
        os.close(os.open(path, os.O_WRONLY))


def save_provider(path: Path, user: str, changes: Mapping[str, str]) -> None:
    """Edits YAML nodes, so that every other value keeps its quoting, and with that its type."""
    with _kubectl_lock(path):
        loader = Loader(read_text(path, MAX_KUBECONFIG_BYTES))

        def child(node: Any, key: str) -> Any:
            loader.flatten_mapping(node)
            return {name.value: value for name, value in node.value}[key]

        try:
            root: Any = loader.get_single_node()
            entry = next(n for n in child(root, "users").value if child(n, "name").value == user)
            config = child(child(child(entry, "user"), "auth-provider"), "config")
            config.value = [pair for pair in config.value if pair[0].value not in changes] + [
                (yaml.ScalarNode(_TEXT, key), yaml.ScalarNode(_TEXT, value, style='"'))
                for key, value in changes.items()
            ]
        except _MALFORMED:
            raise _changed(path) from None
        text = yaml.serialize(root, allow_unicode=True, width=MAX_KUBECONFIG_BYTES)
        _overwrite(path.resolve(), text.encode())


@contextmanager
def _kubectl_lock(path: Path) -> Iterator[None]:
    lock, deadline = Path(f"{path}.lock"), time.monotonic() + _LOCK_WAIT
    try:
        while not _create(lock):
            if time.monotonic() > deadline:
                raise ClusterError(f"{path} is locked; remove {lock} if no kubectl is running")
            time.sleep(_POLL)
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
    except OSError as error:
        raise ClusterError(
            f"refreshed oidc tokens cannot be saved in {path}: {error.strerror}; "
            "make the file and its directory writable"
        ) from None


def _create(lock: Path) -> bool:
    try:
        lock.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def _overwrite(path: Path, content: bytes) -> None:
    before = path.stat()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        try:
            os.chown(draft, before.st_uid, before.st_gid)
            os.chmod(draft, before.st_mode)
            os.replace(draft, path)
        except OSError:  # It is another user's, or a mount point.
            path.write_bytes(content)
    finally:
        Path(draft).unlink(missing_ok=True)


def _changed(path: Path) -> ClusterError:
    return ClusterError(f"the user in {path} changed while its token was refreshed; try again")
