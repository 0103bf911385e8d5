"""Amazon Route 53."""

from protodns.providers.route53.iam import least_policy
from protodns.providers.route53.provider import Route53Provider

__all__ = ["Route53Provider", "least_policy"]
