"""The promises of isolation, judged by what a resolver is told before and after each write."""

import base64
import hashlib
import math
import re
from contextlib import contextmanager

from tests.simulation.excuses import Excuse
from tests.simulation.judge import Judge
from tests.simulation.names import DOMAIN
from tests.simulation.resolver import Resolver, is_within
from tests.simulation.silence import Silences
from tests.simulation.tenant_names import (
    CONTROL_PLANE,
    SECOND,
    TENANTS,
    WELL_BEHAVED,
)
from tests.simulation.timeline import Violation

_ADDRESS_TYPES = {"A", "AAAA", "CNAME"}
# A write may have been planned this long before it is sent, since a read may come between.
_PLANNING = 4.0
# The deletion guard holds nothing unless it finds more than this many names unwanted at once.
_MOST_DELETIONS = 10
_NAMESPACES = {
    base64.urlsafe_b64encode(hashlib.sha256(namespace.encode()).digest()[:6]).decode(): namespace
    for namespace in (*TENANTS, *WELL_BEHAVED, *SECOND)
}


class TenantJudge(Judge):
    def __init__(self, world):
        super().__init__(world)
        self.internal_stores = [self.home]
        self.resolver = Resolver(world.stores.values())
        # Name -> the namespace that has it.
        self.namespaces = {}
        # Name -> the types that are hand-made or another owner's.
        self._foreign_types = {}
        # Name -> when it last changed, and the process that knows of that without a listing.
        self._written = {}
        self._deleted_at = {}
        self._silences = Silences(world, self._processes_by_cluster)
        # The names that were among too many unwanted ones for the guard to let go.
        self._guarded = set()
        # The id of a batch -> the batch, when it was planned at the earliest, and when sent.
        self._sent = {}
        # Every (object, type, value) and (object, name) that was asked for.
        self.asked = set()
        self.askers = set()
        # The writes of objects' names and the control plane's. Twins never stop asking each other.
        self.name_writes = 0

    def plant_foreign(self, record, when):
        self.plant(self.resolver.store_of(record.name), record)
        self._foreign_types.setdefault(record.name, set()).add(record.type)
        self._written[record.name] = when, None

    def note_unwanted(self, process):
        """A controller has listed a zone or heard from its cluster, and may count what it finds."""
        knowledge = self._world.knowledge[process]
        objects = (knowledge.objects or {}).items()
        wanted = {(ref.namespace, item.name) for ref, items in objects for item in items}
        unwanted = {
            name
            for name, holder in self.namespaces.items()
            if (holder, name) not in wanted
            and knowledge.changed_at.get((holder, name), -math.inf) < self._written[name][0]
            and (
                knowledge.is_second == (holder in SECOND)
                or self._silences.was_silent(holder in SECOND)
            )
        }
        if len(unwanted) > _MOST_DELETIONS:
            self._guarded |= unwanted

    def sending(self, process, zone, changes):
        super().sending(process, zone, changes)
        now = self._world.timeline.now
        was_frozen = process.frozen_until > now - _PLANNING
        planned = now - _PLANNING - (20 if was_frozen else 0)
        self._sent[id(changes)] = changes, planned, now
        for change in changes if process in self._world.knowledge else ():
            self._check_taking(process, zone, change, planned)

    @contextmanager
    def writing(self, process, store, changes):
        objects = [change for change in changes if _namespace(change.old + change.new)]
        watched = [*self.namespaces, *self._foreign_types, *CONTROL_PLANE] if objects else ()
        before = {n: self.resolver.ask(n) for n in watched if is_within(n, store.zone.name)}
        with super().writing(process, store, changes):
            yield
        _, planned, _ = self._sent[id(changes)]
        now = self._world.timeline.now
        for change in changes:
            self._written[change.name] = now, process
            if not change.new:
                self._deleted_at[change.name] = now
            self.name_writes += not change.name.startswith("_cluster-")
        for change in objects:
            self._note_holder(change)
        authors = {change.name: _namespace(change.new) for change in objects}
        for name, answer in before.items():
            self._check_answer(process, planned, authors, name, answer)
        for change in objects:
            is_alias = any(r.type == "CNAME" and r not in change.old for r in change.new)
            loop = self.resolver.loop_through(change.name) if is_alias else ()
            if loop and not self._may_loop(process, planned, changes, loop):
                raise Violation(f"a write closes the CNAME loop {' -> '.join(loop)}")

    def what_is_wrong(self):
        world, plane_fault = self._world, self.control_plane_fault()
        wanted = {
            item.name: item
            for objects in (world.objects, world.second_objects)
            for ref, items in objects.items()
            for item in items
            if ref.namespace not in TENANTS
        }
        for name, item in wanted.items():
            answer = self.resolver.ask(name)
            is_right = answer == ("data", name, {item.type: item.values})
            if not (is_right or self._cannot_be_written(item, answer)):
                return f"{name} of {item.source.namespace} is answered with {answer}"
        for name, namespace in self.namespaces.items():
            if not (namespace in TENANTS or name in wanted or self._may_be_left_over(name)):
                return f"{name} of {namespace} is not deleted"
        return plane_fault

    def control_plane_fault(self):
        return super().what_is_wrong()

    def expected(self, store):
        return super().expected(store) if store is self.home else {}

    def _processes_by_cluster(self):
        """By whether it is the second."""
        world = self._world
        first = {False: [controller.process for controller in world.controllers]}
        return first | ({True: [world.second.process]} if world.second else {})

    def _check_marked(self, store, change):
        """A wildcard's or a delegation's marker has a hashed name, so look in the change."""
        marker = _marker(change.new)
        listed = re.search(r" t=([A-Z,]+)", marker)
        for record in change.new:
            if record.name == change.name and not (listed and record.type in listed[1].split(",")):
                raise Violation(f"{record.name} {record.type} has no marker")

    def _note_holder(self, change):
        name, namespace = change.name, _namespace(change.new)
        self.namespaces.pop(name, None)
        if namespace:
            self.namespaces[name] = namespace
        # A name follows its object's values while the object asks for a name that it cannot have.
        refs = [ref for ref, asked in self.askers if (ref.namespace, asked) == (namespace, name)]
        for record in change.new:
            for value in record.values if record.name == name else ():
                if not any((ref, record.type, value) in self.asked for ref in refs):
                    raise Violation(f"{namespace} has {name} with {value}, which it never wanted")

    def _check_taking(self, process, zone, change, planned):
        """A namespace loses a name only if, for all that the writer knew, it had let go of it."""
        name, holder, taker = change.name, _namespace(change.old), _namespace(change.new)
        knowledge = self._world.knowledge[process]
        if holder is None:
            return
        if knowledge.is_second != (holder in SECOND):
            written_at, _ = self._written[name]
            if not self._silences.forfeits(holder in SECOND, zone, written_at):
                raise Violation(f"{process.name} changes {name} of the other cluster, which lives")
            return
        if holder == taker:
            return
        published = {(r.type, v) for r in change.old if r.name == name for v in r.values}
        wanted = {
            (item.type, value)
            for ref, items in (knowledge.objects or {}).items()
            for item in items
            if (ref.namespace, item.name) == (holder, name)
            for value in item.values
        }
        changed_at = knowledge.changed_at.get((holder, name), -math.inf)
        written_at, writer = self._written[name]
        is_settled = changed_at < planned or (writer is process and changed_at < written_at - 1)
        # A namespace that asks for a CNAME and for other types at once may lose them all.
        types = {kind for kind, _ in wanted}
        is_at_odds = "CNAME" in types and len(types) > 1
        if published and published <= wanted and is_settled and not is_at_odds:
            raise Violation(f"{holder} still wants {name}, and loses it to {taker or 'nobody'}")

    def _check_answer(self, process, planned, authors, name, before):
        after = self.resolver.ask(name)
        if after == before:
            return
        holder = self.namespaces.get(name)
        if name in CONTROL_PLANE:
            # `*.<cluster>` is allowed, and answers for a name until the control plane writes it.
            is_open = after.owner.startswith("*.") and not is_within(after.owner, DOMAIN)
            if after.owner not in authors or (is_open and after.kind == "data"):
                return
            raise Violation(f"the control plane's {name} is now answered with {after}")
        if before.owner != name:
            return  # It was hidden already.
        if types := self._foreign_types.get(name):
            types = types | _ADDRESS_TYPES if types & _ADDRESS_TYPES else types
            if after.owner == name and all(after.sets.get(t) == before.sets.get(t) for t in types):
                return
        elif name in authors or authors.get(after.owner) == holder:
            return  # `_check_taking` judges a write to the name itself.
        if not Excuse.UNSEEN_WRITE.covers(self._is_unseen(process, planned, name)):
            whose = "foreign" if types else f"{holder}'s"
            raise Violation(f"the {whose} name {name} was answered with {before}, now {after}")

    def _may_loop(self, process, planned, changes, loop):
        """Whether a deletion closes the loop, or the writer's listings cannot have shown it."""
        answers = [(name, self.resolver.ask(name).owner) for name in loop]
        # The names that would keep a wildcard on the way from answering, if they existed.
        uncovered = [
            other
            for name, owner in answers
            for other in self._written
            if owner.startswith("*.") and owner != name and _would_mask(other, name, owner)
        ]
        if any(change.name in uncovered and not change.new for change in changes):
            return Excuse.LOOP_BY_DELETION.covers()
        _, _, sent_at = self._sent[id(changes)]
        is_overtaken = any(self._deleted_at.get(name, -math.inf) > sent_at for name in uncovered)
        if Excuse.LATE_LOOP.covers(is_overtaken):
            return True
        zones = {self.resolver.store_of(name).zone for name in loop}
        is_unlisted = any(self._listed_at(process, zone, planned) < 0 for zone in zones)
        if len(zones) > 1 and is_unlisted:
            return Excuse.UNLISTED_ZONE.covers()
        unseen = (self._is_unseen(process, planned, name) for name in (*loop, *uncovered))
        return Excuse.UNSEEN_WRITE.covers(any(unseen))

    def _is_unseen(self, process, planned, name):
        """Whether another writer has changed the name since this one's last listing."""
        when, writer = self._written.get(name, (-math.inf, None))
        zone = self.resolver.store_of(name).zone
        return writer is not process and when > self._listed_at(process, zone, planned)

    def _listed_at(self, process, zone, planned):
        listings = self._world.knowledge[process].listings.get(zone, ())
        return max((began for began, ended in listings if ended < planned), default=-math.inf)

    def _cannot_be_written(self, item, answer):
        world, name = self._world, item.name
        store = self.resolver.store_of(name)
        has_no_room = name not in store.sets and world.room(store.zone) < 2
        if Excuse.REFUSED_BY_PROVIDER.covers(name in world.denied or has_no_room):
            return True
        # A tenant came first: to the name, with a claim on it, or with a delegation above it.
        rivals = [answer.owner] * (answer.kind == "referral")
        rivals += (other for other in self.namespaces if _claimed(other) == _claimed(name))
        for rival in filter(self.namespaces.get, rivals):
            holder = self.namespaces[rival]
            keepers = (ref for ref in world.objects if (ref, rival) in self.askers)
            is_kept = holder in TENANTS and any(ref.namespace == holder for ref in keepers)
            if Excuse.TENANT_FIRST.covers(is_kept) or self._may_be_left_over(rival):
                return True
        return False

    def _may_be_left_over(self, name):
        is_denied = Excuse.REFUSED_BY_PROVIDER.covers(name in self._world.denied)
        return is_denied or Excuse.MASS_DELETION.covers(name in self._guarded)


def _claimed(name):
    """The name that a wildcard or an underscore name hangs from, or else the name itself."""
    return re.sub(r"^(.*\.)?[*_][^.]*\.", "", name)


def _would_mask(other, name, wildcard):
    label = name.removesuffix(wildcard[1:]).rpartition(".")[2]
    return is_within(other, label + wildcard[1:])


def _marker(records):
    texts = (r.values[0] for r in records if r.type == "TXT" and r.name.startswith("_protodns"))
    return next(texts, "").replace('" "', "")


def _namespace(records):
    """The namespace that the marker among these records names."""
    found = re.search(r" i=([\w-]+)", _marker(records))
    return _NAMESPACES[found[1]] if found else None
