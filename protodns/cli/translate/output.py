"""A translated config, and how it is written."""

from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from protodns.config.loader import parse_settings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.text import printable

# A placeholder for an unknown cluster name. Under .invalid, it reserves no real DNS name.
UNNAMED_CLUSTER = "cluster.invalid"
UNNAMED_NOTE = "cluster: not known; give --cluster, or set it here before you run agents"
# An empty list that is written out, where the default is not empty.
NOTHING = object()


class Translation(Struct, frozen=True):
    document: dict[str, Any]
    # What could not be carried over, or works otherwise here. None holds a secret.
    notes: list[str]


def settings_of(translation: Translation) -> Settings:
    try:
        return parse_settings(_pruned(translation.document), Path())
    except InvalidInput as error:
        raise InvalidInput(f"these flags give a config that cannot be used: {error}") from None


def config_text(translation: Translation, origin: str) -> str:
    """The config as YAML that is known to load, with the notes as comments."""
    settings_of(translation)
    document = _pruned(translation.document)
    comments = [f"Translated from {origin}. Review it with 'protodns plan' before you run it."]
    if translation.notes:
        comments += ["", *translation.notes]
    header = "".join(f"# {printable(line)}".rstrip() + "\n" for line in comments)
    return header + yaml.safe_dump(document, sort_keys=False, width=100)


def _pruned(value: Any) -> Any:
    """A copy without empty keys. It shares no object, since YAML would write an alias for it."""
    if isinstance(value, dict):
        kept = {key: _pruned(item) for key, item in value.items()}
        given = {key: item for key, item in kept.items() if item not in ("", None, [], {})}
        return {key: [] if item is NOTHING else item for key, item in given.items()}
    if isinstance(value, list | tuple):
        return [_pruned(item) for item in value]
    return value
