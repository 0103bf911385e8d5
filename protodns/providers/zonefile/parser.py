"""Reads a zone file as BIND does, and keeps the text of each entry."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import dns.rdatatype
import dns.ttl
from dns.exception import DNSException
from msgspec import Struct

from protodns.model import values
from protodns.model.errors import InvalidInput, about
from protodns.model.text import printable, quoted
from protodns.providers import rdata

_RANGE = re.compile(r"([0-9]{1,10})-([0-9]{1,10})(?:/([0-9]{1,10}))?")
# An escape, a literal dollar sign, or the counter with its offset, width and base.
_FIELD = re.compile(r"\\.|\$\$|\$(?:\{([^}]*)\}?)?")
_MODIFIERS = re.compile(r"([-+]?[0-9]{1,10})(?:,([0-9]{1,3})(?:,([doxXnN]))?)?")
# A quoted string, a word, a comment, or one character: a parenthesis, or a stray quote or escape.
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|(?:[^ \t\n"();\\]++|\\.)++|;.*|[^ \t\n]')
_OTHER_CLASSES = frozenset({"CH", "CHAOS", "HS", "HESIOD"})
_NOT_ASCII = re.compile(rb"\\?([\x80-\xff])|\\.")
# BIND knows these, and some releases of dnspython do not.
_RARE_TYPES = re.compile(
    "ATMA|BRID|DOA|DSYNC|EID|GID|HHIT|NIMLOC|RESINFO|RKEY|SINK|TALINK|UID|UINFO|WALLET"
)
_MAX_NESTING = 16
_MAX_GENERATED = 200_000
# Gives the text of the file that an $INCLUDE names. Raises `InvalidInput`.
Include = Callable[[str], str]


def _counter_of(words: list[str]) -> range:
    match = _RANGE.fullmatch(words[0]) if len(words) >= 4 else None
    if not match or int(match[1]) > int(match[2]) or int(match[3] or 1) == 0:
        raise InvalidInput("write $GENERATE like: $GENERATE 1-9 host$ A 10.0.0.$")
    return range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))


def _generated_lines(words: list[str]) -> Iterator[str]:
    owner, *middle, value = words[1:]
    if value[0] == '"':  # The quotes only hold a value of several words together.
        value = value[1:-1].replace('\\"', '"')
    for number in _counter_of(words):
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
    # The $INCLUDE or $GENERATE that makes this record or depends on it. It cannot be edited then.
    fixed_by: str = ""


class Parser:
    """Reads entries in order, since each can depend on those before it."""

    def __init__(self, origin: str, include: Include | None = None) -> None:
        self._origin = origin
        self._include = include
        self._default_ttl: int | None = None
        self._previous: Entry | None = None
        # The record that an indented line takes its name from. Directives do not change it.
        self._named: Entry | None = None
        self._directives: list[str] = []
        self._generated = 0

    def entries(self, text: str) -> Iterator[Entry]:
        """Raises `InvalidInput` with the line and the cause."""
        lines = enumerate(text.removesuffix("\n").split("\n") if text else (), 1)
        for number, line in lines:
            try:
                own_text, words, comments = _statement(line, lines)
                if words and own_text[0] != "$":
                    yield self._record(own_text, words, comments)
                    continue
                if not self._directives:
                    yield Entry(own_text)
                if words:
                    yield from self._directive(words[0].upper(), words[1:])
            except InvalidInput as error:
                raise InvalidInput(f"line {number}: {error}") from None

    def _record(self, text: str, words: list[str], comments: list[str]) -> Entry:
        if "\x1b" in text and "\x1b" in "".join(words):
            raise InvalidInput("it holds a terminal's escape codes, as if pasted from one")
        if self._directives:
            entry = Entry("", fixed_by=self._directives[0])
        else:
            entry = Entry(text, comments=tuple(comments))
        if text[0] not in " \t":
            owner = words.pop(0)
            entry.inherited_at = text.index(owner) + len(owner)
            entry.name = _name(owner.strip('"') or owner, self._origin)
        elif self._named:
            entry.name = self._named.name
            _inherit(entry, self._named, entry.name)
        else:
            raise InvalidInput("the first record is indented, so it has no name")
        ttl, entry.type, words = _split_record(words if text.isascii() else [*map(_escaped, words)])
        entry.values = (_value(entry.type, words, self._origin),)
        entry.ttl = self._implied_ttl(entry) if ttl is None else ttl
        self._previous = self._named = entry
        return entry

    def _implied_ttl(self, entry: Entry) -> int:
        """As BIND does: $TTL, or else the previous record's, or else the SOA's minimum."""
        if self._default_ttl is None:
            if self._previous:
                _inherit(entry, self._previous, f" {self._previous.ttl}")
                return self._previous.ttl
            if entry.type != "SOA":
                raise InvalidInput("the record has no TTL, and no $TTL comes before it")
            self._default_ttl = int(entry.values[0].split()[-1])
        return self._default_ttl

    def _directive(self, directive: str, words: list[str]) -> Iterator[Entry]:
        if directive == "$INCLUDE" and self._include:
            yield from self._included(words, self._include)
        elif directive == "$GENERATE" and self._include:
            self._generated += len(_counter_of(words))
            if self._generated > _MAX_GENERATED:
                raise InvalidInput(f"$GENERATE makes over {_MAX_GENERATED:,} records")
            with self._within(f"$GENERATE {words[0]}"):
                for line in _generated_lines(words):
                    yield self._record(*_statement(line, iter(())))
        elif directive not in ("$ORIGIN", "$TTL", "$DATE"):
            raise InvalidInput(f"{quoted(directive)} is no directive")
        elif len(words) != 1:
            raise InvalidInput(f"{directive} takes exactly one value")
        elif directive == "$TTL":
            self._default_ttl = _parse_seconds(words[0])
        elif directive == "$ORIGIN":
            self._origin = _name(words[0], self._origin)

    def _included(self, words: list[str], include: Include) -> Iterator[Entry]:
        if not 1 <= len(words) <= 2:
            raise InvalidInput("$INCLUDE takes a file, and may take an origin")
        name = words[0].strip('"')
        label = f"$INCLUDE {printable(name)}"
        if label in self._directives or len(self._directives) >= _MAX_NESTING:
            raise InvalidInput(f"{label} includes itself, or is over {_MAX_NESTING} files deep")
        with self._within(label):
            if words[1:]:
                self._origin = _name(words[1], self._origin)
            yield from self.entries(include(name))

    @contextmanager
    def _within(self, directive: str) -> Iterator[None]:
        """The records that a directive brings in leave the origin and the current name alone."""
        before = self._origin, self._named
        self._directives.append(directive)
        with about(directive):
            yield
        self._directives.pop()
        self._origin, self._named = before


def _inherit(entry: Entry, source: Entry, words: str) -> None:
    entry.inherited += words
    if entry.fixed_by:  # Its line cannot be rewritten, so the source must stay.
        source.fixed_by = source.fixed_by or entry.fixed_by
    else:
        source.heir = entry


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
            ttl = _parse_seconds(word)
        elif upper in _OTHER_CLASSES:
            raise InvalidInput(f"the record is of class {upper}, not IN")
        elif upper not in ("IN", "CLASS1"):
            return ttl, _type(upper), words[index + 1 :]
    raise InvalidInput("the record has no type and value")


def _escaped(word: str) -> str:
    """A server takes other scripts byte by byte, where dnspython would see international names."""
    data = word.encode(errors="surrogateescape")
    return _NOT_ASCII.sub(lambda m: b"\\%d" % m[1][0] if m[1] else m[0], data).decode()


def _name(word: str, origin: str) -> str:
    if rdata.is_plain(name := word if word[-1] == "." else f"{word}.{origin}"):
        return name
    try:
        return rdata.to_name(_escaped(word), origin).to_text().lower()
    except (DNSException, ValueError):
        raise InvalidInput(f"{quoted(word)} is not a DNS name") from None


@lru_cache
def _parse_seconds(word: str) -> int:
    try:
        return dns.ttl.from_text(word)
    except (DNSException, ValueError):
        raise InvalidInput(f"{quoted(word)} is not a time such as 300 or 1h") from None


@lru_cache
def _type(word: str) -> str:
    try:
        return dns.rdatatype.to_text(dns.rdatatype.from_text(word))
    except (DNSException, ValueError):
        if _RARE_TYPES.fullmatch(word):
            return word
        raise InvalidInput(f"{quoted(word)} is not a record type") from None


def _value(record_type: str, words: list[str], origin: str) -> str:
    if not words:
        raise InvalidInput(f"the {record_type} record has no value")
    text, is_hex = " ".join(words), words[0] == "\\#"
    if record_type == "SOA" and (is_hex or len(words) != 7):
        raise InvalidInput("an SOA record needs a server, a mailbox, a serial and four times")
    if record_type in values.IP_TYPES and not is_hex and text[0] != "[":
        return values.parse_value(record_type, text)
    if record_type == "CNAME" and rdata.is_plain(text):
        return text
    if record_type == "TXT" and not is_hex:
        strings = values.txt_strings(" ".join(w if w[0] == '"' else f'"{w}"' for w in words))
        if max(map(len, strings)) > values.MAX_STRING:
            raise InvalidInput(f"a TXT string is over {values.MAX_STRING} bytes and must be split")
        return values.txt_from_strings(strings)
    if record_type in ("HTTPS", "SVCB"):  # The quote of key="value" has ended a word.
        text = "".join(word if word[0] == '"' else f" {word}" for word in words).lstrip()
    try:
        return rdata.canonical_rdata(rdata.to_rdata(record_type, text, origin))
    except (DNSException, ValueError):
        # dnspython refuses values that BIND loads. We never write these, so their text will do.
        if record_type not in values.RECORD_TYPES and record_type != "SOA":
            return text
        raise InvalidInput(f"{quoted(text)} is not a value of type {record_type}") from None
