"""Who may add a record that speaks for a name: for its certificates, its mail or its services.

An underscore name, a wildcard below the apex and a new type are each a claim on the name that they
hang from. The apex is everyone's, so a tenant needs a grant there, or the zone to itself.
"""

from collections.abc import Collection, Sequence

from protodns.config.bootstrap import ControlPlaneNames, cluster_of
from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord
from protodns.model.names import is_within
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.model.values import ADDRESS_TYPES, group_of
from protodns.planner.diff import ZoneFacts
from protodns.planner.isolation import Surroundings, is_data
from protodns.planner.objects.admission import TRUSTED_NAMESPACES, Admission
from protodns.registry.cache import hangs_from
from protodns.registry.marker import MARKER_LABEL, namespace_hash, shared_entries
from protodns.registry.ownership import LEAVE, Refusal, claimants, only_placeholders
from protodns.registry.state import NameState

# A set's holder is the hash of a namespace, one of these two, or empty for any of our namespaces.
_OTHER_OWNER, _NO_OWNER = "another owner", "no owner"
_TRUSTED = frozenset(map(namespace_hash, TRUSTED_NAMESPACES))
_FIX = "choose another name, or have an operator run 'protodns adopt'"
CONTROL_PLANE = Refusal(
    Reason.RESERVED_NAME,
    "would answer for a control-plane name, which only objects in kube-system may do; choose "
    "another name",
    is_indirect=True,
)


