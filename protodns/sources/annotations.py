"""The annotations of kops, external-dns and protodns, read under one set of keys."""

import re
import sys
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from protodns.config.controller import QUIRKS, ControllerSettings
from protodns.model import routing
from protodns.model.desired import (
    PROXIED,
    AliasMode,
    Check,
    Dialect,
    Sharing,
    parse_check,
    parse_priority,
)
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.records import View
from protodns.model.text import parse_duration, quoted
from protodns.model.values import MAX_TTL, parse_target
from protodns.sources.hostspec import (
    Given,
    HostSpec,
    SourceProblem,
    Specs,
    Targets,
    broken_reference,
)

T = TypeVar("T")

KOPS_PREFIX = "dns.alpha.kubernetes.io/"
OWN_PREFIX = "protodns.io/"
EXTERNAL_DNS_PREFIXES = ("external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/")

KOPS_KEYS = (KOPS_PREFIX + "external", KOPS_PREFIX + "internal")
MATE_KEY, MOLECULE_KEY = "zalando.org/dnsname", "domainName"
# The annotations of each `controller.compatibility`.
LEGACY_KEYS = {"kops-dns-controller": KOPS_KEYS, "mate": (MATE_KEY,), "molecule": (MOLECULE_KEY,)}
CLASS_ANNOTATION = "kubernetes.io/ingress.class"
CONTOUR_CLASS = "projectcontour.io/ingress.class"
WEBHOOK = "webhook-"  # and the name of a property
HOSTNAME = "hostname"
INTERNAL_HOSTNAME = "internal-hostname"
# A name under the prefix of another release of external-dns than the one that we stand in for.
_UNREAD = "unread/hostname"
# A key that is close to one that gives names.
_MISSPELT = "misspelt/hostname"
_NAME_KEYS_BY_PREFIX = {
    **dict.fromkeys(EXTERNAL_DNS_PREFIXES, (HOSTNAME, INTERNAL_HOSTNAME)),
    KOPS_PREFIX: ("external", "internal"),
}
# Prefixes that differ in a number, or in a letter that stands alone, are those of two installs.
_INSTALL_MARK = re.compile(r"[0-9]+|\b[a-z]\b")
_VIEWS: dict[Dialect, dict[str, View]] = {
    "kops": {KOPS_KEYS[0]: "external", KOPS_KEYS[1]: "internal"},
    "external-dns": {HOSTNAME: "external", INTERNAL_HOSTNAME: "internal"},
}
# Names as they are written, each list with its dialect and view.
Hosts = list[tuple[list[str], Dialect, View]]

# Under a custom prefix, which others may use too, only these keys are taken for external-dns's.
_PROVIDER_KEY = (
    "set-identifier|record-type|(aws|azure|cloudflare|coredns|google|ibmcloud|oci|scw|webhook)-.*"
)
UNSUPPORTED = "unsupported"
# These only label a record at its provider. They change no answer, so they stop no name.
RECORD_LABELS = ("cloudflare-record-comment", "cloudflare-tags", "azure-tags")
_UNKNOWN_OWN = "unknown"


class Key(Struct, Generic[T], frozen=True):
    """An annotation: its key, which for external-dns has no prefix, and how to read its value."""

    name: str
    parse: Callable[[str], T]
    reason: Reason = Reason.INVALID_ANNOTATION
    decides_targets: bool = False
    # A route takes it from its Gateway. The view and `resolve` come with the targets instead.
    is_inherited: bool = False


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


def _go_boolean(text: str) -> str:
    short = {"1": "true", "t": "true", "0": "false", "f": "false"}
    return short.get(text.strip().lower()) or _true_or_false(text)


def _health_check(text: str) -> Check | None:
    return None if text.strip().lower() == "none" else parse_check(text)


def _targets(text: str) -> tuple[str, ...] | None:
    targets = {parse_target(entry) for entry in split_list(text)}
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
_ALIAS_MODES: dict[str, AliasMode] = {"true": "always", "false": "never", "A": "A", "AAAA": "AAAA"}
_alias_value = _choice(*_ALIAS_MODES)
_referable = _choice("Service", "Ingress", "Gateway")
_hostname_source = _choice("annotation-only", "defined-hosts-only")

