"""Which config is in force during a rollout: that of the highest generation."""

from msgspec.structs import replace

from protodns.config.bootstrap import BootstrapSettings, EtcdCluster, FixedRecord
from protodns.config.reserved import ControlPlaneNames
from protodns.controlplane.roster import EtcdDeclaration, FixedDeclaration, Roster
from protodns.model.names import is_within
from protodns.model.problems import Problem, Reason
from protodns.model.records import View
from protodns.registry.hashes import short_hash


def view_of(record: FixedRecord, names: ControlPlaneNames) -> View:
    return record.view or ("internal" if is_within(record.name, names.domain) else "external")


def etcd_declaration(bootstrap: BootstrapSettings) -> EtcdDeclaration:
    clusters = (
        EtcdCluster(
            name=etcd.name,
            members=tuple(sorted(etcd.members)),
            client_port=etcd.ports[0],
            peer_port=etcd.ports[1],
            tls=etcd.tls,
        )
        for etcd in sorted(bootstrap.etcd or (), key=lambda etcd: etcd.name)
    )
    return EtcdDeclaration(bootstrap.generation, bootstrap.ttl, tuple(clusters))


def fixed_declaration(bootstrap: BootstrapSettings, names: ControlPlaneNames) -> FixedDeclaration:
    entries = sorted(
        (record.name, view_of(record, names), sorted(record.targets), record.alias)
        for record in bootstrap.records
    )
    text = " ".join(
        f"{name}/{view}/{'+'.join(targets)}/{int(alias)}/{bootstrap.ttl}"
        for name, view, targets, alias in entries
    )
    listed = tuple((name, view) for name, view, _, _ in entries)
    return FixedDeclaration(bootstrap.generation, short_hash(text), listed)


def declare_etcd(roster: Roster, mine: EtcdDeclaration, names: ControlPlaneNames) -> Roster:
    before = roster.etcd
    if before and before.generation >= mine.generation:
        return roster
    roster = replace(roster, etcd=mine)
    if before is None:
        return roster
    # With no etcd names at all, members are only the hosts of API servers, and they all stay.
    for member in sorted(before.members - mine.members) if mine.clusters else ():
        roster = roster.without(member)
    return roster.retiring(names.etcd_names(before.clusters), names.etcd_names(mine.clusters))


def declare_fixed(roster: Roster, mine: FixedDeclaration) -> Roster:
    before = roster.fixed
    if before and before.generation >= mine.generation:
        return roster
    # A name whose view changes leaves some zones, so it is retired too.
    leaving = {name for name, _ in set(before.names if before else ()) - set(mine.names)}
    return replace(roster, fixed=mine).retiring(leaving, ())


def etcd_difference(roster: Roster, mine: EtcdDeclaration, who: str) -> list[Problem]:
    published = roster.etcd
    if published is None or (published.ttl, published.clusters) == (mine.ttl, mine.clusters):
        return []
    shown = "; ".join(f"{etcd.name}: {', '.join(etcd.members)}" for etcd in published.clusters)
    what = f"the etcd members, ports or TTL ({shown or 'no etcd'})"
    problem = _differs(who, what, published.generation, mine.generation)
    if published.members and mine.members and published.members.isdisjoint(mine.members):
        # Each host of a config that lists no members declares itself alone.
        first = "first list all members in bootstrap.etcd, or this config would remove the others"
        problem = replace(problem, message=f"{problem.message}, but {first}")
    return [problem]


def fixed_difference(roster: Roster, mine: FixedDeclaration, who: str) -> list[Problem]:
    published = roster.fixed
    if published is None or published.digest == mine.digest:
        return []
    what = f"the fixed records ({', '.join(name for name, _ in published.names) or 'none'})"
    return [_differs(who, what, published.generation, mine.generation)]


def _differs(who: str, what: str, published: int, mine: int) -> Problem:
    fix = "roll the newer config out here"
    if published == mine:
        fix = "raise bootstrap.generation in the config that should win"
    return Problem(
        who,
        Reason.CONFIG_DIFFERS,
        f"{what} that generation {published} published differ from this config's, of generation "
        f"{mine}, and stay as they are; {fix}",
    )
