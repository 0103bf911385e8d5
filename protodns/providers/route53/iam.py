"""What protodns needs of IAM."""

from collections.abc import Iterable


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
