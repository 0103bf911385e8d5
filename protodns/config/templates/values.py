"""The values that a template works on, and how it sees an object."""

from decimal import Decimal
from typing import Any

from msgspec import Struct

from protodns.model.text import quoted

MAX_STEPS = 20_000
# Of the output, and of each string that a function makes.
MAX_TEXT = 65_536
NO_VALUE = "<no value>"

_CHARACTERS_PER_STEP = 64
_FLAT = (str, int, float)
# Go's types give these fields the type map[string]string.
_STRING_MAPS = frozenset({"Labels", "Annotations", "Selector", "NodeSelector", "MatchLabels"})
# Structs that Go embeds, so that JSON has no key for them.
_EMBEDDED = frozenset({"IngressRuleValue", "CommonRouteSpec", "RouteStatus"})
# Go promotes the fields of ObjectMeta, and has a getter for each. These are their JSON keys.
_METADATA = {
    "UID" if key == "uid" else key[0].upper() + key[1:]: key
    for key in (
        *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "labels"),
        *("annotations", "creationTimestamp", "deletionTimestamp", "ownerReferences", "finalizers"),
    )
}
_GETTERS = {f"Get{name}": name for name in (*_METADATA, "Kind", "APIVersion", "ObjectMeta")}
FIELDS = frozenset(
    {*_METADATA, *_GETTERS, *_GETTERS.values(), "TypeMeta", "Metadata", "Spec", "Status", "Object"}
)


class TemplateError(Exception):
    """A template failed on one object's data."""


class Zero:
    """A field that JSON omits. Go has its type's zero value; with no types, this is any of them."""

    def __len__(self) -> int:
        return 0


ZERO = Zero()


class Fields(dict[str, Any]):
    """A struct whose fields are all known, and spelled exactly."""


class Map(dict[str, Any]):
    """A map of Go's: keys are exact, and a missing one is no error."""


class StringMap(Map):
    """Labels and their like: `index` gives "" for a missing key."""


class Budget:
    """Counts work, not time, so that every replica gives one object the same answer."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TemplateError(f"it takes over {MAX_STEPS:,} steps")

    def scan(self, characters: int) -> None:
        self.spend(characters // _CHARACTERS_PER_STEP)


def check_length(length: int) -> None:
    if length > MAX_TEXT:
        raise TemplateError(f"it makes a text of over {MAX_TEXT:,} characters")


def string_map(value: Any) -> StringMap:
    """A manifest may have left a label's `true` or `1` unquoted."""
    items = value.items() if isinstance(value, dict) else ()
    return StringMap({key: _scalar(item) for key, item in items if isinstance(item, _FLAT)})


def field_of(value: Any, name: str, budget: Budget, *, typed: bool) -> Any:
    """`value.name`, by JSON key or by Go's name for it. None is Go's "no value".

    If external-dns has Go types for the object, it is `typed`: an absent field is then zero
    under its Go name, and an error under its JSON key.
    """
    if value is None or value is ZERO:
        return value
    if not isinstance(value, dict):
        raise TemplateError(f"{type_name(value)} has no field {quoted(name)}")
    if name in value or isinstance(value, Map):
        return value.get(name)
    if isinstance(value, Fields) or (typed and not name[0].isupper()):
        raise TemplateError(f"the object has no field {quoted(name)} there")
    if not name[0].isupper():
        return None
    if typed and name in _EMBEDDED:
        return value
    budget.spend(len(value) // 8)
    wanted = name.lower()
    found = next((v for k, v in value.items() if len(k) == len(name) and k.lower() == wanted), None)
    if not typed:
        return found
    if name in _STRING_MAPS and (found is None or isinstance(found, dict)):
        budget.spend(len(found or ()) // 4)
        if all(isinstance(item, _FLAT) for item in (found or {}).values()):
            return string_map(found)
    return ZERO if found is None else found


def type_name(value: Any) -> str:
    names = {bool: "a boolean", int: "an integer", float: "a float", str: "a string"}
    if value is None or value is ZERO:
        return "a missing value"
    return names.get(type(value), "a list" if isinstance(value, list) else "a map")


def shown(value: Any, budget: Budget, depth: int = 0) -> str:
    """As Go's `%v` prints it."""
    if depth > 32:
        raise TemplateError("it prints a value that is nested too deeply")
    if not isinstance(value, list | dict):
        return _scalar(value)
    is_map, parts, length = isinstance(value, dict), [], 0
    budget.spend(2 * len(value))
    for key in sorted(value) if is_map else range(len(value)):
        parts.append((f"{key}:" if is_map else "") + shown(value[key], budget, depth + 1))
        length += len(parts[-1]) + 1
        check_length(length)
    return f"{'map' if is_map else ''}[{' '.join(parts)}]"


def _scalar(value: Any) -> str:
    if value is None or value is ZERO:
        return "<nil>" if value is None else ""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return str(value)
    number = Decimal(repr(value)).normalize()
    if -4 <= number.adjusted() < 6:
        return format(number, "f")
    return f"{value:.{max(len(number.as_tuple().digits) - 1, 0)}e}"


class Subject(Struct, frozen=True):
    fields: Fields
    # external-dns's name for the object's source.
    source: str
    # Whether external-dns has Go types for it; see `field_of`.
    typed: bool


def subject_of(document: dict[str, Any], source: str, *, typed: bool) -> Subject:
    """`document` is the object's JSON, with its `kind` and `apiVersion`."""
    metadata = _section(document, "metadata")
    own = {name: metadata.get(key, ZERO) for name, key in _METADATA.items()}
    own["Labels"], own["Annotations"] = string_map(own["Labels"]), string_map(own["Annotations"])
    own |= {f"Get{name}": value for name, value in own.items()}
    types = Fields(Kind=document["kind"], APIVersion=document["apiVersion"])
    fields = Fields(own, **types, TypeMeta=types, ObjectMeta=Fields(own), Object=document)
    fields |= {getter: fields[name] for getter, name in _GETTERS.items()}
    fields |= {name: _section(document, name.lower()) for name in ("Metadata", "Spec", "Status")}
    return Subject(fields, source, typed)


def _section(document: dict[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := document.get(key), dict) else {}
