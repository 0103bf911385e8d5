"""Routing policies and a webhook's properties, from annotations or a DNSEndpoint."""

import re
from collections.abc import Callable
from functools import partial

from protodns.config.scalars import like
from protodns.model import routing
from protodns.model.desired import PLAIN_PROPERTY, WEBHOOK_PROPERTY
from protodns.model.errors import InvalidInput
from protodns.model.problems import Reason
from protodns.model.records import Properties
from protodns.model.text import quoted
from protodns.sources.annotations import WEBHOOK, Annotations, Key
from protodns.sources.hostspec import SourceProblem
from protodns.sources.rules import Rules

# A set identifier, which is empty for a simple set, and the properties that go with it.
Routing = tuple[str, Properties]

_PROXIMITY_PLACES = (routing.NEAR_REGION, routing.NEAR_LOCAL_ZONES, routing.NEAR_COORDINATES)
_DEGREES = re.compile(r"([-+]?[0-9]{1,2}(?:\.[0-9]{0,2})?),([-+]?[0-9]{1,3}(?:\.[0-9]{0,2})?)")
_MAX_WEBHOOK_PROPERTIES, _MAX_PROPERTY = 32, 1024
_REGION = "[a-z]{2,4}(-[a-z]{1,12}){1,3}-[0-9]{1,2}"


def _number(least: int, most: int) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not (re.fullmatch("[-+]?[0-9]{1,9}", text.strip()) and least <= int(text) <= most):
            raise InvalidInput(f"{quoted(text)} is not valid; write a number, {least} to {most}")
        return str(int(text))

    return parse


def _coordinates(text: str) -> str:
    found = _DEGREES.fullmatch(text.strip().replace(" ", ""))
    if not found or abs(float(found[1])) > 90 or abs(float(found[2])) > 180:
        fix = "write latitude and longitude with at most two decimals, like 49.22,-74.01"
        raise InvalidInput(f"{quoted(text)} is no place; {fix}")
    return found[0]


def _verbatim(most: int, fix: str, text: str) -> str:
    if len(text) > most or not text.isprintable():
        raise InvalidInput(f"{quoted(text)} is not valid; write {fix}")
    return text


# Its spaces and its letter case count, since a published set may have them.
_identifier = partial(_verbatim, 128, "1 to 128 printable characters")
# Only the webhook knows what it means, so it is passed on as it is.
_property = partial(_verbatim, _MAX_PROPERTY, f"one line of at most {_MAX_PROPERTY:,} characters")
_region = like(_REGION, "an AWS region, like eu-west-1", str.lower)
_zone_id = like(
    "[A-Z0-9]{1,32}", "a hosted zone's id", lambda text: text.removeprefix("/hostedzone/")
)
_PARSERS: dict[str, Callable[[str], str]] = {
    routing.SET_IDENTIFIER: _identifier,
    routing.WEIGHT: _number(0, 255),
    routing.REGION: _region,
    routing.FAILOVER: like("PRIMARY|SECONDARY", "PRIMARY or SECONDARY", str.upper),
    # external-dns looks only for the key, which its users give an empty value.
    routing.MULTIVALUE: lambda text: "true",
    routing.CONTINENT: like("AF|AN|AS|EU|NA|OC|SA", "AF, AN, AS, EU, NA, OC or SA", str.upper),
    routing.COUNTRY: like(r"[A-Z]{2}|\*", "a country's two letters, or * for others", str.upper),
    routing.SUBDIVISION: like("[A-Z0-9]{1,3}", "a state's code, like CA", str.upper),
    routing.NEAR_REGION: _region,
    routing.NEAR_LOCAL_ZONES: like("[a-z0-9-]{1,64}", "a group like us-east-1-bue-1", str.lower),
    routing.NEAR_COORDINATES: _coordinates,
    routing.BIAS: _number(-99, 99),
    routing.HEALTH_CHECK: like("[A-Za-z0-9-]{1,64}", "the id of a Route 53 health check"),
    routing.EVALUATE_HEALTH: like("true|false", "true or false", str.lower),
    routing.TARGET_ZONE: _zone_id,
    routing.ONLY_ZONE: _zone_id,
}
_KEYS = {name: Key(name, parse) for name, parse in _PARSERS.items()}


def is_routing_key(key: str) -> bool:
    return key in _KEYS or key.startswith((WEBHOOK, WEBHOOK_PROPERTY, PLAIN_PROPERTY))


def routing_of(annotations: Annotations, rules: Rules, *, skips_blanks: bool = True) -> Routing:
    given = annotations.given
    if not (names := list(filter(is_routing_key, given))):
        return "", ()
    values = {}
    try:
        for name in names:
            is_policy = name in routing.POLICY_OF and routing.SET_IDENTIFIER not in given
            # A chart that renders every key leaves them blank, and that is then no policy.
            is_blank = skips_blanks and not any(text.strip() for _, text in given[name])
            if is_policy and (is_blank or rules.quirks.ignores_policy_without_identifier):
                continue
            if (value := annotations.get(_KEYS.get(name) or Key(name, _property))) is not None:
                values[_property(re.sub(f"^{WEBHOOK}", WEBHOOK_PROPERTY, name))] = value
        return _checked(values, rules.has_webhook)
    except InvalidInput as error:
        raise SourceProblem(Reason.INVALID_ANNOTATION, str(error)) from None


def _checked(values: dict[str, str], has_webhook: bool) -> Routing:
    if len(values.keys() - _PARSERS.keys()) > _MAX_WEBHOOK_PROPERTIES:
        raise InvalidInput(f"it has over {_MAX_WEBHOOK_PROPERTIES} webhook properties; use fewer")
    identifier = values.pop(routing.SET_IDENTIFIER, "")
    policies = sorted({routing.POLICY_OF[key] for key in values if key in routing.POLICY_OF})
    if len(policies) > 1:
        raise InvalidInput(f"it has several routing policies ({', '.join(policies)}); keep one")
    if policies and not identifier:
        raise InvalidInput(f"its {policies[0]} routing policy needs a set identifier; add one")
    if identifier and not (policies or has_webhook):  # A webhook has policies of its own.
        fix = f"add one, such as {routing.WEIGHT}, or remove the identifier"
        raise InvalidInput(f"its set identifier needs a routing policy; {fix}")
    if routing.CONTINENT in values:  # Route 53 takes one or the other. This is external-dns's pick.
        values.pop(routing.COUNTRY, None)
        values.pop(routing.SUBDIVISION, None)
    if routing.SUBDIVISION in values and values.get(routing.COUNTRY, "*") == "*":
        raise InvalidInput(f"{routing.SUBDIVISION} needs a country; add {routing.COUNTRY}")
    if policies == ["geoproximity"]:
        if sum(place in values for place in _PROXIMITY_PLACES) != 1:
            fix = f"give one of {', '.join(_PROXIMITY_PLACES)}"
            raise InvalidInput(f"geoproximity routing needs exactly one place; {fix}")
        values.setdefault(routing.BIAS, "0")
    return identifier, tuple(sorted(values.items()))
