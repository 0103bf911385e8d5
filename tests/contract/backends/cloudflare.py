from protodns.providers.cloudflare import CloudflareSettings
from tests.contract.backends import ZONE, Backend
from tests.standins.cloudflare import CloudflareStandIn


class CloudflareBackend(Backend):
    capabilities = CloudflareSettings.capabilities

    def start(self):
        self.standin = self.cleanup.enter_context(CloudflareStandIn(self.directory))
        # The Free plan's small batches, with room for all the cases that share the zone.
        self.standin.add_zone(ZONE[:-1], quota=1000)

    def config(self):
        return self.standin.config()

    def plant(self, record):
        self.standin.put(record.name, record.type, record.ttl, record.values)

    def answer(self, name, record_type):
        return self.standin.answer(name, record_type)


BACKEND = CloudflareBackend
