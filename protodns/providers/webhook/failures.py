"""Telling a name that the service refuses from an outage.

The protocol defines status 500 as transient, yet webhooks answer every refusal with it too. So it
counts against a name only when other writes land.
"""

from collections.abc import Callable, Sequence

from protodns.providers.errors import ProviderError, Rejected
from protodns.providers.webhook.protocol import Failed
from protodns.providers.zonerules import Swap

# So many changes of a failed batch are tried alone. One bad name cannot then pass for an outage.
_PROBES = 2
# With no other write to compare it with, a change is blamed after failing alone this often.
_STRIKES = 5
_MAX_REMEMBERED = 10_000


class Failures:
    def __init__(self) -> None:
        # The changes that were in a failed batch, and how often each has failed alone.
        self._strikes: dict[Swap, int] = {}
        self._last_write_landed = False

    def note_landed(self, swaps: Sequence[Swap]) -> None:
        self._last_write_landed = True
        for swap in swaps if self._strikes else ():
            self._strikes.pop(swap, None)

    def note_rejected(self, swaps: Sequence[Swap]) -> None:
        self._remember(swaps)
        self._last_write_landed = True

    def judge(
        self,
        error: Failed,
        suspects: Sequence[Swap],
        lands_alone: Callable[[Swap], bool],
        *,
        rest_landed: bool,
    ) -> ProviderError:
        """`Rejected` blames names, or starts the search for them. `Failed` backs the zone off."""
        strikes = self._strikes
        fails_again = self._last_write_landed and all(swap in strikes for swap in suspects)
        # If many are left over, the service may have failed halfway.
        others_land = fails_again or (rest_landed and len(suspects) <= _PROBES)
        self._remember(suspects)
        self._last_write_landed = False
        # From the end, since a webhook that stops at its first refusal never got that far.
        ranked = sorted(enumerate(suspects), key=lambda pair: (strikes[pair[1]], -pair[0]))
        for _, swap in ranked[:_PROBES]:
            if len(suspects) > 1 and strikes[swap] < _STRIKES and lands_alone(swap):
                self.note_landed([swap])
                return Rejected(str(error))
            strikes[swap] += _STRIKES if others_land else 1
        blamed = [swap.name for swap in suspects if strikes[swap] >= _STRIKES]
        return Rejected(str(error), blamed) if blamed else error

    def _remember(self, swaps: Sequence[Swap]) -> None:
        if len(self._strikes) > _MAX_REMEMBERED:
            self._strikes.clear()
        for swap in swaps:
            self._strikes.setdefault(swap, 0)
