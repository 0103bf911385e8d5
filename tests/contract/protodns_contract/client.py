"""A provider, driven as the engine drives it."""

from protodns.model.records import Change, RecordSet

from . import ZONE


def rrset(name, record_type, *values, ttl=60):
    return RecordSet(name, record_type, ttl, tuple(sorted(values)))


def marker(name, text="ours"):
    return rrset(f"_owner.{name}", "TXT", f'"{text}"')


def plain(records):
    """Sets as a client would see them, in order."""
    return sorted((record.name, record.type, record.ttl, record.values) for record in records)


class Client:
    def __init__(self, backend):
        self.backend = backend
        self.provider = backend.provider()
        (self.zone,) = [zone for zone in self.provider.zones() if zone.name == ZONE]

    def read(self, *names):
        return tuple(self.provider.read_names(self.zone, names))

    def listed(self, *names):
        return tuple(r for r in self.provider.read_zone(self.zone) if r.name in names)

    def change(self, name, old, *new):
        """Sets that were read pass as they are; those that are wanted are shaped."""
        shaped = [r if any(r is o for o in old) else self.provider.shape(self.zone, r) for r in new]
        return Change(name, tuple(old), tuple(shaped))

    def apply(self, *changes):
        self.provider.wait_turn(changes, urgent=False)
        self.provider.apply(self.zone, changes)

    def swap(self, name, old, *new):
        """Apply one change, check that both kinds of read then show it, and give what they show."""
        change = self.change(name, old, *new)
        self.apply(change)
        names, types = change.touched_names(), {r.type for r in change.old + change.new}
        read = tuple(record for record in self.read(*names) if record.type in types)
        assert plain(read) == plain(change.new)
        assert plain(r for r in self.listed(*names) if r.type in types) == plain(change.new)
        return read
