"""Cloudflare DNS."""

from collections.abc import Collection

from protodns.config.scalars import FilePath, Rate
from protodns.model.errors import InvalidInput
from protodns.providers.base import ProviderSettings
from protodns.providers.cloudflare.plans import FREE, MAX_COMMENT, capabilities_of
from protodns.providers.factory import lazy_export

__all__ = ["CloudflareProvider", "CloudflareSettings"]


class CloudflareSettings(ProviderSettings, frozen=True, kw_only=True, tag="cloudflare"):
    implementation = f"{__name__}.provider:CloudflareProvider"
    extra = "protodns[cloudflare]"
    capabilities = capabilities_of(FREE)

    token_file: FilePath = ""
    """A file that holds an API token. Default: the token in `CF_API_TOKEN`, else the Global API Key
    in `CF_API_KEY` and `CF_API_EMAIL`."""
    proxied: bool = False
    """Proxy objects' external names that have no `cloudflare-proxied` annotation. The control
    plane's names are never proxied."""
    comment: str = ""
    """The comment of each record that protodns creates, unless it inherits one."""
    endpoint_url: str = ""
    """The API's address, if not `https://api.cloudflare.com/client/v4`."""
    rate_limit: Rate = 3.0
    """Requests a second. Cloudflare allows each user 4. `none` switches all pacing off."""

    def check(self) -> None:
        if len(self.comment) > MAX_COMMENT or not self.comment.isprintable():
            raise InvalidInput(f"'comment' must be one line of at most {MAX_COMMENT} characters")

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object]:
        zones = {f"com.cloudflare.api.account.zone.{id_}": "*" for id_ in sorted(zone_ids) or "*"}
        groups = [{"name": "Zone Read"}, {"name": "DNS Write"}]
        policy = {"effect": "allow", "resources": zones, "permission_groups": groups}
        return {"name": "protodns", "policies": [policy]}


__getattr__ = lazy_export(CloudflareSettings)
