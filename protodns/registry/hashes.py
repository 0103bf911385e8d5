"""How a marker remembers the objects behind a name without naming them.

A token is a letter for the kind, a letter for the dialect, and a hash of the object's identity.
"""

from base64 import urlsafe_b64encode
from collections.abc import Iterable
from hashlib import sha256

from protodns.model.desired import Dialect, ObjectRef

MAX_OBJECT_HASHES = 20
# Neither is ever written: for an object of a kind that protodns cannot read, and for no object.
UNKNOWN_OBJECT = "??"
NO_OBJECT = "?-"

_KIND_LETTERS = {
    "Pod": "P",
    "Service": "S",
    "Ingress": "I",
    "Node": "N",
    "DNSEndpoint": "D",
    "HTTPRoute": "H",
    "GRPCRoute": "R",
    "TLSRoute": "L",
    "TCPRoute": "T",
    "UDPRoute": "U",
    "IstioGateway": "G",
    "VirtualService": "V",
}
_DIALECT_LETTERS = {"kops": "k", "external-dns": "e", "spec": "s"}
_KINDS = {letter: kind for kind, letter in _KIND_LETTERS.items()}
_DIALECTS = {letter: dialect for dialect, letter in _DIALECT_LETTERS.items()}


def short_hash(text: str) -> str:
    return urlsafe_b64encode(sha256(text.encode(errors="replace")).digest()[:6]).decode()


def identity_hash(source: ObjectRef) -> str:
    return short_hash(f"{source.kind}/{source.namespace}/{source.name}")


def object_hash(source: ObjectRef, dialect: Dialect) -> str:
    return _KIND_LETTERS[source.kind] + _DIALECT_LETTERS[dialect] + identity_hash(source)


def kind_of(token: str) -> str:
    """The kind, or nothing if a later release wrote the token."""
    return _KINDS.get(token[:1], "")


def dialect_of(token: str) -> str:
    return _DIALECTS.get(token[1:2], "")


def identity_of(token: str) -> str:
    return token[2:]


def capped(tokens: Iterable[str]) -> tuple[str, ...]:
    """A stable choice that fits a marker, with one of each kind and dialect among them."""
    ordered = sorted(set(tokens))
    if len(ordered) <= MAX_OBJECT_HASHES:
        return tuple(ordered)
    chosen = set({token[:2]: token for token in ordered}.values())
    rest = [token for token in ordered if token not in chosen]
    return tuple(sorted([*chosen, *rest[: max(0, MAX_OBJECT_HASHES - len(chosen))]]))
