"""Amazon Route 53."""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from typing import Annotated, Any

from msgspec import Meta

from protodns.providers.base import Capabilities, CloudSettings
from protodns.providers.errors import ProviderError
from protodns.providers.factory import build_provider, lazy_export

__all__ = ["Route53Provider", "Route53Settings", "least_policy"]


class Route53Settings(CloudSettings, frozen=True, kw_only=True, tag="route53"):
    implementation = f"{__name__}.provider:Route53Provider"
    # The limits of one batch: operations, values and characters of values.
    capabilities = Capabilities(
        max_values=400, batch_limits=(1000, 1000, 32_000), zone_quota=10_000
    )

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

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object]:
        provider: Any = build_provider(self)
        with closing(provider), suppress(ProviderError):
            return least_policy(zone_ids, provider.partition)
        return least_policy(zone_ids)


def least_policy(zone_ids: Iterable[str], partition: str = "aws") -> dict[str, object]:
    """The least IAM policy for these hosted zones; for all zones if none is given."""
    zones = [f"arn:{partition}:route53:::hostedzone/{i}" for i in sorted(set(zone_ids)) or ["*"]]
    return {
        "Version": "2012-10-17",
        "Statement": [
            {
                "Effect": "Allow",
                "Action": ["route53:ChangeResourceRecordSets", "route53:ListResourceRecordSets"],
                "Resource": zones,
            },
            {"Effect": "Allow", "Action": ["route53:ListHostedZones"], "Resource": ["*"]},
        ],
    }


__getattr__ = lazy_export(Route53Settings)
