"""What `.` is at the top of a template: one object, under the names that external-dns gives."""

from typing import Any

from msgspec import Struct

from protodns.templates.values import ZERO, Fields, string_map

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
