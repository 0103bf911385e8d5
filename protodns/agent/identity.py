"""Which member this host is, and whether its config is safe for the control plane's names."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from protodns.agent.addresses import (
    cloud_addresses,
    is_loopback,
    is_on_this_host,
    is_publishable,
    local_addresses,
)
from protodns.config.bootstrap import AgentSettings, EtcdCluster, Family, check_bootstrap
from protodns.config.files import read_text
from protodns.config.providers import ProviderSettings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError, about
from protodns.model.names import parse_label
from protodns.model.text import quoted
from protodns.model.values import family_of, parse_ip
from protodns.model.zonespec import parse_zone_spec, within_any
from protodns.planner.controlplane.writer import public_ipv6
from protodns.service.http import Url, parse_url

MAX_MEMBER_FILE_BYTES = 4096


def check_providers(settings: Settings) -> None:
    """Raise for a provider that could hold a control-plane name but must not."""
    names, clusters = settings.names, settings.control_plane.etcd or ()
    shared = names.declared()
    for provider in settings.providers:
        covered = next((name for name in shared if _could_hold(settings, provider, name)), None)
        if covered is None:
            continue
        if provider.write_level == "none":
            raise InvalidInput(
                f"provider {provider.name} could hold {covered}, which agents share, but it "
                "has no compare-and-swap, so they would overwrite each other; "
                "keep it off the control plane's names with its 'zones' or "
                "'excludeDomains', and give those to another provider"
            )
        for endpoint in provider.storage_urls():
            url = parse_url(endpoint, f"an endpoint of provider {provider.name}", "http")
            if names.is_reserved(url.host + ".") or _is_bootstrapped_etcd(url, clusters, settings):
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
        declared = [
            parse_url(text, f"an endpoint of etcd {etcd.name}", "http") for text in etcd.endpoints
        ]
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
    return address in ours or is_loopback(address) or is_on_this_host(address)


class Host(Struct, frozen=True):
    """Both lists of addresses are sorted, and `internal` is never empty."""

    internal: tuple[str, ...]
    external: tuple[str, ...] = ()


def with_member(settings: Settings) -> Settings:
    """Fill in this host's member, the `bootstrap` section and each etcd cluster's members.

    With no etcd names a host needs no member, and may be left with none.
    """
    bootstrap = settings.control_plane
    clusters = (EtcdCluster(),) if bootstrap.etcd is None else bootstrap.etcd
    declared = sorted({member for etcd in clusters for member in etcd.members})
    if not (clusters or settings.agent.member or settings.agent.member_file):
        return settings
    member, listed = _configured_member(settings.agent, declared)
    if not listed and len(declared) > 1 and not all(etcd.members for etcd in clusters):
        # Defaulting to this member alone would make each host start a one-member cluster.
        raise InvalidInput("bootstrap.etcd: only some clusters have members; list them for each")
    clusters = tuple(replace(e, members=e.members or listed or (member,)) for e in clusters)
    if clusters and not any(member in etcd.members for etcd in clusters):
        raise InvalidInput(
            f"member {quoted(member)} is in no cluster of bootstrap.etcd; give one of "
            f"{', '.join(declared)}, or add it there and raise bootstrap.generation"
        )
    bootstrap = replace(bootstrap, etcd=clusters)
    check_bootstrap(bootstrap)
    names = settings.names.etcd_names(clusters)
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"bootstrap.etcd: two members would be {twice[0]}; rename one")
    return replace(settings, bootstrap=bootstrap, agent=replace(settings.agent, member=member))


def label_of(settings: Settings) -> str:
    """How messages name this host."""
    return f"member {settings.agent.member}" if settings.agent.member else "this host"


def host_option(settings: Settings) -> str:
    """The option that tells a command which host it is to check."""
    return "--internal-ip" if settings.bootstrap and settings.bootstrap.etcd == () else "--member"


def parse_member(text: str) -> tuple[str, tuple[str, ...]]:
    """The member, and all members if they are listed as in kops' volume tag: `a/a,b,c`."""
    head, slash, tail = text.partition("/")
    member = parse_label(head)
    listed = tuple(parse_label(other) for other in tail.split(",") if other.strip())
    if slash and member not in listed:
        raise InvalidInput(f"{quoted(text)} does not list its own member; write it like a/a,b,c")
    return member, listed


def find_host(settings: Settings) -> Host:
    """This host as it is now. A look-up that fails raises, and never gives fewer addresses."""
    agent = settings.agent
    families = settings.control_plane.families
    internal, external = agent.internal_ips, agent.external_ips
    check_given_addresses(settings)
    if not internal and (agent.interface or agent.metadata == "none"):
        internal = local_addresses(agent.interface, families)
        if not internal:
            where = "a default route"
            if agent.interface:
                where = f"interface {quoted(agent.interface)}"
            raise ProtodnsError(
                f"this host has no {' or '.join(families)} address to publish on {where}; "
                "bring the network up, or give --internal-ip or another --interface"
            )
    if agent.metadata != "none" and not (internal and external):
        private, public = cloud_addresses(agent.metadata, agent.metadata_url)
        internal, external = internal or private, external or public
        if not _of_families(internal, families):
            raise ProtodnsError(
                f"the {agent.metadata} metadata has no {' or '.join(families)} address for this "
                "host; check --metadata and bootstrap.families, or give --internal-ip"
            )
    internal = _of_families(internal, families)
    return Host(internal, _of_families(external, families) or public_ipv6(internal))


def check_given_addresses(settings: Settings) -> None:
    """Refuse configured addresses that can never be published, instead of retrying them."""
    agent = settings.agent
    families = settings.control_plane.families
    for address in agent.internal_ips + agent.external_ips:
        if not is_publishable(address):
            raise InvalidInput(
                f"{address} is a placeholder, link-local, multicast or wildcard address; "
                "give one at which others reach this host"
            )
    if agent.internal_ips and not _of_families(agent.internal_ips, families):
        raise InvalidInput(
            f"bootstrap.families is {', '.join(families)}, which leaves out "
            f"{', '.join(agent.internal_ips)}; give an internal address of that family"
        )


def _configured_member(agent: AgentSettings, declared: list[str]) -> tuple[str, tuple[str, ...]]:
    if agent.member:
        where, text = "member", agent.member
    elif agent.member_file:
        where, text = agent.member_file, _read_member_file(agent.member_file)
    elif len(declared) == 1:
        return declared[0], ()
    else:
        choices = f" (one of {', '.join(declared)})" if declared else ""
        raise InvalidInput(
            f"this host's member is unknown; give it{choices} with --member, PROTODNS_MEMBER, "
            "agent.member or agent.memberFile"
        )
    with about(where):
        return parse_member(text)


def _read_member_file(path: str) -> str:
    content = read_text(path, MAX_MEMBER_FILE_BYTES)
    lines = [text for line in content.split("\n") if (text := line.partition("#")[0].strip())]
    if len(lines) != 1:
        raise InvalidInput(f"{path} must hold one line with the member; write a or a/a,b,c")
    return lines[0]


def _of_families(addresses: Iterable[str], families: tuple[Family, ...]) -> tuple[str, ...]:
    return tuple(sorted({address for address in addresses if family_of(address) in families}))
