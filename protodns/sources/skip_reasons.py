"""Why an object that mentions a name does not publish it."""

from collections.abc import Iterator

from protodns.model.text import quoted
from protodns.sources.annotations import (
    EXTERNAL_DNS_PREFIXES,
    HOSTNAME,
    INTERNAL_HOSTNAME,
    KOPS_KEYS,
    canonical,
    split_list,
)
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.index.source_index import SourceIndex
from protodns.sources.objects import KubeObject


def mentions(obj: KubeObject, name: str) -> bool:
    """Whether any config could make the object publish the name."""
    return _mention(obj, name) is not None


def skip_reason(index: SourceIndex, kind: str, obj: KubeObject, name: str) -> str | None:
    """None if the object does not mention the name, publishes it, or has a problem with it."""
    if kind not in SOURCE_OF_KIND or (mention := _mention(obj, name)) is None:
        return None
    key, listed = mention
    if why := index.why_filtered(kind, obj):
        return why
    reading = index.reading(kind, obj)
    result = reading.result()
    if any(record.name == name for record in result.wants):
        return None
    if key and not index.rules.annotation_parser.relevant({key: listed}):
        return f"its annotation {quoted(key)} is not read; {_how_to_read(key)}"
    if key and key not in (
        full for same in index.rules.annotations(obj).given.values() for full, _ in same
    ):
        setting = "readAs" if index.rules.settings.hostname_annotations else "hostnameAnnotations"
        return f"its annotation {quoted(key)} does not count on this kind; see controller.{setting}"
    if any(problem.name in ("", name) for problem in result.problems):
        return None
    if listed != name and any(record.name == listed for record in result.wants):
        if name.startswith("_"):
            return "SRV records need protodns.io/srv or controller.srv, and a port of that name"
        return "no ready pod behind it has that hostname"
    whys = [why for names, why in reading.skip_reasons if listed in names]
    whys = whys or [why for names, why in reading.skip_reasons if not names]
    return "; ".join(dict.fromkeys(whys)) or "the name stands where this kind is not read for names"


def mentioned_names(obj: KubeObject) -> list[str]:
    """The valid names that the object spells out."""
    return list(dict.fromkeys(name for _, name in _listed(obj) if name.endswith(".")))


def _how_to_read(key: str) -> str:
    if key in KOPS_KEYS:
        return "add 'kops' to controller.annotations"
    if key.startswith(EXTERNAL_DNS_PREFIXES):
        return "add 'external-dns' to controller.annotations"
    return "add its prefix to controller.annotationPrefixes"


def _mention(obj: KubeObject, name: str) -> tuple[str, str] | None:
    """The annotation (empty for the spec) and the listed name that `name` would come from."""
    candidates = [name, *obj.parent_names(name)]
    return next(((key, listed) for key, listed in _listed(obj) if listed in candidates), None)


def _listed(obj: KubeObject) -> Iterator[tuple[str, str]]:
    for key, text in obj.metadata.annotations.items():
        if key in KOPS_KEYS or key.endswith((f"/{HOSTNAME}", f"/{INTERNAL_HOSTNAME}")):
            yield from ((key, canonical(host)) for host in split_list(text))
    yield from (("", canonical(host)) for host in obj.hosts)
    if made := obj.metadata.templated:
        for output in (made.hosts, made.pairs, made.names):
            for entry in output if isinstance(output, tuple) else ():
                yield "", canonical(entry.partition(":")[0].strip())
