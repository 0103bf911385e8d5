"""DNS names. Inside protodns a name is a lower-case ASCII string with its final dot."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from protodns.model.errors import InvalidInput
from protodns.model.text import printable, quoted

MAX_NAME = 254  # characters, with the final dot
MAX_LABEL = 63

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = re.compile(rf"(?:\*\.)?(?:{_LABEL}\.)+")
_DOTS = str.maketrans(dict.fromkeys("\u3002\uff0e\uff61", "."))


def parse_name(text: str, *, wildcard: bool = True) -> str:
    """The canonical form of a name that a user gave, in any letter case or script."""
    name = text.strip()
    if len(name) > 4 * MAX_NAME:
        raise _invalid(text, f"it is longer than {MAX_NAME - 1} characters; shorten it")
    name = _completed(name.lower() if name.isascii() else _to_ascii(name))
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise _invalid(text, _why_invalid(name))
    if not wildcard and name[0] == "*":
        raise _invalid(text, "a wildcard is not allowed here; give a plain name")
    return name


def read_name(text: str) -> str:
    """As an API gives it. It never fails, since other tools may store names that we refuse."""
    return _completed(printable(text.lower()))


def _completed(name: str) -> str:
    if name.startswith("\\052."):
        name = "*" + name[4:]
    return name if name.endswith(".") else name + "."


def parse_label(text: str) -> str:
    """One label of a host name, such as a member's name."""
    label = text.strip().lower()
    if not text.isascii() or "_" in label or not re.fullmatch(_LABEL, label):
        raise InvalidInput(
            f"{quoted(text)} cannot be part of a host name; use letters, digits and inner hyphens"
        )
    return label


def is_within(name: str, domain: str) -> bool:
    """Whether `name` is `domain` or lies below it."""
    return name == domain or domain == "." or name.endswith("." + domain)


def parent(name: str) -> str:
    return name.partition(".")[2] or "."


def lineage(name: str) -> Iterator[str]:
    """The name, then each of its ancestors up to the root."""
    while name != ".":
        yield name
        name = parent(name)
    yield "."


def _to_ascii(name: str) -> str:
    import idna  # Its tables are large and most names are ASCII.

    labels = []
    for label in name.translate(_DOTS).split("."):
        try:
            labels.append(
                label.lower() if label.isascii() else idna.encode(label, uts46=True).decode()
            )
        except (UnicodeError, ValueError):
            odd = [c for c in label if not c.isascii() and not c.isalnum()]
            cause = _bad_character(odd[0]) if odd else "it is not a valid international name"
            raise _invalid(name, cause) from None
    return ".".join(labels)


def _why_invalid(name: str) -> str:
    if name == ".":
        return "it is empty; give a name such as app.example.com"
    if len(name) > MAX_NAME:
        return f"it is longer than {MAX_NAME - 1} characters; shorten it"
    if "<no value>" in name:
        return "its template printed a field that the object lacks; set it, or use {{with}}"
    if illegal := re.search(r"[^a-z0-9_.*-]", name):
        return _bad_character(illegal.group())
    labels = name[:-1].split(".")
    if "" in labels:
        return "it has an empty label; remove the extra dot"
    if any(len(label) > MAX_LABEL for label in labels):
        return f"a label is longer than {MAX_LABEL} characters; shorten it"
    if "*" in name.removeprefix("*.") or name == "*.":
        return "'*' can only be the whole first label, as in *.apps.example.com"
    return "a label starts or ends with a hyphen; remove it"


def _bad_character(char: str) -> str:
    called = unicodedata.name(char, "a control character").lower()
    return f"it holds {quoted(char)} ({called}); remove it"


def _invalid(text: str, cause: str) -> InvalidInput:
    return InvalidInput(f"{quoted(text)} is not a DNS name: {cause}")


class NameTree:
    """A snapshot. Spelt backwards and sorted, the names below any one are next to each other."""

    def __init__(self, names: Iterable[str]) -> None:
        self._reversed = sorted(name[::-1] + "." for name in names)

    def at_or_below(self, name: str) -> list[str]:
        names, key = self._reversed, name[::-1]
        # "/" is the character after ".".
        found = names[bisect_left(names, key + ".") : bisect_left(names, key + "/")]
        return [backwards[-2::-1] for backwards in found]
