"""An owner id for a cluster that was given none."""

import logging
import threading

from protodns.kube.client import Client, Resource
from protodns.kube.errors import ClusterError
from protodns.model.clock import Clock
from protodns.sources.objects import KubeObject

log = logging.getLogger(__name__)

_SERVICES = Resource("", "v1", "services", "default")


def derive_owner(client: Client, stop: threading.Event) -> str:
    """From the UID of the `default/kubernetes` Service. Retries; empty if `stop` is set first."""
    clock, failures, logged = Clock(), 0, ""
    while not stop.is_set():
        try:
            service = client.call("get", _SERVICES, "kubernetes", into=KubeObject, deadline=3)
        except ClusterError as error:
            if str(error) != logged:
                logged = str(error)
                log.warning("cannot derive an owner id yet (--owner-id gives one): %s", error)
            failures += 1
            stop.wait(clock.backoff(failures, 0.25, 4.0))
        else:
            return f"k8s-uid-{service.metadata.uid}"
    return ""
