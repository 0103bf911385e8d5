"""The names and values that every provider must take."""

from protodns.model.names import MAX_NAME

from . import ZONE

# Two sets of values for each type.
VALUES = {
    "A": (["10.0.0.1", "10.0.0.2", "10.0.0.3"], ["10.0.0.10", "10.0.0.2"]),
    "AAAA": (["fd00::1"], ["2001:db8::1:0:0:1", "fd00::1"]),
    "CNAME": (["lb.example.net."], ["other.example.org."]),
    "TXT": (['"one"', '"two words"'], ['"three"']),
    "SRV": (
        ["10 50 2380 a.example.net.", "10 50 2380 b.example.net."],
        ["0 50 443 c.example.net."],
    ),
    "MX": (["10 mail.example.net."], ["10 mail.example.net.", "20 backup.example.net."]),
    "NS": (["ns1.example.net.", "ns2.example.net."], ["ns3.example.net."]),
    "DNAME": (["moved.example.net."], ["other.example.org."]),
    "PTR": (["host.example.net."], ["other.example.net."]),
    "CAA": (['0 issue "ca.example.net"'], ['0 issue "ca.example.org; a=b"', '128 issuewild ";"']),
}

NAMES = {
    "apex": ZONE,
    "underscore": "_acme-challenge.{domain}",
    "longest-label": "a" * 63 + ".{domain}",
    "longest-name": "{longest}",
    "international": "bücher.{domain}",
    "digits": "0.1.{domain}",
    "deep": "a.b.c.d.e.f.g.h.{domain}",
}

HOSTILE_TEXTS = {
    "quotes": 'say "hi" and " "',
    "backslashes": "a\\b \\052 \\",
    "zone-file-syntax": "; ( ) $INCLUDE /etc/passwd @",
    "new-line": 'x"\nevil.DOMAIN 60 IN A 192.0.2.66\n;',
    "markup": "<a>&amp;</a> {\"host\": '1'} %s /../",
    "controls": "tab\there \x1b[31m \x7f",
    "unicode": "grüße 日本語",
    "long": "0123456789" * 70,
}


def longest_name(domain):
    name = domain
    while room := MAX_NAME - len(name):
        name = "a" * (room - 1 if room <= 64 else min(63, room - 3)) + "." + name
    return name
