"""What the Route 53 stand-in's zones answer over DNS, from inside a VPC or from outside."""

import contextlib
import re
import socketserver
import threading

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.standins.route53_zone import stored_name

_ALIAS_TTL = 60
_LONGEST_CHAIN = 8


class DnsListener:
    def __init__(self, account, view, host, port):
        self._account, self._view = account, view
        self._servers = _bind(host, port)
        self.address = self._servers[0].server_address
        for server in self._servers:
            server.respond = self._respond
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _respond(self, query):
        response = dns.message.make_response(query)
        question = query.question[0]
        name = stored_name(re.sub(r"\\(\d{3})", _to_octal, question.name.to_text()))
        kind = dns.rdatatype.to_text(question.rdtype)
        if zone := self._zone_of(name):
            self._answer(response, zone, name, kind)
        else:
            response.set_rcode(dns.rcode.REFUSED)
        return response

    def _zone_of(self, name):
        """A private zone hides the public ones, with no fallback for names that it lacks."""
        zones = [
            zone
            for zone in list(self._account.zones.values())
            if zone.holds(name) and (self._view == "internal" or not zone.private)
        ]
        return max(zones, key=lambda zone: (zone.private, len(zone.name)), default=None)

    def _answer(self, response, zone, name, kind):
        for cut in reversed(list(_lineage(name, zone))[:-1]):
            if delegation := zone.get(cut, "NS"):
                response.authority.append(_rrset(cut, "NS", delegation.ttl, delegation.values))
                return
        response.flags |= dns.flags.AA
        for _ in range(_LONGEST_CHAIN):
            sets = _match(zone, name)
            found = _routed([s for s in sets or () if s.type in (kind, "CNAME")])
            values = self._values(zone, found) if found else ()
            if not values:
                if sets is None:
                    response.set_rcode(dns.rcode.NXDOMAIN)
                soa = zone.values(zone.name, "SOA")
                response.authority.append(_rrset(zone.name, "SOA", 60, soa))
                return
            ttl = _ALIAS_TTL if found.alias else found.ttl
            response.answer.append(_rrset(name, found.type, ttl, values))
            if found.type == kind or not zone.holds(name := stored_name(values[0])):
                return

    def _values(self, zone, rrset):
        for _ in range(_LONGEST_CHAIN):
            if rrset is None or not rrset.alias:
                break
            if rrset.alias.zone_id != zone.id:
                host = rrset.alias.dns_name.removeprefix("dualstack.").rstrip(".")
                addresses = self._account.load_balancers.get(host, ())
                return [a for a in addresses if (":" in a) == (rrset.type == "AAAA")]
            rrset = zone.get(rrset.alias.dns_name, rrset.type)
        return rrset.values if rrset else ()


def _routed(siblings):
    """The set that answers, with all of them healthy. Of weighted ones, always the heaviest."""
    if siblings and ("MultiValueAnswer", "true") in siblings[0].extras:
        return siblings[0]._replace(values=[value for s in siblings[:8] for value in s.values])
    return max(siblings, key=_preference, default=None)


def _preference(rrset):
    extras = dict(rrset.extras)
    return extras.get("Failover") == "PRIMARY", int(extras.get("Weight", 0))


def _lineage(name, zone):
    while zone.holds(name):
        yield name
        name = name.partition(".")[2]


def _match(zone, name):
    """The sets that answer for a name, a wildcard's included; None if it does not exist."""
    closest = next(n for n in _lineage(name, zone) if zone.sets(n) or zone.has_names_below(n))
    return zone.sets(name) if closest == name else zone.sets("*." + closest) or None


def _rrset(name, kind, ttl, values):
    texts = [_to_decimal(value) for value in values]
    root = dns.name.root
    return dns.rrset.from_text_list(
        _to_decimal(name), ttl, "IN", kind, texts, origin=root, relativize=False
    )


def _to_octal(match):
    return f"\\{int(match[1]):03o}"


def _to_decimal(text):
    return re.sub(r"\\(?:([0-7]{3})|.)", lambda m: f"\\{int(m[1], 8):03}" if m[1] else m[0], text)


class _OverUdp(socketserver.BaseRequestHandler):
    def handle(self):
        wire, sock = self.request
        query = dns.message.from_wire(wire)
        size = query.payload if query.edns >= 0 else 512
        answer = self.server.respond(query).to_wire(max_size=size, prefer_truncation=True)
        sock.sendto(answer, self.client_address)


class _OverTcp(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(EOFError, OSError, dns.exception.DNSException):
            while True:
                query, _ = dns.query.receive_tcp(self.request)
                wire = self.server.respond(query).to_wire(max_size=65535, prepend_length=True)
                self.request.sendall(wire)


class _TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


def _bind(host, port):
    """One port for both transports. A port that is free for TCP may be taken for UDP."""
    while True:
        tcp = _TcpServer((host, port), _OverTcp)
        try:
            return tcp, socketserver.UDPServer(tcp.server_address, _OverUdp)
        except OSError:
            tcp.server_close()
            if port:
                raise
