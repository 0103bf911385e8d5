"""Route 53's XML, read and written without botocore. `rawxml` says what that saves."""

import sys
from collections.abc import Iterator, Sequence
from html import escape
from operator import attrgetter
from xml.etree.ElementTree import Element, ParseError, fromstring

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.records import Change, Properties, RecordSet, Zone
from protodns.model.routing import EVALUATE_HEALTH, policy_of, routing_only
from protodns.providers.errors import Rejected, Unavailable
from protodns.providers.route53.aliases import (
    AliasTarget,
    alias_target,
    evaluates_by_default,
    plain_host,
)
from protodns.providers.route53.canonical import read_name, read_value, write_name, write_value
from protodns.providers.route53.policies import around_data, read_policy

_NAMESPACE = "https://route53.amazonaws.com/doc/2013-04-01/"
_NS = f"{{{_NAMESPACE}}}"
_NAME, _TYPE, _TTL = _NS + "Name", _NS + "Type", _NS + "TTL"
_IDENTIFIER = _NS + "SetIdentifier"
_RECORDS, _VALUE, _ALIAS = _NS + "ResourceRecords", _NS + "Value", _NS + "AliasTarget"
_PLAIN = frozenset({_NAME, _TYPE, _IDENTIFIER, _TTL, _RECORDS, _ALIAS})


class Cursor(Struct, frozen=True):
    """Where a listing starts. The name is in canonical form."""

    name: str
    type: str = ""
    identifier: str = ""


class ListedZone(Struct, frozen=True):
    id: str
    name: str
    private: bool


class StoredForm(Struct, frozen=True, gc=False):
    """The `native` of a set that Route 53 stores in another form than we would write.

    A DELETE must quote that form. It applies only while the set's values equal `reads_as`.
    """

    reads_as: tuple[str, ...]
    stored: tuple[str, ...] | AliasTarget


def parse(body: bytes, operation: str) -> Element:
    try:
        root = fromstring(body)
    except ParseError:
        raise _malformed() from None
    if root.tag != f"{_NS}{operation}Response":
        raise _malformed()
    return root


def read_zones(root: Element) -> tuple[list[ListedZone], str]:
    """A page of zones, and the marker of the next one if there is one."""
    zones = [
        ListedZone(
            _text(element, "Id").rpartition("/")[2],
            read_name(_text(element, "Name")),
            private=element.findtext(f"{_NS}Config/{_NS}PrivateZone") == "true",
        )
        for element in root.iter(_NS + "HostedZone")
    ]
    return zones, _text(root, "NextMarker") if _is_truncated(root) else ""


def read_tags(root: Element) -> dict[str, dict[str, str]]:
    """Each zone's tags, by its id."""
    return {
        _text(element, "ResourceId"): {
            _text(tag, "Key"): tag.findtext(_NS + "Value", "") for tag in element.iter(_NS + "Tag")
        }
        for element in root.iter(_NS + "ResourceTagSet")
    }


def read_page(
    root: Element, zone: Zone, *, simple_health_checks: bool = False
) -> tuple[list[RecordSet], Cursor | None]:
    elements = root.iter(_NS + "ResourceRecordSet")
    records = [_read_set(element, zone, simple_health_checks) for element in elements]
    if not _is_truncated(root):
        return records, None
    return records, Cursor(
        read_name(_text(root, "NextRecordName")),
        _text(root, "NextRecordType"),
        root.findtext(_NS + "NextRecordIdentifier", ""),
    )


def _read_set(element: Element, zone: Zone, simple_health_checks: bool) -> RecordSet:
    name, kind = element.findtext(_NAME), element.findtext(_TYPE)
    if not name or not kind:
        raise _malformed()
    name, kind = read_name(name), sys.intern(kind)
    identifier = element.findtext(_IDENTIFIER, "")
    alias, has_values = element.find(_ALIAS), element.find(_RECORDS) is not None
    properties: Properties = ()
    routed = False
    if len(element) != 4 or alias is not None or not has_values:
        policy = read_policy(child for child in element if child.tag not in _PLAIN)
        if identifier:
            routed = not policy_of(policy or ())
        else:
            routed = policy is None or (bool(policy) and not simple_health_checks)
        routed |= alias is None and not has_values
        properties = policy if policy and not routed else ()
    if alias is not None:
        target = AliasTarget(
            read_name(_text(alias, "DNSName")),
            _text(alias, "HostedZoneId"),
            alias.findtext(_NS + "EvaluateTargetHealth") == "true",
        )
        found = RecordSet(name, kind, 0, (), True, routed, None, identifier, properties)
        return as_alias(zone, found, kind, target)
    ttl = element.findtext(_TTL, "0")
    if not ttl.isdecimal():
        raise _malformed()
    stored = [value.text or "" for value in element.iter(_VALUE)]
    values = [read_value(kind, value) for value in stored]
    ours = tuple(values if len(values) == 1 else sorted(set(values)))
    usual = len(ours) == len(stored) and stored == [write_value(value) for value in values]
    native = None if usual else StoredForm(ours, tuple(stored))
    return RecordSet(name, kind, int(ttl), ours, False, routed, native, identifier, properties)