TARGET = Key("target", _targets, Reason.INVALID_VALUE, decides_targets=True)
TTL = Key("ttl", parse_ttl, Reason.INVALID_TTL, is_inherited=True)
ACCESS = Key("access", _choice("public", "private"), decides_targets=True)
ENDPOINTS_TYPE = Key("endpoints-type", _choice("NodeExternalIP", "HostIP"), decides_targets=True)
CONTROLLER = Key("controller", str.strip)
ALIAS = Key("alias", lambda text: _ALIAS_MODES[_alias_value(text)], is_inherited=True)
CLOUDFLARE_PROXIED = Key(PROXIED, _go_boolean, is_inherited=True)
INGRESS = Key("ingress", _object_name, decides_targets=True)
GATEWAY = Key("gateway", _object_name, decides_targets=True)
INGRESS_HOSTNAME_SOURCE = Key("ingress-hostname-source", _hostname_source)
GATEWAY_HOSTNAME_SOURCE = Key("gateway-hostname-source", _hostname_source)
RECORD_TYPE = Key("record-type", lambda text: text.lower() or "none", is_inherited=True)
TARGET_REF = Key(OWN_PREFIX + "target-ref", _reference, decides_targets=True)
SRV = Key(OWN_PREFIX + "srv", _flag)
VIEW = Key(OWN_PREFIX + "view", _choice("internal", "external"))
RETAIN = Key(OWN_PREFIX + "retain", _flag, is_inherited=True)
SHARED = Key(OWN_PREFIX + "shared", _flag, is_inherited=True)
HEALTH_CHECK = Key(OWN_PREFIX + "health-check", _health_check, is_inherited=True)
PRIORITY = Key(OWN_PREFIX + "priority", parse_priority, is_inherited=True)
PAUSED = Key(OWN_PREFIX + "paused", _flag)
RESOLVE = Key(OWN_PREFIX + "resolve", _flag, decides_targets=True)

# Every key that is declared above.
_KEYS = {key.name: key for key in globals().values() if isinstance(key, Key)}
_OWN_KEYS = sorted(name for name in _KEYS if name.startswith(OWN_PREFIX))
_EXTERNAL_DNS_KEYS = {HOSTNAME, INTERNAL_HOSTNAME, *routing.ANNOTATIONS, *_KEYS} - {*_OWN_KEYS}
_INHERITED = routing.ANNOTATIONS | {name for name, key in _KEYS.items() if key.is_inherited}
_FOR_TARGETS = {name for name, key in _KEYS.items() if key.decides_targets}
# A paused object keeps its names, even if the annotation that gave them is removed.
_NAME_KEYS = frozenset(
    {*KOPS_KEYS, MATE_KEY, MOLECULE_KEY, HOSTNAME, INTERNAL_HOSTNAME}
    | {_UNREAD, _MISSPELT, PAUSED.name}
)


