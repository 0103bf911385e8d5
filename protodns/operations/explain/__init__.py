"""Why a name is, or is not, in DNS."""

from pathlib import Path

from protodns.config.settings import Settings
from protodns.model.errors import ProtodnsError
from protodns.operations.explain.answers import query_dns
from protodns.operations.explain.cause import find_cause
from protodns.operations.explain.entries import read_entries
from protodns.operations.explain.facts import Explanation
from protodns.operations.explain.objects import ClusterView
from protodns.zones.catalog import ZoneCatalog

__all__ = ["Explanation", "explain"]


def explain(name: str, settings: Settings, kubeconfig: Path | None) -> Explanation:
    """Whatever cannot be read is listed as unchecked, and the rest is still explained."""
    facts = Explanation(name, settings.owner)
    try:
        cluster = ClusterView(name, settings, kubeconfig)
    except ProtodnsError as error:
        facts.unchecked.append(f"the cluster's objects: {error}")
        zones = ZoneCatalog(settings)
        zones.refresh()
    else:
        zones = cluster.dry_run.zones
        cluster.describe(facts)
    read_entries(facts, zones)
    query_dns(facts, zones)
    facts.cause, facts.message = find_cause(facts, zones)
    return facts
