from protodns.providers.clouddns import CloudDnsProvider
from tests.contract.backends import ZONE, Backend
from tests.standins.clouddns import CloudDnsStandIn


class CloudDnsBackend(Backend):
    capabilities = CloudDnsProvider.capabilities

    def start(self):
        self.standin = self.cleanup.enter_context(CloudDnsStandIn())
        self.standin.add_zone("public", ZONE)

    def config(self):
        return self.standin.config()

    def environment(self):
        return {"NO_GCE_CHECK": "true", "GOOGLE_APPLICATION_CREDENTIALS": ""}

    def plant(self, record):
        self.standin.put("public", record.name, record.type, record.ttl, record.values)

    def answer(self, name, record_type):
        return self.standin.answer(name, record_type)


BACKEND = CloudDnsBackend
