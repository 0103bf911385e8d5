"""A set's routing policy and health check: Route 53's elements, and our properties."""

from collections.abc import Iterable, Iterator
from html import escape
from xml.etree.ElementTree import Element

from protodns.model import routing
from protodns.model.records import Properties

_LATITUDE, _LONGITUDE = "Coordinates/Latitude", "Coordinates/Longitude"
_PROXIMITY = "GeoProximityLocation/"
# In the order of Route 53's schema.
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
_AFTER_THE_DATA = ("HealthCheckId", "GeoProximityLocation")


def read_policy(elements: Iterable[Element]) -> Properties | None:
    """None if they hold anything that protodns could not write again."""
    found = dict(leaf for element in elements for leaf in _leaves(element, ""))
    if _PROXIMITY + _LATITUDE in found:
        place = found.pop(_PROXIMITY + _LATITUDE), found.pop(_PROXIMITY + _LONGITUDE, "")
        found[_PATHS[routing.NEAR_COORDINATES]] = ",".join(place)
    if not found.keys() <= _KEYS.keys() or found.get("MultiValueAnswer", "true") != "true":
        return None
    return tuple(sorted((_KEYS[path], text) for path, text in found.items()))


def around_data(set_identifier: str, properties: Properties, data: str) -> str:
    """A set's elements after its type. `data` is its TTL and values, or its alias."""
    given = dict(properties)
    elements = {"SetIdentifier": escape(set_identifier)} if set_identifier else {}
    for key, path in _PATHS.items():
        if key in given:
            outer, _, inner = path.partition("/")
            text = escape(given[key])
            if key == routing.NEAR_COORDINATES:
                latitude, _, longitude = text.partition(",")
                text = _element("Latitude", latitude) + _element("Longitude", longitude)
            elements[outer] = elements.get(outer, "") + (_element(inner, text) if inner else text)
    last = "".join(_element(tag, elements.pop(tag)) for tag in _AFTER_THE_DATA if tag in elements)
    return "".join(_element(tag, text) for tag, text in elements.items()) + data + last


def _element(tag: str, inner: str) -> str:
    return f"<{tag}>{inner}</{tag}>"


def _leaves(element: Element, above: str) -> Iterator[tuple[str, str]]:
    path = above + element.tag.rpartition("}")[2]
    if not len(element):
        yield path, element.text or ""
    for child in element:
        yield from _leaves(child, path + "/")
