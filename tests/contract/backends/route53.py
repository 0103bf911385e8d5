"""Route 53's stand-in, under the real SDK."""

import re

import dns.message
import dns.query
import dns.rdatatype

from protodns.providers.base import Capabilities
from tests.contract.backends import ZONE, Backend
from tests.standins.route53 import Route53StandIn


class Route53Backend(Backend):
    capabilities = Capabilities(
        max_values=400, batch_limits=(1000, 1000, 32_000), zone_quota=10_000
    )

    def start(self):
        self.aws = self.cleanup.enter_context(Route53StandIn())
        self.zone = self.aws.add_zone(ZONE)

    def config(self):
        return {"type": "route53", "rateLimit": "none"}

    def environment(self):
        return self.aws.env()

    def plant(self, record):
        self.zone.put(_octal(record.name), record.type, record.ttl, map(_octal, record.values))

    def answer(self, name, record_type):
        host, port = self.aws.dns()
        query = dns.message.make_query(name, record_type)
        response = dns.query.tcp(query, host, timeout=5, port=port)
        # A delegation comes as a referral.
        return sorted(
            rdata.to_text()
            for rrset in response.answer + (response.authority if record_type == "NS" else [])
            if rrset.name == query.question[0].name
            and rrset.rdtype == dns.rdatatype.from_text(record_type)
            for rdata in rrset
        )


def _octal(text):
    return re.sub(r"\\(?:(\d{3})|.)", lambda m: f"\\{int(m[1]):03o}" if m[1] else m[0], text)


BACKEND = Route53Backend
