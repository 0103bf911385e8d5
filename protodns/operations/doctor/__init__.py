"""Checks that a config can work from here. Nothing is changed."""

from typing import Literal

from msgspec import Struct

# `warning`: it may be intended, or temporary. `skipped`: it could not be checked from here.
Result = Literal["ok", "warning", "failed", "skipped"]
# A result, and its message.
Verdict = tuple[Result, str]


class Check(Struct, frozen=True):
    check: str
    subject: str
    result: Result
    message: str
