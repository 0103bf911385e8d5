"""Where things are in etcd. This is a stored format: later releases must go on reading it.

CoreDNS answers for a name with everything below its key. Of those entries it keeps the ones
that have no `group`, and the ones in the group of the shallowest. So each value is a child key
in its name's group, and each name puts a fence, an entry that gives no answer, directly under
each of its ancestors. The leaves start with "#", which no name holds and which sorts first.
"""

import hashlib
import re
from collections.abc import Collection

from msgspec import Struct

from protodns.model.names import is_within, lineage
from protodns.model.values import IP_TYPES
from protodns.providers.markers import is_marker

APEX = "apex.dns."  # CoreDNS looks for a zone's own addresses at this name within it
OWN_LEAF = "#"
_LABEL = re.compile(r"[a-z0-9_*-]{1,63}")


class Span(Struct, frozen=True):
    """One key, or with an `end` a range of keys. With a `limit`, only its first keys."""

    key: bytes
    end: bytes = b""
    limit: int = 0


def below(key: bytes) -> Span:
    return Span(key + b"/", key + b"0")


def is_storable(name: str) -> bool:
    return all(_LABEL.fullmatch(label) for label in name[:-1].split("."))


def group_of(name: str) -> str:
    return name[:-1]


def name_at(parts: list[str]) -> str:
    return ".".join(reversed(parts)) + "."


class Layout:
    def __init__(self, prefix: str, zones: Collection[str]) -> None:
        root = "".join(f"/{part}" for part in prefix.split("/") if part)
        self._records = f"{root}/".encode()
        # Markers are outside the etcd plugin's path, so that CoreDNS never serves them.
        self._markers = f"{root}.protodns/".encode()
        self.zones = zones

    def key(self, name: str) -> bytes:
        return self._records + _path(name)

    def marker_key(self, name: str) -> bytes:
        return self._markers + _path(name)

    def is_marker_key(self, key: bytes) -> bool:
        return key.startswith(self._markers)

    def parts(self, key: bytes) -> list[str]:
        """The levels of a key, from the top-level domain down."""
        root = self._markers if self.is_marker_key(key) else self._records
        return key[len(root) :].decode(errors="replace").split("/")

    def spans(self, name: str) -> list[Span]:
        """The keys that can hold a name's records."""
        if is_marker(name):
            return [Span(self.marker_key(name))]
        return [Span(self.key(name)), below(self.key(name))]

    def home(self, name: str, record_type: str) -> str:
        """The name under whose key a set is stored."""
        return APEX + name if name in self.zones and record_type in IP_TYPES else name

    def zone_of(self, name: str) -> str:
        """Nested zones share their keys, and a name belongs to the innermost."""
        return next((domain for domain in lineage(name) if domain in self.zones), "")

    def ancestors(self, name: str) -> list[str]:
        """The names above this one that CoreDNS answers for, nearest first."""
        above = list(lineage(name))[1:]
        return [other for other in above if any(is_within(other, zone) for zone in self.zones)]

    def value_key(self, home: str, record_type: str, index: int) -> bytes:
        return self.key(home) + f"/#{record_type}-{index}".encode()

    def fences(self, home: str, *, copied: bool) -> dict[bytes, str]:
        """A name's fences, each with the ancestor whose group it carries, if any.

        With `copied`, the name also has an entry at its own key, where CoreDNS looks for a CNAME
        or TXT. That key is as shallow as the parent's values, and two groups at the shallowest
        level make CoreDNS ignore groups. Its search for that level ends at the first shallower
        entry without a group, so the parent gets a deep fence followed by such an entry.
        """
        tag = hashlib.sha256(home.encode()).hexdigest()[:16].encode()
        fences = {}
        for distance, ancestor in enumerate(self.ancestors(home)):
            if copied and distance == 0:
                fences[self.key(ancestor) + b"/#/" + tag] = ancestor
                fences[self.key(ancestor) + b"/#0-" + tag] = ""
            else:
                fences[self.key(ancestor) + b"/#FENCE-" + tag] = ancestor
        return fences

    def text_group_keys(self, name: str) -> tuple[bytes, bytes, bytes]:
        """What keeps MX and SRV targets out of a name's TXT answer: a text and two fences.

        From 1.9.2 on, a TXT query reads all below the name, and takes any host for a CNAME. The
        text is a copy in a group of its own. It sorts first, and only TXT queries see it, so only
        they take that group. Others take the name's from the first fence. The second has no group
        and is shallower, which ends the search.
        """
        key = self.key(name) + b"/#!"
        return key + b"/!/text", key + b"/!/x/#0-fence", key + b"/#0-fence"


def _path(name: str) -> bytes:
    return "/".join(reversed(name[:-1].split("."))).encode()
