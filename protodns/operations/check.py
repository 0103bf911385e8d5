"""Whether a daemon could run on a config. It reads local files, and makes no request."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field, inspect

from protodns.agent.addresses import is_on_this_host, local_addresses
from protodns.agent.identity import check_providers
from protodns.config.bootstrap import BootstrapSettings
from protodns.config.controller import unmatchable_namespaces
from protodns.config.files import read_text
from protodns.config.loader import scalar_name
from protodns.config.providers import ProviderSettings
from protodns.config.section import Section
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.values import parse_ip
from protodns.model.zonespec import within_any
from protodns.operations import stated_zones
from protodns.providers.factory import build_provider
from protodns.service.http import MAX_PEM_BYTES, parse_url, tls_context
from protodns.service.monitor import parse_listen
from protodns.service.probes import bearer


class Findings(Struct):
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def about(self, where: str) -> Iterator[None]:
        """Notes the block's error, so that one run shows all of them."""
        try:
            yield
        except ProtodnsError as error:
            self.errors.append(f"{where}: {error}")

    def raise_errors(self) -> None:
        if self.errors:
            raise InvalidInput(". Also, ".join(self.errors))


def check_agent(settings: Settings) -> Findings:
    """`settings` must have gone through `identity.with_member`."""
    findings = _check_providers(settings)
    with findings.about("providers"):
        check_providers(settings)
    _check_cluster_zone(findings, settings)
    _check_host(findings, settings)
    bootstrap = settings.control_plane
    # kubeadm and kops write these files after the agent has started.
    _check_probe(findings, bootstrap, may_come_later=True)
    for index, etcd in enumerate(bootstrap.etcd or ()):
        where = f"bootstrap.etcd[{index}]"
        for text in etcd.endpoints:
            with findings.about(f"{where}.endpoints"):
                parse_url(text, "an entry", "https")
        _check_files(findings, etcd, where, may_come_later=True)
    return findings


def check_controller(settings: Settings, *, files_may_come_later: bool = False) -> Findings:
    from protodns.sources.source_index import SourceIndex

    findings = _check_providers(settings)
    _check_listen(findings, settings.controller.listen, "controller.listen")
    findings.warnings += [
        f"controller.namespaceDomains: {warning}"
        for warning in unmatchable_namespaces(settings.controller.namespace_domains)
    ]
    try:
        SourceIndex(settings)
    except ProtodnsError as error:
        findings.errors.append(str(error))
    if settings.bootstrap:
        _check_probe(findings, settings.bootstrap, may_come_later=files_may_come_later)
    return findings


def check_shared(settings: Settings) -> Findings:
    """For a config that may serve both daemons, away from any member's host."""
    findings = check_controller(settings, files_may_come_later=True)
    _check_listen(findings, settings.agent.listen, "agent.listen")
    if settings.bootstrap:
        _check_cluster_zone(findings, settings)
    return findings


def _check_providers(settings: Settings) -> Findings:
    findings = Findings()
    for index, entry in enumerate(settings.providers):
        where = f"providers[{index}]"
        has_files = _check_files(findings, entry, where, may_come_later=False)
        with findings.about(where):
            provider = build_provider(entry)
            if has_files:
                provider.query_key()  # Parses a TSIG key.
            directory = entry.storage_directory()
            if os.path.lexists(directory) and not os.path.isdir(directory):
                raise InvalidInput(f"{directory} is not a directory; name one")
    return findings


def _check_cluster_zone(findings: Findings, settings: Settings) -> None:
    zones = stated_zones(settings)
    roster = settings.names.roster
    if not within_any(roster, zones):
        findings.errors.append(
            f"providers: {roster.partition('.')[2]} lies in none of the zones "
            f"({', '.join(zones[:10])}), so no agent can publish; correct 'cluster' or 'zones'"
        )


def _check_host(findings: Findings, settings: Settings) -> None:
    """What it lacks is a warning: this may be another machine, or its network may be down."""
    agent = settings.agent
    if agent.interface and not agent.internal_ips:
        try:
            local_addresses(agent.interface, ())
        except ProtodnsError as error:
            findings.warnings.append(f"agent.interface: {error}")
    with findings.about("agent.listen"):
        address = agent.listen and parse_ip(parse_listen(agent.listen)[0])
        if address and address not in ("0.0.0.0", "::") and not is_on_this_host(address):
            findings.warnings.append(
                f"agent.listen: this host does not have {address}, so the agent would not start "
                "here; give an address of this host, or only :PORT"
            )


def _check_listen(findings: Findings, listen: str, where: str) -> None:
    if listen:
        with findings.about(where):
            parse_listen(listen)


def _check_probe(findings: Findings, bootstrap: BootstrapSettings, *, may_come_later: bool) -> None:
    api = bootstrap.api
    if api.local_health_url:
        with findings.about("bootstrap.api.localHealthUrl"):
            parse_url(api.local_health_url, "it")
    if _check_files(findings, api, "bootstrap.api", may_come_later=may_come_later):
        with findings.about("bootstrap.api.tokenFile"):
            bearer(api)


def _check_files(findings: Findings, section: Section, where: str, *, may_come_later: bool) -> bool:
    """Returns whether all of the section's files can be read."""
    files, read = _files_of(section), set()
    for key, path in files.items():
        if may_come_later and not os.path.exists(path):
            findings.warnings.append(
                f"{where}.{key}: {path} does not exist yet; it is read once it does"
            )
            continue
        with findings.about(f"{where}.{key}"):
            text = read_text(path, MAX_PEM_BYTES)
            if not text.strip():
                raise InvalidInput(f"{path} is empty; save it again")
            if key == "credentialsFile":
                _require_json(text, path)
            read.add(key)
    has_pair = {"certFile", "keyFile"} <= read
    if has_pair or "caFile" in read:
        cert, key = (files["certFile"], files["keyFile"]) if has_pair else ("", "")
        with findings.about(where):
            tls_context(files["caFile"] if "caFile" in read else "", cert, key)
    return len(read) == len(files)


def _files_of(section: Section) -> dict[str, str]:
    """The files that a section names, by their keys. It finds those of plug-ins too."""
    kind = inspect.type_info(type(section))
    fields = kind.fields if isinstance(kind, inspect.StructType) else ()
    directory = section.storage_directory() if isinstance(section, ProviderSettings) else ""
    paths = {
        f.encode_name: getattr(section, f.name) for f in fields if scalar_name(f.type) == "path"
    }
    return {key: path for key, path in paths.items() if path not in ("", directory)}


def _require_json(text: str, path: str) -> None:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidInput(f"{path} is not JSON; save the key again, unedited") from None
