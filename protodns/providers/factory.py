"""From an entry of `providers` to its provider."""

from importlib import import_module

from protodns.config.providers import ProviderSettings
from protodns.model.errors import ProtodnsError
from protodns.providers.base import Provider

# Type: module, class, and the extra that installs its SDK.
_PROVIDERS = {
    "route53": ("route53", "Route53Provider", ""),
    "google-clouddns": ("clouddns", "CloudDnsProvider", "google"),
    "rfc2136": ("rfc2136", "Rfc2136Provider", ""),
    "coredns": ("coredns", "CoreDnsProvider", "etcd"),
    "zonefile": ("zonefile", "ZoneFileProvider", ""),
    "webhook": ("webhook", "WebhookProvider", ""),
}


def build_provider(settings: ProviderSettings) -> Provider:
    module, class_name, extra = _PROVIDERS[settings.type]
    try:
        provider_class = getattr(import_module(f"protodns.providers.{module}"), class_name)
        provider: Provider = provider_class(settings)
    except ImportError as error:
        if not extra:
            raise
        raise ProtodnsError(
            f"the {settings.type} provider needs protodns[{extra}] ({error.name} is missing); "
            f"in a clone, run: pip install '.[{extra}]', or build the bundle with --extra {extra}"
        ) from None
    return provider
