"""The whole config file."""

import re
from typing import Annotated, Literal

from msgspec.structs import replace

from protodns.config.bootstrap import (
    AgentSettings,
    BootstrapSettings,
    ControlPlaneNames,
    check_api_names,
    check_bootstrap,
)
from protodns.config.controller import ControllerSettings, check_controller
from protodns.config.providers import ProviderSettings, checked_providers
from protodns.config.scalars import Domain, NamePattern, like, scalar
from protodns.config.section import Section
from protodns.model.errors import InvalidInput

MAX_OWNER_ID = 128
_AFFIX = r"([A-Za-z0-9_.-]|%\{record_type\})*"
_Affix = Annotated[str, scalar("text", like(_AFFIX, "only what can be part of a DNS name"))]


class ExternalDnsSettings(Section, frozen=True, kw_only=True):
    write: bool = False
    """Also write external-dns's markers, so that it can be started again."""
    only: bool = False
    """With `write`, write no marker of our own where external-dns's says as much."""
    legacy: bool = False
    """With `write`, also write the untyped markers that external-dns up to 0.17 needs."""
    alias_as_cname: bool = False
    """With `write`, name an alias's marker for a CNAME, as up to 0.21. `legacy` does that too."""
    txt_prefix: _Affix = ""
    """external-dns's `--txt-prefix`."""
    txt_suffix: _Affix = ""
    """external-dns's `--txt-suffix`."""
    wildcard_replacement: _Affix = ""
    """external-dns's `--txt-wildcard-replacement`."""


class RegistrySettings(Section, frozen=True, kw_only=True):
    adopt: Literal["matching", "always", "never"] = "never"
    """When a wanted name that has records but no marker is taken without `protodns adopt`."""
    take_over_from: tuple[str, ...] = ()
    """Owner ids to take wanted names from. Their other names are left alone."""
    markers: bool = True
    """If false, no marker is written (`--registry=noop`). A wanted name is then overwritten, as
    with `adopt: always`, and deleted only if the running controller sees its object go."""
    external_dns: ExternalDnsSettings = ExternalDnsSettings()
    """Where external-dns keeps its markers, and whether to write them too."""


class Settings(Section, frozen=True, kw_only=True):
    cluster: Domain
    """The cluster's DNS name, such as `c1.example.com`."""
    owner_id: str = ""
    """The name in this cluster's ownership markers. Default: `kops-<cluster>`."""
    providers: tuple[ProviderSettings, ...] = ()
    """The DNS back ends, all used together."""
    strict_views: bool = False
    """Never publish an internal record in an external zone."""
    include_domains: tuple[Domain, ...] = ()
    """Touch only names in these domains. Default: all."""
    exclude_domains: tuple[Domain, ...] = ()
    """Never touch names in these domains."""
    include_pattern: NamePattern = ""
    """Touch only names in which this RE2 expression is found. Names have no final dot for it."""
    exclude_pattern: NamePattern = ""
    """Never touch names in which this RE2 expression is found."""
    registry: RegistrySettings = RegistrySettings()
    """Ownership and adoption."""
    bootstrap: BootstrapSettings | None = None
    """The control-plane names. A controller without it leaves what agents wrote alone."""
    agent: AgentSettings = AgentSettings()
    """What an agent knows about its own host."""
    controller: ControllerSettings = ControllerSettings()
    """What the controller reads and how often it writes."""

    @property
    def owner(self) -> str:
        return self.owner_id or f"kops-{self.cluster.removesuffix('.')}"

    @property
    def control_plane(self) -> BootstrapSettings:
        """The `bootstrap` section, or its defaults where there is none."""
        return self.bootstrap or BootstrapSettings()

    @property
    def names(self) -> ControlPlaneNames:
        return ControlPlaneNames(self.cluster, self.bootstrap)


class DnsControllerSettings(Settings, frozen=True, kw_only=True):
    """Those of a running `dns-controller`, whose answers and permissions a command must share."""

    # The owner id derives from the cluster, so it may take wanted names from other such owners.
    is_owner_derived: bool = False


class EmittingSettings(Settings, frozen=True, kw_only=True):
    """Those of `external-dns`, with the reasons of its `--events-emit`."""

    events_emit: tuple[str, ...] = ()


def has_derived_owner(settings: Settings) -> bool:
    return isinstance(settings, DnsControllerSettings) and settings.is_owner_derived


def checked(settings: Settings) -> Settings:
    """The settings with every provider named, if they agree with each other."""
    check_owner_id(settings.owner_id, "ownerId")
    _check_external_dns(settings.registry.external_dns, settings.owner)
    providers = checked_providers(settings.providers)
    if settings.bootstrap:
        check_bootstrap(settings.bootstrap)
        check_api_names(settings.cluster, settings.bootstrap)
    check_controller(settings.controller)
    return replace(settings, providers=providers, registry=_registry(settings))


def check_owner_id(owner: str, where: str) -> None:
    if len(owner) > MAX_OWNER_ID or not owner.isprintable():
        raise InvalidInput(f"{where}: use at most {MAX_OWNER_ID} printable characters")


def _check_external_dns(layout: ExternalDnsSettings, owner: str) -> None:
    if layout.txt_prefix and layout.txt_suffix:
        raise InvalidInput("registry.externalDns: txtPrefix excludes txtSuffix; keep one")
    if layout.only and not layout.write:
        raise InvalidInput("registry.externalDns: 'only' needs 'write'; switch both on, or neither")
    if layout.write and not re.fullmatch(r'[^,="\\]+', owner):
        raise InvalidInput(
            "ownerId: external-dns's markers cannot hold a comma, quote, backslash or '='; "
            "choose another id or switch registry.externalDns.write off"
        )


def _registry(settings: Settings) -> RegistrySettings:
    if settings.registry.markers:
        for index, provider in enumerate(settings.providers):
            if not provider.has_txt:
                raise InvalidInput(
                    f"providers[{index}]: 'recordTypes' lacks TXT, which every marker needs; add "
                    "it, or set registry.markers to false"
                )
        return settings.registry
    if settings.bootstrap or settings.controller.sharing or settings.registry.external_dns.write:
        raise InvalidInput(
            "registry.markers is false, but bootstrap, controller.sharing and "
            "registry.externalDns.write need markers; remove it, or those"
        )
    return replace(settings.registry, adopt="always")
