"""Reading a zone by transfer and single names by queries, and finding out why a key is refused."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from typing import Literal

from dns.rcode import Rcode
from dns.rdataclass import IN
from msgspec import Struct
from msgspec.structs import replace

from protodns.model.names import MAX_NAME, lineage, parent
from protodns.model.records import RecordSet, Zone
from protodns.model.values import RECORD_TYPES
from protodns.providers.errors import Denied, Unavailable
from protodns.providers.rfc2136.connection import Connection, Unsigned
from protodns.providers.rfc2136.wire import AUTHORITY, Reply, Request, probe
from protodns.providers.zonerules import SIGNER_TYPES

_TRANSFER_RIGHTS = "allow-transfer (BIND), acl (Knot) or TSIG-ALLOW-AXFR (PowerDNS)"
UPDATE_RIGHTS = (
    "update-policy or allow-update (BIND), acl (Knot), "
    "or dnsupdate, ALLOW-DNSUPDATE-FROM and TSIG-ALLOW-DNSUPDATE (PowerDNS)"
)
# Names in one update that tests for further types. The longest names still fit one message.
_GROUP = 25
# Each of these extends the deadline, so that `timeout` need not grow with the names or the zone.
_SECONDS_PER_QUESTION = 0.002
_SECONDS_PER_UPDATE = 0.01
_SECONDS_PER_RECORD = 0.0005
_MAX_RECORDS = 2_000_000
# Seconds between full transfers: a rebuilt zone can hold other records under the same serial.
_TRUSTED_FOR = 3600.0
# By name and type.
Sets = dict[tuple[str, str], RecordSet]


def serves_zone(reply: Reply, zone: Zone) -> bool:
    return reply.is_authoritative and _has(_sets_at(zone.name, reply.answer), "SOA")


def missing_zone(connection: Connection, zone: Zone, answer: str) -> Denied:
    return Denied(
        f"{connection.server} answered {answer} for {zone.name}, but not as a server of that "
        "zone; create the zone or correct 'zones', and check that its view and allow-query "
        f"admit {connection.signer}"
    )


def diagnose(used: Connection, zone: Zone, refusal: Unsigned, *, writing: bool) -> Denied:
    """It asks on a new connection, since PowerDNS closes the one on which it has refused."""
    server, signer = used.server, used.signer
    try:
        with closing(Connection(server, used.key, used.deadline, used.settings)) as connection:
            reply = connection.ask(Request(zone.name, "SOA"))
    except Unsigned as error:
        if error.answer == "BADKEY":
            return Denied(
                f"{server} does not know {signer} (BADKEY); give it a key of that name and "
                f"algorithm, or correct ours. On Knot, an acl of {zone.name} must also admit "
                "the key from this host"
            )
        if error.answer == "NOTAUTH":
            return Denied(
                f"{server} cannot verify {signer} (NOTAUTH): it has another secret or algorithm "
                "for it or no such key, or the clocks are over 5 minutes apart; "
                "copy the server's key to protodns"
            )
        return missing_zone(used, zone, error.answer)
    except Denied as error:
        return error
    except Unavailable:
        return Denied(f"{refusal} to {signer} for {zone.name}; its log says why")
    if not serves_zone(reply, zone):
        return missing_zone(used, zone, reply.rcode.name)
    action, rights = ("an update", UPDATE_RIGHTS) if writing else ("a transfer", _TRANSFER_RIGHTS)
    return Denied(
        f"{refusal} to {action} of {zone.name}, though it knows the zone and {signer}; "
        f"allow that in {rights}"
    )


class Mirror(Struct, frozen=True):
    """A cached copy of a zone. It is valid for one server and key, since views may differ."""

    source: tuple[str, str]
    copied_at: float
    sets: Sets
    # A write has met a conflict. Unless the server has differences, the copy is what is wrong.
    is_doubted: bool = False


def mirror_zone(connection: Connection, zone: Zone, known: Mirror | None) -> Mirror:
    """By IXFR if the server has differences that apply to the known copy, and else by AXFR."""
    source, now = (str(connection.server), connection.signer), time.monotonic()
    parts = []
    if known and known.source == source and now - known.copied_at < _TRUSTED_FOR:
        parts = _transfer(connection, zone, known.sets[zone.name, "SOA"])
        is_current = len(parts) == 1 and not known.is_doubted
        if (is_current or len(parts) > 2) and (sets := _patched(known.sets, parts)):
            return Mirror(source, known.copied_at, sets)
    if len(parts) != 2:
        parts = _transfer(connection, zone, None)
    return Mirror(source, now, _merge({}, parts[0]))


def _transfer(connection: Connection, zone: Zone, since: RecordSet | None) -> list[list[RecordSet]]:
    """The records of a transfer, in parts that each begin with an SOA. Empty if IXFR is refused.

    The current SOA begins the first part and is the last. A whole zone is in the first. Differences
    come between the two, as pairs of deletions and additions.
    """

    def broken(cause: str) -> Unavailable:
        return Unavailable(
            f"the transfer of {zone.name} from {connection.server} {cause}; "
            "check in the server's log that the zone is loaded"
        )

    request = Request(zone.name, "IXFR" if since else "AXFR")
    if since:
        request.add(AUTHORITY, zone.name, "SOA", IN, since.values[0])
    parts: list[list[RecordSet]] = []
    count = 0
    for message in connection.transfer(request):
        if message.rcode != Rcode.NOERROR or not message.answer:
            if since and not parts:
                break
            if parts or message.rcode in (Rcode.SERVFAIL, Rcode.NOERROR):
                raise broken(f"failed with {message.rcode.name}")
            raise _refused_transfer(connection, zone, message.rcode)
        for record in message.answer:
            if record.type == "SOA" and record.name == zone.name:
                parts.append([])
            elif not parts:
                raise broken("does not begin with the zone's SOA")
            if record.type not in SIGNER_TYPES:
                parts[-1].append(record)
        if (count := count + len(message.answer)) > _MAX_RECORDS:
            raise Denied(f"{zone.name} has over {_MAX_RECORDS:,} records; split the zone")
        connection.deadline += len(message.answer) * _SECONDS_PER_RECORD
        soa, is_whole_zone = parts[0][0], since is None or len(parts[0]) > 1
        if is_whole_zone and any(part[0].values != soa.values for part in parts):
            raise broken("ends with another SOA than it began with")
        # A server that has nothing newer sends only its SOA.
        is_unchanged = since and count == 1 and not _is_newer(soa, since)
        if is_unchanged or (len(parts) % 2 == 0 and parts[-1][0].values == soa.values):
            connection.require_signature(message)
            break
    return parts


def _refused_transfer(connection: Connection, zone: Zone, rcode: Rcode) -> Denied:
    fix = f"add {connection.signer} to the zone's {_TRANSFER_RIGHTS}"
    if rcode == Rcode.NOTAUTH:
        # Only BIND signs this answer, and it means a missing zone by it.
        missing = f"create the zone in the view for {connection.signer}, or correct 'zones'"
        fix = missing if connection.key else f"{fix}; or {missing}"
    return Denied(f"{connection.server} answered {rcode.name} to a transfer of {zone.name}; {fix}")


def _patched(known: Sets, parts: list[list[RecordSet]]) -> Sets | None:
    """None unless the differences lead from these very sets to the current SOA."""
    sets, soa = dict(known), parts[0][0]
    for deletions, additions in zip(parts[1::2], parts[2::2], strict=False):
        for record in deletions:
            earlier = sets.pop((record.name, record.type), None)
            if earlier is None or record.values[0] not in earlier.values:
                return None
            if rest := tuple(value for value in earlier.values if value not in record.values):
                sets[record.name, record.type] = replace(earlier, values=rest)
        _merge(sets, additions)
    return sets if sets[soa.name, "SOA"].values == soa.values else None


def _is_newer(soa: RecordSet, other: RecordSet) -> bool:
    serial, other_serial = (int(record.values[0].split(" ")[-5]) for record in (soa, other))
    return 0 < (serial - other_serial) % 2**32 < 2**31


def _merge(sets: Sets, records: Iterable[RecordSet]) -> Sets:
    for record in records:
        if earlier := sets.get(key := (record.name, record.type)):
            record = replace(record, values=tuple(sorted({*earlier.values, *record.values})))
        sets[key] = record
    return sets


class Lookup:
    """Reads names into `found`. Those that only a zone transfer can show go into `hidden`.

    Answers can differ from what is stored: wildcards add records, and delegations and DNAMEs hide
    them. Such cases are checked with the prerequisites of an empty update.
    """

    def __init__(self, connection: Connection, zone: Zone, names: Collection[str]) -> None:
        self._connection = connection
        self._zone = zone
        self.hidden: set[str] = set()
        self.found: dict[str, list[RecordSet]] = {}
        # Where the zone's own records are not served: at or below a delegation or a DNAME, or
        # where the server fails.
        self._covered: set[str] = set()
        self._query(sorted(set(names)))
        self._confirm(self._maybe_from_wildcards())

    def _query(self, names: Sequence[str]) -> None:
        any_gives = self._what_any_gives()
        if any_gives == "nothing":
            self._collect(self._unseen(names))
            return
        answered = self._collect([(name, "ANY") for name in names])
        if any_gives == "one":
            # Nothing stands beside a CNAME.
            more = [name for name in answered if not _has(self.found.get(name, ()), "CNAME")]
            self._collect(self._other_types(more))

    def _collect(self, questions: Sequence[tuple[str, str]]) -> list[str]:
        """Add the answers to `found`. Returns the names for which the zone had one."""
        answered, unclear = [], []
        for (name, kind), reply in zip(questions, self._ask(questions), strict=True):
            if kind == "ANY" and _lost_in_chain(reply):
                unclear.append(name)
            elif self._is_from_zone(name, reply):
                self._add(_sets_at(name, reply.answer))  # not the targets of a CNAME
                answered += [name] if reply.answer else []
            else:
                self._covered.add(name)
                referral = [] if reply.is_authoritative else reply.authority
                self.found[name] = [r for r in _sets_at(name, referral) if r.type == "NS"]
        if unclear:
            self._collect([(name, "CNAME") for name in unclear])
            self._covered.update(name for name in unclear if name not in self.found)
        return answered

    def _add(self, records: Iterable[RecordSet]) -> None:
        for record in records:
            # A CNAME and another type are two moments of a name that is changing. Keep the later.
            earlier = self.found.get(record.name, []) if record.type != "CNAME" else []
            kept = [other for other in earlier if other.type not in (record.type, "CNAME")]
            self.found[record.name] = [*kept, record]

    def _other_types(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """The questions that remain for names of which one set is known."""
        if len(names) < _GROUP:
            return self._unseen(names)
        self._collect([(name, "AAAA") for name in names if _has(self.found.get(name, ()), "A")])
        # Most names hold no more, and one update that changes nothing proves that for a group.
        questions = []
        for start in range(0, len(names), _GROUP):
            unseen = self._unseen(names[start : start + _GROUP])
            if self._test([probe(self._zone, absent=unseen)]) != [Rcode.NOERROR]:
                questions += unseen
        return questions

    def _unseen(self, names: Iterable[str]) -> list[tuple[str, str]]:
        return [
            (name, kind)
            for name in names
            for kind in sorted(RECORD_TYPES - {r.type for r in self.found.get(name, ())})
        ]

    def _what_any_gives(self) -> Literal["all", "one", "nothing"]:
        """Many servers answer ANY with one set (RFC 8482). Test at the apex, which has two."""
        apex, connection = self._zone.name, self._connection
        soa, everything = self._ask([(apex, "SOA"), (apex, "ANY")])
        if soa.rcode == Rcode.SERVFAIL:
            raise Unavailable(
                f"{connection.server} answered SERVFAIL for {apex}; "
                "check in its log that the zone is loaded"
            )
        if not serves_zone(soa, self._zone):
            raise missing_zone(connection, self._zone, soa.rcode.name)
        # Others make up an HINFO record, whatever the name holds.
        types = {record.type for record in everything.answer} - {"HINFO"}
        return "all" if types >= {"SOA", "NS"} else "one" if types else "nothing"

    def _is_from_zone(self, name: str, reply: Reply) -> bool:
        if reply.rcode == Rcode.SERVFAIL:  # The apex was served, so it is this name's fault.
            return False
        # YXDOMAIN: a DNAME would make the name too long.
        if reply.rcode not in (Rcode.NOERROR, Rcode.NXDOMAIN, Rcode.YXDOMAIN):
            raise Unavailable(
                f"{self._connection.server} answered {reply.rcode.name} for "
                f"{name}; check the server's log"
            )
        if not reply.is_authoritative:
            return False
        if name == self._zone.name:
            return True
        if not reply.answer:
            return not self._names_other_zone(reply)
        owners = [(record.name, record.type) for record in reply.answer]
        below_dname = any(kind == "DNAME" and name.endswith(f".{at}") for at, kind in owners)
        return not below_dname and (name, "SOA") not in owners

    def _maybe_from_wildcards(self) -> set[str]:
        """The names whose answers may come from a wildcard.

        Such a wildcard would also match `*.<name>`, so NXDOMAIN for that proves the name real.
        """
        doubtful = self.found.keys() - self._covered - {self._zone.name}
        unasked = {name for name in doubtful if len(name) + 2 <= MAX_NAME}
        while unasked:
            # If a name exists so do its ancestors, so only the deepest need a query.
            names = sorted(unasked - {above for name in unasked for above in lineage(parent(name))})
            replies = self._ask([(f"*.{name}", "CNAME") for name in names])
            for name, reply in zip(names, replies, strict=True):
                if self._names_other_zone(reply):  # The same server holds a child zone.
                    doubtful.discard(name)
                    self._covered.add(name)
                    del self.found[name]
                elif reply.rcode == Rcode.NXDOMAIN and not reply.answer:
                    doubtful.difference_update(lineage(name))
            unasked = (unasked & doubtful).difference(names)
        return doubtful

    def _confirm(self, doubtful: set[str]) -> None:
        names = sorted(doubtful | self._covered)
        probes = [
            self._holds_only(name, [] if name in doubtful else self.found.get(name, []))
            for name in names
        ]
        for name, rcode in zip(names, self._test(probes), strict=True):
            if name in doubtful and rcode == Rcode.NOERROR:
                del self.found[name]
            elif rcode != (Rcode.YXDOMAIN if name in doubtful else Rcode.NOERROR):
                self.found.pop(name, None)
                self.hidden.add(name)

    def _test(self, probes: Sequence[Request]) -> list[Rcode]:
        """The answers to updates that change nothing. A key that may only read gets REFUSED."""
        self._connection.deadline += len(probes) * _SECONDS_PER_UPDATE
        try:
            # The first goes alone, so that a refusal leaves no answers waiting on the connection.
            replies = self._connection.ask_all(probes[:1])
        except Unsigned:
            return [Rcode.REFUSED] * len(probes)
        return [reply.rcode for reply in replies + self._connection.ask_all(probes[1:])]

    def _holds_only(self, name: str, delegation: list[RecordSet]) -> Request:
        kinds = sorted(RECORD_TYPES - {"NS"}) if delegation else ["ANY"]
        return probe(self._zone, delegation[:1], [(name, kind) for kind in kinds])

    def _names_other_zone(self, reply: Reply) -> bool:
        return any(r.type == "SOA" and r.name != self._zone.name for r in reply.authority)

    def _ask(self, questions: Sequence[tuple[str, str]]) -> list[Reply]:
        self._connection.deadline += len(questions) * _SECONDS_PER_QUESTION
        return self._connection.ask_all([Request(name, kind) for name, kind in questions])


def _lost_in_chain(reply: Reply) -> bool:
    """PowerDNS follows a CNAME even for ANY, into a loop or a delegation."""
    is_referred = bool(reply.answer) and not reply.is_authoritative
    return is_referred or reply.rcode == Rcode.SERVFAIL


def _sets_at(name: str, section: Iterable[RecordSet]) -> list[RecordSet]:
    records = (r for r in section if r.name == name and r.type not in SIGNER_TYPES)
    return list(_merge({}, records).values())


def _has(records: Iterable[RecordSet], record_type: str) -> bool:
    return any(record.type == record_type for record in records)
