"""What external-dns makes of an object's annotations, for `controller.readAs`.

It reads fewer of them than we do, and passes over most values that it cannot read. So they are
rewritten here, once, and the sources need not know the difference.
"""

import re

from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.values import parse_ip
from protodns.sources import annotations as keys
from protodns.sources.annotations import HOSTNAME, INTERNAL_HOSTNAME, Given, parse_ttl, split_list

# A `ttl` that counts as unset is kept under this key, to be reported.
IGNORED_TTL = "ignored-ttl"

_NAMES = frozenset({HOSTNAME, INTERNAL_HOSTNAME})
_COMMON = frozenset({keys.TARGET.name, keys.TTL.name, keys.CONTROLLER.name})
# By the name of the kind's struct: the only keys that count, or else those that do not.
_ONLY = {"Pod": _NAMES | _COMMON, "Node": _COMMON, "DnsEndpoint": frozenset()}
_EXCEPT = {"Service": (), "VirtualService": (INTERNAL_HOSTNAME, "gateway", "ingress")}
_EXCEPT_ELSEWHERE = (INTERNAL_HOSTNAME, "gateway")

# The keys that change an answer of one provider. The others' do not look at them.
_PROVIDER_KEYS = {
    "route53": "set-identifier|aws[-/].*",
    "cloudflare": "cloudflare-(custom-hostname|region-key)",
    "coredns": "set-identifier|coredns[-/].*",
    "webhook": "set-identifier|(aws|webhook)[-/].*",
}
_ANY_PROVIDER_KEY = re.compile("|".join(_PROVIDER_KEYS.values()))

_GO_DURATION = re.compile(r"[0-9]+|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+")
_GO_FLAGS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), "true") | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), "false"
)
_CHOICES = {"access": ("public", "private"), "endpoints-type": ("NodeExternalIP", "HostIP")}


class ExternalDnsDialect:
    def __init__(self, settings: Settings) -> None:
        self._only = _ONLY
        if settings.controller.read_as == "external-dns-0.14":
            self._only = _ONLY | {"Pod": _NAMES | {keys.TARGET.name}}
        # With no provider, as in `render`, any of them may be meant.
        types = {provider.type for provider in settings.providers} or set(_PROVIDER_KEYS)
        own = [pattern for name, pattern in _PROVIDER_KEYS.items() if name in types]
        self._own_provider_key = re.compile("|".join(own))

    def rewritten(self, given: Given, kind: str) -> Given:
        only, barred = self._only.get(kind), _EXCEPT.get(kind, _EXCEPT_ELSEWHERE)
        kept: Given = {}
        for key, spellings in given.items():
            if not keys.is_external_dns_key(key):
                kept[key] = spellings
            elif key in only if only is not None else key not in barred:
                for spelled, text in spellings:
                    if (value := self._value(key, spelled, text)) is not None:
                        kept.setdefault(key, []).append((spelled, value))
                    elif key == keys.TTL.name:
                        kept[IGNORED_TTL] = [(spelled, text)]
        return kept

    def reaches_provider(self, key: str) -> bool:
        """Whether a provider of this config would answer differently for such a property."""
        return bool(key and self._own_provider_key.fullmatch(key))

    def _value(self, key: str, spelled: str, text: str) -> str | None:
        """None if the annotation counts as absent."""
        if key == keys.UNSUPPORTED or _ANY_PROVIDER_KEY.fullmatch(key):
            return text if self.reaches_provider(spelled.rpartition("/")[2]) else None
        if key in _NAMES:
            return text.replace(" ", "")
        if key in _CHOICES:
            return text if text in _CHOICES[key] else None
        match key:
            case keys.TARGET.name:
                return ",".join(one_kind_of_target(split_list(text.replace(" ", ""))))
            case keys.TTL.name:
                return _ttl(text.removeprefix("+"))
            case keys.CLOUDFLARE_PROXIED.name:
                return _GO_FLAGS.get(text)
            case keys.CONTROLLER.name:
                # Any text but the exact one leaves the object to another, even a blank.
                return text if text and text == text.strip() else repr(text)
            case keys.GATEWAY_HOSTNAME_SOURCE.name:
                return text if text.lower() in ("annotation-only", "defined-hosts-only") else None
        return text


def one_kind_of_target(targets: list[str]) -> list[str]:
    """The addresses if there are any, else the first host name in order."""
    return [target for target in targets if parse_ip(target)] or sorted(targets)[:1]


def _ttl(text: str) -> str | None:
    try:
        return text if _GO_DURATION.fullmatch(text) and parse_ttl(text) else None
    except InvalidInput:
        return None
