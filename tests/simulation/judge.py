"""The guarantees, checked after every write and once the faults have stopped."""

import re
from contextlib import contextmanager

from protodns.model.values import PLACEHOLDERS
from tests.simulation.excuses import Excuse, forget_earlier_states
from tests.simulation.names import (
    API,
    BASTION,
    KOPS_CONTROLLER,
    PUBLIC_API,
    ROSTER,
    ROUND_ROBINS,
    SERVICES,
    member_name,
    srv_names,
)
from tests.simulation.timeline import Violation

_INTERNAL = re.compile(r"\b10\.0\.|fd00::")
_ADDRESS_TYPES = ("A", "AAAA", "CNAME")


class Judge:
    def __init__(self, world):
        self._world = world
        stores = list(world.stores.values())
        inside = [store for store in stores if store.zone.view == "internal"]
        self.internal_stores = inside or stores
        self.home = self.internal_stores[0]
        self.service_names = set(SERVICES)
        self.writes = 0
        self._foreign = {store: {} for store in stores}
        # What we last wrote to an API name, which an outsider may have changed since.
        self._ours = {}
        # The last host that had each member's name, and all that have lost theirs to another.
        self.holder = {}
        self.replaced = set()
        self.has_held = set()
        # The zone can know a replaced host only by an address that it had while it held a slot.
        self.slot_addresses = set()
        # For each zone: the addresses whose own host's agent has written the public name there.
        self._tied = {store: set() for store in stores}
        self.ever_drained = set()
        # With a roster go its generation, the names that it retired, and the hosts without a slot.
        self.lost_roster = False
        # (store, name) -> the values of a member's name or a fixed one when a roster was lost.
        self._unlisted = {}
        self._forgotten = set()
        self._deleted_addresses = set()

    def note_lost_roster(self):
        world = self._world
        self.lost_roster, self._deleted_addresses = True, set()
        for store in world.stores.values():
            for name in store.sets:
                if name == BASTION or name.startswith("etcd-"):
                    self._unlisted.setdefault((store, name), set()).update(_values(store, name))
        for host in world.hosts:
            name = member_name("main", host.member)
            if (
                host is not self.holder.get(host.member)
                or host.internal[0] not in self.slot_addresses
            ):
                self._forgotten.add(host)
            if not self.home.addresses(name) or host.member not in world.members:
                self._forgotten.add(host)
                self.replaced.discard(host)
                self.holder.pop(host.member, None)

    def note_deleted_cluster(self):
        for slot in self.roster_says("m"):
            self._deleted_addresses.update(slot[2].split("+"))
        self._ours, self.holder = {}, {}

    def plant(self, store, record):
        store.put(record)
        self._foreign[store][record.name, record.type] = record

    def is_foreign(self, store, name):
        return any((name, kind) in self._foreign[store] for kind in _ADDRESS_TYPES)

    def last_written(self, store, name):
        return self._ours.get((store, name), set())

    def sending(self, process, zone, changes):
        """What a controller may delete depends on what it knew when it decided."""
        controller = next((c for c in self._world.controllers if c.process is process), None)
        for change in changes if controller else ():
            deletes = change.name in SERVICES and not change.new
            if deletes and change.name not in controller.seen_unwanted:
                raise Violation(f"{change.name} is deleted although its Service exists")

    @contextmanager
    def writing(self, process, store, changes):
        before = {name: store.addresses(name) for name in ROUND_ROBINS}
        yield
        self.writes += 1
        say = self._world.timeline.say
        for change in changes:
            if change.old is not change.new:
                shown = "; ".join(" ".join(record.values) for record in change.new) or "deleted"
                say(f"{process.name} writes {change.name} in {store.zone.id}: {shown}")
        self._check_foreign(store)
        self._world.witness.check(process, store, changes)
        for change in changes:
            if change.name == PUBLIC_API:
                for host in (host for host in self._world.hosts if host.process is process):
                    self._tied[store].update(host.external)
            self._check_marked(store, change)
            self._check_view(store, change)
            if back := store.addresses(change.name) & self._deleted_addresses:
                raise Violation(f"{change.name} has a deleted cluster's address {min(back)}")
            if change.name in before:
                self._check_api(store, change.name, before[change.name])
        if store in self.internal_stores:
            self._check_srv(store, changes)
        if store is self.home:
            self._check_slots(changes)
            if unasked := self.drained_members() - self.ever_drained:
                raise Violation(f"{min(unasked)} is drained, which nobody has asked for")

    def what_is_wrong(self):
        """The first way in which the zones are not yet as they should end up."""
        forget_earlier_states()
        for store in self._world.stores.values():
            for name, wanted in self.expected(store).items():
                if wrong := self.difference(store, name, wanted):
                    return wrong
        return None

    def difference(self, store, name, wanted):
        found = _values(store, name)
        if wanted <= found and all(self._may_stay(store, name, v, wanted) for v in found - wanted):
            return None
        return f"{name} in {store.zone.id} holds {sorted(found)}, not {sorted(wanted)}"

    def roster_says(self, key):
        """The entries of one of the roster's lists, each split into its parts."""
        record = self.home.get(ROSTER, "TXT")
        text = record.values[0].replace('" "', "") if record else ""
        entries = re.search(rf" {key}=([^ \"]+)", text)
        return [entry.split("/") for entry in entries[1].split(",")] if entries else []

    def roster_names_founder(self):
        return any(entry[0] == "protodns-founder" for entry in self.roster_says("x"))

    def drained_members(self):
        return {slot[0] for slot in self.roster_says("m") if slot[-1] == "drained"}

    def expected(self, store):
        """Name -> the values that it must hold."""
        world, drained = self._world, self.drained_members()
        hosts = [world.current[member] for member in world.members]
        serving = [host for host in hosts if host.serving and host.member not in drained]
        inside = store in self.internal_stores
        expected = {
            API: {address for host in serving for address in host.internal if inside},
            PUBLIC_API: {address for host in serving for address in host.external},
        }
        if self.is_foreign(store, PUBLIC_API):
            del expected[PUBLIC_API]
        expected[KOPS_CONTROLLER] = expected[API] if world.shape.kops_controller else set()
        for etcd in world.bootstrap.etcd:
            targets = {member_name(etcd.name, member) for member in etcd.members if inside}
            expected.update(dict.fromkeys(srv_names(etcd.name), targets))
            for member in "abcde":
                name = member_name(etcd.name, member)
                expected[name] = set(world.current[member].internal) if name in targets else set()
        expected[BASTION] = {t for record in world.bootstrap.records for t in record.targets}
        for name in SERVICES if self._has_controller() else ():
            service = world.services.get(name, ("", ""))
            if service is not None and not self.is_foreign(store, name):
                internal, target = service
                expected[name] = {(store.zone.view == "internal" and internal) or target} - {""}
        return expected

    def _has_controller(self):
        return any(controller.process.alive for controller in self._world.controllers)

    def _may_stay(self, store, name, value, wanted):
        if not wanted:
            return Excuse.RETIRED_NAME.covers(value in self._unlisted.get((store, name), ()))
        if name not in ROUND_ROBINS:
            return False
        # An address that never had a slot is that of an API server like any other.
        guests = [
            host
            for host in self._world.hosts
            if host.serving
            and (host.internal[0] not in self.slot_addresses or host in self._forgotten)
        ]
        host = self._world.host_at(value)
        if host in guests and value in (host.external if name == PUBLIC_API else host.internal):
            is_new = host.internal[0] not in self.slot_addresses
            return (Excuse.HOST_WITHOUT_SLOT if is_new else Excuse.FORGOTTEN_HOST).covers()
        # Agents cannot probe a public address, nor tell whether it is such a host's.
        is_tied = value in self._tied[store] and value in self.slot_addresses
        is_unknowable = name == PUBLIC_API and guests and not self._has_controller()
        return Excuse.UNTIED_ADDRESS.covers(is_unknowable and not is_tied)

    def _check_foreign(self, store):
        for (name, kind), record in self._foreign[store].items():
            if store.get(name, kind) != record:
                raise Violation(f"the foreign record {name} {kind} was changed")

    def _check_marked(self, store, change):
        name = change.name
        marker = store.get(f"_protodns.{name}", "TXT")
        listed = re.search(r" t=([A-Z,]+)", marker.values[0]) if marker else None
        for kind in store.sets.get(name, {}):
            is_foreign = (name, kind) in self._foreign[store]
            if not is_foreign and kind not in (listed[1].split(",") if listed else ()):
                raise Violation(f"{name} {kind} has no marker")

    def _check_view(self, store, change):
        if store not in self.internal_stores:
            for record in change.new:
                if _INTERNAL.search(" ".join(record.values)):
                    raise Violation(f"{record.name} shows an internal address in a public zone")

    def _check_api(self, store, name, before):
        now = store.addresses(name)
        if not now - PLACEHOLDERS:
            raise Violation(f"{name} was emptied")
        if now & PLACEHOLDERS:
            raise Violation(f"{name} has a placeholder beside a real address")
        added = now - before - self.last_written(store, name)
        self._ours[store, name] = now
        if store is self.home:
            for host in map(self._world.host_at, added & self.slot_addresses):
                if (
                    host in self.replaced
                    and host.serving
                    and not Excuse.FORGOTTEN_HOST.covers(host in self._forgotten)
                ):
                    raise Violation(f"the replaced host {host} came back into {name}")
                if host is self.holder.get(host.member) and host.member in self.drained_members():
                    raise Violation(f"the drained host {host} came back into {name}")

    def _check_srv(self, store, changes):
        touched = {change.name for change in changes}
        for index, etcd in enumerate(self._world.bootstrap.etcd):
            whole = [
                {member_name(etcd.name, member) for member in declared.etcd[index].members}
                for declared in self._world.declared
            ]
            records = [store.get(name, "SRV") for name in srv_names(etcd.name)]
            for record in filter(None, records):
                targets = {value.rpartition(" ")[2] for value in record.values}
                if targets not in whole or None in records:
                    raise Violation(f"{record.name} is a partial SRV set")
                for target in targets if record.name in touched else targets & touched:
                    if not store.addresses(target):
                        raise Violation(f"the SRV target {target} does not resolve")

    def _check_slots(self, changes):
        touched = {change.name for change in changes}
        for member in "abcde":
            name = member_name("main", member)
            address = min(self.home.addresses(name), default=None) if name in touched else None
            host = self._world.host_at(address)
            if host and address == host.internal[0]:
                self.slot_addresses.update(host.internal, host.external)
            if host is None or host is self.holder.get(member):
                continue
            if host in self.replaced:
                raise Violation(f"the replaced host {host} got {name} back")
            if member in self.holder:
                self.replaced.add(self.holder[member])
            self.holder[member] = host
            self.has_held.add(host)


def _values(store, name):
    """Of an SRV set, only the targets."""
    records = store.sets.get(name, {}).values()
    return {value.rpartition(" ")[2] for r in records if r.type != "TXT" for value in r.values}