class Claims:
    """Those in one zone."""

    def __init__(self, settings: Settings, admission: Admission, facts: ZoneFacts) -> None:
        self._settings = settings
        self._admission = admission
        self._cache = facts.cache
        self._around = facts.surroundings or Surroundings(facts.cache)
        self._apex = facts.cache.zone.name
        self._owners = claimants(settings)
        self._in_zone: tuple[int, set[str]] = -1, set()

    def is_control_plane(self, name: str) -> bool:
        """A drop-in that is not told its cluster's name knows it by the API's internal name."""
        if not (self._admission.is_cluster_unknown and (cluster := cluster_of(name))):
            return False
        api = ControlPlaneNames(cluster).api_internal
        return (
            not _TRUSTED.isdisjoint(self._around.namespaces_at(api))
            or only_placeholders(self._cache.at(name))
            or (self._admission.is_api_name(api) and self._around.is_published(api))
        )

    def check(
        self,
        current: NameState,
        used: Sequence[DesiredRecord],
        incumbent: str,
        owners: Collection[str],
    ) -> tuple[Refusal | None, bool]:
        """Why these objects may add no type, and whether their marker is to record a grant."""
        name, is_owned = current.name, bool(current.records and current.owned_sets(owners))
        changes_hands = is_owned and len({current.incumbent(owners), incumbent} - {""}) > 1
        is_new = changes_hands or not is_owned
        is_plain = self._is_plain(current, used)
        is_granted = current.is_granted and not is_new
        if is_plain and not is_new and not ADDRESS_TYPES.isdisjoint(current.owned_types(owners)):
            return None, is_granted
        refusal = self._refusal(current, used, is_new=is_new)
        if name in self._admission.adopting:
            # A new set identifier may replace another namespace's, which its own state cannot show.
            is_granted |= changes_hands or (is_new and bool(current.set_identifier))
            refusal, is_granted = None, is_granted or bool(refusal and not is_plain)
        elif is_new and not is_plain:
            # What is written now must not pass for a breach once the zone has other names.
            is_granted = bool(refusal) or self.rests_on_empty_zone(name, used)
        return refusal, is_granted and not any(item.sharing for item in used)

    def breach(self, current: NameState, used: Sequence[DesiredRecord]) -> Refusal | None:
        """The rule by which these objects would not get the claim that they have."""
        name = current.name
        if current.is_granted or self._is_plain(current, used) or any(i.sharing for i in used):
            return None
        refusal = self._refusal(current, used, is_new=False)
        if refusal is None or refusal is LEAVE:
            return None
        # A TXT that someone adds by hand beside their MX does not make the name that person's.
        is_beside = refusal.reason is Reason.UNMARKED_RECORD and hangs_from(name) == name
        has_addresses = any(record.type in ADDRESS_TYPES for record in current.records)
        return None if is_beside and not (has_addresses or current.is_apex) else refusal

    def _is_plain(self, current: NameState, used: Sequence[DesiredRecord]) -> bool:
        """Whether they give addresses to a name that hangs from no other, which makes it theirs."""
        name = current.name
        if current.is_apex or self._admission.is_drop_in:
            return not (current.is_apex or self.is_control_plane(name))
        return hangs_from(name) == name and any(item.type in ADDRESS_TYPES for item in used)

    def _base(self, name: str, desired: Sequence[DesiredRecord]) -> str:
        """The name that these records are a claim on."""
        base = hangs_from(name)
        if base == self._apex and name == f"*.{base}":
            # With any other type it is meant to answer for `_dmarc` and the like.
            return name if all(item.type in ADDRESS_TYPES for item in desired) else base
        return base if base == name or is_within(base, self._apex) else self._apex

    def _refusal(
        self, current: NameState, desired: Sequence[DesiredRecord], *, is_new: bool
    ) -> Refusal | None:
        """Why these objects may add no type here. `is_new` if they have none yet."""
        name, namespaces = current.name, {item.source.namespace for item in desired}
        if not namespaces.isdisjoint(TRUSTED_NAMESPACES):
            return None
        if self._admission.is_drop_in:
            return CONTROL_PLANE if self.is_control_plane(name) else None
        base = self._base(name, desired)
        if not self._cache.is_whole and (name != base or name[0] == "*" or current.is_apex):
            return LEAVE  # The listing brings a new plan.
        if name[0] == "*" and self._answers_for_api(name):
            return CONTROL_PLANE
        is_empty = not (self._cache.at(name) or self._cache.hanging(name))
        if name == base != self._apex and is_empty:
            return None
        if shared_entries(self._cache.state(name).marker_set):
            return None  # Its first cluster made the claim, and the others only join.
        allowed = {"", *map(namespace_hash, namespaces)}
        if self._settings.registry.adopt == "always":
            allowed.add(_NO_OWNER)
        if base == self._apex:
            if not self.rests_on_empty_zone(name, desired):
                return None
            rivals = self._zone_holders() - _TRUSTED
            if is_new:
                rivals |= set(self._around.namespaces_below(base)) - _TRUSTED
        else:
            rivals = self._rivals(current, base, desired, allowed, is_new=is_new)
        if self._settings.controller.merge_namespaces:
            rivals &= {_OTHER_OWNER, _NO_OWNER}
        return _because_of(base, rivals - allowed, is_apex=base == self._apex)

    def rests_on_empty_zone(self, name: str, desired: Sequence[DesiredRecord]) -> bool:
        """Whether it is a claim on the apex, by tenants to whom the config does not give that."""
        if self._admission.is_drop_in or self._base(name, desired) != self._apex:
            return False
        domains = self._settings.controller.namespace_domains
        spaces = {item.source.namespace for item in desired}
        granted = (domain for space in spaces for domain in domains.get(space, ()))
        return spaces.isdisjoint(TRUSTED_NAMESPACES) and not any(
            domain == name or is_within(self._apex, domain) for domain in granted
        )

    def _answers_for_api(self, name: str) -> bool:
        names = self._admission.names
        if name != f"*.{self._settings.cluster}" or self._cache.at(names.api_external):
            return False
        api, around = names.api_internal, self._around
        return bool(self._settings.bootstrap or around.records_at(api) or around.namespaces_at(api))

    def _rivals(
        self,
        current: NameState,
        base: str,
        desired: Sequence[DesiredRecord],
        allowed: Collection[str],
        *,
        is_new: bool,
    ) -> set[str]:
        """Who has a name below the apex. Whoever has its addresses has all of it."""
        name, sets = current.name, self._holders(base)
        if any(r.type in ADDRESS_TYPES and who in allowed for r, who in sets):
            return set()
        if name == base:
            # The object policy decides among our namespaces, and routed sets may have siblings.
            groups = {group_of(item.type) for item in desired if item.set_identifier}
            foreign = (pair for pair in sets if pair[1] in (_OTHER_OWNER, _NO_OWNER))
            rivals = {
                w for r, w in foreign if not (r.set_identifier and group_of(r.type) in groups)
            }
        else:
            # A wildcard's certificate is proved at the name that it hangs from.
            heads = {base} if sets else {base, f"*.{base}"} - {name}
            rivals = {who for head in heads for _, who in self._holders(head)}
            if is_new and not rivals:
                rivals = {who for head in heads for who in self._around.namespaces_at(head)}
        if is_new:
            earlier = {w for n in self._cache.hanging(base) - {name} for _, w in self._holders(n)}
            rivals |= earlier - _TRUSTED - {_OTHER_OWNER, _NO_OWNER}
        return rivals

    def _zone_holders(self) -> set[str]:
        """Of all names but the name servers' and the control plane's."""
        cache = self._cache
        if self._in_zone[0] != cache.version:
            servers = {v for r in cache.at(self._apex) if r.type == "NS" for v in r.values}
            names = {r.name for r in cache.records() if not r.name.startswith(MARKER_LABEL)}
            others = (name for name in names - servers if not self._admission.is_reserved(name))
            self._in_zone = cache.version, {w for name in others for _, w in self._holders(name)}
        return self._in_zone[1]

    def _holders(self, name: str) -> list[tuple[RecordSet, str]]:
        return [
            (record, self._holder(state, record))
            for state in self._cache.states(name)
            for record in state.records
            if record.set_identifier == state.set_identifier
            and is_data(record)
            and not (state.is_apex and record.type in ("SOA", "NS"))
        ]

    def _holder(self, state: NameState, record: RecordSet) -> str:
        if claims := shared_entries(state.marker_set):
            return next((c.incumbent for c in claims if c.owner in self._owners), _OTHER_OWNER)
        if record in state.owned_sets(self._owners):
            has_role = state.marker and state.marker.role
            return namespace_hash("") if has_role else state.incumbent(self._owners)
        owners = {found.owner for found in (state.marker, *state.external) if found}
        return _OTHER_OWNER if state.unreadable or owners - self._owners else _NO_OWNER


def _because_of(base: str, rivals: set[str], *, is_apex: bool) -> Refusal | None:
    if not rivals:
        return None
    reason, whose = Reason.UNMARKED_RECORD, "records with no owner"
    if rivals - {_OTHER_OWNER, _NO_OWNER}:
        reason, whose = Reason.OTHER_NAMESPACE, "another namespace's records"
    elif _OTHER_OWNER in rivals:
        reason, whose = Reason.OTHER_OWNER, "another owner's records"
    message = f"is a claim on {base}, which has {whose}; {_FIX}"
    if is_apex:
        message = (
            f"is a claim on the whole zone {base}, which has {whose}; {_FIX}, or list the zone "
            "under this namespace in controller.namespaceDomains"
        )
    return Refusal(reason, message, is_indirect=True)
