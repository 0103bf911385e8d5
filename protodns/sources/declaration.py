"""What a source declares about each of its kinds."""

from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from protodns.sources.objects import KubeObject, Metadata, Undecodable


class Kind(Struct, frozen=True):
    # Our name for it: a key of `KINDS`, and the first part of a source.
    key: str
    # The API's name for it.
    kind: str
    group: str
    # In order of preference.
    versions: tuple[str, ...]
    plural: str
    struct: type[KubeObject]
    namespaced: bool = True
    # Set where only one well-known object is read.
    namespace: str = ""
    label_selector: str = ""
    field_selector: str = ""

    def decode(self, body: bytes | msgspec.Raw) -> KubeObject:
        """One object from well-formed JSON. One of the wrong shape gives an `Undecodable`."""
        try:
            return _decoder(self.struct).decode(body)
        except msgspec.ValidationError:
            return self.convert(msgspec.json.decode(body))

    def convert(self, document: Any) -> KubeObject:
        """As `decode`, from dicts and lists. Any scalar may be text, and null means absent."""
        try:
            return msgspec.convert(document, self.struct, strict=False)
        except msgspec.ValidationError:
            document = _as_text(document)
        try:
            return msgspec.convert(document, self.struct, strict=False)
        except msgspec.ValidationError as error:
            return Undecodable(_salvage(document), str(error))


@cache
def _decoder(struct: type[KubeObject]) -> msgspec.json.Decoder[KubeObject]:
    return msgspec.json.Decoder(struct)


def _as_text(value: Any, depth: int = 12) -> Any:
    """Without nulls, and with every scalar as text. No field that is read lies below `depth`."""
    if isinstance(value, dict) and depth:
        return {key: _as_text(item, depth - 1) for key, item in value.items() if item is not None}
    if isinstance(value, list) and depth:
        return [_as_text(item, depth - 1) for item in value if item is not None]
    return str(value).lower() if isinstance(value, int | float) else value


def _salvage(document: Any) -> Metadata:
    """The fields of the metadata that can be read."""
    metadata = document.get("metadata") if isinstance(document, dict) else None
    good = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        try:
            msgspec.convert({key: value}, Metadata, strict=False)
        except msgspec.ValidationError:
            continue
        good[key] = value
    return msgspec.convert(good, Metadata, strict=False)
