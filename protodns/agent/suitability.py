"""Refuses providers that are unsafe for control-plane names."""

from contextlib import suppress

from protodns.agent.addresses import assigned_addresses, is_loopback
from protodns.config.bootstrap import BootstrapSettings, EtcdCluster
from protodns.config.providers import ProviderSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.values import parse_ip
from protodns.model.zonespec import parse_zone_spec, within_any
from protodns.net.exchange import Url, parse_url


def check_providers(settings: Settings) -> None:
    """Raise for a provider that could hold a control-plane name but must not."""
    bootstrap = settings.bootstrap or BootstrapSettings()
    names = ControlPlaneNames(settings.cluster)
    clusters = bootstrap.etcd or ()
    shared = [names.api_internal, names.api_external, names.roster, *names.etcd_names(clusters)]
    shared += names.round_robins(bootstrap.api)
    shared += [record.name for record in bootstrap.records]
    for provider in settings.providers:
        covered = next((name for name in shared if _could_hold(settings, provider, name)), None)
        if covered and provider.write_level == "none":
            raise InvalidInput(
                f"provider {provider.name} could hold {covered}, which agents share, but it "
                "has no compare-and-swap, so they would overwrite each other; "
                "keep it off the control plane's names with its 'zones' or "
                "'excludeDomains', and give those to another provider"
            )
        if covered:
            for endpoint in provider.storage_urls():
                url = _url(endpoint, f"an endpoint of provider {provider.name}")
                if names.is_reserved(url.host + ".") or _is_bootstrapped_etcd(
                    url, clusters, settings
                ):
                    raise InvalidInput(
                        f"provider {provider.name} keeps its records at {url.authority}, in the "
                        "very etcd that this agent must bootstrap, and that etcd cannot start "
                        "before its names exist; give it an etcd of its own, or use "
                        "another provider"
                    )


def _could_hold(settings: Settings, provider: ProviderSettings, name: str) -> bool:
    zones = [parse_zone_spec(zone).name or "." for zone in provider.zones]
    required = (zones, settings.include_domains, provider.include_domains)
    return all(within_any(name, domains) for domains in required if domains) and not within_any(
        name, settings.exclude_domains + provider.exclude_domains
    )


def _is_bootstrapped_etcd(url: Url, clusters: tuple[EtcdCluster, ...], settings: Settings) -> bool:
    for etcd in clusters:
        declared = [_url(text, f"an endpoint of etcd {etcd.name}") for text in etcd.endpoints]
        if any((url.host, url.port) == (other.host, other.port) for other in declared):
            return True
        if url.port == etcd.ports[0] and _is_this_host(url.host, settings):
            return True
    return False


def _is_this_host(host: str, settings: Settings) -> bool:
    address = parse_ip(host)
    if address is None:
        return host == "localhost"
    ours = {"0.0.0.0", "::", *settings.agent.internal_ips, *settings.agent.external_ips}
    if address in ours or is_loopback(address):
        return True
    with suppress(OSError):
        ours.update(entry.address for entry in assigned_addresses())
    return address in ours


def _url(endpoint: str, where: str) -> Url:
    return parse_url(endpoint if "://" in endpoint else f"http://{endpoint}", where)
