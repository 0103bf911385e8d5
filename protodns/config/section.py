"""The base of every part of the config."""

from msgspec import Struct


class Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Keys are camel case in the file. A field's docstring is its entry in the reference."""
