"""external-dns's provider flags as entries of `providers`."""

import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from protodns.cli.dropin.flags import ENV_PREFIX, Document, Flags, Value
from protodns.cli.dropin.flagtable import LAST_WITH_IPV4_ALIASES
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.model.values import bracketed

# The drop-in puts the secret here, however it was given.
TSIG_SECRET_VARIABLE = ENV_PREFIX + "RFC2136_TSIG_SECRET"
_RFC2136_TLS = {"caFile": "tls-ca", "certFile": "tls-client-cert", "keyFile": "tls-client-cert-key"}


class ProviderTranslator(Struct, frozen=True):
    flags: Flags
    env: Mapping[str, Value]
    release: int
    record_types: list[str]
    notes: list[str]
    in_place: bool
    tsig_variable: str

    def entries(self) -> list[Document]:
        name = self.flags.text("provider")
        known: dict[str, Callable[[], Document]] = {
            "azure": self._azure,
            "azure-dns": self._azure,
            "azure-private-dns": self._azure,
            "cloudflare": self._cloudflare,
            "coredns": self._coredns,
            "google": self._cloud_dns,
            "rfc2136": self._rfc2136,
            "skydns": self._coredns,
            "webhook": self._webhook,
        }
        if not name:
            raise InvalidInput("external-dns's --provider is missing; give all of its flags")
        if name == "aws":
            entry, profiles = self._route53(), self.flags.items("aws-profile") or [""]
            return [entry | {"profile": profile} for profile in profiles]
        if name in known:
            return [known[name]()]
        how = "such as external-dns with --webhook-server and its provider flags"
        if self.in_place:
            raise InvalidInput(
                f"--provider: {quoted(name)} is not built in; use --provider=webhook, and run a "
                f"webhook beside protodns, {how}"
            )
        self.notes.append(
            f"--provider: {quoted(name)} is not built in, so this config uses a webhook; run one "
            f"beside protodns, {how}"
        )
        return [{"type": "webhook", "url": "http://127.0.0.1:8888"}]

    def _route53(self) -> Document:
        flags = self.flags
        region = self.env.get("AWS_REGION") or self.env.get("AWS_DEFAULT_REGION") or ""
        size = flags.text("aws-batch-change-size")
        return {
            "type": "route53",
            "zones": [_by_id(zone) for zone in flags.items("zone-id-filter")],
            "parentZones": flags.switch("aws-zone-match-parent") and None,
            "zoneTags": flags.items("aws-zone-tags"),
            "visibility": flags.text("aws-zone-type"),
            "allPrivateZones": True,
            **self._aliases(),
            "simpleHealthChecks": True,
            "omitFinalDot": True,
            "roleArn": flags.text("aws-assume-role"),
            "externalId": self._external_id(),
            # Route 53 is global, so a region matters only as the name of another partition.
            "region": region if region.startswith(("cn-", "us-gov-")) else "",
            "batchSize": min(int(size), 1000) if re.fullmatch("[0-9]{1,9}", size) else size,
        }

    def _aliases(self) -> Document:
        flags, types = self.flags, self.record_types
        targets = "none" if flags.switch("aws-prefer-cname") else "aws"
        targets = "any" if flags.switch("prefer-alias") else targets
        if targets != "none" and ("A" in types) != ("CNAME" in types):
            raise InvalidInput(
                "--managed-record-types: an alias is an A record that is asked for as a CNAME; "
                "manage both types, or add --aws-prefer-cname"
            )
        has_ipv6 = self.release > LAST_WITH_IPV4_ALIASES and "AAAA" in types
        return {
            "aliasTargets": targets,
            "aliasTypes": None if has_ipv6 else ["A"],
            "evaluateTargetHealth": flags.switch("aws-evaluate-target-health", True),
        }

    def _external_id(self) -> str:
        if self.in_place:
            return self.flags.text("aws-assume-role-external-id")
        if self.flags.present("aws-assume-role-external-id"):
            self.notes.append(
                "--aws-assume-role-external-id: not shown, as it may be a secret; "
                "set it as the provider's externalId"
            )
        return ""

    def _cloud_dns(self) -> Document:
        return {
            "type": "google-clouddns",
            "project": self.flags.text("google-project"),
            "zones": [_by_id(zone) for zone in self.flags.items("zone-id-filter")],
            "parentZones": False,
            "visibility": self.flags.text("google-zone-visibility"),
        }

    def _cloudflare(self) -> Document:
        zones = self.flags.items("zone-id-filter")
        return {
            "type": "cloudflare",
            "zones": [f"*/{zone}" for zone in zones],
            # A zone that is named by its id is used whatever the domain filters say.
            "parentZones": bool(zones) and None,
            "proxied": self.flags.switch("cloudflare-proxied") or None,
            "comment": " ".join(self.flags.text("cloudflare-record-comment").split())[:100],
            "endpointUrl": self.env.get("CLOUDFLARE_BASE_URL"),
        }

    def _azure(self) -> Document:
        flags = self.flags
        visibility = "private" if flags.text("provider") == "azure-private-dns" else "public"
        names = flags.items("zone-name-filter")
        ids = [_azure_zone(text) for text in flags.items("zone-id-filter")]
        return {
            "type": "azure",
            "configFile": flags.text("azure-config-file", "/etc/kubernetes/azure.json"),
            "subscriptionId": flags.text("azure-subscription-id"),
            "resourceGroup": flags.text("azure-resource-group"),
            "visibility": visibility,
            "userAssignedIdentityId": flags.text("azure-user-assigned-identity-client-id"),
            "zones": ids and ids + names,
            "parentZones": bool(names) and None,
        }

    def _rfc2136(self) -> Document:
        flags = self.flags
        uses_tls = flags.switch("rfc2136-use-tls")
        port = flags.text("rfc2136-port", "0")
        port = ("853" if uses_tls else "53") if port == "0" else port
        hosts = [f"{bracketed(host)}:{port}" for host in flags.items("rfc2136-host")]
        if not hosts:
            raise InvalidInput("--rfc2136-host is missing; give the primary server")
        zones = flags.items("rfc2136-zone") or self._zones_from_domains("--rfc2136-zone")
        entry = {"type": "rfc2136", "server": hosts[0], "servers": hosts[1:], "zones": zones}
        if not uses_tls:
            return entry | self._tsig()
        tls = {key: flags.text(name) for key, name in _RFC2136_TLS.items()}
        verifies = False if flags.switch("rfc2136-skip-tls-verify") else None
        return entry | self._tsig() | {"tls": True, "tlsVerify": verifies} | tls

    def _tsig(self) -> Document:
        flags = self.flags
        parts = ("keyname", "secret", "secret-alg")
        is_keyed = any(flags.present(f"rfc2136-tsig-{part}") for part in parts)
        if flags.switch("rfc2136-insecure") or not is_keyed:
            return {}
        if self.tsig_variable:
            if not flags.text("rfc2136-tsig-keyname"):
                raise InvalidInput("--rfc2136-tsig-keyname is missing; give the key's name")
            return {
                "tsigKeyName": flags.text("rfc2136-tsig-keyname"),
                "tsigAlgorithm": flags.text("rfc2136-tsig-secret-alg"),
                "tsigSecretEnv": self.tsig_variable,
            }
        self.notes.append(
            "--rfc2136-tsig-keyname, --rfc2136-tsig-secret, --rfc2136-tsig-secret-alg: write "
            'them to tsig.key beside this file, as key "NAME" { algorithm ALG; secret "..."; };'
            " (for the chart, put that file in a Secret, and list the Secret in 'secrets')"
        )
        return {"tsigKeyFile": "tsig.key"}

    def _coredns(self) -> Document:
        env = self.env
        if not env.get("ETCD_URLS") and not self.in_place:
            self.notes.append("ETCD_URLS is not known, so 'endpoints' is its default; check it")
        urls = (env.get("ETCD_URLS") or "http://localhost:2379").split(",")
        entry: Document = {
            "type": "coredns",
            "endpoints": [self._public(url.strip(), "ETCD_URLS") for url in urls if url.strip()],
            "zones": self._zones_from_domains("--domain-filter"),
            "prefix": self.flags.text("coredns-prefix").rstrip("/"),
        }
        if "ETCD_USERNAME" in env and "ETCD_PASSWORD" in env:
            if not env["ETCD_USERNAME"]:
                raise InvalidInput("ETCD_USERNAME has no value here; put it in the manifest")
            entry |= {"username": env["ETCD_USERNAME"], "passwordEnv": "ETCD_PASSWORD"}
        if not urls[0].strip().lower().startswith("https://"):
            return entry
        if (env.get("ETCD_TLS_INSECURE") or "").lower() in ("true", "yes", "1"):
            raise InvalidInput(
                "ETCD_TLS_INSECURE: protodns always verifies etcd's certificate; "
                "set ETCD_CA_FILE, and ETCD_TLS_SERVER_NAME if its name differs"
            )
        tls = {
            "caFile": "ETCD_CA_FILE",
            "certFile": "ETCD_CERT_FILE",
            "keyFile": "ETCD_KEY_FILE",
            "tlsServerName": "ETCD_TLS_SERVER_NAME",
        }
        return entry | {key: env.get(name) for key, name in tls.items()}

    def _webhook(self) -> Document:
        flags = self.flags
        url = flags.text("webhook-provider-url", "http://localhost:8888")
        # Its one deadline is the sum of the two.
        timeout = flags.seconds("webhook-provider-read-timeout", 5)
        timeout += flags.seconds("webhook-provider-write-timeout", 10)
        url = self._public(url, "--webhook-provider-url")
        return {"type": "webhook", "url": url, "timeout": f"{timeout:g}s"}

    def _zones_from_domains(self, flag: str) -> list[str]:
        domains = [domain.removeprefix(".") for domain in self.flags.items("domain-filter")]
        if not domains:
            raise InvalidInput(f"this provider cannot list its zones; add {flag}=ZONE for each")
        self.notes.append("--domain-filter: its domains are taken as the zones; check that")
        return list(dict.fromkeys(domains))

    def _public(self, url: str, where: str) -> str:
        if self.in_place:
            return url
        bare = re.sub(r"^([a-z]+://)?.*@", r"\1", url, flags=re.I | re.S).partition("?")[0]
        if bare != url:
            self.notes.append(f"{where}: the URL's credentials and query are left out")
        return bare


def _by_id(text: str) -> str:
    """external-dns takes each zone whose id ends in the text. After a slash that is a whole id."""
    _, slash, zone_id = text.rpartition("/")
    return f"*/{zone_id}" if slash else f"*/*{zone_id}"


def _azure_zone(resource_id: str) -> str:
    if match := re.search(r"dnszones/([^/]+)$", resource_id, re.IGNORECASE):
        return match[1]
    raise InvalidInput(
        f"--zone-id-filter: {quoted(resource_id)} could match several Azure zones; "
        "give the zone's whole resource id"
    )
