"""The same worlds on providers that write set by set, as Azure does.

The product's writer orders the sets. A write can fail, stall or crash its process at each of them.
"""

import itertools
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from protodns.model.records import Change
from protodns.providers.base import Capabilities
from protodns.providers.errors import Conflict, Rejected, Unavailable
from protodns.providers.setwise import SetStore, Stored, write_sets
from tests.simulation.judge import Judge
from tests.simulation.names import ROUND_ROBINS, member_name, srv_names
from tests.simulation.network import Link, Store
from tests.simulation.timeline import Violation
from tests.simulation.world import World

_TIMEOUT = 3.0


class VersionedStore(Store):
    def __init__(self, zone):
        super().__init__(zone)
        self.versions = {}
        self._numbers = itertools.count(1)

    def put(self, record):
        """As an outsider writes."""
        self.write(replace(record, unstamped=True))

    def write(self, record):
        super().put(record)
        self.versions[record.name, record.type] = next(self._numbers)

    def stored(self, key):
        record = self.get(*key)
        return record and Stored(record, self.versions[key])


class SetwiseLink(Link):
    capabilities = Capabilities(compare_and_swap=False, set_conditions=True, batch_limits=(120,))

    def apply(self, zone, changes):
        self._world.judge.sending(self._process, zone, changes)
        write_sets(_Sets(self, zone, changes), changes, self._process)

    def fetch(self, zone, keys):
        """It is no snapshot."""
        found, keys = {}, sorted(keys)
        self._rng.shuffle(keys)
        self._travel()
        for key in keys:
            if self._happens(0.1):
                self._travel()
            if stored := self._world.stores[zone].stored(key):
                found[key] = stored
        return found

    def write(self, zone, change, key, record, over):
        world, process, rng = self._world, self._process, self._rng
        land = partial(self._land_set, world.stores[zone], change, key, record, over)
        self._travel()
        if self._happens(0.02):
            world.timeline.after(rng.uniform(1, 20), land)
            world.timeline.say(f"{process.name}: a write of {key} is delayed")
            process.sleep(_TIMEOUT)
            raise Unavailable("timed out")
        outcome = land()
        if self._happens(0.015):
            world.crash(process)
        # Now and then a writer stalls between two sets, and then goes on with its old plan.
        process.sleep(rng.uniform(1, 15) if self._happens(0.015) else rng.uniform(0.005, 0.05))
        if self._happens(0.02):
            raise Unavailable("the reply was lost")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _land_set(self, store, change, key, record, over):
        if self._world.compares and store.stored(key) != over:
            return Conflict("the set has moved", [key[0]])
        others = set(store.sets.get(key[0], ())) - {key[1]}
        if record and others and "CNAME" in (key[1], *others):
            return Rejected("it clashes with a CNAME", [key[0]])
        with self._world.judge.writing_set(self._process, store, change, key, record):
            if record:
                store.write(record)
            else:
                store.drop(*key)
        return store.stored(key)


class _Sets(SetStore):
    def __init__(self, link, zone, changes):
        self._link, self._zone = link, zone
        self._changes = {r.name: change for change in changes for r in change.old + change.new}

    def fetch(self, keys):
        return self._link.fetch(self._zone, keys)

    def put(self, record, over):
        return self._write(record, record, over)

    def delete(self, stored):
        self._write(stored.record, None, stored)

    def _write(self, at, record, over):
        key = at.name, at.type
        return self._link.write(self._zone, self._changes[at.name], key, record, over)


class SetwiseJudge(Judge):
    """It judges after every set, by the same rules but for two that need a transaction."""

    def __init__(self, world):
        super().__init__(world)
        # Names at which a set's creation raced with another change of its marker.
        self.orphans = set()

    def plant(self, store, record):
        super().plant(store, replace(record, unstamped=True))

    @contextmanager
    def writing_set(self, process, store, change, key, record):
        old = store.get(*key)
        if record and old and record.same_as(old):
            yield
            return
        written = change
        if key[0] not in ROUND_ROBINS:  # The rules for those need the markers too.
            written = Change(key[0], (old,) if old else (), (record,) if record else ())
        with self.writing(process, store, [written]):
            yield
        try:
            super()._check_marked(store, change)
        except Violation:
            known = {r.type for r in change.old if r.name == change.name}
            was_seen = known >= set(store.sets[change.name])
            if was_seen and (store, change.name) not in self.orphans:
                raise
            self.orphans.add((store, change.name))

    def _check_marked(self, store, change):
        """`writing_set` does, and excuses only a set that its writer did not find there."""

    def _check_srv(self, store, changes):
        """The sets for peers and for clients come one after the other, but each is whole."""
        (written,) = (change.name for change in changes)
        for index, etcd in enumerate(self._world.bootstrap.etcd):
            whole = [
                {member_name(etcd.name, member) for member in declared.etcd[index].members}
                for declared in self._world.declared
            ]
            for record in filter(None, (store.get(name, "SRV") for name in srv_names(etcd.name))):
                targets = {value.rpartition(" ")[2] for value in record.values}
                if targets not in whole:
                    raise Violation(f"{record.name} is a partial SRV set")
                for target in targets if record.name == written else targets & {written}:
                    if not store.addresses(target):
                        raise Violation(f"the SRV target {target} does not resolve")


class SetwiseWorld(World):
    def _seed_zones(self):
        self.stores = {zone: VersionedStore(zone) for zone in self.stores}
        self.judge = SetwiseJudge(self)
        super()._seed_zones()

    def _outside(self, process):
        links = [SetwiseLink(self, process, name) for name in self.provider_names]
        return super()._outside(process) | {"providers": links}
