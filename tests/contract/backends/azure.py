from protodns.providers.azure import AzureSettings
from tests.contract.backends import ZONE, Backend
from tests.standins.azure import AzureStandIn


class AzureBackend(Backend):
    capabilities = AzureSettings.capabilities

    def start(self):
        self.standin = self.cleanup.enter_context(AzureStandIn(self.directory))
        self.zone = self.standin.add_zone(ZONE)

    def config(self):
        return self.standin.config()

    def environment(self):
        return self.standin.environment()

    def plant(self, record):
        with self.standin.lock:
            self.zone.plant(record)

    def answer(self, name, record_type):
        return self.zone.answer(name, record_type)


BACKEND = AzureBackend
