"""The Azure provider: one resource group's public and private zones."""

import io
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.names import is_within, lineage, parent, read_name
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import txt_text
from protodns.providers.azure import PRIVATE_TYPES, PUBLIC_TYPES, AzureSettings, api
from protodns.providers.azure.account import Account, find_account
from protodns.providers.azure.api import Request, Session, Version, is_private, read_set
from protodns.providers.base import SessionProvider
from protodns.providers.errors import ProviderError, Rejected, Unavailable, Unsupported, ZoneFull
from protodns.providers.limiter import URGENT_NAMES
from protodns.providers.setwise import Key, SetStore, Stored, prepare_sets, visible
from protodns.providers.zonerules import check_servable, is_marker, refusal

_MAX_TXT_SET, _NATIONAL_TXT_SET = 4096, 1024
_PAGE_SIZE = 1000
# Listings have a smaller quota than reads of one set, so one must save at least this many.
_WORTH_A_LISTING = 5


class AzureProvider(SessionProvider[AzureSettings, Account, Session]):
    capabilities = AzureSettings.capabilities

    def __init__(self, settings: AzureSettings) -> None:
        super().__init__(settings, find_account, Session)
        # By zone id: the domains that are known to hold more than a page.
        self._crowded: dict[str, set[str]] = {}

    def zones(self) -> list[Zone]:
        """If the private zones cannot be listed it fails, or internal names would go public."""
        session, zones = self.session(), []
        kinds = {"public": session.public.zones, "private": session.private.private_zones}
        for visibility, operations in kinds.items():
            if self._settings.visibility in ("any", visibility):
                send = partial(operations.list_by_resource_group, session.group)
                entries = session.entries(Request("", "zones", send, urgent=True))
                zones += [zone for entry in entries if (zone := self._zone(entry, visibility))]
        return zones

    def _zone(self, entry: Any, visibility: str) -> Zone | None:
        try:
            name, properties = read_name(entry["name"]), entry.get("properties") or {}
            # The public API still lists the retired first form of private zones.
            if properties.get("zoneType") == "Private":
                return None
            zone_id = f"{visibility}:{name.removesuffix('.')}"
            self._nameservers[zone_id] = list(properties.get("nameServers") or ())
            is_large = (properties.get("numberOfRecordSets") or 0) > _PAGE_SIZE
        except (KeyError, TypeError, AttributeError):
            raise Unavailable("a zone was not in Azure's form; check endpointUrl") from None
        self._crowded[zone_id] = {name} if is_large else set()
        view = "internal" if visibility == "private" else self._settings.view
        return Zone(self.name, zone_id, name, view)

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        entries = self.session().entries(self.set_store(zone, urgent=False).listing(zone.name))
        return visible(zone, (read_set(zone, entry).record for entry in entries))

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        wanted, types = set(names), _types(zone)
        keys = [(n, kind) for n in wanted for kind in (("TXT",) if is_marker(n) else types)]
        found = self.set_store(zone, urgent=len(wanted) <= URGENT_NAMES).covering(keys)
        return visible(zone, (s.record for (name, _), s in found.items() if name in wanted))

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        self.prepare(zone, changes)()

    def prepare(self, zone: Zone, changes: Sequence[Change]) -> Callable[[], None]:
        return prepare_sets(self.set_store(zone, urgent=self._turn.urgent), changes, Clock())

    def cost(self, change: Change) -> tuple[int, ...]:
        return (len({record.key for record in change.old + change.new}),)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        if record.type not in _types(zone):
            raise Unsupported(refusal(record, "Azure's private zones lack it; use a public zone"))
        if "*" in record.name.removeprefix("*."):
            raise Unsupported(refusal(record, "Azure takes '*' only as the first label; rename it"))
        values = record.values
        try:
            if record.type == "TXT":
                values = tuple(sorted(set(map(api.whole_characters, values))))
            elif record.type == "CAA":
                api.set_body(record, {}, private=False)
        except UnicodeDecodeError:
            fault = "Azure holds only text; remove the bytes that are not UTF-8"
            raise Unsupported(refusal(record, fault)) from None
        if _txt_length(record) > _MAX_TXT_SET:
            fault = f"Azure holds {_MAX_TXT_SET:,} characters in a TXT set; use fewer"
            raise Unsupported(refusal(record, fault))
        return replace(record, ttl=max(record.ttl, 1), values=values)

    def set_store(self, zone: Zone, *, urgent: bool) -> "ZoneSets":
        return ZoneSets(self.session(), zone, self._crowded.setdefault(zone.id, set()), urgent)


