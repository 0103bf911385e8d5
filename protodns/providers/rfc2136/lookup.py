"""Reads the records at given names with queries instead of a zone transfer.

Answers can differ from what is stored: wildcards add records, and delegations and DNAMEs hide them.
Such cases are checked with the prerequisites of an empty update.
"""

from collections.abc import Collection, Iterable, Sequence

import dns.flags
import dns.message
import dns.rcode
from dns.message import Message
from dns.rcode import Rcode
from dns.rrset import RRset
from dns.update import UpdateMessage

from protodns.model.names import MAX_NAME, lineage, parent
from protodns.model.records import RecordSet, Zone
from protodns.model.values import RECORD_TYPES
from protodns.providers.errors import Denied, Unavailable
from protodns.providers.rdata import canonical_name, canonical_rdata, to_name
from protodns.providers.rfc2136.connection import Connection
from protodns.providers.rfc2136.messages import require_set
from protodns.providers.zonerules import SIGNER_TYPES


class Lookup:
    """Reads names into `found`. Those that only a zone transfer can show go into `hidden`."""

    def __init__(self, connection: Connection, zone: Zone, names: Collection[str]) -> None:
        self._connection = connection
        self._zone = zone
        self.hidden: set[str] = set()
        self.found: dict[str, list[RecordSet]] = {}
        # At or below a delegation or a DNAME, where the zone's own records are not served.
        self._covered: set[str] = set()
        self._query(sorted(set(names)))
        self._confirm(self._maybe_from_wildcards())

    def _query(self, names: Sequence[str]) -> None:
        types = ["ANY"] if self._answers_any_in_full() else sorted(RECORD_TYPES)
        questions = [(name, kind) for name in names for kind in types]
        sets: dict[tuple[str, str], RecordSet] = {}
        for (name, _), reply in zip(questions, self._ask(questions), strict=True):
            if self._is_from_zone(name, reply):
                records = _sets_at(name, reply.answer)  # not the targets of a CNAME
            else:
                self._covered.add(name)
                referral = [] if reply.flags & dns.flags.AA else reply.authority
                records = [record for record in _sets_at(name, referral) if record.type == "NS"]
            sets |= {(name, record.type): record for record in records}
        for record in sets.values():
            self.found.setdefault(record.name, []).append(record)

    def _answers_any_in_full(self) -> bool:
        """Many servers answer ANY with one set (RFC 8482). Test at the apex, which has two."""
        apex = self._zone.name
        soa, everything = self._ask([(apex, "SOA"), (apex, "ANY")])
        said = f"{self._connection.server} answered {dns.rcode.to_text(soa.rcode())} for {apex}"
        if soa.rcode() == Rcode.SERVFAIL:
            raise Unavailable(f"{said}; check in its log that the zone is loaded")
        if not (soa.flags & dns.flags.AA and _has(_sets_at(apex, soa.answer), "SOA")):
            raise Denied(
                f"{said}, but not as a server of that zone; create the zone or correct 'zones', "
                f"and check that its view and allow-query admit {self._connection.signer}"
            )
        at_apex = _sets_at(apex, everything.answer)
        return _has(at_apex, "SOA") and _has(at_apex, "NS")

    def _is_from_zone(self, name: str, reply: Message) -> bool:
        # YXDOMAIN: a DNAME would make the name too long.
        if reply.rcode() not in (Rcode.NOERROR, Rcode.NXDOMAIN, Rcode.YXDOMAIN):
            raise Unavailable(
                f"{self._connection.server} answered {dns.rcode.to_text(reply.rcode())} for "
                f"{name}; check the server's log"
            )
        if not reply.flags & dns.flags.AA:
            return False
        if name == self._zone.name:
            return True
        if not reply.answer:
            return not self._names_other_zone(reply)
        owners = [(canonical_name(rrset.name), rrset.rdtype.name) for rrset in reply.answer]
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
                elif reply.rcode() == Rcode.NXDOMAIN and not reply.answer:
                    doubtful.difference_update(lineage(name))
            unasked = (unasked & doubtful).difference(names)
        return doubtful

    def _confirm(self, doubtful: set[str]) -> None:
        """Check unsure names by updates with only prerequisites, which test the stored zone."""
        names = sorted(doubtful | self._covered)
        probes = [
            self._holds_only(name, [] if name in doubtful else self.found.get(name, []))
            for name in names
        ]
        for name, reply in zip(names, self._connection.ask_all(probes), strict=True):
            if name in doubtful and reply.rcode() == Rcode.NOERROR:
                del self.found[name]
            elif reply.rcode() != (Rcode.YXDOMAIN if name in doubtful else Rcode.NOERROR):
                self.found.pop(name, None)
                self.hidden.add(name)

    def _holds_only(self, name: str, delegation: list[RecordSet]) -> UpdateMessage:
        probe = UpdateMessage(self._zone.name)
        if delegation:
            require_set(probe, delegation[0])
            for record_type in sorted(RECORD_TYPES - {"NS"}):
                probe.absent(to_name(name), record_type)
        else:
            probe.absent(to_name(name))
        return probe

    def _names_other_zone(self, reply: Message) -> bool:
        return any(
            rrset.rdtype.name == "SOA" and canonical_name(rrset.name) != self._zone.name
            for rrset in reply.authority
        )

    def _ask(self, questions: Iterable[tuple[str, str]]) -> list[Message]:
        return self._connection.ask_all(
            [dns.message.make_query(to_name(name), kind, flags=0) for name, kind in questions]
        )


def _sets_at(name: str, section: Iterable[RRset]) -> list[RecordSet]:
    sets = []
    for rrset in section:
        if rrset and canonical_name(rrset.name) == name:
            types, values = zip(*map(canonical_rdata, rrset), strict=True)
            if types[0] not in SIGNER_TYPES:
                sets.append(RecordSet(name, types[0], rrset.ttl, tuple(sorted(set(values)))))
    return sets


def _has(records: Iterable[RecordSet], record_type: str) -> bool:
    return any(record.type == record_type for record in records)
