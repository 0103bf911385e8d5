"""A real BIND."""

from protodns.providers.rdata import canonical_rdata
from protodns.providers.rfc2136 import Rfc2136Provider
from tests.contract.backends import ZONE, Backend
from tests.lab import Lab


def served_values(reply, name, record_type):
    """The values of this very name and type in a DNS answer, or in a referral."""
    section = reply.answer + (reply.authority if record_type == "NS" else [])
    return sorted(
        {
            canonical_rdata(rdata)
            for rrset in section
            if rrset.name.to_text().lower() == name and rrset.rdtype.name == record_type
            for rdata in rrset
        }
    )


class BindBackend(Backend):
    capabilities = Rfc2136Provider.capabilities
    compares_ttl = False
    launch = staticmethod(Lab.bind)

    def __init__(self, directory, **options):
        super().__init__(directory)
        self._options = options

    def start(self):
        lab = self.cleanup.enter_context(Lab(self.directory))
        self.bind = self.launch(lab, [ZONE], **self._options)

    def config(self):
        return self.bind.provider()

    def plant(self, record):
        self.bind.set(record.name, record.type, *record.values, ttl=record.ttl)

    def answer(self, name, record_type):
        return served_values(self.bind.query(name, record_type), name, record_type)


BACKEND = BindBackend
