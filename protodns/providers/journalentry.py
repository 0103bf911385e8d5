"""What a zone's journal record holds: the writes that a committed transaction still needs."""

import base64
import zlib

import msgspec
from msgspec import Struct

from protodns.model.names import is_within
from protodns.model.records import RecordSet, Zone
from protodns.model.txt import txt_from_text, txt_text
from protodns.providers.errors import Denied, Rejected
from protodns.providers.markers import journal_name

# Every release must read this form, or their writers would not finish each other's work.
_IDLE = "protodns-journal/1"
_TTL = 300
# Azure's limit for a TXT set.
_MAX_TEXT = 4096
_MAX_EXPANDED = 1 << 20


class Write(Struct, frozen=True, array_like=True):
    name: str
    type: str
    # A digest of the one version that it may replace. Empty while a CNAME clash keeps the set
    # from existing.
    over: str
    ttl: int = 0
    # With none, the set is deleted.
    values: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.type


def encode(zone: Zone, writes: list[Write]) -> RecordSet:
    text = _IDLE
    if writes:
        text += " " + base64.b64encode(zlib.compress(msgspec.json.encode(writes), 9)).decode()
    if len(text) > _MAX_TEXT:
        raise Rejected(
            f"{len(writes)} record sets that must change together do not fit in "
            f"{journal_name(zone)}; declare fewer members or etcd clusters, or shorter records"
        )
    return RecordSet(journal_name(zone), "TXT", _TTL, (txt_from_text(text),))


def decode(zone: Zone, record: RecordSet) -> list[Write]:
    try:
        (value,) = record.values
        version, _, packed = txt_text(value).partition(" ")
        writes = []
        if packed:
            data = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_EXPANDED)
            writes = msgspec.json.decode(data, type=list[Write])
        if version == _IDLE and all(is_within(write.name, zone.name) for write in writes):
            return writes
    except (ValueError, zlib.error, msgspec.DecodeError):
        pass
    raise Denied(
        f"the TXT record {record.name} is damaged, or from a later protodns; "
        "upgrade, or delete it while no agent or controller is writing"
    )