def as_alias(zone: Zone, record: RecordSet, kind: str, target: AliasTarget) -> RecordSet:
    """An alias with this set's name and policy. Only an unusual health setting is a property."""
    host = plain_host(target.host)
    native = None if target == alias_target(zone, host) else StoredForm((host,), target)
    properties = record.properties and routing_only(record.properties)
    if target.evaluate_health != evaluates_by_default(target.zone_id):
        health = EVALUATE_HEALTH, str(target.evaluate_health).lower()
        properties = tuple(sorted((*properties, health)))
    return replace(
        record, type=kind, ttl=0, values=(host,), alias=True, native=native, properties=properties
    )


def stored_alias(zone: Zone, record: RecordSet) -> AliasTarget | None:
    target = _as_stored(record) or alias_target(zone, record.values[0])
    return target if isinstance(target, AliasTarget) else None


def without_final_dots(record: RecordSet) -> RecordSet:
    """The set, to be stored as external-dns would store it. A null MX keeps its lone dot."""
    written = map(write_value, record.values)
    stored = tuple(value if value.endswith(" .") else value[:-1] for value in written)
    return replace(record, native=StoredForm(record.values, stored))


def stored_values(record: RecordSet) -> Sequence[str]:
    """The values as they are sent. An alias has none."""
    if record.alias:
        return ()
    if record.native and isinstance(stored := _as_stored(record), tuple):
        return stored
    values = record.values
    return [write_value(value) for value in values] if "\\" in "".join(values) else values


def write_batch(zone: Zone, changes: Sequence[Change]) -> bytes:
    operations = "".join(
        f"<Change><Action>{action}</Action><ResourceRecordSet>"
        f"<Name>{write_name(record.name)}</Name><Type>{record.type}</Type>"
        f"{_write_set(zone, record)}</ResourceRecordSet></Change>"
        for action, record in _operations(changes)
    )
    return (
        f'<ChangeResourceRecordSetsRequest xmlns="{_NAMESPACE}"><ChangeBatch>'
        f"<Changes>{operations}</Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
    ).encode()


def _operations(changes: Sequence[Change]) -> Iterator[tuple[str, RecordSet]]:
    """DELETE and CREATE, which are conditional; never UPSERT, which is not.

    A set can be deleted only once in a batch, though several changes may have it as a precondition.
    """
    # True for a set that is only a precondition, which is created again unchanged.
    deleted: dict[RecordSet, bool] = {}
    created: list[RecordSet] = []
    for change in changes:
        added = change.new
        for record in change.old:
            # Recreate an unchanged set in its stored form, so that other writers' deletions still
            # match it.
            rest = tuple([other for other in added if not other.same_as(record)])
            deleted[record] = len(rest) < len(added) and deleted.get(record, True)
            added = rest
        created += added
    created += (record for record, comes_back in deleted.items() if comes_back)
    for record in deleted:
        yield "DELETE", record
    # An alias within the zone needs its target to be there first.
    for record in sorted(created, key=attrgetter("alias")):
        yield "CREATE", record


def _write_set(zone: Zone, record: RecordSet) -> str:
    data = _write_data(zone, record)
    if record.set_identifier or record.properties:
        return around_data(record.set_identifier, record.properties, data)
    return data


def _write_data(zone: Zone, record: RecordSet) -> str:
    if record.routed:
        raise Rejected(
            f"{record.name} {record.type} has a routing policy or a health check that protodns "
            "does not manage; remove the set or use another name",
            [record.name],
        )
    if not record.alias:
        values = ""
        for value in stored_values(record):
            values += f"<ResourceRecord><Value>{escape(value, False)}</Value></ResourceRecord>"
        return f"<TTL>{record.ttl}</TTL><ResourceRecords>{values}</ResourceRecords>"
    if (target := stored_alias(zone, record)) is None:
        raise Rejected(
            f"{record.name} cannot be an alias of {record.values[0]}, which is neither in its "
            "zone nor an AWS host name that protodns knows; use a CNAME",
            [record.name],
        )
    return (
        f"<AliasTarget><HostedZoneId>{escape(target.zone_id)}</HostedZoneId>"
        f"<DNSName>{write_name(target.host)}</DNSName>"
        f"<EvaluateTargetHealth>{str(target.evaluate_health).lower()}</EvaluateTargetHealth>"
        "</AliasTarget>"
    )


def _as_stored(record: RecordSet) -> tuple[str, ...] | AliasTarget | None:
    native = record.native
    if isinstance(native, StoredForm) and native.reads_as == record.values:
        return native.stored
    return None


def _is_truncated(root: Element) -> bool:
    return _text(root, "IsTruncated") != "false"


def _text(element: Element, tag: str) -> str:
    if text := element.findtext(_NS + tag):
        return text
    raise _malformed()


def _malformed() -> Unavailable:
    return Unavailable(
        "the answer is cut short or is not Route 53's; "
        "if this lasts, check endpointUrl, AWS_ENDPOINT_URL and any proxy"
    )
