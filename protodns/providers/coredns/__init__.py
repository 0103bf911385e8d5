"""CoreDNS, through the etcd that its `etcd` plugin reads."""

from protodns.config.scalars import FilePath
from protodns.model.errors import InvalidInput
from protodns.model.values import COMMON_TYPES
from protodns.providers.base import Capabilities, ProviderSettings
from protodns.providers.factory import lazy_export

__all__ = ["CoreDnsProvider", "CoreDnsSettings"]

MAX_OPERATIONS = 128  # etcd's default --max-txn-ops


class CoreDnsSettings(ProviderSettings, frozen=True, kw_only=True, tag="coredns"):
    implementation = f"{__name__}.provider:CoreDnsProvider"
    extra = "protodns[etcd]"
    lists_zones = False
    capabilities = Capabilities(
        record_types=COMMON_TYPES - {"NS", "CAA"},
        # One transaction must hold a name's A and AAAA sets, its marker and its fence keys.
        max_values=45,
        # Comparisons, operations, and bytes out of etcd's default 1.5 MiB for a request.
        batch_limits=(MAX_OPERATIONS, MAX_OPERATIONS, 1_400_000),
    )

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
    tls_server_name: str = ""
    """The name in etcd's certificate, if not that of the endpoint."""
    username: str = ""
    """An etcd user to log in as. It needs `passwordEnv`."""
    password_env: str = ""
    """The environment variable that holds the user's password."""

    def check(self) -> None:
        if not self.endpoints:
            raise InvalidInput("'endpoints' is missing; list etcd's client URLs")
        if bool(self.cert_file) != bool(self.key_file):
            raise InvalidInput("certFile and keyFile go together; set both")
        if bool(self.username) != bool(self.password_env):
            raise InvalidInput("username and passwordEnv go together; set both")
        # The text is not shown: it might be the password itself.
        if self.password_env and not self.password_env.isidentifier():
            raise InvalidInput("passwordEnv takes the name of a variable, not the password")

    def zone_stores(self) -> tuple[str, list[str]]:
        return "prefix", [f"{url} {self.prefix.strip('/')}" for url in self.endpoints]

    def storage_urls(self) -> tuple[str, ...]:
        return self.endpoints


__getattr__ = lazy_export(CoreDnsSettings)
