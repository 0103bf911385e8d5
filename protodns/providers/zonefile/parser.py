"""Splits a zone file into entries that keep their own text."""

import re
from collections.abc import Iterator

from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.providers.zonefile.canonical import canonical_name, canonical_value, parse_seconds

# A quoted string, a word, a comment, or one character: a parenthesis, or a stray quote or escape.
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|(?:[^ \t\n"();\\]++|\\.)++|;.*|[^ \t\n]')
_OTHER_CLASSES = frozenset({"CH", "CHAOS", "HS", "HESIOD"})
_UNSUPPORTED = {
    "$INCLUDE": "$INCLUDE is not supported: the included records must be in this file",
    "$GENERATE": "$GENERATE is not supported: its records must be written out",
}


class Entry(Struct, gc=False):
    """A record, a directive, a comment or a blank line. Only a record has a name."""

    text: str
    name: str = ""
    type: str = ""
    ttl: int = 0
    values: tuple[str, ...] = ()
    comments: tuple[str, ...] = ()
    # The next record, if it takes its owner or TTL from this one.
    heir: "Entry | None" = None
    # The owner or TTL that this record inherits, and where in `text` to write it out if the
    # previous record is deleted.
    inherited: str = ""
    inherited_at: int = 0


class Parser:
    """Reads entries in order, since each can depend on those before it."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._default_ttl: int | None = None
        self._previous: Entry | None = None

    def entries(self, text: str) -> Iterator[Entry]:
        """Raises `InvalidInput` with the line and the cause."""
        lines = enumerate(text.removesuffix("\n").split("\n") if text else (), 1)
        for number, line in lines:
            try:
                yield self._entry(*_statement(line, lines))
            except InvalidInput as error:
                hint = " (the line holds a no-break space)" if "\xa0" in line else ""
                raise InvalidInput(f"line {number}: {error}{hint}") from None

    def _entry(self, text: str, words: list[str], comments: list[str]) -> Entry:
        if not words:
            return Entry(text)
        if text[0] == "$":
            self._directive(words[0].upper(), words[1:])
            return Entry(text)
        if "\x1b" in text and "\x1b" in "".join(words):
            raise InvalidInput("it holds a terminal's escape codes, as if pasted from one")
        entry = Entry(text, comments=tuple(comments))
        previous = self._previous
        if text[0] not in " \t":
            owner = words.pop(0)
            entry.name = canonical_name(owner, self._origin)
            entry.inherited_at = text.index(owner) + len(owner)
        elif previous:
            entry.name = entry.inherited = previous.name
        else:
            raise InvalidInput("the first record is indented, so it has no name")
        ttl, record_type, words = _split_record(words)
        entry.type, value = canonical_value(record_type, words, self._origin)
        entry.values = (value,)
        entry.ttl = self._implied_ttl(entry) if ttl is None else ttl
        if previous and entry.inherited:
            previous.heir = entry
        self._previous = entry
        return entry

    def _implied_ttl(self, entry: Entry) -> int:
        """As BIND does: $TTL, or else the previous record's, or else the SOA's minimum."""
        if self._default_ttl is None:
            if self._previous:
                entry.inherited += f" {self._previous.ttl}"
                return self._previous.ttl
            if entry.type != "SOA":
                raise InvalidInput("the record has no TTL, and no $TTL comes before it")
            self._default_ttl = int(entry.values[0].split()[-1])
        return self._default_ttl

    def _directive(self, directive: str, words: list[str]) -> None:
        if directive not in ("$ORIGIN", "$TTL"):
            raise InvalidInput(_UNSUPPORTED.get(directive, f"{quoted(directive)} is no directive"))
        if len(words) != 1:
            raise InvalidInput(f"{directive} takes exactly one value")
        if directive == "$TTL":
            self._default_ttl = parse_seconds(words[0])
        else:
            self._origin = canonical_name(words[0], self._origin)


def with_serial(soa_text: str, serial: int) -> str:
    """The text of an SOA record with another serial, and all else as it was."""
    words = [token for token in _TOKEN.finditer(soa_text) if token[0][0] not in "();"]
    start, end = words[-5].span()
    return f"{soa_text[:start]}{serial}{soa_text[end:]}"


def _statement(line: str, more: Iterator[tuple[int, str]]) -> tuple[str, list[str], list[str]]:
    """The text, words and comments of a line, and of those that its parentheses take in."""
    text = ""
    words: list[str] = []
    comments: list[str] = []
    depth = 0
    while True:
        text += line + "\n"
        for token in _TOKEN.findall(line):
            if token[0] == ";":
                comments.append(token)
            elif token == "(":
                depth += 1
            elif token == ")" and depth:
                depth -= 1
            elif token in (")", '"', "\\"):
                raise InvalidInput(f"there is a stray {token}")
            else:
                words.append(token)
        if not depth:
            return text, words, comments
        number, line = next(more, (0, ""))
        if not number:
            raise InvalidInput("a parenthesis is never closed")


def _split_record(words: list[str]) -> tuple[int | None, str, list[str]]:
    """The TTL if there is one, the type, and the words of the value."""
    ttl = None
    for index, word in enumerate(words[:3]):
        upper = word.upper()
        if word[0].isdigit() and ttl is None:
            ttl = parse_seconds(word)
        elif upper in _OTHER_CLASSES:
            raise InvalidInput(f"the record is of class {upper}, not IN")
        elif upper != "IN":
            return ttl, upper, words[index + 1 :]
    raise InvalidInput("the record has no type and value")
