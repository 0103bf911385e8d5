"""Which release of external-dns protodns stands in for. Their answers and markers differ."""

import re

from msgspec import Struct

from protodns.cli.dropin.flags import Flags
from protodns.cli.dropin.flagtable import FLAGS, NEWEST, OLDEST
from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

RELEASE_VARIABLE = "PROTODNS_REPLACES"

# The last release that did each thing.
LAST_WITH_IPV4_ALIASES = 15
LAST_WITH_UNTYPED_MARKERS = LAST_WITH_ENDPOINTS = 17
LAST_WITH_CNAME_MARKERS = LAST_WITH_DEFAULT_POLICY = LAST_WITH_ALPHA_PREFIX = 21
_SHIPPED_BY_KOPS = 14
PREFIX, ALPHA_PREFIX = "external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/"


class Releases(Struct, frozen=True):
    """The minor versions that it may have been, and the evidence that narrowed them."""

    first: int = OLDEST
    last: int = NEWEST
    evidence: tuple[str, ...] = ()
    # Somebody named the release, so nothing is inferred.
    is_stated: bool = False
    # That of its annotations, if it is known.
    prefix: str = ""

    def narrowed(self, evidence: str, first: int = OLDEST, last: int = NEWEST) -> "Releases":
        """Evidence that contradicts the earlier, stronger evidence is ignored."""
        first, last = max(first, self.first), min(last, self.last)
        if first > last or (first, last) == (self.first, self.last):
            return self
        return Releases(first, last, tuple(dict.fromkeys((*self.evidence, evidence))))

    def __str__(self) -> str:
        because = f"judging by {' and '.join(self.evidence)}" if self.evidence else "the newest"
        return f"0.{self.last}" if self.is_stated else f"0.{self.last}, {because}"


def stated(major: int, minor: int) -> Releases:
    release = NEWEST if major else min(max(minor, OLDEST), NEWEST)
    prefix = PREFIX if release > LAST_WITH_ALPHA_PREFIX else ALPHA_PREFIX
    return Releases(release, release, is_stated=True, prefix=prefix)


def parse_release(text: str, where: str) -> Releases:
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,3})(\.[0-9]+)?", text.strip())
    if not match:
        raise InvalidInput(f"{where}: {quoted(text)} is not a release; write it like 0.{OLDEST}")
    version = int(match[1]), int(match[2])
    if version < (0, OLDEST):
        # YAML reads 0.20 as the number 0.2, and the wrong release would delete names.
        raise InvalidInput(
            f"{where}: {quoted(text)} is older than any external-dns that protodns knows; "
            f'write 0.{OLDEST} to answer as the oldest, or put "0.20" in quotes if it lost its zero'
        )
    return stated(*version)


def allowed_by(flags: Flags) -> Releases:
    releases = Releases()
    for name in flags.given.keys() & FLAGS.keys():
        releases = releases.narrowed("its flags", FLAGS[name].since, FLAGS[name].until)
    if flags.text("policy"):
        return releases
    releases = releases.narrowed("its flags", last=LAST_WITH_DEFAULT_POLICY)
    is_kops = flags.text("compatibility") == "kops-dns-controller"
    if is_kops and flags.text("txt-owner-id").startswith("kops-"):
        return releases.narrowed("its flags", last=_SHIPPED_BY_KOPS)
    return releases
