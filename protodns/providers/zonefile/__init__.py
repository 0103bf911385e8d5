"""Zones kept as files, which BIND, CoreDNS and their like serve."""

from protodns.providers.zonefile.provider import ZoneFileProvider

__all__ = ["ZoneFileProvider"]
