"""The provider: a compare-and-swap of a zone's sets, under a lock on its file."""

import io
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from protodns.config.files import read_stream
from protodns.model.errors import InvalidInput
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.text import printable
from protodns.model.values import IP_TYPES
from protodns.providers.base import ConfiguredProvider
from protodns.providers.errors import Denied, Rejected, Unsupported
from protodns.providers.zonefile import ZoneFileSettings
from protodns.providers.zonefile.document import NEW_ZONE, Document, round_trips
from protodns.providers.zonefile.files import MAX_BYTES, locked, read_file, replace_file
from protodns.providers.zonerules import (
    Swap,
    breaks_host_rules,
    check_preconditions,
    check_servable,
    checked_swaps,
    refusal,
)

_MAX_INCLUDES = 1000


class ZoneFileProvider(ConfiguredProvider[ZoneFileSettings]):
    capabilities = ZoneFileSettings.capabilities

    def __init__(self, settings: ZoneFileSettings) -> None:
        super().__init__(settings)
        self._files = {
            zone.name: _ZoneFile(Path(settings.directory, f"{zone.name}zone"), zone.name)
            for zone in self.zones()
        }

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
            with locked(file.path, self._settings.timeout) as target, file.guard:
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
        if not self._document or any(read_file(p) != known for p, known in self._sources.items()):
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
        replace_file(target, before, content)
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
        content = read_file(self.path)
        self._sources = {self.path: content}
        sizes = [len(content or b"")]

        def include(name: str) -> str:
            path = self.path.parent / name
            if (included := read_file(path)) is None:
                raise InvalidInput(
                    f"cannot find {printable(str(path))}, and a relative path starts at this "
                    "file's directory"
                )
            self._sources.setdefault(path, included)
            sizes.append(len(included))
            if len(sizes) > _MAX_INCLUDES or sum(sizes) > MAX_BYTES:
                raise InvalidInput(
                    f"the zone is over {_MAX_INCLUDES:,} files or {MAX_BYTES:,} bytes"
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
        return read_stream(io.BytesIO(content), source, MAX_BYTES)
    except InvalidInput:
        if b"\0" in content:
            raise
    # A server reads bytes, so one such as a Latin-1 letter in a comment is kept as it is.
    text = content.decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").replace("\r", "\n")
