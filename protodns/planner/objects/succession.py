"""When a name passes from one owner to the next, or from one namespace to the next."""

from collections.abc import Collection, Sequence

from protodns.config.settings import Settings, has_derived_owner
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.records import grouped
from protodns.planner.objects.admission import problem_of
from protodns.planner.objects.merge import seniority
from protodns.registry.externaldns import SEVERAL
from protodns.registry.marker import namespace_hash
from protodns.registry.ownership import DERIVED_OWNER_PREFIX, Refusal
from protodns.registry.state import OTHER_CLUSTER, NameState

_TAKEN_AWAY = Refusal(
    Reason.OTHER_OWNER,
    "was ours, and an owner in registry.takeOverFrom has taken it, so that one still runs; remove "
    "the name from one cluster, or run 'protodns adopt' in the one that is to have it",
)


def by_precedence(
    desired: Sequence[DesiredRecord], incumbent: str = "", *, incumbent_waits: bool = False
) -> list[Sequence[DesiredRecord]]:
    """Each namespace's records, in the order in which the namespaces may have the name.

    `incumbent` is the hash of the namespace that has it, which comes first. The one with the oldest
    object is next. With `incumbent_waits`, the incumbent keeps the name even if it asks for nothing
    now, because one of its objects is broken.
    """
    spaces = grouped(desired, lambda item: item.source.namespace)
    first = [spaces.pop(space) for space in list(spaces) if namespace_hash(space) == incumbent]
    others = [] if incumbent and incumbent_waits else list(spaces.values())
    if len(others) > 1:
        others.sort(key=lambda items: min(map(seniority, items)))
    return [*first, *others]


def lost_to(winner: Sequence[DesiredRecord], losers: Sequence[DesiredRecord]) -> list[Problem]:
    holder = str(min(winner, key=seniority).source) if winner else "an object in another namespace"
    why = f"is held by {holder}; choose another name, or remove it there first"
    return sorted({problem_of(item, Reason.OTHER_NAMESPACE, why) for item in losers})


class Succession:
    """That of owners in one zone. A name is taken once, or two clusters would take it in turns."""

    def __init__(self, settings: Settings, adopting: Collection[str] = ()) -> None:
        self._owner = settings.owner
        self._listed = settings.registry.take_over_from
        self._adopting = adopting
        self._is_derived = has_derived_owner(settings)
        self.has_predecessors = bool(self._listed or adopting or self._is_derived)
        # Names, each with a set identifier.
        self._once_owned: set[tuple[str, str]] = set()

    def predecessors(self, current: NameState) -> tuple[str, ...]:
        """The owners from whom this name may be taken."""
        marker = current.marker
        if marker and marker.role:
            return self._listed
        if current.name in self._adopting:
            owners = {found.owner for found in (marker, *current.external) if found}
            return (*self._listed, *owners - {self._owner, OTHER_CLUSTER, SEVERAL})
        if self._is_derived and marker and marker.owner != self._owner:
            takes = marker.owner.startswith(DERIVED_OWNER_PREFIX) and not self._was_ours(current)
            return (*self._listed, marker.owner) if takes else self._listed
        return self._listed

    def note_owner(self, current: NameState) -> None:
        if current.owned_sets((self._owner,)) and not current.owned_sets(self._listed):
            self._once_owned.add((current.name, current.set_identifier))

    def refusal(self, current: NameState) -> Refusal | None:
        """Why a name stays with an owner that is listed as our predecessor."""
        self.note_owner(current)
        is_theirs = current.owned_sets(self._listed) and not current.owned_sets((self._owner,))
        is_lost = is_theirs and self._was_ours(current) and current.name not in self._adopting
        return _TAKEN_AWAY if is_lost else None

    def note_written(self, name: str, states: Collection[NameState]) -> None:
        """A name that we have deleted is free to be taken again."""
        self._once_owned.discard((name, ""))
        for state in states:
            self.note_owner(state)

    def _was_ours(self, current: NameState) -> bool:
        return (current.name, current.set_identifier) in self._once_owned
