"""Any out-of-tree provider of external-dns, through its webhook protocol."""

from protodns.providers.webhook.provider import WebhookProvider

__all__ = ["WebhookProvider"]
