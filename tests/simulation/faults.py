"""Everything that can happen to a world."""

from protodns.model.records import RecordSet
from protodns.model.values import PLACEHOLDER_V4
from tests.simulation.names import API, BASTION, SERVICES, member_name


def boot(world, host):
    """The agent starts, and the API server some time later."""
    world.start_agent(host)
    addresses = host.internal

    def serve():
        if host.process.alive and host.internal == addresses and world.faulty:
            host.serving = True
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
    return f"{old} by {new}"


def replace_all_hosts(world):
    return [replace_host(world, world.current[member]) for member in world.members]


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
        return change_leader(world)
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
    rng, process = world.rng, _a_process(world)
    who = process.name if process and rng.random() < 0.8 else ""
    targets = [rng.choice(world.provider_names)]
    if rng.random() < 0.6:
        targets = rng.sample(world.members, rng.randint(1, len(world.members)))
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
