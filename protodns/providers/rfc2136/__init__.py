"""Servers that take dynamic updates (RFC 2136) signed with TSIG (RFC 8945)."""

from protodns.config.scalars import FilePath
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

    def check(self) -> None:
        if not (self.server or self.servers):
            raise InvalidInput("'server' is missing; give the primary as HOST:PORT")

    def zone_stores(self) -> tuple[str, list[str]]:
        servers = filter(None, (self.server, *self.servers))
        return "tsigKeyFile", [f"{server} {self.tsig_key_file}" for server in servers]


__getattr__ = lazy_export(Rfc2136Settings)
