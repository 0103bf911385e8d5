"""CoreDNS, through the etcd that its `etcd` plugin reads."""

from protodns.providers.coredns.provider import CoreDnsProvider

__all__ = ["CoreDnsProvider"]
