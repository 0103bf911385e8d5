"""From a template's text to its pieces: plain text, and the tokens of each `{{action}}`."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"([ \t\r\n]-)?\}\}")
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n])
    |(?P<literal>"(?:[^"\\\n]|\\.)*"|`[^`]*`|'(?:[^'\\\n]|\\.)+'
        |[+-]?\.?[0-9](?:[eE][+-]|[\w.])*)
    |(?P<field>\.\w+)|(?P<variable>\$\w*)|(?P<word>\w+)|(?P<mark>:=|[=|(),.])""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{3}|.)")
_ESCAPES = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))


class Token(Struct, frozen=True):
    # The name of a group of `_TOKEN`.
    kind: str
    text: str
    # Whether it follows the last token with no space between, as the second field of `.A.B` does.
    attached: bool


class Action(Struct, frozen=True):
    tokens: list[Token]
    # As written, for messages.
    text: str


def pieces(text: str) -> Iterator[str | Action]:
    position, trim = 0, False
    while True:
        opening = _OPEN.search(text, position)
        plain = text[position : opening.start() if opening else None]
        plain = plain.lstrip(_SPACE) if trim else plain
        if plain := plain.rstrip(_SPACE) if opening and opening[1] else plain:
            yield plain
        if opening is None:
            return
        if text.startswith("/*", opening.end()):
            end = text.find("*/", opening.end() + 2)
            closing = _CLOSE.match(text, end + 2) if end >= 0 else None
            if closing is None:
                raise InvalidInput("a comment is not closed; end it with */}}")
        else:
            tokens, closing = _tokens(text, opening)
            yield Action(tokens, text[opening.start() : closing.end()])
        position, trim = closing.end(), bool(closing[1])


def _tokens(text: str, opening: re.Match[str]) -> tuple[list[Token], re.Match[str]]:
    tokens, position, attached = [], opening.end(), False
    while not (closing := _CLOSE.match(text, position)):
        match = _TOKEN.match(text, position)
        if match is None:
            if text[position : position + 1] in ("", "}"):
                raise InvalidInput(f"{quoted(text[opening.start() :])} is not closed; add }}}}")
            fix = "close the quote" if text[position] in "\"'`" else "put it in quotes"
            if text[position] in "-/":
                fix = 'read such a key with index, as in (index .Labels "a-b")'
            start = quoted(text[opening.start() : position + 1])
            raise InvalidInput(f"{start} ends in a character that cannot stand there; {fix}")
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match[0], attached))
        position, attached = match.end(), match.lastgroup != "space"
    return tokens, closing


def literal(text: str) -> Any:
    """The value of a string, character or number."""
    try:
        if text[0] == "`":
            return text[1:-1].replace("\r", "")
        if text[0] in "\"'":
            unquoted = _ESCAPE.sub(_unescape, text[1:-1])
            return unquoted if text[0] == '"' else ord(unquoted)
        if re.fullmatch(r"[+-]?[0-9_]*(\.[0-9_]*([eE].*)?|[eE].*)", text):
            return float(text)
        number = int(text, 8 if re.fullmatch("[+-]?0[0-9]+", text) else 0)
        if -(2**63) <= number < 2**63:
            return number
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise InvalidInput(f"{quoted(text)} is no string or number of Go's; correct it")


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return _ESCAPES[code]
    return chr(int(code, 8) if code.isdigit() else int(code[1:], 16))
