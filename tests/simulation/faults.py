"""Everything that can happen to a world."""

from protodns.model.records import RecordSet
from protodns.model.values import PLACEHOLDER_V4
from tests.simulation.names import (
    API,
    BASTION,
    ROSTER,
    ROUND_ROBINS,
    SERVICES,
    identity,
    member_name,
)

# The longest that a write stays on its way, and that the first hosts and controller take to start.
LONGEST_DELAY = 20.0
_FIRST_BOOT = 8.0


def boot(world, host):
    """The agent starts, and the API server some time later."""
    world.start_agent(host)
    addresses = host.internal

    def serve():
        if host.process.alive and host.internal == addresses and world.faulty:
            host.serving = not host.mistyped
            world.refresh_nodes()

    world.timeline.after(world.rng.uniform(0, 6), serve)


def power_off(world, host):
    world.stop_agent(host)
    host.serving = False


def _a_host(world):
    return world.current[world.rng.choice(world.members)]


def _a_process(world):
    return world.rng.choice(world.live_processes() or [None])


def kill_host(world):
    power_off(world, host := _a_host(world))
    return host


def flip_api_server(world):
    host = _a_host(world)
    host.serving = not host.serving
    return f"{host} serves: {host.serving}"


def restart_agent(world):
    host = _a_host(world)
    if host.member in world.members and world.rng.random() < 0.7:
        host.bootstrap = world.bootstrap
    boot(world, host)
    return host


def replace_host(world, host=None):
    old = host or _a_host(world)
    if world.rng.random() < 0.7:
        power_off(world, old)
    boot(world, new := world.new_host(old.member))
    if world.rng.random() < 0.3:
        _blind(world, new.process)
    return f"{old} by {new}"


def replace_all_hosts(world):
    return [replace_host(world, world.current[member]) for member in world.members]


def mistype_host(world):
    """A stray host is given a member's name, and an address that is not its own."""
    meant = _a_host(world)
    host = world.new_host(meant.member)
    world.current[meant.member], host.mistyped = meant, True
    boot(world, host)
    return host


def _blind(world, process):
    world.blind[process.name] = until = world.timeline.now + world.rng.uniform(2, 40)
    return f"{process.name} until {until:.1f}"


def lose_ca_file(world):
    process = _a_process(world)
    return process and _blind(world, process)


def delete_roster(world):
    if world.judge.home.get(ROSTER, "TXT"):
        world.judge.note_lost_roster()
        world.judge.home.drop(ROSTER, "TXT")


def delete_cluster(world):
    """As `kops delete cluster` does: it leaves markers, SRV sets and the roster."""
    world.timeline.run_for(_FIRST_BOOT)
    for process in world.live_processes():
        process.crash()
    for host in world.hosts:
        host.serving = False
    world.timeline.run_for(LONGEST_DELAY)
    world.judge.note_deleted_cluster()
    world.hosts, world.current, world.candidates, world.backups = [], {}, [], []
    for store in world.stores.values():
        for name in [name for name in store.sets if not world.judge.is_foreign(store, name)]:
            if name in (*ROUND_ROBINS, BASTION) or name.startswith("etcd-"):
                store.drop(name, "A")
                store.drop(name, "AAAA")


def rebuild_cluster(world):
    delete_cluster(world)
    world.identity = identity(f"built at {world.timeline.now}")
    world.bootstrap = world.declare(0, "abcde"[: world.rng.choice((1, 3, 3, 5))])
    world.declared.append(world.bootstrap)
    hosts = [world.new_host(member) for member in world.members]
    # No API server, and so no controller, can run before etcd has its names.
    while not world.judge.holder:
        for host in hosts:
            if not (host.process and host.process.alive):
                boot(world, host)
                if world.rng.random() < 0.3:
                    _blind(world, host.process)
        world.timeline.run_for(1)
    return f"members {''.join(world.members)}"


def move_host(world):
    power_off(world, host := _a_host(world))
    world.renumber(host)
    boot(world, host)
    return host


def old_host_returns(world):
    former = [host for host in world.hosts if world.current[host.member] is not host]
    if former:
        boot(world, host := world.rng.choice(former))
        return host
    return None


def roll_out_config(world):
    rng = world.rng
    members = "abcde"[: rng.choice((2, 3, 3, 4, 5))]
    world.bootstrap = world.declare(world.bootstrap.generation + 1, members)
    world.declared.append(world.bootstrap)
    for member in members:
        if member not in world.current:
            world.new_host(member)
    host = _a_host(world)
    host.bootstrap = world.bootstrap
    boot(world, host)
    return f"members {members}, first on {host}"


