"""Azure DNS and Azure Private DNS."""

from collections.abc import Collection

from protodns.config.scalars import FilePath
from protodns.model.errors import InvalidInput
from protodns.model.values import RECORD_TYPES
from protodns.providers.base import Capabilities, CloudSettings
from protodns.providers.factory import lazy_export

__all__ = ["AzureProvider", "AzureSettings"]

PUBLIC_TYPES = frozenset({"A", "AAAA", "CAA", "CNAME", "MX", "NS", "PTR", "SRV", "TXT"})
PRIVATE_TYPES = PUBLIC_TYPES - {"CAA", "NS"}


class AzureSettings(CloudSettings, frozen=True, kw_only=True, tag="azure"):
    implementation = f"{__name__}.provider:AzureProvider"
    extra = "protodns[azure]"
    # Each set is a request of its own, so a batch is kept to a few seconds of them.
    capabilities = Capabilities(
        compare_and_swap=False,
        set_conditions=True,
        record_types=PUBLIC_TYPES & RECORD_TYPES,
        max_values=20,
        batch_limits=(20,),
        zone_quota=10_000,
    )

    subscription_id: str = ""
    """The subscription that holds the zones. Default: that of `configFile`."""
    resource_group: str = ""
    """The resource group that holds the zones. Default: that of `configFile`."""
    config_file: FilePath = ""
    """external-dns's `azure.json`. Default: the `AZURE_*` variables, or a managed identity."""
    user_assigned_identity_id: str = ""
    """The client id of the managed identity to use. Default: that of `configFile`."""
    endpoint_url: str = ""
    """Resource Manager's address, if not that of the cloud that `configFile` names."""

    def check(self) -> None:
        if not (self.config_file or (self.subscription_id and self.resource_group)):
            raise InvalidInput("set both 'subscriptionId' and 'resourceGroup', or 'configFile'")
        if self.endpoint_url and not self.endpoint_url.startswith("https://"):
            raise InvalidInput("'endpointUrl' gets an access token, so it must start with https://")

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object]:
        """A custom role. Both kinds of zone are listed unless `visibility` rules one out."""
        actions = []
        for visibility, resource, listing, types in (
            ("public", "dnsZones", "all", PUBLIC_TYPES),
            ("private", "privateDnsZones", "ALL", PRIVATE_TYPES),
        ):
            if self.visibility not in ("any", visibility):
                continue
            prefix = f"Microsoft.Network/{resource}"
            actions.append(f"{prefix}/read")
            if not zone_ids or any(zone.startswith(visibility) for zone in zone_ids):
                actions.append(f"{prefix}/{listing}/read")
                verbs = ("read", "write", "delete")
                actions += [f"{prefix}/{kind}/{verb}" for kind in sorted(types) for verb in verbs]
        subscription = self.subscription_id or "SUBSCRIPTION"
        scope = f"/subscriptions/{subscription}/resourceGroups/{self.resource_group or 'GROUP'}"
        return {"Name": "protodns", "Actions": actions, "AssignableScopes": [scope]}


__getattr__ = lazy_export(AzureSettings)
