"""Objects from files, as people write them and as kubectl prints them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from protodns.config.files import STDIN, load_documents, read_text
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.text import printable, quoted
from protodns.sources.declaration import Kind
from protodns.sources.objects import KubeObject

MAX_MANIFEST_BYTES = 256 << 20
MAX_LIST_DEPTH = 8

_SUFFIXES = (".yaml", ".yml", ".json")
# YAML starts a new document here even inside a block scalar, so the text can be split first.
_DOCUMENT_START = re.compile(r"^(?:%.*\n){0,4}---(?=\s|\Z)", re.MULTILINE)
# Between JSON objects in a stream, as jq prints one.
_JSON_GAP = re.compile(r"(?<=\})[ \t\n]{1,80}(?<=\n)(?=\{)")


class _JsonList(msgspec.Struct, rename="camel"):
    """Its items are decoded one by one, so that a large list is never in memory as dicts."""

    kind: str
    items: list[msgspec.Raw]
    api_version: str = ""


class Manifests:
    """Reads files. What cannot be read becomes a problem, and the rest goes on."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        fixed = [kind for kind in kinds.values() if not (kind.namespace or kind.own_templates)]
        self._by_group = {(kind.group, kind.kind): kind for kind in fixed}
        self._by_name = {kind.kind: kinds.get(kind.kind, kind) for kind in fixed}
        self._by_letters = {name.lower(): name for name in self._by_name}
        # A config need not spell their kinds, and may list a resource that a source reads too.
        self._custom = {(k.group, k.kind.lower()): k for k in kinds.values() if k.own_templates}
        # Templates must see `false` and `80` as they would in a cluster.
        self._typed = any(kind.expand for kind in kinds.values())
        self.problems: list[Problem] = []
        # How many documents could be parsed.
        self.documents = 0
        # Whether a path that was asked for by name could not be read.
        self.incomplete = False

    def read(self, paths: Iterable[str]) -> Iterator[tuple[str, KubeObject]]:
        """Each object of a known kind, with that kind's key."""
        for path in paths:
            for file in self._files(path):
                label = "standard input" if file == STDIN else printable(file)
                try:
                    text = read_text(file, MAX_MANIFEST_BYTES)
                except InvalidInput as error:
                    self.incomplete |= file == path
                    self._report(label, str(error))
                    continue
                for document in self._documents(text, label):
                    self.documents += document is not None
                    yield from self._objects(document, label)

    def _files(self, path: str) -> list[str]:
        folder = Path(path)
        if path == STDIN or not os.path.isdir(path):
            return [path]
        files = [
            str(file)
            for file in sorted(folder.rglob("*"))
            if file.suffix.lower() in _SUFFIXES
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        ]
        if not files:
            self._report(printable(path), "it holds no .yaml, .yml or .json file; check the path")
        return files

    def _documents(self, text: str, label: str) -> Iterator[Any]:
        if re.match(r"\s*[\[{]", text):
            parts = _JSON_GAP.split(text) if "\n{" in text else [text]  # The split is slow.
            # It may still be YAML, whose reader also gives the better message.
            with suppress(ValueError, RecursionError):
                yield from [_decode_json(part) for part in parts]  # All or none.
                return
        starts = [0, *(match.start() for match in _DOCUMENT_START.finditer(text))]
        lines = 0
        for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
            try:
                yield from load_documents(text[start:end], "", typed=self._typed)
            except InvalidInput as error:
                self._report(label, _shifted(str(error), lines))
            lines += text.count("\n", start, end)

    def _objects(
        self, document: Any, label: str, version: str = "", name: str = "", depth: int = 0
    ) -> Iterator[tuple[str, KubeObject]]:
        """`version` and `name` are the type that a list such as a ServiceList gives its items."""
        items = document if isinstance(document, list) else None
        if isinstance(document, dict):
            version = _word(document.get("apiVersion")) or version
            name = _word(document.get("kind")) or name
            if name.endswith("List") and isinstance(document.get("items"), list):
                items, name = document["items"], name.removesuffix("List")
        if items is not None and depth < MAX_LIST_DEPTH:
            for item in items:
                try:
                    if isinstance(item, msgspec.Raw):
                        item = msgspec.json.decode(item)
                except (ValueError, RecursionError):
                    self._report(label, "an item of its list is not valid JSON; fix it")
                else:
                    yield from self._objects(item, label, name and version, name, depth + 1)
        elif items is not None:
            self._report(label, f"its lists nest over {MAX_LIST_DEPTH} deep; flatten them")
        elif not isinstance(document, dict):
            if document is not None:
                self._report(label, "a document is no Kubernetes object; remove it")
        elif not name and "metadata" in document:
            self._report(label, "an object has no kind; give it one")
        elif kinds := self._kinds_of(version, name):
            for kind in kinds:
                obj = kind.convert(_placed(kind, document) | {"kind": name})
                if obj.metadata.name:
                    yield kind.key, obj
                else:
                    self._report(label, f"a {name} has no metadata.name; give it one")
        elif (meant := self._by_letters.get(_letters(name))) and self._kinds_of(version, meant):
            self._report(label, f"there is no kind {quoted(name)}; write {meant}")

    def _kinds_of(self, version: str, name: str) -> list[Kind]:
        group = version.rpartition("/")[0]
        fixed = self._by_group.get((group, name)) if version else self._by_name.get(name)
        return [kind for kind in (fixed, self._custom.get((group, name.lower()))) if kind]

    def _report(self, label: str, message: str) -> None:
        message = printable(message).removeprefix(f"{label}, ").removeprefix(", ").strip()
        self.problems.append(Problem(label, Reason.INVALID_OBJECT, message))


def _decode_json(text: str) -> Any:
    with suppress(msgspec.ValidationError):
        listed = msgspec.json.decode(text, type=_JsonList)
        if listed.kind.endswith("List"):
            return {"kind": listed.kind, "apiVersion": listed.api_version, "items": listed.items}
    return msgspec.json.decode(text)


def _shifted(message: str, lines: int) -> str:
    """A message about one document, with its line counted from the start of the file."""
    return re.sub(r"^, line (\d+)", lambda match: f", line {int(match[1]) + lines}", message)


def _word(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", unicodedata.normalize("NFKC", name[:100]).lower())


def _placed(kind: Kind, document: dict[str, Any]) -> dict[str, Any]:
    """In the namespace where `kubectl apply` would put it."""
    if not isinstance(metadata := document.get("metadata"), dict):
        return document
    namespace = (metadata.get("namespace") or "default") if kind.namespaced else ""
    return document | {"metadata": metadata | {"namespace": namespace}}
