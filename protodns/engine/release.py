"""The check that every release of a held change passes, by `release` or by `--release-held`."""

from protodns.model.records import Change
from protodns.planner.admission import Admission
from protodns.providers.errors import ProviderError
from protodns.registry.ownership import only_placeholders
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context

_NOT_MOVED_IN = "no internal zone has it yet; check that the agents publish there"


def release_blocker(context: Context, admission: Admission, change: Change) -> str:
    """Why a held change must wait although it was released. Empty if it may go.

    A control-plane name leaves a public zone only once an internal zone has it.
    """
    name = change.name
    if name not in admission.control_plane:
        return ""
    for zone in context.zones.match(name, "internal"):
        client = ZoneClient(context, zone)
        try:
            client.read_states([name])
        except ProviderError as error:
            return f"its internal zone cannot be read: {error}"
        there = client.cache.state(name)
        if there.marker and there.marker.owner == context.settings.owner:
            is_worse = only_placeholders(there.records) and not only_placeholders(change.old)
            return _NOT_MOVED_IN if is_worse else ""
    return _NOT_MOVED_IN
