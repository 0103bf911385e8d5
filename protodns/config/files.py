"""Reading the files that people write: any usual encoding, and a limit on size."""

import codecs
from pathlib import Path
from typing import BinaryIO

from protodns.model.errors import InvalidInput

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path | str, limit: int) -> str:
    """A file's text, without a byte order mark and with `\\n` line ends."""
    try:
        with open(path, "rb") as stream:
            return read_stream(stream, str(path), limit)
    except OSError as error:
        raise InvalidInput(
            f"cannot read {path}: {error.strerror}; check the path and its permissions"
        ) from None


def read_stream(stream: BinaryIO, label: str, limit: int) -> str:
    data = bytearray()  # In pieces, since one read would reserve the whole limit.
    while len(data) <= limit and (piece := stream.read(1 << 20)):
        data += piece
    if len(data) > limit:
        raise InvalidInput(f"{label} is over the limit of {limit:,} bytes; is it the right file?")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{label}, line {line}: this is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise InvalidInput(f"{label} holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
