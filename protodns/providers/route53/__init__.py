"""Amazon Route 53."""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from typing import Annotated, Any, Literal

from msgspec import Meta

from protodns.model.errors import InvalidInput
from protodns.model.routing import AWS_PROPERTIES
from protodns.providers.base import Capabilities, CloudSettings
from protodns.providers.errors import ProviderError
from protodns.providers.factory import build_provider, lazy_export

__all__ = ["Route53Provider", "Route53Settings", "least_policy"]


class Route53Settings(CloudSettings, frozen=True, kw_only=True, tag="route53"):
    implementation = f"{__name__}.provider:Route53Provider"
    # The limits of one batch: operations, values and characters of values.
    capabilities = Capabilities(
        max_values=400,
        batch_limits=(1000, 1000, 32_000),
        zone_quota=10_000,
        set_identifiers=True,
        properties=AWS_PROPERTIES,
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
    zone_tags: tuple[str, ...] = ()
    """Use only zones with all of these tags, each as `KEY=VALUE`, or `KEY` for any value."""
    all_private_zones: bool = False
    """Write a name in every private zone that covers it, also in several of one name.
    Default: only in the most specific one."""
    alias_targets: Literal["none", "elb", "aws", "any"] = "elb"
    """Which targets get an alias unless an object says otherwise: load balancers (`elb`), also
    CloudFront, Global Accelerator, API Gateway and VPC endpoints (`aws`), or also names in the
    same zone (`any`)."""
    alias_types: tuple[Literal["A", "AAAA"], ...] = ("A", "AAAA")
    """The types of a new alias. external-dns 0.14 manages only `A`."""
    evaluate_target_health: bool | None = None
    """Whether aliases evaluate their target's health, unless an object says otherwise.
    Default: new ones do, except to CloudFront, and published ones stay as they are."""
    simple_health_checks: bool = False
    """Manage sets that have a health check and no routing policy. Default: leave them alone."""
    omit_final_dot: bool = False
    """Store host names in new values with no final dot, as external-dns needs to delete them."""

    @property
    def uses_all_internal_zones(self) -> bool:
        return self.all_private_zones

    def check(self) -> None:
        if not self.alias_types:
            raise InvalidInput("aliasTypes is empty; list A, AAAA or both")
        if not all(tag.partition("=")[0].strip() for tag in self.zone_tags):
            raise InvalidInput("zoneTags has a tag with no key; write KEY=VALUE or KEY")

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object]:
        provider: Any = build_provider(self)
        partition = "aws"
        with closing(provider), suppress(ProviderError):
            partition = provider.partition
        return least_policy(zone_ids, partition, reads_tags=bool(self.zone_tags))


def least_policy(
    zone_ids: Iterable[str], partition: str = "aws", *, reads_tags: bool = False
) -> dict[str, object]:
    """The least IAM policy for these hosted zones; for all zones if none is given."""
    zones = [f"arn:{partition}:route53:::hostedzone/{i}" for i in sorted(set(zone_ids)) or ["*"]]
    listings = ["route53:ListHostedZones", *["route53:ListTagsForResources"] * reads_tags]
    return {
        "Version": "2012-10-17",
        "Statement": [
            {
                "Effect": "Allow",
                "Action": ["route53:ChangeResourceRecordSets", "route53:ListResourceRecordSets"],
                "Resource": zones,
            },
            {"Effect": "Allow", "Action": listings, "Resource": ["*"]},
        ],
    }


__getattr__ = lazy_export(Route53Settings)
