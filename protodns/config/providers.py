"""The entries of `providers`."""

from typing import Annotated, Literal

from msgspec import Meta

from protodns.config.scalars import Domain, Duration, FilePath, Rate, ZonePattern
from protodns.config.section import Section
from protodns.model.records import View


class ProviderSettings(Section, frozen=True, kw_only=True, tag_field="type"):
    name: str = ""
    """What messages and metrics call this provider. Default: its type, numbered if repeated."""
    zones: tuple[ZonePattern, ...] = ()
    """The zones to use, each as `NAME`, `NAME/ID`, `*/ID` or `*`. Default: all that it lists.
    `rfc2136`, `coredns` and `zonefile` list none, so they need each `NAME`."""
    view: View = "external"
    """The view of its zones. A private cloud zone is always internal."""
    include_domains: tuple[Domain, ...] = ()
    """Touch only names in these domains. Default: all."""
    exclude_domains: tuple[Domain, ...] = ()
    """Never touch names in these domains."""
    timeout: Duration = 8.0
    """The deadline of one request."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class CloudSettings(ProviderSettings, frozen=True, kw_only=True):
    visibility: Literal["public", "private", "any"] = "any"
    """Use only zones of this visibility."""
    rate_limit: Rate = 5.0
    """Requests a second. `none` switches all pacing off."""


class Route53Settings(CloudSettings, frozen=True, kw_only=True, tag="route53"):
    profile: str = ""
    """The AWS profile. Default: boto3's own choice of credentials."""
    role_arn: str = ""
    """A role to assume."""
    external_id: str = ""
    """The external id that the role asks for."""
    region: str = ""
    """A region of the partition, for GovCloud and China. Default: boto3's own choice."""
    endpoint_url: str = ""
    """The API's address. Default: boto3's own choice, which honours `AWS_ENDPOINT_URL`."""
    batch_size: Annotated[int, Meta(ge=1)] = 1000
    """The most operations in one request."""


class CloudDnsSettings(CloudSettings, frozen=True, kw_only=True, tag="google-clouddns"):
    project: str = ""
    """The project that holds the zones. Default: that of the credentials."""
    credentials_file: FilePath = ""
    """A service account key. Default: Application Default Credentials."""
    endpoint_url: str = ""
    """The API's address, if not Google's."""


class Rfc2136Settings(ProviderSettings, frozen=True, kw_only=True, tag="rfc2136"):
    server: str = ""
    """The primary, as `HOST` or `HOST:PORT`. Required, unless `servers` is set."""
    servers: tuple[str, ...] = ()
    """Further addresses that take updates for the same zones, tried in order."""
    tsig_key_file: FilePath = ""
    """A key in tsig-keygen's format. It is read again when it changes."""


class CoreDnsSettings(ProviderSettings, frozen=True, kw_only=True, tag="coredns"):
    endpoints: tuple[str, ...] = ()
    """The client URLs of the etcd that CoreDNS reads. Required."""
    prefix: str = "/skydns"
    """The `path` of CoreDNS's etcd plugin."""
    ca_file: FilePath = ""
    """The CA that signed etcd's certificate."""
    cert_file: FilePath = ""
    """The client certificate."""
    key_file: FilePath = ""
    """The client certificate's key."""


class ZoneFileSettings(ProviderSettings, frozen=True, kw_only=True, tag="zonefile"):
    directory: FilePath = "zones"
    """Where `<zone>.zone` files are kept. A missing file is created."""
    check_names: bool = True
    """Refuse an underscore in a host name, for which BIND would not load the zone."""


class WebhookSettings(ProviderSettings, frozen=True, kw_only=True, tag="webhook"):
    url: str = "http://127.0.0.1:8888"
    """The address of an external-dns webhook provider."""


AnyProviderSettings = (
    Route53Settings
    | CloudDnsSettings
    | Rfc2136Settings
    | CoreDnsSettings
    | ZoneFileSettings
    | WebhookSettings
)
