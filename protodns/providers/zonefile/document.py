"""A zone file that can be edited set by set, leaving every other line as it was."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

from protodns.model.errors import InvalidInput
from protodns.model.names import is_within
from protodns.model.records import RecordSet
from protodns.providers.zonefile.parser import Entry, Include, Parser, with_serial

_SERIALS = 2**32
# Programs write a TTL and a class, and end each line. People's editors may not end the last one.
_EXPORTED_LINE = re.compile(r"[^\s;]*\s+[0-9]+\s+IN\s")
# A name server inside the zone would need an address, or BIND would not load the file.
NEW_ZONE = """\
; protodns edits this file. It keeps the records and comments that others add.
$ORIGIN {zone}
{zone}\t60\tIN\tSOA\tlocalhost. hostmaster.localhost. 0 3600 600 1209600 10
{zone}\t60\tIN\tNS\tlocalhost.
"""


class Document:
    def __init__(self, zone: str, text: str | None, include: Include | None = None) -> None:
        """Raises `InvalidInput` unless the text is this zone. None stands for a missing file."""
        self._zone = zone
        self._entries: list[Entry] = []
        self._names: dict[str, list[Entry]] = {}
        for entry in Parser(zone, include).entries(text or ""):
            self._entries.append(entry)
            if entry.name and is_within(entry.name, zone):
                self._names.setdefault(entry.name, []).append(entry)
        # A saved zone transfer has the same SOA at both ends.
        soas = len({entry.values for entry in self._soas()})
        if soas != 1 and text is not None:
            raise InvalidInput(f"it has {soas or 'no'} SOA records for {zone} and needs one")
        # What is left of a value can be a valid one, such as 192.0.2.1 of 192.0.2.15.
        if text and _EXPORTED_LINE.match(text.rpartition("\n")[2]):
            raise InvalidInput("its last record has no line end, so it seems to be cut off")

    def all_sets(self) -> Iterator[RecordSet]:
        for name in self._names:
            yield from self.sets_at(name).values()

    def sets_at(self, name: str) -> dict[str, RecordSet]:
        """By type. Where the lines of a set differ in TTL, the first counts."""
        sets: dict[str, RecordSet] = {}
        for entry in self._names.get(name, ()):
            ttl, values = entry.ttl, entry.values
            if earlier := sets.get(entry.type):
                ttl, values = earlier.ttl, tuple(sorted({*earlier.values, *values}))
            sets[entry.type] = RecordSet(name, entry.type, ttl, values)
        return sets

    def fixed_by(self, name: str, record_type: str) -> str:
        """The directive that keeps a set from being edited, if there is one."""
        at_name = self._names.get(name, ())
        return next((e.fixed_by for e in at_name if e.type == record_type and e.fixed_by), "")

    def serial_fixed_by(self) -> str:
        return next((soa.fixed_by for soa in self._soas() if not soa.text), "")

    def delete(self, name: str, record_type: str) -> Entry | None:
        """Remove a set but keep its comments. Returns its first entry."""
        at_name = self._names.get(name, [])
        gone = [entry for entry in at_name if entry.type == record_type]
        for entry in gone:
            if heir := entry.heir:
                at = heir.inherited_at
                heir.text = heir.text[:at] + heir.inherited + heir.text[at:]
            entry.text = "".join(f"{comment}\n" for comment in entry.comments)
            entry.heir, entry.inherited, entry.comments = None, "", ()
        at_name[:] = [entry for entry in at_name if entry.type != record_type]
        if not at_name:
            self._names.pop(name, None)
        return gone[0] if gone else None

    def put(self, record: RecordSet) -> None:
        """Write a set in the place of the one that it replaces, or else at the end."""
        entry = self.delete(record.name, record.type)
        if entry is None:
            entry = Entry("", record.name, record.type)
            self._entries.append(entry)
        entry.comments = tuple(entry.text.split("\n")[:-1])
        entry.text += _lines(record)
        entry.ttl, entry.values = record.ttl, record.values
        self._names.setdefault(record.name, []).append(entry)

    def raise_serial(self) -> None:
        fields = self._soas()[0].values[0].split(" ")
        serial = next_serial(int(fields[-5]), time.strftime("%Y%m%d", time.gmtime()))
        fields[-5] = str(serial)
        for soa in self._soas():
            soa.text, soa.values = with_serial(soa.text, serial), (" ".join(fields),)

    def render(self) -> str:
        self._entries = [entry for entry in self._entries if entry.text]
        return "".join([entry.text for entry in self._entries])

    def _soas(self) -> list[Entry]:
        return [entry for entry in self._names.get(self._zone, ()) if entry.type == "SOA"]


def next_serial(serial: int, today: str) -> int:
    """One more, in serial arithmetic. A serial like YYYYMMDDnn moves up to today (YYYYMMDD)."""
    digits = str(serial)
    is_dated = (
        len(digits) == 10
        and digits[:4] >= "1990"
        and "01" <= digits[4:6] <= "12"
        and "01" <= digits[6:8] <= "31"
    )
    if is_dated and digits[:8] < today:
        return int(today) * 100
    return (serial + 1) % _SERIALS or 1  # Some servers take 0 for "no serial".


def round_trips(*records: RecordSet) -> bool:
    """Whether the lines parse back to exactly these sets, so that no value can inject a record."""
    with suppress(InvalidInput):
        entries = Parser(".").entries("".join(map(_lines, records)))
        read = [(entry.name, entry.type, entry.ttl, entry.values) for entry in entries]
        return read == [(r.name, r.type, r.ttl, (value,)) for r in records for value in r.values]
    return False


def _lines(record: RecordSet) -> str:
    head = f"{record.name}\t{record.ttl}\tIN\t{record.type}\t"
    return "".join([f"{head}{value}\n" for value in record.values])
