"""The flags of kops' dns-controller, in the syntax of Go's pflag, and the settings they give."""

import logging
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from msgspec.structs import asdict, fields, replace

from protodns.cli.dropin.flags import TRUTHS, UNNAMED_CLUSTER, Document, Flags, Translation
from protodns.config.loader import load_settings
from protodns.config.settings import DnsControllerSettings, Settings, check_owner_id, checked
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_label
from protodns.model.text import quoted
from protodns.model.zonespec import parse_zone_spec
from protodns.planner.objects.admission import NO_CLUSTER
from protodns.service.monitor import parse_listen

log = logging.getLogger(__name__)

_PROVIDERS = ("aws-route53", "google-clouddns", "webhook")
# kops' other providers, which external-dns's webhooks reach.
_BY_WEBHOOK = ("digitalocean", "openstack-designate", "scaleway")
_RUN_FLAGS = {"kubeconfig": "--kubeconfig", "v": "--log-level"}
USAGE = """\
Usage: dns-controller [FLAGS]

  protodns with the flags of kops' program.

      --dns string              aws-route53 (the default), google-clouddns or webhook.
  -z, --zone strings            A zone to manage: NAME, NAME/ID, */ID or *. Default: all.
      --watch-ingress           Publish the hosts of Ingresses. Default: true.
      --watch-namespace string  Read only this namespace. Default: all.
      --internal-ipv4           The internal network has IPv4.
      --internal-ipv6           The internal network has IPv6.
      --route53-batch-size int  The most operations in one Route 53 request. Default: 900.
      --update-interval int     The least seconds between two passes over a zone. Default: 5.
      --metrics-listen string   [HOST]:PORT for /metrics, /healthz and /readyz.
  -v, --v int                   Verbosity. 4 and above adds debug messages.
      --kubeconfig string       Cluster credentials. Default: the pod's own.
      --owner-id string         The name in ownership markers. Default: from the cluster.
      --config string           The agents' config file. It replaces --dns and --zone.
      --version                 Show the version and exit.
  -h, --help                    Show this message and exit.

--dns-server, --gossip-* and klog's other flags are accepted and have no effect."""
_NO_EFFECT = """
    --dns-server string  --gossip-seed string  --gossip-listen string  --gossip-protocol string
    --gossip-secret string  --gossip-seed-secondary string  --gossip-listen-secondary string
    --gossip-protocol-secondary string  --gossip-secret-secondary string
    --add-dir-header  --alsologtostderr  --legacy-stderr-threshold-behavior  --logtostderr
    --one-output  --skip-headers  --skip-log-headers  --alsologtostderrthreshold string
    --log-backtrace-at string  --log-dir string  --log-file string  --log-file-max-size int
    --stderrthreshold string  --vmodule string"""
# Each flag's type of value, as the two texts give it. A switch has none.
_TYPES = dict(re.findall(r" --([\w-]+)(?: (strings?|int))?(?=  |$)", USAGE + _NO_EFFECT, re.M))
_SHORT = {"z": "zone", "v": "v", "h": "help"}


def parse_flags(arguments: Sequence[str]) -> tuple[Flags, list[str]]:
    """Also the words that kops' program ignores, as in `--watch-ingress false`."""
    flags, stray, words = Flags({}), list[str](), iter(arguments)
    for word in words:
        if word == "--":
            stray += words
        elif word.startswith("-") and word != "-":
            name, value = _read_flag(word, words)
            if _TYPES[name] == "strings":
                flags.given.setdefault(name, []).extend(value.replace('"', "").split(","))
            else:
                flags.given[name] = [value]
        else:
            stray.append(word)
    return flags, stray


def _read_flag(word: str, rest: Iterator[str]) -> tuple[str, str]:
    spelled, equals, attached = word.partition("=")
    name = spelled.lstrip("-").replace("_", "-")
    value = attached if equals else None
    if not word.startswith("--") and name not in _TYPES and word[1] in _SHORT:
        name, value = _SHORT[word[1]], word[2:].removeprefix("=") if word[2:] else None
    if name not in _TYPES:
        nearest = get_close_matches(name[:100], _TYPES, 1)
        fix = f"did you mean --{nearest[0]}?" if nearest else "see --help"
        raise InvalidInput(f"unknown flag {quoted(spelled)}; {fix}")
    kind = _TYPES[name]
    if value is None:
        value = next(rest, None) if kind else "true"
    if value is None:
        raise InvalidInput(f"--{name} needs a value; write --{name}=VALUE")
    value = value.strip()
    if not kind and value.lower() not in TRUTHS:
        raise InvalidInput(f"--{name}: {quoted(value)} is neither true nor false; write either")
    if kind == "int" and not (value.isascii() and value.isdigit() and len(value) < 10):
        raise InvalidInput(f"--{name}: {quoted(value)} is not a whole number; give one, such as 5")
    return name, value


