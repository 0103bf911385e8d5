"""The names under which the Python API first offered `protodns.model.desired`."""

from protodns.model import desired
from protodns.model.desired import SOURCE_OF_KIND, Dialect

__all__ = ["SOURCE_OF_KIND", "AliasWish", "Dialect", "Nominee", "Outcome", "Source", "Want"]

AliasWish = desired.AliasMode
Nominee = desired.Candidate
Outcome = desired.SourceResult
Source = desired.ObjectRef
Want = desired.DesiredRecord
