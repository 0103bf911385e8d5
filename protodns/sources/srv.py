"""SRV records for a Service's named ports."""

from collections.abc import Iterator

from protodns.model.names import parse_name
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.sources.annotations import canonical
from protodns.sources.hostspec import Member, SourceProblem
from protodns.sources.objects import Port


def srv_names(name: str, ports: tuple[Port, ...]) -> list[str]:
    """The valid SRV names under a name."""
    return [srv for port in ports if (srv := canonical(_owner(name, port))).endswith(".")]


def srv_records(
    name: str, ports: tuple[Port, ...], members: tuple[Member, ...]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each SRV name with its values: one for each pod that has a name, else one for `name`."""
    for port in ports:
        targets = {
            (_number(port, member), f"{member.hostname}.{name}" if member.hostname else name)
            for member in members
        } or {(port.port, name)}
        if not all(0 < number < 2**16 for number, _ in targets):
            raise SourceProblem(
                Reason.INVALID_VALUE,
                f"its port {quoted(port.name)} has no valid number for an SRV record; "
                "set port, and for a NodePort Service nodePort",
            )
        values = sorted(f"0 50 {number} {target}" for number, target in targets)
        yield parse_name(_owner(name, port)), tuple(values)


def _owner(name: str, port: Port) -> str:
    return f"_{port.name}._{port.protocol}.{name[:-1]}"


def _number(port: Port, member: Member) -> int:
    """Clients of a headless Service reach the pod itself, so its own port counts."""
    return next((own.port for own in member.ports if own.name == port.name), 0) or port.port
