"""Finding the zones of a webhook that names no domain, as the protocol has no list of them."""

from collections.abc import Collection

from protodns.model.names import lineage, parent
from protodns.model.records import RecordSet


def listed_zones(records: Collection[RecordSet]) -> set[str]:
    """The apexes that NS sets show, and the root if any name lies outside them.

    An NS set with other records around it is a delegation, in a zone whose own NS are not listed.
    """
    cuts = {record.name for record in records if record.type in ("NS", "SOA")}
    outside = {record.name for record in records if cuts.isdisjoint(lineage(record.name))}
    # A top-level domain is nobody's zone here.
    populated = {domain for name in outside for domain in lineage(name) if domain.count(".") > 1}
    apexes = {
        name
        for name in cuts
        if cuts.isdisjoint(lineage(parent(name))) and populated.isdisjoint(lineage(name))
    }
    return apexes | {"."} if outside else apexes
