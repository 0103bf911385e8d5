"""Zones kept as files, which BIND, CoreDNS and their like serve."""

import os

from protodns.config.scalars import FilePath
from protodns.providers.base import Capabilities, ProviderSettings
from protodns.providers.factory import lazy_export

__all__ = ["ZoneFileProvider", "ZoneFileSettings"]


class ZoneFileSettings(ProviderSettings, frozen=True, kw_only=True, tag="zonefile"):
    implementation = f"{__name__}.provider:ZoneFileProvider"
    lists_zones = False
    # Each batch rewrites the file, so the fewer the better.
    capabilities = Capabilities(batch_limits=(100_000,))

    directory: FilePath = "zones"
    """Where `<zone>.zone` files are kept. A missing file is created."""
    check_names: bool = True
    """Refuse an underscore in a host name, for which BIND would not load the zone."""

    def zone_stores(self) -> tuple[str, list[str]]:
        return "directory", [os.path.normpath(self.directory)]

    def storage_directory(self) -> str:
        return self.directory


__getattr__ = lazy_export(ZoneFileSettings)
