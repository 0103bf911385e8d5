"""The Python that a bundle carries: conda-forge's build, cut down to what protodns uses."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import rattler

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "protodns-bundle")
# Compiled into some files. The interpreter runs from anywhere, but a fixed path gives fixed bytes.
INSTALLED_AT = "/opt/protodns/current/python"
UNUSED = shutil.ignore_patterns(
    *("__pycache__", "config-3*", "site-packages", "ensurepip", "venv", "lib2to3", "distutils"),
    *("test", "_test*", "_xx*", "xx*", "_ctypes_test*", "pydoc_data", "*.orig"),
    *("idlelib", "tkinter", "_tkinter*", "turtle*", "_pyrepl", "curses", "_curses*", "readline*"),
    *("sqlite3", "_sqlite3*", "dbm", "_dbm*", "_gdbm*", "nis.*", "_crypt.*"),
)
# glibc opens this one by itself when a thread exits, so no binary names it.
ALWAYS_NEEDED = "libgcc_s.so.1"


def add_python(target: Path, version: str, arch: str, glibc: str) -> list[tuple[str, str, str]]:
    """Fill `target`, and return the name, version and licence of each package that went in."""
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch)
        try:
            asyncio.run(_install(prefix, version, arch, glibc))
        except Exception as error:  # rattler's errors share no base class
            sys.exit(f"error: conda-forge gave no Python {version} for {arch}: {error}")
        program, library = f"bin/python{version}", f"lib/python{version}"
        (target / "bin").mkdir(parents=True)
        shutil.copy(prefix / program, target / "bin/python3")
        shutil.copytree(prefix / library, target / library, ignore=UNUSED)
        binaries = [target / "bin/python3", *(target / library).glob("lib-dynload/*.so")]
        shared = {f"lib/{name}" for name in _shared_libraries(binaries, prefix / "lib")}
        for name in shared:
            shutil.copy(prefix / name, target / name)
        return _credit(prefix, {program, *shared}, target / "licenses")


async def _install(prefix: Path, version: str, arch: str, glibc: str) -> None:
    platform = rattler.Subdir("linux-64" if arch == "x86_64" else "linux-aarch64")
    host = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0")
        )
        for name, number in {"__unix": "0", "__linux": "4.18", "__glibc": glibc}.items()
    ]
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}"],
        gateway=rattler.Gateway(cache_dir=CACHE / "index"),
        platforms=[platform, rattler.Subdir("noarch")],
        virtual_packages=host,
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=CACHE / "packages",
        platform=platform,
        show_progress=False,
        alternative_target_prefix=INSTALLED_AT,
    )


def _shared_libraries(binaries: Iterable[Path], directory: Path) -> set[str]:
    """The files of `directory` that the binaries name, directly or through one another."""
    offered = {path.name for path in directory.glob("lib*.so.*")}
    needed, unread = {ALWAYS_NEEDED}, list(binaries)
    while unread:
        content = unread.pop().read_bytes()
        named = {name for name in offered - needed if f"\0{name}\0".encode() in content}
        needed |= named
        unread += [directory / name for name in named]
    return needed


def _credit(prefix: Path, files: set[str], licenses: Path) -> list[tuple[str, str, str]]:
    """Copy the licence texts of the packages that own `files`, and list those packages."""
    packages = []
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = rattler.PrefixRecord.from_path(path)
        if files.isdisjoint(map(str, record.files)):
            continue
        name = record.name.normalized
        texts = CACHE / "packages" / path.stem / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, licenses / name)
        packages.append((name, f"{record.version}-{record.build}", record.license or ""))
    return packages
