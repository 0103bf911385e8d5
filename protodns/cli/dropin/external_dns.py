"""external-dns's flags as a config that gives its answers. `migrate` and the drop-in share it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches

from msgspec.structs import asdict

from protodns.cli.dropin.external_providers import TSIG_SECRET_VARIABLE, ProviderTranslator
from protodns.cli.dropin.flags import (
    NOTHING,
    UNNAMED_CLUSTER,
    Document,
    Flags,
    Translation,
    Value,
    parse_arguments,
    parse_environment,
)
from protodns.cli.dropin.flagtable import (
    FLAGS,
    LAST_WITH_CNAME_MARKERS,
    LAST_WITH_DEFAULT_POLICY,
    LAST_WITH_ENDPOINTS,
    LAST_WITH_UNTYPED_MARKERS,
    LISTS,
    OPPOSITES,
    RELEASE_VARIABLE,
    SHIPPED_BY_KOPS,
    SWITCHES,
    TEXTS,
    Releases,
    parse_release,
)
from protodns.config.settings import EmittingSettings, Settings
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.text import quoted
from protodns.model.values import RECORD_TYPES

_ROUTES = {
    f"gateway-{kind.lower()}route": f"{kind}Route" for kind in ["HTTP", "GRPC", "TLS", "TCP", "UDP"]
}
_ISTIO = {"istio-gateway": "Gateway", "istio-virtualservice": "VirtualService"}
_PRESETS = {
    "kong-tcpingress": "tcpingresses.v1beta1.configuration.konghq.com",
    "f5-virtualserver": "virtualservers.v1.cis.f5.com",
    "f5-transportserver": "transportservers.v1.cis.f5.com",
}
# Each source of external-dns, and ours that stands for it.
SOURCES = {
    **{name: name for name in ("service", "ingress", "pod", "node")},
    "crd": "dnsendpoint",
    **dict.fromkeys(_ROUTES, "gateway"),
    **dict.fromkeys(_ISTIO, "istio"),
    "traefik-proxy": "traefik",
    "openshift-route": "openshift",
    "contour-httpproxy": "contour",
    **dict.fromkeys((*_PRESETS, "skipper-routegroup", "unstructured"), "custom"),
}
_MANAGED_TYPES = ["A", "AAAA", "CNAME"]
# What a record with no TTL gets from each provider, if not 300.
_DEFAULT_TTLS = {"rfc2136": 0, "cloudflare": 1}
# A filter flag, a source, and the first release in which it filters that source.
_LATE_FILTERS = (
    ("label-filter", "istio", 21),
    ("label-filter", "pod", 19),
    ("annotation-filter", "pod", 19),
)
# Azure keeps pending operations in our markers, and in etcd its markers can share a record's key.
_NEED_OUR_MARKERS = ("azure", "coredns")
_INSTEAD_OF_SOURCE = "publish its names as DNSEndpoints first"


def read_flags(words: Sequence[str]) -> Flags:
    flags = Flags(parse_environment(os.environ) | parse_arguments(words))
    if secret := flags.text("rfc2136-tsig-secret"):
        os.environ[TSIG_SECRET_VARIABLE] = secret
    return flags


def allowed_by(flags: Flags) -> Releases:
    releases = Releases()
    for name in sorted(flags.given.keys() & FLAGS.keys()):
        releases = releases.narrowed("its flags", FLAGS[name].since, FLAGS[name].until)
    if flags.text("policy"):
        return releases
    releases = releases.narrowed("its flags", last=LAST_WITH_DEFAULT_POLICY)
    is_kops = flags.text("compatibility") == "kops-dns-controller"
    if is_kops and flags.text("txt-owner-id").startswith("kops-"):
        return releases.narrowed("its flags", last=SHIPPED_BY_KOPS)
    return releases


def releases_of(flags: Flags, env: Mapping[str, Value] = os.environ) -> Releases:
    stated = env.get(RELEASE_VARIABLE)
    return parse_release(stated, RELEASE_VARIABLE) if stated else allowed_by(flags)


def drop_in_settings(flags: Flags, releases: Releases) -> tuple[Settings, list[str]]:
    """The drop-in's settings, and the notes on them."""
    translation = translate_external_dns(flags, os.environ, releases, in_place=True)
    # Its RBAC allows no Lease, and Events only where they were asked for.
    emitted = tuple(flags.items("events-emit"))
    translation.document["controller"] |= {"leaderElection": False, "events": bool(emitted)}
    settings = EmittingSettings(**asdict(translation.settings()), events_emit=emitted)
    return settings, translation.notes


