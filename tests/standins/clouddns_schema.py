"""Checks traffic against Google's discovery document for Cloud DNS."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "array": list}


@cache
def _document():
    package = Path(find_spec("googleapiclient").origin).parent
    return json.loads((package / "discovery_cache/documents/dns.v1.json").read_text())


def find_method(verb, path):
    """The document's method for a request, and the parameters in its path."""
    for resource in _document()["resources"].values():
        for method in resource["methods"].values():
            pattern = re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", "/" + method["path"])
            if method["httpMethod"] == verb and (match := re.fullmatch(pattern, path)):
                return method, match.groupdict()
    raise AssertionError(f"the discovery document has no {verb} {path}")


def check_request(method, query, body):
    known = _document()["parameters"] | method["parameters"]
    for key, value in query.items():
        assert known.get(key, {}).get("location") == "query", f"unknown parameter {key}"
        assert known[key]["type"] != "integer" or value.isdigit(), f"{key} is no integer"
    if "request" in method:
        check(body, method["request"], "request")
    else:
        assert body is None, "this method takes no body"


def check(value, schema, where):
    if "$ref" in schema:
        schema = _document()["schemas"][schema["$ref"]]
    assert isinstance(value, _TYPES.get(schema["type"], dict)), f"{where} is no {schema['type']}"
    assert value in schema.get("enum", [value]), f"{where} cannot be {value}"
    if schema["type"] == "array":
        for index, item in enumerate(value):
            check(item, schema["items"], f"{where}[{index}]")
    elif schema["type"] == "object":
        for key, item in value.items():
            field = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            assert field, f"{where} has no field {key}"
            check(item, field, f"{where}.{key}")
