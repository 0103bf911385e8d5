"""The base of every part of the config."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted


class Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Keys are camel case in the file. A field's docstring is its entry in the reference."""


def refuse_repeats(items: Iterable[str], where: str) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InvalidInput(f"{where}: {quoted(item)} is given twice; remove one")
