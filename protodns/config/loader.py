"""From a config file to `Settings`, or to one message that says what is wrong with it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import inspect

from protodns.config.controller import ControllerSettings
from protodns.config.files import load_documents, read_text
from protodns.config.plugins import find_provider, provider_types
from protodns.config.providers import ProviderSettings
from protodns.config.settings import Settings, checked
from protodns.model.errors import InvalidInput, about
from protodns.model.text import quoted

MAX_CONFIG_BYTES = 1 << 20

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HARMLESS_BLANKS = frozenset(
    {"comment", "compatibility", "listen", "txtPrefix", "txtSuffix", "wildcardReplacement"}
)
_TYPOGRAPHIC_QUOTES = re.compile("[\u2018\u2019\u201c\u201d\u201e]")


def load_settings(path: Path, *, templates: bool = True) -> Settings:
    documents = load_documents(read_text(path, MAX_CONFIG_BYTES), str(path))
    first, *others = [document for document in documents if document is not None] or [{}]
    with about(path):
        if others:
            raise InvalidInput("it holds several YAML documents; keep one")
        return parse_settings(first, path.absolute().parent, templates=templates)


def parse_settings(document: object, directory: Path, *, templates: bool = True) -> Settings:
    """Settings from the file's structure. Relative paths start at `directory`.

    Without `templates` those are not parsed: the agent runs none, and must start despite them.
    """
    settings: Settings = checked(_Reader(directory).read(inspect.type_info(Settings), document, ""))
    if templates:
        check_templates(settings.controller)
    return settings


def check_templates(controller: ControllerSettings) -> None:
    """Parses them. The interpreter is loaded only if there are any."""
    settings = {
        "controller.nameTemplates": controller.name_templates,
        "controller.targetTemplates": controller.target_templates,
        "controller.nameTargetTemplates": controller.name_target_templates,
    }
    for index, entry in enumerate(controller.custom_resources):
        where = f"controller.customResources[{index}]"
        settings |= {f"{where}.hosts": entry.hosts, f"{where}.targets": entry.targets}
    for where, texts in settings.items():
        if texts:
            from protodns.config.templates import Template

            with about(where):
                Template(",".join(texts))  # external-dns joins them so.


class _Reader:
    """Walks the document beside the schema, so that each error can say where it is."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def read(self, kind: inspect.Type, value: Any, where: str) -> Any:
        kind = alternatives(kind)[0]
        if isinstance(kind, inspect.StructType):
            mapping = _mapping(value, where)
            if kind.cls is ProviderSettings:
                return self.read(_provider_type(mapping.get("type"), where), mapping, where)
            return self._section(kind, mapping, where)
        if isinstance(kind, inspect.VarTupleType):
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(
                self.read(kind.item_type, item, f"{where}[{index}]")
                for index, item in enumerate(items)
            )
        if isinstance(kind, inspect.DictType):
            return {
                key: self.read(kind.value_type, [] if item is None else item, f"{where}.{key}")
                for key, item in _mapping(value, where).items()
            }
        with about(where):
            if _is_blank(value) or isinstance(value, dict | list):
                raise InvalidInput("give one value here")
            return self._scalar(kind, str(value))

    def _section(self, kind: inspect.StructType, mapping: dict[str, Any], where: str) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        prefix = f"{where}." if where else ""
        given = {}
        for key, value in mapping.items():
            if key == kind.tag_field:
                continue
            if key not in fields:
                raise _unknown_key(prefix, key, fields)
            field = fields[key]
            if value is None and key == "bootstrap":
                value = {}  # Its mere presence switches the handoff on.
            if not _is_blank(value):
                given[field.name] = self.read(field.type, value, prefix + key)
            elif not (field.required or may_be_blank(field)):
                raise InvalidInput(
                    f"'{prefix}{key}' is blank; give it a value, or remove the key for its default"
                )
        for key, field in fields.items():
            if field.required and field.name not in given:
                raise InvalidInput(f"'{prefix}{key}' is missing; add it")
            # A default path is relative to the file too.
            if isinstance(field.default, str) and field.default and field.name not in given:
                given[field.name] = self._scalar(field.type, field.default)
        return kind.cls(**given)

    def _scalar(self, kind: inspect.Type, text: str) -> Any:
        if _TYPOGRAPHIC_QUOTES.search(text):
            raise InvalidInput(f"{quoted(text)} holds a typographic quote; use plain quotes")
        text = text.strip()
        name = scalar_name(kind)
        if name in ("", "text", "path") and not text.isprintable():
            raise InvalidInput(f"{quoted(text)} holds a control character; remove it")
        if name == "path":
            return str(self._directory / text)
        if isinstance(kind, inspect.Metadata):
            return (kind.extra or {})["parse"](text)
        if isinstance(kind, inspect.LiteralType):
            known = {str(value).lower(): str(value) for value in kind.values}
            if text.lower() not in known:
                raise _unknown(text, list(known.values()))
            return known[text.lower()]
        if isinstance(kind, inspect.BoolType):
            if text.lower() not in _BOOLEANS:
                raise InvalidInput(f"{quoted(text)} is neither true nor false; write one of them")
            return _BOOLEANS[text.lower()]
        if isinstance(kind, inspect.IntType):
            least, most = kind.ge or 0, kind.le or 2**31
            if not re.fullmatch("[0-9]{1,10}", text) or not least <= int(text) <= most:
                raise InvalidInput(f"{quoted(text)}: give a whole number from {least} to {most}")
            return int(text)
        return text


