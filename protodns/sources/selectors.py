"""Kubernetes label selectors, as text and as objects."""

import re

from msgspec import field

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.sources.objects import Part

_KEY = r"[A-Za-z0-9][A-Za-z0-9_./-]*"
_TERM = re.compile(
    rf"""\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:
        \s*(?P<sign>==?|!=)\s*(?P<value>[^\s,()=!]*)
        |\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\)
    )?)\s*(?:,|\Z)""",
    re.VERBOSE,
)


class Expression(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


def parse_selector(text: str, setting: str) -> LabelSelector | None:
    """A selector in kubectl's syntax, or None if `text` is blank."""
    expressions = []
    text, start = text.strip(), 0
    while start < len(text):
        term = _TERM.match(text, start)
        if term is None:
            raise InvalidInput(
                f"{setting}: {quoted(text[start:])} is not a selector; "
                "write it like 'team=web,tier in (a,b),!draft'"
            )
        expressions.append(_expression(term))
        start = term.end()
    return LabelSelector(match_expressions=tuple(expressions)) if expressions else None


def _expression(term: re.Match[str]) -> Expression:
    if term["absent"]:
        return Expression(term["absent"], "DoesNotExist")
    if term["sign"]:
        return Expression(term["key"], "NotIn" if term["sign"] == "!=" else "In", (term["value"],))
    if term["word"]:
        values = tuple(value.strip() for value in term["values"].split(","))
        return Expression(term["key"], "In" if term["word"] == "in" else "NotIn", values)
    return Expression(term["key"], "Exists")


def matches(selector: LabelSelector, labels: dict[str, str]) -> bool:
    return selector.match_labels.items() <= labels.items() and all(
        _holds(expression, labels.get(expression.key)) for expression in selector.match_expressions
    )


def _holds(expression: Expression, value: str | None) -> bool:
    match expression.operator:
        case "In":
            return value in expression.values
        case "NotIn":
            return value not in expression.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return False
