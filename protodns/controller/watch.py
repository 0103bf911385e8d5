"""The cluster as one config reads it, and what is written back to it."""

import threading

from protodns.config.settings import Settings
from protodns.controller.cluster import Cluster
from protodns.controller.feedback import EventRecorder, StatusUpdater
from protodns.kube.client import Client
from protodns.model.clock import Clock


class Watch:
    """A reload builds a second one, and switches to it once that has listed the cluster."""

    def __init__(
        self, client: Client, settings: Settings, clock: Clock, *, endpoint_slices: bool
    ) -> None:
        self.settings = settings
        self._stop = stop = threading.Event()
        self.statuses = StatusUpdater(client, clock)
        self.cluster = Cluster(
            client,
            settings,
            lambda reflector: reflector.follow(stop),
            endpoint_slices=endpoint_slices,
            observer=self.statuses.observe,
        )
        self.events = EventRecorder(client, self.cluster, clock)

    def stop(self) -> None:
        """Each reflector ends with its current watch request."""
        self._stop.set()
