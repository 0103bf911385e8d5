"""Reading a zone's records in few requests, since requests are what Cloudflare limits."""

from collections.abc import Collection
from urllib.parse import quote

from protodns.model.names import is_within, parent
from protodns.model.records import Zone
from protodns.providers.cloudflare.api import Api, Query, Reply
from protodns.providers.cloudflare.wire import Record
from protodns.providers.errors import Unavailable

_PAGE_SIZE = 5000
# Names are read by listing the domain that they share, if it has at most this many records
# for each of them. So the cost of a read does not grow with the zone.
_RECORDS_PER_NAME = 200


def records_path(zone: Zone) -> str:
    return f"/zones/{quote(zone.id, safe='')}/dns_records"


class Reader:
    def __init__(self, api: Api) -> None:
        self._api = api
        # The number of records in each domain that was last found to have many.
        self._crowded: dict[tuple[Zone, str], int] = {}

    def everything(self, zone: Zone) -> list[Record]:
        return self._list(zone, {}, urgent=False)[0]

    def at(self, zone: Zone, names: Collection[str], *, urgent: bool) -> list[Record]:
        wanted = set(names)
        if not wanted:
            return []
        domain = min(wanted)
        for name in wanted:
            while domain != "." and not is_within(name, domain):
                domain = parent(domain)
        if len(wanted) == 1:
            found, _ = self._list(zone, {"name.exact": domain[:-1]}, urgent=urgent)
            return [record for record in found if record.name in wanted]
        most = _RECORDS_PER_NAME * len(wanted)
        if self._crowded.get((zone, domain), 0) <= most:
            found, total = self._list(zone, {"name.endswith": domain[:-1]}, urgent, most)
            if total > _RECORDS_PER_NAME:
                self._crowded[zone, domain] = total
            if len(found) >= total:
                return [record for record in found if record.name in wanted]
        by_subdomain: dict[tuple[str, ...], list[str]] = {}
        depth = len(domain.lstrip(".").split(".")) + 1
        for name in sorted(wanted):
            by_subdomain.setdefault(tuple(name.split(".")[-depth:]), []).append(name)
        return [r for group in by_subdomain.values() for r in self.at(zone, group, urgent=urgent)]

    def _list(
        self, zone: Zone, query: Query, urgent: bool, most: int | None = None
    ) -> tuple[list[Record], int]:
        """The records and their number. If that is over `most`, only the first page of them."""
        query = query | {"per_page": _PAGE_SIZE}
        pages = self._api.pages(records_path(zone), query, Reply[list[Record]], urgent=urgent)
        found: dict[str, Record] = {}
        for page, total in pages:
            if any(record.id in found for record in page):
                raise Unavailable("Cloudflare listed a record on two pages; it is tried again")
            found |= {record.id: record for record in page}
            if most is not None and total > most:
                break
        return list(found.values()), total
