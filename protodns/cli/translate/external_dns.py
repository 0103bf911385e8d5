"""external-dns's flags as a config, with its defaults where they differ from ours."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from protodns.cli.translate.external_providers import ProviderTranslator
from protodns.cli.translate.kingpin import Flags
from protodns.cli.translate.manifest import Installation
from protodns.cli.translate.output import UNNAMED_CLUSTER, UNNAMED_NOTE, Translation
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.text import quoted

# Each of our sources, and those of external-dns that it stands for.
_SOURCES = {
    "service": ("service",),
    "ingress": ("ingress",),
    "pod": ("pod",),
    "node": ("node",),
    "dnsendpoint": ("crd",),
    "gateway": tuple(f"gateway-{kind}route" for kind in ("http", "grpc", "tls", "tcp", "udp")),
    "istio": ("istio-gateway", "istio-virtualservice"),
}
_USUAL_PREFIXES = ("external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/")
_LAST_WITH_LEGACY_MARKERS = (0, 17)
# A filter flag, a source, and the first external-dns version in which it filters that source.
_LATE_FILTERS = (
    ("label-filter", "istio", (0, 21)),
    ("label-filter", "pod", (0, 19)),
    ("annotation-filter", "pod", (0, 19)),
)

# Flag values that match what protodns does anyway, and so need no setting.
_SAME = {
    "crd-source-apiversion": "externaldns.k8s.io/v1alpha1",
    "crd-source-kind": "DNSEndpoint",
    "events": "true",
    "exclude-unschedulable": "true",
    "listen-endpoint-events": "true",
    "log-format": "text",
    "log-level": "info",
}
_ON_BY_DEFAULT = ("aws-evaluate-target-health", "exclude-unschedulable")
_WIDER = "no equivalent, so protodns may touch MORE names; "
# For flags that are not carried over: a pattern of their names, and what to do instead.
_ADVICE = {
    "regex-domain-.*": _WIDER + "list domains in includeDomains and excludeDomains",
    "aws-zone-tags|zone-(name|id)-filter": _WIDER + "name the zones in the provider's 'zones'",
    "service-type-filter|gateway-(name|namespace|label-filter)|ignore-.*": (
        _WIDER + "narrow it with controller.labelFilter, annotationFilter or namespaces"
    ),
    "(managed|exclude)-record-types": _WIDER + "it writes each type that an object asks for",
    "txt-encrypt.*": "protodns cannot read encrypted markers; let external-dns decrypt them first",
    "aws-prefer-cname": "no equivalent; annotate with alias: 'false' to keep a CNAME",
    "once|dry-run|kubeconfig|log-level|log-format": "give it to 'protodns controller' as a flag",
    "events-emit": "not needed; protodns reports each problem as an Event",
    ".*batch-change-.*|.*cache-(time|interval|duration)|aws-api-retries|kube-api-.*|.*-timeout": (
        "not needed; protodns paces, caches and times its own requests"
    ),
    ".*": "no equivalent; 'protodns plan' shows whether any record would differ",
}


def translate_external_dns(installation: Installation, cluster: str | None) -> Translation:
    flags = Flags(installation.flags)
    notes: list[str] = []
    if installation.hidden_env:
        notes.append("envFrom: its variables are not known; give any EXTERNAL_DNS_* as flags")
    owner = flags.text("txt-owner-id", "default")
    domains = _domains(flags, "domain-filter", notes)
    document = {
        "cluster": cluster or _cluster_of(owner, notes),
        "ownerId": owner,
        "providers": ProviderTranslator(flags, installation.env, domains, notes).entries(),
        "includeDomains": domains,
        "excludeDomains": _domains(flags, "exclude-domains", notes),
        "registry": _registry(flags, owner, installation.version, notes),
        "controller": _controller(flags, installation.version, notes),
    }
    return Translation(document, notes + _left_over(flags))


def _cluster_of(owner: str, notes: list[str]) -> str:
    if owner.startswith("kops-") and "." in owner:
        with suppress(InvalidInput):
            return parse_name(owner.removeprefix("kops-"), wildcard=False).removesuffix(".")
    notes.append(UNNAMED_NOTE)
    return UNNAMED_CLUSTER


def _domains(flags: Flags, name: str, notes: list[str]) -> list[str]:
    domains = flags.items(name)
    if any(domain.startswith(".") for domain in domains):
        notes.append(f"--{name}: a leading dot is dropped, so it covers the domain itself too")
    return list(dict.fromkeys(domain.removeprefix(".") for domain in domains))


def _registry(
    flags: Flags, owner: str, version: tuple[int, int] | None, notes: list[str]
) -> dict[str, Any]:
    kind = flags.text("registry", "txt")
    if kind != "txt":
        notes.append(
            f"--registry: protodns cannot read the {quoted(kind)} registry; it adopts a record "
            "whose values match, and any other only with registry.adopt: always"
        )
    # Keep writing external-dns's TXT markers, so that a rollback to it stays possible.
    write = kind == "txt" and not re.search(r'[,="\\]', owner)
    current_only = flags.switch("txt-new-format-only")
    legacy = write and version and version <= _LAST_WITH_LEGACY_MARKERS and not current_only
    if write and not version and not current_only:
        notes.append("to go back to external-dns 0.17 or older, set registry.externalDns.legacy")
    return {
        "takeOverFrom": flags.items("migrate-from-txt-owner"),
        "externalDns": {
            "write": write or None,
            "legacy": legacy or None,
            "txtPrefix": flags.text("txt-prefix"),
            "txtSuffix": flags.text("txt-suffix"),
            "wildcardReplacement": flags.text("txt-wildcard-replacement"),
        },
    }


def _controller(flags: Flags, version: tuple[int, int] | None, notes: list[str]) -> dict[str, Any]:
    sources = _sources(flags, notes)
    notes += _other_reach(flags, sources, version)
    compatibility = flags.text("compatibility")
    kops = compatibility == "kops-dns-controller"
    if compatibility and not kops:
        notes.append("--compatibility: only kops' annotations are read; rewrite the others")
    prefixes = [p for p in flags.items("annotation-prefix") if p not in _USUAL_PREFIXES]
    if prefixes:
        notes.append(
            "--annotation-prefix: protodns reads external-dns's usual prefixes too, so it may "
            "touch MORE names; narrow it with controller.annotationFilter"
        )
    return {
        "sources": sources,
        "annotations": ["external-dns", "kops"] if kops else ["external-dns"],
        "annotationPrefixes": prefixes,
        "policy": flags.text("policy", "sync"),
        "namespaces": flags.items("namespace"),
        "labelFilter": flags.text("label-filter"),
        "annotationFilter": flags.text("annotation-filter"),
        "ingressClasses": flags.items("ingress-class"),
        "ingressTlsHosts": False if flags.switch("ignore-ingress-tls-spec") else None,
        "targetNetworks": flags.items("target-net-filter"),
        "excludeTargetNetworks": flags.items("exclude-target-net"),
        "publishInternalServices": flags.switch("publish-internal-services") or None,
        "nodeNameTemplate": _node_template(flags, sources, notes),
        "interval": flags.text("interval"),
        "minEventSyncInterval": flags.text("min-event-sync-interval"),
        "listen": flags.text("metrics-address", ":7979"),
    }


def _sources(flags: Flags, notes: list[str]) -> list[str]:
    given = flags.items("source")
    sources = [ours for ours, theirs in _SOURCES.items() if set(theirs) & set(given)]
    known = [name for theirs in _SOURCES.values() for name in theirs]
    if not sources:
        raise InvalidInput(f"no --source that protodns has is given; it has {', '.join(known)}")
    for name in given:
        if name not in known:
            notes.append(
                f"--source: protodns has no {quoted(name)} source, and under policy: sync it "
                "DELETES the names that came from it; publish them as DNSEndpoints first"
            )
    for source in sources:
        if extra := [name for name in _SOURCES[source] if name not in given]:
            notes.append(f"--source: the {source} source also covers {', '.join(extra)}")
    return sources


def _other_reach(
    flags: Flags, sources: list[str], version: tuple[int, int] | None
) -> Iterator[str]:
    """Notes on flags that are translated, but select other objects or records in protodns."""
    for name, source, since in _LATE_FILTERS:
        if flags.text(name) and source in sources and (version or (0, 0)) < since:
            yield (
                f"--{name}: external-dns before {since[0]}.{since[1]} ignores it for the {source} "
                "source; protodns applies it, and under policy: sync DELETES the names that it "
                "shuts out"
            )
    if flags.items("namespace") and "gateway" in sources:
        yield "--namespace: it limits Gateways too here; add theirs to controller.namespaces"
    if "dnsendpoint" in sources and "managed-record-types" not in flags.unread():
        yield "--source: protodns publishes a DNSEndpoint's MX, NS, TXT and other types too"


def _node_template(flags: Flags, sources: list[str], notes: list[str]) -> str:
    templates = flags.items("fqdn-template")
    template = re.sub(r"\{\{ *\.Name *\}\}", "{name}", ",".join(templates))
    simple = "node" in sources and re.fullmatch(r"[\w.-]*\{name\}[\w.-]*", template)
    if templates and not (simple and sources == ["node"]):
        notes.append(
            "--fqdn-template: protodns has a template only for a Node's name, and under policy: "
            "sync it DELETES other names that came from it; give those objects a hostname first"
        )
    return template if simple else ""


def _left_over(flags: Flags) -> list[str]:
    """Notes on untranslated flags. They omit the values, which may be secrets."""
    notes = []
    for name, values in flags.unread().items():
        harmless = {"", _SAME.get(name, ""), "true" if name in _ON_BY_DEFAULT else "false"}
        if not all(value in harmless for value in values):
            advice = next(text for names, text in _ADVICE.items() if re.fullmatch(names, name))
            notes.append(f"--{name}: {advice}")
    return notes