def drop_in_settings(flags: Flags) -> DnsControllerSettings:
    """The config file's settings, if there is one, overridden by the flags that were given.

    If the owner is derived, the caller must still ask the cluster for it.
    """
    config = flags.path("config")
    base = load_settings(config) if config else Settings(cluster=NO_CLUSTER)
    if base.providers and ("dns" in flags.given or "zone" in flags.given):
        log.info("the config's providers replace --dns and --zone")
    translation = Translation(_document(flags, has_providers=bool(base.providers)), [])
    given, section = translation.settings(), base.controller
    stated = translation.config()["controller"]
    overrides = {
        field.name: getattr(given.controller, field.name)
        for field in fields(section)
        if field.encode_name in stated
    }
    asked = {*section.sources, *section.annotations, *section.annotation_prefixes}
    if unread := asked - {*given.controller.sources, "kops"}:
        log.warning(
            "dns-controller does not read the config's %s; 'protodns controller' does",
            ", ".join(sorted(unread)),
        )
    settings = replace(
        base,
        owner_id=given.owner_id or base.owner_id,
        providers=base.providers or given.providers,
        registry=replace(base.registry, adopt="always"),
        controller=replace(section, **overrides, annotation_prefixes=()),
    )
    is_derived = not (given.owner_id or config)
    return DnsControllerSettings(**asdict(checked(settings)), is_owner_derived=is_derived)


def _document(flags: Flags, *, has_providers: bool) -> Document:
    check_owner_id(flags.text("owner-id"), "--owner-id")
    seconds = flags.text("update-interval", "" if flags.text("config") else "5")
    section = {
        "sources": ["pod", "service"] + ["ingress"] * flags.switch("watch-ingress", True),
        "annotations": ["kops"],
        "namespaces": flags.parsed("watch-namespace", parse_label),
        "internalFamilies": [one for one in ("ipv4", "ipv6") if flags.switch(f"internal-{one}")],
        "minEventSyncInterval": seconds and f"{seconds}s",
        "listen": flags.parsed("metrics-listen", parse_listen) and flags.text("metrics-listen"),
        "ingressTlsHosts": False,
        "mergeNamespaces": True,
        "leaderElection": False,
        "events": False,
    }
    document = {"cluster": UNNAMED_CLUSTER, "ownerId": flags.text("owner-id")}
    return document | {"providers": [_provider(flags, has_providers)], "controller": section}


def _provider(flags: Flags, is_replaced: bool) -> Document:
    name = flags.text("dns") if "dns" in flags.given else "aws-route53"
    if name in _BY_WEBHOOK and not is_replaced:
        raise InvalidInput(
            f"--dns: {quoted(name)} is reached through its external-dns webhook; run that beside "
            "this program and write --dns=webhook, or name it in a file given with --config "
            "(see docs/providers/webhook.md)"
        )
    if name not in (*_PROVIDERS, *_BY_WEBHOOK):
        raise InvalidInput(
            f"--dns: there is no provider {quoted(name)} here; use {', '.join(_PROVIDERS)}, "
            "or leave --dns out and name the providers in a file given with --config"
        )
    zones = [*dict.fromkeys(map(str, flags.parsed("zone", parse_zone_spec)))]
    if name != "aws-route53":
        return {"type": "webhook" if name in _BY_WEBHOOK else name, "zones": zones}
    if not (size := int(flags.text("route53-batch-size", "900"))):
        raise InvalidInput("--route53-batch-size must be above zero; raise it")
    return {"type": "route53", "zones": zones, "batchSize": size}


def translate_dns_controller(words: Sequence[str], cluster: str | None) -> Translation:
    flags, stray = parse_flags(words)
    if "config" in flags.given:
        raise InvalidInput("--config cannot be translated; leave it out and merge the two files")
    if not (cluster or flags.text("owner-id")):
        raise InvalidInput("the owner id comes from the cluster's name; give --cluster NAME")
    document = _document(flags, has_providers=False) | {"cluster": cluster or UNNAMED_CLUSTER}
    notes = [
        "dns-controller's records have no owner; once it has stopped, take them with "
        "'protodns adopt NAME... --yes', for which 'protodns plan' prints the names",
        "leaderElection and events are off, as kops' ClusterRole allows neither; "
        "switch them on under protodns's role",
    ]
    if not flags.text("owner-id"):
        notes.append(
            "if protodns's own dns-controller ran here, set ownerId to the owner in its log"
        )
    if flags.text("dns") == "webhook":
        notes.append("run the webhook in the controller's pod; see docs/providers/webhook.md")
    if stray:
        notes.append("words that are no flag are ignored, as dns-controller ignores them")
    for name in flags.given:
        if name in _RUN_FLAGS:
            notes.append(f"--{name}: give {_RUN_FLAGS[name]} to 'protodns controller'")
        elif f"--{name}" in _NO_EFFECT.split():
            notes.append(f"--{name}: no equivalent")
    return Translation(document, notes)
