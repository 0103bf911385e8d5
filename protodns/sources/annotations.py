"""The three families of annotations, read under one set of keys."""

import re
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Struct

from protodns.config.controller import ControllerSettings
from protodns.model.durations import parse_duration
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.model.values import MAX_TTL, parse_target
from protodns.sources.hostspec import MAX_VALUES, SourceProblem

T = TypeVar("T")

KOPS_PREFIX = "dns.alpha.kubernetes.io/"
OWN_PREFIX = "protodns.io/"
EXTERNAL_DNS_PREFIXES = ("external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/")

KOPS_INTERNAL = KOPS_PREFIX + "internal"
KOPS_EXTERNAL = KOPS_PREFIX + "external"
HOSTNAME = "hostname"
INTERNAL_HOSTNAME = "internal-hostname"
# The keys that hold names.
NAME_KEYS = frozenset({KOPS_INTERNAL, KOPS_EXTERNAL, HOSTNAME, INTERNAL_HOSTNAME})

# Under a custom prefix, which others may use too, only these keys are taken for external-dns's.
_PROVIDER_KEY = re.compile(
    "set-identifier|record-type|(aws|azure|cloudflare|coredns|google|ibmcloud|oci|scw|webhook)-.*"
)
_UNSUPPORTED = "unsupported"
_UNKNOWN_OWN = "unknown"


class Key(Struct, Generic[T], frozen=True):
    """An annotation: its key, which for external-dns has no prefix, and how to read its value."""

    name: str
    parse: Callable[[str], T]
    reason: Reason = Reason.INVALID_ANNOTATION


def split_list(text: str) -> list[str]:
    """The entries of a list with commas or line ends between them."""
    return [entry for part in text.replace("\n", ",").split(",") if (entry := part.strip())]


def parse_ttl(text: str) -> int:
    try:
        seconds = parse_duration(text)
    except InvalidInput:
        seconds = 0
    if not 1 <= seconds <= MAX_TTL:
        raise InvalidInput(
            f"{quoted(text)} is not a TTL; give 1 to {MAX_TTL} seconds, like 300 or 5m"
        )
    return int(seconds)


def _choice(*choices: str) -> Callable[[str], str]:
    by_spelling = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> str:
        if (choice := by_spelling.get(text.strip().lower())) is None:
            raise InvalidInput(f"{quoted(text)} is unknown; write {' or '.join(choices)}")
        return choice

    return parse


def _flag(text: str) -> bool:
    return _true_or_false(text) == "true"


def _targets(text: str) -> tuple[str, ...] | None:
    entries = split_list(text)
    if len(entries) > MAX_VALUES:
        raise InvalidInput(f"it lists over {MAX_VALUES:,} targets; list fewer")
    targets = {parse_target(entry) for entry in entries}
    if len(targets) > 1 and any(kind == "CNAME" for kind, _ in targets):
        raise InvalidInput("a CNAME cannot stand beside others; give addresses or one host name")
    return tuple(sorted(value for _, value in targets)) or None


def _path(text: str, lengths: tuple[int, ...], form: str) -> list[str]:
    parts = [part.strip().lower() for part in text.split("/")]
    if len(parts) not in lengths or not all(re.fullmatch("[a-z0-9.-]{1,253}", p) for p in parts):
        raise InvalidInput(f"{quoted(text)} is not a reference; write it like {form}")
    return parts


def _object_name(text: str) -> tuple[str, str]:
    """The namespace, which is empty for the object's own, and the name."""
    *namespace, name = _path(text, (1, 2), "namespace/name")
    return "".join(namespace), name


def _reference(text: str) -> tuple[str, str, str]:
    kind, *namespace, name = _path(text, (2, 3), "Service/namespace/name")
    return _referable(kind), "".join(namespace), name


_true_or_false = _choice("true", "false")
_referable = _choice("Service", "Ingress", "Gateway")
_hostname_source = _choice("annotation-only", "defined-hosts-only")

TARGET = Key("target", _targets, Reason.INVALID_VALUE)
TTL = Key("ttl", parse_ttl, Reason.INVALID_TTL)
ACCESS = Key("access", _choice("public", "private"))
ENDPOINTS_TYPE = Key("endpoints-type", _choice("NodeExternalIP", "HostIP"))
CONTROLLER = Key("controller", str.strip)
ALIAS = Key("alias", _flag)
INGRESS = Key("ingress", _object_name)
GATEWAY = Key("gateway", _object_name)
INGRESS_HOSTNAME_SOURCE = Key("ingress-hostname-source", _hostname_source)
GATEWAY_HOSTNAME_SOURCE = Key("gateway-hostname-source", _hostname_source)
TARGET_REF = Key(OWN_PREFIX + "target-ref", _reference)
SRV = Key(OWN_PREFIX + "srv", _flag)
VIEW = Key(OWN_PREFIX + "view", _choice("internal", "external"))
RETAIN = Key(OWN_PREFIX + "retain", _flag)

