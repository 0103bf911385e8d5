"""external-dns's provider flags as entries of `providers`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from protodns.cli.translate.kingpin import Flags, Value
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted
from protodns.model.values import bracketed

Entry = dict[str, Any]


class ProviderTranslator:
    def __init__(
        self, flags: Flags, env: Mapping[str, Value], domains: list[str], notes: list[str]
    ) -> None:
        self._flags = flags
        self._env = env
        self._domains = domains
        self._notes = notes

    def entries(self) -> list[Entry]:
        name = self._flags.text("provider")
        known: dict[str, Callable[[], list[Entry]]] = {
            "aws": self._route53,
            "google": self._cloud_dns,
            "rfc2136": self._rfc2136,
            "coredns": self._coredns,
            "skydns": self._coredns,
            "webhook": self._webhook,
        }
        if not name:
            raise InvalidInput("external-dns's --provider is missing; give all of its flags")
        if name in known:
            return known[name]()
        self._notes.append(
            f"--provider: {quoted(name)} is not built in, so this config uses a webhook; run one "
            "beside protodns, such as external-dns with --webhook-server and its provider flags"
        )
        return [{"type": "webhook", "url": "http://127.0.0.1:8888"}]

    def _route53(self) -> list[Entry]:
        flags = self._flags
        if flags.present("aws-assume-role-external-id"):
            self._notes.append(
                "--aws-assume-role-external-id: not shown, as it may be a secret; "
                "set it as the provider's externalId"
            )
        if not flags.switch("aws-zone-match-parent"):
            self._note_parent_zones()
        region = self._env.get("AWS_REGION") or self._env.get("AWS_DEFAULT_REGION") or ""
        size = flags.text("aws-batch-change-size")
        entry = {
            "type": "route53",
            "zones": [f"*/{zone.rpartition('/')[2]}" for zone in flags.items("zone-id-filter")],
            "visibility": flags.text("aws-zone-type"),
            "roleArn": flags.text("aws-assume-role"),
            # Route 53 is global, so a region matters only as the name of another partition.
            "region": region if region.startswith(("cn-", "us-gov-")) else "",
            "batchSize": min(int(size), 1000) if re.fullmatch("[0-9]{1,9}", size) else size,
        }
        return [entry | {"profile": profile} for profile in flags.items("aws-profile") or [""]]

    def _cloud_dns(self) -> list[Entry]:
        self._note_parent_zones()
        zones = self._flags.items("zone-id-filter")
        entry = {
            "type": "google-clouddns",
            "project": self._flags.text("google-project"),
            "zones": [f"*/{zone}" for zone in zones],
            "visibility": self._flags.text("google-zone-visibility"),
        }
        return [entry]

    def _note_parent_zones(self) -> None:
        if self._domains and not self._flags.items("zone-id-filter"):
            self._notes.append(
                "--domain-filter: external-dns skips the zones above its domains, while protodns "
                "may write these domains' names there; name the zones in the provider's 'zones'"
            )

    def _rfc2136(self) -> list[Entry]:
        flags = self._flags
        port = flags.text("rfc2136-port", "53")
        hosts = [bracketed(host) for host in flags.items("rfc2136-host")]
        if not hosts:
            raise InvalidInput("--rfc2136-host is missing; give the primary server")
        first, *others = [f"{host}:{53 if port == '0' else port}" for host in hosts]
        parts = ("keyname", "secret", "secret-alg")
        keyed = [part for part in parts if flags.present(f"rfc2136-tsig-{part}")]
        signed = not flags.switch("rfc2136-insecure") and keyed
        if signed:
            self._notes.append(
                "--rfc2136-tsig-keyname, --rfc2136-tsig-secret, --rfc2136-tsig-secret-alg: write "
                'them to tsig.key beside this file, as key "NAME" { algorithm ALG; secret "..."; };'
            )
        transfers = [flags.switch("rfc2136-axfr"), flags.switch("rfc2136-tsig-axfr")]
        if not any(transfers):
            self._notes.append(
                "--rfc2136-axfr is off, so external-dns deleted nothing; protodns needs zone "
                "transfers, and with them it deletes what its policy allows"
            )
        zones = flags.items("rfc2136-zone") or self._zones_from_domains("--rfc2136-zone")
        entry = {"type": "rfc2136", "server": first, "servers": others, "zones": zones}
        return [entry | {"tsigKeyFile": "tsig.key" if signed else ""}]

    def _coredns(self) -> list[Entry]:
        env = self._env
        files = {"caFile": "ETCD_CA_FILE", "certFile": "ETCD_CERT_FILE", "keyFile": "ETCD_KEY_FILE"}
        if not env.get("ETCD_URLS"):
            self._notes.append("ETCD_URLS is not known, so 'endpoints' is its default; check it")
        for name in ("ETCD_USERNAME", "ETCD_TLS_SERVER_NAME", "ETCD_TLS_INSECURE"):
            if name in env:
                self._notes.append(f"{name}: no equivalent; use caFile, certFile and keyFile")
        urls = (env.get("ETCD_URLS") or "http://localhost:2379").split(",")
        entry = {
            "type": "coredns",
            "endpoints": [self._public(url.strip(), "ETCD_URLS") for url in urls if url.strip()],
            "zones": self._zones_from_domains("--domain-filter"),
            "prefix": self._flags.text("coredns-prefix").rstrip("/"),
        }
        return [entry | {key: env.get(name) for key, name in files.items()}]

    def _webhook(self) -> list[Entry]:
        url = self._flags.text("webhook-provider-url", "http://localhost:8888")
        return [{"type": "webhook", "url": self._public(url, "--webhook-provider-url")}]

    def _zones_from_domains(self, flag: str) -> list[str]:
        if not self._domains:
            raise InvalidInput(f"this provider cannot list its zones; add {flag}=ZONE for each")
        self._notes.append("--domain-filter: its domains are taken as the zones; check 'zones'")
        return self._domains

    def _public(self, url: str, where: str) -> str:
        bare = re.sub(r"^([a-z]+://)?.*@", r"\1", url, flags=re.I | re.S).partition("?")[0]
        if bare != url:
            self._notes.append(f"{where}: the URL's credentials and query are left out")
        return bare
