"""Why an object that mentions a name does not ask for it."""

from collections.abc import Iterator

from protodns.model.text import quoted
from protodns.sources.annotations import (
    EXTERNAL_DNS_PREFIXES,
    HOSTNAME,
    INTERNAL_HOSTNAME,
    KOPS_EXTERNAL,
    KOPS_INTERNAL,
    spelling,
    split_list,
)
from protodns.sources.catalog import SOURCE_OF_KIND
from protodns.sources.custom import IstioGateway, Route, VirtualService
from protodns.sources.index.source_index import SourceIndex
from protodns.sources.kinds.dnsendpoint import DnsEndpoint
from protodns.sources.objects import Ingress, KubeObject, Node, Service


def mentions(obj: KubeObject, name: str) -> bool:
    """Whether any config could make the object ask for the name."""
    return _mention(obj, name) is not None


def skip_reason(resolver: SourceIndex, kind: str, obj: KubeObject, name: str) -> str | None:
    """None if the object does not mention the name, asks for it, or has a problem that tells."""
    if kind not in SOURCE_OF_KIND or (mention := _mention(obj, name)) is None:
        return None
    key, listed = mention
    if why := resolver.rules.why_filtered(kind, obj):
        return why
    reading = resolver.reading(kind, obj)
    outcome = reading.outcome()
    if any(want.name == name for want in outcome.wants):
        return None
    if key and not resolver.rules.annotation_parser.relevant({key: listed}):
        return f"its annotation {quoted(key)} is not read; {_how_to_read(key)}"
    if any(problem.name in ("", name) for problem in outcome.problems):
        return None
    if listed != name and any(want.name == listed for want in outcome.wants):
        if name.startswith("_"):
            return "SRV records need protodns.io/srv or controller.srv, and a port of that name"
        return "no ready pod behind it has that hostname"
    whys = [why for names, why in reading.silences if listed in names]
    whys = whys or [why for names, why in reading.silences if not names]
    return "; ".join(dict.fromkeys(whys)) or "the name stands where this kind is not read for names"


def mentioned_names(obj: KubeObject) -> list[str]:
    """The valid names that the object spells out."""
    return list(dict.fromkeys(name for _, name in _listed(obj) if name.endswith(".")))


def _how_to_read(key: str) -> str:
    if key in (KOPS_INTERNAL, KOPS_EXTERNAL):
        return "add 'kops' to controller.annotations"
    if key.startswith(EXTERNAL_DNS_PREFIXES):
        return "add 'external-dns' to controller.annotations"
    return "add its prefix to controller.annotationPrefixes"


def _mention(obj: KubeObject, name: str) -> tuple[str, str] | None:
    """The annotation (empty for the spec) and the listed name that stand behind `name`."""
    candidates = [name]
    if isinstance(obj, Service):
        if name.startswith("_"):
            candidates.append(name.split(".", 2)[-1])
        elif obj.headless:
            candidates.append(name.partition(".")[2])
    return next(((key, listed) for key, listed in _listed(obj) if listed in candidates), None)


def _listed(obj: KubeObject) -> Iterator[tuple[str, str]]:
    for key, text in obj.metadata.annotations.items():
        if key in (KOPS_INTERNAL, KOPS_EXTERNAL) or key.endswith(
            (f"/{HOSTNAME}", f"/{INTERNAL_HOSTNAME}")
        ):
            yield from ((key, spelling(host)) for host in split_list(text))
    yield from (("", spelling(host)) for host in _spec_hosts(obj))


def _spec_hosts(obj: KubeObject) -> list[str]:
    match obj:
        case Ingress(spec=spec):
            return [rule.host for rule in spec.rules] + [h for tls in spec.tls for h in tls.hosts]
        case DnsEndpoint():
            return [entry.dns_name for entry in obj.spec.endpoints]
        case Route():
            return list(obj.spec.hostnames)
        case VirtualService():
            return list(obj.spec.hosts)
        case IstioGateway():
            return [h.rpartition("/")[2] for server in obj.spec.servers for h in server.hosts]
        case Node():
            return [obj.metadata.name]
    return []
