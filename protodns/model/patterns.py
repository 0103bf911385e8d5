"""Regular expressions for names, in RE2's syntax, which is Go's."""

from collections.abc import Callable
from functools import cache

from protodns.model.errors import InvalidInput
from protodns.model.text import printable, quoted


@cache
def compile_pattern(text: str) -> Callable[[str], object]:
    """A search. Tenants choose the names, and RE2 takes linear time on any, which `re` does not."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(text, options).search
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if error.args else ""
        raise InvalidInput(
            f"{quoted(text)} is not a regular expression ({printable(cause)[:100]}); correct it"
        ) from None
    return search


def parse_pattern(text: str) -> str:
    if not text.isprintable():
        raise InvalidInput(f"{quoted(text)} can match no name; remove its control characters")
    if text:
        compile_pattern(text)
    return text
