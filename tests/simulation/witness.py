"""The guarantees that rest on probes. A writer is judged by the results that it was given."""

import math
import re

from protodns.service.health import Health
from tests.simulation.excuses import Excuse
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
        self.on_write = lambda: None

    def note_probes(self, process, verdicts):
        for address, verdict in verdicts.items():
            host = self._world.host_at(address)
            if host and address in host.internal and verdict is not Health.UNKNOWN:
                self._seen[process.name, host, verdict.serves] = self._world.timeline.now

    def check(self, process, store, changes):
        self.on_write()
        for change in changes:
            if change.name in ROUND_ROBINS:
                self._check_gains(process, store, change)
            elif any(record.name == ROSTER for record in change.new):
                self._check_takeover(process, change)

    def _check_gains(self, process, store, change):
        """No answer gains a host that does not serve while another in it serves."""
        before, after = (self._hosts(_addresses(sets)) for sets in (change.old, change.new))
        judge = self._world.judge
        serving = sorted((host for host in before if host.serving), key=str)
        # A new founder's address fences the last one out, whether that serves or not.
        is_fence = before.isdisjoint(after) and judge.roster_names_founder()
        for host in (h for h in after - before if serving and not (h.serving or is_fence)):
            is_misled = self._saw(process, host, serves=True) or all(
                self._saw(process, other, serves=False) for other in serving
            )
            was_in = self._hosts(judge.last_written(store, change.name))
            is_heir = judge.lost_roster and host.member in {other.member for other in was_in}
            if not (
                Excuse.OLD_PROBE.covers(is_misled)
                or Excuse.UNDONE_EDIT.covers(host in was_in)
                or Excuse.REUSED_EPOCH.covers(is_heir)
            ):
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
            is_allowed = self._world.shape.takeover == "always" or holder in self._drained
            if (is_allowed or host in self.reclaimed) and not host.mistyped:
                continue
            if not Excuse.OLD_PROBE.covers(self._saw(process, holder, serves=False)):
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


def _slots(sets):
    """Member -> its first address, and whether it is drained."""
    listed = re.search(r' m=([^ "]+)', _text(sets))
    entries = [entry.split("/") for entry in listed[1].split(",")] if listed else []
    return {e[0]: (e[2].split("+")[0], e[-1] == "drained") for e in entries}