_OWN_KEYS = sorted(key.name for key in (TARGET_REF, SRV, VIEW, RETAIN))
_EXTERNAL_DNS_KEYS = {HOSTNAME, INTERNAL_HOSTNAME} | {
    key.name
    for key in (
        *(TARGET, TTL, ACCESS, ENDPOINTS_TYPE, CONTROLLER, ALIAS, INGRESS, GATEWAY),
        *(INGRESS_HOSTNAME_SOURCE, GATEWAY_HOSTNAME_SOURCE),
    )
}


class Annotations:
    """One object's annotations. A blank value counts as absent."""

    __slots__ = ("given",)

    def __init__(self, given: dict[str, list[tuple[str, str]]]) -> None:
        # Per key, each spelling of it with its value.
        self.given = given

    def get(self, key: Key[T]) -> T | None:
        if (spellings := self.given.get(key.name)) is None:
            return None
        values = []
        for spelled, text in spellings:
            try:
                values.append(key.parse(text))
            except InvalidInput as error:
                raise SourceProblem(key.reason, f"{spelled}: {error}") from None
        if any(value != values[0] for value in values):
            raise _disagreement(spellings)
        return values[0]

    def hosts(self, key: str) -> list[str]:
        """The names that an annotation lists, as they are written."""
        if (spellings := self.given.get(key)) is None:
            return []
        if len(spellings) > 1 and len({_normalised(text) for _, text in spellings}) > 1:
            raise _disagreement(spellings)
        return split_list(spellings[0][1])

    def check(self, *, external_dns: bool) -> None:
        """Refuse an annotation whose meaning the records would lack."""
        if unknown := self.given.get(_UNKNOWN_OWN):
            raise SourceProblem(
                Reason.INVALID_ANNOTATION,
                f"{quoted(min(unknown)[0])} is unknown; use one of {', '.join(_OWN_KEYS)}",
            )
        if external_dns and (unsupported := self.given.get(_UNSUPPORTED)):
            raise unsupported_fault(f"the annotation {quoted(min(unsupported)[0])}")


def unsupported_fault(what: str) -> SourceProblem:
    return SourceProblem(
        Reason.UNSUPPORTED_ANNOTATION,
        f"protodns does not support {what}, and publishes no record without it; "
        "remove it or leave the name to another controller",
    )


class AnnotationParser:
    """The annotations that a config reads."""

    def __init__(self, settings: ControllerSettings) -> None:
        self._kops = "kops" in settings.annotations
        self._standard = EXTERNAL_DNS_PREFIXES if "external-dns" in settings.annotations else ()
        self._custom = tuple(p.rstrip("/") + "/" for p in settings.annotation_prefixes)
        self._meaning = lru_cache(maxsize=4096)(self._look_up)

    def relevant(self, annotations: dict[str, str]) -> dict[str, str]:
        meaning = self._meaning
        return {sys.intern(key): text for key, text in annotations.items() if meaning(key)}

    def has_names(self, annotations: dict[str, str]) -> bool:
        return not NAME_KEYS.isdisjoint(map(self._meaning, annotations))

    def notes(self, annotations: dict[str, str]) -> Annotations:
        given: dict[str, list[tuple[str, str]]] = {}
        for key, text in annotations.items():
            if (meaning := self._meaning(key)) and text.strip():
                given.setdefault(meaning, []).append((key, text))
        return Annotations(given)

    def _look_up(self, key: str) -> str:
        if key in (KOPS_INTERNAL, KOPS_EXTERNAL):
            return key if self._kops else ""
        if key in _OWN_KEYS:
            return key
        for prefix in self._standard + self._custom:
            if key.startswith(prefix):
                rest = key.removeprefix(prefix)
                if rest in _EXTERNAL_DNS_KEYS:
                    return rest
                if prefix in EXTERNAL_DNS_PREFIXES or _PROVIDER_KEY.fullmatch(rest):
                    return _UNSUPPORTED
        return _UNKNOWN_OWN if key.startswith(OWN_PREFIX) else ""


def spelling(host: str) -> str:
    """A name's one spelling, or the text itself if it is no name."""
    try:
        return parse_name(host)
    except InvalidInput:
        return host


def _normalised(text: str) -> frozenset[str]:
    return frozenset(map(spelling, split_list(text)))


def _disagreement(spellings: list[tuple[str, str]]) -> SourceProblem:
    listed = " and ".join(f"{key} is {quoted(text)}" for key, text in sorted(spellings))
    return SourceProblem(Reason.ANNOTATIONS_DISAGREE, f"{listed}; make them agree or remove one")
