"""What is stored of each object. An update that changes none of it costs no further work."""

import sys

from msgspec.structs import replace

from protodns.sources.declaration import Kind
from protodns.sources.objects import EMPTY, KubeObject, Metadata, Undecodable
from protodns.sources.rules import Rules


def transform(kind: Kind, obj: KubeObject, rules: Rules, *, publishes: bool) -> KubeObject | None:
    """The object without what nothing reads, or None if nothing reads it at all."""
    given = obj.metadata
    metadata = Metadata(
        given.name,
        sys.intern(given.namespace),
        (kind.labels and given.labels and kind.labels(given.labels, rules)) or EMPTY,
        (given.annotations and rules.annotation_parser.relevant(given.annotations)) or EMPTY,
        sys.intern(given.creation_timestamp) if publishes else "",
        given.deletion_timestamp,
        given.uid if publishes else "",
        templated=given.templated if publishes else None,
    )
    if kind.transform and not isinstance(obj, Undecodable):
        return kind.transform(obj, metadata, rules)
    return replace(obj, metadata=metadata)