class Annotations(Struct):
    """One object's annotations. A blank value counts as absent."""

    given: Given
    # Whether what is unknown or unreadable counts as absent.
    is_lenient: bool = False
    # Values and problems, by key and spellings. A DNSEndpoint asks again for each of its entries.
    parsed: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def get(self, key: Key[T]) -> T | None:
        if (spellings := self.given.get(key.name)) is None:
            return None
        if (asked := (key.name, *spellings)) not in self.parsed:
            self.parsed[asked] = _parse(key, spellings)
        value: T | SourceProblem = self.parsed[asked]
        if isinstance(value, SourceProblem):
            return None if self.is_lenient else value.throw()
        return value

    def get_referred(self, key: Key[T], owner: str) -> T | None:
        """As `get`, on the object `owner` that a reference has led to."""
        if key.decides_targets and key.name not in self.given and (typo := self._typo({key.name})):
            raise broken_reference(f"it refers to {owner}: {quoted(typo)} is unknown; correct it")
        try:
            return self.get(key)
        except SourceProblem as problem:
            raise broken_reference(f"it refers to {owner}: {problem.message}") from None

    def sharing(self, port: int) -> Sharing:
        """The terms of an object that has `SHARED`, whose first TCP port is `port`."""
        check = self.get(HEALTH_CHECK)
        is_unprobed = check is None and HEALTH_CHECK.name in self.given
        port = check.port if check else port if 0 < port < 2**16 and not is_unprobed else 0
        return Sharing(check, self.get(PRIORITY) or 0, port, is_unprobed)

    def hosts(self, dialect: Dialect) -> Hosts:
        """The names that the annotations of a dialect list."""
        hosts: Hosts = []
        for key, view in _VIEWS[dialect].items():
            if spellings := self.given.get(key):
                if self.is_lenient:
                    spellings = [(key, ",".join(text for _, text in spellings))]
                if len(spellings) > 1 and len({_normalised(text) for _, text in spellings}) > 1:
                    raise _disagreement(spellings)
                hosts.append((split_list(spellings[0][1]), dialect, view))
        return hosts

    def all_hosts(self, defined: list[str], source: str | None = None) -> Hosts:
        """The spec's names and external-dns's annotations, as a `*-hostname-source` allows."""
        hosts: Hosts = [] if source == "defined-hosts-only" else self.hosts("external-dns")
        if defined and source != "annotation-only":
            hosts.insert(0, (defined, "spec", "external"))
        return hosts

    def specs(
        self, defined: list[str], targets: Callable[[], Targets], source: str | None = None
    ) -> Specs:
        """All of `all_hosts`, at the same targets."""
        for hosts, dialect, view in self.all_hosts(defined, source):
            yield HostSpec(hosts, targets, dialect, view)

    def bequest(self, owner: str) -> Given:
        """Those that pass from the Gateway `owner` to its routes. An unknown one may be `view`."""
        return {
            key: [(f"{spelled} of {owner}", text) for spelled, text in spellings]
            for key, spellings in self.given.items()
            if key in _INHERITED or key == _UNKNOWN_OWN or key.startswith(WEBHOOK)
        }

    def inheriting(self, bequest: Given) -> Given:
        """Its own come first, and its own routing policy keeps out any other."""
        policies = {routing.POLICY_OF[key] for key in self.given if key in routing.POLICY_OF}
        others = [key for key, one in routing.POLICY_OF.items() if policies and one not in policies]
        return {key: found for key, found in bequest.items() if key not in others} | self.given

    def only(self, keys: Collection[str]) -> Given:
        """Those of protodns, and these of external-dns."""
        given, kept = self.given.items(), {*keys, _UNKNOWN_OWN}
        return {key: found for key, found in given if key in kept or OWN_PREFIX in found[0][0]}

    def hides_targets(self) -> bool:
        """Whether an annotation that decides the targets cannot be read."""
        bad = (asked[0] for asked, value in self.parsed.items() if isinstance(value, SourceProblem))
        return bool(self._typo(_FOR_TARGETS) or _FOR_TARGETS & {*bad}) or _UNREAD in self.given

    def _typo(self, keys: Collection[str]) -> str:
        unknown = (*self.given.get(UNSUPPORTED, ()), *self.given.get(_UNKNOWN_OWN, ()))
        names = [name.removeprefix(OWN_PREFIX) for name in keys]
        words = ((key, re.split("[./]", key.lower())[-1]) for key, _ in unknown)
        return next((key for key, word in words if get_close_matches(word, names, 1, 0.8)), "")

    def check(self, *, external_dns: bool) -> None:
        """Refuse unknown and unsupported annotations: ignoring one could publish a wrong record."""
        if self.is_lenient:
            return
        if found := self.given.get(_UNKNOWN_OWN):
            message = f"{quoted(found[0][0])} is unknown; use one of {', '.join(_OWN_KEYS)}"
            raise SourceProblem(Reason.INVALID_ANNOTATION, message)
        if external_dns and (found := self.given.get(UNSUPPORTED)):
            raise unsupported(f"the annotation {quoted(found[0][0])}")