def drain_member(world):
    member, drained = world.rng.choice(world.members), world.rng.random() < 0.7
    world.drain(member, drained)
    return f"{member}: {drained}"


def change_leader(world):
    """The deposed leader goes on for a while, as one that was stopped would."""
    for controller in world.controllers:
        world.timeline.after(world.rng.uniform(0, 5), controller.process.crash)
    for controller in world.controllers[:-1]:
        controller.process.crash()
    return world.start_controller(listed=world.rng.random() < 0.8).process.name


def inform_controllers(world):
    world.refresh_nodes()
    world.backups.append((dict(world.services), world.candidates))
    for controller in world.controllers:
        if controller.process.alive and world.rng.random() < 0.85:
            world.inform(controller)


def change_service(world):
    rng = world.rng
    name, number = rng.choice(SERVICES), rng.randrange(1, 4)
    what = rng.choice(("address", "address", "both views", "host name", "broken", "deleted"))
    if what == "deleted":
        world.services.pop(name, None)
    elif what == "broken":
        world.services[name] = None
    else:
        target = f"lb{number}.example.net." if what == "host name" else f"192.0.2.{number}"
        world.services[name] = f"10.0.5.{number}" if what == "both views" else "", target
    inform_controllers(world)
    return f"{name}: {what}"


def restore_cluster(world):
    if world.backups:
        services, world.candidates = world.rng.choice(world.backups)
        world.services = dict(services)
        if world.rng.random() < 0.5:
            return change_leader(world)
        for controller in world.controllers:
            if controller.process.alive:
                world.inform(controller, by_listing=True)
        return "under the running controllers"
    return None


def crash_process(world):
    if process := _a_process(world):
        world.crash(process)


def freeze_process(world):
    if process := _a_process(world):
        process.frozen_until = world.timeline.now + world.rng.uniform(1, 20)
        return process.name
    return None


def jump_clock(world):
    if process := _a_process(world):
        process.offset += world.rng.choice((5, 60, 86400))
        return process.name
    return None


def partition(world):
    rng = world.rng
    if rng.random() < 0.6:
        return _cut(world, rng.sample(world.members, rng.randint(1, len(world.members))))
    return cut_off_provider(world)


def cut_off_provider(world):
    return _cut(world, [world.rng.choice(world.provider_names)])


def _cut(world, targets):
    rng, process = world.rng, _a_process(world)
    who = process.name if process and rng.random() < 0.8 else ""
    until = world.timeline.now + rng.uniform(2, 30)
    world.cuts.update({(who, target): until for target in targets})
    return f"{who or 'everyone'} from {targets} until {until:.1f}"


def throttle(world):
    world.throttling = world.rng.choice((0.02, 0.3, 0.7))
    return world.throttling


def outsider_meddles(world):
    rng = world.rng
    store = rng.choice(world.judge.internal_stores)
    name = rng.choice((API, API, BASTION, member_name("main", rng.choice(world.members))))
    standing = store.get(name, "A")
    if standing is None:
        return None
    values = rng.choice(((PLACEHOLDER_V4,), ("10.0.9.9",), (*standing.values, "10.0.9.8"), ()))
    if values:
        store.put(RecordSet(name, "A", 10, tuple(sorted(set(values)))))
    elif name == API:
        store.drop(name, "A")
    return f"{name} in {store.zone.id}: {values}"


def outsider_takes_name(world):
    """It takes a free name, which a controller may be about to write."""
    rng = world.rng
    store, name = rng.choice(list(world.stores.values())), rng.choice(SERVICES)
    if name in store.sets:
        return None
    kind, value = rng.choice((("A", "192.0.2.200"), ("CNAME", "theirs.example.net.")))
    world.judge.plant(store, RecordSet(name, kind, 300, (value,)))
    return f"{name} in {store.zone.id}"


WEIGHTS = {
    kill_host: 3,
    flip_api_server: 4,
    restart_agent: 4,
    replace_host: 4,
    replace_all_hosts: 0.7,
    mistype_host: 1.5,
    lose_ca_file: 2,
    delete_roster: 1.5,
    rebuild_cluster: 0.5,
    move_host: 1.5,
    old_host_returns: 3,
    roll_out_config: 1.5,
    drain_member: 2,
    change_leader: 4,
    inform_controllers: 4,
    change_service: 6,
    restore_cluster: 1.5,
    crash_process: 2,
    freeze_process: 2,
    jump_clock: 1,
    partition: 4,
    throttle: 1,
    outsider_meddles: 2,
    outsider_takes_name: 1.5,
}
