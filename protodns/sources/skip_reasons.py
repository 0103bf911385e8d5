"""Why an object that mentions a name does not publish it."""

from collections.abc import Iterator
from functools import lru_cache

from protodns.model.desired import ObjectRef, SourceResult
from protodns.model.text import quoted
from protodns.sources.annotations import (
    EXTERNAL_DNS_PREFIXES,
    KOPS_KEYS,
    canonical,
    gives_names,
    split_list,
)
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.hostspec import Deliberate
from protodns.sources.objects import KubeObject
from protodns.sources.reading import Reading
from protodns.sources.source_index import SourceIndex

# A reason is kept for each object, and thousands can have the same.
_deliberate = lru_cache(Deliberate)


def mention(obj: KubeObject, name: str) -> tuple[str, str] | None:
    """The annotation (empty for the spec) and the listed name that `name` could come from."""
    candidates = [name, *obj.parent_names(name)]
    return next(((key, listed) for key, listed in _listed(obj) if listed in candidates), None)


def skip_reason(index: SourceIndex, kind: str, obj: KubeObject, name: str) -> str | None:
    """None if the object does not mention the name, publishes it, or has a problem with it."""
    if kind not in SOURCE_OF_KIND or (found := mention(obj, name)) is None:
        return None
    key, listed = found
    if why := index.why_filtered(kind, obj):
        return why
    source = ObjectRef(kind, obj.metadata.namespace, obj.metadata.name)
    reading = Reading(source, obj, index.cluster)
    result = reading.result()
    if any(record.name == name for record in result.wants):
        return None
    if key and (why := _why_key_unread(index, obj, key)):
        return why
    if any(problem.name in ("", name) for problem in result.problems):
        return None
    if listed != name and any(record.name == listed for record in result.wants):
        if name.startswith("_"):
            return "SRV records need protodns.io/srv or controller.srv, and a port of that name"
        return "no ready pod behind it has that hostname"
    whys = [why for names, why in reading.skip_reasons if listed in names]
    whys = whys or [why for names, why in reading.skip_reasons if not names]
    return "; ".join(dict.fromkeys(whys)) or "the name stands where this kind is not read for names"


def why_unread(index: SourceIndex, source: ObjectRef, obj: KubeObject) -> str:
    """Why a whole object, as it came from the API server, is not read for a name that it has."""
    if source.kind not in SOURCE_OF_KIND:
        return ""
    given, is_read = obj.metadata.annotations, source in index.publishing
    keys = list(filter(gives_names, given))
    if not is_read and (keys or obj.hosts) and (why := index.why_filtered(source.kind, obj)):
        return _deliberate(why)
    for key in keys:
        if given[key].strip() and (why := _why_key_unread(index, obj, key)):
            return _deliberate(why)
    return ""


def why_unpublished(index: SourceIndex, obj: KubeObject, result: SourceResult) -> str:
    """Why a stored object that has no problem gives no record at all, or none for some name."""
    wanted = {item.name for item in result.wants}
    # A listener may have narrowed a wildcard.
    missing = [n for n in mentioned_names(obj) if n not in wanted and not (wanted and n[0] == "*")]
    if result.problems or (wanted and not missing):
        return ""
    reading = Reading(result.source, obj, index.cluster)
    reading.result()
    whys = [why for names, why in reading.skip_reasons if not set(names).isdisjoint(missing)]
    whys = list(dict.fromkeys(filter(None, whys or (why for _, why in reading.skip_reasons))))
    text = "; ".join(whys)
    if whys and missing:
        text = f"{missing[0][:-1]} gets no record: {text}"
    if any(isinstance(why, Deliberate) for why in whys):
        return "" if wanted else Deliberate(text)
    return text


def mentioned_names(obj: KubeObject) -> list[str]:
    """The valid names that the object spells out."""
    return list(dict.fromkeys(name for _, name in _listed(obj) if name.endswith(".")))


def _why_key_unread(index: SourceIndex, obj: KubeObject, key: str) -> str:
    rules = index.rules
    if not rules.annotation_parser.relevant({key: ""}):
        return f"its annotation {quoted(key)} is not read; {_how_to_read(key)}"
    if rules.settings.hostname_annotations and not rules.dialect:  # Nothing else drops a key.
        return ""
    if any(full == key for same in rules.annotations(obj).given.values() for full, _ in same):
        return ""
    setting = "readAs" if rules.settings.hostname_annotations else "hostnameAnnotations"
    return f"its annotation {quoted(key)} does not count on this kind; see controller.{setting}"


def _how_to_read(key: str) -> str:
    if key in KOPS_KEYS:
        return "add 'kops' to controller.annotations"
    if key.startswith(EXTERNAL_DNS_PREFIXES):
        return "add 'external-dns' to controller.annotations"
    return "add its prefix to controller.annotationPrefixes"


def _listed(obj: KubeObject) -> Iterator[tuple[str, str]]:
    for key, text in obj.metadata.annotations.items():
        if gives_names(key):
            yield from ((key, canonical(host)) for host in split_list(text))
    yield from (("", canonical(host)) for host in obj.hosts)
    if made := obj.metadata.templated:
        for output in (made.hosts, made.pairs, made.names):
            for entry in output if isinstance(output, tuple) else ():
                yield "", canonical(entry.partition(":")[0].strip())
