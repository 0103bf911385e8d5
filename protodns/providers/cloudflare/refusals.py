"""What Cloudflare's error replies mean."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from protodns.model.text import printable
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Unavailable,
    ZoneFull,
)

# A missing id, a clash with a CNAME (two codes), and an identical record (two codes).
_RACE_CODES = frozenset({81044, 81053, 81054, 81057, 81058})
_QUOTA_CODE = 81045
_CANNOT_PROXY_CODES = frozenset({9003, 9004})
# Some failures to authenticate come with status 400.
_TOKEN_CODES = frozenset({6003, 6111, 9106, 9109, 10000, 10001})
_NO_ROUTE_CODES = frozenset({7000, 7003})
_MAX_MESSAGE = 400


class _Error(Struct):
    code: int = 0
    message: str = ""
    error_chain: "list[_Error] | None" = None


class _Failure(Struct):
    errors: list[_Error]


def explain(status: int, body: bytes, *, is_write: bool) -> ProviderError:
    try:
        errors = list(_flattened(msgspec.json.decode(body, type=_Failure).errors))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        errors = []
    codes = {error.code for error in errors}
    said = ", ".join(f"{error.message.rstrip('.')} (code {error.code})" for error in errors)
    message = f"Cloudflare answered {status}: {printable(said[:_MAX_MESSAGE]) or 'no reason given'}"
    if status >= 500 or status == 408:
        return Unavailable(f"{message}; it is tried again")
    if is_write and _QUOTA_CODE in codes:
        return ZoneFull(f"{message}; remove records, or move the zone to a larger plan")
    if is_write and (codes & _RACE_CODES or status == 409):
        return Conflict(message)
    if status in (401, 403) or codes & _TOKEN_CODES:
        needed = "DNS: Edit" if is_write else "Zone: Read and DNS: Edit"
        return Denied(
            f"{message}; check that the API token is valid, may be used from this address, "
            f"and has {needed} for the zone"
        )
    if is_write and status in (400, 413, 422) and not codes & _NO_ROUTE_CODES:
        if codes & _CANNOT_PROXY_CODES:
            return Rejected(f"{message}; give it a public target, or cloudflare-proxied: false")
        return Rejected(f"{message}; correct the record")
    return Denied(f"{message}; check that the zone still exists, and endpointUrl if it is set")


def _flattened(errors: list[_Error]) -> Iterator[_Error]:
    for error in errors:
        yield error
        yield from _flattened(error.error_chain or [])
