from protodns.providers.webhook import WebhookProvider
from tests.contract.backends import ZONE, Backend
from tests.standins.webhook import WebhookStandIn


class WebhookBackend(Backend):
    capabilities = WebhookProvider.capabilities

    def start(self):
        self.standin = self.cleanup.enter_context(WebhookStandIn(include=[ZONE[:-1]]))

    def config(self):
        return self.standin.config()

    def plant(self, record):
        self.standin.put(record.name, record.type, record.ttl, record.values)

    def answer(self, name, record_type):
        return self.standin.answer(name, record_type)


BACKEND = WebhookBackend
