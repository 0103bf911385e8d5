"""What any namespace of the cluster may claim."""

from collections.abc import Iterator

from protodns.config.settings import Settings
from protodns.operations.doctor.check import Check


def check_tenants(settings: Settings) -> Iterator[Check]:
    controller = settings.controller
    domains = controller.namespace_domains
    if "*" in domains or (controller.namespaces and domains.keys() >= set(controller.namespaces)):
        yield Check("tenants", "namespaceDomains", "ok", "each namespace has its own domains")
        return
    who = "a namespace that is not listed" if domains else "any namespace"
    what = "any name" if controller.merge_namespaces else "any name that is still free"
    fix = (
        "unless you trust all who can create objects, give controller.namespaceDomains a '*' entry"
    )
    yield Check("tenants", "namespaceDomains", "warning", f"{who} may claim {what}; {fix}")
