"""A drop-in's flags, as external-dns's command line and variables give them, and their config."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from protodns.cli.dropin.flagtable import FLAGS
from protodns.config.loader import parse_settings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, about
from protodns.model.text import parse_duration

ENV_PREFIX = "EXTERNAL_DNS_"
TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}

# None stands for a value that only the cluster knows, such as one from a Secret.
Value = str | None
Given = dict[str, list[Value]]
Document = dict[str, Any]
T = TypeVar("T")

_FLAG = re.compile(r"--([a-z0-9][a-z0-9_-]{0,80})(?:=(.*))?", re.DOTALL | re.IGNORECASE)
_REFERENCE = re.compile(r"\$\(([^()]*)\)|\$\$")
# A placeholder for an unknown cluster name. Under .invalid, it reserves no real DNS name.
UNNAMED_CLUSTER = "cluster.invalid"
# An empty list that is written out, where the default is not empty.
NOTHING = object()


def parse_arguments(words: Sequence[str], env: Mapping[str, Value] | None = None) -> Given:
    """The values of each flag. With `env`, `$(NAME)` is expanded as the kubelet does it."""
    given: Given = {}
    position = 0
    while position < len(words):
        match = _FLAG.fullmatch(words[position].strip())
        position += 1
        if not match:
            # The word is not shown: it might be a secret.
            raise InvalidInput(
                f"argument {position} of external-dns is not a flag; write each as --name=value"
            )
        name, value = match[1], match[2]
        if value is None:
            # external-dns has no positional arguments, so a bare word is this flag's value.
            known = FLAGS.get(name.removeprefix("no-"))
            is_next_a_value = position < len(words) and not words[position].strip().startswith("--")
            if is_next_a_value and not (known and known.is_switch):
                value = words[position]
                position += 1
            elif known and not known.is_switch:
                raise InvalidInput(f"--{name} has no value; write it as --{name}=VALUE")
            elif name.startswith("no-"):
                name, value = name.removeprefix("no-"), "false"
            else:
                value = "true"
        given.setdefault(name, []).append(value if env is None else expand(value, env))
    return given


def parse_environment(env: Mapping[str, Value]) -> Given:
    """The flags that `EXTERNAL_DNS_*` variables set. Each line is one value.

    Others are ignored: Kubernetes sets `EXTERNAL_DNS_PORT` and more for a Service of that name.
    """
    values = {name: env.get(_variable(name), "") for name in FLAGS}
    return {
        name: [None] if value is None else [*value.splitlines()]
        for name, value in values.items()
        if value != ""
    }


def _variable(flag: str) -> str:
    return ENV_PREFIX + flag.upper().replace("-", "_")


def expand(text: str, env: Mapping[str, Value]) -> Value:
    names = [name for name in _REFERENCE.findall(text) if name]
    if any(env.get(name) is None for name in names):
        return None
    if sum(len(env[name] or "") for name in names) > 1 << 16:
        raise InvalidInput("a value expands to over 64 KiB; is this the right manifest?")
    return _REFERENCE.sub(lambda match: env.get(match[1]) or ("" if match[1] else "$"), text)


class Flags(Struct, frozen=True):
    given: Given

    def _values(self, name: str) -> list[str]:
        values = self.given.get(name, [])
        if None in values:
            raise InvalidInput(
                f"the manifest takes --{name} from a Secret, a ConfigMap or a field; "
                f"give its value after the other options, as in: -- --{name}=VALUE"
            )
        return [text for value in values if value and (text := value.strip())]

    def items(self, name: str) -> list[str]:
        return list(dict.fromkeys(self._values(name)))

    def text(self, name: str, default: str = "") -> str:
        return (self._values(name) or [default])[-1]

    def path(self, name: str) -> Path | None:
        return Path(text) if (text := self.text(name)) else None

    def seconds(self, name: str, default: float = 0) -> float:
        return (self.parsed(name, parse_duration) or [default])[-1]

    def parsed(self, name: str, parse: Callable[[str], T]) -> list[T]:
        values = self._values(name)
        with about(f"--{name}"):
            return [parse(value) for value in values]

    def switch(self, name: str, default: bool = False) -> bool:
        value = self.text(name, str(default)).lower()
        if value not in TRUTHS:
            raise InvalidInput(
                f"--{name} takes no value; write --{name} or --no-{name}, "
                f"or set {_variable(name)} to true or false"
                if name in FLAGS
                else f"{name} is neither true nor false; set it to 1, or remove it"
            )
        return TRUTHS[value]

    def present(self, name: str) -> bool:
        """Whether a flag is given. Its value is never read, so it may be a secret."""
        return any(value != "" for value in self.given.get(name, ()))


class Translation(Struct, frozen=True):
    document: Document
    # What could not be carried over, or works otherwise here. None holds a secret.
    notes: list[str]

    def config(self) -> Document:
        return dict(_pruned(self.document))

    def settings(self) -> Settings:
        with about("these flags give a config that cannot be used"):
            return parse_settings(self.config(), Path())


def _pruned(value: Any) -> Any:
    """A copy without empty keys. It shares no object, since YAML would write an alias for it."""
    if isinstance(value, dict):
        kept = {key: _pruned(item) for key, item in value.items()}
        given = {key: item for key, item in kept.items() if item not in ("", None, [], {})}
        return {key: [] if item is NOTHING else item for key, item in given.items()}
    if isinstance(value, list | tuple):
        return [_pruned(item) for item in value]
    return value
