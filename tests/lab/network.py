"""Ports, and asking DNS servers."""

import socket

import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype

_handed_out = set()


def free_port():
    """A port that is free for TCP and UDP, below those that clients are given at random."""
    for port in range(20000, 32000):
        if port in _handed_out:
            continue
        _handed_out.add(port)
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind(("", port))
                udp.bind(("", port))
            except OSError:
                continue
        return port
    raise AssertionError("no free port is left")


def host_port(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def accepts(address, port):
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True


def query(name, rdtype="A", *, address="127.0.0.1", port=53, key=None, timeout=10):
    """The whole response. No response is a failed assertion, so `eventually` tries again."""
    request = dns.message.make_query(name, rdtype)
    if key:
        request.use_tsig(key)
    try:
        return dns.query.tcp(request, address, port=port, timeout=timeout)
    except (OSError, EOFError, dns.exception.Timeout) as error:
        raise AssertionError(f"{host_port(address, port)} gave no answer: {error!r}") from error


def dig(name, rdtype="A", **server):
    """The sorted values of that type in the answer; [] if there are none."""
    response = query(name, rdtype, **server)
    rcode = dns.rcode.to_text(response.rcode())
    assert rcode in ("NOERROR", "NXDOMAIN"), f"{name} {rdtype}: {rcode}"
    wanted = dns.rdatatype.RdataType.make(rdtype)
    return sorted(
        rdata.to_text() for rrset in response.answer if rrset.rdtype == wanted for rdata in rrset
    )
