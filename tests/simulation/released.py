"""The released controller, imported from this repository's history beside today's.

In a clone without that commit, no seed runs it.
"""

import io
import re
import subprocess
import sys
import zipfile
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path

from protodns.model.records import Change, RecordSet
from protodns.providers import errors

RELEASED_COMMIT = "6cca2cb"

# Below `protodns`, so that an error in its log ends a seed too.
_PACKAGE = "protodns.released"


class _History:
    """Finds and loads the modules of an archive, under another package's name."""

    def __init__(self, archive):
        self._archive = archive

    def find_spec(self, name, path, target=None):
        if not f"{name}.".startswith(f"{_PACKAGE}."):
            return None
        stem = "protodns" + name.removeprefix(_PACKAGE).replace(".", "/")
        is_package = f"{stem}/" in self._archive.namelist()
        origin = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return ModuleSpec(name, self, origin=origin, is_package=is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        origin = module.__spec__.origin
        source = re.sub(r"from protodns\b", f"from {_PACKAGE}", self._archive.read(origin).decode())
        exec(compile(source, f"{RELEASED_COMMIT}:{origin}", "exec"), module.__dict__)


@cache
def is_available():
    command = ["git", "archive", "--format=zip", RELEASED_COMMIT, "protodns"]
    try:
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    except (OSError, subprocess.CalledProcessError):
        print(f"commit {RELEASED_COMMIT} is missing, so no seed runs the release", file=sys.stderr)
        return False
    sys.meta_path.insert(0, _History(zipfile.ZipFile(io.BytesIO(archive))))
    return True


def module(name):
    return import_module(f"{_PACKAGE}.{name}")


def provider(link):
    """A `Link` in the release's own types."""
    return _provider_type()(link)


@cache
def _provider_type():
    base, records = module("providers.base"), module("model.records")

    class Provider(base.Provider):
        capabilities = base.Capabilities(batch_limits=(120,))

        def __init__(self, link):
            self.name, self._link, self._zones = link.name, link, {}

        def zones(self):
            found = _call(self._link.zones)
            self._zones = {records.Zone(z.provider, z.id, z.name, z.view): z for z in found}
            return list(self._zones)

        def read_zone(self, zone):
            return _sets(records.RecordSet, _call(self._link.read_zone, self._zones[zone]))

        def read_names(self, zone, names):
            return _sets(records.RecordSet, _call(self._link.read_names, self._zones[zone], names))

        def apply(self, zone, changes):
            ours = [
                Change(c.name, _sets(RecordSet, c.old), _sets(RecordSet, c.new)) for c in changes
            ]
            _call(self._link.apply, self._zones[zone], ours)

    return Provider


def _sets(kind, sets):
    return tuple(kind(record.name, record.type, record.ttl, record.values) for record in sets)


def _call(function, *arguments):
    try:
        return function(*arguments)
    except errors.ProviderError as error:
        names = [error.names] if isinstance(error, errors.RefusedChange) else []
        raise getattr(module("providers.errors"), type(error).__name__)(
            str(error), *names
        ) from None
