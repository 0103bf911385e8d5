"""A hosted zone of the Route 53 stand-in, and the rules that a change batch must pass.

Names and values are in Route 53's spelling, with octal escapes. Nothing here comes from protodns.
"""

import bisect
import re
import socket
import threading
import time
from typing import NamedTuple

from tests.standins.route53_routing import shares_ttl, sibling_fault

TYPES = {"A", "AAAA", "CAA", "CNAME", "DS", "HTTPS", "MX", "NAPTR", "NS", "PTR", "SOA", "SPF"}
TYPES |= {"SRV", "SSHFP", "SVCB", "TLSA", "TXT"}

_ALIAS_ZONES = {
    ".us-east-1.elb.amazonaws.com.": "Z35SXDOTRQ7X7K",
    ".elb.us-east-1.amazonaws.com.": "Z26RNL4JYFTOTI",
    ".cloudfront.net.": "Z2FDTNDATAQYW2",
    ".awsglobalaccelerator.com.": "Z2BJ6XQ5FK7U4H",
}
_PLAIN_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+")
_NAME_CHAR = re.compile(r"\\[0-3][0-7]{2}|\\.|.", re.DOTALL)
_STRING = r'(?>"[ !#-\[\]-~]{0,255}"|"(?:[ !#-\[\]-~]|\\[0-3][0-7]{2}|\\[^0-9]){0,255}")'
_HOST = r"(?:\.|(?:[^\s.]{1,63}\.)*[^\s.]{1,63}\.?)"
_VALUES = {
    "TXT": re.compile(rf"{_STRING}(?: +{_STRING})*"),
    "CAA": re.compile(rf"\d{{1,3}} \w+ {_STRING}"),
    "MX": re.compile(rf"\d{{1,5}} +{_HOST}"),
    "SRV": re.compile(rf"(?:\d{{1,5}} +){{3}}{_HOST}"),
    **dict.fromkeys(("CNAME", "NS", "PTR"), re.compile(_HOST)),
}


class ApiError(Exception):
    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


class Alias(NamedTuple):
    dns_name: str
    zone_id: str
    evaluate_health: bool = False


class RRSet(NamedTuple):
    name: str
    type: str
    ttl: int | None
    values: tuple[str, ...]
    alias: Alias | None = None
    set_id: str = ""
    extras: tuple[tuple[str, str], ...] = ()  # tag and inner XML, such as ("Weight", "10")

    def __str__(self):
        set_id = f", set-identifier='{self.set_id}'" if self.set_id else ""
        return f"[name='{self.name}', type='{self.type}'{set_id}]"

    def matches(self, other):
        return self._replace(values=sorted(self.values)) == other._replace(
            values=sorted(other.values)
        )


def stored_name(text):
    """Lower case, a final dot, and an octal escape for each character outside `a-z0-9-_`."""
    name = text.lower() if text.endswith(".") else text.lower() + "."
    if len(name) <= 254 and _PLAIN_NAME.fullmatch(name):
        return name
    labels = [[]]
    for token in _NAME_CHAR.findall(name):
        if token == ".":
            labels.append([])
            continue
        char = (chr(int(token[1:], 8)) if len(token) == 4 else token[-1]).lower()
        if len(token) < 4 and not "!" <= char <= "~":
            raise _bad_name("UnsupportedCharacter (Value contains unsupported characters)", text)
        labels[-1].append(char if re.fullmatch("[a-z0-9_-]", char) else f"\\{ord(char):03o}")
    labels.pop()
    if not all(labels):
        raise _bad_name("DomainLabelEmpty (Domain label is empty)", text)
    if max(map(len, labels)) > 63:
        raise _bad_name("DomainLabelTooLong (Domain label is too long)", text)
    if sum(len(label) + 1 for label in labels) > 254:
        raise _bad_name("DomainNameTooLong (Domain name is too long)", text)
    return "".join("".join(label) + "." for label in labels)


def _bad_name(problem, text):
    return ApiError("InvalidChangeBatch", f"[FATAL problem: {problem} encountered with '{text}']")


def _position(name):
    return ".".join(reversed(name[:-1].split("."))) + "."


