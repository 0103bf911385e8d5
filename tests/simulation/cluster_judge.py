"""The promises of holds, of a cluster's identity and of twin zones. It reads no marker."""

import math
from collections import defaultdict
from contextlib import contextmanager

from tests.simulation.excuses import Excuse
from tests.simulation.names import APPS
from tests.simulation.silence import Silences
from tests.simulation.timeline import Violation

GRACE = 300.0
# A write may have been planned this long before it is sent, by a process that was then stopped.
_PLANNING = 25.0


class ClusterJudge:
    def __init__(self, world):
        self._world = world
        self.writes = 0
        self._silences = Silences(
            world, lambda: {c: [one.process for one in c.controllers] for c in world.clusters}
        )
        # (store, name) -> the cluster that last wrote it, and when.
        self._written = {}
        # Address -> the cluster and the object that it was given to.
        self._given = {}
        # Object -> the names that it has ever meant, and when it first had no address, anywhere.
        self._meant = defaultdict(set)
        self._lost_at = {}

    def note_apps(self, cluster):
        for key, app in cluster.apps.items():
            self._meant[key].add(app.name)
            if app.address:
                self._given[app.address] = cluster, key
            else:
                self._lost_at.setdefault(key, self._world.timeline.now)

    def sending(self, process, zone, changes):
        controller = self._world.controllers[process]
        for change in changes:
            if change.name in APPS and not _values(change.new):
                for address in sorted(_values(change.old)):
                    self._check_deletion(controller, zone, change.name, address)

    @contextmanager
    def writing(self, process, store, changes):
        yield
        self.writes += 1
        timeline, cluster = self._world.timeline, self._world.controllers[process].cluster
        for change in (change for change in changes if change.old != change.new):
            shown = "; ".join(" ".join(record.values) for record in change.new) or "deleted"
            timeline.say(f"{process.name} writes {change.name} in {store.zone.id}: {shown}")
            if change.name in APPS:
                self._check_view(store, change)
                self._check_writer(cluster, store, change)

    def given_up(self):
        """An address in a zone that no object of that name has any more."""
        for store in self._world.stores.values():
            for name in APPS:
                theirs = {
                    app.address
                    for cluster in self._world.live_clusters
                    for key, app in cluster.apps.items()
                    if app.name == name or (_is_faulty(app) and name in self._meant[key])
                }
                if stale := _published(store, name) - theirs:
                    return f"{name} in {store.zone.id} has {min(stale)}, which was given up"
        return None

    def what_is_wrong(self):
        return self.given_up() or next(self._wrong_names(), None)

    def _wrong_names(self):
        """A name has the addresses of one cluster: all those of its sound objects."""
        clusters = self._world.live_clusters
        for store in self._world.stores.values():
            for name in APPS:
                found, where = _published(store, name), f"{name} in {store.zone.id}"
                owners = {self._given[address][0] for address in found}
                if len(owners) > 1:
                    yield f"{where} mixes two clusters: {sorted(found)}"
                for cluster in (c for c in clusters if c in owners or not owners):
                    wanted = self._wanted(cluster, store.zone, name, found)
                    # A CNAME stands alone, so either it wins or the others do.
                    clashes = any(value.endswith(".") for value in wanted | found)
                    if not (wanted <= found or (clashes and found)):
                        yield f"{where} holds {sorted(found)}, not {sorted(wanted)}"

    def _wanted(self, cluster, zone, name, found):
        apps = [app for app in cluster.apps.values() if app.name == name and not _is_faulty(app)]
        if not self._world.has_twin_zones:
            return {app.address for app in apps}
        if zone.view == "external":
            return {app.address for app in apps if not (app.view or app.is_private)}
        # A stated internal view goes first there, also that of a broken object which has the name.
        inside = {app.address for app in apps if app.view}
        is_taken = any(app.view and app.address in found for app in cluster.apps.values())
        return inside if inside or is_taken else {app.address for app in apps}

    def _check_view(self, store, change):
        if self._world.has_twin_zones and store.zone.view == "external":
            for address in sorted(_values(change.new)):
                if address.startswith("10."):
                    raise Violation(f"{change.name} has the private {address} in the public zone")

    def _check_writer(self, cluster, store, change):
        key = store, change.name
        holder, written_at = self._written.pop(key, (cluster, 0))
        if holder is not cluster and not self._silences.forfeits(holder, store.zone, written_at):
            raise Violation(f"{cluster.name} changes {change.name} of the live {holder.name}")
        if change.new:
            self._written[key] = cluster, self._world.timeline.now

    def _check_deletion(self, controller, zone, name, address):
        """An object keeps its name while it has an address there, and for five minutes more."""
        now, (cluster, key) = self._world.timeline.now, self._given[address]
        if cluster is not controller.cluster:
            return  # `_check_writer` judges that.
        ends = [at for at, _ in controller.told[1:]] + [math.inf]
        known = zip(controller.told, ends, strict=True)
        has_time = now < self._lost_at.get(key, math.inf) + GRACE - 2
        for app in (apps.get(key) for (_, apps), end in known if end > now - _PLANNING):
            if app is None or app.name != name or not (app.address or has_time):
                return
            # A mistake may hide a view, so a broken object gains no private address in public.
            is_hidden = app.is_private and (self._world.has_twin_zones or app.mistake)
            if zone.view == "external" and (app.view or is_hidden):
                return
        # A marker has room for one time. A controller knows another only while it sees both losses.
        apps = controller.told[-1][1]
        is_due = any(
            at < controller.process.started_at or other not in apps or apps[other].address
            for other, at in self._lost_at.items()
            if at < now - GRACE + 2 and name in self._meant[other]
        )
        if Excuse.EARLIER_LOSS.covers(is_due and not app.address):
            return
        raise Violation(f"{name} is deleted from {zone.id} although {key} keeps it: {app}")


def _is_faulty(app):
    return bool(app.mistake) or not app.address


def _values(records):
    return {value for record in records if record.type != "TXT" for value in record.values}


def _published(store, name):
    return _values(store.sets.get(name, {}).values())
