"""One finding."""

from typing import Literal

from msgspec import Struct

# `warning`: it may be as meant, or mend itself. `skipped`: it could not be checked from here.
Result = Literal["ok", "warning", "failed", "skipped"]


class Check(Struct, frozen=True):
    check: str
    subject: str
    result: Result
    message: str
