"""The guarantees that rest on probes. A writer is judged by the results that it was given."""

import math
import re

from protodns.health.results import Health
from tests.simulation.names import ROSTER, ROUND_ROBINS
from tests.simulation.timeline import Violation

# A result can be this old when its write lands, from a process that was stopped or throttled.
_OLDEST_RESULT = 90.0


class Witness:
    def __init__(self, world):
        self._world = world
        # (process name, host, whether it served) -> when a probe last said so.
        self._seen = {}
        self._drained = set()
        self.reclaimed = set()

    def note_probes(self, process, verdicts):
        for address, verdict in verdicts.items():
            host = self._world.host_at(address)
            if host and address in host.internal and verdict is not Health.UNKNOWN:
                self._seen[process.name, host, verdict.serves] = self._world.timeline.now

    def check(self, process, changes):
        for change in changes:
            if change.name in ROUND_ROBINS:
                self._check_gains(process, change)
            elif any(record.name == ROSTER for record in change.new):
                self._check_takeover(process, change)

    def _check_gains(self, process, change):
        """No answer gains a host that does not serve while another in it serves."""
        before, after = (self._hosts(_addresses(sets)) for sets in (change.old, change.new))
        # What an outsider removed is restored as the marker has it.
        were_in = _claims_in(change.old)
        # After the loss of a roster an epoch can be given twice, and its claim then moves.
        slots = {slot for slot, _ in were_in} - {"?/0"}
        claims = were_in + [claim for claim in _claims_in(change.new) if claim[0] in slots]
        restored = self._hosts(a for _, addresses in claims for a in addresses.split("+"))
        serving = [h for h in before if h.serving and not self._saw(process, h, serves=False)]
        for host in after - before - restored if serving else ():
            if not (host.serving or self._saw(process, host, serves=True)):
                raise Violation(
                    f"{change.name} gains {host}, which does not serve, beside {serving[0]}"
                )

    def _check_takeover(self, process, change):
        before, after = _slots(change.old), _slots(change.new)
        for member, (address, drained) in before.items():
            holder = self._world.host_at(address)
            if drained:
                self._drained.add(holder)
            host = self._world.host_at(after[member][0]) if member in after else holder
            if holder in (None, host) or not holder.serving or address not in holder.internal:
                continue
            if self._saw(process, holder, serves=False):
                continue
            is_allowed = self._world.shape.takeover == "always" or holder in self._drained
            if host.mistyped or not (is_allowed or host in self.reclaimed):
                raise Violation(f"{host} displaces {holder}, which serves")

    def _saw(self, process, host, serves):
        at = self._seen.get((process.name, host, serves), -math.inf)
        return at > self._world.timeline.now - _OLDEST_RESULT

    def _hosts(self, addresses):
        """The hosts that have these addresses now."""
        found = ((address, self._world.host_at(address)) for address in addresses)
        return {h for address, h in found if h and address in h.internal + h.external}


def _addresses(sets):
    return [value for record in sets if record.type != "TXT" for value in record.values]


def _text(sets):
    return " ".join(record.values[0].replace('" "', "") for record in sets if record.type == "TXT")


def _claims_in(sets):
    """The member and epoch, and the addresses, of each claim that is in."""
    return re.findall(r"([\w?]+/\d+)/([^/,]+)/[ac]/in\b", _text(sets))


def _slots(sets):
    """Member -> its first address, and whether it is drained."""
    listed = re.search(r' m=([^ "]+)', _text(sets))
    entries = [entry.split("/") for entry in listed[1].split(",")] if listed else []
    return {e[0]: (e[2].split("+")[0], e[-1] == "drained") for e in entries}
