"""Servers that take dynamic updates (RFC 2136) signed with TSIG (RFC 8945)."""

from protodns.config.scalars import FilePath
from protodns.model.capabilities import WriteLevel
from protodns.model.errors import InvalidInput
from protodns.model.values import RECORD_TYPES
from protodns.providers.base import Capabilities, ProviderSettings
from protodns.providers.factory import lazy_export

__all__ = ["Rfc2136Provider", "Rfc2136Settings"]

# What is left of a message after its header, zone and signature.
MAX_PAYLOAD = 64_000


class Rfc2136Settings(ProviderSettings, frozen=True, kw_only=True, tag="rfc2136"):
    implementation = f"{__name__}.provider:Rfc2136Provider"
    lists_zones = False
    # 100 is the default of BIND's max-records-per-type. A batch is measured in bytes.
    capabilities = Capabilities(
        record_types=RECORD_TYPES, max_values=100, batch_limits=(MAX_PAYLOAD,)
    )

    server: str = ""
    """The primary, as `HOST` or `HOST:PORT`. Required, unless `servers` is set."""
    servers: tuple[str, ...] = ()
    """Further addresses that take updates for the same zones, tried in order."""
    tsig_key_file: FilePath = ""
    """A key in tsig-keygen's format. It is read again when it changes."""
    tsig_key_name: str = ""
    """Instead of `tsigKeyFile`: the key's name. It needs `tsigSecretEnv`."""
    tsig_algorithm: str = "hmac-sha256"
    """The algorithm of `tsigKeyName`."""
    tsig_secret_env: str = ""
    """The environment variable that holds the secret of `tsigKeyName`, in base64."""
    tls: bool = False
    """Connect over TLS 1.3. The default port is then 853."""
    tls_verify: bool = True
    """Check the server's certificate. Without that, only TSIG proves who answers."""
    ca_file: FilePath = ""
    """The CA that signed the server's certificate. Default: the system's."""
    cert_file: FilePath = ""
    """The client certificate."""
    key_file: FilePath = ""
    """The client certificate's key."""
    atomic_updates: bool = True
    """Set it to false for a server that does not apply updates one at a time, such as
    Technitium. It then has no compare-and-swap, and agents refuse it."""

    @property
    def write_level(self) -> WriteLevel:
        return "batch" if self.atomic_updates else "none"

    def check(self) -> None:
        if not (self.server or self.servers):
            raise InvalidInput("'server' is missing; give the primary as HOST:PORT")
        if bool(self.tsig_key_name) != bool(self.tsig_secret_env):
            raise InvalidInput("tsigKeyName and tsigSecretEnv go together; set both")
        if self.tsig_key_name and self.tsig_key_file:
            raise InvalidInput("tsigKeyFile and tsigKeyName each give a key; keep one")
        # The text is not shown: it might be the secret itself.
        if self.tsig_secret_env and not self.tsig_secret_env.isidentifier():
            raise InvalidInput("tsigSecretEnv takes the name of a variable, not the secret")
        if bool(self.cert_file) != bool(self.key_file):
            raise InvalidInput("certFile and keyFile go together; set both")
        if not self.tls and (self.ca_file or self.cert_file or not self.tls_verify):
            raise InvalidInput("caFile, certFile and tlsVerify apply only to TLS; set 'tls: true'")

    def zone_stores(self) -> tuple[str, list[str]]:
        servers = filter(None, (self.server, *self.servers))
        key = self.tsig_key_file or self.tsig_key_name
        return "tsigKeyFile", [f"{server} {key}" for server in servers]


__getattr__ = lazy_export(Rfc2136Settings)
