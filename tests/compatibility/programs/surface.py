"""Prints the commands, flags and Python API of whichever protodns is on the path."""

import inspect
import json
from enum import Enum
from importlib import import_module

import click

import protodns
from protodns.cli.main import protodns as group

PROVIDERS = ("route53", "clouddns", "rfc2136", "coredns", "zonefile", "webhook")
MODULES = [
    *(f"model.{name}" for name in ("records", "wants", "names", "errors")),
    *("config.loader", "config.settings", "engine.pipeline", "operations.explain"),
    *(f"providers.{name}" for name in ("base", "errors", "factory", *PROVIDERS)),
    *("cli.main", "cli.dns_controller"),
]


def option(parameter):
    info = parameter.to_info_dict()
    plain = isinstance(info["default"], str | int | bool)
    return {
        "spellings": dict.fromkeys(info["opts"]),
        "choices": dict.fromkeys(info["type"].get("choices", ())),
        "default": info["default"] if plain else None,
        **{key: info.get(key) for key in ("is_flag", "multiple", "required", "envvar", "nargs")},
    }


def commands():
    context = click.Context(group)
    return {
        name: {p.opts[0]: option(p) for p in group.get_command(context, name).params}
        for name in group.list_commands(context)
    }


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception class with the built-in constructor
        return {}
    return {
        p.name: {
            "position": None if p.kind is p.KEYWORD_ONLY else position,
            "required": p.default is p.empty,
        }
        for position, p in enumerate(found)
    }


def describe(value):
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value) or issubclass(value, Enum):
        return {}
    ours = [base for base in value.__mro__ if base.__module__.startswith("protodns")]
    members = {name for base in ours for name in vars(base) if not name.startswith("_")}
    return {
        "parameters": parameters(value),
        "abstract": sorted(getattr(value, "__abstractmethods__", ())),
        "members": {name: describe(getattr(value, name)) for name in members},
    }


def public_names(module):
    """What it exports, or else what it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    source = inspect.getsource(module)
    return [
        name
        for name in vars(module)
        if not name.startswith("_")
        and name != "log"
        and any(f"\n{start}" in source for start in (f"def {name}(", f"class {name}", f"{name} ="))
    ]


def python_api():
    modules = {name: import_module(f"protodns.{name}") for name in MODULES}
    return {
        path: {name: describe(getattr(module, name)) for name in public_names(module)}
        for path, module in modules.items()
    }


print(json.dumps({"path": protodns.__file__, "commands": commands(), "api": python_api()}))
