"""The config's JSON Schema, made from the `Section` classes and their fields' docstrings.

It serves editors and CI. The loader has the last word: it also checks names, addresses and the
rules that span several settings.
"""

import ast
from collections.abc import Callable
from functools import cache
from inspect import getsource
from itertools import pairwise
from textwrap import dedent
from typing import Any

from msgspec import inspect

from protodns.config.loader import alternatives, may_be_blank, scalar_name
from protodns.config.plugins import provider_sections
from protodns.config.settings import Settings
from protodns.model.text import format_duration

Schema = dict[str, Any]

# YAML makes a number of a member called `1`, and the loader reads it as text.
_TEXT: Schema = {"type": ["string", "number"]}
_SCALARS: dict[str, Schema] = {
    "duration": {
        "type": ["string", "number"],
        "minimum": 0,
        "pattern": r"^([0-9]+(\.[0-9]+)?|([0-9]+(\.[0-9]+)? ?(ns|us|ms|s|m|h|d) ?)+)$",
    },
    "rate": {
        "type": ["string", "number"],
        "exclusiveMinimum": 0,
        "pattern": r"^([0-9]+(\.[0-9]+)?|none)$",
    },
}


def config_schema(warn: Callable[[str], object] = lambda _: None) -> Schema:
    """It covers the installed plug-ins. `warn` is told of those that cannot be used."""
    schema: Schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "protodns config",
        **_schema(inspect.type_info(Settings)),
    }
    schema["properties"]["providers"]["items"] = _tagged(provider_sections(warn))
    return schema


def description(section: type, field: inspect.Field) -> str:
    """The docstring of a field, which a base class may have declared."""
    found = (_docstrings(base).get(field.name) for base in section.__mro__)
    return next(filter(None, found), "")


def spelled_default(field: inspect.Field) -> Any:
    """The default as written in a config file. None if it is empty or a whole section."""
    default = field.default
    if not isinstance(default, str | int | float | tuple) or default in ("", ()):
        return None
    if isinstance(default, float):
        return format_duration(default) if scalar_name(field.type) == "duration" else default
    return list(default) if isinstance(default, tuple) else default


@cache
def _docstrings(section: type) -> dict[str, str]:
    try:
        [definition] = ast.parse(dedent(getsource(section))).body
    except (OSError, TypeError, SyntaxError):  # a class that has no source file
        return {}
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _schema(kind: inspect.Type) -> Schema:
    match alternatives(kind):
        case [inspect.StructType() as section]:
            return _section(section)
        case [inspect.VarTupleType(item_type=item)]:
            return _one_or_many(_schema(item))
        case [inspect.DictType(value_type=value)]:
            return {"type": ["object"], "additionalProperties": _or_null(_schema(value))}
        case [inspect.LiteralType(values=values)]:
            return {"enum": list(values)}
        case [inspect.BoolType()]:
            return {"type": ["boolean"]}
        case [inspect.IntType(ge=least, le=most)]:
            return {"type": ["integer"], "minimum": least or 0, "maximum": most or 2**31}
    return _SCALARS.get(scalar_name(alternatives(kind)[0]), _TEXT)


def _section(kind: inspect.StructType) -> Schema:
    properties = {kind.tag_field: {"const": kind.tag}} if kind.tag_field else {}
    for field in kind.fields:
        schema = _schema(field.type)
        default = spelled_default(field)
        properties[field.encode_name] = {
            "description": description(kind.cls, field),
            **({} if default is None else {"default": default}),
            **(_or_null(schema) if may_be_blank(field) and not field.required else schema),
        }
    required = [field.encode_name for field in kind.fields if field.required]
    return {
        "type": ["object"],
        **({"required": required} if required else {}),
        "additionalProperties": False,
        "properties": properties,
    }


def _tagged(kinds: list[inspect.StructType]) -> Schema:
    # Unlike `oneOf`, conditions let a validator report the one key that is wrong.
    return {
        "type": ["object"],
        "required": ["type"],
        "properties": {"type": {"enum": [kind.tag for kind in kinds]}},
        "allOf": [
            {
                "if": {"required": ["type"], "properties": {"type": {"const": kind.tag}}},
                "then": _section(kind),
            }
            for kind in kinds
        ],
    }


def _one_or_many(item: Schema) -> Schema:
    """The loader accepts a single value in place of a list. The schema allows it for scalars."""
    many = {"type": ["array"], "items": item}
    return many if item.get("type") == ["object"] else {"anyOf": [many, item]}


def _or_null(schema: Schema) -> Schema:
    """A key with no value counts as not given."""
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], None]}
    if "anyOf" in schema:
        return {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    return schema | {"type": [*schema["type"], "null"]}
