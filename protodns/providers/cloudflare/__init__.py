"""Cloudflare DNS."""

from collections.abc import Collection

from protodns.config.scalars import FilePath, Rate
from protodns.model.desired import PROXIED
from protodns.model.errors import InvalidInput
from protodns.providers.base import Capabilities, ProviderSettings
from protodns.providers.factory import lazy_export

__all__ = ["CloudflareProvider", "CloudflareSettings"]

# The operations in a batch, by whether the zone's plan is a paid one.
BATCH_SIZES = {False: 200, True: 3500}
# Every batch deletes the zone's guard record and creates it again.
_GUARD_OPERATIONS = 2
# The longest comment that every plan takes.
MAX_COMMENT = 100


def limits_of(*, paid: bool, proxied: bool = False) -> Capabilities:
    return Capabilities(
        # Few enough that one batch can replace all of a name's A and AAAA records, and its markers.
        max_values=100 if paid else 45,
        batch_limits=(BATCH_SIZES[paid] - _GUARD_OPERATIONS,),
        properties=frozenset({PROXIED}),
        default_properties=((PROXIED, "true"),) if proxied else (),
    )


class CloudflareSettings(ProviderSettings, frozen=True, kw_only=True, tag="cloudflare"):
    implementation = f"{__name__}.provider:CloudflareProvider"
    extra = "protodns[cloudflare]"
    capabilities = limits_of(paid=False)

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
