"""Build the archive from which install.sh installs protodns on a host with no network."""

import argparse
import gzip
import hashlib
import platform
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

NODEUP = Path(__file__).resolve().parent
PROJECT = NODEUP.parent
SHIPPED = ("install.sh", "launcher.py", "protodns-agent.service", "protodns-wait.service")
OLDEST_GLIBC = "2_28"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python-version",
        type=python_version,
        default=f"{sys.version_info.major}.{sys.version_info.minor}",
        metavar="3.N",
        help="the hosts' Python (default: %(default)s)",
    )
    parser.add_argument(
        "--arch",
        type=lambda name: {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name),
        choices=["x86_64", "aarch64"],
        default=platform.machine(),
        help="the hosts' architecture (default: %(default)s)",
    )
    parser.add_argument(
        "--extra",
        action="append",
        choices=["google", "etcd", "all"],
        default=[],
        help="include a provider's libraries; may be repeated",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=PROJECT / "dist",
        metavar="DIR",
        help="where the archive goes (default: dist)",
    )
    return parser.parse_args()


def python_version(text: str) -> str:
    major, _, minor = text.partition(".")
    if major != "3" or not minor.isdecimal() or int(minor) < 11:
        raise argparse.ArgumentTypeError("give 3.11 or later, with no patch number")
    return text


def install_libraries(lib: Path, python: str, arch: str, extras: list[str]) -> None:
    """Unpack the dependencies for the hosts' platform, at the lock file's versions and hashes."""
    command = [
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--link-mode=copy"),
        *(f"--target={lib}", f"--python={sys.executable}", "--only-binary=:all:"),
        *(f"--python-version={python}", f"--python-platform={arch}-manylinux_{OLDEST_GLIBC}"),
        *("--requirements=pyproject.toml", "--constraints=requirements.lock"),
        *(f"--extra={extra}" for extra in extras),
    ]
    if subprocess.run(command, cwd=PROJECT).returncode:
        sys.exit(f"error: the libraries for Python {python} on {arch} were not fetched; see above")
    # These scripts name the building machine's interpreter, and nothing uses them.
    shutil.rmtree(lib / "bin", ignore_errors=True)
    (lib / ".lock").unlink(missing_ok=True)
    for record in lib.glob("*.dist-info/RECORD"):
        lines = record.read_text().splitlines(keepends=True)
        record.write_text("".join(line for line in lines if not line.startswith("bin/")))


def checksum_line(path: Path, base: Path) -> str:
    return f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(base)}\n"


def write_archive(tree: Path, archive: Path) -> None:
    """The same files give the same bytes, so a checksum in a cluster spec survives a rebuild."""

    def neutral(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.isdir() or member.name.endswith("/install.sh") else 0o644
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with (
        gzip.GzipFile(archive, "wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        tar.add(tree, tree.name, filter=neutral)


def build(tree: Path, python: str, arch: str, extras: list[str], output: Path) -> Path:
    version = runpy.run_path(str(PROJECT / "protodns/__init__.py"))["__version__"]
    output.mkdir(parents=True, exist_ok=True)
    install_libraries(tree / "lib", python, arch, extras)
    shutil.copytree(
        PROJECT / "protodns", tree / "lib/protodns", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in SHIPPED:
        shutil.copy(NODEUP / name, tree)
    (tree / "VERSION").write_text(f"{version}\n")
    (tree / "PLATFORM").write_text(f"{python} {arch}\n")
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    (tree / "SHA256SUMS").write_text("".join(checksum_line(path, tree) for path in files))
    name = "-".join(["protodns", version, *extras, f"py{python}", arch])
    archive = output / f"{name}.tar.gz"
    write_archive(tree, archive)
    Path(f"{archive}.sha256").write_text(checksum_line(archive, output))
    return archive


def main() -> None:
    options = parse_arguments()
    extras = sorted(set(options.extra))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            tree = Path(scratch, "protodns-bundle")
            print(build(tree, options.python_version, options.arch, extras, options.output))
    except OSError as error:
        sys.exit(f"error: {error}; check --output and the free disk space")


if __name__ == "__main__":
    main()
