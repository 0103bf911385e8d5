"""Reading the files that people write: any usual encoding, YAML, and limits on their size."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
STDIN = "-"
MAX_DEPTH = 100
MAX_ALIASED_NODES = 100_000  # in one document, counting what each alias expands to
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def read_text(path: Path | str, limit: int) -> str:
    """A file's text, without a byte order mark and with `\\n` line ends. `-` is standard input."""
    if path == STDIN:
        return read_stream(sys.stdin.buffer, "standard input", limit)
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


def load_documents(text: str, label: str, *, typed: bool = False) -> Iterator[Any]:
    """Each document as dicts, lists, strings and None.

    If `typed`, unquoted values that JSON would spell the same are booleans and integers.
    """
    try:
        events = yaml.parse(text, Loader=_Loader)
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield _Builder(events, label, typed).build(next(events), 0)
    except yaml.YAMLError as error:
        raise InvalidInput(_explain(error, text, label)) from None


class _Builder:
    """Builds from events, because PyYAML's own composer has no limit on nesting or aliases."""

    def __init__(self, events: Iterator[Any], label: str, typed: bool) -> None:
        self._typed = typed
        self._events = events
        self._label = label
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, nodes, levels
        self._deepest = 0
        self._nodes = 0
        self._aliased = 0

    def build(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event, depth)
        before, deepest_before = self._nodes, self._deepest
        self._deepest = 0
        self._reach(event, depth)
        self._nodes += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in _NULLS else event.value
            if self._typed and value and event.implicit[0] and not is_key:
                value = int(value) if _INTEGER.fullmatch(value) else _BOOLEANS.get(value, value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self.build(item, depth + 1))
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self.build(event, depth + 1, is_key=True)
            if not isinstance(key, str):
                raise self._error(event, "a key must be plain text; put quotes around it")
            if key.startswith("\N{NO-BREAK SPACE}"):
                raise self._error(event, "it is indented with no-break spaces; use plain spaces")
            if key in mapping:
                raise self._error(event, f"the key {quoted(key)} is given twice; remove one")
            mapping[key] = self.build(next(self._events), depth + 1)
            if key == "<<":
                merged = mapping[key] if isinstance(mapping[key], list) else [mapping[key]]
                if not all(isinstance(other, dict) for other in merged):
                    raise self._error(event, "'<<' merges only mappings; give it one")
                mapping[key] = merged
        # The mapping's own keys win, and then those of the earlier merged ones.
        layers = [*reversed(mapping.pop("<<", ())), mapping]
        return {key: value for layer in layers for key, value in layer.items()}

    def _reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(event, f"it nests deeper than {MAX_DEPTH} levels; flatten it")
        self._deepest = max(self._deepest, depth)

    def _follow(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, "a value that starts with * is an alias; put quotes around it")
        value, size, levels = self._anchors[event.anchor]
        self._reach(event, depth + levels)
        self._nodes += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_NODES:
            raise self._error(
                event, f"its aliases expand to over {MAX_ALIASED_NODES:,} values; use fewer"
            )
        return value

    def _error(self, event: Any, message: str) -> InvalidInput:
        return InvalidInput(f"{self._label}, line {event.start_mark.line + 1}: {message}")


def _explain(error: yaml.YAMLError, text: str, label: str) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{label} is not YAML: it holds a control character; remove it"
    lines = text.split("\n")
    line = lines[min(mark.line, len(lines) - 1)]
    fix = "check the indentation, brackets and quotes there"
    if "\t" in line[: mark.column + 1]:
        fix = "indent with spaces, not tabs"
    elif isinstance(error, yaml.scanner.ScannerError) and _token_start(error, lines) == "*":
        fix = "put quotes around a value that starts with *"
    # The line itself is not shown: it might hold a secret.
    return f"{label}, line {mark.line + 1}: not YAML ({getattr(error, 'problem', '')}); {fix}"


def _token_start(error: yaml.MarkedYAMLError, lines: list[str]) -> str:
    mark = error.context_mark
    return "".join(lines[mark.line : mark.line + 1])[mark.column : mark.column + 1] if mark else ""
