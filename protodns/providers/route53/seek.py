"""Reading given names from a listing that has a cursor but no filter."""

from collections.abc import Callable, Collection

from protodns.model.records import RecordSet
from protodns.providers.route53.canonical import write_name
from protodns.providers.route53.wire import Cursor

LARGEST_PAGE = 300
# Ask for a few more sets, since other names may lie between ours. That saves requests.
_SPARE_SETS = 8

PageReader = Callable[[Cursor, int], tuple[list[RecordSet], Cursor | None]]


def seek(names: Collection[str], read_page: PageReader) -> list[RecordSet]:
    """Start each page at the first unread name. Names that a page skips over do not exist."""
    unread = dict(sorted(((name, _sort_keys(name)) for name in names), key=lambda item: item[1]))
    found: list[RecordSet] = []
    following = None
    while unread:
        # A page may have ended among the sets of one name.
        start = following if following and following.name in unread else Cursor(next(iter(unread)))
        records, following = read_page(start, min(2 * len(unread) + _SPARE_SETS, LARGEST_PAGE))
        found += (record for record in records if record.name in unread)
        first, last = _sort_keys(start.name), _sort_keys(following.name) if following else None
        covered = {start.name, *(record.name for record in records)}
        for name, (plain, escaped) in unread.items():
            if last and plain >= last[0]:
                break
            if plain >= first[0] and escaped >= first[1] and (not last or escaped < last[1]):
                covered.add(name)
        if following:
            covered.discard(following.name)
        for name in covered:
            unread.pop(name, None)
    return found


def _sort_keys(name: str) -> tuple[str, str]:
    """A name's position in the listing if `*` sorts as itself, and if it sorts as `\\052`.

    AWS does not say which holds, so a name is taken as absent only if both agree.
    """
    plain = ".".join(reversed(name[:-1].split("."))) + "."
    return plain, write_name(plain)
