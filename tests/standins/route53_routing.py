"""Route 53's rules for routing policies, as the stand-in enforces them."""

import re

POLICIES = {"Weight", "Region", "GeoLocation", "Failover", "MultiValueAnswer"}
POLICIES |= {"CidrRoutingConfig", "GeoProximityLocation"}

_DEGREES = r"[-+]?\d{1,%d}(?:\.\d{0,2})?"
_REGION = r"(?:af|ap|ca|cn|eu|il|me|mx|sa|us|us-gov)-[a-z]+-[1-7]"
# The inner XML of each element.
_FORMS = {
    "Weight": r"1?\d{1,2}|2[0-4]\d|25[0-5]",
    "Region": _REGION,
    "Failover": "PRIMARY|SECONDARY",
    "MultiValueAnswer": "true",
    "HealthCheckId": ".{1,64}",
    "GeoLocation": (
        r"<ContinentCode>(?:AF|AN|AS|EU|NA|OC|SA)</ContinentCode>|<CountryCode>\*</CountryCode>"
        r"|<CountryCode>[A-Z]{2}</CountryCode>(?:<SubdivisionCode>\w{1,3}</SubdivisionCode>)?"
    ),
    "GeoProximityLocation": (
        rf"(?:<AWSRegion>{_REGION}</AWSRegion>|<LocalZoneGroup>[\w-]{{1,64}}</LocalZoneGroup>"
        rf"|<Coordinates><Latitude>{_DEGREES % 2}</Latitude>"
        rf"<Longitude>{_DEGREES % 3}</Longitude></Coordinates>)(?:<Bias>-?\d{{1,2}}</Bias>)?"
    ),
}


def is_well_formed(tag, inner):
    return tag not in _FORMS or bool(re.fullmatch(_FORMS[tag], inner))


def policy_of(rrset):
    """Its element and that element's content."""
    return next(((tag, inner) for tag, inner in rrset.extras if tag in POLICIES), ("", ""))


def shares_ttl(rrset):
    return policy_of(rrset)[0] == "Weight" and not rrset.alias


def sibling_fault(rrset, siblings):
    """Why a set with an identifier cannot join the others of its name and type."""
    tag, inner = policy_of(rrset)
    if rrset.type == "NS":
        return "a delegation cannot have a routing policy"
    if tag == "MultiValueAnswer" and (rrset.alias or rrset.type == "CNAME"):
        return "a multivalue answer cannot be a CNAME or an alias"
    if len(siblings) >= (30 if tag == "GeoProximityLocation" else 100):
        return f"there are {len(siblings)} sets of its name and type"
    for other in siblings:
        if policy_of(other)[0] != tag:
            return "a set of the same name and type has another routing policy"
        if tag in ("Failover", "Region", "GeoLocation") and policy_of(other)[1] == inner:
            return f"a set of the same name and type has the same {tag}"
    return None
