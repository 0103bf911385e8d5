"""Google Cloud DNS."""

from protodns.providers.clouddns.provider import CloudDnsProvider

__all__ = ["CloudDnsProvider"]