class HostedZone:
    """`put`, `remove`, `get`, `values` and `sets` bypass the API, its rules and its log."""

    def __init__(self, zone_id, name, private):
        self.id, self.name, self.private = zone_id, stored_name(name), private
        self.quota = 10_000
        self.tags = {}
        # A weighted set with another TTL than its siblings: AWS's guide says that they all get it,
        # and users report a refusal.
        self.spreads_ttl = False
        self.written_at = {}  # name: time.time() of the last batch that touched it
        self._lock = threading.RLock()
        self._by_name = {}  # name: {(type, set id): RRSet}
        self._listing = []  # (position, type, set id, name), sorted
        self._unlisted = []  # (name, key) of new sets, which a bulk write need not sort
        self.put(name, "NS", 172800, ["ns-1.awsdns.invalid.", "ns-2.awsdns.invalid."])
        self.put(name, "SOA", 900, ["ns-1.awsdns.invalid. hostmaster.invalid. 1 7200 900 9600 60"])

    def __len__(self):
        return len(self._listing) + len(self._unlisted)

    def holds(self, name):
        return name == self.name or name.endswith("." + self.name)

    def put(self, name, kind, ttl=None, values=(), *, alias=None, set_id="", **extras):
        """Such as `put(name, "A", 60, ["192.0.2.1"], set_id="blue", Weight=10)`."""
        inner = tuple(sorted((tag, str(value)) for tag, value in extras.items()))
        rrset = RRSet(stored_name(name), kind, ttl, tuple(values), alias, set_id, inner)
        with self._lock:
            self._store(rrset.name, {**self._at(rrset.name), (kind, set_id): rrset})

    def remove(self, name, kind, set_id=""):
        name = stored_name(name)
        with self._lock:
            self._store(name, {k: v for k, v in self._at(name).items() if k != (kind, set_id)})

    def get(self, name, kind, set_id=""):
        return self._at(stored_name(name)).get((kind, set_id))

    def values(self, name, kind):
        """Sorted; empty if there is no such set."""
        rrset = self.get(name, kind)
        return sorted(rrset.values) if rrset else []

    def sets(self, name=None):
        """Those at one name, or all in the order of a listing."""
        if name:
            return list(self._at(stored_name(name)).values())
        return self.page("", "", "", len(self))

    def has_names_below(self, name):
        position = _position(name)
        with self._lock:
            start = bisect.bisect_left(self._order, (position + "\0",))
            return any(entry[0].startswith(position) for entry in self._order[start : start + 1])

    def page(self, name, kind, set_id, size):
        with self._lock:
            start = bisect.bisect_left(self._order, (_position(name), kind, set_id)) if name else 0
            return [self._by_name[n][t, i] for _, t, i, n in self._order[start : start + size]]

    def apply(self, changes, rejected_names):
        """Apply (action, RRSet) pairs in order: all of them, or none and raise every fault."""
        _check_size(changes)
        with self._lock:
            draft, deleted, faults = {}, set(), []
            for action, rrset in changes:
                if rrset.name not in draft:
                    draft[rrset.name] = dict(self._at(rrset.name))
                if rrset.name in rejected_names:
                    faults.append(f"Tried to change resource record set {rrset} but it is refused")
                elif action == "DELETE":
                    faults.append(_delete(rrset, draft[rrset.name], deleted))
                else:
                    faults.append(self._fault(rrset) or self._create(action, rrset, draft))
            apex = draft.get(self.name, self._at(self.name))
            if ("SOA", "") not in apex or ("NS", "") not in apex:
                faults.append("A HostedZone must contain an SOA and an NS record for itself")
            if any(faults):
                raise ApiError("InvalidChangeBatch", f"[{', '.join(filter(None, faults))}]")
            if len(self) + len(changes) > self.quota and self._outgrows_quota(draft):
                raise ApiError(
                    "InvalidChangeBatch", f"[Limits Exceeded: MAX_RRSETS_BY_ZONE ({self.quota})]"
                )
            for name, sets in draft.items():
                self._store(name, sets)
            self.written_at.update(dict.fromkeys(draft, time.time()))

    def _outgrows_quota(self, draft):
        growth = sum(len(sets) - len(self._at(name)) for name, sets in draft.items())
        return growth > 0 and len(self) + growth > self.quota

    def _at(self, name):
        return self._by_name.get(name, {})

    @property
    def _order(self):
        if self._unlisted:
            self._listing += [(_position(name), *key, name) for name, key in self._unlisted]
            self._listing.sort()
            self._unlisted.clear()
        return self._listing

    def _store(self, name, sets):
        before = self._at(name)
        for key in before:
            if key not in sets:
                del self._order[bisect.bisect_left(self._order, (_position(name), *key, name))]
        for key in sets:
            if key not in before:
                self._unlisted.append((name, key))
        if sets:
            self._by_name[name] = sets
        else:
            self._by_name.pop(name, None)

    def _create(self, action, rrset, draft):
        sets, key = draft[rrset.name], (rrset.type, rrset.set_id)
        if action == "CREATE" and key in sets:
            return f"Tried to create resource record set {rrset} but it already exists"
        for kind, set_id in sets:
            cname_clash = kind != rrset.type and "CNAME" in (kind, rrset.type)
            if cname_clash or (kind == rrset.type and bool(set_id) != bool(rrset.set_id)):
                return (
                    f"RRSet of type {rrset.type} with DNS name {rrset.name} is not permitted as it "
                    f"conflicts with other records with the same DNS name in zone {self.name}"
                )
        if rrset.set_id and (why := self._join_siblings(rrset, sets)):
            return f"Tried to create resource record set {rrset} but {why}"
        if rrset.alias and (why := self._alias_fault(rrset, draft)):
            return (
                f"Tried to create an alias that targets {rrset.alias.dns_name}, "
                f"type {rrset.type} in zone {rrset.alias.zone_id}, but {why}"
            )
        sets[key] = rrset
        return None

    def _join_siblings(self, rrset, sets):
        siblings = [s for s in sets.values() if s.type == rrset.type and s.set_id != rrset.set_id]
        for other in filter(shares_ttl, siblings if shares_ttl(rrset) else ()):
            if other.ttl != rrset.ttl and not self.spreads_ttl:
                return "weighted sets of one name and type must have the same TTL"
            sets[other.type, other.set_id] = other._replace(ttl=rrset.ttl)
        return sibling_fault(rrset, siblings)

    def _alias_fault(self, rrset, draft):
        target, zone_id, _ = rrset.alias
        if self.private and target.endswith(".cloudfront.net."):
            return "a private zone cannot route traffic to CloudFront"
        if zone_id == self.id:
            there = draft.get(target, self._at(target))
            found = target != rrset.name and any(kind == rrset.type for kind, _ in there)
            return None if found else "that target was not found"
        if any(target.endswith(end) and zone_id != right for end, right in _ALIAS_ZONES.items()):
            return "the alias target name does not lie within the target zone"
        return None

    def _fault(self, rrset):
        name, kind, values = rrset.name, rrset.type, rrset.values
        if not self.holds(name):
            return f"RRSet with DNS name {name} is not permitted in zone {self.name}"
        if kind == "CNAME" and name == self.name:
            return f"RRSet of type CNAME with DNS name {name} is not permitted at apex in zone"
        if kind == "NS" and name.startswith("\\052."):
            return f"RRSet of type NS with DNS name {name} is not permitted as a wildcard"
        if len(values) > (1 if kind == "CNAME" else 400):
            return f"RRSet of type {kind} with DNS name {name} holds too many resource records"
        if len(set(values)) < len(values):
            return f"Duplicate Resource Record in {rrset}"
        for value in values:
            if not _is_valid(kind, value):
                return (
                    f"Invalid Resource Record: 'FATAL problem: Invalid{kind}RRDATA "
                    f"(Value is not valid) encountered with '{value}''"
                )
        return None