def translate_external_dns(
    flags: Flags,
    env: Mapping[str, Value],
    releases: Releases,
    *,
    in_place: bool,
    tsig_variable: str = TSIG_SECRET_VARIABLE,
) -> Translation:
    """`in_place` is for the drop-in: its config is never shown, and it has nobody to read notes.

    `tsig_variable` will hold the TSIG secret where the config is used. If it is empty, a file will.
    """
    lacking = [name for name in flags.items("source") if name not in (*SOURCES, "empty")]
    _refuse_unsupported(flags, lacking if in_place else [])
    notes: list[str] = []
    owner = flags.text("txt-owner-id", "default")
    if not flags.text("txt-owner-id") and flags.text("registry", "txt") == "txt":
        notes.append(
            "--txt-owner-id is not set, so the owner is 'default'; if another cluster writes "
            "these zones with that id, each takes the other's names for its own to delete"
        )
    for name in lacking:
        notes.append(
            f"--source: protodns has no {quoted(name)} source; its names are held as they "
            "are, and no longer follow their objects; publish them as DNSEndpoints"
        )
    providers = ProviderTranslator(
        flags, env, releases.last, _record_types(flags), notes, in_place, tsig_variable
    ).entries()
    document = {
        "cluster": _cluster_of(owner),
        "ownerId": owner,
        "providers": providers,
        **_domain_filters(flags),
        "registry": _registry(flags, owner, releases.last, providers[0]["type"], notes),
        "controller": _controller(flags, releases, notes),
    }
    return Translation(document, notes)


def _refuse_unsupported(flags: Flags, lacking_sources: list[str]) -> None:
    """All at once, and without the values, which may be secrets."""
    errors = []
    for name in sorted(flags.given):
        flag = FLAGS.get(name)
        if flag is None:
            similar = get_close_matches(name, FLAGS, 1, 0.8)
            fix = f"did you mean --{similar[0]}?" if similar else "remove it"
            errors.append(f"--{name} is not a flag of external-dns 0.14 to 0.22; {fix}")
        elif flag.support == "refused":
            is_used = flags.switch(name) if flag.is_switch else flags.present(name)
            errors += [f"--{name}: {flag.note}"] if is_used else []
    if (registry := flags.text("registry", "txt")) not in ("txt", "noop"):
        errors.append(
            f"--registry: protodns cannot read the {quoted(registry)} registry; "
            "move to the txt registry first"
        )
    for name in lacking_sources:
        similar = get_close_matches(name, SOURCES, 1, 0.85)
        fix = f"did you mean {similar[0]}?" if similar else _INSTEAD_OF_SOURCE
        errors.append(f"--source: protodns has no {quoted(name)} source; {fix}")
    if errors:
        raise InvalidInput(". ".join(errors))


def _cluster_of(owner: str) -> str:
    if owner.startswith("kops-") and "." in owner:
        with suppress(InvalidInput):
            return parse_name(owner.removeprefix("kops-"), wildcard=False).removesuffix(".")
    return UNNAMED_CLUSTER


def _domain_filters(flags: Flags) -> Document:
    patterns = flags.text("regex-domain-filter"), flags.text("regex-domain-exclusion")
    if any(patterns):  # Either overrides both lists.
        return {"includePattern": patterns[0], "excludePattern": patterns[1]}
    document: Document = {}
    for name, key in (("domain-filter", "include"), ("exclude-domains", "exclude")):
        domains = flags.items(name)
        if not any(domain.startswith(".") for domain in domains):
            document[f"{key}Domains"] = domains
            continue
        # A leading dot leaves the domain itself out, which only a pattern can say.
        document[f"{key}Pattern"] = "|".join(map(_domain_pattern, domains))
        if key == "include":
            document["includeDomains"] = [domain.removeprefix(".") for domain in domains]
    return document


def _domain_pattern(domain: str) -> str:
    name = parse_name(domain.removeprefix("."), wildcard=False).removesuffix(".")
    return (r"\." if domain.startswith(".") else r"(^|\.)") + name.replace(".", r"\.") + "$"


def _registry(flags: Flags, owner: str, release: int, provider: str, notes: list[str]) -> Document:
    if flags.text("registry") == "noop":
        notes.append(
            "--registry=noop: protodns deletes a name only when it sees its object go, where "
            "external-dns deleted every record that no object asked for"
        )
        return {"markers": False}
    if re.search(r'[,="\\]', owner):
        raise InvalidInput(
            "--txt-owner-id: external-dns cannot read its own markers with a comma, quote, "
            "backslash or '=' in it; choose another id"
        )
    legacy = release <= LAST_WITH_UNTYPED_MARKERS and not flags.switch("txt-new-format-only")
    return {
        "adopt": "never",
        "takeOverFrom": flags.items("migrate-from-txt-owner"),
        "externalDns": {
            "write": True,
            "only": provider not in _NEED_OUR_MARKERS or None,
            "legacy": legacy or None,
            "aliasAsCname": (release <= LAST_WITH_CNAME_MARKERS and provider == "route53") or None,
            "txtPrefix": flags.text("txt-prefix"),
            "txtSuffix": flags.text("txt-suffix"),
            "wildcardReplacement": flags.text("txt-wildcard-replacement"),
        },
    }


