"""The result of one check."""

from typing import Literal

from msgspec import Struct

# `warning`: it may be intended, or temporary. `skipped`: it could not be checked from here.
Result = Literal["ok", "warning", "failed", "skipped"]


class Check(Struct, frozen=True):
    check: str
    subject: str
    result: Result
    message: str
