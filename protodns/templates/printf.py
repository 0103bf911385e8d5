"""The part of Go's fmt.Sprintf that is of use in names. The rest is an error, never garbage."""

import re
from typing import Any

from protodns.model.text import quoted
from protodns.templates.values import ZERO, Budget, TemplateError, check_length, shown, type_name

_VERB = re.compile(r"%([-+0]*)([1-9][0-9]{0,3})?(?:\.([0-9]{1,2}))?(.?)", re.DOTALL)
_MISSING = object()


def printf(budget: Budget, pattern: str, *arguments: Any) -> str:
    remaining, length = iter(arguments), len(pattern)

    def expand(match: re.Match[str]) -> str:
        nonlocal length
        budget.spend()
        flags, width, precision, verb = match.groups()
        if verb == "%":
            return verb
        if (value := next(remaining, _MISSING)) is _MISSING:
            raise TemplateError(f"printf has no argument for {quoted(match[0])}")
        text = _formatted(verb, value, precision, budget)
        if "+" in flags and verb in "df" and not text.startswith("-"):
            text = f"+{text}"
        size = int(width or 0)
        length += max(size, len(text))
        check_length(length)
        if "-" in flags:
            return text.ljust(size)
        return text.zfill(size) if "0" in flags else text.rjust(size)

    result = _VERB.sub(expand, pattern)
    if next(remaining, _MISSING) is not _MISSING:
        raise TemplateError(f"printf has more arguments than {quoted(pattern)} has verbs")
    return result


def _formatted(verb: str, value: Any, precision: str | None, budget: Budget) -> str:
    if value is ZERO:
        value = {"d": 0, "t": False}.get(verb, "")
    kind = type(value)
    if kind is str and verb in ("s", "v"):
        return str(value[: int(precision)] if precision else value)
    if kind is float and verb == "f":
        return f"{value:.{precision or 6}f}"
    if precision is None:
        if verb == "v" or (kind is bool and verb == "t"):
            return shown(value, budget)
        if kind is int and verb in ("d", "x", "X", "o", "b"):
            return format(value, verb)
        if kind is str and verb in ("x", "X"):
            digits: str = value.encode(errors="replace").hex()
            return digits.upper() if verb == "X" else digits
    raise TemplateError(f"printf cannot show {type_name(value)} with {quoted('%' + verb)}")
