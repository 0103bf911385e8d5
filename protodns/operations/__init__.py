"""What the operator's commands find out and do. They run the engine's own code."""

from protodns.config.settings import Settings
from protodns.model.zonespec import parse_zone_spec


def stated_zones(settings: Settings) -> list[str]:
    """The names of the config's zones. The root stands for those that only a provider knows."""
    specs = (text for provider in settings.providers for text in provider.zones or ("*",))
    return sorted({parse_zone_spec(text).name or "." for text in specs})