class ZoneSets(SetStore):
    """One zone's record sets, read with few requests and written under their ETags."""

    def __init__(self, session: Session, zone: Zone, crowded: set[str], urgent: bool) -> None:
        self._session, self._zone, self._crowded, self._urgent = session, zone, crowded, urgent
        self._is_private = is_private(zone.id)
        self._client = session.private if self._is_private else session.public
        self._where = session.group, zone.name.removesuffix(".")

    def fetch(self, keys: Collection[Key]) -> dict[Key, Stored]:
        found = self.covering(keys)
        return {key: found[key] for key in keys if key in found}

    def covering(self, keys: Collection[Key]) -> dict[Key, Stored]:
        """These sets, and perhaps others.

        Azure reads one type of one name, or all that is below a domain. So this lists the widest
        domains that fit one page, and asks for the remaining sets one by one.
        """
        apex, entries = self._zone.name, []
        left = {key for key in keys if is_within(key[0], apex) and key[1] in _types(self._zone)}
        above = {d for name, _ in left for d in lineage(parent(name)) if is_within(d, apex)}
        for domain in sorted({apex, *above} - self._crowded, key=len):
            below = {key for key in left if domain == apex or key[0].endswith(f".{domain}")}
            if len(below) < _WORTH_A_LISTING:
                continue
            page, more = self._session.page(self.listing(domain))
            if more:
                self._crowded.add(domain)
            else:
                entries += page
                left -= below
        entries += [self._session.read(self._on_set("get", key)) for key in sorted(left)]
        found = (read_set(self._zone, entry) for entry in entries if entry is not None)
        return {(stored.record.name, stored.record.type): stored for stored in found}

    def listing(self, domain: str) -> Request:
        """Of the sets below a domain, or of the whole zone."""
        suffix = None if domain == self._zone.name else self._relative(domain)
        sets = self._client.record_sets
        if self._is_private:
            pager = partial(sets.list, recordsetnamesuffix=suffix)
        else:
            pager = partial(sets.list_all_by_dns_zone, record_set_name_suffix=suffix)
        send = partial(pager, *self._where, top=_PAGE_SIZE)
        return Request(self._zone.id, "list", send, self._urgent)

    def put(self, record: RecordSet, over: Stored | None) -> Stored:
        version = cast(Version, over.version) if over else Version("", {})
        body = io.BytesIO(api.set_body(record, version.metadata, private=self._is_private))
        # The SDKs spell conditions differently, but both take headers.
        headers = {"If-Match": version.etag} if version.etag else {"If-None-Match": "*"}
        verb: api.Verb = "update" if version.etag else "create"
        request = self._on_set(verb, (record.name, record.type), body, headers=headers)
        try:
            return read_set(self._zone, self._session.attempt(request))
        except Rejected as error:
            if over is None and self._is_full():
                raise ZoneFull(
                    f"{self._zone.name} holds as many record sets as Azure allows; remove records "
                    "or have the quota raised",
                    [record.name],
                ) from None
            if _txt_length(record) > _NATIONAL_TXT_SET:
                raise Rejected(
                    f"{error}. Azure's national clouds may hold only {_NATIONAL_TXT_SET:,} "
                    f"characters in a TXT set, and {record.name} needs {_txt_length(record):,}",
                    [record.name],
                ) from None
            raise

    def delete(self, stored: Stored) -> None:
        key, etag = (stored.record.name, stored.record.type), cast(Version, stored.version).etag
        self._session.attempt(self._on_set("delete", key, headers={"If-Match": etag}))

    def version_text(self, stored: Stored) -> str:
        return cast(Version, stored.version).etag.strip('"')

    def _on_set(self, verb: api.Verb, key: Key, *body: object, **options: object) -> Request:
        name, kind = self._relative(key[0]), key[1]
        method = getattr(self._client.record_sets, "create_or_update" if body else verb)
        at = (kind, name) if self._is_private else (name, kind)
        send = partial(method, *self._where, *at, *body, **options)
        return Request(self._zone.id, verb, send, self._urgent, "" if verb == "get" else key[0])

    def _is_full(self) -> bool:
        """The error for a full zone is not published, but the zone's counts are."""
        zones = self._client.private_zones if self._is_private else self._client.zones
        request = Request("", "zones", partial(zones.get, *self._where), urgent=True)
        with suppress(ProviderError, LookupError, TypeError):
            counts = self._session.attempt(request)["properties"]
            return bool(counts["numberOfRecordSets"] >= counts["maxNumberOfRecordSets"])
        return False

    def _relative(self, name: str) -> str:
        return "@" if name == self._zone.name else name.removesuffix(f".{self._zone.name}")


def _types(zone: Zone) -> frozenset[str]:
    return PRIVATE_TYPES if is_private(zone.id) else PUBLIC_TYPES


def _txt_length(record: RecordSet) -> int:
    return sum(len(txt_text(value)) for value in record.values if record.type == "TXT")