def scalar_name(kind: inspect.Type) -> str:
    """Which of the config's own scalar types this is, if any."""
    return str((kind.extra or {})["scalar"]) if isinstance(kind, inspect.Metadata) else ""


def alternatives(kind: inspect.Type) -> list[inspect.Type]:
    """The types that a setting may have, apart from null."""
    kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    return [kind for kind in kinds if not isinstance(kind, inspect.NoneType)]


def may_be_blank(field: inspect.Field) -> bool:
    """A blank is often a variable that was not set. It must not choose who we are or what we touch.

    So it stands for the default only in a section, in a number, and in a few harmless keys.
    """
    kind = alternatives(field.type)[0]
    kind = kind.type if isinstance(kind, inspect.Metadata) else kind
    is_harmless = isinstance(kind, inspect.StructType | inspect.IntType | inspect.FloatType)
    return is_harmless or field.encode_name in _HARMLESS_BLANKS


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _provider_type(name: object, where: str) -> inspect.Type:
    if not isinstance(name, str):
        raise InvalidInput(f"{where}: 'type' is missing; give one of {', '.join(provider_types())}")
    with about(f"{where}.type"):
        if declared := find_provider(name.strip().lower()):
            return inspect.type_info(declared)
        raise _unknown(name, provider_types())


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{where or 'the top level'}: write 'key: value' pairs here")
    return value


def _unknown_key(prefix: str, key: str, known: Iterable[str]) -> InvalidInput:
    cure = f"the nearest known one is '{prefix}{_nearest(key, known)}'"
    paths = [path for path in _paths(inspect.type_info(Settings)) if f".{path}".endswith(f".{key}")]
    if paths:
        cure += f". If you mean {' or '.join(map(repr, paths))}, correct its indentation"
    return InvalidInput(f"unknown key {quoted(prefix + key)}; {cure}")


def _paths(kind: inspect.Type, where: str = "") -> Iterator[str]:
    """Every key at or below a section, such as `bootstrap.etcd[].name`."""
    kind = alternatives(kind)[0]
    if isinstance(kind, inspect.VarTupleType):
        yield from _paths(kind.item_type, f"{where}[]")
    elif isinstance(kind, inspect.StructType):
        for field in kind.fields:
            path = f"{where}.{field.encode_name}".removeprefix(".")
            yield path
            yield from _paths(field.type, path)


def _unknown(text: str, choices: list[str]) -> InvalidInput:
    return InvalidInput(
        f"{quoted(text)} is unknown; the nearest known value is '{_nearest(text, choices)}' "
        f"(all: {', '.join(choices)})"
    )


def _nearest(word: str, known: Iterable[str]) -> str:
    from difflib import SequenceMatcher

    typed = word[:100].lower()
    return max(known, key=lambda key: SequenceMatcher(None, typed, key.lower()).ratio(), default="")
