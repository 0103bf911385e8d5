"""Any out-of-tree provider of external-dns, through its webhook protocol."""

from protodns.providers.base import Capabilities, ProviderSettings
from protodns.providers.factory import lazy_export

__all__ = ["WebhookProvider", "WebhookSettings"]


class WebhookSettings(ProviderSettings, frozen=True, kw_only=True, tag="webhook"):
    implementation = f"{__name__}.provider:WebhookProvider"
    # Most providers make a call of their own for each set, all within our one deadline.
    capabilities = Capabilities(compare_and_swap=False, batch_limits=(100, 4 << 20))

    url: str = "http://127.0.0.1:8888"
    """The address of an external-dns webhook provider."""


__getattr__ = lazy_export(WebhookSettings)
