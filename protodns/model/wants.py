"""The names under which the Python API first offered `protodns.model.desired`."""

from importlib import import_module

from protodns.model import desired
from protodns.model.desired import Dialect

__all__ = ["SOURCE_OF_KIND", "AliasWish", "Dialect", "Nominee", "Outcome", "Source", "Want"]

AliasWish = desired.AliasMode
Nominee = desired.Candidate
Outcome = desired.SourceResult
Source = desired.ObjectRef
Want = desired.DesiredRecord
SOURCE_OF_KIND: dict[str, str]


def __getattr__(name: str) -> object:
    """The sources are a layer above the model, so their table is loaded only on request."""
    if name != "SOURCE_OF_KIND":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("protodns.sources.catalog").SOURCE_OF_KIND
