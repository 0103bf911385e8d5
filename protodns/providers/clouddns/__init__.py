"""Google Cloud DNS."""

from collections.abc import Collection

from protodns.config.scalars import FilePath
from protodns.providers.base import Capabilities, CloudSettings
from protodns.providers.factory import lazy_export

__all__ = ["CloudDnsProvider", "CloudDnsSettings"]


class CloudDnsSettings(CloudSettings, frozen=True, kw_only=True, tag="google-clouddns"):
    implementation = f"{__name__}.provider:CloudDnsProvider"
    extra = "protodns[google]"
    # Google's default quotas for one change: additions, deletions and bytes of values.
    capabilities = Capabilities(batch_limits=(1000, 1000, 100_000), zone_quota=10_000)

    project: str = ""
    """The project that holds the zones. Default: that of the credentials."""
    credentials_file: FilePath = ""
    """A service account key. Default: Application Default Credentials."""
    endpoint_url: str = ""
    """The API's address, if not Google's."""

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object]:
        on_sets = [f"dns.resourceRecordSets.{v}" for v in ("create", "delete", "list", "update")]
        permissions = ("dns.changes.create", "dns.managedZones.list", *on_sets)
        return {"title": "protodns", "includedPermissions": permissions}


__getattr__ = lazy_export(CloudDnsSettings)
