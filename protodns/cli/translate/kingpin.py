"""external-dns's command line and environment, in the syntax of Go's kingpin."""

import re
from collections.abc import Mapping, Sequence

from protodns.cli.translate.flagtable import FLAGS
from protodns.model.durations import parse_duration
from protodns.model.errors import InvalidInput

ENV_PREFIX = "EXTERNAL_DNS_"

# None stands for a value that only the cluster knows, such as one from a Secret.
Value = str | None
Given = dict[str, list[Value]]

_FLAG = re.compile(r"--([a-z0-9][a-z0-9_-]{0,80})(?:=(.*))?", re.DOTALL | re.IGNORECASE)
_REFERENCE = re.compile(r"\$\(([^()]*)\)|\$\$")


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


class Flags:
    def __init__(self, given: Given) -> None:
        self._given = given

    def items(self, name: str) -> list[str]:
        values = self._given.get(name, [])
        if None in values:
            raise InvalidInput(
                f"the manifest takes --{name} from a Secret, a ConfigMap or a field; "
                f"give its value after the other options, as in: -- --{name}=VALUE"
            )
        return list(dict.fromkeys(text for value in values if value and (text := value.strip())))

    def text(self, name: str, default: str = "") -> str:
        return (self.items(name) or [default])[-1]

    def seconds(self, name: str, default: float = 0) -> float:
        text = self.text(name)
        try:
            return parse_duration(text) if text else default
        except InvalidInput as error:
            raise InvalidInput(f"--{name}: {error}") from None

    def switch(self, name: str, default: bool = False) -> bool:
        value = self.text(name, str(default)).lower()
        if value not in ("1", "t", "true", "0", "f", "false"):
            raise InvalidInput(
                f"--{name} takes no value; write --{name} or --no-{name}, "
                f"or set {_variable(name)} to true or false"
                if name in FLAGS
                else f"{name} is neither true nor false; set it to 1, or remove it"
            )
        return value in ("1", "t", "true")

    def present(self, name: str) -> bool:
        """Whether a flag is given. Its value is never read, so it may be a secret."""
        return any(value != "" for value in self._given.get(name, ()))

    def names(self) -> set[str]:
        return set(self._given)
