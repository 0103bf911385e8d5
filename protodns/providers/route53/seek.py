"""Reading given names from a listing that has a cursor but no filter."""

from collections.abc import Callable, Collection

from protodns.model.records import RecordSet
from protodns.providers.route53.canonical import write_name
from protodns.providers.route53.wire import Cursor

LARGEST_PAGE = 300
# Room for neighbours that were not asked for, which is cheaper than one more request.
_SPARE_SETS = 8

PageReader = Callable[[Cursor, int], tuple[list[RecordSet], Cursor | None]]


def seek(names: Collection[str], read_page: PageReader) -> list[RecordSet]:
    """Each page starts at the first name still unread, and settles all that it passes over."""
    unread = dict(sorted(((name, _places(name)) for name in names), key=lambda item: item[1]))
    found: list[RecordSet] = []
    following = None
    while unread:
        # A page may have ended among the sets of one name.
        start = following if following and following.name in unread else Cursor(next(iter(unread)))
        records, following = read_page(start, min(2 * len(unread) + _SPARE_SETS, LARGEST_PAGE))
        found += (record for record in records if record.name in unread)
        first, last = _places(start.name), _places(following.name) if following else None
        settled = {start.name, *(record.name for record in records)}
        for name, (plain, escaped) in unread.items():
            if last and plain >= last[0]:
                break
            if plain >= first[0] and escaped >= first[1] and (not last or escaped < last[1]):
                settled.add(name)
        if following:
            settled.discard(following.name)
        for name in settled:
            unread.pop(name, None)
    return found


def _places(name: str) -> tuple[str, str]:
    """Where a name sorts if `*` counts as itself, and if it counts as its escape.

    AWS does not say which holds, so a name is taken as absent only if both agree.
    """
    plain = ".".join(reversed(name[:-1].split("."))) + "."
    return plain, write_name(plain)
