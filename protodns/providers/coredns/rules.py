"""What CoreDNS cannot serve as it was asked for."""

from protodns.model.names import is_within
from protodns.model.records import RecordSet
from protodns.model.txt import MAX_STRING, txt_from_strings, txt_strings
from protodns.providers.coredns import CoreDnsSettings
from protodns.providers.coredns.entries import REVERSE_DOMAINS, write_text
from protodns.providers.coredns.layout import APEX, Layout, is_storable
from protodns.providers.markers import is_external_dns_marker, is_marker


def fault_of(record: RecordSet, layout: Layout) -> str:
    """Why a set cannot be stored, with the fix. Empty if it can."""
    if not is_storable(record.name):
        return "its name cannot be an etcd key; use letters, digits, hyphens and underscores"
    if is_marker(record.name):
        return "" if record.type == "TXT" else "the name is kept for markers; choose another"
    if record.type not in CoreDnsSettings.capabilities.record_types:
        return f"CoreDNS's etcd plugin has no {record.type} records; use a zone file for it"
    if is_external_dns_marker(record):
        return ""
    return _name_fault(record, layout) or _value_fault(record)


def _name_fault(record: RecordSet, layout: Layout) -> str:
    labels = record.name.split(".")
    if "*" in labels:
        return "CoreDNS's etcd plugin serves no wildcards; list the names instead"
    if "any" in labels:
        return "CoreDNS reads the label 'any' as a wildcard; choose another name"
    zone = layout.zone_of(record.name)
    if is_within(record.name, APEX + zone) or is_within(record.name, "ns.dns." + zone):
        return "CoreDNS keeps this name for the zone's own records; choose another"
    reverse = record.name.endswith(REVERSE_DOMAINS)
    if record.type == "PTR" and not reverse:
        return "CoreDNS cannot tell a PTR from a CNAME; keep PTRs under in-addr.arpa or ip6.arpa"
    if record.type != "PTR" and reverse:
        return "CoreDNS reads any entry in a reverse zone as a PTR; ask only for PTRs there"
    return ""


def _value_fault(record: RecordSet) -> str:
    if record.type in ("TXT", "PTR") and len(record.values) > 1:
        return f"CoreDNS may read just one {record.type} value of a name; keep one"
    if record.type == "TXT":
        return _text_fault(record.values[0])
    if record.type == "CNAME" and is_within(record.values[0], record.name):
        return "CoreDNS drops a CNAME to a name below itself as a loop; point it elsewhere"
    if record.type == "SRV":
        numbers = [value.split()[:3] for value in record.values]
        if any(port == "0" for _, _, port in numbers):
            return "an entry with port 0 is a CNAME to CoreDNS; give a port"
        weighted = {priority for priority, weight, _ in numbers if weight != "0"}
        if any(weight == "0" and priority in weighted for priority, weight, _ in numbers):
            return "CoreDNS counts weight 0 as 100; beside other weights, use 1"
    return ""


def _text_fault(value: str) -> str:
    text = write_text(value)
    if not text:
        return "CoreDNS serves no empty text; give it some"
    if txt_from_strings([b"".join(txt_strings(value))]) != value:
        return "CoreDNS splits a text every 255 bytes and nowhere else; give it as one string"
    if "\\" in text and len(text) >= MAX_STRING:
        return "CoreDNS garbles a long text that holds backslashes or stray bytes; shorten it"
    return ""
