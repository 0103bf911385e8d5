"""TXT values of a webhook that takes them in quotes and lists them without.

external-dns's RFC 2136 provider is one. It also lists each string of a value as a target of its
own, and deletes a value only if it gets it back whole and in quotes.
"""

import re
from collections.abc import Iterable, Sequence

from protodns.model.errors import InvalidInput
from protodns.model.records import RecordSet
from protodns.model.txt import MAX_STRING, txt_from_text, txt_strings

_MARKERS = ("protodns=", "heritage=external-dns,")
# What lies between a zone file's outer quotes.
_INNER = re.compile(r'(?:[^"\\]|\\["\\]|\\[01][0-9]{2}|\\2[0-4][0-9]|\\25[0-5]|" ")*')


def drops_quotes(targets: Sequence[str]) -> bool:
    """Whether a listing with these TXT targets comes from such a webhook.

    Markers tell for sure, since they are always sent in quotes.
    """
    markers = [target for target in targets if target.lstrip('"').startswith(_MARKERS)]
    return bool(targets) and not any(target.startswith('"') for target in markers or targets)


def requoted(targets: Iterable[str]) -> list[str]:
    """The values as they were written. A string of the full length goes on in the next."""
    values: list[str] = []
    goes_on = False
    for target in targets:
        try:
            value = f'"{target}"' if _INNER.fullmatch(target) else _as_text(target)
            strings = txt_strings(value)
        except InvalidInput:
            value, strings = target, []
        if goes_on:
            values[-1] += f" {value}"
        else:
            values.append(value)
        goes_on = [len(string) for string in strings] == [MAX_STRING]
    return values


def needs_quotes(record: RecordSet) -> bool:
    """Whether the set's values could not be told apart again in such a listing."""
    if record.type != "TXT":
        return False
    lengths = [[len(string) for string in txt_strings(value)] for value in record.values]
    return any(
        set(strings[:-1]) - {MAX_STRING} or (len(lengths) > 1 and strings[-1:] == [MAX_STRING])
        for strings in lengths
    )


def lost_final_dot(listed: RecordSet | None, sent: RecordSet | None) -> bool:
    """Older releases of external-dns trim it from any target, as if that were a host name."""
    if not (listed and sent and sent.type == "TXT" and listed.values != sent.values):
        return False
    return {re.sub(r'\."$', '"', value) for value in sent.values} == set(listed.values)


def _as_text(target: str) -> str:
    return target if target[0] == target[-1] == '"' else txt_from_text(target)
