"""The XML that the Route 53 stand-in reads and writes."""

from xml.etree import ElementTree
from xml.sax.saxutils import escape

from tests.standins.route53_routing import POLICIES, is_well_formed
from tests.standins.route53_zone import TYPES, Alias, ApiError, RRSet, stored_name

NAMESPACE = "https://route53.amazonaws.com/doc/2013-04-01/"
_NS = f"{{{NAMESPACE}}}"
_ACTION, _SET, _NAME, _TYPE = (_NS + tag for tag in ("Action", "ResourceRecordSet", "Name", "Type"))
_TTL, _RECORDS, _VALUE = (_NS + tag for tag in ("TTL", "ResourceRecords", "Value"))
_ALIAS, _SET_ID = _NS + "AliasTarget", _NS + "SetIdentifier"
_EXTRAS = POLICIES | {"HealthCheckId", "TrafficPolicyInstanceId"}


def tags(**fields):
    """Elements in the order given. Values are XML already; None leaves one out."""
    return "".join(
        f"<{tag}>{str(value).lower() if isinstance(value, bool) else value}</{tag}>"
        for tag, value in fields.items()
        if value is not None
    )


def document(root, inner, namespace=NAMESPACE):
    return f'<?xml version="1.0"?>\n<{root} xmlns="{namespace}">{inner}</{root}>'.encode()


def error_document(error):
    fault = tags(Type="Sender", Code=error.code, Message=escape(error.message))
    return document("ErrorResponse", tags(Error=fault, RequestId="stand-in"))


def zone_xml(zone):
    return tags(
        HostedZone=tags(
            Id=f"/hostedzone/{zone.id}",
            Name=zone.name,
            CallerReference=zone.id,
            Config=tags(PrivateZone=zone.private),
            ResourceRecordSetCount=len(zone),
        )
    )


def rrset_xml(rrset):
    xml = f"<ResourceRecordSet><Name>{rrset.name}</Name><Type>{rrset.type}</Type>"
    if rrset.set_id or rrset.extras:
        xml += tags(SetIdentifier=escape(rrset.set_id) or None, **dict(rrset.extras))
    if rrset.alias:
        name, zone_id, evaluate = rrset.alias
        target = tags(HostedZoneId=zone_id, DNSName=name, EvaluateTargetHealth=evaluate)
        return f"{xml}<AliasTarget>{target}</AliasTarget></ResourceRecordSet>"
    values = "".join(
        f"<ResourceRecord><Value>{escape(value)}</Value></ResourceRecord>" for value in rrset.values
    )
    return (
        f"{xml}<TTL>{rrset.ttl}</TTL><ResourceRecords>{values}</ResourceRecords>"
        "</ResourceRecordSet>"
    )


def parse_zone_ids(body):
    """Those of a ListTagsForResources request."""
    ids = [element.text for element in ElementTree.fromstring(body).iter(_NS + "ResourceId")]
    if not 1 <= len(ids) <= 10:
        raise _invalid("expected 1 to 10 ResourceIds")
    return ids


def zone_tags_xml(zone):
    pairs = (tags(Key=escape(key), Value=escape(value)) for key, value in zone.tags.items())
    listed = "".join(tags(Tag=pair) for pair in pairs)
    return tags(ResourceTagSet=tags(ResourceType="hostedzone", ResourceId=zone.id, Tags=listed))


def parse_changes(body):
    """The (action, RRSet) pairs of a ChangeResourceRecordSets request."""
    try:
        root = ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        raise _invalid(f"could not parse XML: {error}") from None
    changes = root.find(f"{_NS}ChangeBatch/{_NS}Changes")
    if root.tag != f"{_NS}ChangeResourceRecordSetsRequest" or changes is None or not len(changes):
        raise _invalid("expected a ChangeBatch with at least one Change")
    return [_parse_change(change) for change in changes]


def _parse_change(change):
    action, element = change.findtext(_ACTION), change.find(_SET)
    if action not in ("CREATE", "DELETE", "UPSERT") or element is None:
        raise _invalid("a Change needs an Action and a ResourceRecordSet")
    name = kind = ttl = alias = set_id = None
    values, others = (), {}
    for child in element:
        tag = child.tag
        if tag == _NAME:
            name = child.text
        elif tag == _TYPE:
            kind = child.text
        elif tag == _TTL:
            ttl = child.text or ""
        elif tag == _RECORDS:
            for record in child:
                values += (record.findtext(_VALUE) or "",)
                if len(values[-1]) > 4000:
                    raise _invalid("a Value is longer than 4000 characters")
        elif tag == _ALIAS:
            alias = _parse_alias(child)
        elif tag == _SET_ID:
            set_id = child.text or ""
        else:
            others[tag.removeprefix(_NS)] = _inner_xml(child)
    if not name or kind not in TYPES:
        raise _invalid(f"a missing name or an unknown type at {name}")
    if (ttl is not None or values) if alias else (ttl is None or not values):
        raise _invalid("expected exactly one of [AliasTarget, all of [TTL, ResourceRecords]]")
    if ttl is not None and not (ttl.isdigit() and int(ttl) < 2**31):
        raise _invalid(f"TTL {ttl} is out of range")
    extras = _checked_extras(others, set_id) if others or set_id is not None else ()
    seconds = None if ttl is None else int(ttl)
    return action, RRSet(stored_name(name), kind, seconds, values, alias, set_id or "", extras)


def _checked_extras(elements, set_id):
    if not elements.keys() <= _EXTRAS:
        raise _invalid(f"an unknown element among {', '.join(elements)}")
    if len(elements.keys() & POLICIES) != (set_id is not None):
        raise _invalid("a SetIdentifier and exactly one routing policy go together")
    if set_id is not None and not 1 <= len(set_id) <= 128:
        raise _invalid("a SetIdentifier has 1 to 128 characters")
    for tag, inner in elements.items():
        if not is_well_formed(tag, inner):
            raise _invalid(f"{tag} cannot be {inner}")
    return tuple(sorted(elements.items()))


def _parse_alias(element):
    name, zone_id, evaluate = (
        element.findtext(_NS + tag) for tag in ("DNSName", "HostedZoneId", "EvaluateTargetHealth")
    )
    if not name or not zone_id or evaluate not in ("true", "false"):
        raise _invalid("an AliasTarget needs DNSName, HostedZoneId and EvaluateTargetHealth")
    return Alias(stored_name(name), zone_id, evaluate == "true")


def _inner_xml(element):
    """In the schema's order. The Go SDK sends children in the alphabet's."""
    ordered = sorted(element, key=lambda child: (child.tag == _NS + "Bias", child.tag))
    children = {child.tag.removeprefix(_NS): _inner_xml(child) for child in ordered}
    return tags(**children) or escape(element.text or "")


def _invalid(why):
    return ApiError("InvalidInput", f"Invalid request: {why}")
