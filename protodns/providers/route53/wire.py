"""Between our record sets and the dictionaries of boto3's Route 53 client."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from protodns.model import routing
from protodns.model.errors import InvalidInput
from protodns.model.records import Change, Properties, RecordSet, Zone
from protodns.model.routing import EVALUATE_HEALTH, policy_of, routing_only
from protodns.model.values import parse_value
from protodns.providers.errors import Rejected, Unavailable
from protodns.providers.route53.aliases import (
    AliasTarget,
    alias_target,
    evaluates_by_default,
    plain_host,
)

_OCTAL = re.compile(r"\\(?:([0-3][0-7]{2})|.)", re.DOTALL)
_DECIMAL = re.compile(r"\\(?:([0-9]{3})|.)", re.DOTALL)
_PLAIN_NAME = re.compile(r"[a-z0-9_.-]*\.")
_ODD_IN_NAME = re.compile(r"\\[0-9]{3}|[^a-z0-9_.-]")
_PLAIN_TXT = re.compile(r'"[ !#-\[\]-~]{0,255}"')
_ENDS_IN_HOST = frozenset({"CNAME", "NS", "PTR", "MX", "SRV"})
_REWRITTEN = _ENDS_IN_HOST | {"AAAA", "TXT", "CAA"}
_LATITUDE, _LONGITUDE = "Coordinates/Latitude", "Coordinates/Longitude"
_PROXIMITY = "GeoProximityLocation/"
_PATHS = {
    routing.WEIGHT: "Weight",
    routing.REGION: "Region",
    routing.CONTINENT: "GeoLocation/ContinentCode",
    routing.COUNTRY: "GeoLocation/CountryCode",
    routing.SUBDIVISION: "GeoLocation/SubdivisionCode",
    routing.FAILOVER: "Failover",
    routing.MULTIVALUE: "MultiValueAnswer",
    routing.HEALTH_CHECK: "HealthCheckId",
    routing.NEAR_REGION: _PROXIMITY + "AWSRegion",
    routing.NEAR_LOCAL_ZONES: _PROXIMITY + "LocalZoneGroup",
    routing.NEAR_COORDINATES: _PROXIMITY + "Coordinates",
    routing.BIAS: _PROXIMITY + "Bias",
}
_KEYS = {path: key for key, path in _PATHS.items()}
Fields = dict[str, Any]
_PLAIN = frozenset({"Name", "Type", "SetIdentifier", "TTL", "ResourceRecords", "AliasTarget"})


def read_name(text: str) -> str:
    if _PLAIN_NAME.fullmatch(text):
        return text
    name = _OCTAL.sub(_name_character, text).lower()
    return name if name.endswith(".") else name + "."


def write_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else _ODD_IN_NAME.sub(_name_escape, name)


def read_value(record_type: str, text: str) -> str:
    """The canonical form of a value. One that we could never have written is left as it is."""
    if record_type not in _REWRITTEN or (record_type == "TXT" and _PLAIN_TXT.fullmatch(text)):
        return text
    try:
        if record_type in _ENDS_IN_HOST:
            return parse_value(record_type, read_name(text.strip()))
        return parse_value(record_type, _OCTAL.sub(_to_decimal, text))
    except InvalidInput:
        return text


def write_value(value: str) -> str:
    return _DECIMAL.sub(_to_octal, value) if "\\" in value else value


def _to_decimal(match: re.Match[str]) -> str:
    return f"\\{int(match[1], 8):03}" if match[1] else match[0]


def _to_octal(match: re.Match[str]) -> str:
    return f"\\{int(match[1]):03o}" if match[1] else match[0]


def _name_character(match: re.Match[str]) -> str:
    char = chr(int(match[1], 8)) if match[1] else match[0][1]
    return char if "!" <= char <= "~" and char not in '."\\();@$' else f"\\{ord(char):03}"


def _name_escape(match: re.Match[str]) -> str:
    odd = match[0]
    return f"\\{int(odd[1:]) if len(odd) > 1 else ord(odd):03o}"


def _read_policy(fields: Mapping[str, Any]) -> Properties | None:
    """None if they hold anything that protodns could not write again."""
    found = dict(_leaves(fields, ""))
    if _PROXIMITY + _LATITUDE in found:
        place = found.pop(_PROXIMITY + _LATITUDE), found.pop(_PROXIMITY + _LONGITUDE, "")
        found[_PATHS[routing.NEAR_COORDINATES]] = ",".join(place)
    if not found.keys() <= _KEYS.keys() or found.get("MultiValueAnswer", "true") != "true":
        return None
    return tuple(sorted((_KEYS[path], text) for path, text in found.items()))


def _write_policy(properties: Properties) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, text in (pair for pair in properties if pair[0] in _PATHS):
        value: object = int(text) if key in (routing.WEIGHT, routing.BIAS) else text
        if key == routing.NEAR_COORDINATES:
            value = dict(zip(("Latitude", "Longitude"), text.split(","), strict=True))
        outer, _, inner = _PATHS[key].partition("/")
        if inner:
            fields.setdefault(outer, {})[inner] = value
        else:
            fields[outer] = True if key == routing.MULTIVALUE else value
    return fields


def _leaves(fields: Mapping[str, Any], above: str) -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{above}{key}/")
        else:
            yield above + key, str(value).lower() if isinstance(value, bool) else str(value)


class StoredForm(Struct, frozen=True, gc=False):
    """The `native` of a set that Route 53 stores in another form than we would write.

    A DELETE must quote that form. It applies only while the set's values equal `reads_as`.
    """

    reads_as: tuple[str, ...]
    stored: tuple[str, ...] | AliasTarget


def read_set(fields: Fields, zone: Zone, simple_health_checks: bool) -> RecordSet:
    name, kind = read_name(field(fields, "Name")), sys.intern(field(fields, "Type"))
    identifier, alias = fields.get("SetIdentifier", ""), fields.get("AliasTarget")
    others = {key: fields[key] for key in fields.keys() - _PLAIN}
    policy = _read_policy(others) if others else ()
    if identifier:
        routed = not policy_of(policy or ())
    else:
        routed = policy is None or (bool(policy) and not simple_health_checks)
    routed |= alias is None and "ResourceRecords" not in fields
    properties = policy if policy and not routed else ()
    if alias is not None:
        host, zone_id = read_name(field(alias, "DNSName")), field(alias, "HostedZoneId")
        target = AliasTarget(host, zone_id, alias.get("EvaluateTargetHealth", False))
        found = RecordSet(name, kind, 0, (), True, routed, None, identifier, properties)
        return as_alias(zone, found, kind, target)
    stored = [field(value, "Value") for value in fields.get("ResourceRecords", ())]
    values = [read_value(kind, value) for value in stored]
    ours = tuple(values if len(values) == 1 else sorted(set(values)))
    usual = len(ours) == len(stored) and stored == [write_value(value) for value in values]
    native = None if usual else StoredForm(ours, tuple(stored))
    ttl = fields.get("TTL", 0)
    return RecordSet(name, kind, ttl, ours, False, routed, native, identifier, properties)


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
    stored = _as_stored(record)
    return stored if isinstance(stored, tuple) else [write_value(value) for value in record.values]


def write_batch(zone: Zone, changes: Sequence[Change]) -> list[Fields]:
    """DELETE and CREATE, which are conditional; never UPSERT, which is not.

    A set can be deleted only once in a batch, though several changes may have it as a precondition.
    """
    deleted = dict.fromkeys(old for change in changes for old in change.old)
    edited = {old for c in changes for old in c.old if not any(map(old.same_as, c.new))}
    created = [new for c in changes for new in c.new if not any(map(new.same_as, c.old))]
    # An unchanged set comes back in its stored form, so that other writers' deletions still match.
    created += (record for record in deleted if record not in edited)
    # An alias within the zone needs its target to be there first.
    created.sort(key=attrgetter("alias"))
    return [
        {"Action": action, "ResourceRecordSet": _write_set(zone, record)}
        for action, records in (("DELETE", deleted), ("CREATE", created))
        for record in records
    ]


def _write_set(zone: Zone, record: RecordSet) -> Fields:
    if record.routed:
        raise Rejected(
            f"{record.name} {record.type} has a routing policy or a health check that protodns "
            "does not manage; remove the set or use another name",
            [record.name],
        )
    fields = _write_policy(record.properties)
    fields["Name"], fields["Type"] = write_name(record.name), record.type
    if record.set_identifier:
        fields["SetIdentifier"] = record.set_identifier
    if not record.alias:
        fields["TTL"] = record.ttl
        fields["ResourceRecords"] = [{"Value": value} for value in stored_values(record)]
        return fields
    if (target := stored_alias(zone, record)) is None:
        raise Rejected(
            f"{record.name} cannot be an alias of {record.values[0]}, which is neither in its "
            "zone nor an AWS host name that protodns knows; use a CNAME",
            [record.name],
        )
    alias = {"HostedZoneId": target.zone_id, "DNSName": write_name(target.host)}
    return fields | {"AliasTarget": alias | {"EvaluateTargetHealth": target.evaluate_health}}


def _as_stored(record: RecordSet) -> tuple[str, ...] | AliasTarget | None:
    native = record.native
    if isinstance(native, StoredForm) and native.reads_as == record.values:
        return native.stored
    return None


def field(fields: Fields, key: str) -> Any:
    """botocore leaves out what an answer lacks, and that must not pass for an empty list."""
    if key not in fields:
        raise Unavailable(
            "the answer is cut short or is not Route 53's; "
            "if this lasts, check endpointUrl, AWS_ENDPOINT_URL and any proxy"
        )
    return fields[key]
