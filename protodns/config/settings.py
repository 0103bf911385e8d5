"""The whole config file."""

from protodns.config.bootstrap import AgentSettings, BootstrapSettings
from protodns.config.controller import ControllerSettings
from protodns.config.providers import ProviderSettings
from protodns.config.registry import RegistrySettings
from protodns.config.scalars import Domain, NamePattern
from protodns.config.section import Section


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
