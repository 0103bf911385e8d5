"""BIND's $GENERATE, written out as lines."""

import re
from collections.abc import Iterator

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

_RANGE = re.compile(r"([0-9]{1,10})-([0-9]{1,10})(?:/([0-9]{1,10}))?")
# An escape, a literal dollar sign, or the counter with its offset, width and base.
_FIELD = re.compile(r"\\.|\$\$|\$(?:\{([^}]*)\}?)?")
_MODIFIERS = re.compile(r"([-+]?[0-9]{1,10})(?:,([0-9]{1,3})(?:,([doxXnN]))?)?")


def counter_of(words: list[str]) -> range:
    match = _RANGE.fullmatch(words[0]) if len(words) >= 4 else None
    if not match or int(match[1]) > int(match[2]) or int(match[3] or 1) == 0:
        raise InvalidInput("write $GENERATE like: $GENERATE 1-9 host$ A 10.0.0.$")
    return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))


def generated_lines(words: list[str]) -> Iterator[str]:
    owner, *middle, value = words[1:]
    if value[0] == '"':  # The quotes only hold a value of several words together.
        value = value[1:-1].replace('\\"', '"')
    for number in counter_of(words):
        yield " ".join([_filled(owner, number), *middle, _filled(value, number)])


def _filled(template: str, number: int) -> str:
    def fill(field: re.Match[str]) -> str:
        if field[0] == "$$":
            return "\\$"
        if field[0][0] == "\\":
            return field[0]
        return _formatted(number, "0" if field[1] is None else field[1])

    return _FIELD.sub(fill, template)


def _formatted(number: int, modifiers: str) -> str:
    match = _MODIFIERS.fullmatch(modifiers)
    if not match:
        raise InvalidInput(f"{quoted(modifiers)} is not an offset, width and base, such as 0,3,d")
    number, width, base = number + int(match[1]), int(match[2] or 0), match[3] or "d"
    if base not in "nN":
        return format(number, f"0{width}{base}")
    # Reversed nibbles, as in ip6.arpa. The width counts the dots.
    nibbles = ".".join(reversed(format(number, "x" if base == "n" else "X")))
    return (nibbles + ".0" * width)[: max(width, len(nibbles))]