def is_external_dns_key(key: str) -> bool:
    """Whether a key of `Annotations.given` stands under one of external-dns's prefixes."""
    return "/" not in key and key not in (MOLECULE_KEY, _UNKNOWN_OWN)


def _parse(key: Key[T], spellings: list[tuple[str, str]]) -> T | SourceProblem:
    values = []
    for spelled, text in spellings:
        try:
            values.append(key.parse(text))
        except InvalidInput as error:
            return SourceProblem(key.reason, f"{spelled}: {error}")
    return values[0] if values.count(values[0]) == len(values) else _disagreement(spellings)


def unsupported(what: str) -> SourceProblem:
    return SourceProblem(
        Reason.UNSUPPORTED_ANNOTATION,
        f"protodns does not support {what}, and publishes no record without it; "
        "correct or remove it, or leave the name to another controller",
    )


class AnnotationParser:
    """The annotations that a config reads."""

    def __init__(self, settings: ControllerSettings, *, has_webhook: bool = False) -> None:
        self._has_webhook = has_webhook
        self._whole_keys = {
            *(KOPS_KEYS if "kops" in settings.annotations else ()),
            *LEGACY_KEYS.get(settings.compatibility, ()),
            *(CLASS_ANNOTATION, CONTOUR_CLASS, *_OWN_KEYS),
        }
        quirks = QUIRKS[settings.read_as]
        has_pointers = quirks.lax_annotations or settings.create_ptr
        self._keys = _EXTERNAL_DNS_KEYS if has_pointers else _EXTERNAL_DNS_KEYS - {RECORD_TYPE.name}
        self._blank_counts = {routing.MULTIVALUE}
        if quirks.lax_annotations:
            self._blank_counts |= {CONTROLLER.name, INGRESS_HOSTNAME_SOURCE.name, RECORD_TYPE.name}
        standard = EXTERNAL_DNS_PREFIXES if "external-dns" in settings.annotations else ()
        custom = (prefix.rstrip("/") + "/" for prefix in settings.annotation_prefixes)
        self._prefixes = read = (*standard, *custom)
        self._name_keys = dict.fromkeys(read, (HOSTNAME, INTERNAL_HOSTNAME)) | _NAME_KEYS_BY_PREFIX
        is_one_release = quirks.one_annotation_prefix and set(read) & set(EXTERNAL_DNS_PREFIXES)
        unread = set(EXTERNAL_DNS_PREFIXES) - set(read) if is_one_release else ()
        self._unread = {prefix + key for prefix in unread for key in (HOSTNAME, INTERNAL_HOSTNAME)}
        # external-dns itself ignores a slip, and one near a custom prefix may be another install's.
        strict = () if quirks.lax_annotations else standard
        self._spellings = [*_OWN_KEYS, *(prefix + key for prefix in strict for key in self._keys)]
        self._own_key = lru_cache(maxsize=4096)(self._look_up)

    def relevant(self, annotations: dict[str, str]) -> dict[str, str]:
        own_key = self._own_key
        return {sys.intern(key): text for key, text in annotations.items() if own_key(key)}

    def has_names(self, annotations: dict[str, str]) -> bool:
        return not _NAME_KEYS.isdisjoint(map(self._own_key, annotations))

    def parse(self, annotations: dict[str, str]) -> Annotations:
        given: Given = {}
        for key, text in sorted(annotations.items()):
            if (own_key := self._own_key(key)) and (text.strip() or own_key in self._blank_counts):
                given.setdefault(own_key, []).append((key, text))
        return Annotations(given)

    def lenient(self, annotations: Annotations) -> Annotations:
        """A wrong key then counts as what it meant, so that its names follow their addresses."""
        given = annotations.given.copy()
        for spelling in (*given.get(_UNREAD, ()), *given.get(_MISSPELT, ())):
            for meant in self._meant(spelling[0]) or (HOSTNAME,):
                key = meant if meant in KOPS_KEYS else meant.rpartition("/")[2]
                given[key] = [*given.get(key, ()), spelling]
        return Annotations(given, is_lenient=True)

    def check_name_keys(self, given: Given) -> None:
        """A typo in a key, or a wrong release's prefix, must not look like having no name."""
        if _UNREAD in given and not (HOSTNAME in given or INTERNAL_HOSTNAME in given):
            raise SourceProblem(
                Reason.UNSUPPORTED_ANNOTATION,
                f"{quoted(given[_UNREAD][0][0])} is not read, and the object's records are kept; "
                "remove it, or correct PROTODNS_REPLACES or controller.annotationPrefixes",
            )
        if _MISSPELT in given:
            key = given[_MISSPELT][0][0]
            fix = f"write {' or '.join(self._meant(key))}"
            message = f"its annotation {quoted(key)} gives no name; {fix}"
            raise SourceProblem(Reason.INVALID_ANNOTATION, message)

    def _meant(self, key: str) -> list[str]:
        """The annotations for names that this one resembles, unless it is one of them."""
        start, slash, rest = key.rpartition("/")
        prefix, known = start + slash, self._name_keys
        near = [one for one in known if _is_near(prefix, one)]
        if not near and _is_near(prefix, OWN_PREFIX):
            near = [EXTERNAL_DNS_PREFIXES[0], KOPS_PREFIX]  # Ours has none, so any may do.
        elif not (near or gives_names(key)):  # It is no other install's key either.
            near = get_close_matches(prefix, _NAME_KEYS_BY_PREFIX, 1, 0.9)
        for names in (known[one] for one in near):
            for name in get_close_matches(rest.lower(), names, 1, 0.75):
                meant = [one + known[one][names.index(name)] for one in near]
                return [] if key in meant else meant
        return []

    def _look_up(self, key: str) -> str:
        """The key in `Annotations.given`. Empty if the annotation is not read."""
        if key in self._whole_keys:
            return key
        if key in self._unread:
            return _UNREAD
        if any(map(self._look_up, self._meant(key))):
            return _MISSPELT
        for prefix in self._prefixes:
            if key.startswith(prefix):
                rest = key.removeprefix(prefix)
                if rest in self._keys or (self._has_webhook and rest.startswith(WEBHOOK)):
                    return rest
                if rest in RECORD_LABELS:
                    return ""
                if prefix in EXTERNAL_DNS_PREFIXES or re.fullmatch(_PROVIDER_KEY, rest):
                    return UNSUPPORTED
        # Ignoring a slip in the prefix of `view` or `target` would publish a wrong address.
        is_slip = not key.startswith(self._prefixes)
        meant = next((known for known in self._spellings if is_slip and _is_near(key, known)), "")
        return _UNKNOWN_OWN if (meant or key).startswith(OWN_PREFIX) else meant and UNSUPPORTED