def _controller(flags: Flags, releases: Releases, notes: list[str]) -> Document:
    release, provider = releases.last, flags.text("provider")
    # Both prefixes are read until something tells which one it was.
    prefix = flags.text("annotation-prefix") or releases.prefix
    # Despite its name, --min-ttl is the TTL of records that state none.
    default_ttl = int(flags.seconds("min-ttl"))
    is_forced = flags.switch("force-default-targets", release <= 17)
    cached = flags.seconds("txt-cache-interval"), flags.seconds("provider-cache-time")
    section = {
        **_sources(flags, release),
        "annotations": NOTHING if prefix else ["external-dns"],
        "annotationPrefixes": prefix and [prefix],
        "readAs": "external-dns" if release > LAST_WITH_ENDPOINTS else "external-dns-0.14",
        "aliasAnnotation": "trueOnly",
        "mergeNamespaces": True,
        "merge": f"as-0.{max(since for since in (14, 19, 21) if since <= release)}",
        "policy": _policy(flags, notes),
        "recordTypes": _record_types(flags),
        "defaultTtl": default_ttl or _DEFAULT_TTLS.get(provider),
        "keepTtl": not default_ttl or None,
        "minTtl": int(flags.seconds("rfc2136-min-ttl")) or None if provider == "rfc2136" else None,
        **{key: flags.text(name) for name, key in TEXTS.items()},
        **{key: flags.items(name) for name, key in LISTS.items()},
        **{key: True for name, key in SWITCHES.items() if flags.switch(name)},
        **{key: False for name, key in OPPOSITES.items() if flags.switch(name)},
        "hostNetworkPodsOnly": flags.switch("ignore-non-host-network-pods", release <= 17) or None,
        "exposeInternalIpv6": flags.switch("expose-internal-ipv6", release <= 18) or None,
        "excludeUnschedulable": flags.switch("exclude-unschedulable", release >= 15) and None,
        "forceDefaultTargets": (is_forced and bool(flags.items("default-targets"))) or None,
        "createPtr": flags.switch("create-ptr") or flags.switch("rfc2136-create-ptr") or None,
        "interval": f"{max(flags.seconds('interval', 60), *cached, 1):.0f}s",
        "listen": flags.text("metrics-address", ":7979"),
    }
    if others := sorted(set(flags.items("managed-record-types")) - RECORD_TYPES):
        notes.append(
            f"--managed-record-types: protodns has no {quoted(', '.join(others))} records; those "
            "that exist are left as they are"
        )
    for name, source, since in _LATE_FILTERS:
        is_filtered = flags.text(name) and source in section["sources"]
        if is_filtered and releases.first < since and section["readAs"] == "external-dns":
            notes.append(
                f"--{name}: external-dns before 0.{since} ignores it for the {source} source; "
                "protodns applies it, and under policy: sync deletes the names that it shuts out"
            )
    return section


def _record_types(flags: Flags) -> list[str]:
    managed = flags.items("managed-record-types") or _MANAGED_TYPES
    usable = RECORD_TYPES.difference(flags.items("exclude-record-types"))
    types = [kind for kind in managed if kind in usable]
    if not types:
        raise InvalidInput(
            "no type that protodns has is left to manage; correct --managed-record-types or "
            "--exclude-record-types"
        )
    return types


def _sources(flags: Flags, release: int) -> Document:
    given = flags.items("source")
    skipper = flags.text("skipper-routegroup-groupversion", "zalando.org/v1")
    group, _, version = skipper.partition("/")
    presets = _PRESETS | {"skipper-routegroup": f"routegroups.{version}.{group}"}
    custom = [{"resource": to, "preset": name} for name, to in presets.items() if name in given]
    for resource in flags.items("unstructured-resource") if "unstructured" in given else ():
        custom.append({"resource": resource, "preset": "unstructured"})
    section: Document = {
        "sources": list(dict.fromkeys(SOURCES[name] for name in given if name in SOURCES)),
        "routeKinds": [kind for name, kind in _ROUTES.items() if name in given],
        "istioKinds": [kind for name, kind in _ISTIO.items() if name in given],
        "customResources": custom,
    }
    if not section["sources"]:
        raise InvalidInput(f"no --source that protodns has is given; it has {', '.join(SOURCES)}")
    if section["routeKinds"]:
        section["listenerSets"] = flags.switch("gateway-listener-sets")
    if "traefik-proxy" in given:
        by_default = release <= 18 and not flags.switch("traefik-disable-legacy")
        groups = {
            "traefik.io": not flags.switch("traefik-disable-new"),
            "traefik.containo.us": flags.switch("traefik-enable-legacy", by_default),
        }
        if not any(groups.values()):
            raise InvalidInput("--traefik-disable-new leaves no API group to read; remove it")
        section["traefikGroups"] = [group for group, is_read in groups.items() if is_read]
    if "crd" in given and release < 22:  # 0.22 takes these flags, and ignores them.
        section["dnsEndpointApiVersion"] = flags.text("crd-source-apiversion")
        section["dnsEndpointKind"] = flags.text("crd-source-kind")
    return section


def _policy(flags: Flags, notes: list[str]) -> str:
    policy = flags.text("policy", "sync")
    transfers = flags.switch("rfc2136-axfr") or flags.switch("rfc2136-tsig-axfr")
    if flags.text("provider") != "rfc2136" or transfers:
        return policy
    notes.append(
        "--rfc2136-axfr is off, so external-dns deleted nothing, and neither will protodns; "
        "protodns needs zone transfers all the same, so allow them for its key"
    )
    return "upsert-only" if policy == "sync" else policy
