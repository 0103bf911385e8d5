"""Why a name is, or is not, in DNS."""

from pathlib import Path

from protodns.config.settings import Settings
from protodns.model.errors import ProtodnsError
from protodns.operations.explain.answers import ask_around
from protodns.operations.explain.cause import find_cause
from protodns.operations.explain.facts import Explanation
from protodns.operations.explain.objects import ClusterView
from protodns.operations.explain.places import read_places
from protodns.zones.catalog import ZoneCatalog

__all__ = ["Explanation", "explain"]


def explain(name: str, settings: Settings, kubeconfig: Path | None) -> Explanation:
    """Whatever cannot be looked at is listed as unchecked, and the rest is still told."""
    found = Explanation(name, settings.owner)
    try:
        cluster = ClusterView(name, settings, kubeconfig)
    except ProtodnsError as error:
        found.unchecked.append(f"the cluster's objects: {error}")
        zones = ZoneCatalog(settings)
        zones.refresh()
    else:
        zones = cluster.dry_run.zones
        cluster.describe(found)
    read_places(found, zones)
    ask_around(found, zones)
    found.cause, found.message = find_cause(found, zones)
    return found