def _delete(rrset, sets, deleted):
    key = (rrset.type, rrset.set_id)
    if (rrset.name, key) in deleted:
        return f"The request contains an invalid set of changes for a resource record set {rrset}"
    deleted.add((rrset.name, key))
    # Taken out either way, so that the CREATE which follows adds no fault of its own.
    current = sets.pop(key, None)
    if current is None:
        return f"Tried to delete resource record set {rrset} but it was not found"
    if not current.matches(rrset):
        return (
            f"Tried to delete resource record set {rrset} "
            "but the values provided do not match the current values"
        )
    return None


def _check_size(changes):
    values = characters = 0
    for action, rrset in changes:
        weight = 2 if action == "UPSERT" else 1
        values += weight * (len(rrset.values) or 1)
        characters += weight * sum(map(len, rrset.values))
    if values > 1000:
        raise ApiError("InvalidChangeBatch", "[Number of records limit of 1000 exceeded.]")
    if characters > 32_000:
        raise ApiError("InvalidChangeBatch", "[RDATA character limit of 32000 exceeded.]")


def _is_valid(kind, value):
    if kind in ("A", "AAAA"):
        try:
            return bool(socket.inet_pton(socket.AF_INET if kind == "A" else socket.AF_INET6, value))
        except OSError:
            return False
    return kind not in _VALUES or bool(_VALUES[kind].fullmatch(value))