def gives_names(key: str) -> bool:
    """Whether it does so under some config."""
    is_hostname = key.endswith((f"/{HOSTNAME}", f"/{INTERNAL_HOSTNAME}"))
    return key in KOPS_KEYS or (is_hostname and not key.startswith(OWN_PREFIX))


def _is_near(text: str, meant: str) -> bool:
    """Whether at most one character is missing, added, wrong, or swapped with the next."""
    same = next((at for at, letter in enumerate(meant) if letter != text[at : at + 1]), len(meant))
    typed, right = text[same:], meant[same:]
    is_slip = right in (typed[1:], typed[1::-1] + typed[2:]) or right[1:] in (typed, typed[1:])
    return is_slip and _INSTALL_MARK.findall(text) == _INSTALL_MARK.findall(meant)


def canonical(host: str) -> str:
    """A name's canonical form, which ends in a dot, or the text itself if it is no name."""
    try:
        return parse_name(host)
    except InvalidInput:
        return host


def _normalised(text: str) -> frozenset[str]:
    return frozenset(map(canonical, split_list(text)))


def _disagreement(spellings: list[tuple[str, str]]) -> SourceProblem:
    listed = " and ".join(f"{key} is {quoted(text)}" for key, text in spellings)
    return SourceProblem(Reason.ANNOTATIONS_DISAGREE, f"{listed}; make them agree or remove one")
